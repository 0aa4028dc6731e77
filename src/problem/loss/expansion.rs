//! The parabola that stands for a row's loss in a Newton step.
//!
//! Where a loss's slope or curvature jumps, `|x|` is rounded to `s = √(x² + δ²)`. The curvature is then that of
//! the primal–dual Newton method (Chan, Golub and Mulet 1999), which linearizes `a·s = x` in both the score and
//! the row's dual variable `a`. It adds `(g − a)·s′/s` to the curvature of a row whose dual lags behind its
//! slope `g`, and so allows long steps however small `δ` is.

use super::dual::tweedie_curvature;
use super::{Loss, LossFunction};
use crate::kernel::Real;

/// A slope within this share of its limit is at its limit, and has no curvature. Otherwise the square of one
/// huge value would outweigh its whole column long after its row has been fitted.
pub const NEGLIGIBLE: f64 = 1e-15;
/// Squares of errors up to this size are finite.
const LARGEST_ERROR: f64 = 1e150;

#[derive(Clone, Copy)]
pub struct Expansion<R> {
    pub slope: R,
    pub curvature: R,
}

impl Loss {
    /// Whether [`Self::expand`] rounds it, and so needs a width.
    #[inline(always)]
    pub(crate) fn is_rounded(&self) -> bool {
        !matches!(self, Self::SquaredError | Self::LogLoss | Self::Softmax | Self::Tweedie { .. })
    }

    /// The slope and the curvature at `p`, for any loss but softmax. `width` is `δ`; for a log link, the
    /// typical curvature.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn expand<R: Real>(&self, y: R, p: R, dual: R, width: f64) -> Expansion<R> {
        let error = (p - y).clamp(-LARGEST_ERROR, LARGEST_ERROR);
        let ((softness, ignored), (zero, one)) =
            (self.pieces().unwrap_or_default(), (y.splat(0.0), y.splat(1.0)));
        let corner = match *self {
            Self::SquaredError => return Expansion { slope: error, curvature: one },
            Self::LogLoss | Self::Softmax => {
                let wrong = (-(y * p)).sigmoid();
                let wrong = zero.when(wrong.lt(NEGLIGIBLE), wrong);
                return Expansion { slope: -y * wrong, curvature: wrong * (-wrong + 1.0) };
            }
            Self::Tweedie { power } => {
                let (slope, curvature) = (self.evaluate(y, p).derivative, tweedie_curvature(power, y, p));
                let fitted = slope.abs().max(curvature).lt(NEGLIGIBLE * width);
                return Expansion {
                    slope: zero.when(fitted, slope),
                    curvature: zero.when(fitted, curvature),
                };
            }
            Self::Custom(ref loss) => {
                let at = |lane| averaged(loss.as_ref(), y.lane(lane), p.lane(lane), dual.lane(lane), width);
                return Expansion {
                    slope: y.each_lane(|lane| at(lane).slope),
                    curvature: y.each_lane(|lane| at(lane).curvature),
                };
            }
            Self::SquaredHinge => Corner::ramp(error, -y, width),
            Self::SquaredEpsilonInsensitive { .. } => {
                Corner::ramp(error - ignored, one, width).and(Corner::ramp(error + ignored, -one, width))
            }
            Self::EpsilonInsensitive { .. } => Corner::step(error - ignored, (zero, one), 0.0, width)
                .and(Corner::step(error + ignored, (-one, zero), 0.0, width)),
            _ => Corner::step(error, self.slope_range(y), softness, width),
        };
        let lag = corner.slope - dual;
        let lag = zero.when(lag.abs().le(corner.negligible), lag);
        let of_dual = (lag * corner.nearness.0).max(lag * corner.nearness.1).max(0.0);
        Expansion { slope: corner.slope, curvature: corner.curvature + of_dual }
    }
}

/// One or two rounded corners of a loss.
#[derive(Clone, Copy)]
struct Corner<R> {
    slope: R,
    curvature: R,
    /// `s′/s` for each: about the inverse of the distance to it.
    nearness: (R, R),
    negligible: R,
}

impl<R: Real> Corner<R> {
    /// A slope that rises from `low` to `high`, over an error of `softness` for each unit.
    #[inline(always)]
    fn step(error: R, (low, high): (R, R), softness: f64, width: f64) -> Self {
        let (first, last) = (error - low * softness, error - high * softness);
        let (mut size, mut rise) = rounded_size(first, width);
        if softness > 0.0 {
            let other = rounded_size(last, width);
            (size, rise) = ((size + other.0) * 0.5, (rise + other.1) * 0.5);
        }
        let (half, inverse) = ((high - low) * 0.5, size.recip());
        let side = (first + last) * 0.5 * inverse;
        let at_limit = (-side.abs() + 1.0).lt(NEGLIGIBLE);
        Self {
            slope: low.when(side.lt(0.0), high).when(at_limit, half.mul_add(side, low + half)),
            curvature: error.splat(0.0).when(at_limit, half * inverse * (-side * rise + 1.0).max(0.0)),
            nearness: (rise * inverse, rise * inverse),
            negligible: half * NEGLIGIBLE,
        }
    }

