//! The last step of a one-class fit: given the weights, the best offset is a quantile of the scores.

use std::sync::PoisonError;

use super::Learner;
use crate::Warning;
use crate::error::Result;
use crate::train::Source;

/// The rows that tell whether a textbook fit, whose offset stays as trained, has anything to separate.
const GLANCE_ROWS: usize = 256;

impl Learner {
    /// Moves the offset so that a share ν of the training weight is flagged, if the schedule is ours to define.
    pub(super) fn place_boundary(&mut self, source: &mut dyn Source) -> Result<Option<Warning>> {
        let (nu, movable) = (self.params().nu(), self.setup.is_scale_free() && self.params().fit_intercept);
        let offset = -self.intercepts()[0];
        let mut rows = Vec::new();
        source.sample(if movable { usize::MAX } else { GLANCE_ROWS }, &mut |examples, sample| {
            rows.reserve_exact(sample.len());
            self.with_model(None, |model| {
                model.score(&examples.data.x, sample, |block, scores| {
                    let weights = block.ids().iter().map(|&row| examples.weight(row as usize));
                    rows.extend(scores.iter().map(|score| score + offset).zip(weights));
                })
            })
        })?;

        let flagged = split_lowest(&mut rows, nu);
        let (outside, inside) = rows.split_at(flagged);
        let below = outside.iter().map(|row| row.0).reduce(f64::max);
        let above = inside.iter().map(|row| row.0).reduce(f64::min);
        // Halfway between two rows, rounding can't move either across.
        let margin = |score: f64| 1e-6 * score.abs() + f64::MIN_POSITIVE;
        let offset = match (below, above) {
            (Some(below), Some(above)) => below.midpoint(above),
            (Some(below), None) => below + margin(below),
            (None, above) => above.map_or(offset, |above| above - margin(above)),
        };
        if movable {
            self.served.get_mut().unwrap_or_else(PoisonError::into_inner).model.panels[0].intercepts[0] =
                -offset;
        }
        // At the optimum, the flagged rows' mean score is ‖w‖².
        let separated =
            outside.is_empty() || outside.iter().map(|&(score, weight)| score * weight).sum::<f64>() > 0.0;
        Ok((!separated).then_some(Warning::SurroundsOrigin))
    }
}

/// Moves the lowest scores, with as near as possible a `share` of the weight, to the front. Returns how many.
fn split_lowest(rows: &mut [(f64, f64)], share: f64) -> usize {
    let weight = |rows: &[(f64, f64)]| rows.iter().map(|row| row.1).sum::<f64>();
    let (mut wanted, mut taken, mut rest) = (share * weight(rows), 0, rows);
    while !rest.is_empty() {
        let (lower, &mut (_, middle), higher) =
            rest.select_nth_unstable_by(rest.len() / 2, |a, b| a.0.total_cmp(&b.0));
        let below = weight(lower);
        if below + middle / 2.0 <= wanted {
            (wanted, taken, rest) = (wanted - below - middle, taken + lower.len() + 1, higher);
        } else {
            rest = lower;
        }
    }
    taken
}
