//! The weighted sums of each column's values, and of their squares.

use super::in_place::{Reader, Tile};
use super::{Batch, ByRow, Centres, Element, Examples, Matrix, Pass, Rows};
use crate::error::Result;
use crate::kernel::{
    Buffer, Cursor, Plane, Real, Simd, Span, Walker, padded, prefetch, scalar, splat, state, update,
    with_kernel,
};

/// In a stream, a value counts as no more than this many root mean squares of its column so far, or than
/// this share of its sum of squares. It then takes a run of huge values to change a column's scale.
const LARGEST_SURPRISE: f64 = 10.0;
const LARGEST_SHARE: f64 = 0.05;
/// Values that differ by less than this share are taken to be the same.
pub const ROUNDING: f64 = 16.0 * f64::EPSILON;
/// A column's three sums in a tally, padded so that they never span two cache lines.
const TALLY: usize = 4;

/// Sums over centred rows.
pub struct Moments {
    pub rows: f64,
    pub entries: f64,
    /// The number of rows that were dense. Until there is one, passes visit only the columns `seen`.
    pub dense_rows: f64,
    pub total_weight: f64,
    pub squared_weight: f64,
    /// For each column, the weighted sums of the values, of their squares, and of 1 where it isn't zero.
    pub sums: Plane,
    pub sums_of_squares: Plane,
    pub presence: Plane,
    pub(super) seen: Vec<u32>,
}

state!(Moments { rows, entries, dense_rows, total_weight, squared_weight, sums, sums_of_squares, presence });

impl Moments {
    pub fn zeros(width: usize) -> Result<Self> {
        let plane = || Plane::by_column(width);
        Ok(Self {
            rows: 0.0,
            entries: 0.0,
            dense_rows: 0.0,
            total_weight: 0.0,
            squared_weight: 0.0,
            sums: plane()?,
            sums_of_squares: plane()?,
            presence: plane()?,
            seen: Vec::new(),
        })
    }

    /// Counts a column as seen, for one that has a centre or a weight before any row stores it.
    #[inline(always)]
    pub fn include(&mut self, column: usize) {
        if self.presence[column] == 0.0 {
            self.presence[column] = f64::MIN_POSITIVE;
            self.seen.push(column as u32);
        }
    }

    /// Starts to load what it has for the columns of a sparse row.
    #[inline(always)]
    pub fn prefetch(&self, span: Span) {
        for plane in [&self.sums, &self.sums_of_squares, &self.presence] {
            scalar(0.0).prefetch(span, 1, plane);
        }
    }

    /// Adds `rows`, less `centres`. The columns that are seen can be found afterwards, and so aren't listed.
    pub fn observe_all(
        &mut self,
        examples: Examples,
        rows: Rows,
        centres: Centres,
        pass: &mut Pass,
    ) -> Result<()> {
        let (x, width) = (&examples.data.x, self.sums.grid.width);
        // Together, the sums of a column are one miss in the cache and not three.
        let is_worth_tally = x.is_sparse() && rows.len() * x.row_length() > width;
        let mut tally = Buffer::zeros(if is_worth_tally { TALLY * width } else { 0 })?;
        pass.in_slices(rows.len(), Self::work_per_row(x), |start, length, _| {
            let rows = rows.skip(start).take(length);
            if !x.is_sparse() {
                return self.observe_dense(examples, rows, centres);
            }
            Batch::default().each(examples, rows, length, centres, |batch| {
                for position in 0..batch.block.len() {
                    match is_worth_tally {
                        true => self.tally(batch, position, centres, tally.as_chunks_mut().0),
                        false => self.add(scalar(0.0), batch, position, centres, false),
                    }
                }
                Ok(())
            })
        })?;
        for (column, [sum, squares, presence, _]) in tally.as_chunks::<TALLY>().0.iter().enumerate() {
            self.sums[column] += sum;
            self.sums_of_squares[column] += squares;
            self.presence[column] += presence;
        }
        Ok(())
    }

    pub fn work_per_row(x: &Matrix) -> usize {
        x.work_per_row() * if x.is_sparse() { 4 } else { 2 }
    }

    fn tally(&mut self, batch: &Batch, position: usize, centres: Centres, tally: &mut [[f64; TALLY]]) {
        let (row, weight) = (batch.block.row_as(true, position), batch.weights[position]);
        self.count(&[weight], row.values.len(), false);
        batch.block.fetch_ahead(position);
        batch.block.span_after(position).columns().for_each(|column| prefetch(tally, column));
        // Staged rows start with the centred columns, and have no other zeros.
        for (entry, (&column, &value)) in
            row.span.listed.unwrap_or_default().iter().zip(row.values).enumerate()
        {
            let is_set = entry >= centres.columns.len() || value != -centres.values[column as usize];
            let sums = tally[column as usize].first_chunk_mut().expect("it has room for three");
            *sums = with_value(*sums, value, is_set, weight);
        }
    }

    fn observe_dense(&mut self, examples: Examples, mut rows: Rows, centres: Centres) -> Result<()> {
        let (x, mut batch) = (&examples.data.x, Batch::default());
        while !rows.is_empty() {
            examples.write_weights(rows, &mut batch.weights);
            let weights = &batch.weights;
            x.read_in_place(
                rows,
                &mut batch.block,
                &mut DenseRows { moments: self, centres: centres.values, weights },
            )?;
            self.count(&weights[..batch.block.len()], padded(x.columns()), true);
            rows = rows.skip(batch.block.len());
        }
        Ok(())
    }

