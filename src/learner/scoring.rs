//! The estimator's own score, weighted: accuracy for classes and labels, and R² for values.

use super::predict::best_class;
use super::{Learner, Setup};
use crate::data::{BLOCK_ROWS, Batch, Centres, Dataset, Examples, Outputs};
use crate::error::{Error, Result};
use crate::kernel::LANES;
use crate::model::Model;
use crate::train::{InMemory, Order, Source};

/// The weighted sums behind one output's R², about the first target so that an offset costs no digits.
#[derive(Clone, Copy, Default)]
struct Spread {
    origin: Option<f64>,
    sum: f64,
    squares: f64,
    errors: f64,
}

impl Spread {
    fn add(&mut self, y: f64, prediction: f64, weight: f64) {
        let centred = y - *self.origin.get_or_insert(y);
        self.sum += weight * centred;
        self.squares += weight * centred * centred;
        self.errors += weight * (y - prediction).powi(2);
    }

    fn r2(self, weight: f64) -> f64 {
        let variation = self.squares - self.sum * (self.sum / weight);
        if variation > 0.0 {
            (1.0 - self.errors / variation).max(-1e300)
        } else {
            f64::from(self.errors == 0.0)
        }
    }
}

impl Setup {
    pub(super) fn score(&self, model: &Model, source: &mut dyn Source) -> Result<f64> {
        let models = self.shape.models;
        let (mut total, mut correct, mut spreads) = (0.0, 0.0, vec![Spread::default(); models]);
        let mut scores = vec![0.0; BLOCK_ROWS * models + LANES];
        source.pass(Order::AsGiven, &mut |examples, mut rows| {
            let mut batch = Batch::default();
            while !rows.is_empty() {
                batch.stage(examples, rows, usize::MAX, Centres::default())?;
                for (position, scores) in
                    model.score_block(&batch.block, &mut scores).chunks_exact(models).enumerate()
                {
                    let (weight, target) = (batch.weights[position], |model| batch.target(position, model));
                    total += weight;
                    match self.outputs {
                        Outputs::Classes(count) => {
                            let class = examples.data.class(batch.block.ids()[position] as usize);
                            correct += weight * f64::from(best_class(scores, count) == class);
                        }
                        Outputs::Labels(_) => {
                            let right =
                                |(label, &score): (usize, &f64)| (score > 0.0) == (target(label) > 0.0);
                            correct += weight * f64::from(scores.iter().enumerate().all(right));
                        }
                        Outputs::Values(_) => spreads.iter_mut().enumerate().for_each(|(output, spread)| {
                            spread.add(target(output), self.params.loss.mean(scores[output]), weight);
                        }),
                        Outputs::Novelty => {
                            return Err(Error::Data("a one-class model has no score".to_owned()));
                        }
                    }
                }
                rows = rows.skip(batch.block.len());
            }
            Ok(())
        })?;
        Ok(match self.outputs {
            Outputs::Values(_) => spreads.iter().map(|spread| spread.r2(total)).sum::<f64>() / models as f64,
            _ => correct / total,
        })
    }
}

impl Learner {
    /// The weighted accuracy or R² on `rows` of `data`, or on all of them.
    pub fn score(&self, data: &Dataset, rows: Option<&[u32]>) -> Result<f64> {
        self.setup.check_batch(data)?;
        let rows = data.x.checked_rows(rows)?;
        let rows = (0..rows.len()).filter_map(|position| rows.get(position)).map(|row| row as u32).collect();
        self.with_model(None, |model| {
            self.setup.score(model, &mut InMemory { examples: Examples::new(data, &[]), rows })
        })
    }
}
