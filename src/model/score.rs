//! The estimator's own score, weighted: accuracy for classes and labels, and R² for values.

use super::link::best_class;
use super::{Link, Weights};
use crate::data::{Chunk, Order, Outputs, Pass, Source};
use crate::error::{Error, Result};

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

pub fn score(weights: &Weights, link: Link, source: &mut dyn Source, pass: &mut Pass) -> Result<f64> {
    let models = weights.shape.models;
    let (mut total, mut correct, mut spreads) = (0.0, 0.0, Vec::new());
    source.pass(Order::AsGiven, &mut |Chunk { examples, rows, .. }| {
        let data = examples.data;
        weights.scorer().score_examples((examples, rows), pass, |batch, scores| {
            for (position, scores) in scores.chunks_exact(models).enumerate() {
                let (weight, target) = (batch.weights[position], |model| batch.target(position, model));
                total += weight;
                match data.outputs() {
                    Outputs::Classes(count) => {
                        let class = data.class(batch.block.ids()[position] as usize);
                        correct += weight * f64::from(best_class(scores, count) == class);
                    }
                    Outputs::Labels(_) => {
                        let right = |(label, &score): (usize, &f64)| (score > 0.0) == (target(label) > 0.0);
                        correct += weight * f64::from(scores.iter().enumerate().all(right));
                    }
                    Outputs::Values(_) => {
                        spreads.resize(models, Spread::default());
                        for (output, spread) in spreads.iter_mut().enumerate() {
                            spread.add(target(output), link.mean(scores[output]), weight);
                        }
                    }
                    Outputs::Novelty => {
                        return Err(Error::Data("a one-class model has no score".to_owned()));
                    }
                }
            }
            Ok(())
        })
    })?;
    let mean_r2 = || spreads.iter().map(|spread| spread.r2(total)).sum::<f64>() / models as f64;
    Ok(if spreads.is_empty() { correct / total } else { mean_r2() })
}
