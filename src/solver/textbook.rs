//! Plain stochastic gradient descent (Bottou 2012), with one step size `η` for all columns:
//!
//! ```text
//! w ← (1 − η·α₂)·w − η·s·L′·x        b ← b − η·s·L′
//! ```
//!
//! The weights are `w = scale · v`, so the shrink costs O(1). L1 is the cumulative penalty of Tsuruoka, Tsujii
//! and Ananiadou (2009), and the passive-aggressive step sizes are those of Crammer et al. (2006).

use super::average::Average;
use super::explicit::Rule;
use super::step::{Iterate, Models, Move, Outcome, Panel, Scratch, Step, Turn, Visit};
use crate::data::BLOCK_ROWS;
use crate::error::Result;
use crate::kernel::{
    Cursor, Grid, Kernel, LANES, Lanes, Plane, Real, Span, Walker, padded, scalars, state, with_kernel,
};
use crate::model::PanelWeights;
use crate::params::{CheckedParams, LearningRate, Schedule, Setup, TextbookRate};
use crate::problem::{Loss, Penalty};

const LARGEST_DERIVATIVE: f64 = 1e12;
/// Sparse rows move the intercept far more often than any weight, so they move it less.
const SPARSE_INTERCEPT_DAMPING: f64 = 0.01;
/// `adaptive` divides the step size by this, until it is at most [`SMALLEST_STEP`].
const SLOWDOWN: f64 = 5.0;
const SMALLEST_STEP: f64 = 1e-6;

pub struct Textbook {
    params: CheckedParams,
    loss: Loss,
    schedule: Schedule,
    rate: TextbookRate,
    /// `α₁`, `α₂`, and the one-class `ν`.
    l1: f64,
    l2: f64,
    nu: f64,
    /// Whether the weights need more after a step than the L2 shrink.
    constrained: bool,
    /// Below this the scale is folded into `v`. The average loses as many digits as the scale has lost.
    smallest_scale: f64,
}

state!(Textbook {});

pub struct Planes {
    v: Plane,
    /// With `average`: the iterates sum to `scale_sum · v − lag`.
    lag: Plane,
    /// The L1 or custom penalty that each weight has received.
    received: Plane,
}

state!(Planes { v, lag, received });

scalars! {
    pub struct Scalars<T> {
        scale: T,
        intercept: T,
        /// The factor that `adaptive` has put on the step size.
        slowdown: T,
        /// `Σ η·α₁`: the L1 penalty that each weight is due.
        due: T,
        average: Average<T>,
    }
}

impl Step for Textbook {
    type Planes = Planes;
    type Scalars = Scalars;

    const ADDS_ROWS: bool = true;

