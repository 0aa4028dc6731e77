//! The epochs of a fit.

use std::ops::ControlFlow;

use super::{Generator, Order, Pass, Source, Trainer, Unit};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::rules::{EpochEnd, Outlook, Verdict};
use crate::{Monitor, Params, Solver};

/// The rows from which the units of y are taken.
const CALIBRATION_ROWS: usize = 256;

/// What a fit needs besides its rows.
pub struct Plan<'a> {
    pub params: &'a Params,
    pub start: Option<&'a Model>,
    pub generator: &'a mut Generator,
    pub monitor: &'a mut dyn Monitor,
}

/// Sees the trainer after each epoch, and may end the fit.
pub type Referee<'a> = &'a mut dyn FnMut(&mut Trainer, Verdict, &mut dyn Monitor) -> Result<ControlFlow<()>>;

impl Trainer {
    /// Trains new banks until all have stopped. Returns false if `max_iter` came first.
    pub fn fit(&mut self, source: &mut dyn Source, plan: Plan, referee: Referee) -> Result<bool> {
        let Plan { params, start, generator, monitor } = plan;
        self.prepare(source, params, start, monitor)?;
        let (rows, numbered_rows) = (source.rows(), source.numbered_rows().unwrap_or(0));
        for number in 1..=params.max_iter {
            let order = match params.solver {
                // SAG and SAGA are unstable in a fixed order, and SAG even if each row comes once an epoch.
                Solver::Sag => Order::Drawn(generator),
                Solver::Sgd if !params.shuffle => Order::AsGiven,
                Solver::Sgd | Solver::Saga => Order::Shuffled(generator),
            };
            let mut pass = Pass { online: false, threads: params.n_jobs, monitor };
            source.pass(order, &mut |examples, rows| self.run(examples, rows, &mut pass))?;

            let tol = params.tol.filter(|_| !params.early_stopping);
            let epoch = EpochEnd { number, rows, numbered_rows, clock: self.clock, tol };
            let verdict = self.end_epoch(&epoch)?;
            if referee(self, verdict, monitor)?.is_break() || !self.is_live() {
                return Ok(true);
            }
            if number < params.max_iter {
                self.next_epoch(&epoch)?;
            }
        }
        Ok(false)
    }

    pub fn end_epoch(&mut self, epoch: &EpochEnd) -> Result<Verdict> {
        let mut total = Verdict { objective: 0.0, step_size: 0.0 };
        for Unit { rule, bank } in &mut self.units {
            if bank.is_live() {
                let verdict = rule.end_epoch(bank, &self.columns, epoch)?;
                (bank.objective, total.step_size) =
                    (verdict.objective, total.step_size.max(verdict.step_size));
            }
            total.objective += bank.objective;
        }
        if total.objective.is_finite()
            && self.panels().all(|panel| panel.registers.intercept.iter().all(|b| b.is_finite()))
        {
            return Ok(total);
        }
        Err(Error::Diverged { symptom: format!("the weights overflowed in epoch {}", epoch.number) })
    }

    pub fn next_epoch(&mut self, epoch: &EpochEnd) -> Result<()> {
        let mut live = self.units.iter_mut().filter(|unit| unit.bank.is_live());
        live.try_for_each(|Unit { rule, bank }| rule.next_epoch(bank, &self.columns, epoch))
    }

    fn prepare(
        &mut self,
        source: &mut dyn Source,
        params: &Params,
        start: Option<&Model>,
        monitor: &mut dyn Monitor,
    ) -> Result<()> {
        if self.columns.is_kept() && self.columns.tally.rows == 0 {
            source.pass(Order::AsGiven, &mut |examples, rows| self.survey(examples, rows, monitor))?;
            self.columns.sort_seen();
            self.columns.recentre();
            self.inspect(source, params)?;
        }
        if let Some(model) = start {
            self.start_from(model, source.rows() as f64)?;
        }
        if self.columns.is_kept() {
            let rows = if params.loss.has_own_units() || params.task == crate::Task::Regression {
                CALIBRATION_ROWS
            } else {
                1
            };
            source.sample(rows, &mut |examples, rows| {
                self.calibrate(params, examples, rows, start.is_none())
            })?;
        }
        let outlook = Outlook {
            rows: source.rows(),
            numbered_rows: source.numbered_rows(),
            warm: start.is_some(),
            shared: false,
        };
        self.units
            .iter_mut()
            .try_for_each(|Unit { rule, bank }| rule.start_fit(bank, &self.columns, &outlook))
    }
}
