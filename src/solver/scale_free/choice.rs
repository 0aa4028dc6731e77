//! Which columns of a wide model are refitted: those that steps with a size for each column would get wrong.
//!
//! Columns that are nearly the same, such as a start and an end time, rise and fall together. So each column keeps
//! a *signature*, whose ternary digits say whether it rose, stayed or fell from one sampled row to the next, and
//! sorting the signatures finds the twins without a product of every pair.

use super::columns::Columns;
use super::step::Turn;
use super::tracker::{Tracker, lanes};
use crate::data::{Row, Statistics};
use crate::error::Result;
use crate::kernel::{Plane, state};
use crate::problem::Loss;

/// The digits of a signature, which a float holds exactly. Columns with a correlation of 0.999 agree in all of them
/// two times in three, and independent ones once in a billion.
const DIGITS: f64 = 32.0;
/// A numeric column is a candidate if this share of the rows have a value in it. Few words of a text are.
const LEAST_PRESENCE: f64 = 0.75;
/// A column is far from zero if its squared mean is this many times its variance.
const FAR_FROM_ZERO: f64 = 10.0;
/// Up to this many candidates cost so little that all are refitted.
const FEW: usize = 32;
/// Under a log link, a column joins the head when a value of this many times its size raises a score by as much. Steps soon forget
/// such a row, and would go on to predict it absurdly.
const WILD_SCORE: f64 = 3.0;

pub struct Choice {
    signatures: Plane,
    sampled_values: Plane,
    sampled_rows: f64,
}

state!(Choice { signatures, sampled_values, sampled_rows });

impl Choice {
    pub fn new(width: usize) -> Result<Self> {
        Ok(Self {
            signatures: Plane::by_column(width)?,
            sampled_values: Plane::by_column(width)?,
            sampled_rows: 0.0,
        })
    }

    /// Takes in the latest of so many `rows`. The samples of a signature span about a third of them.
    #[inline(always)]
    pub fn observe(&mut self, row: Row, rows: f64, Columns { statistics, .. }: &Columns) {
        if self.sampled_rows < DIGITS
            && (rows as u64).is_multiple_of(((rows / DIGITS / 4.0) as u64).next_power_of_two())
        {
            self.sample(row, statistics);
        }
    }

    fn sample(&mut self, row: Row, statistics: &Statistics) {
        for (column, value) in row.span.columns().zip(row.values) {
            if statistics.presence(column) > 0.5 {
                let value = value + statistics.centres().values[column];
                let last = std::mem::replace(&mut self.sampled_values[column], value);
                let digit = f64::from(value > last) - f64::from(value < last);
                self.signatures[column] = 3.0 * self.signatures[column] + digit;
            }
        }
        self.sampled_rows += 1.0;
    }

    /// The columns that need a refit, if the signatures are complete. It then starts new ones.
    pub fn take(&mut self, statistics: &Statistics, room: usize, has_intercept: bool) -> Vec<u32> {
        if self.sampled_rows < DIGITS {
            return Vec::new();
        }
        let mut candidates = Vec::new();
        for column in statistics.span().columns() {
            // Pages that hold only zeros stay untouched.
            if self.signatures[column] != 0.0 {
                let signature = std::mem::take(&mut self.signatures[column]).abs();
                let is_candidate =
                    statistics.presence(column) > LEAST_PRESENCE && statistics.is_numeric(column);
                // Without an intercept, all columns that are far from zero are nearly the same.
                let is_far = statistics.mean(column).powi(2) > FAR_FROM_ZERO * statistics.variance(column);
                let signature = if is_far && !has_intercept { 0.0 } else { signature };
                candidates.extend(is_candidate.then_some((signature as u64, column as u32)));
            }
        }
        self.sampled_rows = 0.0;
        candidates.sort_unstable();
        let few = FEW.min(room);
        let twins =
            candidates.chunk_by(|a, b| a.0 == b.0 || candidates.len() <= few).filter(|twins| twins.len() > 1);
        twins.flatten().map(|&(_, column)| column).collect()
    }
}

/// Under a log link, the columns of a row that are to blame for a steady score far above the usual, and above its own.
pub fn wild_columns(Turn { batch, position, .. }: Turn, trackers: &[Tracker], sizes: &[f64]) -> Vec<u32> {
    let mut wild = Vec::new();
    let has_log_link =
        |&(tracker, _): &(&Tracker, usize)| matches!(tracker.rule.objective.loss, Loss::Tweedie { .. });
    for (model, (tracker, lane)) in lanes(trackers).take_while(has_log_link).enumerate() {
        let lower = tracker.scores.steady[lane] - WILD_SCORE;
        if lower > tracker.scalars.steady_intercept[lane] && lower.exp() > batch.target(position, model) {
            let row = batch.block.row(position);
            let entries = row.span.columns().map(|column| column as u32).zip(row.values);
            let to_blame = entries.filter(|&(column, value)| {
                tracker.steady(lane, column) * value > WILD_SCORE
                    && value * value > WILD_SCORE.powi(2) * sizes[column as usize]
            });
            wild.extend(to_blame.map(|entry| entry.0));
        }
    }
    wild
}
