//! The estimators' spelling of the parameters: read from a dict, naming whichever is wrong, and written to one.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::Error;
use crate::params::{ClassWeight, Params, Task};
use crate::problem::{Loss, LossFunction, Penalty, PenaltyFunction, PenaltyScale};

const SCHEDULES: &[&str] =
    &["auto", "scale_free", "constant", "optimal", "invscaling", "adaptive", "pa1", "pa2", "adagrad", "ftrl"];
const CLASS_LOSSES: &[&str] = &["hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron"];
const SHARED_LOSSES: &[&str] =
    &["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"];
const VALUE_LOSSES: &[&str] = &["quantile", "poisson", "gamma", "tweedie"];

const DEFAULT_EPSILON: f64 = 0.1;

/// A dict of parameters. One that an estimator doesn't have keeps its default.
struct Reader<'a, 'py>(&'a Bound<'py, PyDict>);

impl<'py> Reader<'_, 'py> {
    fn read<T>(
        &self,
        name: &'static str,
        default: T,
        expected: &str,
        parse: impl FnOnce(&Bound<'py, PyAny>) -> Option<T>,
    ) -> PyResult<T> {
        let Some(value) = self.0.get_item(name)? else { return Ok(default) };
        match parse(&value) {
            Some(parsed) => Ok(parsed),
            None => Err(Error::Parameter {
                name,
                value: value.repr()?.to_string(),
                expected: expected.to_owned(),
            }
            .into()),
        }
    }

    fn number(&self, name: &'static str, default: f64) -> PyResult<f64> {
        self.read(name, default, "a number", |value| value.extract().ok())
    }

    fn optional(&self, name: &'static str) -> PyResult<Option<f64>> {
        self.read(name, None, "a number or None", |value| value.extract().ok())
    }

    fn count(&self, name: &'static str, default: usize) -> PyResult<usize> {
        self.read(name, default, "an integer, 1 or more", |value| value.extract().ok())
    }

    fn flag(&self, name: &'static str, default: bool) -> PyResult<bool> {
        self.read(name, default, "True or False", |value| value.extract().ok())
    }

    /// The first choice is the default.
    fn choice(&self, name: &'static str, choices: &[&'static str]) -> PyResult<&'static str> {
        let known = |value: &Bound<PyAny>| {
            choices.iter().copied().find(|choice| value.extract::<&str>().is_ok_and(|v| v == *choice))
        };
        self.read(name, choices[0], &format!("one of '{}'", choices.join("', '")), known)
    }

    fn variant<T: DeserializeOwned>(&self, name: &'static str, choices: &[&'static str]) -> PyResult<T> {
        Ok(serde_json::from_value(self.choice(name, choices)?.into()).expect("the choices are the variants"))
    }

    fn loss(&self, choices: &[&'static str]) -> PyResult<Loss> {
        let (epsilon, quantile, power) = (
            self.optional("epsilon")?.unwrap_or(DEFAULT_EPSILON),
            self.number("quantile", 0.5)?,
            self.number("power", 1.5)?,
        );
        [Loss::Huber { epsilon }, Loss::Quantile { quantile }, Loss::Tweedie { power }]
            .iter()
            .try_for_each(Loss::check)?;
        Ok(match (self.choice("loss", choices)?, self.choice("multi_class", &["ovr", "multinomial"])?) {
            ("log_loss", "multinomial") => Loss::Softmax,
            (name, "multinomial") => {
                return Err(Error::conflict(
                    "multi_class=\"multinomial\"",
                    format_args!("loss={name:?}"),
                    "use log_loss",
                )
                .into());
            }
            ("poisson", _) => Loss::POISSON,
            ("gamma", _) => Loss::GAMMA,
            (name, _) => {
                let fields = json!({"name": name, "epsilon": epsilon, "quantile": quantile, "power": power});
                serde_json::from_value(fields).expect("the choices are the variants")
            }
        })
    }

    fn penalty(&self) -> PyResult<Penalty> {
        let mixed = self.optional("l1_ratio")?.map(|l1_ratio| Penalty::ElasticNet { l1_ratio });
        mixed.as_ref().map_or(Ok(()), Penalty::check)?;
        let parse = |value: &Bound<PyAny>| match value.extract::<Option<&str>>().ok()? {
            None => Some(Some(Penalty::None)),
            Some("l2") => Some(Some(Penalty::L2)),
            Some("l1") => Some(Some(Penalty::L1)),
            Some("elasticnet") => Some(mixed),
            Some(_) => None,
        };
        let penalty =
            self.read("penalty", Some(Penalty::L2), "one of 'l2', 'l1', 'elasticnet', None", parse)?;
        Ok(penalty.ok_or_else(|| {
            Error::conflict("l1_ratio=None", "penalty=\"elasticnet\"", "set l1_ratio between 0 and 1")
        })?)
    }

    fn params(&self, task: Task) -> PyResult<Params> {
        let losses = if task == Task::Regression {
            [SHARED_LOSSES, VALUE_LOSSES]
        } else {
            [CLASS_LOSSES, SHARED_LOSSES]
        };
        let defaults = Params::classifier();
        let average = |value: &Bound<PyAny>| match value.extract::<bool>() {
            Ok(on) if value.is_instance_of::<PyBool>() || value.extract::<u64>().is_err() => {
                Some(on.then_some(1))
            }
            _ => value.extract().ok().map(Some),
        };
        let class_weight = |value: &Bound<PyAny>| match value.extract::<Option<&str>>() {
            Ok(None) => Some(ClassWeight::Uniform),
            Ok(Some(name)) => (name == "balanced").then_some(ClassWeight::Balanced),
            Err(_) => value
                .extract::<PyReadonlyArray1<f64>>()
                .ok()
                .map(|weights| ClassWeight::Given(weights.as_array().to_vec())),
        };
        let penalty_scale = |value: &Bound<PyAny>| match value.extract::<&str>() {
            Ok("auto") => Some(PenaltyScale::Auto),
            Ok("standardize") => Some(PenaltyScale::Standardize),
            Ok(_) => None,
            Err(_) => value.extract().ok().map(PenaltyScale::Given),
        };
        Ok(Params {
            task,
            loss: self.loss(&losses.concat())?,
            penalty: self.penalty()?,
            alpha: if task == Task::OneClass {
                Some(self.number("nu", 0.5)?)
            } else {
                self.optional("alpha")?
            },
            default_alpha: self.number("default_alpha", defaults.default_alpha)?,
            penalty_scale: self.read(
                "penalty_scale",
                PenaltyScale::Auto,
                "'auto', 'standardize' or a number for each column",
                penalty_scale,
            )?,
            relative_epsilon: self.optional("epsilon")?.is_none(),
            warm_start: self.flag("warm_start", false)?,
            fit_intercept: self.flag("fit_intercept", defaults.fit_intercept)?,
            positive: self.flag("positive", defaults.positive)?,
            class_weight: self.read(
                "class_weight",
                ClassWeight::Uniform,
                "a dict, 'balanced' or None",
                class_weight,
            )?,
            solver: self.variant("solver", &["sgd", "sag", "saga"])?,
            learning_rate: self.variant("learning_rate", SCHEDULES)?,
            eta0: self.optional("eta0")?,
            power_t: self.optional("power_t")?,
            average: self.read("average", None, "True, False, or the step at which to start", average)?,
            half_life: self.optional("half_life")?,
            max_iter: self.count("max_iter", defaults.max_iter)?,
            tol: self.optional("tol")?,
            n_iter_no_change: self.count("n_iter_no_change", defaults.n_iter_no_change)?,
            early_stopping: self.flag("early_stopping", defaults.early_stopping)?,
            validation_fraction: self.number("validation_fraction", defaults.validation_fraction)?,
            shuffle: self.flag("shuffle", defaults.shuffle)?,
            random_state: self.read("random_state", 0, "a seed", |value| value.extract().ok())?,
            n_jobs: self.count("n_jobs", defaults.n_jobs)?,
        })
    }
}

