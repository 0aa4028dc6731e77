//! The model with its training state, behind every estimator.

mod boundary;
mod consensus;
mod cross_validation;
mod diagnosis;
mod file;
mod fit;
mod partial_fit;
mod predict;
mod scoring;
mod weighing;

use std::sync::{PoisonError, RwLock};

pub use consensus::Consensus;
pub(crate) use weighing::Totals;
pub use cross_validation::CrossValidation;
pub use file::Notes;
pub use fit::FitOptions;
pub use predict::Prediction;
use serde::{Deserialize, Serialize};

use crate::bank::{Layout, Shape, Span};
use crate::data::{Columns, Matrix, Outputs};
use crate::error::{Error, Result, require_length};
use crate::model::Model;
use crate::rules;
use crate::train::{Generator, Trainer, seeded};
use crate::{ClassWeight, Epoch, Loss, Params, Schedule, Solver, Task, Warning};

/// Weights given without data are laid out for sparse rows from this width on.
const LIKELY_SPARSE_FROM: usize = 10_000;

/// Linear models with all that is needed to go on training them.
///
/// [`Classifier`](crate::Classifier), [`Regressor`](crate::Regressor) and [`OneClassSvm`](crate::OneClassSvm) wrap
/// one, and are easier for the common cases. Use it directly for several outputs or labels, a validation set,
/// or a [`Monitor`](crate::Monitor).
///
/// ```
/// use ndarray::array;
/// use schuss::{Dataset, FitOptions, Learner, Params, Prediction, Targets};
///
/// let x = array![[0.0], [1.0], [2.0], [3.0]];
/// let y = [0.0, 5.0, 1.0, 3.0, 2.0, 1.0, 3.0, -1.0];
/// let data = Dataset::new(&x, Targets::Values { values: &y, outputs: 2 }, None)?;
/// let learner = Learner::fit(&Params::regressor(), &data, FitOptions::default())?;
/// let predicted = learner.predict(&array![[4.0]], Prediction::Value)?;
/// assert!((predicted[[0, 0]] - 4.0).abs() < 0.01 && (predicted[[0, 1]] + 3.0).abs() < 0.01);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct Learner {
    setup: Setup,
    memo: Memo,
    /// Without banks while the learner rests: `served` is then the only copy of the weights.
    trainer: Trainer,
    served: RwLock<Served>,
    warnings: Vec<Warning>,
}

/// What a learner is.
#[derive(Clone, Serialize, Deserialize)]
struct Setup {
    params: Params,
    schedule: Schedule,
    outputs: Outputs,
    shape: Shape,
}

/// What a learner has been through.
#[derive(Clone, Serialize, Deserialize)]
struct Memo {
    steps: u64,
    epochs: usize,
    history: Vec<Epoch>,
    generator: Generator,
    origin: Origin,
    totals: weighing::Totals,
    /// The largest mean loss that a model had before training on a batch: the yardstick for a blow-up.
    reference_loss: f64,
}

/// Where the weights of a resting learner come from.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Origin {
    Zero,
    Given,
    Trained,
}

/// The weights that predict. Training leaves them stale, so that a small batch needn't touch them all.
struct Served {
    model: Model,
    stale: bool,
    /// The columns brought up to date piecemeal since then.
    patched: usize,
}

impl Setup {
    fn new(params: &Params, width: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        params.check()?;
        if width == 0 {
            return Err(Error::Data("X has no columns, but at least 1 is needed".to_owned()));
        }
        let params = params.clone();
        match (params.task, outputs) {
            (Task::Classification, Outputs::Classes(count @ 1..)) => {
                if let ClassWeight::Given(weights) = &params.class_weight {
                    require_length("class_weight", weights.len(), count)?;
                }
            }
            (Task::Classification, Outputs::Labels(1..)) if matches!(params.loss, Loss::Softmax) => {
                return Err(Error::conflict("multi_class=\"multinomial\"", "multilabel y", "use \"ovr\""));
            }
            (Task::Classification, Outputs::Labels(1..)) if params.class_weight != ClassWeight::Uniform => {
                return Err(Error::conflict("class_weight", "multilabel y", "use sample_weight"));
            }
            (Task::Classification, Outputs::Labels(1..)) | (Task::Regression, Outputs::Values(1..)) => {}
            (Task::OneClass, Outputs::Novelty) => {}
            (task, _) => return Err(Error::Data(format!("the task is {task:?}, but the targets are {outputs:?}"))),
        }
        let mut shape = Shape::shared(width, outputs.models(), sparse);
        if params.task == Task::Regression {
            shape.layout = Layout::Single;
        }
        Ok(Self { schedule: params.schedule(), params, outputs, shape })
    }

    /// The parameters as the rules take them: softmax over two classes is the log loss of one model.
    fn training_params(&self) -> Params {
        let binary_softmax = matches!(self.params.loss, Loss::Softmax) && self.shape.models == 1;
        Params { loss: if binary_softmax { Loss::LogLoss } else { self.params.loss.clone() }, ..self.params.clone() }
    }

