//! Says when a check is worth its pass, from the stochastic solver's guess at each part's gap.

use crate::problem::{Goal, Problem, Standing};
use crate::solver::Progress;

/// The solver's own bound is given up on if, when its guess says done, it is this many times too large.
const HOPELESS_BOUND: f64 = 30.0;

pub struct Forecast<'a> {
    problem: &'a Problem,
    goal: Goal,
    epochs: usize,
    parts: Vec<Outlook>,
}

/// Gaps are multiples of the one that is wanted.
#[derive(Clone)]
struct Outlook {
    /// Stays so until a check says otherwise.
    is_due: bool,
    last_guess: f64,
    /// What was expected at the last epoch, and how far off that was at the last check.
    expected: f64,
    correction: f64,
    /// The epoch at which it is due whatever the guess, since that may have gone wrong.
    deadline: usize,
}

impl<'a> Forecast<'a> {
    pub fn new(problem: &'a Problem, goal: Goal) -> Self {
        let outlook =
            Outlook { is_due: false, last_guess: 0.0, expected: 0.0, correction: 1.0, deadline: usize::MAX };
        Self { problem, goal, epochs: 0, parts: vec![outlook; problem.parts.len()] }
    }

    /// Whether every part looks done; straight after a check, whether every part is.
    pub fn is_due(&self) -> bool {
        self.parts.iter().all(|outlook| outlook.is_due)
    }

    pub fn due_models(&self) -> Vec<bool> {
        let parts = self.problem.parts.iter().zip(&self.parts);
        parts.flat_map(|(part, outlook)| part.models.clone().map(|_| outlook.is_due)).collect()
    }

    /// Takes each part's progress in an epoch.
    pub fn update(&mut self, progress: &[Progress]) {
        self.epochs += 1;
        let parts = self.parts.iter_mut().zip(&self.problem.parts).zip(progress);
        for ((outlook, part), now) in parts.filter(|_| self.goal.tol > 0.0) {
            let value = now.loss + now.penalty;
            let size = if self.problem.is_one_class() { part.baseline.value } else { value };
            let guess = now.guess / self.goal.wanted(part, Standing { value, size, gap: 0.0 });
            // A guess is made during an epoch, and so lags about half of one behind.
            let fall = guess / std::mem::replace(&mut outlook.last_guess, guess);
            outlook.expected = guess * fall.min(1.0).sqrt();
            outlook.is_due |= outlook.expected * outlook.correction <= 1.0 || self.epochs >= outlook.deadline;
        }
    }

    /// Takes what a check has found.
    pub fn correct(&mut self, standings: &[Standing]) {
        for ((outlook, part), &standing) in self.parts.iter_mut().zip(&self.problem.parts).zip(standings) {
            let measured = standing.gap / self.goal.wanted(part, standing);
            outlook.is_due = measured <= 1.0;
            (outlook.correction, outlook.deadline) = (measured / outlook.expected, 2 * self.epochs);
        }
    }

    /// Whether the solver's own dual variables are far from showing that some part is done.
    pub fn is_hopeless(&self, progress: &[Progress], standings: &[Standing]) -> bool {
        self.problem.parts.iter().zip(progress).zip(standings).any(|((part, now), &standing)| {
            !self.goal.is_met(part, standing)
                && now.dual_residual > HOPELESS_BOUND * self.goal.wanted(part, standing)
        })
    }
}
