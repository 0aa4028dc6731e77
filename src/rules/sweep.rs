//! The passes over a whole panel that every rule shares.

use super::Shared;
use super::step::{Iterate, Step};
use crate::bank::{Bank, Panel};
use crate::kernel::{Cursor, Kernel, Lanes, Real, Span, with_kernel};
use crate::model::Weights;

/// [`Rule::import`](super::Rule::import) for a first plane of `stiffness · w + threshold · sign(w)`.
pub fn encode(bank: &mut Bank, weights: &[Weights], stiffness: f64, threshold: f64) {
    for (panel, weights) in bank.panels.iter_mut().zip(weights) {
        for (cell, &weight) in panel.planes[0].iter_mut().zip(&*weights.values).filter(|pair| *pair.1 != 0.0)
        {
            *cell = weight * stiffness + threshold.copysign(weight);
        }
    }
}

/// [`Rule::export`](super::Rule::export) for any rule.
pub fn export(rule: &impl Step, panel: &Panel, shared: Shared, span: Span, target: &mut Weights) {
    with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
        let registers = panel.held(kernel);
        let (weight, values) = (rule.weight(kernel, (panel, &registers), shared, Iterate::Returned), &mut *target.values);
        kernel.update(span, panel.grid.mask(), #[inline(always)] |at| at.set(values, weight(at)));
    });
    target.intercepts = returned_intercepts(panel);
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
pub fn weighted_sum(
    rule: &impl Step,
    panel: &Panel,
    shared: Shared,
    which: Iterate,
    span: Span,
    entries: &[f64],
) -> Lanes {
    with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
        let registers = panel.held(kernel);
        let weight = rule.weight(kernel, (panel, &registers), shared, which);
        kernel.total(span, panel.grid.mask(), #[inline(always)] |at, sum| at.entry(entries).mul_add(weight(at), sum))
    })
}

/// The penalty of each model's latest weights, `alpha` included. Not finite if any weight isn't.
pub fn penalties(rule: &impl Step, panel: &Panel, shared: Shared) -> Lanes {
    let (span, params) = (shared.columns.span(), rule.params());
    let sums = with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
        let registers = panel.held(kernel);
        let weight = rule.weight(kernel, (panel, &registers), shared, Iterate::Latest);
        kernel.total(span, panel.grid.mask(), #[inline(always)] |at, sum| sum + params.penalty.cost(weight(at)))
    });
    sums.map(|sum| sum * params.alpha)
}

/// How far the returned models have moved since the last call, as the mean square change of their scores
/// if the columns were uncorrelated. The third plane keeps the weights in between.
pub fn drift(rule: &impl Step, panel: &mut Panel, shared: Shared) -> f64 {
    let span = shared.columns.span();
    let moments = span.tabulate(|column| shared.columns.moment(column));
    let mut previous = std::mem::take(&mut panel.planes[2]);
    let moved = with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
        let registers = panel.held(kernel);
        let weight = rule.weight(kernel, (panel, &registers), shared, Iterate::Returned);
        kernel.total(span, panel.grid.mask(), #[inline(always)] |at, sum| {
            let (now, before) = (weight(at), at.cell(&previous));
            at.set(&mut previous, now);
            ((now - before) * at.entry(&moments)).mul_add(now - before, sum)
        })
    });
    panel.planes[2] = previous;
    let intercepts = returned_intercepts(panel);
    let before = std::mem::replace(&mut panel.standing.checkpoint, intercepts);
    let of_model =
        |lane: usize| moved[lane] + shared.columns.mean_weight() * (intercepts[lane] - before[lane]).powi(2);
    (0..panel.grid.models).map(of_model).sum()
}
