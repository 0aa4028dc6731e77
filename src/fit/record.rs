//! What a fit has to say about itself.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// The record of one pass of `fit` over the rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Epoch {
    /// Summed over the linear models. For stochastic steps, it is the mean loss seen during them plus the penalty
    /// at their end. For any other pass, it is the objective of the best weights so far.
    pub objective: f64,
    /// The accuracy or R² on the validation rows, if there are any.
    pub validation_score: Option<f64>,
    /// The step size at its end: under the default schedule, that of a column of unit variance; for Newton's
    /// method, the share of its step that was taken.
    pub step_size: f64,
    /// How long it took.
    pub seconds: f64,
}

/// Why a fit that succeeded may not be the model that was wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// `max_iter` came before the stopping rule.
    NotConverged,
    /// The fit could get no nearer to the optimum, nor show that it is near enough.
    Stalled,
    /// A textbook schedule ended with a higher objective than it began with.
    WorseThanStart,
    /// The one-class rows surround the origin, where the best boundary is `w = 0`.
    SurroundsOrigin,
}

impl Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotConverged => {
                "Maximum number of iterations reached before convergence: raise max_iter to improve the fit."
            }
            Self::Stalled => {
                "The fit could get no nearer to the optimum in floating-point arithmetic: look for values of very \
                 different sizes in one column, or raise alpha."
            }
            Self::WorseThanStart => {
                "Training ended with a worse objective than it started with: the steps are too large for this data. \
                 Leave learning_rate, eta0, power_t and average at their defaults, or standardize X and lower eta0."
            }
            Self::SurroundsOrigin => {
                "The rows surround the origin, so no plane separates them from it and the boundary is arbitrary. \
                 Do not centre X; or map it with a kernel approximation such as Nystroem first."
            }
        })
    }
}

/// What the last call that trained did.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    #[default]
    Steps,
    Newton,
    StepsThenNewton,
}

/// What a model has been through.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    /// The rows trained on, once for each pass.
    pub steps: u64,
    pub epochs: usize,
    pub history: Vec<Epoch>,
    pub method: Method,
    /// Each model's gap as a share, if its weights are those that were checked.
    pub gaps: Vec<f64>,
    /// The weighted sum of the losses that a stream's rows had just before they were learned from, and their weight.
    pub progressive: (f64, f64),
    #[serde(skip)]
    pub warnings: Vec<Warning>,
}
