//! `fit`: from a dataset to a new learner, with validation and early stopping.

use std::ops::ControlFlow;
use std::time::Instant;

use super::weighing::{Totals, depends_on_rows};
use super::{Learner, Memo, Origin, Setup, diagnosis};
use crate::bank::Standing;
use crate::data::{Centres, Dataset, Examples, Rows};
use crate::error::{Error, Result};
use crate::io::Stored;
use crate::kernel::LANES;
use crate::model::Model;
use crate::rules::{Patience, Verdict};
use crate::train::{InMemory, Order, Plan, Source, Trainer, hold_out};
use crate::{Epoch, Loss, Monitor, Params, Penalty, Schedule, Solver, Task, Warning};

/// Fewer rows than this give no column statistics worth having.
const ROWS_FOR_STATISTICS: usize = 5;

/// The optional inputs of [`Learner::fit`].
#[derive(Default)]
pub struct FitOptions<'a> {
    /// The weights, one model after another, and the intercepts to start from.
    pub start: Option<(&'a [f64], &'a [f64])>,
    /// Rows to score after each epoch. `early_stopping` then uses them instead of holding any out.
    pub validation: Option<&'a Dataset<'a>>,
    /// Follows the fit, and may end it.
    pub monitor: Option<&'a mut dyn Monitor>,
}

impl Learner {
    /// Trains on `data` until the stopping rule fires or `max_iter` epochs have run.
    pub fn fit(params: &Params, data: &Dataset, options: FitOptions) -> Result<Self> {
        let mut setup = Setup::for_fit(params, data)?;
        let mut memo =
            Memo { tame: options.start.is_none() && data.is_tame(), ..Memo::new(params.random_state) };
        if depends_on_rows(params) {
            memo.totals = Totals::of(data);
        }
        let factors = memo.totals.factors(params);
        let mut training = weighty(Examples::new(data, &factors))?;
        let rows_per_epoch = training.rows.len();
        if suits_optimal(params, &training)? {
            setup.schedule = Schedule::Optimal;
        }
        let mut validation = match options.validation {
            Some(held) => {
                setup.check_batch(held)?;
                Some(weighty(Examples::new(held, &factors))?)
            }
            None if params.early_stopping => {
                let rows =
                    hold_out(&mut memo.generator, data, &mut training.rows, params.validation_fraction)?;
                Some(InMemory { rows, ..training })
            }
            None => None,
        };
        let sources = Sources {
            training: &mut training,
            validation: validation.as_mut().map(|rows| rows as _),
            rows_per_epoch,
        };
        Self::fit_sources(setup, memo, sources, options)
    }

    /// [`Self::fit`] on rows that are kept on disk.
    pub(crate) fn fit_stored(
        params: &Params,
        training: &mut Stored,
        validation: Option<&mut Stored>,
        totals: Totals,
        options: FitOptions,
    ) -> Result<Self> {
        let setup =
            Setup::for_rows(params, training.schema.width, training.schema.outputs, training.schema.sparse)?;
        if matches!(params.loss, Loss::Tweedie { .. }) {
            training.pass(Order::AsGiven, &mut |examples, _| examples.data.check_domain(&params.loss))?;
        }
        let sources = Sources {
            training,
            validation: validation.map(|rows| rows as _),
            rows_per_epoch: totals.rows as usize,
        };
        let memo = Memo {
            totals: if depends_on_rows(params) { totals } else { Totals::default() },
            ..Memo::new(params.random_state)
        };
        Self::fit_sources(setup, memo, sources, options)
    }

    fn fit_sources(setup: Setup, mut memo: Memo, sources: Sources, options: FitOptions) -> Result<Self> {
        let start = options
            .start
            .map(|(weights, intercepts)| Model::from_rows(setup.shape, weights, intercepts))
            .transpose()?;
        let mut unwatched = ();
        let (start, monitor) = (start.as_ref(), options.monitor.unwrap_or(&mut unwatched));
        let Sources { training, validation, rows_per_epoch } = sources;
        let (params, mut generator) = (setup.training_params(), memo.generator.clone());
        let mut trainer = setup.new_trainer(setup.columns_for_fit(start)?)?;
        memo.origin = Origin::Trained;
        let mut umpire = Umpire {
            setup: &setup,
            memo,
            validation,
            rows_per_epoch,
            best: None,
            record: (f64::MAX, 0.0),
            since: Instant::now(),
        };
        let plan = Plan { params: &params, start, generator: &mut generator, monitor };
        let stopped = trainer
            .fit(training, plan, &mut |trainer, verdict, monitor| umpire.review(trainer, verdict, monitor))?;
        let Umpire { memo, best, .. } = umpire;
        let memo = Memo { generator, ..memo };

        let last = memo.history[memo.epochs - 1].objective;
        let curvatures: Vec<f64> = trainer.units.iter().map(|unit| unit.bank.pace.dial.curvature).collect();
        let mut learner = if best.is_some() || setup.is_scale_free() {
            // A stream goes on from the weights alone, so the memory of the fit is freed.
            let model = best.map_or_else(|| trainer.to_model(setup.shape), |(_, model)| Ok(model))?;
            trainer.columns.unrotate();
            Self { trainer: Trainer::new(trainer.columns), ..Self::resting(model, setup, memo) }
        } else {
            trainer.reopen(memo.steps);
            Self::awake(trainer, setup, memo)?
        };
        if !stopped && params.tol.is_some() {
            learner.warnings.push(Warning::NotConverged);
        }
        let warning = match params.task {
            Task::OneClass => learner.place_boundary(training)?,
            _ if learner.setup.is_scale_free() => diagnosis::penalty_dominance(&learner, &curvatures, last),
            _ => diagnosis::compare_with_start(&learner, training, start, last)?,
        };
        learner.warnings.extend(warning);
        Ok(learner)
    }
}

