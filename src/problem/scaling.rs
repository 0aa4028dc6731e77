//! The scales that give the default penalty no units. docs/mathematics.md states the rule.

use serde::{Deserialize, Serialize};

use super::{Loss, Objective};
use crate::data::{Distribution, Statistics};

/// From this many columns on, data is text, pixels or embeddings, where scaling each column up would overfit.
const MANY_COLUMNS: usize = 100;
/// Such columns are scaled up only until their rows have a norm of about this.
const NORM_OF_MANY: f64 = 0.5;

/// The unit `u` of each column: the penalty acts on `u·w`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PenaltyScale {
    /// Where `alpha` is `None`, small columns are scaled up and large ones left alone. Otherwise 1.
    Auto,
    /// The column's standard deviation.
    Standardize,
    /// One for each column. 0 leaves a column unpenalized.
    Given(Vec<f64>),
}

/// The scales that a model was trained with.
#[derive(Clone, Debug, Default)]
pub struct Scales {
    /// The columns whose unit isn't 1, in rising order, with their units.
    pub columns: Vec<(u32, f64)>,
    /// What each output was divided by; empty if none was.
    pub targets: Vec<f64>,
}

impl Scales {
    pub fn new(units: impl Iterator<Item = (usize, f64)>, targets: Vec<f64>) -> Self {
        let mut columns: Vec<_> =
            units.filter(|pair| pair.1 != 1.0).map(|(column, unit)| (column as u32, unit)).collect();
        columns.sort_unstable_by_key(|pair| pair.0);
        Self { columns, targets }
    }
}

/// Turns the objective as it is given into the one for the data as it is.
#[derive(Clone)]
pub struct Rescaling {
    pub given: Objective,
    /// Whether `given` is meant for rescaled data.
    pub rescaled: bool,
    pub regression: bool,
    pub intercept: bool,
    pub relative_epsilon: bool,
}

impl Rescaling {
    /// Whether [`Self::objective`] reads its targets.
    pub fn scales_targets(&self) -> bool {
        self.rescaled && self.regression
    }

    /// The objective in the caller's units that has the optimum of `given` on rescaled weights and `targets`.
    pub fn objective(&self, targets: &Distribution, mean_weight: f64) -> Objective {
        if !self.rescaled {
            return self.given.clone();
        }
        let unit = match self.given.loss {
            _ if !self.regression => 1.0,
            // Only an intercept can absorb a factor under a log link, and a custom loss has units of its own.
            Loss::Tweedie { .. } if self.intercept => {
                Some(targets.mean_of(|y| y)).filter(|&y| y > 0.0).unwrap_or(1.0)
            }
            Loss::Tweedie { .. } | Loss::Custom(_) => 1.0,
            _ => targets.spread(),
        };
        self.in_units(unit, mean_weight)
    }

    /// [`Self::objective`] for targets whose scale is `unit`.
    pub fn in_units(&self, unit: f64, mean_weight: f64) -> Objective {
        if !self.rescaled {
            return self.given.clone();
        }
        let Objective { loss, l1, l2, .. } = &self.given;
        // The loss grows with y as its unit to some power, and a weight as the unit itself or not at all.
        let (of_l1, of_l2) = match *loss {
            Loss::Tweedie { power } => (unit.powf(2.0 - power), unit.powf(2.0 - power)),
            Loss::Quantile { .. } | Loss::EpsilonInsensitive { .. } => (1.0, unit.recip()),
            _ => (unit, 1.0),
        };
        Objective {
            loss: loss.with_epsilon_times(if self.relative_epsilon { unit } else { 1.0 }),
            l1: l1 * mean_weight * of_l1,
            l2: (l2 * mean_weight * of_l2).min(1e200),
            target_scale: unit,
        }
    }

    /// `u` for each column of the statistics' span.
    pub fn column_units(&self, choice: &PenaltyScale, statistics: &Statistics) -> Vec<f64> {
        let span = statistics.span();
        match choice {
            PenaltyScale::Given(units) => span.tabulate(|column| units[column]),
            PenaltyScale::Standardize => span.tabulate(|column| match statistics.is_constant(column) {
                true => 1.0,
                false => statistics.variance(column).sqrt(),
            }),
            PenaltyScale::Auto if self.rescaled => self.default_units(statistics),
            PenaltyScale::Auto => span.tabulate(|_| 1.0),
        }
    }

    fn default_units(&self, statistics: &Statistics) -> Vec<f64> {
        let span = statistics.span();
        let mut units = span.tabulate(|column| size(statistics, column));
        let sizes = || units.iter().copied().filter(|&size| size > 0.0);
        let count = sizes().count();
        let many = count >= MANY_COLUMNS;
        let largest = match many && !self.regression {
            // The median needs finding only if it is over 1.
            true if sizes().filter(|&size| size > 1.0).count() >= count - count / 2 => {
                *Vec::from_iter(sizes()).select_nth_unstable_by(count / 2, f64::total_cmp).1
            }
            _ => 1.0,
        };
        let allowance = (count as f64).sqrt() / NORM_OF_MANY;
        for (column, unit) in span.columns().zip(&mut units) {
            *unit = match *unit {
                0.0 => 1.0,
                size if size > 1.0 => size.min(largest),
                size if many && !(self.regression && is_mostly_set(statistics, column)) => {
                    (allowance * size).min(1.0)
                }
                size => size,
            };
        }
        units
    }
}

fn is_mostly_set(statistics: &Statistics, column: usize) -> bool {
    statistics.presence(column) > 0.5 + 1e-9
}

/// The standard deviation of a column, or if it is mostly zero the root mean square of the rest. Flags and
/// constant columns have no size.
#[inline]
fn size(statistics: &Statistics, column: usize) -> f64 {
    let (mean, variance) = (statistics.mean(column), statistics.variance(column));
    let is_flag = (variance - mean * (1.0 - mean)).abs() <= 1e-9 * variance;
    if is_flag || statistics.is_constant(column) {
        0.0
    } else if is_mostly_set(statistics, column) {
        variance.sqrt()
    } else {
        ((variance + mean * mean) / statistics.presence(column)).sqrt()
    }
}
