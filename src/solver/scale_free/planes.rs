//! The weights of a panel in a stream, and the passes that a row makes over them.

use super::columns::{Columns, absence};
use super::pace::{Stiffness, inverse};
use super::terms::{Cell, Terms};
use crate::data::Row;
use crate::error::Result;
use crate::kernel::{Cursor, Grid, Plane, Real, Span, Walker, fold, state, update};
use crate::solver::implicit::FLOOR;

/// In their mean, the latest weights count as the number of their visit to one less than this power.
pub const AVERAGING: f64 = 5.0;
/// A weight with fewer visits has been fitted to whatever scale its column had, and goes with a change of it.
const SETTLED_VISITS: f64 = 100.0;
/// A settled one, as given weights are, stays still until so many values have shown the size of its column.
const SIZING_VISITS: f64 = 3.5;
/// Only values hundreds of orders of magnitude apart get this far. Within it, no product overflows.
pub const LARGEST_WEIGHT: f64 = 1e105;

pub struct Planes {
    pub latest: Plane,
    pub steady: Plane,
    /// `n`, and the step size `1/(k + α₂·T)` of the last visit; 0 while that is unknown.
    pub visits: Plane,
    rates: Plane,
    /// Under L1 or `positive`, the pull that a weight of zero has taken without moving.
    absorbed: Plane,
}

state!(Planes { latest, steady, visits, rates, absorbed });

/// How the steady weights follow the latest.
#[derive(Clone, Copy)]
pub struct Averaging<R> {
    pub most_visits: R,
    /// The least share of the way that they go for each row.
    pub by_row: R,
    pub is_on: bool,
}

impl<R: Real> Averaging<R> {
    /// The share of the way that one goes for some `new` visits, after `past` ones and a `gap` of rows.
    #[inline(always)]
    pub fn share(self, past: R, new: R, gap: R) -> R {
        let share = new * AVERAGING / new.mul_add(AVERAGING, past.min(self.most_visits)).max(FLOOR);
        share.max(gap * self.by_row).min(1.0)
    }
}

/// The cell at a cursor, from the planes `latest`, `steady`, `rates` and `absorbed`.
#[inline(always)]
fn cell<C: Cursor>(
    at: C,
    terms: Terms<C::Lanes>,
    [latest, steady, rates, absorbed]: [&[f64]; 4],
) -> Cell<C::Value> {
    let (latest, rate) = (terms.unless_stale(at, at.cell(latest)), at.cell(rates));
    let absorbed = if terms.has_dead_zone { terms.unless_stale(at, at.cell(absorbed)) } else { rate };
    Cell { latest, steady: terms.unless_stale(at, at.cell(steady)), rate, absorbed }
}

impl Planes {
    pub fn zeros(grid: Grid, has_dead_zone: bool) -> Result<Self> {
        let (plane, absorbed) = (|| Plane::zeros(grid), Plane::zeros_if(has_dead_zone, grid)?);
        Ok(Self { latest: plane()?, steady: plane()?, visits: plane()?, rates: plane()?, absorbed })
    }

    #[inline(always)]
    fn models(&self) -> u8 {
        self.latest.grid.mask()
    }

    #[inline(always)]
    fn read(&self) -> [&[f64]; 4] {
        [&self.latest, &self.steady, &self.rates, &self.absorbed]
    }

    #[inline(always)]
    fn write(&mut self) -> [&mut [f64]; 5] {
        [&mut self.latest, &mut self.steady, &mut self.rates, &mut self.absorbed, &mut self.visits]
    }

    /// Starts to load what it has for the columns of a sparse row.
    #[inline(always)]
    pub fn prefetch<K: Walker>(&self, kernel: K, span: Span) {
        for plane in [&self.latest, &self.steady, &self.rates, &self.absorbed, &self.visits] {
            kernel.prefetch(span, self.models(), plane);
        }
    }