    fn is_scale_free(&self) -> bool {
        self.schedule == Schedule::ScaleFree
    }

    fn new_columns(&self) -> Result<Columns> {
        Columns::new(self.shape.width, self.is_scale_free(), self.params.fit_intercept)
    }

    /// Columns for a fit. It can centre them even without an intercept, unless one is given to keep.
    fn columns_for_fit(&self, start: Option<&Model>) -> Result<Columns> {
        let (mut columns, params) = (self.new_columns()?, &self.params);
        let may_tie = params.solver == Solver::Sgd && params.task != Task::OneClass;
        columns.tally.centring |= may_tie && start.is_none_or(|model| model.intercepts().iter().all(|&b| b == 0.0));
        Ok(columns)
    }

    fn new_trainer(&self, columns: Columns) -> Result<Trainer> {
        let mut trainer = Trainer::new(columns);
        trainer.add_models(&self.training_params(), self.schedule, self.outputs, self.shape)?;
        Ok(trainer)
    }
}

impl Memo {
    fn new(seed: u64) -> Self {
        let (generator, totals) = (seeded(seed), weighing::Totals::default());
        Self { steps: 0, epochs: 0, history: Vec::new(), generator, origin: Origin::Zero, totals, reference_loss: 0.0 }
    }
}

impl Learner {
    /// A learner with zero weights, for [`Self::partial_fit`]. `sparse` says which rows to be fastest on.
    pub fn new(params: &Params, columns: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        let setup = Setup::new(params, columns, outputs, sparse)?;
        Ok(Self::resting(Model::zeros(setup.shape)?, setup, Memo::new(params.random_state)))
    }

    /// A learner with the given weights, one model after another, and one intercept for each model.
    pub fn from_weights(params: &Params, outputs: Outputs, coefficients: &[f64], intercepts: &[f64]) -> Result<Self> {
        let width = (coefficients.len() / outputs.models().max(1)).max(1);
        Self::new(params, width, outputs, width >= LIKELY_SPARSE_FROM)?.with_weights(coefficients, intercepts)
    }

    fn resting(model: Model, setup: Setup, memo: Memo) -> Self {
        let served = RwLock::new(Served { model, stale: false, patched: 0 });
        Self { setup, memo, trainer: Trainer::default(), served, warnings: Vec::new() }
    }

    fn awake(trainer: Trainer, setup: Setup, memo: Memo) -> Result<Self> {
        let mut learner = Self { trainer, ..Self::resting(Model::zeros(setup.shape)?, setup, memo) };
        learner.mark_stale();
        Ok(learner)
    }

    fn is_resting(&self) -> bool {
        self.trainer.units.is_empty()
    }

    /// A resting learner with other weights, and this one's step count and column statistics.
    fn successor(&self, model: Model, setup: Setup, origin: Origin) -> Result<Self> {
        let mut next = Self::resting(model, setup, Memo { origin, reference_loss: 0.0, ..self.memo.clone() });
        if next.setup.is_scale_free() && (self.params().fit_intercept || !next.params().fit_intercept) {
            next.trainer.columns = self.trainer.columns.try_clone()?;
        }
        Ok(next)
    }

    /// A copy that predicts with, and trains on from, other weights.
    pub fn with_weights(&self, coefficients: &[f64], intercepts: &[f64]) -> Result<Self> {
        self.successor(Model::from_rows(self.setup.shape, coefficients, intercepts)?, self.setup.clone(), Origin::Given)
    }

    /// A copy that knows `count` classes. Each class so far becomes the one that `positions` gives for it.
    pub fn with_classes(&self, positions: &[usize], count: usize) -> Result<Self> {
        let Outputs::Classes(known) = self.setup.outputs else {
            return Err(Error::Data("only a classifier can gain classes".to_owned()));
        };
        require_length("positions", positions.len(), known)?;
        if !positions.is_sorted_by(|a, b| a < b) || positions[known - 1] >= count {
            return Err(Error::Data(format!("positions must rise, and stay below {count}")));
        }
        let (width, mut params) = (self.columns(), self.setup.params.clone());
        if let ClassWeight::Given(weights) = &mut params.class_weight {
            *weights = spread(weights, positions, count, 1.0);
        }
        let sparse = self.setup.shape.layout == Layout::Interleaved || width >= LIKELY_SPARSE_FROM;
        let setup = Setup::new(&params, width, Outputs::Classes(count), sparse)?;

        let (old, old_intercepts) = (self.coefficients()?, self.intercepts());
        let mut coefficients = crate::simd::zeroed(setup.shape.models * width)?;
        let mut intercepts = vec![0.0; setup.shape.models];
        for (class, &position) in positions.iter().enumerate() {
            // The one model of two classes speaks for the second, and its negative for the first.
            let (from, sign) = if known > 2 { (class, 1.0) } else { (0, if class == 1 { 1.0 } else { -1.0 }) };
            let (to, sign) = if count > 2 { (position, sign) } else { (0, if position == 1 { sign } else { -sign }) };
            let sign = if known == 2 && count > 2 && matches!(params.loss, Loss::Softmax) { sign / 2.0 } else { sign };
            coefficients[to * width..].iter_mut().zip(old.row(from)).for_each(|(new, old)| *new = sign * old);
            intercepts[to] = sign * old_intercepts[from];
        }
        let origin = if self.memo.origin == Origin::Zero { Origin::Zero } else { Origin::Given };
        let mut next = self.successor(Model::from_rows(setup.shape, &coefficients, &intercepts)?, setup, origin)?;
        next.memo.totals.by_class = spread(&self.memo.totals.by_class, positions, count, 0.0);
        Ok(next)
    }

