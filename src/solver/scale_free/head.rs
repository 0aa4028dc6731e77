//! The *head* of a stream's models: the columns whose steady weights are refitted, on a window of recent rows.
//!
//! With few columns that is all of them. In a wider model it is those that need it, and the rest of each row's steady
//! score is a fixed offset to the refit.

use super::choice::{Choice, wild_columns};
use super::columns::Columns;
use super::planes::LARGEST_WEIGHT;
use super::refit::{Circumstances, Memory, Refit};
use super::step::{Turn, within_worst_margin};
use super::tracker::{Tracker, each_model, lanes};
use super::window::Window;
use crate::error::Result;
use crate::kernel::{Buffer, LANES, Reader, Scalars, Shape, State, Writer, padded};
use crate::params::{Schedule, Setup};
use crate::problem::Loss;
use crate::solver::newton::dot;

/// A row costs the square of the columns for each model. Up to here that is a few microseconds.
const MOST_COLUMNS: usize = 256;
const MOST_HESSIAN_ENTRIES: usize = 1 << 18;
/// When columns join, this much of the past stays: enough that its noise is a percent or so.
const ROWS_KEPT_PER_COLUMN: f64 = 64.0;

pub struct Head {
    /// Its columns, in the order in which they joined, and the same as stored: each plus 1, then zeros.
    pub members: Vec<u32>,
    refitted_columns: Buffer,
    /// `None` where it has all the columns.
    choice: Option<Choice>,
    pub window: Window,
    /// One for each model, or for all so many `classes` of softmax.
    refits: Vec<Refit>,
    classes: usize,
    /// The rows of the window that the last refit had.
    refitted_rows: f64,
    /// Each model's steady weights while a row is learned from.
    held: Vec<f64>,
    width: usize,
}

impl State for Head {
    fn read(&self, _: &'static str, visit: Reader) {
        self.refitted_columns.read("refitted_columns", visit);
        self.refitted_rows.read("refitted_rows", visit);
        [&self.choice as &dyn State, &self.window, &self.refits].iter().for_each(|part| part.read("", visit));
    }

    /// The members come first, since the size of the rest follows from them.
    fn write(&mut self, _: &'static str, visit: Writer) {
        self.refitted_columns.write("refitted_columns", visit);
        self.refitted_rows.write("refitted_rows", visit);
        let stored = self.refitted_columns.iter().map_while(|&stored| (stored as u32).checked_sub(1));
        self.members = stored.filter(|&column| (column as usize) < self.width).collect();
        if self.members.len() != self.window.width() {
            self.resize().expect("there is memory for a head, whose size is bounded");
        }
        [&mut self.choice as &mut dyn State, &mut self.window, &mut self.refits]
            .iter_mut()
            .for_each(|part| part.write("", visit));
    }
}

impl Head {
    /// `None` where the steady weights are always the mean of the latest.
    pub fn new(setup: &Setup) -> Result<Option<Self>> {
        let (Shape { width, models, .. }, loss) = (setup.shape, setup.loss());
        if setup.params.learning_rate != Schedule::Auto
            || setup.params.nu() > 0.0
            || matches!(loss, Loss::Perceptron)
        {
            return Ok(None);
        }
        let classes = if matches!(loss, Loss::Softmax) { models } else { 1 };
        let most_variables = (MOST_COLUMNS + 1).min((MOST_HESSIAN_ENTRIES * classes / models).isqrt() + 1);
        let Some(most) = (most_variables / classes).checked_sub(1).filter(|&most| most > 0) else {
            return Ok(None);
        };
        let is_whole = width <= most;
        let mut head = Self {
            members: Vec::new(),
            refitted_columns: Buffer::zeros(most.min(width))?,
            choice: (!is_whole).then(|| Choice::new(width)).transpose()?,
            window: Window::default(),
            refits: (0..models / classes).map(|_| Refit::new(0, classes)).collect::<Result<_>>()?,
            refitted_rows: 0.0,
            held: Vec::new(),
            classes,
            width,
        };
        if is_whole {
            head.list(0..width as u32);
            head.resize()?;
        }
        Ok(Some(head))
    }

