//! The quadratic that stands for the loss, and the least that it and the penalty come to on its blocks.

use faer::linalg::solvers::{Llt, Solve};
use faer::{ColMut, Mat, Side};

use super::frame::Frame;
use super::gram::symmetric;
use super::pass::Sums;
use super::term::Term;
use crate::kernel::vectorized;
use crate::problem::Objective;

/// Added to a unit diagonal, so that duplicate columns factorize. It grows by the factor until they do.
const JITTER: (f64, f64) = (1e-14, 100.0);
/// A curvature that is zero in effect, and can still be divided by.
const LEAST_CURVATURE: f64 = 1e-280;
/// With L1, sweeps of coordinate descent choose the support, and a direct solve then settles it.
const SWEEPS: usize = 20;
const MOST_SOLVES: usize = 200;

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let length = a.len().min(b.len());
    faer::ColRef::from_slice(&a[..length]).transpose() * faer::ColRef::from_slice(&b[..length])
}

/// The mean loss about a point, without the penalty.
pub struct Quadratic {
    pub gradient: Vec<f64>,
    pub diagonal: Vec<f64>,
    blocks: Vec<Block>,
}

impl Quadratic {
    /// `None` if the sums have overflowed.
    pub fn new(frame: &Frame, objective: &Objective, sums: &Sums, rows: f64, chosen: &[u32]) -> Option<Self> {
        let (extent, mean) = (frame.extent().for_working_set(chosen), |sums: &[f64]| {
            sums.iter().map(|sum| sum / rows).collect::<Vec<_>>()
        });
        let (order, stride, mut diagonal) = (extent.order(), extent.stride(), mean(&sums.diagonal));
        let hessians = sums.blocks.chunks_exact(order * order).map(|sum| symmetric(sum, order, rows.recip()));
        let variable = |index: usize| chosen.get(index).map_or(index, |&variable| variable as usize);
        let variables = |model: usize| {
            (0..extent.block).map(variable).chain([extent.columns]).map(move |index| model * stride + index)
        };
        let block = |variables: Vec<usize>, hessian| {
            Block::new(
                variables.iter().map(|&variable| frame.term(objective, variable)).collect(),
                variables,
                hessian,
            )
        };
        let blocks = if extent.coupled {
            let models = sums.vector.len() / stride;
            let mut whole = symmetric(&sums.coupling, models * order, -rows.recip());
            for (model, own) in hessians.enumerate() {
                whole.submatrix_mut(model * order, model * order, order, order).copy_from(own);
            }
            vec![block((0..models).flat_map(variables).collect(), whole)]
        } else {
            hessians.enumerate().map(|(model, hessian)| block(variables(model).collect(), hessian)).collect()
        };
        diagonal.resize(sums.vector.len(), 0.0);
        for Block { variables, hessian, .. } in &blocks {
            variables
                .iter()
                .enumerate()
                .for_each(|(index, &variable)| diagonal[variable] = hessian[(index, index)]);
        }
        let quadratic = Self { gradient: mean(&sums.vector), diagonal, blocks };
        quadratic
            .gradient
            .iter()
            .chain(&quadratic.diagonal)
            .all(|value| value.is_finite())
            .then_some(quadratic)
    }

    /// The best step for the variables of each block, with the others held. Gains below `enough` are ignored.
    pub fn block_step(&mut self, point: &[f64], enough: f64) -> Vec<f64> {
        let mut step = vec![0.0; point.len()];
        self.blocks.iter_mut().for_each(|block| block.write_step(point, &self.gradient, enough, &mut step));
        step
    }

    /// Whether each variable is in a block whose last solve held it.
    pub fn held(&self) -> Vec<bool> {
        let mut held = vec![false; self.gradient.len()];
        for Block { variables, free, .. } in &self.blocks {
            variables.iter().for_each(|&variable| held[variable] = true);
            free.iter().for_each(|&index| held[variables[index]] = false);
        }
        held
    }

