//! The problem that a checked fit solves.

use std::ops::Range;
use std::sync::Arc;

use super::{Loss, LossFunction, Standing};
use crate::data::{Distribution, Statistics};
use crate::kernel::{Grid, Lanes, Plane, Real};

/// A regressor's row counts towards the tolerance no more than one whose error is this many spreads of y.
const SPREADS_THAT_COUNT: f64 = 10.0;
/// The tolerance is a share of the optimum, or of this much of the objective without weights if that is more:
/// an optimum near zero is no reason to go on for ever.
const CLASSIFIER_FLOOR: f64 = 0.1;
const REGRESSOR_FLOOR: f64 = 0.01;
/// For a label or a count that never occurs, whose loss tends to zero but never gets there.
const LEAST_FLOOR: f64 = 1e-8;
/// One-class weights whose square is below this share of every column's variance are as good as zero.
const ONE_CLASS_FLOOR: f64 = 1e-6;

/// Where no ridge bounds the distance to the optimum, it is estimated on the assumption that no direction which
/// a solver hasn't explored is flatter than this share of the curvature that it knows of.
pub const FLATTEST: f64 = 1e-4;

/// `(1/n) Σ s·L(y, p) + Σ l1·|u·w| + l2·(u·w)²/2`, in the caller's units.
#[derive(Clone)]
pub struct Objective {
    pub loss: Loss,
    pub l1: f64,
    pub l2: f64,
    /// What y was divided by to arrive at these.
    pub target_scale: f64,
}

impl Objective {
    /// The penalty of a weight times its unit.
    #[inline(always)]
    pub fn cost<R: Real>(&self, weight: R) -> R {
        weight.abs() * weight.abs().mul_add(0.5 * self.l2, self.l1)
    }
}

/// The best that can be done without weights, and the scales that it shows.
#[derive(Clone)]
pub struct Baseline {
    pub intercepts: Vec<f64>,
    /// `E₀`.
    pub value: f64,
    /// The most that a row's loss counts towards the tolerance.
    pub cap: f64,
    /// The least objective that the tolerance is a share of.
    pub floor: f64,
    /// The typical distance of a score from its target.
    pub spread: f64,
    /// The typical curvature of the loss.
    pub curvature: f64,
}

impl Baseline {
    /// For one model with these `targets`, and an intercept that is free unless it is `fixed`.
    pub fn new(
        loss: &Loss,
        targets: &Distribution,
        fixed: Option<f64>,
        regression: bool,
        weight: f64,
    ) -> Self {
        let intercept = fixed.unwrap_or_else(|| best_intercept(loss, targets));
        let (spread, cap) = match *loss {
            _ if !regression => (1.0, f64::MAX),
            Loss::Tweedie { .. } => {
                let mean = targets.mean_of(|y| y).max(1e-100);
                (1.0, loss.value(mean * (1.0 + SPREADS_THAT_COUNT), mean.ln()))
            }
            _ => {
                let (spread, median) = (targets.spread(), targets.quantile(0.5).0);
                let at = |side: f64| loss.value(median + side * SPREADS_THAT_COUNT * spread, median);
                (spread, at(-1.0).min(at(1.0)))
            }
        };
        let capped = |y| loss.value(y, intercept).min(cap);
        let evidence = |y| loss.curvature(y, loss.evaluate(y, intercept).capped(cap));
        let curvature = targets.mean_of(|y| evidence(y).0) / targets.mean_of(|y| evidence(y).1);
        let floor = targets.mean_of(capped) * if regression { REGRESSOR_FLOOR } else { CLASSIFIER_FLOOR };
        let has_no_units =
            !regression || matches!(loss, Loss::Tweedie { .. }) && targets.mean_of(|y| y) == 0.0;
        let floor = if has_no_units { floor.max(LEAST_FLOOR) } else { floor };
        Self {
            intercepts: vec![intercept],
            value: weight * targets.mean_of(|y| loss.value(y, intercept)),
            cap,
            floor: weight * floor,
            spread,
            curvature: if curvature.is_normal() { curvature.clamp(1e-100, 1e100) } else { 1.0 },
        }
    }

    /// For softmax over classes with these `shares` of the weight.
    pub fn softmax(shares: &[f64], fixed: Option<&[f64]>, weight: f64) -> Self {
        let best = || shares.iter().map(|share| share.max(f64::EPSILON).ln()).collect();
        let intercepts: Vec<f64> = fixed.map_or_else(best, <[f64]>::to_vec);
        let highest = intercepts.iter().copied().fold(f64::MIN, f64::max);
        let partition = highest + intercepts.iter().map(|score| (score - highest).exp()).sum::<f64>().ln();
        let value = weight
            * shares.iter().zip(&intercepts).map(|(share, score)| share * (partition - score)).sum::<f64>();
        let curvature = Loss::Softmax.curvature(1.0, Loss::Softmax.evaluate(1.0, 0.0)).0;
        Self { intercepts, value, cap: f64::MAX, floor: value * CLASSIFIER_FLOOR, spread: 1.0, curvature }
    }

