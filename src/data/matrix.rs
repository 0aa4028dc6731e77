//! A borrowed matrix of any supported layout and element type.

use std::borrow::Cow;

use ndarray::{ArrayBase, ArrayView2, Data, Ix2};
use sprs::{CsMatBase, CsMatViewI, SpIndex};

use super::in_place::{self, Products, Reader};
use super::{BLOCK_ROWS, Block, Centres, Rows, Slab, dense, sparse};
use crate::error::{Error, Result, require_length};
use crate::kernel::{Grid, Layout, TILE, scalar, vectorized};

/// Rows and columns are numbered in 32 bits. Stored entries are not limited.
const MOST_ROWS_OR_COLUMNS: usize = u32::MAX as usize;
/// About this many values are staged at once: dense ones stay in the first-level cache, and sparse ones, which are
/// mostly not copied, in the second.
const DENSE_BLOCK_VALUES: usize = 1 << 11;
const SPARSE_BLOCK_VALUES: usize = 1 << 14;

#[derive(Clone)]
pub enum Values<'a> {
    F64(Cow<'a, [f64]>),
    F32(Cow<'a, [f32]>),
    U8(Cow<'a, [u8]>),
}

/// Signed indices are read as unsigned, so that a negative one is simply out of range.
#[derive(Clone, Copy)]
pub enum Indices<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

/// Runs `$body` with `$slice` bound to the slice inside `$values`, whatever its type.
macro_rules! with_slice {
    (Values: $values:expr, $slice:ident => $body:expr) => {
        match $values {
            Values::F64($slice) => $body,
            Values::F32($slice) => $body,
            Values::U8($slice) => $body,
        }
    };
    (Indices: $indices:expr, $slice:ident => $body:expr) => {
        match $indices {
            Indices::Narrow($slice) => $body,
            Indices::Wide($slice) => $body,
        }
    };
}
pub(super) use with_slice;

impl Values<'_> {
    pub(crate) fn len(&self) -> usize {
        with_slice!(Values: self, values => values.len())
    }

    pub(super) fn bytes(&self) -> (&[u8], usize) {
        with_slice!(Values: self, values => bytes(values))
    }

    #[cfg(feature = "python")]
    pub(crate) fn part(&self, range: std::ops::Range<usize>) -> Option<Values<'_>> {
        with_slice!(Values: self, values => Some(Element::wrap(values.get(range)?.into())))
    }
}

/// The bytes of an array, and how many each entry has.
pub(super) fn bytes<T: bytemuck::Pod>(array: &[T]) -> (&[u8], usize) {
    (bytemuck::cast_slice(array), size_of::<T>())
}

/// A type of value that is read in place: `f64`, `f32` or `u8`. Arithmetic is always in `f64`.
pub trait Element: Copy + Into<f64> + 'static {
    #[doc(hidden)]
    fn wrap(values: Cow<[Self]>) -> Values;
}

macro_rules! elements {
    ($($element:ty => $variant:ident),*) => {$(
        impl Element for $element {
            fn wrap(values: Cow<[Self]>) -> Values {
                Values::$variant(values)
            }
        }
    )*};
}
elements!(f64 => F64, f32 => F32, u8 => U8);

/// A type of sparse index: an integer of 32 or 64 bits.
pub trait Index: bytemuck::Pod {}

impl Index for i32 {}
impl Index for u32 {}
impl Index for i64 {}
impl Index for u64 {}
impl Index for usize {}

impl<'a> Indices<'a> {
    pub(crate) fn new<I: Index>(indices: &'a [I]) -> Self {
        match size_of::<I>() {
            4 => Self::Narrow(bytemuck::cast_slice(indices)),
            _ => Self::Wide(bytemuck::cast_slice(indices)),
        }
    }

    #[cfg(feature = "python")]
    pub(crate) fn part(self, range: std::ops::Range<usize>) -> Option<Self> {
        with_slice!(Indices: self, indices => indices.get(range).map(Self::new))
    }
}

/// Checked rows of features, dense or sparse. Estimators make one from anything that is [`IntoMatrix`].
#[derive(Clone)]
pub struct Matrix<'a> {
    rows: usize,
    columns: usize,
    values: Values<'a>,
    pattern: Option<sparse::Pattern<'a>>,
    block_rows: usize,
}

