//! What a prediction costs: the built-in losses, and the trait for your own.

mod dual;
mod expansion;
mod formulas;
mod implicit;

use std::fmt::{self, Debug, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use expansion::{Expansion, NEGLIGIBLE};
pub(crate) use formulas::Evaluation;
pub(crate) use implicit::Pull;

use crate::data::{Dataset, LARGEST};
use crate::error::{Result, require};

/// The cost of the score `p` for the target `y`. A classifier's targets are −1 and +1.
///
/// The default schedule needs the loss to be convex in `p`, and zero at its lowest.
pub trait LossFunction: Debug + Send + Sync {
    /// The loss itself.
    fn value(&self, y: f64, p: f64) -> f64;
    /// Its derivative with respect to `p`.
    fn derivative(&self, y: f64, p: f64) -> f64;
}

/// A loss, with `z = y·p` and `d = |p − y|`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Loss {
    /// `max(0, 1 − z)`: a linear support vector machine.
    Hinge,
    /// `ln(1 + e^−z)`: logistic regression, with probabilities.
    LogLoss,
    /// `max(0, 1 − z)²` for `z ≥ −1`, else `−4z`; with probabilities.
    ModifiedHuber,
    /// `max(0, 1 − z)²`.
    SquaredHinge,
    /// `max(0, −z)`.
    Perceptron,
    /// Log loss over all classes at once (multinomial logistic regression), instead of one against the rest.
    Softmax,
    /// `d²/2`: least squares.
    SquaredError,
    /// `d²/2` up to `ε`, and `εd − ε²/2` beyond.
    Huber {
        /// `ε`, in the units of y.
        epsilon: f64,
    },
    /// `max(0, d − ε)`: support vector regression.
    EpsilonInsensitive {
        /// `ε`, in the units of y.
        epsilon: f64,
    },
    /// `max(0, d − ε)²`.
    SquaredEpsilonInsensitive {
        /// `ε`, in the units of y.
        epsilon: f64,
    },
    /// The pinball loss, whose optimum is a quantile of y.
    Quantile {
        /// The share of targets that should lie below the prediction.
        quantile: f64,
    },
    /// Half the Tweedie deviance of the mean `e^p`.
    Tweedie {
        /// 1 is Poisson, 2 is gamma, and a value between suits amounts that are often zero.
        power: f64,
    },
    /// A loss of your own. A model that uses one can't be saved.
    #[serde(skip)]
    Custom(Arc<dyn LossFunction>),
}

impl Loss {
    /// Poisson regression, for counts.
    pub const POISSON: Self = Self::Tweedie { power: 1.0 };
    /// Gamma regression, for positive amounts.
    pub const GAMMA: Self = Self::Tweedie { power: 2.0 };

    /// Wraps a loss of your own.
    pub fn custom(loss: impl LossFunction + 'static) -> Self {
        Self::Custom(Arc::new(loss))
    }

    pub(crate) fn check(&self) -> Result<()> {
        match *self {
            Self::Quantile { quantile } => {
                require(quantile > 0.0 && quantile < 1.0, "quantile", quantile, "strictly between 0 and 1")
            }
            Self::Tweedie { power } => {
                require((1.0..=3.0).contains(&power), "power", power, "between 1 and 3")
            }
            _ => self.epsilon().map_or(Ok(()), |epsilon| {
                require(
                    (0.0..f64::INFINITY).contains(&epsilon),
                    "epsilon",
                    epsilon,
                    "a finite number, 0 or more",
                )
            }),
        }
    }

    #[inline(always)]
    pub(crate) fn needs_classes(&self) -> bool {
        use Loss::*;
        matches!(self, Hinge | LogLoss | ModifiedHuber | SquaredHinge | Perceptron | Softmax)
    }

    pub(crate) fn needs_values(&self) -> bool {
        matches!(self, Self::Quantile { .. } | Self::Tweedie { .. })
    }

