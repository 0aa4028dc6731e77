//! What softmax needs from all the panels before any of them can step on a row.

use super::preconditioner::FLOOR;
use super::step::{Outcome, Step, Turn};
use crate::Loss;
use crate::bank::Panel;
use crate::data::Batch;
use crate::kernel::{Kernel, Real};

/// Leaves in each panel its classes' log probabilities under softmax.
#[inline(always)]
pub fn score_jointly<K: Kernel>(kernel: K, rule: &impl Step, panels: &mut [Panel], turn: Turn) {
    const NEVER: f64 = -1e300;
    let mut highest = kernel.splat(NEVER);
    for panel in &mut *panels {
        let registers = panel.held(kernel);
        let score = rule
            .product(kernel, (panel, &registers), turn, panel.grid.mask())
            .mul_add(registers.scale, registers.intercept);
        let score = score.when(registers.live.differs(0.0), NEVER);
        score.store(&mut panel.shares);
        highest = highest.max(score);
    }
    let (highest, mut sum) = (highest.largest(), kernel.splat(0.0));
    for panel in &*panels {
        sum = sum + (kernel.load(&panel.shares) - highest).exp();
    }
    let log_partition = highest + Real::ln(sum.sum());
    for panel in panels {
        (kernel.load(&panel.shares) - log_partition).store(&mut panel.shares);
    }
}

/// The multiplier with which the changes in a row's softmax pulls sum to zero. A shift common to all the classes
/// changes no probability, so nothing else would hold it.
#[inline(always)]
pub fn balance_pulls<K: Kernel>(kernel: K, panels: &[Panel], batch: &Batch, turn: Turn) -> f64 {
    let (mut changes, mut gives) = (kernel.splat(0.0), kernel.splat(0.0));
    for panel in panels {
        let (y, score) = (batch.targets(kernel, turn.position, panel), kernel.load(&panel.shares));
        let weight = batch.model_weights(kernel, turn.position, panel) * kernel.load(&panel.registers.live);
        let loss = Loss::Softmax.evaluate(y, score);
        let (change, give) = turn.pull(panel, Outcome { y, weight, score, loss }).softmax_terms(loss);
        (changes, gives) = (changes + change, gives + give);
    }
    -changes.sum() / gives.sum().max(FLOOR)
}
