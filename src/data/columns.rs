//! Running statistics of the columns: a centre for each, and the weighted moments about it.

use serde::{Deserialize, Serialize};

use super::{Batch, Block, Centres, Rotation};
use crate::error::Result;
use crate::kernel::{Buffer, Cursor, Kernel, Real, Span, padded, with_kernel};

/// A column of sparse data is centred if its squared mean is this many times its variance: for data that is
/// mostly stored anyway, and for the rest, where centring slows every row. Either way the column is stored
/// in most rows, so they stay about as sparse as they were.
const OFFSETS_WORTH_CENTRING: [f64; 2] = [3.0, 30.0];

/// The totals over the rows observed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub rows: u64,
    pub entries: u64,
    pub weight: f64,
    pub squared_weight: f64,
    /// Whether any of them was dense. Until then, passes over the columns visit only those seen.
    pub dense: bool,
    /// Whether columns are centred at all, which takes an intercept, or one that is tied to the weights.
    pub centring: bool,
}

#[derive(Default)]
pub struct Columns {
    pub width: usize,
    pub tally: Tally,
    /// The centres, the weighted sums of the centred values and of their squares, and the number of
    /// sparse rows that store each column. Empty for the rules that need no statistics.
    pub planes: [Buffer; 4],
    /// The columns that sparse rows have stored.
    pub seen: Vec<u32>,
    centred: Vec<u32>,
    /// During a fit, with the sums of squares that the rotated columns had before.
    rotation: Option<(Rotation, Vec<f64>)>,
    /// Whether some moments come from a sample, and may be far too small for a few rows.
    pub estimated: bool,
}

impl Columns {
    pub fn new(width: usize, needed: bool, centring: bool) -> Result<Self> {
        let plane = || Buffer::zeros(if needed { padded(width) } else { 0 });
        Ok(Self {
            width,
            tally: Tally { centring, ..Tally::default() },
            planes: [plane()?, plane()?, plane()?, plane()?],
            ..Self::default()
        })
    }

    pub fn try_clone(&self) -> Result<Self> {
        let [a, b, c, d] = self.planes.each_ref().map(Buffer::try_clone);
        Ok(Self {
            planes: [a?, b?, c?, d?],
            seen: self.seen.clone(),
            centred: self.centred.clone(),
            rotation: self.rotation.clone(),
            ..*self
        })
    }

    pub fn is_kept(&self) -> bool {
        !self.planes[0].is_empty()
    }

