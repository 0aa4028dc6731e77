//! The model with its training state, behind every estimator.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use ndarray::Array2;

use crate::data::{Dataset, Generator, InMemory, IntoMatrix, Matrix, Outputs, Source, hold_out, seeded};
use crate::error::Result;
use crate::fit::editing::{self, LIKELY_SPARSE_FROM};
use crate::fit::{
    self, AllRows, Current, Epoch, Job, Memory, Method, Observer, Origin, Record, Survey, Training, Warning,
};
use crate::io::{Notes, model_file};
use crate::model::{LinearModel, Prediction, Weights};
use crate::params::{Params, Schedule, Setup};
use crate::problem::Scales;

/// Follows training, on the calling thread. An error from either method abandons the call, and leaves
/// the model as it was before; [`Error::Interrupted`](crate::Error::Interrupted) is meant for that.
pub trait Monitor {
    /// Called every few milliseconds, with the number of rows trained on since the last call.
    fn rows_done(&mut self, _rows: usize) -> Result<()> {
        Ok(())
    }

    /// Called after each pass of `fit`. `snapshot` copies the model so far; `Break` ends the fit with it.
    fn epoch_done(
        &mut self,
        _epoch: &Epoch,
        _snapshot: &dyn Fn() -> Result<Learner>,
    ) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}

/// No monitor.
impl Monitor for () {}

impl Observer for &mut dyn Monitor {
    fn rows_done(&mut self, rows: usize) -> Result<()> {
        Monitor::rows_done(*self, rows)
    }

    fn pass_done(
        &mut self,
        epoch: &Epoch,
        snapshot: &dyn Fn() -> Result<Training>,
    ) -> Result<ControlFlow<()>> {
        self.epoch_done(epoch, &|| snapshot().map(Learner))
    }
}

/// The optional inputs of [`Learner::fit`].
#[derive(Default)]
pub struct FitOptions<'a> {
    /// The weights, one model after another, and the intercepts to start from.
    pub start: Option<(&'a [f64], &'a [f64])>,
    /// Rows to score after each pass. `early_stopping` then uses them instead of holding any out.
    pub validation: Option<&'a Dataset<'a>>,
    /// Follows the fit, and may end it.
    pub monitor: Option<&'a mut dyn Monitor>,
}

/// Linear models with all that is needed to go on training them.
///
/// [`Classifier`](crate::Classifier), [`Regressor`](crate::Regressor) and [`OneClassSvm`](crate::OneClassSvm) wrap
/// one, and are easier for the common cases. Use it directly for several labels, a validation set,
/// or a [`Monitor`](crate::Monitor).
///
/// ```
/// use ndarray::array;
/// use schuss::{Dataset, FitOptions, Learner, Params, Prediction, Targets};
///
/// let x = array![[0.0], [1.0], [2.0], [3.0]];
/// let y = [0.0, 5.0, 1.0, 3.0, 2.0, 1.0, 3.0, -1.0];
/// let data = Dataset::new(&x, Targets::Values { values: &y, outputs: 2 }, None)?;
/// let learner = Learner::fit(&Params::regressor(), &data, FitOptions::default())?;
/// let predicted = learner.predict(&array![[4.0]], Prediction::Value)?;
/// assert!((predicted[[0, 0]] - 4.0).abs() < 0.01 && (predicted[[0, 1]] + 3.0).abs() < 0.01);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct Learner(Training);

impl Learner {
    /// Trains on `data` until the stopping rule fires or `max_iter` passes have run.
    pub fn fit(params: &Params, data: &Dataset, options: FitOptions) -> Result<Self> {
        let setup = Setup::for_fit(params, data.x.columns(), data.outputs(), data.x.is_sparse())?;
        let setup = setup.narrowed_to(&data.x, options.start.map(|(weights, _)| weights))?;
        let restated = setup.restate(&data.x)?;
        let data = &restated.dataset(data);
        let (factors, mut generator) = (setup.params.weighing().fixed(), seeded(params.random_state));
        let (mut training, mut held_out) = (InMemory::weighty(data, factors)?.refuse_empty()?, None);
        if params.early_stopping && options.validation.is_none() {
            let mut rows = training.row_numbers();
            let held = hold_out(&mut generator, data, &mut rows, params.validation_fraction)?;
            (training, held_out) =
                (InMemory::new(data, factors, Some(rows)), Some(InMemory::new(data, factors, Some(held))));
        }
        let held_out = held_out.as_mut().map(|rows| rows as _);
        Self::fit_rows(
            setup,
            &mut AllRows::Here(&mut training),
            held_out,
            Some(generator),
            options,
            &mut None,
        )
    }

