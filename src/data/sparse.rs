//! Checks and stages compressed sparse rows.

use std::ops::Range;

use super::matrix::{Indices, Values, bytes, with_slice};
use super::{Block, Centres, Element, Rows};
use crate::error::{Error, Result};
use crate::kernel::{LANES, Real, Simd, load, padded, prefetch, splat, vectorized, zeroed};

/// The most entries of a row that are fetched ahead. The processor sees the rest coming.
const FETCHED_ENTRIES: usize = 1024;

/// Which columns each row stores. Offsets and indices are known to be in range.
#[derive(Clone)]
pub struct Pattern<'a> {
    indptr: Indices<'a>,
    indices: Indices<'a>,
    base: usize,
    has_duplicates: bool,
    has_zeros: bool,
    /// The sum of the values' magnitudes; NaN if any value is.
    pub magnitude: f64,
}

impl Indices<'_> {
    pub(crate) fn len(self) -> usize {
        with_slice!(Indices: self, indices => indices.len())
    }

    #[inline(always)]
    pub(crate) fn get(self, position: usize) -> usize {
        with_slice!(Indices: self, indices => indices[position] as usize)
    }

    /// The value as the caller wrote it, for a message.
    fn signed(self, position: usize) -> i64 {
        match self {
            Self::Narrow(indices) => (indices[position] as i32).into(),
            Self::Wide(indices) => indices[position] as i64,
        }
    }
}

impl<'a> Pattern<'a> {
    pub fn check(
        width: usize,
        indptr: Indices<'a>,
        indices: Indices<'a>,
        all: &Values,
        base: usize,
    ) -> Result<Self> {
        let values = all.len();
        let malformed = |problem: String| Err(Error::Structure(problem));
        if indptr.len() == 0 || indptr.get(0) != base {
            return malformed("indptr must start with 0".to_owned());
        }
        if indices.len() != values {
            return malformed(format!("it has {} indices for {values} values", indices.len()));
        }
        let mut pattern =
            Self { indptr, indices, base, has_duplicates: false, has_zeros: false, magnitude: 0.0 };
        let is_astray = |(start, end): (usize, usize)| end < start || end - base > values;
        if let Some(row) = with_slice!(Indices: indptr, all => extents(all).position(is_astray)) {
            let (start, end) = (indptr.signed(row), indptr.signed(row + 1));
            return malformed(format!(
                "indptr goes from {start} to {end} at row {row}, with {values} values"
            ));
        }
        let stored = pattern.stored();
        let (largest, falls) =
            vectorized!(_simd => with_slice!(Indices: indices, all => survey(&all[..stored])));
        if largest >= width as u64
            && let Some(entry) = (0..stored).find(|&entry| indices.get(entry) >= width)
        {
            return malformed(format!("it has column index {}, but {width} columns", indices.signed(entry)));
        }
        // Indices may fall from the end of one row to the start of the next, but nowhere else in sorted rows.
        let falls_between_rows: usize = with_slice!(Indices: indptr, indptr => with_slice!(Indices: indices, all => {
            let later_rows = extents(indptr).filter(|&(start, end)| base < start && start < end);
            later_rows.map(|(start, _)| usize::from(all[start - base] <= all[start - base - 1])).sum()
        }));
        pattern.has_duplicates = falls > falls_between_rows && pattern.find_duplicates(width)?;
        (pattern.magnitude, pattern.has_zeros) =
            vectorized!(simd => with_slice!(Values: all, all => inspect(simd, &all[..stored])));
        Ok(pattern)
    }

    fn find_duplicates(&self, width: usize) -> Result<bool> {
        // A table of all columns is fastest, unless there are too few entries to pay for it.
        if self.stored() < width / 64 {
            let mut columns = self.stored_columns();
            return Ok((0..self.rows()).any(|row| {
                let columns = &mut columns[self.entries(row)];
                columns.sort_unstable();
                columns.windows(2).any(|pair| pair[0] == pair[1])
            }));
        }
        let mut last_row = zeroed::<u32>(width)?;
        Ok(with_slice!(Indices: self.indices, indices => (0..self.rows()).any(|row| {
            let stamp = row as u32 + 1;
            indices[self.entries(row)].iter().any(|&column| std::mem::replace(&mut last_row[column as usize], stamp) == stamp)
        })))
    }

