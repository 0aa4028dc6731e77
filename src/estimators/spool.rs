//! Training on more rows than fit in memory: they are written to disk once, and read back mixed.

use std::path::Path;

use super::{FitOptions, Learner, Monitor};
use crate::data::{Dataset, Generator, Outputs, Row, Rows, Source, Targets, below, seeded};
use crate::error::{Error, Result};
use crate::fit::AllRows;
use crate::io::{Schema, Store, Stored, SvmlightReader, Table, read_ahead};
use crate::kernel::Span;
use crate::params::{Params, Setup, Task};

/// A spool up to this size is simply trained on in memory.
const FITS_IN_MEMORY: u64 = 1 << 24;
/// More distinct labels than this are surely values for a regression.
const MOST_CLASSES: usize = 1 << 20;

/// Rows in a temporary file, for a fit whose memory doesn't depend on their number, nor its result on their order.
///
/// ```
/// use schuss::{FitOptions, Params, Prediction, Spool, SvmlightOptions, SvmlightReader};
///
/// let text = "3 0:1\n3 0:2\n7 0:8\n7 0:9\n".repeat(10);
/// let mut spool = Spool::new(&Params::classifier(), std::env::temp_dir())?;
/// spool.read(SvmlightReader::new(text.as_bytes(), "example", SvmlightOptions::default())?, &mut ())?;
/// assert_eq!(spool.labels(), [3.0, 7.0]);
/// let learner = spool.fit(&Params::classifier(), None, FitOptions::default())?;
/// assert_eq!(learner.predict(&ndarray::array![[7.5]], Prediction::Value)?[[0, 0]], 1.0);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct Spool {
    task: Task,
    training: Store,
    /// The rows held out for early stopping, their share, and what picks them.
    held_out: Option<(Store, f64, Generator)>,
    width: usize,
    /// As the first rows were.
    sparse: Option<bool>,
    /// The fewest and the most labels that a row has had.
    labels_per_row: (usize, usize),
    /// The width of an indicator matrix, if the labels came as one.
    indicator: Option<usize>,
    /// A classifier's labels, in rising order.
    labels: Vec<f64>,
}

impl Spool {
    /// An empty spool in `directory`, for the task and the `early_stopping` of `params`.
    pub fn new(params: &Params, directory: impl AsRef<Path>) -> Result<Self> {
        params.check()?;
        let store = || Store::new(directory.as_ref());
        let held_out = params.early_stopping.then(store).transpose()?;
        Ok(Self {
            task: params.task,
            training: store()?,
            held_out: held_out.map(|store| (store, params.validation_fraction, seeded(!params.random_state))),
            width: 0,
            sparse: None,
            labels_per_row: (usize::MAX, 0),
            indicator: None,
            labels: Vec::new(),
        })
    }

    /// Adds a batch. A class's label is its number.
    pub fn push(&mut self, data: &Dataset) -> Result<()> {
        self.widen(data.x.columns())?;
        if let Targets::Labels(labels) = &data.targets {
            self.indicator = self.indicator.max(Some(labels.columns()));
        }
        let mut labels = Vec::new();
        data.x.for_each_block(Rows::Between(0, data.x.rows()), |block| {
            block.ids().iter().enumerate().try_for_each(|(position, &row)| {
                let row = row as usize;
                labels.clear();
                match data.targets {
                    Targets::None => {}
                    Targets::Classes { .. } => labels.push(data.class(row) as f64),
                    Targets::Labels(ref set) => labels
                        .extend(set.entries(row).filter(|entry| entry.1 != 0.0).map(|entry| entry.0 as f64)),
                    Targets::Values { values, outputs } => {
                        labels.extend_from_slice(&values[row * outputs..][..outputs])
                    }
                }
                self.push_row(block.row(position), &labels, data.weight(row))
            })
        })
    }

    /// Adds all of a file, parsing on a second thread.
    pub fn read(&mut self, reader: SvmlightReader, monitor: &mut dyn Monitor) -> Result<()> {
        read_ahead(reader, |table: Table| {
            self.widen(table.width.max(self.width))?;
            let mut columns = &table.columns[..];
            for (values, labels) in table.values.iter().zip(table.labels.iter()) {
                let span = Span::listed(table.width, columns.split_off(..values.len()).unwrap_or_default());
                self.push_row(
                    Row { span, values, start: 0 },
                    if self.task == Task::OneClass { &[] } else { labels },
                    1.0,
                )?;
            }
            monitor.rows_done(0)
        })
    }

    /// Sparse rows may be of any width, but dense ones are stored at that of the first.
    fn widen(&mut self, width: usize) -> Result<()> {
        if self.sparse == Some(false) && width != self.width {
            return Err(Error::Width { found: width, expected: self.width });
        }
        self.width = self.width.max(width);
        Ok(())
    }

