//! The mode with memory: a proximal point method, each step of which is one epoch of dual coordinate ascent.
//!
//! An epoch works on the objective plus `Σ k·(w − c)²/2n`, a spring that ties the weights to an anchor `c`,
//! which is where the last epoch ended. The second plane holds `k·c`, so `z − k·c` is the sum of the rows'
//! current pulls. Once the weights stop moving the spring is slack, and they are the objective's optimum.

use super::super::preconditioner::{FLOOR, measure_curvature};
use super::super::visit::{Iterate, Step, returned_intercepts};
use super::super::{EpochEnd, Shared};
use super::ScaleFree;
use crate::bank::{Bank, Cursor, Dial, Kernel, Panel, Span, with_kernel};
use crate::data::Columns;
use crate::error::Result;
use crate::simd::{Buffer, LANES, Real};
use crate::tune;

/// An epoch of this many rows is one strike. A longer one is better evidence, and may count as several.
pub const ROWS_PER_STRIKE: usize = 4000;
/// A column gets no spring if the ridge is this many times as stiff. Passes then skip most of a vocabulary.
const RIDGE_THAT_SUFFICES: f64 = 20.0;

impl ScaleFree {
    /// Anchors the weights where they are, with no row pulling yet. `caution` is a factor on the inertia.
    pub(super) fn start_anchored(&self, bank: &mut Bank, columns: &Columns, numbered_rows: usize, caution: f64) -> Result<()> {
        let (span, mut dial) = (columns.span(), bank.pace.dial);
        let rows = dial.search.rows as f64;
        dial.horizon = rows;
        dial.inertia = (tune("FLOOR", 0.3) * caution * (self.effective_columns(&dial, columns).min(rows) * rows).sqrt()).min(rows);
        dial.search.largest_inertia = tune("TOP", 16.0) * rows;
        // With more springs than rows, some directions are held by no row, and creep to their optimum at
        // the pace of the ridge. Looser springs leave those to the ridge itself.
        while self.l2 > 0.0 && self.columns_held(&dial, columns) > tune("WIDE", 0.8) * rows {
            dial.inertia /= 2.0;
            dial.search.largest_inertia = 4.0 * dial.inertia;
        }
        dial.intercept_rate = self.intercept_rate(&dial, columns);
        (dial.search.previous, dial.search.best, dial.search.strikes) = (f64::MAX, f64::MAX, 0);

        let new = span.tabulate(|column| self.spring(&dial, columns, column));
        let moved = bank.pace.dial.horizon > 0.0;
        for panel in &mut bank.panels {
            if moved {
                let mut anchors = std::mem::take(&mut panel.planes[2]);
                with_kernel!(panel.grid.layout, span.is_sparse(), kernel => {
                    let weight = self.weight(kernel, panel, Shared { pace: &bank.pace, columns }, Iterate::Returned);
                    kernel.update(span, panel.grid.mask(), #[inline(always)] |at| at.set(&mut anchors, weight(at) * at.entry(&new)));
                });
                panel.planes[0].copy_from_slice(&anchors);
                panel.planes = [std::mem::take(&mut panel.planes[0]), anchors, Buffer::default()];
            }
            let intercepts = returned_intercepts(panel);
            let registers = &mut panel.registers;
            (registers.intercept, registers.intercept_memory, registers.averaged) = (intercepts, intercepts, [0.0; LANES]);
            panel.remember_rows(numbered_rows)?;
        }
        if self.nu > 0.0 {
            self.pull_towards_mean(&mut bank.panels[0], columns, rows);
        }
        bank.pace.dial = dial;
        self.set_stiffness(&mut bank.pace, span, &new);
        Ok(())
    }

    fn spring(&self, dial: &Dial, columns: &Columns, column: usize) -> f64 {
        let stiffness = self.stiffness(dial, columns, column);
        if stiffness * RIDGE_THAT_SUFFICES < self.l2 * dial.horizon { FLOOR } else { stiffness }
    }

    /// The number of columns that the springs hold, rather than the ridge.
    fn columns_held(&self, dial: &Dial, columns: &Columns) -> f64 {
        let stiffnesses = columns.span().columns().map(|column| self.stiffness(dial, columns, column));
        stiffnesses.map(|k| k / (k + self.l2 * dial.horizon)).sum()
    }

    /// The columns for which `keep` holds, or all of them if that is no saving.
    fn subset<'a>(columns: &'a Columns, list: &'a mut Vec<u32>, keep: impl Fn(usize) -> bool) -> Span<'a> {
        if !columns.span().is_sparse() {
            return columns.span();
        }
        list.extend(columns.seen.iter().filter(|&&column| keep(column as usize)));
        Span::listed(columns.width, list)
    }

    /// Twice the energy in the springs: about what the last epoch gained, times the number of rows.
    fn stretch(&self, bank: &Bank, columns: &Columns) -> f64 {
        let (shared, springs, mut list) = (Shared { pace: &bank.pace, columns }, &*bank.pace.columns[0], Vec::new());
        let span = Self::subset(columns, &mut list, |column| springs[column] > FLOOR);
        let looseness = span.tabulate(|column| if springs[column] > FLOOR { springs[column].recip() } else { 0.0 });
        let rate = bank.pace.dial.intercept_rate.max(FLOOR);
        bank.total(|panel| {
            with_kernel!(panel.grid.layout, span.is_sparse(), kernel => {
                let weight = self.weight(kernel, panel, shared, Iterate::Latest);
                let of_weights = kernel.sum(span, panel.grid.mask(), #[inline(always)] |at, sum| {
                    let force = weight(at) * at.column(springs) - at.cell(&panel.planes[1]);
                    (force * at.entry(&looseness)).mul_add(force, sum)
                });
                let moved = kernel.load(&panel.registers.intercept) - kernel.load(&panel.registers.intercept_memory);
                kernel.unload(of_weights + moved / rate * moved)
            })
        })
    }

