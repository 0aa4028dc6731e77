//! What makes a solver of a rule that steps against the gradient where it stands, with no statistics.

use super::one_vs_all::OneVsAll;
use super::step::{Iterate, Panel, Step};
use super::{Epoch, Online, Patience, Report, Solver, Start};
use crate::data::{Centres, Chunk, Examples, Pass, Rows};
use crate::error::Result;
use crate::kernel::{Grid, Scalars, Span, state};
use crate::model::{PanelWeights, Weights};
use crate::params::{CheckedParams, Schedule, Setup};
use crate::problem::Penalty;

/// In a stream, `adaptive` judges progress over at least this many rows, and a third of those so far.
const SHORTEST_WINDOW: f64 = 1000.0;

pub trait Rule: Step {
    const NAME: &str;

    fn new(setup: &Setup) -> Self;
    fn params(&self) -> &CheckedParams;
    /// A panel at zero.
    fn panel(&self, grid: Grid) -> Result<Panel<Self>>;
    /// Makes a new panel start from `weights`, after `clock` steps.
    fn import(&self, panel: &mut Panel<Self>, weights: &PanelWeights, clock: u64);

    /// The largest step size of a panel after `clock` steps.
    fn step_size(&self, _panel: &Panel<Self>, _clock: u64) -> f64 {
        self.params().eta()
    }

    /// Whether the state of `old`, whose penalty is of the same kind, means the same here.
    fn can_follow(&self, _old: &Self) -> bool {
        true
    }

    /// Whether the next `rows` steps might change columns that the rows don't store.
    fn may_touch_all(&self, _panel: &Panel<Self>, _clock: u64, _rows: usize) -> bool {
        false
    }

    fn slow_down(&self, _panel: &mut Panel<Self>, _lane: usize) -> bool {
        false
    }

    /// Undoes [`Self::slow_down`].
    fn speed_up(&self, _panel: &mut Panel<Self>) {}
}

pub struct Explicit<R: Rule> {
    models: OneVsAll<R>,
    /// The number of steps so far.
    clock: f64,
    /// In an `adaptive` stream a window of rows stands in for an epoch: where it ends, its length, and each
    /// model's record.
    window_end: f64,
    window_rows: f64,
    patience: Vec<Patience>,
}

state!(Explicit<R> where R: Rule { models, clock, window_end, window_rows, patience });

impl<R: Rule> Explicit<R> {
    pub fn new(setup: &Setup, start: Start) -> Result<Self> {
        let mut models = OneVsAll::new(setup.shape, |_| Ok(R::new(setup)), R::panel)?;
        for ((rule, panel), weights) in
            models.panels_mut().zip(start.weights.map_or(&[][..], |all| &all.panels))
        {
            rule.import(panel, weights, start.steps);
        }
        let windowed = if setup.params.schedule() == Schedule::Adaptive { setup.shape.models } else { 0 };
        let patience = vec![Patience::default(); windowed];
        Ok(Self { models, clock: start.steps as f64, window_end: 0.0, window_rows: 0.0, patience })
    }

    fn train(&mut self, chunk: Chunk, may_tile: bool, pass: &mut Pass) -> Result<()> {
        let rows = chunk.rows.len();
        self.models.train(chunk, Centres::default(), self.clock as u64, may_tile, pass)?;
        self.clock += rows as f64;
        Ok(())
    }

    /// Judges the last window by its loss alone: the penalty would cost a pass over the model.
    fn start_window(&mut self) {
        let rows = std::mem::replace(&mut self.window_rows, SHORTEST_WINDOW.max((self.clock / 3.0).floor()));
        self.window_end = self.clock + self.window_rows;
        for (model, patience) in self.patience.iter_mut().enumerate() {
            let (rule, panel, lane) = self.models.find(model);
            let loss = std::mem::take(&mut panel.losses[lane]);
            if rows > 0.0 && patience.runs_out(loss / rows, rule.params()) {
                rule.slow_down(panel, lane);
            }
        }
    }

    fn all_columns(&self) -> Span<'static> {
        Span::all(self.models.banks[0].panels[0].grid.width)
    }
}

impl<R: Rule> Solver for Explicit<R> {
    fn epoch(&mut self, rows: &mut Epoch) -> Result<Report> {
        rows.each_chunk(|chunk, pass| self.train(chunk, true, pass))?;
        let (span, mut report) = (self.all_columns(), Report { models: Vec::new(), step_size: 0.0 });
        for bank in &mut self.models.banks {
            let mut models = bank.take_progress(rows.source.rows(), span);
            let (rule, params) = (&bank.step, bank.step.params());
            // The passive-aggressive rules are judged by their loss alone. One-class has the term ν·b.
            let counts = f64::from(!matches!(params.schedule(), Schedule::Pa1 | Schedule::Pa2));
            let intercept = R::intercept::<f64>(&bank.panels[0].scalars.hold(0.0), Iterate::Latest);
            models
                .iter_mut()
                .for_each(|model| model.penalty = model.penalty * counts + params.nu() * (intercept + 1.0));
            report.models.extend(models);
            let sizes = bank.panels.iter().map(|panel| rule.step_size(panel, self.clock as u64));
            report.step_size = sizes.fold(report.step_size, f64::max);
        }
        Ok(report)
    }

    fn export(&self, only: Option<Span>, target: &mut Weights) {
        self.models.export(self.all_columns(), only, Centres::default(), target);
    }
}

impl<R: Rule> Online for Explicit<R> {
    fn name(&self) -> &'static str {
        R::NAME
    }

    fn learn(&mut self, examples: Examples, mut rows: Rows, pass: &mut Pass) -> Result<()> {
        while !rows.is_empty() {
            if !self.patience.is_empty() && self.clock >= self.window_end {
                self.start_window();
            }
            let count = if self.patience.is_empty() {
                rows.len()
            } else {
                (self.window_end - self.clock).max(1.0) as usize
            };
            self.train(Chunk { examples, rows: rows.take(count), duals: &mut [] }, false, pass)?;
            rows = rows.skip(count);
        }
        Ok(())
    }

    fn other_columns(&self, rows: usize) -> Option<[&[u32]; 2]> {
        let rule = &self.models.banks[0].step;
        (!self.models.panels().any(|panel| rule.may_touch_all(panel, self.clock as u64, rows)))
            .then_some([&[]; 2])
    }

    fn retune(&mut self, old: &Setup, new: &Setup) -> bool {
        let kind = |Setup { params, .. }: &Setup| {
            let penalty = (params.penalty.shares(), matches!(params.penalty, Penalty::Custom(_)));
            (
                params.schedule(),
                penalty,
                params.strength() > 0.0,
                params.positive,
                params.average,
                params.solver,
            )
        };
        let follows = kind(old) == kind(new) && R::new(new).can_follow(&self.models.banks[0].step);
        self.models.banks.iter_mut().filter(|_| follows).for_each(|bank| bank.step = R::new(new));
        follows
    }

    fn stop(&mut self, model: usize) {
        self.models.stop(model);
    }

    fn slow_down(&mut self, model: usize) -> bool {
        let (rule, panel, lane) = self.models.find(model);
        rule.slow_down(panel, lane)
    }

    fn reopen(&mut self, steps: u64) {
        self.clock = steps as f64;
        self.models.revive();
        self.models.panels_mut().for_each(|(rule, panel)| rule.speed_up(panel));
    }
}
