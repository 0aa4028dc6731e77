//! Changes to a learner between batches: other weights, more classes, other parameters.

use super::{LIKELY_SPARSE_FROM, Learner, Memo, Origin, Setup};
use crate::data::{Outputs, TAME};
use crate::error::{Error, Result, require_length};
use crate::kernel::Layout;
use crate::model::Model;
use crate::train::seeded;
use crate::{ClassWeight, Loss, Params, rules};

impl Learner {
    /// A resting learner with other weights, and this one's step count and column statistics.
    fn successor(&self, model: Model, setup: Setup, origin: Origin) -> Result<Self> {
        let mut next = Self::resting(model, setup, Memo { origin, reference_loss: 0.0, ..self.memo.clone() });
        if next.setup.is_scale_free() && (self.params().fit_intercept || !next.params().fit_intercept) {
            next.trainer.columns = self.trainer.columns.try_clone()?;
        }
        Ok(next)
    }

    /// A copy that predicts with, and trains on from, other weights.
    pub fn with_weights(&self, coefficients: &[f64], intercepts: &[f64]) -> Result<Self> {
        let model = Model::from_rows(self.setup.shape, coefficients, intercepts)?;
        let mut next = self.successor(model, self.setup.clone(), Origin::Given)?;
        next.memo.tame &= coefficients.iter().chain(intercepts).all(|weight| weight.abs() <= TAME);
        Ok(next)
    }

    /// A copy that knows `count` classes. Each class so far becomes the one that `positions` gives for it.
    pub fn with_classes(&self, positions: &[usize], count: usize) -> Result<Self> {
        let Outputs::Classes(known) = self.setup.outputs else {
            return Err(Error::Data("only a classifier can gain classes".to_owned()));
        };
        require_length("positions", positions.len(), known)?;
        if !positions.is_sorted_by(|a, b| a < b) || positions[known - 1] >= count {
            return Err(Error::Data(format!("positions must rise, and stay below {count}")));
        }
        let (width, mut params) = (self.columns(), self.setup.params.clone());
        if let ClassWeight::Given(weights) = &mut params.class_weight {
            *weights = spread(weights, positions, count, 1.0);
        }
        let sparse = self.setup.shape.layout == Layout::Interleaved || width >= LIKELY_SPARSE_FROM;
        let setup = Setup::new(&params, width, Outputs::Classes(count), sparse)?;

        let (old, old_intercepts) = (self.coefficients()?, self.intercepts());
        let mut coefficients = crate::kernel::zeroed(setup.shape.models * width)?;
        let mut intercepts = vec![0.0; setup.shape.models];
        for (class, &position) in positions.iter().enumerate() {
            // The one model of two classes speaks for the second, and its negative for the first.
            let (from, sign) =
                if known > 2 { (class, 1.0) } else { (0, if class == 1 { 1.0 } else { -1.0 }) };
            let (to, sign) =
                if count > 2 { (position, sign) } else { (0, if position == 1 { sign } else { -sign }) };
            let sign = if known == 2 && count > 2 && matches!(params.loss, Loss::Softmax) {
                sign / 2.0
            } else {
                sign
            };
            coefficients[to * width..].iter_mut().zip(old.row(from)).for_each(|(new, old)| *new = sign * old);
            intercepts[to] = sign * old_intercepts[from];
        }
        let origin = if self.memo.origin == Origin::Zero { Origin::Zero } else { Origin::Given };
        let mut next =
            self.successor(Model::from_rows(setup.shape, &coefficients, &intercepts)?, setup, origin)?;
        next.memo.totals.by_class = spread(&self.memo.totals.by_class, positions, count, 0.0);
        Ok(next)
    }

    /// Changes the parameters for the batches to come. The weights stay as they are.
    pub fn set_params(&mut self, params: &Params) -> Result<()> {
        let old = &self.setup;
        let setup = Setup { shape: old.shape, ..Setup::new(params, old.shape.width, old.outputs, false)? };
        let rule = rules::choose(&setup.training_params(), setup.schedule);
        let reseed = params.random_state != old.params.random_state;
        if self.is_resting()
            && setup.is_scale_free() == old.is_scale_free()
            && params.fit_intercept == old.params.fit_intercept
            || !self.is_resting() && rules::share_state((&old.params, old.schedule), (params, setup.schedule))
        {
            self.trainer.units.iter_mut().for_each(|unit| unit.rule = rule.clone());
            self.setup = setup;
        } else {
            *self = self.successor(self.with_model(None, Model::try_clone)?, setup, self.memo.origin)?;
        }
        if reseed {
            self.memo.generator = seeded(params.random_state);
        }
        Ok(())
    }
}

/// An array of `count` values that has `values` at `positions`, and `filler` elsewhere.
fn spread(values: &[f64], positions: &[usize], count: usize, filler: f64) -> Vec<f64> {
    let mut spread = vec![filler; count];
    positions.iter().zip(values).for_each(|(&position, &value)| spread[position] = value);
    spread
}
