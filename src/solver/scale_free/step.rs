//! The step on one row, and the state that it works on.

use super::targets::TargetSample;
use crate::error::Result;
use crate::kernel::{Cursor, Grid, Kernel, Plane, Real, Span, scalars, state};
use crate::problem::{Loss, Objective};
use crate::solver::average::Average;
use crate::solver::implicit::{FLOOR, Metric};
use crate::solver::step::{Iterate, Models, Move, Outcome, Panel, Scratch, Step, Turn, Visit};

pub struct DualAveraging {
    /// In force for this round. It follows from the two scales.
    pub objective: Objective,
    pub target_scale: f64,
    pub weight_scale: f64,
    pub targets: TargetSample,
    pub metric: Metric,
    /// `k`; zero until a column is seen.
    pub stiffness: Plane,
    /// `h`, the typical curvature of the loss.
    pub curvature: f64,
    /// `ρ`: the weights resist change as if this many rows held them in place.
    pub inertia: f64,
    /// `T`, the number of rows whose penalty is in force.
    pub horizon: f64,
    /// The rows that starting weights count as.
    pub head_start: f64,
    /// Whether a few huge values may be left out of the statistics. One-class needs the true mean row.
    pub wary: bool,
}

state!(DualAveraging {
    target_scale,
    weight_scale,
    targets,
    metric,
    stiffness,
    curvature,
    inertia,
    horizon,
    head_start
});

pub struct Planes {
    pub z: Plane,
    /// The mean of `z` is `z − lag / averaged`.
    pub lag: Plane,
}

state!(Planes { z, lag });

scalars! {
    pub struct Scalars<T> {
        pub intercept: T,
        /// Its `scale` is `T`.
        pub average: Average<T>,
        /// The evidence of `h` in this round's rows, as a numerator and a denominator.
        pub curvature_sum: T,
        pub curvature_basis: T,
    }
}

impl DualAveraging {
    pub fn panel(&self, grid: Grid) -> Result<Panel<Self>> {
        Ok(Panel::new(grid, Planes { z: Plane::zeros(grid)?, lag: Plane::zeros(grid)? }, Scalars::default()))
    }

    pub fn set_column(&mut self, column: usize, stiffness: f64, unit: f64) {
        (self.stiffness[column], self.metric.units[column]) = (stiffness, unit);
        self.metric.rates[column] = (stiffness + self.objective.l2 * unit * unit * self.horizon).recip();
    }

    /// Puts the horizon in force, with a stiffness and a unit for each column of `span`.
    pub fn set_stiffness(&mut self, span: Span, stiffnesses: &[f64], units: &[f64]) {
        self.metric.threshold = self.objective.l1 * self.horizon;
        for ((column, &stiffness), &unit) in span.columns().zip(stiffnesses).zip(units) {
            self.set_column(column, stiffness, unit);
        }
    }

    /// The weight for a sum `z` after `horizon` rows, in a column of this `stiffness` and `unit`.
    #[inline(always)]
    pub fn decode<R: Real>(&self, z: R, horizon: R, stiffness: R, unit: R) -> R {
        let Objective { l1, l2, .. } = self.objective;
        self.metric.dead_zone(horizon * unit * l1).excess(z)
            / (horizon * unit).mul_add(unit * l2, stiffness).max(FLOOR)
    }
}

impl Step for DualAveraging {
    type Planes = Planes;
    type Scalars = Scalars;

    const ADDS_ROWS: bool = true;
    const IMPLICIT: bool = true;
    const READS_SCALED: bool = true;

    #[inline(always)]
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        planes: &mut Planes,
        model: &mut Scalars<K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Move<K::Lanes> {
        let pull = self.metric.pull(kernel, &planes.z, turn, outcome);
        let step = Move { add: pull, lag: pull * model.average.averaged, pull };
        model.intercept = pull.mul_add(self.metric.intercept_rate, model.intercept);
        // Later iterates count for more.
        model.average.extend(
            outcome.live * (turn.step as i64 as f64),
            kernel.splat(self.horizon),
            model.intercept,
        );
        if turn.loss.has_own_units() {
            let (sum, basis) = turn.loss.curvature(outcome.y, outcome.loss);
            model.curvature_sum = outcome.weight.mul_add(sum, model.curvature_sum);
            model.curvature_basis = outcome.weight.mul_add(basis, model.curvature_basis);
        }
        step
    }

    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, (planes, _): Models<Self, K>, turn: Turn, live: u8) -> K::Lanes {
        self.metric.product(kernel, &planes.z, turn, live)
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        kernel: K,
        (planes, model): Models<Self, K>,
        which: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let average = model.average;
        let averaged = which == Iterate::Returned && average.has_begun();
        let (of_lag, horizon) =
            (average.of_lag(), average.mean(average.scale_sum, kernel.splat(self.horizon)));
        #[inline(always)]
        move |at| {
            if !averaged {
                return self.metric.weight(at, &planes.z);
            }
            let z = at.cell(&planes.lag).mul_add(at.model(of_lag), at.cell(&planes.z));
            self.decode(z, at.model(horizon), at.column(&self.stiffness), at.column(&self.metric.units))
        }
    }

    #[inline(always)]
    fn intercept<R: Real>(&Scalars { intercept, average, .. }: &Scalars<R>, which: Iterate) -> R {
        if which == Iterate::Returned { average.mean(average.intercept_sum, intercept) } else { intercept }
    }

    #[inline(always)]
    fn cost<K: Kernel>(&self, at: K::At, weight: K::Value) -> K::Value {
        self.metric.cost(at, weight, &self.objective)
    }

    #[inline(always)]
    fn loss(&self) -> &Loss {
        &self.objective.loss
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        !self.metric.has_dead_zone
    }

    #[inline(always)]
    fn leading(planes: &Planes) -> &[f64] {
        &planes.z
    }

    #[inline(always)]
    fn sums<'a>(&self, planes: &'a mut Planes) -> (&'a mut [f64], Option<&'a mut [f64]>) {
        (&mut planes.z, Some(&mut planes.lag))
    }

    #[inline(always)]
    fn prepare(&self, _: &mut [Panel<Self>], visit: &Visit, scratch: &mut Scratch) -> Result<bool> {
        self.metric.scale_rows(visit, scratch).map(|()| false)
    }
}
