//! The springs that hold the weights near their proximal centres.

use super::step::{DualStep, Planes, Scalars};
use crate::error::Result;
use crate::kernel::{Cursor, Grid, Kernel, Plane, Real, Span, update, with_kernel};
use crate::model::Weights;
use crate::problem::{Part, Problem};
use crate::solver::implicit::{FLOOR, Metric, effective_columns, resistance};
use crate::solver::one_vs_all::Bank;
use crate::solver::step::Panel;

/// `ρ` starts at this share of the geometric mean of its two extremes: the largest steps that the rows allow,
/// and steps so small that an epoch makes one.
const FIRST_STIFFNESS: f64 = 0.3;
/// The intercept has no ridge to help it along, and rare classes need it to move far. So a step moves a score as much
/// through it as through all the weights, but as through at least one column and at most this many.
const MOST_INTERCEPT_COLUMNS: f64 = 10.0;
/// A column lags if its squared residual is this many times the mean. Its `g` is then multiplied by the first
/// factor, and otherwise by the second, up to 1.
const LAGGING: f64 = 30.0;
const LOOSENING_AND_TIGHTENING: (f64, f64) = (0.7, 1.05);

/// The columns that have or had a spring, and the factor by which each one's step size has changed.
#[derive(Default)]
struct Changes {
    columns: Vec<u32>,
    factors: Vec<f64>,
}

impl<'a> DualStep<'a> {
    pub fn new(problem: &'a Problem, part: &'a Part, is_single: bool) -> Result<Self> {
        let (statistics, objective, rows) = (&*problem.statistics, &part.objective, problem.rows());
        let mut metric = Metric::new(statistics.width(), objective, problem.positive)?;
        let mut tautness = Plane::by_column(statistics.width())?;
        for column in statistics.span().columns() {
            (metric.units[column], tautness[column]) = (problem.units[column], 1.0);
        }
        // The fewer columns the ridge leaves to the springs, the looser those can be, which leaves fewer still.
        let mut stiffness = part.baseline.curvature * rows;
        for _ in 0..3 {
            let held = effective_columns(statistics, objective, &problem.units, stiffness / rows);
            stiffness = FIRST_STIFFNESS * part.baseline.curvature * (held.min(rows) * rows).sqrt();
        }
        let springs = Plane::by_column(statistics.width())?;
        let mut step = Self {
            problem,
            part,
            metric,
            stiffness,
            next_stiffness: stiffness,
            tautness,
            springs,
            sprung: Vec::new(),
            leverage: 0.0,
            is_single,
        };
        step.set_stiffness();
        Ok(step)
    }

    /// `n·α₂`.
    pub fn ridge(&self, column: usize) -> f64 {
        self.problem.rows() * self.part.objective.l2 * self.problem.units[column].powi(2)
    }

    /// `n·α₁`.
    pub fn lasso(&self, column: usize) -> f64 {
        self.problem.rows() * self.part.objective.l1 * self.problem.units[column]
    }

    fn spring(&self, stiffness: f64, column: usize) -> f64 {
        let wanted = stiffness
            * self.tautness[column]
            * resistance(&self.problem.statistics, &self.part.objective, column);
        (wanted.clamp(FLOOR, FLOOR.recip()) - self.ridge(column)).max(0.0)
    }

    fn set_stiffness(&mut self) -> Changes {
        let statistics = &*self.problem.statistics;
        (self.stiffness, self.leverage) = (self.next_stiffness, 0.0);
        self.sprung.clear();
        let (mut reach, mut changes) = (0.0, Changes::default());
        for column in statistics.span().columns() {
            let (spring, ridge) = (self.spring(self.stiffness, column), self.ridge(column));
            let rate = (spring + ridge).recip();
            if spring + self.springs[column] > 0.0 {
                changes.columns.push(column as u32);
                changes.factors.push(rate / self.metric.rates[column]);
            }
            (self.springs[column], self.metric.rates[column]) = (spring, rate);
            if self.metric.has_dead_zone {
                self.metric.thresholds[column] = rate * self.lasso(column);
            }
            reach += rate * statistics.moment(column);
            if spring > 0.0 {
                self.sprung.push(column as u32);
            } else {
                self.leverage += statistics.offset(column).powi(2) / ridge;
            }
        }
        let columns = f64::clamp(reach * self.stiffness, 1.0, MOST_INTERCEPT_COLUMNS);
        self.metric.intercept_rate = f64::from(self.problem.fit_intercept) * columns
            / (self.stiffness * statistics.mean_weight()).max(FLOOR);
        changes
    }

