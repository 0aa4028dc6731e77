//! What a stream with few columns has besides its steps: a window of rows, and a refit for each model.

use super::columns::Columns;
use super::planes::LARGEST_WEIGHT;
use super::refit::{Circumstances, Refit};
use super::tracker::Tracker;
use super::window::Window;
use crate::error::Result;
use crate::kernel::{Scalars, Shape, padded, state};
use crate::params::{Schedule, Setup};
use crate::problem::Loss;

/// A row costs the square of the columns for each model. Up to here that is a few microseconds.
const MOST_COLUMNS: usize = 256;
const MOST_HESSIAN_ENTRIES: usize = 1 << 18;
/// After drift, old rows can mislead a refit by less than the latest weights' noise, and so show no more of it.
/// It then forgets faster, by up to this factor times their share in the blend.
const HASTE: f64 = 16.0;
/// With fewer rows a refit would lose every contest, which would pass for more drift.
const LEAST_ROWS_PER_COLUMN: f64 = 10.0;

pub struct Narrow {
    pub window: Window,
    refits: Vec<Refit>,
    /// The rows of the window that the last refit had.
    refitted_rows: f64,
}

state!(Narrow { window, refits, refitted_rows });

impl Narrow {
    /// `None` where the steady weights are the mean of the latest.
    pub fn new(setup: &Setup) -> Result<Option<Self>> {
        let Shape { width, models, .. } = setup.shape;
        let applies = setup.params.learning_rate == Schedule::Auto
            && setup.params.nu() == 0.0
            && !matches!(setup.loss(), Loss::Perceptron | Loss::Softmax)
            && width <= MOST_COLUMNS
            && models * width * width <= MOST_HESSIAN_ENTRIES;
        let new = || {
            let refits = (0..models).map(|_| Refit::new(width)).collect::<Result<_>>()?;
            Ok(Self { window: Window::new(width, models)?, refits, refitted_rows: 0.0 })
        };
        applies.then(new).transpose()
    }

    /// Makes the refits hold on to the steady weights, as to those of so many `rows`.
    pub fn import(&mut self, trackers: &mut [Tracker], rows: f64) {
        for tracker in trackers {
            for (lane, refit) in
                self.refits[tracker.grid.first..][..tracker.grid.models].iter_mut().enumerate()
            {
                read_steady(tracker, lane, &mut refit.point);
                refit.trust(if tracker.scalars.intercept_visits[lane] > 0.0 { rows } else { 0.0 });
            }
            tracker.rule.averages = 0.0;
        }
    }

    /// The centres have moved by `shifts`, one for each column of the statistics' span.
    pub fn follow_centres(&mut self, columns: &Columns, shifts: &[f64]) {
        let mut by_column = vec![0.0; padded(self.window.width() + 1)];
        columns
            .statistics
            .span()
            .columns()
            .zip(shifts)
            .for_each(|(column, &shift)| by_column[column] = shift);
        self.window.shift(&by_column);
        self.refits.iter_mut().for_each(|refit| refit.follow_centres(&by_column, self.window.width()));
    }

    /// A refit waits for more new rows than columns, which pay for its factorization.
    pub fn rows_until_refit(&self) -> f64 {
        f64::max(self.refitted_rows + self.window.width() as f64 + 1.0 - self.window.len() as f64, 0.0)
    }

    /// Replaces the steady weights, if that is due.
    pub fn refit(&mut self, trackers: &mut [Tracker], columns: &Columns, typical_weight: f64) -> Result<()> {
        let (window, width) = (&self.window, self.window.width());
        let new_rows = window.len() as f64 - self.refitted_rows;
        if self.rows_until_refit() > 0.0 && window.room() > 0 {
            return Ok(());
        }
        let least_rows = LEAST_ROWS_PER_COLUMN * (width as f64 + 1.0);
        for tracker in trackers {
            for (lane, model) in (0..tracker.grid.models).zip(tracker.grid.first..) {
                let (refit, rule) = (&mut self.refits[model], &tracker.rule);
                let scalars = tracker.scalars.lane(lane);
                if rule.averages != 0.0 {
                    read_steady(tracker, lane, &mut refit.point);
                }
                let forgotten = f64::max(1.0 - scalars.contest.memory / columns.clock, 0.0);
                let haste = 1.0 + HASTE * scalars.contest.share() * forgotten;
                let now = Circumstances {
                    objective: &rule.objective,
                    columns,
                    window,
                    model,
                    fit_intercept: rule.fit_intercept,
                    positive: rule.positive,
                    curvature: scalars.pace.curvature(&rule.objective.loss, typical_weight),
                    error: scalars.pace.error,
                    new_rows,
                    most_rows: rule.fixed_memory.unwrap_or(scalars.contest.memory.max(least_rows)),
                    valid_rows: if scalars.start > 0.0 { columns.clock - scalars.start } else { f64::MAX },
                    memory: rule.fixed_memory.unwrap_or(f64::max(tracker.memory(lane) / haste, least_rows)),
                };
                // Rows that have all been fitted exactly say nothing of the scale of a kink.
                if now.curvature.first > 0.0 {
                    refit.run(&now)?;
                }
                (0..width).for_each(|column| {
                    tracker.planes.steady[tracker.grid.cell(lane, column)] =
                        refit.point[column].clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT)
                });
                tracker.scalars.steady_intercept[lane] = refit.point[width];
            }
            tracker.rule.averages = 0.0;
        }
        if self.window.room() == 0 {
            self.window.clear();
        }
        self.refitted_rows = self.window.len() as f64;
        Ok(())
    }
}

fn read_steady(Tracker { grid, planes, scalars, .. }: &Tracker, lane: usize, variables: &mut [f64]) {
    (0..grid.width).for_each(|column| variables[column] = planes.steady[grid.cell(lane, column)]);
    variables[grid.width] = scalars.steady_intercept[lane];
}
