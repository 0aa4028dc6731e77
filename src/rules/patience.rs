//! The textbook stopping rule: too many epochs in a row that gain less than `tol`.

use super::step::Step;
use super::sweep::penalties;
use super::{EpochEnd, Shared, Verdict};
use crate::bank::{Bank, Registers};
use crate::data::Columns;
use crate::kernel::LANES;
use crate::{Params, Schedule};

/// `adaptive` divides the step size by this, until it is at most [`SMALLEST_STEP`].
const SLOWDOWN: f64 = 5.0;
const SMALLEST_STEP: f64 = 1e-6;

#[derive(Clone, Copy)]
pub struct Patience {
    pub tol: f64,
    pub epochs: usize,
}

impl Patience {
    /// Records a cost, and says whether patience has run out. It then starts afresh.
    pub fn runs_out(self, cost: f64, best: &mut f64, strikes: &mut f64) -> bool {
        *strikes = if cost > *best - self.tol { *strikes + 1.0 } else { 0.0 };
        *best = best.min(cost);
        let exhausted = *strikes >= self.epochs as f64;
        if exhausted {
            *strikes = 0.0;
        }
        exhausted
    }
}

/// Lowers one model's step size, if the schedule is `adaptive` and there is room.
pub fn slow_down(params: &Params, registers: &mut Registers, lane: usize) -> bool {
    let possible =
        params.learning_rate == Schedule::Adaptive && params.eta() * registers.rate[lane] > SMALLEST_STEP;
    if possible {
        registers.rate[lane] /= SLOWDOWN;
    }
    possible
}

/// Judges each model by its own objective. `step_size` is the schedule's, before any slowing down.
pub fn judge_models(
    rule: &impl Step,
    bank: &mut Bank,
    columns: &Columns,
    epoch: &EpochEnd,
    step_size: f64,
) -> Verdict {
    let params = rule.params();
    let loss_alone = matches!(params.learning_rate, Schedule::Pa1 | Schedule::Pa2);
    let nu = params.nu();
    let mut costs = Vec::new();
    let mut fastest: f64 = 0.0;
    for panel in &mut bank.panels {
        let penalties = if panel.is_live() {
            penalties(rule, panel, Shared { pace: &bank.pace, columns })
        } else {
            [0.0; LANES]
        };
        let registers = &mut panel.registers;
        let losses = std::mem::take(&mut registers.loss);
        for lane in 0..panel.grid.models {
            // A factor of zero still passes on a NaN, which is how divergence is noticed.
            let penalty = penalties[lane] * f64::from(!loss_alone) + nu * (registers.intercept[lane] + 1.0);
            let live = registers.live[lane] != 0.0;
            costs.push(if live {
                losses[lane] / epoch.rows as f64 + penalty
            } else {
                panel.standing.best[lane]
            });
            fastest = fastest.max(registers.rate[lane]);
        }
    }
    let objective = costs.iter().sum();
    if matches!(params.loss, crate::Loss::Softmax) {
        // Its models are one model, and stop together.
        costs.fill(objective);
    }
    if let Some(tol) = epoch.tol {
        let mut costs = costs.into_iter();
        for panel in &mut bank.panels {
            for (lane, cost) in (0..panel.grid.models).zip(&mut costs) {
                let registers = &mut panel.registers;
                let patience = Patience { tol, epochs: params.n_iter_no_change };
                if registers.live[lane] != 0.0
                    && patience.runs_out(
                        cost,
                        &mut panel.standing.best[lane],
                        &mut panel.standing.strikes[lane],
                    )
                    && !slow_down(params, registers, lane)
                {
                    registers.live[lane] = 0.0;
                }
            }
        }
    }
    Verdict { objective, step_size: step_size * fastest }
}
