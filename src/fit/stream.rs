//! `partial_fit`: one pass over a batch, all or nothing.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::undo::Undo;
use super::widening::widened;
use super::{Current, Memory, Method, Origin, Training, diagnosis};
use crate::data::{Dataset, Examples, Pass, Rows, TAME, shuffle};
use crate::error::{Error, Result};
use crate::params::{Setup, Solver};
use crate::solver::{self, Online, Start};

/// Takes one step on each row of `data`. The cost follows the batch, not the width of the model.
pub fn partial_fit(
    training: &mut Training,
    data: &Dataset,
    progress: &mut dyn FnMut(usize) -> Result<()>,
) -> Result<()> {
    data.check_shape(training.setup.columns(), training.setup.outputs)?;
    let (known, numbering) = (training.setup.numbering.len(), &mut training.setup.numbering);
    numbering.admit(data.x.used_columns(), usize::MAX);
    let outcome = widened(training).and_then(|wider| match wider {
        Some(mut wider) => take_batch(&mut wider, data, progress).map(|()| *training = wider),
        None => take_batch(training, data, progress),
    });
    outcome.inspect_err(|_| training.setup.numbering.truncate(known))
}

fn take_batch(
    Training { setup, record, memory, current }: &mut Training,
    data: &Dataset,
    progress: &mut dyn FnMut(usize) -> Result<()>,
) -> Result<()> {
    let (params, weighing) = (&setup.params, setup.params.weighing());
    if params.early_stopping {
        return Err(Error::conflict(
            "early_stopping",
            "partial_fit",
            "early_stopping should be False with partial_fit",
        ));
    }
    if params.solver != Solver::Sgd {
        return Err(Error::conflict(format_args!("solver=\"{}\"", params.solver), "partial_fit", "use fit"));
    }
    let restated = setup.restate(&data.x)?;
    let data = &restated.dataset(data);
    setup.check_batch(data)?;
    let mut order = Examples::new(data, weighing.fixed()).weighty_rows()?;
    if order.is_empty() {
        return Ok(());
    }

    // Whatever changes in the memory changes in copies, until the batch has succeeded.
    let (mut generator, mut totals) = (memory.generator.clone(), None);
    if params.shuffle {
        shuffle(&mut generator, &mut order);
    }
    let running = weighing
        .depends_on_rows()
        .then(|| totals.insert(memory.totals.clone()).running_weights(weighing, data, &order));
    let reweighed = running.as_deref().map(|weights| Dataset { weights: Some(weights), ..data.clone() });
    let (examples, rows) =
        (Examples::new(reweighed.as_ref().unwrap_or(data), weighing.fixed()), Rows::Listed(&order));
    let pass = &mut Pass { threads: params.n_jobs, progress };

    if current.solver().is_some() {
        learn(setup, current, memory, examples, rows, pass)?;
    } else {
        let (model, scales, mut next_memory) = (current.model(), current.scales(), memory.clone());
        let start = Start {
            weights: (memory.origin != Origin::Zero).then_some(&*model.weights),
            trained: memory.origin == Origin::Trained,
            steps: record.steps,
            progressive: record.progressive,
            steps_only: false,
            statistics: current.statistics(),
            target_scales: &scales.targets,
            first_rows: Some((examples, rows)),
        };
        next_memory.tame = start.is_tame();
        let mut next = Current::of_solver(setup, solver::online(setup, start)?)?;
        if diagnosis::may_blow_up(setup) {
            next_memory.reference_loss = diagnosis::recent_loss(setup, Some(current), examples, rows)?;
        }
        learn(setup, &mut next, &mut next_memory, examples, rows, pass)?;
        (*current, *memory) = (next, next_memory);
    }
    (memory.generator, memory.origin) = (generator, Origin::Trained);
    totals.into_iter().for_each(|totals| memory.totals = totals);
    (record.steps, record.epochs, record.method) = (record.steps + order.len() as u64, 1, Method::Steps);
    record.progressive = current.solver().map_or((0.0, 0.0), Online::progressive);
    record.gaps.clear();
    record.warnings.clear();
    Ok(())
}

fn learn(
    setup: &Setup,
    current: &mut Current,
    memory: &mut Memory,
    examples: Examples,
    rows: Rows,
    pass: &mut Pass,
) -> Result<()> {
    let x = &examples.data.x;
    // Dense rows must be read to know it, and only the default schedule gains by that.
    let tame = memory.tame
        && (x.is_sparse() || setup.params.is_scale_free())
        && examples.data.is_tame()
        && examples.factors.iter().all(|&factor| factor <= TAME);
    let Some(solver) = current.solver_mut() else { return Err(Error::NotFitted) };
    if tame
        && setup.params.is_scale_free()
        && Pass::is_brief(rows.len() * x.work_per_row() * setup.shape.models)
    {
        // Nothing can fail, and there is no time to interrupt. Saving scattered weights would cost more than the steps.
        return solver.learn(examples, rows, &mut Pass { threads: 1, progress: &mut |_| Ok(()) });
    }
    let undo = Undo::before(solver, x, rows.len())?;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let solver = current.solver_mut().ok_or(Error::NotFitted)?;
        solver.learn(examples, rows, pass)?;
        if !undo.left_finite(solver) {
            return Err(Error::Diverged { symptom: "the weights overflowed".to_owned() });
        }
        if diagnosis::may_blow_up(setup) {
            let reference = memory.reference_loss.max(diagnosis::recent_loss(setup, None, examples, rows)?);
            diagnosis::refuse_blow_up(
                diagnosis::recent_loss(setup, Some(current), examples, rows)?,
                reference,
            )?;
            memory.reference_loss = reference;
        }
        memory.tame = tame;
        Ok(())
    }));
    if !matches!(outcome, Ok(Ok(())))
        && let Some(solver) = current.solver_mut()
    {
        undo.restore(solver);
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}