    #[inline(always)]
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        planes: &mut Planes,
        model: &mut Scalars<K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Move<K::Lanes> {
        let nothing = Move::none(outcome.y);
        if !turn.plain && self.schedule == Schedule::Pa1 && turn.prepared() == 0.0 {
            return nothing;
        }
        let (eta, direction, length) = self.plan(turn, model.slowdown * outcome.live, outcome);

        // w ← (1 − η·α₂)·w
        model.scale = model.scale * eta.mul_add(-self.l2, 1.0).max(0.0);
        if K::Lanes::bits(model.scale.lt(self.smallest_scale)) != 0 {
            planes.rescale(kernel.unload(model.scale), kernel.unload(model.average.scale_sum));
            (model.scale, model.average.scale_sum) = (kernel.splat(1.0), kernel.splat(0.0));
        }

        // w ← w − η·s·L′·x
        let add = direction * (length / model.scale);
        let mut step = Move { add, lag: add * model.average.scale_sum, ..nothing };
        if !turn.plain && self.constrained {
            model.due = eta.mul_add(self.l1, model.due);
            self.constrained_update(kernel, planes, model, turn, add, outcome.live);
            step = nothing;
        }

        // b ← b − η·(s·L′ + ν)
        let damping =
            f64::from(self.params.fit_intercept) * if K::SPARSE { SPARSE_INTERCEPT_DAMPING } else { 1.0 };
        model.intercept =
            direction.mul_add(length * damping, eta.mul_add(-self.nu * damping, model.intercept));

        if !turn.plain && self.params.average.is_some_and(|start| turn.step >= start) {
            model.average.extend(outcome.live, model.scale, model.intercept);
        }
        step
    }

    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, (planes, _): Models<Self, K>, turn: Turn, live: u8) -> K::Lanes {
        turn.dot(kernel, live, &planes.v)
    }

    #[inline(always)]
    fn score<R: Real>(model: &Scalars<R>, product: R) -> R {
        product.mul_add(model.scale, model.intercept)
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (planes, model): Models<Self, K>,
        which: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let (&Scalars { scale, average, .. }, v, lag) = (model, &*planes.v, &*planes.lag);
        let averaged = which == Iterate::Returned && average.has_begun();
        let (of_v, of_lag) = (average.mean(average.scale_sum, scale), average.of_lag());
        #[inline(always)]
        move |at| match averaged {
            true => at.cell(lag).mul_add(at.model(of_lag), at.cell(v) * at.model(of_v)),
            false => at.cell(v) * at.model(scale),
        }
    }

    #[inline(always)]
    fn intercept<R: Real>(&Scalars { intercept, average, .. }: &Scalars<R>, which: Iterate) -> R {
        if which == Iterate::Returned { average.mean(average.intercept_sum, intercept) } else { intercept }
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
    fn is_plain(&self) -> bool {
        !self.constrained && !self.is_passive_aggressive() && self.params.average.is_none()
    }

    #[inline(always)]
    fn leading(planes: &Planes) -> &[f64] {
        &planes.v
    }

    #[inline(always)]
    fn sums<'a>(&self, planes: &'a mut Planes) -> (&'a mut [f64], Option<&'a mut [f64]>) {
        (&mut planes.v, self.params.average.map(|_| &mut *planes.lag))
    }

    fn prepare(&self, panels: &mut [Panel<Self>], visit: &Visit, scratch: &mut Scratch) -> Result<bool> {
        let block = &visit.batch.block;
        if self.is_passive_aggressive() {
            with_kernel!(columns: block.is_sparse(), kernel => for position in visit.positions.clone() {
                let row = block.row(position);
                scratch.by_row[position] = kernel.sum(row.span, 1, #[inline(always)] |at, sum| {
                    at.entry(row.values).mul_add(at.entry(row.values), sum)
                });
            });
        } else {
            self.rate.step_sizes(visit.clock + 1, &mut scratch.by_row[..padded(block.len())]);
        }
        let largest_step = match self.rate {
            TextbookRate::Constant { eta0 } => eta0,
            TextbookRate::Custom(_) => scratch.by_row[..block.len()].iter().copied().fold(0.0, f64::max),
            _ => f64::max(scratch.by_row[0], scratch.by_row[block.len() - 1]),
        };
        Ok(visit.may_tile && !self.constrained && self.clear_the_way(panels, largest_step))
    }
}

impl Textbook {
    fn is_passive_aggressive(&self) -> bool {
        matches!(self.schedule, Schedule::Pa1 | Schedule::Pa2)
    }

    /// `η`, and the factors of the step that moves `w` by `direction · length · x`.
    #[inline(always)]
    fn plan<R: Real>(&self, turn: Turn, rate: R, Outcome { weight, loss, .. }: Outcome<R>) -> (R, R, R) {
        if turn.plain || !self.is_passive_aggressive() {
            let eta = rate * turn.prepared();
            let derivative = match turn.plain && !turn.loss.can_blow_up() {
                true => loss.derivative,
                false => loss.derivative.clamp(-LARGEST_DERIVATIVE, LARGEST_DERIVATIVE),
            };
            return (eta, derivative, -eta * weight);
        }
        let (norm, bound) = (turn.prepared(), weight * self.params.eta());
        let length = match self.schedule {
            Schedule::Pa1 => (loss.value * norm.recip()).min(bound),
            _ => loss.value * (bound / bound.mul_add(norm, 0.5)),
        };
        (rate * self.params.eta(), loss.derivative, -length)
    }

    /// Adds `add · x` to `v`, then applies what is due of the L1 or custom penalty, and `positive`.
    #[inline(always)]
    fn constrained_update<K: Kernel>(
        &self,
        kernel: K,
        planes: &mut Planes,
        &Scalars { scale, due, average, .. }: &Scalars<K::Lanes>,
        turn: Turn,
        add: K::Lanes,
        live: K::Lanes,
    ) {
        let (row, unscale, averaging) = (turn.row(kernel), live / scale, self.params.average.is_some());
        let floor = if self.params.positive { 0.0 } else { f64::NEG_INFINITY };
        let custom = matches!(self.params.penalty, Penalty::Custom(_));
        let (v, lag, received) = (&mut *planes.v, &mut *planes.lag, &mut *planes.received);
        kernel.update(
            row.span,
            live.nonzero(),
            #[inline(always)]
            |at| {
                let (old, had, due, unscale) =
                    (at.cell(v), at.cell(received), at.model(due), at.model(unscale));
                let stepped = at.entry(row.values).mul_add(at.model(add), old);
                let new = if custom {
                    at.set(received, due);
                    self.params.penalty.pull_in(stepped, (due - had) * unscale)
                } else {
                    let taken = stepped.clamp((had - due) * unscale, (had + due) * unscale);
                    at.set(received, taken.mul_add(-at.model(scale), had));
                    stepped - taken
                };
                let new = new.at_least(floor);
                at.set(v, new);
                if averaging {
                    at.add(lag, average.scale_sum, new - old);
                }
            },
        );
    }

