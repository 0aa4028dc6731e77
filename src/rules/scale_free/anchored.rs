//! The mode with memory: a proximal point method, each step of which is one epoch of dual coordinate ascent.
//!
//! An epoch works on the objective plus `Σ k·(w − c)²/2n`, a spring that ties the weights to an anchor `c`,
//! which is where the last epoch ended. The second plane holds `k·c`, so `z − k·c` is the sum of the rows'
//! current pulls. Once the weights stop moving the spring is slack, and they are the objective's optimum.

use super::ScaleFree;
use crate::bank::{Bank, Dial, Panel};
use crate::data::Columns;
use crate::error::Result;
use crate::kernel::{Buffer, Cursor, Kernel, LANES, Real, Span, with_kernel};
use crate::rules::preconditioner::{FLOOR, measure_curvature};
use crate::rules::step::{Iterate, Step};
use crate::rules::sweep::returned_intercepts;
use crate::rules::{EpochEnd, Shared};

/// An epoch of this many rows is one strike. A longer one is better evidence, and may count as several.
pub const ROWS_PER_STRIKE: usize = 2000;
/// The factor by which the inertia rises, at least, after an epoch that made things worse.
const BRAKE: f64 = 1.5;
/// The objective is flat if it changes by no more than this many thresholds: it is measured on moving weights.
const WOBBLE: f64 = 6.0;
/// A column gets no spring if the ridge is this many times as stiff. Passes then skip most of a vocabulary.
const RIDGE_THAT_SUFFICES: f64 = 20.0;

