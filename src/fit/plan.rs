//! How a checked fit divides its passes between stochastic epochs and Newton's method.
//!
//! Nobody knows beforehand how many epochs some data needs. So they run until they have cost what Newton's
//! method would, and it then takes over: at worst that takes twice as long as the better of the two.

use crate::params::{CheckedParams, Schedule, Solver, Task};
use crate::problem::{Goal, Loss, Problem};
use crate::solver::newton::Extent;

/// Up to this many columns, and under L1, a smooth fit goes on until its weights are settled.
const MOST_SETTLED_COLUMNS: usize = 256;

/// [`Plan::hopeless_bound`] where Newton's steps are direct, and where they need conjugate gradients.
const HOPELESS_BOUNDS: (f64, f64) = (30.0, 1e4);

/// Typical counts, for least squares, another smooth loss, and one with a kink.
const NEWTON_ITERATIONS: [f64; 3] = [1.0, 5.0, 9.0];
const NEWTON_PASSES: [usize; 3] = [2, 8, 20];
const LEAST_EPOCHS: [f64; 3] = [8.0, 8.0, 16.0];
const EPOCHS_TO_SETTLE: f64 = 30.0;
const PRODUCTS_PER_ITERATION: f64 = 20.0;

/// Rough nanoseconds: for a row, a dense entry, a sparse one, a product in a dense matrix, and in a sparse one.
const ROW: f64 = 20.0;
const DENSE_ENTRY: f64 = 0.25;
const SPARSE_ENTRY: f64 = 1.0;
const DENSE_PRODUCT: f64 = 0.025;
const SPARSE_PRODUCT: f64 = 0.7;
/// A classifier's models share an epoch's visit to a row, which makes an entry this many times as cheap.
const SHARED_VISIT: f64 = 4.0;

pub struct Plan {
    pub goal: Goal,
    /// The most stochastic epochs.
    pub epochs: usize,
    /// Whether Newton's method may change the weights. Otherwise it only bounds the optimum.
    pub may_finish: bool,
    /// Whether it is so cheap that it takes over when the validation score stops rising.
    pub finishes_early_stop: bool,
    /// The epochs' own bound is given up on if, when their weights look done, it is this many times too large.
    pub hopeless_bound: f64,
    /// The most weights that a model may have if Newton's method is to be quick: conjugate gradients make slow
    /// work of kinks, and under L1 only a working set avoids them.
    pub most_weights: usize,
}

impl Plan {
    pub fn new(problem: &Problem, params: &CheckedParams, sharded: bool) -> Self {
        let (extent, objective) = (Extent::of(problem), &problem.parts[0].objective);
        let kind = match objective.loss {
            Loss::SquaredError => 0,
            ref loss => 2 - usize::from(loss.is_smooth()),
        };
        let has_zeros = objective.l1 > 0.0 || problem.positive;
        let settles_weights = kind < 2
            && params.solver == Solver::Sgd
            && (extent.columns <= MOST_SETTLED_COLUMNS || has_zeros && extent.is_whole);
        let tol = params.tol.filter(|_| !params.early_stopping).unwrap_or(0.0);
        let tol = if params.solver == Solver::Sgd { tol } else { tol * tol };
        let goal = Goal {
            tol,
            settles_weights,
            rows: problem.rows(),
            mean_weight: problem.statistics.mean_weight(),
        };

        let shares_visits = params.task == Task::Classification
            && problem.parts.last().is_some_and(|part| part.models.end > 1);
        let worth = epochs_worth(problem, extent, shares_visits) * NEWTON_ITERATIONS[kind];
        // Only Newton's method finds exact zeros.
        let newton_is_best = match settles_weights {
            true => has_zeros || worth < EPOCHS_TO_SETTLE,
            false => worth < LEAST_EPOCHS[kind],
        };
        let newton_may_run = params.learning_rate == Schedule::Auto
            && (params.solver == Solver::Sgd || params.tol.is_some())
            && params.max_iter >= NEWTON_PASSES[kind];
        let epochs = match () {
            () if sharded => 0,
            () if !newton_may_run || params.early_stopping => usize::MAX,
            // A solver that was asked for by name has the first go.
            () if params.solver != Solver::Sgd => params.max_iter.div_ceil(4),
            () if newton_is_best => 0,
            () => (worth as usize).min(params.max_iter / 4).max(1),
        };
        Self {
            goal,
            epochs,
            may_finish: sharded || newton_may_run,
            finishes_early_stop: newton_may_run && newton_is_best,
            hopeless_bound: if extent.is_whole { HOPELESS_BOUNDS.0 } else { HOPELESS_BOUNDS.1 },
            most_weights: match kind {
                _ if extent.is_whole => usize::MAX,
                _ if has_zeros => extent.most,
                2 => 0,
                _ => usize::MAX,
            },
        }
    }
}

/// The epochs that one Newton iteration costs.
fn epochs_worth(problem: &Problem, extent: Extent, shares_visits: bool) -> f64 {
    let (statistics, order) = (&problem.statistics, extent.order() as f64);
    let entries = statistics.row_length();
    let entry = if statistics.is_dense() { DENSE_ENTRY } else { SPARSE_ENTRY };
    let pass = ROW + entries * entry / if shares_visits { SHARED_VISIT } else { 1.0 };
    let classes = if extent.coupled { problem.parts[0].models.len() as f64 } else { 1.0 };
    let gram = if extent.dense {
        let in_use = if extent.suits_slabs(problem.parts.len()) { extent.live as f64 + 1.0 } else { order };
        classes * in_use * in_use * DENSE_PRODUCT
    } else {
        entries.min(order).powi(2) * SPARSE_PRODUCT
    };
    let factorization = classes * classes * order.powi(3) * DENSE_PRODUCT / 3.0;
    1.0 + (gram / 2.0 + factorization / problem.rows()) / pass
        + if extent.is_whole { 0.0 } else { PRODUCTS_PER_ITERATION }
}
