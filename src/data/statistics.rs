//! Running statistics of the columns: a centre for each, and the weighted moments about it.

use super::moments::{Moments, ROUNDING};
use super::{Block, Centres};
use crate::error::Result;
use crate::kernel::{Plane, Span, state};

/// A column of sparse data is centred if its squared mean is this many times its variance: for data that is
/// mostly stored anyway, and for the rest, where centring slows every row. Either way the column is stored
/// in most rows, so they stay about as sparse as they were.
const OFFSETS_WORTH_CENTRING: [f64; 2] = [3.0, 30.0];
/// A numeric column has over this many times the variance that it would have if all its values were the same.
const BEYOND_A_FLAG: f64 = 1.01;

/// What is subtracted from each column while rows are staged.
pub struct Centring {
    centres: Plane,
    /// Those whose centre isn't zero, in order.
    columns: Vec<u32>,
}

state!(Centring { centres });

impl Centring {
    /// From columns in rising order, and their centres.
    pub fn new(width: usize, centres: &[(u32, f64)]) -> Result<Self> {
        let mut values = Plane::by_column(width)?;
        centres.iter().for_each(|&(column, centre)| values[column as usize] = centre);
        Ok(Self { centres: values, columns: centres.iter().map(|pair| pair.0).collect() })
    }

    pub fn listed(&self) -> Vec<(u32, f64)> {
        self.columns.iter().map(|&column| (column, self.centres[column as usize])).collect()
    }

    pub fn centres(&self) -> Centres<'_> {
        Centres { values: &self.centres, columns: &self.columns }
    }
}

pub struct Statistics {
    pub centring: Centring,
    pub moments: Moments,
}

state!(Statistics { centring, moments });

impl Statistics {
    pub fn empty(width: usize) -> Result<Self> {
        Ok(Self { centring: Centring::new(width, &[])?, moments: Moments::zeros(width)? })
    }

    pub fn new(centring: Centring, mut moments: Moments) -> Self {
        moments.find_seen();
        Self { centring, moments }
    }

    pub fn try_clone(&self) -> Result<Self> {
        let Moments { sums, sums_of_squares, presence, seen, .. } = &self.moments;
        let moments = Moments {
            sums: sums.try_clone()?,
            sums_of_squares: sums_of_squares.try_clone()?,
            presence: presence.try_clone()?,
            seen: seen.clone(),
            ..self.moments
        };
        Ok(Self { centring: Centring::new(self.width(), &self.centring.listed())?, moments })
    }

    /// Derives the lists of columns from the planes, once those have been written from outside.
    pub fn rebuild(&mut self) {
        self.moments.find_seen();
        self.list_centred();
    }

    pub fn width(&self) -> usize {
        self.moments.sums.grid.width
    }

    pub fn is_dense(&self) -> bool {
        self.moments.dense_rows > 0.0
    }

