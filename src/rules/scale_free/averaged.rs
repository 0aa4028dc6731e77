//! The mode without memory: dual averaging, with a mean of the iterates that favours the late ones.
//!
//! The second plane is the lag of `z`, so that its mean is `z − lag / averaged`. `k` and `T` are fixed within
//! a round. Rounds end at fixed row counts, so the size of a stream's batches doesn't matter, and they grow
//! geometrically, so their passes over the model add a constant cost to each row.

use super::ScaleFree;
use super::anchored::ROWS_PER_STRIKE;
use crate::bank::{Bank, Panel, Registers};
use crate::data::{Batch, Columns, Row};
use crate::kernel::{Cursor, Kernel, Real, Span, with_kernel};
use crate::rules::preconditioner::FLOOR;
use crate::rules::step::Iterate;
use crate::rules::sweep::{drift, weighted_sum};
use crate::rules::{EpochEnd, Round, Shared};

/// A column whose second moment grows by more than this at once has changed its scale. Its weight was fitted
/// to the old one, so it is shrunk to match. In the first rows, all but the wildest jumps are only noise.
fn largest_growth(rows: f64) -> f64 {
    if rows < 100.0 { 1e8 } else { OUTWEIGHS }
}

/// A row is a surprise if its square is this many times the sum of all its column's squares so far.
const OUTWEIGHS: f64 = 4.0;

/// Only a weight that was fitted to far smaller values of its column can get here.
const LARGEST_PULL: f64 = 1e230;

pub fn round_length(columns: &Columns, clock: u64, online: bool) -> u64 {
    let tally = columns.tally;
    // Rows that cost about as much as the pass over the model.
    let worth_a_pass = 8 * columns.span().columns().len() as u64 / (tally.entries / tally.rows.max(1)).max(1);
    let least = worth_a_pass.max(16);
    (clock / 6).max(if online { least.min(clock.max(1)) } else { least.min(tally.rows / 8 + 1) })
}

/// Reads the mean of the iterates off a panel.
#[derive(Clone, Copy)]
pub struct Average<L> {
    of_lag: L,
    horizon: L,
}

impl<L: Real> Average<L> {
    #[inline(always)]
    pub fn of(registers: &Registers<L>, horizon: f64) -> Self {
        let total = registers.averaged;
        let begun = total.differs(0.0);
        Self {
            of_lag: (-total.recip()).when(begun, 0.0),
            horizon: (registers.scale_sum / total).when(begun, horizon),
        }
    }

    #[inline(always)]
    pub fn pull<C: Cursor<Lanes = L>>(self, at: C, z: C::Value, lag: C::Value) -> C::Value {
        lag.mul_add(at.model(self.of_lag), z)
    }

    #[inline(always)]
    pub fn weight<C: Cursor<Lanes = L>>(
        self,
        rule: &ScaleFree,
        at: C,
        pull: C::Value,
        stiffness: C::Value,
    ) -> C::Value {
        let horizon = at.model(self.horizon);
        rule.dead_zone(horizon).excess(pull) / horizon.mul_add(rule.l2, stiffness).max(FLOOR)
    }
}

