//! A block of narrow dense rows, column by column. Vectors then run along the rows: none is wasted on padding, and
//! no product needs a sum across lanes.

use super::dense::load_fewer;
use super::{BLOCK_ROWS, Block, ByRow, Centres, Element, LARGEST};
use crate::error::Result;
use crate::kernel::{Buffer, LANES, Real, Simd, Vector, load, padded, prefetch, splat, transpose};

/// A number for each row, in registers.
pub type Column<R> = [R; BLOCK_ROWS / LANES];

#[inline(always)]
pub fn as_column<R: Real>(like: R, values: &ByRow) -> Column<R> {
    [like.nth(values, 0), like.nth(values, 1), like.nth(values, 2), like.nth(values, 3)]
}

/// Beyond the last row the first is repeated, and beyond the last column is one of ones, for the intercept.
#[derive(Default)]
pub struct Slab {
    values: Buffer,
    live: Vec<usize>,
}

impl Slab {
    #[inline(always)]
    pub fn columns(&self) -> &[ByRow] {
        self.values.as_chunks().0
    }

    /// The columns that aren't all zero, in order. In a table of one-hot fields most are zero.
    #[inline(always)]
    pub fn live(&self) -> &[usize] {
        &self.live
    }

    /// Takes the rows that `block` has selected, fetches those `ahead`, and says whether all values are surely in range.
    #[inline(always)]
    pub(super) fn fill<S: Simd, T: Element>(
        &mut self,
        simd: S,
        values: &[T],
        (block, ahead): (&Block, &[u32; BLOCK_ROWS]),
        centres: Centres,
    ) -> Result<bool> {
        let (width, zero) = (block.width(), splat(simd, 0.0));
        self.values.make_room(padded(width + 1) * BLOCK_ROWS)?;
        let (columns, mut ids) = (self.values.as_chunks_mut::<BLOCK_ROWS>().0, [block.ids()[0]; BLOCK_ROWS]);
        ids[..block.len()].copy_from_slice(block.ids());
        for (group, (ids, ahead)) in
            ids.as_chunks::<LANES>().0.iter().zip(ahead.as_chunks::<LANES>().0).enumerate()
        {
            for (vector, targets) in
                columns[..padded(width)].as_chunks_mut::<LANES>().0.iter_mut().enumerate()
            {
                let centre = if centres.columns.is_empty() { zero } else { zero.nth(centres.values, vector) };
                let mut rows = [zero; LANES];
                for lane in 0..LANES {
                    prefetch(values, ahead[lane] as usize * width + vector * LANES);
                    rows[lane] = from(simd, values, ids[lane] as usize * width + vector * LANES) - centre;
                }
                for (target, column) in targets.iter_mut().zip(transpose(rows)) {
                    column.set_nth(target, group);
                }
            }
        }
        columns[width] = [1.0; BLOCK_ROWS];

        let (mut magnitude, mut count) = (zero, 0);
        self.live.resize(width + 1, 0);
        for (number, column) in columns[..=width].iter().enumerate() {
            let [a, b, c, d] = as_column(zero, column);
            let size = (a.abs() + b.abs()) + (c.abs() + d.abs());
            (self.live[count], magnitude) = (number, magnitude + size);
            count += usize::from(size.nonzero() != 0);
        }
        self.live.truncate(count);
        Ok(magnitude.sum() <= LARGEST)
    }
}

/// The values from `start` on. Those that belong to the next row end up in columns that are never read.
#[inline(always)]
fn from<S: Simd, T: Element>(simd: S, values: &[T], start: usize) -> Vector<S> {
    match values.get(start..start + LANES) {
        Some(whole) => load(simd, whole),
        None => load_fewer(simd, &values[start..], values.len() - start),
    }
}
