//! The model that predicts.

mod link;
mod score;
mod scorer;
mod weights;

use std::borrow::Cow;
use std::fmt::{self, Debug};
use std::ops::Range;
use std::sync::Arc;

pub(crate) use link::Link;
use ndarray::Array2;
pub(crate) use score::score;
pub(crate) use scorer::Scorer;
pub(crate) use weights::{PanelWeights, Weights};

use crate::data::{
    BLOCK_ROWS, Dataset, InMemory, IntoMatrix, Matrix, Numbering, Outputs, Pass, ROW_WORK, Restated, Rows,
};
use crate::error::{Error, Result, require_length};
use crate::kernel::{Shape, zeroed};

/// A piece of a prediction has about this many values of X, which stay in the second-level cache.
const PIECE_VALUES: usize = 1 << 15;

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

impl Prediction {
    pub(crate) fn width(self, outputs: Outputs) -> usize {
        match (self, outputs) {
            (Self::Value, Outputs::Classes(_)) => 1,
            (Self::Probability | Self::LogProbability, Outputs::Classes(count)) => count,
            _ => outputs.models(),
        }
    }
}

/// Linear models and what their scores mean: all that prediction needs. It never changes, and clones share
/// its weights.
///
/// ```
/// use ndarray::array;
/// use schuss::{Params, Prediction, Regressor};
///
/// let mut regressor = Regressor::new(Params::regressor())?;
/// regressor.fit(&array![[1.0], [2.0], [3.0]], &[10.0, 20.0, 30.0], None)?;
/// let model = regressor.learner()?.model();
/// let server = std::thread::spawn(move || model.predict(&array![[4.0]], Prediction::Value));
/// regressor.partial_fit(&array![[4.0]], &[0.0], None)?;
/// assert!((server.join().unwrap()?[[0, 0]] - 40.0).abs() < 0.01);
/// # Ok::<(), schuss::Error>(())
/// ```
#[derive(Clone)]
pub struct LinearModel {
    pub(crate) weights: Arc<Weights>,
    pub(crate) outputs: Outputs,
    pub(crate) link: Link,
    pub(crate) numbering: Numbering,
}

impl Debug for LinearModel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = formatter.debug_struct("LinearModel");
        fields.field("columns", &self.columns()).field("outputs", &self.outputs).field("link", &self.link);
        fields.finish_non_exhaustive()
    }
}

impl LinearModel {
    /// The number of columns of X.
    pub fn columns(&self) -> usize {
        self.numbering.width(self.weights.shape.width)
    }

    /// What is predicted.
    pub fn outputs(&self) -> Outputs {
        self.outputs
    }

    /// The weights, with a row for each linear model.
    pub fn coefficients(&self) -> Result<Array2<f64>> {
        let (shape, rows) =
            ((self.weights.shape.models, self.columns()), self.weights.to_rows(&self.numbering)?);
        Ok(Array2::from_shape_vec(shape, rows).expect("the length is the product"))
    }

    /// The intercept of each linear model. For one-class it is minus the offset.
    pub fn intercepts(&self) -> Vec<f64> {
        self.weights.intercepts()
    }

    /// The number of values that `what` has for each row.
    pub fn prediction_width(&self, what: Prediction) -> usize {
        what.width(self.outputs)
    }

