//! Rows that own their memory.

use crate::data::Matrix;
use crate::error::Result;

/// Lists of any length, end to end.
#[derive(Clone, Debug, PartialEq)]
pub struct Lists<T> {
    /// Where each list starts, and where the last one ends.
    pub offsets: Vec<u64>,
    /// The items of all the lists.
    pub items: Vec<T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { offsets: vec![0], items: Vec::new() }
    }
}

impl<T> Lists<T> {
    /// Each list in turn.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> {
        self.offsets.windows(2).map(|ends| &self.items[ends[0] as usize..ends[1] as usize])
    }

    /// Ends a list after the items pushed so far.
    pub(crate) fn close(&mut self) {
        self.offsets.push(self.items.len() as u64);
    }

    fn clear(&mut self) {
        self.offsets.truncate(1);
        self.items.clear();
    }
}

/// Sparse rows with their labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// The values that each row stores.
    pub values: Lists<f64>,
    /// The column of each value.
    pub columns: Vec<u32>,
    /// One more than the largest column.
    pub width: usize,
    /// Each row's label, or labels.
    pub labels: Lists<f64>,
}

impl Table {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.values.offsets.len() - 1
    }

    /// The rows as a matrix of `width` columns.
    pub fn matrix(&self, width: usize) -> Result<Matrix<'_>> {
        Matrix::csr(width, &self.values.offsets, &self.columns, &self.values.items)
    }

    /// Whether any row has other than one label.
    pub fn is_multilabel(&self) -> bool {
        self.labels.iter().any(|labels| labels.len() != 1)
    }

    pub(super) fn bytes(&self) -> usize {
        8 * (self.values.items.len() + self.labels.items.len() + 3 * self.rows()) + 4 * self.columns.len()
    }

    pub(super) fn clear(&mut self) {
        self.values.clear();
        self.columns.clear();
        self.labels.clear();
    }
}
