//! Cross-validation, with each fold's model handed to Python to score.

use pyo3::prelude::*;

use super::arrays::{Data, Flat, Triple, outputs};
use super::learner::PyLearner;
use super::params::PyParams;
use super::watcher::Watcher;
use crate::error::Error;
use crate::estimators::CrossValidation;

#[pyfunction]
pub fn rescaled_alphas() -> Vec<f64> {
    CrossValidation::RESCALED_ALPHAS.to_vec()
}

/// Calls `finished(alpha's position, fold, learner)` for each model of the grid. No `alphas` means the rescaled ones.
#[pyfunction]
pub fn cross_validate<'py>(
    py: Python<'py>,
    params: &PyParams,
    kind: (String, usize),
    data: Triple<'py>,
    alphas: Option<Vec<f64>>,
    training_rows: Vec<Bound<'py, PyAny>>,
    finished: Py<PyAny>,
) -> PyResult<()> {
    let data = Data::borrow(&data, outputs(&kind.0, kind.1))?;
    let folds =
        training_rows.iter().map(|rows| Flat::<u32>::require(rows, 1)).collect::<PyResult<Vec<_>>>()?;
    let (data, folds) = (data.checker(), folds.iter().map(Flat::values).collect::<Vec<_>>());
    let grid = CrossValidation {
        alphas: alphas.as_deref().unwrap_or(&CrossValidation::RESCALED_ALPHAS),
        training_rows: &folds,
    };
    let mut raised = None;
    let score = |alpha, fold, learner| {
        raised = Python::attach(|py| finished.call1(py, (alpha, fold, PyLearner::wrap(learner))).err());
        if raised.is_some() { Err(Error::Interrupted) } else { Ok(()) }
    };
    let result = Watcher::watch(py, None, |watcher| match alphas {
        Some(_) => grid.run(&params.0, &data()?, watcher, score),
        None => grid.run_rescaled(&params.0, &data()?, watcher, score),
    });
    raised.map_or(result, Err)
}
