//! Makes a batch all-or-nothing at a cost that follows the batch: only what it can touch is saved.

use super::Trainer;
use crate::bank::{Dial, Registers, Standing};
use crate::data::{Matrix, Tally};
use crate::error::Result;
use crate::kernel::{Buffer, Grid, LANES, Layout};

/// The state that a batch may change, as it was before.
pub struct Undo {
    /// `None` for all of them.
    columns: Option<Vec<u32>>,
    values: Buffer,
    registers: Vec<(Registers, Standing)>,
    dials: Vec<Dial>,
    tally: Tally,
    /// How many columns had been seen, and their order if a round may sort them.
    seen: (usize, Option<Vec<u32>>),
    clock: u64,
    round_end: u64,
}

impl Undo {
    /// Saves what `rows` steps on `x` can change.
    pub fn before(trainer: &mut Trainer, x: &Matrix, rows: usize) -> Result<Self> {
        let columns = trainer.footprint(x, rows);
        let length = |(array, grid): (&mut [f64], Grid)| {
            columns.as_ref().map_or(array.len(), |list| list.len() * grid.models)
        };
        let mut values = Buffer::zeros(trainer.arrays().map(length).sum())?;
        let mut rest = &mut *values;
        trainer.for_each_run(columns.as_deref(), |run| {
            copy(run, rest.split_off_mut(..run.len()).unwrap_or_default())
        });
        Ok(Self {
            columns,
            values,
            registers: trainer.panels().map(|panel| (panel.registers, panel.standing)).collect(),
            dials: trainer.units.iter().map(|unit| unit.bank.pace.dial).collect(),
            tally: trainer.columns.tally,
            seen: (
                trainer.columns.seen.len(),
                trainer.starts_round(rows).then(|| trainer.columns.seen.clone()),
            ),
            clock: trainer.clock,
            round_end: trainer.round_end,
        })
    }

    /// Whether all that the batch could change is still finite.
    pub fn left_finite(&self, trainer: &mut Trainer) -> bool {
        let all_finite =
            |values: &[f64]| values.iter().fold(true, |finite, value| finite & value.is_finite());
        let mut finite = trainer.panels().all(|panel| all_finite(&panel.registers.intercept));
        trainer.for_each_run(self.columns.as_deref(), |run| finite &= all_finite(run));
        finite
    }

    pub fn restore(self, trainer: &mut Trainer) {
        let mut rest = &*self.values;
        trainer.for_each_run(self.columns.as_deref(), |run| {
            copy(rest.split_off(..run.len()).unwrap_or_default(), run)
        });
        trainer
            .panels_mut()
            .zip(self.registers)
            .for_each(|(panel, saved)| (panel.registers, panel.standing) = saved);
        trainer.units.iter_mut().zip(self.dials).for_each(|(unit, dial)| unit.bank.pace.dial = dial);
        (trainer.clock, trainer.round_end, trainer.columns.tally) = (self.clock, self.round_end, self.tally);
        match self.seen {
            (_, Some(seen)) => trainer.columns.seen = seen,
            (count, None) => trainer.columns.seen.truncate(count),
        }
        trainer.columns.list_centred();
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

impl Trainer {
    fn starts_round(&self, rows: usize) -> bool {
        self.clock + rows as u64 > self.round_end
    }

    /// The columns that `rows` steps on `x` can change, with repeats; `None` if that is about all of them.
    fn footprint(&self, x: &Matrix, rows: usize) -> Option<Vec<u32>> {
        let touches_all = |unit: &super::Unit| {
            unit.bank.panels.iter().any(|panel| unit.rule.may_touch_all(panel, self.clock, rows))
        };
        if x.stored() > x.columns() / LANES || self.columns.tally.dense || self.units.iter().any(touches_all)
        {
            return None;
        }
        let mut columns = x.stored_columns()?;
        columns.extend_from_slice(if self.starts_round(rows) {
            &self.columns.seen
        } else {
            self.columns.centres().columns
        });
        (columns.len() < x.columns() / 2).then_some(columns)
    }

    /// Every array that has values for each column, with its layout.
    pub fn arrays(&mut self) -> impl Iterator<Item = (&mut [f64], Grid)> {
        let plain = Grid { width: self.columns.width, layout: Layout::Single, first: 0, models: 1 };
        let of_banks = self.units.iter_mut().flat_map(move |super::Unit { bank, .. }| {
            let planes = bank.panels.iter_mut().flat_map(|panel| {
                let grid = panel.grid;
                panel.planes.iter_mut().map(move |plane| (plane, grid))
            });
            planes.chain(bank.pace.columns.iter_mut().map(move |array| (array, plain)))
        });
        let of_columns = self.columns.planes.iter_mut().map(move |array| (array, plain));
        of_banks
            .chain(of_columns)
            .filter(|(array, _)| !array.is_empty())
            .map(|(array, grid)| (&mut **array, grid))
    }

    /// Visits the values of `columns`, or of all columns, in runs that lie together.
    fn for_each_run(&mut self, columns: Option<&[u32]>, mut visit: impl FnMut(&mut [f64])) {
        for (array, grid) in self.arrays() {
            let Some(columns) = columns else {
                visit(array);
                continue;
            };
            let (runs, length) =
                if grid.layout == Layout::Interleaved { (1, grid.models) } else { (grid.models, 1) };
            for lane in 0..runs {
                columns
                    .iter()
                    .for_each(|&column| visit(&mut array[grid.cell(lane, column as usize)..][..length]));
            }
        }
    }
}
