//! The step on one row: predict, judge the two sets of weights by the outcome, and learn.

use super::columns::Columns;
use super::contest::{Contest, Trial};
use super::pace::{Stiffness, inverse};
use super::planes::{AVERAGING, Averaging};
use super::terms::Terms;
use super::tracker::{ROWS_PER_VISIT, Scalars, Tracker};
use crate::data::{Batch, Row};
use crate::kernel::{Lanes, Real, Scalars as _, Walker};
use crate::problem::{Evaluation, Loss, Pull};
use crate::solver::implicit::FLOOR;
use crate::solver::softmax::{NEVER, log_partition};

/// The first step of a one-class offset's calibration, which falls with the root of the rows flagged, and its limit.
const CALIBRATION_STEP: f64 = 0.7;
const MOST_CALIBRATION: f64 = 2.0;
/// Squared hinge learns as if no margin were worse. One that is comes from a wild weight, such as an unpenalized one of a
/// rare level, and putting it right would wreck all the others.
const WORST_MARGIN: f64 = -10.0;
/// The square of an error up to this is finite.
const LARGEST_SCORE: f64 = 1e150;

/// The row that is being visited.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub batch: &'a Batch<'a>,
    pub position: usize,
    /// The rows that this solver has seen before it.
    pub rows: f64,
    /// The mean and the root mean square of the rows' weights.
    pub mean_weight: f64,
    pub typical_weight: f64,
    pub shares: Shares,
}

/// What the classes of softmax share on a row; otherwise zeros.
#[derive(Clone, Copy, Default)]
pub struct Shares {
    /// The logarithm of the normalizer of each set of scores.
    latest: f64,
    steady: f64,
    served: f64,
    /// The log probability of the row's own class, by the latest weights and by the steady ones.
    own: (f64, f64),
}

impl Shares {
    #[inline(always)]
    pub fn new<K: Walker>(kernel: K, trackers: &[Tracker], turn: Turn) -> Self {
        let latest = partition(kernel, trackers, |tracker| &tracker.scores.latest);
        let steady = partition(kernel, trackers, |tracker| &tracker.scores.steady);
        let mut own = (-latest, -steady);
        for tracker in trackers {
            let y = tracker.outcome(kernel, turn)[0] * kernel.load(&tracker.live);
            own.0 += kernel.splat(0.0).when(y.le(0.0), kernel.load(&tracker.scores.latest)).sum();
            own.1 += kernel.splat(0.0).when(y.le(0.0), kernel.load(&tracker.scores.steady)).sum();
        }
        Self { latest, steady, served: partition(kernel, trackers, |tracker| &tracker.scores.served), own }
    }
}

impl<'a> Turn<'a> {
    /// The share by which this row moves a mean over recent rows.
    #[inline(always)]
    pub fn rate(self) -> f64 {
        4.0 / (4.0 + self.rows)
    }

    /// Up to eight dense rows share their step sizes, which change slowly once there have been a few.
    #[inline(always)]
    fn renews_rates(self) -> bool {
        (self.rows as u64).is_multiple_of((self.rows as u64 / 32).clamp(1, 8))
    }

    #[inline(always)]
    fn row<K: Walker>(self, _: K) -> Row<'a> {
        self.batch.block.row_as(K::SPARSE, self.position)
    }
}

/// A score as the loss takes it.
#[inline(always)]
fn normalized<R: Real>(score: R, partition: f64) -> R {
    score.clamp(-LARGEST_SCORE, LARGEST_SCORE) - partition
}

/// The score to learn from, if the loss limits it.
#[inline(always)]
pub fn within_worst_margin<R: Real>(loss: &Loss, y: R, score: R) -> Option<R> {
    if matches!(loss, Loss::SquaredHinge) { Some(y * (y * score).max(WORST_MARGIN)) } else { None }
}