impl<'a> Matrix<'a> {
    /// Borrows `rows × columns` values, row after row.
    pub fn dense<T: Element>(rows: usize, columns: usize, values: impl Into<Cow<'a, [T]>>) -> Result<Self> {
        let values = values.into();
        require_length("X", values.len(), rows.saturating_mul(columns))?;
        Self::new(rows, columns, T::wrap(values), None)
    }

    /// Borrows compressed sparse rows. Indices may be unsorted, and duplicates count as their sum.
    ///
    /// ```
    /// let x = schuss::Matrix::csr(5, &[0, 2, 3], &[4, 0, 1], &[1.0, 2.0, 3.0])?;
    /// assert_eq!((x.rows(), x.columns()), (2, 5));
    /// assert!(schuss::Matrix::csr(4, &[0, 2, 3], &[4, 0, 1], &[1.0, 2.0, 3.0]).is_err());
    /// # Ok::<(), schuss::Error>(())
    /// ```
    pub fn csr<T: Element>(
        columns: usize,
        indptr: &'a [impl Index],
        indices: &'a [impl Index],
        values: &'a [T],
    ) -> Result<Self> {
        Self::compressed(columns, Indices::new(indptr), Indices::new(indices), T::wrap(values.into()), 0)
    }

    /// `base` is subtracted from `indptr`: a slice of a sprs matrix keeps its parent's offsets.
    pub(crate) fn compressed(
        columns: usize,
        indptr: Indices<'a>,
        indices: Indices<'a>,
        values: Values<'a>,
        base: usize,
    ) -> Result<Self> {
        let pattern = sparse::Pattern::check(columns, indptr, indices, &values, base)?;
        let suspects = if pattern.magnitude <= super::LARGEST { 0 } else { pattern.rows() };
        let matrix = Self::new(pattern.rows(), columns, values, Some(pattern))?;
        (0..suspects).try_for_each(|row| matrix.check_row(row))?;
        Ok(matrix)
    }

    pub(crate) fn new(
        rows: usize,
        columns: usize,
        values: Values<'a>,
        pattern: Option<sparse::Pattern<'a>>,
    ) -> Result<Self> {
        if columns == 0 || rows.max(columns) > MOST_ROWS_OR_COLUMNS {
            let limits = format!("at least 1 column, and at most {MOST_ROWS_OR_COLUMNS} rows or columns");
            return Err(Error::Data(format!("X has shape ({rows}, {columns}), but must have {limits}")));
        }
        let mut matrix = Self { rows, columns, values, pattern, block_rows: 0 };
        let values = if matrix.is_sparse() { SPARSE_BLOCK_VALUES } else { DENSE_BLOCK_VALUES };
        matrix.block_rows = (values / matrix.row_length()).clamp(1, BLOCK_ROWS);
        Ok(matrix)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    pub(crate) fn is_sparse(&self) -> bool {
        self.pattern.is_some()
    }

    /// The number of stored values.
    pub(crate) fn stored(&self) -> usize {
        self.pattern.as_ref().map_or(self.rows * self.columns, sparse::Pattern::stored)
    }

    /// The mean number of stored values in a row; at least 1.
    pub(crate) fn row_length(&self) -> usize {
        (self.stored() / self.rows.max(1)).max(1)
    }

    /// What a row costs one model, in dense entries: a scattered weight may be a cache miss.
    pub(crate) fn work_per_row(&self) -> usize {
        self.row_length() * if self.is_sparse() { 4 } else { 1 } + super::ROW_WORK
    }

    /// What it costs a panel. Interleaved models share their misses.
    pub(crate) fn work_for(&self, grid: Grid) -> usize {
        let shares_misses = grid.layout == Layout::Interleaved && self.is_sparse();
        self.work_per_row() * if shares_misses { 2 } else { grid.models }
    }

    /// Whether no value is NaN or beyond `bound`. A dense matrix has to be read for that.
    pub(crate) fn is_within(&self, bound: f64) -> bool {
        fn all_within<T: Element>(values: &[T], bound: f64) -> bool {
            values.iter().fold(true, |all, &value| all & (value.into().abs() <= bound))
        }
        match &self.pattern {
            Some(pattern) => pattern.magnitude <= bound,
            None => with_slice!(Values: &self.values, values => all_within(values, bound)),
        }
    }

    /// The column of each value of a sparse matrix.
    pub(crate) fn stored_columns(&self) -> Option<Vec<u32>> {
        self.pattern.as_ref().map(sparse::Pattern::stored_columns)
    }

    /// The column of each stored value, or of each dense one that isn't zero.
    pub(crate) fn used_columns(&self) -> impl Iterator<Item = usize> {
        let sparse =
            self.pattern.iter().flat_map(|pattern| (0..pattern.stored()).map(|entry| pattern.column(entry)));
        let dense = (0..if self.is_sparse() { 0 } else { self.rows }).flat_map(|row| self.entries(row));
        sparse.chain(dense.filter(|entry| entry.1 != 0.0).map(|entry| entry.0))
    }

    pub(super) fn borrowed(&self) -> Matrix<'_> {
        let values = with_slice!(Values: &self.values, values => Element::wrap(values[..].into()));
        Matrix { values, pattern: self.pattern.clone(), ..*self }
    }

