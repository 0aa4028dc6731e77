//! The [`Learner`] as a Python object that many threads can share.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError, RwLock};
use std::thread::{self, ThreadId};

use numpy::{Element, IntoPyArray, PyArray1, PyArray2, PyArrayDyn, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arrays::{Data, Features, Flat, Triple, kind, outputs};
use super::params::{PyParams, spell};
use super::watcher::{Observer, Watcher};
use super::{detached, guarded};
use crate::{Error, FitOptions, Learner, Notes, Outputs, Prediction, Result, Warning};

/// Below this many weights visited, a call is over before releasing the GIL would pay.
const BRIEF_WORK: usize = 1 << 15;
const PREDICTIONS: [Prediction; 4] =
    [Prediction::Score, Prediction::Value, Prediction::Probability, Prediction::LogProbability];

/// The lock is only ever waited for with the GIL released: its holder may need the GIL to answer Ctrl-C.
#[pyclass(name = "Learner", module = "schuss._core", frozen)]
pub struct PyLearner {
    learner: RwLock<Learner>,
    /// The thread that is in a long `partial_fit`. A signal handler on it must not wait for itself.
    trainer: Mutex<Option<ThreadId>>,
    outputs: Outputs,
    /// The number of values for each row, for each of [`PREDICTIONS`].
    widths: [usize; 4],
    #[pyo3(get)]
    columns: usize,
}

type Snapshot<'py> = (Bound<'py, PyArray2<f64>>, Bound<'py, PyArray1<f64>>, u64);
type Record = (f64, Option<f64>, f64, f64);
pub type Weights<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>);

pub fn borrow_weights<'py>((coefficients, intercepts): &Weights<'py>) -> PyResult<[Flat<'py, f64>; 2]> {
    Ok([Flat::require(coefficients, 2)?, Flat::require(intercepts, 1)?])
}

fn parse_notes(notes: &str) -> PyResult<Notes> {
    serde_json::from_str(notes)
        .map_err(|error| PyValueError::new_err(format!("cannot store the estimator: {error}")))
}

impl PyLearner {
    pub fn wrap(learner: Learner) -> Self {
        Self {
            outputs: learner.outputs(),
            widths: PREDICTIONS.map(|what| learner.prediction_width(what)),
            columns: learner.columns(),
            learner: RwLock::new(learner),
            trainer: Mutex::new(None),
        }
    }

    pub fn observer(object: Py<PyAny>) -> Observer {
        Observer(object, |py, learner| Ok(Py::new(py, Self::wrap(learner))?.into_any()))
    }

    fn with_notes((learner, notes): (Learner, Notes)) -> (Self, String) {
        (Self::wrap(learner), serde_json::to_string(&notes).unwrap_or_default())
    }

    fn refuse_reentry(&self) -> Result<()> {
        if *self.trainer.lock().unwrap_or_else(PoisonError::into_inner) == Some(thread::current().id()) {
            return Err(Error::Data(
                "the model is in the middle of partial_fit on this thread: use it afterwards".into(),
            ));
        }
        Ok(())
    }

    /// Reads the learner, keeping the GIL if the work is `brief` and the lock is free.
    pub fn read<T: Send>(
        &self,
        py: Python,
        brief: bool,
        work: impl FnOnce(&Learner) -> Result<T> + Send,
    ) -> PyResult<T> {
        if brief && let Ok(learner) = self.learner.try_read() {
            return guarded(|| Ok(work(&learner)?));
        }
        self.refuse_reentry()?;
        detached(py, || work(&self.learner.read().unwrap_or_else(PoisonError::into_inner)))
    }

    fn write<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Learner, &mut Watcher) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.refuse_reentry()?;
        let mark = |thread| *self.trainer.lock().unwrap_or_else(PoisonError::into_inner) = thread;
        let result = Watcher::watch(py, None, |watcher| {
            let mut learner = self.learner.write().unwrap_or_else(PoisonError::into_inner);
            mark(Some(thread::current().id()));
            work(&mut learner, watcher)
        });
        self.trainer
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take_if(|thread| *thread == thread::current().id());
        result
    }

    fn predict_as<'py, T: Element + Send>(
        &self,
        py: Python<'py>,
        (x, rows, threads): (&Features, Option<&[u32]>, Option<&Bound<PyAny>>),
        (what, shape): (Prediction, &[usize]),
        convert: impl Fn(f64) -> T + Send + Sync,
    ) -> PyResult<Bound<'py, PyAny>> {
        let x = x.unchecked();
        let brief = (x.stored() + shape[0]) * self.outputs.models() < BRIEF_WORK;
        let array = match brief {
            true => PyArrayDyn::<T>::zeros(py, shape, false),
            // Through Python, where too large a result is a MemoryError.
            false => py.import("numpy")?.call_method1("empty", (shape, T::get_dtype(py)))?.cast_into()?,
        };
        let mut output = array.try_readwrite()?;
        let output = output.as_slice_mut()?;
        let threads = threads.filter(|_| !brief).map_or(Ok(1), |threads| threads.call0()?.extract())?;
        self.read(py, brief, |learner| {
            // Each piece is checked just before it is read. An error is sought again in the whole, for its row's number.
            let in_pieces = |output: &mut [T]| {
                let model = learner.model();
                let model = model.fastest_for(x.stored())?;
                model.in_pieces((shape[0], x.stored()), threads, output, |rows, output| {
                    let piece = x
                        .piece(rows)
                        .ok_or_else(|| Error::Structure("its arrays are too short".to_owned()))?;
                    model.predict_into(&piece.check()?, None, what, output, &convert)
                })
            };
            if !brief && rows.is_none() && x.stored() >= self.columns && in_pieces(output).is_ok() {
                return Ok(());
            }
            learner.predict_into(&x.check()?, rows, what, output, convert)
        })?;
        Ok(array.into_any())
    }
}

