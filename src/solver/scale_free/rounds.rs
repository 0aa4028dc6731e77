//! How the step sizes follow the statistics: at the start of each round, and at once for a row that is a surprise.

use super::step::{DualAveraging, Planes, Scalars};
use crate::data::{Batch, Row, Statistics};
use crate::kernel::{Cursor, Kernel, LANES, Real, Span, with_kernel};
use crate::model::PanelWeights;
use crate::problem::{Loss, Objective, PenaltyScale, Rescaling};
use crate::solver::implicit::{FLOOR, effective_columns, resistance};
use crate::solver::one_vs_all::Bank;
use crate::solver::step::{Iterate, Panel, Step};

/// `ρ` starts at this many rows for each effective column, the largest step that is stable, but at no more
/// than this share of the rows so far.
const ROWS_PER_COLUMN: f64 = 0.5;
const SHARE_OF_ROWS: f64 = 0.15;
/// After this many rows for each effective column, the steps decay as `1/√t`.
const DECAY_FROM: f64 = 10.0;
/// Under L1 the columns that have a weight count, but no fewer than this share of all.
const LEAST_STEERING_SHARE: f64 = 0.1;
/// A row is a surprise if its square is this many times the sum of all its column's squares so far. A column
/// whose moment grows by more at once has changed its scale, and its weight is shrunk to match.
const OUTWEIGHS: f64 = 4.0;
/// In this many first rows, all but jumps of this size are only noise.
const FIRST_ROWS: f64 = 100.0;
const WILDEST_EARLY_GROWTH: f64 = 1e8;
/// Stands in for a curvature that no row has shown yet: the first rows are then fitted exactly.
const UNKNOWN_CURVATURE: f64 = 1e-30;
/// Only a weight that was fitted to far smaller values of its column can get here.
const LARGEST_SUM: f64 = 1e230;

fn largest_growth(rows: f64) -> f64 {
    if rows < FIRST_ROWS { WILDEST_EARLY_GROWTH } else { OUTWEIGHS }
}

/// A stretch of rows between two passes over the model.
pub struct Round<'a> {
    /// The number of rows before it, and after it.
    pub start: f64,
    pub end: f64,
    pub statistics: &'a Statistics,
    /// For each column of their span: how far its centre has just moved (empty if none has), and its unit.
    pub shifts: &'a [f64],
    pub units: &'a [f64],
    pub rescaling: &'a Rescaling,
    /// Whether the scale of the targets came with the starting weights.
    pub inherits_scale: bool,
    /// The one-class ν, or 0.
    pub nu: f64,
}

impl Bank<DualAveraging> {
    /// Makes a new bank start from `weights`, after `clock` rows.
    pub fn import(&mut self, weights: &[PanelWeights], statistics: &Statistics, clock: f64) {
        let (step, span) = (&mut self.step, statistics.span());
        step.horizon = clock + step.head_start;
        // The first round brings the stiffness and the penalty.
        step.set_stiffness(span, &span.tabulate(|_| FLOOR), &span.tabulate(|_| 0.0));
        for (Panel { grid, planes, scalars, .. }, weights) in self.panels.iter_mut().zip(weights) {
            for (lane, column) in
                span.columns().flat_map(|column| (0..grid.models).map(move |lane| (lane, column)))
            {
                let weight = weights.get(lane, column);
                if weight != 0.0 {
                    planes.z[grid.cell(lane, column)] = weight / step.metric.rates[column];
                }
            }
            scalars.intercept = weights.scores_at(statistics.centres(), 1.0);
        }
    }

    /// Makes the starting weights the mean of `steps` steps, so that new rows only refine it.
    pub fn count_as_average(&mut self, steps: f64) {
        let weight = steps * steps / 2.0;
        for Panel { scalars: Scalars { intercept, average, .. }, .. } in &mut self.panels {
            (average.averaged, average.scale_sum) = ([weight; LANES], [weight * self.step.horizon; LANES]);
            average.intercept_sum = intercept.map(|intercept| weight * intercept);
        }
    }