    /// Changes the parameters for the batches to come. The weights stay as they are.
    pub fn set_params(&mut self, params: &Params) -> Result<()> {
        let old = &self.setup;
        let setup = Setup { shape: old.shape, ..Setup::new(params, old.shape.width, old.outputs, false)? };
        let rule = rules::choose(&setup.training_params(), setup.schedule);
        let reseed = params.random_state != old.params.random_state;
        if self.is_resting() && setup.is_scale_free() == old.is_scale_free() && params.fit_intercept == old.params.fit_intercept
            || !self.is_resting() && rules::share_state((&old.params, old.schedule), (params, setup.schedule))
        {
            self.trainer.units.iter_mut().for_each(|unit| unit.rule = rule.clone());
            self.setup = setup;
        } else {
            *self = self.successor(self.with_model(None, Model::try_clone)?, setup, self.memo.origin)?;
        }
        if reseed {
            self.memo.generator = seeded(params.random_state);
        }
        Ok(())
    }

    fn mark_stale(&mut self) {
        let served = self.served.get_mut().unwrap_or_else(PoisonError::into_inner);
        (served.stale, served.patched) = (true, 0);
    }

    /// Calls `work` with the current weights: all of them, or at least those that `x` needs.
    fn with_model<T>(&self, x: Option<&Matrix>, work: impl FnOnce(&Model) -> T) -> T {
        let served = self.served.read().unwrap_or_else(PoisonError::into_inner);
        if !served.stale {
            return work(&served.model);
        }
        drop(served);
        let mut served = self.served.write().unwrap_or_else(PoisonError::into_inner);
        let few = x.filter(|x| served.patched + x.stored() < self.columns() / 8).and_then(Matrix::stored_columns);
        if served.stale {
            self.trainer.export(few.as_ref().map(|columns| Span::listed(self.columns(), columns)), &mut served.model);
            served.patched += few.as_ref().map_or(0, Vec::len);
            served.stale = few.is_some();
        }
        work(&served.model)
    }

    /// The parameters in force.
    pub fn params(&self) -> &Params {
        &self.setup.params
    }

    /// The schedule that ran; never [`Schedule::Auto`].
    pub fn schedule(&self) -> Schedule {
        self.setup.schedule
    }

    /// What is predicted.
    pub fn outputs(&self) -> Outputs {
        self.setup.outputs
    }

    /// The number of columns of X.
    pub fn columns(&self) -> usize {
        self.setup.shape.width
    }

    /// The rows of positive weight trained on, held-out ones included, once for each epoch.
    pub fn steps(&self) -> u64 {
        self.memo.steps
    }

    /// Sets [`Self::steps`] for weights that were trained elsewhere, so that the schedule goes on from there.
    pub fn with_steps(mut self, steps: u64) -> Self {
        self.memo.steps = steps;
        self
    }

    /// The number of epochs of the last call that trained; 1 after [`Self::partial_fit`].
    pub fn epochs(&self) -> usize {
        self.memo.epochs
    }

    /// The epochs of [`Self::fit`].
    pub fn history(&self) -> &[Epoch] {
        &self.memo.history
    }

    /// What [`Self::fit`] has to say about its result.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The weights, with a row for each linear model.
    pub fn coefficients(&self) -> Result<ndarray::Array2<f64>> {
        let Shape { width, models, .. } = self.setup.shape;
        let mut rows = crate::simd::zeroed(models * width)?;
        self.with_model(None, |model| model.write_rows(&mut rows));
        Ok(ndarray::Array2::from_shape_vec((models, width), rows).expect("the length is the product"))
    }

    /// The intercept of each linear model. For one-class it is minus the offset.
    pub fn intercepts(&self) -> Vec<f64> {
        self.with_model(None, Model::intercepts)
    }
}

/// An array of `count` values that has `values` at `positions`, and `filler` elsewhere.
fn spread(values: &[f64], positions: &[usize], count: usize, filler: f64) -> Vec<f64> {
    let mut spread = vec![filler; count];
    positions.iter().zip(values).for_each(|(&position, &value)| spread[position] = value);
    spread
}
