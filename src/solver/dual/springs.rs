//! The springs that hold the weights near their proximal centres.

use super::step::{DualStep, Planes, Scalars};
use crate::error::Result;
use crate::kernel::{Cursor, Grid, LANES, Layout, Plane, Real, Span, Walker, update, with_kernel};
use crate::model::Weights;
use crate::params::Setup;
use crate::problem::{Part, Problem};
use crate::solver::implicit::{FLOOR, Metric, effective_columns, resistance};
use crate::solver::one_vs_all::Bank;
use crate::solver::step::Panel;

/// `ρ` starts at this share of the geometric mean of its two extremes: the largest steps that the rows allow,
/// and steps so small that an epoch makes one.
const FIRST_STIFFNESS: f64 = 0.3;
/// [`shared_curvature`] needs only the order of magnitude, and stops when a round keeps this share.
const SETTLED_CURVATURE: f64 = 0.7;
const MOST_CURVATURE_ROUNDS: usize = 8;
/// The intercept has no ridge to help it along, and rare classes need it to move far. So a step moves a score as much
/// through it as through all the weights, but as through at least one column and at most this many.
const MOST_INTERCEPT_COLUMNS: f64 = 10.0;
/// A column lags if its squared residual is this many times the mean. Its `g` is then multiplied by the first
/// factor, and otherwise by the second, up to 1.
const LAGGING: f64 = 30.0;
const LOOSENING_AND_TIGHTENING: (f64, f64) = (0.7, 1.05);
/// Candidates are found for this many times the present `ρ`.
const HEADROOM: f64 = 32.0;
/// Sparse columns share one rate while a rate for each would change the rows' reach by a factor within these.
const AS_GOOD_AS_SHARED: (f64, f64) = (0.6, 1.1);

/// The columns that need a spring at some `ρ` up to the `stiffest`, or to share a rate. In text they are few,
/// and the others needn't be visited again.
#[derive(Default)]
pub struct Candidates {
    stiffest: f64,
    columns: Vec<u32>,
    /// The others' parts of the mean reach and of the leverage.
    other_reach: f64,
    other_leverage: f64,
}

/// The columns that have or had a spring, and the factor by which each one's step size has changed.
#[derive(Default)]
struct Changes {
    columns: Vec<u32>,
    factors: Vec<f64>,
}

/// The curvature with which a row holds a column that it shares with others: `c / (1 + c·v)`, where `c` is the loss's,
/// and `v` how far a unit of pull moves the row's score once the other rows have had their say. That is far below `c`
/// where the columns are so many that each row can be fitted by its own.
fn shared_curvature(problem: &Problem, Part { objective, baseline, .. }: &Part) -> f64 {
    let mut curvature = baseline.curvature;
    for _ in 0..MOST_CURVATURE_ROUNDS {
        let give = effective_columns(problem, objective, curvature) / (problem.rows() * curvature);
        let last = std::mem::replace(&mut curvature, (baseline.curvature.recip() + give).recip());
        if curvature > SETTLED_CURVATURE * last {
            break;
        }
    }
    curvature
}

