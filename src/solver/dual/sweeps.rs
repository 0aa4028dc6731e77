//! A bank's sweeps in an epoch: one over all rows, and under a kink some more over those that move.

use std::mem::take;

use super::step::DualStep;
use super::{screen, together};
use crate::data::{Chunk, Generator, Pass, Rows, Runs, shuffle};
use crate::error::Result;
use crate::kernel::LANES;
use crate::solver::Aim;
use crate::solver::one_vs_all::{Bank, Desk};

/// With a kink, most rows soon keep their pulls. The others are swept again, at most this often in an epoch.
const MOST_EXTRA_SWEEPS: usize = 8;
/// Those sweeps end once their slack is this share of the epoch's, since the rows left out then hold the rest.
const SETTLED_SLACK: f64 = 0.02;
/// Or once it is this share of the gap that is wanted.
const SHARE_OF_WANTED: f64 = 0.2;
/// Neighbouring rows stay close in a shuffle, up to this many values or a cache line of their pulls. Longer runs
/// would slow the steps down where the rows are sorted.
const RUN_VALUES: f64 = 1024.0;

/// Each model's mean slack in the first sweep of an epoch, and in its last.
pub struct Slacks {
    pub seen: Vec<f64>,
    pub last: Vec<f64>,
}

/// How a bank goes through rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Walk {
    /// By the loop that all solvers share.
    OneByOne,
    /// See [`screen`].
    Screened,
    /// See [`together`].
    Together,
}

/// Whether the `active` rows are few enough of all `rows` for sweeps of their own.
pub fn is_worth_sweeping(active: &[u32], rows: Rows) -> bool {
    (1..=rows.len() / 2).contains(&active.len())
}

impl DualStep<'_> {
    pub fn walk(&self) -> Walk {
        match () {
            () if !self.is_single || self.metric.has_dead_zone => Walk::OneByOne,
            () if !self.problem.statistics.is_dense() => Walk::Together,
            () if self.part.objective.loss.is_smooth() => Walk::OneByOne,
            () => Walk::Screened,
        }
    }

    /// Whether the banks do best to share each visit to a row: it then costs more than their weights do.
    pub fn shares_visits(&self) -> bool {
        self.problem.statistics.is_dense() && self.walk() == Walk::OneByOne
    }

    /// The rows that may stay close in a shuffle. That pays only where most of them are merely scored.
    pub fn runs(&self) -> Runs {
        let length = ((RUN_VALUES / self.problem.statistics.row_length()) as usize).clamp(1, LANES);
        match self.walk() {
            Walk::Screened => Runs { length, abreast: 1 },
            Walk::Together if !self.part.objective.loss.is_smooth() => Runs { length, abreast: LANES },
            _ => Runs::NONE,
        }
    }
}

impl Bank<DualStep<'_>> {
    /// Takes it through a chunk that has only its own dual variables. The rows may be `new` to it.
    pub fn sweep(
        &mut self,
        Chunk { examples, rows, duals }: Chunk,
        new: bool,
        pass: &mut Pass,
    ) -> Result<()> {
        let (work, mut desk) = (self.work_per_row(&examples.data.x), Desk::default());
        let mut job = self.job(duals);
        pass.in_slices(rows.len(), work, |start, length, _| {
            let rows = rows.skip(start).take(length);
            match job.step.walk() {
                Walk::OneByOne => job.sweep(&mut desk, examples, rows, job.step.problem.statistics.centres()),
                Walk::Screened => screen::sweep(&mut job, examples, rows, new),
                Walk::Together => together::sweep(&mut job, examples, rows),
            }
        })
    }

    /// Each model's mean slack, since it was last taken.
    pub fn take_slacks(&mut self) -> Vec<f64> {
        let sums = self
            .panels
            .iter_mut()
            .flat_map(|panel| take(&mut panel.scalars.slack).into_iter().take(panel.grid.models));
        sums.map(|sum| sum / self.step.problem.rows()).collect()
    }

    /// After a sweep over all rows, sweeps again over those that are active, for about as long.
    pub fn sweep_again(
        &mut self,
        Chunk { examples, rows, duals }: Chunk,
        mut generator: Option<Generator>,
        pass: &mut Pass,
    ) -> Result<()> {
        let (seen, losses, mut list) =
            (self.take_slacks(), self.panels[0].losses, take(&mut self.panels[0].planes.active));
        let (mut budget, mut last) = (rows.len(), seen.clone());
        for sweep in 0..MOST_EXTRA_SWEEPS {
            let is_settled = |((last, seen), aim): ((&f64, &f64), &Aim)| {
                *last <= f64::max(SETTLED_SLACK * seen, SHARE_OF_WANTED * aim.wanted)
            };
            let are_settled = last.iter().zip(&seen).zip(&self.step.aims).all(is_settled);
            if are_settled || !is_worth_sweeping(&list, rows) || list.len() > budget {
                break;
            }
            budget -= list.len();
            generator.iter_mut().for_each(|generator| shuffle(generator, &mut list));
            self.move_centres();
            self.sweep(Chunk { examples, rows: Rows::Listed(&list), duals }, false, pass)?;
            // A single model's first list went by long steps. A panel keeps its list: the centres of all its models
            // move at each sweep, and one whose rows were left out would run away.
            let active = take(&mut self.panels[0].planes.active);
            if self.step.walk() == Walk::Together || self.step.walk() == Walk::Screened && sweep == 0 {
                list = active;
            }
            last = self.take_slacks();
            last.iter_mut().zip(&seen).for_each(|(last, seen)| *last = last.max(SETTLED_SLACK * seen));
        }
        (self.panels[0].losses, self.step.slacks) = (losses, Some(Slacks { seen, last }));
        Ok(())
    }
}
