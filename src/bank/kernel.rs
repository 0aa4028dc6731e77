//! The two row operations, `sum` and `update`, for each layout of the weights and each kind of row.
//!
//! Both walk over the cells that a row touches and hand a [`Cursor`] to a closure. The closure states a
//! formula for one weight; whether that is a number, eight columns or eight models is the kernel's business.

use crate::simd::{LANES, Real, Simd, Vector, padded, prefetch, splat};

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
    /// Folds `term` over the span, from zero, for each model.
    fn sum(self, span: Span, models: u8, term: impl FnMut(Self::At, Self::Value) -> Self::Value) -> Self::Lanes;
    fn update(self, span: Span, models: u8, change: impl FnMut(Self::At));

    #[inline(always)]
    fn load(self, lanes: &[f64]) -> Self::Lanes {
        self.splat(0.0).load(lanes)
    }

    /// Lanes as plain numbers, to leave the kernel with.
    #[inline(always)]
    fn unload(self, lanes: Self::Lanes) -> [f64; LANES] {
        let mut numbers = [0.0; LANES];
        lanes.store(&mut numbers);
        numbers
    }

    #[inline(always)]
    fn dot(self, span: Span, models: u8, row: &[f64], plane: &[f64]) -> Self::Lanes {
        self.sum(span, models, #[inline(always)] |at, sum| at.entry(row).mul_add(at.cell(plane), sum))
    }
}

/// Each model's weights lie together. Dense rows are walked a vector of columns at a time (`V` is a
/// vector), and sparse rows entry by entry (`V` is `f64`). `L` is `f64` for a panel of one model.
#[derive(Clone, Copy)]
pub struct Stacked<V, L>(pub V, pub L);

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

/// Folds over `0..steps` in four independent chains, to hide the latency of each addition.
#[inline(always)]
fn fold<V: Real>(zero: V, steps: usize, mut term: impl FnMut(usize, V) -> V) -> V {
    let (mut sum, mut step) = (zero, 0);
    if steps >= 8 {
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
    fn sum(self, span: Span, models: u8, mut term: impl FnMut(Self::At, V) -> V) -> L {
        let mut sums = self.splat(0.0);
        let numbers = self.load(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
        each_model::<L>(if L::LANES == 1 { 1 } else { models }, #[inline(always)] |model| {
            let sum = fold(self.0.splat(0.0), Self::steps(span), #[inline(always)] |entry, sum| term(self.at(span, model, entry), sum));
            sums = sums.when(numbers.differs(model as f64), sum.sum());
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
    fn sum(self, span: Span, _: u8, mut term: impl FnMut(Self::At, Vector<S>) -> Vector<S>) -> Vector<S> {
        fold(self.splat(0.0), Self::steps(span), #[inline(always)] |entry, sum| term(self.at(span, entry), sum))
    }

    #[inline(always)]
    fn update(self, span: Span, models: u8, mut change: impl FnMut(Self::At)) {
        if models != 0 {
            for entry in 0..Self::steps(span) {
                change(self.at(span, entry));
            }
        }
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
macro_rules! with_kernel {
    ($layout:expr, $sparse:expr, $kernel:ident => $body:expr) => {{
        use $crate::bank::{Interleaved, Layout, Stacked, with_kernel};
        use $crate::simd::{splat, vectorized};
        match ($layout, $sparse) {
            (Layout::Single, sparse) => with_kernel!(sparse, $kernel => $body),
            (Layout::Stacked, false) => vectorized!(simd => { let $kernel = Stacked(splat(simd, 0.0), splat(simd, 0.0)); $body }),
            (Layout::Stacked, true) => vectorized!(simd => { let $kernel = Stacked(0.0_f64, splat(simd, 0.0)); $body }),
            (Layout::Interleaved, false) => vectorized!(simd => { let $kernel = Interleaved::<_, false>(simd); $body }),
            (Layout::Interleaved, true) => vectorized!(simd => { let $kernel = Interleaved::<_, true>(simd); $body }),
        }
    }};
    // Without a layout: for arrays with one value for each column.
    ($sparse:expr, $kernel:ident => $body:expr) => {{
        use $crate::bank::Stacked;
        use $crate::simd::{splat, vectorized};
        match $sparse {
            false => vectorized!(simd => { let $kernel = Stacked(splat(simd, 0.0), 0.0_f64); $body }),
            true => vectorized!(_simd => { let $kernel = Stacked(0.0_f64, 0.0_f64); $body }),
        }
    }};
}
pub(crate) use with_kernel;
