//! Implicit steps, with a step size for each column: what the scale-free solvers have in common.
//!
//! A row *pulls* on the weights with `a = −s·L′`. Weights are read off a sum of pulls times rows, as
//! `w = shrink(v)` with `v = D·Σ a·x` for a diagonal `D`. A change in pull thus moves the row's own score by its *reach*, `xᵀDx`,
//! for each unit, and the slope `L′` is taken where that move lands. No row can overshoot, however heavy.

use super::step::{Outcome, Scratch, Turn, Visit};
use crate::data::Statistics;
use crate::error::Result;
use crate::kernel::{Cursor, Kernel, Plane, Real, with_kernel};
use crate::problem::{DeadZone, Loss, Objective, Pull};

/// The least stiffness of a column. Its inverse is finite, and times a constant column's zero is zero.
pub const FLOOR: f64 = 1e-200;

pub struct Metric {
    /// `D`, and its entry for the intercept.
    pub rates: Plane,
    pub intercept_rate: f64,
    /// `u`, the unit of each column's penalty.
    pub units: Plane,
    /// What L1 absorbs of each column's `v`; empty without a dead zone.
    pub thresholds: Plane,
    positive: bool,
    pub has_dead_zone: bool,
}

impl Metric {
    pub fn new(width: usize, objective: &Objective, positive: bool) -> Result<Self> {
        let (rates, units, has_dead_zone) =
            (Plane::by_column(width)?, Plane::by_column(width)?, objective.l1 > 0.0 || positive);
        let thresholds = Plane::zeros_if(has_dead_zone, rates.grid)?;
        Ok(Self { rates, intercept_rate: 0.0, units, thresholds, positive, has_dead_zone })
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
        objective.cost(weight * at.column(&self.units))
    }

    /// Fills the scratch with `D·x` and the reach of each row.
    pub fn scale_rows(&self, visit: &Visit, scratch: &mut Scratch) -> Result<()> {
        let (block, rates) = (&visit.batch.block, &*self.rates);
        scratch.scaled.make_room(block.stored())?;
        with_kernel!(columns: block.is_sparse(), kernel => for position in visit.positions.clone() {
            let row = block.row(position);
            let scaled = &mut scratch.scaled[row.start..][..row.values.len()];
            scratch.by_row[position] = self.intercept_rate + FLOOR + kernel.sum(row.span, 1, #[inline(always)] |at, sum| {
                let value = at.entry(row.values) * at.column(rates);
                at.set_entry(scaled, value);
                value.mul_add(at.entry(row.values), sum)
            });
        });
        Ok(())
    }

    /// `w·x`.
    #[inline(always)]
    pub fn product<K: Kernel>(&self, kernel: K, v: &[f64], turn: Turn, live: u8) -> K::Lanes {
        let row = turn.row(kernel);
        if turn.plain || !self.has_dead_zone {
            return kernel.dot(row.span, live, row.values, v);
        }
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

#[inline(always)]
pub fn as_pull<R: Real>(turn: Turn, Outcome { y, weight, score, pull, .. }: Outcome<R>) -> Pull<R> {
    Pull { y, score, weight, reach: y.splat(turn.prepared()), previous: pull, balance: turn.balance }
}

/// How hard a column resists a step, for each unit of the solver's own stiffness.
pub fn resistance(statistics: &Statistics, objective: &Objective, column: usize) -> f64 {
    // No ridge holds a rare column back under L1, and with its full step it would be all that rows move.
    let rarity = if objective.l1 > 0.0 { statistics.frequency(column).sqrt().recip() } else { 1.0 };
    statistics.moment(column) * rarity
}

/// The number of columns that rows of this `curvature`, rather than the penalty, decide, plus one for the intercept.
pub fn effective_columns(
    statistics: &Statistics,
    objective: &Objective,
    units: &[f64],
    curvature: f64,
) -> f64 {
    let share = |column: usize| {
        let (held, unit) = (curvature * statistics.moment(column), units[column]);
        held / (held + (objective.l1 / objective.target_scale + objective.l2) * unit * unit + FLOOR)
    };
    1.0 + statistics.span().columns().map(share).filter(|share| share.is_finite()).sum::<f64>()
}
