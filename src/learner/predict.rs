//! From scores to what is asked for: classes, means and probabilities.

use ndarray::Array2;

use super::Learner;
use crate::Loss;
use crate::data::{IntoMatrix, Matrix, Outputs};
use crate::error::{Error, Result, require_length};
use crate::kernel::{LANES, Real, load, padded, vectorized, zeroed};

/// What to predict for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prediction {
    /// `w·x + b` for each linear model. For one-class it is negative on outliers.
    Score,
    /// The number of the class; 0 or 1 for each label; each output's mean; or +1 for inliers and −1 for outliers.
    Value,
    /// The probability of each class, or of each label. Needs the log, softmax or modified Huber loss.
    Probability,
    /// Its logarithm.
    LogProbability,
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

impl Learner {
    /// The number of values that `what` has for each row.
    pub fn prediction_width(&self, what: Prediction) -> usize {
        match (what, self.outputs()) {
            (Prediction::Value, Outputs::Classes(_)) => 1,
            (Prediction::Probability | Prediction::LogProbability, Outputs::Classes(count)) => count,
            (_, outputs) => outputs.models(),
        }
    }

    /// Predicts `what`, with a row for each row of `x`.
    pub fn predict<'a>(&self, x: impl IntoMatrix<'a>, what: Prediction) -> Result<Array2<f64>> {
        let x = x.into_matrix()?;
        let shape = (x.rows(), self.prediction_width(what));
        let mut values = zeroed(shape.0.saturating_mul(shape.1))?;
        self.predict_into(&x, None, what, &mut values, |value| value)?;
        Ok(Array2::from_shape_vec(shape, values).expect("the length is the product"))
    }

    /// Predicts `what` for `rows` of `x`, or for all, into `output`, passing each value through `convert`.
    pub fn predict_into<T>(
        &self,
        x: &Matrix,
        rows: Option<&[u32]>,
        what: Prediction,
        mut output: &mut [T],
        convert: impl Fn(f64) -> T,
    ) -> Result<()> {
        if x.columns() != self.columns() {
            return Err(Error::Width { found: x.columns(), expected: self.columns() });
        }
        let (rows, loss) = (x.checked_rows(rows)?, &self.params().loss);
        require_length("the output", output.len(), rows.len() * self.prediction_width(what))?;
        let probabilities = matches!(what, Prediction::Probability | Prediction::LogProbability);
        if probabilities && !matches!(loss, Loss::LogLoss | Loss::Softmax | Loss::ModifiedHuber) {
            return Err(Error::conflict("probabilities", loss, "train with log_loss or modified_huber"));
        }
        let mut room = Vec::new();
        self.with_model(Some(x), |model| {
            model.score(x, rows, |_, scores| {
                let values = match what {
                    Prediction::Score => scores,
                    Prediction::Value => self.decide(scores),
                    _ => self.probabilities(scores, what == Prediction::LogProbability, &mut room),
                };
                let targets = output.split_off_mut(..values.len()).unwrap_or_default();
                targets.iter_mut().zip(values).for_each(|(target, &mut value)| *target = convert(value));
            })
        })
    }

    fn decide<'a>(&self, scores: &'a mut [f64]) -> &'a mut [f64] {
        match self.outputs() {
            Outputs::Classes(count) => {
                let (models, rows) = (self.outputs().models(), scores.len() / self.outputs().models());
                (0..rows).for_each(|row| {
                    scores[row] = best_class(&scores[row * models..][..models], count) as f64
                });
                return &mut scores[..rows];
            }
            Outputs::Labels(_) => scores.iter_mut().for_each(|score| *score = f64::from(*score > 0.0)),
            Outputs::Values(_) => {
                scores.iter_mut().for_each(|score| *score = self.params().loss.mean(*score))
            }
            Outputs::Novelty => {
                scores.iter_mut().for_each(|score| *score = if *score >= 0.0 { 1.0 } else { -1.0 })
            }
        }
        scores
    }

    fn probabilities<'a>(&self, scores: &[f64], logarithm: bool, room: &'a mut Vec<f64>) -> &'a mut [f64] {
        room.clear();
        // Labels, and the two sides of one model, need no normalizing.
        let rivals = match self.outputs() {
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

        let loss = &self.params().loss;
        if matches!(loss, Loss::ModifiedHuber) {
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
        if matches!(loss, Loss::LogLoss) {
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
