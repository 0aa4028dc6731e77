//! Sums of the rows' outer products.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::data::Row;
use crate::error::Result;
use crate::kernel::{Buffer, LANES, Real, padded};

/// The rows that are multiplied at once: enough to pay for faer's packing.
const WAITING_ROWS: usize = 192;

/// Dense rows on their way into a sum. Each is made of `copies` of a row's first `block` values and a 1, each
/// times a factor.
pub struct Waiting {
    rows: Buffer,
    count: usize,
    block: usize,
    order: usize,
}

impl Waiting {
    pub fn new(block: usize, copies: usize) -> Result<Self> {
        let order = copies * (block + 1);
        Ok(Self { rows: Buffer::zeros(WAITING_ROWS * padded(order) + LANES)?, count: 0, block, order })
    }

    #[inline(always)]
    pub fn push<R: Real>(
        &mut self,
        like: R,
        row: &[f64],
        factors: impl Iterator<Item = f64>,
        sum: &mut [f64],
    ) {
        let (mut start, row) = (self.count * padded(self.order), &row[..padded(self.block)]);
        for factor in factors {
            // What spills over is overwritten by the next copy, or never read.
            let target = &mut self.rows[start..][..padded(self.block)];
            (0..row.len() / LANES).for_each(
                #[inline(always)]
                |vector| (like.nth(row, vector) * factor).set_nth(target, vector),
            );
            self.rows[start + self.block] = factor;
            start += self.block + 1;
        }
        self.count += 1;
        if self.count == WAITING_ROWS {
            self.flush(sum);
        }
    }

    /// Adds the rows to the lower triangle of `sum`.
    #[inline(never)]
    pub fn flush(&mut self, sum: &mut [f64]) {
        let rows = MatRef::from_column_major_slice_with_stride(
            &self.rows,
            self.order,
            self.count,
            padded(self.order),
        );
        let (sum, whole) =
            (MatMut::from_column_major_slice_mut(sum, self.order, self.order), BlockStructure::Rectangular);
        matmul(
            sum,
            BlockStructure::TriangularLower,
            Accum::Add,
            rows,
            whole,
            rows.transpose(),
            whole,
            1.0,
            Par::Seq,
        );
        self.count = 0;
    }
}

/// A row's entries in a `block` of columns, and a 1 after those. It is the first columns, unless each has a place.
pub fn block_entries(row: Row, block: usize, places: &[u32], entries: &mut Vec<(usize, f64)>) {
    entries.clear();
    let place = |column: usize| places.get(column).map_or(column, |&place| place as usize);
    entries.extend(
        row.span.columns().map(place).zip(row.values.iter().copied()).filter(|entry| entry.0 < block),
    );
    entries.push((block, 1.0));
}

/// Adds `weight` times their outer product to `sum`, each pair to one triangle or the other.
pub fn add_sparse(entries: &[(usize, f64)], weight: f64, order: usize, sum: &mut [f64]) {
    for (index, &(first, value)) in entries.iter().enumerate() {
        let line = &mut sum[first * order..][..order];
        entries[index..].iter().for_each(|&(second, other)| line[second] += weight * value * other);
    }
}

/// The symmetric matrix of such a sum, times `factor`.
pub fn symmetric(sum: &[f64], order: usize, factor: f64) -> Mat<f64> {
    Mat::from_fn(order, order, |a, b| {
        factor * (sum[a * order + b] + if a == b { 0.0 } else { sum[b * order + a] })
    })
}
