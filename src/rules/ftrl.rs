//! FTRL-Proximal (McMahan et al. 2013), with the paper's `α = eta0` and `β = 1`.
//!
//! The paper's `λ₁` and `λ₂` weigh against the sum of the losses, so here they are `t` times `alpha`'s shares.
//! The planes are `−z` and `√n`.

use super::adagrad::step_intercept;
use super::patience::judge_models;
use super::preconditioner::DeadZone;
use super::step::{Addition, Iterate, Outcome, State, Step, Turn};
use super::sweep;
use super::visit::visit_rows;
use super::{EpochEnd, Rule, Scratch, Shared, Verdict, Visit};
use crate::Params;
use crate::bank::{Bank, Panel, Registers};
use crate::data::Columns;
use crate::error::Result;
use crate::kernel::{Cursor, Kernel, LANES, Real, Span};
use crate::model::Weights;

const BETA: f64 = 1.0;

pub struct Ftrl {
    params: Params,
}

impl Ftrl {
    pub fn new(params: Params) -> Self {
        Self { params }
    }

    /// The weight, given `−z`, `√n` and `alpha · t`.
    #[inline(always)]
    fn decode<R: Real>(&self, pull: R, root: R, strength: R) -> R {
        let ((l1, l2), inverse) = (self.params.penalty.shares(), self.params.eta().recip());
        let stiffness = root.mul_add(inverse, strength.mul_add(l2, BETA * inverse));
        DeadZone::new(strength * l1, self.params.positive).excess(pull) / stiffness
    }
}

impl Step for Ftrl {
    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (panel, registers): State<K>,
        _: Shared,
        _: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let (strength, pulls, roots) = (registers.penalty_sum, &*panel.planes[0], &*panel.planes[1]);
        #[inline(always)]
        move |at| self.decode(at.cell(pulls), at.cell(roots), at.model(strength))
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
        let (params, row) = (&self.params, turn.row(kernel));
        let (slope, strength) = (outcome.weight * outcome.loss.derivative, registers.penalty_sum);
        let [pulls, roots, _] = panel.planes.each_mut().map(|plane| &mut **plane);
        kernel.update(
            row.span,
            slope.nonzero(),
            #[inline(always)]
            |at| {
                let (gradient, pull, root) =
                    (at.entry(row.values) * at.model(slope), at.cell(pulls), at.cell(roots));
                let new_root = gradient.mul_add(gradient, root * root).sqrt();
                let sigma = (new_root - root) * params.eta().recip();
                at.set(pulls, sigma.mul_add(self.decode(pull, root, at.model(strength)), pull - gradient));
                at.set(roots, new_root);
            },
        );
        registers.penalty_sum = registers.live.mul_add(params.alpha, strength);
        step_intercept(params, registers, slope, BETA);
        [kernel.splat(0.0); 2]
    }
}

impl Rule for Ftrl {
    #[inline(always)]
    fn params(&self) -> &Params {
        &self.params
    }

    fn planes(&self) -> usize {
        2
    }

    fn train(&self, panels: &mut [Panel], visit: Visit, scratch: &mut Scratch) -> Result<()> {
        visit_rows(self, panels, visit, scratch);
        Ok(())
    }

    fn export(&self, panel: &Panel, shared: Shared, span: Span, target: &mut Weights) {
        sweep::export(self, panel, shared, span, target);
    }

    fn import(&self, bank: &mut Bank, _: &Columns, weights: &[Weights], clock: u64) {
        let (strength, (l1, l2)) = (self.params.alpha * clock as f64, self.params.penalty.shares());
        for panel in &mut bank.panels {
            panel.registers.penalty_sum = [strength; LANES];
        }
        sweep::encode(bank, weights, BETA / self.params.eta() + strength * l2, strength * l1);
    }

    fn end_epoch(&self, bank: &mut Bank, columns: &Columns, epoch: &EpochEnd) -> Result<Verdict> {
        Ok(judge_models(self, bank, columns, epoch, self.params.eta()))
    }
}
