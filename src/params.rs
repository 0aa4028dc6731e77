//! The settings of an estimator, under scikit-learn's names, and their checks.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, require};
use crate::{Loss, Penalty};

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

/// How large the steps are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Schedule {
    /// `ScaleFree`, unless `eta0`, `power_t`, `average` or a custom penalty asks for the task's textbook schedule.
    Auto,
    /// Steps that suit each column, and so need neither scaled data nor tuning.
    ScaleFree,
    /// `eta0`.
    Constant,
    /// `1 / (α (α^−0.75 + t − 1))`.
    Optimal,
    /// `eta0 / t^power_t`.
    Invscaling,
    /// `eta0`, divided by 5 whenever progress stalls.
    Adaptive,
    /// Passive-aggressive I (Crammer et al. 2006), with `C = eta0`.
    Pa1,
    /// Passive-aggressive II, with `C = eta0`.
    Pa2,
    /// AdaGrad (Duchi et al. 2011).
    Adagrad,
    /// FTRL-Proximal (McMahan et al. 2013).
    Ftrl,
}

impl Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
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
/// assert!(Params { alpha: -1.0, ..params }.check().is_err());
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Params {
    /// What is learned.
    pub task: Task,
    /// What a prediction costs.
    pub loss: Loss,
    /// What a weight costs.
    pub penalty: Penalty,
    /// The factor on the penalty; ν for [`Task::OneClass`].
    pub alpha: f64,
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
    /// The most epochs that `fit` runs.
    pub max_iter: usize,
    /// The gain below which an epoch counts as no progress. `None` runs all `max_iter` epochs.
    pub tol: Option<f64>,
    /// How many epochs in a row without progress end `fit`.
    pub n_iter_no_change: usize,
    /// Whether progress is judged by the score on held-out rows.
    pub early_stopping: bool,
    /// The share of the rows that `early_stopping` holds out.
    pub validation_fraction: f64,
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
            alpha: 1e-4,
            fit_intercept: true,
            positive: false,
            class_weight: ClassWeight::Uniform,
            solver: Solver::Sgd,
            learning_rate: Schedule::Auto,
            eta0: None,
            power_t: None,
            average: None,
            max_iter: 1000,
            tol: Some(1e-3),
            n_iter_no_change: 5,
            early_stopping: false,
            validation_fraction: 0.1,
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
        Self { task: Task::OneClass, alpha: nu, ..Self::classifier() }
    }

    /// Refuses a value out of range, or a combination that makes no sense. Every estimator calls it.
    pub fn check(&self) -> Result<()> {
        self.check_ranges()?;
        self.check_task()?;
        self.check_steps()
    }

    fn check_ranges(&self) -> Result<()> {
        const AMOUNT: &str = "a number between 0 and 1e100";
        let is_amount = |value: f64| (0.0..=crate::data::LARGEST).contains(&value);
        let &Self { alpha, max_iter, n_iter_no_change: patience, validation_fraction: fraction, .. } = self;
        self.loss.check()?;
        self.penalty.check()?;
        if self.task == Task::OneClass {
            require(alpha > 0.0 && alpha <= 1.0, "nu", alpha, "above 0 and at most 1")?;
        }
        require(is_amount(alpha), "alpha", alpha, AMOUNT)?;
        require(self.eta() > 0.0 && self.eta().is_finite(), "eta0", self.eta(), "a positive, finite number")?;
        require(self.exponent().is_finite(), "power_t", self.exponent(), "a finite number")?;
        require(self.average != Some(0), "average", 0, "a step, counted from 1")?;
        require(max_iter > 0, "max_iter", max_iter, "1 or more")?;
        require(patience > 0, "n_iter_no_change", patience, "1 or more")?;
        require(
            fraction > 0.0 && fraction < 1.0,
            "validation_fraction",
            fraction,
            "strictly between 0 and 1",
        )?;
        require(self.n_jobs > 0, "n_jobs", 0, "other than 0")?;
        if let ClassWeight::Given(weights) = &self.class_weight {
            weights
                .iter()
                .try_for_each(|&weight| require(is_amount(weight), "class_weight", weight, AMOUNT))?;
        }
        self.tol.map_or(Ok(()), |tol| require(is_amount(tol), "tol", tol, AMOUNT))
    }

    fn check_task(&self) -> Result<()> {
        let task = format_args!("{:?}", self.task);
        let plain_svm = matches!((&self.loss, &self.penalty), (Loss::Hinge, Penalty::L2));
        match self.task {
            Task::Classification if self.loss.needs_values() => {
                Err(Error::conflict(&self.loss, task, "use it with a regressor"))
            }
            Task::Regression if self.loss.needs_classes() => {
                Err(Error::conflict(&self.loss, task, "use it with a classifier"))
            }
            Task::OneClass if !plain_svm || self.positive || self.early_stopping => Err(Error::conflict(
                "another loss or penalty, positive or early_stopping",
                task,
                "leave them as they are",
            )),
            Task::Regression | Task::OneClass if self.class_weight != ClassWeight::Uniform => {
                Err(Error::conflict("class_weight", task, "give a weight for each row instead"))
            }
            _ => Ok(()),
        }
    }

    fn check_steps(&self) -> Result<()> {
        use Schedule::*;
        let schedule = self.schedule();
        let named = format_args!("learning_rate=\"{schedule}\"");
        let custom = matches!(self.penalty, Penalty::Custom(_));
        if self.solver != Solver::Sgd {
            let solver = format_args!("solver=\"{}\"", self.solver);
            if !self.loss.is_smooth() || matches!(self.loss, Loss::Custom(_)) {
                return Err(Error::conflict(solver, &self.loss, "it needs a smooth loss, such as log_loss"));
            }
            if schedule != ScaleFree {
                return Err(Error::conflict(
                    solver,
                    "learning_rate, eta0, power_t or average",
                    "it sets its own steps",
                ));
            }
            if self.solver == Solver::Sag && (self.penalty.shares().0 > 0.0 || self.positive) {
                return Err(Error::conflict(
                    solver,
                    "an l1 or elasticnet penalty, or positive",
                    "use solver=\"saga\"",
                ));
            }
        }
        let has_margin = matches!(self.loss, Loss::Hinge | Loss::EpsilonInsensitive { .. });
        match schedule {
            Optimal if self.alpha == 0.0 => Err(Error::conflict("alpha=0", named, "it divides by alpha")),
            Pa1 | Pa2 if !has_margin => {
                Err(Error::conflict(named, &self.loss, "use hinge or epsilon_insensitive"))
            }
            Pa1 | Pa2 if self.task == Task::OneClass => {
                Err(Error::conflict(named, "one-class", "use \"auto\""))
            }
            ScaleFree | Adagrad | Ftrl if self.average.is_some() => {
                Err(Error::conflict(named, "average", "only the textbook schedules take it"))
            }
            ScaleFree | Ftrl if custom => {
                Err(Error::conflict(named, "a custom penalty", "use a textbook schedule"))
            }
            _ => Ok(()),
        }
    }

    /// `learning_rate`, with `Auto` resolved as far as it can be without data.
    pub(crate) fn schedule(&self) -> Schedule {
        let tuned = self.eta0.is_some() || self.power_t.is_some() || self.average.is_some();
        match self.learning_rate {
            Schedule::Auto if !tuned && !matches!(self.penalty, Penalty::Custom(_)) => Schedule::ScaleFree,
            Schedule::Auto if self.task == Task::Regression => Schedule::Invscaling,
            Schedule::Auto => Schedule::Optimal,
            chosen => chosen,
        }
    }

    /// Whether a few huge values may be left out of the column statistics. One-class needs the true mean row.
    pub(crate) fn ignores_outliers(&self) -> bool {
        use Loss::*;
        self.task != Task::OneClass
            && !matches!(self.loss, SquaredError | SquaredEpsilonInsensitive { .. } | Tweedie { .. })
    }

    /// ν, the factor on the intercept in the one-class objective; 0 for the other tasks.
    #[inline(always)]
    pub(crate) fn nu(&self) -> f64 {
        if self.task == Task::OneClass { self.alpha } else { 0.0 }
    }

    #[inline(always)]
    pub(crate) fn eta(&self) -> f64 {
        self.eta0.unwrap_or(if matches!(self.learning_rate, Schedule::Adagrad | Schedule::Ftrl) {
            0.5
        } else {
            0.01
        })
    }

    pub(crate) fn exponent(&self) -> f64 {
        self.power_t.unwrap_or(if self.task == Task::Regression { 0.25 } else { 0.5 })
    }
}
