//! A model that has only the columns in use makes room for more as they come.

use std::sync::Arc;

use super::{Current, Training};
use crate::data::{Numbering, Statistics};
use crate::error::Result;
use crate::kernel::{Grid, Shape, State};
use crate::model::Weights;
use crate::params::Setup;
use crate::solver::{self, Start};

/// A copy in the same state that has room for all the places of its numbering, if `old` hasn't.
pub fn widened(old: &Training) -> Result<Option<Training>> {
    let Training { setup, record, memory, current } = old;
    let (old_width, needed) = (setup.shape.width, setup.numbering.room());
    if setup.numbering.columns().is_none() || needed <= old_width {
        return Ok(None);
    }
    let setup = Setup {
        shape: Shape {
            width: needed.max(Numbering::GROWTH * old_width).min(setup.columns() + 1),
            ..setup.shape
        },
        ..setup.clone()
    };
    let current = match current.solver() {
        Some(old) => {
            let mut solver = solver::online(&setup, Start::default())?;
            copy(old, old_width, &mut *solver);
            solver.rebuild();
            Current::of_solver(&setup, solver)?
        }
        None => {
            let mut weights = Weights::zeros(setup.shape)?;
            for (new, old) in weights.panels.iter_mut().zip(&current.model().weights.panels) {
                new.values[..old.values.len()].copy_from_slice(&old.values);
                new.intercepts = old.intercepts;
            }
            let widen = |old: &Statistics| {
                let mut statistics = Statistics::empty(setup.shape.width)?;
                copy(old, old_width, &mut statistics);
                statistics.rebuild();
                Result::Ok(Arc::new(statistics))
            };
            let statistics = current.statistics().map(widen).transpose()?;
            Current::resting(&setup, Arc::new(weights), statistics, current.scales())
        }
    };
    Ok(Some(Training { setup, record: record.clone(), memory: memory.clone(), current }))
}

/// Models of sparse rows keep a column's values together, so each old plane is the start of the new one.
fn copy(old: &dyn State, old_width: usize, new: &mut dyn State) {
    let numbers = old.flatten();
    let mut rest = &numbers[..];
    new.write("", &mut |_, grid, values| {
        let length = grid.map_or(values.len(), |grid| Grid { width: old_width, ..grid }.cells());
        values[..length].copy_from_slice(rest.split_off(..length).unwrap_or_default());
    });
}
