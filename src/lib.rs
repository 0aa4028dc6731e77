//! Stochastic gradient descent for linear models: fast, and right without scaling or tuning.
//!
//! [`Classifier`], [`Regressor`] and [`OneClassSvm`] train on ndarray arrays and sprs matrices, all at once or
//! a batch at a time. [`Params`] holds their settings.
//!
//! ```
//! use ndarray::array;
//! use schuss::{Classifier, Loss, Params};
//!
//! // A timestamp beside a temperature: no scaler is needed.
//! let x = array![[1.70e9, 36.5], [1.71e9, 39.5], [1.72e9, 36.8], [1.73e9, 40.1], [1.74e9, 36.6], [1.75e9, 39.0]];
//! let mut model = Classifier::new(Params { loss: Loss::LogLoss, ..Params::classifier() })?;
//! model.fit(&x, &[false, true, false, true, false, true], None)?;
//! assert!(model.predict_proba(&array![[1.73e9, 39.8]])?[[0, 1]] > 0.9);
//! # Ok::<(), schuss::Error>(())
//! ```
//!
//! | for | see |
//! |---|---|
//! | several outputs or labels, validation sets, progress | [`Learner`], [`Monitor`] |
//! | a loss or a penalty of your own | [`LossFunction`], [`PenaltyFunction`] |
//! | choosing `alpha` | [`CrossValidation`] |
//! | files, and more rows than fit in memory | [`SvmlightReader`], [`Spool`] |
//! | rows on several machines | [`Consensus`] |

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

mod bank;
mod data;
mod error;
mod estimators;
mod io;
mod kernel;
mod learner;
mod model;
mod monitor;
mod params;
mod problem;
#[cfg(feature = "python")]
mod python;
mod rules;
mod train;

pub use data::{Dataset, Element, Index, IntoMatrix, Matrix, Outputs, Targets};
pub use error::{Error, Result};
pub use estimators::{Classifier, Label, OneClassSvm, Regressor};
pub use io::{Lists, Spool, SvmlightOptions, SvmlightReader, Table};
pub use kernel::{set_simd_level, simd_levels};
pub use learner::{Consensus, CrossValidation, FitOptions, Learner, Notes, Prediction};
pub use monitor::{Epoch, Monitor, Warning};
pub use params::{ClassWeight, Params, Schedule, Solver, Task};
pub use problem::{Loss, LossFunction, Penalty, PenaltyFunction};
