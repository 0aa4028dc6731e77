//! The three estimators: a [`Learner`] with the types of one task.

mod classifier;
mod one_class;
mod regressor;

use std::path::Path;

pub use classifier::{Classifier, Label};
use ndarray::Array1;
pub use one_class::OneClassSvm;
pub use regressor::Regressor;

use crate::error::{Error, Result};
use crate::{Dataset, FitOptions, IntoMatrix, Learner, Notes, Params, Prediction, Task};

/// What the estimators share: parameters, and a learner once there is data.
struct Slot {
    params: Params,
    learner: Option<Learner>,
    feature_names: Option<Vec<String>>,
}

impl Slot {
    fn new(params: Params, task: Task) -> Result<Self> {
        if params.task != task {
            return Err(Error::Data(format!(
                "the parameters are for {:?}, but the estimator is for {task:?}",
                params.task
            )));
        }
        params.check()?;
        Ok(Self { params, learner: None, feature_names: None })
    }

    fn learner(&self) -> Result<&Learner> {
        self.learner.as_ref().ok_or(Error::NotFitted)
    }

    fn fit(&mut self, data: &Dataset) -> Result<()> {
        (self.learner, self.feature_names) =
            (Some(Learner::fit(&self.params, data, FitOptions::default())?), None);
        Ok(())
    }

    fn partial_fit(&mut self, data: &Dataset) -> Result<()> {
        if let Some(learner) = &mut self.learner {
            return learner.partial_fit(data, &mut ());
        }
        let mut learner = Learner::new(&self.params, data.x.columns(), data.outputs(), data.x.is_sparse())?;
        learner.partial_fit(data, &mut ())?;
        self.learner = (learner.steps() > 0).then_some(learner);
        Ok(())
    }

    /// A prediction that has one value for each row.
    fn predict_one<'a>(&self, x: impl IntoMatrix<'a>, what: Prediction) -> Result<Array1<f64>> {
        Ok(self.learner()?.predict(x, what)?.remove_axis(ndarray::Axis(1)))
    }

    fn save(&self, path: &Path, classes: Option<Vec<serde_json::Value>>) -> Result<()> {
        self.learner()?
            .save(path, &Notes { classes, feature_names: self.feature_names.clone(), python: None })
    }

    fn load(path: &Path, task: Task) -> Result<(Self, Option<Vec<serde_json::Value>>)> {
        let (learner, notes) = Learner::load(path)?;
        let slot = Self::new(learner.params().clone(), task)?;
        if learner.prediction_width(Prediction::Value) > 1 {
            return Err(Error::Data(format!(
                "the model predicts {:?}: open it with Learner::load",
                learner.outputs()
            )));
        }
        Ok((Self { learner: Some(learner), feature_names: notes.feature_names, ..slot }, notes.classes))
    }
}
