//! `partial_fit`: one pass over a batch, all or nothing.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::weighing::depends_on_rows;
use super::{Learner, Memo, Origin, diagnosis};
use crate::data::{Dataset, Examples, Rows, TAME};
use crate::error::{Error, Result};
use crate::train::{Pass, Undo, shuffle};
use crate::{Monitor, Solver};

/// Weights that come without a past count as this many rows, so that the first few don't undo them.
const ROWS_BEHIND_GIVEN_WEIGHTS: u64 = 1000;
/// They stand for this many steps of the average: about as many as the column statistics need to settle.
const STEPS_IN_GIVEN_AVERAGE: f64 = 200.0;

impl Learner {
    /// Takes one step on each row of `data`. The cost follows the batch, not the width of the model.
    pub fn partial_fit(&mut self, data: &Dataset, monitor: &mut dyn Monitor) -> Result<()> {
        let params = &self.setup.params;
        if params.early_stopping {
            return Err(Error::conflict(
                "early_stopping",
                "partial_fit",
                "early_stopping should be False with partial_fit",
            ));
        }
        if params.solver != Solver::Sgd {
            return Err(Error::conflict(
                format_args!("solver=\"{}\"", params.solver),
                "partial_fit",
                "use fit",
            ));
        }
        self.setup.check_batch(data)?;
        let factors = if depends_on_rows(params) { Vec::new() } else { self.memo.totals.factors(params) };
        let mut rows = Examples::new(data, &factors).weighty_rows()?;
        if rows.is_empty() {
            return Ok(());
        }

        // Whatever changes in the memo changes in copies, until the batch has succeeded.
        let (mut generator, mut totals) = (self.memo.generator.clone(), None);
        if params.shuffle {
            shuffle(&mut generator, &mut rows);
        }
        let running = depends_on_rows(params)
            .then(|| totals.insert(self.memo.totals.clone()).running_weights(params, data, &rows));
        let reweighed = running.as_deref().map(|weights| Dataset { weights: Some(weights), ..data.clone() });
        let examples = Examples::new(reweighed.as_ref().unwrap_or(data), &factors);

        if self.is_resting() {
            let mut next = self.woken(examples, Rows::Listed(&rows))?;
            next.train_batch(examples, &rows, monitor)?;
            *self = next;
        } else {
            self.train_batch(examples, &rows, monitor)?;
        }
        let memo = &mut self.memo;
        (memo.generator, memo.origin, memo.epochs) = (generator, Origin::Trained, 1);
        memo.steps += rows.len() as u64;
        if let Some(totals) = totals {
            memo.totals = totals;
        }
        Ok(())
    }

    /// A copy of a resting learner that is ready to train on `rows`.
    fn woken(&self, examples: Examples, rows: Rows) -> Result<Self> {
        let (setup, Memo { steps, origin, .. }) = (&self.setup, self.memo.clone());
        let mut columns = if self.trainer.columns.is_kept() {
            self.trainer.columns.try_clone()?
        } else {
            setup.new_columns()?
        };
        if !setup.params.fit_intercept {
            // Only `fit` ties an intercept to the weights.
            columns.stop_centring();
        }
        let mut trainer = setup.new_trainer(columns)?;
        trainer.first_look(examples, rows)?;
        trainer.clock = if setup.is_scale_free() { trainer.columns.tally.rows } else { steps };
        if origin != Origin::Zero {
            let head_start = if trainer.clock > 0 { 0 } else { steps.max(ROWS_BEHIND_GIVEN_WEIGHTS) };
            self.with_model(None, |model| trainer.start_from(model, head_start as f64))?;
        }
        // Weights assigned in mid-stream are meant to move on, as in federated rounds, where the steps are small by then.
        if setup.is_scale_free()
            && (origin == Origin::Trained || origin == Origin::Given && trainer.clock == 0)
        {
            trainer.count_as_average(if trainer.clock == 0 {
                STEPS_IN_GIVEN_AVERAGE
            } else {
                trainer.clock as f64
            });
        }
        trainer.calibrate(&setup.training_params(), examples, rows.take(1), origin == Origin::Zero)?;
        let mut next = Self::awake(trainer, setup.clone(), self.memo.clone())?;
        if diagnosis::may_blow_up(setup) {
            next.memo.reference_loss = diagnosis::recent_losses(self, examples, rows)?.model;
        }
        Ok(next)
    }

    fn train_batch(&mut self, examples: Examples, rows: &[u32], monitor: &mut dyn Monitor) -> Result<()> {
        let (tame, threads) = (
            self.memo.tame && examples.data.is_tame() && examples.factors.iter().all(|&f| f <= TAME),
            self.setup.params.n_jobs,
        );
        if tame && self.setup.is_scale_free() && self.trainer.is_brief(&examples.data.x, rows.len()) {
            // Nothing can fail, and there is no time to interrupt. Saving scattered weights would cost more than the steps.
            self.mark_stale();
            return self.trainer.run(
                examples,
                Rows::Listed(rows),
                &mut Pass { online: true, threads, monitor: &mut () },
            );
        }
        let undo = Undo::before(&mut self.trainer, &examples.data.x, rows.len())?;
        self.mark_stale();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut pass = Pass { online: true, threads, monitor };
            self.trainer.run(examples, Rows::Listed(rows), &mut pass)?;
            if !undo.left_finite(&mut self.trainer) {
                return Err(Error::Diverged { symptom: "the weights overflowed".to_owned() });
            }
            if diagnosis::may_blow_up(&self.setup) {
                let losses = diagnosis::recent_losses(self, examples, Rows::Listed(rows))?;
                let reference = self.memo.reference_loss.max(losses.zero);
                diagnosis::refuse_blow_up(losses.model, reference)?;
                self.memo.reference_loss = reference;
            }
            self.memo.tame = tame;
            Ok(())
        }));
        if !matches!(outcome, Ok(Ok(()))) {
            undo.restore(&mut self.trainer);
            self.mark_stale();
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
