//! The crate through its public interface, as one binary so that it is linked once.

mod estimators;
mod models;
mod properties;
mod support;
