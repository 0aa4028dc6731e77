//! Preconditioned conjugate gradients, for a step whose Hessian is known only by its products.
//!
//! Under L1 each variable keeps a sign, or stays at zero, so that the objective is a quadratic. One that has
//! changed its sign by the end is set to zero.

use super::quadratic::{Quadratic, dot};
use super::term::Term;

pub struct Conjugate {
    first_step: Vec<f64>,
    step: Vec<f64>,
    /// What the next product is with.
    pub direction: Vec<f64>,
    /// The objective's gradient after the step, for the variables that move.
    pub residual: Vec<f64>,
    signs: Vec<Side>,
    /// The residual's squared length under the preconditioner, and about how far the objective has fallen.
    pub error: f64,
    pub gain: f64,
    pub products: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Held,
    Any,
    Above,
    Below,
}

impl Conjugate {
    /// Goes on from a `step`, whose own product it needs first.
    pub fn new(step: Vec<f64>) -> Self {
        Self {
            first_step: step.clone(),
            direction: step.clone(),
            step,
            residual: Vec::new(),
            signs: Vec::new(),
            error: 0.0,
            gain: 0.0,
            products: 0,
        }
    }

    /// Takes the loss's Hessian times the direction. Returns false if there is no going on.
    pub fn absorb(
        &mut self,
        mut product: Vec<f64>,
        quadratic: &Quadratic,
        point: &[f64],
        terms: impl Iterator<Item = Term> + Clone,
    ) -> bool {
        self.products += 1;
        if self.products == 1 {
            self.begin(&product, quadratic, point, terms.clone());
        } else {
            for (((product, direction), term), &side) in
                product.iter_mut().zip(&self.direction).zip(terms.clone()).zip(&self.signs)
            {
                *product = if side == Side::Held { 0.0 } else { *product + term.ridge * direction };
            }
            let length = self.error / dot(&product, &self.direction);
            if !(length > 0.0 && length.is_finite()) {
                return false;
            }
            self.gain += 0.5 * length * self.error;
            self.step
                .iter_mut()
                .zip(&self.direction)
                .for_each(|(step, direction)| *step += length * direction);
            self.residual
                .iter_mut()
                .zip(product)
                .for_each(|(residual, product)| *residual += length * product);
        }
        let solution = quadratic.precondition(terms, &self.residual);
        let error = dot(&solution, &self.residual);
        let kept = if self.products == 1 { 0.0 } else { error / self.error };
        self.direction
            .iter_mut()
            .zip(solution)
            .for_each(|(direction, solution)| *direction = kept * *direction - solution);
        self.error = error;
        error > 0.0 && error.is_finite()
    }

    fn begin(
        &mut self,
        product: &[f64],
        quadratic: &Quadratic,
        point: &[f64],
        terms: impl Iterator<Item = Term>,
    ) {
        for (variable, (term, held)) in terms.zip(quadratic.held()).enumerate() {
            let (gradient, step) = (quadratic.gradient[variable], self.step[variable]);
            let (weight, residual) =
                (point[variable] + step, term.residual(point[variable] + step, gradient + product[variable]));
            let side = match if weight == 0.0 { -residual } else { weight } {
                _ if held || term.fixed => Side::Held,
                _ if !term.has_kink() => Side::Any,
                0.0 => Side::Held,
                0.0.. => Side::Above,
                _ => Side::Below,
            };
            self.gain -= step * (gradient + 0.5 * product[variable]) + term.change(point[variable], step);
            self.residual.push(if side == Side::Held { 0.0 } else { residual });
            self.signs.push(side);
        }
    }

    /// The step that it has found, and the one that it began with.
    pub fn into_steps(mut self, point: &[f64]) -> [Vec<f64>; 2] {
        for ((step, weight), side) in self.step.iter_mut().zip(point).zip(self.signs) {
            if side == Side::Above && weight + *step < 0.0 || side == Side::Below && weight + *step > 0.0 {
                *step = -weight;
            }
        }
        [self.step, self.first_step]
    }
}
