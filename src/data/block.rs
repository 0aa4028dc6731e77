//! A few rows in the one form that the kernels read: `f64` values and `u32` columns, in cache.
//!
//! Staging is what keeps the kernels few: element types, index widths, centring, duplicate entries and
//! the check for NaN all end here, once for all the models that visit the rows.

use crate::bank::Span;
use crate::simd::{Buffer, padded};

/// The most rows in a block.
pub const BLOCK_ROWS: usize = 32;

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

    pub fn take(self, count: usize) -> Self {
        let count = count.min(self.len());
        match self {
            Self::Listed(rows) => Self::Listed(&rows[..count]),
            Self::Between(start, _) => Self::Between(start, start + count),
        }
    }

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

/// Staged rows. Dense rows are padded with zeros to whole vectors. Sparse rows have no duplicates.
#[derive(Default)]
pub struct Block {
    ids: [u32; BLOCK_ROWS],
    len: usize,
    width: usize,
    sparse: bool,
    /// Where each row ends in `values`.
    pub(super) ends: [usize; BLOCK_ROWS],
    pub(super) values: Buffer,
    pub(super) indices: Vec<u32>,
    /// Room to rewrite sparse rows in.
    pub(super) spare: (Buffer, Vec<u32>),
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

impl Block {
    pub(super) fn select(&mut self, rows: Rows, most: usize, width: usize, sparse: bool) {
        (self.len, self.width, self.sparse) = (rows.len().min(most), width, sparse);
        match rows.take(most) {
            Rows::Listed(rows) => self.ids[..rows.len()].copy_from_slice(rows),
            Rows::Between(start, end) => self.ids.iter_mut().zip(start..end).for_each(|(id, row)| *id = row as u32),
        }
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

    /// The columns of all the values of sparse rows.
    #[inline(always)]
    pub fn indices(&self) -> &[u32] {
        if self.sparse { &self.indices[..self.stored()] } else { &[] }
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
            let entries = start..self.ends[position];
            Row { span: Span::listed(self.width, &self.indices[entries.clone()]), values: &self.values[entries], start }
        } else {
            let (start, length) = (position * padded(self.width), padded(self.width));
            Row { span: Span::all(self.width), values: &self.values[start..][..length], start }
        }
    }
}