    /// [`Self::fit`] on any restated rows, from which some may have been `held_out` by a `generator`.
    pub(super) fn fit_rows(
        setup: Setup,
        rows: &mut AllRows,
        held_out: Option<&mut dyn Source>,
        generator: Option<Generator>,
        FitOptions { start, validation, monitor }: FitOptions,
        survey: &mut Option<Survey>,
    ) -> Result<Self> {
        let start = start
            .map(|(weights, intercepts)| {
                Weights::from_rows(setup.shape, &setup.numbering, weights, intercepts)
            })
            .transpose()?;
        let restated = validation.map(|data| setup.restate(&data.x)).transpose()?;
        let validation = restated.as_ref().zip(validation).map(|(restated, data)| restated.dataset(data));
        let given = |data| {
            setup
                .check_batch(data)
                .and_then(|()| InMemory::weighty(data, setup.params.weighing().fixed())?.refuse_empty())
        };
        let (mut validation, mut memory, mut unwatched) =
            (validation.as_ref().map(given).transpose()?, Memory::new(&setup, Origin::Trained), ());
        memory.generator = generator.unwrap_or(memory.generator);
        let job = Job {
            memory,
            start: start.as_ref(),
            held_out: held_out.as_ref().map_or(0, |source| source.rows()),
            validation: validation
                .as_mut()
                .map(|rows| rows as &mut dyn Source)
                .or(held_out.map(|rows| rows as _)),
            observer: &mut monitor.map_or(&mut unwatched as &mut dyn Monitor, |monitor| monitor as _),
            survey,
        };
        fit::fit(setup, rows, job).map(Self)
    }

    /// A learner with zero weights, for [`Self::partial_fit`]. `sparse` says which rows to be fastest on.
    pub fn new(params: &Params, columns: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        Self::at_zero(Setup::for_stream(params, columns, outputs, sparse)?)
    }

    fn at_zero(setup: Setup) -> Result<Self> {
        let current =
            Current::resting(&setup, Arc::new(Weights::zeros(setup.shape)?), None, Scales::default());
        Ok(Self(Training {
            record: Record::default(),
            memory: Memory::new(&setup, Origin::Zero),
            current,
            setup,
        }))
    }

    /// A learner with the given weights, one model after another, and one intercept for each model.
    pub fn from_weights(
        params: &Params,
        outputs: Outputs,
        coefficients: &[f64],
        intercepts: &[f64],
    ) -> Result<Self> {
        let width = (coefficients.len() / outputs.models().max(1)).max(1);
        let setup = Setup::new(params, width, outputs, width >= LIKELY_SPARSE_FROM)?;
        Self::at_zero(setup)?.with_weights(coefficients, intercepts)
    }

    /// Takes one step on each row of `data`, or fails and changes nothing. The cost follows the batch, not the
    /// width of the model.
    pub fn partial_fit(&mut self, data: &Dataset, monitor: &mut dyn Monitor) -> Result<()> {
        fit::partial_fit(&mut self.0, data, &mut |rows| Monitor::rows_done(monitor, rows))
    }

    /// A copy that predicts with, and trains on from, other weights.
    pub fn with_weights(&self, coefficients: &[f64], intercepts: &[f64]) -> Result<Self> {
        editing::with_weights(&self.0, coefficients, intercepts).map(Self)
    }

    /// A copy that knows `count` classes. Each class so far becomes the one that `positions` gives for it.
    pub fn with_classes(&self, positions: &[usize], count: usize) -> Result<Self> {
        editing::with_classes(&self.0, positions, count).map(Self)
    }

