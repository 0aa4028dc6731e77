//! The model with its training state, behind every estimator.

mod boundary;
mod consensus;
mod cross_validation;
mod diagnosis;
mod editing;
mod file;
mod fit;
mod partial_fit;
mod predict;
mod scoring;
mod setup;
mod weighing;

use std::sync::{PoisonError, RwLock};

pub use consensus::Consensus;
pub use cross_validation::CrossValidation;
pub use file::Notes;
pub use fit::FitOptions;
pub use predict::Prediction;
use serde::{Deserialize, Serialize};
use setup::Setup;
pub(crate) use weighing::Totals;

use crate::data::{Matrix, Outputs};
use crate::error::Result;
use crate::kernel::{Shape, Span};
use crate::model::Model;
use crate::train::{Generator, Trainer, seeded};
use crate::{Epoch, Params, Schedule, Warning};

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
    /// Whether all its data, and any weights that it was given, have been tame.
    tame: bool,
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

impl Memo {
    fn new(seed: u64) -> Self {
        let (generator, totals) = (seeded(seed), weighing::Totals::default());
        Self {
            steps: 0,
            epochs: 0,
            history: Vec::new(),
            generator,
            origin: Origin::Zero,
            totals,
            reference_loss: 0.0,
            tame: false,
        }
    }
}

impl Learner {
    /// A learner with zero weights, for [`Self::partial_fit`]. `sparse` says which rows to be fastest on.
    pub fn new(params: &Params, columns: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        let setup = Setup::new(params, columns, outputs, sparse)?;
        Ok(Self::resting(
            Model::zeros(setup.shape)?,
            setup,
            Memo { tame: true, ..Memo::new(params.random_state) },
        ))
    }

    /// A learner with the given weights, one model after another, and one intercept for each model.
    pub fn from_weights(
        params: &Params,
        outputs: Outputs,
        coefficients: &[f64],
        intercepts: &[f64],
    ) -> Result<Self> {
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
        let few =
            x.filter(|x| served.patched + x.stored() < self.columns() / 8).and_then(Matrix::stored_columns);
        if served.stale {
            self.trainer
                .export(few.as_ref().map(|columns| Span::listed(self.columns(), columns)), &mut served.model);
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
        let mut rows = crate::kernel::zeroed(models * width)?;
        self.with_model(None, |model| model.write_rows(&mut rows));
        Ok(ndarray::Array2::from_shape_vec((models, width), rows).expect("the length is the product"))
    }

    /// The intercept of each linear model. For one-class it is minus the offset.
    pub fn intercepts(&self) -> Vec<f64> {
        self.with_model(None, Model::intercepts)
    }
}
