//! The step rules: how a row changes a bank of models.

mod adagrad;
mod average_gradient;
mod ftrl;
mod patience;
mod preconditioner;
mod scale_free;
mod softmax;
mod step;
mod sweep;
mod textbook;
mod visit;

use std::sync::Arc;

pub(crate) use patience::Patience;
pub(crate) use visit::{Scratch, Visit};

use crate::bank::{Bank, Pace, Panel};
use crate::data::{Batch, Columns};
use crate::error::Result;
use crate::kernel::Span;
use crate::model::Weights;
use crate::{Loss, Params, Schedule, Solver, Task};

/// What the panels of a bank share, and only read, while they train.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub pace: &'a Pace,
    pub columns: &'a Columns,
}

/// A stretch of rows between two passes over the model.
pub struct Round<'a> {
    /// The number of rows before it, and after it.
    pub start: u64,
    pub end: u64,
    /// How far the centres have just moved, for each column of their span; empty if they haven't.
    pub shifts: &'a [f64],
    pub online: bool,
}

/// What `fit` knows before its first epoch.
pub struct Outlook {
    pub rows: usize,
    /// The number of rows of the matrix, if the same ones come back each epoch and can be remembered.
    pub numbered_rows: Option<usize>,
    pub warm: bool,
    /// Whether shards will train the bank, each remembering its own rows.
    pub shared: bool,
}

/// An epoch of `fit` that has just ended.
pub struct EpochEnd {
    /// Counted from 1.
    pub number: usize,
    pub rows: usize,
    pub numbered_rows: usize,
    pub clock: u64,
    /// `None` if the rule mustn't stop any model.
    pub tol: Option<f64>,
}

/// How an epoch went.
pub struct Verdict {
    /// The sum of the models' objectives.
    pub objective: f64,
    pub step_size: f64,
}

/// A method of training. It holds settings only: all state is in the bank.
pub trait Rule: Send + Sync {
    fn params(&self) -> &Params;

    /// How many planes each panel needs.
    fn planes(&self) -> usize;

    /// Whether a row's step for one panel depends on the others, so that one thread must have them all.
    fn couples_models(&self) -> bool {
        matches!(self.params().loss, Loss::Softmax)
    }

    /// Takes one step for each row of `visit`.
    fn train(&self, panels: &mut [Panel], visit: Visit, scratch: &mut Scratch) -> Result<()>;

    /// Writes the intercepts for centred rows, and the weights in `span`, of the models that training would return now.
    fn export(&self, panel: &Panel, shared: Shared, span: Span, target: &mut Weights);

    /// Makes a new bank start from `weights`, whose intercepts it has already.
    fn import(&self, bank: &mut Bank, columns: &Columns, weights: &[Weights], clock: u64);

    /// Judges the epoch, and stops the models that are done.
    fn end_epoch(&self, bank: &mut Bank, columns: &Columns, epoch: &EpochEnd) -> Result<Verdict>;

    fn start_fit(&self, _bank: &mut Bank, _columns: &Columns, _outlook: &Outlook) -> Result<()> {
        Ok(())
    }

    /// Gets ready for the epoch after `epoch`. Until then the bank holds the model that `epoch` reached.
    fn next_epoch(&self, _bank: &mut Bank, _columns: &Columns, _epoch: &EpochEnd) -> Result<()> {
        Ok(())
    }

    /// How far the epoch so far has moved the weights, squared, in the rule's own metric.
    fn stretch(&self, _bank: &Bank, _columns: &Columns) -> f64 {
        0.0
    }

    /// The length of the round that starts after `clock` rows, for a rule that has rounds.
    fn round_length(&self, _columns: &Columns, _clock: u64, _online: bool) -> Option<u64> {
        None
    }

    fn start_round(&self, _bank: &mut Bank, _columns: &Columns, _round: &Round) {}

    /// Adapts the bank to the row at `from` of a stream, and returns the first later row it isn't ready for.
    fn admit(&self, _bank: &mut Bank, batch: &Batch, _from: usize) -> usize {
        batch.block.len()
    }

    /// Whether the next `rows` steps might change columns that the rows don't store.
    fn may_touch_all(&self, _panel: &Panel, _clock: u64, _rows: usize) -> bool {
        false
    }

    /// Lowers the step sizes instead of stopping, if the schedule does that and still can.
    fn slow_down(&self, _bank: &mut Bank) -> bool {
        false
    }
}

/// The rule for checked parameters whose schedule has been resolved to `schedule`.
pub fn choose(params: &Params, schedule: Schedule) -> Arc<dyn Rule> {
    let mut params = params.clone();
    if params.task == Task::OneClass {
        // Scores are kept less 1, against a target of 0, so that small ones keep their digits.
        params.loss = Loss::Quantile { quantile: 1.0 };
    }
    match schedule {
        _ if params.solver != Solver::Sgd => Arc::new(average_gradient::AverageGradient::new(params)),
        Schedule::Auto | Schedule::ScaleFree => Arc::new(scale_free::ScaleFree::new(params)),
        Schedule::Adagrad => Arc::new(adagrad::AdaGrad::new(params)),
        Schedule::Ftrl => Arc::new(ftrl::Ftrl::new(params)),
        _ => Arc::new(textbook::Textbook::new(params, schedule)),
    }
}

/// Whether a bank trained under the first parameters and schedule can go on as it is under the second.
pub fn share_state(
    (old, old_schedule): (&Params, Schedule),
    (new, new_schedule): (&Params, Schedule),
) -> bool {
    let structure = |params: &Params| {
        (params.penalty.shares(), params.positive, params.average, params.solver, params.alpha > 0.0)
    };
    let objective = |params: &Params| (params.alpha, params.fit_intercept, format!("{:?}", params.loss));
    // These two decode their weights with the parameters, so other parameters would be other weights.
    old_schedule == new_schedule
        && structure(old) == structure(new)
        && match new_schedule {
            Schedule::ScaleFree => objective(old) == objective(new),
            Schedule::Ftrl => old.eta() == new.eta(),
            _ => true,
        }
}

/// Whether a model without an intercept is being trained on centred columns. The intercept that it needs
/// there is tied to its weights, so that the score of the origin stays zero.
pub fn ties_intercept(params: &Params, columns: &Columns) -> bool {
    !params.fit_intercept && !columns.centres().columns.is_empty()
}
