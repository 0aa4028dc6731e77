//! The solvers. Each states its mathematics at the top of its file, and owns its state in named fields.
//!
//! The stochastic ones, except a stream's default, share the loop over rows in [`epoch`], and the panels and threads of [`one_vs_all`].
//! The two functions at the end of this file are the only list of them.

mod adagrad;
mod average;
mod dual;
mod epoch;
mod explicit;
mod ftrl;
mod implicit;
pub(crate) mod newton;
mod one_vs_all;
mod patience;
mod saga;
mod scale_free;
mod softmax;
mod step;
mod textbook;

use std::iter::Sum;

use explicit::Explicit;
pub(crate) use patience::Patience;

use crate::data::{Chunk, Examples, Generator, Order, Pass, Rows, Runs, Source, Statistics, is_tame};
use crate::error::Result;
use crate::kernel::{Shape, Span, State};
use crate::model::Weights;
use crate::params::{Schedule, Setup, Solver as Gradient};
use crate::problem::{Problem, Scales};

/// A method that trains by epochs of stochastic steps.
pub trait Solver {
    fn epoch(&mut self, rows: &mut Epoch) -> Result<Report>;

    /// Gives each model its aim for the next epoch.
    fn steer(&mut self, _aims: &[Aim]) {}

    /// Writes the weights that it would return now: all, or the intercepts and those of `only` these columns.
    fn export(&self, only: Option<Span>, target: &mut Weights);

    fn weights(&self, shape: Shape) -> Result<Weights> {
        let mut weights = Weights::zeros(shape)?;
        self.export(None, &mut weights);
        Ok(weights)
    }
}

#[derive(Clone, Copy)]
pub struct Aim {
    pub need: Need,
    /// The gap that it may stop at, as far as is known.
    pub wanted: f64,
}

/// What a model of a checked fit needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Steps,
    /// Its weights look done, but its dual variables can't show that yet.
    Bound,
    Rest,
}

/// A solver that can learn from a stream. Its [`State`] is what a file keeps, and what a failed batch undoes.
pub trait Online: Solver + State + Send + Sync {
    /// What the model file calls it.
    fn name(&self) -> &'static str;

    /// Takes one step on each of `rows`, at a cost that follows them.
    fn learn(&mut self, examples: Examples, rows: Rows, pass: &mut Pass) -> Result<()>;

    /// The columns that the next `rows` steps may change besides those that the rows store; `None` for any.
    fn other_columns(&self, rows: usize) -> Option<[&[u32]; 2]>;

    /// Goes on under a `new` setup, if its state means the same there.
    fn retune(&mut self, old: &Setup, new: &Setup) -> bool;

    /// Says that a model needs no more steps.
    fn stop(&mut self, _model: usize) {}

    /// Lowers a model's step size instead of stopping, if the schedule does that and still can.
    fn slow_down(&mut self, _model: usize) -> bool {
        false
    }

    /// Lets a stream go on where a fit of this many steps has stopped.
    fn reopen(&mut self, steps: u64);

    /// Derives what it keeps beside its state, once that has been written from outside.
    fn rebuild(&mut self) {}

    fn statistics(&self) -> Option<&Statistics> {
        None
    }

    /// The weighted sum of the losses that rows had just before they were learned from, and their weight.
    fn progressive(&self) -> (f64, f64) {
        (0.0, 0.0)
    }

    fn scales(&self) -> Scales {
        Scales::default()
    }
}

/// The rows of one epoch.
pub struct Epoch<'a, 'b> {
    pub source: &'a mut dyn Source,
    pub generator: &'a mut Generator,
    pub shuffle: bool,
    pub pass: &'a mut Pass<'b>,
}

impl Epoch<'_, '_> {
    /// Visits every row once.
    fn each_chunk(&mut self, visit: impl FnMut(Chunk, &mut Pass) -> Result<()>) -> Result<()> {
        self.each_chunk_in_runs(Runs::NONE, visit)
    }

