//! The textbook schedules: one step size for all columns.
//!
//! A model is `w = scale · v`, so the L2 shrink costs O(1). The three planes are:
//!
//! - `v`;
//! - the lag, `Σ (scale_sum before the step) · Δv`, so that the iterates sum to `scale_sum · v − lag`;
//! - the L1 penalty that each weight has received (Tsuruoka, Tsujii and Ananiadou 2009).

use super::patience::{Patience, judge_models, slow_down};
use super::step::{Addition, Iterate, Outcome, State, Step, Turn, extend_average};
use super::sweep;
use super::visit::visit_rows;
use super::{EpochEnd, Round, Rule, Scratch, Shared, Verdict, Visit};
use crate::bank::{Bank, Panel, Registers};
use crate::data::{BLOCK_ROWS, Columns};
use crate::error::Result;
use crate::kernel::{Cursor, Kernel, LANES, Lanes, Real, Span, splat, vectorized, with_kernel};
use crate::model::Weights;
use crate::{Params, Penalty, Schedule};

const LARGEST_DERIVATIVE: f64 = 1e12;
/// Sparse rows move the intercept far more often than any weight, so they move it less.
const SPARSE_INTERCEPT_DAMPING: f64 = 0.01;
/// In a stream, `adaptive` judges progress over at least this many rows, and a third of those so far.
const SHORTEST_WINDOW: u64 = 1000;

pub struct Textbook {
    params: Params,
    schedule: Schedule,
    /// `α` times the penalty's shares.
    l1: f64,
    l2: f64,
    /// Whether the weights need more after a step than the L2 shrink.
    constrained: bool,
    nu: f64,
    /// `α^−0.75 − 1`, for `optimal`.
    delay: f64,
    /// Below this the scale is folded into `v`. The average loses as many digits as the scale has lost.
    smallest_scale: f64,
}

impl Textbook {
    pub fn new(params: Params, schedule: Schedule) -> Self {
        let (l1, l2) =
            if matches!(params.penalty, Penalty::Custom(_)) { (1.0, 0.0) } else { params.penalty.shares() };
        Self {
            schedule,
            l1: l1 * params.alpha,
            l2: l2 * params.alpha,
            constrained: l1 > 0.0 || params.positive,
            nu: params.nu(),
            delay: params.alpha.powf(-0.75) - 1.0,
            smallest_scale: if params.average.is_some() { 1e-4 } else { 1e-9 },
            params,
        }
    }

    fn is_passive_aggressive(&self) -> bool {
        matches!(self.schedule, Schedule::Pa1 | Schedule::Pa2)
    }

    /// `η` at step `t`.
    #[inline(always)]
    fn step_size<R: Real>(&self, t: R) -> R {
        match self.schedule {
            Schedule::Optimal => ((t + self.delay) * self.params.alpha).recip(),
            Schedule::Invscaling => (t.ln() * -self.params.exponent()).exp() * self.params.eta(),
            _ => t.splat(self.params.eta()),
        }
    }

