//! The step on one row, and the state that it works on.

use super::springs::Candidates;
use super::sweeps::Slacks;
use crate::error::Result;
use crate::kernel::{Cursor, Kernel, Plane, Real, scalars, state};
use crate::problem::{Loss, Part, Problem};
use crate::solver::Aim;
use crate::solver::implicit::Metric;
use crate::solver::step::{Iterate, Models, Move, Outcome, Panel, Scratch, Step, Turn, Visit};

/// A slope that changes by less has only been rounded.
const LEAST_MOVE: f64 = 1e-9;

/// Under a kink, where slopes have no units: how far a row's `pull` is from the one that its `slope` calls for;
/// zero if that is only rounding.
#[inline(always)]
pub fn lack<R: Real>(weight: R, slope: R, pull: R) -> R {
    let missing = weight.mul_add(slope, pull).abs();
    missing.when((weight * LEAST_MOVE).lt(missing), 0.0).when(weight.differs(0.0), 0.0)
}

pub struct DualStep<'a> {
    pub problem: &'a Problem,
    pub part: &'a Part,
    pub metric: Metric<'a>,
    /// `ρ`, and what it will be in the next epoch.
    pub stiffness: f64,
    pub next_stiffness: f64,
    /// `g`, `k`, and the columns that have a `k`.
    pub tautness: Plane,
    pub springs: Plane,
    pub sprung: Vec<u32>,
    pub candidates: Candidates,
    /// `Σ mean² / n·α₂` over the columns without one: how the intercept's residual counts through them.
    pub leverage: f64,
    /// Whether it is the step of a single model.
    pub is_single: bool,
    /// Whether all columns may have one rate, as they may on sparse rows until that has held some of them back.
    pub may_share_rate: bool,
    /// For each model.
    pub aims: Vec<Aim>,
    /// This epoch's, if it has had more than one sweep.
    pub slacks: Option<Slacks>,
    /// The rows that the last epoch suspected of having a rival.
    pub last_suspects: Vec<u32>,
}

pub struct Planes {
    /// `v = z / (k + n·α₂)`: the weights, before a dead zone shrinks them.
    pub unshrunk: Plane,
    /// `k·c`.
    pub centres: Plane,
    /// Under a loss with a kink, the rows whose pulls have changed in this sweep, or soon may.
    pub active: Vec<u32>,
    /// The rows that may have a rival.
    pub suspects: Vec<u32>,
}

// A fit is never saved or undone.
state!(DualStep<'_> {});
state!(Planes {});

scalars! {
    pub struct Scalars<T> {
        pub intercept: T,
        pub intercept_centre: T,
        /// The sum of the rows' slacks, as each was visited.
        pub slack: T,
        /// A row with more may have a rival.
        pub suspect_slack: T,
    }
}

impl Step for DualStep<'_> {
    type Planes = Planes;
    type Scalars = Scalars;

    const ADDS_ROWS: bool = true;
    const IMPLICIT: bool = true;
    const ADDS_SCALED: bool = true;
    const KEEPS_DUALS: bool = true;

    #[inline(always)]
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        planes: &mut Planes,
        model: &mut Scalars<K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Move<K::Lanes> {
        let Outcome { y, weight, score, loss, pull: old, .. } = outcome;
        let pull = self.metric.pull(kernel, &planes.unshrunk, turn, outcome);
        let add = pull - old;
        model.intercept = add.mul_add(self.metric.intercept_rate, model.intercept);
        let slack = weight * turn.loss.slack(y, score, loss, turn.loss.dual(y, weight, old));
        model.slack = model.slack + slack;
        if K::Lanes::bits(model.suspect_slack.lt(slack)) != 0 {
            planes.suspects.push(turn.id());
        }
        if !turn.loss.is_smooth() && (add.abs() - weight * LEAST_MOVE).max(0.0).nonzero() != 0 {
            planes.active.push(turn.id());
        }
        Move { add, pull, ..Move::none(add) }
    }

    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, (planes, _): Models<Self, K>, turn: Turn, live: u8) -> K::Lanes {
        self.metric.product(kernel, &planes.unshrunk, turn, live)
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (planes, _): Models<Self, K>,
        _: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        #[inline(always)]
        move |at| self.metric.weight(at, &planes.unshrunk)
    }

    #[inline(always)]
    fn intercept<R: Real>(model: &Scalars<R>, _: Iterate) -> R {
        model.intercept
    }

    #[inline(always)]
    fn cost<K: Kernel>(&self, at: K::At, weight: K::Value) -> K::Value {
        let centre = if self.problem.ridge_centres.is_empty() {
            weight.splat(0.0)
        } else {
            at.column(&self.problem.ridge_centres)
        };
        self.metric.cost(at, weight - centre, &self.part.objective)
    }

    #[inline(always)]
    fn loss(&self) -> &Loss {
        &self.part.objective.loss
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        !self.metric.has_dead_zone
    }

    #[inline(always)]
    fn leading(planes: &Planes) -> &[f64] {
        &planes.unshrunk
    }

    #[inline(always)]
    fn sums<'a>(&self, planes: &'a mut Planes) -> (&'a mut [f64], Option<&'a mut [f64]>) {
        (&mut planes.unshrunk, None)
    }

    fn prepare(&self, _: &mut [Panel<Self>], visit: &Visit, scratch: &mut Scratch) -> Result<bool> {
        self.metric.scale_rows(visit, scratch).map(|()| self.is_plain())
    }
}
