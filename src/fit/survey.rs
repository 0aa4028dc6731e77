//! What a checked fit learns of the data before it begins, and the problem that follows from that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rows::{AllRows, Kind, Question};
use crate::data::{
    self, Bins, Centring, Dataset, Distribution, Matrix, Moments, Outputs, Pass, Portion, Query, ROW_WORK,
    Statistics, Totals,
};
use crate::error::{Error, Result};
use crate::kernel::{Buffer, LANES, Plane, Real, splat, state, vectorized};
use crate::params::{Setup, Solver, Task};
use crate::problem::{Baseline, Loss, Part, Problem};

/// The rows from which the columns get their first centres, so that the sums hold no large offset.
const GLANCE_ROWS: usize = 64;
/// A histogram of the targets is taken again about its median while that bin has more than this share.
const CROWDED_BIN: f64 = 1.0 / 16.0;
const MOST_HISTOGRAMS: usize = 4;
/// The outputs whose histograms are taken in one pass.
const OUTPUTS_AT_ONCE: usize = 512;

/// All that doesn't depend on the penalty.
pub struct Survey {
    pub totals: Totals,
    pub statistics: Arc<Statistics>,
    /// For each linear model; none for one-class.
    targets: Vec<Distribution>,
}

impl Survey {
    /// Also puts the class factors on the rows.
    pub fn take(setup: &Setup, rows: &mut AllRows, pass: &mut Pass) -> Result<Self> {
        let (totals, counts) = count(setup, rows, pass)?;
        let (width, centring) = (setup.shape.width, setup.params.fit_intercept);
        let mut statistics = Statistics::empty(width)?;
        for sample in [Some(GLANCE_ROWS), None] {
            statistics.recentre(centring, false);
            let question = Columns { width, centres: statistics.centring.listed(), weighted: true };
            statistics = Statistics::new(statistics.centring, rows.sum_over(sample, &question, pass)?);
        }
        statistics.recentre(centring, false);

        let signs = |share: f64| Distribution::new([(-1.0, 1.0 - share), (1.0, share)]);
        let factors = totals.factors(setup.params.weighing());
        let weights = totals
            .by_class
            .iter()
            .enumerate()
            .map(|(class, total)| total * factors.get(class).unwrap_or(&1.0));
        let total: f64 = weights.clone().sum();
        let targets = match setup.outputs {
            Outputs::Novelty => Vec::new(),
            Outputs::Classes(count) => {
                weights.skip(count - setup.shape.models).map(|weight| signs(weight / total)).collect()
            }
            Outputs::Labels(_) => counts.sums.iter().map(|weight| signs(weight / total)).collect(),
            Outputs::Values(_) => distributions(&setup.params.loss, &counts, rows, pass)?,
        };
        Ok(Self { totals, statistics: Arc::new(statistics), targets })
    }

    /// `intercepts` are those to keep if none is fitted.
    pub fn problem(
        &self,
        setup: &Setup,
        intercepts: &[f64],
        rows: &mut AllRows,
        pass: &mut Pass,
    ) -> Result<Problem> {
        let (params, statistics, rescaling) = (&setup.params, &self.statistics, setup.rescaling());
        let (weight, fixed, width) =
            (statistics.mean_weight(), (!params.fit_intercept).then_some(intercepts), setup.shape.width);
        let part = |models, targets: &Distribution, baseline: &dyn Fn(&Loss) -> Baseline| {
            let objective = rescaling.objective(targets, weight);
            Part { models, baseline: baseline(&objective.loss), objective }
        };
        let parts = match setup.loss() {
            _ if params.task == Task::OneClass => {
                vec![part(0..1, &Distribution::default(), &|_| Baseline::one_class(params.nu(), statistics))]
            }
            Loss::Softmax => {
                let shares: Vec<f64> =
                    self.targets.iter().map(|signs| signs.mean_of(|y| y.max(0.0))).collect();
                vec![part(0..shares.len(), &Distribution::default(), &|_| {
                    Baseline::softmax(&shares, fixed, weight)
                })]
            }
            _ => Vec::from_iter(self.targets.iter().enumerate().map(|(model, targets)| {
                let fixed = fixed.map(|intercepts| intercepts[model]);
                part(model..model + 1, targets, &|loss| {
                    Baseline::new(loss, targets, fixed, rescaling.regression, weight)
                })
            })),
        };

        let mut units = Plane::by_column(width)?;
        let mut ridge_centres = Plane::zeros_if(params.task == Task::OneClass, units.grid)?;
        for (column, unit) in
            statistics.span().columns().zip(rescaling.column_units(&params.penalty_scale, statistics))
        {
            units[column] = unit;
            ridge_centres.get_mut(column).into_iter().for_each(|centre| *centre = statistics.mean(column));
        }
        let needs_counts =
            params.solver != Solver::Sgd && !statistics.is_dense() && statistics.unevenness() > 1.0;
        let centres = statistics.centring.listed();
        let unweighted = needs_counts.then(|| {
            let (centring, question) =
                (Centring::new(width, &centres)?, Columns { width, centres, weighted: false });
            Ok(Statistics::new(centring, rows.sum(&question, pass)?))
        });
        let (fit_intercept, positive, unweighted) =
            (params.fit_intercept, params.positive, unweighted.transpose()?);
        Ok(Problem {
            parts,
            statistics: Arc::clone(statistics),
            units,
            fit_intercept,
            positive,
            ridge_centres,
            unweighted,
        })
    }
}