    /// Predicts `what`, with a row for each row of `x`.
    pub fn predict<'a>(&self, x: impl IntoMatrix<'a>, what: Prediction) -> Result<Array2<f64>> {
        self.predict_rows(&x.into_matrix()?, what, 1)
    }

    pub(crate) fn predict_rows(&self, x: &Matrix, what: Prediction, threads: usize) -> Result<Array2<f64>> {
        let shape = (x.rows(), self.prediction_width(what));
        let (mut values, model) = (zeroed(shape.0.saturating_mul(shape.1))?, self.fastest_for(x.stored())?);
        let restated = model.restate(x)?;
        let x = &restated.matrix();
        self.check(what)?;
        self.in_pieces((x.rows(), x.stored()), threads, &mut values, |rows, output| {
            model.write(x, Rows::Between(rows.start, rows.end), what, output, |value| value)
        })?;
        Ok(Array2::from_shape_vec(shape, values).expect("the length is the product"))
    }

    /// Predicts `what` for `rows` of `x`, or for all, into `output`, passing each value through `convert`.
    pub fn predict_into<T>(
        &self,
        x: &Matrix,
        rows: Option<&[u32]>,
        what: Prediction,
        output: &mut [T],
        convert: impl Fn(f64) -> T,
    ) -> Result<()> {
        let restated = self.restate(x)?;
        self.check(what)?;
        let rows = x.checked_rows(rows)?;
        require_length("the output", output.len(), rows.len() * self.prediction_width(what))?;
        self.write(&restated.matrix(), rows, what, output, convert)
    }

    /// Has `predict` fill the `output` for so many rows and stored values, a piece at a time on up to so many `threads`.
    pub(crate) fn in_pieces<T: Send>(
        &self,
        (rows, stored): (usize, usize),
        threads: usize,
        output: &mut [T],
        predict: impl Fn(Range<usize>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        // Checking sparse rows may take a table of all columns.
        let length =
            PIECE_VALUES.max(self.columns()).div_ceil(stored / rows.max(1) + 1).next_multiple_of(BLOCK_ROWS);
        if rows <= length {
            return predict(0..rows, output);
        }
        let mut pieces =
            Vec::from_iter((0..rows).step_by(length).zip(output.chunks_mut(length * (output.len() / rows))));
        let work = (stored + rows * ROW_WORK).saturating_mul(self.outputs.models());
        Pass { threads, progress: &mut |_| Ok(()) }.share_out(&mut pieces, work, |(start, output), _| {
            predict(*start..rows.min(*start + length), output)
        })
    }

    /// The same model, with a place for every column if that costs less than to look up those of so many `stored` values.
    pub(crate) fn fastest_for(&self, stored: usize) -> Result<Cow<'_, Self>> {
        let shape = Shape { width: self.columns(), ..self.weights.shape };
        if self.numbering.columns().is_none() || (stored as u128) < shape.cells() {
            return Ok(Cow::Borrowed(self));
        }
        let weights = Arc::new(self.weights.with_all_columns(&self.numbering, shape)?);
        Ok(Cow::Owned(Self { weights, numbering: Numbering::default(), ..self.clone() }))
    }

    fn restate<'a>(&self, x: &'a Matrix<'a>) -> Result<Restated<'a>> {
        self.numbering.restate(x, self.weights.shape.width)
    }

    fn check(&self, what: Prediction) -> Result<()> {
        let probabilities = matches!(what, Prediction::Probability | Prediction::LogProbability);
        if probabilities && !self.link.has_probabilities() {
            return Err(Error::conflict(
                "probabilities",
                "this loss",
                "train with log_loss or modified_huber",
            ));
        }
        Ok(())
    }

    fn write<T>(
        &self,
        x: &Matrix,
        rows: Rows,
        what: Prediction,
        mut output: &mut [T],
        convert: impl Fn(f64) -> T,
    ) -> Result<()> {
        let mut room = Vec::new();
        self.weights.scorer().score(x, rows, |scores| {
            let values = match what {
                Prediction::Score => scores,
                Prediction::Value => self.link.decide(self.outputs, scores),
                _ => self.link.probabilities(
                    self.outputs,
                    scores,
                    what == Prediction::LogProbability,
                    &mut room,
                ),
            };
            let targets = output.split_off_mut(..values.len()).unwrap_or_default();
            targets.iter_mut().zip(values).for_each(|(target, &mut value)| *target = convert(value));
        })
    }

    /// The weighted accuracy or R² on `rows` of `data`, or on all of them.
    pub fn score(&self, data: &Dataset, rows: Option<&[u32]>) -> Result<f64> {
        data.check_shape(self.columns(), self.outputs)?;
        data.x.checked_rows(rows)?;
        let restated = self.restate(&data.x)?;
        let data = &restated.dataset(data);
        let mut source = InMemory::new(data, &[], rows.map(<[u32]>::to_vec));
        score(&self.weights, self.link, &mut source, &mut Pass { threads: 1, progress: &mut |_| Ok(()) })
    }
}
