//! Hashed features have millions of columns and use few of them. A model of such rows keeps only those that it has
//! met, and is trained and used as a narrow one.

use std::ops::Range;
use std::sync::Arc;

use super::{Dataset, Matrix, Rows};
use crate::error::{Error, Result};
use crate::kernel::zeroed;

/// A narrow model has at least this many places, so that it never counts as a table of a few columns.
const LEAST_ROOM: usize = 1024;
/// The neighbouring columns that share a leaf of the table.
const LEAF: usize = 32;

/// The *place* of each column in a model. By default that is the column itself.
#[derive(Clone, Debug, Default)]
pub struct Numbering(Option<Arc<Places>>);

/// A table of two levels finds a place several times as fast as a hash map would, since it has no branch to
/// mispredict. Only the pages of `directory` that are in use cost memory.
#[derive(Debug)]
struct Places {
    width: usize,
    /// In the order in which they came.
    columns: Vec<u32>,
    /// The number of each leaf. All that have no column share the first.
    directory: Vec<u32>,
    leaves: Vec<u32>,
}

impl Places {
    const NONE: u32 = u32::MAX;

    fn new(width: usize) -> Self {
        Self {
            width,
            columns: Vec::new(),
            directory: vec![0; width.div_ceil(LEAF)],
            leaves: vec![Self::NONE; LEAF],
        }
    }

    fn slot(&self, column: usize) -> usize {
        self.directory[column / LEAF] as usize * LEAF + column % LEAF
    }

    fn push(&mut self, column: usize) {
        if self.directory[column / LEAF] == 0 {
            self.directory[column / LEAF] = (self.leaves.len() / LEAF) as u32;
            self.leaves.extend([Self::NONE; LEAF]);
        }
        let slot = self.slot(column);
        self.leaves[slot] = self.columns.len() as u32;
        self.columns.push(column as u32);
    }
}

impl Clone for Places {
    fn clone(&self) -> Self {
        let mut copy = Self::new(self.width);
        self.columns.iter().for_each(|&column| copy.push(column as usize));
        copy
    }
}

impl Numbering {
    /// A model that runs out of room gets so many times as much. What it doesn't use yet costs no memory.
    pub const GROWTH: usize = 4;

    /// Gives none of `width` columns a place yet.
    pub fn empty(width: usize) -> Self {
        Self(Some(Arc::new(Places::new(width))))
    }

    /// The column in each place; `None` if all have their own.
    pub fn columns(&self) -> Option<&[u32]> {
        self.0.as_ref().map(|places| &places.columns[..])
    }

    /// The number of places that have been given out.
    pub fn len(&self) -> usize {
        self.columns().map_or(0, <[u32]>::len)
    }

    /// The width of a model that has those, and one to spare, whose weight stays zero.
    pub fn room(&self) -> usize {
        (self.len() + 1).max(LEAST_ROOM)
    }

    /// The width of X, for a model with so much `room`.
    pub fn width(&self, room: usize) -> usize {
        self.0.as_ref().map_or(room, |places| places.width)
    }

    pub fn column(&self, place: usize) -> Option<usize> {
        self.columns().map_or(Some(place), |columns| columns.get(place).map(|&column| column as usize))
    }

    /// Those of `places` that have a column, each with it.
    pub fn pairs(&self, places: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        places.map_while(|place| Some((place, self.column(place)?)))
    }

    /// A column that has no place gets the last of the `room`.
    pub fn replace_by_places(&self, columns: &mut [u32], room: usize) {
        let Some(places) = self.0.as_deref() else { return };
        for column in columns {
            *column = places.leaves[places.slot(*column as usize)].min(room as u32 - 1);
        }
    }

    /// Gives each new one of `columns` the next place, until more than the `most` have one.
    pub fn admit(&mut self, mut columns: impl Iterator<Item = usize>, most: usize) {
        let Some(places) = self.0.as_mut().map(Arc::make_mut) else { return };
        columns.all(|column| {
            if places.leaves[places.slot(column)] == Places::NONE {
                places.push(column);
            }
            places.columns.len() <= most
        });
    }

    /// The same for the columns in which any model has one of these `coefficients`.
    pub fn admit_weights(&mut self, coefficients: &[f64], most: usize) {
        let (width, used) = (self.width(1), coefficients.iter().enumerate().filter(|pair| *pair.1 != 0.0));
        self.admit(used.map(|(index, _)| index % width), most);
    }

    /// Takes back all but the first so many places.
    pub fn truncate(&mut self, count: usize) {
        let Some(places) = self.0.as_mut().map(Arc::make_mut) else { return };
        for column in places.columns.split_off(count) {
            let slot = places.slot(column as usize);
            places.leaves[slot] = Places::NONE;
        }
    }

    /// `x` for a model with so much `room`.
    pub fn restate<'a>(&self, x: &'a Matrix<'a>, room: usize) -> Result<Restated<'a>> {
        if x.columns() != self.width(room) {
            return Err(Error::Width { found: x.columns(), expected: self.width(room) });
        }
        let form = match self.columns() {
            None => Form::AsGiven,
            Some(_) if x.is_sparse() => {
                let mut places = x.stored_columns().unwrap_or_default();
                self.replace_by_places(&mut places, room);
                Form::Places(places)
            }
            Some(columns) => Form::Values(gather_rows(x, columns, room)?),
        };
        Ok(Restated { x, room, form })
    }
}

fn gather_rows(x: &Matrix, columns: &[u32], room: usize) -> Result<Vec<f64>> {
    let mut values = zeroed(x.rows().saturating_mul(room))?;
    let mut targets = values.chunks_exact_mut(room);
    x.for_each_block(Rows::Between(0, x.rows()), |block| {
        for (position, target) in (0..block.len()).zip(&mut targets) {
            let row = block.row(position).values;
            target.iter_mut().zip(columns).for_each(|(value, &column)| *value = row[column as usize]);
        }
        Ok(())
    })?;
    Ok(values)
}

/// A matrix with a model's places for its columns.
pub struct Restated<'a> {
    x: &'a Matrix<'a>,
    room: usize,
    form: Form,
}

enum Form {
    AsGiven,
    /// Of each value of a sparse matrix.
    Places(Vec<u32>),
    /// Of a dense one.
    Values(Vec<f64>),
}

impl Restated<'_> {
    pub fn matrix(&self) -> Matrix<'_> {
        match &self.form {
            Form::AsGiven => self.x.borrowed(),
            Form::Places(places) => self.x.with_columns(places, self.room),
            Form::Values(values) => {
                Matrix::dense(self.x.rows(), self.room, values).expect("there is a value for each place")
            }
        }
    }

    /// With the targets and weights of `data`.
    pub fn dataset<'b>(&'b self, data: &'b Dataset) -> Dataset<'b> {
        Dataset { x: self.matrix(), targets: data.targets.clone(), weights: data.weights }
    }
}
