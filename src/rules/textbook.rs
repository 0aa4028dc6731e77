//! The textbook schedules: one step size for all columns.
//!
//! A model is `w = scale · v`, so the L2 shrink costs O(1). The three planes are:
//!
//! - `v`;
//! - the lag, `Σ (scale_sum before the step) · Δv`, so that the iterates sum to `scale_sum · v − lag`;
//! - the L1 penalty that each weight has received (Tsuruoka, Tsujii and Ananiadou 2009).

use super::patience::{Patience, judge_models, slow_down};
use super::visit::{self, Iterate, Outcome, Step, Turn, visit_rows};
use super::{EpochEnd, Round, Rule, Scratch, Shared, Verdict, Visit};
use crate::bank::{Bank, Cursor, Kernel, Panel, Span, with_kernel};
use crate::data::Columns;
use crate::error::Result;
use crate::model::Weights;
use crate::simd::{LANES, Real, splat, vectorized};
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
        let (l1, l2) = if matches!(params.penalty, Penalty::Custom(_)) { (1.0, 0.0) } else { params.penalty.shares() };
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
        if !self.is_passive_aggressive() {
            let eta = rate * turn.prepared;
            return (eta, loss.derivative.clamp(-LARGEST_DERIVATIVE, LARGEST_DERIVATIVE), -eta * weight);
        }
        let (norm, bound) = (turn.prepared, weight * self.params.eta());
        let length = match self.schedule {
            Schedule::Pa1 => (loss.value * norm.recip()).min(bound),
            _ => loss.value * (bound / bound.mul_add(norm, 0.5)),
        };
        (rate * self.params.eta(), loss.derivative, -length)
    }

    /// Adds `factor · x` to `v`, then applies what is due of the L1 or custom penalty, and `positive`.
    #[inline(always)]
    fn constrained_update<K: Kernel>(&self, kernel: K, panel: &mut Panel, turn: Turn, factor: K::Lanes, averaging: bool) {
        let registers = &panel.registers;
        let (live, scale) = (kernel.load(&registers.live), kernel.load(&registers.scale));
        let (due, scale_sum, unscale) = (kernel.load(&registers.penalty_sum), kernel.load(&registers.scale_sum), live / scale);
        let floor = if self.params.positive { 0.0 } else { f64::NEG_INFINITY };
        let custom = matches!(self.params.penalty, Penalty::Custom(_));
        let [v, lag, received] = panel.planes.each_mut().map(|plane| &mut **plane);
        kernel.update(turn.row.span, live.nonzero(), #[inline(always)] |at| {
            let (old, had, due, unscale) = (at.cell(v), at.cell(received), at.model(due), at.model(unscale));
            let stepped = at.entry(turn.row.values).mul_add(at.model(factor), old);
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
        });
    }

    /// Folds the scale into `v`.
    #[cold]
    #[inline(never)]
    fn rescale(panel: &mut Panel) {
        let (registers, span) = (&mut panel.registers, Span::all(panel.grid.width));
        let [v, lag, _] = panel.planes.each_mut().map(|plane| &mut **plane);
        let averaging = registers.scale_sum != [0.0; LANES];
        with_kernel!(panel.grid.layout, false, kernel => {
            let (scale, scale_sum) = (kernel.load(&registers.scale), kernel.load(&registers.scale_sum));
            kernel.update(span, panel.grid.mask(), #[inline(always)] |at| {
                if averaging {
                    at.add(lag, -scale_sum, at.cell(v));
                }
                at.set(v, at.cell(v) * at.model(scale));
            });
        });
        (registers.scale, registers.scale_sum) = ([1.0; LANES], [0.0; LANES]);
    }
}

impl Step for Textbook {
    #[inline(always)]
    fn weight<K: Kernel>(&self, kernel: K, panel: &Panel, _: Shared, which: Iterate) -> impl Fn(K::At) -> K::Value {
        let (registers, [v, lag, _]) = (&panel.registers, panel.planes.each_ref().map(|plane| &**plane));
        let steps = kernel.load(&registers.averaged);
        let averaged = which == Iterate::Returned && steps.nonzero() != 0;
        let of_lag = (-steps.recip()).when(steps.differs(0.0), 0.0);
        let scale = kernel.load(&registers.scale);
        let of_v = (kernel.load(&registers.scale_sum) / steps).when(steps.differs(0.0), scale);
        #[inline(always)]
        move |at| match averaged {
            true => at.cell(lag).mul_add(at.model(of_lag), at.cell(v) * at.model(of_v)),
            false => at.cell(v) * at.model(scale),
        }
    }

    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, panel: &Panel, turn: Turn, models: u8) -> K::Lanes {
        kernel.dot(turn.row.span, models, turn.row.values, &panel.planes[0]) * kernel.load(&panel.registers.scale)
    }

    #[inline(always)]
    fn learn<K: Kernel>(&self, kernel: K, panel: &mut Panel, turn: Turn, outcome: Outcome<K::Lanes>) {
        if self.schedule == Schedule::Pa1 && turn.prepared == 0.0 {
            return;
        }
        let live = kernel.load(&panel.registers.live);
        let (eta, direction, length) = self.plan(turn, kernel.load(&panel.registers.rate) * live, outcome);

        let mut scale = kernel.load(&panel.registers.scale) * eta.mul_add(-self.l2, 1.0).max(0.0);
        scale.store(&mut panel.registers.scale);
        if K::Lanes::bits(scale.lt(self.smallest_scale)) != 0 {
            Self::rescale(panel);
            scale = kernel.splat(1.0);
        }

        let (factor, row) = (direction * (length / scale), turn.row);
        let averaging = self.params.average.is_some_and(|start| turn.step >= start);
        if self.constrained {
            (eta * self.l1).add_to(&mut panel.registers.penalty_sum);
            self.constrained_update(kernel, panel, turn, factor, averaging);
        } else {
            let lag = averaging.then_some(kernel.load(&panel.registers.scale_sum));
            visit::add_row(kernel, panel, row, factor, lag);
        }

        let registers = &mut panel.registers;
        if self.params.fit_intercept {
            let damping = if K::SPARSE { SPARSE_INTERCEPT_DAMPING } else { 1.0 };
            direction.mul_add(length * damping, eta * (-self.nu * damping)).add_to(&mut registers.intercept);
        }
        if averaging {
            visit::extend_average(kernel, registers, live, scale);
        }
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
            with_kernel!(block.is_sparse(), kernel => for position in visit.positions.clone() {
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
        visit_rows(self, panels, visit, scratch);
        Ok(())
    }

    fn export(&self, panel: &Panel, shared: Shared, span: Span, target: &mut Weights) {
        visit::export(self, panel, shared, span, target);
    }

    fn import(&self, bank: &mut Bank, _: &Columns, weights: &[Weights], _: u64) {
        visit::encode(bank, weights, 1.0, 0.0);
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
        for Panel { registers, grid, .. } in &mut bank.panels {
            let losses = std::mem::take(&mut registers.loss);
            let Some(tol) = self.params.tol.filter(|_| rows > 0.0) else { continue };
            let patience = Patience { tol, epochs: self.params.n_iter_no_change };
            for (lane, loss) in losses.into_iter().enumerate().take(grid.models) {
                if patience.runs_out(loss / rows, &mut registers.best[lane], &mut registers.strikes[lane]) {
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
