//! The scale-free step on one row.

use super::{ScaleFree, averaged, is_anchored};
use crate::Loss;
use crate::bank::{Panel, Registers};
use crate::kernel::{Cursor, Kernel, Real, Span, with_kernel};
use crate::problem::Pull;
use crate::rules::Shared;
use crate::rules::preconditioner::FLOOR;
use crate::rules::step::{Addition, Iterate, Outcome, State, Step, Turn, extend_average};

impl Step for ScaleFree {
    const ADDS_ROWS: bool = true;
    const PULLS: bool = true;
    const READS_SCALED: bool = true;

    #[inline(always)]
    fn is_plain(&self) -> bool {
        !self.has_dead_zone
    }

    #[inline(always)]
    fn lags(&self, panel: &Panel) -> bool {
        !is_anchored(panel)
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (panel, registers): State<K>,
        shared: Shared,
        which: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        let (z, lag, pace) = (&*panel.planes[0], &*panel.planes[1], shared.pace);
        let (stiffness, rates, horizon) = (&*pace.columns[0], &*pace.columns[1], pace.dial.horizon);
        let average = averaged::Average::of(registers, horizon);
        let averaged = which == Iterate::Returned && registers.averaged.nonzero() != 0;
        #[inline(always)]
        move |at| {
            let cell = at.cell(z);
            if averaged {
                average.weight(self, at, average.pull(at, cell, at.cell(lag)), at.column(stiffness))
            } else {
                self.dead_zone(cell.splat(horizon)).excess(cell) * at.column(rates)
            }
        }
    }

    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, (panel, _): State<K>, turn: Turn, models: u8) -> K::Lanes {
        let (row, z, horizon) = (turn.row(kernel), &*panel.planes[0], turn.shared.pace.dial.horizon);
        let scaled = row.part(&turn.scratch.scaled);
        if turn.plain || !self.has_dead_zone {
            return kernel.dot(row.span, models, scaled, z);
        }
        kernel.sum(
            row.span,
            models,
            #[inline(always)]
            |at, sum| at.entry(scaled).mul_add(self.dead_zone(sum.splat(horizon)).excess(at.cell(z)), sum),
        )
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
        let (Outcome { y, weight, loss, .. }, dial) = (outcome, &turn.shared.pace.dial);
        let mut pull = turn.pull(panel, outcome);
        let previous = pull.previous;
        // Softmax pulls were balanced for the whole reach.
        if !turn.plain && self.has_dead_zone && !matches!(turn.loss, Loss::Softmax) {
            let of_intercept = kernel.splat(dial.intercept_rate + FLOOR);
            let bound = turn.loss.implicit_pull(Pull { reach: of_intercept, ..pull }, loss) - previous;
            pull.reach = of_intercept + self.live_reach(kernel, panel, turn, bound);
        }
        let new = turn.loss.implicit_pull(pull, loss);
        let change = new - previous;

        let addition = [change, change * registers.averaged];
        registers.intercept = change.mul_add(dial.intercept_rate, registers.intercept);
        if is_anchored(panel) {
            new.set_nth(&mut panel.pulls, turn.id());
            registers.churn = (change * pull.reach).mul_add(change, registers.churn);
        } else {
            // Later iterates count for more, and `scale_sum` collects the horizon that each had.
            extend_average(registers, kernel.splat(turn.step as i64 as f64), kernel.splat(dial.horizon));
        }
        if turn.loss.has_own_units() {
            let (bend, basis) = turn.loss.curvature(y, loss);
            (registers.bend, registers.bend_basis) =
                (weight.mul_add(bend, registers.bend), weight.mul_add(basis, registers.bend_basis));
        }
        addition
    }
}

impl ScaleFree {
    /// `xᵀDx` over the columns that a change in pull of up to `bound` can bring out of the dead zone.
    #[inline(always)]
    fn live_reach<K: Kernel>(&self, kernel: K, panel: &Panel, turn: Turn, bound: K::Lanes) -> K::Lanes {
        let (row, z, horizon) = (turn.row(kernel), &*panel.planes[0], turn.shared.pace.dial.horizon);
        let scaled = row.part(&turn.scratch.scaled);
        kernel.sum(
            row.span,
            bound.nonzero(),
            #[inline(always)]
            |at, sum| {
                let (value, cell) = (at.entry(row.values), at.cell(z));
                let (zone, moved) =
                    (self.dead_zone(cell.splat(horizon)), value.mul_add(at.model(bound), cell));
                let moves = (zone.excess(moved) - zone.excess(cell)).differs(0.0);
                value.mul_add(at.entry(scaled), sum).when(moves, sum)
            },
        )
    }

    /// Takes an implicit step of unbounded pull on the origin, as if it were a row whose score must be zero.
    pub(super) fn tie_intercept(&self, panel: &mut Panel, Shared { pace, columns }: Shared) {
        let (centres, dial, rates) = (columns.centres(), &pace.dial, &*pace.columns[1]);
        let span =
            if columns.tally.dense { columns.span() } else { Span::listed(columns.width, centres.columns) };
        let Panel { registers, planes: [z, lag, _], grid, pulls, .. } = panel;
        with_kernel!(model: grid.layout, span.is_sparse(), kernel => {
            let intercept = kernel.load(&registers.intercept);
            let offset = kernel.fold::<false>(span, grid.mask(), #[inline(always)] |at, sum| {
                let weight = self.dead_zone(sum.splat(dial.horizon)).excess(at.cell(z)) * at.column(rates);
                weight.mul_add(at.column(centres.values), sum)
            });
            let reach = kernel.fold::<false>(span, grid.mask(), #[inline(always)] |at, sum| {
                (at.column(centres.values) * at.column(rates)).mul_add(at.column(centres.values), sum)
            });
            let pull = (intercept - offset) / (reach + dial.intercept_rate) * kernel.load(&registers.live);
            kernel.update(span, grid.mask(), #[inline(always)] |at| {
                at.add(z, pull, at.column(centres.values));
                at.add(lag, pull * kernel.load(&registers.averaged) * f64::from(pulls.is_empty()), at.column(centres.values));
            });
            (intercept - pull * dial.intercept_rate).store(&mut registers.intercept);
        });
    }
}
