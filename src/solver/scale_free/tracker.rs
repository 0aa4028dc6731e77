//! A panel of models in a stream: all that they keep, and what happens to it between rows.

use super::columns::Columns;
use super::contest::Contest;
use super::pace::{Curvature, Pace, Stiffness, inverse};
use super::planes::{AVERAGING, Planes};
use super::terms::Terms;
use crate::data::Row;
use crate::error::Result;
use crate::kernel::{Grid, LANES, Lanes, Real, Scalars as _, Span, Walker, scalars, state, with_kernel};
use crate::model::PanelWeights;
use crate::params::Setup;
use crate::problem::Objective;

/// The steady weights and the penalty remember this many rows for each visit that a latest weight does.
pub const ROWS_PER_VISIT: f64 = 8.0;

pub struct Tracker {
    pub grid: Grid,
    pub rule: Rule,
    pub planes: Planes,
    pub scalars: Scalars,
    /// 1 for each lane that has a model, and that model's number.
    pub live: Lanes,
    pub numbers: Lanes,
    /// The current row's scores.
    pub scores: Scores,
}

state!(Tracker { rule, planes, scalars });

/// What stays the same within a round.
pub struct Rule {
    /// It follows from the two scales.
    pub objective: Objective,
    pub target_scale: f64,
    pub weight_scale: f64,
    /// 1 while the steady weights are the mean of the latest, and 0 once refits supply them.
    pub averages: f64,
    /// The rows that are remembered, if the user has fixed that.
    pub fixed_memory: Option<f64>,
    pub fit_intercept: bool,
    pub positive: bool,
}

state!(Rule { target_scale, weight_scale, averages });

scalars! {
    pub struct Scalars<T> {
        pub intercept: T,
        pub steady_intercept: T,
        pub intercept_visits: T,
        /// What one-class adds to the blended intercept, in typical errors.
        pub calibration: T,
        /// The clock when it last started again.
        pub start: T,
        pub pace: Pace<T>,
        pub contest: Contest<T>,
    }
}

#[derive(Default)]
pub struct Scores {
    pub latest: Lanes,
    pub steady: Lanes,
    pub served: Lanes,
}

impl Rule {
    #[inline(always)]
    fn has_dead_zone(&self) -> bool {
        self.objective.l1 > 0.0 || self.positive
    }

    #[inline(always)]
    pub fn terms<'a, R: Real>(&self, columns: &'a Columns, scalars: &Scalars<R>) -> Terms<'a, R> {
        Terms {
            l1: self.objective.l1,
            l2: self.objective.l2,
            positive: self.positive,
            has_dead_zone: self.has_dead_zone(),
            units: &columns.units,
            ridge_centres: &columns.ridge_centres,
            last_visits: &columns.last_visits,
            clock: columns.clock,
            horizon: (scalars.contest.memory * ROWS_PER_VISIT).min(columns.clock),
            start: scalars.start,
            has_restarted: scalars.start.nonzero() != 0,
        }
    }
}

impl<R: Real> Scalars<R> {
    #[inline(always)]
    pub fn blended_intercept(&self) -> R {
        (self.intercept - self.steady_intercept).mul_add(self.contest.share(), self.steady_intercept)
            + self.calibration * self.pace.error
    }

    /// Makes some `models` forget their weights.
    #[inline(always)]
    pub fn restart(&mut self, models: R::Mask, clock: f64, fit_intercept: bool) {
        let (zero, contest) = (self.start.splat(0.0), &mut self.contest);
        self.start = zero.splat(clock).when(models, self.start);
        for count in [&mut contest.memory, &mut self.intercept_visits] {
            *count = zero.when(models, *count);
        }
        for intercept in
            [&mut self.intercept, &mut self.steady_intercept].into_iter().filter(|_| fit_intercept)
        {
            *intercept = contest.mean_score.when(models, *intercept);
        }
    }
}

impl Tracker {
    pub fn new(setup: &Setup, grid: Grid, (target_scale, weight_scale): (f64, f64)) -> Result<Self> {
        let params = &setup.params;
        let rule = Rule {
            objective: setup.rescaling().in_units(target_scale, weight_scale),
            target_scale,
            weight_scale,
            averages: 1.0,
            fixed_memory: params.half_life.map(|rows| rows / std::f64::consts::LN_2),
            fit_intercept: params.fit_intercept,
            positive: params.positive,
        };
        Ok(Self {
            grid,
            planes: Planes::zeros(grid, rule.has_dead_zone())?,
            rule,
            scalars: Scalars::default(),
            live: std::array::from_fn(|lane| f64::from(lane < grid.models)),
            numbers: std::array::from_fn(|lane| (grid.first + lane) as f64),
            scores: Scores::default(),
        })
    }

