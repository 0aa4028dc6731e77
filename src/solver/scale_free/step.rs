//! The step on one row: predict, judge the two sets of weights by the outcome, and learn.

use super::columns::Columns;
use super::contest::{Contest, Trial};
use super::pace::Stiffness;
use super::tracker::{AVERAGING, Planes, ROWS_PER_VISIT, Scalars, Tracker, held};
use crate::data::{Batch, Row};
use crate::kernel::{Cursor, Kernel, Lanes, Real, Scalars as _, fold, inlined, update};
use crate::problem::{Loss, Pull};
use crate::solver::implicit::FLOOR;
use crate::solver::softmax::{NEVER, log_partition};

/// A weight with fewer visits has been fitted to whatever scale its column had, and goes with a change of it.
const SETTLED_VISITS: f64 = 100.0;
/// The first step of a one-class offset's calibration, which falls with the root of the rows flagged, and its limit.
const CALIBRATION_STEP: f64 = 0.7;
const MOST_CALIBRATION: f64 = 2.0;
/// Only values hundreds of orders of magnitude apart get this far. Within these, no product overflows.
pub const LARGEST_WEIGHT: f64 = 1e105;
const LARGEST_SCORE: f64 = 1e150;

/// The row that is being visited.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub batch: &'a Batch<'a>,
    pub position: usize,
    /// The rows that this solver has seen before it.
    pub rows: f64,
    /// The root mean square of the rows' weights.
    pub typical_weight: f64,
    /// Under softmax, the logarithm of the normalizer of the latest scores.
    pub partition: f64,
}

impl Turn<'_> {
    /// The share by which this row moves a mean over recent rows.
    #[inline(always)]
    pub fn rate(self) -> f64 {
        4.0 / (4.0 + self.rows)
    }
}

impl Tracker {
    /// Fills the scores, and pays the penalty that the row's columns owe.
    #[inline(always)]
    pub fn predict<K: Kernel>(&mut self, kernel: K, Row { span, values, .. }: Row, columns: &Columns) {
        let Self { grid, rule, planes, scalars, scores, .. } = self;
        let (models, scalars) = (grid.mask(), scalars.hold(kernel.splat(0.0)));
        let (past, share) = (rule.past(columns, &scalars), scalars.contest.share());
        let beyond = planes.steady_less_latest(kernel, (span, values), models, columns, past);
        // Zeros make the blend of the weights differ from that of the scores.
        let served = if rule.has_dead_zone() {
            Some(fold!(kernel, span, models, |at, sum| {
                at.entry(values).mul_add(rule.blend(at, rule.settle(at, planes, columns, past), share), sum)
            }))
        } else {
            None
        };
        let latest = fold!(kernel, span, models, |at, sum| {
            let settled = rule.settle(at, planes, columns, past);
            let visits = past.unless_stale(at, columns, at.cell(&planes.visits));
            at.set(&mut planes.latest, settled.latest);
            at.set(&mut planes.steady, settled.steady);
            at.set(&mut planes.visits, visits);
            if rule.has_dead_zone() {
                at.set(&mut planes.absorbed, settled.absorbed);
            }
            at.entry(values).mul_add(settled.latest, sum)
        });
        (latest + scalars.intercept).store(&mut scores.latest);
        (latest + beyond + scalars.steady_intercept).store(&mut scores.steady);
        (served.unwrap_or(beyond.mul_add(-share + 1.0, latest)) + scalars.blended_intercept())
            .store(&mut scores.served);
    }

    /// The row's targets and weights.
    #[inline(always)]
    fn outcome<K: Kernel>(&self, kernel: K, Turn { batch, position, .. }: Turn) -> [K::Lanes; 2] {
        [
            batch.targets(position, self.grid.first, kernel.load(&self.numbers)),
            kernel.load(&self.live) * batch.weights[position],
        ]
    }

