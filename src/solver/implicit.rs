//! Implicit steps, with a step size for each column: what the scale-free solvers have in common.
//!
//! A row *pulls* on the weights with `a = −s·L′`. Weights are read off a sum of pulls times rows, as
//! `w = shrink(v)` with `v = D·Σ a·x` for a diagonal `D`. A change in pull thus moves the row's own score by its *reach*, `xᵀDx`,
//! for each unit, and the slope `L′` is taken where that move lands. No row can overshoot, however heavy.

use super::step::{Outcome, Scratch, Turn, Visit};
use crate::data::{Row, Statistics};
use crate::error::Result;
use crate::kernel::{
    Cursor, Kernel, LANES, Plane, Real, Simd, Span, Stacked, Walker, fold, scalar, splat, vectorized,
    with_kernel,
};
use crate::problem::{DeadZone, Loss, Objective, Problem, Pull};

/// The least stiffness of a column. Its inverse is finite, and times a constant column's zero is zero.
pub const FLOOR: f64 = 1e-200;

pub struct Metric<'a> {
    /// `D`, and its entry for the intercept.
    pub rates: Plane,
    pub intercept_rate: f64,
    /// The rate of every column, if they are the same. Sparse rows then needn't look theirs up.
    pub common_rate: Option<f64>,
    /// `u`, the unit of each column's penalty.
    pub units: &'a [f64],
    /// What L1 absorbs of each column's `v`; empty without a dead zone.
    pub thresholds: Plane,
    positive: bool,
    pub has_dead_zone: bool,
}

impl<'a> Metric<'a> {
    pub fn new(problem: &'a Problem, objective: &Objective) -> Result<Self> {
        let Problem { statistics, units, positive, .. } = problem;
        let (rates, has_dead_zone) = (Plane::by_column(statistics.width())?, objective.l1 > 0.0 || *positive);
        let thresholds = Plane::zeros_if(has_dead_zone, rates.grid)?;
        Ok(Self {
            rates,
            intercept_rate: 0.0,
            common_rate: None,
            units,
            thresholds,
            positive: *positive,
            has_dead_zone,
        })
    }

    #[inline(always)]
    pub fn dead_zone<R: Real>(&self, threshold: R) -> DeadZone<R> {
        DeadZone::new(threshold, self.positive)
    }

    /// `shrink(v)`.
    #[inline(always)]
    pub fn shrink<C: Cursor>(&self, at: C, v: C::Value) -> C::Value {
        if self.has_dead_zone { self.dead_zone(at.column(&self.thresholds)).excess(v) } else { v }
    }

    #[inline(always)]
    pub fn weight<C: Cursor>(&self, at: C, v: &[f64]) -> C::Value {
        self.shrink(at, at.cell(v))
    }

    #[inline(always)]
    pub fn cost<C: Cursor>(&self, at: C, weight: C::Value, objective: &Objective) -> C::Value {
        objective.cost(weight * at.column(self.units))
    }

    /// Fills the scratch with `D·x` and the reach of each row.
    pub fn scale_rows(&self, visit: &Visit, scratch: &mut Scratch) -> Result<()> {
        let block = &visit.batch.block;
        scratch.scaled.make_room(block.stored())?;
        vectorized!(simd => for position in visit.positions.clone() {
            scratch.by_row[position] = self.scale_row(simd, block.row(position), &mut scratch.scaled);
        });
        Ok(())
    }

    /// Writes `D·x` to a row's part of `scaled`, and returns its reach.
    #[inline(always)]
    pub fn scale_row<S: Simd>(&self, simd: S, Row { span, values, start }: Row, scaled: &mut [f64]) -> f64 {
        let (scaled, zero) = (&mut scaled[start..][..values.len()], splat(simd, 0.0));
        let of_weights = match self.common_rate {
            _ if !span.is_sparse() => self.scale_each(Stacked(zero, 0.0), span, values, scaled),
            None => {
                scalar(0.0).prefetch(span, 1, &self.rates);
                self.scale_each(scalar(0.0), span, values, scaled)
            }
            Some(rate) => scale_all(zero, rate, values, scaled),
        };
        self.intercept_rate + FLOOR + of_weights
    }

    #[inline(always)]
    fn scale_each<V: Real>(
        &self,
        kernel: Stacked<V, f64>,
        span: Span,
        values: &[f64],
        scaled: &mut [f64],
    ) -> f64 {
        let rates = &*self.rates;
        kernel.sum(
            span,
            1,
            #[inline(always)]
            |at, sum| {
                let value = at.entry(values) * at.column(rates);
                at.set_entry(scaled, value);
                value.mul_add(at.entry(values), sum)
            },
        )
    }