    /// `η`, and the factors of the step that moves `w` by `direction · length · x`.
    #[inline(always)]
    fn plan<R: Real>(&self, turn: Turn, rate: R, Outcome { weight, loss, .. }: Outcome<R>) -> (R, R, R) {
        if turn.plain || !self.is_passive_aggressive() {
            let eta = rate * turn.prepared();
            let bounded = turn.plain && !turn.loss.can_blow_up();
            let derivative = if bounded {
                loss.derivative
            } else {
                loss.derivative.clamp(-LARGEST_DERIVATIVE, LARGEST_DERIVATIVE)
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

    /// Adds `factor · x` to `v`, then applies what is due of the L1 or custom penalty, and `positive`.
    #[inline(always)]
    fn constrained_update<K: Kernel>(
        &self,
        kernel: K,
        panel: &mut Panel,
        registers: &Registers<K::Lanes>,
        turn: Turn,
        factor: K::Lanes,
    ) {
        let &Registers { live, scale, penalty_sum: due, scale_sum, .. } = registers;
        let (row, unscale, averaging) = (turn.row(kernel), live / scale, self.params.average.is_some());
        let floor = if self.params.positive { 0.0 } else { f64::NEG_INFINITY };
        let custom = matches!(self.params.penalty, Penalty::Custom(_));
        let [v, lag, received] = panel.planes.each_mut().map(|plane| &mut **plane);
        kernel.update(
            row.span,
            live.nonzero(),
            #[inline(always)]
            |at| {
                let (old, had, due, unscale) =
                    (at.cell(v), at.cell(received), at.model(due), at.model(unscale));
                let stepped = at.entry(row.values).mul_add(at.model(factor), old);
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
                    at.add(lag, scale_sum, new - old);
                }
            },
        );
    }

    /// Folds the scale into `v`. The caller resets the two registers.
    #[cold]
    #[inline(never)]
    fn rescale(panel: &mut Panel, scale: Lanes, scale_sum: Lanes) {
        let [v, lag, _] = panel.planes.each_mut().map(|plane| &mut **plane);
        let averaging = scale_sum != [0.0; LANES];
        with_kernel!(model: panel.grid.layout, false, kernel => {
            let (scale, scale_sum) = (kernel.load(&scale), kernel.load(&scale_sum));
            kernel.update(Span::all(panel.grid.width), panel.grid.mask(), #[inline(always)] |at| {
                if averaging {
                    at.add(lag, -scale_sum, at.cell(v));
                }
                at.set(v, at.cell(v) * at.model(scale));
            });
        });
    }

    /// Whether a block of rows can go by without a rescale, which a tile has no room for. Rescales first if so.
    fn clear_the_way(&self, panels: &mut [Panel], largest_step: f64) -> bool {
        let shrink = 1.0 - BLOCK_ROWS as f64 * largest_step * self.l2;
        for panel in panels.iter_mut().filter(|_| shrink >= 0.5) {
            let Registers { scale, scale_sum, .. } = panel.registers;
            if scale.iter().any(|&scale| scale < 4.0 * self.smallest_scale) {
                Self::rescale(panel, scale, scale_sum);
                (panel.registers.scale, panel.registers.scale_sum) = ([1.0; LANES], [0.0; LANES]);
            }
        }
        shrink >= 0.5
    }
}

impl Step for Textbook {
    const ADDS_ROWS: bool = true;

    #[inline(always)]
    fn is_plain(&self) -> bool {
        !self.constrained && !self.is_passive_aggressive() && self.params.average.is_none()
    }

    #[inline(always)]
    fn lags(&self, _: &Panel) -> bool {
        self.params.average.is_some()
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (panel, registers): State<K>,
        _: Shared,
        which: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let (&Registers { averaged: steps, scale, scale_sum, .. }, v, lag) =
            (registers, &*panel.planes[0], &*panel.planes[1]);
        let averaged = which == Iterate::Returned && steps.nonzero() != 0;
        let (of_v, of_lag) = (
            (scale_sum / steps).when(steps.differs(0.0), scale),
            (-steps.recip()).when(steps.differs(0.0), 0.0),
        );
        #[inline(always)]
        move |at| match averaged {
            true => at.cell(lag).mul_add(at.model(of_lag), at.cell(v) * at.model(of_v)),
            false => at.cell(v) * at.model(scale),
        }
    }

    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, (panel, _): State<K>, turn: Turn, models: u8) -> K::Lanes {
        let row = turn.row(kernel);
        kernel.dot(row.span, models, row.values, &panel.planes[0])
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
        let nothing = [kernel.splat(0.0); 2];
        if !turn.plain && self.schedule == Schedule::Pa1 && turn.prepared() == 0.0 {
            return nothing;
        }
        let (eta, direction, length) = self.plan(turn, registers.rate * registers.live, outcome);
        registers.scale = registers.scale * eta.mul_add(-self.l2, 1.0).max(0.0);
        if K::Lanes::bits(registers.scale.lt(self.smallest_scale)) != 0 {
            Self::rescale(panel, kernel.unload(registers.scale), kernel.unload(registers.scale_sum));
            (registers.scale, registers.scale_sum) = (kernel.splat(1.0), kernel.splat(0.0));
        }

        let factor = direction * (length / registers.scale);
        let mut addition = [factor, factor * registers.scale_sum];
        if !turn.plain && self.constrained {
            registers.penalty_sum = eta.mul_add(self.l1, registers.penalty_sum);
            self.constrained_update(kernel, panel, registers, turn, factor);
            addition = nothing;
        }
        let damping =
            f64::from(self.params.fit_intercept) * if K::SPARSE { SPARSE_INTERCEPT_DAMPING } else { 1.0 };
        registers.intercept =
            direction.mul_add(length * damping, eta.mul_add(-self.nu * damping, registers.intercept));
        if !turn.plain && self.params.average.is_some_and(|start| turn.step >= start) {
            extend_average(registers, registers.live, registers.scale);
        }
        addition
    }
}

