//! Arithmetic on rows and weights: instruction sets, layouts, buffers and threads. All `unsafe` is here.

mod buffer;
mod gathered;
mod interleaved;
mod loops;
mod math;
mod operations;
mod real;
mod shape;
mod simd;
mod span;
mod stacked;
mod state;
mod threads;

pub(crate) use buffer::{Buffer, zeroed};
pub(crate) use gathered::Gathered;
pub(crate) use interleaved::Interleaved;
pub(crate) use loops::each_bit;
pub(crate) use operations::{Cursor, Kernel, TILE, Walker, fold, update, with_kernel};
pub(crate) use real::{Real, load, splat, transpose};
pub(crate) use shape::{Grid, Layout, Shape};
pub(crate) use simd::{
    LANES, Lanes, Level, Simd, Vector, apart, baseline, everywhere, inlined, level, padded, prefetch,
    vectorized,
};
pub use simd::{set_simd_level, simd_levels};
pub(crate) use span::Span;
pub(crate) use stacked::{Stacked, scalar};
pub(crate) use state::{Plane, Reader, Scalars, State, Writer, scalars, state};
pub(crate) use threads::{Shared, with_helpers};
