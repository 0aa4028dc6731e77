//! The factors that class weights, and one-class training, put on the sample weights.

use serde::{Deserialize, Serialize};

use super::Dataset;

/// How the factors come about.
#[derive(Clone, Copy)]
pub enum Weighing<'a> {
    /// One for each class. Empty means 1.
    Fixed(&'a [f64]),
    /// Every class gets the same total weight.
    Balanced,
    /// The weights get a mean of 1, so that ν stays a share.
    UnitMean,
}

impl<'a> Weighing<'a> {
    pub fn depends_on_rows(self) -> bool {
        !matches!(self, Self::Fixed(_))
    }

    /// The factors that are known before any row is.
    pub fn fixed(self) -> &'a [f64] {
        if let Self::Fixed(factors) = self { factors } else { &[] }
    }
}

/// The sample weight seen so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    pub by_class: Vec<f64>,
    /// The number of rows of positive weight.
    pub rows: u64,
}

impl Totals {
    /// What the weight of each class is scaled to.
    fn target(&self, weighing: Weighing) -> f64 {
        if matches!(weighing, Weighing::UnitMean) {
            return self.rows as f64;
        }
        self.by_class.iter().sum::<f64>() / self.by_class.iter().filter(|&&total| total > 0.0).count() as f64
    }

    /// The factor for each class; none if all are 1.
    pub fn factors(&self, weighing: Weighing) -> Vec<f64> {
        let factors = if weighing.depends_on_rows() {
            let target = self.target(weighing);
            let factor = |&total: &f64| if total > 0.0 { (target / total).min(f64::MAX) } else { 1.0 };
            self.by_class.iter().map(factor).collect()
        } else {
            weighing.fixed().to_vec()
        };
        if factors.iter().all(|&factor| factor == 1.0) { Vec::new() } else { factors }
    }

    /// The weight of each row of a stream, from the totals up to and including it as `rows` visits them.
    pub fn running_weights(&mut self, weighing: Weighing, data: &Dataset, rows: &[u32]) -> Vec<f64> {
        self.by_class.resize(data.outputs().classes(), 0.0);
        let mut weights = vec![0.0; data.x.rows()];
        for row in rows.iter().map(|&row| row as usize) {
            self.by_class[data.class(row)] += data.weight(row);
            self.rows += 1;
            weights[row] = data.weight(row) / self.by_class[data.class(row)] * self.target(weighing);
        }
        weights
    }
}
