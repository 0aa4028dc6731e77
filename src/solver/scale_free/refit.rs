//! The steady weights of a narrow model, by Newton's method on the rows of the window and a quadratic that
//! stands for all those before them.
//!
//! For least squares that is exact. For other losses each row is expanded about weights that have been fitted
//! to it, and to the few hundred rows around it, which is nearly as good.

use faer::{ColRef, MatRef};

use super::columns::Columns;
use super::pace::Curvature;
use super::window::Window;
use crate::error::Result;
use crate::kernel::{Buffer, LANES, Real, padded, splat, state, vectorized};
use crate::problem::{Loss, Objective};
use crate::solver::newton::{Block, Term, dot, symmetric};

/// Kinks are rounded over this share of the typical error, times the fourth root of the columns for each row.
const ROUNDING: f64 = 0.5;
/// Rows far from a kink get this share of the curvature of reweighted least squares, which keeps steps in bounds.
const REWEIGHTING: f64 = 0.1;
/// Steps end once the Hessian's diagonal changes by less than this share.
const SETTLED_CURVATURE: f64 = 0.2;
const MOST_STEPS: usize = 50;
/// Starting weights give up one of the rows that they stand for with each this many new ones.
const HANDOVER: f64 = 4.0;
/// No step is halved or doubled more often.
const MOST_HALVINGS: usize = 200;

/// One model's. Its variables are the weights, and then the intercept for centred rows.
pub struct Refit {
    pub point: Buffer,
    /// The loss of the rows that have left the window: its gradient at `point`, and its Hessian's lower triangle.
    past_gradient: Buffer,
    past_hessian: Buffer,
    past_rows: f64,
    /// The rows so far, less those whose class was never in doubt.
    telling_rows: f64,
    /// The starting variables, and the rows that they still stand for.
    given: Buffer,
    given_rows: f64,
}

state!(Refit { point, past_gradient, past_hessian, past_rows, telling_rows, given, given_rows });

/// What a refit is told of its model and its stream.
pub struct Circumstances<'a> {
    pub objective: &'a Objective,
    pub columns: &'a Columns,
    pub window: &'a Window,
    pub model: usize,
    pub fit_intercept: bool,
    pub positive: bool,
    pub curvature: Curvature<f64>,
    pub error: f64,
    /// The rows since the last refit, and the age at which a row's weight has fallen to `1/e`.
    pub new_rows: f64,
    pub memory: f64,
    /// The most rows that the past may count as.
    pub most_rows: f64,
    /// The rows since the model last started again.
    pub valid_rows: f64,
}

impl Refit {
    pub fn new(width: usize) -> Result<Self> {
        let variables = || Buffer::zeros(padded(width + 1));
        Ok(Self {
            point: variables()?,
            past_gradient: variables()?,
            past_hessian: Buffer::zeros((width + 1).pow(2))?,
            past_rows: 0.0,
            telling_rows: 0.0,
            given: variables()?,
            given_rows: 0.0,
        })
    }

    /// Holds the weights near the present ones, as so many `rows` would.
    pub fn trust(&mut self, rows: f64) {
        self.given.copy_from_slice(&self.point);
        self.given_rows = rows;
    }

    /// Restates everything for rows from which `shifts` have been subtracted.
    pub fn follow_centres(&mut self, shifts: &[f64], width: usize) {
        self.point[width] += dot(&self.point, shifts);
        self.given[width] += dot(&self.given, shifts);
        let order = width + 1;
        let with_intercept: Vec<f64> = self.past_hessian.iter().skip(width).step_by(order).copied().collect();
        for (first, line) in self.past_hessian.chunks_exact_mut(order).enumerate() {
            let moved = with_intercept[first] - shifts[first] * with_intercept[width];
            for ((entry, shift), old) in line.iter_mut().zip(shifts).zip(&with_intercept).skip(first) {
                *entry -= shift * moved + shifts[first] * old;
            }
            self.past_gradient[first] -= shifts[first] * self.past_gradient[width];
        }
    }

    fn forget(&mut self, now: &Circumstances) {
        let remembered = self.past_rows + self.given_rows;
        let kept = f64::min(f64::exp(-now.new_rows / now.memory), now.most_rows / remembered)
            * f64::from(now.valid_rows >= now.new_rows);
        self.past_gradient.iter_mut().chain(&mut *self.past_hessian).for_each(|sum| *sum *= kept);
        self.past_rows *= kept;
        self.given_rows = f64::max(self.given_rows * kept - now.new_rows / HANDOVER, 0.0);
        let Curvature { typical, first } = now.curvature;
        self.telling_rows =
            self.telling_rows * kept + now.new_rows.min(now.valid_rows) * (typical / first).powi(2);
    }

