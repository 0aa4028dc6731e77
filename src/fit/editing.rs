//! Changes to a model between batches: other weights, more classes, other parameters, or the mean of several.

use std::sync::Arc;

use super::widening::widened;
use super::{Current, Memory, Origin, Record, Training};
use crate::data::{Numbering, Outputs, seeded};
use crate::error::{Error, Result, require, require_length};
use crate::kernel::{Layout, zeroed};
use crate::model::{Link, Weights};
use crate::params::{CheckedParams, ClassWeight, Params, Setup};
use crate::problem::{Loss, Scales};

/// Weights given without data are laid out for sparse rows from this width on.
pub const LIKELY_SPARSE_FROM: usize = 10_000;

/// A model at rest with other weights, and the step count and statistics of the `old`.
fn successor(old: &Training, setup: Setup, weights: Arc<Weights>, origin: Origin) -> Result<Training> {
    // Statistics that were never centred have lost the digits that an intercept needs.
    let keeps_statistics =
        setup.params.is_scale_free() && (old.setup.params.fit_intercept || !setup.params.fit_intercept);
    let statistics = if keeps_statistics { old.current.shared_statistics()? } else { None };
    let same_units =
        setup.params.is_rescaled() && Link::of(&setup.params.loss) == Link::of(&old.setup.params.loss);
    let mut scales = if setup.params.is_scale_free() { old.current.scales() } else { Scales::default() };
    scales.targets.retain(|_| same_units);
    let current = Current::resting(&setup, weights, statistics, scales);
    let same_loss = setup.params.loss.to_string() == old.setup.params.loss.to_string();
    let progressive = if same_loss { old.record.progressive } else { (0.0, 0.0) };
    let record = Record { gaps: Vec::new(), warnings: Vec::new(), progressive, ..old.record.clone() };
    Ok(Training {
        setup,
        record,
        memory: Memory { origin, reference_loss: 0.0, ..old.memory.clone() },
        current,
    })
}

pub fn with_weights(old: &Training, coefficients: &[f64], intercepts: &[f64]) -> Result<Training> {
    let mut setup = old.setup.clone();
    setup.numbering.admit_weights(coefficients, usize::MAX);
    let next = successor(old, setup, old.current.model().weights, Origin::Given)?;
    let next = widened(&next)?.unwrap_or(next);
    let weights = Weights::from_rows(next.setup.shape, &next.setup.numbering, coefficients, intercepts)?;
    Ok(Training { current: next.current.with_weights(weights), ..next })
}

pub fn with_classes(old: &Training, positions: &[usize], count: usize) -> Result<Training> {
    let Outputs::Classes(known) = old.setup.outputs else {
        return Err(Error::Data("only a classifier can gain classes".to_owned()));
    };
    require_length("positions", positions.len(), known)?;
    if !positions.is_sorted_by(|a, b| a < b) || positions[known - 1] >= count {
        return Err(Error::Data(format!("positions must rise, and stay below {count}")));
    }
    let (width, mut params) = (old.setup.shape.width, Params::clone(&old.setup.params));
    if let ClassWeight::Given(weights) = &mut params.class_weight {
        *weights = spread(weights, positions, count, 1.0);
    }
    let sparse = old.setup.shape.layout == Layout::Interleaved || old.setup.columns() >= LIKELY_SPARSE_FROM;
    let (setup, model) = (Setup::new(&params, width, Outputs::Classes(count), sparse)?, old.current.model());
    let setup = Setup { numbering: old.setup.numbering.clone(), ..setup };

    let (rows, old_intercepts) = (model.coefficients()?, model.intercepts());
    let (mut coefficients, mut intercepts) =
        (zeroed(setup.shape.models * width)?, vec![0.0; setup.shape.models]);
    for (class, &position) in positions.iter().enumerate() {
        // The one model of two classes speaks for the second, and its negative for the first.
        let (from, sign) = if known > 2 { (class, 1.0) } else { (0, if class == 1 { 1.0 } else { -1.0 }) };
        let (to, sign) =
            if count > 2 { (position, sign) } else { (0, if position == 1 { sign } else { -sign }) };
        let sign =
            if known == 2 && count > 2 && matches!(params.loss, Loss::Softmax) { sign / 2.0 } else { sign };
        coefficients[to * width..].iter_mut().zip(rows.row(from)).for_each(|(new, old)| *new = sign * old);
        intercepts[to] = sign * old_intercepts[from];
    }
    let weights =
        Arc::new(Weights::from_rows(setup.shape, &Numbering::default(), &coefficients, &intercepts)?);
    let mut next = successor(old, setup, weights, old.memory.origin)?;
    next.memory.totals.by_class = spread(&old.memory.totals.by_class, positions, count, 0.0);
    Ok(next)
}

