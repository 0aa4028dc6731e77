//! Everything that can go wrong, with the offending value and the cure.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A call that fails leaves the model as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("{name}={value} is not valid: it must be {expected}")]
    Parameter { name: &'static str, value: String, expected: String },

    #[error("{first} cannot be combined with {second}: {cure}")]
    Conflict { first: String, second: String, cure: &'static str },

    #[error("X contains {} at row {row}, column {column}: {}", describe(*value), cure_for(*value))]
    Value { row: usize, column: usize, value: f64 },

    #[error("y contains {} at row {row}: {expected}", describe(*value))]
    Target { row: usize, value: f64, expected: &'static str },

    #[error("sample_weight contains {} at row {row}: weights must lie between 0 and 1e100", describe(*value))]
    Weight { row: usize, value: f64 },

    #[error("every sample weight is zero: give at least one row a positive weight")]
    NoWeight,

    #[error("{what} has length {found}, but {expected} is needed: pass inputs of consistent length")]
    Length { what: &'static str, found: usize, expected: usize },

    #[error("X has {found} features, but the model is expecting {expected} features as input")]
    Width { found: usize, expected: usize },

    #[error("the sparse matrix is malformed: {0}")]
    Structure(String),

    /// The data is well formed, but the request can't be met on it.
    #[error("{0}")]
    Data(String),

    #[error(
        "training diverged ({symptom}): the steps are too large for the scale of X, y or the weights. \
         Leave learning_rate, eta0, power_t and average at their defaults, or standardize X and lower eta0"
    )]
    Diverged { symptom: String },

    #[error("the model is not fitted yet: call fit or partial_fit first")]
    NotFitted,

    #[error("training was interrupted")]
    Interrupted,

    #[error("cannot allocate {bytes} bytes: use fewer columns, classes or rows")]
    Memory { bytes: u128 },

    #[error("not a usable schuss model: {0}")]
    ModelFile(String),

    #[error("{}, line {line}: cannot read {token:?}: {problem}", path.display())]
    Syntax { path: PathBuf, line: usize, token: String, problem: String },

    #[error("cannot keep the rows in a temporary file in {}: {source}. Free space there, or choose another directory", directory.display())]
    Cache { directory: PathBuf, source: std::io::Error },

    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
}

impl Error {
    pub(crate) fn conflict(first: impl Display, second: impl Display, cure: &'static str) -> Self {
        Self::Conflict { first: first.to_string(), second: second.to_string(), cure }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

/// Refuses a parameter unless it is `valid`.
pub(crate) fn require(valid: bool, name: &'static str, value: impl Display, expected: &str) -> Result<()> {
    if valid {
        return Ok(());
    }
    Err(Error::Parameter { name, value: value.to_string(), expected: expected.to_owned() })
}

pub(crate) fn require_length(what: &'static str, found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::Length { what, found, expected }) }
}

fn describe(value: f64) -> String {
    if value.is_infinite() { "infinity".to_owned() } else { format!("{value:?}") }
}

fn cure_for(value: f64) -> &'static str {
    if value.is_finite() {
        "values beyond 1e100 are not supported; rescale the column"
    } else {
        "impute or drop missing and infinite values first"
    }
}
