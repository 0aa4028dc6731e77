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
//! | serving a model that never changes | [`LinearModel`] |
//! | several labels, validation sets, progress | [`Learner`], [`Monitor`] |
//! | a loss, a penalty or a schedule of your own | [`LossFunction`], [`PenaltyFunction`], [`LearningRate`] |
//! | choosing `alpha` | [`Search`], [`CrossValidation`] |
//! | files, and more rows than fit in memory | [`SvmlightReader`], [`Spool`] |
//! | rows on several machines | [`Consensus`] |

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

// Each module imports only from those above it in this list.
mod error;

mod kernel;

mod data;

mod problem;

mod params;

mod model;

mod solver;

mod fit;

mod io;

mod estimators;

#[cfg(feature = "python")]
mod python;

pub use data::{Dataset, Element, Index, IntoMatrix, Matrix, Outputs, Targets};
pub use error::{Error, Result};
pub use estimators::{
    Choice, Classifier, Consensus, CrossValidation, FitOptions, Label, Learner, Monitor, OneClassSvm,
    Regressor, Search, Spool,
};
pub use fit::{Epoch, Warning};
pub use io::{Lists, Notes, SvmlightOptions, SvmlightReader, Table};
pub use kernel::{set_simd_level, simd_levels};
pub use model::{LinearModel, Prediction};
pub use params::{CheckedParams, ClassWeight, CustomRate, LearningRate, Params, Schedule, Solver, Task};
pub use problem::{Loss, LossFunction, Penalty, PenaltyFunction, PenaltyScale};
