//! Lets Python answer Ctrl-C, and follow training, while the GIL is released.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use super::detached;
use crate::{Epoch, Error, Learner, Monitor, Result};

/// Taking the GIL can cost a whole switch interval, so it isn't taken more often than this.
const CHECK_EVERY: Duration = Duration::from_millis(40);

/// Python's `Observer`, and what makes an object for it of a learner.
pub struct Observer(pub Py<PyAny>, pub fn(Python, Learner) -> PyResult<Py<PyAny>>);

/// A [`Monitor`] that speaks to an [`Observer`], and keeps the exception that ends a call.
pub struct Watcher<'a> {
    observer: Option<&'a Observer>,
    checked: Instant,
    rows: usize,
    raised: Option<PyErr>,
}

impl<'a> Watcher<'a> {
    /// Runs `work` with the GIL released, and raises what Python raised meanwhile.
    pub fn watch<T: Send>(
        py: Python,
        observer: Option<&'a Observer>,
        work: impl FnOnce(&mut Self) -> Result<T> + Send,
    ) -> PyResult<T> {
        let mut watcher = Self { observer, checked: Instant::now(), rows: 0, raised: None };
        let result = detached(py, || work(&mut watcher));
        watcher.raised.map_or(result, Err)
    }

    /// Runs Python code from within [`Self::watch`].
    pub fn attached<T>(&mut self, call: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
        Python::attach(call).map_err(|error| {
            self.raised = Some(error);
            Error::Interrupted
        })
    }

    fn check_in(&mut self) -> Result<()> {
        let (rows, observer) = (std::mem::take(&mut self.rows), self.observer);
        self.checked = Instant::now();
        self.attached(|py| {
            py.check_signals()?;
            observer.map_or(Ok(()), |observer| observer.0.call_method1(py, "rows_done", (rows,)).map(drop))
        })
    }
}

impl Monitor for Watcher<'_> {
    fn rows_done(&mut self, rows: usize) -> Result<()> {
        self.rows += rows;
        if self.checked.elapsed() >= CHECK_EVERY { self.check_in() } else { Ok(()) }
    }

    fn epoch_done(
        &mut self,
        epoch: &Epoch,
        snapshot: &dyn Fn() -> Result<Learner>,
    ) -> Result<ControlFlow<()>> {
        let Some(Observer(observer, wrap)) = self.observer else { return Ok(ControlFlow::Continue(())) };
        self.check_in()?;
        self.attached(|py| {
            let wanted = observer.getattr(py, "wants_models")?.is_truthy(py)?;
            let model = wanted.then(snapshot).transpose()?.map(|learner| wrap(py, learner)).transpose()?;
            let stop =
                observer.call_method1(py, "epoch_done", (epoch.objective, epoch.validation_score, model))?;
            Ok(if stop.is_truthy(py)? { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
    }
}
