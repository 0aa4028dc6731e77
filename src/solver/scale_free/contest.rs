//! The contest between a model's latest weights and its steady ones, by their loss on rows that neither has seen.
//!
//! On steady data the steady weights win, and when the data drifts the latest do. The model is a blend of the two,
//! and whenever the latest have won beyond doubt, both remember half as much. If the steady weights turn out to
//! be worse than none, the model starts again.

use std::f64::consts::FRAC_1_SQRT_2;

use crate::kernel::{Real, scalars};
use crate::problem::{Evaluation, Loss};

/// The blend goes by about this many rows.
const WINDOW: f64 = 1000.0;
/// The most typical errors that one row counts as, for the latest weights and against them. Their steps make
/// light of extreme rows, so a rare disaster on one must outweigh many small gains.
const MOST_FOR: f64 = 30.0;
const MOST_AGAINST: f64 = 1e5;
/// The latest weights' share is never less, so that every row moves the model; unless they are far astray.
const LEAST_SHARE: f64 = 0.01;
/// Added to the bend, so that a few lucky rows can't give them a large share.
const DOUBT: f64 = 4.0;
/// The standard deviations of a lead that show drift, and a reversal.
const DRIFT: f64 = 3.5;
const REVERSAL: f64 = 6.0;
/// The least that drift leaves of the `memory`.
const SHORTEST_MEMORY: f64 = 32.0;

scalars! {
    pub struct Contest<T> {
        /// Over recent rows, a share `λ` of the latest weights gains `λ·slope − λ²·bend/2`.
        slope: T,
        bend: T,
        slope_variance: T,
        /// The leads over the steady weights of the latest, and of none at all, which give the mean score.
        of_latest: Lead<T>,
        of_none: Lead<T>,
        pub mean_score: T,
        /// The last row's steady score, and its slope at the mean one.
        last_score: T,
        last_slope: T,
        /// The most visits that a weight remembers.
        pub memory: T,
        /// That as a share of the rows so far.
        steadiness: T,
    }
}

scalars! {
    /// What one side has gained since it last fell behind.
    pub struct Lead<T> {
        lead: T,
        lead_variance: T,
    }
}

/// A row as the two sets of weights see it.
#[derive(Clone, Copy)]
pub struct Trial<'a, R> {
    pub loss: &'a Loss,
    pub y: R,
    pub weight: R,
    pub latest: R,
    pub at_latest: Evaluation<R>,
    pub steady: R,
    /// A typical error, and what it costs.
    pub error: R,
    pub noise: R,
}

impl<R: Real> Trial<'_, R> {
    /// Some changes in its loss, in typical costs, scaled down together if their `size` is more than `most`.
    #[inline(always)]
    fn in_noise<const N: usize>(self, changes: [R; N], size: R, most: R) -> [R; N] {
        let factor =
            (self.weight / self.noise.max(self.weight * size / most)).when(self.noise.differs(0.0), 0.0);
        changes.map(
            #[inline(always)]
            |change| (change * factor).when((change.abs() + size).lt(f64::MAX), 0.0),
        )
    }

    /// The variance of a `change` in loss that comes from moving the score so `far`. Where rare rows bring all the
    /// losses, a run of others says little however well they agree, so it is at least that of a typical row.
    #[inline(always)]
    fn variance(self, change: R, far: R, most: R) -> R {
        let distance = (far.abs() / self.error).min(most).when(self.error.differs(0.0), 0.0);
        (change * change).max(distance * distance)
    }
}

impl<R: Real> Lead<R> {
    /// Adds a row's `gain`. Returns whether the lead is now beyond so many standard `deviations`, and if so ends it.
    #[inline(always)]
    fn grows_beyond(&mut self, deviations: f64, gain: R, variance: R) -> R::Mask {
        let (lead, variance) = ((self.lead + gain).max(0.0), self.lead_variance + variance);
        let is_beyond = (variance * deviations.powi(2)).lt(lead * lead);
        self.lead = lead.splat(0.0).when(is_beyond, lead);
        self.lead_variance = variance.when(self.lead.differs(0.0), 0.0);
        is_beyond
    }
}

