//! Says when a check is worth its pass, from the stochastic solver's guess at each part's gap.

use super::plan::Plan;
use crate::problem::{Goal, Problem, Standing};
use crate::solver::{Aim, Need, Progress};

/// How far above its trend a gap may be after one epoch.
const BURST: f64 = 10.0;

pub struct Forecast<'a> {
    problem: &'a Problem,
    goal: Goal,
    hopeless_bound: f64,
    epochs: usize,
    parts: Vec<Outlook>,
}

/// Gaps are multiples of the one that is wanted.
#[derive(Clone)]
struct Outlook {
    /// It never goes back, unless a check says so.
    need: Need,
    /// The gap that is wanted, as far as is known.
    wanted: f64,
    /// As the solver made it.
    last_guess: f64,
    /// What was expected at the last epoch, and the gap over the guess at the last check.
    expected: f64,
    correction: Option<f64>,
    /// The weights' part of the gap, which needs no check; 0 if it is hopeless.
    known: f64,
    /// The epoch at which it is due whatever the guess, since that may have gone wrong.
    deadline: usize,
}

impl<'a> Forecast<'a> {
    pub fn new(problem: &'a Problem, &Plan { goal, hopeless_bound, .. }: &Plan) -> Self {
        let outlook = Outlook {
            need: Need::Steps,
            wanted: 0.0,
            last_guess: 0.0,
            expected: 0.0,
            correction: None,
            known: 0.0,
            deadline: usize::MAX,
        };
        Self { problem, goal, hopeless_bound, epochs: 0, parts: vec![outlook; problem.parts.len()] }
    }

    /// Whether every part looks done; straight after a check, whether every part is.
    pub fn is_due(&self) -> bool {
        self.parts.iter().all(|outlook| outlook.need == Need::Rest)
    }

    /// Whether every part may be done by this many `epochs`. Gaps fall about as their square, but in bursts.
    pub fn is_due_by(&self, epochs: usize) -> bool {
        let fall = BURST * (epochs as f64 / self.epochs as f64).powi(2);
        self.parts.iter().all(|outlook| outlook.expected.max(outlook.known) <= fall)
    }

    pub fn aims(&self) -> Vec<Aim> {
        let parts = self.problem.parts.iter().zip(&self.parts);
        parts
            .flat_map(|(part, outlook)| {
                part.models.clone().map(|_| Aim { need: outlook.need, wanted: outlook.wanted })
            })
            .collect()
    }

    /// Takes each part's progress in an epoch.
    pub fn update(&mut self, progress: &[Progress]) {
        self.epochs += 1;
        let parts = self.parts.iter_mut().zip(&self.problem.parts).zip(progress);
        for ((outlook, part), now) in parts.filter(|_| self.goal.tol > 0.0) {
            let value = now.loss + now.penalty;
            // With a free offset, the optimum of one-class is `ν‖w‖²/2` below the baseline.
            let size = match self.problem.is_one_class() {
                true => part.baseline.value - value * f64::from(self.problem.has_offset()),
                false => value,
            };
            let wanted = self.goal.wanted(part, Standing { value, size, gap: 0.0 });
            outlook.wanted = wanted;
            let (guess, bound) = (now.guess / wanted, now.dual_residual / wanted);
            // A guess is made during an epoch, and so lags about half of one behind, unless a check has shown how far.
            let fall = now.guess / std::mem::replace(&mut outlook.last_guess, now.guess);
            outlook.expected = guess * outlook.correction.unwrap_or(fall.min(1.0).sqrt());
            outlook.known = if bound <= self.hopeless_bound { bound } else { 0.0 };
            if outlook.expected.max(outlook.known) <= 1.0 || self.epochs >= outlook.deadline {
                outlook.need = Need::Rest;
            } else if outlook.expected <= 1.0 && outlook.need == Need::Steps {
                outlook.need = Need::Bound;
            }
        }
    }

    /// Takes what a check has found.
    pub fn correct(&mut self, standings: &[Standing]) {
        for ((outlook, part), &standing) in self.parts.iter_mut().zip(&self.problem.parts).zip(standings) {
            let measured = standing.gap / self.goal.wanted(part, standing);
            outlook.deadline = 2 * self.epochs;
            (outlook.need, outlook.correction) = match () {
                () if measured <= 1.0 => (Need::Rest, None),
                () if outlook.known > 1.0 => (Need::Bound, None),
                () => (Need::Steps, Some(standing.gap / outlook.last_guess)),
            };
        }
    }

    /// Whether the solver's own dual variables are far from showing that some part is done.
    pub fn is_hopeless(&self, progress: &[Progress], standings: &[Standing]) -> bool {
        self.problem.parts.iter().zip(progress).zip(standings).any(|((part, now), &standing)| {
            !self.goal.is_met(part, standing)
                && now.dual_residual > self.hopeless_bound * self.goal.wanted(part, standing)
        })
    }
}
