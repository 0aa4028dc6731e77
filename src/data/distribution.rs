//! The distribution of some numbers, as a few weighted points, and the histogram that finds them.

use serde::{Deserialize, Serialize};

/// The bits of a distance's mantissa that choose its bin: a bin is about 4% wide.
const BIN_BITS: u32 = 4;
/// The bins of each side of the centre reach from rounding level, 2⁻⁵² units, to 2²⁸ units.
const FIRST_BIN: u64 = f64::EPSILON.to_bits() >> (52 - BIN_BITS);
const SIDE: usize = 80 << BIN_BITS;
/// The median distance from the median, times this, is the standard deviation of a normal distribution.
const NORMAL_SPREAD: f64 = 1.4826;

/// The bins of a histogram, which are finer the nearer they are to `centre`. Each holds a weight and a
/// weighted sum, so histograms of parts add up to that of the whole.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bins {
    pub centre: f64,
    pub unit: f64,
}

impl Bins {
    /// The length of a histogram.
    pub const LENGTH: usize = 4 * SIDE;

    #[inline(always)]
    pub fn add(self, histogram: &mut [f64], value: f64, weight: f64) {
        let distance = (value - self.centre) * self.unit.recip();
        let step =
            ((distance.abs().to_bits() >> (52 - BIN_BITS)).saturating_sub(FIRST_BIN) as usize).min(SIDE - 1);
        let bin = std::hint::select_unpredictable(distance < 0.0, SIDE - 1 - step, SIDE + step);
        histogram[2 * bin] += weight;
        histogram[2 * bin + 1] += weight * value;
    }
}

/// Values in rising order, each with its share of the weight.
#[derive(Clone, Default)]
pub struct Distribution(Vec<(f64, f64)>);

impl Distribution {
    /// From values and their weights.
    pub fn new(points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let mut points: Vec<_> = points.into_iter().filter(|point| point.1 > 0.0).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let total: f64 = points.iter().map(|point| point.1).sum();
        points.iter_mut().for_each(|point| point.1 /= total);
        Self(points)
    }

    /// From the mean of each bin.
    pub fn of_histogram(histogram: &[f64]) -> Self {
        let filled = histogram.as_chunks().0.iter().filter(|bin| bin[0] > 0.0);
        Self::new(filled.map(|&[weight, sum]| (sum / weight, weight)))
    }

    pub fn points(&self) -> &[(f64, f64)] {
        &self.0
    }

    pub fn mean_of(&self, function: impl Fn(f64) -> f64) -> f64 {
        self.0.iter().map(|&(value, share)| share * function(value)).sum()
    }

    /// The first point at which the shares add up to `share`.
    pub fn quantile(&self, share: f64) -> (f64, f64) {
        // Rounding must not decide between two equal halves.
        let mut missing = share * (1.0 - 1e-9);
        let reached = self.0.iter().find(|point| {
            missing -= point.1;
            missing <= 0.0
        });
        reached.or(self.0.last()).copied().unwrap_or_default()
    }

    /// A scale that a few wild values can't inflate: the median distance from the median, among the values
    /// that differ from it. It is positive, and in the units of the values.
    pub fn spread(&self) -> f64 {
        let median = self.quantile(0.5).0;
        let distances = self.0.iter().map(|&(value, share)| ((value - median).abs(), share));
        let spread = NORMAL_SPREAD * Self::new(distances.filter(|point| point.0 > 0.0)).quantile(0.5).0;
        [spread, median.abs()].into_iter().find(|&size| size > 0.0).unwrap_or(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binned(values: impl Iterator<Item = f64>, bins: Bins) -> Distribution {
        let mut histogram = vec![0.0; Bins::LENGTH];
        values.for_each(|value| bins.add(&mut histogram, value, 1.0));
        Distribution::of_histogram(&histogram)
    }

    #[test]
    fn wild_values_do_not_inflate_the_spread() {
        let values = (0..1000).map(|step| if step % 50 == 0 { 1e80 } else { f64::from(step) });
        let found = binned(values, Bins { centre: 500.0, unit: 300.0 });
        assert!((found.quantile(0.5).0 - 510.0).abs() < 2.0);
        assert!((found.spread() / (NORMAL_SPREAD * 255.0) - 1.0).abs() < 0.04);
    }

    #[test]
    fn mostly_one_value_has_the_spread_of_the_rest() {
        let values = (0..1000).map(|step| if step % 100 == 0 { 7.0 } else { 2.0 });
        assert_eq!(binned(values, Bins { centre: 2.05, unit: 2.0 }).spread(), NORMAL_SPREAD * 5.0);
        assert_eq!(Distribution::new([(-3.0, 1.0)]).spread(), 3.0);
        assert_eq!(Distribution::new([(0.0, 1.0)]).spread(), 1.0);
    }
}
