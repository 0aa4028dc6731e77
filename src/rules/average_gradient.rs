//! SAG (Schmidt, Le Roux and Bach 2017) and SAGA (Defazio, Bach and Lacoste-Julien 2014).
//!
//! Both remember each row's pull `a = −s·L′` and follow the mean `ū` of `a·x`; SAGA also follows the change in
//! the visited row's. Three things fit them to raw data:
//!
//! - each column has its own step size `D`, on centred values;
//! - a pull changes by an implicit step, so a heavy row needs no smaller step for all;
//! - `ū` and the penalty act only on the row's columns, divided by how often each is stored.
//!
//! The planes are the weights, `ū`, and the weights an epoch ago. The pace holds `D / frequency` and `D`.

use super::preconditioner::{DeadZone, FLOOR, effective_columns, measure_curvature, scale_rows};
use super::step::{Addition, Iterate, Outcome, State, Step, Turn};
use super::sweep;
use super::visit::visit_rows;
use super::{EpochEnd, Outlook, Rule, Scratch, Shared, Verdict, Visit};
use crate::bank::{Bank, Panel, Registers};
use crate::data::Columns;
use crate::error::{Error, Result};
use crate::kernel::{Cursor, Kernel, Real, Span};
use crate::model::Weights;
use crate::{Params, Solver};

pub struct AverageGradient {
    params: Params,
    l1: f64,
    l2: f64,
}

impl AverageGradient {
    pub fn new(params: Params) -> Self {
        let (l1, l2) = params.penalty.shares();
        Self { l1: l1 * params.alpha, l2: l2 * params.alpha, params }
    }
}

impl Step for AverageGradient {
    const PULLS: bool = true;

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (panel, _): State<K>,
        _: Shared,
        _: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let weights = &*panel.planes[0];
        #[inline(always)]
        move |at| at.cell(weights)
    }

    #[inline(always)]
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        panel: &mut Panel,
        registers: &mut Registers<K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Addition<K::Lanes> {
        let (dial, request) = (&turn.shared.pace.dial, turn.pull(panel, outcome));
        let (pull, previous) = (self.params.loss.implicit_pull(request, outcome.loss), request.previous);
        pull.set_nth(&mut panel.pulls, turn.id());

        let to_mean = (pull - previous) * dial.horizon.recip();
        let direct = (pull - previous) * f64::from(self.params.solver == Solver::Saga);
        let [weights, means, _] = panel.planes.each_mut().map(|plane| &mut **plane);
        let (row, strides) = (turn.row(kernel), &*turn.shared.pace.columns[0]);
        let scaled = row.part(&turn.scratch.scaled);
        kernel.update(
            row.span,
            panel.grid.mask(),
            #[inline(always)]
            |at| {
                at.add(means, to_mean, at.entry(row.values));
                let (old, stride) = (at.cell(weights), at.column(strides));
                let moved = old.mul_add(-self.l2, at.cell(means)).mul_add(stride, old);
                let moved = at.entry(scaled).mul_add(at.model(direct), moved);
                at.set(weights, DeadZone::new(stride * self.l1, self.params.positive).excess(moved));
            },
        );
        registers.intercept_memory = registers.intercept_memory + to_mean;
        registers.intercept =
            (direct + registers.intercept_memory).mul_add(dial.intercept_rate, registers.intercept);
        [kernel.splat(0.0); 2]
    }
}

impl Rule for AverageGradient {
    #[inline(always)]
    fn params(&self) -> &Params {
        &self.params
    }

    fn planes(&self) -> usize {
        3
    }

    fn train(&self, panels: &mut [Panel], visit: Visit, scratch: &mut Scratch) -> Result<()> {
        scale_rows(&visit, scratch)?;
        visit_rows(self, panels, visit, scratch);
        Ok(())
    }

    fn export(&self, panel: &Panel, shared: Shared, span: Span, target: &mut Weights) {
        sweep::export(self, panel, shared, span, target);
    }

    fn import(&self, bank: &mut Bank, _: &Columns, weights: &[Weights], _: u64) {
        sweep::encode(bank, weights, 1.0, 0.0);
    }

    fn start_fit(&self, bank: &mut Bank, columns: &Columns, outlook: &Outlook) -> Result<()> {
        let solver = format_args!("solver=\"{}\"", self.params.solver);
        let rows = outlook
            .numbered_rows
            .ok_or_else(|| Error::conflict(solver, "a stream", "it remembers every row; use fit"))?;
        bank.panels.iter_mut().try_for_each(|panel| panel.remember_rows(rows))?;
        measure_curvature(bank);
        let dial = &mut bank.pace.dial;
        dial.curvature = if dial.curvature > 0.0 { dial.curvature } else { 1.0 };
        dial.horizon = outlook.rows as f64;
        // Steps may be as large as an inertia of `width` makes them, but many rows are served better by smaller ones.
        let width = effective_columns(columns, dial.curvature, self.params.alpha);
        dial.inertia = f64::max(0.5 * width, 0.2 * (width * dial.horizon).sqrt());
        let stiffness = dial.curvature * dial.inertia;
        dial.intercept_rate = f64::from(self.params.fit_intercept) / (stiffness * columns.mean_weight());
        let [strides, rates] = &mut bank.pace.columns;
        for column in columns.span().columns() {
            let frequency = columns.frequency(column);
            rates[column] = (stiffness * columns.moment(column) + self.l2 / frequency).max(FLOOR).recip();
            strides[column] = rates[column] / frequency;
        }
        Ok(())
    }

    /// An epoch is a strike if the scores have less far to go than `tol` of the error that remains.
    fn end_epoch(&self, bank: &mut Bank, columns: &Columns, epoch: &EpochEnd) -> Result<Verdict> {
        let loss = bank.drain(|registers| &mut registers.loss) / epoch.rows as f64;
        let shared = Shared { pace: &bank.pace, columns };
        let objective = loss + bank.total(|panel| sweep::penalties(self, panel, shared));
        let moved: f64 = bank.panels.iter_mut().map(|panel| sweep::drift(self, panel, shared)).sum();
        let dial = &mut bank.pace.dial;
        // The longer a fit has taken, the more moves of this size are still to come.
        let to_come = dial.curvature * moved * f64::max(epoch.number as f64 / 8.0, 1.0).powi(2);
        let still = epoch.tol.is_some_and(|tol| to_come <= tol * tol * objective);
        dial.search.strikes = if still { dial.search.strikes + 1 } else { 0 };
        let step_size = (dial.curvature * dial.inertia).recip();
        if dial.search.strikes >= self.params.n_iter_no_change {
            bank.stop();
        }
        Ok(Verdict { objective, step_size })
    }
}
