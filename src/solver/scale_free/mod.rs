//! The default solver of a stream. It needs neither scaled data nor tuning, and follows data that drifts.
//!
//! Each model has two sets of weights. The *latest* take an implicit step on each row, with a clock and a unit for
//! each column ([`pace`]), and so follow a change quickly. The *steady* ones have less noise: they are the mean of
//! the latest or, for the columns of the [`head`], the optimum of the rows so far. Their [`contest`] on each new row
//! decides the blend that predicts, and how much both remember.
//!
//! Whatever needs a pass over the model happens at the end of a round. Only the rows decide where rounds end, so the size
//! of the batches doesn't matter, and they are long enough to add only a constant cost to each row.

mod choice;
mod columns;
mod contest;
mod descent;
mod head;
mod pace;
mod planes;
mod refit;
mod step;
mod targets;
mod terms;
mod tracker;
mod window;

use columns::Columns;
use head::Head;
use step::{Shares, Turn};
use targets::TargetSample;
use tracker::Tracker;

use super::{Epoch, Online, Progress, Report, Solver, Start};
use crate::data::{Batch, Centres, Examples, Moments, Pass, Rows, Statistics};
use crate::error::Result;
use crate::kernel::{LANES, Lanes, Real, Shape, Span, Walker, state, with_kernel};
use crate::model::Weights;
use crate::params::Setup;
use crate::problem::{Loss, Rescaling, Scales};

/// A round has this share of the rows that are remembered, within limits that are multiples of the rows which cost as much
/// as a pass over the model.
const ROUND_SHARE: f64 = 1.0 / 6.0;
const SHORTEST_AND_LONGEST_ROUND: (f64, f64) = (16.0, 512.0);
/// Weights that come without a past count as this many rows for each of them, within these limits. New rows then
/// have little noise by the time that they take over.
const ROWS_PER_GIVEN_WEIGHT: f64 = 200.0;
const LEAST_AND_MOST_GIVEN_ROWS: (f64, f64) = (1e3, 1e5);

pub struct ScaleFree {
    trackers: Vec<Tracker>,
    columns: Columns,
    head: Option<Head>,
    /// For each output, where y is rescaled.
    targets: Vec<TargetSample>,
    /// The rows that it has seen: so far, and when this round began and will end.
    rows: f64,
    round_start: f64,
    round_end: f64,
    /// The rows at which a head that isn't whole is next refitted.
    refit_due: f64,
    /// The weighted sum of the losses that rows had just before they were learned from, and their weight.
    progressive_loss: f64,
    progressive_weight: f64,
    /// 1 if the scale of the targets came with the starting weights.
    inherits_scale: f64,
    /// Each tracker's share of `progressive_loss` in this epoch.
    epoch_losses: Vec<Lanes>,
    rescaling: Rescaling,
    shape: Shape,
}

state!(ScaleFree {
    trackers,
    columns,
    head,
    refit_due,
    targets,
    rows,
    round_start,
    round_end,
    progressive_loss,
    progressive_weight,
    inherits_scale
});

impl ScaleFree {
    pub fn new(setup: &Setup, start: Start) -> Result<Self> {
        let (shape, rescaling) = (setup.shape, setup.rescaling());
        shape.check_memory(4)?;
        let columns = Columns::new(setup, start.statistics, rows_behind(&start))?;
        let scales = |model| {
            (start.target_scales.get(model).map_or(1.0, |&scale| scale), columns.statistics.mean_weight())
        };
        let trackers = shape
            .grids()
            .map(|grid| Tracker::new(setup, grid, scales(grid.first)))
            .collect::<Result<Vec<_>>>()?;
        let outputs = if rescaling.scales_targets() { shape.models } else { 0 };
        let mut solver = Self {
            epoch_losses: vec![[0.0; LANES]; trackers.len()],
            trackers,
            columns,
            head: if start.steps_only { None } else { Head::new(setup)? },
            targets: (0..outputs).map(|_| TargetSample::new()).collect::<Result<_>>()?,
            rows: 0.0,
            round_start: 0.0,
            round_end: 1.0,
            refit_due: f64::MAX,
            progressive_loss: start.progressive.0,
            progressive_weight: start.progressive.1,
            inherits_scale: f64::from(!start.target_scales.is_empty()),
            rescaling,
            shape,
        };
        if let Some((examples, rows)) =
            start.first_rows.filter(|_| solver.rescaling.intercept && solver.columns.age == 0.0)
        {
            let mut batch = Batch::default();
            batch.stage(examples, rows, 1, Centres::default())?;
            solver.columns.statistics.centre_on(&batch.block);
        }
        start.weights.into_iter().for_each(|weights| solver.import(weights));
        Ok(solver)
    }

