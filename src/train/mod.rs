//! Runs the rules over data: row order, rounds, epochs, threads, and undoing a batch that fails.

mod calibration;
mod epochs;
mod inspection;
mod order;
mod pass;
mod source;
mod undo;

use std::sync::Arc;

pub(crate) use epochs::Plan;
pub(crate) use order::{Generator, Order, below, hold_out, seeded, shuffle};
pub(crate) use pass::Pass;
pub(crate) use source::{InMemory, Source, Visitor};
pub(crate) use undo::Undo;

use crate::bank::{Bank, Panel};
use crate::data::{Centres, Columns, Examples, Outputs, Rows};
use crate::error::Result;
use crate::kernel::{Grid, LANES, Layout, Shape, Span, reserve};
use crate::model::{Model, Weights};
use crate::rules::{self, Rule, Shared};
use crate::{Params, Schedule};

/// A bank with the rule that trains it.
pub struct Unit {
    pub rule: Arc<dyn Rule>,
    pub bank: Bank,
}

/// All that training remembers from one row to the next.
#[derive(Default)]
pub struct Trainer {
    pub units: Vec<Unit>,
    pub columns: Columns,
    /// The number of steps that the schedule has counted.
    pub clock: u64,
    pub round_end: u64,
}

impl Trainer {
    pub fn new(columns: Columns) -> Self {
        Self { columns, ..Self::default() }
    }

    /// Adds models that start at zero. Each single model is a bank of its own, since outputs differ in units.
    pub fn add_models(
        &mut self,
        params: &Params,
        schedule: Schedule,
        outputs: Outputs,
        shape: Shape,
    ) -> Result<()> {
        let grids: Vec<Grid> = shape.grids().collect();
        let per_bank = if shape.layout == Layout::Single { 1 } else { grids.len() };
        grids.chunks(per_bank).try_for_each(|grids| self.add_bank(params, schedule, outputs, grids))
    }

    pub fn add_bank(
        &mut self,
        params: &Params,
        schedule: Schedule,
        outputs: Outputs,
        grids: &[Grid],
    ) -> Result<()> {
        let rule = rules::choose(params, schedule);
        let cells = grids.iter().map(|grid| grid.cells() as u128).sum::<u128>() * rule.planes() as u128;
        if cells > 1 << 24 {
            reserve(cells)?;
        }
        let panels =
            grids.iter().map(|&grid| Panel::new(grid, rule.planes(), |model| model % outputs.models()));
        let bank = Bank::new(panels.collect::<Result<_>>()?, self.columns.is_kept())?;
        self.units.push(Unit { rule, bank });
        Ok(())
    }

    pub fn is_live(&self) -> bool {
        self.units.iter().any(|unit| unit.bank.is_live())
    }

    pub fn panels(&self) -> impl Iterator<Item = &Panel> {
        self.units.iter().flat_map(|unit| &unit.bank.panels)
    }

    pub fn panels_mut(&mut self) -> impl Iterator<Item = &mut Panel> {
        self.units.iter_mut().flat_map(|unit| &mut unit.bank.panels)
    }

    /// Sets the centres from the first of `rows`, unless earlier rows have set them.
    pub fn first_look(&mut self, examples: Examples, rows: Rows) -> Result<()> {
        if !self.columns.is_kept() || self.columns.tally.rows > 0 {
            return Ok(());
        }
        examples.data.x.for_each_block(rows.take(1), Centres::default(), false, |block| {
            self.columns.centre_on(block);
            Ok(())
        })
    }

    /// Makes new banks start from `model`, which counts as `head_start` rows beyond the clock.
    pub fn start_from(&mut self, model: &Model, head_start: f64) -> Result<()> {
        if self.columns.is_kept() && !self.columns.tally.dense {
            for weights in &model.panels {
                let cell = |lane, column| weights.values[weights.grid.cell(lane, column)];
                let used = |&column: &usize| (0..weights.grid.models).any(|lane| cell(lane, column) != 0.0);
                (0..model.shape.width).filter(used).for_each(|column| self.columns.include(column));
            }
        }
        let mut rest = &model.panels[..];
        for Unit { rule, bank } in &mut self.units {
            let weights = rest.split_off(..bank.panels.len()).unwrap_or_default();
            for (panel, weights) in bank.panels.iter_mut().zip(weights) {
                panel.registers.intercept = weights.scores_at(self.columns.centres(), 1.0);
            }
            bank.pace.dial.head_start = head_start;
            match self.columns.centres().rotation {
                None => rule.import(bank, &self.columns, weights, self.clock),
                Some(rotation) => {
                    let mut turned = weights.iter().map(Weights::try_clone).collect::<Result<Vec<_>>>()?;
                    turned.iter_mut().for_each(|weights| weights.turn(rotation, false));
                    rule.import(bank, &self.columns, &turned, self.clock);
                }
            }
        }
        Ok(())
    }

    /// Makes the starting weights the mean of `steps` steps, so that new rows only refine it.
    pub fn count_as_average(&mut self, steps: f64) {
        for Unit { bank, .. } in &mut self.units {
            let (weight, horizon) = (steps * steps / 2.0, bank.pace.dial.horizon);
            for Panel { registers, .. } in &mut bank.panels {
                (registers.averaged, registers.scale_sum) = ([weight; LANES], [weight * horizon; LANES]);
                registers.intercept_sum = registers.intercept.map(|intercept| weight * intercept);
            }
        }
    }

    /// Brings `model` up to date: all of it, or its intercepts and the weights of `only` these columns.
    pub fn export(&self, only: Option<Span>, model: &mut Model) {
        let (centres, mut targets) = (self.columns.centres(), model.panels.iter_mut());
        for Unit { rule, bank } in &self.units {
            let shared = Shared { pace: &bank.pace, columns: &self.columns };
            for (panel, target) in bank.panels.iter().zip(&mut targets) {
                rule.export(panel, shared, only.unwrap_or(self.columns.span()), target);
                if only.is_some() && !centres.columns.is_empty() {
                    rule.export(panel, shared, Span::listed(self.columns.width, centres.columns), target);
                }
                if let Some(rotation) = centres.rotation {
                    target.turn(rotation, true);
                }
                target.intercepts = target.scores_at(centres, -1.0);
                if rules::ties_intercept(rule.params(), &self.columns) {
                    target.absorb_intercepts(&self.columns);
                }
            }
        }
    }

    pub fn to_model(&self, shape: Shape) -> Result<Model> {
        let mut model = Model::zeros(shape)?;
        self.export(None, &mut model);
        Ok(model)
    }
}