impl ScaleFree {
    pub(super) fn start_averaged_round(&self, bank: &mut Bank, columns: &Columns, round: &Round) {
        let span = columns.span();
        if round.shifts.iter().any(|&shift| shift != 0.0) {
            self.follow_centres(bank, columns, round.shifts);
        }
        if (round.start..round.end).contains(&(bank.pace.dial.search.rows as u64 / 2)) && !round.online {
            // The first epoch's drift is measured from its middle.
            bank.panels
                .iter_mut()
                .for_each(|panel| _ = drift(self, panel, Shared { pace: &bank.pace, columns }));
        }

        let before = bank.pace.dial;
        let mut dial = before;
        dial.horizon = (round.start + round.end) as f64 / 2.0 + dial.head_start;
        // Uneven weights make the rows noisier, as more columns would.
        let width = self.steering_columns(bank, columns) * columns.unevenness();
        // As large a step as the rows allow, then one that decays as 1/√t.
        dial.inertia =
            0.5 * width.min(0.3 * dial.horizon) * f64::max(dial.horizon / (10.0 * width), 1.0).sqrt();
        dial.intercept_rate = self.intercept_rate(&dial, columns);

        let new = span.tabulate(|column| self.stiffness(&dial, columns, column));
        let growth = largest_growth(round.start as f64) * (dial.curvature * dial.inertia)
            / (before.curvature * before.inertia);
        let trusted = round.online && before.inertia > 0.0;
        let mut entries = new.iter();
        let matched = span.tabulate(|column| {
            let (old, &new) = (bank.pace.columns[0][column], entries.next().unwrap_or(&FLOOR));
            // A rare column's moment jumps with each row that stores it, which is no change of scale.
            if trusted && old > FLOOR && columns.frequency(column) > 0.5 {
                new.min(old * growth)
            } else {
                new
            }
        });
        self.restiffen(bank, span, &matched);
        if self.nu > 0.0 {
            self.pull_towards_mean(&mut bank.panels[0], columns, dial.horizon - before.horizon);
        }
        bank.pace.dial = dial;
        self.set_stiffness(&mut bank.pace, span, &new);
    }

