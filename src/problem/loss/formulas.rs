//! The value and the derivative of each loss, for one model or for a vector of them.

use super::Loss;
use crate::kernel::Real;

/// Beyond this score the mean of a log link is held constant, so that no power of it overflows.
const LARGEST_LOG_MEAN: f64 = 240.0;

/// A loss at one target and score.
#[derive(Clone, Copy)]
pub struct Evaluation<R> {
    pub value: R,
    pub derivative: R,
}

impl Evaluation<f64> {
    pub fn capped(self, cap: f64) -> Self {
        Self { value: f64::min(self.value, cap), ..self }
    }
}

impl Loss {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn evaluate<R: Real>(&self, y: R, p: R) -> Evaluation<R> {
        let (z, error) = (y * p, p - y);
        let shortfall = (-z + 1.0).max(0.0);
        let (value, derivative) = match *self {
            Self::Hinge => (shortfall, (-y).when(z.le(1.0), 0.0)),
            Self::Perceptron => ((-z).max(0.0), (-y).when(z.le(0.0), 0.0)),
            Self::SquaredHinge => (shortfall * shortfall, y * -2.0 * shortfall),
            Self::ModifiedHuber => {
                ((z * -4.0).when(z.lt(-1.0), shortfall * shortfall), y * -2.0 * shortfall.min(2.0))
            }
            Self::LogLoss => ((-z).softplus(), -y * (-z).sigmoid()),
            Self::Softmax => (-p * y.max(0.0), p.exp() - y.max(0.0)),
            Self::SquaredError => (error * error * 0.5, error),
            Self::Huber { epsilon } => {
                let clipped = error.clamp(-epsilon, epsilon);
                (clipped * (error - clipped * 0.5), clipped)
            }
            Self::EpsilonInsensitive { epsilon } => {
                let excess = error.shrink(epsilon);
                (
                    excess.abs(),
                    y.splat(-1.0).when(excess.lt(0.0), y.splat(1.0).when(excess.differs(0.0), 0.0)),
                )
            }
            Self::SquaredEpsilonInsensitive { epsilon } => {
                let excess = error.shrink(epsilon);
                (excess * excess, excess * 2.0)
            }
            Self::Quantile { quantile } => {
                let slope = y.splat(-quantile).when(error.le(0.0), 1.0 - quantile);
                (slope * error, slope)
            }
            Self::Tweedie { power } => {
                let (value, expected, observed) = tweedie(power, y, p);
                (value, expected - observed)
            }
            Self::Custom(ref loss) => (
                y.each_lane(|lane| loss.value(y.lane(lane), p.lane(lane))),
                y.each_lane(|lane| loss.derivative(y.lane(lane), p.lane(lane))),
            ),
        };
        Evaluation { value, derivative }
    }

    /// One row's evidence of the loss's typical curvature, as a numerator and a denominator to be summed.
    ///
    /// A loss with kinks has no second derivative to go by. `L′² / 2L` is the curvature of the parabola
    /// that touches it and reaches zero, and has the right units whatever those of y.
    #[inline(always)]
    pub(crate) fn curvature<R: Real>(&self, y: R, at: Evaluation<R>) -> (R, R) {
        let one = y.splat(1.0);
        match *self {
            Self::Hinge | Self::Perceptron => (one * 0.5, one),
            Self::LogLoss | Self::Softmax => (one * 0.18, one),
            Self::SquaredError => (one, one),
            Self::SquaredHinge | Self::ModifiedHuber | Self::SquaredEpsilonInsensitive { .. } => {
                (one * 2.0, one)
            }
            Self::Tweedie { power } => (raise(y, 2.0 - power), one),
            _ => (at.derivative * at.derivative, at.value * 2.0),
        }
    }
}

/// Half the deviance, and the two terms of its derivative: `μ^(2 − power)` and `y·μ^(1 − power)`.
#[inline(always)]
pub(super) fn tweedie<R: Real>(power: f64, y: R, p: R) -> (R, R, R) {
    let p = p.clamp(-LARGEST_LOG_MEAN, LARGEST_LOG_MEAN);
    let log_ratio = y.max(f64::MIN_POSITIVE).ln() - p;
    if power == 1.0 {
        let mean = p.exp();
        (y * log_ratio + (mean - y), mean, y)
    } else if power == 2.0 {
        let ratio = y * (-p).exp();
        (ratio - log_ratio - 1.0, y.splat(1.0), ratio)
    } else {
        let (a, b) = (1.0 - power, 2.0 - power);
        let (expected, observed) = ((p * b).exp(), y * (p * a).exp());
        (raise(y, b) / (a * b) - observed / a + expected / b, expected, observed)
    }
}

#[inline(always)]
fn raise<R: Real>(base: R, exponent: f64) -> R {
    if exponent == 1.0 {
        return base;
    }
    (base.max(f64::MIN_POSITIVE).ln() * exponent).exp().when(base.differs(0.0), 0.0)
}

#[cfg(test)]
mod tests {
    use super::super::tests::{scores, with_targets};
    use super::super::{Loss, LossFunction};

    #[test]
    fn derivatives_match_finite_differences() {
        for (loss, y) in with_targets().chain([(Loss::Perceptron, -1.0), (Loss::Perceptron, 1.0)]) {
            for p in scores() {
                let slope = (loss.value(y, p + 1e-6) - loss.value(y, p - 1e-6)) / 2e-6;
                let error = (loss.derivative(y, p) - slope).abs();
                assert!(error <= 1e-6 * slope.abs().max(1.0), "{loss:?} at {y}, {p}");
                assert!(loss.value(y, p) >= 0.0, "{loss:?} at {y}, {p}");
            }
        }
    }

    #[test]
    fn kinks_count_as_violations() {
        assert_eq!((Loss::Hinge.derivative(-1.0, -1.0), Loss::Perceptron.derivative(1.0, 0.0)), (1.0, -1.0));
    }
}
