//! What a weight costs: the built-in penalties, and the trait for your own.

use std::fmt::Debug;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::kernel::Real;

/// A penalty that is a sum over the weights. `alpha` multiplies it.
pub trait PenaltyFunction: Debug + Send + Sync {
    /// The penalty of one weight.
    fn value(&self, weight: f64) -> f64;
    /// The `w` that minimizes `strength · value(w) + (w − weight)²/2`.
    fn proximal(&self, weight: f64, strength: f64) -> f64;
}

/// A penalty on the weights. The intercept has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Penalty {
    /// No penalty.
    None,
    /// `‖w‖²/2`.
    L2,
    /// `‖w‖₁`, which sets weights to exactly zero.
    L1,
    /// A mix of `L1` and `L2`.
    ElasticNet {
        /// The share of `L1`.
        l1_ratio: f64,
    },
    /// A penalty of your own, for the textbook schedules. It is applied to a column whenever a row stores
    /// it, with the strength accrued since the last time. A model that uses one can't be saved.
    #[serde(skip)]
    Custom(Arc<dyn PenaltyFunction>),
}

impl Penalty {
    /// Wraps a penalty of your own.
    pub fn custom(penalty: impl PenaltyFunction + 'static) -> Self {
        Self::Custom(Arc::new(penalty))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self::ElasticNet { l1_ratio } = *self else { return Ok(()) };
        require((0.0..=1.0).contains(&l1_ratio), "l1_ratio", l1_ratio, "between 0 and 1")
    }

    /// The shares of `‖w‖₁` and of `‖w‖²/2`.
    #[inline(always)]
    pub(crate) fn shares(&self) -> (f64, f64) {
        match *self {
            Self::None | Self::Custom(_) => (0.0, 0.0),
            Self::L2 => (0.0, 1.0),
            Self::L1 => (1.0, 0.0),
            Self::ElasticNet { l1_ratio } => (l1_ratio, 1.0 - l1_ratio),
        }
    }

    #[inline(always)]
    pub(crate) fn cost<R: Real>(&self, weight: R) -> R {
        if let Self::Custom(penalty) = self {
            return weight.each_lane(|lane| penalty.value(weight.lane(lane)));
        }
        let (l1, l2) = self.shares();
        weight.abs() * weight.abs().mul_add(0.5 * l2, l1)
    }

    #[inline(always)]
    pub(crate) fn pull_in<R: Real>(&self, weight: R, strength: R) -> R {
        if let Self::Custom(penalty) = self {
            return weight.each_lane(|lane| penalty.proximal(weight.lane(lane), strength.lane(lane)));
        }
        let (l1, l2) = self.shares();
        weight.shrink(strength * l1) / strength.mul_add(l2, 1.0)
    }
}

impl PenaltyFunction for Penalty {
    fn value(&self, weight: f64) -> f64 {
        self.cost(weight)
    }

    fn proximal(&self, weight: f64, strength: f64) -> f64 {
        self.pull_in(weight, strength)
    }
}

/// The pulls that leave a weight at exactly zero.
#[derive(Clone, Copy)]
pub struct DeadZone<R> {
    pub low: R,
    pub high: R,
}

impl<R: Real> DeadZone<R> {
    /// Up to `threshold` either way for L1, and without limit downwards for positive weights.
    #[inline(always)]
    pub fn new(threshold: R, positive: bool) -> Self {
        Self { low: if positive { threshold.splat(f64::NEG_INFINITY) } else { -threshold }, high: threshold }
    }

    #[inline(always)]
    pub fn absorbed(self, pull: R) -> R {
        pull.clamp(self.low, self.high)
    }

    #[inline(always)]
    pub fn excess(self, pull: R) -> R {
        pull - self.absorbed(pull)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proximal_steps_minimize_their_problem() {
        for penalty in [Penalty::None, Penalty::L2, Penalty::L1, Penalty::ElasticNet { l1_ratio: 0.3 }] {
            for weight in [-2.0, -0.1, 0.0, 0.4, 1.5] {
                let cost = |w: f64| 0.7 * penalty.value(w) + (w - weight).powi(2) / 2.0;
                let least = (-3000..3000).map(|step| cost(f64::from(step) / 1000.0)).fold(f64::MAX, f64::min);
                assert!(cost(penalty.proximal(weight, 0.7)) <= least + 1e-12, "{penalty:?} at {weight}");
            }
        }
    }
}
