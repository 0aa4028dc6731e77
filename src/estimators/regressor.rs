//! Regression on one output.

use std::path::Path;

use ndarray::Array1;

use super::Slot;
use crate::{Dataset, IntoMatrix, Learner, Params, Prediction, Result, Targets, Task};

/// A linear regressor.
///
/// ```
/// use ndarray::array;
/// use schuss::{Params, Regressor};
///
/// let mut model = Regressor::new(Params::regressor())?;
/// model.fit(&array![[2019.0], [2020.0], [2021.0], [2022.0]], &[100.0, 110.0, 120.0, 130.0], None)?;
/// assert!((model.predict(&array![[2023.0]])?[0] - 140.0).abs() < 0.1);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct Regressor(Slot);

impl Regressor {
    /// An unfitted regressor.
    pub fn new(params: Params) -> Result<Self> {
        Slot::new(params, Task::Regression).map(Self)
    }

    /// Trains a new model, with a weight for each row or none.
    pub fn fit<'a>(&mut self, x: impl IntoMatrix<'a>, y: &[f64], weights: Option<&[f64]>) -> Result<()> {
        self.0.fit(&Dataset::new(x.into_matrix()?, Targets::Values { values: y, outputs: 1 }, weights)?)
    }

    /// Takes one step on each row of a batch.
    pub fn partial_fit<'a>(
        &mut self,
        x: impl IntoMatrix<'a>,
        y: &[f64],
        weights: Option<&[f64]>,
    ) -> Result<()> {
        self.0.partial_fit(&Dataset::new(
            x.into_matrix()?,
            Targets::Values { values: y, outputs: 1 },
            weights,
        )?)
    }

    /// The prediction for each row; under a log link, the mean.
    pub fn predict<'a>(&self, x: impl IntoMatrix<'a>) -> Result<Array1<f64>> {
        self.0.predict_one(x, Prediction::Value)
    }

    /// The weights, the history and the warnings.
    pub fn learner(&self) -> Result<&Learner> {
        self.0.learner()
    }

    /// Writes a model file, which Python can read too.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.0.save(path.as_ref(), None)
    }

    /// Reads a model file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(Slot::load(path.as_ref(), Task::Regression)?.0))
    }
}