impl Rule for Textbook {
    #[inline(always)]
    fn params(&self) -> &Params {
        &self.params
    }

    fn planes(&self) -> usize {
        if self.constrained { 3 } else { 1 + usize::from(self.params.average.is_some()) }
    }

    fn train(&self, panels: &mut [Panel], visit: Visit, scratch: &mut Scratch) -> Result<()> {
        let block = &visit.batch.block;
        if self.is_passive_aggressive() {
            with_kernel!(columns: block.is_sparse(), kernel => for position in visit.positions.clone() {
                let row = block.row(position);
                scratch.by_row[position] = kernel.sum(row.span, 1, #[inline(always)] |at, sum| {
                    at.entry(row.values).mul_add(at.entry(row.values), sum)
                });
            });
        } else {
            vectorized!(simd => for first in (0..block.len()).step_by(LANES) {
                let t = splat(simd, 0.0).each_lane(|lane| lane as f64) + (visit.clock + first as u64 + 1) as f64;
                self.step_size(t).store(&mut scratch.by_row[first..]);
            });
        }
        let ends = scratch.by_row[0].max(scratch.by_row[block.len() - 1]);
        let largest_step = if self.is_passive_aggressive() { self.params.eta() } else { ends };
        let may_tile = visit.may_tile
            && !self.constrained
            && !block.is_sparse()
            && self.clear_the_way(panels, largest_step);
        visit_rows(self, panels, Visit { may_tile, ..visit }, scratch);
        Ok(())
    }

    fn export(&self, panel: &Panel, shared: Shared, span: Span, target: &mut Weights) {
        sweep::export(self, panel, shared, span, target);
    }

    fn import(&self, bank: &mut Bank, _: &Columns, weights: &[Weights], _: u64) {
        sweep::encode(bank, weights, 1.0, 0.0);
    }

    fn end_epoch(&self, bank: &mut Bank, columns: &Columns, epoch: &EpochEnd) -> Result<Verdict> {
        Ok(judge_models(self, bank, columns, epoch, self.step_size(epoch.clock as f64)))
    }

    fn round_length(&self, _: &Columns, clock: u64, online: bool) -> Option<u64> {
        (online && self.schedule == Schedule::Adaptive).then_some(SHORTEST_WINDOW.max(clock / 3))
    }

    /// A window of a stream stands in for an epoch. Only its loss counts: the penalty would cost a pass.
    fn start_round(&self, bank: &mut Bank, _: &Columns, round: &Round) {
        let rows = std::mem::replace(&mut bank.pace.dial.horizon, (round.end - round.start) as f64);
        for Panel { registers, standing, grid, .. } in &mut bank.panels {
            let losses = std::mem::take(&mut registers.loss);
            let Some(tol) = self.params.tol.filter(|_| rows > 0.0) else { continue };
            let patience = Patience { tol, epochs: self.params.n_iter_no_change };
            for (lane, loss) in losses.into_iter().enumerate().take(grid.models) {
                if patience.runs_out(loss / rows, &mut standing.best[lane], &mut standing.strikes[lane]) {
                    slow_down(&self.params, registers, lane);
                }
            }
        }
    }

    fn may_touch_all(&self, panel: &Panel, clock: u64, rows: usize) -> bool {
        // Every schedule is monotone, so its largest step is at one end.
        let eta = f64::max(self.step_size((clock + 1) as f64), self.step_size((clock + rows as u64) as f64));
        let shrink = f64::max(1.0 - eta * self.l2, 0.0).powf(rows as f64);
        panel.registers.scale.iter().any(|scale| scale * shrink < self.smallest_scale * (1.0 + 1e-6))
    }

    fn slow_down(&self, bank: &mut Bank) -> bool {
        let mut slowed = false;
        for Panel { registers, grid, .. } in &mut bank.panels {
            (0..grid.models).for_each(|lane| slowed |= slow_down(&self.params, registers, lane));
        }
        slowed
    }
}
