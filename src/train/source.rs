//! Where the rows of an epoch come from.

use super::order::{Order, below, shuffle};
use crate::data::{Examples, Rows};
use crate::error::Result;

/// Takes the rows of a source, a chunk at a time.
pub type Visitor<'a> = &'a mut dyn FnMut(Examples, Rows) -> Result<()>;

/// Rows of positive weight that can be gone through again and again.
pub trait Source {
    fn rows(&self) -> usize;
    /// The number of rows of the matrix, if every pass reads the same one.
    fn numbered_rows(&self) -> Option<usize>;
    fn pass(&mut self, order: Order, visit: Visitor) -> Result<()>;
    /// Visits one chunk of at most `most` rows that stands for the whole.
    fn sample(&mut self, most: usize, visit: Visitor) -> Result<()>;
}

/// Some rows of a dataset in memory.
pub struct InMemory<'a> {
    pub examples: Examples<'a>,
    pub rows: Vec<u32>,
}

impl Source for InMemory<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn numbered_rows(&self) -> Option<usize> {
        Some(self.examples.data.x.rows())
    }

    fn pass(&mut self, order: Order, visit: Visitor) -> Result<()> {
        match order {
            Order::AsGiven => {}
            Order::Shuffled(generator) => shuffle(generator, &mut self.rows),
            Order::Drawn(generator) => {
                let drawn: Vec<u32> =
                    self.rows.iter().map(|_| self.rows[below(generator, self.rows.len())]).collect();
                return visit(self.examples, Rows::Listed(&drawn));
            }
        }
        visit(self.examples, Rows::Listed(&self.rows))
    }

    fn sample(&mut self, most: usize, visit: Visitor) -> Result<()> {
        if self.rows.len() <= most {
            return visit(self.examples, Rows::Listed(&self.rows));
        }
        let spread: Vec<u32> = (0..most).map(|index| self.rows[index * self.rows.len() / most]).collect();
        visit(self.examples, Rows::Listed(&spread))
    }
}
