//! What happens after each pass of any fit: its record, the validation score, and the rules that end it early.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use super::{Current, Epoch, Memory, Origin, Record, Training};
use crate::data::{Pass, Source};
use crate::error::Result;
use crate::model::{Link, Weights, score};
use crate::params::Setup;
use crate::problem::Scales;
use crate::solver::Patience;

/// Follows a fit, on the calling thread. An error abandons it.
pub trait Observer {
    fn rows_done(&mut self, rows: usize) -> Result<()>;
    /// `Break` ends the fit with the model so far, which `snapshot` copies.
    fn pass_done(
        &mut self,
        epoch: &Epoch,
        snapshot: &dyn Fn() -> Result<Training>,
    ) -> Result<ControlFlow<()>>;
}

/// Why a fit ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// By the solver's own rule.
    Finished,
    OutOfPasses,
    /// The validation score has stopped rising.
    OutOfPatience,
    /// The observer has asked for it.
    Asked,
}

pub struct Log<'a> {
    pub setup: &'a Setup,
    pub record: Record,
    /// Held-out rows included.
    pub rows_per_pass: u64,
    observer: &'a mut dyn Observer,
    validation: Option<&'a mut dyn Source>,
    patience: Patience,
    /// Under early stopping, the best validation score and the weights that had it.
    best: Option<(f64, Weights)>,
    since: Instant,
}

impl<'a> Log<'a> {
    pub fn new(
        setup: &'a Setup,
        observer: &'a mut dyn Observer,
        validation: Option<&'a mut dyn Source>,
    ) -> Self {
        let (record, patience) = (Record::default(), Patience::default());
        Self {
            setup,
            record,
            rows_per_pass: 0,
            observer,
            validation,
            patience,
            best: None,
            since: Instant::now(),
        }
    }

    /// Runs a pass whose rows are reported.
    pub fn counted<T>(&mut self, work: impl FnOnce(&mut Pass) -> Result<T>) -> Result<T> {
        work(&mut Pass {
            threads: self.setup.params.n_jobs,
            progress: &mut |rows| self.observer.rows_done(rows),
        })
    }

    /// Runs one that is no step of the fit, but can be interrupted.
    pub fn uncounted<T>(&mut self, work: impl FnOnce(&mut Pass) -> Result<T>) -> Result<T> {
        work(&mut Pass { threads: self.setup.params.n_jobs, progress: &mut |_| self.observer.rows_done(0) })
    }

    pub fn weigh_validation(&mut self, factors: &[f64]) {
        self.validation.iter_mut().for_each(|source| source.weigh(factors));
    }

    /// Records a pass after which the model is `weights`, and says whether that ends the fit.
    pub fn pass_done(
        &mut self,
        objective: f64,
        step_size: f64,
        weights: &dyn Fn() -> Result<Weights>,
    ) -> Result<Option<Ending>> {
        let (setup, params) = (self.setup, &self.setup.params);
        let (mut validation_score, mut exhausted) = (None, false);
        if let Some(validation) = &mut self.validation {
            let (weights, pass) =
                (weights()?, &mut Pass { threads: 1, progress: &mut |_| self.observer.rows_done(0) });
            let score =
                *validation_score.insert(score(&weights, Link::of(&params.loss), &mut **validation, pass)?);
            if params.early_stopping {
                exhausted = self.patience.runs_out(-score, params);
                // On a tie the later pass wins: it is nearer the optimum.
                self.best = self.best.take().filter(|&(best, _)| best > score).or(Some((score, weights)));
            }
        }
        let epoch = Epoch {
            objective: objective.min(f64::MAX),
            validation_score,
            step_size,
            seconds: self.since.elapsed().as_secs_f64(),
        };
        self.record.history.push(epoch);
        self.record.epochs += 1;
        self.record.steps += self.rows_per_pass;

        let snapshot = || {
            let current = Current::resting(setup, Arc::new(weights()?), None, Scales::default());
            Ok(Training {
                setup: setup.clone(),
                record: self.record.clone(),
                memory: Memory::new(setup, Origin::Trained),
                current,
            })
        };
        let ruling = self.observer.pass_done(&epoch, &snapshot)?;
        self.since = Instant::now();
        Ok(match ruling {
            ControlFlow::Break(()) => Some(Ending::Asked),
            _ if exhausted => Some(Ending::OutOfPatience),
            _ => self.is_full().then_some(Ending::OutOfPasses),
        })
    }

    pub fn is_full(&self) -> bool {
        self.record.epochs >= self.setup.params.max_iter
    }

    /// Whether the last pass failed to raise the validation score.
    pub fn has_plateaued(&self) -> bool {
        self.patience.bad_epochs > 0.0
    }

    /// Under early stopping, the weights with the best score.
    pub fn take_best(&mut self) -> Option<Weights> {
        self.best.take().map(|(_, weights)| weights)
    }
}
