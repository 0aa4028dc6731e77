//! A single model steps on sparse rows eight at a time. No row's loads then wait for another's step, and the
//! formulas of the loss run on a whole vector.
//!
//! Each row's change `Δ` is chosen as if it were alone, which raises the dual objective by at least `own/2`, where
//! `own = Σ Δ²·reach`. Rows that overlap take `cross = Σ Δ·e` from that, where `e` is how far the earlier ones
//! have moved a row's score. Adding a row reads its weights anyway, and so gives `e` for nothing. If little of the
//! gain is left, the changes are cut to the best share of them, `own / (own + 2·cross)`. So every step ascends.

use super::screen::picked;
use super::step::{DualStep, lack};
use crate::data::{BLOCK_ROWS, Batch, ByRow, Examples, Row, Rows};
use crate::error::Result;
use crate::kernel::{
    Buffer, Cursor, Kernel, LANES, Lanes, Real, Simd, Vector, prefetch, scalar, splat, vectorized,
};
use crate::problem::Pull;
use crate::solver::one_vs_all::Job;
use crate::solver::step::Panel;

/// The share of `own` that `cross` may be. At a half nothing would be gained.
const MOST_CROSS: f64 = 0.35;
/// A row with less than this share of its group's slack isn't worth adding.
const LEAST_SLACK: f64 = 0.005;

/// Takes a step on each of `rows` that has slack.
pub fn sweep(job: &mut Job<DualStep>, examples: Examples, rows: Rows) -> Result<()> {
    let (step, panel, pulls) = (job.step, &mut job.panels[0], &mut *job.pulls.values);
    let mut sweep = Sweep { step, panel, pulls, scaled: Buffer::default() };
    Batch::default().each(examples, rows, rows.len(), step.problem.statistics.centres(), |batch| {
        sweep.scaled.make_room(batch.block.stored())?;
        batch.upcoming().iter().for_each(|&row| prefetch(sweep.pulls, row as usize));
        let (targets, mut pulls) = (batch.model_targets(sweep.panel.grid.first), [0.0; BLOCK_ROWS]);
        pulls.iter_mut().zip(batch.block.ids()).for_each(|(pull, &row)| *pull = sweep.pulls[row as usize]);
        vectorized!(simd => for group in 0..batch.block.len().div_ceil(LANES) {
            sweep.step(simd, batch, group, [&targets, &pulls]);
        });
        Ok(())
    })
}

struct Sweep<'a, 'b> {
    step: &'a DualStep<'b>,
    panel: &'a mut Panel<DualStep<'b>>,
    pulls: &'a mut [f64],
    /// `D·x`, for the rows of the batch that move.
    scaled: Buffer,
}

impl Sweep<'_, '_> {
    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S, batch: &Batch, group: usize, [targets, pulls]: [&ByRow; 2]) {
        let (block, first, zero) = (&batch.block, group * LANES, splat(simd, 0.0));
        let (ids, loss) =
            (&block.ids()[first..block.len().min(first + LANES)], &self.step.part.objective.loss);
        let (mut scores, mut reaches) = ([0.0; LANES], [1.0; LANES]);
        for (score, position) in scores.iter_mut().zip(first..block.len()) {
            block.fetch_ahead(position);
            let row = block.row_as(true, position);
            *score = scalar(0.0).dot(row.span, 1, row.values, &self.panel.planes.unshrunk)
                + self.panel.scalars.intercept[0];
        }

        let (y, previous, weight) =
            (zero.nth(targets, group), zero.nth(pulls, group), zero.nth(&batch.weights, group));
        let (score, counts) = (zero.load(&scores), weight.differs(0.0));
        let at = loss.evaluate(y, score);
        self.panel.losses[0] += (weight * at.value).when(counts, 0.0).sum();
        let mut moving =
            if loss.is_smooth() { weight } else { lack(weight, at.derivative, previous) }.nonzero();
        if moving == 0 {
            return;
        }
        let slack = (weight * loss.slack(y, score, at, loss.dual(y, weight, previous))).when(counts, 0.0);
        self.panel.scalars.slack[0] += slack.sum();
        if !loss.is_smooth() {
            self.panel.planes.active.extend(picked(ids, moving.into()));
        }
        moving &= !Vector::bits(slack.lt(slack.sum() * LEAST_SLACK));

        for lane in lanes(moving) {
            reaches[lane] =
                self.step.metric.scale_row(simd, block.row_as(true, first + lane), &mut self.scaled);
        }
        let pull = Pull { y, score, weight, reach: zero.load(&reaches), previous, balance: 0.0 };
        let mut wanted: Lanes = [0.0; LANES];
        loss.implicit_pull(pull, at).store(&mut wanted);
        let change = |lane: usize| wanted[lane] - pulls[first + lane];

        let (mut own, mut cross) = (0.0, 0.0);
        for lane in lanes(moving) {
            let moved = self.add(block.row_as(true, first + lane), change(lane)) - scores[lane];
            (own, cross) = (own + change(lane) * reaches[lane] * change(lane), cross + change(lane) * moved);
            self.pulls[ids[lane] as usize] = wanted[lane];
        }
        // The move of a single row is only rounding.
        if cross > MOST_CROSS * own && moving.count_ones() > 1 {
            let undone =
                f64::min(2.0 * cross / (own + 2.0 * cross), 1.0 - 1.0 / f64::from(moving.count_ones()));
            for lane in lanes(moving) {
                self.add(block.row_as(true, first + lane), -undone * change(lane));
                self.pulls[ids[lane] as usize] -= undone * change(lane);
            }
        }
    }

    /// Moves the model by a `change` in a row's pull. Returns the row's score from just before.
    #[inline(never)]
    fn add(&mut self, row: Row, change: f64) -> f64 {
        let (weights, scaled) = (&mut *self.panel.planes.unshrunk, row.part(&self.scaled));
        let product = scalar(0.0).sum(
            row.span,
            1,
            #[inline(always)]
            |at, sum| {
                let weight = at.cell(weights);
                at.set(weights, at.entry(scaled).mul_add(change, weight));
                at.entry(row.values).mul_add(weight, sum)
            },
        );
        let intercept = &mut self.panel.scalars.intercept[0];
        product + std::mem::replace(intercept, *intercept + change * self.step.metric.intercept_rate)
    }
}

/// The lanes whose `bits` are set.
#[inline(always)]
fn lanes(bits: u8) -> impl Iterator<Item = usize> {
    picked(&[0, 1, 2, 3, 4, 5, 6, 7], bits.into()).map(|lane| lane as usize)
}