    /// Each model's weighted loss at the served score, less `partition`.
    #[inline(always)]
    pub fn served_losses<K: Kernel>(&self, kernel: K, turn: Turn, partition: f64) -> K::Lanes {
        let [y, weight] = self.outcome(kernel, turn);
        weight * self.rule.objective.loss.evaluate(y, kernel.load(&self.scores.served) - partition).value
    }

    /// Makes the intercept of a regressor fit its first row.
    pub fn start_at(&mut self, y: f64) {
        let score = match self.rule.objective.loss {
            Loss::Tweedie { .. } if y > 0.0 => y.ln(),
            Loss::Tweedie { .. } => 0.0,
            _ => y,
        };
        (self.scalars.intercept[0], self.scalars.steady_intercept[0]) = (score, score);
        (self.scores.latest[0], self.scores.steady[0]) = (score, score);
    }

    /// Learns from a row that it has predicted, and that the columns have taken in.
    #[inline(always)]
    pub fn learn<K: Kernel>(&mut self, kernel: K, turn: Turn, columns: &Columns) {
        let (row, [y, weight]) =
            (turn.batch.block.row_as(K::SPARSE, turn.position), self.outcome(kernel, turn));
        let (mut scalars, in_range) = (
            self.scalars.hold(y),
            inlined(
                #[inline(always)]
                |score: K::Lanes| score.clamp(-LARGEST_SCORE, LARGEST_SCORE) - turn.partition,
            ),
        );
        let (horizon, rate) = (
            self.rule.past(columns, &scalars).horizon,
            (scalars.contest.memory + 1.0).recip().max(turn.rate()),
        );
        let (mut score, steady) =
            (in_range(kernel.load(&self.scores.latest)), in_range(kernel.load(&self.scores.steady)));
        let mut at = self.rule.objective.loss.evaluate(y, score);
        scalars.pace.observe(&self.rule.objective.loss, at, weight, score - y, rate);
        let (loss, error, noise) = (&self.rule.objective.loss, scalars.pace.error, scalars.pace.noise());
        let trial = Trial { loss, y, weight, latest: score, steady, error, noise };
        let restarts = self.judge(&mut scalars.contest, trial, turn.rows, rate);
        if columns.latest.has_rescalings {
            score = in_range(self.rescale(kernel, row, columns) + scalars.intercept);
            at = self.rule.objective.loss.evaluate(y, score);
        }

        let (memory, curvature) =
            (scalars.contest.memory, scalars.pace.curvature(&self.rule.objective.loss, turn.typical_weight));
        let step =
            Step { row, columns, horizon, memory, stiffness: Stiffness::new(curvature, columns.row_length) };
        let of_intercept = inverse(step.stiffness.of_intercept(scalars.intercept_visits.min(memory)))
            * f64::from(self.rule.fit_intercept);
        let reach =
            (self.reach(kernel, &step, -weight * at.derivative) + of_intercept).clamp(FLOOR, FLOOR.recip());
        let pull = Pull { y, score, weight, reach, previous: y.splat(0.0), balance: 0.0 };
        let pull = self.rule.objective.loss.implicit_pull(pull, at).clamp(-FLOOR.recip(), FLOOR.recip());

        let averaging = Averaging {
            // A fixed memory is that of the mean, which the visits must outlast.
            most_visits: self.rule.fixed_memory.map_or(memory, |rows| y.splat(AVERAGING * rows)),
            by_row: (memory * ROWS_PER_VISIT).recip(),
            is_on: self.rule.averages,
        };
        self.push(kernel, &step, pull, averaging);
        let (visits, share) = averaging.visit(
            scalars.intercept_visits,
            weight / columns.statistics.mean_weight(),
            y.splat(1.0),
        );
        (scalars.intercept, scalars.intercept_visits) =
            (pull.mul_add(of_intercept, scalars.intercept), visits);
        scalars.steady_intercept =
            (scalars.intercept - scalars.steady_intercept).mul_add(share, scalars.steady_intercept);
        if !columns.ridge_centres.is_empty() {
            self.calibrate(&mut scalars, weight, columns);
        } else if K::Lanes::bits(restarts) != 0 {
            scalars.restart(restarts, columns.clock + 1.0, self.rule.fit_intercept);
        }
        self.scalars.put_back(scalars);
    }

