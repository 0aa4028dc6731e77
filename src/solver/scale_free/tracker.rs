//! A panel of models in a stream: their weights, and what those are at any moment.
//!
//! The penalty that a weight owes is paid when a row next stores its column, so reading a weight settles it first.

use super::columns::Columns;
use super::contest::Contest;
use super::pace::{Pace, Stiffness};
use crate::error::Result;
use crate::kernel::{
    Cursor, Grid, Kernel, LANES, Lanes, Plane, Real, Scalars as _, Span, fold, inlined, scalars, state,
    update, with_kernel,
};
use crate::model::PanelWeights;
use crate::params::Setup;
use crate::problem::{DeadZone, Objective};
use crate::solver::implicit::FLOOR;

/// The steady weights and the penalty remember this many rows for each visit that a latest weight does.
pub const ROWS_PER_VISIT: f64 = 8.0;
/// In their mean, the latest weights count as the number of their visit to one less than this power.
pub const AVERAGING: f64 = 5.0;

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

pub struct Planes {
    pub latest: Plane,
    pub steady: Plane,
    /// `n`, and `k` with the ridge at the last visit.
    pub visits: Plane,
    pub stiffness: Plane,
    /// Under L1 or `positive`, the pull that a weight of zero has taken without moving.
    pub absorbed: Plane,
}

state!(Planes { latest, steady, visits, stiffness, absorbed });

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

/// A weight once it has paid its penalty.
pub struct Settled<V> {
    pub latest: V,
    pub steady: V,
    /// The steady weight less the latest, before that paid: the two are taken to owe the same.
    beyond: V,
    pub absorbed: V,
}

/// How far back a model's weights go.
#[derive(Clone, Copy)]
pub struct Past<R> {
    /// `T`, the rows whose penalty is in force.
    pub horizon: R,
    start: R,
}

impl<R: Real> Past<R> {
    /// Zero in a column that no row has stored since the model last started again.
    #[inline(always)]
    pub fn unless_stale<C: Cursor<Lanes = R>>(self, at: C, columns: &Columns, value: C::Value) -> C::Value {
        value.when(at.model(self.start).le(at.column(&columns.last_visits)), 0.0)
    }
}

impl Rule {
    #[inline(always)]
    pub fn has_dead_zone(&self) -> bool {
        self.objective.l1 > 0.0 || self.positive
    }

    #[inline(always)]
    pub fn past<R: Real>(&self, columns: &Columns, scalars: &Scalars<R>) -> Past<R> {
        Past { horizon: (scalars.contest.memory * ROWS_PER_VISIT).min(columns.clock), start: scalars.start }
    }

    #[inline(always)]
    pub fn dead_zone<C: Cursor>(&self, at: C, columns: &Columns, horizon: C::Value) -> DeadZone<C::Value> {
        DeadZone::new(at.column(&columns.units) * horizon * self.objective.l1, self.positive)
    }

    #[inline(always)]
    pub fn ridge<C: Cursor>(&self, at: C, columns: &Columns) -> C::Value {
        at.column(&columns.units) * at.column(&columns.units) * self.objective.l2
    }

    #[inline(always)]
    pub fn settle<C: Cursor>(
        &self,
        at: C,
        planes: &Planes,
        columns: &Columns,
        past: Past<C::Lanes>,
    ) -> Settled<C::Value> {
        let read = inlined(
            #[inline(always)]
            |plane: &Plane| past.unless_stale(at, columns, at.cell(plane)),
        );
        let (weight, steady, stiffness) =
            (read(&planes.latest), read(&planes.steady), at.cell(&planes.stiffness));
        let (horizon, gap) = (at.model(past.horizon), -at.column(&columns.last_visits) + columns.clock);
        let owed = gap.min(horizon).when(stiffness.differs(0.0), 0.0);
        let centre = if columns.ridge_centres.is_empty() {
            weight.splat(0.0)
        } else {
            at.column(&columns.ridge_centres)
        };
        let ridge = self.ridge(at, columns) * owed;
        let rate = (stiffness + ridge).max(FLOOR).recip();
        let (mut latest, mut absorbed) = (weight - (weight - centre) * (ridge * rate), weight);
        if self.has_dead_zone() {
            let (before, now) =
                (self.dead_zone(at, columns, horizon - owed), self.dead_zone(at, columns, horizon));
            latest = latest.shrink((now.high - before.high) * rate);
            absorbed = now.absorbed(weight.mul_add(stiffness, held(before, weight, read(&planes.absorbed))));
        }
        Settled { latest, steady, beyond: steady - weight, absorbed }
    }

    /// The weight that predicts, with a `share` of the latest. It is zero where the one with the greater share is.
    #[inline(always)]
    pub fn blend<C: Cursor>(
        &self,
        at: C,
        Settled { latest, steady, beyond, .. }: Settled<C::Value>,
        share: C::Lanes,
    ) -> C::Value {
        let (share, blend) = (at.model(share), beyond.mul_add(-at.model(share) + 1.0, latest));
        if !self.has_dead_zone() {
            return blend;
        }
        let blend = blend.when(steady.when(share.lt(0.5), latest).differs(0.0), 0.0);
        if self.positive { blend.max(0.0) } else { blend }
    }
}