#[pymethods]
impl PyLearner {
    #[new]
    fn new(
        py: Python,
        params: &PyParams,
        kind: (String, usize),
        columns: usize,
        sparse: bool,
    ) -> PyResult<Self> {
        detached(py, || Learner::new(&params.0, columns, outputs(&kind.0, kind.1), sparse).map(Self::wrap))
    }

    #[staticmethod]
    fn from_weights(
        py: Python,
        params: &PyParams,
        kind: (String, usize),
        weights: Weights,
        steps: u64,
    ) -> PyResult<Self> {
        let weights = borrow_weights(&weights)?;
        let [coefficients, intercepts] = weights.each_ref().map(Flat::values);
        let outputs = outputs(&kind.0, kind.1);
        detached(py, || {
            Ok(Self::wrap(
                Learner::from_weights(&params.0, outputs, coefficients, intercepts)?.with_steps(steps),
            ))
        })
    }

    #[staticmethod]
    fn fit<'py>(
        py: Python<'py>,
        params: &PyParams,
        kind: (String, usize),
        data: Triple<'py>,
        validation: Option<Triple<'py>>,
        start: Option<Weights<'py>>,
        observer: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let outputs = outputs(&kind.0, kind.1);
        let data = Data::borrow(&data, outputs)?;
        let validation = validation.map(|triple| Data::borrow(&triple, outputs)).transpose()?;
        let start = start.as_ref().map(borrow_weights).transpose()?;
        let (data, validation) = (data.checker(), validation.as_ref().map(Data::checker));
        let start =
            start.as_ref().map(|[coefficients, intercepts]| (coefficients.values(), intercepts.values()));
        Watcher::watch(py, observer.map(Self::observer).as_ref(), |watcher| {
            let validation = validation.map(|check| check()).transpose()?;
            let options = FitOptions { start, validation: validation.as_ref(), monitor: Some(watcher) };
            Learner::fit(&params.0, &data()?, options).map(Self::wrap)
        })
    }

    /// False if X can't be read in place, or hasn't the right width.
    fn partial_fit<'py>(&self, py: Python<'py>, data: Triple<'py>) -> PyResult<bool> {
        let Some(x) = Features::borrow(&data.0).filter(|x| x.shape.1 == self.columns) else {
            return Ok(false);
        };
        let data = Data::of_features(x, &data, self.outputs)?;
        if data.stored() * self.outputs.models() < BRIEF_WORK
            && let Ok(mut learner) = self.learner.try_write()
        {
            guarded(|| Ok(learner.partial_fit(&data.checker()()?, &mut ())?))?;
        } else {
            let data = data.checker();
            self.write(py, |learner, watcher| learner.partial_fit(&data()?, watcher))?;
        }
        Ok(true)
    }

    fn partial_fit_with<'py>(&self, py: Python<'py>, params: &PyParams, data: Triple<'py>) -> PyResult<()> {
        let data = Data::borrow(&data, self.outputs)?;
        let data = data.checker();
        self.write(py, |learner, watcher| learner.partial_fit_with(&params.0, &data()?, watcher))
    }

    fn with_weights(&self, py: Python, weights: Weights, steps: u64) -> PyResult<Self> {
        let weights = borrow_weights(&weights)?;
        let [coefficients, intercepts] = weights.each_ref().map(Flat::values);
        self.read(py, false, |learner| {
            Ok(Self::wrap(learner.with_weights(coefficients, intercepts)?.with_steps(steps)))
        })
    }

    fn with_classes(&self, py: Python, positions: Vec<usize>, count: usize) -> PyResult<Self> {
        self.read(py, false, |learner| learner.with_classes(&positions, count).map(Self::wrap))
    }

    /// `None` if `x` can't be read in place, or hasn't the right shape. `single` allows a float32 result.
    /// `threads` is called for their number, if there is work enough.
    #[pyo3(signature = (x, what, single, threads=None, rows=None))]
    fn predict<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        what: usize,
        single: bool,
        threads: Option<&Bound<'py, PyAny>>,
        rows: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = x.py();
        let Some(x) = Features::borrow(x).filter(|x| x.shape.0 > 0 && x.shape.1 == self.columns) else {
            return Ok(None);
        };
        let rows = rows.map(|rows| Flat::<u32>::require(rows, 1)).transpose()?;
        let input = (&x, rows.as_ref().map(Flat::values), threads);
        let (width, what) = (self.widths[what % 4], PREDICTIONS[what % 4]);
        let shape = [input.1.map_or(x.shape.0, <[u32]>::len), width];
        let flat = width == 1
            && matches!(what, Prediction::Score | Prediction::Value)
            && !matches!(self.outputs, Outputs::Labels(_));
        let output = (what, &shape[..if flat { 1 } else { 2 }]);
        Ok(Some(if what == Prediction::Value && !matches!(self.outputs, Outputs::Values(_)) {
            self.predict_as(py, input, output, |value| value as i64)?
        } else if single && x.is_single() {
            self.predict_as(py, input, output, |value| value as f32)?
        } else {
            self.predict_as(py, input, output, |value| value)?
        }))
    }

    fn score<'py>(&self, py: Python<'py>, data: Triple<'py>, rows: &Bound<'py, PyAny>) -> PyResult<f64> {
        let (data, rows) = (Data::borrow(&data, self.outputs)?, Flat::<u32>::require(rows, 1)?);
        let (data, rows) = (data.checker(), rows.values());
        self.read(py, false, |learner| learner.score(&data()?, Some(rows)))
    }

    /// The weights and the intercepts, of one moment, and the step count at that moment.
    fn weights<'py>(&self, py: Python<'py>) -> PyResult<Snapshot<'py>> {
        let (coefficients, intercepts, steps) = self.read(py, false, |learner| {
            Ok((learner.coefficients()?, learner.intercepts(), learner.steps()))
        })?;
        Ok((coefficients.into_pyarray(py), intercepts.into_pyarray(py), steps))
    }

    #[getter]
    fn kind(&self) -> (&'static str, usize) {
        kind(self.outputs)
    }

    #[getter]
    fn steps(&self, py: Python) -> PyResult<u64> {
        self.read(py, true, |learner| Ok(learner.steps()))
    }

    #[getter]
    fn epochs(&self, py: Python) -> PyResult<usize> {
        self.read(py, true, |learner| Ok(learner.epochs()))
    }

    #[getter]
    fn method(&self, py: Python) -> PyResult<String> {
        self.read(py, true, |learner| Ok(learner.method()))
    }

    /// As the estimators spell them, in JSON.
    #[getter]
    fn params(&self, py: Python) -> PyResult<String> {
        self.read(py, true, |learner| Ok(spell(learner.params()).to_string()))
    }

    #[getter]
    fn history(&self, py: Python) -> PyResult<Vec<Record>> {
        let record =
            |epoch: &crate::Epoch| (epoch.objective, epoch.validation_score, epoch.step_size, epoch.seconds);
        self.read(py, true, |learner| Ok(learner.history().iter().map(record).collect()))
    }

    /// Each warning's message, and whether it is about convergence.
    #[getter]
    fn warnings(&self, py: Python) -> PyResult<Vec<(String, bool)>> {
        self.read(py, true, |learner| {
            let describe =
                |&warning: &Warning| (learner.explain(warning), warning != Warning::SurroundsOrigin);
            Ok(learner.warnings().iter().map(describe).collect())
        })
    }

    /// One of the learner's lists of numbers.
    fn numbers<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let numbers = self.read(py, false, |learner| {
            Ok(match name {
                "gaps" => learner.gaps().to_vec(),
                "progressive_loss" => learner.progressive_loss().into_iter().collect(),
                "penalty_scales" => learner.penalty_scales(),
                "target_scales" => learner.target_scales(),
                _ => learner.epsilons(),
            })
        })?;
        Ok(numbers.into_pyarray(py))
    }

    #[staticmethod]
    fn merge(py: Python, learners: Vec<Py<Self>>, shares: Option<Vec<f64>>) -> PyResult<Self> {
        // Copies, so that no two locks are held at once.
        let copy = |learner: &Learner| {
            learner
                .with_weights(learner.coefficients()?.as_slice().unwrap_or_default(), &learner.intercepts())
        };
        let copies = learners
            .iter()
            .map(|learner| learner.get().read(py, false, copy))
            .collect::<PyResult<Vec<_>>>()?;
        detached(py, || Learner::merge(&copies.iter().collect::<Vec<_>>(), shares.as_deref()).map(Self::wrap))
    }

    fn to_bytes<'py>(&self, py: Python<'py>, notes: &str) -> PyResult<Bound<'py, PyBytes>> {
        let notes = parse_notes(notes)?;
        Ok(PyBytes::new(py, &self.read(py, false, |learner| learner.to_bytes(&notes))?))
    }

    #[staticmethod]
    fn from_bytes(py: Python, data: &[u8]) -> PyResult<(Self, String)> {
        detached(py, || Learner::from_bytes(data).map(Self::with_notes))
    }

    fn save(&self, py: Python, path: PathBuf, notes: &str) -> PyResult<()> {
        let notes = parse_notes(notes)?;
        self.read(py, false, |learner| learner.save(path, &notes))
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<(Self, String)> {
        detached(py, || Learner::load(path).map(Self::with_notes))
    }
}
