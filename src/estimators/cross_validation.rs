//! Choosing `alpha` on held-out rows.

use super::{FitOptions, Learner, Monitor};
use crate::data::{Dataset, Examples, InMemory, Outputs, seeded, shuffle};
use crate::error::{Error, Result, require};
use crate::fit::AllRows;
use crate::params::{Params, Setup};

/// Trains a model for each alpha and each fold, without copying any rows.
///
/// ```
/// use ndarray::Array2;
/// use schuss::{CrossValidation, Dataset, Params, Targets};
///
/// let x = Array2::from_shape_fn((40, 1), |(row, _)| (row % 7) as f64);
/// let y: Vec<f64> = x.iter().map(|x| 2.0 * x).collect();
/// let data = Dataset::new(&x, Targets::Values { values: &y, outputs: 1 }, None)?;
/// let halves: [Vec<u32>; 2] = [(0..20).collect(), (20..40).collect()];
///
/// let mut scores = [0.0; 2];
/// let grid = CrossValidation { alphas: &[10.0, 1e-6], training_rows: &[&halves[0], &halves[1]] };
/// grid.run(&Params::regressor(), &data, &mut (), |alpha, fold, learner| {
///     Ok(scores[alpha] += learner.score(&data, Some(&halves[1 - fold]))? / 2.0)
/// })?;
/// assert!(scores[0] < 0.6 && scores[1] > 0.999);
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct CrossValidation<'a> {
    /// The values of `alpha` to try.
    pub alphas: &'a [f64],
    /// The rows that each fold trains on. One that is listed twice counts twice.
    pub training_rows: &'a [&'a [u32]],
}

impl CrossValidation<'_> {
    /// The values that suit rescaled data.
    pub const RESCALED_ALPHAS: [f64; 6] = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6];

    /// Calls `finished` with the position of an alpha, that of a fold, and their model.
    pub fn run(
        &self,
        params: &Params,
        data: &Dataset,
        monitor: &mut dyn Monitor,
        finished: impl FnMut(usize, usize, Learner) -> Result<()>,
    ) -> Result<()> {
        self.run_each(|alpha| with_alpha(params, alpha, false), data, monitor, finished)
    }

    /// As [`Self::run`], with each alpha as [`Params::default_alpha`]: in the units of rescaled data.
    pub fn run_rescaled(
        &self,
        params: &Params,
        data: &Dataset,
        monitor: &mut dyn Monitor,
        finished: impl FnMut(usize, usize, Learner) -> Result<()>,
    ) -> Result<()> {
        self.run_each(|alpha| with_alpha(params, alpha, true), data, monitor, finished)
    }

    fn run_each(
        &self,
        params: impl Fn(f64) -> Params,
        data: &Dataset,
        monitor: &mut dyn Monitor,
        mut finished: impl FnMut(usize, usize, Learner) -> Result<()>,
    ) -> Result<()> {
        let setup = |&alpha: &f64| {
            Setup::for_fit(&params(alpha), data.x.columns(), data.outputs(), data.x.is_sparse())
        };
        let setups = self.alphas.iter().map(setup).collect::<Result<Vec<_>>>()?;
        let Some(first) = setups.first() else { return Ok(()) };
        if !matches!(data.outputs(), Outputs::Classes(_) | Outputs::Values(1)) {
            return Err(Error::conflict(
                "cross-validation",
                "y with several columns, or none",
                "use a grid search",
            ));
        }
        if first.params.early_stopping {
            return Err(Error::conflict(
                "cross-validation",
                "early_stopping",
                "the folds already hold rows out",
            ));
        }
        let first = first.clone().narrowed_to(&data.x, None)?;
        let (factors, restated) = (first.params.weighing().fixed(), first.restate(&data.x)?);
        let data = &restated.dataset(data);
        for (fold, rows) in self.training_rows.iter().enumerate() {
            let (rows, weights) = distinct_rows(Examples::new(data, factors), rows)?;
            let repeated =
                weights.as_deref().map(|weights| Dataset { weights: Some(weights), ..data.clone() });
            let mut survey = None;
            let mut source = InMemory::new(repeated.as_ref().unwrap_or(data), factors, Some(rows));
            for (alpha, setup) in setups.iter().enumerate() {
                let setup = setup.clone().numbered(first.numbering.clone());
                source.unshuffle();
                let options = FitOptions { monitor: Some(&mut *monitor), ..FitOptions::default() };
                finished(
                    alpha,
                    fold,
                    Learner::fit_rows(
                        setup,
                        &mut AllRows::Here(&mut source),
                        None,
                        None,
                        options,
                        &mut survey,
                    )?,
                )?;
            }
        }
        Ok(())
    }
}

