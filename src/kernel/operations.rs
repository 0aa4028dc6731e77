//! The row operations, for each layout of the weights and each kind of row.
//!
//! `sum` and `update` walk over the cells that a row touches and hand a [`Cursor`] to a closure. The closure
//! states a formula for one weight; whether that is a number, eight columns or eight models is the kernel's
//! business. The dot product and adding a row are most of all training, so they have loops of their own.

use super::{LANES, Lanes, Real, Span};

/// The dense rows that are scored in one pass over the weights.
pub const TILE: usize = 4;
/// Sparse rows prefetch their weights once a plane outgrows the second-level cache.
const PREFETCH_FROM_CELLS: usize = 1 << 17;

/// A place in a walk over the weights.
pub trait Cursor: Copy {
    /// What is read and written here.
    type Value: Real;
    /// One number for each model of the panel.
    type Lanes: Real;

    /// The weight here, or whatever `plane` keeps beside it.
    fn cell(self, plane: &[f64]) -> Self::Value;
    fn set(self, plane: &mut [f64], value: Self::Value);
    /// The value here of an array with an entry for each column of the span, such as the row itself.
    fn entry(self, entries: &[f64]) -> Self::Value;
    /// The value here of an array with an entry for each column of the model.
    fn column(self, columns: &[f64]) -> Self::Value;
    /// The lane of the model here.
    fn model(self, lanes: Self::Lanes) -> Self::Value;

    fn prefetch(self, plane: &[f64]);

    /// `cell += factor · amount`.
    #[inline(always)]
    fn add(self, plane: &mut [f64], factor: Self::Lanes, amount: Self::Value) {
        self.set(plane, amount.mul_add(self.model(factor), self.cell(plane)));
    }
}

/// The walks over one panel. `models` has a bit for each model that needs the work; a walker may
/// do it for the others too, so a formula must leave those as they are.
pub trait Walker: Copy {
    const SPARSE: bool;
    type Lanes: Real;
    type Value: Real;
    type At: Cursor<Lanes = Self::Lanes, Value = Self::Value>;

    fn splat(self, value: f64) -> Self::Lanes;
    /// Folds `term` over the span, from zero, for each model. `UNROLLED` is faster, and takes more code.
    fn fold<const UNROLLED: bool>(
        self,
        span: Span,
        models: u8,
        term: impl FnMut(Self::At, Self::Value) -> Self::Value,
    ) -> Self::Lanes;
    fn update(self, span: Span, models: u8, change: impl FnMut(Self::At));

    /// A sum over a row.
    #[inline(always)]
    fn sum(
        self,
        span: Span,
        models: u8,
        term: impl FnMut(Self::At, Self::Value) -> Self::Value,
    ) -> Self::Lanes {
        self.fold::<true>(span, models, term)
    }

    /// Whether rows would wait for their cells of `plane`, unless those are fetched ahead.
    #[inline(always)]
    fn waits_for(self, plane: &[f64]) -> bool {
        Self::SPARSE && plane.len() >= PREFETCH_FROM_CELLS
    }

    /// Starts to load a plane's cells in `span`, unless the plane fits in cache.
    #[inline(always)]
    fn prefetch(self, span: Span, models: u8, plane: &[f64]) {
        if self.waits_for(plane) {
            self.update(
                span,
                models,
                #[inline(always)]
                |at| at.prefetch(plane),
            );
        }
    }

    #[inline(always)]
    fn load(self, lanes: &[f64]) -> Self::Lanes {
        self.splat(0.0).load(lanes)
    }

    #[inline(always)]
    fn unload(self, lanes: Self::Lanes) -> Lanes {
        let mut numbers = [0.0; LANES];
        lanes.store(&mut numbers);
        numbers
    }
}

/// A walker with the loops that add rows to a panel, and multiply them by it.
pub trait Kernel: Walker {
    /// The cells of the `next` columns are fetched along the way.
    fn dot_sparse(self, span: Span, models: u8, values: &[f64], plane: &[f64], next: &[u32]) -> Self::Lanes;
    /// Adds `factor` times a sparse row to a plane.
    fn add_sparse(self, span: Span, factor: Self::Lanes, values: &[f64], plane: &mut [f64]);
    /// Adds multiples of dense rows to a plane.
    fn add_dense<const ROWS: usize>(
        self,
        width: usize,
        factors: [Self::Lanes; ROWS],
        rows: [&[f64]; ROWS],
        plane: &mut [f64],
    );
    /// The products of four dense rows with a plane.
    fn dot_tile(self, width: usize, models: u8, rows: [&[f64]; TILE], plane: &[f64]) -> [Self::Lanes; TILE];

