//! What is minimized: losses and penalties.

mod loss;
mod penalty;

pub(crate) use loss::{Evaluation, Pull};
pub use loss::{Loss, LossFunction};
pub use penalty::{Penalty, PenaltyFunction};
