//! Checks and stages compressed sparse rows.

use std::ops::Range;

use super::matrix::{Indices, with_slice};
use super::{BLOCK_ROWS, Block, Centres, Element, LARGEST, Rows};
use crate::error::{Error, Result};
use crate::simd::{LANES, Real, Simd, load, padded, prefetch_range, splat, vectorized, zeroed};

/// Which columns each row stores. Offsets and indices are known to be in range.
#[derive(Clone)]
pub struct Pattern<'a> {
    indptr: Indices<'a>,
    indices: Indices<'a>,
    base: usize,
    has_duplicates: bool,
}

impl Indices<'_> {
    fn len(self) -> usize {
        with_slice!(Indices: self, indices => indices.len())
    }

    #[inline(always)]
    fn get(self, position: usize) -> usize {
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
    pub fn check(width: usize, indptr: Indices<'a>, indices: Indices<'a>, values: usize, base: usize) -> Result<Self> {
        let malformed = |problem: String| Err(Error::Structure(problem));
        if indptr.len() == 0 || indptr.get(0) != base {
            return malformed("indptr must start with 0".to_owned());
        }
        if indices.len() != values {
            return malformed(format!("it has {} indices for {values} values", indices.len()));
        }
        let mut pattern = Self { indptr, indices, base, has_duplicates: false };
        // Indices may fall from the end of one row to the start of the next, but nowhere else in sorted rows.
        let mut falls_between_rows = 0;
        for row in 0..pattern.rows() {
            let (start, end) = (indptr.get(row), indptr.get(row + 1));
            if end < start || end - base > values {
                let (start, end) = (indptr.signed(row), indptr.signed(row + 1));
                return malformed(format!("indptr goes from {start} to {end} at row {row}, with {values} values"));
            }
            let (start, end) = (start - base, end - base);
            falls_between_rows += usize::from(0 < start && start < end && indices.get(start) <= indices.get(start - 1));
        }
        let stored = pattern.stored();
        let (largest, falls) = vectorized!(_simd => with_slice!(Indices: indices, all => survey(&all[..stored])));
        if largest >= width as u64
            && let Some(entry) = (0..stored).find(|&entry| indices.get(entry) >= width)
        {
            return malformed(format!("it has column index {}, but {width} columns", indices.signed(entry)));
        }
        pattern.has_duplicates = falls > falls_between_rows && pattern.find_duplicates(width)?;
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

    /// Fills `block` with the rows it has selected, and says whether all their values are surely in range.
    #[inline(always)]
    pub fn stage<S: Simd, T: Element>(&self, simd: S, values: &[T], rows: Rows, block: &mut Block) -> Result<bool> {
        let count = block.len();
        let (mut starts, mut stored) = ([0; BLOCK_ROWS], 0);
        for (position, start) in starts[..count].iter_mut().enumerate() {
            let entries = self.entries(block.ids()[position] as usize);
            *start = entries.start;
            stored += entries.len();
            block.ends[position] = stored;
        }
        block.values.make_room(stored + LANES)?;
        block.indices.resize(block.values.len(), 0);

        let mut filled = 0;
        for (position, &start) in starts[..count].iter().enumerate() {
            // A row's offsets are fetched two blocks ahead, so that its entries can be fetched one block ahead.
            let later = rows.get(position + 2 * count).unwrap_or(0);
            with_slice!(Indices: self.indptr, indptr => prefetch_range(indptr, later, later + 1));
            let next = rows.get(position + count).map_or(0..0, |row| self.entries(row));
            let length = block.ends[position] - filled;
            let (to_values, to_indices) = (&mut block.values[filled..], &mut block.indices[filled..]);
            with_slice!(Indices: self.indices, indices => {
                prefetch_range(values, next.start, next.start + padded(next.len()));
                prefetch_range(indices, next.start, next.start + padded(next.len()));
                copy_row(simd, length, (&values[start..], &indices[start..]), (to_values, to_indices));
            });
            filled += length;
        }

        splat(simd, 1.0).store(&mut block.values[stored..]);
        let (mut magnitude, mut smallest) = (splat(simd, 0.0), splat(simd, 1.0));
        for vector in block.values[..padded(stored)].chunks_exact(LANES) {
            let size = load(simd, vector).abs();
            (magnitude, smallest) = (magnitude + size, smallest.min(size));
        }
        if self.has_duplicates || smallest.nonzero() != u8::MAX {
            tidy(block, self.has_duplicates);
        }
        Ok(magnitude.sum() <= LARGEST)
    }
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

/// Copies `length` entries as whole vectors. What spills over is overwritten by the next row.
#[inline(always)]
fn copy_row<S: Simd, T: Element, I: Copy + Into<u64>>(
    simd: S,
    length: usize,
    (values, indices): (&[T], &[I]),
    (to_values, to_indices): (&mut [f64], &mut [u32]),
) {
    let whole = padded(length);
    if whole > values.len() {
        for entry in 0..length {
            (to_values[entry], to_indices[entry]) = (values[entry].into(), narrow(indices[entry]));
        }
        return;
    }
    let sources = values[..whole].as_chunks::<LANES>().0.iter().zip(indices[..whole].as_chunks::<LANES>().0);
    let targets = to_values[..whole].as_chunks_mut::<LANES>().0.iter_mut().zip(to_indices[..whole].as_chunks_mut::<LANES>().0);
    for ((values, indices), (to_values, to_indices)) in sources.zip(targets) {
        load(simd, values).store(to_values);
        *to_indices = std::array::from_fn(#[inline(always)] |lane| narrow(indices[lane]));
    }
}

/// Sums duplicate entries and drops zeros, so that a matrix trains the same however it is stored.
#[cold]
fn tidy(block: &mut Block, has_duplicates: bool) {
    let (mut start, mut kept, mut entries) = (0, 0, Vec::new());
    for position in 0..block.len() {
        entries.clear();
        entries.extend((start..block.ends[position]).map(|entry| (block.indices[entry], block.values[entry])));
        if has_duplicates {
            entries.sort_by_key(|&(column, _)| column);
        }
        for same_column in entries.chunk_by(|a, b| a.0 == b.0) {
            (block.indices[kept], block.values[kept]) = (same_column[0].0, same_column.iter().map(|entry| entry.1).sum());
            kept += usize::from(block.values[kept] != 0.0);
        }
        start = std::mem::replace(&mut block.ends[position], kept);
    }
}

/// Subtracts the centres. Each row then starts with all the centred columns, whether it stored them or not.
pub fn centre(centres: Centres, block: &mut Block) -> Result<()> {
    let centred = centres.columns.len();
    let (mut values, mut indices) = std::mem::take(&mut block.spare);
    values.make_room(block.stored() + block.len() * centred + LANES)?;
    indices.resize(values.len(), 0);
    let (mut start, mut filled) = (0, 0);
    for position in 0..block.len() {
        let (first, mut slot) = (filled, 0);
        indices[first..][..centred].copy_from_slice(centres.columns);
        for (value, &column) in values[first..].iter_mut().zip(centres.columns) {
            *value = -centres.values[column as usize];
        }
        filled += centred;
        let entries = start..block.ends[position];
        for (&column, &value) in block.indices[entries.clone()].iter().zip(&block.values[entries]) {
            if centres.values[column as usize] == 0.0 {
                (indices[filled], values[filled]) = (column, value);
                filled += 1;
                continue;
            }
            // In a sorted row the next centred column is nearly always the one.
            if centres.columns.get(slot) != Some(&column) {
                slot = centres.columns.partition_point(|&other| other < column);
            }
            values[first + slot] += value;
            slot += 1;
        }
        start = std::mem::replace(&mut block.ends[position], filled);
    }
    block.spare = (std::mem::replace(&mut block.values, values), std::mem::replace(&mut block.indices, indices));
    Ok(())
}
