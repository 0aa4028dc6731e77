//! The default solver of a stream: regularized dual averaging (Xiao 2010) with implicit steps, and a step size
//! for each column. It needs neither scaled data nor tuning, and forgets each row.
//!
//! `z` is the sum of the rows' pulls `a·x` on centred values, and a weight is read off it:
//!
//! ```text
//! w = shrink(z, α₁·T) / (k + α₂·T)        k = h·ρ·m
//! ```
//!
//! where `m` is the column's second moment, `h` the loss's curvature, `ρ` the inertia and `T` the number of
//! rows. The penalty thus costs nothing for each step, and leaves exact zeros. The model is the mean of the
//! iterates, weighted by `t`.
//!
//! All but `z` is fixed within a round. Rounds end at fixed row counts, so the size of the batches doesn't
//! matter, and they grow geometrically, so their passes over the model add a constant cost to each row.

mod rounds;
mod step;
mod targets;

use rounds::Round;
use step::DualAveraging;
use targets::TargetSample;

use super::epoch::take_steps;
use super::implicit::{FLOOR, Metric};
use super::one_vs_all::OneVsAll;
use super::step::{Pulls, Scratch, Step, Visit};
use super::{Epoch, Online, Report, Solver, Start};
use crate::data::{Batch, Centres, Examples, Pass, Rows, Statistics};
use crate::error::Result;
use crate::kernel::{LANES, Plane, Span, state};
use crate::model::Weights;
use crate::params::Setup;
use crate::problem::{Loss, PenaltyScale, Rescaling, Scales};

/// A round has this share of the rows before it, or rows that cost as much as this many passes over the model.
const ROUND_SHARE: f64 = 1.0 / 6.0;
const PASSES_IN_A_ROUND: f64 = 8.0;
const SHORTEST_ROUND: f64 = 16.0;
/// Weights that come without a past count as this many rows, so that the first few don't undo them.
const ROWS_BEHIND_GIVEN_WEIGHTS: f64 = 1000.0;
/// They stand for this many steps of the average: about as many as the column statistics need to settle.
const STEPS_IN_GIVEN_AVERAGE: f64 = 200.0;

pub struct ScaleFree {
    models: OneVsAll<DualAveraging>,
    statistics: Statistics,
    /// The number of rows at which this round ends.
    round_end: f64,
    /// 1 if the scale of the targets came with the starting weights.
    inherits_scale: f64,
    rescaling: Rescaling,
    penalty_scale: PenaltyScale,
    nu: f64,
}

state!(ScaleFree { models, statistics, round_end, inherits_scale });

impl ScaleFree {
    pub fn new(setup: &Setup, start: Start) -> Result<Self> {
        let (params, width, rescaling) = (&setup.params, setup.shape.width, setup.rescaling());
        let mut statistics =
            start.statistics.map_or_else(|| Statistics::empty(width), Statistics::try_clone)?;
        if !params.fit_intercept {
            statistics.recentre(false);
        }
        let bank = |model: usize| {
            let (target_scale, weight_scale) =
                (start.target_scales.get(model).map_or(1.0, |&scale| scale), statistics.mean_weight());
            let objective = rescaling.in_units(target_scale, weight_scale);
            Ok(DualAveraging {
                metric: Metric::new(width, &rescaling.given, params.positive)?,
                stiffness: Plane::by_column(width)?,
                targets: TargetSample::new(rescaling.scales_targets())?,
                wary: params.nu() == 0.0 && objective.loss.flattens_out(),
                objective,
                target_scale,
                weight_scale,
                curvature: 0.0,
                inertia: 0.0,
                horizon: 0.0,
                head_start: 0.0,
            })
        };
        let mut solver = Self {
            models: OneVsAll::new(setup.shape, bank, DualAveraging::panel)?,
            statistics,
            round_end: 0.0,
            inherits_scale: f64::from(!start.target_scales.is_empty()),
            rescaling,
            penalty_scale: params.penalty_scale.clone(),
            nu: params.nu(),
        };
        if let Some((examples, rows)) = start.first_rows {
            solver.meet(examples, rows, start.weights)?;
        }
        if let Some(weights) = start.weights {
            solver.import(weights, &start);
        }
        Ok(solver)
    }

