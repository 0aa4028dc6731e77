//! The running scale of a stream's targets.

use crate::data::{Distribution, below, seeded};
use crate::error::Result;
use crate::kernel::{Buffer, state};
use crate::problem::Loss;

/// The spread of this many targets is right to about a tenth.
const SAMPLE_SIZE: usize = 128;

/// A fair sample of the targets that differ from the one before, so that a common value can't crowd out the rest.
pub struct TargetSample {
    /// Each target, then its weight.
    sample: Buffer,
    offered: f64,
    last_target: f64,
    target_sum: f64,
    target_weight: f64,
}

state!(TargetSample { sample, offered, last_target, target_sum, target_weight });

impl TargetSample {
    pub fn new() -> Result<Self> {
        let sample = Buffer::zeros(2 * SAMPLE_SIZE)?;
        Ok(Self { sample, offered: 0.0, last_target: f64::MAX, target_sum: 0.0, target_weight: 0.0 })
    }

    pub fn observe(&mut self, y: f64, weight: f64) {
        (self.target_sum, self.target_weight) = (self.target_sum + weight * y, self.target_weight + weight);
        if y != std::mem::replace(&mut self.last_target, y) {
            let count = self.offered as usize;
            let slot = if count < SAMPLE_SIZE { count } else { below(&mut seeded(count as u64), count + 1) };
            if let Some(point) = self.sample.as_chunks_mut().0.get_mut(slot) {
                *point = [y, weight];
            }
            self.offered += 1.0;
        }
    }

    /// Whether it says as much as it ever will.
    pub fn is_full(&self) -> bool {
        self.offered >= SAMPLE_SIZE as f64
    }

    /// What `loss` takes its scale from: the mean for a log link, and otherwise the sample.
    pub fn distribution(&self, loss: &Loss) -> Distribution {
        match loss {
            Loss::Tweedie { .. } => {
                Distribution::new([(self.target_sum / self.target_weight, self.target_weight)])
            }
            _ => Distribution::new(self.sample.as_chunks().0.iter().map(|&[y, weight]| (y, weight))),
        }
    }
}
