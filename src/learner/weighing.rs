//! The factors that class weights, and one-class training, put on the sample weights.

use serde::{Deserialize, Serialize};

use crate::data::Dataset;
use crate::{ClassWeight, Params, Task};

/// The sample weight seen so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    pub by_class: Vec<f64>,
    /// The number of rows of positive weight.
    pub rows: u64,
}

/// Whether the factors depend on the rows.
pub fn depends_on_rows(params: &Params) -> bool {
    params.class_weight == ClassWeight::Balanced || params.task == Task::OneClass
}

impl Totals {
    pub fn of(data: &Dataset) -> Self {
        let mut totals = Self { by_class: vec![0.0; data.classes()], rows: 0 };
        (0..data.x.rows()).for_each(|row| totals.add(data.class(row), data.weight(row)));
        totals
    }

    pub fn add(&mut self, class: usize, weight: f64) {
        self.by_class[class] += weight;
        self.rows += u64::from(weight > 0.0);
    }

    /// What the weight of each class is scaled to: an equal share, or for one-class a mean of 1 so that ν stays a share.
    fn target(&self, params: &Params) -> f64 {
        if params.task == Task::OneClass {
            return self.rows as f64;
        }
        self.by_class.iter().sum::<f64>() / self.by_class.iter().filter(|&&total| total > 0.0).count() as f64
    }

    /// The factor for each class; none if all are 1.
    pub fn factors(&self, params: &Params) -> Vec<f64> {
        let factors = match &params.class_weight {
            ClassWeight::Given(weights) => weights.clone(),
            _ if depends_on_rows(params) => {
                let target = self.target(params);
                self.by_class
                    .iter()
                    .map(|&total| if total > 0.0 { (target / total).min(f64::MAX) } else { 1.0 })
                    .collect()
            }
            _ => Vec::new(),
        };
        if factors.iter().all(|&factor| factor == 1.0) { Vec::new() } else { factors }
    }

    /// The weight of each row of a stream, from the totals up to and including it as `rows` visits them.
    pub fn running_weights(&mut self, params: &Params, data: &Dataset, rows: &[u32]) -> Vec<f64> {
        self.by_class.resize(data.classes(), 0.0);
        let mut weights = vec![0.0; data.x.rows()];
        for row in rows.iter().map(|&row| row as usize) {
            self.add(data.class(row), data.weight(row));
            weights[row] = data.weight(row) / self.by_class[data.class(row)] * self.target(params);
        }
        weights
    }
}
