//! A few rows in the one form that the kernels read: `f64` values and `u32` columns, in cache.
//!
//! Staging is what keeps the kernels few: element types, index widths, centring, duplicate entries and
//! the check for NaN all end here, once for all the models that visit the rows.

use std::cell::Cell;
use std::ops::Range;

use crate::error::Result;
use crate::kernel::{Buffer, Kernel, LANES, Span, TILE, padded, prefetch, with_kernel};

/// The most rows in a block.
pub const BLOCK_ROWS: usize = 32;

/// A number for each row of a block.
pub type ByRow = [f64; BLOCK_ROWS];

/// The rows still to be visited, in order.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Listed(&'a [u32]),
    Between(usize, usize),
}

impl Rows<'_> {
    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Listed(rows) => rows.len(),
            Self::Between(start, end) => end - start,
        }
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = usize> + Clone {
        (0..self.len()).map(move |position| self.get(position).unwrap_or_default())
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn get(self, position: usize) -> Option<usize> {
        match self {
            Self::Listed(rows) => rows.get(position).map(|&row| row as usize),
            Self::Between(start, end) => (start + position < end).then_some(start + position),
        }
    }

    /// A block's worth of row numbers; 0 beyond the end.
    #[inline(always)]
    pub fn first(self) -> [u32; BLOCK_ROWS] {
        let mut ids = [0; BLOCK_ROWS];
        match self {
            Self::Listed(rows) => match rows.first_chunk() {
                Some(all) => ids = *all,
                None => ids[..rows.len()].copy_from_slice(rows),
            },
            Self::Between(start, _) => {
                let count = self.len().min(BLOCK_ROWS) as u32;
                for (id, at) in ids.iter_mut().zip(0..) {
                    *id = if at < count { start as u32 + at } else { 0 };
                }
            }
        }
        ids
    }

    #[inline(always)]
    pub fn take(self, count: usize) -> Self {
        let count = count.min(self.len());
        match self {
            Self::Listed(rows) => Self::Listed(&rows[..count]),
            Self::Between(start, _) => Self::Between(start, start + count),
        }
    }

    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len());
        match self {
            Self::Listed(rows) => Self::Listed(&rows[count..]),
            Self::Between(start, end) => Self::Between(start + count, end),
        }
    }
}

/// What is subtracted from each row while it is staged. The default is nothing.
#[derive(Clone, Copy, Default)]
pub struct Centres<'a> {
    /// The centre of every column; most are zero for sparse data.
    pub values: &'a [f64],
    /// The columns whose centre isn't zero, in order.
    pub columns: &'a [u32],
}

impl Centres<'_> {
    /// Their product with one model's weights.
    pub fn times(self, weights: &[f64]) -> f64 {
        if self.columns.len() * LANES > self.values.len() {
            return with_kernel!(dense: kernel => kernel.dot(Span::all(self.values.len()), 1, self.values, weights));
        }
        self.columns.iter().map(|&column| self.values[column as usize] * weights[column as usize]).sum()
    }
}

/// Staged rows. Dense rows are padded with zeros to whole vectors. Sparse rows have no duplicates or zeros.
#[derive(Default)]
pub struct Block<'a> {
    /// Whether wide dense rows should come four at a time, rather than stay in the first-level cache.
    pub wants_tiles: bool,
    /// Whether [`Self::fetch_ahead`] will be called for dense rows too.
    pub is_stepped_on: bool,
    ids: [u32; BLOCK_ROWS],
    len: usize,
    width: usize,
    sparse: bool,
    pub(super) values: Buffer,
    pub(super) indices: Vec<u32>,
    /// Where each sparse row ends in those two.
    pub(super) ends: [usize; BLOCK_ROWS],
    /// The caller's own arrays, where they are already in the right form, and where each row starts in them.
    pub(super) borrowed_values: Option<&'a [f64]>,
    pub(super) borrowed_indices: Option<&'a [u32]>,
    pub(super) sources: [usize; BLOCK_ROWS],
    pub(super) ahead: Ahead<'a>,
}

/// The rows of the next block. Fetching one with each row that is visited keeps memory busy throughout.
#[derive(Default)]
pub(super) struct Ahead<'a> {
    /// The bytes of the matrix's values and indices, and the size of each.
    pub arrays: [(&'a [u8], usize); 2],
    /// The first entry of each row, and the number of entries to fetch.
    pub rows: [(usize, usize); BLOCK_ROWS],
    pub fetched: Cell<usize>,
}

/// One staged row.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub span: Span<'a>,
    pub values: &'a [f64],
    /// Where the row starts among the block's values, and in any array that runs beside them.
    pub start: usize,
}

impl<'a> Row<'a> {
    /// This row's part of an array that runs beside the block's values.
    #[inline(always)]
    pub fn part<'b>(&self, beside: &'b [f64]) -> &'b [f64] {
        &beside[self.start..][..self.values.len()]
    }
}

