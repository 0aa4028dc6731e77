//! Classification, with labels of the caller's own type.

use std::fmt::Debug;
use std::path::Path;

use ndarray::Array2;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::slot::Slot;
use super::{Choice, Learner, Search};
use crate::data::{Dataset, IntoMatrix, Outputs, Targets};
use crate::error::{Error, Result};
use crate::model::Prediction;
use crate::params::{Params, Task};

/// A type of class label, such as an integer or a string.
pub trait Label: Ord + Clone + Debug {}

impl<T: Ord + Clone + Debug> Label for T {}

/// A linear classifier.
///
/// ```
/// use ndarray::array;
/// use schuss::{Classifier, Params};
///
/// let x = array![[150.0, 45.0], [160.0, 55.0], [165.0, 58.0], [180.0, 80.0], [190.0, 95.0]];
/// let mut model = Classifier::new(Params::classifier())?;
/// model.fit(&x, &["small", "small", "small", "large", "large"], None)?;
/// assert_eq!(model.predict(&array![[155.0, 50.0], [185.0, 90.0]])?, ["small", "large"]);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct Classifier<L> {
    slot: Slot,
    classes: Vec<L>,
    /// Whether the classes were given beforehand, so that any other label is an error.
    declared: bool,
}

impl<L: Label> Classifier<L> {
    /// An unfitted classifier.
    pub fn new(params: Params) -> Result<Self> {
        Ok(Self { slot: Slot::new(params, Task::Classification)?, classes: Vec::new(), declared: false })
    }

    /// An unfitted classifier that knows its classes, whether or not the rows have them all.
    pub fn with_classes(params: Params, classes: &[L]) -> Result<Self> {
        Ok(Self { classes: encode(&[], classes).0, declared: true, ..Self::new(params)? })
    }