    /// Whether a block of rows can go by without a rescale, which a tile has no room for. Rescales first if so.
    fn clear_the_way(&self, panels: &mut [Panel<Self>], largest_step: f64) -> bool {
        let shrink = 1.0 - BLOCK_ROWS as f64 * largest_step * self.l2;
        for Panel { planes, scalars, .. } in panels.iter_mut().filter(|_| shrink >= 0.5) {
            if scalars.scale.iter().any(|&scale| scale < 4.0 * self.smallest_scale) {
                planes.rescale(scalars.scale, scalars.average.scale_sum);
                (scalars.scale, scalars.average.scale_sum) = ([1.0; LANES], [0.0; LANES]);
            }
        }
        shrink >= 0.5
    }
}

impl Planes {
    /// Folds the scale into `v`. The caller resets it, and its sum.
    #[cold]
    #[inline(never)]
    fn rescale(&mut self, scale: Lanes, scale_sum: Lanes) {
        let (grid, v, lag) = (self.v.grid, &mut *self.v, &mut *self.lag);
        let averaging = !lag.is_empty();
        with_kernel!(model: grid.layout, false, kernel => {
            let (scale, scale_sum) = (kernel.load(&scale), kernel.load(&scale_sum));
            kernel.update(Span::all(grid.width), grid.mask(), #[inline(always)] |at| {
                if averaging {
                    at.add(lag, -scale_sum, at.cell(v));
                }
                at.set(v, at.cell(v) * at.model(scale));
            });
        });
    }
}

impl Rule for Textbook {
    const NAME: &str = "textbook";

    fn new(setup: &Setup) -> Self {
        let params = setup.params.clone();
        let (l1, l2) =
            if matches!(params.penalty, Penalty::Custom(_)) { (1.0, 0.0) } else { params.penalty.shares() };
        Self {
            loss: setup.loss(),
            schedule: params.schedule(),
            rate: params.textbook_rate(),
            l1: l1 * params.strength(),
            l2: l2 * params.strength(),
            nu: params.nu(),
            constrained: l1 > 0.0 || params.positive,
            smallest_scale: if params.average.is_some() { 1e-4 } else { 1e-9 },
            params,
        }
    }

    fn params(&self) -> &CheckedParams {
        &self.params
    }

    fn panel(&self, grid: Grid) -> Result<Panel<Self>> {
        let planes = Planes {
            v: Plane::zeros(grid)?,
            lag: Plane::zeros_if(self.params.average.is_some(), grid)?,
            received: Plane::zeros_if(self.constrained, grid)?,
        };
        Ok(Panel::new(
            grid,
            planes,
            Scalars { scale: [1.0; LANES], slowdown: [1.0; LANES], ..Scalars::default() },
        ))
    }

    fn import(&self, panel: &mut Panel<Self>, weights: &PanelWeights, _: u64) {
        weights.encode(&mut panel.planes.v, |weight| weight);
        panel.scalars.intercept = weights.intercepts;
    }

    fn step_size(&self, panel: &Panel<Self>, clock: u64) -> f64 {
        self.rate.step_size(clock)
            * panel.scalars.slowdown[..panel.grid.models].iter().copied().fold(0.0, f64::max)
    }

    fn may_touch_all(&self, panel: &Panel<Self>, clock: u64, rows: usize) -> bool {
        let sizes = (clock + 1..=clock + rows as u64).map(|t| self.rate.step_size(t));
        let eta = match self.rate {
            TextbookRate::Custom(_) => sizes.fold(0.0, f64::max),
            // These are monotone, so the largest step is at one end.
            rate => f64::max(rate.step_size(clock + 1), rate.step_size(clock + rows as u64)),
        };
        let shrink = f64::max(1.0 - eta * self.l2, 0.0).powf(rows as f64);
        panel.scalars.scale.iter().any(|scale| scale * shrink < self.smallest_scale * (1.0 + 1e-6))
    }

    fn slow_down(&self, panel: &mut Panel<Self>, lane: usize) -> bool {
        let slowdown = &mut panel.scalars.slowdown[lane];
        let possible = self.schedule == Schedule::Adaptive && self.params.eta() * *slowdown > SMALLEST_STEP;
        if possible {
            *slowdown /= SLOWDOWN;
        }
        possible
    }

    fn speed_up(&self, panel: &mut Panel<Self>) {
        panel.scalars.slowdown = [1.0; LANES];
    }
}
