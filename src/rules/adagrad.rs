//! AdaGrad (Duchi, Hazan and Singer 2011), in its composite mirror descent form:
//! a step of `eta0 / (δ + √Σg²)` for each weight, then the penalty's proximal step of the same size.
//!
//! The planes are the weights, `Σg²`, and `α·t` for the step at which each weight was last penalized.

use super::patience::judge_models;
use super::step::{Addition, Iterate, Outcome, State, Step, Turn};
use super::sweep;
use super::visit::visit_rows;
use super::{EpochEnd, Rule, Scratch, Shared, Verdict, Visit};
use crate::bank::{Bank, Panel, Registers};
use crate::data::Columns;
use crate::error::Result;
use crate::kernel::{Cursor, Kernel, Real, Span};
use crate::model::Weights;
use crate::{Params, Penalty};

const DELTA: f64 = 1e-10;

pub struct AdaGrad {
    params: Params,
    penalized: bool,
}

impl AdaGrad {
    pub fn new(params: Params) -> Self {
        Self { penalized: params.alpha > 0.0 && !matches!(params.penalty, Penalty::None), params }
    }
}

/// Steps the intercept against `gradient`, by `eta0 / (offset + √Σg²)`.
#[inline(always)]
pub fn step_intercept<R: Real>(params: &Params, registers: &mut Registers<R>, gradient: R, offset: f64) {
    if params.fit_intercept {
        let gradient = registers.live.mul_add(params.nu(), gradient);
        registers.intercept_memory = gradient.mul_add(gradient, registers.intercept_memory);
        registers.intercept =
            registers.intercept - gradient * params.eta() / (registers.intercept_memory.sqrt() + offset);
    }
}

impl Step for AdaGrad {
    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (panel, _): State<K>,
        _: Shared,
        _: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let weights = &*panel.planes[0];
        #[inline(always)]
        move |at| at.cell(weights)
    }

    #[inline(always)]
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        panel: &mut Panel,
        registers: &mut Registers<K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Addition<K::Lanes> {
        let (params, row, live) = (&self.params, turn.row(kernel), registers.live);
        let (slope, due) =
            (outcome.weight * outcome.loss.derivative, live.mul_add(params.alpha, registers.penalty_sum));
        registers.penalty_sum = due;
        let (eta, floor) = (params.eta(), if params.positive { 0.0 } else { f64::NEG_INFINITY });
        let [weights, squares, paid] = panel.planes.each_mut().map(|plane| &mut **plane);
        let moving = if self.penalized { live } else { slope }.nonzero();
        kernel.update(
            row.span,
            moving,
            #[inline(always)]
            |at| {
                let gradient = at.entry(row.values) * at.model(slope);
                let sum = gradient.mul_add(gradient, at.cell(squares));
                let rate = (sum.splat(eta) / (sum.sqrt() + DELTA)).when(sum.differs(0.0), 0.0);
                let mut weight = gradient.mul_add(-rate, at.cell(weights));
                if self.penalized {
                    weight = params
                        .penalty
                        .pull_in(weight, rate * at.model(live) * (at.model(due) - at.cell(paid)));
                    at.set(paid, at.model(due));
                }
                at.set(squares, sum);
                at.set(weights, weight.at_least(floor));
            },
        );
        step_intercept(params, registers, slope, DELTA);
        [kernel.splat(0.0); 2]
    }
}

impl Rule for AdaGrad {
    #[inline(always)]
    fn params(&self) -> &Params {
        &self.params
    }

    fn planes(&self) -> usize {
        2 + usize::from(self.penalized)
    }

    fn train(&self, panels: &mut [Panel], visit: Visit, scratch: &mut Scratch) -> Result<()> {
        visit_rows(self, panels, visit, scratch);
        Ok(())
    }

    fn export(&self, panel: &Panel, shared: Shared, span: Span, target: &mut Weights) {
        sweep::export(self, panel, shared, span, target);
    }

    fn import(&self, bank: &mut Bank, _: &Columns, weights: &[Weights], _: u64) {
        sweep::encode(bank, weights, 1.0, 0.0);
        // With no past, a faint first gradient would make the step so large that the penalty wiped the weight out.
        for Panel { planes: [weights, squares, _], .. } in &mut bank.panels {
            squares.iter_mut().zip(&**weights).filter(|pair| *pair.1 != 0.0).for_each(|(sum, _)| *sum = 1.0);
        }
    }

    fn end_epoch(&self, bank: &mut Bank, columns: &Columns, epoch: &EpochEnd) -> Result<Verdict> {
        Ok(judge_models(self, bank, columns, epoch, self.params.eta()))
    }
}
