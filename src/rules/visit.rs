//! The one loop over rows, and the passes over a panel that every rule shares.

use std::ops::Range;

use super::{Rule, Shared};
use crate::bank::{Bank, Cursor, Kernel, Lanes, Panel, Registers, Span, with_kernel};
use crate::data::{BLOCK_ROWS, Batch, Row};
use crate::loss::Evaluation;
use crate::model::Weights;
use crate::simd::{Buffer, Real, prefetch};
use crate::Loss;

/// Sparse rows prefetch their weights once a plane outgrows the second-level cache.
const PREFETCH_FROM_CELLS: usize = 1 << 15;

/// Some rows of a staged batch.
#[derive(Clone)]
pub struct Visit<'a> {
    pub batch: &'a Batch,
    pub positions: Range<usize>,
    /// The number of steps before the batch's first row.
    pub clock: u64,
    pub shared: Shared<'a>,
}

/// What a rule works out for a batch before it visits the rows.
#[derive(Default)]
pub struct Scratch {
    /// The batch's values, each times its column's step size.
    pub scaled: Buffer,
    /// One number for each row: its step size, or its norm.
    pub by_row: [f64; BLOCK_ROWS],
}

/// The row that is being visited.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub row: Row<'a>,
    /// The row's number in its matrix.
    pub id: usize,
    /// The number of this step, from 1.
    pub step: u64,
    /// The row's parts of the [`Scratch`].
    pub scaled: &'a [f64],
    pub prepared: f64,
    pub shared: Shared<'a>,
}

/// How a panel's models fare on that row.
#[derive(Clone, Copy)]
pub struct Outcome<R> {
    pub y: R,
    pub weight: R,
    pub score: R,
    pub loss: Evaluation<R>,
}

/// Which of a model's two sets of weights is meant, where the rule averages.
#[derive(Clone, Copy, PartialEq)]
pub enum Iterate {
    Latest,
    Returned,
}

/// The formulas of a rule, written once for all kernels.
pub trait Step: Rule {
    /// Whether the rule fills [`Scratch::scaled`].
    const SCALES_ROWS: bool = false;

    /// The weight at a cursor.
    fn weight<K: Kernel>(&self, kernel: K, panel: &Panel, shared: Shared, which: Iterate) -> impl Fn(K::At) -> K::Value;

    /// `w·x`, without the intercept.
    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, panel: &Panel, turn: Turn, models: u8) -> K::Lanes {
        let weight = self.weight(kernel, panel, turn.shared, Iterate::Latest);
        kernel.sum(turn.row.span, models, #[inline(always)] |at, sum| at.entry(turn.row.values).mul_add(weight(at), sum))
    }

    fn learn<K: Kernel>(&self, kernel: K, panel: &mut Panel, turn: Turn, outcome: Outcome<K::Lanes>);
}

pub fn visit_rows(rule: &impl Step, panels: &mut [Panel], visit: Visit, scratch: &Scratch) {
    if !panels[0].pulls.is_empty() {
        for panel in &*panels {
            visit.batch.upcoming.iter().for_each(|&row| prefetch(&panel.pulls, row as usize * panel.grid.lanes()));
        }
    }
    with_kernel!(panels[0].grid.layout, visit.batch.block.is_sparse(), kernel => run(kernel, rule, panels, visit, scratch));
}

