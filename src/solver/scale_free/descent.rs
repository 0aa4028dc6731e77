//! Newton's method for a refit. All its numbers are sums over rows.

use faer::{ColRef, MatRef};

use super::refit::{Circumstances, Refit};
use crate::error::Result;
use crate::kernel::{Buffer, LANES, Real, inlined, splat, vectorized};
use crate::problem::Loss;
use crate::solver::newton::{Block, Term, dot, symmetric};

/// Kinks are rounded over this share of the typical error, times the fourth root of the columns for each row.
const ROUNDING: f64 = 0.5;
/// Rows far from a kink get this share of the curvature of reweighted least squares, which keeps steps in bounds.
const REWEIGHTING: f64 = 0.1;
/// Steps end once the Hessian's diagonal changes by less than this share.
const SETTLED_CURVATURE: f64 = 0.2;
/// They also end after this many, or when their number times the Hessian's entries comes to the second number,
/// which bounds what a row can cost.
const MOST_STEPS: (usize, usize) = (50, 1 << 18);
/// No step is halved or doubled more often.
const MOST_HALVINGS: usize = 200;

pub struct Descent<'a> {
    now: &'a Circumstances<'a>,
    point: Vec<f64>,
    past_gradient: Vec<f64>,
    past_hessian: &'a [f64],
    /// The window's weights by their age, its scores for one class after another, and the rows that it and the past
    /// count as.
    weights: Vec<f64>,
    scores: Vec<f64>,
    rows: f64,
    /// As [`Loss::expand`] takes it.
    rounding: f64,
    terms: Vec<Term>,
    priors: Vec<Prior>,
}

pub struct Optimum {
    pub point: Vec<f64>,
    pub past_gradient: Vec<f64>,
    pub window_gradient: Vec<f64>,
    /// Of the window and the past together.
    pub hessian: Buffer,
    pub rows: f64,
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
    rows: RowTerms,
}

/// Laid out as the scores are.
struct RowTerms {
    slopes: Vec<f64>,
    curvatures: Vec<f64>,
    /// Under softmax, each class's probability times the root of the row's weight. Otherwise empty.
    shares: Vec<f64>,
}

impl<'a> Descent<'a> {
    pub fn new(refit: &'a Refit, now: &'a Circumstances) -> Self {
        let Circumstances { objective, window, memory, .. } = *now;
        let (mut weights, mut rows, mut share) = (window.weights().to_vec(), refit.past_rows, 1.0);
        let kept = f64::exp(-memory.lifetime.recip());
        let invalid = window.len().saturating_sub(memory.valid_rows as usize);
        weights[..invalid].fill(0.0);
        for weight in weights[invalid..window.len()].iter_mut().rev() {
            (*weight, rows, share) = (*weight * share, rows + share, share * kept);
        }
        let mut scores = window.products(&refit.point, refit.classes());
        for (scores, model) in scores.chunks_exact_mut(weights.len()).zip(now.first_model..) {
            scores.iter_mut().zip(window.offsets(model)).for_each(|(score, offset)| *score += offset);
        }
        let (variables, narrowing) = (0..refit.variables(), (now.order() as f64 / rows).min(1.0).powf(0.25));
        Self {
            now,
            point: refit.point.to_vec(),
            past_gradient: refit.past_gradient.to_vec(),
            past_hessian: &refit.past_hessian,
            weights,
            scores,
            rows,
            rounding: if objective.loss.is_rounded() { ROUNDING * now.error * narrowing } else { 0.0 },
            terms: variables.clone().map(|variable| now.term(variable, rows + refit.given_rows)).collect(),
            priors: variables.map(|variable| now.prior(variable, refit)).collect(),
        }
    }

    /// `None` if its numbers overflow.
    pub fn run(mut self) -> Result<Option<Optimum>> {
        let (mut here, mut hessian) = (self.expand(), Buffer::zeros(self.past_hessian.len())?);
        // With zeros to find, a step takes several factorizations.
        let cost = hessian.len() * if self.terms[0].has_kink() { 2 } else { 1 };
        for _ in 0..(MOST_STEPS.1 / cost).clamp(1, MOST_STEPS.0) {
            hessian.copy_from_slice(self.past_hessian);
            self.now.window.add_hessian(&here.rows.curvatures, &here.rows.shares, &mut hessian)?;
            let step = self.solve(&hessian, &here);
            if !step.iter().chain(&here.diagonal).all(|value| value.is_finite()) {
                return Ok(None);
            }
            let size = self.advance(&step, &here);
            let before = std::mem::replace(&mut here, self.expand());
            let is_settled = |(new, old): (&f64, &f64)| (new - old).abs() <= SETTLED_CURVATURE * old;
            if size == 0.0 || size == 1.0 && here.diagonal.iter().zip(&before.diagonal).all(is_settled) {
                break;
            }
        }
        let Self { point, past_gradient, rows, .. } = self;
        Ok(Some(Optimum { point, past_gradient, window_gradient: here.of_window, hessian, rows }))
    }

    /// The weighted terms of the window's rows, once their scores have moved by `size` times `moves`.
    fn rows_at(&self, moves: &[f64], size: f64) -> RowTerms {
        let (loss, targets): (&Loss, _) =
            (&self.now.objective.loss, self.now.window.targets(self.now.first_model));
        let [mut slopes, mut curvatures] = [(); 2].map(|()| vec![0.0; self.scores.len()]);
        if matches!(loss, Loss::Softmax) {
            return self.softmax_at(
                moves,
                size,
                RowTerms { slopes, curvatures, shares: self.scores.clone() },
            );
        }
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
        RowTerms { slopes, curvatures, shares: Vec::new() }
    }

