//! Training on shards of the rows that never meet: only models, and sums over rows, pass between them.
//!
//! Each round, every shard takes the shared model through one epoch of the scale-free rule's anchored mode, as
//! if its own rows were all there is, and the models are averaged. A shard's rows remember their pulls, so each
//! round corrects the last one's bias. That is consensus ADMM: it reaches the optimum however the rows are split.

use super::{Learner, Memo, Notes, Origin, Setup};
use crate::data::{Dataset, Examples, Outputs, Rows, Tally};
use crate::error::{Error, Result, require_length};
use crate::kernel::LANES;
use crate::rules::{EpochEnd, Outlook};
use crate::train::{Pass, Trainer, Unit, seeded, shuffle};
use crate::{ClassWeight, Epoch, Loss, Params, Solver, Task, Warning};

/// The rows of a shard from which the units of y are taken.
const CALIBRATION_ROWS: usize = 256;

/// The coordinator of a distributed fit. Until it [is done](Self::is_done), send its [`message`](Self::message)
/// to every shard, add up what they [`answer`](Self::answer), and [`absorb`](Self::absorb) the sum.
///
/// ```
/// use ndarray::array;
/// use schuss::{Consensus, Dataset, Outputs, Params, Prediction, Targets};
///
/// let (low, high) = (array![[1.0], [2.0]], array![[8.0], [9.0]]);
/// let shards = [
///     Dataset::new(&low, Targets::Classes { labels: &[0, 0], count: 2 }, None)?,
///     Dataset::new(&high, Targets::Classes { labels: &[1, 1], count: 2 }, None)?,
/// ];
/// let mut memories = [Vec::new(), Vec::new()];
/// let mut consensus = Consensus::new(&Params::classifier(), 1, Outputs::Classes(2), false)?;
/// while !consensus.is_done() {
///     let message = consensus.message()?;
///     let first = Consensus::answer(&message, 0, &shards[0], &mut memories[0])?;
///     let second = Consensus::answer(&message, 1, &shards[1], &mut memories[1])?;
///     consensus.absorb(&first.iter().zip(second).map(|(a, b)| a + b).collect::<Vec<_>>())?;
/// }
/// assert_eq!(consensus.finish()?.predict(&array![[3.0], [7.0]], Prediction::Value)?, array![[0.0], [1.0]]);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct Consensus {
    learner: Learner,
    surveys: usize,
    since: std::time::Instant,
}

impl Consensus {
    /// Needs the scale-free schedule. Class weights must be given, and one-class weights have a mean of 1.
    pub fn new(params: &Params, columns: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        let setup = Setup::new(params, columns, outputs, sparse)?;
        if !setup.is_scale_free() || params.solver != Solver::Sgd || matches!(params.loss, Loss::Perceptron) {
            return Err(Error::conflict(
                "a consensus",
                "a textbook schedule, sag, saga or the perceptron",
                "use the defaults",
            ));
        }
        if params.early_stopping || params.class_weight == ClassWeight::Balanced {
            return Err(Error::conflict(
                "a consensus",
                "early_stopping or balanced class weights",
                "no shard sees all the rows",
            ));
        }
        let trainer = setup.new_trainer(setup.new_columns()?)?;
        let memo = Memo { origin: Origin::Trained, ..Memo::new(params.random_state) };
        Ok(Self {
            learner: Learner::awake(trainer, setup, memo)?,
            surveys: 0,
            since: std::time::Instant::now(),
        })
    }

    /// Whether the stopping rule has fired, or `max_iter` rounds have run.
    pub fn is_done(&self) -> bool {
        self.learner.epochs() >= self.learner.params().max_iter || !self.learner.trainer.is_live()
    }

    /// What every shard needs for its next answer.
    pub fn message(&self) -> Result<Vec<u8>> {
        self.learner.to_bytes(&Notes::default())
    }