    /// Takes the centres, the first intercepts and the loss's curvature from the first row.
    fn meet(&mut self, examples: Examples, rows: Rows, given: Option<&Weights>) -> Result<()> {
        let (mut batch, &Rescaling { intercept, regression, .. }) = (Batch::default(), &self.rescaling);
        batch.stage(examples, rows, 1, Centres::default())?;
        if intercept && self.clock() == 0.0 {
            self.statistics.centre_on(&batch.block);
        }
        let mut scores = vec![0.0; given.map_or(0, |weights| weights.shape.models) + LANES];
        let given_scores = given
            .filter(|_| regression)
            .map(|weights| &*weights.score_block(&batch.block, &mut scores))
            .unwrap_or_default();
        for bank in self.models.banks.iter_mut().filter(|_| self.nu == 0.0) {
            let model = bank.first_model();
            let (y, loss) = (batch.target(0, model), bank.step.loss());
            let score = match loss {
                _ if !(regression && intercept) => 0.0,
                Loss::Tweedie { .. } => {
                    if y > 0.0 {
                        y.ln()
                    } else {
                        0.0
                    }
                }
                _ => y,
            };
            let scalars = &mut bank.panels[0].scalars;
            scalars.intercept = [score; LANES];
            // With no error to go by, the first rows would be fitted exactly, whatever weights came before them.
            let error = match given_scores.get(model) {
                Some(given) if score == y => (given - y).abs() + 2.0 * loss.epsilon().unwrap_or(0.0),
                _ => 0.0,
            };
            (scalars.curvature_sum[0], scalars.curvature_basis[0]) =
                loss.curvature(y, loss.evaluate(y, score + error));
        }
        Ok(())
    }

    fn import(&mut self, weights: &Weights, start: &Start) {
        if !self.statistics.is_dense() {
            let used = (0..weights.shape.width).filter(|&column| weights.uses(column));
            used.for_each(|column| self.statistics.moments.include(column));
        }
        let clock = self.clock();
        let mut rest = &weights.panels[..];
        for bank in &mut self.models.banks {
            bank.step.head_start =
                if clock > 0.0 { 0.0 } else { ROWS_BEHIND_GIVEN_WEIGHTS.max(start.steps as f64) };
            bank.import(rest.split_off(..bank.panels.len()).unwrap_or_default(), &self.statistics, clock);
            // Weights assigned in mid-stream are meant to move on, as in federated rounds.
            if start.trained || clock == 0.0 {
                bank.count_as_average(if clock == 0.0 { STEPS_IN_GIVEN_AVERAGE } else { clock });
            }
        }
    }

    /// The number of rows so far.
    fn clock(&self) -> f64 {
        self.statistics.moments.rows
    }

    fn start_round(&mut self) {
        let (start, columns) = (self.clock(), self.statistics.span().columns().len() as f64);
        let worth_a_pass =
            f64::max(PASSES_IN_A_ROUND * columns / self.statistics.row_length(), SHORTEST_ROUND);
        self.round_end = start + f64::max(ROUND_SHARE * start, worth_a_pass.min(start)).floor().max(1.0);
        let shifts = self.statistics.recentre(self.rescaling.intercept);
        let round = Round {
            start,
            end: self.round_end,
            statistics: &self.statistics,
            shifts: &shifts,
            units: &self.rescaling.column_units(&self.penalty_scale, &self.statistics),
            rescaling: &self.rescaling,
            inherits_scale: self.inherits_scale != 0.0,
            nu: self.nu,
        };
        self.models.banks.iter_mut().for_each(|bank| bank.start_round(&round));
    }