    /// About the inverse of the objective's Hessian times `residual`: exact within each block's last solve, and
    /// by the diagonal elsewhere.
    pub fn precondition(&self, terms: impl Iterator<Item = Term>, residual: &[f64]) -> Vec<f64> {
        let curvatures =
            self.diagonal.iter().zip(terms).map(|(own, term)| (own + term.ridge).max(LEAST_CURVATURE));
        let mut solution: Vec<f64> =
            residual.iter().zip(curvatures).map(|(residual, curvature)| residual / curvature).collect();
        for block in &self.blocks {
            let variables = || block.free.iter().map(|&index| block.variables[index]);
            let solved = block.solve(variables().map(|variable| residual[variable]).collect());
            variables().zip(solved).for_each(|(variable, value)| solution[variable] = value);
        }
        solution
    }
}

/// Some variables with their whole Hessian.
pub struct Block {
    variables: Vec<usize>,
    terms: Vec<Term>,
    hessian: Mat<f64>,
    /// The Cholesky factor for those that are `free`, after each has been scaled to a curvature of 1.
    factor: Option<Llt<f64>>,
    free: Vec<usize>,
    scales: Vec<f64>,
    /// The share by which the Hessian's diagonal has been raised.
    jitter: f64,
}

/// Weights of a block, the quadratic's gradient there, and how far the objective has fallen.
#[derive(Clone)]
struct Position {
    weights: Vec<f64>,
    gradient: Vec<f64>,
    gain: f64,
}

impl Block {
    pub fn new(terms: Vec<Term>, variables: Vec<usize>, hessian: Mat<f64>) -> Self {
        Self { variables, terms, hessian, factor: None, free: Vec::new(), scales: Vec::new(), jitter: 0.0 }
    }

    /// Writes the best step from `point` for its variables, given the quadratic's `gradient` there.
    pub fn write_step(&mut self, point: &[f64], gradient: &[f64], enough: f64, step: &mut [f64]) {
        let own = |all: &[f64]| self.variables.iter().map(|&variable| all[variable]).collect::<Vec<_>>();
        let mut at = Position { weights: own(point), gradient: own(gradient), gain: 0.0 };
        self.minimize(&mut at, enough);
        self.variables
            .iter()
            .zip(at.weights)
            .for_each(|(&variable, weight)| step[variable] = weight - point[variable]);
    }

    /// An active-set method. On a given support and signs the objective is a quadratic, whose minimum one solve
    /// finds however collinear the columns are. Variables leave when they reach zero, and enter by a sweep.
    fn minimize(&mut self, at: &mut Position, enough: f64) {
        let has_kinks = self.terms.iter().any(|term| term.has_kink());
        let (mut solves, mut is_first) = (0..MOST_SOLVES, true);
        loop {
            let before = at.gain;
            (0..if has_kinks { SWEEPS } else { 0 }).for_each(|_| self.sweep(at));
            while solves.next().is_some() && !self.settle(at) {}
            let would_enter = |index: usize| {
                at.weights[index] == 0.0 && self.terms[index].residual(0.0, at.gradient[index]) != 0.0
            };
            let stalled = !std::mem::take(&mut is_first) && at.gain - before <= enough;
            if !has_kinks || stalled || solves.is_empty() || !(0..self.terms.len()).any(would_enter) {
                return;
            }
        }
    }

    fn sweep(&self, at: &mut Position) {
        for (index, term) in self.terms.iter().enumerate() {
            self.set(
                at,
                index,
                term.minimum(at.weights[index], at.gradient[index], self.hessian[(index, index)]),
            );
        }
    }

    fn set(&self, at: &mut Position, index: usize, weight: f64) {
        let (step, line) = (weight - at.weights[index], self.hessian.col_as_slice(index));
        if step != 0.0 {
            at.gain -= step * (at.gradient[index] + 0.5 * step * line[index])
                + self.terms[index].change(at.weights[index], step);
            vectorized!(_simd => for (gradient, curvature) in at.gradient.iter_mut().zip(line) {
                *gradient += step * curvature;
            });
            at.weights[index] = weight;
        }
    }