    pub fn is_whole(&self) -> bool {
        self.choice.is_none()
    }

    /// Adds those `columns` to the members that are new, and for which there is room.
    fn list(&mut self, columns: impl IntoIterator<Item = u32>) {
        for column in columns {
            if self.members.len() < self.refitted_columns.len() && !self.members.contains(&column) {
                self.refitted_columns[self.members.len()] = f64::from(column) + 1.0;
                self.members.push(column);
            }
        }
    }

    pub fn work_per_model(&self) -> usize {
        self.members.len().pow(2) * self.classes / LANES
    }

    /// A model's weights and intercept, as last refitted.
    fn variables(&mut self, model: usize) -> &mut [f64] {
        self.refits[model / self.classes].of_class(model % self.classes)
    }

    /// Suits the window and the refits to the members. Returns the old window, since the new one is empty.
    fn resize(&mut self) -> Result<Window> {
        let (width, models) = (self.members.len(), (self.refits.len() * self.classes, self.classes));
        let window =
            if width == 0 { Window::default() } else { Window::new(width, models, !self.is_whole())? };
        self.refits.iter_mut().try_for_each(|refit| refit.resize(width))?;
        Ok(std::mem::replace(&mut self.window, window))
    }

    /// Lets some `columns` join, after so many `rows` of the stream. `past` gives the curvature that those rows have
    /// left a model's weight with.
    fn admit(
        &mut self,
        columns: Vec<u32>,
        trackers: &[Tracker],
        rows: f64,
        past: impl Fn(&Tracker, usize, usize) -> f64,
    ) -> Result<()> {
        let old = self.members.len();
        self.list(columns);
        if self.members.len() > old {
            let narrower = self.resize()?;
            self.window.inherit(&narrower);
            self.refits.iter_mut().filter(|_| old == 0).for_each(|refit| refit.hand_over(rows));
            for (model, (tracker, lane)) in lanes(trackers).enumerate() {
                let (refit, class) = (&mut self.refits[model / self.classes], model % self.classes);
                for (member, &column) in self.members.iter().enumerate().skip(old) {
                    refit.admit(
                        class,
                        member,
                        tracker.steady(lane, column),
                        past(tracker, lane, column as usize),
                    );
                }
            }
        }
        Ok(())
    }

    /// Makes the refits hold on to the steady weights, as to those of so many `rows`.
    pub fn import(&mut self, trackers: &mut [Tracker], rows: f64) {
        self.take_over(trackers);
        let mut has_past =
            lanes(trackers).map(|(tracker, lane)| tracker.scalars.intercept_visits[lane] > 0.0);
        for refit in &mut self.refits {
            let has_past = has_past.by_ref().take(self.classes).fold(false, |any, own| any | own);
            refit.trust(if has_past { rows } else { 0.0 });
        }
    }

    /// Whether its steady weights come from refits by now, and are no longer averaged.
    fn has_taken_over(&self, trackers: &[Tracker]) -> bool {
        if self.is_whole() {
            trackers[0].rule.averages == 0.0
        } else {
            self.refitted_rows + self.refits[0].past_rows > 0.0
        }
    }

    /// Goes on from the averaged weights.
    fn take_over(&mut self, trackers: &mut [Tracker]) {
        if self.has_taken_over(trackers) {
            return;
        }
        let is_whole = self.is_whole();
        each_model(trackers, |tracker, lane, model| {
            let variables = self.refits[model / self.classes].of_class(model % self.classes);
            let weights = self.members.iter().map(|&column| tracker.steady(lane, column));
            let all = weights.chain(is_whole.then_some(tracker.scalars.steady_intercept[lane]));
            variables.iter_mut().zip(all).for_each(|(variable, value)| *variable = value);
            tracker.rule.averages = f64::from(!is_whole);
        });
    }

