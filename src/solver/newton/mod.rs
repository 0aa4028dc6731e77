//! Newton's method on all the rows, with a duality gap to say when it is done.
//!
//! Each iteration *expands* the objective to a quadratic, *solves* that, and *probes* the step. The solve is
//! direct for up to a few thousand columns, and otherwise by conjugate gradients, with a pass for each product.
//!
//! The probe is also the check. Let `g + h·q` be each row's slope after the step, as the quadratic predicts it.
//! Those slopes balance the penalty, since that is what the step solved for. So if each is one that its loss can
//! have, they are a feasible point of the dual problem, and their slack is a duality gap: a bound, however the
//! columns are scaled or correlated. A row whose curvature misleads the step falls out of range, and shows it.
//!
//! Every pass is a sum over the rows, so they may be in memory, on disk or on other machines. [`Newton`] only
//! says which sums it needs next.

mod conjugate;
mod descent;
mod frame;
mod gram;
mod narrow;
mod pass;
mod quadratic;
mod rows;
mod term;
mod worker;
mod working_set;

use descent::Descent;
pub(crate) use frame::Extent;
use frame::Frame;
pub(super) use gram::{Waiting, symmetric};
pub(crate) use pass::NewtonPass;
use pass::Sums;
pub(super) use quadratic::{Block, dot};
pub(super) use term::Term;

use crate::error::Result;
use crate::kernel::Shape;
use crate::model::Weights;
use crate::problem::{Goal, Problem, Standing};

/// Where the search begins.
#[derive(Clone, Copy, Default)]
pub struct Beginning<'a> {
    /// `None` for the baseline.
    pub weights: Option<&'a Weights>,
    /// For each part, if the weights have been measured.
    pub standings: &'a [Standing],
    /// The first of the source's dual variables to use, and whether they hold pulls that suit the weights.
    pub first_dual: usize,
    pub has_pulls: bool,
}

pub struct Newton<'a> {
    frame: Frame,
    /// One for each part of the problem. They share passes, but each goes at its own pace.
    descents: Vec<Descent<'a>>,
}

impl<'a> Newton<'a> {
    pub fn new(problem: &'a Problem, goal: Goal, beginning: Beginning) -> Self {
        let frame = Frame::new(problem);
        let descents =
            (0..problem.parts.len()).map(|part| Descent::new(problem, part, &frame, goal, beginning));
        Self { descents: descents.collect(), frame }
    }

    pub fn is_done(&self) -> bool {
        self.descents.iter().all(Descent::is_done)
    }

    /// The sums that it needs. Once it is done, those only measure the weights again.
    pub fn next_pass(&self) -> Result<NewtonPass> {
        let done = self.is_done();
        let asking = self.descents.iter().filter(|descent| done || !descent.is_done());
        Ok(NewtonPass {
            columns: self.frame.columns.clone(),
            requests: asking.map(Descent::request).collect::<Result<_>>()?,
        })
    }

    /// `tick` is called between two parts, and may interrupt.
    pub fn absorb(&mut self, sums: Vec<Sums>, tick: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let asking = self.descents.iter_mut().filter(|descent| !descent.is_done());
        asking.zip(sums).try_for_each(|(descent, sums)| {
            descent.absorb(&self.frame, sums);
            tick()
        })
    }

    /// Those of each part's best weights so far.
    pub fn standings(&self) -> Vec<Standing> {
        self.descents.iter().map(|descent| descent.standing).collect()
    }

    /// The mean length of the last steps, as a share of Newton's.
    pub fn step_size(&self) -> f64 {
        self.descents.iter().map(|descent| descent.step_size).sum::<f64>() / self.descents.len() as f64
    }

    pub fn weights(&self, shape: Shape) -> Result<Weights> {
        let mut weights = Weights::zeros(shape)?;
        self.descents
            .iter()
            .for_each(|descent| self.frame.export(&descent.best, descent.part.models.clone(), &mut weights));
        Ok(weights)
    }
}
