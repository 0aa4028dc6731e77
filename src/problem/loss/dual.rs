//! The dual side of each loss: the slopes that it can have, and how far a slope is from fitting a score.
//!
//! A row's dual variable is a slope `a`. Its Fenchel–Young slack, `L(p) + L*(a) − a·p`, is zero where `a` is
//! the loss's slope at `p`, and positive elsewhere. The slacks of the rows and of the weights add up to the
//! duality gap, which bounds the distance to the optimum.

use super::formulas::{Evaluation, tweedie};
use super::{Loss, LossFunction};
use crate::kernel::Real;

/// Stands for no limit on a slope. Unlike infinity it can be averaged with.
const UNBOUNDED: f64 = 1e300;

impl Loss {
    /// For a loss made of lines and parabolas: `γ`, the inverse curvature of the parabolas (0 at a kink), and
    /// `ε`, the error that it ignores. It is then the largest `a·(p − y) − ε|a| − γa²/2` over its slopes `a`.
    #[inline(always)]
    pub(super) fn pieces(&self) -> Option<(f64, f64)> {
        match *self {
            Self::Hinge | Self::Quantile { .. } => Some((0.0, 0.0)),
            Self::EpsilonInsensitive { epsilon } => Some((0.0, epsilon)),
            Self::SquaredHinge | Self::ModifiedHuber => Some((0.5, 0.0)),
            Self::SquaredEpsilonInsensitive { epsilon } => Some((0.5, epsilon)),
            Self::SquaredError | Self::Huber { .. } => Some((1.0, 0.0)),
            _ => None,
        }
    }

    /// The least and the greatest slope for the target `y`.
    #[inline(always)]
    pub(crate) fn slope_range<R: Real>(&self, y: R) -> (R, R) {
        let (low, high) = match *self {
            Self::Hinge | Self::LogLoss | Self::Softmax => return towards(y, 1.0),
            Self::ModifiedHuber => return towards(y, 4.0),
            Self::SquaredHinge => return towards(y, UNBOUNDED),
            Self::Tweedie { power: 1.0 } => return (-y, y.splat(UNBOUNDED)),
            Self::Tweedie { power: 2.0 } => (-UNBOUNDED, 1.0),
            Self::Tweedie { .. } => {
                return (y.splat(-UNBOUNDED).when(y.differs(0.0), 0.0), y.splat(UNBOUNDED));
            }
            Self::Huber { epsilon } => (-epsilon, epsilon),
            Self::EpsilonInsensitive { .. } => (-1.0, 1.0),
            Self::Quantile { quantile } => (-quantile, 1.0 - quantile),
            Self::Custom(ref loss) => {
                let limit = |side| y.each_lane(|lane| far_slope(loss.as_ref(), y.lane(lane), side));
                return (limit(-1.0), limit(1.0));
            }
            _ => (-UNBOUNDED, UNBOUNDED),
        };
        (y.splat(low), y.splat(high))
    }

    /// The middle of the slopes' range, or 0 where that has no end.
    #[inline(always)]
    pub(crate) fn middle_slope<R: Real>(&self, y: R) -> R {
        let (low, high) = self.slope_range(y);
        ((low + high) * 0.5).when((high - low).lt(UNBOUNDED), 0.0)
    }

    /// The slope that a row of this `weight` has if it exerts a `pull`, which is `−weight · slope`.
    #[inline(always)]
    pub(crate) fn dual<R: Real>(&self, y: R, weight: R, pull: R) -> R {
        let (low, high) = self.slope_range(y);
        (-pull / weight).when(weight.differs(0.0), 0.0).clamp(low, high)
    }

    /// The slack of the slope `dual`, which must be in range, at a score where the loss is `at`. No formula
    /// takes a difference of two losses, so a wild target costs no digits.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn slack<R: Real>(&self, y: R, p: R, at: Evaluation<R>, dual: R) -> R {
        let missing = at.derivative - dual;
        if let Some((softness, ignored)) = self.pieces() {
            let inside = (p - y).clamp(-ignored, ignored);
            let beyond = (p - y) - inside - (at.derivative + dual) * (0.5 * softness);
            return missing * beyond + (dual.abs() * ignored - dual * inside);
        }
        match *self {
            // The Kullback–Leibler divergence between the error as the dual has it, and as it is.
            Self::LogLoss => {
                let (wrong, right) = (dual.abs(), -dual.abs() + 1.0);
                (x_ln_x(wrong) + x_ln_x(right) + wrong.mul_add(y * p, at.value)).max(0.0)
            }
            Self::Softmax => {
                let share = (y.max(0.0) + dual).max(0.0);
                (x_ln_x(share) - share * p + missing).max(0.0)
            }
            // No closed form for most powers. This is twice the slack of a close slope, and for Poisson a bound.
            Self::Tweedie { power } => missing * (missing / tweedie_curvature(power, y, p).max(1e-300)),
            Self::Custom(ref loss) => {
                y.each_lane(|lane| search_slack(loss.as_ref(), y.lane(lane), p.lane(lane), dual.lane(lane)))
            }
            _ => at.value,
        }
    }
}