    /// One shard's answer. `memory` starts empty and stays with the shard: it has a number for each row and model.
    pub fn answer(message: &[u8], shard: u64, data: &Dataset, memory: &mut Vec<f64>) -> Result<Vec<f64>> {
        let Learner { setup, memo, mut trainer, .. } = Learner::from_bytes(message)?.0;
        setup.check_batch(data)?;
        let mut factors = memo.totals.factors(&Params { task: Task::Regression, ..setup.params.clone() });
        let mut rows = Examples::new(data, &factors).weighty_rows()?;
        shuffle(
            &mut seeded(setup.params.random_state ^ shard.rotate_left(32) ^ memo.epochs as u64),
            &mut rows,
        );
        if trainer.units.first().is_none_or(|unit| unit.bank.pace.dial.horizon == 0.0) {
            return survey(trainer, &setup, Examples::new(data, &factors), &rows);
        }

        let share = rows.len() as f64 / trainer.columns.tally.rows as f64;
        factors.resize(data.classes(), 1.0);
        factors.iter_mut().for_each(|factor| *factor /= share.max(f64::MIN_POSITIVE));
        let mut remembered = &memory[..];
        for panel in trainer.panels_mut() {
            panel.remember_rows(data.x.rows().max(1))?;
            if let Some(pulls) = remembered.split_off(..panel.pulls.len()) {
                panel.pulls.copy_from_slice(pulls);
            }
        }
        trainer.run(
            Examples::new(data, &factors),
            Rows::Listed(&rows),
            &mut Pass { online: false, threads: setup.params.n_jobs, monitor: &mut () },
        )?;
        memory.clear();
        trainer.panels().for_each(|panel| memory.extend_from_slice(&panel.pulls));

        let mut answer: Vec<f64> =
            trainer.units.iter().map(|unit| unit.rule.stretch(&unit.bank, &trainer.columns)).collect();
        trainer
            .panels_mut()
            .for_each(|panel| panel.registers.churn = panel.registers.churn.map(|churn| churn * share));
        averaged_arrays(&mut trainer).for_each(|array| answer.extend_from_slice(array));
        answer.iter_mut().for_each(|value| *value *= share);
        Ok(answer)
    }

    /// Takes in the sum of the shards' answers.
    pub fn absorb(&mut self, sum: &[f64]) -> Result<()> {
        self.learner.mark_stale();
        if self.surveys < 2 { self.absorb_survey(sum) } else { self.absorb_round(sum) }
    }

    /// The first survey finds the centres and the mean target; the second, the moments and curvature about them.
    fn absorb_survey(&mut self, mut sum: &[f64]) -> Result<()> {
        let Learner { setup, trainer, .. } = &mut self.learner;
        let (params, columns) = (&setup.params, &mut trainer.columns);
        let length = columns.planes[0].len();
        require_length("the sum of the answers", sum.len(), 5 + 3 * (length + trainer.units.len()))?;
        let mut take = |count| sum.split_off(..count).unwrap_or_default();
        let &[rows, entries, weight, squared_weight, dense] = take(5) else {
            unreachable!("the length was checked")
        };
        if rows == 0.0 {
            return Err(Error::NoWeight);
        }
        columns.tally = Tally {
            rows: rows as u64,
            entries: entries as u64,
            weight,
            squared_weight,
            dense: dense > 0.0,
            ..columns.tally
        };
        columns.planes[1..].iter_mut().for_each(|plane| plane.copy_from_slice(take(length)));
        columns.seen =
            (0..columns.width as u32).filter(|&column| columns.planes[3][column as usize] != 0.0).collect();
        columns.recentre();

        self.surveys += 1;
        for Unit { rule, bank } in &mut trainer.units {
            let &[target, bend, basis] = take(3) else { unreachable!("the length was checked") };
            if self.surveys == 1 {
                bank.panels.iter_mut().for_each(|panel| {
                    panel.registers.intercept = [params.first_intercept(target / weight); LANES]
                });
                continue;
            }
            (bank.panels[0].registers.bend[0], bank.panels[0].registers.bend_basis[0]) = (bend, basis);
            rule.start_fit(
                bank,
                columns,
                &Outlook { rows: rows as usize, numbered_rows: Some(1), warm: false, shared: true },
            )?;
        }
        Ok(())
    }

