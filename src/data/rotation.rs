//! A rotation of nearly collinear columns onto their principal axes.
//!
//! Steps that suit each column can't find a signal in the small difference of two columns, such as a start
//! and an end time. On the principal axes that difference is a column of its own. The L2 penalty is the same
//! in any orthogonal basis, so the objective doesn't change.

use super::Block;
use crate::kernel::{LANES, Real, padded, splat, vectorized};

/// The most columns that are rotated: each row costs the square of it.
pub const MOST_ROTATED: usize = 64;
/// A column is nearly collinear if the others leave less than this share of its variance.
const NEARLY_COLLINEAR: f64 = 5e-4;
/// Below this share, what is left is rounding.
const ROUNDING: f64 = 1e-22;

#[derive(Clone)]
pub struct Rotation {
    pub columns: Vec<u32>,
    /// Where those columns are in a staged row.
    pub positions: Vec<usize>,
    /// Each axis in terms of the columns.
    axes: Vec<Vec<f64>>,
    /// The same by column, in whole vectors.
    by_column: Vec<f64>,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (a, b) = (a.chunks(4), b.chunks(4));
    let mut sums = [0.0; 4];
    a.zip(b).for_each(|(a, b)| sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += a * b));
    sums.iter().sum()
}

/// Whether a column of centred `samples` differs only slightly from a mix of the others, and yet by a variance
/// of more than `negligible`.
pub fn is_needed(samples: &[Vec<f64>], negligible: f64) -> bool {
    let mut basis: Vec<(Vec<f64>, f64)> = Vec::new();
    samples.iter().any(|sample| {
        let mut rest = sample.clone();
        for (other, squares) in &basis {
            let share = dot(&rest, other) / squares;
            rest.iter_mut().zip(other).for_each(|(value, other)| *value -= share * other);
        }
        let (left, whole) = (dot(&rest, &rest), dot(sample, sample));
        if left <= ROUNDING * whole {
            return false;
        }
        basis.push((rest, left));
        left < NEARLY_COLLINEAR * whole && left > negligible * sample.len() as f64
    })
}

impl Rotation {
    /// Finds the axes of centred `samples` by one-sided Jacobi, which stays accurate whatever their scales.
    /// Also returns the variance along each.
    pub fn new(columns: Vec<u32>, positions: Vec<usize>, mut samples: Vec<Vec<f64>>) -> (Self, Vec<f64>) {
        let count = columns.len();
        let wholes: Vec<f64> = samples.iter().map(|sample| dot(sample, sample)).collect();
        let mut axes: Vec<Vec<f64>> =
            (0..count).map(|axis| (0..count).map(|at| f64::from(at == axis)).collect()).collect();
        for _ in 0..20 {
            let mut turned = false;
            for (p, q) in (0..count).flat_map(|q| (0..q).map(move |p| (p, q))) {
                let (pp, qq, pq) = (
                    dot(&samples[p], &samples[p]),
                    dot(&samples[q], &samples[q]),
                    dot(&samples[p], &samples[q]),
                );
                if pq.abs() > 0.03 * pp.sqrt() * qq.sqrt() {
                    let (sin, cos) = (0.5 * (2.0 * pq / (pp - qq)).atan()).sin_cos();
                    for vectors in [&mut samples, &mut axes] {
                        let (before, from_q) = vectors.split_at_mut(q);
                        before[p]
                            .iter_mut()
                            .zip(&mut from_q[0])
                            .for_each(|(a, b)| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a));
                    }
                    turned = true;
                }
            }
            if !turned {
                break;
            }
        }
        // An axis between exact duplicates holds only rounding, which must not be fitted.
        let variance = |(sample, axis): (&Vec<f64>, &Vec<f64>)| {
            let (left, whole) = (
                dot(sample, sample),
                axis.iter().zip(&wholes).map(|(share, whole)| share * share * whole).sum::<f64>(),
            );
            (if left > ROUNDING * whole { left } else { whole }) / sample.len() as f64
        };
        let variances = samples.iter().zip(&axes).map(variance).collect();
        let by_column = (0..count * padded(count))
            .map(|at| axes.get(at % padded(count)).map_or(0.0, |axis| axis[at / padded(count)]))
            .collect();
        (Self { columns, positions, axes, by_column }, variances)
    }

    /// Puts each staged row on the axes.
    pub(super) fn turn_rows(&self, block: &mut Block) {
        let (stride, mut turned) = (padded(self.columns.len()), [0.0; MOST_ROTATED]);
        vectorized!(simd => for position in 0..block.len() {
            let start = block.row(position).start;
            let (row, zero) = (&mut block.values[start..], splat(simd, 0.0));
            for vector in 0..stride / LANES {
                let mut sum = zero;
                for (&at, shares) in self.positions.iter().zip(self.by_column.chunks_exact(stride)) {
                    sum = zero.nth(shares, vector).mul_add(row[at], sum);
                }
                sum.set_nth(&mut turned, vector);
            }
            self.positions.iter().zip(turned).for_each(|(&at, value)| row[at] = value);
        });
    }

    /// Restates one model's weights, which `cell` finds by column: on the axes, or `back` on the columns.
    pub fn turn_weights(&self, weights: &mut [f64], cell: impl Fn(usize) -> usize, back: bool) {
        let old: Vec<f64> = self.columns.iter().map(|&column| weights[cell(column as usize)]).collect();
        for (index, &column) in self.columns.iter().enumerate() {
            let shares = if back {
                &self.by_column[index * padded(old.len())..][..old.len()]
            } else {
                &self.axes[index]
            };
            weights[cell(column as usize)] = dot(shares, &old);
        }
    }
}