    /// Trains a new model, with a weight for each row or none.
    pub fn fit<'a>(&mut self, x: impl IntoMatrix<'a>, y: &[L], weights: Option<&[f64]>) -> Result<()> {
        let warm = self.slot.params.warm_start && self.slot.learner.is_some();
        let (classes, labels) = self.encode(y, self.declared || warm)?;
        self.slot.fit(&dataset(x, &labels, classes.len(), weights)?)?;
        self.classes = classes;
        Ok(())
    }

    /// Chooses `alpha` by cross-validation, then trains on all rows with it.
    pub fn fit_cv<'a>(
        &mut self,
        x: impl IntoMatrix<'a>,
        y: &[L],
        weights: Option<&[f64]>,
        search: Search,
    ) -> Result<Choice> {
        let (classes, labels) = self.encode(y, self.declared)?;
        let choice = self.slot.fit_cv(&dataset(x, &labels, classes.len(), weights)?, search)?;
        self.classes = classes;
        Ok(choice)
    }

    /// Takes one step on each row of a batch. Unless they were declared, classes are added as they appear.
    pub fn partial_fit<'a>(
        &mut self,
        x: impl IntoMatrix<'a>,
        y: &[L],
        weights: Option<&[f64]>,
    ) -> Result<()> {
        let (classes, labels) = if self.declared { self.encode(y, true)? } else { encode(&self.classes, y) };
        let data = dataset(x, &labels, classes.len(), weights)?;
        match &self.slot.learner {
            _ if y.is_empty() => return Ok(()),
            Some(learner) if classes.len() > self.classes.len() => {
                let positions: Vec<usize> =
                    self.classes.iter().map(|old| classes.partition_point(|class| class < old)).collect();
                let mut grown = learner.with_classes(&positions, classes.len())?;
                grown.partial_fit(&data, &mut ())?;
                self.slot.learner = Some(grown);
            }
            _ => self.slot.partial_fit(&data)?,
        }
        if self.slot.learner.is_some() {
            self.classes = classes;
        }
        Ok(())
    }

    /// The class of each row.
    pub fn predict<'a>(&self, x: impl IntoMatrix<'a>) -> Result<Vec<L>> {
        let numbers = self.slot.predict_one(x, Prediction::Value)?;
        Ok(numbers.iter().map(|&number| self.classes[number as usize].clone()).collect())
    }

    /// The score of each class, or one score that is positive for the second of two.
    pub fn decision_function<'a>(&self, x: impl IntoMatrix<'a>) -> Result<Array2<f64>> {
        self.learner()?.predict(x, Prediction::Score)
    }

    /// The probability of each class. Needs the log, softmax or modified Huber loss.
    pub fn predict_proba<'a>(&self, x: impl IntoMatrix<'a>) -> Result<Array2<f64>> {
        self.learner()?.predict(x, Prediction::Probability)
    }

    /// The weighted accuracy.
    pub fn score<'a>(&self, x: impl IntoMatrix<'a>, y: &[L], weights: Option<&[f64]>) -> Result<f64> {
        let x = x.into_matrix()?;
        let predicted = self.predict(x.clone())?;
        let right: Vec<u32> =
            y.iter().enumerate().map(|(row, label)| u32::from(predicted.get(row) == Some(label))).collect();
        let data = dataset(x, &right, 2, weights)?;
        let sum = |of: fn(u32) -> u32| {
            right.iter().enumerate().map(|(row, &right)| data.weight(row) * f64::from(of(right))).sum::<f64>()
        };
        Ok(sum(|right| right) / sum(|_| 1))
    }

    /// The mean of models with the same classes and columns. Without `shares`, each counts by its steps.
    pub fn merge(models: &[&Self], shares: Option<&[f64]>) -> Result<Self> {
        let slot = Slot::merge(models.iter().map(|model| &model.slot), shares)?;
        if models.iter().any(|model| model.classes != models[0].classes) {
            return Err(Error::Data(
                "the models differ in their classes: declare them with with_classes".to_owned(),
            ));
        }
        Ok(Self { slot, classes: models[0].classes.clone(), declared: models[0].declared })
    }

    /// The classes and each row's number: those of `y`, or if they are `fixed`, the known ones.
    fn encode(&self, y: &[L], fixed: bool) -> Result<(Vec<L>, Vec<u32>)> {
        match y.iter().find(|label| fixed && self.classes.binary_search(label).is_err()) {
            Some(label) => Err(Error::Data(format!(
                "y has the unknown label {label:?}; the classes are {:?}",
                self.classes
            ))),
            None => Ok(encode(if fixed { &self.classes } else { &[] }, y)),
        }
    }

    /// The classes, in order.
    pub fn classes(&self) -> &[L] {
        &self.classes
    }

    /// The weights, the history and the warnings.
    pub fn learner(&self) -> Result<&Learner> {
        self.slot.learner()
    }

    /// Writes a model file, which Python can read too.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        L: Serialize,
    {
        let classes = self.classes.iter().map(serde_json::to_value).collect::<Result<_, _>>();
        self.slot.save(
            path.as_ref(),
            Some(classes.map_err(|error| Error::Data(format!("cannot store the classes: {error}")))?),
        )
    }

    /// Reads a model file whose classes are of type `L`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self>
    where
        L: DeserializeOwned,
    {
        let (slot, classes) = Slot::load(path.as_ref(), Task::Classification)?;
        let classes: Vec<L> =
            serde_json::from_value(classes.unwrap_or_default().into()).map_err(|error| {
                Error::Data(format!("the classes aren't of type {}: {error}", std::any::type_name::<L>()))
            })?;
        if slot.learner()?.outputs() != Outputs::Classes(classes.len()) || !classes.is_sorted() {
            return Err(Error::Data(
                "the file has no sorted list of its classes: open it with Learner::load".to_owned(),
            ));
        }
        Ok(Self { slot, classes, declared: false })
    }
}

fn dataset<'a: 'b, 'b>(
    x: impl IntoMatrix<'a>,
    labels: &'b [u32],
    count: usize,
    weights: Option<&'b [f64]>,
) -> Result<Dataset<'b>> {
    Dataset::new(x.into_matrix()?, Targets::Classes { labels, count }, weights)
}

/// The `known` classes together with those of `y`, in order, and the number of each row's.
fn encode<L: Label>(known: &[L], y: &[L]) -> (Vec<L>, Vec<u32>) {
    let mut classes = known.to_vec();
    for label in y {
        if let Err(position) = classes.binary_search(label) {
            classes.insert(position, label.clone());
        }
    }
    let labels = y.iter().map(|label| classes.partition_point(|class| class < label) as u32).collect();
    (classes, labels)
}