    /// The columns that may have a weight.
    pub fn span(&self) -> Span<'_> {
        if self.tally.dense || !self.is_kept() {
            Span::all(self.width)
        } else {
            Span::listed(self.width, &self.seen)
        }
    }

    pub fn centres(&self) -> Centres<'_> {
        Centres {
            values: &self.planes[0],
            columns: &self.centred,
            rotation: self.rotation.as_ref().map(|(rotation, _)| rotation),
        }
    }

    pub fn mean_weight(&self) -> f64 {
        if self.tally.rows == 0 { 1.0 } else { self.tally.weight / self.tally.rows as f64 }
    }

    /// The mean square of the weights over the square of their mean: 1 if they are all the same.
    pub fn unevenness(&self) -> f64 {
        let Tally { rows, weight, squared_weight, .. } = self.tally;
        (squared_weight / weight * (rows as f64 / weight)).max(1.0).min(rows.max(1) as f64)
    }

    /// The weighted mean of a column.
    pub fn mean(&self, column: usize) -> f64 {
        self.planes[0][column] + self.planes[1][column] / self.tally.weight.max(f64::MIN_POSITIVE)
    }

    /// `m`: the mean over the rows of weight × (value − centre)².
    pub fn moment(&self, column: usize) -> f64 {
        self.planes[2][column] / self.tally.rows.max(1) as f64
    }

    /// The share of the rows that store a column.
    pub fn frequency(&self, column: usize) -> f64 {
        if self.tally.dense { 1.0 } else { self.planes[3][column].max(1.0) / self.tally.rows.max(1) as f64 }
    }

    /// Counts a column as seen, for one that has a weight before any row stores it.
    pub fn include(&mut self, column: usize) {
        if self.planes[3][column] == 0.0 {
            self.planes[3][column] = f64::MIN_POSITIVE;
            self.seen.push(column as u32);
        }
    }

    /// Takes the first row as the centres, so that the sums never hold a large offset.
    pub fn centre_on(&mut self, block: &Block) {
        let row = block.row(0);
        self.tally.dense |= !block.is_sparse();
        if !self.tally.centring {
            return;
        }
        for (column, &value) in row.span.columns().zip(row.values) {
            self.planes[0][column] = value;
        }
        row.span.listed.unwrap_or_default().iter().for_each(|&column| self.include(column as usize));
        self.list_centred();
    }

    /// Adds rows that were staged with the current centres. If `wary`, a value far beyond its column's others
    /// counts as less, so that it takes a run of them to change the column's scale.
    pub fn observe(&mut self, batch: &Batch, wary: bool) {
        let block = &batch.block;
        let [_, sums, squares, counts] = self.planes.each_mut().map(|plane| &mut **plane);
        with_kernel!(columns: block.is_sparse(), kernel => {
            for (position, &weight) in batch.weights[..block.len()].iter().enumerate() {
                let (row, rows) = (block.row(position), (self.tally.rows + position as u64 + 1) as f64);
                block.fetch_ahead(position);
                for &column in row.span.listed.unwrap_or_default() {
                    if counts[column as usize] == 0.0 {
                        self.seen.push(column);
                    }
                    counts[column as usize] += 1.0;
                }
                kernel.update(row.span, 1, #[inline(always)] |at| {
                    let mut value = at.entry(row.values);
                    if wary {
                        let (so_far, count) = (at.cell(squares), if block.is_sparse() { at.cell(counts) } else { value.splat(rows) });
                        let limit = (so_far * (count.recip() * 100.0).max(0.05) / weight).sqrt();
                        value = value.clamp(-limit, limit).when(so_far.differs(0.0), value);
                    }
                    at.add(sums, weight, value);
                    at.add(squares, weight, value * value);
                });
                self.tally.weight += weight;
                self.tally.squared_weight += weight * weight;
            }
        });
        self.tally.rows += block.len() as u64;
        self.tally.entries += block.stored() as u64;
        self.tally.dense |= !block.is_sparse();
    }

    /// Moves the centres to the means. Returns how far, for each column of [`Self::span`], if at all.
    pub fn recentre(&mut self) -> Vec<f64> {
        let Tally { weight, dense, centring, rows, entries, .. } = self.tally;
        if weight == 0.0 || !centring {
            return Vec::new();
        }
        let span = if dense { Span::all(self.width) } else { Span::listed(self.width, &self.seen) };
        let worth = OFFSETS_WORTH_CENTRING[usize::from(entries / rows.max(1) < self.seen.len() as u64 / 4)];
        let [centres, sums, squares, _] = &mut self.planes;
        let shifts = span.tabulate(|column| {
            let offset = sums[column] / weight;
            let (mean, variance) = (centres[column] + offset, squares[column] / weight - offset * offset);
            let centre = if dense || mean * mean > worth * variance { mean } else { 0.0 };
            let shift = centre - std::mem::replace(&mut centres[column], centre);
            move_moments(shift, weight, &mut sums[column], &mut squares[column]);
            shift
        });
        self.list_centred();
        shifts
    }

    /// Replaces a column's moment, and moves its centre if it has one.
    pub fn restate(&mut self, column: usize, shift: f64, moment: f64) {
        if self.tally.centring && (self.tally.dense || self.planes[0][column] != 0.0) {
            self.planes[0][column] += shift;
            self.planes[1][column] = 0.0;
        }
        (self.planes[2][column], self.estimated) = (moment * self.tally.rows as f64, true);
    }

    /// Has rows staged on the axes of `rotation`, along which they have these `variances`.
    pub fn rotate(&mut self, rotation: Rotation, variances: &[f64]) {
        let swap = |(&column, variance): (&u32, &f64)| {
            std::mem::replace(&mut self.planes[2][column as usize], variance * self.tally.weight)
        };
        let squares = rotation.columns.iter().zip(variances).map(swap).collect();
        (self.rotation, self.estimated) = (Some((rotation, squares)), true);
    }

    pub fn unrotate(&mut self) {
        if let Some((rotation, squares)) = self.rotation.take() {
            rotation
                .columns
                .iter()
                .zip(squares)
                .for_each(|(&column, sum)| self.planes[2][column as usize] = sum);
        }
    }

    /// Keeps only the centres.
    pub fn forget_rows(&mut self) {
        self.planes[1..].iter_mut().for_each(|plane| plane.fill(0.0));
        (self.tally, self.seen) = (Tally { centring: self.tally.centring, ..Tally::default() }, Vec::new());
    }

    /// Moves the centres to zero for good.
    pub fn stop_centring(&mut self) {
        let [centres, sums, squares, _] = &mut self.planes;
        for column in std::mem::take(&mut self.centred).into_iter().map(|column| column as usize) {
            let shift = -std::mem::take(&mut centres[column]);
            move_moments(shift, self.tally.weight, &mut sums[column], &mut squares[column]);
        }
        self.tally.centring = false;
    }

    /// Derives the list of centred columns from the centres.
    pub fn list_centred(&mut self) {
        let Some(centres) = self.is_kept().then_some(&self.planes[0]) else { return };
        self.centred =
            self.span().columns().filter(|&column| centres[column] != 0.0).map(|c| c as u32).collect();
        self.centred.sort_unstable();
    }

    /// Puts the seen columns in order, so that passes over them run through memory.
    pub fn sort_seen(&mut self) {
        if self.seen.len() > self.width / 16 {
            self.seen =
                (0..self.width as u32).filter(|&column| self.planes[3][column as usize] != 0.0).collect();
        } else {
            self.seen.sort_unstable();
        }
    }
}

/// Restates the sums of a column, of total weight `weight`, about a centre that has moved by `shift`.
fn move_moments(shift: f64, weight: f64, sum: &mut f64, squares: &mut f64) {
    *squares = f64::max(*squares + shift * (weight * shift - 2.0 * *sum), 0.0);
    *sum -= weight * shift;
}