    pub fn start_round(&mut self, round: &Round) {
        let Round { statistics, rescaling, .. } = *round;
        let span = statistics.span();
        self.measure_curvature();
        if round.shifts.iter().any(|&shift| shift != 0.0) {
            self.follow_centres(span, round.shifts);
        }
        let (step, horizon) = (&self.step, f64::midpoint(round.start, round.end) + self.step.head_start);
        let objective = match round.inherits_scale && !step.targets.is_full() {
            true => rescaling.in_units(step.target_scale, statistics.mean_weight()),
            false => rescaling
                .objective(&step.targets.distribution(&step.objective.loss), statistics.mean_weight()),
        };
        // Uneven weights make the rows noisier, as more columns would.
        let columns = self.steering_columns(statistics) * statistics.unevenness();
        let inertia = f64::min(ROWS_PER_COLUMN * columns, SHARE_OF_ROWS * horizon)
            * f64::max(horizon / (DECAY_FROM * columns), 1.0).sqrt();

        let of_moment = step.curvature * inertia;
        let new = span.tabulate(|column| {
            f64::clamp(of_moment * resistance(statistics, &objective, column), FLOOR, FLOOR.recip())
        });
        let (growth, mut entries) = (largest_growth(round.start) * inertia / step.inertia, new.iter());
        let matched = span.tabulate(|column| {
            let (old, &new) = (step.stiffness[column], entries.next().unwrap_or(&FLOOR));
            // A rare column's moment jumps with each row that stores it, which is no change of scale.
            if old > FLOOR && statistics.frequency(column) > 0.5 { new.min(old * growth) } else { new }
        });
        // Beside an L1 threshold, a weight that nothing holds would be rounded away.
        let is_held = |stiffness: f64| stiffness > FLOOR || objective.l2 > 0.0;
        let units: Vec<f64> =
            round.units.iter().zip(&new).map(|(unit, &new)| unit * f64::from(is_held(new))).collect();
        self.restate(span, &matched, &units, &objective);
        if round.nu > 0.0 {
            self.pull_towards_mean(statistics, round.nu * (horizon - self.step.horizon));
        }

        let step = &mut self.step;
        (step.target_scale, step.weight_scale) = (objective.target_scale, statistics.mean_weight());
        (step.objective, step.horizon, step.inertia) = (objective, horizon, inertia);
        step.metric.intercept_rate =
            f64::from(rescaling.intercept) / (of_moment * statistics.mean_weight()).max(FLOOR);
        step.set_stiffness(span, &new, &units);
    }

    /// Takes the loss's curvature from the last round's rows, if they show any.
    fn measure_curvature(&mut self) {
        let (mut sum, mut basis, step) = (0.0, 0.0, &mut self.step);
        for Panel { scalars, .. } in &mut self.panels {
            sum += std::mem::take(&mut scalars.curvature_sum).iter().sum::<f64>();
            basis += std::mem::take(&mut scalars.curvature_basis).iter().sum::<f64>();
        }
        if sum / basis > 0.0 && f64::is_finite(sum / basis) {
            step.curvature = f64::clamp(sum / basis, 1e-100, 1e100);
        } else if step.curvature == 0.0 {
            step.curvature =
                if matches!(step.loss(), Loss::Tweedie { .. }) { 1.0 } else { UNKNOWN_CURVATURE };
        }
    }

