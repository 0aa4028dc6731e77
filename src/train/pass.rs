//! One pass over some rows: cut into rounds and slices, and shared out among threads.

use super::{Trainer, Unit};
use crate::Monitor;
use crate::bank::{Pace, Panel};
use crate::data::{Batch, Columns, Examples, Matrix, Rows};
use crate::error::Result;
use crate::kernel::{Layout, in_parallel};
use crate::rules::{Round, Rule, Scratch, Shared, Visit};

/// The weights visited between two calls of the monitor: some tens of milliseconds at worst.
const SLICE_WORK: usize = 1 << 24;
/// The weights that a thread must have to visit before waking it pays.
const THREAD_WORK: usize = 1 << 20;
/// What a row costs a model apart from its entries, in entries.
const ROW_WORK: usize = 32;

/// How a pass is run.
pub struct Pass<'a> {
    /// Whether the rows are new, and the statistics must follow them.
    pub online: bool,
    pub threads: usize,
    pub monitor: &'a mut dyn Monitor,
}

/// Some panels of one bank.
struct Job<'a> {
    rule: &'a dyn Rule,
    pace: &'a Pace,
    panels: &'a mut [Panel],
}

impl Trainer {
    /// Takes a step on each of `rows`, in that order.
    pub fn run(&mut self, examples: Examples, mut rows: Rows, pass: &mut Pass) -> Result<()> {
        let work = self.work_per_row(&examples.data.x);
        while !rows.is_empty() {
            if self.clock >= self.round_end {
                self.start_round(pass.online);
            }
            let left_in_round = usize::try_from(self.round_end - self.clock).unwrap_or(usize::MAX);
            let count = rows.len().min(left_in_round).min(SLICE_WORK.div_ceil(work));
            let threads = pass.threads.min(count * work / THREAD_WORK).max(1);
            if pass.online && self.columns.is_kept() {
                self.visit_new_rows(examples, rows, count)?;
            } else {
                self.visit_known_rows(examples, rows, count, threads, !pass.online)?;
            }
            self.clock += count as u64;
            rows = rows.skip(count);
            pass.monitor.rows_done(count)?;
        }
        Ok(())
    }

    /// Adds `rows` to the statistics, choosing the centres if they are the first.
    pub fn survey(&mut self, examples: Examples, rows: Rows, monitor: &mut dyn Monitor) -> Result<()> {
        // The first rows settle which columns of sparse data are centred; the sums then stay small.
        let first_rows = if self.columns.tally.rows == 0 { 64 } else { 0 };
        self.first_look(examples, rows)?;
        if first_rows > 0 {
            self.observe(examples, rows.take(first_rows), monitor)?;
            self.columns.recentre();
        }
        self.observe(examples, rows.skip(first_rows), monitor)
    }

    /// Adds `rows` to the statistics, about the centres as they are.
    pub fn observe(&mut self, examples: Examples, mut rows: Rows, monitor: &mut dyn Monitor) -> Result<()> {
        let (mut batch, mut unreported) = (Batch::default(), 0);
        while !rows.is_empty() {
            batch.stage(examples, rows, usize::MAX, self.columns.centres())?;
            self.columns.observe(&batch, false);
            rows = rows.skip(batch.block.len());
            unreported += batch.block.stored() + ROW_WORK * batch.block.len();
            if unreported > SLICE_WORK / 4 {
                unreported = 0;
                monitor.rows_done(0)?;
            }
        }
        Ok(())
    }

    /// Whether `rows` rows of `x` are over before a monitor would hear of them.
    pub fn is_brief(&self, x: &Matrix, rows: usize) -> bool {
        rows * self.work_per_row(x) <= SLICE_WORK / 16
    }

    fn work_per_row(&self, x: &Matrix) -> usize {
        // A scattered weight may cost a cache miss, and a dense one an eighth of an instruction.
        let entries = x.row_length() + if x.is_sparse() { self.columns.centres().columns.len() } else { 0 };
        let work = |panel: &Panel| match panel.grid.layout {
            Layout::Interleaved if x.is_sparse() => 8 * entries + ROW_WORK,
            _ => panel.grid.models * (if x.is_sparse() { 4 * entries } else { entries } + ROW_WORK),
        };
        self.panels().filter(|panel| panel.is_live()).map(work).sum::<usize>().max(1)
    }