    /// For one-class, whose weights start at the mean row: scores vary as its products with the rows do.
    pub fn one_class(nu: f64, statistics: &Statistics) -> Self {
        let columns = || statistics.span().columns();
        let square = |column| statistics.mean(column).powi(2);
        let spread = columns().map(|column| square(column) * statistics.variance(column)).sum::<f64>().sqrt();
        let spread = spread.clamp(1e-100, 1e100);
        let varying = columns().filter(|&column| !statistics.is_constant(column));
        let least_variance = varying.map(|column| statistics.variance(column)).reduce(f64::min);
        Self {
            intercepts: vec![0.0],
            value: 0.5 * nu * columns().map(square).sum::<f64>(),
            cap: f64::MAX,
            floor: 0.5 * nu * ONE_CLASS_FLOOR * least_variance.unwrap_or(0.0),
            spread,
            curvature: nu.sqrt() / spread,
        }
    }
}

/// Bisects for the score at which the mean slope changes sign.
fn best_intercept(loss: &Loss, targets: &Distribution) -> f64 {
    /// Beyond this score, a class that never occurs costs nothing more.
    const CERTAINTY: f64 = 36.0;
    let mean = targets.mean_of(|y| y);
    match *loss {
        Loss::SquaredError => mean,
        Loss::Tweedie { .. } => mean.max(1e-100).ln(),
        Loss::LogLoss => f64::clamp(2.0 * mean.clamp(-1.0, 1.0).atanh(), -CERTAINTY, CERTAINTY),
        _ => {
            let (points, rises) =
                (targets.points(), |score| targets.mean_of(|y| loss.derivative(y, score)) >= 0.0);
            // First between two targets, since wild ones may be any distance away.
            let above = points.partition_point(|point| !rises(point.0)).min(points.len() - 1);
            let (mut low, mut high) = (points[above.saturating_sub(1)].0, points[above].0);
            for _ in 0..40 {
                let middle = f64::midpoint(low, high);
                *(if rises(middle) { &mut high } else { &mut low }) = middle;
            }
            high
        }
    }
}

/// Linear models that share an objective: one, or all those of softmax.
#[derive(Clone)]
pub struct Part {
    pub models: Range<usize>,
    pub objective: Objective,
    pub baseline: Baseline,
}

/// Independent parts over the same columns.
pub struct Problem {
    pub parts: Vec<Part>,
    pub statistics: Arc<Statistics>,
    /// `u`, for the columns of the statistics' span.
    pub units: Plane,
    pub fit_intercept: bool,
    pub positive: bool,
    /// For one-class, whose ridge is centred on the mean row, that row. Otherwise empty.
    pub ridge_centres: Plane,
    /// For SAG and SAGA on weighted sparse rows, the statistics without the weights.
    pub unweighted: Option<Statistics>,
}

impl Problem {
    pub fn rows(&self) -> f64 {
        self.statistics.moments.rows
    }

    /// The weight that the ridge pulls a column's towards.
    pub fn ridge_centre(&self, column: usize) -> f64 {
        self.ridge_centres.get(column).map_or(0.0, |&centre| centre)
    }

    pub fn is_one_class(&self) -> bool {
        !self.ridge_centres.is_empty()
    }

    /// Whether it is one-class with an offset to be found.
    pub fn has_offset(&self) -> bool {
        self.is_one_class() && self.fit_intercept
    }

    /// What the usual one-class objective has beyond the one about the mean row: `ν − ν‖mean‖²/2`.
    pub fn constant(&self) -> f64 {
        if self.is_one_class() { self.parts[0].objective.l2 - self.parts[0].baseline.value } else { 0.0 }
    }

    /// The share of the staged rows that store a column.
    pub fn frequency(&self, column: usize) -> f64 {
        self.unweighted.as_ref().unwrap_or(&self.statistics).frequency(column)
    }

    /// How a part stands, from the sums of its rows' losses, whole and capped, and its penalty.
    pub fn standing(
        &self,
        part: &Part,
        (loss, capped): (f64, f64),
        penalty: f64,
        squared_norm: impl Fn() -> f64,
    ) -> Standing {
        let size = if self.is_one_class() {
            0.5 * part.objective.l2 * squared_norm()
        } else {
            capped / self.rows() + penalty
        };
        Standing::new(loss / self.rows() + penalty, size)
    }

    pub fn part_of(&self, model: usize) -> &Part {
        &self.parts[model.min(self.parts.len() - 1)]
    }

    /// The intercepts that a panel starts from, for centred rows: those `given`, or the baselines'.
    pub fn first_intercepts(&self, grid: Grid, given: Option<Lanes>) -> Lanes {
        let of_baseline =
            |model: usize| self.part_of(model).baseline.intercepts[model - self.part_of(model).models.start];
        given.unwrap_or_else(|| {
            std::array::from_fn(|lane| if lane < grid.models { of_baseline(grid.first + lane) } else { 0.0 })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_baseline_is_the_best_constant() {
        let targets = Distribution::new([(0.0, 3.0), (1.0, 1.0), (2.5, 4.0), (1e6, 0.1)]);
        let epsilon = 0.4;
        for loss in [
            Loss::SquaredError,
            Loss::POISSON,
            Loss::Huber { epsilon },
            Loss::EpsilonInsensitive { epsilon },
            Loss::Quantile { quantile: 0.4 },
        ] {
            let Baseline { intercepts, value, floor, .. } = Baseline::new(&loss, &targets, None, true, 1.0);
            for shift in [-1e-3, 1e-3] {
                assert!(targets.mean_of(|y| loss.value(y, intercepts[0] + shift)) >= value, "{loss:?}");
            }
            assert!(floor < value / 200.0, "{loss:?} lets a wild target loosen the tolerance");
        }
    }
}