#[inline(always)]
fn log_odds<R: Real>(log_probability: R) -> R {
    log_probability - (-log_probability.exp() + 1.0).max(f64::EPSILON).ln()
}

impl Tracker {
    /// Fills the scores, and pays the penalty that the row's columns owe.
    #[inline(always)]
    pub fn predict<K: Walker>(&mut self, kernel: K, row: Row, columns: &Columns) {
        let Self { rule, planes, scalars, scores, .. } = self;
        let scalars = scalars.hold(kernel.splat(0.0));
        let (terms, share) = (rule.terms(columns, &scalars), scalars.contest.share());
        let beyond = planes.steady_less_latest(kernel, row, terms);
        // Zeros make the blend of the weights differ from that of the scores.
        let served = if terms.has_dead_zone { Some(planes.blended(kernel, row, terms, share)) } else { None };
        let latest = planes.settle(kernel, row, terms, true);
        (latest + scalars.intercept).store(&mut scores.latest);
        (latest + beyond + scalars.steady_intercept).store(&mut scores.steady);
        (served.unwrap_or(beyond.mul_add(-share + 1.0, latest)) + scalars.blended_intercept())
            .store(&mut scores.served);
    }

    /// The row's targets and weights.
    #[inline(always)]
    fn outcome<K: Walker>(&self, kernel: K, Turn { batch, position, .. }: Turn) -> [K::Lanes; 2] {
        [
            batch.targets(position, self.grid.first, kernel.load(&self.numbers)),
            kernel.load(&self.live) * batch.weights[position],
        ]
    }