impl<'a> DualStep<'a> {
    pub fn new(problem: &'a Problem, part: &'a Part, setup: &Setup) -> Result<Self> {
        let (statistics, objective, rows) = (&*problem.statistics, &part.objective, problem.rows());
        let curvature = shared_curvature(problem, part);
        // The fewer columns the ridge leaves to the springs, the looser those can be, which leaves fewer still.
        let mut stiffness = curvature * rows;
        for _ in 0..3 {
            let held = effective_columns(problem, objective, stiffness / rows);
            stiffness = FIRST_STIFFNESS * curvature * (held.min(rows) * rows).sqrt();
        }
        let mut step = Self {
            problem,
            part,
            metric: Metric::new(problem, objective)?,
            stiffness,
            next_stiffness: stiffness,
            tautness: Plane::by_column(statistics.width())?,
            springs: Plane::by_column(statistics.width())?,
            sprung: Vec::new(),
            candidates: Candidates::default(),
            leverage: 0.0,
            is_single: setup.shape.layout == Layout::Single,
            // Rows in a fixed order need stiff springs.
            may_share_rate: setup.params.shuffle
                && !statistics.is_dense()
                && objective.l2 > 0.0
                && statistics.span().columns().all(|column| problem.units[column] <= 1.0),
            aims: Vec::new(),
            slacks: None,
            last_suspects: Vec::new(),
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

    /// `k`, for a `stiffness` that includes `g`.
    fn spring(&self, stiffness: f64, column: usize) -> f64 {
        let wanted = stiffness * resistance(&self.problem.statistics, &self.part.objective, column);
        (wanted.clamp(FLOOR, FLOOR.recip()) - self.ridge(column)).max(0.0)
    }

    /// Gives a column the step size that goes with a `spring`. Returns its parts of the mean reach and of the leverage.
    #[inline(always)]
    fn set_rate(&mut self, column: usize, spring: f64) -> (f64, f64) {
        let (statistics, rate) = (&self.problem.statistics, (spring + self.ridge(column)).recip());
        self.metric.rates[column] = rate;
        if self.metric.has_dead_zone {
            self.metric.thresholds[column] = rate * self.lasso(column);
        }
        (
            rate * statistics.moment(column),
            if spring > 0.0 { 0.0 } else { rate * statistics.offset(column).powi(2) },
        )
    }

    fn find_candidates(&mut self) {
        let (problem, stiffest) = (self.problem, HEADROOM * self.stiffness);
        let mut found = Candidates { stiffest, ..Candidates::default() };
        for column in problem.statistics.span().columns() {
            if self.spring(stiffest, column) == 0.0 && problem.units[column] >= 1.0 {
                let (reach, leverage) = self.set_rate(column, 0.0);
                (found.other_reach, found.other_leverage) =
                    (found.other_reach + reach, found.other_leverage + leverage);
            } else {
                found.columns.push(column as u32);
                // It may be one for the first time.
                if self.tautness[column] == 0.0 {
                    self.tautness[column] = 1.0;
                }
            }
        }
        self.candidates = found;
    }

    /// Where the candidates' `springs` would hardly change the rows' reach, puts in their place those that give all
    /// columns one rate, and returns that.
    fn share_rate(&self, springs: &mut [f64]) -> Option<f64> {
        let (Candidates { columns, other_reach, .. }, (least, most)) = (&self.candidates, AS_GOOD_AS_SHARED);
        let (columns, full_ridge) =
            (columns.iter().map(|&column| column as usize), self.problem.rows() * self.part.objective.l2);
        let (mut apart, mut shared) = (*other_reach, *other_reach);
        for (column, spring) in columns.clone().zip(&*springs) {
            let moment = self.problem.statistics.moment(column);
            (apart, shared) = (apart + moment / (spring + self.ridge(column)), shared + moment / full_ridge);
        }
        (least..most).contains(&(apart / shared)).then(|| {
            springs
                .iter_mut()
                .zip(columns)
                .for_each(|(spring, column)| *spring = full_ridge - self.ridge(column));
            full_ridge.recip()
        })
    }

    fn set_stiffness(&mut self) -> Changes {
        let statistics = &*self.problem.statistics;
        self.stiffness = self.next_stiffness;
        if self.candidates.stiffest <= self.stiffness {
            self.find_candidates();
        }
        let columns = self.candidates.columns.iter().map(|&column| column as usize);
        let mut springs =
            Vec::from_iter(columns.map(|column| self.spring(self.stiffness * self.tautness[column], column)));
        self.metric.common_rate = if self.may_share_rate { self.share_rate(&mut springs) } else { None };
        self.sprung.clear();
        self.leverage = self.candidates.other_leverage;
        let (mut reach, mut changes) = (self.candidates.other_reach, Changes::default());
        for (place, spring) in springs.into_iter().enumerate() {
            let column = self.candidates.columns[place] as usize;
            let (last_rate, (own_reach, leverage)) =
                (self.metric.rates[column], self.set_rate(column, spring));
            (reach, self.leverage) = (reach + own_reach, self.leverage + leverage);
            if spring + self.springs[column] > 0.0 {
                changes.columns.push(column as u32);
                changes.factors.push(self.metric.rates[column] / last_rate);
                self.springs[column] = spring;
            }
            self.sprung.extend((spring > 0.0).then_some(column as u32));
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
        let mut planes = Planes {
            unshrunk: Plane::zeros(grid)?,
            centres: Plane::zeros(grid)?,
            active: Vec::new(),
            suspects: Vec::new(),
        };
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
        Ok(Panel::new(
            grid,
            planes,
            Scalars {
                intercept,
                intercept_centre: intercept,
                suspect_slack: [f64::MAX; LANES],
                ..Scalars::default()
            },
        ))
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
