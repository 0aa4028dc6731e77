//! What the typed estimators share.

use std::path::Path;

use ndarray::Array1;

use super::{Choice, FitOptions, Learner, Search};
use crate::data::{Dataset, IntoMatrix, Outputs};
use crate::error::{Error, Result};
use crate::io::Notes;
use crate::model::Prediction;
use crate::params::{CheckedParams, Params, Task};

/// Parameters, and a learner once there is data.
pub struct Slot {
    pub params: CheckedParams,
    pub learner: Option<Learner>,
    feature_names: Option<Vec<String>>,
}

impl Slot {
    pub fn new(params: Params, task: Task) -> Result<Self> {
        if params.task != task {
            return Err(Error::Data(format!(
                "the parameters are for {:?}, but the estimator is for {task:?}",
                params.task
            )));
        }
        Ok(Self { params: params.check()?, learner: None, feature_names: None })
    }

    pub fn learner(&self) -> Result<&Learner> {
        self.learner.as_ref().ok_or(Error::NotFitted)
    }

    pub fn fit(&mut self, data: &Dataset) -> Result<()> {
        let previous = self.learner.as_ref().filter(|_| self.params.warm_start);
        previous.map_or(Ok(()), |old| data.check_shape(old.columns(), old.outputs()))?;
        let weights =
            previous.map(|old| Ok::<_, Error>((old.coefficients()?, old.intercepts()))).transpose()?;
        let start = weights
            .as_ref()
            .map(|(coefficients, intercepts)| (coefficients.as_slice().unwrap_or_default(), &intercepts[..]));
        let learner = Learner::fit(&self.params, data, FitOptions { start, ..FitOptions::default() })?;
        (self.learner, self.feature_names) = (Some(learner), None);
        Ok(())
    }

    pub fn fit_cv(&mut self, data: &Dataset, search: Search) -> Result<Choice> {
        let (choice, learner) = search.run(&self.params, data)?;
        (self.learner, self.feature_names) = (Some(learner), None);
        Ok(choice)
    }

    pub fn merge<'a>(slots: impl Iterator<Item = &'a Self> + Clone, shares: Option<&[f64]>) -> Result<Self> {
        let learner = Learner::merge(&slots.clone().map(Self::learner).collect::<Result<Vec<_>>>()?, shares)?;
        let feature_names = slots.into_iter().next().and_then(|first| first.feature_names.clone());
        Ok(Self { params: learner.params().check()?, learner: Some(learner), feature_names })
    }

    pub fn partial_fit(&mut self, data: &Dataset) -> Result<()> {
        if let Some(learner) = &mut self.learner {
            return learner.partial_fit(data, &mut ());
        }
        let mut learner = Learner::new(&self.params, data.x.columns(), data.outputs(), data.x.is_sparse())?;
        learner.partial_fit(data, &mut ())?;
        self.learner = (learner.steps() > 0).then_some(learner);
        Ok(())
    }

    /// A prediction that has one value for each row.
    pub fn predict_one<'a>(&self, x: impl IntoMatrix<'a>, what: Prediction) -> Result<Array1<f64>> {
        if self.learner()?.prediction_width(what) > 1 {
            return Err(Error::Data("the model has several outputs: use predict_outputs".to_owned()));
        }
        Ok(self.learner()?.predict(x, what)?.remove_axis(ndarray::Axis(1)))
    }

    pub fn save(&self, path: &Path, classes: Option<Vec<serde_json::Value>>) -> Result<()> {
        self.learner()?
            .save(path, &Notes { classes, feature_names: self.feature_names.clone(), python: None })
    }

    pub fn load(path: &Path, task: Task) -> Result<(Self, Option<Vec<serde_json::Value>>)> {
        let (learner, notes) = Learner::load(path)?;
        let slot = Self::new(learner.params().clone(), task)?;
        if matches!(learner.outputs(), Outputs::Labels(_)) {
            return Err(Error::Data(format!(
                "the model predicts {:?}: open it with Learner::load",
                learner.outputs()
            )));
        }
        Ok((Self { learner: Some(learner), feature_names: notes.feature_names, ..slot }, notes.classes))
    }
}