    fn import(&mut self, weights: &Weights) {
        let columns = &mut self.columns;
        if !columns.statistics.is_dense() {
            let used = (0..weights.shape.width).filter(|&column| weights.uses(column));
            used.for_each(|column| columns.statistics.moments.include(column));
        }
        if columns.age > 0.0 {
            columns.refresh(&self.rescaling);
        }
        columns.resume();
        self.trackers
            .iter_mut()
            .zip(&weights.panels)
            .for_each(|(tracker, panel)| tracker.import(panel, columns));
        self.head.iter_mut().for_each(|head| head.import(&mut self.trackers, columns.clock));
    }

    /// The root mean square of the rows' weights.
    fn typical_weight(&self) -> f64 {
        let Moments { rows, squared_weight, .. } = self.columns.statistics.moments;
        (squared_weight / rows).sqrt()
    }

    /// Visits a few of `rows`, but none beyond the end of the round. Returns how many.
    fn visit<'a>(
        &mut self,
        batch: &mut Batch<'a>,
        examples: Examples<'a>,
        rows: Rows<'a>,
        most: usize,
    ) -> Result<usize> {
        let (first, most) = (self.rows, most.min((self.round_end - self.rows).max(1.0) as usize));
        batch.stage(examples, rows, most, self.columns.statistics.centres())?;
        self.columns.latest.make_room(batch.block.stored())?;
        with_kernel!(formulas on rows: self.shape.layout, batch.block.is_sparse(), kernel => { for position in 0..batch.block.len() {
            self.step(kernel, batch, position)?;
            if self.rows >= self.round_end.min(self.refit_due) {
                break;
            }
        } Result::Ok(()) })?;
        Ok((self.rows - first).max(1.0) as usize)
    }

    /// Keeps what refits and the end of the round need of a row.
    fn keep(&mut self, turn @ Turn { batch, position, .. }: Turn) -> Result<()> {
        self.targets.iter_mut().enumerate().for_each(|(model, sample)| {
            sample.observe(batch.target(position, model), batch.weights[position])
        });
        let Some(head) = &mut self.head else { return Ok(()) };
        let is_urgent = head.observe(turn, &self.trackers, &self.columns)?;
        if is_urgent || !head.members.is_empty() && head.window.room() == 0 {
            // A whole head is refitted between rounds, which cost no more than it does.
            let due = if head.is_whole() { &mut self.round_end } else { &mut self.refit_due };
            *due = due.min(self.rows + 1.0 + head.rows_until_refit().min(head.window.room() as f64));
        }
        Ok(())
    }

    #[inline(always)]
    fn step<K: Walker>(&mut self, kernel: K, batch: &Batch, position: usize) -> Result<()> {
        let row = batch.block.row_as(K::SPARSE, position);
        let mut turn = Turn {
            batch,
            position,
            rows: self.rows,
            mean_weight: 0.0,
            typical_weight: 0.0,
            shares: Shares::default(),
        };
        let next = batch.block.span_after(position);
        if K::SPARSE {
            self.columns.prefetch(next);
        }
        for tracker in &mut self.trackers {
            tracker.planes.prefetch(kernel, next);
            tracker.predict(kernel, row, &self.columns);
        }
        if K::Lanes::LANES > 1 && matches!(self.rescaling.given.loss, Loss::Softmax) {
            turn.shares = Shares::new(kernel, &self.trackers, turn);
        }
        self.columns.observe(batch, position, turn.rate());
        (turn.mean_weight, turn.typical_weight) =
            (self.columns.statistics.mean_weight(), self.typical_weight());
        self.keep(turn)?;
        for (tracker, of_epoch) in self.trackers.iter_mut().zip(&mut self.epoch_losses) {
            let losses = tracker.served_losses(kernel, turn);
            (kernel.load(of_epoch) + losses).store(of_epoch);
            self.progressive_loss = f64::min(self.progressive_loss + losses.sum(), f64::MAX);
            if self.columns.clock == 0.0 && self.rescaling.regression && self.rescaling.intercept {
                tracker.start_at(batch.target(position, tracker.grid.first));
            }
            tracker.learn(kernel, turn, &self.columns);
        }
        self.progressive_weight += batch.weights[position];
        (self.rows, self.columns.clock, self.columns.age) =
            (self.rows + 1.0, self.columns.clock + 1.0, self.columns.age + 1.0);
        self.head.iter_mut().for_each(|head| head.restore(&mut self.trackers, self.columns.clock));
        Ok(())
    }

    fn end_round(&mut self) -> Result<()> {
        let shifts = self.columns.refresh(&self.rescaling);
        let (typical_weight, columns) = (self.typical_weight(), &self.columns);
        if shifts.iter().any(|&shift| shift != 0.0) {
            self.trackers.iter_mut().for_each(|tracker| tracker.follow_centres(columns, &shifts));
            self.head.iter_mut().for_each(|head| head.follow_centres(columns, &shifts));
        }
        for (model, tracker) in self.trackers.iter_mut().enumerate() {
            let (rule, weight) = (&mut tracker.rule, columns.statistics.mean_weight());
            rule.objective = match self
                .targets
                .get(model)
                .filter(|sample| self.inherits_scale == 0.0 || sample.is_full())
            {
                Some(sample) => self.rescaling.objective(&sample.distribution(&rule.objective.loss), weight),
                None => self.rescaling.in_units(rule.target_scale, weight),
            };
            (rule.target_scale, rule.weight_scale) = (rule.objective.target_scale, weight);
            tracker.start_one_class(columns);
        }
        let mut most_rows = self.rows;
        if let Some(head) = &mut self.head {
            if head.follows_rounds(&self.trackers) {
                head.refit(&mut self.trackers, columns, typical_weight)?;
            }
            head.renew(&self.trackers, columns, self.rows)?;
            most_rows = if head.is_whole() { most_rows.min(head.window.room() as f64) } else { most_rows };
        }
        let (pass, (shortest, longest)) = (
            columns.statistics.span().columns().len() as f64 / columns.statistics.row_length(),
            SHORTEST_AND_LONGEST_ROUND,
        );
        let remembered = self
            .trackers
            .iter()
            .flat_map(|tracker| (0..tracker.grid.models).map(|lane| tracker.memory(lane)))
            .fold(self.rows, f64::min);
        let length = (ROUND_SHARE * remembered).min(longest * pass).max(shortest * pass).min(most_rows);
        self.columns.fade(self.rows - self.round_start);
        (self.round_start, self.round_end) = (self.rows, self.rows + length.floor().max(1.0));
        Ok(())
    }
}