    fn absorb_round(&mut self, mut sum: &[f64]) -> Result<()> {
        let Learner { setup, trainer, memo, .. } = &mut self.learner;
        let length = trainer.units.len() + averaged_arrays(trainer).map(|array| array.len()).sum::<usize>();
        require_length("the sum of the answers", sum.len(), length)?;
        let stretches = sum.split_off(..trainer.units.len()).unwrap_or_default();
        averaged_arrays(trainer)
            .for_each(|array| array.copy_from_slice(sum.split_off(..array.len()).unwrap_or_default()));

        let rows = trainer.columns.tally.rows as usize;
        (memo.epochs, memo.steps) = (memo.epochs + 1, memo.steps + rows as u64);
        let epoch = EpochEnd {
            number: memo.epochs,
            rows,
            numbered_rows: 1,
            clock: memo.steps,
            tol: setup.params.tol,
        };
        for (Unit { rule, bank }, stretch) in trainer.units.iter_mut().zip(stretches) {
            // What the shards' moves have beyond their mean has cancelled, just as churn within a shard does.
            bank.panels[0].registers.churn[0] += (stretch - rule.stretch(bank, &trainer.columns)).max(0.0);
        }
        let verdict = trainer.end_epoch(&epoch)?;
        let seconds = std::mem::replace(&mut self.since, std::time::Instant::now()).elapsed().as_secs_f64();
        memo.history.push(Epoch {
            objective: verdict.objective,
            validation_score: None,
            step_size: verdict.step_size,
            seconds,
        });
        if self.is_done() { Ok(()) } else { self.learner.trainer.next_epoch(&epoch) }
    }

    /// The trained model, which can go on with `partial_fit`.
    pub fn finish(self) -> Result<Learner> {
        let Learner { setup, memo, trainer, .. } = self.learner;
        let unfinished = trainer.is_live() && setup.params.tol.is_some();
        let (model, warnings) = (
            trainer.to_model(setup.shape)?,
            unfinished.then_some(Warning::NotConverged).into_iter().collect(),
        );
        Ok(Learner {
            trainer: Trainer::new(trainer.columns),
            warnings,
            ..Learner::resting(model, setup, memo)
        })
    }
}

/// A shard's sums about the current centres and intercepts. `rows` is in random order.
fn survey(mut trainer: Trainer, setup: &Setup, examples: Examples, rows: &[u32]) -> Result<Vec<f64>> {
    trainer.columns.forget_rows();
    let mut sorted = rows.to_vec();
    sorted.sort_unstable();
    trainer.observe(examples, Rows::Listed(&sorted), &mut ())?;
    let Tally { rows: count, entries, weight, squared_weight, dense, .. } = trainer.columns.tally;
    let mut answer = vec![count as f64, entries as f64, weight, squared_weight, f64::from(dense)];
    trainer.columns.planes[1..].iter().for_each(|plane| answer.extend_from_slice(plane));
    let samples = trainer.sample_targets(examples, Rows::Listed(rows).take(CALIBRATION_ROWS))?;
    for (sample, Unit { bank, .. }) in samples.iter().zip(&trainer.units) {
        let (bend, basis) =
            sample.curvature(&setup.training_params().loss, bank.panels[0].registers.intercept[0]);
        answer.extend([sample.mean(), bend, basis].map(|mean| mean * weight));
    }
    Ok(answer)
}

/// The arrays in which the shards' models differ after a round.
fn averaged_arrays(trainer: &mut Trainer) -> impl Iterator<Item = &mut [f64]> {
    trainer.panels_mut().flat_map(|panel| {
        let registers = &mut panel.registers;
        [
            &mut *panel.planes[0],
            &mut registers.intercept,
            &mut registers.loss,
            &mut registers.bend,
            &mut registers.bend_basis,
            &mut registers.churn,
        ]
    })
}
