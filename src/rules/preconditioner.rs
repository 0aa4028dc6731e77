//! What the rules with a step size for each column have in common.

use super::{Scratch, Visit};
use crate::bank::Bank;
use crate::data::Columns;
use crate::error::Result;
use crate::kernel::{Cursor, Kernel, Real, with_kernel};

/// The least stiffness of a column. Its inverse is finite, and times a constant column's zero is zero.
pub const FLOOR: f64 = 1e-200;

/// The pulls that leave a weight at exactly zero.
#[derive(Clone, Copy)]
pub struct DeadZone<R> {
    pub low: R,
    pub high: R,
}

impl<R: Real> DeadZone<R> {
    /// Up to `threshold` either way for L1, and without limit downwards for positive weights.
    #[inline(always)]
    pub fn new(threshold: R, positive: bool) -> Self {
        Self { low: if positive { threshold.splat(f64::NEG_INFINITY) } else { -threshold }, high: threshold }
    }

    #[inline(always)]
    pub fn absorbed(self, pull: R) -> R {
        pull.clamp(self.low, self.high)
    }

    #[inline(always)]
    pub fn excess(self, pull: R) -> R {
        pull - self.absorbed(pull)
    }
}

/// Fills the scratch with `D·x` and `xᵀDx` for each row, where `D` is the pace's second array.
pub fn scale_rows(visit: &Visit, scratch: &mut Scratch) -> Result<()> {
    let (block, rates) = (&visit.batch.block, &*visit.shared.pace.columns[1]);
    scratch.scaled.make_room(block.stored())?;
    with_kernel!(columns: block.is_sparse(), kernel => for position in visit.positions.clone() {
        let row = block.row(position);
        let scaled = &mut scratch.scaled[row.start..][..row.values.len()];
        scratch.by_row[position] = kernel.sum(row.span, 1, #[inline(always)] |at, sum| {
            let value = at.entry(row.values) * at.column(rates);
            at.set_entry(scaled, value);
            value.mul_add(at.entry(row.values), sum)
        });
    });
    Ok(())
}

/// The number of columns that the data, rather than a ridge of `alpha`, decides, plus one for the intercept.
pub fn effective_columns(columns: &Columns, curvature: f64, alpha: f64) -> f64 {
    let ridge = (alpha / curvature).max(FLOOR);
    1.0 + columns.span().columns().map(|column| columns.moment(column)).map(|m| m / (m + ridge)).sum::<f64>()
}

/// Takes the loss's curvature from the rows since the last call, if they show any.
pub fn measure_curvature(bank: &mut Bank) {
    let curvature =
        bank.drain(|registers| &mut registers.bend) / bank.drain(|registers| &mut registers.bend_basis);
    if curvature > 0.0 && curvature.is_finite() {
        bank.pace.dial.curvature = f64::clamp(curvature, 1e-100, 1e100);
    }
}