/// The pull that L1 takes from a `weight`, given what it has `absorbed` if it is zero.
#[inline(always)]
pub fn held<R: Real>(zone: DeadZone<R>, weight: R, absorbed: R) -> R {
    zone.absorbed(absorbed).when(weight.le(0.0), zone.high).when((-weight).le(0.0), -zone.high)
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
        let (params, plane) = (&setup.params, || Plane::zeros(grid));
        let rule = Rule {
            objective: setup.rescaling().in_units(target_scale, weight_scale),
            target_scale,
            weight_scale,
            averages: 1.0,
            fixed_memory: params.half_life.map(|rows| rows / std::f64::consts::LN_2),
            fit_intercept: params.fit_intercept,
            positive: params.positive,
        };
        let absorbed = Plane::zeros_if(rule.has_dead_zone(), grid)?;
        Ok(Self {
            grid,
            rule,
            planes: Planes {
                latest: plane()?,
                steady: plane()?,
                visits: plane()?,
                stiffness: plane()?,
                absorbed,
            },
            scalars: Scalars::default(),
            live: std::array::from_fn(|lane| f64::from(lane < grid.models)),
            numbers: std::array::from_fn(|lane| (grid.first + lane) as f64),
            scores: Scores::default(),
        })
    }

    /// Starts from `weights`, which stand for the rows on the clock. A weight of zero has no past.
    pub fn import(&mut self, weights: &PanelWeights, columns: &Columns) {
        let (Self { grid, rule, planes, scalars, .. }, statistics) = (self, &columns.statistics);
        // They are the plain mean of those rows, and the mean here favours recent ones.
        let all_visits = AVERAGING * columns.clock;
        for lane in 0..grid.models {
            for column in statistics.span().columns().filter(|&column| weights.get(lane, column) != 0.0) {
                let (cell, weight) = (grid.cell(lane, column), weights.get(lane, column));
                let allowed = if rule.positive { weight.max(0.0) } else { weight };
                (planes.latest[cell], planes.steady[cell]) = (allowed, allowed);
                let is_known = statistics.moments.presence[column] > f64::MIN_POSITIVE;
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

    /// The age at which a row counts for `1/e` of what it did, for one model.
    pub fn memory(&self, lane: usize) -> f64 {
        self.rule.fixed_memory.unwrap_or(ROWS_PER_VISIT * self.scalars.contest.memory[lane])
    }

    /// That of the first model's intercept, or of a column of unit variance.
    pub fn step_size(&self, columns: &Columns, typical_weight: f64) -> f64 {
        let Scalars { pace, intercept_visits, .. } = self.scalars.lane(0);
        let stiffness =
            Stiffness::new(pace.curvature(&self.rule.objective.loss, typical_weight), columns.row_length);
        stiffness.of_intercept(intercept_visits).max(FLOOR).recip()
    }

    /// Moves the intercepts so that the scores stay as they were before the centres moved by `shifts`.
    pub fn follow_centres(&mut self, columns: &Columns, shifts: &[f64]) {
        let (Self { grid, rule, planes, scalars, .. }, span) = (self, columns.statistics.span());
        with_kernel!(model: grid.layout, span.is_sparse(), kernel => {
            let mut held = scalars.hold(kernel.splat(0.0));
            let past = rule.past(columns, &held);
            let of_latest = fold!(kernel, span, grid.mask(), |at, sum| {
                at.entry(shifts).mul_add(rule.settle(at, planes, columns, past).latest, sum)
            });
            let of_steady = of_latest + planes.steady_less_latest(kernel, (span, shifts), grid.mask(), columns, past);
            (held.intercept, held.steady_intercept) = (held.intercept + of_latest, held.steady_intercept + of_steady);
            scalars.put_back(held);
        });
    }

    /// Writes the weights that predict for the columns of `span`, and the intercepts for centred rows.
    pub fn export(&self, columns: &Columns, span: Span, target: &mut PanelWeights) {
        let Self { grid, rule, planes, scalars, .. } = self;
        target.intercepts = with_kernel!(model: grid.layout, span.is_sparse(), kernel => {
            let held = scalars.hold(kernel.splat(0.0));
            let (past, share) = (rule.past(columns, &held), held.contest.share());
            update!(kernel, span, grid.mask(), |at| {
                at.set(&mut target.values, rule.blend(at, rule.settle(at, planes, columns, past), share));
            });
            kernel.unload(held.blended_intercept())
        });
    }
}

impl Planes {
    /// How much higher the steady weights score some `values` than the latest do.
    #[inline(always)]
    pub fn steady_less_latest<K: Kernel>(
        &self,
        kernel: K,
        (span, values): (Span, &[f64]),
        models: u8,
        columns: &Columns,
        past: Past<K::Lanes>,
    ) -> K::Lanes {
        fold!(kernel, span, models, |at, sum| {
            let beyond = past.unless_stale(at, columns, at.cell(&self.steady) - at.cell(&self.latest));
            at.entry(values).mul_add(beyond, sum)
        })
    }
}