    /// The columns that may have a weight.
    pub fn span(&self) -> Span<'_> {
        if self.is_dense() { Span::all(self.width()) } else { Span::listed(self.width(), &self.moments.seen) }
    }

    /// The same, or all columns where a pass over those is quicker.
    pub fn quickest_span(&self) -> Span<'_> {
        if 4 * self.moments.seen.len() > self.width() { Span::all(self.width()) } else { self.span() }
    }

    pub fn centres(&self) -> Centres<'_> {
        self.centring.centres()
    }

    /// The mean number of values that a row stores; at least 1.
    pub fn row_length(&self) -> f64 {
        (self.moments.entries / self.moments.rows.max(1.0) + 1e-9).floor().max(1.0)
    }

    pub fn mean_weight(&self) -> f64 {
        if self.moments.rows == 0.0 { 1.0 } else { self.moments.total_weight / self.moments.rows }
    }

    /// The mean square of the weights over the square of their mean: 1 if they are all the same.
    pub fn unevenness(&self) -> f64 {
        let Moments { rows, total_weight, squared_weight, .. } = self.moments;
        (squared_weight / total_weight * (rows / total_weight)).max(1.0).min(rows.max(1.0))
    }

    #[inline]
    fn per_weight(&self, sum: f64) -> f64 {
        sum / self.moments.total_weight.max(f64::MIN_POSITIVE)
    }

    /// The weighted mean of a column, less its centre.
    #[inline]
    pub fn offset(&self, column: usize) -> f64 {
        self.per_weight(self.moments.sums[column])
    }

    #[inline]
    pub fn mean(&self, column: usize) -> f64 {
        self.centring.centres[column] + self.offset(column)
    }

    #[inline]
    pub fn variance(&self, column: usize) -> f64 {
        f64::max(self.per_weight(self.moments.sums_of_squares[column]) - self.offset(column).powi(2), 0.0)
    }

    /// Whether a column varies by no more than its values' last few digits.
    #[inline]
    pub fn is_constant(&self, column: usize) -> bool {
        // Without a centre, the variance is a difference of two large sums.
        let lost = self.moments.rows.sqrt() * f64::EPSILON * self.offset(column).powi(2);
        self.variance(column) <= (ROUNDING * self.mean(column)).powi(2) + 4.0 * lost
    }

    /// Whether most rows have a value in a column, and not always the same.
    pub fn is_numeric(&self, column: usize) -> bool {
        let presence = self.presence(column);
        let of_presence_alone = || self.mean(column).powi(2) * (presence.recip() - 1.0);
        presence > 0.5
            && !self.is_constant(column)
            && self.variance(column) > BEYOND_A_FLAG * of_presence_alone()
    }

    /// `m`: the mean over the rows of weight × (value − centre)².
    #[inline]
    pub fn moment(&self, column: usize) -> f64 {
        self.moments.sums_of_squares[column] / self.moments.rows.max(1.0)
    }

    /// The share of the weight whose rows aren't zero in a column.
    #[inline]
    pub fn presence(&self, column: usize) -> f64 {
        self.per_weight(self.moments.presence[column])
    }

    /// About the share of the staged rows that store a column.
    pub fn frequency(&self, column: usize) -> f64 {
        if self.is_dense() || self.centring.centres[column] != 0.0 {
            return 1.0;
        }
        self.presence(column).max(self.moments.rows.max(1.0).recip())
    }

    /// Takes the first row of a stream as the centres, so that the sums never hold a large offset.
    pub fn centre_on(&mut self, block: &Block) {
        let row = block.row(0);
        row.span.columns().zip(row.values).for_each(|(column, &value)| self.centring.centres[column] = value);
        row.span.listed.unwrap_or_default().iter().for_each(|&column| self.moments.include(column as usize));
        self.centring.columns = row.span.columns().map(|column| column as u32).collect();
        self.centring.columns.retain(|&column| self.centring.centres[column as usize] != 0.0);
        self.centring.columns.sort_unstable();
    }

    /// Moves the centres to the means, or without `centring` to zero. Returns how far, for each column of the span.
    /// A single pass has no time to get over even a small offset, so it `eagerly` centres every numeric column.
    pub fn recentre(&mut self, centring: bool, eagerly: bool) -> Vec<f64> {
        self.moments.sort_seen();
        if self.moments.total_weight == 0.0 || !centring && self.centring.columns.is_empty() {
            return Vec::new();
        }
        let mostly_zero = self.row_length() < (self.moments.seen.len() / 4) as f64;
        let worth = OFFSETS_WORTH_CENTRING[usize::from(mostly_zero)];
        let mut shifts = self.span().tabulate(|column| {
            if !self.is_dense() && self.moments.presence[column] <= 0.5 * self.moments.total_weight {
                return 0.0;
            }
            let mean = self.mean(column);
            let is_wanted = mean * mean > worth * self.variance(column) || eagerly && self.is_numeric(column);
            if centring && (self.is_dense() || is_wanted) { mean } else { 0.0 }
        });
        let (dense, width) = (self.is_dense(), self.width());
        let Moments { total_weight, sums, sums_of_squares: squares, seen, .. } = &mut self.moments;
        let span = if dense { Span::all(width) } else { Span::listed(width, seen) };
        for (column, shift) in span.columns().zip(&mut shifts) {
            if *shift != 0.0 || self.centring.centres[column] != 0.0 {
                *shift -= std::mem::replace(&mut self.centring.centres[column], *shift);
                squares[column] =
                    f64::max(squares[column] + *shift * (*total_weight * *shift - 2.0 * sums[column]), 0.0);
                sums[column] -= *total_weight * *shift;
            }
        }
        self.list_centred();
        shifts
    }

    /// Makes the rows so far count as a `share` of what they did.
    pub fn fade(&mut self, share: f64) {
        let (dense, width) = (self.is_dense(), self.width());
        let Moments {
            rows,
            entries,
            total_weight,
            squared_weight,
            sums,
            sums_of_squares,
            presence,
            seen,
            ..
        } = &mut self.moments;
        [rows, entries, total_weight, squared_weight].into_iter().for_each(|sum| *sum *= share);
        for column in if dense { Span::all(width) } else { Span::listed(width, seen) }.columns() {
            (sums[column], sums_of_squares[column]) = (sums[column] * share, sums_of_squares[column] * share);
            // A column that has been seen stays so.
            presence[column] = f64::max(presence[column] * share, presence[column].min(f64::MIN_POSITIVE));
        }
    }

    /// Keeps only the centres, and the mean weight until another row comes.
    pub fn forget(&mut self) {
        self.fade(f64::EPSILON.powi(10));
        let columns: Vec<usize> = self.span().columns().collect();
        columns.into_iter().for_each(|column| {
            (self.moments.sums[column], self.moments.sums_of_squares[column]) = (0.0, 0.0)
        });
    }

    fn list_centred(&mut self) {
        let centred = self.span().columns().filter(|&column| self.centring.centres[column] != 0.0);
        self.centring.columns = centred.map(|column| column as u32).collect();
    }
}