    /// Writes the blends for the columns of `span`.
    #[inline(always)]
    pub fn export<K: Walker>(
        &self,
        kernel: K,
        span: Span,
        terms: Terms<K::Lanes>,
        share: K::Lanes,
        target: &mut [f64],
    ) {
        let planes = self.read();
        update!(kernel, span, self.models(), |at| at
            .set(target, terms.blend(at, cell(at, terms, planes), share)));
    }

    /// The product of a row with the blends.
    #[inline(always)]
    pub fn blended<K: Walker>(
        &self,
        kernel: K,
        row: Row,
        terms: Terms<K::Lanes>,
        share: K::Lanes,
    ) -> K::Lanes {
        let planes = self.read();
        fold!(kernel, row.span, self.models(), |at, sum| {
            at.entry(row.values).mul_add(terms.blend(at, cell(at, terms, planes), share), sum)
        })
    }

    /// How much higher the steady weights score a row than the latest do.
    #[inline(always)]
    pub fn steady_less_latest<K: Walker>(&self, kernel: K, row: Row, terms: Terms<K::Lanes>) -> K::Lanes {
        let [latest, steady, ..] = self.read();
        fold!(kernel, row.span, self.models(), |at, sum| {
            at.entry(row.values).mul_add(terms.unless_stale(at, at.cell(steady) - at.cell(latest)), sum)
        })
    }

    /// The product of a row with the latest weights, once they have paid. Only a row that is visited may `keep` that.
    #[inline(always)]
    pub fn settle<K: Walker>(&mut self, kernel: K, row: Row, terms: Terms<K::Lanes>, keep: bool) -> K::Lanes {
        let (models, [latest, steady, rates, absorbed, visits]) = (self.models(), self.write());
        fold!(kernel, row.span, models, |at, sum| {
            let settled = terms.settle(at, cell(at, terms, [latest, steady, rates, absorbed]));
            if keep {
                at.set(latest, settled.latest);
            }
            if keep && terms.has_restarted {
                let past = terms.unless_stale(at, at.cell(visits));
                at.set(steady, settled.steady);
                at.set(visits, past);
            }
            if keep && terms.has_dead_zone {
                at.set(absorbed, settled.absorbed);
            }
            at.entry(row.values).mul_add(settled.latest, sum)
        })
    }

    /// Suits the weights to columns that have changed their scale; the steady ones too if they are `averaged`.
    /// Returns the row's new product with the latest.
    #[inline(always)]
    pub fn rescale<K: Walker>(
        &mut self,
        kernel: K,
        row: Row,
        rescalings: &[f64],
        averaged: bool,
    ) -> K::Lanes {
        let (models, [latest, steady, .., visits]) = (self.models(), self.write());
        fold!(kernel, row.span, models, |at, product| {
            let (factor, old, mean) = (at.entry(rescalings).sqrt(), at.cell(latest), at.cell(steady));
            let kept = mean.splat(0.0).when(at.cell(visits).lt(SETTLED_VISITS), mean);
            let new = (old - kept).mul_add(factor, kept).when(factor.lt(1.0), old);
            at.set(latest, new);
            at.set(steady, if averaged { (mean - kept).mul_add(factor, kept) } else { mean });
            at.entry(row.values).mul_add(new, product)
        })
    }

