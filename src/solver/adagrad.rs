//! AdaGrad (Duchi, Hazan and Singer 2011), in its composite mirror descent form:
//! a step of `eta0 / (δ + √Σg²)` for each weight, then the penalty's proximal step of the same size.

use super::explicit::Rule;
use super::step::{Iterate, Models, Move, Outcome, Panel, Step, Turn};
use crate::error::Result;
use crate::kernel::{Cursor, Grid, Kernel, Plane, Real, scalars, state};
use crate::model::PanelWeights;
use crate::params::{CheckedParams, Setup};
use crate::problem::{Loss, Penalty};

const DELTA: f64 = 1e-10;

pub struct AdaGrad {
    params: CheckedParams,
    loss: Loss,
    penalized: bool,
}

state!(AdaGrad {});

pub struct Planes {
    weights: Plane,
    /// `Σg²`.
    squares: Plane,
    /// `α·t` for the step at which each weight was last penalized.
    paid: Plane,
}

state!(Planes { weights, squares, paid });

scalars! {
    /// FTRL has the same.
    pub struct Scalars<T> {
        pub intercept: T,
        /// The intercept's `Σg²`.
        pub intercept_squares: T,
        /// `α·t`.
        pub due: T,
    }
}

impl<R: Real> Scalars<R> {
    /// Steps the intercept against `gradient`, by `eta0 / (offset + √Σg²)`.
    #[inline(always)]
    pub fn step_intercept(&mut self, params: &CheckedParams, gradient: R, live: R, offset: f64) {
        if params.fit_intercept {
            let gradient = live.mul_add(params.nu(), gradient);
            self.intercept_squares = gradient.mul_add(gradient, self.intercept_squares);
            self.intercept =
                self.intercept - gradient * params.eta() / (self.intercept_squares.sqrt() + offset);
        }
    }
}

impl Step for AdaGrad {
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
        let (params, row) = (&self.params, turn.row(kernel));
        let (slope, due) = (weight * loss.derivative, live.mul_add(params.strength(), model.due));
        let (eta, floor) = (params.eta(), if params.positive { 0.0 } else { f64::NEG_INFINITY });
        let (weights, squares, paid) = (&mut *planes.weights, &mut *planes.squares, &mut *planes.paid);
        kernel.update(
            row.span,
            if self.penalized { live } else { slope }.nonzero(),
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
        model.due = due;
        model.step_intercept(params, slope, live, DELTA);
        Move::none(live)
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (planes, _): Models<Self, K>,
        _: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let weights = &*planes.weights;
        #[inline(always)]
        move |at| at.cell(weights)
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
        &planes.weights
    }
}

impl Rule for AdaGrad {
    const NAME: &str = "adagrad";

    fn new(setup: &Setup) -> Self {
        let params = setup.params.clone();
        Self {
            penalized: params.strength() > 0.0 && !matches!(params.penalty, Penalty::None),
            loss: setup.loss(),
            params,
        }
    }

    fn params(&self) -> &CheckedParams {
        &self.params
    }

    fn panel(&self, grid: Grid) -> Result<Panel<Self>> {
        let (weights, squares, paid) =
            (Plane::zeros(grid)?, Plane::zeros(grid)?, Plane::zeros_if(self.penalized, grid)?);
        Ok(Panel::new(grid, Planes { weights, squares, paid }, Scalars::default()))
    }

    fn import(&self, panel: &mut Panel<Self>, weights: &PanelWeights, _: u64) {
        weights.encode(&mut panel.planes.weights, |weight| weight);
        // With no past, a faint first gradient would make the step so large that the penalty wiped the weight out.
        weights.encode(&mut panel.planes.squares, |_| 1.0);
        panel.scalars.intercept = weights.intercepts;
    }
}