    /// A sparse matrix with its values in other `places`, of so many `columns`.
    pub(super) fn with_columns<'b>(&'b self, places: &'b [u32], columns: usize) -> Matrix<'b> {
        let pattern = self.pattern.as_ref().map(|pattern| pattern.with_indices(places));
        Matrix { columns, pattern, ..self.borrowed() }
    }

    /// The listed rows, which must exist, or else all rows.
    pub(crate) fn checked_rows<'b>(&self, listed: Option<&'b [u32]>) -> Result<Rows<'b>> {
        match listed.unwrap_or_default().iter().find(|&&row| row as usize >= self.rows) {
            Some(row) => Err(Error::Data(format!("row {row} is asked for, but X has {} rows", self.rows))),
            None => Ok(listed.map_or(Rows::Between(0, self.rows), Rows::Listed)),
        }
    }

    /// Copies the first few of `rows`, but at most `limit`, into `block`, and starts to fetch the next few.
    pub(crate) fn stage<'b>(
        &'b self,
        rows: Rows,
        limit: usize,
        centres: Centres,
        block: &mut Block<'b>,
    ) -> Result<()> {
        let count = if block.wants_tiles || self.block_rows > TILE {
            self.block_rows.next_multiple_of(TILE)
        } else {
            self.block_rows
        };
        block.select(rows, count.min(limit), self.columns, self.is_sparse());
        if let Some(pattern) = &self.pattern {
            return pattern.stage(&self.values, rows, centres, block);
        }
        block.ahead.arrays[0] = self.values.bytes();
        let is_sure = vectorized!(simd => with_slice!(Values: &self.values, values => {
            dense::stage(simd, values, rows, centres, block)
        }))?;
        self.check_unless(is_sure, block)
    }

    /// Selects the first few of `rows` in `block`, as [`Self::stage`] does, and writes their products with one
    /// model's `weights`. Dense rows aren't copied, so the block has only their numbers.
    pub(crate) fn multiply<'b>(
        &'b self,
        rows: Rows,
        weights: &[f64],
        block: &mut Block<'b>,
        products: &mut [f64],
    ) -> Result<()> {
        if self.is_sparse() {
            self.stage(rows, BLOCK_ROWS, Centres::default(), block)?;
            for (position, product) in products[..block.len()].iter_mut().enumerate() {
                block.fetch_ahead(position);
                *product = block.dot(scalar(0.0), position, 1, weights);
            }
            return Ok(());
        }
        self.read_in_place(rows, block, &mut Products { weights, products })
    }

    /// Selects the first few of some dense `rows` in `block`, and hands them to `reader`.
    pub(super) fn read_in_place(
        &self,
        rows: Rows,
        block: &mut Block,
        reader: &mut impl Reader,
    ) -> Result<()> {
        block.select(rows, BLOCK_ROWS, self.columns, false);
        let selected = (&*block, &rows.skip(self.block_rows.next_multiple_of(TILE)).first());
        let is_sure = vectorized!(simd => with_slice!(Values: &self.values, values => {
            in_place::read(simd, values, selected, reader)
        }));
        self.check_unless(is_sure, block)
    }

    /// Selects the first few of some dense `rows` in `block`, and copies them into `slab`.
    pub(crate) fn stage_slab(
        &self,
        rows: Rows,
        centres: Centres,
        block: &mut Block,
        slab: &mut Slab,
    ) -> Result<()> {
        block.select(rows, BLOCK_ROWS, self.columns, false);
        let selected = (&*block, &rows.skip(BLOCK_ROWS).first());
        let is_sure = vectorized!(simd => with_slice!(Values: &self.values, values => {
            slab.fill(simd, values, selected, centres)
        }))?;
        self.check_unless(is_sure, block)
    }

    /// Checks the rows of a `block` value by value, unless it `is_sure` that all are in range.
    #[inline(always)]
    fn check_unless(&self, is_sure: bool, block: &Block) -> Result<()> {
        if is_sure { Ok(()) } else { block.ids().iter().try_for_each(|&row| self.check_row(row as usize)) }
    }

    /// Stages all of `rows`, a block at a time.
    pub(crate) fn for_each_block(
        &self,
        mut rows: Rows,
        mut visit: impl FnMut(&Block) -> Result<()>,
    ) -> Result<()> {
        let mut block = Block::default();
        while !rows.is_empty() {
            self.stage(rows, BLOCK_ROWS, Centres::default(), &mut block)?;
            visit(&block)?;
            rows = rows.skip(block.len());
        }
        Ok(())
    }

    /// The columns and values that a row stores. Slow: not for the kernels.
    pub(crate) fn entries(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let pattern = self.pattern.as_ref();
        let entries =
            pattern.map_or(row * self.columns..(row + 1) * self.columns, |pattern| pattern.entries(row));
        entries.enumerate().map(move |(position, entry)| {
            let column = pattern.map_or(position, |pattern| pattern.column(entry));
            (column, with_slice!(Values: &self.values, values => widen(values[entry])))
        })
    }

    /// Finds the value that made a block look wrong, if there is one.
    #[cold]
    fn check_row(&self, row: usize) -> Result<()> {
        match self.entries(row).find(|(_, value)| value.is_nan() || value.abs() > super::LARGEST) {
            Some((column, value)) => Err(Error::Value { row, column, value }),
            None => Ok(()),
        }
    }
}