impl<R: Real> Contest<R> {
    /// `λ`, for a slope one standard deviation less than it seems, or up to two if there has been no drift.
    #[inline(always)]
    pub fn share(self) -> R {
        let slope = self.slope - self.slope_variance.sqrt() * (self.steadiness + 1.0);
        (slope / (self.bend + DOUBT)).clamp((self.bend * WINDOW.recip()).max(1.0).recip() * LEAST_SHARE, 1.0)
    }

    /// Takes in the last of so many `rows`.
    #[inline(always)]
    pub fn judge(&mut self, trial: Trial<R>, rows: f64) {
        let Trial { loss, y, latest, at_latest, steady, .. } = trial;
        let (at_steady, far) = (loss.evaluate(y, steady), latest - steady);
        let (gain, slope) = (at_steady.value - at_latest.value, -at_steady.derivative * far);
        let bend = at_latest.derivative.mul_add(far, slope);
        let most = y.splat(MOST_AGAINST).when(gain.lt(0.0), MOST_FOR);
        let [gain, slope, bend] = trial.in_noise([gain, slope, bend], slope.abs() + bend, most);

        let kept = -(self.memory * 0.5).min(rows / 4.0).clamp(2.0, WINDOW).recip() + 1.0;
        self.slope = self.slope.mul_add(kept, slope);
        self.bend = self.bend.mul_add(kept, bend);
        self.slope_variance = self.slope_variance.mul_add(kept * kept, trial.variance(slope, far, most));

        let drifts = self.of_latest.grows_beyond(DRIFT, gain, trial.variance(gain, far, most));
        // A lead soon forgets the rows on which the latest weights have failed badly. The blend doesn't.
        let halved =
            (self.memory * 0.5).max(SHORTEST_MEMORY).when(self.bend.lt(self.slope * 2.0), self.memory);
        self.memory = self.memory.min(halved).when(drifts, self.memory);
        self.steadiness = (self.memory * (rows + 1.0).recip()).min(1.0);
    }

    /// Whether the steady weights have now been shown to point the wrong way, so that none would be better.
    /// The mean score moves by the share `rate`.
    #[inline(always)]
    pub fn finds_reversal(&mut self, trial: Trial<R>, rate: R) -> R::Mask {
        let (slope, most) =
            (trial.loss.evaluate(trial.y, self.mean_score).derivative, trial.y.splat(MOST_FOR));
        // Each row is compared with the last, or a run of like rows would pass for that many witnesses.
        let far = (trial.steady - std::mem::replace(&mut self.last_score, trial.steady)) * FRAC_1_SQRT_2;
        let harm = (slope - std::mem::replace(&mut self.last_slope, slope)) * FRAC_1_SQRT_2 * far;
        let [harm] = trial.in_noise([harm], harm.abs(), most);
        self.mean_score = rate.mul_add(trial.steady - self.mean_score, self.mean_score);
        self.of_none.grows_beyond(REVERSAL, harm, trial.variance(harm, far, most))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Least squares on targets of ±1, for two constant scores.
    fn contest(latest: f64, steady: f64) -> Contest<f64> {
        let mut contest = Contest { memory: 4096.0, ..Contest::default() };
        for row in 0..5000 {
            let (loss, y) = (&Loss::SquaredError, f64::from(row % 2 * 2 - 1));
            let at_latest = loss.evaluate(y, latest);
            let trial = Trial { loss, y, weight: 1.0, latest, at_latest, steady, error: 1.0, noise: 1.0 };
            contest.judge(trial, f64::from(row));
        }
        contest
    }

    #[test]
    fn the_blend_is_near_the_best_one() {
        assert!((contest(-2.0, 1.0).share() - 1.0 / 3.0).abs() < 0.04);
        assert_eq!(contest(0.5, 0.0).share(), LEAST_SHARE);
    }

    #[test]
    fn only_a_lead_of_the_latest_weights_shortens_the_memory() {
        assert_eq!((contest(0.0, 2.0).memory, contest(2.0, 0.0).memory), (SHORTEST_MEMORY, 4096.0));
    }
}