    /// The effective number of columns; under L1, little more than those that have a weight.
    fn steering_columns(&self, statistics: &Statistics) -> f64 {
        let (step, span) = (&self.step, statistics.span());
        let columns = effective_columns(statistics, &step.objective, &step.metric.units, step.curvature);
        if !step.metric.has_dead_zone {
            return columns;
        }
        let (mut nonzero, mut models) = (0.0, 0.0);
        for Panel { grid, planes, .. } in &self.panels {
            let counts = with_kernel!(model: grid.layout, span.is_sparse(), kernel => {
                kernel.total(span, grid.mask(), #[inline(always)] |at, count| {
                    (count + 1.0).when(step.metric.shrink(at, at.cell(&planes.z)).differs(0.0), count)
                })
            });
            (nonzero, models) =
                (nonzero + counts[..grid.models].iter().sum::<f64>(), models + grid.models as f64);
        }
        Real::clamp(1.0 + nonzero / models, LEAST_STEERING_SHARE * columns, columns)
    }

    /// Moves the intercepts so that the scores stay as they were before the centres moved.
    fn follow_centres(&mut self, span: Span, shifts: &[f64]) {
        for panel in &mut self.panels {
            let [latest, returned] = [Iterate::Latest, Iterate::Returned].map(|which| {
                with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
                    let scalars = panel.hold(kernel);
                    let weight = self.step.weight(kernel, (&panel.planes, &scalars), which);
                    kernel.total(span, panel.grid.mask(), #[inline(always)] |at, sum| at.entry(shifts).mul_add(weight(at), sum))
                })
            });
            let Scalars { intercept, average, .. } = &mut panel.scalars;
            for lane in 0..panel.grid.models {
                intercept[lane] += latest[lane];
                average.intercept_sum[lane] += returned[lane] * average.averaged[lane];
            }
        }
    }

    /// Rewrites `z` and its lag so that they give the same weights under another stiffness, unit and objective.
    fn restate(
        &mut self,
        span: Span,
        stiffness: &[f64],
        units: &[f64],
        &Objective { l1, l2, .. }: &Objective,
    ) {
        let step = &self.step;
        for panel in &mut self.panels {
            with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
                let (average, latest) = (panel.hold(kernel).average, kernel.splat(step.horizon));
                let (of_lag, mean) = (average.of_lag(), average.mean(average.scale_sum, latest));
                let Planes { z, lag } = &mut panel.planes;
                kernel.update(span, panel.grid.mask(), #[inline(always)] |at| {
                    let (old_unit, unit) = (at.column(&step.metric.units), at.entry(units));
                    let old_threshold = old_unit * step.objective.l1;
                    let [latest, mean] = [(at.cell(z), latest), (at.cell(lag).mul_add(at.model(of_lag), at.cell(z)), mean)].map(
                        #[inline(always)] |(sum, horizon)| {
                            let horizon = at.model(horizon);
                            let absorbed = step.metric.dead_zone(horizon * old_threshold).absorbed(sum);
                            let absorbed = (absorbed / old_threshold * (unit * l1)).when(old_threshold.differs(0.0), absorbed);
                            let weight = step.decode(sum, horizon, at.column(&step.stiffness), old_unit);
                            let edge = horizon * unit * l1;
                            let absorbed = (-edge).when(weight.lt(0.0), edge).when(weight.differs(0.0), absorbed);
                            weight.mul_add((horizon * unit).mul_add(unit * l2, at.entry(stiffness)), absorbed).clamp(-LARGEST_SUM, LARGEST_SUM)
                        },
                    );
                    at.set(z, latest);
                    at.set(lag, (latest - mean) * at.model(average.averaged));
                });
            });
        }
    }

    /// Adds the one-class ridge's pull towards the mean row.
    fn pull_towards_mean(&mut self, statistics: &Statistics, strength: f64) {
        let Panel { planes, scalars, .. } = &mut self.panels[0];
        for column in statistics.span().columns() {
            planes.z[column] += strength * statistics.mean(column);
            planes.lag[column] += strength * statistics.mean(column) * scalars.average.averaged[0];
        }
    }

    /// Gives new columns a step size, and returns the first row after `from` that outweighs all the past of
    /// one of its columns.
    pub fn admit(&mut self, batch: &Batch, from: usize, scale: &PenaltyScale) -> usize {
        let share = self.step.inertia / (OUTWEIGHS * self.step.horizon);
        for position in from..batch.block.len() {
            let (row, curvature) = (batch.block.row(position), self.step.curvature * batch.weights[position]);
            let stiffness = &*self.step.stiffness;
            let surprises = with_kernel!(columns: row.span.is_sparse(), kernel => kernel.sum(row.span, 1, #[inline(always)] |at, count| {
                let value = at.entry(row.values);
                (count + 1.0).when(at.column(stiffness).lt(value * value * (curvature * share)), count)
            }));
            if surprises > 0.0 && !self.stiffen_for(row, curvature, share, scale, position == from) {
                return position;
            }
        }
        batch.block.len()
    }

    /// Stiffens the columns in which `row` is a surprise. Only a new column can be done ahead of the row's turn.
    fn stiffen_for(
        &mut self,
        row: Row,
        curvature: f64,
        share: f64,
        scale: &PenaltyScale,
        its_turn: bool,
    ) -> bool {
        let (mut columns, mut new, mut matched, step) = (Vec::new(), Vec::new(), Vec::new(), &mut self.step);
        for (column, value) in row.span.columns().zip(row.values) {
            let (old, own) =
                (step.stiffness[column], f64::clamp(value * value * curvature, FLOOR, FLOOR.recip()));
            if old == 0.0 {
                let unit = if let PenaltyScale::Given(units) = scale { units[column] } else { 1.0 };
                step.set_column(column, own, unit);
            } else if old < own * share && (old == FLOOR || !step.wary) {
                let allowed = old / share * largest_growth(step.horizon - step.head_start) / OUTWEIGHS;
                columns.push(column as u32);
                new.push(own);
                matched.push(if old > FLOOR { own.min(allowed) } else { own });
            }
        }
        if its_turn && !columns.is_empty() {
            let span = Span::listed(row.span.width, &columns);
            let (units, objective) =
                (span.tabulate(|column| step.metric.units[column]), step.objective.clone());
            self.restate(span, &matched, &units, &objective);
            self.step.set_stiffness(span, &new, &units);
        }
        its_turn || columns.is_empty()
    }
}