    /// The effective number of columns; under L1, little more than those that have a weight.
    fn steering_columns(&self, bank: &Bank, columns: &Columns) -> f64 {
        let width = self.effective_columns(&bank.pace.dial, columns);
        if !self.has_dead_zone {
            return width;
        }
        let (span, horizon) = (columns.span(), bank.pace.dial.horizon);
        let nonzero = bank.total(|panel| {
            with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
                kernel.total(span, panel.grid.mask(), #[inline(always)] |at, count| {
                    let excess = self.dead_zone(count.splat(horizon)).excess(at.cell(&panel.planes[0]));
                    (count + 1.0).when(excess.differs(0.0), count)
                })
            })
        });
        Real::clamp(1.0 + nonzero / bank.models() as f64, 0.1 * width, width)
    }

    /// Moves the intercepts so that the scores stay as they were before the centres moved.
    fn follow_centres(&self, bank: &mut Bank, columns: &Columns, shifts: &[f64]) {
        let shared = Shared { pace: &bank.pace, columns };
        for panel in &mut bank.panels {
            let [latest, returned] = [Iterate::Latest, Iterate::Returned]
                .map(|which| weighted_sum(self, panel, shared, which, columns.span(), shifts));
            let registers = &mut panel.registers;
            for lane in 0..panel.grid.models {
                registers.intercept[lane] += latest[lane];
                registers.intercept_sum[lane] += returned[lane] * registers.averaged[lane];
            }
        }
    }

    /// Rewrites `z` and its lag so that they give the same weights under the stiffnesses `new`.
    fn restiffen(&self, bank: &mut Bank, span: Span, new: &[f64]) {
        let (old, horizon) = (&*bank.pace.columns[0], bank.pace.dial.horizon);
        for Panel { registers, planes: [z, lag, _], grid, .. } in &mut bank.panels {
            with_kernel!(model: grid.layout, span.is_sparse(), kernel => {
                let latest = Average { of_lag: kernel.splat(0.0), horizon: kernel.splat(horizon) };
                let (mean, total) = (Average::of(&registers.map(|lanes| kernel.load(lanes)), horizon), kernel.load(&registers.averaged));
                kernel.update(span, grid.mask(), #[inline(always)] |at| {
                    let pull = mean.pull(at, at.cell(z), at.cell(lag));
                    let (old, new) = (at.column(old), at.entry(new));
                    let (latest, mean) = (self.carry(at, latest, at.cell(z), old, new), self.carry(at, mean, pull, old, new));
                    at.set(z, latest);
                    at.set(lag, (latest - mean) * at.model(total));
                });
            });
        }
    }

    /// The pull that gives the same weight under stiffness `new` as `pull` does under `old`.
    #[inline(always)]
    fn carry<C: Cursor>(
        &self,
        at: C,
        of: Average<C::Lanes>,
        pull: C::Value,
        old: C::Value,
        new: C::Value,
    ) -> C::Value {
        let horizon = at.model(of.horizon);
        let carried = of
            .weight(self, at, pull, old)
            .mul_add(horizon.mul_add(self.l2, new), self.dead_zone(horizon).absorbed(pull));
        carried.clamp(-LARGEST_PULL, LARGEST_PULL)
    }

    /// Adds `rows` rows' worth of the one-class ridge's pull towards the mean row.
    pub(super) fn pull_towards_mean(&self, panel: &mut Panel, columns: &Columns, rows: f64) {
        for column in columns.span().columns() {
            let pull = self.nu * rows * columns.mean(column);
            panel.planes[0][column] += pull;
            panel.planes[1][column] += pull * panel.registers.averaged[0];
        }
    }

    /// Gives new columns a step size, and stops at a row that outweighs all the past of one of its columns.
    pub(super) fn admit_rows(&self, bank: &mut Bank, batch: &Batch, from: usize) -> usize {
        let dial = bank.pace.dial;
        let share = dial.inertia / (OUTWEIGHS * dial.horizon);
        for position in from..batch.block.len() {
            let (row, curvature) = (batch.block.row(position), dial.curvature * batch.weights[position]);
            let stiffness = &*bank.pace.columns[0];
            let surprises = with_kernel!(columns: row.span.is_sparse(), kernel => kernel.sum(row.span, 1, #[inline(always)] |at, count| {
                let value = at.entry(row.values);
                (count + 1.0).when(at.column(stiffness).lt(value * value * (curvature * share)), count)
            }));
            if surprises > 0.0 && !self.stiffen_for(bank, row, curvature, share, position == from) {
                return position;
            }
        }
        batch.block.len()
    }

    /// Stiffens the columns in which `row` is a surprise. Only a new column can be done ahead of the row's turn.
    fn stiffen_for(&self, bank: &mut Bank, row: Row, curvature: f64, share: f64, its_turn: bool) -> bool {
        let (mut columns, mut new, mut matched) = (Vec::new(), Vec::new(), Vec::new());
        let dial = bank.pace.dial;
        let [stiffness, rates] = &mut bank.pace.columns;
        for (column, value) in row.span.columns().zip(row.values) {
            let (old, own) = (stiffness[column], f64::clamp(value * value * curvature, FLOOR, FLOOR.recip()));
            if old == 0.0 {
                (stiffness[column], rates[column]) = (own, (own + self.l2 * dial.horizon).recip());
            } else if old < own * share && (old == FLOOR || !self.params.ignores_outliers()) {
                let allowed = old / share * largest_growth(dial.horizon - dial.head_start) / OUTWEIGHS;
                columns.push(column as u32);
                new.push(own);
                matched.push(if old > FLOOR { own.min(allowed) } else { own });
            }
        }
        if its_turn && !columns.is_empty() {
            let span = Span::listed(row.span.width, &columns);
            self.restiffen(bank, span, &matched);
            self.set_stiffness(&mut bank.pace, span, &new);
        }
        its_turn || columns.is_empty()
    }

    /// Stops when the returned model has all but stopped moving, or the objective has stopped falling.
    pub(super) fn end_averaged_epoch(
        &self,
        bank: &mut Bank,
        columns: &Columns,
        epoch: &EpochEnd,
        objective: f64,
        threshold: Option<f64>,
    ) {
        let shared = Shared { pace: &bank.pace, columns };
        let moved: f64 = bank.panels.iter_mut().map(|panel| drift(self, panel, shared)).sum();
        let Some(threshold) = threshold else { return };
        let dial = &mut bank.pace.dial;
        // The average moves less with each epoch, so what is still to come is about that many times this move.
        let to_come = 0.5 * dial.curvature * moved * epoch.number as f64;
        let search = &mut dial.search;
        search.strikes = if objective > search.best - threshold { search.strikes + 1 } else { 0 };
        search.best = search.best.min(objective);
        // Averaged steps all but skip the rows that the moments underrate, so anchored ones must have the last word.
        let worth = if search.may_remember { usize::from(!columns.estimated) } else { epoch.number };
        let evidence = worth * epoch.rows.div_ceil(ROWS_PER_STRIKE);
        let patience = self.params.n_iter_no_change;
        if search.strikes >= patience || (evidence >= patience && to_come <= 4.0 * threshold) {
            bank.stop();
        }
    }
}