/// The rows that the starting weights stand for.
fn rows_behind(start: &Start) -> f64 {
    let known = start.statistics.map_or(0.0, |statistics| statistics.moments.rows);
    match start.weights {
        Some(weights) if !start.trained || known == 0.0 => {
            let (least, most) = LEAST_AND_MOST_GIVEN_ROWS;
            known.max(f64::clamp(ROWS_PER_GIVEN_WEIGHT * weights.most_nonzero() as f64, least, most))
        }
        _ => known,
    }
}

impl Solver for ScaleFree {
    fn epoch(&mut self, epoch: &mut Epoch) -> Result<Report> {
        epoch.each_chunk(|chunk, pass| self.learn(chunk.examples, chunk.rows, pass))?;
        let (weights, rows, columns) = (self.weights(self.shape)?, epoch.source.rows() as f64, &self.columns);
        let mut models = Vec::new();
        for ((tracker, panel), losses) in
            self.trackers.iter().zip(&weights.panels).zip(&mut self.epoch_losses)
        {
            for (lane, loss) in std::mem::take(losses).into_iter().enumerate().take(panel.grid.models) {
                let centre = |column: usize| columns.ridge_centres.get(column).map_or(0.0, |&centre| centre);
                let cost = |column| {
                    tracker
                        .rule
                        .objective
                        .cost((panel.get(lane, column) - centre(column)) * columns.units[column])
                };
                models.push(Progress::new(loss / rows, columns.statistics.span().columns().map(cost).sum()));
            }
        }
        Ok(Report { models, step_size: self.trackers[0].step_size(columns, self.typical_weight()) })
    }