/// The rows of positive weight, of which there must be some.
pub(super) fn weighty(examples: Examples) -> Result<InMemory> {
    match examples.weighty_rows()? {
        _ if examples.data.x.rows() == 0 => {
            Err(Error::Data("X has 0 rows, but at least 1 is needed".to_owned()))
        }
        rows if rows.is_empty() => Err(Error::NoWeight),
        rows => Ok(InMemory { examples, rows }),
    }
}

/// Whether `auto` can do no better than `optimal`: a plain classifier, a handful of rows, and norms near 1.
fn suits_optimal(params: &Params, InMemory { examples, rows }: &InMemory) -> Result<bool> {
    let plain = matches!((&params.loss, &params.penalty), (Loss::Hinge | Loss::LogLoss, Penalty::L2))
        && (params.task, params.learning_rate, params.solver)
            == (Task::Classification, Schedule::Auto, Solver::Sgd);
    if !plain || rows.len() >= ROWS_FOR_STATISTICS || params.alpha == 0.0 || examples.is_weighted() {
        return Ok(false);
    }
    let mut squares = 0.0;
    examples.data.x.for_each_block(Rows::Listed(rows), Centres::default(), false, |block| {
        squares +=
            (0..block.len()).flat_map(|row| block.row(row).values).map(|value| value * value).sum::<f64>();
        Ok(())
    })?;
    Ok((0.5..=2.0).contains(&(squares / rows.len() as f64)))
}

struct Sources<'a> {
    pub training: &'a mut dyn Source,
    pub validation: Option<&'a mut dyn Source>,
    /// Held-out rows included.
    pub rows_per_epoch: usize,
}

/// Keeps the record of each epoch, and applies early stopping.
struct Umpire<'a, 'b> {
    setup: &'a Setup,
    memo: Memo,
    validation: Option<&'b mut dyn Source>,
    rows_per_epoch: usize,
    /// The best validation score, and the model that had it.
    best: Option<(f64, Model)>,
    /// What [`Patience`] keeps.
    record: (f64, f64),
    since: Instant,
}

impl Umpire<'_, '_> {
    fn review(
        &mut self,
        trainer: &mut Trainer,
        verdict: Verdict,
        monitor: &mut dyn Monitor,
    ) -> Result<ControlFlow<()>> {
        let (setup, params) = (self.setup, &self.setup.params);
        let (mut validation_score, mut exhausted) = (None, false);
        if let Some(validation) = &mut self.validation {
            let model = trainer.to_model(setup.shape)?;
            let score = setup.score(&model, &mut **validation)?;
            validation_score = Some(score);
            if params.early_stopping {
                let patience = params.tol.map(|tol| Patience { tol, epochs: params.n_iter_no_change });
                exhausted = patience.is_some_and(|patience| {
                    patience.runs_out(-score, &mut self.record.0, &mut self.record.1)
                }) && !trainer.slow_down();
                // On a tie the later epoch wins: it is nearer the optimum.
                self.best = self.best.take().filter(|&(best, _)| best > score).or(Some((score, model)));
            }
        }
        let Verdict { objective, step_size } = verdict;
        let epoch =
            Epoch { objective, validation_score, step_size, seconds: self.since.elapsed().as_secs_f64() };
        self.memo.history.push(epoch);
        self.memo.epochs += 1;
        self.memo.steps += self.rows_per_epoch as u64;

        let snapshot =
            || Ok(Learner::resting(trainer.to_model(setup.shape)?, setup.clone(), self.memo.clone()));
        let ruling = monitor.epoch_done(&epoch, &snapshot)?;
        self.since = Instant::now();
        Ok(if exhausted { ControlFlow::Break(()) } else { ruling })
    }
}

impl Trainer {
    fn slow_down(&mut self) -> bool {
        self.units.iter_mut().fold(false, |slowed, unit| unit.rule.slow_down(&mut unit.bank) | slowed)
    }

    /// Lets a stream go on where a fit has stopped.
    fn reopen(&mut self, clock: u64) {
        (self.clock, self.round_end) = (clock, 0);
        for panel in self.panels_mut() {
            panel.registers.live[..panel.grid.models].fill(1.0);
            (panel.registers.rate, panel.standing) = ([1.0; LANES], Standing::default());
        }
    }
}
