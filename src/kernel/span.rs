//! A set of columns.

use super::padded;

/// The columns that a row, or a pass over the model, touches.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    /// The number of columns of the model.
    pub width: usize,
    /// `None` means all of them, in order.
    pub listed: Option<&'a [u32]>,
}

impl<'a> Span<'a> {
    #[inline(always)]
    pub fn all(width: usize) -> Self {
        Self { width, listed: None }
    }

    #[inline(always)]
    pub fn listed(width: usize, columns: &'a [u32]) -> Self {
        Self { width, listed: Some(columns) }
    }

    /// An array with an entry for each column of the span, padded as the kernels read it.
    pub fn tabulate(self, entry: impl FnMut(usize) -> f64) -> Vec<f64> {
        let mut entries = Vec::with_capacity(padded(self.columns().len()));
        entries.extend(self.columns().map(entry));
        entries.resize(padded(entries.len()), 0.0);
        entries
    }

    pub fn is_sparse(self) -> bool {
        self.listed.is_some()
    }

    pub fn columns(self) -> impl ExactSizeIterator<Item = usize> + Clone + 'a {
        let count = self.listed.map_or(self.width, <[u32]>::len);
        (0..count).map(move |entry| self.listed.map_or(entry, |columns| columns[entry] as usize))
    }
}
