//! The weights' part of the duality gap, and the stiffness that keeps it even with the rows' part.

use super::step::DualStep;
use crate::kernel::Real;
use crate::problem::FLATTEST;
use crate::solver::implicit::FLOOR;
use crate::solver::one_vs_all::Bank;
use crate::solver::step::Panel;
use crate::solver::{Need, Progress};

/// `ρ` changes by this root of the ratio of the gap's parts, and by no more than these factors.
const BALANCING_POWER: f64 = 0.25;
const LEAST_AND_MOST_CHANGE: (f64, f64) = (0.125, 2.0);
/// After about so many epochs the changes get ever smaller, or they would go on chasing the noise in that ratio.
const CALMING_EPOCHS: f64 = 10.0;
/// While the columns share a rate there is next to no residual, and a large `ρ` would only slow the intercept down.
const MOST_CHANGE_IF_SHARED: f64 = 1.25;
/// The residual counts this much when a bound is sought: it falls in bursts, and the slack steadily.
const SHARE_OF_BOUND: f64 = 0.1;

/// What the rows' pulls leave of one model's gradient, times `n`.
#[derive(Clone, Copy, Default)]
struct Residual {
    on_intercept: f64,
    /// The sum of its squares over the ridge, which gives a bound, and over that and the least curvature that the
    /// rows are likely to have, which gives a guess.
    by_ridge: f64,
    by_rows: f64,
    /// Its largest share of an L1 threshold, and its product with the weights, which give another bound.
    by_lasso: f64,
    along_weights: f64,
}

impl Bank<DualStep<'_>> {
    /// Sums up each model's residual, and loosens the springs of the columns that lag.
    fn weigh_residuals(&mut self) -> Vec<Residual> {
        let Self { step, panels } = self;
        let (statistics, rows) = (&*step.problem.statistics, step.problem.rows());
        let on_intercepts = panels.iter().flat_map(|Panel { grid, scalars, .. }| {
            (0..grid.models).map(|lane| scalars.intercept[lane] - scalars.intercept_centre[lane])
        });
        let of_move = step.metric.intercept_rate.max(FLOOR).recip();
        let mut models: Vec<Residual> = on_intercepts
            .map(|moved| Residual { on_intercept: moved * of_move, ..Residual::default() })
            .collect();
        let mut squares = Vec::with_capacity(step.sprung.len());
        for column in step.sprung.iter().map(|&column| column as usize) {
            let (ridge, threshold) = (step.ridge(column), step.lasso(column));
            let of_rows = FLATTEST * rows * step.part.baseline.curvature * statistics.moment(column);
            let [by_ridge, by_rows, by_lasso] =
                [ridge, ridge + of_rows, threshold].map(|held| held.max(FLOOR).recip());
            let dead_zone = step.metric.dead_zone(threshold * step.metric.rates[column]);
            let (offset, mut models, mut square) = (statistics.offset(column), models.iter_mut(), 0.0);
            for Panel { grid, planes, .. } in &*panels {
                for (cell, model) in (0..grid.models).map(|lane| grid.cell(lane, column)).zip(&mut models) {
                    let weight = dead_zone.excess(planes.unshrunk[cell]);
                    let own = weight * step.springs[column] - planes.centres[cell];
                    square += own * own;
                    let residual = own - model.on_intercept * offset;
                    model.by_ridge += residual * by_ridge * residual;
                    model.by_rows += residual * by_rows * residual;
                    model.by_lasso = Real::max(model.by_lasso, residual.abs() * by_lasso);
                    model.along_weights += residual * weight;
                }
            }
            squares.push(square / step.metric.units[column].powi(2).max(FLOOR));
        }
        step.loosen_laggards(&squares);
        models
    }

    /// Adds the weights' part of the gap to each model's progress, and chooses the stiffness that evens it with the
    /// slack that a sweep has `seen`, after so many earlier `epochs`.
    pub fn judge(&mut self, models: &mut [Progress], seen: &[f64], epochs: f64) {
        let (first, found, step) = (self.models().start, self.weigh_residuals(), &mut self.step);
        let (statistics, baseline, rows) =
            (&step.problem.statistics, &step.part.baseline, step.problem.rows());
        // Softmax's classes have one objective, of which any may hold all the penalty.
        let steepest = found.iter().map(|found| found.by_lasso).fold(0.0, f64::max);
        let (mut slacks, mut residuals) = (0.0, 0.0);
        for (((number, model), found), &seen) in (first..).zip(models).zip(found).zip(seen) {
            let (part, value) = (step.problem.part_of(number), model.loss + model.penalty);
            // Few rows curve the loss once it is small.
            let curvature =
                f64::min(baseline.curvature * statistics.mean_weight(), model.loss / baseline.spread.powi(2));
            // Under a kink none does, until the intercept has moved as far as the next row.
            let to_next_row = f64::from(!part.objective.loss.is_smooth()) / (rows * baseline.curvature);
            let pull = found.on_intercept.abs();
            let give = step.leverage + (rows * curvature).max(FLOOR).recip();
            let shared = pull * (0.5 * pull * give + to_next_row) / rows;
            // The optimum's L1 penalty is less than any objective, and that limits how far away it can be.
            let by_lasso = value * if part.models.len() > 1 { steepest } else { found.by_lasso }
                + found.along_weights.abs() / rows;
            model.dual_residual = f64::min(found.by_ridge / (2.0 * rows), by_lasso) + shared;
            let likely = f64::min(found.by_rows / (2.0 * rows) + shared, model.dual_residual);
            let residual = if step.aims[number - first].need == Need::Bound {
                likely.max(SHARE_OF_BOUND * model.dual_residual)
            } else {
                likely
            };
            // The models that are furthest from done have the most say.
            let size = value.max(part.baseline.floor);
            let say = (seen + residual) / size / size;
            (slacks, residuals) = (slacks + say * seen, residuals + say * residual);
            model.guess += likely;
            // A shared rate holds back the columns of smaller units.
            step.may_share_rate &= step.metric.common_rate.is_none() || found.by_ridge / (2.0 * rows) <= seen;
        }
        let (least, most) = LEAST_AND_MOST_CHANGE;
        let most = if step.metric.common_rate.is_some() { MOST_CHANGE_IF_SHARED } else { most };
        let change = f64::powf(
            (slacks + f64::EPSILON.powi(2)) / (residuals + f64::EPSILON.powi(2)),
            BALANCING_POWER / f64::sqrt(1.0 + epochs / CALMING_EPOCHS),
        );
        if change.is_finite() {
            step.next_stiffness = f64::clamp(step.stiffness * change.clamp(least, most), 1e-100, 1e100);
        }
    }
}