    /// Visits the first `count` of `rows`, on one thread, since any of them may change the step sizes.
    fn visit(&mut self, examples: Examples, rows: Rows, count: usize) -> Result<()> {
        let (batch, scratch, mut done) = (&mut Batch::default(), &mut Scratch::default(), 0);
        let no_pulls = &mut Pulls { values: &mut [], rows: 0, first_model: 0 };
        while done < count {
            let (clock, Statistics { centring, moments }) = (self.clock() as u64, &mut self.statistics);
            batch.stage(examples, rows.skip(done), count - done, centring.centres())?;
            moments.observe(batch, centring.centres(), self.models.banks[0].step.wary);
            for bank in self.models.banks.iter_mut().filter(|bank| bank.is_live()) {
                bank.step.targets.observe(batch, bank.panels[0].grid.first);
                let mut from = 0;
                while from < batch.block.len() {
                    let positions = from..bank.admit(batch, from, &self.penalty_scale);
                    from = positions.end;
                    take_steps(
                        &bank.step,
                        &mut bank.panels,
                        no_pulls,
                        Visit { batch, positions, clock, may_tile: false },
                        scratch,
                    )?;
                }
            }
            done += batch.block.len();
        }
        Ok(())
    }
}

impl Solver for ScaleFree {
    fn epoch(&mut self, epoch: &mut Epoch) -> Result<Report> {
        epoch.each_chunk(|chunk, pass| self.learn(chunk.examples, chunk.rows, pass))?;
        let (rows, span, step) = (epoch.source.rows(), self.statistics.span(), &self.models.banks[0].step);
        let step_size = (step.curvature * step.inertia).recip();
        Ok(Report {
            models: self.models.banks.iter_mut().flat_map(|bank| bank.take_progress(rows, span)).collect(),
            step_size,
        })
    }

    fn export(&self, only: Option<Span>, target: &mut Weights) {
        self.models.export(self.statistics.span(), only, self.statistics.centres(), target);
    }
}

impl Online for ScaleFree {
    fn name(&self) -> &'static str {
        "scale_free"
    }

    fn learn(&mut self, examples: Examples, mut rows: Rows, pass: &mut Pass) -> Result<()> {
        let work = self.models.work_per_row(&examples.data.x) + self.statistics.centres().columns.len();
        while !rows.is_empty() {
            if self.clock() >= self.round_end {
                self.start_round();
            }
            let count = rows.len().min((self.round_end - self.clock()).max(1.0) as usize);
            pass.in_slices(count, work, |start, length, _| self.visit(examples, rows.skip(start), length))?;
            rows = rows.skip(count);
        }
        Ok(())
    }

    fn other_columns(&self, rows: usize) -> Option<&[u32]> {
        let seen = self.statistics.span().listed?;
        Some(if self.clock() + rows as f64 > self.round_end {
            seen
        } else {
            self.statistics.centres().columns
        })
    }

    /// The weights are decoded with the objective, so under another they would be other weights.
    fn retune(&mut self, old: &Setup, new: &Setup) -> bool {
        let objective = |Setup { params, .. }: &Setup| {
            let penalty =
                (params.penalty.shares(), params.alpha, params.default_alpha, params.penalty_scale.clone());
            let loss = (format!("{:?}", params.loss), params.relative_epsilon);
            (params.schedule(), params.solver, loss, penalty, params.positive, params.fit_intercept)
        };
        objective(old) == objective(new)
    }

    fn stop(&mut self, model: usize) {
        self.models.stop(model);
    }

    fn reopen(&mut self, _: u64) {
        self.models.revive();
    }

    fn rebuild(&mut self) {
        self.statistics.rebuild();
        for step in self.models.banks.iter_mut().map(|bank| &mut bank.step) {
            step.objective = self.rescaling.in_units(step.target_scale, step.weight_scale);
        }
    }

    fn statistics(&self) -> Option<&Statistics> {
        Some(&self.statistics)
    }

    fn scales(&self) -> Scales {
        let steps = || self.models.banks.iter().map(|bank| &bank.step);
        let first = &self.models.banks[0].step;
        let sized = self.statistics.span().columns().filter(|&column| first.stiffness[column] > FLOOR);
        let targets = steps().filter(|_| self.rescaling.scales_targets()).map(|step| step.target_scale);
        Scales::new(sized.map(|column| (column, first.metric.units[column])), targets.collect())
    }
}