    fn start_round(&mut self, online: bool) {
        let Some(length) = self.units[0].rule.round_length(&self.columns, self.clock, online) else {
            self.round_end = u64::MAX;
            return;
        };
        self.round_end = self.clock + length.max(1);
        let shifts = if online && self.columns.is_kept() {
            self.columns.sort_seen();
            self.columns.recentre()
        } else {
            Vec::new()
        };
        let round = Round { start: self.clock, end: self.round_end, shifts: &shifts, online };
        for Unit { rule, bank } in self.units.iter_mut().filter(|unit| unit.bank.is_live()) {
            rule.start_round(bank, &self.columns, &round);
        }
    }

    /// Visits the first `count` of `rows`. Each thread goes through all of them for its own panels.
    fn visit_known_rows(
        &mut self,
        examples: Examples,
        rows: Rows,
        count: usize,
        threads: usize,
        may_tile: bool,
    ) -> Result<()> {
        let (columns, clock) = (&self.columns, self.clock);
        in_parallel(&mut share_out(&mut self.units, threads), |jobs| {
            let (mut batch, mut scratch, mut done) = (Batch::default(), Scratch::default(), 0);
            batch.block.wants_tiles = may_tile && jobs[0].panels[0].grid.gains_from_tiles();
            while done < count {
                batch.stage(examples, rows.skip(done), count - done, columns.centres())?;
                for Job { rule, pace, panels } in &mut *jobs {
                    let (positions, shared) = (0..batch.block.len(), Shared { pace, columns });
                    rule.train(
                        panels,
                        Visit { batch: &batch, positions, clock: clock + done as u64, shared, may_tile },
                        &mut scratch,
                    )?;
                }
                done += batch.block.len();
            }
            Ok(())
        })
    }

    /// Visits the first `count` of `rows` on one thread, since any of them may change the step sizes.
    fn visit_new_rows(&mut self, examples: Examples, rows: Rows, count: usize) -> Result<()> {
        let (batch, scratch, mut done) = (&mut Batch::default(), &mut Scratch::default(), 0);
        while done < count {
            batch.stage(examples, rows.skip(done), count - done, self.columns.centres())?;
            self.columns.observe(batch, self.units[0].rule.params().ignores_outliers());
            let (columns, clock): (&Columns, _) = (&self.columns, self.clock + done as u64);
            for Unit { rule, bank } in &mut self.units {
                let mut from = 0;
                while from < batch.block.len() {
                    let positions = from..rule.admit(bank, batch, from);
                    from = positions.end;
                    let shared = Shared { pace: &bank.pace, columns };
                    rule.train(
                        &mut bank.panels,
                        Visit { batch, positions, clock, shared, may_tile: false },
                        scratch,
                    )?;
                }
            }
            done += batch.block.len();
        }
        Ok(())
    }
}

/// Deals the live panels out to at most `threads` lists of about equal length.
fn share_out(units: &mut [Unit], threads: usize) -> Vec<Vec<Job<'_>>> {
    let live = |panels: &[Panel]| panels.iter().filter(|panel| panel.is_live()).count();
    let quota = units.iter().map(|unit| live(&unit.bank.panels)).sum::<usize>().div_ceil(threads);
    let (mut shares, mut room) = (Vec::<Vec<Job>>::new(), 0);
    for Unit { rule, bank } in units {
        let mut rest = &mut bank.panels[..];
        while live(rest) > 0 {
            if room == 0 {
                shares.push(Vec::new());
                room = quota;
            }
            let beyond = rest.iter().enumerate().filter(|(_, panel)| panel.is_live()).nth(room);
            let length = beyond.filter(|_| !rule.couples_models()).map_or(rest.len(), |(index, _)| index);
            let panels = rest.split_off_mut(..length).unwrap_or_default();
            room = room.saturating_sub(live(panels));
            let last = shares.len() - 1;
            shares[last].push(Job { rule: &**rule, pace: &bank.pace, panels });
        }
    }
    shares
}
