//! What a stream knows of its columns. All its models share it.

use crate::data::{Batch, Statistics, beyond_rounding};
use crate::error::Result;
use crate::kernel::{Buffer, Cursor, Plane, Real, Span, Walker, fold, padded, scalar, state, with_kernel};
use crate::params::Setup;
use crate::problem::{PenaltyScale, Rescaling};
use crate::solver::implicit::FLOOR;

/// In the statistics a row counts as this power of its number, so that they follow the data.
const RECENCY: i32 = 3;
/// Nothing tells that a value in the first rows is wild, so until here each round goes by its own rows alone.
const UNTRUSTED_ROWS: f64 = 8.0;
/// A column whose size grows by more than this at once has changed its scale.
const LARGEST_GROWTH: f64 = 4.0;

pub struct Columns {
    pub statistics: Statistics,
    /// The rows so far, with those that the starting weights stand for; and those that the statistics know.
    pub clock: f64,
    pub age: f64,
    /// The recent mean of the number of values that aren't zero in a row, with one for the intercept.
    pub row_length: f64,
    /// `σ²`, the mean square of a column where it isn't zero, and the clock, both as of the last row that stored it.
    pub sizes: Plane,
    pub last_visits: Plane,
    /// The clock when a column first had a size.
    pub arrivals: Plane,
    /// `u`.
    pub units: Plane,
    /// For one-class, the mean row. Otherwise empty.
    pub ridge_centres: Plane,
    pub latest: Entries,
    penalty_scale: PenaltyScale,
    /// Whether a few huge values may be left out of the statistics. One-class needs the true mean row.
    wary: bool,
}

state!(Columns { statistics, clock, age, row_length, sizes, last_visits, arrivals, units, ridge_centres });

/// For each entry of the latest row.
#[derive(Default)]
pub struct Entries {
    /// The visits that it counts as, and the rows since the last one.
    pub visits: Buffer,
    pub gaps: Buffer,
    /// 1, or the factor that suits a weight to the new scale of its column.
    pub rescalings: Buffer,
    pub has_rescalings: bool,
    /// Whether any column is new, or new at its scale.
    pub has_newcomers: bool,
}

impl Columns {
    /// Goes on from the `known` statistics, after `clock` rows.
    pub fn new(setup: &Setup, known: Option<&Statistics>, clock: f64) -> Result<Self> {
        let (params, width) = (&setup.params, setup.shape.width);
        let (plane, is_one_class) = (|| Plane::by_column(width), params.nu() > 0.0);
        let mut columns = Self {
            statistics: known.map_or_else(|| Statistics::empty(width), Statistics::try_clone)?,
            clock,
            age: known.map_or(0.0, |known| known.moments.rows),
            row_length: 0.0,
            sizes: plane()?,
            last_visits: plane()?,
            arrivals: plane()?,
            units: plane()?,
            ridge_centres: Plane::zeros_if(is_one_class, plane()?.grid)?,
            latest: Entries::default(),
            penalty_scale: params.penalty_scale.clone(),
            wary: !is_one_class && setup.loss().flattens_out(),
        };
        if let PenaltyScale::Given(units) = &params.penalty_scale {
            columns.units[..width].copy_from_slice(units);
        }
        if !params.fit_intercept {
            columns.statistics.recentre(false, true);
        }
        Ok(columns)
    }

    /// Takes the columns that it knows of to have been there from the start, and to owe no penalty.
    pub fn resume(&mut self) {
        for column in self.statistics.span().columns() {
            (self.last_visits[column], self.arrivals[column]) =
                (self.clock, f64::from(self.statistics.presence(column) > 0.0));
        }
    }

    /// Whether a column was there from the start.
    pub fn is_inherited(&self, column: usize) -> bool {
        self.arrivals[column] == 1.0
    }

    /// Starts to load what it has for the columns of a sparse row.
    #[inline(always)]
    pub fn prefetch(&self, span: Span) {
        self.statistics.moments.prefetch(span);
        for plane in [&self.sizes, &self.last_visits, &self.arrivals, &self.units] {
            scalar(0.0).prefetch(span, 1, plane);
        }
    }

    fn is_untrusted(&self) -> bool {
        self.wary && self.clock <= UNTRUSTED_ROWS
    }