    pub(crate) fn is_smooth(&self) -> bool {
        !matches!(
            self,
            Self::Hinge | Self::Perceptron | Self::EpsilonInsensitive { .. } | Self::Quantile { .. }
        )
    }

    /// Whether the derivative grows without bound, so that one step too large makes the next one larger.
    #[inline(always)]
    pub(crate) fn can_blow_up(&self) -> bool {
        use Loss::*;
        matches!(
            self,
            SquaredHinge | SquaredError | SquaredEpsilonInsensitive { .. } | Tweedie { .. } | Custom(_)
        )
    }

    /// Whether it goes by the distance from score to target, in the units of y.
    #[inline(always)]
    pub(crate) fn has_errors(&self) -> bool {
        !self.needs_classes() && !matches!(self, Self::Tweedie { .. })
    }

    /// Refuses targets at which it isn't defined.
    pub(crate) fn check_targets(&self, data: &Dataset) -> Result<()> {
        match *self {
            Self::Tweedie { power: ..2.0 } => data.check_targets_from(
                0.0,
                "poisson, and tweedie with power below 2, need targets of 0 or more",
            ),
            Self::Tweedie { .. } => data.check_targets_from(
                1.0 / LARGEST,
                "gamma, and tweedie with power of 2 or more, need positive targets",
            ),
            _ => Ok(()),
        }
    }

    /// `ε`, if it has one.
    pub(crate) fn epsilon(&self) -> Option<f64> {
        use Loss::*;
        match *self {
            Huber { epsilon } | EpsilonInsensitive { epsilon } | SquaredEpsilonInsensitive { epsilon } => {
                Some(epsilon)
            }
            _ => None,
        }
    }

    pub(crate) fn with_epsilon_times(&self, factor: f64) -> Self {
        use Loss::*;
        let mut loss = self.clone();
        if let Huber { epsilon } | EpsilonInsensitive { epsilon } | SquaredEpsilonInsensitive { epsilon } =
            &mut loss
        {
            *epsilon *= factor;
        }
        loss
    }

    /// Whether a huge value stops mattering once its row is fitted, or given up on.
    pub(crate) fn flattens_out(&self) -> bool {
        !matches!(self, Self::SquaredError | Self::SquaredEpsilonInsensitive { .. } | Self::Tweedie { .. })
    }
}

/// For [`Loss::Softmax`], `p` is the logarithm of a class's probability.
impl LossFunction for Loss {
    fn value(&self, y: f64, p: f64) -> f64 {
        self.evaluate(y, p).value
    }

    fn derivative(&self, y: f64, p: f64) -> f64 {
        self.evaluate(y, p).derivative
    }
}

impl Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = serde_json::to_value(self).map_or("custom".into(), |loss| loss["name"].clone());
        write!(formatter, "loss={name}")
    }
}

#[cfg(test)]
mod tests {
    use super::Loss::{self, *};

    /// Each loss that has an optimum, with two targets.
    pub fn with_targets() -> impl Iterator<Item = (Loss, f64)> {
        let epsilon = 0.3;
        let of_classes = [Hinge, LogLoss, ModifiedHuber, SquaredHinge].map(|loss| (loss, [-1.0, 1.0]));
        let of_values = [
            SquaredError,
            Huber { epsilon },
            EpsilonInsensitive { epsilon },
            SquaredEpsilonInsensitive { epsilon },
            Quantile { quantile: 0.2 },
        ];
        let of_amounts = [(1.0, 0.0), (1.4, 0.0), (2.0, 0.5), (3.0, 0.5)];
        (of_classes.into_iter())
            .chain(of_values.map(|loss| (loss, [-0.7, 2.0])))
            .chain(of_amounts.map(|(power, least)| (Tweedie { power }, [least, 3.0])))
            .flat_map(|(loss, targets)| targets.map(|y| (loss.clone(), y)))
    }

    /// Scores that miss the kinks.
    pub fn scores() -> impl Iterator<Item = f64> {
        (-30..30).map(|step| f64::from(step) * 0.113 + 0.01)
    }
}
