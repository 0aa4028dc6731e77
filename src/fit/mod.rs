//! Training: one driver for every source of rows, and one path for a batch of a stream.

mod boundary;
mod checked;
mod diagnosis;
mod driver;
pub(crate) mod editing;
mod forecast;
mod log;
mod measure;
mod plan;
mod record;
mod rehearsal;
mod rows;
mod shards;
mod stream;
mod survey;
mod training;
mod undo;
mod widening;

pub(crate) use driver::{Job, fit};
pub(crate) use log::Observer;
pub use record::{Epoch, Warning};
pub(crate) use record::{Method, Record};
pub(crate) use rows::{AllRows, Link};
pub(crate) use shards::answer;
pub(crate) use stream::partial_fit;
pub(crate) use survey::Survey;
pub(crate) use training::{Current, Memory, Origin, Training};