    /// With other `indices`, which must be in range. A row may have one twice only if it is just to be scored.
    pub fn with_indices<'b>(&'b self, indices: &'b [u32]) -> Pattern<'b> {
        Pattern { indices: Indices::Narrow(indices), ..self.clone() }
    }

    pub fn rows(&self) -> usize {
        self.indptr.len() - 1
    }

    pub fn stored(&self) -> usize {
        self.indptr.get(self.rows()) - self.base
    }

    pub fn stored_columns(&self) -> Vec<u32> {
        with_slice!(Indices: self.indices, all => all[..self.stored()].iter().map(|&column| narrow(column)).collect())
    }

    #[inline(always)]
    pub fn entries(&self, row: usize) -> Range<usize> {
        self.indptr.get(row) - self.base..self.indptr.get(row + 1) - self.base
    }

    pub fn column(&self, entry: usize) -> usize {
        self.indices.get(entry)
    }

    /// Stages the rows that `block` has selected. What already has the kernels' types is only fetched, not copied.
    pub fn stage<'b>(
        &'b self,
        values: &'b Values,
        rows: Rows,
        centres: Centres,
        block: &mut Block<'b>,
    ) -> Result<()> {
        let count = block.len();
        let mut stored = 0;
        block.ahead.arrays = [values.bytes(), with_slice!(Indices: self.indices, indices => bytes(indices))];
        // Rows in order need no help: the processor sees them coming.
        block.ahead.fetched.set(if matches!(rows, Rows::Listed(_)) { 0 } else { usize::MAX });
        with_slice!(Indices: self.indptr, indptr => for position in 0..count {
            let extent = |row: usize| (indptr[row] as usize - self.base, (indptr[row + 1] - indptr[row]) as usize);
            let (source, length) = extent(block.ids()[position] as usize);
            stored += length;
            (block.sources[position], block.ends[position]) = (source, stored);
            // A row's offsets are fetched two blocks ahead, so that its entries can be fetched one block ahead.
            prefetch(indptr, rows.get(position + 2 * count).unwrap_or(0));
            let (first, length) = rows.get(position + count).map_or((source, 0), extent);
            block.ahead.rows[position] = (first, padded(length).min(FETCHED_ENTRIES));
        });
        (block.borrowed_values, block.borrowed_indices) = (None, None);
        if self.has_duplicates || self.has_zeros || !centres.columns.is_empty() {
            return with_slice!(Values: values, values => with_slice!(Indices: self.indices, indices => {
                self.rewrite(values, indices, centres, block)
            }));
        }
        match values {
            Values::F64(values) => block.borrowed_values = Some(values),
            other => {
                block.values.make_room(stored + LANES)?;
                let rows = (&block.sources[..count], &block.ends[..count]);
                vectorized!(_simd => with_slice!(Values: other, values => convert(values, rows, &mut block.values, Into::into)));
            }
        }
        match self.indices {
            Indices::Narrow(indices) => block.borrowed_indices = Some(indices),
            Indices::Wide(indices) => {
                block.indices.resize(block.indices.len().max(stored + LANES), 0);
                vectorized!(_simd => convert(indices, (&block.sources[..count], &block.ends[..count]), &mut block.indices, narrow));
            }
        }
        Ok(())
    }

    /// Stages rows entry by entry. Duplicates are summed and zeros dropped, so that a matrix trains the same
    /// however it is stored. Each row starts with all the centred columns, whether it stores them or not.
    fn rewrite<T: Element, I: Copy + Into<u64>>(
        &self,
        values: &[T],
        indices: &[I],
        centres: Centres,
        block: &mut Block,
    ) -> Result<()> {
        let centred = centres.columns.len();
        block.values.make_room(block.stored() + block.len() * centred + LANES)?;
        block.indices.resize(block.values.len(), 0);
        let (mut start, mut filled, mut summed) = (0, 0, Vec::new());
        for position in 0..block.len() {
            let (to_values, to_indices) = (&mut block.values[filled..], &mut block.indices[filled..]);
            to_indices[..centred].copy_from_slice(centres.columns);
            to_values
                .iter_mut()
                .zip(centres.columns)
                .for_each(|(value, &column)| *value = -centres.values[column as usize]);
            let (mut length, mut slot) = (centred, 0);
            let mut put = |(column, value): (u32, f64)| {
                if centred == 0 || centres.values[column as usize] == 0.0 {
                    (to_indices[length], to_values[length]) = (column, value);
                    length += usize::from(value != 0.0);
                    return;
                }
                // In a sorted row the next centred column is nearly always the one.
                if centres.columns.get(slot) != Some(&column) {
                    slot = centres.columns.partition_point(|&other| other < column);
                }
                to_values[slot] += value;
                slot += 1;
            };
            let source = block.sources[position]..block.sources[position] + block.ends[position] - start;
            let entries = indices[source.clone()]
                .iter()
                .zip(&values[source])
                .map(|(&column, &value)| (narrow(column), value.into()));
            if self.has_duplicates {
                summed.clear();
                summed.extend(entries);
                summed.sort_by_key(|&(column, _)| column);
                summed
                    .chunk_by(|a, b| a.0 == b.0)
                    .map(|same| (same[0].0, same.iter().map(|entry| entry.1).sum()))
                    .for_each(&mut put);
            } else {
                entries.for_each(put);
            }
            filled += length;
            start = std::mem::replace(&mut block.ends[position], filled);
        }
        Ok(())
    }
}