    /// Sets [`Self::steps`] for weights that were trained elsewhere, so that the schedule goes on from there.
    pub fn with_steps(mut self, steps: u64) -> Self {
        self.0.record.steps = steps;
        self
    }

    /// Changes the parameters for the batches to come. The weights stay as they are.
    pub fn set_params(&mut self, params: &Params) -> Result<()> {
        editing::under_params(&mut self.0, params, |_| Ok(()))
    }

    /// [`Self::set_params`] and then [`Self::partial_fit`]; or neither, if one of them fails.
    pub fn partial_fit_with(
        &mut self,
        params: &Params,
        data: &Dataset,
        monitor: &mut dyn Monitor,
    ) -> Result<()> {
        editing::under_params(&mut self.0, params, |training| {
            fit::partial_fit(training, data, &mut |rows| Monitor::rows_done(monitor, rows))
        })
    }

    /// The first of `learners`, with their mean weights, as in a round of federated averaging. Without
    /// `shares`, each counts by its steps.
    pub fn merge(learners: &[&Self], shares: Option<&[f64]>) -> Result<Self> {
        editing::merge(&learners.iter().map(|learner| &learner.0).collect::<Vec<_>>(), shares).map(Self)
    }

    /// The model as it is now. Later training doesn't change it.
    pub fn model(&self) -> LinearModel {
        self.0.model()
    }

    /// As [`LinearModel::prediction_width`].
    pub fn prediction_width(&self, what: Prediction) -> usize {
        what.width(self.outputs())
    }

