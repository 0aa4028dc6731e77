//! Rows that are nearly the same but for their targets are *rivals*: each one's step undoes the other's.
//!
//! Their pulls have far to go, and among many columns they get only a little way in an epoch, so that a few rows
//! would keep most of the slack for hundreds of epochs. Going over just those rows again costs next to nothing.

use std::mem::{replace, take};

use super::step::DualStep;
use super::sweeps::is_worth_sweeping;
use crate::data::{Chunk, Pass, Rows};
use crate::error::Result;
use crate::kernel::LANES;
use crate::solver::one_vs_all::Bank;

/// A row is suspect if its slack is this many times the last epoch's mean, and the gap that is wanted.
const SUSPECT_SLACK: f64 = 10.0;
/// Rivals take turns at having slack, so a suspect is let go only after this many sweeps without.
const SWEEPS_PER_ROUND: usize = 4;
/// The share of the rows that may be settled if sweeps over the active ones follow. Those move the proximal centres
/// several times, and would magnify the pulls of more into a swing that never dies down.
const MOST_BEFORE_SWEEPS: f64 = 0.01;

impl Bank<DualStep<'_>> {
    /// Takes each model's mean slack in an epoch.
    pub fn set_suspect_slacks(&mut self, slacks: &[f64]) {
        let mut usual = slacks.iter().zip(&self.step.aims).map(|(slack, aim)| slack.max(aim.wanted));
        for panel in &mut self.panels {
            let limits = &mut panel.scalars.suspect_slack[..panel.grid.models];
            limits.iter_mut().zip(&mut usual).for_each(|(limit, usual)| *limit = SUSPECT_SLACK * usual);
        }
    }

    /// The rows that have had so much slack since they were last taken.
    pub fn take_suspects(&mut self) -> Vec<u32> {
        self.panels.iter_mut().flat_map(|panel| take(&mut panel.planes.suspects)).collect()
    }

    /// After a sweep over all rows, goes over its suspects and those of the one before, for up to a quarter as long.
    /// The proximal centres stay, and so does what that sweep has counted.
    pub fn settle_rivals(&mut self, Chunk { examples, rows, duals }: Chunk, pass: &mut Pass) -> Result<()> {
        let mut list = self.take_suspects();
        let earlier = replace(&mut self.step.last_suspects, list.clone());
        let are_too_many = list.len() as f64 > MOST_BEFORE_SWEEPS * rows.len() as f64;
        if list.is_empty() || are_too_many && is_worth_sweeping(&self.panels[0].planes.active, rows) {
            return Ok(());
        }
        list.extend(earlier);
        let active = take(&mut self.panels[0].planes.active);
        let sums = Vec::from_iter(self.panels.iter().map(|panel| (panel.losses, panel.scalars.slack)));
        let mut budget = rows.len() / 4;
        while !list.is_empty() {
            list.sort_unstable();
            list.dedup();
            let sweeps = SWEEPS_PER_ROUND.min(budget / list.len().max(LANES));
            for _ in 0..sweeps {
                self.sweep(Chunk { examples, rows: Rows::Listed(&list), duals }, false, pass)?;
            }
            budget -= sweeps * list.len().max(LANES);
            list = self.take_suspects();
        }
        self.panels.iter_mut().zip(sums).for_each(|(panel, sums)| (panel.losses, panel.scalars.slack) = sums);
        self.panels[0].planes.active = active;
        Ok(())
    }
}
