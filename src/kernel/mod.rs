//! Arithmetic on rows and weights: instruction sets, layouts, buffers and threads. All `unsafe` is here.

mod buffer;
mod interleaved;
mod loops;
mod math;
mod operations;
mod real;
mod shape;
mod simd;
mod span;
mod stacked;
mod threads;

pub(crate) use buffer::{Buffer, reserve, zeroed};
pub(crate) use interleaved::Interleaved;
pub(crate) use operations::{Cursor, Kernel, TILE, with_kernel};
pub(crate) use real::{Real, load, splat};
pub(crate) use shape::{Grid, Layout, Shape};
pub(crate) use simd::{
    LANES, Lanes, Level, Simd, Vector, apart, baseline, everywhere, level, padded, prefetch, vectorized,
};
pub use simd::{set_simd_level, simd_levels};
pub(crate) use span::Span;
pub(crate) use stacked::{Stacked, scalar};
pub(crate) use threads::in_parallel;
