//! Models for a grid of alphas × folds, trained as banks that share their visits to the rows.

use std::ops::ControlFlow;

use super::fit::weighty;
use super::weighing::Totals;
use super::{Learner, Memo, Origin, Setup};
use crate::data::{Dataset, Examples, Folds, Outputs};
use crate::error::{Error, Result};
use crate::kernel::{Buffer, Grid, LANES, Shape};
use crate::model::{Model, Weights};
use crate::train::{Plan, Trainer, seeded};
use crate::{Loss, Monitor, Params, Task};

/// The weights in one plane of a group of models. More would leave the cache, and save nothing by sharing.
const GROUP_CELLS: u128 = 1 << 20;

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
    /// The rows that each fold trains on.
    pub training_rows: &'a [&'a [u32]],
}

impl CrossValidation<'_> {
    /// Calls `finished` with the position of an alpha, that of a fold, and their model.
    pub fn run(
        &self,
        params: &Params,
        data: &Dataset,
        monitor: &mut dyn Monitor,
        mut finished: impl FnMut(usize, usize, Learner) -> Result<()>,
    ) -> Result<()> {
        let setups =
            self.alphas.iter().map(|&alpha| Setup::for_fit(&Params { alpha, ..params.clone() }, data));
        let setups = setups.collect::<Result<Vec<_>>>()?;
        let Some(first) = setups.first() else { return Ok(()) };
        if params.task == Task::OneClass
            || !matches!(data.outputs(), Outputs::Classes(_) | Outputs::Values(1))
        {
            return Err(Error::conflict(
                "cross-validation",
                "y with several columns, or none",
                "use a grid search",
            ));
        }
        if params.early_stopping {
            return Err(Error::conflict(
                "cross-validation",
                "early_stopping",
                "the folds already hold rows out",
            ));
        }
        let class_factors = Totals::of(data).factors(params);
        let mut source = weighty(Examples::new(data, &class_factors))?;
        let (models, width) = (first.shape.models, first.shape.width);
        let fitting = |cells: u128| usize::try_from(GROUP_CELLS / cells).unwrap_or(usize::MAX).max(1);
        // A vector's lanes cost the same full or empty, so a group has at least that many models.
        let folds_per_group = fitting((models * width) as u128).max(LANES / models).min(u64::BITS as usize);
        let least_alpha = self.alphas.iter().copied().fold(f64::MAX, f64::min);
        let mut columns = first.columns_for_fit(None)?;

        for (group, folds) in self.training_rows.chunks(folds_per_group).enumerate() {
            let (members, factors) = memberships(data, &source.rows, folds)?;
            let examples =
                Examples { folds: Some(Folds { members: &members, factors: &factors }), ..source.examples };
            let mut rows = crate::train::InMemory { examples, rows: std::mem::take(&mut source.rows) };
            let shape = Shape::shared(width, models * folds.len(), data.x.is_sparse());
            let alphas_per_group = fitting(shape.cells());
            for (chunk, setups) in setups.chunks(alphas_per_group).enumerate() {
                let mut trainer = Trainer::new(columns);
                for setup in setups {
                    for grids in banks(setup, shape) {
                        trainer.add_bank(&setup.training_params(), setup.schedule, setup.outputs, &grids)?;
                    }
                }
                let (params, generator) = (
                    &Params { alpha: least_alpha, ..first.training_params() },
                    &mut seeded(params.random_state),
                );
                trainer.fit(
                    &mut rows,
                    Plan { params, start: None, generator, monitor },
                    &mut |_, _, _| Ok(ControlFlow::Continue(())),
                )?;

                let trained = export_all(&trainer, shape)?;
                for (alpha, (setup, panels)) in
                    setups.iter().zip(trained.panels.chunks(trained.panels.len() / setups.len())).enumerate()
                {
                    for fold in 0..folds.len() {
                        let memo = Memo { origin: Origin::Given, ..Memo::new(params.random_state) };
                        let learner = Learner::resting(
                            extract(panels, fold * models, setup.shape)?,
                            setup.clone(),
                            memo,
                        );
                        finished(chunk * alphas_per_group + alpha, group * folds_per_group + fold, learner)?;
                    }
                }
                columns = trainer.columns;
            }
            source.rows = rows.rows;
        }
        Ok(())
    }
}

/// What [`Folds`] borrows.
fn memberships(data: &Dataset, weighty: &[u32], folds: &[&[u32]]) -> Result<(Vec<u64>, Vec<f64>)> {
    let mut members = vec![0; data.x.rows()];
    let mut factors = Vec::new();
    for (fold, rows) in folds.iter().enumerate() {
        data.x.checked_rows(Some(rows))?;
        rows.iter().for_each(|&row| members[row as usize] |= 1 << fold);
        match weighty.iter().filter(|&&row| members[row as usize] >> fold & 1 == 1).count() {
            0 => return Err(Error::Data("a fold has no training row of positive weight".to_owned())),
            count => factors.push(weighty.len() as f64 / count as f64),
        }
    }
    Ok((members, factors))
}

/// The panels of each bank for one alpha. Softmax couples the models of a bank, so each fold needs its own.
fn banks(setup: &Setup, shape: Shape) -> Vec<Vec<Grid>> {
    let models =
        if matches!(setup.training_params().loss, Loss::Softmax) { setup.shape.models } else { shape.models };
    let bank = |offset| {
        Shape { models, ..shape }.grids().map(|grid| Grid { first: grid.first + offset, ..grid }).collect()
    };
    (0..shape.models).step_by(models).map(bank).collect()
}

fn export_all(trainer: &Trainer, shape: Shape) -> Result<Model> {
    let empty =
        |grid: Grid| Ok(Weights { grid, values: Buffer::zeros(grid.cells())?, intercepts: [0.0; LANES] });
    let mut model =
        Model { shape, panels: trainer.panels().map(|panel| empty(panel.grid)).collect::<Result<_>>()? };
    trainer.export(None, &mut model);
    Ok(model)
}

/// The models from number `first` on, as a model of `shape`.
fn extract(panels: &[Weights], first: usize, shape: Shape) -> Result<Model> {
    let mut model = Model::zeros(shape)?;
    let mut sources = panels
        .iter()
        .flat_map(|weights| (0..weights.grid.models).map(move |lane| (weights, lane)))
        .skip(first);
    for Weights { grid, values, intercepts } in &mut model.panels {
        let sources: Vec<_> = sources.by_ref().take(grid.models).collect();
        sources
            .iter()
            .zip(intercepts)
            .for_each(|(&(source, lane), intercept)| *intercept = source.intercepts[lane]);
        for column in 0..shape.width {
            for (lane, &(source, from)) in sources.iter().enumerate() {
                values[grid.cell(lane, column)] = source.values[source.grid.cell(from, column)];
            }
        }
    }
    Ok(model)
}
