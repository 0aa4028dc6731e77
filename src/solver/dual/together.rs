//! A single model steps on sparse rows eight at a time. No row's loads then wait for another's step, and the
//! formulas of the loss run on a whole vector.
//!
//! Each row's change `Δ` is chosen as if it were alone. Together they raise the dual objective by
//! `gain − own/2 − cross`, where `gain ≥ own = Σ Δ²·reach` is the slack that they close, and `cross = Σ Δ·e` for the
//! amount `e` by which the earlier ones have moved a row's score. Adding a row reads its weights anyway, and so gives
//! `e` for nothing. If little is left, the changes are cut to their best share, `gain / (own + 2·cross)`.

use super::step::{DualStep, lack};
use crate::data::{BLOCK_ROWS, Batch, Block, ByRow, Examples, Row, Rows};
use crate::error::Result;
use crate::kernel::{
    Buffer, Cursor, LANES, Lanes, Real, Simd, Vector, Walker, each_bit, inlined, prefetch, scalar, splat,
    vectorized,
};
use crate::problem::Pull;
use crate::solver::one_vs_all::Job;
use crate::solver::step::Panel;

/// Changes are cut if their best share is less than this. At a half, nothing would be left of the gain.
const LEAST_SHARE: f64 = 0.6;
/// A row with less than this share of its group's slack isn't worth adding.
const LEAST_SLACK: f64 = 0.005;

/// Takes a step on each of `rows` that has slack.
pub fn sweep(job: &mut Job<DualStep>, examples: Examples, rows: Rows) -> Result<()> {
    let (step, panel, pulls) = (job.step, &mut job.panels[0], &mut *job.pulls.values);
    let mut sweep = Sweep { step, panel, pulls, scaled: Buffer::default() };
    Batch::default().each(examples, rows, rows.len(), step.problem.statistics.centres(), |batch| {
        sweep.scaled.make_room(batch.block.stored())?;
        batch.upcoming().iter().for_each(|&row| prefetch(sweep.pulls, row as usize));
        let (targets, mut previous) = (batch.model_targets(sweep.panel.grid.first), [0.0; BLOCK_ROWS]);
        previous.iter_mut().zip(batch.block.ids()).for_each(|(pull, &row)| *pull = sweep.pulls[row as usize]);
        vectorized!(simd => for group in 0..batch.block.len().div_ceil(LANES) {
            sweep.step(simd, batch, group, [&targets, &previous]);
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
    fn step<S: Simd>(&mut self, simd: S, batch: &Batch, group: usize, [targets, previous]: [&ByRow; 2]) {
        let (block, first, zero) = (&batch.block, group * LANES, splat(simd, 0.0));
        let (ids, loss) = (&block.ids()[first..], &self.step.part.objective.loss);
        let (y, weight) = (zero.nth(targets, group), zero.nth(&batch.weights, group));
        let (scores, previous) = (self.score(block, first), zero.nth(previous, group));
        let (score, counts) = (zero.load(&scores), weight.differs(0.0));
        let at = loss.evaluate(y, score);
        self.panel.losses[0] += (weight * at.value).when(counts, 0.0).sum();
        let mut moving =
            if loss.is_smooth() { weight } else { lack(weight, at.derivative, previous) }.nonzero();
        if moving == 0 {
            return;
        }
        let slack_of = inlined(
            #[inline(always)]
            |pull: Vector<S>| {
                (weight * loss.slack(y, score, at, loss.dual(y, weight, pull))).when(counts, 0.0)
            },
        );
        let slack = slack_of(previous);
        self.panel.scalars.slack[0] += slack.sum();
        if !loss.is_smooth() {
            self.panel.planes.active.extend(each_bit(moving).map(|lane| ids[lane]));
        }
        let suspects = Vector::bits((-slack).lt(-self.panel.scalars.suspect_slack[0]));
        self.panel.planes.suspects.extend(each_bit(suspects).map(|lane| ids[lane]));
        moving &= !Vector::bits(slack.lt(slack.sum() * LEAST_SLACK));

        let mut reaches = [0.0; LANES];
        for lane in each_bit(moving) {
            reaches[lane] =
                self.step.metric.scale_row(simd, block.row_as(true, first + lane), &mut self.scaled);
        }
        let (reach, moves) = (zero.load(&reaches), zero.load(&reaches).differs(0.0));
        let pull = Pull { y, score, weight, reach: reach.when(moves, 1.0), previous, balance: 0.0 };
        let mut pull = loss.implicit_pull(pull, at).when(moves, previous);
        let change = pull - previous;

        let (own, mut cross) = ((change * reach * change).sum(), 0.0);
        for lane in each_bit(moving) {
            cross += change.lane(lane)
                * (self.add(block.row_as(true, first + lane), change.lane(lane)) - scores[lane]);
        }
        if own < LEAST_SHARE * (own + 2.0 * cross) {
            // Some losses overstate their slack twofold. Whatever rounding says, the mean of the steps is safe.
            let gain = own.max(0.5 * (slack - slack_of(pull)).sum());
            let share = f64::max(gain / (own + 2.0 * cross), f64::from(moving.count_ones()).recip());
            if share < LEAST_SHARE {
                for lane in each_bit(moving) {
                    self.add(block.row_as(true, first + lane), (share - 1.0) * change.lane(lane));
                }
                pull += change * (share - 1.0);
            }
        }
        each_bit(moving).for_each(
            #[inline(always)]
            |lane| self.pulls[ids[lane] as usize] = pull.lane(lane),
        );
    }

    /// The scores of a group, from its `first` row on.
    #[inline(always)]
    fn score(&self, block: &Block, first: usize) -> Lanes {
        let (weights, mut scores) = (&*self.panel.planes.unshrunk, [0.0; LANES]);
        for (score, position) in scores.iter_mut().zip(first..block.len()) {
            block.fetch_ahead(position);
            *score = block.dot(scalar(0.0), position, 1, weights) + self.panel.scalars.intercept[0];
        }
        scores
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