    /// Takes in a row, and fills [`Self::latest`]. Means over recent rows move by the share `rate`.
    pub fn observe(&mut self, batch: &Batch, position: usize, rate: f64) {
        let is_untrusted = self.is_untrusted();
        let Self { statistics, sizes, last_visits, arrivals, units, latest, .. } = self;
        let (row, centres) = (batch.block.row(position), statistics.centring.centres());
        statistics.moments.observe(batch, position, centres, self.wary);
        let (moments, share) = (&statistics.moments, batch.weights[position] / statistics.mean_weight());
        let first_unit = f64::from(!matches!(self.penalty_scale, PenaltyScale::Given(_)));
        let [sizes, last_visits, arrivals, units] =
            [sizes, last_visits, arrivals, units].map(|plane| &mut **plane);
        let [visits, gaps, rescalings] =
            [&mut latest.visits, &mut latest.gaps, &mut latest.rescalings].map(|all| &mut **all);
        let (squares, presence, clock) = (&*moments.sums_of_squares, &*moments.presence, self.clock);
        let (weight, of_last_visit) =
            (batch.weights[position], if is_untrusted { 0.0 } else { clock.max(1.0).recip() });
        let (mut has_rescalings, mut has_newcomers) = (false, false);
        let length = with_kernel!(formulas on columns: row.span.is_sparse(), kernel => fold!(kernel, row.span, 1, |at, length| {
            let (value, old) = (at.entry(row.values), at.cell(sizes));
            let raw = if centres.columns.is_empty() { value } else { value + at.column(centres.values) };
            let spread = beyond_rounding(at.cell(squares), at.cell(presence), raw - value);
            let size = (spread / at.cell(presence).max(weight)).min(FLOOR.recip()).when(spread.differs(0.0), old);
            // A weight fitted to a lull in its column would be wild once that ends, so sizes fall slowly.
            let size = size.max(old * (at.cell(last_visits) * of_last_visit));
            let is_set = value.splat(1.0).when(raw.differs(0.0), 0.0);
            let mut rescaling = value.splat(1.0);
            if (size - old * LARGEST_GROWTH).max(0.0).nonzero() != 0 {
                rescaling = (old / size.max(FLOOR)).when((old * LARGEST_GROWTH).lt(size.when(old.differs(0.0), 0.0)), 1.0);
                has_newcomers = true;
                has_rescalings |= (rescaling - 1.0).nonzero() != 0;
                let (unit, arrival) = (at.cell(units), at.cell(arrivals));
                at.set(units, unit.when(unit.differs(0.0), first_unit));
                at.set(arrivals, arrival.when(arrival.differs(0.0), value.splat(clock).when(size.differs(0.0), 0.0)));
            }
            at.set_entry(rescalings, rescaling);
            at.set_entry(visits, (is_set * share).when(size.differs(0.0), 0.0));
            at.set_entry(gaps, -at.cell(last_visits) + clock);
            at.set(last_visits, value.splat(clock));
            at.set(sizes, size);
            length + is_set
        }));
        (latest.has_rescalings, latest.has_newcomers) = (has_rescalings, has_newcomers);
        self.row_length += rate * (length + 1.0 - self.row_length);
    }

    /// The most rows that a column's weight is penalized for.
    pub fn exposure(&self, column: usize) -> f64 {
        self.clock
            - absence(
                self.arrivals[column],
                self.statistics.moments.presence[column] / self.statistics.mean_weight(),
            )
    }

    /// Makes the rows so far count for less, now that so many `rows` have joined them.
    pub fn fade(&mut self, rows: f64) {
        if self.is_untrusted() {
            return self.statistics.forget();
        }
        self.statistics.fade((1.0 - rows / self.age).max(0.5).powi(RECENCY));
    }

    /// Brings the centres and the units up to date. Returns how far the centres have moved, as [`Statistics::recentre`] does.
    pub fn refresh(&mut self, rescaling: &Rescaling) -> Vec<f64> {
        let shifts = self.statistics.recentre(rescaling.intercept, true);
        let units = rescaling.column_units(&self.penalty_scale, &self.statistics);
        for (column, unit) in self.statistics.span().columns().zip(units) {
            self.units[column] = unit;
            self.ridge_centres
                .get_mut(column)
                .into_iter()
                .for_each(|centre| *centre = self.statistics.mean(column));
        }
        shifts
    }
}

/// The rows before a column's `arrival` that owe no penalty: the more `visits` it has had since, the less its
/// absence can have been chance.
#[inline(always)]
pub fn absence<R: Real>(arrival: R, visits: R) -> R {
    arrival * (visits * visits / visits.mul_add(visits, 1.0))
}

impl Entries {
    pub fn make_room(&mut self, entries: usize) -> Result<()> {
        [&mut self.visits, &mut self.gaps, &mut self.rescalings]
            .into_iter()
            .try_for_each(|all| all.make_room(padded(entries)))
    }
}
