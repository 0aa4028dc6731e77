//! Looks at a model that no gap vouches for, for the ways in which it can be wrong without being infinite.

use super::measure::{Losses, add_losses};
use super::{Current, Warning};
use crate::data::{Batch, Centres, Examples, Pass, Rows, Source};
use crate::error::{Error, Result};
use crate::model::Weights;
use crate::params::Setup;
use crate::problem::{Loss, PenaltyFunction};

/// A loss this many times that of the start is a blow-up, not just a bad fit.
const BLOW_UP: f64 = 1e6;
/// Suspicion is raised by a last objective above this share of that of zero weights, on this many rows.
const SUSPECT_SHARE: f64 = 0.9;
const GLANCE_ROWS: usize = 32;
/// The scores on which a suspect fit is judged.
const TRIAL_SCORES: usize = 2048;
/// The last rows of a batch, on which a stream is.
const RECENT_ROWS: usize = 4;

pub fn may_blow_up(setup: &Setup) -> bool {
    !setup.params.is_scale_free() && setup.params.loss.can_blow_up()
}

pub fn refuse_blow_up(loss: f64, reference: f64) -> Result<()> {
    if loss.is_finite() && (loss <= BLOW_UP * reference || reference == 0.0) {
        return Ok(());
    }
    Err(Error::Diverged { symptom: format!("the loss grew from {reference:.3e} to {loss:.3e}") })
}

/// The mean loss of `weights`, or of zeros, summed over the models.
fn mean_loss(setup: &Setup, weights: Option<&Weights>, examples: Examples, rows: Rows) -> Result<f64> {
    let (loss, mut sums) = (setup.loss(), vec![Losses::default(); setup.shape.models]);
    let pass = &mut Pass { threads: 1, progress: &mut |_| Ok(()) };
    let models = sums.len();
    let mut add = |batch: &Batch, scores: &mut [f64]| {
        add_losses((batch, scores), 0, |_| (&loss, f64::MAX), &[], &mut sums);
        Ok(())
    };
    match weights {
        Some(weights) => weights.scorer().score_examples((examples, rows), pass, add)?,
        None => Batch::default().each(examples, rows, rows.len(), Centres::default(), |batch| {
            add(batch, &mut vec![0.0; batch.block.len() * models])
        })?,
    }
    Ok(sums.iter().map(|sums| sums.loss).sum::<f64>() / rows.len() as f64)
}

/// The loss of the `current` weights, or of zeros, on the last few of `rows`.
pub fn recent_loss(setup: &Setup, current: Option<&Current>, examples: Examples, rows: Rows) -> Result<f64> {
    let recent = rows.skip(rows.len().saturating_sub(RECENT_ROWS));
    match current {
        Some(current) => current.with_model(Some(&examples.data.x), |model| {
            mean_loss(setup, Some(&model.weights), examples, recent)
        }),
        None => mean_loss(setup, None, examples, recent),
    }
}

/// Refuses a textbook fit that blew up, and warns of one that made things worse. `seen` is its last objective.
pub fn compare_with_start(
    setup: &Setup,
    current: &Current,
    source: &mut dyn Source,
    start: Option<&Weights>,
    seen: f64,
) -> Result<Option<Warning>> {
    let mut sampled = |weights: Option<&Weights>, most| {
        let mut loss = 0.0;
        source.sample(most, &mut |chunk| {
            mean_loss(setup, weights, chunk.examples, chunk.rows).map(|mean| loss = mean)
        })?;
        Ok::<_, Error>(loss)
    };
    let params = &setup.params;
    if matches!(params.loss, Loss::Perceptron) || seen < SUSPECT_SHARE * sampled(None, GLANCE_ROWS)? {
        return Ok(None);
    }
    let (trial_rows, model) = ((TRIAL_SCORES / setup.shape.models).max(GLANCE_ROWS), current.model());
    let penalty = |weights: &Weights| {
        params.strength()
            * weights
                .panels
                .iter()
                .flat_map(|panel| &*panel.values)
                .map(|&w| params.penalty.value(w))
                .sum::<f64>()
    };
    let given = start
        .map(|weights| sampled(Some(weights), trial_rows).map(|loss| loss + penalty(weights)))
        .transpose()?;
    let (loss, reference) =
        (sampled(Some(&model.weights), trial_rows)?, sampled(None, trial_rows)?.max(given.unwrap_or(0.0)));
    if may_blow_up(setup) {
        refuse_blow_up(loss, reference)?;
    }
    Ok((loss + penalty(&model.weights) > reference).then_some(Warning::WorseThanStart))
}
