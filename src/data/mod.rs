//! The caller's data: checked, borrowed, staged a few rows at a time for the kernels, and summarized.

mod batch;
mod block;
mod dataset;
mod dense;
mod distribution;
mod in_place;
mod matrix;
mod moments;
mod numbering;
mod order;
mod pass;
mod query;
mod slab;
mod source;
mod sparse;
mod statistics;
mod weighing;

pub(crate) use batch::{Batch, Examples};
pub(crate) use block::{BLOCK_ROWS, Block, ByRow, Centres, Row, Rows};
pub use dataset::{Dataset, Outputs, Targets};
pub(crate) use distribution::{Bins, Distribution};
pub use matrix::{Element, Index, IntoMatrix, Matrix};
#[cfg(feature = "python")]
pub(crate) use matrix::{Indices, Values};
pub(crate) use moments::{Moments, beyond_rounding};
pub(crate) use numbering::{Numbering, Restated};
pub(crate) use order::{Generator, Order, Runs, below, hold_out, seeded, shuffle};
pub(crate) use pass::{Pass, ROW_WORK, in_parallel};
pub(crate) use query::{Portion, Query, add_up};
pub(crate) use slab::{Column, Slab, as_column};
pub(crate) use source::{Chunk, InMemory, Source, Visitor};
pub(crate) use statistics::{Centring, Statistics};
pub(crate) use weighing::{Totals, Weighing};

/// The largest magnitude accepted in X, y and the weights: products of a few of them stay finite.
pub(crate) const LARGEST: f64 = 1e100;
/// Products of many values of this magnitude stay finite.
pub(crate) const TAME: f64 = 1e20;

pub(crate) fn is_tame(value: &f64) -> bool {
    value.abs() <= TAME
}