    /// Moves a one-class offset so that the rows which the blend flags come to ν, as neither set of weights ensures.
    #[inline(always)]
    fn calibrate<R: Real>(&self, scalars: &mut Scalars<R>, weight: R, columns: &Columns) {
        let (nu, flagged) = (self.rule.objective.l2, f64::from(self.scores.served[0] < 0.0));
        let expected = scalars.contest.memory.min(columns.age).mul_add(nu * (1.0 - nu), 1.0);
        let step = weight * (CALIBRATION_STEP * (flagged - nu) * f64::from(self.rule.fit_intercept))
            / expected.sqrt();
        scalars.calibration = (scalars.calibration + step).clamp(-MOST_CALIBRATION, MOST_CALIBRATION);
    }

    /// Lets the contest take in the row. Returns the models that must start again.
    #[inline(always)]
    fn judge<R: Real>(&self, contest: &mut Contest<R>, mut trial: Trial<R>, rows: f64, rate: R) -> R::Mask {
        contest.memory = contest.memory + 1.0;
        if let Some(rows) = self.rule.fixed_memory {
            contest.memory = contest.memory.min(rows / ROWS_PER_VISIT);
            return rate.lt(0.0);
        }
        if matches!(trial.loss, Loss::Softmax) {
            // Each class is judged on its own odds, against the others' latest scores.
            let others = (-trial.latest.exp() + 1.0).max(f64::EPSILON).ln();
            trial = Trial {
                loss: &Loss::LogLoss,
                latest: trial.latest - others,
                steady: trial.steady - others,
                ..trial
            };
        }
        contest.judge(trial, rows);
        contest.finds_reversal(trial, rate)
    }

    /// Suits the weights to columns that have changed their scale. Returns the row's new products with the latest.
    #[inline(always)]
    fn rescale<K: Kernel>(&mut self, kernel: K, row: Row, columns: &Columns) -> K::Lanes {
        let (Planes { latest, steady, visits, .. }, averages) = (&mut self.planes, self.rule.averages);
        fold!(kernel, row.span, self.grid.mask(), |at, product| {
            let (factor, old, mean) =
                (at.entry(&columns.latest.rescalings).sqrt(), at.cell(latest), at.cell(steady));
            let kept = mean.splat(0.0).when(at.cell(visits).lt(SETTLED_VISITS), mean);
            let new = (old - kept).mul_add(factor, kept).when(factor.lt(1.0), old);
            at.set(latest, new);
            at.set(steady, if averages != 0.0 { (mean - kept).mul_add(factor, kept) } else { mean });
            at.entry(row.values).mul_add(new, product)
        })
    }

    /// Sets the stiffness of the row's weights. Returns how far a unit of pull, of up to `most`, moves its score.
    #[inline(always)]
    fn reach<K: Kernel>(&mut self, kernel: K, step: &Step<K::Lanes>, most: K::Lanes) -> K::Lanes {
        let (Self { grid, rule, planes, .. }, &Step { row, columns, .. }) = (self, step);
        fold!(kernel, row.span, grid.mask(), |at, reach| {
            let (value, horizon) = (at.entry(row.values), at.model(step.horizon));
            // A settled weight whose column has just jumped in scale is to blame for the error, and steps alone.
            let (size, visits) = (at.column(&columns.sizes), at.cell(&planes.visits));
            let size = size.when(visits.lt(SETTLED_VISITS), size * at.entry(&columns.latest.rescalings));
            let own = step.stiffness.of_weight(at, visits.min(at.model(step.memory)), size);
            let stiffness = rule.ridge(at, columns).mul_add(horizon, own).when(own.differs(0.0), 0.0);
            at.set(&mut planes.stiffness, stiffness);
            let further = (value * inverse(stiffness)).mul_add(value, reach);
            if !rule.has_dead_zone() {
                return further;
            }
            // A weight that can't leave the dead zone adds no reach.
            let pull = value.mul_add(at.model(most), at.cell(&planes.absorbed));
            let excess = rule.dead_zone(at, columns, horizon).excess(pull);
            further.when((excess.abs() + at.cell(&planes.latest).abs()).differs(0.0), reach)
        })
    }

