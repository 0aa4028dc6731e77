//! The loss of given weights on given rows, and the slack of the rows' dual variables.

use crate::data::{BLOCK_ROWS, Batch, Centres, Chunk, Pass};
use crate::error::Result;
use crate::kernel::{LANES, Real, splat, vectorized};
use crate::model::Weights;
use crate::problem::Loss;

/// One model's weighted sums.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub loss: f64,
    pub capped_loss: f64,
    pub slack: f64,
}

/// Adds a chunk to each model's `sums`, with the slack if the chunk has dual variables. `loss_of` gives a
/// model's loss and its cap. No `weights` stands for zeros.
pub fn add_losses<'a>(
    weights: Option<&Weights>,
    loss_of: impl Fn(usize) -> (&'a Loss, f64),
    Chunk { examples, rows, duals }: Chunk,
    sums: &mut [Losses],
    pass: &mut Pass,
) -> Result<()> {
    let (x, models) = (&examples.data.x, sums.len());
    let (mut batch, mut scores) = (Batch::default(), vec![0.0; rows.len().min(BLOCK_ROWS) * models + LANES]);
    batch.block.wants_tiles = true;
    pass.in_slices(rows.len(), models * x.work_per_row(), |start, length, _| {
        batch.each(examples, rows.skip(start), length, Centres::default(), |batch| {
            let block = &batch.block;
            let scores = match weights {
                Some(weights) => weights.score_block(block, &mut scores),
                None => &mut scores[..block.len() * models],
            };
            if matches!(loss_of(0).0, Loss::Softmax) {
                scores.chunks_exact_mut(models).for_each(into_log_shares);
            }
            for (model, sums) in sums.iter_mut().enumerate() {
                // Beyond the last row the first is repeated, without weight.
                let (mut own, mut pulls) = ([scores[model]; BLOCK_ROWS], [0.0; BLOCK_ROWS]);
                own.iter_mut().zip(scores[model..].iter().step_by(models)).for_each(|(own, &score)| *own = score);
                if !duals.is_empty() {
                    pulls.iter_mut().zip(block.ids()).for_each(|(pull, &row)| *pull = duals[model * x.rows() + row as usize]);
                }
                let (targets, (loss, cap)) = (batch.model_targets(model), loss_of(model));
                vectorized!(simd => for vector in 0..block.len().div_ceil(LANES) {
                    let [y, score, pull, weight] = [&targets, &own, &pulls, &batch.weights].map(#[inline(always)] |row| splat(simd, 0.0).nth(row, vector));
                    let at = loss.evaluate(y, score);
                    sums.loss += (weight * at.value).sum();
                    sums.capped_loss += (weight * at.value.min(cap)).sum();
                    if !duals.is_empty() {
                        sums.slack += (weight * loss.slack(y, score, at, loss.dual(y, weight, pull))).when(weight.differs(0.0), 0.0).sum();
                    }
                });
            }
            Ok(())
        })
    })
}

fn into_log_shares(scores: &mut [f64]) {
    let highest = scores.iter().copied().fold(f64::MIN, f64::max);
    let partition = highest + f64::ln(scores.iter().map(|score| f64::exp(score - highest)).sum());
    scores.iter_mut().for_each(|score| *score -= partition);
}
