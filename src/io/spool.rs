//! Training on more rows than fit in memory: they are written to disk once, and read back mixed.

use std::path::Path;

use super::store::{Schema, Store};
use super::{Stored, SvmlightReader, Table, read_ahead};
use crate::data::{Centres, Dataset, Outputs, Row, Rows, Targets};
use crate::error::{Error, Result};
use crate::learner::Totals;
use crate::train::{Generator, below, seeded};
use crate::{FitOptions, Learner, Monitor, Params, Task};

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
    /// A classifier's labels in rising order, with their total weights; otherwise one total.
    totals: Vec<(f64, f64)>,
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
            totals: Vec::new(),
        })
    }

    /// Adds a batch. A class's label is its number.
    pub fn push(&mut self, data: &Dataset) -> Result<()> {
        if let Targets::Labels(labels) = &data.targets {
            self.indicator = self.indicator.max(Some(labels.columns()));
        }
        self.width = self.width.max(data.x.columns());
        if self.sparse == Some(false) && data.x.columns() != self.width {
            return Err(Error::Width { found: data.x.columns(), expected: self.width });
        }
        let mut labels = Vec::new();
        data.x.for_each_block(Rows::Between(0, data.x.rows()), Centres::default(), false, |block| {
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
            self.width = self.width.max(table.width);
            let mut columns = &table.columns[..];
            for (values, labels) in table.values.iter().zip(table.labels.iter()) {
                let span = crate::kernel::Span::listed(
                    table.width,
                    columns.split_off(..values.len()).unwrap_or_default(),
                );
                self.push_row(
                    Row { span, values, start: 0 },
                    if self.task == Task::OneClass { &[] } else { labels },
                    1.0,
                )?;
            }
            monitor.rows_done(0)
        })
    }

    fn push_row(&mut self, row: Row, labels: &[f64], weight: f64) -> Result<()> {
        self.labels_per_row =
            (self.labels_per_row.0.min(labels.len()), self.labels_per_row.1.max(labels.len()));
        for &label in if self.task == Task::Classification { labels } else { &[0.0] } {
            let position = self.totals.partition_point(|total| total.0 < label);
            if self.totals.get(position).is_none_or(|total| total.0 != label) {
                if label.fract() != 0.0 || self.totals.len() >= MOST_CLASSES {
                    return Err(Error::Data(format!(
                        "Unknown label type: continuous. y contains {label}; use a regressor"
                    )));
                }
                self.totals.insert(position, (label, 0.0));
            }
            self.totals[position].1 += weight;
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
        self.totals.iter().map(|total| total.0).collect()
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
        let is_number = |&(label, _): &(f64, f64)| (0.0..MOST_CLASSES as f64).contains(&label);
        match (self.task, self.labels_per_row) {
            _ if self.training.rows == 0 => {
                Err(Error::Data("the source has no rows of positive weight".to_owned()))
            }
            (Task::OneClass, _) => Ok(Outputs::Novelty),
            (Task::Regression, (fewest, most)) if fewest == most => Ok(Outputs::Values(most)),
            (Task::Regression, _) => {
                Err(Error::Data("the rows differ in their number of targets".to_owned()))
            }
            (_, (1, 1)) if self.indicator.is_none() => Ok(Outputs::Classes(self.totals.len())),
            _ if self.totals.iter().all(is_number) => Ok(Outputs::Labels(
                self.indicator.unwrap_or(self.totals.last().map_or(0, |last| last.0 as usize + 1)),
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
        let mut by_class = vec![0.0; self.totals.len()];
        let mut numbered = Vec::new();
        for (position, &(label, total)) in self.totals.iter().enumerate() {
            let class = classes.map_or(Some(position as u32), |classes| classes.get(position).copied());
            let class = class.filter(|&class| (class as usize) < by_class.len());
            let class = class.ok_or_else(|| {
                Error::Data("classes must have a number below their count for each label".to_owned())
            })?;
            by_class[class as usize] = total;
            numbered.push((label, class));
        }
        let schema =
            Schema { width: self.width, sparse: self.sparse == Some(true), outputs, classes: &numbered };
        let mut held_out = self.held_out.map(|(store, ..)| store).filter(|store| store.rows > 0);
        self.training.finish()?;
        held_out.as_mut().map_or(Ok(()), Store::finish)?;

        let stores = || [&self.training].into_iter().chain(&held_out);
        if stores().map(Store::bytes).sum::<u64>() <= FITS_IN_MEMORY {
            let whole = |store: &Store| store.read(0..store.blocks());
            return schema.with_dataset(&whole(&self.training)?, |data| match &held_out {
                None => Learner::fit(params, data, options),
                Some(held) => schema.with_dataset(&whole(held)?, |held| {
                    let (start, monitor) = (options.start, options.monitor.map(|monitor| monitor as _));
                    Learner::fit(params, data, FitOptions { start, validation: Some(held), monitor })
                }),
            });
        }
        let totals = Totals { by_class, rows: stores().map(|store| store.rows as u64).sum() };
        let factors = totals.factors(params);
        let source = |store| Stored { store, schema, factors: &factors };
        Learner::fit_stored(
            params,
            &mut source(&self.training),
            held_out.as_ref().map(source).as_mut(),
            totals,
            options,
        )
    }
}
