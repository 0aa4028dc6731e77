//! A fit that stops on evidence: a duality gap, measured on all rows, for the weights that it returns.

use std::sync::Arc;

use super::driver::online;
use super::forecast::Forecast;
use super::log::{Ending, Log};
use super::measure::{Losses, all_losses};
use super::plan::Plan;
use super::rehearsal::rehearse;
use super::{AllRows, Current, Method, Warning, boundary};
use crate::data::{Generator, Pass};
use crate::error::Result;
use crate::model::{PanelWeights, Weights};
use crate::problem::{Loss, Part, Problem, Scales, Standing};
use crate::solver::newton::{Beginning, Newton};
use crate::solver::{self, Epoch, Progress, Report, Solver, Start};

pub struct Checked<'a, 'b, 'c> {
    problem: &'a Problem,
    plan: Plan,
    rows: &'a mut AllRows<'b>,
    log: &'a mut Log<'c>,
    /// Whether the rows' last dual variables are their products with the latest weights, for the one-class offset.
    has_products: bool,
}

/// Weights, and how each part of them stands if they have been measured.
struct Candidate {
    weights: Weights,
    standings: Vec<Standing>,
}

impl<'a, 'b, 'c> Checked<'a, 'b, 'c> {
    pub fn new(problem: &'a Problem, rows: &'a mut AllRows<'b>, log: &'a mut Log<'c>) -> Self {
        Self {
            problem,
            plan: Plan::new(problem, &log.setup.params, matches!(rows, AllRows::Sharded(_))),
            rows,
            log,
            has_products: false,
        }
    }

    pub fn run(
        mut self,
        start: Option<&Weights>,
        generator: &mut Generator,
    ) -> Result<(Current, [Option<Warning>; 2])> {
        let (problem, setup) = (self.problem, self.log.setup);
        let of_newton = usize::from(problem.parts[0].objective.loss.is_rounded());
        let duals = if self.plan.epochs == 0 {
            of_newton
        } else {
            1 + of_newton * usize::from(!self.plan.may_finish)
        };
        self.rows.keep_duals(duals * setup.shape.models + usize::from(problem.has_offset()))?;

        let (mut result, ending) = if self.plan.epochs == 0 {
            self.log.record.method = Method::Newton;
            let rehearsed = match start {
                Some(_) => None,
                None => self.log.uncounted(|pass| rehearse(problem, setup.shape, self.rows, pass))?,
            };
            self.newton(Beginning { weights: start.or(rehearsed.as_ref()), ..Beginning::default() }, None)?
        } else {
            match self.stochastic(start, generator)? {
                (result, Some(ending)) => (result, ending),
                (Candidate { weights, standings }, None) => {
                    self.log.record.method = Method::StepsThenNewton;
                    self.newton(
                        Beginning {
                            weights: Some(&weights),
                            standings: &standings,
                            first_dual: 0,
                            has_pulls: true,
                        },
                        None,
                    )?
                }
            }
        };
        if let Some(weights) = self.log.take_best() {
            let standings = self.measure(&weights, None, false)?;
            result = Candidate { weights, standings: bounded(standings, &result.standings) };
        }
        let warnings = self.conclude(&mut result, ending)?;

        let units = problem.statistics.span().columns().map(|column| (column, problem.units[column]));
        let targets = problem
            .parts
            .iter()
            .filter(|_| setup.rescaling().scales_targets())
            .map(|part| part.objective.target_scale);
        let (statistics, scales) = (Arc::clone(&problem.statistics), Scales::new(units, targets.collect()));
        Ok((Current::resting(setup, Arc::new(result.weights), Some(statistics), scales), warnings))
    }

