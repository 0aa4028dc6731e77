//! Where the rows of a fit come from.

use super::order::{Order, Runs, below, shuffle};
use super::{Dataset, Examples, Rows};
use crate::error::{Error, Result};
use crate::kernel::Buffer;

/// Rows that are in memory together.
pub struct Chunk<'a> {
    pub examples: Examples<'a>,
    pub rows: Rows<'a>,
    /// The dual variables that the source keeps: one run after another, each with a number for every row of
    /// the dataset.
    pub duals: &'a mut [f64],
}

pub type Visitor<'a> = &'a mut dyn FnMut(Chunk) -> Result<()>;

/// Rows of positive weight that can be gone through again and again.
pub trait Source {
    fn rows(&self) -> usize;
    fn pass(&mut self, order: Order, visit: Visitor) -> Result<()>;
    /// Visits one chunk of at most `most` rows that stands for the whole.
    fn sample(&mut self, most: usize, visit: Visitor) -> Result<()>;
    /// Puts a positive factor on the weights of each class.
    fn weigh(&mut self, factors: &[f64]);
    /// From now on keeps this many dual variables for each row, starting at zero.
    fn keep_duals(&mut self, count: usize) -> Result<()>;
}

/// Some rows of a dataset in memory.
pub struct InMemory<'a> {
    data: &'a Dataset<'a>,
    factors: Vec<f64>,
    /// `None` for all of them.
    listed: Option<Vec<u32>>,
    shuffled: Vec<u32>,
    pub duals: Buffer,
}

impl<'a> InMemory<'a> {
    /// The `listed` rows, or all. They must be of positive weight.
    pub fn new(data: &'a Dataset<'a>, factors: &[f64], listed: Option<Vec<u32>>) -> Self {
        Self { data, factors: factors.to_vec(), listed, shuffled: Vec::new(), duals: Buffer::default() }
    }

    /// The rows of positive weight.
    pub fn weighty(data: &'a Dataset<'a>, factors: &[f64]) -> Result<Self> {
        let examples = Examples::new(data, factors);
        let listed = examples.is_weighted().then(|| examples.weighty_rows()).transpose()?;
        Ok(Self::new(data, factors, listed.filter(|rows| rows.len() < data.x.rows())))
    }

    pub fn refuse_empty(self) -> Result<Self> {
        match self.rows() {
            0 if self.data.x.rows() == 0 => {
                Err(Error::Data("X has 0 rows, but at least 1 is needed".to_owned()))
            }
            0 => Err(Error::NoWeight),
            _ => Ok(self),
        }
    }

    /// Makes the next shuffle start from the rows as given, as that of a new source does.
    pub fn unshuffle(&mut self) {
        self.shuffled.clear();
    }

    pub fn row_numbers(&self) -> Vec<u32> {
        self.listed.clone().unwrap_or_else(|| (0..self.data.x.rows() as u32).collect())
    }

    /// Visits these rows, or the source's own.
    fn visit(&mut self, rows: Option<&[u32]>, visit: Visitor) -> Result<()> {
        let rows = rows.or(self.listed.as_deref()).map_or(Rows::Between(0, self.data.x.rows()), Rows::Listed);
        visit(Chunk { examples: Examples::new(self.data, &self.factors), rows, duals: &mut self.duals })
    }

    fn nth(&self, position: usize) -> u32 {
        self.listed.as_ref().map_or(position as u32, |rows| rows[position])
    }
}

impl Source for InMemory<'_> {
    fn rows(&self) -> usize {
        self.listed.as_ref().map_or(self.data.x.rows(), Vec::len)
    }

    fn pass(&mut self, order: Order, visit: Visitor) -> Result<()> {
        let mut rows = std::mem::take(&mut self.shuffled);
        match order {
            Order::AsGiven => {
                self.shuffled = rows;
                return self.visit(None, visit);
            }
            Order::Shuffled(generator) => {
                rows = if rows.is_empty() { self.row_numbers() } else { rows };
                shuffle(generator, &mut rows);
            }
            Order::InRuns(generator, Runs { length, abreast }) => {
                let mut starts: Vec<usize> = (0..self.rows()).step_by(length).collect();
                shuffle(generator, &mut starts);
                rows.clear();
                rows.reserve(self.rows());
                for starts in starts.chunks(abreast) {
                    for offset in 0..length {
                        let positions = starts.iter().map(|start| start + offset);
                        rows.extend(
                            positions
                                .filter(|&position| position < self.rows())
                                .map(|position| self.nth(position)),
                        );
                    }
                }
            }
            Order::Drawn(generator) => {
                rows = (0..self.rows()).map(|_| self.nth(below(generator, self.rows()))).collect();
                return self.visit(Some(&rows), visit);
            }
        }
        let result = self.visit(Some(&rows), visit);
        self.shuffled = rows;
        result
    }

    fn sample(&mut self, most: usize, visit: Visitor) -> Result<()> {
        let count = most.min(self.rows());
        let spread: Vec<u32> = (0..count).map(|index| self.nth(index * self.rows() / count)).collect();
        self.visit(Some(&spread), visit)
    }

    fn weigh(&mut self, factors: &[f64]) {
        self.factors = factors.to_vec();
    }

    fn keep_duals(&mut self, count: usize) -> Result<()> {
        Buffer::zeros(count.saturating_mul(self.data.x.rows())).map(|duals| self.duals = duals)
    }
}