/// The inverse of [`Reader::params`], as JSON. Class weights are a list, in the order of the classes.
pub fn spell(params: &Params) -> Value {
    let mut values = json!(params);
    for name in ["loss", "penalty"] {
        for (key, value) in values[name].take().as_object().into_iter().flatten() {
            values[if key == "name" { name } else { key }] = value.clone();
        }
    }
    let changes = [
        Some(("nu", json!(params.alpha))),
        params.relative_epsilon.then_some(("epsilon", Value::Null)),
        params.average.is_none().then_some(("average", json!(false))),
        matches!(params.penalty, Penalty::None).then_some(("penalty", Value::Null)),
        matches!(params.loss, Loss::Softmax).then_some(("loss", json!("log_loss"))),
        matches!(params.loss, Loss::Softmax).then_some(("multi_class", json!("multinomial"))),
        (params.class_weight == ClassWeight::Uniform).then_some(("class_weight", Value::Null)),
    ];
    changes.into_iter().flatten().for_each(|(name, value)| values[name] = value);
    for name in ["class_weight", "penalty_scale"] {
        if let Some(given) = values[name].get("given").cloned() {
            values[name] = given;
        }
    }
    values
}

/// Checked parameters.
#[pyclass(name = "Params", module = "schuss._core", frozen)]
pub struct PyParams(pub Params);

#[pymethods]
impl PyParams {
    #[new]
    fn new(task: &str, values: &Bound<PyDict>) -> PyResult<Self> {
        let task = match task {
            "classification" => Task::Classification,
            "regression" => Task::Regression,
            _ => Task::OneClass,
        };
        let reader = Reader(values);
        let params = reader.params(task)?;
        params.check()?;
        // The core has no use for this one, but it is checked with the rest.
        let level = |value: &Bound<PyAny>| {
            (value.extract::<u64>().is_ok() || value.extract::<bool>().is_ok()).then_some(())
        };
        reader.read("verbose", (), "an integer, 0 or more", level)?;
        Ok(Self(params))
    }
}

/// The loss that `values` describes, at each pair of target and score.
#[pyfunction]
pub fn loss_values<'py>(
    values: &Bound<'py, PyDict>,
    y: PyReadonlyArray1<f64>,
    scores: PyReadonlyArray1<f64>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let loss = Reader(values).loss(&[CLASS_LOSSES, SHARED_LOSSES, VALUE_LOSSES].concat())?;
    let losses: Vec<f64> =
        y.as_array().iter().zip(scores.as_array()).map(|(&y, &p)| loss.value(y, p)).collect();
    Ok(losses.into_pyarray(values.py()))
}

/// The penalty that `values` describes, at each weight.
#[pyfunction]
pub fn penalty_values<'py>(
    values: &Bound<'py, PyDict>,
    weights: PyReadonlyArray1<f64>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let penalty = Reader(values).penalty()?;
    Ok(weights.as_array().map(|&weight| penalty.value(weight)).into_pyarray(values.py()))
}
