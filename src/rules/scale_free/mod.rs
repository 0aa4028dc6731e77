//! The default rule, whose steps need neither scaled data nor tuning. docs/mathematics.md derives it.
//!
//! The first plane holds `z`, the sum of the rows' pulls `a·x` on centred values, plus what holds the
//! weights in place. A weight is read off it:
//!
//! ```text
//! w = shrink(z, α₁T) / (k + α₂T),    k = h·ρ·m
//! ```
//!
//! where `m` is the column's second moment, `h` the loss's curvature, `ρ` the inertia and `T` the number of
//! rows. The penalty thus costs nothing per step and leaves exact zeros. Each pull is an implicit step.
//!
//! There are two modes. [`averaged`] forgets each row and returns a mean of the iterates: it suits streams,
//! and data with far more rows than columns. [`anchored`] remembers each row's pull and corrects it on the
//! next visit, which converges to the optimum itself.
//!
//! The pace holds `k` and `D = 1/(k + α₂T)` for each column; both are zero until the column is seen.

mod anchored;
mod averaged;
mod step;

use super::preconditioner::{DeadZone, FLOOR, effective_columns, measure_curvature, scale_rows};
use super::sweep;
use super::visit::visit_rows;
use super::{EpochEnd, Outlook, Round, Rule, Scratch, Shared, Verdict, Visit, ties_intercept};
use crate::bank::{Bank, Dial, Pace, Panel, Search};
use crate::data::{Batch, Columns};
use crate::error::Result;
use crate::kernel::{Buffer, Real, Span};
use crate::model::Weights;
use crate::{Loss, Params, Task};

/// With this many rows for each effective column, one averaged epoch may be all that is needed.
const ROWS_PER_COLUMN_TO_AVERAGE: f64 = 200.0;
/// The rows' pulls may take this many values, or one for each row, or as many as the model: whichever is most.
const PULL_BUDGET: usize = 1 << 22;
const ROWS_BETWEEN_TIES: u64 = 16;
/// Stands in for a curvature that no row has shown yet: the first rows are then fitted exactly.
const UNKNOWN_CURVATURE: f64 = 1e-30;
/// At ν = 1 the one-class loss would vanish, and leave nothing to measure steps and progress by.
const LEAST_QUANTILE: f64 = 1e-6;

pub struct ScaleFree {
    params: Params,
    /// `α₁` and `α₂`.
    l1: f64,
    l2: f64,
    has_dead_zone: bool,
    /// One-class training is quantile regression on a constant, with a ridge of this strength around the mean row.
    nu: f64,
}

impl ScaleFree {
    pub fn new(mut params: Params) -> Self {
        let (l1, l2) = params.penalty.shares();
        let nu = params.nu();
        if nu > 0.0 {
            params.loss = Loss::Quantile { quantile: f64::max(1.0 - nu, LEAST_QUANTILE) };
        }
        let (l1, l2) = (l1 * params.alpha, l2 * params.alpha);
        Self { l1, l2, has_dead_zone: l1 > 0.0 || params.positive, nu, params }
    }

    #[inline(always)]
    fn dead_zone<R: Real>(&self, horizon: R) -> DeadZone<R> {
        DeadZone::new(horizon * self.l1, self.params.positive)
    }

    /// `k` for a column.
    fn stiffness(&self, dial: &Dial, columns: &Columns, column: usize) -> f64 {
        // No ridge holds a rare column back under L1, and with its full step it would be all that rows move.
        let rarity = if self.l1 > 0.0 { columns.frequency(column).sqrt().recip() } else { 1.0 };
        f64::clamp(dial.curvature * dial.inertia * columns.moment(column) * rarity, FLOOR, FLOOR.recip())
    }

    /// Puts new stiffnesses in force for the columns of `span`.
    fn set_stiffness(&self, pace: &mut Pace, span: Span, stiffnesses: &[f64]) {
        let [stiffness, rates] = &mut pace.columns;
        for (column, &new) in span.columns().zip(stiffnesses) {
            (stiffness[column], rates[column]) = (new, (new + self.l2 * pace.dial.horizon).recip());
        }
    }

