//! What a caller hears from training: progress, each epoch's record, and warnings.

use std::fmt::{self, Display};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use crate::{Learner, Result};

/// The record of one epoch of `fit`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Epoch {
    /// The mean loss seen during the epoch plus the penalty at its end, summed over the linear models.
    pub objective: f64,
    /// The accuracy or R² on the validation rows, if there are any.
    pub validation_score: Option<f64>,
    /// The step size at its end; under the scale-free schedule, that of a column of unit variance.
    pub step_size: f64,
    /// How long it took.
    pub seconds: f64,
}

/// Follows training, on the calling thread. An error from either method abandons the call, and leaves
/// the model as it was before; [`Error::Interrupted`](crate::Error::Interrupted) is meant for that.
pub trait Monitor {
    /// Called every few milliseconds, with the number of rows trained on since the last call.
    fn rows_done(&mut self, _rows: usize) -> Result<()> {
        Ok(())
    }

    /// Called after each epoch of `fit`. `snapshot` copies the model so far; `Break` ends the fit with it.
    fn epoch_done(
        &mut self,
        _epoch: &Epoch,
        _snapshot: &dyn Fn() -> Result<Learner>,
    ) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

/// No monitor.
impl Monitor for () {}

/// Why a fit that succeeded may not be the model that was wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// `max_iter` came before the stopping rule.
    NotConverged,
    /// A textbook schedule ended with a higher objective than it began with.
    WorseThanStart,
    /// The default `alpha` shrinks away columns that would improve the fit.
    PenaltyDominates,
    /// The one-class rows surround the origin, where the best boundary is `w = 0`.
    SurroundsOrigin,
}

impl Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotConverged => {
                "Maximum number of iterations reached before convergence: raise max_iter to improve the fit."
            }
            Self::WorseThanStart => {
                "Training ended with a worse objective than it started with: the steps are too large for this data. \
                 Leave learning_rate, eta0, power_t and average at their defaults, or standardize X and lower eta0."
            }
            Self::PenaltyDominates => {
                "The penalty dominates this fit: in the units of X and y, the default alpha=0.0001 shrinks useful \
                 columns away. Lower alpha, or standardize X and y."
            }
            Self::SurroundsOrigin => {
                "The rows surround the origin, so no plane separates them from it and the boundary is arbitrary. \
                 Do not centre X; or map it with a kernel approximation such as Nystroem first."
            }
        })
    }
}
