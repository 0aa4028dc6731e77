//! Reads version 1 of the model file, which release 0.1.0 wrote.
//!
//! The textbook, AdaGrad and FTRL solvers get their state back under its present names. The default schedule
//! goes on from the weights and the column statistics.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::archive::{Archive, Notes, contradiction, read_setup, unusable};
use crate::data::{Outputs, Statistics};
use crate::error::Result;
use crate::fit::{Current, Epoch, Memory, Record, Training};
use crate::kernel::{Grid, Shape, State};
use crate::params::{Params, Schedule, Setup};
use crate::problem::Scales;
use crate::solver::{self, Online, Start};

#[derive(Deserialize)]
struct Header {
    setup: OldSetup,
    memo: Memo,
    notes: Notes,
    tally: Option<Tally>,
    clock: u64,
    round_end: u64,
    /// None if there was no solver.
    dials: Vec<Dial>,
}

#[derive(Deserialize)]
struct OldSetup {
    params: Map<String, Value>,
    schedule: Schedule,
    outputs: Outputs,
    shape: Shape,
}

#[derive(Deserialize)]
struct Memo {
    steps: u64,
    epochs: usize,
    history: Vec<Epoch>,
    #[serde(flatten)]
    memory: Memory,
}

#[derive(Deserialize)]
struct Tally {
    rows: f64,
    entries: f64,
    weight: f64,
    squared_weight: f64,
    dense: bool,
}

#[derive(Deserialize)]
struct Dial {
    horizon: f64,
}

pub fn read(archive: &Archive) -> Result<(Training, Notes)> {
    let header: Header = archive.header()?;
    let OldSetup { params, schedule, outputs, shape } = &header.setup;
    let mut all = serde_json::to_value(Params::classifier()).map_err(unusable)?;
    params.iter().for_each(|(name, value)| all[name] = value.clone());
    let mut params: Params = serde_json::from_value(all).map_err(unusable)?;
    if params.check().map_err(unusable)?.schedule() != *schedule {
        // On a handful of rows, `auto` used to mean `optimal`.
        params.learning_rate = *schedule;
    }
    let setup = read_setup(&params, shape.width, *outputs, shape.layout)?;
    let weights = Arc::new(archive.weights(&setup)?);
    let current = if header.dials.is_empty() || setup.params.is_scale_free() {
        let statistics =
            header.tally.as_ref().map(|tally| read_statistics(archive, tally, shape.width)).transpose()?;
        Current::resting(&setup, weights, statistics.map(Arc::new), Scales::default())
    } else {
        Current::of_solver(&setup, read_solver(archive, &header, &setup)?)?
    };
    let Memo { steps, epochs, history, memory } = header.memo;
    Ok((
        Training { setup, record: Record { steps, epochs, history, ..Record::default() }, memory, current },
        header.notes,
    ))
}

/// Writes each field of `state` from the values that `find` has for its name and for how often that has come before.
fn fill(state: &mut dyn State, find: impl Fn(&str, usize) -> Result<Vec<f64>>) -> Result<()> {
    let (mut counts, mut result) = (HashMap::new(), Ok(()));
    state.write("", &mut |name, _, values| match find(
        name,
        *counts.entry(name).and_modify(|count| *count += 1).or_insert(0),
    ) {
        Ok(stored) if stored.len() == values.len() => values.copy_from_slice(&stored),
        other => result = other.and(Err(contradiction())),
    });
    result
}

fn read_statistics(archive: &Archive, tally: &Tally, width: usize) -> Result<Statistics> {
    // It counted the sparse rows that stored a column, and nothing of dense ones.
    let presence = |count: f64| match count {
        _ if tally.dense => tally.weight,
        0.0 => 0.0,
        _ => f64::max(count * tally.weight / tally.rows.max(1.0), f64::MIN_POSITIVE),
    };
    let mut statistics = Statistics::empty(width)?;
    fill(&mut statistics, |name, _| match name {
        "centres" => archive.floats("columns.0"),
        "sums" => archive.floats("columns.1"),
        "sums_of_squares" => archive.floats("columns.2"),
        "presence" => Ok(archive.floats("columns.3")?.into_iter().map(presence).collect()),
        "rows" => Ok(vec![tally.rows]),
        "entries" => Ok(vec![tally.entries]),
        "dense_rows" => Ok(vec![if tally.dense { tally.rows } else { 0.0 }]),
        "total_weight" => Ok(vec![tally.weight]),
        "squared_weight" => Ok(vec![tally.squared_weight]),
        _ => Err(contradiction()),
    })?;
    statistics.rebuild();
    Ok(statistics)
}

fn read_solver(archive: &Archive, header: &Header, setup: &Setup) -> Result<Box<dyn Online>> {
    let grids: Vec<Grid> = setup.shape.grids().collect();
    let of_panel = |grid: Grid, name: &str| archive.floats(&format!("panel.{}.{name}", grid.first));
    let of_model = |model: usize, name: &str| {
        let grid = grids[grids.partition_point(|grid| grid.first <= model) - 1];
        Ok(of_panel(grid, name)?.into_iter().skip(model - grid.first).take(1).collect())
    };
    let mut solver = solver::online(setup, Start::default())?;
    fill(&mut *solver, |name, count| match name {
        "clock" => Ok(vec![header.clock as f64]),
        "window_end" => Ok(vec![header.round_end as f64 * f64::from(header.round_end < u64::MAX)]),
        "window_rows" => Ok(vec![header.dials[0].horizon]),
        "best" => of_model(count, "best"),
        "bad_epochs" => of_model(count, "strikes"),
        "v" | "weights" | "minus_z" => of_panel(grids[count], "0"),
        "lag" | "squares" | "root_n" => of_panel(grids[count], "1"),
        "received" | "paid" => of_panel(grids[count], "2"),
        "slowdown" => of_panel(grids[count], "rate"),
        "due" => of_panel(grids[count], "penalty_sum"),
        "intercept_squares" => of_panel(grids[count], "intercept_memory"),
        "losses" => of_panel(grids[count], "loss"),
        same => of_panel(grids[count], same),
    })?;
    Ok(solver)
}
