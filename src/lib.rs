//! Stochastic gradient descent for linear models: fast, and right without scaling or tuning.

mod bank;
mod data;
mod error;
mod estimators;
mod io;
mod learner;
mod loss;
mod model;
mod monitor;
mod params;
mod penalty;
#[cfg(feature = "python")]
mod python;
mod rules;
mod simd;
mod train;

pub use data::{Dataset, Element, Index, IntoMatrix, Matrix, Outputs, Targets};
pub use error::{Error, Result};
pub use estimators::{Classifier, Label, OneClassSvm, Regressor};
pub use io::{Lists, Spool, SvmlightOptions, SvmlightReader, Table};
pub use learner::{Consensus, CrossValidation, FitOptions, Learner, Notes, Prediction};
pub use loss::{Loss, LossFunction};
pub use monitor::{Epoch, Monitor, Warning};
pub use params::{ClassWeight, Params, Schedule, Solver, Task};
pub use penalty::{Penalty, PenaltyFunction};
pub use simd::{set_simd_level, simd_levels};

pub(crate) fn tune(name: &str, default: f64) -> f64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
