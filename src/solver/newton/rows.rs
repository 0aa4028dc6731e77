//! What each row gives to a pass, worked out a vector of rows at a time.

use serde::{Deserialize, Serialize};

use crate::data::ByRow;
use crate::kernel::{LANES, Lanes, Real, inlined, splat, state, vectorized};
use crate::problem::{Evaluation, Expansion, Loss, NEGLIGIBLE};

/// The multiples of a step at which a search takes the slope.
pub const STEP_SIZES: Lanes = [1.0 / 1024.0, 1.0 / 64.0, 0.125, 0.25, 0.5, 1.0, 2.0, 8.0];
/// A dual variable goes all but this share of the way to its limit, so that its row keeps some curvature.
const KEPT_ROOM: f64 = 0.01;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    /// The loss.
    Value,
    /// The loss, its gradient and its Hessian.
    Expand,
    /// The Hessian times the step.
    Product,
    /// The loss after the step, the predicted slopes' slack and their gradient; and with a `search`, the slope
    /// along the step at each of [`STEP_SIZES`].
    Probe { search: bool },
}

#[derive(Serialize, Deserialize)]
pub struct Formula {
    pub ask: Ask,
    pub loss: Loss,
    /// As [`Loss::expand`] takes it.
    pub width: f64,
    /// The most that a row's loss adds to [`Totals::capped_loss`].
    pub cap: f64,
    /// Whether the rows have pulls yet.
    pub has_pulls: bool,
}

/// A block's numbers for one model.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub targets: ByRow,
    pub scores: ByRow,
    /// What the step adds to the scores.
    pub moves: ByRow,
    /// A probe replaces them.
    pub pulls: ByRow,
    /// What each row is multiplied by in the vector, and in the Hessian.
    pub factors: ByRow,
    pub curvatures: ByRow,
    /// Under softmax, the class's probability.
    pub shares: ByRow,
}

/// Weighted sums over the rows.
#[derive(Default)]
pub struct Totals {
    pub loss: f64,
    pub capped_loss: f64,
    /// In an expansion, that of the rounded slopes: what the rounding costs.
    pub slack: f64,
    /// The weight of the rows whose predicted slope is out of range.
    pub out_of_range: f64,
    pub slopes: Lanes,
}

state!(Totals { loss, capped_loss, slack, out_of_range, slopes });