    /// The product of a plane with `values`, which have the columns of `span`.
    #[inline(always)]
    fn dot(self, span: Span, models: u8, values: &[f64], plane: &[f64]) -> Self::Lanes {
        if Self::SPARSE {
            return self.dot_sparse(span, models, values, plane, &[]);
        }
        self.sum(
            span,
            models,
            #[inline(always)]
            |at, sum| at.entry(values).mul_add(at.cell(plane), sum),
        )
    }
}

/// [`Walker::fold`] and [`Walker::update`] for a long formula, which must be inlined to get the instruction set.
macro_rules! fold {
    ($kernel:expr, $span:expr, $models:expr, $term:expr) => {
        $kernel.fold::<false>(
            $span,
            $models,
            #[inline(always)]
            $term,
        )
    };
}
macro_rules! update {
    ($kernel:expr, $span:expr, $models:expr, $change:expr) => {
        $kernel.update(
            $span,
            $models,
            #[inline(always)]
            $change,
        )
    };
}
pub(crate) use {fold, update};

/// Runs `$body` with `$kernel` bound to the kernel for a layout and a kind of row.
///
/// Each instruction set multiplies the code, so only work on `rows:` gets the best one, and only where its
/// vectors are of use. Passes over a `model:` wait for memory anyway. `columns:` is for arrays that have one
/// value for each column, and `dense:` for those that are never sparse. `formulas` asks for a mere [`Walker`] that
/// is fastest on long ones.
macro_rules! with_kernel {
    (rows: $($rest:tt)*) => { $crate::kernel::with_kernel!(@ vectorized, scalar, $($rest)*) };
    (formulas on rows: $($rest:tt)*) => { $crate::kernel::with_kernel!(@ vectorized, gathered, $($rest)*) };
    (model: $($rest:tt)*) => { $crate::kernel::with_kernel!(@ baseline, scalar, $($rest)*) };
    (columns: $($rest:tt)*) => { $crate::kernel::with_kernel!(@single vectorized, scalar, $($rest)*) };
    (formulas on columns: $($rest:tt)*) => { $crate::kernel::with_kernel!(@single vectorized, gathered, $($rest)*) };
    (dense: $kernel:ident => $body:expr) => { $crate::kernel::with_kernel!(@dense vectorized, $kernel => $body) };
    (@dense $level:ident, $kernel:ident => $body:expr) => {
        $crate::kernel::$level!(set => { let $kernel = $crate::kernel::Stacked($crate::kernel::splat(set, 0.0), 0.0_f64); $body })
    };
    (@scalar $kernel:ident => $body:expr) => {
        $crate::kernel::baseline!(_set => { let $kernel = $crate::kernel::scalar(0.0_f64); $body })
    };
    (@gathered $kernel:ident => $body:expr) => {
        $crate::kernel::vectorized!(set => { let $kernel = $crate::kernel::Gathered(set); $body })
    };
    (@single $level:ident, $entries:ident, $sparse:expr, $kernel:ident => $body:expr) => {
        match $sparse {
            false => $crate::kernel::with_kernel!(@dense $level, $kernel => $body),
            true => $crate::kernel::with_kernel!(@$entries $kernel => $body),
        }
    };
    (@ $level:ident, $entries:ident, $layout:expr, $sparse:expr, $kernel:ident => $body:expr) => {{
        use $crate::kernel::{Interleaved, Layout, Stacked};
        use $crate::kernel::{self as simd, splat};
        match ($layout, $sparse) {
            (Layout::Single, sparse) => $crate::kernel::with_kernel!(@single $level, $entries, sparse, $kernel => $body),
            (Layout::Stacked, false) => simd::$level!(set => { let $kernel = Stacked(splat(set, 0.0), splat(set, 0.0)); $body }),
            (Layout::Stacked, true) => simd::baseline!(set => { let $kernel = $crate::kernel::scalar(splat(set, 0.0)); $body }),
            (Layout::Interleaved, false) => simd::$level!(set => { let $kernel = Interleaved::<_, false>(set); $body }),
            (Layout::Interleaved, true) => simd::$level!(set => { let $kernel = Interleaved::<_, true>(set); $body }),
        }
    }};
}
pub(crate) use with_kernel;