/// Counts the rows and their weights, refuses targets that the loss can't take, and puts the class factors on.
pub fn count(setup: &Setup, rows: &mut AllRows, pass: &mut Pass) -> Result<(Totals, Counts)> {
    let counts = rows.sum(&Census { outputs: setup.outputs, loss: setup.params.loss.clone() }, pass)?;
    if counts.rows == 0.0 {
        return Err(Error::NoWeight);
    }
    let totals = Totals { by_class: counts.by_class.to_vec(), rows: counts.rows as u64 };
    rows.weigh(&totals.factors(setup.params.weighing()));
    Ok((totals, counts))
}

/// The distribution of each output, at its finest about the median; for a log link, about zero.
fn distributions(
    loss: &Loss,
    counts: &Counts,
    rows: &mut AllRows,
    pass: &mut Pass,
) -> Result<Vec<Distribution>> {
    let log_link = matches!(loss, Loss::Tweedie { .. });
    let first_bins = |output: usize| Bins {
        centre: if log_link { 0.0 } else { counts.sums[output] / counts.by_class[0] },
        // The geometric mean, which wild values hardly move.
        unit: f64::exp(counts.logarithms[output] / counts.nonzero[output].max(f64::MIN_POSITIVE)).max(1e-290),
    };
    let mut found = vec![Distribution::default(); counts.sums.len()];
    for first in (0..found.len()).step_by(OUTPUTS_AT_ONCE) {
        let mut question = Targets(
            (first..found.len().min(first + OUTPUTS_AT_ONCE))
                .map(|output| (output, first_bins(output)))
                .collect(),
        );
        for _ in 0..MOST_HISTOGRAMS {
            let histograms = rows.sum(&question, pass)?;
            let mut histograms = histograms.chunks_exact(Bins::LENGTH);
            question.0.retain_mut(|(output, bins)| {
                found[*output] = Distribution::of_histogram(histograms.next().unwrap_or_default());
                let (median, share) = found[*output].quantile(0.5);
                let has_moved =
                    (median - std::mem::replace(&mut bins.centre, median)).abs() > 1e-12 * median.abs();
                !log_link && share > CROWDED_BIN && has_moved
            });
            if question.0.is_empty() {
                break;
            }
        }
    }
    Ok(found)
}

#[derive(Serialize, Deserialize)]
pub struct Census {
    outputs: Outputs,
    loss: Loss,
}

/// Sums of the sample weights.
pub struct Counts {
    rows: f64,
    by_class: Buffer,
    /// For each label or output: times y, times `ln|y|`, and where y isn't zero.
    sums: Buffer,
    logarithms: Buffer,
    nonzero: Buffer,
}

state!(Counts { rows, by_class, sums, logarithms, nonzero });

impl Question for Census {
    const KIND: Kind = Kind::Census;
}

impl Query for Census {
    type Sums = Counts;

    fn check(&self, data: &Dataset) -> Result<()> {
        self.loss.check_targets(data)
    }

    fn work_per_row(&self, _: &Matrix) -> usize {
        LANES * if matches!(self.outputs, Outputs::Classes(_)) { 1 } else { self.outputs.models() }
    }