    /// The same, where neighbours may stay together in `runs`.
    fn each_chunk_in_runs(
        &mut self,
        runs: Runs,
        mut visit: impl FnMut(Chunk, &mut Pass) -> Result<()>,
    ) -> Result<()> {
        let order = match runs.length {
            _ if !self.shuffle => Order::AsGiven,
            1 => Order::Shuffled(self.generator),
            _ => Order::InRuns(self.generator, runs),
        };
        self.source.pass(order, &mut |chunk| visit(chunk, self.pass))
    }
}

/// How an epoch went.
pub struct Report {
    pub models: Vec<Progress>,
    pub step_size: f64,
}

#[derive(Clone, Copy)]
pub struct Progress {
    /// The mean loss seen during the epoch, and the penalty at its end.
    pub loss: f64,
    pub penalty: f64,
    /// A guess at the distance to the optimum, which says when a check is worth making.
    pub guess: f64,
    /// The weights' part of the duality gap, if the solver keeps dual variables that give one.
    pub dual_residual: f64,
}

impl Progress {
    fn new(loss: f64, penalty: f64) -> Self {
        Self { loss, penalty, guess: f64::INFINITY, dual_residual: f64::INFINITY }
    }
}

impl Sum for Progress {
    fn sum<I: Iterator<Item = Self>>(models: I) -> Self {
        models.fold(Self { loss: 0.0, penalty: 0.0, guess: 0.0, dual_residual: 0.0 }, |a, b| Self {
            loss: a.loss + b.loss,
            penalty: a.penalty + b.penalty,
            guess: a.guess + b.guess,
            dual_residual: a.dual_residual + b.dual_residual,
        })
    }
}

/// What a new [`Online`] solver goes on from.
#[derive(Clone, Copy, Default)]
pub struct Start<'a> {
    pub weights: Option<&'a Weights>,
    /// Whether they come from training on the rows of `statistics`.
    pub trained: bool,
    pub steps: u64,
    /// As [`Online::progressive`].
    pub progressive: (f64, f64),
    /// Whether only stochastic steps may change the weights.
    pub steps_only: bool,
    pub statistics: Option<&'a Statistics>,
    pub target_scales: &'a [f64],
    /// The rows that it is about to see. `None` if its state will be read from a file.
    pub first_rows: Option<(Examples<'a>, Rows<'a>)>,
}

impl Start<'_> {
    /// Whether its numbers are as moderate as those that tame rows give.
    pub fn is_tame(&self) -> bool {
        let of_weights = |weights: &Weights| {
            weights.panels.iter().all(|panel| panel.values.iter().chain(&panel.intercepts).all(is_tame))
        };
        let of_columns = |all: &Statistics| {
            let size = |column| all.mean(column).abs() + all.variance(column).sqrt();
            all.span().columns().map(size).chain([all.mean_weight()]).all(|value| is_tame(&value))
        };
        self.weights.is_none_or(of_weights)
            && self.statistics.is_none_or(of_columns)
            && self.target_scales.iter().all(is_tame)
    }
}

/// The solver for a stream, and for a fit that has no optimum to check.
pub fn online(setup: &Setup, start: Start) -> Result<Box<dyn Online>> {
    Ok(match setup.params.schedule() {
        Schedule::ScaleFree => Box::new(scale_free::ScaleFree::new(setup, start)?),
        Schedule::Adagrad => Box::new(Explicit::<adagrad::AdaGrad>::new(setup, start)?),
        Schedule::Ftrl => Box::new(Explicit::<ftrl::Ftrl>::new(setup, start)?),
        _ => Box::new(Explicit::<textbook::Textbook>::new(setup, start)?),
    })
}

/// The stochastic solver for a checked fit. It needs a dual variable for each row and model.
pub fn checked<'a>(
    setup: &Setup,
    problem: &'a Problem,
    start: Option<&Weights>,
) -> Result<Box<dyn Solver + 'a>> {
    Ok(match setup.params.solver {
        Gradient::Sgd => Box::new(dual::DualAscent::new(setup, problem, start)?),
        kind => Box::new(saga::Saga::new(setup.shape, problem, start, kind == Gradient::Saga)?),
    })
}