    /// Takes stochastic epochs, with a check whenever one looks due. No ending leaves the rest to Newton's method.
    fn stochastic(
        &mut self,
        start: Option<&Weights>,
        generator: &mut Generator,
    ) -> Result<(Candidate, Option<Ending>)> {
        let (problem, setup) = (self.problem, self.log.setup);
        let mut warmed = None;
        if let Some(start) = start {
            let (weights, ending) = self.warm_up(start, generator)?;
            if ending.is_some() {
                return Ok((Candidate { standings: self.measure(&weights, None, false)?, weights }, ending));
            }
            warmed = Some(weights);
        }
        let mut solver = solver::checked(setup, problem, warmed.as_ref())?;
        let (mut forecast, mut has_bound) = (Forecast::new(problem, &self.plan), false);
        let mut bounds = vec![Standing::UNKNOWN; problem.parts.len()];
        loop {
            solver.steer(&forecast.aims());
            let (report, mut ending) = self.epoch(&mut *solver, generator)?;
            let of_part = |part: &Part| report.models[part.models.clone()].iter().copied().sum();
            let progress: Vec<Progress> = problem.parts.iter().map(of_part).collect();
            forecast.update(&progress);
            let is_lost = !progress.iter().all(|now| f64::is_finite(now.loss + now.penalty));
            let has_had_its_turn = self.log.record.epochs >= self.plan.epochs
                && !(forecast.is_due_by(setup.params.max_iter)
                    && solver.weights(setup.shape)?.most_nonzero() > self.plan.most_weights)
                || self.plan.finishes_early_stop && self.log.has_plateaued();
            let hands_over = self.plan.may_finish && (is_lost || has_had_its_turn);
            if ending.is_none() && !hands_over && !forecast.is_due() && !is_lost {
                continue;
            }

            // The check that closes a fit which has ended is no pass of it.
            let weights = solver.weights(setup.shape)?;
            let standings = bounded(self.measure(&weights, Some(&progress), ending.is_none())?, &bounds);
            let mut result = Candidate { weights, standings };
            if ending.is_none() {
                let objective = self.objective(&result.standings);
                ending = self.log.pass_done(objective, report.step_size, &|| result.weights.try_clone())?;
            }
            let is_hopeless = forecast.is_hopeless(&progress, &result.standings);
            if ending.is_none() && self.plan.may_finish && (hands_over || is_hopeless) {
                return Ok((result, None));
            }
            if ending.is_none() && is_hopeless && !is_lost && !std::mem::replace(&mut has_bound, true) {
                ending = self.bound_by_newton(&mut result)?;
            }
            forecast.correct(&result.standings);
            if ending.is_some() || is_lost || forecast.is_due() {
                return Ok((result, ending.or(Some(Ending::Finished))));
            }
            bounds = result.standings;
        }
    }

    /// Dual variables can't be had from weights, so the first epoch of a warm start is that of a stream.
    fn warm_up(&mut self, start: &Weights, generator: &mut Generator) -> Result<(Weights, Option<Ending>)> {
        let (setup, statistics) = (self.log.setup, Some(&*self.problem.statistics));
        let targets: Vec<f64> = self.problem.parts.iter().map(|part| part.objective.target_scale).collect();
        let start = Start {
            weights: Some(start),
            trained: true,
            statistics,
            target_scales: &targets,
            ..Start::default()
        };
        let mut solver = online(setup, self.rows.source()?, start)?;
        let ending = self.epoch(&mut *solver, generator)?.1;
        Ok((solver.weights(setup.shape)?, ending))
    }

    /// Tightens the gaps of `result` with the optimum that Newton's method finds, and leaves its weights alone.
    fn bound_by_newton(&mut self, result: &mut Candidate) -> Result<Option<Ending>> {
        let first_dual = self.log.setup.shape.models;
        let beginning = Beginning { weights: Some(&result.weights), first_dual, ..Beginning::default() };
        let (optimum, ending) = self.newton(beginning, Some(result))?;
        result.standings = bounded(std::mem::take(&mut result.standings), &optimum.standings);
        Ok(Some(ending).filter(|&ending| ending != Ending::Finished))
    }

    fn epoch(
        &mut self,
        solver: &mut dyn Solver,
        generator: &mut Generator,
    ) -> Result<(Report, Option<Ending>)> {
        let (setup, source) = (self.log.setup, self.rows.source()?);
        let report = self.log.counted(|pass| {
            solver.epoch(&mut Epoch { source, generator, shuffle: setup.params.shuffle, pass })
        })?;
        let objective = report.models.iter().map(|model| model.loss + model.penalty).sum::<f64>()
            + self.problem.constant();
        let ending = self.log.pass_done(objective, report.step_size, &|| solver.weights(setup.shape))?;
        Ok((report, ending))
    }

    /// Runs Newton's method. If it is only to bound the optimum, the model meanwhile stays the one that is `shown`.
    fn newton(&mut self, beginning: Beginning, shown: Option<&Candidate>) -> Result<(Candidate, Ending)> {
        let (setup, mut goal) = (self.log.setup, self.plan.goal);
        // A bound must leave room for the distance of the weights that it is for.
        goal.tol *= if shown.is_some() { 0.25 } else { 1.0 };
        let mut newton = Newton::new(self.problem, goal, beginning);
        // Without a tolerance, the passes go on for as long as was asked.
        let has_own_end = shown.is_some() || setup.params.tol.is_some() && !setup.params.early_stopping;
        self.has_products &= shown.is_some();
        let mut ending = None;
        while ending.is_none() && !(has_own_end && newton.is_done()) {
            let sums = self.log.counted(|pass| self.rows.sum(&newton.next_pass()?, pass))?;
            self.log.uncounted(|pass| newton.absorb(sums, &mut || (pass.progress)(0)))?;
            let objective =
                self.objective(&shown.map_or_else(|| newton.standings(), |shown| shown.standings.clone()));
            let weights =
                || shown.map_or_else(|| newton.weights(setup.shape), |shown| shown.weights.try_clone());
            ending = self.log.pass_done(objective, newton.step_size(), &weights)?;
        }
        Ok((
            Candidate { weights: newton.weights(setup.shape)?, standings: newton.standings() },
            ending.unwrap_or(Ending::Finished),
        ))
    }

