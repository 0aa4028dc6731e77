//! The settings of an estimator, under scikit-learn's names.

mod checked;
mod schedule;
mod setup;

use std::fmt::{self, Display};

pub use checked::CheckedParams;
pub(crate) use schedule::TextbookRate;
pub use schedule::{CustomRate, LearningRate, Schedule};
use serde::{Deserialize, Serialize};
pub(crate) use setup::Setup;

use crate::error::Result;
use crate::problem::{Loss, Penalty, PenaltyScale};

/// What an `alpha` of `None` means.
const DEFAULT_ALPHA: f64 = 1e-4;

/// What is learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// A class, or a set of labels.
    Classification,
    /// One or more numbers.
    Regression,
    /// A boundary that leaves a share `alpha` (ν) of the rows outside.
    OneClass,
}

/// The kind of gradient that is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Solver {
    /// One row's, under the chosen [`Schedule`].
    Sgd,
    /// The mean of every row's latest (Schmidt et al. 2017). For smooth losses, and `fit` only.
    Sag,
    /// Its unbiased form, which also takes `L1` (Defazio et al. 2014).
    Saga,
}

impl Display for Solver {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A factor on the weight of each row, by its class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClassWeight {
    /// 1 for every class.
    Uniform,
    /// Every class gets the same total weight. A stream goes by the rows seen so far.
    Balanced,
    /// One factor for each class, in sorted order.
    Given(Vec<f64>),
}

/// The settings of an estimator. Start from the defaults of a task, and change what you need.
///
/// ```
/// use schuss::{Loss, Params, Penalty};
///
/// let params = Params { loss: Loss::LogLoss, penalty: Penalty::L1, ..Params::classifier() };
/// assert!(params.check().is_ok());
/// assert!(Params { alpha: Some(-1.0), ..params }.check().is_err());
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Params {
    /// What is learned.
    pub task: Task,
    /// What a prediction costs.
    pub loss: Loss,
    /// What a weight costs.
    pub penalty: Penalty,
    /// The factor on the penalty; ν for [`Task::OneClass`]. A number is exactly that. `None` is `default_alpha`:
    /// under the default schedule, on rescaled data, so that the units of X, y and the weights don't matter.
    pub alpha: Option<f64>,
    /// What an `alpha` of `None` means.
    pub default_alpha: f64,
    /// The unit in which each weight is penalized.
    pub penalty_scale: PenaltyScale,
    /// Whether the loss's `epsilon` counts in spreads of y, where y is rescaled.
    pub relative_epsilon: bool,
    /// Whether the intercept is learned.
    pub fit_intercept: bool,
    /// Whether the weights are kept at zero or above.
    pub positive: bool,
    /// The weight of each class.
    pub class_weight: ClassWeight,
    /// The kind of gradient that is followed.
    pub solver: Solver,
    /// How large the steps are.
    pub learning_rate: Schedule,
    /// The first step size. `None` is 0.01, or 0.5 for AdaGrad and FTRL.
    pub eta0: Option<f64>,
    /// The exponent of [`Schedule::Invscaling`]. `None` is 0.25 for regression, and otherwise 0.5.
    pub power_t: Option<f64>,
    /// The step, counted from 1, from which the weights of a textbook schedule are averaged.
    pub average: Option<u64>,
    /// In a stream under the default schedule, the rows after which a row counts half as much. `None` forgets only
    /// when the data drifts.
    #[serde(default)]
    pub half_life: Option<f64>,
    /// The most passes over the rows that `fit` makes.
    pub max_iter: usize,
    /// Under the default schedule, how near `fit` must be to the optimum, as a share of it. Under the others, the
    /// gain below which an epoch counts as no progress. `None` makes all `max_iter` passes.
    pub tol: Option<f64>,
    /// How many epochs in a row without progress end `fit`.
    pub n_iter_no_change: usize,
    /// Whether progress is judged by the score on held-out rows.
    pub early_stopping: bool,
    /// The share of the rows that `early_stopping` holds out.
    pub validation_fraction: f64,
    /// Whether a typed estimator's `fit` starts from its current weights.
    pub warm_start: bool,
    /// Whether each epoch, and each batch, is visited in a new random order.
    pub shuffle: bool,
    /// The seed of that order.
    pub random_state: u64,
    /// The most threads to use. The result doesn't depend on it.
    pub n_jobs: usize,
}

impl Params {
    /// The defaults for classification: a linear support vector machine.
    pub fn classifier() -> Self {
        Self {
            task: Task::Classification,
            loss: Loss::Hinge,
            penalty: Penalty::L2,
            alpha: None,
            default_alpha: DEFAULT_ALPHA,
            penalty_scale: PenaltyScale::Auto,
            relative_epsilon: false,
            fit_intercept: true,
            positive: false,
            class_weight: ClassWeight::Uniform,
            solver: Solver::Sgd,
            learning_rate: Schedule::Auto,
            eta0: None,
            power_t: None,
            average: None,
            half_life: None,
            max_iter: 1000,
            tol: Some(1e-3),
            n_iter_no_change: 5,
            early_stopping: false,
            validation_fraction: 0.1,
            warm_start: false,
            shuffle: true,
            random_state: 0,
            n_jobs: 1,
        }
    }

    /// The defaults for regression: least squares.
    pub fn regressor() -> Self {
        Self { task: Task::Regression, loss: Loss::SquaredError, ..Self::classifier() }
    }

    /// The defaults for a one-class support vector machine that flags a share `nu` of its training rows.
    pub fn one_class(nu: f64) -> Self {
        Self { task: Task::OneClass, alpha: Some(nu), ..Self::classifier() }
    }

    /// Refuses a value out of range, or a combination that makes no sense. Every estimator calls it.
    pub fn check(&self) -> Result<CheckedParams> {
        self.clone().try_into()
    }
}