impl Block<'_> {
    pub(super) fn select(&mut self, rows: Rows, most: usize, width: usize, sparse: bool) {
        (self.len, self.width, self.sparse) = (rows.len().min(most), width, sparse);
        self.ids = rows.first();
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The number of columns of the matrix.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub fn is_sparse(&self) -> bool {
        self.sparse
    }

    /// The number of each row in the matrix.
    #[inline(always)]
    pub fn ids(&self) -> &[u32] {
        &self.ids[..self.len]
    }

    /// The number of staged values, padding included.
    #[inline(always)]
    pub fn stored(&self) -> usize {
        if self.sparse { self.ends[self.len - 1] } else { self.len * padded(self.width) }
    }

    /// The values of dense rows.
    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// Becomes `source` with `width` other columns, dense or sparse: `places` has the new number of each.
    pub fn renumber(&mut self, source: &Block, places: &[u32], width: usize, sparse: bool) -> Result<()> {
        (self.ids, self.len, self.width, self.sparse) = (source.ids, source.len, width, sparse);
        let length = if sparse { source.stored() } else { self.stored() };
        self.values.make_room(length)?;
        if sparse {
            self.indices.resize(length.max(self.indices.len()), 0);
        } else {
            self.values[..length].fill(0.0);
        }
        let mut filled = 0;
        for position in 0..source.len {
            let row = source.row(position);
            let entries = row.span.columns().map(|column| places[column]).zip(row.values);
            for (place, &value) in entries.filter(|&(_, &value)| value != 0.0) {
                if sparse {
                    (self.indices[filled], self.values[filled]) = (place, value);
                    filled += 1;
                } else {
                    self.values[position * padded(width) + place as usize] = value;
                }
            }
            self.ends[position] = filled;
        }
        Ok(())
    }

    /// Four dense rows from `first` on, out of the block's values or an array that runs beside them.
    #[inline(always)]
    pub fn tile<'a>(&self, first: usize, values: &'a [f64]) -> [&'a [f64]; TILE] {
        let length = padded(self.width);
        let row = |index: usize| &values[(first + index) * length..][..length];
        [row(0), row(1), row(2), row(3)]
    }

    /// Starts to load the row that will take `position` in the next block, unless that has been done.
    #[inline(always)]
    pub fn fetch_ahead(&self, position: usize) {
        self.fetch_ahead_of(position..position + 1);
    }

    /// The same for several rows.
    #[inline(always)]
    pub fn fetch_ahead_of(&self, positions: Range<usize>) {
        let Ahead { arrays: [(values, value_size), (indices, index_size)], rows, fetched } = &self.ahead;
        if fetched.get() != positions.start {
            return;
        }
        fetched.set(positions.end);
        for &(first, length) in &rows[positions] {
            for vector in 0..=length.div_ceil(LANES) {
                let entry = first + (vector * LANES).min(length.saturating_sub(1));
                prefetch(values, entry * value_size);
                if self.sparse {
                    prefetch(indices, entry * index_size);
                }
            }
        }
    }

    /// The columns of the sparse row after `position`; none if the block has no such row.
    #[inline(always)]
    pub fn span_after(&self, position: usize) -> Span<'_> {
        if self.sparse && position + 1 < self.len {
            self.row_as(true, position + 1).span
        } else {
            Span::listed(self.width, &[])
        }
    }

    /// A row's product with a plane.
    #[inline(always)]
    pub fn dot<K: Kernel>(&self, kernel: K, position: usize, models: u8, plane: &[f64]) -> K::Lanes {
        let row = self.row_as(K::SPARSE, position);
        if !kernel.waits_for(plane) {
            return kernel.dot(row.span, models, row.values, plane);
        }
        let next = self.span_after(position).listed.unwrap_or_default();
        kernel.dot_sparse(row.span, models, row.values, plane, next)
    }

    #[inline(always)]
    pub fn row(&self, position: usize) -> Row<'_> {
        self.row_as(self.sparse, position)
    }

    /// [`Self::row`] for a caller that knows at compile time whether the block is sparse.
    #[inline(always)]
    pub fn row_as(&self, sparse: bool, position: usize) -> Row<'_> {
        if sparse {
            let start = if position == 0 { 0 } else { self.ends[position - 1] };
            let (length, source) = (self.ends[position] - start, self.sources[position]);
            let indices = self.borrowed_indices.map_or_else(|| &self.indices[start..], |all| &all[source..]);
            let values = self.borrowed_values.map_or_else(|| &self.values[start..], |all| &all[source..]);
            Row { span: Span::listed(self.width, &indices[..length]), values: &values[..length], start }
        } else {
            let (start, length) = (position * padded(self.width), padded(self.width));
            Row { span: Span::all(self.width), values: &self.values[start..][..length], start }
        }
    }
}
