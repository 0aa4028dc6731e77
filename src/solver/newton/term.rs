//! The penalty of one variable.

use crate::problem::DeadZone;

/// `lasso·|w| + ridge·(w − centre)²/2`.
#[derive(Clone, Copy, Default)]
pub struct Term {
    pub lasso: f64,
    pub ridge: f64,
    pub centre: f64,
    pub positive: bool,
    /// Whether it never moves: a constant column, padding, or an intercept that isn't fitted.
    pub fixed: bool,
}

impl Term {
    pub fn has_kink(self) -> bool {
        self.lasso > 0.0 || self.positive
    }

    /// The allowed weight that is nearest to `weight`.
    pub fn nearest(self, weight: f64) -> f64 {
        match self {
            Self { fixed: true, centre, .. } => centre,
            Self { positive: true, .. } => weight.max(0.0),
            _ => weight,
        }
    }

    pub fn value(self, weight: f64) -> f64 {
        self.lasso * weight.abs() + 0.5 * self.ridge * (weight - self.centre) * (weight - self.centre)
    }

    /// What a `step` adds to the value.
    pub fn change(self, weight: f64, step: f64) -> f64 {
        self.lasso * ((weight + step).abs() - weight.abs())
            + self.ridge * step * (weight - self.centre + 0.5 * step)
    }

    /// The derivative of the value along `step`, just before it reaches `weight`.
    pub fn slope(self, weight: f64, step: f64) -> f64 {
        if self.positive && weight < 0.0 {
            return f64::INFINITY;
        }
        let of_lasso = if weight == 0.0 { -step.abs() } else { step * weight.signum() };
        self.lasso * of_lasso + self.ridge * (weight - self.centre) * step
    }

    /// The smallest subgradient of the value plus a loss with this `gradient`. It is zero at the optimum.
    pub fn residual(self, weight: f64, gradient: f64) -> f64 {
        let smooth = gradient + self.ridge * (weight - self.centre);
        match weight {
            _ if self.fixed => 0.0,
            0.0 => -DeadZone::new(self.lasso, self.positive).excess(-smooth),
            _ => smooth + self.lasso.copysign(weight),
        }
    }

    /// Where the value plus a parabola through `weight` is least.
    pub fn minimum(self, weight: f64, gradient: f64, curvature: f64) -> f64 {
        let pull = curvature * weight - gradient + self.ridge * self.centre;
        if self.fixed || curvature + self.ridge == 0.0 {
            return weight;
        }
        DeadZone::new(self.lasso, self.positive).excess(pull) / (curvature + self.ridge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minimum_is_least_and_has_no_residual() {
        for (positive, gradient) in
            [false, true].into_iter().flat_map(|p| [-3.0, 0.9, 1.5, 4.0].map(|g| (p, g)))
        {
            let term = Term { lasso: 0.5, ridge: 0.3, centre: 0.2, positive, fixed: false };
            let cost = |w: f64| gradient * (w - 0.7) + (w - 0.7).powi(2) + term.value(w);
            let found = term.minimum(0.7, gradient, 2.0);
            assert!(
                (-300..300).all(|step| cost(term.nearest(f64::from(step) / 100.0)) >= cost(found) - 1e-12)
            );
            assert!(term.residual(found, gradient + 2.0 * (found - 0.7)).abs() < 1e-12);
            assert!((term.change(0.7, found - 0.7) - (term.value(found) - term.value(0.7))).abs() < 1e-12);
        }
    }
}
