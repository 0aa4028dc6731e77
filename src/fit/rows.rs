//! Who runs a pass: this process, on a source of rows, or shards that only exchange messages with it.

use serde::{Deserialize, Serialize};

use crate::data::{Chunk, Order, Outputs, Pass, Query, Source, add_up};
use crate::error::{Error, Result, require_length};
use crate::kernel::State;
use crate::params::{Setup, Solver};

/// A query that can be sent to shards.
pub trait Question: Query + Serialize {
    const KIND: Kind;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Kind {
    Census,
    Columns,
    Targets,
    Newton,
    Scores,
}

/// What a shard is told before each question.
#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub width: usize,
    pub outputs: Outputs,
    pub threads: usize,
    pub factors: Vec<f64>,
    pub duals: usize,
}

/// The way to the shards.
pub struct Link<'a> {
    envelope: Envelope,
    exchange: Exchange<'a>,
}

/// Sends a message to every shard, and returns the sum of their answers.
type Exchange<'a> = &'a mut dyn FnMut(Vec<u8>) -> Result<Vec<f64>>;

impl<'a> Link<'a> {
    pub fn new(&Setup { ref params, outputs, shape, .. }: &Setup, exchange: Exchange<'a>) -> Result<Self> {
        if !params.has_optimum_to_check() || params.solver != Solver::Sgd || params.early_stopping {
            return Err(not_by_sums());
        }
        let factors = params.weighing().fixed().to_vec();
        Ok(Self {
            envelope: Envelope { width: shape.width, outputs, threads: params.n_jobs, factors, duals: 0 },
            exchange,
        })
    }
}

fn not_by_sums() -> Error {
    let methods = "a textbook schedule, sag, saga, the perceptron or early_stopping";
    Error::conflict("shards", methods, "those take one row after another; use the defaults")
}

/// All the rows of a fit.
pub enum AllRows<'a> {
    Here(&'a mut dyn Source),
    Sharded(Link<'a>),
}

impl AllRows<'_> {
    pub fn sum<Q: Question>(&mut self, question: &Q, pass: &mut Pass) -> Result<Q::Sums> {
        self.sum_over(None, question, pass)
    }

    /// The sums over all rows, or over a `sample` of at most so many from each shard.
    pub fn sum_over<Q: Question>(
        &mut self,
        sample: Option<usize>,
        question: &Q,
        pass: &mut Pass,
    ) -> Result<Q::Sums> {
        let mut sums = question.zeros()?;
        match self {
            Self::Here(source) => {
                let add = &mut |chunk: Chunk| add_up(question, chunk.into(), &mut sums, pass);
                match sample {
                    Some(most) => source.sample(most, add)?,
                    None => source.pass(Order::AsGiven, add)?,
                }
            }
            Self::Sharded(Link { envelope, exchange }) => {
                let mut message = Vec::new();
                let unsent = |_| Error::conflict("shards", "a custom loss", "only numbers travel");
                rmp_serde::encode::write_named(&mut message, &(&envelope, Q::KIND, sample))
                    .map_err(unsent)?;
                rmp_serde::encode::write_named(&mut message, question).map_err(unsent)?;
                let answer = exchange(message)?;
                require_length("the sum of the answers", answer.len(), sums.count())?;
                sums.add_flat(&answer);
            }
        }
        Ok(sums)
    }

    /// The source, for what can't be done by sums.
    pub fn source(&mut self) -> Result<&mut dyn Source> {
        match self {
            Self::Here(source) => Ok(*source),
            Self::Sharded(_) => Err(not_by_sums()),
        }
    }

    pub fn weigh(&mut self, factors: &[f64]) {
        match self {
            Self::Here(source) => source.weigh(factors),
            Self::Sharded(link) => link.envelope.factors = factors.to_vec(),
        }
    }

    pub fn keep_duals(&mut self, count: usize) -> Result<()> {
        match self {
            Self::Here(source) => return source.keep_duals(count),
            Self::Sharded(link) => link.envelope.duals = count,
        }
        Ok(())
    }
}
