//! The two row operations, `sum` and `update`, for each layout of the weights and each kind of row.
//!
//! Both walk over the cells that a row touches and hand a [`Cursor`] to a closure. The closure states a
//! formula for one weight; whether that is a number, eight columns or eight models is the kernel's business.

use super::{Lanes, Panel, Registers};
use crate::simd::{LANES, Real, Simd, Vector, padded, prefetch, splat};

/// The dense rows that are scored in one pass over the weights.
pub const TILE: usize = 4;
/// Sparse rows prefetch their weights once a plane outgrows the second-level cache.
const PREFETCH_FROM_CELLS: usize = 1 << 17;

/// The columns that a row, or a pass over the model, touches.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    /// The number of columns of the model.
    pub width: usize,
    /// `None` means all of them, in order.
    pub listed: Option<&'a [u32]>,
}

impl<'a> Span<'a> {
    #[inline(always)]
    pub fn all(width: usize) -> Self {
        Self { width, listed: None }
    }

    #[inline(always)]
    pub fn listed(width: usize, columns: &'a [u32]) -> Self {
        Self { width, listed: Some(columns) }
    }

    /// An array with an entry for each column of the span, padded as the kernels read it.
    pub fn tabulate(self, entry: impl FnMut(usize) -> f64) -> Vec<f64> {
        let mut entries = Vec::with_capacity(padded(self.columns().len()));
        entries.extend(self.columns().map(entry));
        entries.resize(padded(entries.len()), 0.0);
        entries
    }

    pub fn is_sparse(self) -> bool {
        self.listed.is_some()
    }

    pub fn columns(self) -> impl ExactSizeIterator<Item = usize> + Clone + 'a {
        let count = self.listed.map_or(self.width, <[u32]>::len);
        (0..count).map(move |entry| self.listed.map_or(entry, |columns| columns[entry] as usize))
    }
}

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

/// The row operations on one panel. `models` has a bit for each model that needs the work; a kernel may
/// do it for the others too, so a formula must leave those as they are.
pub trait Kernel: Copy {
    const SPARSE: bool;
    type Lanes: Real;
    type Value: Real;
    type At: Cursor<Lanes = Self::Lanes, Value = Self::Value>;

    fn splat(self, value: f64) -> Self::Lanes;
    /// Folds `term` over the span, from zero, for each model. `UNROLLED` is faster, and takes more code.
    fn fold<const UNROLLED: bool>(self, span: Span, models: u8, term: impl FnMut(Self::At, Self::Value) -> Self::Value) -> Self::Lanes;
    fn update(self, span: Span, models: u8, change: impl FnMut(Self::At));
    fn dot_sparse(self, span: Span, models: u8, values: &[f64], plane: &[f64]) -> Self::Lanes;
    /// Adds `factor` times a sparse row to a plane.
    fn add_sparse(self, span: Span, factor: Self::Lanes, values: &[f64], plane: &mut [f64]);
    /// Adds multiples of dense rows to a plane.
    fn add_dense<const ROWS: usize>(self, width: usize, factors: [Self::Lanes; ROWS], rows: [&[f64]; ROWS], plane: &mut [f64]);
    /// The products of four dense rows with a plane.
    fn dot_tile(self, width: usize, models: u8, rows: [&[f64]; TILE], plane: &[f64]) -> [Self::Lanes; TILE];

    /// A sum over a row.
    #[inline(always)]
    fn sum(self, span: Span, models: u8, term: impl FnMut(Self::At, Self::Value) -> Self::Value) -> Self::Lanes {
        self.fold::<true>(span, models, term)
    }

    /// A sum over the model.
    #[inline(always)]
    fn total(self, span: Span, models: u8, term: impl FnMut(Self::At, Self::Value) -> Self::Value) -> Lanes {
        self.unload(self.fold::<false>(span, models, term))
    }