    /// Adds a row that was staged with `centres`. If `wary`, a value far beyond its column's others counts as less.
    #[inline(always)]
    pub fn observe(&mut self, batch: &Batch, position: usize, centres: Centres, wary: bool) {
        let span = batch.block.row(position).span;
        span.listed.unwrap_or_default().iter().for_each(|&column| self.include(column as usize));
        with_kernel!(formulas on columns: span.is_sparse(), kernel => self.add(kernel, batch, position, centres, wary));
    }

    #[inline(always)]
    fn add<K: Walker>(&mut self, kernel: K, batch: &Batch, position: usize, centres: Centres, wary: bool) {
        let (row, weight) = (batch.block.row_as(K::SPARSE, position), batch.weights[position]);
        batch.block.fetch_ahead(position);
        self.count(&[weight], row.values.len(), !K::SPARSE);
        // Of one length, they need one check of the bounds.
        let length = self.sums.len();
        let (sums, squares, presence) =
            (&mut *self.sums, &mut self.sums_of_squares[..length], &mut self.presence[..length]);
        update!(kernel, row.span, 1, |at| {
            let (mut value, cells) =
                (at.entry(row.values), [at.cell(sums), at.cell(squares), at.cell(presence)]);
            let centre =
                if centres.columns.is_empty() { value.splat(0.0) } else { at.column(centres.values) };
            let is_set = value.differs(-centre);
            if wary {
                value = within_reason(
                    value,
                    beyond_rounding(cells[1], cells[2], centre),
                    cells[2],
                    LARGEST_SHARE / weight,
                );
            }
            let cells = with_value(cells, value, is_set, weight);
            at.set(sums, cells[0]);
            at.set(squares, cells[1]);
            at.set(presence, cells[2]);
        });
    }

    /// Counts rows of these `weights` that each store so many `entries`.
    #[inline(always)]
    fn count(&mut self, weights: &[f64], entries: usize, are_dense: bool) {
        let rows = weights.len() as f64;
        (self.rows, self.entries) = (self.rows + rows, self.entries + rows * entries as f64);
        self.dense_rows += rows * f64::from(are_dense);
        self.total_weight += weights.iter().sum::<f64>();
        self.squared_weight += weights.iter().map(|weight| weight * weight).sum::<f64>();
    }

    /// Puts the seen columns in order, so that passes over them run through memory.
    pub(super) fn sort_seen(&mut self) {
        if self.seen.is_sorted() {
            return;
        }
        if self.seen.len() > self.presence.grid.width / 16 {
            self.find_seen()
        } else {
            self.seen.sort_unstable()
        }
    }

    pub(super) fn find_seen(&mut self) {
        let columns = 0..self.presence.grid.width as u32;
        self.seen = columns.filter(|&column| self.presence[column as usize] != 0.0).collect();
    }
}

/// A column's sum, sum of squares and presence with one more `value`.
#[inline(always)]
fn with_value<R: Real>([sum, squares, presence]: [R; 3], value: R, is_set: R::Mask, weight: f64) -> [R; 3] {
    [
        value.mul_add(weight, sum),
        (value * weight).mul_add(value, squares),
        (presence + weight).when(is_set, presence),
    ]
}

/// Adds a block of dense rows of these `weights`.
struct DenseRows<'a> {
    moments: &'a mut Moments,
    centres: &'a [f64],
    weights: &'a ByRow,
}

impl Reader for DenseRows<'_> {
    #[inline(always)]
    fn read<S: Simd, T: Element, const ROWS: usize>(&mut self, first: usize, tile: &mut Tile<S, T, ROWS>) {
        let Moments { sums, sums_of_squares, presence, .. } = self.moments;
        let [sums, squares, presence] = [&mut **sums, &mut **sums_of_squares, &mut **presence];
        let (zero, centres, weights) = (splat(tile.simd, 0.0), self.centres, &self.weights[first..][..ROWS]);
        tile.each_vector(
            #[inline(always)]
            |index, vectors| {
                let mut cells = [zero.nth(sums, index), zero.nth(squares, index), zero.nth(presence, index)];
                for row in 0..ROWS {
                    let value = vectors[row] - zero.nth(centres, index);
                    cells = with_value(cells, value, vectors[row].differs(0.0), weights[row]);
                }
                cells[0].set_nth(sums, index);
                cells[1].set_nth(squares, index);
                cells[2].set_nth(presence, index);
            },
        );
    }
}

/// A column's sum of `squares`, or zero if its values differ from their `centre` only in the last few digits.
#[inline(always)]
pub fn beyond_rounding<R: Real>(squares: R, presence: R, centre: R) -> R {
    squares.when((centre * centre * presence * ROUNDING.powi(2)).lt(squares), 0.0)
}

/// Clips a `value` to what its column's sum of `squares` and `presence` allow.
#[inline(always)]
fn within_reason<R: Real>(value: R, squares: R, presence: R, most_share: f64) -> R {
    let most = squares * (presence * most_share).max(LARGEST_SURPRISE.powi(2));
    let beyond = most.lt((value * value * presence).when(squares.differs(0.0), 0.0));
    if R::bits(beyond) == 0 {
        return value;
    }
    let limit = (most / presence).sqrt();
    value.clamp(-limit, limit).when(beyond, value)
}