    /// Takes the squared residual of each column that has a spring.
    pub fn loosen_laggards(&mut self, squares: &[f64]) {
        let moving = squares.iter().filter(|&&square| square > 0.0).count();
        let (most, (loosening, tightening)) =
            (LAGGING * squares.iter().sum::<f64>() / moving as f64, LOOSENING_AND_TIGHTENING);
        for (&column, &square) in self.sprung.iter().zip(squares) {
            let tautness = &mut self.tautness[column as usize];
            *tautness =
                f64::clamp(*tautness * if square > most { loosening } else { tightening }, f64::EPSILON, 1.0);
        }
    }

    /// The columns that have a spring, or all where that is as quick.
    fn span(&self) -> Span<'_> {
        let all = self.problem.statistics.span();
        if all.is_sparse() { Span::listed(all.width, &self.sprung) } else { all }
    }

    pub fn panel(&self, grid: Grid, start: Option<&Weights>) -> Result<Panel<Self>> {
        let problem = self.problem;
        let mut planes =
            Planes { unshrunk: Plane::zeros(grid)?, centres: Plane::zeros(grid)?, active: Vec::new() };
        let (given, opening) = (start.map(|weights| weights.panel(grid.first)), self.opening_pull());
        for column in problem
            .statistics
            .span()
            .columns()
            .filter(|_| given.is_some() || problem.is_one_class() || opening != 0.0)
        {
            for lane in 0..grid.models {
                let (cell, of_ridge) = (grid.cell(lane, column), problem.ridge_centre(column));
                planes.centres[cell] =
                    self.springs[column] * given.map_or(of_ridge, |given| given.get(lane, column));
                let of_rows = opening * problem.statistics.moments.sums[column];
                planes.unshrunk[cell] = (planes.centres[cell] + self.ridge(column) * of_ridge + of_rows)
                    * self.metric.rates[column];
            }
        }
        let intercept = problem
            .first_intercepts(grid, given.map(|given| given.scores_at(problem.statistics.centres(), 1.0)));
        Ok(Panel::new(grid, planes, Scalars { intercept, intercept_centre: intercept, ..Scalars::default() }))
    }
}

impl Bank<DualStep<'_>> {
    /// Moves the proximal centres to the weights, and puts the next stiffness in force.
    pub fn move_centres(&mut self) {
        let Self { step, panels } = self;
        let last_rate = step.metric.intercept_rate.max(FLOOR);
        let changes = (step.next_stiffness != step.stiffness).then(|| step.set_stiffness());
        let span = step.span();
        let span = changes.as_ref().map_or(span, |changes| Span::listed(span.width, &changes.columns));
        for Panel { grid, planes: Planes { unshrunk, centres, .. }, .. } in &mut *panels {
            with_kernel!(model: grid.layout, span.is_sparse(), kernel => update!(kernel, span, grid.mask(), |at| {
                let (mut sum, mut spring) = (at.cell(unshrunk), at.column(&step.springs));
                if let Some(Changes { factors, .. }) = &changes {
                    (sum, spring) = (sum * at.entry(factors), spring / at.entry(factors));
                }
                let centre = step.metric.shrink(at, sum) * spring;
                at.set(unshrunk, (centre - at.cell(centres)).mul_add(at.column(&step.metric.rates), sum));
                at.set(centres, centre);
            }));
        }
        for Panel { scalars, .. } in panels {
            for (intercept, centre) in scalars.intercept.iter_mut().zip(&mut scalars.intercept_centre) {
                let moved = *intercept - std::mem::replace(centre, *intercept);
                *intercept += moved * (step.metric.intercept_rate / last_rate);
            }
        }
    }
}