    /// The product of a plane with `values`, which have the columns of `span`.
    #[inline(always)]
    fn dot(self, span: Span, models: u8, values: &[f64], plane: &[f64]) -> Self::Lanes {
        if Self::SPARSE {
            return self.dot_sparse(span, models, values, plane);
        }
        self.sum(span, models, #[inline(always)] |at, sum| at.entry(values).mul_add(at.cell(plane), sum))
    }

    /// Starts to load a plane's cells in `span`, unless the plane fits in cache.
    #[inline(always)]
    fn prefetch(self, span: Span, models: u8, plane: &[f64]) {
        if Self::SPARSE && plane.len() >= PREFETCH_FROM_CELLS {
            self.update(span, models, #[inline(always)] |at| at.prefetch(plane));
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

    #[inline(always)]
    fn registers(self, panel: &Panel) -> Registers<Self::Lanes> {
        panel.registers.map(#[inline(always)] |lanes| self.load(lanes))
    }
}

/// Each model's weights lie together. Dense rows are walked a vector of columns at a time (`V` is a
/// vector), and sparse rows entry by entry (`V` is `f64`). `L` is `f64` for a panel of one model.
#[derive(Clone, Copy)]
pub struct Stacked<V, L>(pub V, pub L);

/// The kernel for sparse rows. Its type is hidden so that formulas get [`Real`]'s `mul_add`: that of `f64`
/// is a slow library call where the instruction set has no fused one.
#[inline(always)]
pub fn scalar<L: Real>(lanes: L) -> Stacked<impl Real, L> {
    Stacked(0.0, lanes)
}

#[derive(Clone, Copy)]
pub struct InStack<V, L> {
    kernel: Stacked<V, L>,
    model: usize,
    /// These three count in units of `V`.
    entry: usize,
    column: usize,
    cell: usize,
}

impl<V: Real, L: Real> Stacked<V, L> {
    #[inline(always)]
    fn steps(span: Span) -> usize {
        if Self::SPARSE { span.listed.unwrap_or_default().len() } else { span.width.div_ceil(LANES) }
    }

    /// Puts the products of four rows with each of `models` into their lanes of `products`.
    #[inline(always)]
    fn dot_models<const MODELS: usize>(self, models: [usize; MODELS], rows: [&[f64]; TILE], plane: &[f64], products: &mut [L; TILE]) {
        let (zero, length) = (self.0.splat(0.0), rows[0].len());
        let (mut sums, mut weights) = ([[zero; TILE]; MODELS], [plane; MODELS]);
        for index in 0..MODELS {
            weights[index] = &plane[models[index] * length..][..length];
        }
        for vector in 0..length / V::LANES {
            for index in 0..MODELS {
                for row in 0..TILE {
                    sums[index][row] = zero.nth(rows[row], vector).mul_add(zero.nth(weights[index], vector), sums[index][row]);
                }
            }
        }
        for index in 0..MODELS {
            for row in 0..TILE {
                products[row] = products[row].with_lane(models[index], sums[index][row].sum());
            }
        }
    }

    #[inline(always)]
    fn at(self, span: Span, model: usize, entry: usize) -> InStack<V, L> {
        let column = if Self::SPARSE { span.listed.unwrap_or_default()[entry] as usize } else { entry };
        InStack { kernel: self, model, entry, column, cell: model * (padded(span.width) / V::LANES) + column }
    }
}

/// The positions of the set bits. A panel of one model can only have the first.
#[inline(always)]
fn each_model<L: Real>(mut models: u8, mut work: impl FnMut(usize)) {
    while models != 0 {
        work(if L::LANES == 1 { 0 } else { models.trailing_zeros() as usize });
        models = if L::LANES == 1 { 0 } else { models & (models - 1) };
    }
}

/// Folds over `0..steps`, if `UNROLLED` in four independent chains, to hide the latency of each addition.
#[inline(always)]
fn chains<V: Real, const UNROLLED: bool>(zero: V, steps: usize, mut term: impl FnMut(usize, V) -> V) -> V {
    let (mut sum, mut step) = (zero, 0);
    if UNROLLED && steps >= 8 {
        let (mut b, mut c, mut d) = (zero, zero, zero);
        while step + 3 < steps {
            (sum, b, c, d) = (term(step, sum), term(step + 1, b), term(step + 2, c), term(step + 3, d));
            step += 4;
        }
        sum = (sum + b) + (c + d);
    }
    for step in step..steps {
        sum = term(step, sum);
    }
    sum
}

/// The product of a sparse row with a plane of `V`. Whole chunks spare it all but one bounds check an entry.
#[inline(always)]
fn gather<V: Real>(zero: V, span: Span, values: &[f64], plane: &[f64]) -> V {
    let columns = span.listed.unwrap_or_default();
    let ((columns, last_columns), (values, last_values)) = (columns.as_chunks::<4>(), values[..columns.len()].as_chunks::<4>());
    let mut sums = [zero; 4];
    for (columns, values) in columns.iter().zip(values) {
        for chain in 0..4 {
            sums[chain] = zero.nth(plane, columns[chain] as usize).mul_add(values[chain], sums[chain]);
        }
    }
    for (&column, &value) in last_columns.iter().zip(last_values) {
        sums[0] = zero.nth(plane, column as usize).mul_add(value, sums[0]);
    }
    (sums[1] + sums[2]) + sums[3] + sums[0]
}

/// Adds to each `V` of `cells` its multiples of the rows' entries, as `read` gives them.
#[inline(always)]
fn accumulate<V: Real, const ROWS: usize>(cells: &mut [f64], factors: [V; ROWS], read: impl Fn(usize, usize) -> V) {
    for (index, cell) in cells.chunks_exact_mut(V::LANES).enumerate() {
        let mut sum = factors[0].load(cell);
        for (row, &factor) in factors.iter().enumerate() {
            sum = read(row, index).mul_add(factor, sum);
        }
        sum.store(cell);
    }
}

/// The models that any of `factors` changes.
#[inline(always)]
fn moving<L: Real>(factors: &[L]) -> u8 {
    let mut sizes = factors[0].abs();
    for factor in &factors[1..] {
        sizes = sizes + factor.abs();
    }
    sizes.nonzero()
}

/// Adds `factor` times a sparse row, which has no column twice, to a plane of `V`.
#[inline(always)]
fn scatter<V: Real>(factor: V, span: Span, values: &[f64], plane: &mut [f64]) {
    let columns = span.listed.unwrap_or_default();
    let ((columns, last_columns), (values, last_values)) = (columns.as_chunks::<4>(), values[..columns.len()].as_chunks::<4>());
    for (columns, values) in columns.iter().zip(values) {
        for (&column, &value) in columns.iter().zip(values) {
            factor.mul_add(value, factor.nth(plane, column as usize)).set_nth(plane, column as usize);
        }
    }
    for (&column, &value) in last_columns.iter().zip(last_values) {
        factor.mul_add(value, factor.nth(plane, column as usize)).set_nth(plane, column as usize);
    }
}

impl<V: Real, L: Real> Kernel for Stacked<V, L> {
    const SPARSE: bool = V::LANES == 1;
    type Lanes = L;
    type Value = V;
    type At = InStack<V, L>;

    #[inline(always)]
    fn splat(self, value: f64) -> L {
        self.1.splat(value)
    }

    #[inline(always)]
    fn fold<const UNROLLED: bool>(self, span: Span, models: u8, mut term: impl FnMut(Self::At, V) -> V) -> L {
        let mut sums = self.splat(0.0);
        each_model::<L>(if L::LANES == 1 { 1 } else { models }, #[inline(always)] |model| {
            let sum = chains::<V, UNROLLED>(self.0.splat(0.0), Self::steps(span), #[inline(always)] |entry, sum| term(self.at(span, model, entry), sum));
            sums = sums.with_lane(model, sum.sum());
        });
        sums
    }

    #[inline(always)]
    fn update(self, span: Span, models: u8, mut change: impl FnMut(Self::At)) {
        each_model::<L>(models, #[inline(always)] |model| {
            for entry in 0..Self::steps(span) {
                change(self.at(span, model, entry));
            }
        });
    }

    #[inline(always)]
    fn dot_sparse(self, span: Span, models: u8, values: &[f64], plane: &[f64]) -> L {
        let mut products = self.splat(0.0);
        each_model::<L>(if L::LANES == 1 { 1 } else { models }, #[inline(always)] |model| {
            products = products.with_lane(model, gather(0.0, span, values, &plane[model * padded(span.width)..]));
        });
        products
    }

    #[inline(always)]
    fn add_sparse(self, span: Span, factor: L, values: &[f64], plane: &mut [f64]) {
        each_model::<L>(factor.nonzero(), #[inline(always)] |model| scatter(factor.lane(model), span, values, &mut plane[model * padded(span.width)..]));
    }

    #[inline(always)]
    fn add_dense<const ROWS: usize>(self, width: usize, factors: [L; ROWS], mut rows: [&[f64]; ROWS], plane: &mut [f64]) {
        let length = padded(width);
        rows.iter_mut().for_each(|row| *row = &row[..length]);
        // Adding zeros to a few vectors is cheaper than a branch that can't be predicted.
        each_model::<L>(if L::LANES == 1 && length <= 4 * LANES { 1 } else { moving(&factors) }, #[inline(always)] |model| {
            let mut own = [self.0; ROWS];
            for (own, factor) in own.iter_mut().zip(&factors) {
                *own = self.0.splat(factor.lane(model));
            }
            accumulate(&mut plane[model * length..][..length], own, #[inline(always)] |row, vector| self.0.nth(rows[row], vector));
        });
    }

    #[inline(always)]
    fn dot_tile(self, _: usize, models: u8, rows: [&[f64]; TILE], plane: &[f64]) -> [L; TILE] {
        // Two models at a time: eight chains of additions, from six loads.
        let (mut products, mut waiting) = ([self.splat(0.0); TILE], None);
        each_model::<L>(if L::LANES == 1 { 1 } else { models }, #[inline(always)] |model| match waiting.take() {
            Some(other) => self.dot_models([other, model], rows, plane, &mut products),
            None => waiting = Some(model),
        });
        if let Some(model) = waiting {
            self.dot_models([model], rows, plane, &mut products);
        }
        products
    }
}

impl<V: Real> InStack<V, f64> {
    #[inline(always)]
    pub fn set_entry(self, entries: &mut [f64], value: V) {
        value.set_nth(entries, self.entry);
    }
}

impl<V: Real, L: Real> Cursor for InStack<V, L> {
    type Value = V;
    type Lanes = L;

    #[inline(always)]
    fn cell(self, plane: &[f64]) -> V {
        self.kernel.0.nth(plane, self.cell)
    }

    #[inline(always)]
    fn set(self, plane: &mut [f64], value: V) {
        value.set_nth(plane, self.cell);
    }

    #[inline(always)]
    fn entry(self, entries: &[f64]) -> V {
        self.kernel.0.nth(entries, self.entry)
    }

    #[inline(always)]
    fn column(self, columns: &[f64]) -> V {
        self.kernel.0.nth(columns, self.column)
    }

    #[inline(always)]
    fn model(self, lanes: L) -> V {
        self.kernel.0.splat(lanes.lane(self.model))
    }

    #[inline(always)]
    fn prefetch(self, plane: &[f64]) {
        prefetch(plane, self.cell * V::LANES);
    }
}

/// The models' weights for one column lie together, in one cache line, and are worked on as one vector.
#[derive(Clone, Copy)]
pub struct Interleaved<S, const SPARSE: bool>(pub S);

#[derive(Clone, Copy)]
pub struct InLine<S> {
    simd: S,
    entry: usize,
    column: usize,
}

impl<S: Simd, const SPARSE: bool> Interleaved<S, SPARSE> {
    #[inline(always)]
    fn steps(span: Span) -> usize {
        if SPARSE { span.listed.unwrap_or_default().len() } else { span.width }
    }

    #[inline(always)]
    fn at(self, span: Span, entry: usize) -> InLine<S> {
        let column = if SPARSE { span.listed.unwrap_or_default()[entry] as usize } else { entry };
        InLine { simd: self.0, entry, column }
    }
}

impl<S: Simd, const SPARSE: bool> Kernel for Interleaved<S, SPARSE> {
    const SPARSE: bool = SPARSE;
    type Lanes = Vector<S>;
    type Value = Vector<S>;
    type At = InLine<S>;

    #[inline(always)]
    fn splat(self, value: f64) -> Vector<S> {
        splat(self.0, value)
    }

    #[inline(always)]
    fn fold<const UNROLLED: bool>(self, span: Span, _: u8, mut term: impl FnMut(Self::At, Vector<S>) -> Vector<S>) -> Vector<S> {
        chains::<_, UNROLLED>(self.splat(0.0), Self::steps(span), #[inline(always)] |entry, sum| term(self.at(span, entry), sum))
    }

    #[inline(always)]
    fn update(self, span: Span, models: u8, mut change: impl FnMut(Self::At)) {
        if models != 0 {
            for entry in 0..Self::steps(span) {
                change(self.at(span, entry));
            }
        }
    }

    #[inline(always)]
    fn dot_sparse(self, span: Span, _: u8, values: &[f64], plane: &[f64]) -> Vector<S> {
        gather(self.splat(0.0), span, values, plane)
    }

    #[inline(always)]
    fn add_sparse(self, span: Span, factor: Vector<S>, values: &[f64], plane: &mut [f64]) {
        if factor.nonzero() != 0 {
            scatter(factor, span, values, plane);
        }
    }

    #[inline(always)]
    fn add_dense<const ROWS: usize>(self, width: usize, factors: [Vector<S>; ROWS], mut rows: [&[f64]; ROWS], plane: &mut [f64]) {
        rows.iter_mut().for_each(|row| *row = &row[..width]);
        if moving(&factors) != 0 {
            accumulate(&mut plane[..width * LANES], factors, #[inline(always)] |row, column| self.splat(rows[row][column]));
        }
    }

    #[inline(always)]
    fn dot_tile(self, width: usize, _: u8, rows: [&[f64]; TILE], plane: &[f64]) -> [Vector<S>; TILE] {
        let (zero, plane) = (self.splat(0.0), &plane[..width * LANES]);
        let (mut products, rows) = ([zero; TILE], [&rows[0][..width], &rows[1][..width], &rows[2][..width], &rows[3][..width]]);
        for column in 0..width {
            for row in 0..TILE {
                products[row] = zero.nth(plane, column).mul_add(rows[row][column], products[row]);
            }
        }
        products
    }
}

impl<S: Simd> Cursor for InLine<S> {
    type Value = Vector<S>;
    type Lanes = Vector<S>;

    #[inline(always)]
    fn cell(self, plane: &[f64]) -> Vector<S> {
        splat(self.simd, 0.0).nth(plane, self.column)
    }

    #[inline(always)]
    fn set(self, plane: &mut [f64], value: Vector<S>) {
        value.set_nth(plane, self.column);
    }

    #[inline(always)]
    fn entry(self, entries: &[f64]) -> Vector<S> {
        splat(self.simd, entries[self.entry])
    }

    #[inline(always)]
    fn column(self, columns: &[f64]) -> Vector<S> {
        splat(self.simd, columns[self.column])
    }

    #[inline(always)]
    fn model(self, lanes: Vector<S>) -> Vector<S> {
        lanes
    }

    #[inline(always)]
    fn prefetch(self, plane: &[f64]) {
        prefetch(plane, self.column * LANES);
    }
}

/// Runs `$body` with `$kernel` bound to the kernel for a layout and a kind of row.
///
/// Each instruction set multiplies the code, so only work on `rows:` gets the best one, and only where its
/// vectors are of use. Passes over a `model:` wait for memory anyway. `columns:` is for arrays that have one
/// value for each column.
macro_rules! with_kernel {
    (rows: $($rest:tt)*) => { $crate::bank::with_kernel!(@ vectorized, $($rest)*) };
    (model: $($rest:tt)*) => { $crate::bank::with_kernel!(@ baseline, $($rest)*) };
    (columns: $sparse:expr, $kernel:ident => $body:expr) => { $crate::bank::with_kernel!(@single vectorized, $sparse, $kernel => $body) };
    (@ $level:ident, $layout:expr, $sparse:expr, $kernel:ident => $body:expr) => {{
        use $crate::bank::{Interleaved, Layout, Stacked};
        use $crate::simd::{self, splat};
        match ($layout, $sparse) {
            (Layout::Single, sparse) => $crate::bank::with_kernel!(@single $level, sparse, $kernel => $body),
            (Layout::Stacked, false) => simd::$level!(set => { let $kernel = Stacked(splat(set, 0.0), splat(set, 0.0)); $body }),
            (Layout::Stacked, true) => simd::baseline!(set => { let $kernel = $crate::bank::scalar(splat(set, 0.0)); $body }),
            (Layout::Interleaved, false) => simd::$level!(set => { let $kernel = Interleaved::<_, false>(set); $body }),
            (Layout::Interleaved, true) => simd::$level!(set => { let $kernel = Interleaved::<_, true>(set); $body }),
        }
    }};
    (@single $level:ident, $sparse:expr, $kernel:ident => $body:expr) => {
        match $sparse {
            false => $crate::simd::$level!(set => { let $kernel = $crate::bank::Stacked($crate::simd::splat(set, 0.0), 0.0_f64); $body }),
            true => $crate::simd::baseline!(_set => { let $kernel = $crate::bank::scalar(0.0_f64); $body }),
        }
    };
}
pub(crate) use with_kernel;