    /// Starts from `weights`, which stand for the rows on the clock. A weight of zero has no past, unless
    /// L1 or `positive` has held it there.
    pub fn import(&mut self, weights: &PanelWeights, columns: &Columns) {
        let (Self { grid, rule, planes, scalars, .. }, statistics) = (self, &columns.statistics);
        // They are the plain mean of those rows, and the mean here favours recent ones.
        let all_visits = AVERAGING * columns.clock;
        for lane in 0..grid.models {
            let is_trained = statistics.span().columns().any(|column| weights.get(lane, column) != 0.0);
            for column in statistics.span().columns() {
                let (cell, weight) = (grid.cell(lane, column), weights.get(lane, column));
                let is_known = statistics.moments.presence[column] > f64::MIN_POSITIVE;
                if weight == 0.0 && !(rule.has_dead_zone() && is_trained && is_known) {
                    continue;
                }
                let allowed = if rule.positive { weight.max(0.0) } else { weight };
                (planes.latest[cell], planes.steady[cell]) = (allowed, allowed);
                planes.visits[cell] = all_visits * if is_known { statistics.presence(column) } else { 1.0 };
                scalars.intercept_visits[lane] = all_visits;
            }
        }
        scalars.contest.memory = [all_visits; LANES];
        scalars.intercept = weights.scores_at(statistics.centres(), 1.0);
        scalars.steady_intercept = scalars.intercept;
    }

    /// One-class has no error to learn from while its weights are zero, so it starts from the mean row.
    pub fn start_one_class(&mut self, columns: &Columns) {
        if !columns.ridge_centres.is_empty()
            && self.scalars.pace.error[0] == 0.0
            && self.scalars.contest.memory[0] <= columns.age
        {
            for column in columns.statistics.span().columns() {
                self.planes.latest[column] = columns.ridge_centres[column];
                self.planes.steady[column] = columns.ridge_centres[column];
            }
        }
    }

    #[inline(always)]
    pub fn steady(&self, lane: usize, column: u32) -> f64 {
        self.planes.steady[self.grid.cell(lane, column as usize)]
    }

    pub fn curvature(&self, lane: usize, typical_weight: f64) -> Curvature<f64> {
        self.scalars.lane(lane).pace.curvature(&self.rule.objective.loss, typical_weight)
    }

    /// The age at which a row counts for `1/e` of what it did, for one model.
    pub fn memory(&self, lane: usize) -> f64 {
        self.rule.fixed_memory.unwrap_or(ROWS_PER_VISIT * self.scalars.contest.memory[lane])
    }

    /// That of the first model's intercept, or of a column of unit variance.
    pub fn step_size(&self, columns: &Columns, typical_weight: f64) -> f64 {
        let Scalars { contest, intercept_visits, .. } = self.scalars.lane(0);
        let curvature = self.curvature(0, typical_weight);
        inverse(Stiffness::new(curvature, columns.row_length, contest.memory).of_intercept(intercept_visits))
    }

    /// Moves the intercepts so that the scores stay as they were before the centres moved by `shifts`.
    pub fn follow_centres(&mut self, columns: &Columns, shifts: &[f64]) {
        let (Self { grid, rule, planes, scalars, .. }, span) = (self, columns.statistics.span());
        with_kernel!(model: grid.layout, span.is_sparse(), kernel => {
            let mut held = scalars.hold(kernel.splat(0.0));
            let (terms, shifts) = (rule.terms(columns, &held), Row { span, values: shifts, start: 0 });
            let of_latest = planes.settle(kernel, shifts, terms, false);
            let of_steady = of_latest + planes.steady_less_latest(kernel, shifts, terms);
            (held.intercept, held.steady_intercept) = (held.intercept + of_latest, held.steady_intercept + of_steady);
            scalars.put_back(held);
        });
    }

    /// Writes the weights that predict for the columns of `span`, and the intercepts for centred rows.
    pub fn export(&self, columns: &Columns, span: Span, target: &mut PanelWeights) {
        let Self { grid, rule, planes, scalars, .. } = self;
        target.intercepts = with_kernel!(model: grid.layout, span.is_sparse(), kernel => {
            let held = scalars.hold(kernel.splat(0.0));
            planes.export(kernel, span, rule.terms(columns, &held), held.contest.share(), &mut target.values);
            kernel.unload(held.blended_intercept())
        });
    }
}

/// Visits each model's tracker, with its lane there and its number.
#[inline(always)]
pub fn each_model(trackers: &mut [Tracker], mut visit: impl FnMut(&mut Tracker, usize, usize)) {
    for tracker in trackers {
        let grid = tracker.grid;
        (0..grid.models).for_each(|lane| visit(tracker, lane, grid.first + lane));
    }
}

/// Each model's tracker, and its lane there.
pub fn lanes(trackers: &[Tracker]) -> impl Iterator<Item = (&Tracker, usize)> {
    trackers.iter().flat_map(|tracker| (0..tracker.grid.models).map(move |lane| (tracker, lane)))
}
