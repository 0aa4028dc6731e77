//! Newton's first steps only have to get near the optimum, and a sample of the rows is enough for that.

use super::AllRows;
use crate::data::Pass;
use crate::error::Result;
use crate::kernel::{Shape, State};
use crate::model::Weights;
use crate::problem::{Goal, Problem};
use crate::solver::newton::{Beginning, Extent, Newton};

/// Together these cost about as much as two passes over all rows.
const MOST_PASSES: usize = 16;

/// The optimum on a `sample` of so many rows, to within its own noise.
pub fn rehearse(
    problem: &Problem,
    shape: Shape,
    sample: usize,
    rows: &mut AllRows,
    pass: &mut Pass,
) -> Result<Weights> {
    let (tol, mean_weight) =
        (Extent::of(problem).order() as f64 / sample as f64, problem.statistics.mean_weight());
    let goal = Goal { tol, settles_weights: false, rows: problem.rows(), mean_weight };
    let (mut newton, stands_for) =
        (Newton::new(problem, goal, Beginning::default()), problem.rows() / sample as f64);
    for _ in 0..MOST_PASSES {
        let mut sums = rows.sum_over(Some(sample), &newton.next_pass()?, pass)?;
        sums.write("", &mut |_, _, values| values.iter_mut().for_each(|sum| *sum *= stands_for));
        newton.absorb(sums, &mut || (pass.progress)(0))?;
        if newton.is_done() {
            break;
        }
    }
    newton.weights(shape)
}