fn with_alpha(params: &Params, alpha: f64, rescaled: bool) -> Params {
    match rescaled {
        true => Params { alpha: None, default_alpha: alpha, ..params.clone() },
        false => Params { alpha: Some(alpha), ..params.clone() },
    }
}

/// A fold's rows of positive weight, once each. If some are repeated, also weights that give the same mean loss.
fn distinct_rows(examples: Examples, listed: &[u32]) -> Result<(Vec<u32>, Option<Vec<f64>>)> {
    let mut counts = vec![0u32; examples.data.x.rows()];
    let weighty =
        examples.data.x.checked_rows(Some(listed))?.iter().filter(|&row| examples.weight(row) > 0.0);
    let total = weighty.inspect(|&row| counts[row] += 1).count();
    let rows: Vec<u32> = (0..).zip(&counts).filter(|pair| *pair.1 > 0).map(|pair| pair.0).collect();
    if rows.is_empty() {
        return Err(Error::Data("a fold has no training row with a weight above zero".to_owned()));
    }
    let weight = |(row, &count): (usize, &u32)| {
        examples.data.weight(row) * f64::from(count) * (rows.len() as f64 / total as f64)
    };
    let weights = (rows.len() < total).then(|| counts.iter().enumerate().map(weight).collect());
    Ok((rows, weights))
}

/// How a typed estimator's `fit_cv` chooses `alpha`.
#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    /// The values to try, each exactly as it is. `None` is [`CrossValidation::RESCALED_ALPHAS`].
    pub alphas: Option<&'a [f64]>,
    /// The rows are dealt to this many folds at random, with each class spread evenly.
    pub folds: usize,
}

impl Default for Search<'_> {
    fn default() -> Self {
        Self { alphas: None, folds: 5 }
    }
}

/// What a [`Search`] has found.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The value with the best mean score.
    pub alpha: f64,
    /// Each value, with its mean accuracy or R² on the held-out rows.
    pub scores: Vec<(f64, f64)>,
}

impl Search<'_> {
    /// The choice, and a model trained with it on all rows.
    pub(super) fn run(&self, params: &Params, data: &Dataset) -> Result<(Choice, Learner)> {
        let (alphas, rescaled) =
            (self.alphas.unwrap_or(&CrossValidation::RESCALED_ALPHAS), self.alphas.is_none());
        let mut rows = Examples::new(data, &[]).weighty_rows()?;
        require(!alphas.is_empty(), "alphas", "[]", "one or more numbers")?;
        require((2..=rows.len()).contains(&self.folds), "folds", self.folds, "from 2 to the number of rows")?;
        shuffle(&mut seeded(params.random_state), &mut rows);
        rows.sort_by_key(|&row| data.class(row as usize));
        let part = |fold: usize, held: bool| -> Vec<u32> {
            rows.iter()
                .enumerate()
                .filter(|(position, _)| (position % self.folds == fold) == held)
                .map(|pair| *pair.1)
                .collect()
        };
        let (training, held_out): (Vec<_>, Vec<_>) =
            (0..self.folds).map(|fold| (part(fold, false), part(fold, true))).unzip();

        let mut scores: Vec<(f64, f64)> = alphas.iter().map(|&alpha| (alpha, 0.0)).collect();
        let grid = CrossValidation {
            alphas,
            training_rows: &training.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        };
        grid.run_each(
            |alpha| with_alpha(params, alpha, rescaled),
            data,
            &mut (),
            |alpha, fold, learner| {
                scores[alpha].1 += learner.score(data, Some(&held_out[fold]))? / self.folds as f64;
                Ok(())
            },
        )?;
        let alpha =
            scores.iter().fold(scores[0], |best, &other| if other.1 > best.1 { other } else { best }).0;
        Ok((
            Choice { alpha, scores },
            Learner::fit(&with_alpha(params, alpha, rescaled), data, FitOptions::default())?,
        ))
    }
}
