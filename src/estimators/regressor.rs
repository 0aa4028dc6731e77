//! Regression, on one output or several.

use std::path::Path;

use ndarray::{Array1, Array2, ArrayView2};

use super::slot::Slot;
use super::{Choice, Learner, Search};
use crate::data::{Dataset, IntoMatrix, Targets};
use crate::error::Result;
use crate::model::Prediction;
use crate::params::{Params, Task};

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
        self.0.fit(&dataset(x, y, 1, weights)?)
    }

    /// Trains a model for each column of `y`. [`Self::score`] then takes its targets row after row.
    pub fn fit_outputs<'a>(
        &mut self,
        x: impl IntoMatrix<'a>,
        y: ArrayView2<f64>,
        weights: Option<&[f64]>,
    ) -> Result<()> {
        self.0.fit(&dataset(x, y.as_standard_layout().as_slice().unwrap_or_default(), y.ncols(), weights)?)
    }

    /// Chooses `alpha` by cross-validation, then trains on all rows with it.
    pub fn fit_cv<'a>(
        &mut self,
        x: impl IntoMatrix<'a>,
        y: &[f64],
        weights: Option<&[f64]>,
        search: Search,
    ) -> Result<Choice> {
        self.0.fit_cv(&dataset(x, y, 1, weights)?, search)
    }

    /// Takes one step on each row of a batch.
    pub fn partial_fit<'a>(
        &mut self,
        x: impl IntoMatrix<'a>,
        y: &[f64],
        weights: Option<&[f64]>,
    ) -> Result<()> {
        self.0.partial_fit(&dataset(x, y, self.outputs(), weights)?)
    }

    /// Takes one step on each row of a batch, for each column of `y`.
    pub fn partial_fit_outputs<'a>(
        &mut self,
        x: impl IntoMatrix<'a>,
        y: ArrayView2<f64>,
        weights: Option<&[f64]>,
    ) -> Result<()> {
        self.0.partial_fit(&dataset(
            x,
            y.as_standard_layout().as_slice().unwrap_or_default(),
            y.ncols(),
            weights,
        )?)
    }

    /// The prediction for each row; under a log link, the mean.
    pub fn predict<'a>(&self, x: impl IntoMatrix<'a>) -> Result<Array1<f64>> {
        self.0.predict_one(x, Prediction::Value)
    }

    /// The same, with a column for each output.
    pub fn predict_outputs<'a>(&self, x: impl IntoMatrix<'a>) -> Result<Array2<f64>> {
        self.learner()?.predict(x, Prediction::Value)
    }

    /// The weighted R², averaged over the outputs.
    pub fn score<'a>(&self, x: impl IntoMatrix<'a>, y: &[f64], weights: Option<&[f64]>) -> Result<f64> {
        self.learner()?.score(&dataset(x, y, self.outputs(), weights)?, None)
    }

    /// The mean of models with the same loss and columns. Without `shares`, each counts by its steps.
    pub fn merge(models: &[&Self], shares: Option<&[f64]>) -> Result<Self> {
        Slot::merge(models.iter().map(|model| &model.0), shares).map(Self)
    }

    fn outputs(&self) -> usize {
        self.learner().map_or(1, |learner| learner.outputs().models())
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

fn dataset<'a: 'b, 'b>(
    x: impl IntoMatrix<'a>,
    values: &'b [f64],
    outputs: usize,
    weights: Option<&'b [f64]>,
) -> Result<Dataset<'b>> {
    Dataset::new(x.into_matrix()?, Targets::Values { values, outputs }, weights)
}
