//! SAG (Schmidt, Le Roux and Bach 2017) and SAGA (Defazio, Bach and Lacoste-Julien 2014).
//!
//! Both remember each row's pull `a = −s·L′` and follow the mean `ū` of `a·x`; SAGA also follows the change in
//! the visited row's. Three things fit them to raw data:
//!
//! - each column has its own step size `D`, on centred values;
//! - a pull changes by an implicit step, so a heavy row needs no smaller step for all;
//! - `ū` and the penalty act only on the row's columns, divided by how often each is stored.

use super::implicit::{FLOOR, Metric, as_pull, effective_columns};
use super::one_vs_all::OneVsAll;
use super::step::{Iterate, Models, Move, Outcome, Panel, Scratch, Step, Turn, Visit};
use super::{Epoch, Report, Solver};
use crate::data::Order;
use crate::error::Result;
use crate::kernel::{Cursor, Grid, Kernel, Plane, Real, Shape, Span, scalars, state};
use crate::model::Weights;
use crate::problem::{Loss, Objective, Problem};

/// The weights resist a step as if this many rows for each effective column held them, which is the least that
/// is stable, or this share of the geometric mean of a row's columns and the rows, which serves many rows better.
const ROWS_PER_COLUMN: f64 = 0.5;
const SHARE_OF_MEAN: f64 = 0.2;
/// Rare columns resist with this many ridges for each effective one. Long steps on them would be mostly noise.
const RIDGES_PER_COLUMN: f64 = 2.0;

pub struct Saga<'a> {
    problem: &'a Problem,
    models: OneVsAll<SagaStep<'a>>,
    /// Each model's objective an epoch ago.
    previous: Vec<f64>,
}

pub struct SagaStep<'a> {
    objective: &'a Objective,
    metric: Metric<'a>,
    /// `D` over how often each column is stored.
    strides: Plane,
    /// The step size for a column of unit variance.
    step_size: f64,
    rows: f64,
    /// False for SAG.
    unbiased: bool,
}

pub struct Planes {
    weights: Plane,
    /// `ū`.
    means: Plane,
}

// A fit is never saved or undone.
state!(SagaStep<'_> {});
state!(Planes {});

scalars! {
    pub struct Scalars<T> {
        intercept: T,
        mean_pull: T,
    }
}

impl Step for SagaStep<'_> {
    type Planes = Planes;
    type Scalars = Scalars;

    const IMPLICIT: bool = true;
    const KEEPS_DUALS: bool = true;

    #[inline(always)]
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        planes: &mut Planes,
        model: &mut Scalars<K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Move<K::Lanes> {
        let (live, &Objective { l1, l2, .. }) = (outcome.live, self.objective);
        let pull = turn.loss.implicit_pull(as_pull(turn, outcome), outcome.loss);
        let (to_mean, direct) =
            ((pull - outcome.pull) / self.rows, (pull - outcome.pull) * f64::from(self.unbiased));
        let (weights, means, row) = (&mut *planes.weights, &mut *planes.means, turn.row(kernel));
        let (strides, units, scaled) = (&*self.strides, self.metric.units, row.part(&turn.scratch.scaled));
        kernel.update(
            row.span,
            live.nonzero(),
            #[inline(always)]
            |at| {
                at.add(means, to_mean, at.entry(row.values));
                let (old, stride, unit) = (at.cell(weights), at.column(strides), at.column(units));
                let moved = old.mul_add(unit * unit * -l2, at.cell(means)).mul_add(stride, old);
                let moved = at.entry(scaled).mul_add(at.model(direct), moved);
                at.set(weights, self.metric.dead_zone(stride * unit * l1).excess(moved));
            },
        );
        model.mean_pull = model.mean_pull + to_mean;
        model.intercept = (direct + model.mean_pull).mul_add(self.metric.intercept_rate, model.intercept);
        Move { pull, ..Move::none(pull) }
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (planes, _): Models<Self, K>,
        _: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        #[inline(always)]
        move |at| at.cell(&planes.weights)
    }

    #[inline(always)]
    fn intercept<R: Real>(model: &Scalars<R>, _: Iterate) -> R {
        model.intercept
    }

    #[inline(always)]
    fn cost<K: Kernel>(&self, at: K::At, weight: K::Value) -> K::Value {
        self.metric.cost(at, weight, self.objective)
    }

    #[inline(always)]
    fn loss(&self) -> &Loss {
        &self.objective.loss
    }

    #[inline(always)]
    fn leading(planes: &Planes) -> &[f64] {
        &planes.weights
    }

    fn prepare(&self, _: &mut [Panel<Self>], visit: &Visit, scratch: &mut Scratch) -> Result<bool> {
        self.metric.scale_rows(visit, scratch).map(|()| false)
    }
}

