//! The caller's data: checked, borrowed, and staged a few rows at a time for the kernels.

mod batch;
mod block;
mod columns;
mod dataset;
mod dense;
mod matrix;
pub(crate) mod rotation;
mod sparse;

pub(crate) use batch::{Batch, Examples, Folds};
pub(crate) use block::{BLOCK_ROWS, Block, Centres, Row, Rows};
pub(crate) use columns::{Columns, Tally};
pub use dataset::{Dataset, Outputs, Targets};
pub use matrix::{Element, Index, IntoMatrix, Matrix};
#[cfg(feature = "python")]
pub(crate) use matrix::{Indices, Values};
pub(crate) use rotation::{MOST_ROTATED, Rotation};

/// The largest magnitude accepted in X, y and the weights: products of a few of them stay finite.
pub(crate) const LARGEST: f64 = 1e100;
/// Products of many values of this magnitude stay finite.
pub(crate) const TAME: f64 = 1e20;