    /// Moves towards the minimum on the present support. Returns whether it got there with the same signs.
    fn settle(&mut self, at: &mut Position) -> bool {
        let is_free = |&index: &usize| {
            !self.terms[index].fixed && (at.weights[index] != 0.0 || !self.terms[index].has_kink())
        };
        self.factorize((0..self.terms.len()).filter(is_free).collect());
        let step = self.solve(
            self.free
                .iter()
                .map(|&index| -self.terms[index].residual(at.weights[index], at.gradient[index]))
                .collect(),
        );
        // The share of the step at which each variable reaches zero.
        let crossing = |(&index, step): (&usize, &f64)| match -at.weights[index] / step {
            share if share > 0.0 && self.terms[index].has_kink() => share,
            _ => f64::MAX,
        };
        let crossings: Vec<f64> = self.free.iter().zip(&step).map(crossing).collect();
        let first = crossings.iter().copied().fold(1.0, f64::min);
        let after = |share: f64| {
            let mut moved = at.clone();
            for ((&index, step), &crossing) in self.free.iter().zip(&step).zip(&crossings) {
                self.set(
                    &mut moved,
                    index,
                    if crossing <= share { 0.0 } else { at.weights[index] + share * step },
                );
            }
            moved
        };
        // Stopping at the first zero always gains. Going on, with several held at zero, often gains more.
        let longer = std::iter::successors(Some(1.0), |share| Some(share / 8.0))
            .take_while(|&share| share > first)
            .take(4);
        *at = longer
            .map(after)
            .fold(after(first), |best, other| if other.gain > best.gain { other } else { best });
        first == 1.0
    }

    fn factorize(&mut self, free: Vec<usize>) {
        if free == self.free && self.factor.is_some() {
            return;
        }
        let curvature = |&index: &usize| self.hessian[(index, index)] + self.terms[index].ridge;
        self.scales = free.iter().map(|index| curvature(index).max(LEAST_CURVATURE).sqrt().recip()).collect();
        let scaled = |a: usize, b: usize| self.hessian[(free[a], free[b])] * self.scales[a] * self.scales[b];
        let mut matrix = Mat::from_fn(free.len(), free.len(), |a, b| if a > b { scaled(a, b) } else { 0.0 });
        let mut jitters = std::iter::successors(Some(JITTER.0), |jitter| Some(jitter * JITTER.1))
            .take_while(|&jitter| jitter < 1e4);
        self.factor = jitters.find_map(|jitter| {
            matrix.diagonal_mut().fill(1.0 + jitter);
            let factor = matrix.llt(Side::Lower).ok()?;
            // The gains must see it too, or a long step along a flat direction would gain by rounding alone.
            let raise = 1.0 + (jitter - self.jitter).max(0.0);
            self.hessian.diagonal_mut().column_vector_mut().iter_mut().for_each(|own| *own *= raise);
            self.jitter = self.jitter.max(jitter);
            Some(factor)
        });
        self.free = free;
    }

    /// Divides `values`, one for each free variable, by the Hessian.
    fn solve(&self, mut values: Vec<f64>) -> Vec<f64> {
        let scale = |values: &mut [f64]| {
            values.iter_mut().zip(&self.scales).for_each(|(value, scale)| *value *= scale)
        };
        scale(&mut values);
        self.factor
            .iter()
            .for_each(|factor| factor.solve_in_place(ColMut::from_slice_mut(&mut values).as_mat_mut()));
        scale(&mut values);
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_active_set_method_meets_the_optimality_conditions_on_collinear_columns() {
        // Twelve columns, each nearly the one before, and the last a duplicate.
        let entry = |row: usize, column: usize| {
            (row as f64).sin() + 1e-3 * ((row * (column.min(10) + 2)) as f64).cos()
        };
        let x = Mat::from_fn(40, 12, entry);
        for positive in [false, true] {
            let terms = vec![Term { lasso: 1e-4, positive, ..Term::default() }; 12];
            let y = |row: usize| entry(row, 3) - 0.5 * entry(row, 7) + 1e-4 * (row as f64).sqrt();
            let gradient =
                (0..12).map(|column| -(0..40).map(|row| entry(row, column) * y(row)).sum::<f64>()).collect();
            let mut at = Position { weights: vec![0.0; 12], gradient, gain: 0.0 };
            Block::new(terms.clone(), (0..12).collect(), x.transpose() * &x).minimize(&mut at, 0.0);
            assert!(
                (0..12)
                    .all(|index| terms[index].residual(at.weights[index], at.gradient[index]).abs() < 1e-10)
            );
            assert!(at.weights.iter().filter(|&&weight| weight == 0.0).count() >= 4);
        }
    }
}