    /// Moves the point to the optimum. If the window is full, its rows then join the past.
    pub fn run(&mut self, now: &Circumstances) -> Result<()> {
        self.forget(now);
        let mut fit = Fit::new(self, now);
        let mut here = fit.expand();
        let mut hessian = Buffer::default();
        for _ in 0..MOST_STEPS {
            hessian = self.past_hessian.try_clone()?;
            now.window.add_hessian(&here.curvatures, &mut hessian)?;
            let step = fit.solve(&hessian, &here);
            if !step.iter().chain(&here.diagonal).all(|value| value.is_finite()) {
                return Ok(());
            }
            let size = fit.advance(&step, &here);
            let before = std::mem::replace(&mut here, fit.expand());
            let is_settled = |(new, old): (&f64, &f64)| (new - old).abs() <= SETTLED_CURVATURE * old;
            if size == 0.0 || size == 1.0 && here.diagonal.iter().zip(&before.diagonal).all(is_settled) {
                break;
            }
        }
        let Fit { point, past_gradient, rows, .. } = fit;
        self.point.copy_from_slice(&point);
        self.past_gradient.copy_from_slice(&past_gradient);
        if now.window.room() == 0 {
            self.past_gradient.iter_mut().zip(here.of_window).for_each(|(past, new)| *past += new);
            (self.past_hessian, self.past_rows) = (hessian, rows);
        }
        Ok(())
    }
}

/// A refit in progress. All its numbers are sums over rows.
struct Fit<'a> {
    now: &'a Circumstances<'a>,
    point: Vec<f64>,
    past_gradient: Vec<f64>,
    past_hessian: &'a [f64],
    /// The window's weights by their age, its scores, and the rows that it and the past count as.
    weights: Vec<f64>,
    scores: Vec<f64>,
    rows: f64,
    /// As [`Loss::expand`] takes it.
    rounding: f64,
    terms: Vec<Term>,
    priors: Vec<Prior>,
}

/// `curvature·(w − anchor)²/2 + slope·w`.
struct Prior {
    curvature: f64,
    anchor: f64,
    slope: f64,
}

/// The objective about the point, without the penalty.
struct Expansion {
    /// The window's gradient, and the rest.
    of_window: Vec<f64>,
    of_rest: Vec<f64>,
    diagonal: Vec<f64>,
    /// For each row of the window.
    curvatures: Vec<f64>,
}

impl<'a> Fit<'a> {
    fn new(refit: &'a Refit, now: &'a Circumstances) -> Self {
        let Circumstances { objective, columns, window, curvature, .. } = *now;
        let (width, order) = (window.width(), window.width() as f64 + 1.0);
        let (mut weights, mut rows, mut share) = (window.weights().to_vec(), refit.past_rows, 1.0);
        let kept = f64::exp(-now.memory.recip());
        let invalid = window.len().saturating_sub(now.valid_rows as usize);
        weights[..invalid].fill(0.0);
        for weight in weights[invalid..window.len()].iter_mut().rev() {
            (*weight, rows, share) = (*weight * share, rows + share, share * kept);
        }
        let term = |variable: usize, rows: f64| match columns.units[..width].get(variable) {
            Some(unit) => Term {
                lasso: rows.min(columns.exposure(variable)) * objective.l1 * unit,
                ridge: rows.min(columns.exposure(variable)) * objective.l2 * unit * unit,
                positive: now.positive,
                ..Term::default()
            },
            None => Term { fixed: !now.fit_intercept, ..Term::default() },
        };
        // Until there are many telling rows for each column, the weights are held near zero as if by one for each.
        let cautious = curvature.first * order * f64::exp(-refit.telling_rows / order);
        let prior = |variable: usize| {
            let (anchor, moment) = match variable < width {
                true => (
                    refit.given[variable],
                    columns.statistics.moment(variable) / columns.statistics.mean_weight(),
                ),
                false if refit.given_rows > 0.0 => (refit.given[variable], 1.0),
                false => (refit.point[variable], 1.0),
            };
            let given_rows = if anchor == 0.0 { 0.0 } else { refit.given_rows };
            // The rows that it stands for balanced their share of the penalty.
            let slope = -term(variable, given_rows).residual(anchor, 0.0);
            // A few rows' moment may be tiny by chance.
            let least = columns.sizes[..width]
                .get(variable)
                .map_or(0.0, |size| size * (order / columns.age).min(1.0));
            Prior {
                curvature: cautious * moment.max(least) + curvature.typical * given_rows * moment,
                anchor,
                slope,
            }
        };
        let narrowing = (order / rows).min(1.0).powf(0.25);
        Self {
            now,
            point: refit.point.to_vec(),
            past_gradient: refit.past_gradient.to_vec(),
            past_hessian: &refit.past_hessian,
            weights,
            scores: window.products(&refit.point),
            rows,
            rounding: if objective.loss.is_rounded() { ROUNDING * now.error * narrowing } else { 0.0 },
            terms: (0..=width).map(|variable| term(variable, rows + refit.given_rows)).collect(),
            priors: (0..=width).map(prior).collect(),
        }
    }

