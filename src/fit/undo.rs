//! Makes a batch all-or-nothing at a cost that follows the batch: only what it can touch is saved.

use crate::data::Matrix;
use crate::error::Result;
use crate::kernel::{Buffer, Grid, LANES, Layout};
use crate::solver::Online;

/// The state that a batch may change, as it was before.
pub struct Undo {
    /// With repeats; `None` for all of them.
    columns: Option<Vec<u32>>,
    values: Buffer,
}

impl Undo {
    /// Saves what `rows` steps on `x` can change.
    pub fn before(solver: &mut dyn Online, x: &Matrix, rows: usize) -> Result<Self> {
        let others = (x.stored() <= x.columns() / LANES).then(|| solver.other_columns(rows)).flatten();
        let columns = others
            .filter(|others| others[0].len() + others[1].len() + x.stored() < x.columns() / 2)
            .and_then(|others| {
                let mut columns = x.stored_columns()?;
                columns.extend(others.concat());
                Some(columns)
            });
        let mut length = 0;
        solver.read("", &mut |_, grid, values| {
            length += grid.zip(columns.as_ref()).map_or(values.len(), |(grid, list)| grid.models * list.len())
        });
        let mut values = Buffer::zeros(length)?;
        let mut rest = &mut *values;
        for_each_run(solver, columns.as_deref(), |_, run| {
            copy(run, rest.split_off_mut(..run.len()).unwrap_or_default())
        });
        Ok(Self { columns, values })
    }

    /// Whether the intercepts, and what the batch could change for each column, are still finite.
    pub fn left_finite(&self, solver: &mut dyn Online) -> bool {
        let mut finite = true;
        for_each_run(solver, self.columns.as_deref(), |is_weight, run| {
            finite &= !is_weight || run.iter().fold(true, |all, value| all & value.is_finite());
        });
        finite
    }

    pub fn restore(self, solver: &mut dyn Online) {
        let mut rest = &*self.values;
        for_each_run(solver, self.columns.as_deref(), |_, run| {
            copy(rest.split_off(..run.len()).unwrap_or_default(), run)
        });
        solver.rebuild();
    }
}

/// Most runs are one value long, and a call to `memcpy` would cost more than the copy.
#[inline(always)]
fn copy(source: &[f64], target: &mut [f64]) {
    match (source, target) {
        ([source], [target]) => *target = *source,
        (source, target) => target.copy_from_slice(source),
    }
}

/// Visits the scalars, and the values of `columns` or of all columns, in runs that lie together. `visit` is told
/// which of them the weights follow from.
fn for_each_run(solver: &mut dyn Online, columns: Option<&[u32]>, mut visit: impl FnMut(bool, &mut [f64])) {
    solver.write("", &mut |name, grid: Option<Grid>, values| {
        let Some((grid, columns)) = grid.zip(columns) else {
            return visit(grid.is_some() || name == "intercept", values);
        };
        let (runs, length) =
            if grid.layout == Layout::Interleaved { (1, grid.models) } else { (grid.models, 1) };
        for lane in 0..runs {
            columns
                .iter()
                .for_each(|&column| visit(true, &mut values[grid.cell(lane, column as usize)..][..length]));
        }
    });
}