    /// The square of the error on the side of `sign`, and nothing on the other.
    #[inline(always)]
    fn ramp(error: R, sign: R, width: f64) -> Self {
        let (size, rise) = rounded_size(error * sign, width);
        let curvature = error.splat(0.0).when(rise.lt(NEGLIGIBLE - 1.0), rise + 1.0);
        let nearness = rise.min(0.0) * sign / size;
        let negligible = error.splat(NEGLIGIBLE * width);
        Self { slope: curvature * size * sign, curvature, nearness: (nearness, nearness), negligible }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        let (slope, curvature) = (self.slope + other.slope, self.curvature + other.curvature);
        Self { slope, curvature, nearness: (self.nearness.0, other.nearness.0), ..self }
    }
}

/// `s` and `s′`.
#[inline(always)]
fn rounded_size<R: Real>(x: R, width: f64) -> (R, R) {
    let size = x.mul_add(x, f64::max(width * width, f64::MIN_POSITIVE)).sqrt();
    (size, x / size)
}

/// The expansion of a loss's mean over the scores within `width` of `p`, which needs no second derivative.
/// A `dual` that lags adds the slope of the secant to about where the loss has it.
fn averaged(loss: &dyn LossFunction, y: f64, p: f64, dual: f64, width: f64) -> Expansion<f64> {
    let (below, above) = (loss.derivative(y, p - width), loss.derivative(y, p + width));
    let slope = (loss.value(y, p + width) - loss.value(y, p - width)) / (2.0 * width);
    let slope = f64::min(f64::max(slope, below), above);
    let lag = slope - dual;
    let reaches = |&distance: &f64| (loss.derivative(y, p - distance.copysign(lag)) - dual) * lag <= 0.0;
    let distance = (0..40).map(|step| width * 2f64.powi(step)).find(reaches).unwrap_or(f64::INFINITY);
    let (own, of_secant) = ((above - below).max(0.0) / (2.0 * width), lag.abs() / distance);
    Expansion { slope, curvature: own.max(of_secant) }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{scores, with_targets};
    use super::*;

    fn cases() -> impl Iterator<Item = (Loss, f64, f64)> {
        let convex = with_targets().filter(|(loss, _)| !matches!(loss, Loss::Tweedie { power: 2.1.. }));
        let both = convex.flat_map(|(loss, y)| [(Loss::custom(loss.clone()), y), (loss, y)]);
        both.flat_map(|(loss, y)| scores().map(move |p| (loss.clone(), y, p)))
    }

    #[test]
    fn the_curvature_is_the_derivative_of_the_slope_once_the_dual_has_caught_up() {
        for (loss, y, p) in cases() {
            let slope = |p: f64| loss.expand(y, p, 0.0, 0.2).slope;
            let (found, expected) =
                (loss.expand(y, p, slope(p), 0.2).curvature, (slope(p + 1e-6) - slope(p - 1e-6)) / 2e-6);
            assert!((found - expected).abs() <= 1e-5 * expected.max(1.0), "{loss:?} at {y}, {p}");
        }
    }

    #[test]
    fn rounding_vanishes_with_its_width() {
        for (loss, y, p) in cases() {
            let (found, expected) = (loss.expand(y, p, 0.0, 1e-6).slope, loss.derivative(y, p));
            assert!((found - expected).abs() <= 1e-5 * expected.abs().max(1.0), "{loss:?} at {y}, {p}");
        }
    }

    #[test]
    fn a_dual_in_the_middle_gives_reweighted_least_squares() {
        let curvature = Loss::Quantile { quantile: 0.5 }.expand(0.0, 4.0, 0.0, 1e-3).curvature;
        assert!((curvature - 0.5 / 4.0).abs() < 1e-6);
    }

    #[test]
    fn a_row_far_on_the_right_side_is_let_go() {
        for loss in [Loss::Hinge, Loss::LogLoss, Loss::SquaredHinge, Loss::ModifiedHuber] {
            let Expansion { slope, curvature } = loss.expand(1.0, 1e12, 0.0, 0.1);
            assert_eq!((slope, curvature), (0.0, 0.0), "{loss:?}");
        }
    }
}