    fn push_row(&mut self, row: Row, labels: &[f64], weight: f64) -> Result<()> {
        self.labels_per_row =
            (self.labels_per_row.0.min(labels.len()), self.labels_per_row.1.max(labels.len()));
        for &label in if self.task == Task::Classification { labels } else { &[] } {
            let position = self.labels.partition_point(|&known| known < label);
            if self.labels.get(position) != Some(&label) {
                if label.fract() != 0.0 || self.labels.len() >= MOST_CLASSES {
                    return Err(Error::Data(format!(
                        "Unknown label type: continuous. y contains {label}; use a regressor"
                    )));
                }
                self.labels.insert(position, label);
            }
        }
        if weight == 0.0 {
            return Ok(());
        }
        let store = match &mut self.held_out {
            Some((store, share, generator)) if self.training.rows > 0 => {
                if (below(generator, 1 << 30) as f64) < *share * f64::from(1 << 30) {
                    store
                } else {
                    &mut self.training
                }
            }
            _ => &mut self.training,
        };
        let table = &mut store.open.table;
        match (*self.sparse.get_or_insert(row.span.is_sparse()), row.span.listed) {
            (true, Some(columns)) => {
                table.columns.extend_from_slice(columns);
                table.values.items.extend_from_slice(row.values);
            }
            (true, None) => row.span.columns().zip(row.values).filter(|entry| *entry.1 != 0.0).for_each(
                |(column, &value)| {
                    table.columns.push(column as u32);
                    table.values.items.push(value);
                },
            ),
            (false, _) => {
                let start = table.values.items.len();
                table.values.items.resize(start + self.width, 0.0);
                row.span
                    .columns()
                    .zip(row.values)
                    .for_each(|(column, &value)| table.values.items[start + column] = value);
            }
        }
        table.labels.items.extend_from_slice(labels);
        store.close_row(weight)
    }

    /// The distinct labels of a classifier's rows, in rising order.
    pub fn labels(&self) -> Vec<f64> {
        self.labels.clone()
    }

    /// The number of rows that each epoch trains on.
    pub fn rows(&self) -> usize {
        self.training.rows
    }

    /// The number of columns: the most of any batch.
    pub fn columns(&self) -> usize {
        self.width
    }

    /// What the rows so far have as targets.
    pub fn outputs(&self) -> Result<Outputs> {
        let is_number = |label| (0.0..MOST_CLASSES as f64).contains(label);
        match (self.task, self.labels_per_row) {
            _ if self.training.rows == 0 => {
                Err(Error::Data("the source has no rows of positive weight".to_owned()))
            }
            (Task::OneClass, _) => Ok(Outputs::Novelty),
            (Task::Regression, (fewest, most)) if fewest == most => Ok(Outputs::Values(most)),
            (Task::Regression, _) => {
                Err(Error::Data("the rows differ in their number of targets".to_owned()))
            }
            (_, (1, 1)) if self.indicator.is_none() => Ok(Outputs::Classes(self.labels.len())),
            _ if self.labels.iter().all(is_number) => Ok(Outputs::Labels(
                self.indicator.unwrap_or(self.labels.last().map_or(0, |&last| last as usize + 1)),
            )),
            _ => Err(Error::Data(format!(
                "with several labels to a row, each must be from 0 to {}",
                MOST_CLASSES - 1
            ))),
        }
    }

    /// Trains as [`Learner::fit`] does. `classes` gives the class of each of [`Self::labels`], if not in order.
    pub fn fit(mut self, params: &Params, classes: Option<&[u32]>, options: FitOptions) -> Result<Learner> {
        let outputs = self.outputs()?;
        let number = |(position, &label): (usize, &f64)| {
            let class = classes.map_or(Some(position as u32), |classes| classes.get(position).copied());
            class.filter(|&class| (class as usize) < self.labels.len()).map(|class| (label, class))
        };
        let numbered: Vec<_> = (self.labels.iter().enumerate().map(number).collect::<Option<_>>())
            .ok_or_else(|| {
                Error::Data("classes must have a number below their count for each label".to_owned())
            })?;
        let schema =
            Schema { width: self.width, sparse: self.sparse == Some(true), outputs, classes: &numbered };
        let mut held_out = self.held_out.map(|(store, ..)| store).filter(|store| store.rows > 0);
        self.training.finish()?;
        held_out.as_mut().map_or(Ok(()), Store::finish)?;

        let setup = Setup::for_fit(params, self.width, outputs, schema.sparse)?;
        let whole = |store: &Store| store.read(0..store.blocks());
        if [&self.training].into_iter().chain(&held_out).map(Store::bytes).sum::<u64>() <= FITS_IN_MEMORY {
            return schema.with_dataset(&whole(&self.training)?, |data| match &held_out {
                Some(held) if options.validation.is_none() => schema.with_dataset(&whole(held)?, |held| {
                    let (start, monitor) = (options.start, options.monitor.map(|monitor| monitor as _));
                    Learner::fit(params, data, FitOptions { start, validation: Some(held), monitor })
                }),
                _ => Learner::fit(params, data, options),
            });
        }
        let stored = if schema.sparse { self.training.values() } else { usize::MAX };
        let setup =
            setup.narrowed(stored, options.start.map(|(weights, _)| weights), |numbering, most| {
                self.training.admit_columns(numbering, most)
            })?;
        let mut training = Stored::new(&self.training, schema, &setup)?;
        let mut held_out = held_out.as_ref().map(|store| Stored::new(store, schema, &setup)).transpose()?;
        let held_out = held_out.as_mut().map(|source| source as &mut dyn Source);
        Learner::fit_rows(setup, &mut AllRows::Here(&mut training), held_out, None, options, &mut None)
    }
}