    /// Whether the end of a round calls for a refit. A part of a model waits for its first whole window.
    pub fn follows_rounds(&self, trackers: &[Tracker]) -> bool {
        self.is_whole() || self.has_taken_over(trackers)
    }

    /// The centres have moved by `shifts`, one for each column of the statistics' span.
    pub fn follow_centres(&mut self, columns: &Columns, shifts: &[f64]) {
        let (span, mut by_member) = (columns.statistics.span(), vec![0.0; padded(self.members.len() + 1)]);
        for (shift, column) in by_member.iter_mut().zip(&self.members) {
            let place = span.listed.map_or(Ok(*column as usize), |seen| seen.binary_search(column));
            *shift = place.map_or(0.0, |place| shifts[place]);
        }
        self.window.shift(&by_member);
        self.refits.iter_mut().for_each(|refit| refit.follow_centres(&by_member));
    }

    /// Takes in a row that has been scored, but not yet learned from. Returns whether it calls for an early refit.
    pub fn observe(&mut self, turn: Turn, trackers: &[Tracker], columns: &Columns) -> Result<bool> {
        let Turn { batch, position, rows, .. } = turn;
        let Some(choice) = &mut self.choice else {
            self.window.push(batch, position, None);
            // The steady weight of a column that is new, or new at its scale, may be far off.
            return Ok(columns.latest.has_newcomers);
        };
        choice.observe(batch.block.row(position), rows, columns);
        let wild = wild_columns(turn, trackers, &columns.sizes);
        let is_wild = !wild.is_empty();
        // Their earlier extremes are gone, and must still hold them back.
        self.admit(wild, trackers, rows, |tracker, lane, column| {
            let curvature = tracker.curvature(lane, turn.typical_weight).typical / turn.mean_weight;
            curvature * columns.statistics.moment(column) * columns.clock.min(tracker.memory(lane))
        })?;
        if self.members.is_empty() {
            return Ok(false);
        }
        self.window.push(batch, position, Some(&self.members));
        self.set_offsets(turn, trackers);
        let squares = &columns.statistics.moments.sums_of_squares;
        let dominates = |(value, &column): (&f64, &u32)| {
            2.0 * batch.weights[position] * value * value > squares[column as usize]
        };
        Ok(is_wild
            || self.has_taken_over(trackers)
                && self.window.last_row().iter().zip(&self.members).any(dominates))
    }

    /// Sets those of the window's last row, and holds on to the head's steady weights, which mustn't be averaged.
    fn set_offsets(&mut self, Turn { batch, position, .. }: Turn, trackers: &[Tracker]) {
        self.held.clear();
        for (model, (tracker, lane)) in lanes(trackers).enumerate() {
            let (first, width) = (self.held.len(), self.members.len());
            self.held.extend(self.members.iter().map(|&column| tracker.steady(lane, column)));
            self.held.push(tracker.scalars.steady_intercept[lane]);
            let own = dot(&self.held[first..], self.window.last_row()) + self.variables(model)[width];
            let (loss, score) = (&tracker.rule.objective.loss, tracker.scores.steady[lane]);
            let score = within_worst_margin(loss, batch.target(position, model), score).unwrap_or(score);
            self.window.set_last_offset(model, score - own);
        }
    }

    /// Puts those weights back, once the row has been learned from, unless a model has started again at this `clock`.
    #[inline(always)]
    pub fn restore(&mut self, trackers: &mut [Tracker], clock: f64) {
        let width = self.members.len();
        if !self.is_whole() && self.has_taken_over(trackers) {
            each_model(trackers, |Tracker { grid, planes, scalars, .. }, lane, model| {
                if scalars.start[lane] < clock {
                    let held = &self.held[model * (width + 1)..];
                    self.members.iter().zip(held).for_each(|(&column, &weight)| {
                        planes.steady[grid.cell(lane, column as usize)] = weight
                    });
                    scalars.steady_intercept[lane] = held[width];
                }
            });
        }
    }