/// The limit of a loss's slope on one `side`, judged at a score beyond any that data can have.
fn far_slope(loss: &dyn LossFunction, y: f64, side: f64) -> f64 {
    let [near, far] = [1e120, 1e140].map(|distance| loss.derivative(y, side * distance));
    if near.is_finite() && near == far { far } else { side * UNBOUNDED }
}

/// The second derivative. Above a power of 2 that can be negative, and half its expectation is the floor.
#[inline(always)]
pub(super) fn tweedie_curvature<R: Real>(power: f64, y: R, p: R) -> R {
    let (_, expected, observed) = tweedie(power, y, p);
    let curvature = expected * (2.0 - power) + observed * (power - 1.0);
    if power > 2.0 { curvature.max(expected * 0.5) } else { curvature }
}

/// The slopes, up to `most`, that push a score towards the side of `y`.
#[inline(always)]
fn towards<R: Real>(y: R, most: f64) -> (R, R) {
    ((y * -most).min(0.0), (y * -most).max(0.0))
}

#[inline(always)]
fn x_ln_x<R: Real>(x: R) -> R {
    x * x.max(f64::MIN_POSITIVE).ln()
}

/// Finds the score at which a convex loss has the slope `dual`. The slack is infinite if there is none.
fn search_slack(loss: &dyn LossFunction, y: f64, p: f64, dual: f64) -> f64 {
    let missing = loss.derivative(y, p) - dual;
    let is_short = |shift: f64| (loss.derivative(y, p + shift) - dual) * missing > 0.0;
    if !is_short(0.0) {
        return 0.0;
    }
    let first = -f64::max(1e-6 * (p - y).abs(), 1e-12).copysign(missing);
    let Some(mut long) = (0..40).map(|step| first * 8f64.powi(step)).find(|&shift| !is_short(shift)) else {
        return f64::INFINITY;
    };
    let mut short = 0.0;
    for _ in 0..20 {
        let middle = f64::midpoint(short, long);
        *(if is_short(middle) { &mut short } else { &mut long }) = middle;
    }
    f64::max(loss.value(y, p) - loss.value(y, p + short) + dual * short, 0.0)
}

#[cfg(test)]
mod tests {
    use super::super::tests::{scores, with_targets};
    use super::*;

    /// The definition, with the conjugate found on a grid.
    fn plain_slack(loss: &Loss, y: f64, p: f64, dual: f64) -> f64 {
        let tilted = |p: f64| loss.value(y, p) - dual * p;
        tilted(p) - (-9000..9000).map(|step| tilted(f64::from(step) / 1000.0)).fold(f64::MAX, f64::min)
    }

    #[test]
    fn slack_is_its_definition() {
        for (loss, y) in with_targets().filter(|(loss, _)| !matches!(loss, Loss::Tweedie { .. })) {
            for (p, other) in scores().step_by(7).flat_map(|p| [(p, -1.3), (p, 0.4), (p, p)]) {
                let dual = 0.9 * loss.derivative(y, other);
                let expected = plain_slack(&loss, y, p, dual);
                let found = loss.slack(y, p, loss.evaluate(y, p), dual);
                assert!((found - expected).abs() < 2e-3, "{loss:?} at {y}, {p}: {found} is not {expected}");
                assert!((search_slack(&loss, y, p, dual) - expected).abs() < 2e-3, "{loss:?} at {y}, {p}");
            }
        }
    }

    #[test]
    fn the_slack_of_a_log_link_is_overstated_near_the_score() {
        for (loss, y) in with_targets().filter(|(loss, _)| matches!(loss, Loss::Tweedie { power: ..=2.0 })) {
            let dual = loss.derivative(y, 0.7);
            let ratio = loss.slack(y, 0.5, loss.evaluate(y, 0.5), dual) / plain_slack(&loss, y, 0.5, dual);
            assert!((1.0..3.0).contains(&ratio), "{loss:?} at {y}: {ratio}");
        }
    }

    #[test]
    fn every_slope_is_in_range_and_no_other_has_a_slack() {
        for (loss, y) in with_targets() {
            let (low, high) = loss.slope_range(y);
            assert!(scores().all(|p| (low..=high).contains(&loss.derivative(y, 10.0 * p))), "{loss:?}");
        }
        assert_eq!(search_slack(&Loss::Hinge, 1.0, 0.0, -1.5), f64::INFINITY);
    }
}