    fn objective(&self, standings: &[Standing]) -> f64 {
        standings.iter().map(|standing| standing.value).sum::<f64>() + self.problem.constant()
    }

    /// How `weights` stand. If they are the stochastic solver's, its `progress` has the rest of their duality gap.
    fn measure(
        &mut self,
        weights: &Weights,
        progress: Option<&[Progress]>,
        counted: bool,
    ) -> Result<Vec<Standing>> {
        let (problem, source) = (self.problem, self.rows.source()?);
        let has_pulls = progress.is_some_and(|parts| parts.iter().any(|part| part.dual_residual.is_finite()));
        let add = |pass: &mut Pass| all_losses(problem, weights, has_pulls, source, pass);
        let sums = if counted { self.log.counted(add) } else { self.log.uncounted(add) }?;
        self.has_products = problem.has_offset();

        let standing = |(number, part): (usize, &Part)| {
            let total = |of: fn(&Losses) -> f64| sums[part.models.clone()].iter().map(of).sum::<f64>();
            let (penalty, residual) = progress.map_or_else(
                || (penalty(problem, part, weights), f64::INFINITY),
                |all| (all[number].penalty, all[number].dual_residual),
            );
            let squared_norm = || weights.panels[0].values.iter().map(|weight| weight * weight).sum();
            let standing = problem.standing(
                part,
                (total(|sums| sums.loss), total(|sums| sums.capped_loss)),
                penalty,
                squared_norm,
            );
            standing.with_gap(total(|sums| sums.slack) / problem.rows() + residual)
        };
        Ok(problem.parts.iter().enumerate().map(standing).collect())
    }

    /// Replaces weights that are worse than none, settles the intercepts, and says what there is to warn of.
    fn conclude(
        &mut self,
        Candidate { weights, standings }: &mut Candidate,
        ending: Ending,
    ) -> Result<[Option<Warning>; 2]> {
        let (problem, params, goal) = (self.problem, &self.log.setup.params, self.plan.goal);
        let mut is_acceptable = true;
        for (part @ Part { models, baseline, objective }, standing) in
            problem.parts.iter().zip(standings.iter_mut())
        {
            let is_worse =
                standing.value > baseline.value && !params.early_stopping && !problem.is_one_class();
            if !goal.is_acceptable(part, *standing) && (is_worse || standing.value == f64::MAX) {
                self.has_products = false;
                *standing = Standing::new(baseline.value, baseline.floor).bounded_by(*standing);
                for (model, &intercept) in models.clone().zip(&baseline.intercepts) {
                    weights
                        .set_weights(model, problem.statistics.span().columns().map(|column| (column, 0.0)));
                    weights.set_intercept(model, intercept);
                }
            }
            if matches!(objective.loss, Loss::Softmax) && problem.fit_intercept {
                // A shift common to all the classes changes nothing.
                let intercepts = weights.intercepts();
                let mean = intercepts.iter().sum::<f64>() / intercepts.len() as f64;
                intercepts
                    .iter()
                    .enumerate()
                    .for_each(|(model, intercept)| weights.set_intercept(model, intercept - mean));
            }
            is_acceptable &= goal.is_acceptable(part, *standing);
            self.log.record.gaps.extend(models.clone().map(|_| standing.share(part)));
        }
        if problem.is_one_class() {
            let exact_rows = problem.fit_intercept.then_some(problem.rows());
            let boundary = self.log.uncounted(|pass| {
                boundary::find((weights, self.has_products), params.nu(), exact_rows, self.rows, pass)
            })?;
            exact_rows.inspect(|_| weights.set_intercept(0, -boundary.offset));
            if !boundary.separates || standings[0].size <= problem.parts[0].baseline.floor {
                return Ok([None, Some(Warning::SurroundsOrigin)]);
            }
        }
        let warning = match ending {
            _ if params.tol.is_none() => None,
            Ending::OutOfPasses if params.early_stopping || !is_acceptable => Some(Warning::NotConverged),
            Ending::Finished if !is_acceptable => Some(Warning::Stalled),
            _ => None,
        };
        Ok([warning, None])
    }
}

fn bounded(standings: Vec<Standing>, others: &[Standing]) -> Vec<Standing> {
    standings.into_iter().zip(others).map(|(standing, &other)| standing.bounded_by(other)).collect()
}

fn penalty(problem: &Problem, Part { models, objective, .. }: &Part, weights: &Weights) -> f64 {
    let of_model = |(panel, lane): (&PanelWeights, usize)| {
        let size = |column| (panel.get(lane, column) - problem.ridge_centre(column)) * problem.units[column];
        problem.statistics.span().columns().map(|column| objective.cost(size(column))).sum::<f64>()
    };
    weights.lanes().skip(models.start).take(models.len()).map(of_model).sum()
}