    fn export(&self, only: Option<Span>, target: &mut Weights) {
        let statistics = &self.columns.statistics;
        let centred =
            Span::listed(self.shape.width, if only.is_some() { statistics.centres().columns } else { &[] });
        for (tracker, panel) in self.trackers.iter().zip(&mut target.panels) {
            [only.unwrap_or(statistics.span()), centred]
                .into_iter()
                .for_each(|span| tracker.export(&self.columns, span, panel));
            panel.intercepts = panel.scores_at(statistics.centres(), -1.0);
        }
    }
}

impl Online for ScaleFree {
    fn name(&self) -> &'static str {
        "scale_free"
    }

    fn learn(&mut self, examples: Examples, mut rows: Rows, pass: &mut Pass) -> Result<()> {
        let of_refit = self.head.as_ref().map_or(0, |head| head.work_per_model());
        let entries = examples.data.x.work_per_row() + self.columns.statistics.centres().columns.len();
        let work = self.shape.models * (LANES * entries + of_refit);
        let mut batch = Batch::default();
        pass.in_slices(rows.len(), work, |_, mut length, _| {
            while length > 0 {
                let count = self.visit(&mut batch, examples, rows, length)?;
                (rows, length) = (rows.skip(count), length - count);
                if self.rows >= self.refit_due {
                    let typical_weight = self.typical_weight();
                    self.head
                        .iter_mut()
                        .try_for_each(|head| head.refit(&mut self.trackers, &self.columns, typical_weight))?;
                    self.refit_due = f64::MAX;
                }
                if self.rows >= self.round_end {
                    self.end_round()?;
                }
            }
            Ok(())
        })
    }

    fn other_columns(&self, rows: usize) -> Option<[&[u32]; 2]> {
        let statistics = &self.columns.statistics;
        let seen = statistics.span().listed?;
        let of_rounds =
            if self.rows + rows as f64 >= self.round_end { seen } else { statistics.centres().columns };
        Some([of_rounds, self.head.as_ref().map_or(&[], |head| &head.members)])
    }

    /// What it remembers of the rows is their share of one objective.
    fn retune(&mut self, old: &Setup, new: &Setup) -> bool {
        let objective = |Setup { params, .. }: &Setup| {
            let penalty =
                (params.penalty.shares(), params.alpha, params.default_alpha, params.penalty_scale.clone());
            let loss = (format!("{:?}", params.loss), params.relative_epsilon);
            let method = (params.schedule(), params.learning_rate, params.solver, params.half_life);
            (method, loss, penalty, params.positive, params.fit_intercept)
        };
        objective(old) == objective(new)
    }

    fn reopen(&mut self, _: u64) {
        (self.progressive_loss, self.progressive_weight) = (0.0, 0.0);
    }

    fn rebuild(&mut self) {
        self.columns.statistics.rebuild();
        for rule in self.trackers.iter_mut().map(|tracker| &mut tracker.rule) {
            rule.objective = self.rescaling.in_units(rule.target_scale, rule.weight_scale);
        }
    }

    fn statistics(&self) -> Option<&Statistics> {
        Some(&self.columns.statistics)
    }

    fn progressive(&self) -> (f64, f64) {
        (self.progressive_loss, self.progressive_weight)
    }

    fn scales(&self) -> Scales {
        let Columns { statistics, sizes, units, .. } = &self.columns;
        let sized = statistics.span().columns().filter(|&column| sizes[column] > 0.0 || units[column] > 0.0);
        let targets = self.trackers.iter().take(self.targets.len()).map(|tracker| tracker.rule.target_scale);
        Scales::new(sized.map(|column| (column, units[column])), targets.collect())
    }
}