    /// Works out the step sizes of the weights of `span`, which are those of the columns' latest row.
    #[inline(always)]
    pub fn set_rates<K: Walker>(
        &mut self,
        kernel: K,
        span: Span,
        terms: Terms<K::Lanes>,
        stiffness: Stiffness<K::Lanes>,
        columns: &Columns,
    ) {
        let (models, [_, _, rates, _, visits]) = (self.models(), self.write());
        let (sizes, arrivals, rescalings) =
            (&*columns.sizes, &*columns.arrivals, &*columns.latest.rescalings);
        let (presence, enough) =
            (&*columns.statistics.moments.presence, SIZING_VISITS * columns.statistics.mean_weight());
        update!(kernel, span, models, |at| {
            // A settled weight whose column has just jumped in scale is to blame for the error, and steps alone.
            let for_settled =
                at.entry(rescalings).when((-at.column(presence)).lt(-enough), 0.0) * at.column(sizes);
            let size = at.column(sizes).when(at.cell(visits).lt(SETTLED_VISITS), for_settled);
            let own = stiffness.of_weight(at, at.cell(visits), size);
            let horizon =
                at.model(terms.horizon).min(-absence(at.column(arrivals), at.cell(visits)) + terms.clock);
            at.set(rates, inverse(terms.ridge(at).mul_add(horizon, own).when(own.differs(0.0), 0.0)));
        });
    }

    /// How far a unit of pull, of up to `most`, moves the row's score through its weights.
    #[inline(always)]
    pub fn reach<K: Walker>(&self, kernel: K, row: Row, terms: Terms<K::Lanes>, most: K::Lanes) -> K::Lanes {
        let [latest, _, rates, absorbed] = self.read();
        fold!(kernel, row.span, self.models(), |at, reach| {
            let value = at.entry(row.values);
            let further = (value * at.cell(rates)).mul_add(value, reach);
            if !terms.has_dead_zone {
                return further;
            }
            // A weight that can't leave the dead zone adds no reach.
            let pull = value.mul_add(at.model(most), at.cell(absorbed));
            let excess = terms.dead_zone(at, at.model(terms.horizon)).excess(pull);
            further.when((excess.abs() + at.cell(latest).abs()).differs(0.0), reach)
        })
    }

    /// Moves the latest weights by the `pull` of the columns' latest row, and the steady ones towards them.
    #[inline(always)]
    pub fn push<K: Walker>(
        &mut self,
        kernel: K,
        (row, pull): (Row, K::Lanes),
        terms: Terms<K::Lanes>,
        averaging: Averaging<K::Lanes>,
        columns: &Columns,
    ) {
        let (models, [latest, steady, rates, absorbed, visits]) = (self.models(), self.write());
        let (new_visits, gaps) = (&*columns.latest.visits, &*columns.latest.gaps);
        update!(kernel, row.span, models, |at| {
            let (rate, old, past, new) =
                (at.cell(rates), at.cell(latest), at.cell(visits), at.entry(new_visits));
            let (push, most_visits) =
                (at.entry(row.values) * at.model(pull), at.model(averaging.most_visits));
            let (mut weight, kept) = (push.mul_add(rate, old), (past + new).min(most_visits));
            let mut aim = weight;
            if terms.has_dead_zone {
                let zone = terms.dead_zone(at, at.model(terms.horizon));
                let pull =
                    push + Cell { latest: old, steady: old, rate, absorbed: at.cell(absorbed) }.pull(zone);
                weight = (zone.excess(pull) * rate).when(rate.differs(0.0), old);
                // What is absorbed is forgotten as visits are.
                at.set(absorbed, zone.absorbed(pull) * (kept / (past + new).max(FLOOR)));
                // A weight at zero draws the mean as far beyond as the zone is deep there. So the mean gets to
                // zero if the weight stays, but is none the worse for one that only touches it.
                let edge = zone.high.when((-at.cell(steady)).lt(0.0), -zone.high);
                aim = weight.when(weight.differs(0.0), (pull - edge) * rate);
            }
            at.set(latest, weight.clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT));
            at.set(visits, kept);
            if averaging.is_on {
                let here = Averaging { most_visits, by_row: at.model(averaging.by_row), is_on: true };
                let (aim, before) = (aim.clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT), at.cell(steady));
                let mut mean = (aim - before).mul_add(here.share(past, new, at.entry(gaps)), before);
                if terms.has_dead_zone {
                    mean = mean.when(weight.differs(0.0), mean.when((-mean * before).lt(0.0), 0.0));
                }
                at.set(steady, mean);
            }
        });
    }
}
