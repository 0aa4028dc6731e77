//! Looks at a sample of the rows for what the means and moments of single columns can't show.

use super::{Source, Trainer};
use crate::data::{Columns, MOST_ROTATED, Rotation, Rows, rotation};
use crate::error::Result;
use crate::{Params, Task};

/// The rows in which outliers are looked for.
const ROWS_FOR_BULK: usize = 48;
/// A column's moment comes from outliers if most of its values lie this many deviations from each other, or fewer.
const NARROW_BULK: f64 = 0.05;

impl Trainer {
    pub(super) fn inspect(&mut self, source: &mut dyn Source, params: &Params) -> Result<()> {
        if params.task == Task::OneClass {
            // Its objective is about the true mean row.
            return Ok(());
        }
        if params.ignores_outliers() {
            discount_outliers(&mut self.columns, source)?;
        }
        let (l1, l2) = params.penalty.shares();
        if params.fit_intercept && l1 == 0.0 && !params.positive {
            rotate_collinear(&mut self.columns, source, l2 * params.alpha)?;
        }
        Ok(())
    }
}

/// The staged values of each of the sorted `chosen` columns in up to `most` rows.
fn gather(columns: &Columns, source: &mut dyn Source, chosen: &[u32], most: usize) -> Result<Vec<Vec<f64>>> {
    let mut samples = vec![Vec::with_capacity(most); chosen.len()];
    source.sample(most, &mut |examples, rows: Rows| {
        examples.data.x.for_each_block(rows, columns.centres(), false, |block| {
            for row in (0..block.len()).map(|position| block.row(position)) {
                for (sample, &column) in samples.iter_mut().zip(chosen) {
                    sample.push(if row.span.is_sparse() { 0.0 } else { row.values[column as usize] });
                }
                for (column, &value) in row.span.listed.unwrap_or_default().iter().zip(row.values) {
                    if let Some(last) =
                        chosen.binary_search(column).ok().and_then(|index| samples[index].last_mut())
                    {
                        *last = value;
                    }
                }
            }
            Ok(())
        })
    })?;
    Ok(samples)
}

fn median(values: &mut [f64]) -> f64 {
    *values.select_nth_unstable_by(values.len() / 2, f64::total_cmp).1
}

/// Gives a column whose moment comes from a few huge values the centre and the moment of the rest. A loss that
/// flattens out stops hearing from those rows, and steps sized for them would never move the weight.
fn discount_outliers(columns: &mut Columns, source: &mut dyn Source) -> Result<()> {
    let common: Vec<u32> = columns
        .span()
        .columns()
        .filter(|&column| columns.frequency(column) > 0.2)
        .map(|c| c as u32)
        .collect();
    for (mut sample, &column) in gather(columns, source, &common, ROWS_FOR_BULK)?.into_iter().zip(&common) {
        let (column, weight) = (column as usize, columns.mean_weight());
        let near = NARROW_BULK * (columns.moment(column) / weight).sqrt();
        let gaps = || sample.windows(2).map(|pair| (pair[1] - pair[0]).abs());
        let (narrow, wide) = (
            gaps().filter(|&gap| 0.0 < gap && gap < near).count(),
            gaps().filter(|&gap| gap >= near).count(),
        );
        if narrow > wide.max(3) {
            let spread = 3.0 * median(&mut gaps().filter(|&gap| gap > 0.0).collect::<Vec<_>>());
            columns.restate(
                column,
                median(&mut sample),
                f64::max(weight * spread * spread, 1e-30 * columns.moment(column)),
            );
        }
    }
    columns.list_centred();
    Ok(())
}

/// Rotates the centred columns of the largest variance, if some of them are nearly collinear.
fn rotate_collinear(columns: &mut Columns, source: &mut dyn Source, ridge: f64) -> Result<()> {
    let mut chosen = if columns.tally.dense {
        (0..columns.width as u32).collect()
    } else {
        columns.centres().columns.to_vec()
    };
    chosen.sort_by(|&a, &b| columns.moment(b as usize).total_cmp(&columns.moment(a as usize)));
    chosen.truncate(MOST_ROTATED.min(source.rows() / 3));
    chosen.sort_unstable();
    if chosen.len() < 2 {
        return Ok(());
    }
    let samples = gather(columns, source, &chosen, 3 * chosen.len() + 16)?;
    // A column that varies in rows outside the sample would be misjudged.
    let is_shown = |(column, sample): &(u32, Vec<f64>)| {
        let mean = sample.iter().sum::<f64>() / sample.len() as f64;
        let variance = sample.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / sample.len() as f64;
        variance * columns.mean_weight() > 0.01 * columns.moment(*column as usize)
    };
    let (chosen, samples): (Vec<u32>, Vec<_>) = chosen.into_iter().zip(samples).filter(is_shown).unzip();
    if rotation::is_needed(&samples, 0.01 * ridge / columns.mean_weight()) {
        let centred = columns.centres().columns;
        let position = |&column: &u32| {
            if columns.tally.dense {
                column as usize
            } else {
                centred.partition_point(|&other| other < column)
            }
        };
        let (rotation, variances) =
            Rotation::new(chosen.clone(), chosen.iter().map(position).collect(), samples);
        columns.rotate(rotation, &variances);
    }
    Ok(())
}
