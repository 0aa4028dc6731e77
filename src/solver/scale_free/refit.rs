//! The steady weights of a head: the optimum of the rows of the window, and of a quadratic that stands for all those
//! before them.
//!
//! For least squares that is exact. For other losses each row is expanded about weights that have been fitted
//! to it, and to the few hundred rows around it, which is nearly as good.

use super::columns::Columns;
use super::descent::Descent;
use super::pace::Curvature;
use super::tracker::Tracker;
use super::window::Window;
use crate::error::Result;
use crate::kernel::{Buffer, LANES, Scalars, state};
use crate::problem::Objective;
use crate::solver::newton::dot;

/// Starting weights give up one of the rows that they stand for with each this many new ones.
const HANDOVER: f64 = 4.0;
/// After drift, old rows can mislead a refit by less than the latest weights' noise, and so show no more of it.
/// It then forgets faster, by up to this factor times their share in the blend.
const HASTE: f64 = 16.0;
/// With fewer rows a refit would lose every contest, which would pass for more drift.
const LEAST_ROWS_PER_COLUMN: f64 = 10.0;

/// That of one model, or of all the classes of softmax.
pub struct Refit {
    /// Each class's weights and then its intercept for centred rows; and zeros, so that each can be read as whole vectors.
    pub point: Buffer,
    /// The loss of the rows that have left the window: its gradient at `point`, and its Hessian's lower triangle.
    pub past_gradient: Buffer,
    pub past_hessian: Buffer,
    pub past_rows: f64,
    /// For each class, the rows so far, less those on which it was never in doubt.
    pub telling_rows: Buffer,
    /// The starting variables, and the rows that they still stand for.
    pub given: Buffer,
    pub given_rows: f64,
    /// The variables of one class.
    order: usize,
}

state!(Refit { point, past_gradient, past_hessian, past_rows, telling_rows, given, given_rows });

/// What a refit is told of its models and its stream.
pub struct Circumstances<'a> {
    pub objective: &'a Objective,
    pub columns: &'a Columns,
    /// The column of each weight.
    pub members: &'a [u32],
    pub window: &'a Window,
    pub first_model: usize,
    pub fit_intercept: bool,
    pub positive: bool,
    /// For each class.
    pub curvatures: Vec<Curvature<f64>>,
    pub error: f64,
    /// The rows since the last refit.
    pub new_rows: f64,
    pub memory: Memory,
}

#[derive(Clone, Copy)]
pub struct Memory {
    /// The age at which a row's weight has fallen to `1/e`.
    pub lifetime: f64,
    /// The most rows that the past may count as.
    pub most_rows: f64,
    /// The rows since the model last started again.
    pub valid_rows: f64,
}

impl Memory {
    /// That of one model, in a head of `width` columns.
    pub fn new(tracker: &Tracker, lane: usize, clock: f64, width: usize) -> Self {
        let (scalars, fixed) = (tracker.scalars.lane(lane), tracker.rule.fixed_memory);
        let least_rows = LEAST_ROWS_PER_COLUMN * (width as f64 + 1.0);
        let haste =
            1.0 + HASTE * scalars.contest.share() * f64::max(1.0 - scalars.contest.memory / clock, 0.0);
        Self {
            lifetime: fixed.unwrap_or(f64::max(tracker.memory(lane) / haste, least_rows)),
            most_rows: fixed.unwrap_or(f64::max(scalars.contest.memory, least_rows)),
            valid_rows: if scalars.start > 0.0 { clock - scalars.start } else { f64::MAX },
        }
    }

    pub fn min(self, other: Self) -> Self {
        Self {
            lifetime: self.lifetime.min(other.lifetime),
            most_rows: self.most_rows.min(other.most_rows),
            valid_rows: self.valid_rows.min(other.valid_rows),
        }
    }
}

impl Refit {
    pub fn new(width: usize, classes: usize) -> Result<Self> {
        let count = classes * (width + 1);
        let variables = || Buffer::zeros(count + LANES);
        Ok(Self {
            point: variables()?,
            past_gradient: variables()?,
            past_hessian: Buffer::zeros(count * count)?,
            past_rows: 0.0,
            telling_rows: Buffer::zeros(classes)?,
            given: variables()?,
            given_rows: 0.0,
            order: width + 1,
        })
    }

    pub fn classes(&self) -> usize {
        self.telling_rows.len()
    }

    pub fn variables(&self) -> usize {
        self.classes() * self.order
    }

    pub fn of_class(&mut self, class: usize) -> &mut [f64] {
        &mut self.point[class * self.order..][..self.order]
    }

    /// Holds the weights near the present ones, as so many `rows` would.
    pub fn trust(&mut self, rows: f64) {
        self.given.copy_from_slice(&self.point);
        self.given_rows = rows;
    }

