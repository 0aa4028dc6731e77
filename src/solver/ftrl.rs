//! FTRL-Proximal (McMahan et al. 2013), with the paper's `α = eta0` and `β = 1`:
//!
//! ```text
//! w = shrink(−z, λ₁) / ((β + √n)/α + λ₂)        n ← n + g²        z ← z + g − σ·w,  σ = Δ√n / α
//! ```
//!
//! The paper's `λ₁` and `λ₂` weigh against the sum of the losses, so here they are `t` times `alpha`'s shares.

use super::adagrad::Scalars;
use super::explicit::Rule;
use super::step::{Iterate, Models, Move, Outcome, Panel, Step, Turn};
use crate::error::Result;
use crate::kernel::{Cursor, Grid, Kernel, LANES, Plane, Real, state};
use crate::model::PanelWeights;
use crate::params::{CheckedParams, Setup};
use crate::problem::{DeadZone, Loss};

const BETA: f64 = 1.0;

pub struct Ftrl {
    params: CheckedParams,
    loss: Loss,
}

state!(Ftrl {});

pub struct Planes {
    minus_z: Plane,
    root_n: Plane,
}

state!(Planes { minus_z, root_n });

impl Ftrl {
    /// The weight, given `−z`, `√n` and `alpha · t`.
    #[inline(always)]
    fn decode<R: Real>(&self, minus_z: R, root_n: R, strength: R) -> R {
        let ((l1, l2), inverse) = (self.params.penalty.shares(), self.params.eta().recip());
        let stiffness = root_n.mul_add(inverse, strength.mul_add(l2, BETA * inverse));
        DeadZone::new(strength * l1, self.params.positive).excess(minus_z) / stiffness
    }
}

impl Step for Ftrl {
    type Planes = Planes;
    type Scalars = Scalars;

    #[inline(always)]
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        planes: &mut Planes,
        model: &mut Scalars<K::Lanes>,
        turn: Turn,
        Outcome { weight, live, loss, .. }: Outcome<K::Lanes>,
    ) -> Move<K::Lanes> {
        let (params, row, slope, strength) =
            (&self.params, turn.row(kernel), weight * loss.derivative, model.due);
        let (minus_z, root_n) = (&mut *planes.minus_z, &mut *planes.root_n);
        kernel.update(
            row.span,
            slope.nonzero(),
            #[inline(always)]
            |at| {
                let (gradient, sum, root) =
                    (at.entry(row.values) * at.model(slope), at.cell(minus_z), at.cell(root_n));
                let new_root = gradient.mul_add(gradient, root * root).sqrt();
                let sigma = (new_root - root) * params.eta().recip();
                at.set(minus_z, sigma.mul_add(self.decode(sum, root, at.model(strength)), sum - gradient));
                at.set(root_n, new_root);
            },
        );
        model.due = live.mul_add(params.strength(), strength);
        model.step_intercept(params, slope, live, BETA);
        Move::none(live)
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (planes, model): Models<Self, K>,
        _: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let (strength, minus_z, root_n) = (model.due, &*planes.minus_z, &*planes.root_n);
        #[inline(always)]
        move |at| self.decode(at.cell(minus_z), at.cell(root_n), at.model(strength))
    }

    #[inline(always)]
    fn intercept<R: Real>(model: &Scalars<R>, _: Iterate) -> R {
        model.intercept
    }

    #[inline(always)]
    fn cost<K: Kernel>(&self, _: K::At, weight: K::Value) -> K::Value {
        self.params.penalty.cost(weight) * self.params.strength()
    }

    #[inline(always)]
    fn loss(&self) -> &Loss {
        &self.loss
    }

    #[inline(always)]
    fn leading(planes: &Planes) -> &[f64] {
        &planes.minus_z
    }
}

impl Rule for Ftrl {
    const NAME: &str = "ftrl";

    fn new(setup: &Setup) -> Self {
        Self { params: setup.params.clone(), loss: setup.loss() }
    }

    fn params(&self) -> &CheckedParams {
        &self.params
    }

    fn panel(&self, grid: Grid) -> Result<Panel<Self>> {
        Ok(Panel::new(
            grid,
            Planes { minus_z: Plane::zeros(grid)?, root_n: Plane::zeros(grid)? },
            Scalars::default(),
        ))
    }

    fn import(&self, panel: &mut Panel<Self>, weights: &PanelWeights, clock: u64) {
        let (strength, (l1, l2)) = (self.params.strength() * clock as f64, self.params.penalty.shares());
        let stiffness = BETA / self.params.eta() + strength * l2;
        weights.encode(&mut panel.planes.minus_z, |weight| {
            weight * stiffness + (strength * l1).copysign(weight)
        });
        (panel.scalars.intercept, panel.scalars.due) = (weights.intercepts, [strength; LANES]);
    }

    /// The weights are decoded with `eta0`.
    fn can_follow(&self, old: &Self) -> bool {
        self.params.eta() == old.params.eta()
    }
}