/// Where each row starts and ends.
fn extents<I: Copy + Into<u64>>(indptr: &[I]) -> impl Iterator<Item = (usize, usize)> {
    indptr.windows(2).map(|pair| (pair[0].into() as usize, pair[1].into() as usize))
}

#[inline(always)]
fn narrow(column: impl Into<u64>) -> u32 {
    column.into() as u32
}

/// The largest index, and how often an index is no larger than the one before.
#[inline(always)]
fn survey<I: Copy + Ord + Into<u64>>(indices: &[I]) -> (u64, usize) {
    let Some(&(mut largest)) = indices.first() else { return (0, 0) };
    let mut falls = 0;
    for (&before, &index) in indices.iter().zip(&indices[1..]) {
        largest = largest.max(index);
        falls += usize::from(index <= before);
    }
    (largest.into(), falls)
}

/// The sum of the magnitudes, and whether any is zero.
#[inline(always)]
fn inspect<S: Simd, T: Element>(simd: S, values: &[T]) -> (f64, bool) {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let (mut total, mut least) = (splat(simd, 0.0), splat(simd, 1.0));
    for size in vectors.iter().map(
        #[inline(always)]
        |vector| load(simd, vector).abs(),
    ) {
        (total, least) = (total + size, least.min(size));
    }
    for size in rest.iter().map(|&value| f64::abs(value.into())) {
        (total, least) = (total + size, least.min(size));
    }
    (total.sum(), least.nonzero() != u8::MAX)
}

/// Copies rows, given by their starts in `source` and their ends in `target`, in whole vectors where it can.
/// What spills over is overwritten by the next row.
#[inline(always)]
fn convert<T: Copy, U>(
    source: &[T],
    (starts, ends): (&[usize], &[usize]),
    target: &mut [U],
    change: impl Fn(T) -> U,
) {
    let mut filled = 0;
    for (&start, &end) in starts.iter().zip(ends) {
        let (source, target) = (&source[start..], &mut target[filled..]);
        if let Some(whole) = source.get(..padded(end - filled)) {
            for (from, to) in whole.as_chunks::<LANES>().0.iter().zip(target.as_chunks_mut::<LANES>().0) {
                *to = std::array::from_fn(
                    #[inline(always)]
                    |lane| change(from[lane]),
                );
            }
        } else {
            source.iter().zip(&mut target[..end - filled]).for_each(|(&from, to)| *to = change(from));
        }
        filled = end;
    }
}
