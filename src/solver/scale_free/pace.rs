//! How large a model's steps are, from the slopes and errors of its recent rows.
//!
//! A weight whose column has had `n` visits has the stiffness
//!
//! ```text
//! k = c·σ²·√(l·(n₀·h₀² + n·h²))
//! ```
//!
//! where `l` is the length of a row, and `h` the loss's typical curvature. That is AdaGrad, in the units of the
//! column and of y, with the typical slope in place of each row's own.

use crate::kernel::{Cursor, Real, scalars};
use crate::problem::{Evaluation, Loss};
use crate::solver::implicit::FLOOR;

/// `c` and `n₀`. Half or twice either changes the progressive loss of real streams by a few percent at most.
const STIFFNESS: f64 = 0.4;
const FIRST_VISITS: f64 = 5.0;
/// An error or an unbounded slope counts as no more than this many typical ones.
const LARGEST_SURPRISE: f64 = 10.0;
/// Keeps the squares of slopes and curvatures finite.
const LARGEST: f64 = 1e120;

scalars! {
    pub struct Pace<T> {
        /// The mean square of the weighted slope.
        slope_square: T,
        /// The typical distance from score to target, among the rows that pull; 1 where scores have no units.
        pub error: T,
    }
}

/// `h` and `h₀`. Zero means that no row has shown any yet.
#[derive(Clone, Copy)]
pub struct Curvature<R> {
    pub typical: R,
    pub first: R,
}

#[derive(Clone, Copy)]
pub struct Stiffness<R> {
    /// The parts of `k²/σ⁴`: that of the first visits, and that of each one up to the most that are remembered.
    first: R,
    each: R,
    most_visits: R,
}

impl<R: Real> Pace<R> {
    /// Takes in a row of this `weight` that is so `far` from its target. Means move by the share `rate`.
    #[inline(always)]
    pub fn observe(&mut self, loss: &Loss, at: Evaluation<R>, weight: R, far: R, rate: R) {
        let limited =
            |value: R, typical: R, most: f64| value.min(typical * most).when(typical.differs(0.0), value);
        let slope = (weight * at.derivative).abs().min(LARGEST);
        let square = match loss.can_blow_up() {
            true => limited(slope * slope, self.slope_square, LARGEST_SURPRISE.powi(2)),
            false => slope * slope,
        };
        self.slope_square = rate.mul_add(square - self.slope_square, self.slope_square);
        self.error = if loss.has_errors() {
            let share = rate * square / self.slope_square.max(f64::MIN_POSITIVE);
            share.mul_add(limited(far.abs(), self.error, LARGEST_SURPRISE) - self.error, self.error)
        } else {
            far.splat(1.0)
        };
    }

    /// Keeps the mean square within what the loss allows, for rows whose weights have this root mean square.
    #[inline(always)]
    pub fn bound(&mut self, loss: &Loss, weight: f64) {
        self.slope_square = match *loss {
            // Its `epsilon` may have been far larger, while a wild target set the scale.
            Loss::Huber { epsilon } => self.slope_square.min((weight * epsilon).powi(2)),
            // The rows on the rare side will come, though none has yet.
            Loss::Quantile { quantile } => {
                self.slope_square.max(weight * weight * quantile * (1.0 - quantile))
            }
            _ => self.slope_square,
        };
    }

    /// What a typical error costs a row.
    #[inline(always)]
    pub fn noise(self) -> R {
        self.slope_square.sqrt() * self.error
    }

    /// For rows whose weights have this root mean square.
    #[inline(always)]
    pub fn curvature(self, loss: &Loss, weight: f64) -> Curvature<R> {
        let typical = match loss {
            Loss::SquaredError => self.error.splat(weight),
            _ => (self.slope_square.sqrt() / self.error).when(self.error.differs(0.0), 0.0).min(LARGEST),
        };
        // A class that has been rare so far is no reason for wild first steps.
        Curvature { typical, first: if loss.needs_classes() { typical.splat(0.5 * weight) } else { typical } }
    }
}

impl<R: Real> Stiffness<R> {
    #[inline(always)]
    pub fn new(Curvature { typical, first }: Curvature<R>, row_length: f64, most_visits: R) -> Self {
        let factor = STIFFNESS.powi(2) * row_length;
        Self { first: first * first * (FIRST_VISITS * factor), each: typical * typical * factor, most_visits }
    }

    #[inline(always)]
    pub fn of_intercept(self, visits: R) -> R {
        visits.min(self.most_visits).mul_add(self.each, self.first).sqrt()
    }

    #[inline(always)]
    pub fn of_weight<C: Cursor<Lanes = R>>(self, at: C, visits: C::Value, size: C::Value) -> C::Value {
        let here = Stiffness {
            first: at.model(self.first),
            each: at.model(self.each),
            most_visits: at.model(self.most_visits),
        };
        (here.of_intercept(visits) * size).min(FLOOR.recip())
    }
}

/// The step size for a stiffness; none for one that is still unknown.
#[inline(always)]
pub fn inverse<R: Real>(stiffness: R) -> R {
    stiffness.max(FLOOR).recip().when(stiffness.differs(0.0), 0.0)
}