    fn softmax_at(&self, moves: &[f64], size: f64, mut terms: RowTerms) -> RowTerms {
        let vectors = self.weights.len() / LANES;
        vectorized!(simd => for vector in 0..vectors {
            let (weight, places) = (splat(simd, 0.0).nth(&self.weights, vector), (vector..self.scores.len() / LANES).step_by(vectors));
            let (mut highest, mut sum) = (weight.splat(f64::MIN), weight.splat(0.0));
            let score = inlined(#[inline(always)] |place| weight.nth(moves, place).mul_add(size, weight.nth(&self.scores, place)));
            for place in places.clone() {
                highest = highest.max(score(place));
            }
            for place in places.clone() {
                let odds = (score(place) - highest).exp();
                odds.set_nth(&mut terms.shares, place);
                sum += odds;
            }
            for (class, place) in places.enumerate() {
                let odds = weight.nth(&terms.shares, place);
                let (share, rest) = (odds / sum, (sum - odds) / sum);
                let is_wrong = weight.nth(self.now.window.targets(class), vector).lt(0.0);
                (weight * share.when(is_wrong, -rest)).set_nth(&mut terms.slopes, place);
                (weight * share * rest).set_nth(&mut terms.curvatures, place);
                (weight.sqrt() * share).set_nth(&mut terms.shares, place);
            }
        });
        terms
    }

    fn expand(&self) -> Expansion {
        let rows = self.rows_at(&self.scores, 0.0);
        let [mut of_window, mut diagonal] = [(); 2].map(|()| vec![0.0; self.point.len()]);
        let mut of_rest = self.past_gradient.clone();
        for (variable, (prior, term)) in self.priors.iter().zip(&self.terms).enumerate() {
            of_rest[variable] += prior.slope + prior.curvature * (self.point[variable] - prior.anchor);
            diagonal[variable] =
                self.past_hessian[variable * (self.terms.len() + 1)].abs() + prior.curvature + term.ridge;
        }
        self.now.window.accumulate((&rows.slopes, &mut of_window), (&rows.curvatures, &mut diagonal));
        Expansion { of_window, of_rest, diagonal, rows }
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
        let moves = self.now.window.products(step, self.now.curvatures.len());
        let of_past = times_lower_triangle(self.past_hessian, &step[..self.terms.len()]);
        let of_priors: f64 =
            self.priors.iter().zip(step).map(|(prior, step)| prior.curvature * step * step).sum();
        let (rise, bend) = (dot(&here.of_rest, step), dot(&of_past, step) + of_priors);
        let slope = |size: f64| {
            let terms = self.terms.iter().zip(&self.point).zip(step);
            let of_penalty: f64 =
                terms.map(|((term, &weight), &step)| term.slope(weight + size * step, step)).sum();
            dot(&self.rows_at(&moves, size).slopes, &moves) + rise + size * bend + of_penalty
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
        let is_far =
            matches!(self.now.objective.loss, Loss::Tweedie { .. }) && size == 1.0 && at_end < halfway / 2.0;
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

impl Circumstances<'_> {
    /// The variables of one class.
    fn order(&self) -> usize {
        self.members.len() + 1
    }

    /// `None` for an intercept.
    fn column(&self, variable: usize) -> Option<usize> {
        self.members.get(variable % self.order()).map(|&column| column as usize)
    }

    /// A variable's penalty for so many `rows`.
    fn term(&self, variable: usize, rows: f64) -> Term {
        let Some(column) = self.column(variable) else {
            return Term { fixed: !self.fit_intercept, ..Term::default() };
        };
        let (rows, unit) = (rows.min(self.columns.exposure(column)), self.columns.units[column]);
        let (lasso, ridge) = (rows * self.objective.l1 * unit, rows * self.objective.l2 * unit * unit);
        Term { lasso, ridge, positive: self.positive, ..Term::default() }
    }

    fn prior(&self, variable: usize, refit: &Refit) -> Prior {
        let (class, order, columns) = (variable / self.order(), self.order() as f64, self.columns);
        let (anchor, moment) = match self.column(variable) {
            Some(column) => {
                (refit.given[variable], columns.statistics.moment(column) / columns.statistics.mean_weight())
            }
            None if refit.given_rows > 0.0 => (refit.given[variable], 1.0),
            None => (refit.point[variable], 1.0),
        };
        // Until there are many telling rows for each column, the weights are held near zero as if by one for each.
        let rows = order * f64::exp(-refit.telling_rows[class] / order);
        // A window may lack a rare class, so one row always holds the intercept where it is.
        let cautious =
            self.curvatures[class].first * if self.column(variable).is_some() { rows } else { rows.max(1.0) };
        // A few rows' moment may be tiny by chance.
        let least = self
            .column(variable)
            .map_or(0.0, |column| columns.sizes[column] * (order / columns.age).min(1.0));
        // A zero has no past, unless L1 or `positive` has held it there.
        let was_held = self.term(variable, 1.0).has_kink()
            && self.column(variable).is_some_and(|column| columns.is_inherited(column))
            && refit.given[class * self.order()..][..self.order() - 1].iter().any(|&weight| weight != 0.0);
        let given_rows = if anchor != 0.0 || was_held { refit.given_rows } else { 0.0 };
        Prior {
            curvature: cautious * moment.max(least) + self.curvatures[class].typical * given_rows * moment,
            anchor,
            // The rows that it stands for balanced their share of the penalty.
            slope: -self.term(variable, given_rows).residual(anchor, 0.0),
        }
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
