//! What a Rust user calls: the three typed estimators, the [`Learner`] behind them, and the other sources of rows.

mod classifier;
mod consensus;
mod cross_validation;
mod learner;
mod one_class;
mod regressor;
mod slot;
mod spool;

pub use classifier::{Classifier, Label};
pub use consensus::Consensus;
pub use cross_validation::{Choice, CrossValidation, Search};
pub use learner::{FitOptions, Learner, Monitor};
pub use one_class::OneClassSvm;
pub use regressor::Regressor;
pub use spool::Spool;