    /// Has `width` weights for each class, and knows nothing of those that are added.
    pub fn resize(&mut self, width: usize) -> Result<()> {
        let mut next = Self::new(width, self.classes())?;
        (next.past_rows, next.given_rows) = (self.past_rows, self.given_rows);
        next.telling_rows.copy_from_slice(&self.telling_rows);
        let (old, new) = (self.order, next.order);
        let of_class = |class: usize| {
            let places = (0..old.min(new) - 1).map(|weight| (weight, weight)).chain([(old - 1, new - 1)]);
            places.map(move |(from, to)| (class * old + from, class * new + to))
        };
        let (places, count) = (Vec::from_iter((0..self.classes()).flat_map(of_class)), next.variables());
        for &(from, to) in &places {
            (next.point[to], next.given[to]) = (self.point[from], self.given[from]);
            next.past_gradient[to] = self.past_gradient[from];
            for &(other, place) in &places {
                next.past_hessian[to * count + place] = self.past_hessian[from * self.variables() + other];
            }
        }
        *self = next;
        Ok(())
    }

    /// Gives a class's new weight its value, and a past that holds it near zero with this `curvature`. It is also held
    /// near that value while the starting weights count.
    pub fn admit(&mut self, class: usize, member: usize, weight: f64, curvature: f64) {
        let (variable, count) = (class * self.order + member, self.variables());
        (self.point[variable], self.past_hessian[variable * (count + 1)]) = (weight, curvature);
        self.past_gradient[variable] = curvature * weight;
        self.given[variable] = if self.given_rows > 0.0 { weight } else { 0.0 };
    }

    /// Lets so many new `rows` take the place of those that the starting weights stand for.
    pub fn hand_over(&mut self, rows: f64) {
        self.given_rows = f64::max(self.given_rows - rows / HANDOVER, 0.0);
    }

    /// Restates everything for rows from which `shifts` have been subtracted, one for each member.
    pub fn follow_centres(&mut self, shifts: &[f64]) {
        let (count, width) = (self.variables(), self.order - 1);
        for first in (0..count).step_by(self.order) {
            let (intercept, mut all_shifts) = (first + width, vec![0.0; count]);
            all_shifts[first..intercept].copy_from_slice(&shifts[..width]);
            self.point[intercept] += dot(&self.point, &all_shifts);
            self.given[intercept] += dot(&self.given, &all_shifts);
            let entry = |other: usize| self.past_hessian[other.min(intercept) * count + other.max(intercept)];
            let with_intercept: Vec<f64> = (0..count).map(entry).collect();
            for (variable, line) in self.past_hessian.chunks_exact_mut(count).enumerate().take(intercept + 1)
            {
                let own = all_shifts[variable];
                let moved = with_intercept[variable] - own * with_intercept[intercept];
                for ((entry, shift), old) in
                    line[variable..].iter_mut().zip(&all_shifts[variable..]).zip(&with_intercept[variable..])
                {
                    *entry -= shift * moved + own * old;
                }
                self.past_gradient[variable] -= own * self.past_gradient[intercept];
            }
        }
    }

    /// Makes the past count as a `share` of what it did.
    pub fn fade(&mut self, share: f64) {
        self.past_gradient.iter_mut().chain(&mut *self.past_hessian).for_each(|sum| *sum *= share);
        self.past_rows *= share;
    }

    fn forget(&mut self, &Circumstances { new_rows, memory, ref curvatures, .. }: &Circumstances) {
        let remembered = self.past_rows + self.given_rows;
        let kept = f64::min(f64::exp(-new_rows / memory.lifetime), memory.most_rows / remembered)
            * f64::from(memory.valid_rows >= new_rows);
        self.fade(kept);
        self.given_rows *= kept;
        self.hand_over(new_rows);
        for (rows, Curvature { typical, first }) in self.telling_rows.iter_mut().zip(curvatures) {
            *rows = *rows * kept + new_rows.min(memory.valid_rows) * (typical / first).powi(2).min(1.0);
        }
    }

    /// Moves the point to the optimum. If the window is full, its rows then join the past.
    pub fn run(&mut self, now: &Circumstances) -> Result<()> {
        self.forget(now);
        let Some(optimum) = Descent::new(self, now).run()? else { return Ok(()) };
        self.point.copy_from_slice(&optimum.point);
        self.past_gradient.copy_from_slice(&optimum.past_gradient);
        if now.window.room() == 0 {
            self.past_gradient.iter_mut().zip(optimum.window_gradient).for_each(|(past, new)| *past += new);
            (self.past_hessian, self.past_rows) = (optimum.hessian, optimum.rows);
        }
        Ok(())
    }
}
