//! The extension module `schuss._core`. It borrows buffers, releases the GIL and maps errors; no mathematics.

mod arrays;
mod labels;
mod learner;
mod params;
mod search;
mod streams;
mod watcher;

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::Error;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Memory { .. } => PyMemoryError::new_err(error.to_string()),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
            // With an errno, Python picks the subclass, such as FileNotFoundError.
            Error::Io { path, source } => match source.raw_os_error() {
                Some(errno) => PyOSError::new_err((errno, source.to_string(), path.into_os_string())),
                None => PyOSError::new_err(format!("{}: {source}", path.display())),
            },
            Error::Cache { ref source, .. } => PyOSError::new_err((source.raw_os_error(), error.to_string())),
            _ => PyValueError::new_err(error.to_string()),
        }
    }
}

/// Runs `work`, and turns a panic into an ordinary exception.
fn guarded<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let message = message.unwrap_or("no message");
        Err(PyRuntimeError::new_err(format!(
            "internal error in schuss; was X changed during the call? ({message})"
        )))
    })
}

/// [`guarded`], with the GIL released.
fn detached<T: Send>(py: Python, work: impl FnOnce() -> crate::Result<T> + Send) -> PyResult<T> {
    guarded(|| Ok(py.detach(work)?))
}

/// Return the instruction sets of this processor, fastest first. The first is the one in use.
#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    crate::simd_levels()
}

/// Make the whole process use one of `simd_levels()`, for tests and benchmarks.
#[pyfunction]
fn set_simd_level(level: &str) -> PyResult<()> {
    Ok(crate::set_simd_level(level)?)
}

#[pymodule]
mod _core {
    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "the name is Python's")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    use super::arrays::is_readable;
    #[pymodule_export]
    use super::labels::{factorize, look_up};
    #[pymodule_export]
    use super::learner::PyLearner;
    #[pymodule_export]
    use super::params::{PyParams, loss_values, penalty_values};
    #[pymodule_export]
    use super::search::{cross_validate, rescaled_alphas};
    #[pymodule_export]
    use super::streams::{PyConsensus, PyReader, PySpool};
    #[pymodule_export]
    use super::{set_simd_level, simd_levels};
}
