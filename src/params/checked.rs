//! Parameters that have passed their checks, and what their defaults come to.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::{ClassWeight, Params, Schedule, Solver, Task, TextbookRate};
use crate::data::{LARGEST, Weighing};
use crate::error::{Error, Result, require};
use crate::problem::{Loss, Penalty, PenaltyScale};

/// [`Params`] that are in range and make sense together. Training takes no others.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Params", into = "Params")]
pub struct CheckedParams {
    given: Params,
}

impl TryFrom<Params> for CheckedParams {
    type Error = Error;

    fn try_from(given: Params) -> Result<Self> {
        let params = Self { given };
        params.check_ranges()?;
        params.check_task()?;
        params.check_steps()?;
        Ok(params)
    }
}

impl From<CheckedParams> for Params {
    fn from(checked: CheckedParams) -> Self {
        checked.given
    }
}

impl Deref for CheckedParams {
    type Target = Params;

    #[inline(always)]
    fn deref(&self) -> &Params {
        &self.given
    }
}

impl CheckedParams {
    /// `learning_rate`, with [`Schedule::Auto`] resolved.
    pub fn schedule(&self) -> Schedule {
        let tuned = self.eta0.is_some() || self.power_t.is_some() || self.average.is_some();
        match self.learning_rate {
            Schedule::Auto if !tuned && !matches!(self.penalty, Penalty::Custom(_)) => Schedule::ScaleFree,
            Schedule::Auto if self.task == Task::Regression => Schedule::Invscaling,
            Schedule::Auto => Schedule::Optimal,
            chosen => chosen,
        }
    }

    /// `alpha`, or what `None` means.
    #[inline(always)]
    pub fn strength(&self) -> f64 {
        self.alpha.unwrap_or(self.default_alpha)
    }

    /// Whether [`Self::strength`] is meant for rescaled data.
    pub fn is_rescaled(&self) -> bool {
        self.alpha.is_none() && self.task != Task::OneClass && self.is_scale_free()
    }

    pub(crate) fn is_scale_free(&self) -> bool {
        self.schedule() == Schedule::ScaleFree
    }

    /// Whether `fit` stops on a duality gap. The perceptron's optimum is `w = 0`, which it must not reach.
    pub(crate) fn has_optimum_to_check(&self) -> bool {
        self.is_scale_free() && !matches!(self.loss, Loss::Perceptron)
    }

    /// ν, the factor on the intercept in the one-class objective; 0 for the other tasks.
    #[inline(always)]
    pub(crate) fn nu(&self) -> f64 {
        if self.task == Task::OneClass { self.strength() } else { 0.0 }
    }

    #[inline(always)]
    pub(crate) fn eta(&self) -> f64 {
        self.eta0.unwrap_or(if matches!(self.learning_rate, Schedule::Adagrad | Schedule::Ftrl) {
            0.5
        } else {
            0.01
        })
    }

    fn exponent(&self) -> f64 {
        self.power_t.unwrap_or(if self.task == Task::Regression { 0.25 } else { 0.5 })
    }

    pub(crate) fn textbook_rate(&self) -> TextbookRate {
        let (alpha, eta0) = (self.strength(), self.eta());
        match self.schedule() {
            Schedule::Optimal => TextbookRate::Optimal { alpha, delay: alpha.powf(-0.75) - 1.0 },
            Schedule::Invscaling => TextbookRate::InverseScaling { eta0, power: self.exponent() },
            Schedule::Custom(rate) => TextbookRate::Custom(rate),
            _ => TextbookRate::Constant { eta0 },
        }
    }

    pub(crate) fn weighing(&self) -> Weighing<'_> {
        match &self.class_weight {
            _ if self.task == Task::OneClass => Weighing::UnitMean,
            ClassWeight::Balanced => Weighing::Balanced,
            ClassWeight::Given(factors) => Weighing::Fixed(factors),
            ClassWeight::Uniform => Weighing::Fixed(&[]),
        }
    }

    fn check_ranges(&self) -> Result<()> {
        const AMOUNT: &str = "a number between 0 and 1e100";
        let is_amount = |value: f64| (0.0..=LARGEST).contains(&value);
        let Params { max_iter, n_iter_no_change: patience, validation_fraction: fraction, .. } = self.given;
        let alpha = self.strength();
        self.loss.check()?;
        self.penalty.check()?;
        if self.task == Task::OneClass {
            require(alpha > 0.0 && alpha <= 1.0, "nu", alpha, "above 0 and at most 1")?;
        }
        require(is_amount(alpha), "alpha", alpha, AMOUNT)?;
        require(self.eta() > 0.0 && self.eta().is_finite(), "eta0", self.eta(), "a positive, finite number")?;
        require(self.exponent().is_finite(), "power_t", self.exponent(), "a finite number")?;
        require(self.average != Some(0), "average", 0, "a step, counted from 1")?;
        let half_life = self.half_life.unwrap_or(1.0);
        require((1.0..=LARGEST).contains(&half_life), "half_life", half_life, "a number of rows, 1 or more")?;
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
        if let PenaltyScale::Given(scales) = &self.penalty_scale {
            scales.iter().try_for_each(|&scale| require(is_amount(scale), "penalty_scale", scale, AMOUNT))?;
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
            Task::OneClass if self.penalty_scale != PenaltyScale::Auto => {
                Err(Error::conflict("penalty_scale", task, "leave it as it is"))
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
            _ if schedule != ScaleFree && self.penalty_scale != PenaltyScale::Auto => {
                Err(Error::conflict(named, "penalty_scale", "only the default schedule takes it"))
            }
            _ if schedule != ScaleFree && self.half_life.is_some() => {
                Err(Error::conflict(named, "half_life", "only the default schedule takes it"))
            }
            Optimal if self.strength() == 0.0 => {
                Err(Error::conflict("alpha=0", named, "it divides by alpha"))
            }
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
}