    fn intercept_rate(&self, dial: &Dial, columns: &Columns) -> f64 {
        f64::from(self.params.fit_intercept || ties_intercept(&self.params, columns))
            / (dial.curvature * dial.inertia * columns.mean_weight()).max(FLOOR)
    }

    fn effective_columns(&self, dial: &Dial, columns: &Columns) -> f64 {
        effective_columns(columns, dial.curvature, self.l1 + self.l2)
    }

    /// The gain in objective that counts as progress: a share `tol` of it. A classifier's loss has a natural
    /// unit too, and on many rows, where epochs are dear, the geometric mean of the two is used.
    fn threshold(&self, tol: f64, objective: f64, bank: &Bank, columns: &Columns) -> f64 {
        let losses = if matches!(self.params.loss, Loss::Softmax) { 1 } else { bank.models() };
        let dearness = f64::min(bank.pace.dial.search.rows as f64 / 10_000.0, 1.0);
        let unit = f64::from(self.params.task == Task::Classification)
            * losses as f64
            * columns.mean_weight()
            * dearness;
        // Shards approach their consensus slowly, so a small gain says less about what remains.
        let tol = if bank.pace.dial.search.shared { tol / 4.0 } else { tol };
        tol * objective.sqrt() * objective.max(unit).sqrt()
    }

    /// The objective during the last epoch; for one-class, about the mean row.
    fn objective(&self, bank: &mut Bank, columns: &Columns, rows: usize) -> f64 {
        let loss = bank.drain(|registers| &mut registers.loss) / rows as f64;
        let shared = Shared { pace: &bank.pace, columns };
        if self.nu == 0.0 {
            return loss + bank.total(|panel| sweep::penalties(self, panel, shared));
        }
        let (span, panel) = (columns.span(), &bank.panels[0]);
        let distance = |column| panel.planes[0][column] * bank.pace.columns[1][column] - columns.mean(column);
        loss + 0.5 * self.nu * span.columns().map(|column| distance(column).powi(2)).sum::<f64>()
    }
}

#[inline(always)]
fn is_anchored(panel: &Panel) -> bool {
    !panel.pulls.is_empty()
}

impl Rule for ScaleFree {
    #[inline(always)]
    fn params(&self) -> &Params {
        &self.params
    }

    fn planes(&self) -> usize {
        2
    }

    fn train(&self, panels: &mut [Panel], visit: Visit, scratch: &mut Scratch) -> Result<()> {
        scale_rows(&visit, scratch)?;
        let (shared, rows) = (visit.shared, visit.clock % ROWS_BETWEEN_TIES + visit.positions.len() as u64);
        visit_rows(self, panels, Visit { may_tile: visit.may_tile && !self.has_dead_zone, ..visit }, scratch);
        if rows >= ROWS_BETWEEN_TIES && ties_intercept(&self.params, shared.columns) {
            panels.iter_mut().for_each(|panel| self.tie_intercept(panel, shared));
        }
        Ok(())
    }

    fn export(&self, panel: &Panel, shared: Shared, span: Span, target: &mut Weights) {
        sweep::export(self, panel, shared, span, target);
    }

    fn import(&self, bank: &mut Bank, columns: &Columns, weights: &[Weights], clock: u64) {
        let horizon = clock as f64 + bank.pace.dial.head_start;
        bank.pace.dial.horizon = horizon;
        self.set_stiffness(&mut bank.pace, columns.span(), &columns.span().tabulate(|_| FLOOR));
        sweep::encode(bank, weights, FLOOR + self.l2 * horizon, self.l1 * horizon);
    }

