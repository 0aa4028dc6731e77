//! Training on shards of the rows that never meet: only weights, and sums over rows, pass between them.
//!
//! The usual driver runs on a thread of its own. Whenever it needs a pass over the rows, it hands out a message
//! and waits for the sum of the answers. So the result is that of one machine, however the rows are split.

use std::sync::mpsc::{Receiver, Sender, channel};

use super::{FitOptions, Learner};
use crate::data::{Dataset, Outputs};
use crate::error::{Error, Result};
use crate::fit::{self, AllRows, Link};
use crate::params::{Params, Setup};

/// The coordinator of a distributed fit. Until it [is done](Self::is_done), send its [`message`](Self::message)
/// to every shard, add up what they [`answer`](Self::answer), and [`absorb`](Self::absorb) the sum.
///
/// ```
/// use ndarray::array;
/// use schuss::{Consensus, Dataset, Outputs, Params, Prediction, Targets};
///
/// let (low, high) = (array![[1.0], [2.0]], array![[8.0], [9.0]]);
/// let shards = [
///     Dataset::new(&low, Targets::Classes { labels: &[0, 0], count: 2 }, None)?,
///     Dataset::new(&high, Targets::Classes { labels: &[1, 1], count: 2 }, None)?,
/// ];
/// let mut memories = [Vec::new(), Vec::new()];
/// let mut consensus = Consensus::new(&Params::classifier(), 1, Outputs::Classes(2), false)?;
/// while !consensus.is_done() {
///     let message = consensus.message()?;
///     let first = Consensus::answer(&message, 0, &shards[0], &mut memories[0])?;
///     let second = Consensus::answer(&message, 1, &shards[1], &mut memories[1])?;
///     consensus.absorb(&first.iter().zip(second).map(|(a, b)| a + b).collect::<Vec<_>>())?;
/// }
/// assert_eq!(consensus.finish()?.predict(&array![[3.0], [7.0]], Prediction::Value)?, array![[0.0], [1.0]]);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct Consensus {
    stage: Stage,
    stages: Receiver<Result<Stage>>,
    sums: Sender<Vec<f64>>,
}

enum Stage {
    Asking(Vec<u8>),
    Done(Box<Learner>),
}

impl Consensus {
    /// Needs the default schedule and solver, and neither the perceptron nor `early_stopping`.
    pub fn new(params: &Params, columns: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        let setup = Setup::for_fit(params, columns, outputs, sparse)?;
        let ((stage_sender, stages), (sums, sum_receiver)) = (channel(), channel());
        let work = move || {
            // Once the consensus is dropped, neither channel works, and the fit ends.
            let exchange = &mut |message| {
                stage_sender.send(Ok(Stage::Asking(message))).map_err(|_| Error::Interrupted)?;
                sum_receiver.recv().map_err(|_| Error::Interrupted)
            };
            let fitted = Link::new(&setup, exchange).and_then(|link| {
                Learner::fit_rows(
                    setup,
                    &mut AllRows::Sharded(link),
                    None,
                    None,
                    FitOptions::default(),
                    &mut None,
                )
            });
            let _unheard_if_dropped = stage_sender.send(fitted.map(|learner| Stage::Done(Box::new(learner))));
        };
        std::thread::Builder::new()
            .spawn(work)
            .map_err(|error| Error::Data(format!("cannot start a thread: {error}")))?;
        Ok(Self { stage: stages.recv().map_err(|_| has_ended())??, stages, sums })
    }

    /// Whether the stopping rule has fired, or `max_iter` passes have run.
    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done(_))
    }

    /// What every shard needs for its next answer.
    pub fn message(&self) -> Result<Vec<u8>> {
        if let Stage::Asking(message) = &self.stage { Ok(message.clone()) } else { Err(has_ended()) }
    }

    /// One shard's answer, which doesn't depend on the shard's number. `memory` starts empty and stays with the
    /// shard: for some losses it gets a number for each row and model.
    pub fn answer(message: &[u8], _shard: u64, data: &Dataset, memory: &mut Vec<f64>) -> Result<Vec<f64>> {
        fit::answer(message, data, memory)
    }

    /// Takes in the sum of the shards' answers.
    pub fn absorb(&mut self, sum: &[f64]) -> Result<()> {
        self.sums.send(sum.to_vec()).map_err(|_| has_ended())?;
        self.stage = self.stages.recv().map_err(|_| has_ended())??;
        Ok(())
    }

    /// The trained model, which can go on with `partial_fit`.
    pub fn finish(self) -> Result<Learner> {
        match self.stage {
            Stage::Done(learner) => Ok(*learner),
            Stage::Asking(_) => {
                Err(Error::Data("the consensus isn't done: lower max_iter to end it sooner".to_owned()))
            }
        }
    }
}

fn has_ended() -> Error {
    Error::Data("the consensus has ended".to_owned())
}