    /// Judges the epoch, and chooses the next one's inertia.
    pub(super) fn end_anchored_epoch(&self, bank: &mut Bank, columns: &Columns, epoch: &EpochEnd, objective: f64, threshold: Option<f64>) {
        let (stretch, churn) = (self.stretch(bank, columns), bank.drain(|registers| &mut registers.churn));
        let dial = &mut bank.pace.dial;
        let search = &mut dial.search;
        let (first, change) = (search.previous == f64::MAX, objective - search.previous);

        // Steps that add up to a long move call for looser springs, and steps that cancel for stiffer ones.
        let balance = (tune("BAL", 0.5) * churn / stretch.max(FLOOR)).sqrt();
        let least = if change > 0.0 { tune("UP", 1.5) } else if first { 1.0 } else { 1.0 / tune("DOWN", 2.0) };
        let ceiling = if objective > 1.5 * search.previous { tune("UP", 1.5) * dial.inertia } else { dial.inertia };
        search.next_inertia = (dial.inertia * balance.max(least).min(4.0)).min(search.largest_inertia.max(ceiling));

        if let Some(threshold) = threshold {
            let flat = change.abs() <= threshold;
            search.strikes = match () {
                () if flat && stretch <= threshold * epoch.rows as f64 => search.strikes + epoch.rows.div_ceil(ROWS_PER_STRIKE),
                () if objective < search.best - threshold => 0,
                () if change.abs() <= tune("FLAT", 5.0) * threshold => search.strikes + 1,
                () => search.strikes,
            };
        }
        (search.previous, search.best) = (objective, search.best.min(objective));
        if std::env::var_os("TRACE").is_some() { eprintln!("{} E={objective:.5e} rho={:.3e} P={:.2e} Q={:.2e} strikes={}", epoch.number, dial.inertia, stretch / epoch.rows as f64, churn / epoch.rows as f64, search.strikes); }
        if search.strikes >= self.params.n_iter_no_change {
            bank.stop();
        }
    }

    /// Moves the anchors to the weights, and puts the new inertia in force.
    pub(super) fn move_anchors(&self, bank: &mut Bank, columns: &Columns) {
        let old = bank.pace.dial;
        measure_curvature(bank);
        let mut dial = Dial { inertia: old.search.next_inertia, ..bank.pace.dial };
        dial.intercept_rate = self.intercept_rate(&dial, columns);

        let ([springs, rates], mut list) = (&bank.pace.columns, Vec::new());
        let span = Self::subset(columns, &mut list, |column| springs[column].max(self.spring(&dial, columns, column)) > FLOOR);
        let new = span.tabulate(|column| self.spring(&dial, columns, column));
        for Panel { registers, planes: [z, anchors, _], grid, .. } in &mut bank.panels {
            with_kernel!(grid.layout, span.is_sparse(), kernel => kernel.update(span, grid.mask(), #[inline(always)] |at| {
                let cell = at.cell(z);
                let anchor = self.dead_zone(cell.splat(dial.horizon)).excess(cell) * at.column(rates) * at.entry(&new);
                at.set(z, (cell - at.cell(anchors)) + anchor);
                at.set(anchors, anchor);
            }));
            for (intercept, anchor) in registers.intercept.iter_mut().zip(&mut registers.intercept_memory) {
                let pull = (*intercept - std::mem::replace(anchor, *intercept)) / old.intercept_rate.max(FLOOR);
                *intercept += pull * dial.intercept_rate;
            }
        }
        bank.pace.dial = dial;
        self.set_stiffness(&mut bank.pace, span, &new);
    }
}
