//! How far some weights are from the optimum, and how near is near enough.

use super::{Loss, Part};

/// A loss with a kink may stop this many times as far away.
const KINK_ALLOWANCE: f64 = 5.0;
/// No gap is sought below the first share, and none below the second is warned of.
const ROUNDING: f64 = 1e-15;
const AS_GOOD_AS_ROUNDING: f64 = 1e-8;

/// A part's weights as measured on all rows.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// `E`.
    pub value: f64,
    /// What the tolerance is a share of: `E` with each row's loss capped, or for one-class `ν‖w‖²/2`.
    pub size: f64,
    /// At least `E − E*`.
    pub gap: f64,
}

impl Standing {
    pub const UNKNOWN: Self = Self { value: f64::MAX, size: f64::MAX, gap: f64::MAX };

    /// No objective is below zero, which is all that is known until a dual bound says more.
    pub fn new(value: f64, size: f64) -> Self {
        if value.is_finite() && size.is_finite() { Self { value, size, gap: value } } else { Self::UNKNOWN }
    }

    pub fn with_gap(self, gap: f64) -> Self {
        if gap < self.gap { Self { gap: gap.max(0.0), ..self } } else { self }
    }

    /// With the bound on `E*` that was found at `other` weights.
    pub fn bounded_by(self, other: Self) -> Self {
        // The difference of two objectives is only as exact as they are.
        self.with_gap(other.gap + (self.value - other.value) + f64::EPSILON * other.value)
    }

    /// The least that `max(E*, floor)` can be.
    pub fn scale(self, part: &Part) -> f64 {
        (self.size - self.gap).max(part.baseline.floor).max(f64::MIN_POSITIVE)
    }

    /// The gap as a share of that.
    pub fn share(self, part: &Part) -> f64 {
        (self.gap / self.scale(part)).min(f64::MAX)
    }
}

/// When a checked fit is done.
#[derive(Clone, Copy)]
pub struct Goal {
    /// The share that the gap may be, for a smooth loss.
    pub tol: f64,
    /// Whether it goes on until the weights themselves are settled: to a gap of `tol / rows` of the objective,
    /// each is within a small part of its standard error.
    pub settles_weights: bool,
    pub rows: f64,
    pub mean_weight: f64,
}

impl Goal {
    fn share(self, part: &Part) -> f64 {
        self.tol * if part.objective.loss.is_smooth() { 1.0 } else { KINK_ALLOWANCE }
    }

    /// The gap to stop at.
    pub fn wanted(self, part: &Part, standing: Standing) -> f64 {
        let (loss, scale) = (&part.objective.loss, standing.scale(part));
        let one_row = self.mean_weight / self.rows;
        // With less loss than half a mistake the rows are separable, and the weights have no standard errors.
        let separable = loss.needs_classes() && standing.value < 0.5 * one_row;
        let settled = match loss {
            _ if !self.settles_weights || separable => f64::MAX,
            // The variance of a count is its mean, whatever the deviance.
            Loss::Tweedie { .. } => self.tol * f64::min(standing.size / self.rows, one_row),
            _ => self.tol * standing.size / self.rows,
        };
        f64::min(self.share(part) * scale, settled).max(ROUNDING * scale)
    }

    pub fn is_met(self, part: &Part, standing: Standing) -> bool {
        standing.value < f64::MAX && standing.gap <= self.wanted(part, standing)
    }

    /// Whether a fit that ends here needs no warning.
    pub fn is_acceptable(self, part: &Part, standing: Standing) -> bool {
        standing.share(part) <= self.share(part).max(AS_GOOD_AS_ROUNDING)
    }
}
