//! Averaged weights, at the cost of one more addition of each row (Xu 2011; Bottou 2012).
//!
//! Let a model's weights be read off a sum `v` and a number `scale`. Whenever `v` changes by `Δ`, a second sum,
//! the lag, changes by `Δ` times the weight that the average has so far. The mean of the iterates then follows
//! from `v`, the lag and the three sums here, and no step visits a column that its row doesn't store.

use crate::kernel::{Real, scalars};

scalars! {
    pub struct Average<T> {
        /// The total weight of the iterates in the average.
        pub averaged: T,
        /// Their `scale` and their intercept, summed with those weights.
        pub scale_sum: T,
        pub intercept_sum: T,
    }
}

impl<R: Real> Average<R> {
    /// Adds the latest iterate, with this `weight`.
    #[inline(always)]
    pub fn extend(&mut self, weight: R, scale: R, intercept: R) {
        self.averaged = self.averaged + weight;
        self.scale_sum = weight.mul_add(scale, self.scale_sum);
        self.intercept_sum = weight.mul_add(intercept, self.intercept_sum);
    }

    #[inline(always)]
    pub fn has_begun(self) -> bool {
        self.averaged.nonzero() != 0
    }

    /// The mean that goes with one of the sums, or `latest` where averaging hasn't begun.
    #[inline(always)]
    pub fn mean(self, sum: R, latest: R) -> R {
        (sum / self.averaged).when(self.averaged.differs(0.0), latest)
    }

    /// The factor on the lag in the mean.
    #[inline(always)]
    pub fn of_lag(self) -> R {
        (-self.averaged.recip()).when(self.averaged.differs(0.0), 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lag_gives_the_mean_of_the_iterates() {
        let (mut average, mut v, mut lag, mut total) = (Average::<f64>::default(), 0.0, 0.0, 0.0);
        for (scale, change) in [(1.0, 2.0), (0.9, -0.5), (0.7, 0.0), (0.6, 4.0)] {
            (v, lag) = (v + change, lag + change * average.scale_sum);
            average.extend(1.0, scale, 0.0);
            total += scale * v;
        }
        assert!(
            (average.mean(average.scale_sum, 0.0) * v + average.of_lag() * lag - total / 4.0).abs() < 1e-15
        );
    }
}