    /// Each model's weighted loss at the served score.
    #[inline(always)]
    pub fn served_losses<K: Walker>(&self, kernel: K, turn: Turn) -> K::Lanes {
        let [y, weight] = self.outcome(kernel, turn);
        weight
            * self
                .rule
                .objective
                .loss
                .evaluate(y, kernel.load(&self.scores.served) - turn.shares.served)
                .value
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
    pub fn learn<K: Walker>(&mut self, kernel: K, turn: Turn, columns: &Columns) {
        let [y, weight] = self.outcome(kernel, turn);
        let (mut scalars, loss) = (self.scalars.hold(y), &self.rule.objective.loss);
        let terms = self.rule.terms(columns, &scalars);
        let (mut latest, steady) = (
            normalized(kernel.load(&self.scores.latest), turn.shares.latest),
            normalized(kernel.load(&self.scores.steady), turn.shares.steady),
        );
        let (mut at_latest, rate) =
            (loss.evaluate(y, latest), (scalars.contest.memory + 1.0).recip().max(turn.rate()));
        scalars.pace.observe(loss, at_latest, weight, latest - y, rate);
        scalars.pace.bound(loss, turn.typical_weight);
        let (error, noise) = (scalars.pace.error, scalars.pace.noise());
        let trial = Trial { loss, y, weight, latest, at_latest, steady, error, noise };
        let restarts = self.judge(&mut scalars.contest, trial, turn, rate);
        if columns.latest.has_rescalings {
            let product = self.planes.rescale(
                kernel,
                turn.row(kernel),
                &columns.latest.rescalings,
                self.rule.averages != 0.0,
            );
            latest = normalized(product + scalars.intercept, turn.shares.latest);
            at_latest = loss.evaluate(y, latest);
        }
        if let Some(limited) = within_worst_margin(loss, y, latest) {
            (latest, at_latest) = (limited, loss.evaluate(y, limited));
        }
        let pull = Pull { y, score: latest, weight, reach: y, previous: y.splat(0.0), balance: 0.0 };
        self.step(kernel, turn, (columns, terms), &mut scalars, (pull, at_latest));
        if !columns.ridge_centres.is_empty() {
            self.calibrate(&mut scalars, weight, columns);
        } else if K::Lanes::bits(restarts) != 0 {
            scalars.restart(restarts, columns.clock + 1.0, self.rule.fit_intercept);
        }
        self.scalars.put_back(scalars);
    }

    /// The implicit step itself, for a pull whose reach is yet to be found.
    #[inline(always)]
    fn step<K: Walker>(
        &mut self,
        kernel: K,
        turn: Turn,
        (columns, terms): (&Columns, Terms<K::Lanes>),
        scalars: &mut Scalars<K::Lanes>,
        (pull @ Pull { weight, .. }, at): (Pull<K::Lanes>, Evaluation<K::Lanes>),
    ) {
        let (Self { rule, planes, .. }, row, memory) = (self, turn.row(kernel), scalars.contest.memory);
        let curvature = scalars.pace.curvature(&rule.objective.loss, turn.typical_weight);
        let stiffness = Stiffness::new(curvature, columns.row_length, memory);
        if K::SPARSE || columns.latest.has_newcomers || turn.renews_rates() {
            planes.set_rates(kernel, row.span, terms, stiffness, columns);
        }
        let of_intercept =
            inverse(stiffness.of_intercept(scalars.intercept_visits)) * f64::from(rule.fit_intercept);
        let reach = (planes.reach(kernel, row, terms, -weight * at.derivative) + of_intercept)
            .clamp(FLOOR, FLOOR.recip());
        let pull = rule
            .objective
            .loss
            .implicit_pull(Pull { reach, ..pull }, at)
            .clamp(-FLOOR.recip(), FLOOR.recip());

        let averaging = Averaging {
            // A fixed memory is that of the mean, which the visits must outlast.
            most_visits: rule.fixed_memory.map_or(memory, |rows| memory.splat(AVERAGING * rows)),
            by_row: (memory * ROWS_PER_VISIT).recip(),
            is_on: rule.averages != 0.0,
        };
        planes.push(kernel, (row, pull), terms, averaging, columns);
        let Scalars { intercept, steady_intercept: steady, intercept_visits: visits, .. } = scalars;
        let new = weight / turn.mean_weight;
        *intercept = pull.mul_add(of_intercept, *intercept);
        *steady = (*intercept - *steady)
            .mul_add(averaging.share(*visits, new, new.splat(1.0)) * rule.averages, *steady);
        *visits = (*visits + new).min(averaging.most_visits);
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
    fn judge<R: Real>(&self, contest: &mut Contest<R>, trial: Trial<R>, turn: Turn, rate: R) -> R::Mask {
        contest.memory = contest.memory + 1.0;
        if let Some(rows) = self.rule.fixed_memory {
            contest.memory = contest.memory.min(rows / ROWS_PER_VISIT);
            return rate.lt(0.0);
        }
        let (mut jointly, mut alone) = (trial, trial);
        if matches!(trial.loss, Loss::Softmax) {
            // A class's score means nothing without the others', so all must have one blend, and are judged on the
            // odds of the row's own class.
            let (loss, y) = (&Loss::LogLoss, rate.splat(1.0));
            let (latest, steady) = (log_odds(y * turn.shares.own.0), log_odds(y * turn.shares.own.1));
            let (at_latest, noise) = (loss.evaluate(y, latest), y * (0.5 * turn.typical_weight));
            jointly = Trial { loss, y, latest, at_latest, steady, noise, ..trial };
            alone = Trial { loss, steady: log_odds(trial.steady), ..trial };
        }
        contest.judge(jointly, turn.rows);
        contest.finds_reversal(alone, rate)
    }
}

/// The logarithm of softmax's normalizer, for the scores that `of` picks.
#[inline(always)]
fn partition<K: Walker>(kernel: K, trackers: &[Tracker], of: impl Fn(&Tracker) -> &Lanes) -> f64 {
    let scores = trackers.iter().map(
        #[inline(always)]
        |tracker| kernel.load(of(tracker)).when(kernel.load(&tracker.live).differs(0.0), NEVER),
    );
    log_partition(kernel, scores)
}
