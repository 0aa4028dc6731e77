//! What softmax needs from all the panels before any of them can step on a row.

use super::implicit::{FLOOR, as_pull};
use super::step::{Outcome, Panel, Pulls, Step, Turn};
use crate::data::Batch;
use crate::kernel::{Kernel, Real, Walker};
use crate::problem::Loss;

/// The score of a lane that has no class.
pub const NEVER: f64 = -1e300;

/// The logarithm of the sum of the exponentials of `scores`.
#[inline(always)]
pub fn log_partition<K: Walker>(kernel: K, scores: impl Iterator<Item = K::Lanes> + Clone) -> f64 {
    let (mut highest, mut sum) = (kernel.splat(NEVER), kernel.splat(0.0));
    for score in scores.clone() {
        highest = highest.max(score);
    }
    let highest = highest.largest();
    for score in scores {
        sum = sum + (score - highest).exp();
    }
    highest + Real::ln(sum.sum())
}

/// Leaves in each panel its classes' log probabilities under softmax.
#[inline(always)]
pub fn score_jointly<K: Kernel, S: Step>(kernel: K, step: &S, panels: &mut [Panel<S>], turn: Turn) {
    for panel in &mut *panels {
        let scalars = panel.hold(kernel);
        let score =
            S::score(&scalars, step.product(kernel, (&panel.planes, &scalars), turn, panel.grid.mask()));
        let score = score.when(kernel.load(&panel.live).differs(0.0), NEVER);
        score.store(&mut panel.log_shares);
    }
    let log_partition = log_partition(
        kernel,
        panels.iter().map(
            #[inline(always)]
            |panel| kernel.load(&panel.log_shares),
        ),
    );
    for panel in panels {
        (kernel.load(&panel.log_shares) - log_partition).store(&mut panel.log_shares);
    }
}

/// The multiplier with which the changes in a row's softmax pulls sum to zero. A shift common to all the classes
/// changes no probability, so nothing else would hold it.
#[inline(always)]
pub fn balance_pulls<K: Kernel, S: Step>(
    kernel: K,
    panels: &[Panel<S>],
    pulls: &Pulls,
    batch: &Batch,
    turn: Turn,
) -> f64 {
    let (mut changes, mut gives) = (kernel.splat(0.0), kernel.splat(0.0));
    for Panel { grid, live, numbers, log_shares, .. } in panels {
        let (y, score) =
            (batch.targets(turn.position, grid.first, kernel.load(numbers)), kernel.load(log_shares));
        let (live, loss) = (kernel.load(live), Loss::Softmax.evaluate(y, score));
        let pull = if S::KEEPS_DUALS { pulls.get(kernel, *grid, turn.id()) } else { kernel.splat(0.0) };
        let outcome = Outcome { y, weight: live * batch.weights[turn.position], live, score, loss, pull };
        let (change, give) = as_pull(turn, outcome).softmax_terms(loss);
        (changes, gives) = (changes + change, gives + give);
    }
    -changes.sum() / gives.sum().max(FLOOR)
}