impl<'a> Saga<'a> {
    pub fn new(shape: Shape, problem: &'a Problem, start: Option<&Weights>, unbiased: bool) -> Result<Self> {
        let (statistics, rows) = (&*problem.statistics, problem.rows());
        let bank = |model| {
            let (objective, curvature) =
                (&problem.part_of(model).objective, problem.part_of(model).baseline.curvature);
            let columns = effective_columns(problem, objective, curvature);
            let stiffness = curvature * holding_rows(problem, objective, curvature, columns);
            let (mut metric, mut strides) =
                (Metric::new(problem, objective)?, Plane::by_column(shape.width)?);
            metric.intercept_rate = f64::from(problem.fit_intercept) / (stiffness * statistics.mean_weight());
            for column in statistics.span().columns() {
                let (frequency, unit) = (problem.frequency(column), problem.units[column]);
                let of_ridge = objective.l2 * unit * unit * (frequency.recip() + RIDGES_PER_COLUMN * columns);
                let rate = (stiffness * statistics.moment(column) + of_ridge).max(FLOOR).recip();
                (metric.rates[column], strides[column]) = (rate, rate / frequency);
            }
            Ok(SagaStep { objective, metric, strides, step_size: stiffness.recip(), rows, unbiased })
        };
        let panel = |_: &SagaStep, grid: Grid| {
            let (mut weights, given) = (Plane::zeros(grid)?, start.map(|weights| weights.panel(grid.first)));
            given.inspect(|given| given.encode(&mut weights, |weight| weight));
            let intercept =
                problem.first_intercepts(grid, given.map(|given| given.scores_at(statistics.centres(), 1.0)));
            Ok(Panel::new(
                grid,
                Planes { weights, means: Plane::zeros(grid)? },
                Scalars { intercept, ..Scalars::default() },
            ))
        };
        Ok(Self {
            problem,
            models: OneVsAll::new(shape, bank, panel)?,
            previous: vec![f64::MAX; shape.models],
        })
    }
}

/// The rows of this `curvature` that the weights resist a step like, in a problem of so many effective `columns`.
fn holding_rows(problem: &Problem, objective: &Objective, curvature: f64, columns: f64) -> f64 {
    // Without a ridge, nothing else shortens the steps on rare columns.
    let of_a_row =
        columns.min(if objective.l2 > 0.0 { problem.statistics.row_length() + 1.0 } else { f64::MAX });
    let least = SHARE_OF_MEAN * (of_a_row * problem.rows()).sqrt();
    // The fewer columns the ridges leave to the rows, the fewer rows it takes, which leaves fewer still.
    let ridges = Objective { l1: 0.0, l2: objective.l2 * RIDGES_PER_COLUMN * columns, ..objective.clone() };
    (0..3).fold(least.max(ROWS_PER_COLUMN * columns), |rows, _| {
        least.max(ROWS_PER_COLUMN * effective_columns(problem, &ridges, curvature * rows).min(columns))
    })
}

impl Solver for Saga<'_> {
    fn epoch(&mut self, Epoch { source, generator, pass, .. }: &mut Epoch) -> Result<Report> {
        let (statistics, step) = (&*self.problem.statistics, &self.models.banks[0].step);
        let mut report = Report { models: Vec::new(), step_size: step.step_size };
        // Both are unstable in a fixed order, and SAG even if each row comes once an epoch.
        let order = if step.unbiased { Order::Shuffled(generator) } else { Order::Drawn(generator) };
        source.pass(order, &mut |chunk| self.models.train(chunk, statistics.centres(), 0, false, pass))?;
        report.models.extend(
            self.models
                .banks
                .iter_mut()
                .flat_map(|bank| bank.take_progress(source.rows(), statistics.quickest_span())),
        );
        for (model, previous) in report.models.iter_mut().zip(&mut self.previous) {
            model.guess = f64::abs(std::mem::replace(previous, model.loss + model.penalty) - *previous);
        }
        Ok(report)
    }

    fn export(&self, only: Option<Span>, target: &mut Weights) {
        let statistics = &self.problem.statistics;
        self.models.export(statistics.quickest_span(), only, statistics.centres(), target);
    }
}
