//! The one sequence of every fit, whether its rows are an array, a fold, a spool or shards.

use std::sync::Arc;

use super::checked::Checked;
use super::log::{Ending, Log, Observer};
use super::survey::{Survey, count};
use super::{AllRows, Current, Memory, Record, Training, Warning, boundary, diagnosis};
use crate::data::{Generator, Source};
use crate::error::{Error, Result};
use crate::model::Weights;
use crate::params::{Setup, Task};
use crate::problem::Loss;
use crate::solver::{self, Epoch, Online, Patience, Start};

/// What a fit needs besides its setup and its rows.
pub struct Job<'a> {
    pub memory: Memory,
    pub start: Option<&'a Weights>,
    pub validation: Option<&'a mut dyn Source>,
    /// How many of those were taken from the training rows.
    pub held_out: usize,
    pub observer: &'a mut dyn Observer,
    /// Where the survey is kept, for fits of the same rows that differ only in their penalty.
    pub survey: &'a mut Option<Survey>,
}

/// Trains a new model: survey, stochastic epochs, Newton's method, and a diagnosis, each where it applies.
pub fn fit(setup: Setup, rows: &mut AllRows, job: Job) -> Result<Training> {
    let Job { mut memory, start, validation, held_out, observer, survey } = job;
    let (params, weighing) = (&setup.params, setup.params.weighing());
    let mut log = Log::new(&setup, observer, validation.map(|source| source as _));
    setup.shape.check_memory(1)?;

    let (current, warning) = if params.has_optimum_to_check() {
        let survey = match survey {
            Some(survey) => survey,
            None => survey.insert(log.uncounted(|pass| Survey::take(&setup, rows, pass))?),
        };
        memory.totals = survey.totals.clone();
        log.rows_per_pass = survey.totals.rows + held_out as u64;
        log.weigh_validation(&memory.totals.factors(weighing));
        let intercepts = start.map_or_else(|| vec![0.0; setup.shape.models], Weights::intercepts);
        let problem = log.uncounted(|pass| survey.problem(&setup, &intercepts, rows, pass))?;
        Checked::new(&problem, rows, &mut log).run(start, &mut memory.generator)?
    } else {
        log.rows_per_pass = (rows.source()?.rows() + held_out) as u64;
        if weighing.depends_on_rows() || matches!(params.loss, Loss::Tweedie { .. }) {
            memory.totals = log.uncounted(|pass| count(&setup, rows, pass))?.0;
            log.weigh_validation(&memory.totals.factors(weighing));
        }
        unchecked(rows, start, &mut memory.generator, &mut log)?
    };
    let record = Record { warnings: warning.into_iter().flatten().collect(), ..log.record };
    Ok(Training { setup, record, memory, current })
}

/// A fit that has no gap to go by: each model stops when its objective has stopped falling.
fn unchecked(
    rows: &mut AllRows,
    start: Option<&Weights>,
    generator: &mut Generator,
    log: &mut Log,
) -> Result<(Current, [Option<Warning>; 2])> {
    let (setup, source) = (log.setup, rows.source()?);
    let mut solver = online(setup, source, Start { weights: start, ..Start::default() })?;
    let ending = epochs(&mut *solver, source, generator, log)?;
    let current = match log.take_best() {
        Some(best) => Current::resting(setup, Arc::new(best), None, solver.scales()),
        None => {
            solver.reopen(log.record.steps);
            Current::of_solver(setup, solver)?
        }
    };
    let diagnosis = if setup.params.task == Task::OneClass {
        let boundary = log.uncounted(|pass| {
            boundary::find((&current.model().weights, false), setup.params.nu(), None, rows, pass)
        })?;
        (!boundary.separates).then_some(Warning::SurroundsOrigin)
    } else {
        let seen = log.record.history.last().map_or(0.0, |epoch| epoch.objective);
        diagnosis::compare_with_start(setup, &current, source, start, seen)?
    };
    let is_cut_short = ending == Ending::OutOfPasses && setup.params.tol.is_some();
    Ok((current, [is_cut_short.then_some(Warning::NotConverged), diagnosis]))
}

/// A solver that is ready for the rows of `source`.
pub fn online(setup: &Setup, source: &mut dyn Source, start: Start) -> Result<Box<dyn Online>> {
    let mut solver = None;
    source.sample(1, &mut |chunk| {
        let start = Start { first_rows: Some((chunk.examples, chunk.rows)), steps_only: true, ..start };
        solver::online(setup, start).map(|new| solver = Some(new))
    })?;
    solver.ok_or(Error::NoWeight)
}

fn epochs(
    solver: &mut dyn Online,
    source: &mut dyn Source,
    generator: &mut Generator,
    log: &mut Log,
) -> Result<Ending> {
    let (setup, params) = (log.setup, &log.setup.params);
    // Each model's record, and whether it still trains.
    let mut models = vec![(Patience::default(), true); setup.shape.models];
    loop {
        let report = log
            .counted(|pass| solver.epoch(&mut Epoch { source, generator, shuffle: params.shuffle, pass }))?;
        let both = report.models.iter().zip(&models);
        let costs: Vec<f64> = both
            .map(|(now, &(record, live))| if live { now.loss + now.penalty } else { record.best })
            .collect();
        let objective: f64 = costs.iter().sum();
        if !objective.is_finite() {
            return Err(Error::Diverged {
                symptom: format!("the weights overflowed in epoch {}", log.record.epochs + 1),
            });
        }
        for (model, ((patience, live), cost)) in
            models.iter_mut().zip(costs).enumerate().filter(|_| !params.early_stopping)
        {
            // The models of softmax are one model, and stop together.
            let cost = if matches!(params.loss, Loss::Softmax) { objective } else { cost };
            if *live && patience.runs_out(cost, params) && !solver.slow_down(model) {
                *live = false;
                solver.stop(model);
            }
        }
        match log.pass_done(objective, report.step_size, &|| solver.weights(setup.shape))? {
            _ if models.iter().all(|&(_, live)| !live) => return Ok(Ending::Finished),
            Some(Ending::OutOfPatience) => {
                match (0..models.len()).filter(|&model| solver.slow_down(model)).count() {
                    0 => return Ok(Ending::OutOfPatience),
                    _ if log.is_full() => return Ok(Ending::OutOfPasses),
                    _ => {}
                }
            }
            Some(ending) => return Ok(ending),
            None => {}
        }
    }
}