    /// Moves the latest weights by the row's `pull`, and the steady ones towards them.
    #[inline(always)]
    fn push<K: Kernel>(
        &mut self,
        kernel: K,
        step: &Step<K::Lanes>,
        pull: K::Lanes,
        averaging: Averaging<K::Lanes>,
    ) {
        let (Self { grid, rule, planes, .. }, &Step { row, columns, .. }) = (self, step);
        update!(kernel, row.span, grid.mask(), |at| {
            let (stiffness, old) = (at.cell(&planes.stiffness), at.cell(&planes.latest));
            let (past, new) = (at.cell(&planes.visits), at.entry(&columns.latest.visits));
            let (visits, share) = averaging.of(at).visit(past, new, at.entry(&columns.latest.gaps));
            let (push, mut steady) = (at.entry(row.values) * at.model(pull), at.cell(&planes.steady));
            let mut latest = push.mul_add(inverse(stiffness), old);
            if rule.has_dead_zone() {
                let zone = rule.dead_zone(at, columns, at.model(step.horizon));
                let pull = old.mul_add(stiffness, push + held(zone, old, at.cell(&planes.absorbed)));
                latest = (zone.excess(pull) * inverse(stiffness)).when(stiffness.differs(0.0), old);
                // The mean starts afresh at each zero, and what is absorbed is forgotten as visits are.
                steady = steady.when((latest.abs() + (1.0 - rule.averages)).differs(0.0), 0.0);
                at.set(&mut planes.absorbed, zone.absorbed(pull) * (visits / (past + new).max(FLOOR)));
            }
            let latest = latest.clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT);
            at.set(&mut planes.latest, latest);
            at.set(&mut planes.steady, (latest - steady).mul_add(share, steady));
            at.set(&mut planes.visits, visits);
        });
    }
}

/// What the passes of one step share.
struct Step<'a, R> {
    row: Row<'a>,
    columns: &'a Columns,
    horizon: R,
    memory: R,
    stiffness: Stiffness<R>,
}

/// How the steady weights follow the latest.
#[derive(Clone, Copy)]
struct Averaging<R> {
    most_visits: R,
    /// The least share of the way that they go for each row.
    by_row: R,
    is_on: f64,
}

impl<R: Real> Averaging<R> {
    #[inline(always)]
    fn of<C: Cursor<Lanes = R>>(self, at: C) -> Averaging<C::Value> {
        Averaging {
            most_visits: at.model(self.most_visits),
            by_row: at.model(self.by_row),
            is_on: self.is_on,
        }
    }

    /// A weight's visits after some `new` ones, and the share of the way that it goes after a `gap` of rows.
    #[inline(always)]
    fn visit(self, past: R, new: R, gap: R) -> (R, R) {
        let share = new * AVERAGING / new.mul_add(AVERAGING, past.min(self.most_visits)).max(FLOOR);
        ((past + new).min(self.most_visits), share.max(gap * self.by_row).min(1.0) * self.is_on)
    }
}

/// The step size for a stiffness; none for one that is still unknown.
#[inline(always)]
fn inverse<R: Real>(stiffness: R) -> R {
    stiffness.max(FLOOR).recip().when(stiffness.differs(0.0), 0.0)
}

/// The logarithm of softmax's normalizer, for the scores that `of` picks.
#[inline(always)]
pub fn partition<K: Kernel>(kernel: K, trackers: &[Tracker], of: impl Fn(&Tracker) -> &Lanes) -> f64 {
    let scores = trackers.iter().map(
        #[inline(always)]
        |tracker| kernel.load(of(tracker)).when(kernel.load(&tracker.live).differs(0.0), NEVER),
    );
    log_partition(kernel, scores)
}
