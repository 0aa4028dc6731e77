//! The loss of given weights on given rows, and the slack of the rows' dual variables.

use crate::data::{BLOCK_ROWS, Batch, Matrix, Order, Pass, Portion, Query, Source, add_up};
use crate::error::Result;
use crate::kernel::{LANES, Real, Shared, splat, state, vectorized};
use crate::model::{Scorer, Weights};
use crate::problem::{Loss, Problem};

/// One model's weighted sums.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    pub loss: f64,
    pub capped_loss: f64,
    pub slack: f64,
}

state!(Losses { loss, capped_loss, slack });

/// Each model's sums over all rows; with the slack, if the source has their pulls. For a one-class offset, the rows'
/// products with the weights are left in their last dual variables.
pub fn all_losses(
    problem: &Problem,
    weights: &Weights,
    has_pulls: bool,
    source: &mut dyn Source,
    pass: &mut Pass,
) -> Result<Vec<Losses>> {
    // Sparse rows wait for their weights, and one panel's stay in cache better than all.
    let apart = !problem.statistics.is_dense() && !matches!(problem.parts[0].objective.loss, Loss::Softmax);
    let groups = weights.panels.chunks(if apart { 1 } else { weights.panels.len() });
    let measure = |panels| Measure {
        problem,
        scorer: Scorer::new(panels),
        has_pulls,
        intercept: weights.panels[0].intercepts[0],
    };
    let measures: Vec<Measure> = groups.map(measure).collect();
    let mut sums = measures.iter().map(Measure::zeros).collect::<Result<Vec<_>>>()?;
    pass.repeated(measures.len(), |pass| {
        source.pass(Order::AsGiven, &mut |chunk| {
            let whole = chunk.into();
            measures.iter().zip(&mut sums).try_for_each(|(measure, sums)| add_up(measure, whole, sums, pass))
        })
    })?;
    Ok(sums.concat())
}

struct Measure<'a> {
    problem: &'a Problem,
    scorer: Scorer<'a>,
    has_pulls: bool,
    intercept: f64,
}

impl Query for Measure<'_> {
    type Sums = Vec<Losses>;

    fn work_per_row(&self, x: &Matrix) -> usize {
        self.scorer.work_per_row(x)
    }

    fn zeros(&self) -> Result<Vec<Losses>> {
        Ok(vec![Losses::default(); self.scorer.models.len()])
    }

    fn add(
        &self,
        Portion { examples, rows, duals }: Portion,
        sums: &mut Vec<Losses>,
        pass: &mut Pass,
    ) -> Result<()> {
        let (Self { problem, scorer, .. }, run) = (self, examples.data.x.rows());
        let loss_of = |model| (&problem.part_of(model).objective.loss, problem.part_of(model).baseline.cap);
        let pulls =
            if self.has_pulls { &duals[scorer.models.start * run..scorer.models.end * run] } else { &[] };
        scorer.score_examples((examples, rows), pass, |batch, scores| {
            for (&row, score) in batch.block.ids().iter().zip(&*scores).filter(|_| problem.has_offset()) {
                duals[duals.len() - run + row as usize].set(score - self.intercept);
            }
            add_losses((batch, scores), scorer.models.start, loss_of, pulls, sums);
            Ok(())
        })
    }
}

/// Adds a scored batch to the `sums` of each model from the `first` on, with the slack if the rows have `duals`,
/// which are one run for each model. `loss_of` gives a model's loss and its cap.
pub fn add_losses<'a>(
    (batch, scores): (&Batch, &mut [f64]),
    first: usize,
    loss_of: impl Fn(usize) -> (&'a Loss, f64),
    duals: &[Shared],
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
            pulls.iter_mut().zip(block.ids()).for_each(|(pull, &row)| *pull = duals[row as usize].get());
        }
        let (targets, (loss, cap)) = (batch.model_targets(first + model), loss_of(first + model));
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
