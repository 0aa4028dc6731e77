//! Shows the scale-free rules the units of y before their first step.

use super::{Trainer, Unit};
use crate::data::{Batch, Centres, Examples, Rows};
use crate::error::Result;
use crate::kernel::LANES;
use crate::{Loss, Params, Task};

/// Some rows' targets for one bank, each with its share of their weight.
#[derive(Clone, Default)]
pub struct Sample(Vec<(f64, f64)>);

impl Sample {
    pub fn mean(&self) -> f64 {
        self.0.iter().map(|&(y, share)| y * share).sum()
    }

    /// The loss's curvature when every row has this `score`, as a numerator and a denominator.
    pub fn curvature(&self, loss: &Loss, score: f64) -> (f64, f64) {
        self.0.iter().fold((0.0, 0.0), |(bends, bases), &(y, share)| {
            let (bend, basis) = loss.curvature(y, loss.evaluate(y, score));
            (bends + share * bend, bases + share * basis)
        })
    }
}

impl Params {
    /// A regression starts by predicting the mean target.
    pub(crate) fn first_intercept(&self, mean: f64) -> f64 {
        self.loss.link(mean).filter(|_| self.task == Task::Regression && self.fit_intercept).unwrap_or(0.0)
    }
}

impl Trainer {
    pub fn sample_targets(&self, examples: Examples, mut rows: Rows) -> Result<Vec<Sample>> {
        let total: f64 =
            (0..rows.len()).filter_map(|position| rows.get(position)).map(|row| examples.weight(row)).sum();
        let (mut samples, mut batch) = (vec![Sample::default(); self.units.len()], Batch::default());
        while !rows.is_empty() {
            batch.stage(examples, rows, usize::MAX, Centres::default())?;
            for (sample, unit) in samples.iter_mut().zip(&self.units) {
                let model = unit.bank.panels[0].grid.first;
                sample.0.extend(
                    (0..batch.block.len()).map(|row| (batch.target(row, model), batch.weights[row] / total)),
                );
            }
            rows = rows.skip(batch.block.len());
        }
        Ok(samples)
    }

    /// Gives each bank the loss's curvature on `rows` and, if it starts `cold`, its first intercept.
    pub fn calibrate(&mut self, params: &Params, examples: Examples, rows: Rows, cold: bool) -> Result<()> {
        if !self.columns.is_kept() || params.task == Task::OneClass {
            return Ok(());
        }
        for (sample, Unit { bank, .. }) in self.sample_targets(examples, rows)?.iter().zip(&mut self.units) {
            let score = params.first_intercept(sample.mean());
            if cold {
                bank.panels.iter_mut().for_each(|panel| panel.registers.intercept = [score; LANES]);
            }
            let registers = &mut bank.panels[0].registers;
            (registers.bend[0], registers.bend_basis[0]) = sample.curvature(&params.loss, score);
        }
        Ok(())
    }
}