    fn start_fit(&self, bank: &mut Bank, columns: &Columns, outlook: &Outlook) -> Result<()> {
        measure_curvature(bank);
        let (rows, cells) =
            (outlook.numbered_rows.unwrap_or(usize::MAX), bank.panels.iter().map(|p| p.grid.cells()).sum());
        let lanes: usize = bank.panels.iter().map(|panel| panel.grid.lanes()).sum();
        let affordable = outlook.numbered_rows.is_some() && rows * lanes <= PULL_BUDGET.max(rows).max(cells);
        // The perceptron's optimum is w = 0, so it must not reach it.
        let may_remember = affordable && !matches!(self.params.loss, Loss::Perceptron);
        let dial = &mut bank.pace.dial;
        dial.search = Search {
            rows: outlook.rows,
            may_remember,
            shared: outlook.shared,
            previous: f64::MAX,
            best: f64::MAX,
            ..Search::default()
        };

        if outlook.shared {
            // One-class scores are about the mean row's products with the rows, so their spread is the unit.
            let spread = || {
                columns
                    .span()
                    .columns()
                    .map(|column| columns.mean(column).powi(2) * columns.moment(column))
                    .sum::<f64>()
                    .sqrt()
            };
            if self.nu > 0.0 || dial.curvature == 0.0 {
                dial.curvature = if self.nu > 0.0 { f64::clamp(0.3 / spread(), 1e-100, 1e100) } else { 1.0 };
            }
            return self.start_anchored(bank, columns, rows);
        }
        // Only averaged steps can begin from given weights, or find out the curvature as they go.
        let cold = !outlook.warm && self.nu == 0.0 && dial.curvature > 0.0;
        let few_rows =
            || (outlook.rows as f64) < ROWS_PER_COLUMN_TO_AVERAGE * self.effective_columns(dial, columns);
        if may_remember && cold && (self.has_dead_zone || few_rows()) {
            return self.start_anchored(bank, columns, rows);
        }
        for panel in &mut bank.panels {
            panel.planes[2] = Buffer::zeros(panel.grid.cells())?;
        }
        Ok(())
    }

    fn stretch(&self, bank: &Bank, columns: &Columns) -> f64 {
        self.spring_energy(bank, columns)
    }

    fn round_length(&self, columns: &Columns, clock: u64, online: bool) -> Option<u64> {
        Some(averaged::round_length(columns, clock, online))
    }

    fn start_round(&self, bank: &mut Bank, columns: &Columns, round: &Round) {
        if !is_anchored(&bank.panels[0]) {
            measure_curvature(bank);
            if bank.pace.dial.curvature == 0.0 {
                let log_link = matches!(self.params.loss, Loss::Tweedie { .. });
                bank.pace.dial.curvature = if log_link { 1.0 } else { UNKNOWN_CURVATURE };
            }
            self.start_averaged_round(bank, columns, round);
        }
    }

    fn admit(&self, bank: &mut Bank, batch: &Batch, from: usize) -> usize {
        self.admit_rows(bank, batch, from)
    }

    fn end_epoch(&self, bank: &mut Bank, columns: &Columns, epoch: &EpochEnd) -> Result<Verdict> {
        let step_size = (bank.pace.dial.curvature * bank.pace.dial.inertia).recip();
        let objective = self.objective(bank, columns, epoch.rows);
        let threshold = epoch.tol.map(|tol| self.threshold(tol, objective, bank, columns));
        if is_anchored(&bank.panels[0]) {
            self.end_anchored_epoch(bank, columns, epoch, objective, threshold);
        } else {
            self.end_averaged_epoch(bank, columns, epoch, objective, threshold);
        }
        // The usual one-class objective differs from the one about the mean row by a constant.
        let offset =
            || 1.0 - 0.5 * columns.span().columns().map(|column| columns.mean(column).powi(2)).sum::<f64>();
        Ok(Verdict {
            objective: if self.nu > 0.0 { objective + self.nu * offset() } else { objective },
            step_size,
        })
    }

    fn next_epoch(&self, bank: &mut Bank, columns: &Columns, epoch: &EpochEnd) -> Result<()> {
        if is_anchored(&bank.panels[0]) {
            self.move_anchors(bank, columns);
        } else if bank.pace.dial.search.may_remember {
            self.start_anchored(bank, columns, epoch.numbered_rows)?;
        }
        Ok(())
    }
}