/// An array of `count` values that has `values` at `positions`, and `filler` elsewhere.
fn spread(values: &[f64], positions: &[usize], count: usize, filler: f64) -> Vec<f64> {
    let mut spread = vec![filler; count];
    positions.iter().zip(values).for_each(|(&position, &value)| spread[position] = value);
    spread
}

/// Puts `params` in force and does some `work`. If that fails, the old ones are in force again.
pub fn under_params(
    training: &mut Training,
    params: &Params,
    work: impl FnOnce(&mut Training) -> Result<()>,
) -> Result<()> {
    let (old, old_generator) = (training.setup.params.clone(), training.memory.generator.clone());
    let setup = Setup::new(params, training.setup.columns(), training.setup.outputs, true)?;
    let generator = if params.random_state == old.random_state {
        old_generator.clone()
    } else {
        seeded(params.random_state)
    };
    let widens = setup.has_scale_for_each_column() && training.setup.numbering.columns().is_some();
    if !widens && retune(training, setup.params.clone()) {
        training.memory.generator = generator;
        return work(training).inspect_err(|_| {
            retune(training, old);
            training.memory.generator = old_generator;
        });
    }
    let mut next = if widens {
        with_all_columns(training, setup)?
    } else {
        let setup = Setup { params: setup.params, ..training.setup.clone() };
        successor(training, setup, training.current.model().weights, training.memory.origin)?
    };
    (next.record.gaps, next.memory.generator) = (training.record.gaps.clone(), generator);
    work(&mut next).map(|()| *training = next)
}

/// The weights of a model that has only the columns in use, under a `setup` that has all. Its statistics are lost.
fn with_all_columns(old: &Training, setup: Setup) -> Result<Training> {
    let weights = Arc::new(old.model().weights.with_all_columns(&old.setup.numbering, setup.shape)?);
    let current = Current::resting(&setup, weights, None, Scales::default());
    Ok(Training { setup, record: old.record.clone(), memory: old.memory.clone(), current })
}

/// Changes the parameters in place, if the solver can go on under them.
fn retune(training: &mut Training, params: CheckedParams) -> bool {
    let setup = Setup { params, ..training.setup.clone() };
    let follows = training.current.solver_mut().is_some_and(|solver| solver.retune(&training.setup, &setup));
    if follows {
        training.current.set_link(Link::of(&setup.params.loss));
        training.setup = setup;
    }
    follows
}

/// The first of `all`, with their mean weights and their largest step count. No `shares` goes by the steps.
pub fn merge(all: &[&Training], shares: Option<&[f64]>) -> Result<Training> {
    let Some(first) = all.first() else { return Err(Error::Data("there are no models to merge".to_owned())) };
    let by_steps: Vec<f64> = all.iter().map(|one| one.record.steps.max(1) as f64).collect();
    let (shares, total) = (shares.unwrap_or(&by_steps), shares.unwrap_or(&by_steps).iter().sum::<f64>());
    let valid = shares.len() == all.len()
        && shares.iter().all(|&share| share >= 0.0)
        && total > 0.0
        && total.is_finite();
    require(
        valid,
        "weights",
        format_args!("{shares:?}"),
        &format!("{} numbers, 0 or more and not all 0", all.len()),
    )?;

    let (shape, loss) = (first.setup.shape, |one: &Training| format!("{:?}", one.setup.loss()));
    let (mut coefficients, mut intercepts) =
        (zeroed::<f64>(shape.models * first.setup.columns())?, vec![0.0; shape.models]);
    for (one, share) in all.iter().zip(shares) {
        if (one.setup.outputs, one.setup.columns()) != (first.setup.outputs, first.setup.columns()) {
            return Err(Error::Data("the models differ in their task, classes or columns".to_owned()));
        }
        if loss(one) != loss(first) {
            return Err(Error::Data(format!(
                "the models differ in their loss, so their scores mean different things: {} and {}",
                loss(first),
                loss(one)
            )));
        }
        let model = one.model();
        coefficients
            .iter_mut()
            .zip(model.coefficients()?)
            .for_each(|(mean, weight)| *mean += share / total * weight);
        intercepts
            .iter_mut()
            .zip(model.intercepts())
            .for_each(|(mean, intercept)| *mean += share / total * intercept);
    }
    let mut merged = with_weights(first, &coefficients, &intercepts)?;
    merged.record.steps = all.iter().map(|one| one.record.steps).max().unwrap_or(0);
    Ok(merged)
}
