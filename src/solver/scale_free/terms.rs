//! What a weight of a stream is at any moment. The penalty that it owes is paid when a row next stores its column,
//! so reading it settles that first.

use crate::kernel::{Cursor, Real};
use crate::problem::DeadZone;
use crate::solver::implicit::FLOOR;

/// All that a pass reads besides the weights, by value, so that it stays in registers while they are written.
#[derive(Clone, Copy)]
pub struct Terms<'a, R> {
    pub l1: f64,
    pub l2: f64,
    pub positive: bool,
    pub has_dead_zone: bool,
    pub units: &'a [f64],
    pub ridge_centres: &'a [f64],
    pub last_visits: &'a [f64],
    pub clock: f64,
    /// `T`, the rows whose penalty is in force.
    pub horizon: R,
    /// The clock when each model last started again, and whether any has.
    pub start: R,
    pub has_restarted: bool,
}

/// What is kept for one weight.
#[derive(Clone, Copy)]
pub struct Cell<V> {
    pub latest: V,
    pub steady: V,
    pub rate: V,
    pub absorbed: V,
}

impl<R: Real> Terms<'_, R> {
    /// Zero in a column that no row has stored since the model last started again.
    #[inline(always)]
    pub fn unless_stale<C: Cursor<Lanes = R>>(self, at: C, value: C::Value) -> C::Value {
        if self.has_restarted {
            value.when(at.model(self.start).le(at.column(self.last_visits)), 0.0)
        } else {
            value
        }
    }

    /// `α₂·u²`.
    #[inline(always)]
    pub fn ridge<C: Cursor>(self, at: C) -> C::Value {
        at.column(self.units) * at.column(self.units) * self.l2
    }

    /// That of so many `rows`.
    #[inline(always)]
    pub fn dead_zone<C: Cursor>(self, at: C, rows: C::Value) -> DeadZone<C::Value> {
        DeadZone::new(at.column(self.units) * rows * self.l1, self.positive)
    }

    /// The cell once its latest weight has paid.
    #[inline(always)]
    pub fn settle<C: Cursor<Lanes = R>>(
        self,
        at: C,
        cell @ Cell { latest: old, rate, .. }: Cell<C::Value>,
    ) -> Cell<C::Value> {
        let horizon = at.model(self.horizon);
        let owed = (-at.column(self.last_visits) + self.clock).min(horizon);
        let decay = odds_to_share(self.ridge(at) * owed * rate);
        let excess = if self.ridge_centres.is_empty() { old } else { old - at.column(self.ridge_centres) };
        let latest = (-excess).mul_add(decay, old);
        if !self.has_dead_zone {
            return Cell { latest, ..cell };
        }
        let (before, now) = (self.dead_zone(at, horizon - owed), self.dead_zone(at, horizon));
        let latest = latest.shrink((now.high - before.high) * (rate - rate * decay));
        Cell { latest, absorbed: now.absorbed(cell.pull(before)), ..cell }
    }

    /// The weight that predicts, with a `share` of the latest. The steady one is taken to owe as much, and the blend
    /// is zero where the one with the greater share is.
    #[inline(always)]
    pub fn blend<C: Cursor<Lanes = R>>(self, at: C, cell: Cell<C::Value>, share: R) -> C::Value {
        let (share, latest) = (at.model(share), self.settle(at, cell).latest);
        let blend = (cell.steady - cell.latest).mul_add(-share + 1.0, latest);
        if !self.has_dead_zone {
            return blend;
        }
        let blend = blend.when(cell.steady.when(share.lt(0.5), latest).differs(0.0), 0.0);
        if self.positive { blend.max(0.0) } else { blend }
    }
}

impl<V: Real> Cell<V> {
    /// The sum of pulls that gives the latest weight, with what the dead `zone` takes of it.
    #[inline(always)]
    pub fn pull(self, zone: DeadZone<V>) -> V {
        let Self { latest, rate, absorbed, .. } = self;
        latest / rate.max(FLOOR)
            + zone.absorbed(absorbed).when(latest.le(0.0), zone.high).when((-latest).le(0.0), -zone.high)
    }
}

/// `odds / (1 + odds)`. Most are tiny, and a division would be most of the cost of a step.
#[inline(always)]
fn odds_to_share<R: Real>(odds: R) -> R {
    let (series, is_large) = (odds * (odds - 1.0).mul_add(odds, 1.0), odds.splat(1e-3).lt(odds));
    if R::bits(is_large) == 0 { series } else { (-(odds + 1.0).recip() + 1.0).when(is_large, series) }
}
