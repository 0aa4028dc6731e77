//! Outlier detection.

use std::path::Path;

use ndarray::Array1;

use super::Learner;
use super::slot::Slot;
use crate::data::{Dataset, IntoMatrix, Targets};
use crate::error::Result;
use crate::model::Prediction;
use crate::params::{Params, Task};

/// A plane that separates all but a share ν of the rows from the origin.
///
/// ```
/// use ndarray::array;
/// use schuss::{OneClassSvm, Params};
///
/// let x = array![[1.0, 1.0], [5.0, 6.0], [6.0, 5.0], [6.0, 6.0]];
/// let mut model = OneClassSvm::new(Params::one_class(0.25))?;
/// model.fit(&x, None)?;
/// assert_eq!(model.is_inlier(&x)?, [false, true, true, true]);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct OneClassSvm(Slot);

impl OneClassSvm {
    /// An unfitted detector.
    pub fn new(params: Params) -> Result<Self> {
        Slot::new(params, Task::OneClass).map(Self)
    }

    /// Trains a new model, with a weight for each row or none.
    pub fn fit<'a>(&mut self, x: impl IntoMatrix<'a>, weights: Option<&[f64]>) -> Result<()> {
        self.0.fit(&Dataset::new(x.into_matrix()?, Targets::None, weights)?)
    }

    /// Takes one step on each row of a batch.
    pub fn partial_fit<'a>(&mut self, x: impl IntoMatrix<'a>, weights: Option<&[f64]>) -> Result<()> {
        self.0.partial_fit(&Dataset::new(x.into_matrix()?, Targets::None, weights)?)
    }

    /// Whether each row is on the side of the training rows.
    pub fn is_inlier<'a>(&self, x: impl IntoMatrix<'a>) -> Result<Vec<bool>> {
        Ok(self.0.predict_one(x, Prediction::Value)?.iter().map(|&side| side > 0.0).collect())
    }

    /// A score for each row, negative for an outlier.
    pub fn decision_function<'a>(&self, x: impl IntoMatrix<'a>) -> Result<Array1<f64>> {
        self.0.predict_one(x, Prediction::Score)
    }

    /// The mean of detectors with the same ν and columns. Without `shares`, each counts by its steps.
    pub fn merge(models: &[&Self], shares: Option<&[f64]>) -> Result<Self> {
        Slot::merge(models.iter().map(|model| &model.0), shares).map(Self)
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
        Ok(Self(Slot::load(path.as_ref(), Task::OneClass)?.0))
    }
}
