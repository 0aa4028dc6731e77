//! Steps that never overshoot: the gradient is taken where the step lands, not where it starts.

use super::formulas::{Evaluation, tweedie};
use super::{Loss, LossFunction};
use crate::kernel::Real;

/// A row that pulls on a model. A pull of `a` moves the row's own score by `a · reach`.
#[derive(Clone, Copy)]
pub struct Pull<R> {
    pub y: R,
    pub score: R,
    pub weight: R,
    /// `xᵀDx` for the step sizes `D`; positive.
    pub reach: R,
    /// The pull that the row already exerts, from an earlier visit.
    pub previous: R,
    /// Under softmax, what makes the row's pulls on all the classes sum to zero.
    pub balance: f64,
}

impl Loss {
    /// The pull `a` with `a = −weight · L′(y, score + reach · (a − previous))`.
    ///
    /// Losses made of lines and parabolas have it in closed form. The others take one step towards it
    /// with a curvature that errs on the safe side, which has the same fixed point.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn implicit_pull<R: Real>(&self, pull: Pull<R>, at: Evaluation<R>) -> R {
        let Pull { y, score, weight, reach, previous, balance } = pull;
        let residual = reach.mul_add(previous, y) - score;
        let missing = -weight * at.derivative - previous;
        // The pull per unit of residual for a parabola of curvature 1, and of 2.
        let gentle = weight / weight.mul_add(reach, 1.0);
        let steep = weight / weight.mul_add(reach, 0.5);
        match *self {
            Self::Hinge => y * (residual * (y / reach)).clamp(0.0, weight),
            // Its own implicit step would never leave w = 0, so it takes hinge's on each mistake.
            Self::Perceptron => -at.derivative * (residual * (y / reach)).min(weight),
            Self::SquaredHinge => y * (residual * (y * steep)).max(0.0),
            Self::ModifiedHuber => y * (residual * (y * steep)).clamp(0.0, weight * 4.0),
            Self::SquaredError => residual * gentle,
            Self::Huber { epsilon } => (residual * gentle).clamp(weight * -epsilon, weight * epsilon),
            Self::EpsilonInsensitive { epsilon } => {
                (residual.shrink(epsilon) * reach.recip()).clamp(-weight, weight)
            }
            Self::SquaredEpsilonInsensitive { epsilon } => residual.shrink(epsilon) * steep,
            Self::Quantile { quantile } => {
                (residual * reach.recip()).clamp(weight * (quantile - 1.0), weight * quantile)
            }
            Self::Softmax => {
                let (change, give) = pull.softmax_terms(at);
                give.mul_add(balance, previous + change)
            }
            Self::LogLoss => {
                // The largest curvature σ(1 − σ) between the error as it is and as the row remembers it.
                let (now, then) = (at.derivative.abs(), previous.abs() / weight.max(f64::MIN_POSITIVE));
                let error = y.splat(0.5).clamp(now.min(then), now.max(then));
                let mut curvature = error * (-error + 1.0);
                if previous.nonzero() != 0 {
                    // A pull that is letting go would linger under that bound, and push the model too far.
                    // The secant between the two errors is enough, since σ flattens on the way to `now`.
                    let secant = (then - now) / y.mul_add(score, logit(then)).max(1e-9);
                    curvature = secant.clamp(now * (-now + 1.0), curvature).when(now.lt(then), curvature);
                }
                previous + missing / curvature.mul_add(weight * reach, 1.0)
            }
            Self::Tweedie { power } => {
                // The expected curvature, since one that depended on y would bias the steps. It is exponential
                // in the score, so it is trusted over one unit only.
                let change = missing / (weight * reach).mul_add(tweedie(power, y, score).1, 1.0);
                previous + change.clamp(-reach.recip(), reach.recip())
            }
            Self::Custom(ref loss) => y.each_lane(|lane| {
                let [y, score, weight, reach, previous] =
                    [y, score, weight, reach, previous].map(|v| v.lane(lane));
                bisect(loss.as_ref(), Pull { y, score, weight, reach, previous, balance })
            }),
        }
    }
}

impl<R: Real> Pull<R> {
    /// A Newton step for softmax changes each class's pull by `change + give · balance`. The score is a log probability.
    #[inline(always)]
    pub fn softmax_terms(self, at: Evaluation<R>) -> (R, R) {
        let (now, then) =
            (self.score.exp(), self.y.max(0.0) - self.previous / self.weight.max(f64::MIN_POSITIVE));
        // The slope of `exp` between the probability as it is and as the row remembers it, or here if that is more.
        let secant = (then - now) / (then.max(1e-300).ln() - self.score).max(1e-9);
        let stiffness = secant.min(then).max(now) * (self.weight * self.reach);
        let damping = (stiffness + 1.0).recip();
        ((-self.weight * at.derivative - self.previous) * damping, stiffness * damping)
    }
}

#[inline(always)]
fn logit<R: Real>(probability: R) -> R {
    (probability.max(1e-300) / (-probability + 1.0).max(1e-300)).ln()
}

/// For a convex loss the answer lies between no step and the explicit step.
fn bisect(loss: &dyn LossFunction, Pull { y, score, weight, reach, previous, .. }: Pull<f64>) -> f64 {
    let missing = |change: f64| -weight * loss.derivative(y, score + reach * change) - (previous + change);
    let explicit = missing(0.0);
    let (mut short, mut long) = (0.0, explicit);
    for _ in 0..200 {
        if (long - short).abs() <= 1e-3 * f64::abs(short) {
            break;
        }
        let middle = 0.5 * (short + long);
        if missing(middle) * explicit >= 0.0 { short = middle } else { long = middle }
    }
    previous + short
}

#[cfg(test)]
mod tests {
    use super::super::tests::{scores, with_targets};
    use super::*;

    fn pulls() -> impl Iterator<Item = (Loss, Pull<f64>)> {
        with_targets().flat_map(|(loss, y)| {
            let pulls = scores().flat_map(move |score| [0.01, 1.0, 50.0].map(|reach| (score, reach)));
            pulls.map(move |(score, reach)| {
                let previous = -loss.derivative(y, 0.37);
                (loss.clone(), Pull { y, score, weight: 2.0, reach, previous, balance: 0.0 })
            })
        })
    }

    fn step(loss: &Loss, pull: Pull<f64>) -> f64 {
        loss.implicit_pull(pull, loss.evaluate(pull.y, pull.score))
    }

    #[test]
    fn a_closed_form_pull_is_the_slope_where_the_step_lands() {
        for (loss, pull) in pulls().filter(|(loss, _)| loss.pieces().is_some()) {
            let found = step(&loss, pull);
            let landing = pull.score + pull.reach * (found - pull.previous);
            let [most, least] =
                [-1e-9, 1e-9].map(|shift| -pull.weight * loss.derivative(pull.y, landing + shift));
            assert!(least <= found + 1e-12 && found - 1e-12 <= most, "{loss:?} at {}", pull.score);
        }
    }

    #[test]
    fn repeated_pulls_settle_where_bisection_does() {
        for (loss, first) in pulls().filter(|(loss, _)| !matches!(loss, Loss::Tweedie { power: 1.5.. })) {
            let mut pull = first;
            for _ in 0..500 {
                let new = step(&loss, pull);
                pull = Pull { score: pull.score + pull.reach * (new - pull.previous), previous: new, ..pull };
            }
            let change = bisect(&loss, first) - first.previous;
            let error = (pull.previous - first.previous - change).abs();
            assert!(error <= 2e-3 * change.abs() + 1e-9, "{loss:?} at {}, {}", first.score, first.reach);
        }
    }
}
