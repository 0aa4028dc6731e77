//! The learning-rate schedules: their names, the trait behind them, and the textbook formulas.

use std::fmt::{self, Debug, Display};

use serde::{Deserialize, Serialize};

use crate::kernel::{LANES, Real, splat, vectorized};

/// A step size `η` for each step of plain stochastic gradient descent.
///
/// ```
/// use ndarray::array;
/// use schuss::{LearningRate, Params, Regressor, Schedule};
///
/// #[derive(Debug)]
/// struct WarmUp;
///
/// impl LearningRate for WarmUp {
///     fn step_size(&self, t: u64) -> f64 {
///         0.1 * f64::min(t as f64 / 10.0, 1.0)
///     }
/// }
///
/// let mut model = Regressor::new(Params { learning_rate: Schedule::custom(&WarmUp), ..Params::regressor() })?;
/// model.fit(&array![[-1.0], [0.0], [1.0]], &[1.0, 3.0, 5.0], None)?;
/// assert!((model.predict(&array![[2.0]])?[0] - 7.0).abs() < 0.1);
/// # Ok::<(), schuss::Error>(())
/// ```
pub trait LearningRate: Debug + Send + Sync {
    /// `η` at step `t`, counted from 1.
    fn step_size(&self, t: u64) -> f64;

    /// `η` for the steps from `first` on.
    fn step_sizes(&self, first: u64, sizes: &mut [f64]) {
        sizes.iter_mut().zip(first..).for_each(|(size, t)| *size = self.step_size(t));
    }
}

/// How large the steps are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Schedule {
    /// As `ScaleFree`, but `fit` may finish with Newton's method. If `eta0`, `power_t`, `average` or a custom
    /// penalty is set, it is the task's textbook schedule instead.
    Auto,
    /// Stochastic steps that suit each column, and so need neither scaled data nor tuning.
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
    /// A schedule of your own, from [`Self::custom`]. A model that uses one can't be saved.
    #[serde(skip)]
    Custom(CustomRate),
}

impl Schedule {
    /// Wraps a schedule of your own. `Box::leak` serves for one that is made at run time.
    pub fn custom(rate: &'static dyn LearningRate) -> Self {
        Self::Custom(CustomRate(rate))
    }
}

impl Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Self::Custom(_) = self { formatter.write_str("custom") } else { self.serialize(formatter) }
    }
}

/// What [`Schedule::Custom`] holds.
#[derive(Clone, Copy, Debug)]
pub struct CustomRate(pub(crate) &'static dyn LearningRate);

impl PartialEq for CustomRate {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self.0, other.0)
    }
}

impl Eq for CustomRate {}

/// The built-in schedules.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TextbookRate {
    Constant {
        eta0: f64,
    },
    /// `delay` is `α^−0.75 − 1`.
    Optimal {
        alpha: f64,
        delay: f64,
    },
    InverseScaling {
        eta0: f64,
        power: f64,
    },
    Custom(CustomRate),
}

impl TextbookRate {
    #[inline(always)]
    fn at<R: Real>(self, t: R) -> R {
        match self {
            Self::Constant { eta0 } => t.splat(eta0),
            Self::Optimal { alpha, delay } => ((t + delay) * alpha).recip(),
            Self::InverseScaling { eta0, power } => (t.ln() * -power).exp() * eta0,
            Self::Custom(CustomRate(rate)) => t.each_lane(|lane| rate.step_size(t.lane(lane) as u64)),
        }
    }
}

impl LearningRate for TextbookRate {
    fn step_size(&self, t: u64) -> f64 {
        self.at(t as f64)
    }

    /// Takes whole vectors.
    fn step_sizes(&self, first: u64, sizes: &mut [f64]) {
        if let Self::Custom(CustomRate(rate)) = self {
            return rate.step_sizes(first, sizes);
        }
        vectorized!(simd => for (sizes, t) in sizes.chunks_exact_mut(LANES).zip((first..).step_by(LANES)) {
            self.at(splat(simd, 0.0).each_lane(|lane| lane as f64) + t as f64).store(sizes);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn step_sizes_follow_their_formulas() {
        let mut sizes = [0.0; 2 * LANES];
        TextbookRate::InverseScaling { eta0: 0.3, power: 0.25 }.step_sizes(5, &mut sizes);
        assert!(sizes.iter().zip(5..).all(|(size, t)| (size - 0.3 / f64::from(t).powf(0.25)).abs() < 1e-15));
        assert_eq!(TextbookRate::Optimal { alpha: 0.0625, delay: 7.0 }.step_size(9), 1.0);
    }
}
