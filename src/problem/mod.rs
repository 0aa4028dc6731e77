//! What is minimized: losses, penalties, and the scales that free them of units.

mod goal;
mod loss;
mod objective;
mod penalty;
mod scaling;

pub(crate) use goal::{Goal, Standing};
pub(crate) use loss::{Evaluation, Expansion, NEGLIGIBLE, Pull};
pub use loss::{Loss, LossFunction};
pub(crate) use objective::{Baseline, FLATTEST, Objective, Part, Problem};
pub(crate) use penalty::DeadZone;
pub use penalty::{Penalty, PenaltyFunction};
pub use scaling::PenaltyScale;
pub(crate) use scaling::{Rescaling, Scales};
