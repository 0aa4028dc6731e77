//! The loss of given weights on given rows, and the slack of the rows' dual variables.

use crate::data::{BLOCK_ROWS, Batch};
use crate::kernel::{LANES, Real, splat, vectorized};
use crate::problem::Loss;

/// One model's weighted sums.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub loss: f64,
    pub capped_loss: f64,
    pub slack: f64,
}

/// Adds a scored batch to each model's `sums`, with the slack if the rows have `duals`, which are one run for each
/// model. `loss_of` gives a model's loss and its cap.
pub fn add_losses<'a>(
    (batch, scores): (&Batch, &mut [f64]),
    loss_of: impl Fn(usize) -> (&'a Loss, f64),
    duals: &[f64],
    sums: &mut [Losses],
) {
    let (block, models) = (&batch.block, sums.len());
    if matches!(loss_of(0).0, Loss::Softmax) {
        scores.chunks_exact_mut(models).for_each(into_log_shares);
    }
    // Beyond the last row the scores are zero, and have no weight.
    let [mut own, mut pulls] = [[0.0; BLOCK_ROWS]; 2];
    for (model, sums) in sums.iter_mut().enumerate() {
        (0..block.len()).for_each(|position| own[position] = scores[position * models + model]);
        if !duals.is_empty() {
            let duals = &duals[model * (duals.len() / models)..];
            pulls.iter_mut().zip(block.ids()).for_each(|(pull, &row)| *pull = duals[row as usize]);
        }
        let (targets, (loss, cap)) = (batch.model_targets(model), loss_of(model));
        vectorized!(simd => {
            let [mut whole, mut capped, mut slack] = [splat(simd, 0.0); 3];
            for vector in 0..block.len().div_ceil(LANES) {
                let [y, score, pull, weight] = [&targets, &own, &pulls, &batch.weights].map(#[inline(always)] |row| whole.nth(row, vector));
                let (at, counts) = (loss.evaluate(y, score), weight.differs(0.0));
                whole = weight.mul_add(at.value, whole).when(counts, whole);
                capped = weight.mul_add(at.value.min(cap), capped).when(counts, capped);
                if !duals.is_empty() {
                    slack = weight.mul_add(loss.slack(y, score, at, loss.dual(y, weight, pull)), slack).when(counts, slack);
                }
            }
            (sums.loss, sums.capped_loss, sums.slack) = (sums.loss + whole.sum(), sums.capped_loss + capped.sum(), sums.slack + slack.sum());
        });
    }
}

fn into_log_shares(scores: &mut [f64]) {
    let highest = scores.iter().copied().fold(f64::MIN, f64::max);
    let partition = highest + f64::ln(scores.iter().map(|score| f64::exp(score - highest)).sum());
    scores.iter_mut().for_each(|score| *score -= partition);
}