    /// A refit waits for more new rows than it has variables, which pay for its factorization.
    pub fn rows_until_refit(&self) -> f64 {
        f64::max(self.refitted_rows + self.refits[0].variables() as f64 - self.window.len() as f64, 0.0)
    }

    /// Lets the columns join that have turned out to need it in so many `rows`.
    pub fn renew(&mut self, trackers: &[Tracker], columns: &Columns, rows: f64) -> Result<()> {
        let (room, old) = (self.refitted_columns.len(), self.members.len());
        let Some(choice) = &mut self.choice else { return Ok(()) };
        let needy = choice.take(&columns.statistics, room, trackers[0].rule.fit_intercept);
        // Any curvature for each of two twins would hide the small one of their difference.
        self.admit(needy, trackers, rows, |_, _, _| 0.0)?;
        // The past took the new columns' weights as they were, and would hold the others to that.
        for refit in self.refits.iter_mut().filter(|_| self.members.len() > old) {
            refit.fade(f64::min(ROWS_KEPT_PER_COLUMN * self.members.len() as f64 / refit.past_rows, 1.0));
        }
        Ok(())
    }

    /// Replaces its steady weights, if that is due.
    pub fn refit(&mut self, trackers: &mut [Tracker], columns: &Columns, typical_weight: f64) -> Result<()> {
        let (width, is_whole) = (self.members.len(), self.is_whole());
        if width == 0 || self.rows_until_refit() > 0.0 && self.window.room() > 0 {
            return Ok(());
        }
        self.take_over(trackers);
        // What the other columns' centres have added to the intercept stays.
        each_model(trackers, |tracker, lane, model| {
            tracker.scalars.steady_intercept[lane] -= self.variables(model)[width]
        });
        let models: Vec<_> = lanes(trackers).collect();
        for (refit, models) in self.refits.iter_mut().zip(models.chunks_exact(self.classes)) {
            let (Tracker { grid, rule, scalars, .. }, lane) = models[0];
            let memory =
                |&(tracker, lane): &(&Tracker, usize)| Memory::new(tracker, lane, columns.clock, width);
            let now = Circumstances {
                objective: &rule.objective,
                columns,
                members: &self.members,
                window: &self.window,
                first_model: grid.first + lane,
                fit_intercept: rule.fit_intercept,
                positive: rule.positive,
                curvatures: models
                    .iter()
                    .map(|&(tracker, lane)| tracker.curvature(lane, typical_weight))
                    .collect(),
                error: scalars.pace.error[lane],
                new_rows: self.window.len() as f64 - self.refitted_rows,
                memory: models.iter().map(memory).fold(memory(&models[0]), Memory::min),
            };
            // Rows that have all been fitted exactly say nothing of the scale of a kink.
            if now.curvatures[0].first > 0.0 {
                refit.run(&now)?;
            }
        }
        each_model(trackers, |Tracker { grid, planes, scalars, .. }, lane, model| {
            let variables = self.refits[model / self.classes].of_class(model % self.classes);
            let share = scalars.lane(lane).contest.share();
            for (&column, weight) in self.members.iter().zip(&*variables) {
                let (cell, weight) =
                    (grid.cell(lane, column as usize), weight.clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT));
                planes.steady[cell] = weight;
                // The other steady weights come from the latest, to which all that the head explains would be noise.
                // So the latest go on from the blend, once a whole window has made that safe.
                if !is_whole && self.window.room() == 0 {
                    planes.latest[cell] = weight + (planes.latest[cell] - weight) * share;
                }
            }
            let steady = &mut scalars.steady_intercept[lane];
            *steady = if is_whole { 0.0 } else { *steady } + variables[width];
        });
        if self.window.room() == 0 {
            self.window.clear();
        }
        self.refitted_rows = self.window.len() as f64;
        Ok(())
    }
}