impl ScaleFree {
    /// Anchors the weights where they are, with no row pulling yet.
    pub(super) fn start_anchored(
        &self,
        bank: &mut Bank,
        columns: &Columns,
        numbered_rows: usize,
    ) -> Result<()> {
        let (span, mut dial) = (columns.span(), bank.pace.dial);
        let rows = dial.search.rows as f64;
        dial.horizon = rows;
        self.choose_first_inertia(&mut dial, columns);
        dial.intercept_rate = self.intercept_rate(&dial, columns);
        (dial.search.previous, dial.search.best, dial.search.strikes) = (f64::MAX, f64::MAX, 0);

        let new = span.tabulate(|column| self.spring(&dial, columns, column));
        let moved = bank.pace.dial.horizon > 0.0;
        for panel in &mut bank.panels {
            if moved {
                let mut anchors = std::mem::take(&mut panel.planes[2]);
                with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
                    let registers = panel.held(kernel);
                let weight = self.weight(kernel, (panel, &registers), Shared { pace: &bank.pace, columns }, Iterate::Returned);
                    kernel.update(span, panel.grid.mask(), #[inline(always)] |at| at.set(&mut anchors, weight(at) * at.entry(&new)));
                });
                panel.planes[0].copy_from_slice(&anchors);
                panel.planes = [std::mem::take(&mut panel.planes[0]), anchors, Buffer::default()];
            }
            let intercepts = returned_intercepts(panel);
            let registers = &mut panel.registers;
            (registers.intercept, registers.intercept_memory, registers.averaged) =
                (intercepts, intercepts, [0.0; LANES]);
            panel.remember_rows(numbered_rows)?;
        }
        if self.nu > 0.0 {
            self.pull_towards_mean(&mut bank.panels[0], columns, rows);
        }
        bank.pace.dial = dial;
        self.set_stiffness(&mut bank.pace, span, &new);
        Ok(())
    }

    fn choose_first_inertia(&self, dial: &mut Dial, columns: &Columns) {
        // An inertia of `held` gives the largest steps that the rows allow, and one of `rows` steps so small that
        // an epoch makes one. Start near their geometric mean; `held` in turn depends on the inertia.
        let (rows, mut held) = (dial.horizon, self.effective_columns(dial, columns));
        for _ in 0..3 {
            dial.inertia = 0.3 * (held.min(rows) * rows).sqrt();
            held = held.min(1.0 + self.columns_held(dial, columns));
        }
        dial.search.largest_inertia = 16.0 * rows;
        // With more springs than rows, some directions are held by no row, and creep to their optimum at the
        // pace of the ridge against the springs. Looser springs leave those to the ridge alone.
        while self.l2 > 0.0
            && held > 0.8 * rows
            && dial.inertia > 1e-100
            && self.columns_held(dial, columns) > 0.8 * rows
        {
            dial.inertia /= 2.0;
            dial.search.largest_inertia = 4.0 * dial.inertia;
        }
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
    pub(super) fn spring_energy(&self, bank: &Bank, columns: &Columns) -> f64 {
        let (shared, springs, mut list) =
            (Shared { pace: &bank.pace, columns }, &*bank.pace.columns[0], Vec::new());
        let span = Self::subset(columns, &mut list, |column| springs[column] > FLOOR);
        let looseness =
            span.tabulate(|column| if springs[column] > FLOOR { springs[column].recip() } else { 0.0 });
        let rate = bank.pace.dial.intercept_rate.max(FLOOR);
        bank.total(|panel| {
            with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
                let registers = panel.held(kernel);
                let weight = self.weight(kernel, (panel, &registers), shared, Iterate::Latest);
                let of_weights = kernel.fold::<false>(span, panel.grid.mask(), #[inline(always)] |at, sum| {
                    let force = weight(at) * at.column(springs) - at.cell(&panel.planes[1]);
                    (force * at.entry(&looseness)).mul_add(force, sum)
                });
                let moved = registers.intercept - registers.intercept_memory;
                kernel.unload(of_weights + moved / rate * moved)
            })
        })
    }

    /// Judges the epoch, and chooses the next one's inertia.
    pub(super) fn end_anchored_epoch(
        &self,
        bank: &mut Bank,
        columns: &Columns,
        epoch: &EpochEnd,
        objective: f64,
        threshold: Option<f64>,
    ) {
        let rows = epoch.rows as f64;
        let (stretch, churn) =
            (self.spring_energy(bank, columns) / rows, bank.drain(|registers| &mut registers.churn) / rows);
        let Dial { inertia, search, .. } = &mut bank.pace.dial;
        let change = objective - search.previous;

        // Steps that add up to a long move call for looser springs, and steps that cancel for stiffer ones.
        // A rising objective means that an epoch no longer solves its problem, whatever the steps say.
        let balance = (0.5 * churn / stretch.max(FLOOR)).sqrt();
        let least = if change > 1e-9 * objective {
            BRAKE
        } else if search.previous == f64::MAX {
            1.0
        } else {
            0.5
        };
        let ceiling = search.largest_inertia.max(if objective > BRAKE * search.previous {
            BRAKE * *inertia
        } else {
            *inertia
        });
        // Shards swing about their consensus, and an inertia that kept following the swing would pump it up.
        let agility = if search.shared { f64::min(8.0 / epoch.number as f64, 1.0).powi(2) } else { 1.0 };
        search.next_inertia = (*inertia * balance.max(least).min(4.0).powf(agility)).min(ceiling).max(1e-100);

        if let Some(threshold) = threshold {
            let flat = change.abs() <= WOBBLE * threshold && objective <= search.best + WOBBLE * threshold;
            let creeping = stretch > 2.0 * churn && stretch > 0.1 * threshold;
            if flat && stretch + churn <= 0.5 * WOBBLE * threshold && !creeping {
                search.strikes += epoch.rows.div_ceil(ROWS_PER_STRIKE);
            } else if objective < search.best - threshold {
                search.strikes = 0;
            } else {
                search.strikes += usize::from(flat);
            }
            // A lucky low fades, so that it can't keep a fit going for ever.
            search.best = objective.min(0.7 * search.best + 0.3 * objective);
        }
        search.previous = objective;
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
        let span = Self::subset(columns, &mut list, |column| {
            springs[column].max(self.spring(&dial, columns, column)) > FLOOR
        });
        let new = span.tabulate(|column| self.spring(&dial, columns, column));
        for Panel { registers, planes: [z, anchors, _], grid, .. } in &mut bank.panels {
            with_kernel!(model: grid.layout, span.is_sparse(), kernel => kernel.update(span, grid.mask(), #[inline(always)] |at| {
                let cell = at.cell(z);
                let anchor = self.dead_zone(cell.splat(dial.horizon)).excess(cell) * at.column(rates) * at.entry(&new);
                at.set(z, (cell - at.cell(anchors)) + anchor);
                at.set(anchors, anchor);
            }));
            for (intercept, anchor) in registers.intercept.iter_mut().zip(&mut registers.intercept_memory) {
                let pull =
                    (*intercept - std::mem::replace(anchor, *intercept)) / old.intercept_rate.max(FLOOR);
                *intercept += pull * dial.intercept_rate;
            }
        }
        bank.pace.dial = dial;
        self.set_stiffness(&mut bank.pace, span, &new);
    }
}