    fn zeros(&self) -> Result<Counts> {
        let by_output = || Buffer::zeros(self.outputs.models());
        let by_class = Buffer::zeros(self.outputs.classes())?;
        Ok(Counts {
            rows: 0.0,
            by_class,
            sums: by_output()?,
            logarithms: by_output()?,
            nonzero: by_output()?,
        })
    }

    fn add(
        &self,
        Portion { examples, rows, .. }: Portion,
        counts: &mut Counts,
        pass: &mut Pass,
    ) -> Result<()> {
        let data = examples.data;
        counts.rows += rows.len() as f64;
        // Each lane has its own totals, or every addition would wait for the last.
        let mut by_class = vec![[0.0; LANES]; counts.by_class.len()];
        rows.iter().for_each(|row| by_class[data.class(row)][row % LANES] += data.weight(row));
        counts
            .by_class
            .iter_mut()
            .zip(by_class)
            .for_each(|(total, lanes)| *total += lanes.iter().sum::<f64>());
        match data.targets {
            data::Targets::Labels(ref labels) => rows.iter().for_each(|row| {
                labels.entries(row).for_each(|(label, value)| counts.sums[label] += value * data.weight(row));
            }),
            data::Targets::Values { values, outputs } => vectorized!(simd => for output in 0..outputs {
                let zero = splat(simd, 0.0);
                let [mut sum, mut logarithms, mut nonzero] = [zero; 3];
                for first in (0..rows.len()).step_by(LANES) {
                    let y = zero.each_lane(#[inline(always)] |lane| rows.get(first + lane).map_or(0.0, |row| values[row * outputs + output]));
                    let weight = data.weights.map_or(zero + 1.0, #[inline(always)] |weights| {
                        zero.each_lane(#[inline(always)] |lane| rows.get(first + lane).map_or(0.0, |row| weights[row]))
                    });
                    let weight = weight.when(y.differs(0.0), 0.0);
                    (sum, nonzero) = (weight.mul_add(y, sum), nonzero + weight);
                    logarithms = weight.mul_add(y.abs().max(f64::MIN_POSITIVE).ln(), logarithms);
                }
                counts.sums[output] += sum.sum();
                counts.logarithms[output] += logarithms.sum();
                counts.nonzero[output] += nonzero.sum();
            }),
            _ => {}
        }
        (pass.progress)(rows.len())
    }
}

/// The moments of the columns about some centres.
#[derive(Serialize, Deserialize)]
pub struct Columns {
    width: usize,
    centres: Vec<(u32, f64)>,
    weighted: bool,
}

impl Question for Columns {
    const KIND: Kind = Kind::Columns;
}

impl Query for Columns {
    type Sums = Moments;

    fn work_per_row(&self, x: &Matrix) -> usize {
        Moments::work_per_row(x)
    }

    fn zeros(&self) -> Result<Moments> {
        Moments::zeros(self.width)
    }

    fn add(
        &self,
        Portion { examples, rows, .. }: Portion,
        moments: &mut Moments,
        pass: &mut Pass,
    ) -> Result<()> {
        let unweighted = (!self.weighted).then(|| Dataset { weights: None, ..examples.data.clone() });
        let examples = unweighted.as_ref().map_or(examples, |data| data::Examples::new(data, &[]));
        let centring = Centring::new(self.width, &self.centres)?;
        moments.observe_all(examples, rows, centring.centres(), pass)
    }
}

/// A histogram for each of some outputs.
#[derive(Serialize, Deserialize)]
pub struct Targets(Vec<(usize, Bins)>);

impl Question for Targets {
    const KIND: Kind = Kind::Targets;
}

impl Query for Targets {
    type Sums = Buffer;

    fn work_per_row(&self, _: &Matrix) -> usize {
        ROW_WORK * self.0.len()
    }

    fn zeros(&self) -> Result<Buffer> {
        Buffer::zeros(self.0.len() * Bins::LENGTH)
    }

    fn add(
        &self,
        Portion { examples, rows, .. }: Portion,
        histograms: &mut Buffer,
        pass: &mut Pass,
    ) -> Result<()> {
        let data::Targets::Values { values, outputs } = examples.data.targets else { return Ok(()) };
        self.0.iter().zip(histograms.chunks_exact_mut(Bins::LENGTH)).try_for_each(
            |(&(output, bins), histogram)| {
                rows.iter().for_each(|row| {
                    bins.add(histogram, values[row * outputs + output], examples.data.weight(row))
                });
                (pass.progress)(0)
            },
        )
    }
}
