//! A shard's side of a fit: it adds up its own rows for each question.

use serde::de::DeserializeOwned;

use super::boundary::Scores;
use super::rows::{AllRows, Envelope, Kind, Question};
use super::survey::{Census, Columns, Targets};
use crate::data::{Dataset, InMemory, Pass};
use crate::error::{Error, Result};
use crate::kernel::{Buffer, State};
use crate::solver::newton::NewtonPass;

impl Question for NewtonPass {
    const KIND: Kind = Kind::Newton;
}

/// The sums that `message` asks for. `duals` stays with the shard from one message to the next.
pub fn answer(mut message: &[u8], data: &Dataset, duals: &mut Vec<f64>) -> Result<Vec<f64>> {
    let (envelope, kind, sample): (Envelope, Kind, Option<usize>) = decode(&mut message)?;
    data.check_shape(envelope.width, envelope.outputs)?;
    let mut source = InMemory::weighty(data, &envelope.factors)?;
    duals.resize(envelope.duals * data.x.rows(), 0.0);
    source.duals = Buffer::copy_of(duals)?;
    let ask = match kind {
        Kind::Census => reply::<Census>,
        Kind::Columns => reply::<Columns>,
        Kind::Targets => reply::<Targets>,
        Kind::Newton => reply::<NewtonPass>,
        Kind::Scores => reply::<Scores>,
    };
    let pass = &mut Pass { threads: envelope.threads, progress: &mut |_| Ok(()) };
    let sums = ask(message, &mut AllRows::Here(&mut source), sample, pass)?;
    duals.copy_from_slice(&source.duals);
    Ok(sums)
}

fn reply<Q: Question + DeserializeOwned>(
    mut message: &[u8],
    rows: &mut AllRows,
    sample: Option<usize>,
    pass: &mut Pass,
) -> Result<Vec<f64>> {
    Ok(rows.sum_over(sample, &decode::<Q>(&mut message)?, pass)?.flatten())
}

fn decode<T: DeserializeOwned>(message: &mut &[u8]) -> Result<T> {
    rmp_serde::from_read(message)
        .map_err(|error| Error::Data(format!("the message is not from this release of schuss: {error}")))
}