    /// The weighted slopes and curvatures of the window's rows, once their scores have moved by `size` times `moves`.
    fn rows_at(&self, moves: &[f64], size: f64) -> [Vec<f64>; 2] {
        let (loss, targets): (&Loss, _) = (&self.now.objective.loss, self.now.window.targets(self.now.model));
        let [mut slopes, mut curvatures] = [(); 2].map(|()| vec![0.0; self.scores.len()]);
        vectorized!(simd => for vector in 0..self.scores.len() / LANES {
            let [y, score, moved, weight] = [targets, &self.scores, moves, &self.weights].map(#[inline(always)] |all| splat(simd, 0.0).nth(all, vector));
            let (score, mut dual) = (moved.mul_add(size, score), loss.middle_slope(y));
            let mut at = loss.expand(y, score, dual, self.rounding);
            if loss.is_rounded() {
                dual = at.slope * (1.0 - REWEIGHTING);
                at = loss.expand(y, score, dual, self.rounding);
            }
            (weight * at.slope).when(weight.differs(0.0), 0.0).set_nth(&mut slopes, vector);
            (weight * at.curvature).when(weight.differs(0.0), 0.0).set_nth(&mut curvatures, vector);
        });
        [slopes, curvatures]
    }

    fn expand(&self) -> Expansion {
        let [slopes, curvatures] = self.rows_at(&self.scores, 0.0);
        let [mut of_window, mut diagonal] = [(); 2].map(|()| vec![0.0; self.point.len()]);
        let mut of_rest = self.past_gradient.clone();
        for (variable, (prior, term)) in self.priors.iter().zip(&self.terms).enumerate() {
            of_rest[variable] += prior.slope + prior.curvature * (self.point[variable] - prior.anchor);
            diagonal[variable] =
                self.past_hessian[variable * (self.terms.len() + 1)].abs() + prior.curvature + term.ridge;
        }
        self.now.window.accumulate((&slopes, &mut of_window), (&curvatures, &mut diagonal));
        Expansion { of_window, of_rest, diagonal, curvatures }
    }

    /// Newton's step, for the lower triangle of the rows' `hessian`.
    fn solve(&self, hessian: &[f64], here: &Expansion) -> Vec<f64> {
        let mut hessian = symmetric(hessian, self.terms.len(), 1.0);
        for (variable, prior) in self.priors.iter().enumerate() {
            hessian[(variable, variable)] = hessian[(variable, variable)].max(0.0) + prior.curvature;
        }
        let gradient: Vec<f64> = here.of_window.iter().zip(&here.of_rest).map(|(a, b)| a + b).collect();
        let mut step = vec![0.0; self.point.len()];
        Block::new(self.terms.clone(), (0..self.terms.len()).collect(), hessian).write_step(
            &self.point,
            &gradient,
            0.0,
            &mut step,
        );
        step
    }

    /// Takes a multiple of `step` that surely gains, and returns it: a power of two, or 0.
    fn advance(&mut self, step: &[f64], here: &Expansion) -> f64 {
        let moves = self.now.window.products(step);
        let of_past = times_lower_triangle(self.past_hessian, &step[..self.terms.len()]);
        let of_priors: f64 =
            self.priors.iter().zip(step).map(|(prior, step)| prior.curvature * step * step).sum();
        let (rise, bend) = (dot(&here.of_rest, step), dot(&of_past, step) + of_priors);
        let slope = |size: f64| {
            let terms = self.terms.iter().zip(&self.point).zip(step);
            let of_penalty: f64 =
                terms.map(|((term, &weight), &step)| term.slope(weight + size * step, step)).sum();
            dot(&self.rows_at(&moves, size)[0], &moves) + rise + size * bend + of_penalty
        };
        // Slopes only rise along the step, so those halfway and at the end bound what it gains.
        let (mut size, mut halfway, mut at_end) = (1.0, slope(0.5), slope(1.0));
        for halvings in 0.. {
            match halfway + at_end <= 0.0 {
                true => break,
                false if halvings == MOST_HALVINGS => return 0.0,
                false => (size, halfway, at_end) = (size / 2.0, slope(size / 4.0), halfway),
            }
        }
        // Under a log link, a score that is far too high falls by only 1 in a step.
        let is_far = size == 1.0 && at_end < halfway / 2.0;
        size *= 2f64.powi(
            (1..=MOST_HALVINGS as i32)
                .take_while(|&doublings| is_far && slope(2f64.powi(doublings)) < 0.0)
                .count() as i32,
        );
        for (sums, changes) in
            [(&mut self.point, step), (&mut self.past_gradient, &of_past), (&mut self.scores, &moves)]
        {
            sums.iter_mut().zip(changes).for_each(|(sum, change)| *sum += size * change);
        }
        size
    }
}

/// The product of a symmetric matrix, of which the lower triangle is given, with a vector.
fn times_lower_triangle(matrix: &[f64], vector: &[f64]) -> Vec<f64> {
    let lower = MatRef::from_column_major_slice(matrix, vector.len(), vector.len());
    let (below, above) = (lower * ColRef::from_slice(vector), lower.transpose() * ColRef::from_slice(vector));
    (0..vector.len())
        .map(|index| below[index] + above[index] - lower[(index, index)] * vector[index])
        .collect()
}
