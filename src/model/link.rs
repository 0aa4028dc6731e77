//! From scores to what is asked for: classes, means and probabilities.

use serde::{Deserialize, Serialize};

use crate::data::Outputs;
use crate::kernel::{LANES, Real, load, padded, vectorized};
use crate::problem::Loss;

/// What a score means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// The value itself, or a margin.
    Identity,
    /// The logarithm of a mean.
    Log,
    /// The log odds of a class against the rest.
    Logit,
    /// The log probability of a class, up to a constant.
    Softmax,
    /// A probability that rises in a line from −1 to +1.
    Linear,
}

/// The class with the highest score. Two classes have one score, which speaks for the second.
#[inline(always)]
pub(super) fn best_class(scores: &[f64], classes: usize) -> usize {
    if let [score] = scores {
        return usize::from(*score > 0.0 && classes > 1);
    }
    let higher = |best: (usize, f64), (class, &score): (usize, &f64)| {
        std::hint::select_unpredictable(score > best.1, (class, score), best)
    };
    scores.iter().enumerate().fold((0, f64::NEG_INFINITY), higher).0
}

impl Link {
    pub fn of(loss: &Loss) -> Self {
        match loss {
            Loss::Tweedie { .. } => Self::Log,
            Loss::LogLoss => Self::Logit,
            Loss::Softmax => Self::Softmax,
            Loss::ModifiedHuber => Self::Linear,
            _ => Self::Identity,
        }
    }

    pub fn has_probabilities(self) -> bool {
        !matches!(self, Self::Identity | Self::Log)
    }

    /// What a regression with this score predicts.
    pub fn mean(self, score: f64) -> f64 {
        if self == Self::Log { f64::exp(f64::min(score, 709.0)) } else { score }
    }

    pub fn decide(self, outputs: Outputs, scores: &mut [f64]) -> &mut [f64] {
        match outputs {
            Outputs::Classes(count) => {
                let (models, rows) = (outputs.models(), scores.len() / outputs.models());
                (0..rows).for_each(|row| {
                    scores[row] = best_class(&scores[row * models..][..models], count) as f64
                });
                return &mut scores[..rows];
            }
            Outputs::Labels(_) => scores.iter_mut().for_each(|score| *score = f64::from(*score > 0.0)),
            Outputs::Values(_) => scores.iter_mut().for_each(|score| *score = self.mean(*score)),
            Outputs::Novelty => {
                scores.iter_mut().for_each(|score| *score = if *score >= 0.0 { 1.0 } else { -1.0 })
            }
        }
        scores
    }

    pub fn probabilities<'a>(
        self,
        outputs: Outputs,
        scores: &[f64],
        logarithm: bool,
        room: &'a mut Vec<f64>,
    ) -> &'a mut [f64] {
        room.clear();
        // Labels, and the two sides of one model, need no normalizing.
        let rivals = match outputs {
            Outputs::Classes(2) => {
                room.extend(scores.iter().flat_map(|&score| [-score, score]));
                None
            }
            outputs => {
                room.extend_from_slice(scores);
                matches!(outputs, Outputs::Classes(_)).then_some(outputs.models())
            }
        };
        let length = room.len();
        room.resize(padded(length), 0.0);

        if self == Self::Linear {
            room.iter_mut().for_each(|score| *score = (f64::clamp(*score, -1.0, 1.0) + 1.0) / 2.0);
            rivals.inspect(|&classes| room[..length].chunks_exact_mut(classes).for_each(normalize));
            room.iter_mut()
                .filter(|_| logarithm)
                .for_each(|probability| *probability = f64::ln(*probability));
            return &mut room[..length];
        }
        let Some(classes) = rivals else {
            map_vectors(room, if logarithm { Function::LogSigmoid } else { Function::Sigmoid });
            return &mut room[..length];
        };
        // In log space, so that scores far below zero keep their order.
        if self == Self::Logit {
            map_vectors(room, Function::LogSigmoid);
        }
        for row in room[..length].chunks_exact_mut(classes) {
            let mut shift = row.iter().copied().fold(f64::MIN, Real::max);
            row.iter_mut().for_each(|value| *value -= shift);
            if logarithm {
                shift = f64::ln(row.iter().map(|&value| Real::exp(value)).sum());
                row.iter_mut().for_each(|value| *value -= shift);
            }
        }
        if !logarithm {
            map_vectors(room, Function::Exp);
            room[..length].chunks_exact_mut(classes).for_each(normalize);
        }
        &mut room[..length]
    }
}

/// Scales a row to sum to 1. All zeros become uniform.
fn normalize(row: &mut [f64]) {
    match row.iter().sum::<f64>() {
        0.0 => row.fill(1.0 / row.len() as f64),
        sum => row.iter_mut().for_each(|value| *value /= sum),
    }
}

#[derive(Clone, Copy)]
enum Function {
    Exp,
    Sigmoid,
    LogSigmoid,
}

fn map_vectors(values: &mut [f64], function: Function) {
    vectorized!(simd => for chunk in values.chunks_exact_mut(LANES) {
        let vector = load(simd, chunk);
        match function {
            Function::Exp => vector.exp().store(chunk),
            Function::Sigmoid => vector.sigmoid().store(chunk),
            Function::LogSigmoid => (-(-vector).softplus()).store(chunk),
        }
    });
}
