//! Rows together with their targets and weights.

use serde::{Deserialize, Serialize};

use super::{IntoMatrix, LARGEST, Matrix, TAME, is_tame};
use crate::error::{Error, Result, require_length};

/// What each row should be predicted as.
#[derive(Clone)]
pub enum Targets<'a> {
    /// Nothing: for one-class training.
    None,
    /// A class for each row.
    Classes {
        /// Numbers below `count`.
        labels: &'a [u32],
        /// The number of classes.
        count: usize,
    },
    /// Any number of labels for each row: a matrix of 0 and 1 with a column for each label.
    Labels(Matrix<'a>),
    /// Numbers for each row.
    Values {
        /// Row after row.
        values: &'a [f64],
        /// How many each row has.
        outputs: usize,
    },
}

/// What a model predicts: [`Targets`] without the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outputs {
    /// Whether a row is an inlier.
    Novelty,
    /// One of this many classes.
    Classes(usize),
    /// Any of this many labels.
    Labels(usize),
    /// This many numbers.
    Values(usize),
}

impl Outputs {
    /// The number of classes; 1 where there are none.
    pub(crate) fn classes(self) -> usize {
        if let Self::Classes(count) = self { count } else { 1 }
    }

    /// The number of linear models. Two classes need only one.
    pub fn models(self) -> usize {
        match self {
            Self::Novelty | Self::Classes(1 | 2) => 1,
            Self::Classes(count) | Self::Labels(count) | Self::Values(count) => count,
        }
    }
}

/// Rows to train on or to be judged by, with targets and weights of the right length and range.
#[derive(Clone)]
pub struct Dataset<'a> {
    pub(crate) x: Matrix<'a>,
    pub(crate) targets: Targets<'a>,
    pub(crate) weights: Option<&'a [f64]>,
}

impl<'a> Dataset<'a> {
    /// Checks the targets and the weights. The values of `x` are checked as they are read.
    pub fn new(x: impl IntoMatrix<'a>, targets: Targets<'a>, weights: Option<&'a [f64]>) -> Result<Self> {
        let x = x.into_matrix()?;
        targets.check(x.rows())?;
        if let Some(weights) = weights {
            require_length("sample_weight", weights.len(), x.rows())?;
            if let Some(row) = first_outside(weights, 0.0) {
                return Err(Error::Weight { row, value: weights[row] });
            }
        }
        Ok(Self { x, targets, weights })
    }

    /// The kind and number of the targets.
    pub fn outputs(&self) -> Outputs {
        match self.targets {
            Targets::None => Outputs::Novelty,
            Targets::Classes { count, .. } => Outputs::Classes(count),
            Targets::Labels(ref labels) => Outputs::Labels(labels.columns()),
            Targets::Values { outputs, .. } => Outputs::Values(outputs),
        }
    }

    /// Refuses rows that don't fit a model of `width` columns and these `outputs`.
    pub(crate) fn check_shape(&self, width: usize, outputs: Outputs) -> Result<()> {
        if self.x.columns() != width {
            return Err(Error::Width { found: self.x.columns(), expected: width });
        }
        if self.outputs() != outputs {
            return Err(Error::Data(format!("y has {:?}, but the model has {outputs:?}", self.outputs())));
        }
        Ok(())
    }

    /// Refuses a target below `lowest`, saying what is `expected`.
    pub(crate) fn check_targets_from(&self, lowest: f64, expected: &'static str) -> Result<()> {
        let Targets::Values { values, outputs } = self.targets else { return Ok(()) };
        first_outside(values, lowest)
            .map_or(Ok(()), |at| Err(Error::Target { row: at / outputs, value: values[at], expected }))
    }

    /// Whether all values are so moderate that the scale-free rule can't overflow on them.
    pub(crate) fn is_tame(&self) -> bool {
        let values = if let Targets::Values { values, .. } = self.targets { values } else { &[] };
        self.x.is_within(TAME)
            && values.iter().all(is_tame)
            && self.weights.unwrap_or_default().iter().all(is_tame)
    }

    /// The class of a row; 0 where there are no classes.
    #[inline(always)]
    pub(crate) fn class(&self, row: usize) -> usize {
        if let Targets::Classes { labels, .. } = self.targets { labels[row] as usize } else { 0 }
    }

    #[inline(always)]
    pub(crate) fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }
}

impl Targets<'_> {
    fn check(&self, rows: usize) -> Result<()> {
        let refuse = |row, value, expected| Err(Error::Target { row, value, expected });
        match *self {
            Self::None => Ok(()),
            Self::Classes { labels, count } => {
                require_length("y", labels.len(), rows)?;
                match labels.iter().position(|&label| label as usize >= count) {
                    Some(row) => {
                        refuse(row, labels[row].into(), "labels must be below the number of classes")
                    }
                    None => Ok(()),
                }
            }
            Self::Labels(ref labels) => {
                require_length("y", labels.rows(), rows)?;
                (0..rows).try_for_each(|row| {
                    match labels.entries(row).find(|&(_, value)| value != 0.0 && value != 1.0) {
                        Some((_, value)) => {
                            refuse(row, value, "with several columns, it must hold only 0 and 1")
                        }
                        None => Ok(()),
                    }
                })
            }
            Self::Values { values, outputs } => {
                require_length("y", values.len().div_ceil(outputs.max(1)), rows)?;
                require_length("y", values.len(), rows * outputs.max(1))?;
                match first_outside(values, -LARGEST) {
                    Some(at) => {
                        refuse(at / outputs.max(1), values[at], "targets must be finite, and within ±1e100")
                    }
                    None => Ok(()),
                }
            }
        }
    }
}

fn first_outside(values: &[f64], lowest: f64) -> Option<usize> {
    let inside = |value: &f64| (lowest <= *value) & (*value <= LARGEST);
    // Without an early exit the common case is vectorized.
    if values.iter().fold(true, |all, value| all & inside(value)) {
        None
    } else {
        values.iter().position(|v| !inside(v))
    }
}