fn widen(value: impl Element) -> f64 {
    value.into()
}

/// Features that an estimator can read: ndarray arrays and sprs CSR matrices, by reference or as views.
///
/// Nothing is copied, except an array that isn't in row-major order.
pub trait IntoMatrix<'a> {
    /// Checks the shape and the structure.
    fn into_matrix(self) -> Result<Matrix<'a>>;
}

impl<'a> IntoMatrix<'a> for Matrix<'a> {
    fn into_matrix(self) -> Result<Matrix<'a>> {
        Ok(self)
    }
}

impl<'a, T: Element> IntoMatrix<'a> for ArrayView2<'a, T> {
    fn into_matrix(self) -> Result<Matrix<'a>> {
        let values = self.to_slice().map_or_else(|| self.iter().copied().collect(), Cow::Borrowed);
        Matrix::dense::<T>(self.nrows(), self.ncols(), values)
    }
}

impl<'a, S: Data<Elem: Element>> IntoMatrix<'a> for &'a ArrayBase<S, Ix2> {
    fn into_matrix(self) -> Result<Matrix<'a>> {
        self.view().into_matrix()
    }
}

impl<'a, T: Element, I: Index + SpIndex, P: Index + SpIndex> IntoMatrix<'a> for CsMatViewI<'a, T, I, P> {
    fn into_matrix(self) -> Result<Matrix<'a>> {
        if !self.is_csr() {
            return Err(Error::Structure("it is stored by columns; call to_csr first".to_owned()));
        }
        let columns = self.cols();
        let (indptr, indices, values) = self.into_raw_storage();
        let base = indptr.first().map_or(0, |first| first.index());
        Matrix::compressed(columns, Indices::new(indptr), Indices::new(indices), T::wrap(values.into()), base)
    }
}

impl<'a, T, I, P> IntoMatrix<'a> for &'a CsMatBase<T, I, Vec<P>, Vec<I>, Vec<T>, P>
where
    T: Element,
    I: Index + SpIndex,
    P: Index + SpIndex,
{
    fn into_matrix(self) -> Result<Matrix<'a>> {
        self.view().into_matrix()
    }
}