#[inline(always)]
fn run<K: Kernel, R: Step>(kernel: K, rule: &R, panels: &mut [Panel], visit: Visit, scratch: &Scratch) {
    let Visit { batch, positions, clock, shared } = visit;
    let panels = if K::Lanes::LANES == 1 { &mut panels[..1] } else { panels };
    let softmax = K::Lanes::LANES > 1 && matches!(rule.params().loss, Loss::Softmax);
    for position in positions {
        let row = batch.block.row_as(K::SPARSE, position);
        let turn = Turn {
            row,
            id: batch.block.ids()[position] as usize,
            step: clock + position as u64 + 1,
            scaled: if R::SCALES_ROWS { row.part(&scratch.scaled) } else { &[] },
            prepared: scratch.by_row[position],
            shared,
        };
        let log_partition = if softmax { log_partition(kernel, rule, panels, turn) } else { 0.0 };
        for panel in &mut *panels {
            let live = kernel.load(&panel.registers.live).nonzero();
            if live == 0 {
                continue;
            }
            if K::SPARSE && panel.planes[0].len() >= PREFETCH_FROM_CELLS && position + 1 < batch.block.len() {
                let next = batch.block.row_as(true, position + 1).span;
                kernel.update(next, live, #[inline(always)] |at| at.prefetch(&panel.planes[0]));
            }
            let score = if softmax {
                kernel.load(&panel.registers.score) - log_partition
            } else {
                rule.product(kernel, panel, turn, live) + kernel.load(&panel.registers.intercept)
            };
            let (y, weight) = (batch.targets(kernel, position, panel), batch.model_weights(kernel, position, panel));
            let loss = rule.params().loss.evaluate(y, score);
            (weight * loss.value).add_to(&mut panel.registers.loss);
            rule.learn(kernel, panel, turn, Outcome { y, weight, score, loss });
        }
    }
}

/// `ln Σ e^score` over all the models. Each panel keeps its scores.
#[inline(always)]
fn log_partition<K: Kernel>(kernel: K, rule: &impl Step, panels: &mut [Panel], turn: Turn) -> f64 {
    const NEVER: f64 = -1e300;
    let mut highest = kernel.splat(NEVER);
    for panel in &mut *panels {
        let score = rule.product(kernel, panel, turn, panel.grid.mask()) + kernel.load(&panel.registers.intercept);
        let score = score.when(kernel.load(&panel.registers.live).differs(0.0), NEVER);
        score.store(&mut panel.registers.score);
        highest = highest.max(score);
    }
    let (highest, mut sum) = (highest.largest(), kernel.splat(0.0));
    for panel in &*panels {
        sum = sum + (kernel.load(&panel.registers.score) - highest).exp();
    }
    highest + Real::ln(sum.sum())
}

/// Adds `factor · x` to the first plane. With `lag`, adds that multiple of it to the second.
#[inline(always)]
pub fn add_row<K: Kernel>(kernel: K, panel: &mut Panel, row: Row, factor: K::Lanes, lag: Option<K::Lanes>) {
    let [first, second, _] = &mut panel.planes;
    let (first, second) = (&mut **first, &mut **second);
    match lag {
        None => kernel.update(row.span, factor.nonzero(), #[inline(always)] |at| at.add(first, factor, at.entry(row.values))),
        Some(lag) => kernel.update(row.span, factor.nonzero(), #[inline(always)] |at| {
            at.add(first, factor, at.entry(row.values));
            at.add(second, factor * lag, at.entry(row.values));
        }),
    }
}

/// Adds the latest iterate to the average, with this `weight`.
#[inline(always)]
pub fn extend_average<K: Kernel>(kernel: K, registers: &mut Registers, weight: K::Lanes, scale: K::Lanes) {
    weight.add_to(&mut registers.averaged);
    (weight * scale).add_to(&mut registers.scale_sum);
    (weight * kernel.load(&registers.intercept)).add_to(&mut registers.intercept_sum);
}

/// [`Rule::import`](super::Rule::import) for a first plane of `stiffness · w + threshold · sign(w)`.
pub fn encode(bank: &mut Bank, weights: &[Weights], stiffness: f64, threshold: f64) {
    for (panel, weights) in bank.panels.iter_mut().zip(weights) {
        for (cell, &weight) in panel.planes[0].iter_mut().zip(&*weights.values).filter(|pair| *pair.1 != 0.0) {
            *cell = weight * stiffness + threshold.copysign(weight);
        }
    }
}

/// [`Rule::export`](super::Rule::export) for any rule.
pub fn export(rule: &impl Step, panel: &Panel, shared: Shared, span: Span, target: &mut Weights) {
    with_kernel!(panel.grid.layout, span.is_sparse(), kernel => {
        let (weight, values) = (rule.weight(kernel, panel, shared, Iterate::Returned), &mut *target.values);
        kernel.update(span, panel.grid.mask(), #[inline(always)] |at| at.set(values, weight(at)));
    });
    target.intercepts = returned_intercepts(panel);
    let centres = shared.columns.centres();
    if !centres.columns.is_empty() {
        let span = shared.columns.centred_span();
        let entries = span.tabulate(|column| centres.values[column]);
        let offsets = weighted_sum(rule, panel, shared, Iterate::Returned, span, &entries);
        target.intercepts.iter_mut().zip(offsets).for_each(|(intercept, offset)| *intercept -= offset);
    }
}

/// The averaged intercepts, or the latest ones where averaging hasn't begun.
pub fn returned_intercepts(panel: &Panel) -> Lanes {
    let registers = &panel.registers;
    std::array::from_fn(|lane| match registers.averaged[lane] {
        0.0 => registers.intercept[lane],
        averaged => registers.intercept_sum[lane] / averaged,
    })
}

/// `Σ entry · weight` over a span, for each model.
pub fn weighted_sum(rule: &impl Step, panel: &Panel, shared: Shared, which: Iterate, span: Span, entries: &[f64]) -> Lanes {
    with_kernel!(panel.grid.layout, span.is_sparse(), kernel => {
        let weight = rule.weight(kernel, panel, shared, which);
        kernel.unload(kernel.sum(span, panel.grid.mask(), #[inline(always)] |at, sum| at.entry(entries).mul_add(weight(at), sum)))
    })
}

/// The penalty of each model's latest weights, `alpha` included. Not finite if any weight isn't.
pub fn penalties(rule: &impl Step, panel: &Panel, shared: Shared) -> Lanes {
    let (span, params) = (shared.columns.span(), rule.params());
    with_kernel!(panel.grid.layout, span.is_sparse(), kernel => {
        let weight = rule.weight(kernel, panel, shared, Iterate::Latest);
        let sum = kernel.sum(span, panel.grid.mask(), #[inline(always)] |at, sum| sum + params.penalty.cost(weight(at)));
        kernel.unload(sum * params.alpha)
    })
}

/// How far the returned models have moved since the last call, as the mean square change of their scores
/// if the columns were uncorrelated. The third plane keeps the weights in between.
pub fn drift(rule: &impl Step, panel: &mut Panel, shared: Shared) -> f64 {
    let span = shared.columns.span();
    let moments = span.tabulate(|column| shared.columns.moment(column));
    let mut previous = std::mem::take(&mut panel.planes[2]);
    let moved = with_kernel!(panel.grid.layout, span.is_sparse(), kernel => {
        let weight = rule.weight(kernel, panel, shared, Iterate::Returned);
        kernel.unload(kernel.sum(span, panel.grid.mask(), #[inline(always)] |at, sum| {
            let (now, before) = (weight(at), at.cell(&previous));
            at.set(&mut previous, now);
            ((now - before) * at.entry(&moments)).mul_add(now - before, sum)
        }))
    });
    panel.planes[2] = previous;
    let intercepts = returned_intercepts(panel);
    let before = std::mem::replace(&mut panel.registers.checkpoint, intercepts);
    let of_model = |lane: usize| moved[lane] + shared.columns.mean_weight() * (intercepts[lane] - before[lane]).powi(2);
    (0..panel.grid.models).map(of_model).sum()
}