    /// As [`LinearModel::predict`], on up to [`Params::n_jobs`] threads. Between small batches,
    /// it works out only the weights that `x` needs.
    pub fn predict<'a>(&self, x: impl IntoMatrix<'a>, what: Prediction) -> Result<Array2<f64>> {
        let (x, threads) = (x.into_matrix()?, self.params().n_jobs);
        if x.stored() >= self.columns() {
            return self.model().predict_rows(&x, what, threads);
        }
        self.with_model_for(&x, |model, x| model.predict_rows(&x, what, threads))
    }

    /// As [`LinearModel::predict_into`].
    pub fn predict_into<T>(
        &self,
        x: &Matrix,
        rows: Option<&[u32]>,
        what: Prediction,
        output: &mut [T],
        convert: impl Fn(f64) -> T,
    ) -> Result<()> {
        self.with_model_for(x, |model, x| model.predict_into(&x, rows, what, output, convert))
    }

    /// Calls `work` with `x` restated, and the model for that.
    fn with_model_for<T>(
        &self,
        x: &Matrix,
        work: impl FnOnce(&LinearModel, Matrix) -> Result<T>,
    ) -> Result<T> {
        let restated = self.0.setup.restate(x)?;
        self.0.current.with_model(Some(&restated.matrix()), |model| work(model, restated.matrix()))
    }

    /// As [`LinearModel::score`].
    pub fn score(&self, data: &Dataset, rows: Option<&[u32]>) -> Result<f64> {
        self.with_model_for(&data.x, |model, x| {
            model.score(&Dataset { x, targets: data.targets.clone(), weights: data.weights }, rows)
        })
    }

    /// The weights, with a row for each linear model.
    pub fn coefficients(&self) -> Result<Array2<f64>> {
        self.model().coefficients()
    }

    /// The intercept of each linear model. For one-class it is minus the offset.
    pub fn intercepts(&self) -> Vec<f64> {
        self.0.current.with_model(None, LinearModel::intercepts)
    }

    /// The parameters in force.
    pub fn params(&self) -> &Params {
        &self.0.setup.params
    }

    /// The schedule of its stochastic steps; never [`Schedule::Auto`].
    pub fn schedule(&self) -> Schedule {
        self.0.setup.params.schedule()
    }

    /// What the last call that trained ran: the name of the schedule, `newton`, or both with a `+`.
    pub fn method(&self) -> String {
        match self.0.record.method {
            Method::Steps => self.schedule().to_string(),
            Method::Newton => "newton".to_owned(),
            Method::StepsThenNewton => format!("{}+newton", self.schedule()),
        }
    }

    /// What is predicted.
    pub fn outputs(&self) -> Outputs {
        self.0.setup.outputs
    }

    /// The number of columns of X.
    pub fn columns(&self) -> usize {
        self.0.setup.columns()
    }

    /// The rows of positive weight trained on, held-out ones included, once for each pass.
    pub fn steps(&self) -> u64 {
        self.0.record.steps
    }

    /// The number of passes of the last call that trained; 1 after [`Self::partial_fit`].
    pub fn epochs(&self) -> usize {
        self.0.record.epochs
    }

    /// The passes of [`Self::fit`].
    pub fn history(&self) -> &[Epoch] {
        &self.0.record.history
    }

    /// For each linear model, how far its objective may be above the optimum, as the share that `tol` limits.
    /// Empty unless its weights are those of a [`Self::fit`] under the default schedule.
    pub fn gaps(&self) -> &[f64] {
        &self.0.record.gaps
    }

    /// The mean loss that the rows of [`Self::partial_fit`] had just before they were learned from, summed over the
    /// linear models. `None` before any, and under a named schedule.
    pub fn progressive_loss(&self) -> Option<f64> {
        let (loss, weight) = self.0.record.progressive;
        (weight > 0.0).then(|| loss / weight)
    }

    /// The unit in which each column's weight was penalized.
    pub fn penalty_scales(&self) -> Vec<f64> {
        let mut units = vec![1.0; self.columns()];
        for (place, unit) in self.0.current.scales().columns {
            self.0.setup.numbering.column(place as usize).inspect(|&column| units[column] = unit);
        }
        units
    }

    /// What each linear model's targets were divided by for the penalty.
    pub fn target_scales(&self) -> Vec<f64> {
        Some(self.0.current.scales().targets)
            .filter(|scales| !scales.is_empty())
            .unwrap_or_else(|| vec![1.0; self.outputs().models()])
    }

    /// The `epsilon` of each linear model's loss, in the units of y; empty for a loss that has none.
    pub fn epsilons(&self) -> Vec<f64> {
        let rescaling = self.0.setup.rescaling();
        self.target_scales()
            .into_iter()
            .filter_map(|scale| rescaling.in_units(scale, 1.0).loss.epsilon())
            .collect()
    }

    /// What [`Self::fit`] has to say about its result.
    pub fn warnings(&self) -> &[Warning] {
        &self.0.record.warnings
    }

    /// One of those in words, with the gap where there is one.
    pub fn explain(&self, warning: Warning) -> String {
        match (warning, self.gaps().iter().copied().reduce(f64::max)) {
            (Warning::NotConverged | Warning::Stalled, Some(gap)) => {
                // Two significant digits.
                let decimals = f64::clamp(-gap.log10().floor() - 1.0, 0.0, 16.0) as usize;
                format!(
                    "{warning} The gap to the optimum may be as much as {:.decimals$}% of it.",
                    100.0 * gap.min(1e10)
                )
            }
            _ => warning.to_string(),
        }
    }

    /// The bytes of a model file. The same learner always gives the same ones.
    pub fn to_bytes(&self, notes: &Notes) -> Result<Vec<u8>> {
        model_file::to_bytes(&self.0, notes)
    }

    /// The inverse of [`Self::to_bytes`], for this release's files and all earlier ones.
    pub fn from_bytes(bytes: &[u8]) -> Result<(Self, Notes)> {
        model_file::from_bytes(bytes).map(|(training, notes)| (Self(training), notes))
    }

    /// Writes a model file. The path holds the old file or the whole new one, whatever happens meanwhile.
    pub fn save(&self, path: impl AsRef<Path>, notes: &Notes) -> Result<()> {
        model_file::save(path.as_ref(), &self.to_bytes(notes)?)
    }

    /// Reads a model file, written by this crate or by the Python package.
    pub fn load(path: impl AsRef<Path>) -> Result<(Self, Notes)> {
        model_file::load(path.as_ref()).map(|(training, notes)| (Self(training), notes))
    }
}
