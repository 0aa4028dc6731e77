//! Looks at a trained model for the ways in which it can be wrong without being infinite.

use super::{Learner, Setup};
use crate::data::{BLOCK_ROWS, Batch, Centres, Examples, Rows};
use crate::error::{Error, Result};
use crate::kernel::LANES;
use crate::model::Model;
use crate::train::Source;
use crate::{Loss, LossFunction, Params, PenaltyFunction, Warning};

/// A loss this many times that of the start is a blow-up, not just a bad fit.
const BLOW_UP: f64 = 1e6;
/// The scores on which a suspect fit is judged, and the rows on which suspicion is raised.
const TRIAL_SCORES: usize = 2048;
const GLANCE_ROWS: usize = 32;
/// The penalty dominates if, without it, the objective would fall by this share.
const DOMINANT_SHARE: f64 = 0.1;

/// Mean losses on some rows, summed over the models.
#[derive(Default)]
pub struct Losses {
    /// With all weights and intercepts at zero.
    pub zero: f64,
    pub model: f64,
}

pub fn may_blow_up(setup: &Setup) -> bool {
    !setup.is_scale_free() && setup.params.loss.can_blow_up()
}

pub fn refuse_blow_up(loss: f64, reference: f64) -> Result<()> {
    if loss.is_finite() && (loss <= BLOW_UP * reference || reference == 0.0) {
        return Ok(());
    }
    Err(Error::Diverged { symptom: format!("the loss grew from {reference:.3e} to {loss:.3e}") })
}

/// The losses on the last few of `rows`.
pub fn recent_losses(learner: &Learner, examples: Examples, rows: Rows) -> Result<Losses> {
    let recent = rows.skip(rows.len().saturating_sub(4));
    learner.with_model(Some(&examples.data.x), |model| losses(&learner.setup, Some(model), examples, recent))
}

fn losses(setup: &Setup, model: Option<&Model>, examples: Examples, mut rows: Rows) -> Result<Losses> {
    let (loss, models, count) = (&setup.params.loss, setup.shape.models, rows.len() as f64);
    let (mut batch, mut scores) = (Batch::default(), vec![0.0; rows.len().min(BLOCK_ROWS) * models + LANES]);
    let (mut totals, zeros) = (Losses::default(), vec![0.0; models]);
    while !rows.is_empty() {
        batch.stage(examples, rows, usize::MAX, Centres::default())?;
        model.map(|model| model.score_block(&batch.block, &mut scores));
        for (position, scores) in scores.chunks_exact(models).take(batch.block.len()).enumerate() {
            let targets = (0..models).map(|model| batch.target(position, model));
            let share = batch.weights[position] / count;
            totals.zero += share * row_loss(loss, targets.clone(), &zeros);
            totals.model += model.map_or(0.0, |_| share * row_loss(loss, targets, scores));
        }
        rows = rows.skip(batch.block.len());
    }
    Ok(totals)
}

fn row_loss(loss: &Loss, targets: impl Iterator<Item = f64>, scores: &[f64]) -> f64 {
    let (loss, shift) = match loss {
        Loss::Softmax if scores.len() == 1 => (&Loss::LogLoss, 0.0),
        Loss::Softmax => {
            let highest = scores.iter().copied().fold(f64::MIN, f64::max);
            (loss, highest + scores.iter().map(|score| (score - highest).exp()).sum::<f64>().ln())
        }
        _ => (loss, 0.0),
    };
    targets.zip(scores).map(|(y, score)| loss.value(y, score - shift)).sum()
}

fn sampled_losses(
    setup: &Setup,
    model: Option<&Model>,
    source: &mut dyn Source,
    most: usize,
) -> Result<Losses> {
    let mut sampled = Losses::default();
    source.sample(most, &mut |examples, rows| {
        losses(setup, model, examples, rows).map(|losses| sampled = losses)
    })?;
    Ok(sampled)
}

/// Refuses a textbook fit that blew up, and warns of one that made things worse. `seen` is its last objective.
pub fn compare_with_start(
    learner: &Learner,
    source: &mut dyn Source,
    start: Option<&Model>,
    seen: f64,
) -> Result<Option<Warning>> {
    let (setup, params) = (&learner.setup, learner.params());
    if matches!(params.loss, Loss::Perceptron)
        || seen < 0.9 * sampled_losses(setup, None, source, GLANCE_ROWS)?.zero
    {
        return Ok(None);
    }
    let trial_rows = (TRIAL_SCORES / setup.shape.models).max(GLANCE_ROWS);
    let penalty = |model: &Model| {
        params.alpha
            * model
                .panels
                .iter()
                .flat_map(|weights| &*weights.values)
                .map(|&w| params.penalty.value(w))
                .sum::<f64>()
    };
    let now = learner.with_model(None, |model| sampled_losses(setup, Some(model), source, trial_rows))?;
    let objective = now.model + learner.with_model(None, penalty);
    let given = start.map(|model| {
        sampled_losses(setup, Some(model), source, trial_rows).map(|losses| losses.model + penalty(model))
    });
    let reference = now.zero.max(given.transpose()?.unwrap_or(0.0));
    if may_blow_up(setup) {
        refuse_blow_up(now.model, reference)?;
    }
    Ok((objective > reference).then_some(Warning::WorseThanStart))
}

/// Estimates what the default ridge costs through the common columns that it, rather than the data, decides.
///
/// At the optimum the loss's slope in a weight is `α·w`, so freeing it would gain `(α·w)² / 2hm`.
pub fn penalty_dominance(learner: &Learner, curvatures: &[f64], objective: f64) -> Option<Warning> {
    let (params, columns) = (learner.params(), &learner.trainer.columns);
    let ridge = params.alpha * params.penalty.shares().1;
    if params.alpha != Params::classifier().alpha {
        return None;
    }
    let (mut gain, mut freed) = (0.0, 0.0);
    learner.with_model(None, |model| {
        for column in columns.span().columns().filter(|&column| columns.frequency(column) > 0.5) {
            for (panel, weights) in model.panels.iter().enumerate() {
                let stiffness = curvatures[panel.min(curvatures.len() - 1)] * columns.moment(column);
                for lane in (0..weights.grid.models).filter(|_| 0.0 < stiffness && stiffness < ridge) {
                    gain +=
                        (ridge * weights.values[weights.grid.cell(lane, column)]).powi(2) / (2.0 * stiffness);
                    freed += 1.0 / model.shape.models as f64;
                }
            }
        }
    });
    // Any column seems to gain a little, by fitting noise.
    (gain > objective * (DOMINANT_SHARE + 3.0 * freed / columns.tally.rows as f64))
        .then_some(Warning::PenaltyDominates)
}
