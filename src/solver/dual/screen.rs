//! Under a loss with a kink, most rows are well to one side of it, and a step would leave their pulls as they are.
//!
//! So a single model first only scores its dense rows, a block at a time and without copying them, and the few that have
//! slack then take their steps. Which rows step has no bearing on the optimum, so it does no harm that the scores
//! are those from before the block.

use super::step::{DualStep, lack};
use super::sweeps::Walk;
use crate::data::{BLOCK_ROWS, Batch, ByRow, Examples, Rows};
use crate::error::Result;
use crate::kernel::{LANES, Real, each_bit, prefetch, splat, vectorized};
use crate::problem::Loss;
use crate::solver::implicit::FLOOR;
use crate::solver::newton::dot;
use crate::solver::one_vs_all::{Desk, Job};

/// A row is near a kink within this share of the distance at which rows have been moving.
const NEARNESS: f64 = 0.6;

impl DualStep<'_> {
    /// The pull that a row of unit weight starts with. Most rows under a quantile end with this one, and so need no
    /// step at all. Where the columns are centred, giving it to every row hardly changes the weights.
    pub fn opening_pull(&self) -> f64 {
        match self.part.objective.loss {
            Loss::Quantile { quantile } if self.problem.fit_intercept && self.walk() == Walk::Screened => {
                quantile - quantile.round()
            }
            _ => 0.0,
        }
    }
}

/// Takes a step on each of `rows` that has slack. If they are `new`, they first get their opening pulls.
pub fn sweep(job: &mut Job<DualStep>, examples: Examples, mut rows: Rows, new: bool) -> Result<()> {
    let (step, model) = (job.step, job.panels[0].grid.first);
    let (centres, opening) = (step.problem.statistics.centres(), if new { step.opening_pull() } else { 0.0 });
    let (mut batch, mut desk, mut chosen) = (Batch::default(), Desk::default(), Vec::new());
    let (mut screen, mut of_centres) = (Screen::new(&step.part.objective.loss), None);
    while !rows.is_empty() {
        let (panel, all_pulls) = (&mut job.panels[0], &mut *job.pulls.values);
        let weights = &*panel.planes.unshrunk;
        examples.data.x.multiply(rows, weights, &mut batch.block, &mut screen.products)?;
        batch.describe(examples, rows);
        let ids = batch.block.ids();
        batch.upcoming().iter().for_each(|&row| prefetch(all_pulls, row as usize));
        if opening != 0.0 {
            ids.iter()
                .zip(batch.weights)
                .for_each(|(&row, weight)| all_pulls[row as usize] = opening * weight);
            let weight = dot(&batch.weights, &[1.0; BLOCK_ROWS]);
            panel.scalars.intercept[0] += opening * weight * step.metric.intercept_rate;
        }
        screen.pulls.iter_mut().zip(ids).for_each(|(pull, &row)| *pull = all_pulls[row as usize]);
        let intercept =
            panel.scalars.intercept[0] - *of_centres.get_or_insert_with(|| centres.times(weights));

        let Verdict { moving, near, resting_loss } = screen.judge(&batch, model, intercept);
        panel.losses[0] += resting_loss;
        panel.planes.active.extend(each_bit(near & !moving).map_while(|position| ids.get(position)));
        if moving != 0 {
            chosen.clear();
            chosen.extend(each_bit(moving).map(|position| ids[position]));
            let slack = panel.scalars.slack[0];
            job.sweep(&mut desk, examples, Rows::Listed(&chosen), centres)?;
            (screen.slack, of_centres) = (screen.slack + job.panels[0].scalars.slack[0] - slack, None);
        }
        rows = rows.skip(ids.len());
    }
    Ok(())
}

struct Screen<'a> {
    loss: &'a Loss,
    /// For each row of the block.
    products: ByRow,
    pulls: ByRow,
    /// The sums of the rows' slacks, and of the pulls that they lack. Their ratio is how far a row that moves
    /// typically is from the kink.
    slack: f64,
    lack: f64,
}

struct Verdict {
    /// A bit for each row whose pull isn't the one that its score calls for, and for each that is near a kink.
    moving: u32,
    near: u32,
    resting_loss: f64,
}

impl<'a> Screen<'a> {
    fn new(loss: &'a Loss) -> Self {
        Self { loss, products: [0.0; BLOCK_ROWS], pulls: [0.0; BLOCK_ROWS], slack: 0.0, lack: FLOOR }
    }

    fn judge(&mut self, batch: &Batch, model: usize, intercept: f64) -> Verdict {
        let (targets, loss, band) =
            (batch.model_targets(model), self.loss, NEARNESS * self.slack / self.lack);
        vectorized!(simd => {
            let zero = splat(simd, 0.0);
            let ([mut moving, mut near], [mut resting_loss, mut lacks]) = ([0; 2], [zero; 2]);
            for vector in 0..batch.block.len().div_ceil(LANES) {
                let [y, product, pull, weight] = [&targets, &self.products, &self.pulls, &batch.weights].map(#[inline(always)] |row| zero.nth(row, vector));
                let score = product + intercept;
                let at = loss.evaluate(y, score);
                let missing = lack(weight, at.derivative, pull);
                let bend = loss.evaluate(y, score + band).derivative - loss.evaluate(y, score - band).derivative;
                moving |= u32::from(missing.nonzero()) << (vector * LANES);
                near |= u32::from(bend.nonzero()) << (vector * LANES);
                resting_loss = resting_loss.when(missing.differs(0.0), weight.mul_add(at.value, resting_loss));
                lacks += missing;
            }
            self.lack += lacks.sum();
            Verdict { moving, near, resting_loss: resting_loss.sum() }
        })
    }
}