    /// `w·x`.
    #[inline(always)]
    pub fn product<K: Kernel>(&self, kernel: K, v: &[f64], turn: Turn, live: u8) -> K::Lanes {
        if turn.plain || !self.has_dead_zone {
            return turn.dot(kernel, live, v);
        }
        let row = turn.row(kernel);
        turn.prefetch(kernel, live, v);
        kernel.sum(
            row.span,
            live,
            #[inline(always)]
            |at, sum| at.entry(row.values).mul_add(self.weight(at, v), sum),
        )
    }

    /// The row's new pull.
    #[inline(always)]
    pub fn pull<K: Kernel>(&self, kernel: K, v: &[f64], turn: Turn, outcome: Outcome<K::Lanes>) -> K::Lanes {
        let mut pull = as_pull(turn, outcome);
        // Softmax pulls were balanced for the whole reach.
        if !turn.plain && self.has_dead_zone && !matches!(turn.loss, Loss::Softmax) {
            let of_intercept = kernel.splat(self.intercept_rate + FLOOR);
            let bound =
                turn.loss.implicit_pull(Pull { reach: of_intercept, ..pull }, outcome.loss) - pull.previous;
            pull.reach = of_intercept + self.live_reach(kernel, v, turn, bound);
        }
        turn.loss.implicit_pull(pull, outcome.loss)
    }

    /// `xᵀDx` over the columns that a change in pull of up to `bound` can bring out of the dead zone.
    #[inline(always)]
    fn live_reach<K: Kernel>(&self, kernel: K, v: &[f64], turn: Turn, bound: K::Lanes) -> K::Lanes {
        let row = turn.row(kernel);
        let scaled = row.part(&turn.scratch.scaled);
        kernel.sum(
            row.span,
            bound.nonzero(),
            #[inline(always)]
            |at, sum| {
                let (value, cell) = (at.entry(row.values), at.cell(v));
                let moves = self
                    .shrink(at, at.entry(scaled).mul_add(at.model(bound), cell))
                    .differs(self.shrink(at, cell));
                value.mul_add(at.entry(scaled), sum).when(moves, sum)
            },
        )
    }
}

/// Writes `rate` times `values` to `scaled`, and returns the product of the two.
#[inline(always)]
fn scale_all<R: Real>(zero: R, rate: f64, values: &[f64], scaled: &mut [f64]) -> f64 {
    let (vectors, mut sums, mut sum) = (values.len() / LANES, zero, 0.0);
    for vector in 0..vectors {
        let value = zero.nth(values, vector);
        (value * rate).set_nth(scaled, vector);
        sums = (value * rate).mul_add(value, sums);
    }
    for (value, scaled) in values.iter().zip(scaled).skip(vectors * LANES) {
        *scaled = value * rate;
        sum += *scaled * value;
    }
    sums.sum() + sum
}

#[inline(always)]
pub fn as_pull<R: Real>(turn: Turn, Outcome { y, weight, score, pull, .. }: Outcome<R>) -> Pull<R> {
    Pull { y, score, weight, reach: y.splat(turn.prepared()), previous: pull, balance: turn.balance }
}

/// How hard a column resists a step, for each unit of the solver's own stiffness.
#[inline]
pub fn resistance(statistics: &Statistics, objective: &Objective, column: usize) -> f64 {
    // No ridge holds a rare column back under L1, and with its full step it would be all that rows move.
    let rarity = if objective.l1 > 0.0 { statistics.frequency(column).sqrt().recip() } else { 1.0 };
    statistics.moment(column) * rarity
}

/// The number of columns that rows of this `curvature`, rather than the penalty, decide, plus one for the intercept.
pub fn effective_columns(problem: &Problem, objective: &Objective, curvature: f64) -> f64 {
    let (span, squares) = (problem.statistics.quickest_span(), &*problem.statistics.moments.sums_of_squares);
    let (of_squares, strength) =
        (curvature / problem.rows(), objective.l1 / objective.target_scale + objective.l2);
    1.0 + with_kernel!(columns: span.is_sparse(), kernel => fold!(kernel, span, 1, |at, sum| {
        let (held, unit) = (at.column(squares) * of_squares, at.column(&problem.units));
        let share = held / (unit * strength).mul_add(unit, held + FLOOR);
        (sum + share).when(share.le(1.0), sum)
    }))
}
