//! The textbook stopping rule: too many epochs in a row that gain less than `tol`.

use crate::kernel::state;
use crate::params::Params;

#[derive(Clone, Copy)]
pub struct Patience {
    /// The lowest cost so far.
    pub best: f64,
    /// The number of epochs since it fell by `tol`.
    pub bad_epochs: f64,
}

state!(Patience { best, bad_epochs });

impl Default for Patience {
    fn default() -> Self {
        Self { best: f64::MAX, bad_epochs: 0.0 }
    }
}

impl Patience {
    /// Records a cost, and says whether patience has run out. It then starts afresh.
    pub fn runs_out(&mut self, cost: f64, params: &Params) -> bool {
        let Some(tol) = params.tol else { return false };
        self.bad_epochs = if cost > self.best - tol { self.bad_epochs + 1.0 } else { 0.0 };
        self.best = self.best.min(cost);
        let exhausted = self.bad_epochs >= params.n_iter_no_change as f64;
        if exhausted {
            self.bad_epochs = 0.0;
        }
        exhausted
    }
}
