//! Newton's first steps only have to get near the optimum, and a sample of the rows is enough for that.

use std::sync::Arc;

use super::AllRows;
use crate::data::Pass;
use crate::error::Result;
use crate::kernel::{Plane, Shape, State};
use crate::model::Weights;
use crate::problem::{Goal, Loss, Objective, Part, Problem};
use crate::solver::newton::{Beginning, Extent, Newton};

/// The sample has one row in so many, but at least so many for each column.
const ONE_IN: usize = 8;
const ROWS_PER_COLUMN: usize = 40;
/// A larger one would save nothing.
const AT_MOST_ONE_IN: usize = 3;
/// Together these cost about as much as two passes over all rows.
const MOST_PASSES: usize = 16;

/// The optimum on a sample, to within its own noise, where starting from that saves passes.
pub fn rehearse(
    problem: &Problem,
    shape: Shape,
    rows: &mut AllRows,
    pass: &mut Pass,
) -> Result<Option<Weights>> {
    let (extent, objective, all_rows) =
        (Extent::of(problem), &problem.parts[0].objective, problem.rows() as usize);
    let sample = (all_rows / ONE_IN).max(ROWS_PER_COLUMN * extent.order());
    // Least squares takes one step from anywhere, and a rounded loss needs its pulls as well as weights.
    let gains =
        !matches!(objective.loss, Loss::SquaredError) && !objective.loss.is_rounded() && objective.l1 == 0.0;
    // Shards would each give a sample, and the result would depend on how the rows are split.
    if !gains || !extent.is_whole || sample > all_rows / AT_MOST_ONE_IN || matches!(rows, AllRows::Sharded(_))
    {
        return Ok(None);
    }

    let (problem, tol) = (cautious(problem, sample as f64)?, extent.order() as f64 / sample as f64);
    let goal = Goal {
        tol,
        settles_weights: false,
        rows: problem.rows(),
        mean_weight: problem.statistics.mean_weight(),
    };
    let (mut newton, stands_for) =
        (Newton::new(&problem, goal, Beginning::default()), problem.rows() / sample as f64);
    for _ in 0..MOST_PASSES {
        let mut sums = rows.sum_over(Some(sample), &newton.next_pass()?, pass)?;
        sums.write("", &mut |_, _, values| values.iter_mut().for_each(|sum| *sum *= stands_for));
        newton.absorb(sums, &mut || (pass.progress)(0))?;
        if newton.is_done() {
            break;
        }
    }
    newton.weights(shape).map(Some)
}

/// The problem with each weight also held by one more row of the `sample`. That may separate a rare level by chance,
/// and from a weight so large that the loss is flat, Newton's method might never come back.
fn cautious(problem: &Problem, sample: f64) -> Result<Problem> {
    let (statistics, first) = (&problem.statistics, &problem.parts[0]);
    let of_one_row = |part: &Part| part.baseline.curvature * statistics.mean_weight() / sample;
    let mut units = Plane::by_column(statistics.width())?;
    for column in statistics.span().columns() {
        let square = statistics.variance(column) / statistics.presence(column).max(problem.rows().recip());
        units[column] =
            f64::sqrt(square + problem.units[column].powi(2) * first.objective.l2 / of_one_row(first));
    }
    let part = |part: &Part| Part {
        objective: Objective { l2: of_one_row(part), ..part.objective.clone() },
        ..part.clone()
    };
    Ok(Problem {
        parts: problem.parts.iter().map(part).collect(),
        statistics: Arc::clone(statistics),
        units,
        ridge_centres: problem.ridge_centres.try_clone()?,
        unweighted: None,
        ..*problem
    })
}
