//! Files, spools and shards as Python objects.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arrays::{Data, Flat, Triple, kind, outputs};
use super::detached;
use super::learner::{PyLearner, Weights, borrow_weights};
use super::params::PyParams;
use super::watcher::Watcher;
use crate::{Consensus, Error, FitOptions, Monitor, Result, Spool, SvmlightOptions, SvmlightReader, Table};

type Array<'py, T> = Bound<'py, PyArray1<T>>;

/// A value that one method uses up.
struct Once<T>(Mutex<Option<T>>);

impl<T> Once<T> {
    fn new(value: T) -> Self {
        Self(Mutex::new(Some(value)))
    }

    fn lock(&self) -> MutexGuard<'_, Option<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        work(self.lock().as_mut().ok_or_else(used_up)?)
    }

    fn take(&self) -> Result<T> {
        self.lock().take().ok_or_else(used_up)
    }
}

fn used_up() -> Error {
    Error::Data("this object has been used up".to_owned())
}

#[pyclass(name = "Reader", module = "schuss._core", frozen)]
pub struct PyReader(Once<SvmlightReader<'static>>);

#[pymethods]
impl PyReader {
    #[new]
    fn new(py: Python, path: PathBuf, one_based: bool, n_features: Option<usize>) -> PyResult<Self> {
        detached(py, || {
            Ok(Self(Once::new(SvmlightReader::open(path, SvmlightOptions { one_based, n_features })?)))
        })
    }

    /// Up to `rows` rows: `(values, columns, offsets)`, the width, and `(labels, offsets)`.
    #[expect(clippy::type_complexity, reason = "it is a Python tuple")]
    fn read<'py>(
        &self,
        py: Python<'py>,
        rows: usize,
    ) -> PyResult<(
        (Array<'py, f64>, Array<'py, u32>, Array<'py, u64>),
        usize,
        (Array<'py, f64>, Array<'py, u64>),
    )> {
        let mut table = Table::default();
        Watcher::watch(py, None, |watcher| {
            self.0.with(|reader| {
                while table.rows() < rows && reader.read_into(&mut table, rows)? {
                    watcher.rows_done(0)?;
                }
                Ok(())
            })
        })?;
        let Table { values, columns, width, labels } = table;
        let x = (values.items.into_pyarray(py), columns.into_pyarray(py), values.offsets.into_pyarray(py));
        Ok((x, width, (labels.items.into_pyarray(py), labels.offsets.into_pyarray(py))))
    }
}

#[pyclass(name = "Spool", module = "schuss._core", frozen)]
pub struct PySpool(Once<Spool>);

#[pymethods]
impl PySpool {
    #[new]
    fn new(py: Python, params: &PyParams, directory: PathBuf) -> PyResult<Self> {
        detached(py, || Ok(Self(Once::new(Spool::new(&params.0, directory)?))))
    }

    fn push<'py>(&self, py: Python<'py>, kind: (String, usize), data: Triple<'py>) -> PyResult<()> {
        let data = Data::borrow(&data, outputs(&kind.0, kind.1))?;
        let data = data.checker();
        detached(py, || self.0.with(|spool| spool.push(&data()?)))
    }

    fn read(&self, py: Python, reader: &PyReader) -> PyResult<()> {
        Watcher::watch(py, None, |watcher| self.0.with(|spool| spool.read(reader.0.take()?, watcher)))
    }

    /// The kind of the targets, the distinct labels, and the shape.
    #[expect(clippy::type_complexity, reason = "it is a Python tuple")]
    fn summary(&self, py: Python) -> PyResult<((&'static str, usize), Vec<f64>, (usize, usize))> {
        detached(py, || {
            self.0.with(|spool| Ok((kind(spool.outputs()?), spool.labels(), (spool.rows(), spool.columns()))))
        })
    }

    fn fit(
        &self,
        py: Python,
        params: &PyParams,
        classes: Option<Vec<u32>>,
        start: Option<Weights>,
        observer: Option<Py<PyAny>>,
    ) -> PyResult<PyLearner> {
        let start = start.as_ref().map(borrow_weights).transpose()?;
        let start =
            start.as_ref().map(|[coefficients, intercepts]| (coefficients.values(), intercepts.values()));
        Watcher::watch(py, observer.map(PyLearner::observer).as_ref(), |watcher| {
            let options = FitOptions { start, validation: None, monitor: Some(watcher) };
            self.0.take()?.fit(&params.0, classes.as_deref(), options).map(PyLearner::wrap)
        })
    }

    fn close(&self) {
        self.0.lock().take();
    }
}

#[pyclass(name = "Consensus", module = "schuss._core", frozen)]
pub struct PyConsensus(Once<Consensus>);

#[pymethods]
impl PyConsensus {
    #[new]
    fn new(
        py: Python,
        params: &PyParams,
        kind: (String, usize),
        columns: usize,
        sparse: bool,
    ) -> PyResult<Self> {
        detached(py, || {
            Ok(Self(Once::new(Consensus::new(&params.0, columns, outputs(&kind.0, kind.1), sparse)?)))
        })
    }

    /// `None` once the fit is done.
    fn message<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let message = detached(py, || {
            self.0.with(|consensus| (!consensus.is_done()).then(|| consensus.message()).transpose())
        })?;
        Ok(message.map(|bytes| PyBytes::new(py, &bytes)))
    }

    /// The answer, and the shard's new memory.
    #[staticmethod]
    fn answer<'py>(
        message: &Bound<'py, PyBytes>,
        kind: (String, usize),
        data: Triple<'py>,
        memory: &Bound<'py, PyAny>,
    ) -> PyResult<(Array<'py, f64>, Array<'py, f64>)> {
        let (py, data) = (message.py(), Data::borrow(&data, outputs(&kind.0, kind.1))?);
        let (message, data, mut memory) =
            (message.as_bytes(), data.checker(), Flat::<f64>::require(memory, 1)?.values().to_vec());
        let answer = detached(py, || Consensus::answer(message, 0, &data()?, &mut memory))?;
        Ok((answer.into_pyarray(py), memory.into_pyarray(py)))
    }

    fn absorb(&self, sum: &Bound<PyAny>) -> PyResult<()> {
        let array = Flat::<f64>::require(sum, 1)?;
        let values = array.values();
        detached(sum.py(), || self.0.with(|consensus| consensus.absorb(values)))
    }

    fn finish(&self, py: Python) -> PyResult<PyLearner> {
        detached(py, || self.0.take()?.finish().map(PyLearner::wrap))
    }
}
