//! The last step of a one-class fit: given the weights, the best offset is a quantile of the scores.

use serde::{Deserialize, Serialize};

use super::rows::{AllRows, Kind, Question};
use crate::data::{Bins, Distribution, Matrix, Numbering, Pass, Portion, Query, ROW_WORK};
use crate::error::Result;
use crate::kernel::{Buffer, Shape};
use crate::model::Weights;

/// The rows that tell whether a model whose offset stays as it is has anything to separate.
const GLANCE_ROWS: usize = 256;
/// Each histogram is about twenty times as fine as the last.
const MOST_HISTOGRAMS: usize = 8;

/// A histogram of the rows' products with the weights.
#[derive(Serialize, Deserialize)]
pub struct Scores {
    weights: Buffer,
    bins: Bins,
    /// Whether an earlier pass has left them in the rows' last dual variables.
    kept: bool,
}

impl Question for Scores {
    const KIND: Kind = Kind::Scores;
}

impl Query for Scores {
    type Sums = Buffer;

    fn work_per_row(&self, x: &Matrix) -> usize {
        if self.kept { ROW_WORK } else { x.work_per_row() }
    }

    fn zeros(&self) -> Result<Buffer> {
        Buffer::zeros(Bins::LENGTH)
    }

    fn add(
        &self,
        Portion { examples, rows, duals }: Portion,
        histogram: &mut Buffer,
        pass: &mut Pass,
    ) -> Result<()> {
        let x = &examples.data.x;
        let duals = duals.rchunks(x.rows().max(1)).next().unwrap_or_default();
        if self.kept {
            rows.iter().for_each(|row| self.bins.add(histogram, duals[row].get(), examples.weight(row)));
            return (pass.progress)(rows.len());
        }
        let weights = Weights::from_rows(
            Shape::shared(x.columns(), 1, x.is_sparse()),
            &Numbering::default(),
            &self.weights[..x.columns()],
            &[0.0],
        )?;
        weights.scorer().score_examples((examples, rows), pass, |batch, scores| {
            for ((&row, weight), &mut score) in batch.block.ids().iter().zip(batch.weights).zip(scores) {
                self.bins.add(histogram, score, weight);
                duals.get(row as usize).inspect(|kept| kept.set(score));
            }
            Ok(())
        })
    }
}

/// Where a share ν of the weight lies below.
pub struct Boundary {
    pub offset: f64,
    /// Whether the rows below it are on the weights' side of the origin. At the optimum their mean score is ‖w‖².
    pub separates: bool,
}

/// Finds it to within half of one of so many `exact_rows`, which needs a dual variable for each; or else roughly.
/// The rows' products with the weights may be `kept` there already.
pub fn find(
    (weights, kept): (&Weights, bool),
    nu: f64,
    exact_rows: Option<f64>,
    rows: &mut AllRows,
    pass: &mut Pass,
) -> Result<Boundary> {
    let (panel, sample) = (&weights.panels[0], exact_rows.is_none().then_some(GLANCE_ROWS));
    let squared_norm: f64 = panel.values.iter().map(|weight| weight * weight).sum();
    let bins = Bins {
        centre: -panel.intercepts[0],
        unit: squared_norm.max(panel.intercepts[0].abs()).clamp(1e-280, 1e280),
    };
    let mut question = Scores { weights: panel.values.try_clone()?, bins, kept };
    let mut boundary = Boundary { offset: bins.centre, separates: true };
    for _ in 0..MOST_HISTOGRAMS {
        let scores = Distribution::of_histogram(&rows.sum_over(sample, &question, pass)?);
        let (points, mut share) = (scores.points(), 0.0);
        let is_outside = |point: &&(f64, f64)| {
            let outside = share + point.1 / 2.0 <= nu;
            share += if outside { point.1 } else { 0.0 };
            outside
        };
        let (outside, inside) = points.split_at(points.iter().take_while(is_outside).count());
        // Halfway between two rows, rounding can't move either across.
        let margin = |score: f64| 1e-6 * score.abs() + f64::MIN_POSITIVE;
        let (below, above) = (outside.last().map(|point| point.0), inside.first().map(|point| point.0));
        boundary.separates =
            outside.is_empty() || outside.iter().map(|(score, share)| score * share).sum::<f64>() > 0.0;
        boundary.offset = match (below, above) {
            (Some(below), Some(above)) => below.midpoint(above),
            (Some(below), None) => below + margin(below),
            (None, above) => above.map_or(boundary.offset, |above| above - margin(above)),
        };
        // Only the two bins beside the centre are known to hold nothing from each other's side.
        let (centre, is_near) =
            (question.bins.centre, exact_rows.is_none_or(|rows| (share - nu).abs() * rows <= 0.5));
        let straddles = below.is_none_or(|below| below < centre) && above.is_none_or(|above| centre <= above);
        let next = if is_near { boundary.offset } else { scores.quantile(nu).0 };
        if sample.is_some() || is_near && straddles || next == centre {
            break;
        }
        (question.bins.centre, question.kept) = (next, true);
    }
    Ok(boundary)
}