impl Formula {
    pub fn apply(&self, weights: &ByRow, rows: usize, terms: &mut [Terms], totals: &mut Totals) {
        vectorized!(simd => {
            let zero = splat(simd, 0.0);
            let mut sums = Sums { loss: zero, capped_loss: zero, slack: zero, out_of_range: zero, slopes: [zero; LANES] };
            for vector in 0..rows.div_ceil(LANES) {
                let weight = zero.nth(weights, vector);
                match terms {
                    // The commonest cases get copies of their own, where slope and loss share their work.
                    [terms] => match (&self.loss, self.ask) {
                        (Loss::LogLoss, Ask::Expand) => {
                            self.of_model((&Loss::LogLoss, Ask::Expand), weight, terms, vector, &mut sums)
                        }
                        (Loss::SquaredError, ask) => {
                            self.of_model((&Loss::SquaredError, ask), weight, terms, vector, &mut sums)
                        }
                        case => self.of_model(case, weight, terms, vector, &mut sums),
                    },
                    _ => self.of_softmax(weight, terms, vector, &mut sums),
                }
            }
            totals.loss += sums.loss.sum();
            totals.capped_loss += sums.capped_loss.sum();
            totals.slack += sums.slack.sum();
            totals.out_of_range += sums.out_of_range.sum();
            if self.ask == (Ask::Probe { search: true }) {
                totals.slopes.iter_mut().zip(sums.slopes).for_each(#[inline(always)] |(total, slope)| *total += slope.sum());
            }
        });
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn of_model<R: Real>(
        &self,
        (loss, ask): (&Loss, Ask),
        weight: R,
        terms: &mut Terms,
        vector: usize,
        sums: &mut Sums<R>,
    ) {
        let (y, score) = (weight.nth(&terms.targets, vector), weight.nth(&terms.scores, vector));
        let (moved, pull) = (weight.nth(&terms.moves, vector), weight.nth(&terms.pulls, vector));
        let (low, high) = loss.slope_range(y);
        let dual = if self.has_pulls && loss.is_rounded() {
            loss.dual(y, weight, pull)
        } else {
            loss.middle_slope(y)
        };
        let Expansion { mut slope, curvature } = loss.expand(y, score, dual, self.width);
        let mut landing = score;
        match ask {
            Ask::Product => return (weight * curvature * moved).set_nth(&mut terms.factors, vector),
            Ask::Probe { search } => {
                let predicted = curvature.mul_add(moved, slope);
                (slope, landing) = (predicted.clamp(low, high), score + moved);
                sums.out_of_range = sums.out_of_range + weight.when(slope.differs(predicted), 0.0);
                if loss.is_rounded() {
                    let (least, most) = (
                        low * (1.0 - KEPT_ROOM) + dual * KEPT_ROOM,
                        high * (1.0 - KEPT_ROOM) + dual * KEPT_ROOM,
                    );
                    (-weight * predicted.clamp(least, most)).set_nth(&mut terms.pulls, vector);
                }
                for (sum, size) in sums.slopes.iter_mut().zip(STEP_SIZES).take(if search { LANES } else { 0 })
                {
                    *sum = (weight * moved)
                        .mul_add(loss.expand(y, moved.mul_add(size, score), dual, self.width).slope, *sum);
                }
            }
            _ => (weight * curvature).set_nth(&mut terms.curvatures, vector),
        }
        (weight * slope).set_nth(&mut terms.factors, vector);
        let at = loss.evaluate(y, landing);
        sums.add_loss(weight, at, self.cap);
        if matches!(ask, Ask::Probe { .. }) || loss.is_rounded() {
            sums.slack = weight.mul_add(loss.slack(y, landing, at, slope), sums.slack);
        }
    }

    /// The same for all the classes at once. The right class's slope is minus the sum of the others', and moves
    /// are taken relative to its own, so that a row which is all but certain loses no digits.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn of_softmax<R: Real>(&self, weight: R, classes: &mut [Terms], vector: usize, sums: &mut Sums<R>) {
        let (zero, get) = (
            weight.splat(0.0),
            inlined(
                #[inline(always)]
                |row: &ByRow| weight.nth(row, vector),
            ),
        );
        let mut own_move = zero;
        for class in &*classes {
            own_move = zero.when(get(&class.targets).lt(0.0), get(&class.moves)) + own_move;
        }
        for (sum, size) in
            sums.slopes.iter_mut().zip(STEP_SIZES).filter(|_| self.ask == Ask::Probe { search: true })
        {
            let (_, mean_move, _) = set_shares(weight, classes, vector, size, own_move);
            *sum = weight.mul_add(mean_move, *sum);
        }
        let (mut partition, mean_move, wrong) = set_shares(weight, classes, vector, 0.0, own_move);
        let mut total = zero;
        for class in &mut *classes {
            let (share, is_wrong) = (get(&class.shares), get(&class.targets).lt(0.0));
            let change = share * (get(&class.moves) - own_move - mean_move);
            let slope = share.when(is_wrong, -wrong);
            let factor = match self.ask {
                Ask::Product => change,
                Ask::Probe { .. } => {
                    sums.out_of_range = sums.out_of_range + weight.when((share + change).lt(0.0), 0.0);
                    total = total + (-share - change).max(0.0);
                    (slope + change).max(zero.when(is_wrong, -1.0))
                }
                _ => slope,
            };
            (weight * factor).set_nth(&mut class.factors, vector);
            (weight * share * (-share + 1.0).when(is_wrong, wrong)).set_nth(&mut class.curvatures, vector);
        }
        if self.ask == Ask::Product {
            return;
        }
        let probes = matches!(self.ask, Ask::Probe { .. });
        if probes {
            partition = set_shares(weight, classes, vector, 1.0, own_move).0;
        }
        for class in classes {
            let (y, log_share) = (
                get(&class.targets),
                get(&class.moves).mul_add(f64::from(probes), get(&class.scores)) - partition,
            );
            let at = Loss::Softmax.evaluate(y, log_share);
            sums.add_loss(weight, at, self.cap);
            if probes {
                // Shares that were raised to zero no longer sum to 1.
                let dual = (get(&class.factors) / weight.max(f64::MIN_POSITIVE) - total * y.max(0.0))
                    / (total + 1.0);
                (weight * dual).set_nth(&mut class.factors, vector);
                sums.slack = weight.mul_add(Loss::Softmax.slack(y, log_share, at, dual), sums.slack);
            }
        }
    }
}

/// Sets the probabilities after `size` steps. Returns the log of their normalizer, the mean move under them less
/// `own_move`, and the probability of the wrong classes.
#[cfg_attr(not(debug_assertions), inline(always))]
fn set_shares<R: Real>(like: R, classes: &mut [Terms], vector: usize, size: f64, own_move: R) -> (R, R, R) {
    let score = inlined(
        #[inline(always)]
        |class: &Terms| like.nth(&class.moves, vector).mul_add(size, like.nth(&class.scores, vector)),
    );
    let (mut highest, [mut sum, mut mean_move, mut wrong]) = (like.splat(f64::MIN), [like.splat(0.0); 3]);
    for class in &*classes {
        highest = highest.max(score(class));
    }
    for class in &mut *classes {
        let share = (score(class) - highest).exp();
        like.splat(0.0).when(share.lt(NEGLIGIBLE), share).set_nth(&mut class.shares, vector);
        sum = sum + share;
    }
    for class in classes {
        let share = like.nth(&class.shares, vector) * sum.recip();
        share.set_nth(&mut class.shares, vector);
        mean_move = share.mul_add(like.nth(&class.moves, vector) - own_move, mean_move);
        wrong = wrong + share.when(like.nth(&class.targets, vector).lt(0.0), 0.0);
    }
    (highest + sum.ln(), mean_move, wrong)
}

/// [`Totals`], lane by lane.
struct Sums<R> {
    loss: R,
    capped_loss: R,
    slack: R,
    out_of_range: R,
    slopes: [R; LANES],
}

impl<R: Real> Sums<R> {
    #[inline(always)]
    fn add_loss(&mut self, weight: R, at: Evaluation<R>, cap: f64) {
        self.loss = weight.mul_add(at.value, self.loss);
        self.capped_loss = weight.mul_add(at.value.min(cap), self.capped_loss);
    }
}
