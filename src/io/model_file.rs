//! The model file: a model, which is permanent, and beside it the state for resuming. docs/model-file.md
//! describes it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::archive::{Archive, Draft, Notes, contradiction, read_setup, unusable};
use super::version_1;
use crate::data::{Numbering, Outputs, Statistics};
use crate::error::{Error, Result};
use crate::fit::{Current, Memory, Record, Training};
use crate::kernel::{Grid, Layout, Shape, State, zeroed};
use crate::model::Link;
use crate::params::{CheckedParams, Setup, Solver};
use crate::problem::Scales;
use crate::solver::{self, Start};

const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Header {
    model: ModelHeader,
    training: TrainingHeader,
    python: Option<Value>,
}

/// With the tensors `coef`, `intercept` and `columns`, all that prediction needs.
#[derive(Serialize, Deserialize)]
struct ModelHeader {
    width: usize,
    outputs: Outputs,
    link: Link,
    classes: Option<Vec<Value>>,
    feature_names: Option<Vec<String>>,
    /// What turns raw input into rows. No model has one yet.
    encoder: Option<Value>,
}

#[derive(Serialize, Deserialize)]
struct TrainingHeader {
    params: CheckedParams,
    layout: Layout,
    /// The width of a model that has only the columns of the tensor `numbering`.
    room: Option<usize>,
    record: Record,
    memory: Memory,
    /// Whose fields the `state` tensors are: a solver's, or only the column statistics'.
    state: Option<String>,
}

const STATISTICS: &str = "statistics";

pub fn to_bytes(Training { setup, record, memory, current }: &Training, notes: &Notes) -> Result<Vec<u8>> {
    let (model, Shape { width, models, layout }) = (current.model(), setup.shape);
    let state = match current.solver() {
        Some(solver) => Some((solver.name(), solver as &dyn State)),
        None => current.statistics().map(|statistics| (STATISTICS, statistics as &dyn State)),
    };
    let Notes { classes, feature_names, python } = notes.clone();
    let (params, record, memory) = (setup.params.clone(), record.clone(), memory.clone());
    let header = Header {
        model: ModelHeader {
            width: setup.columns(),
            outputs: model.outputs,
            link: model.link,
            classes,
            feature_names,
            encoder: None,
        },
        training: TrainingHeader {
            params,
            layout,
            room: setup.numbering.columns().map(|_| width),
            record,
            memory,
            state: state.map(|(name, _)| name.to_owned()),
        },
        python,
    };
    let header = serde_json::to_string(&header).map_err(|_| {
        Error::conflict("saving", "a custom loss, penalty or schedule", "keep the coefficients instead")
    })?;

    let (mut draft, mut used) = (Draft::default(), zeroed(width)?);
    model.weights.panels.iter().for_each(|panel| mark_used(&mut used, panel.grid, &panel.values));
    let columns = match setup.numbering.columns() {
        Some(numbered) => write_numbered_columns(&mut draft, numbered, &used),
        None => write_columns(&mut draft, "columns", &used),
    };
    let mut coefficients = zeroed(models * columns.len())?;
    let weights = model
        .weights
        .lanes()
        .flat_map(|(panel, lane)| columns.iter().map(move |&column| panel.get(lane, column as usize)));
    coefficients.iter_mut().zip(weights).for_each(|(stored, weight)| *stored = weight);
    draft.floats("coef", vec![models, columns.len()], coefficients);
    draft.floats("intercept", vec![models], model.intercepts());

    if current.solver().is_none() {
        let Scales { columns, targets } = current.scales();
        let (columns, units): (Vec<u32>, Vec<f64>) = columns.into_iter().unzip();
        draft.integers("penalty_scale.columns", columns);
        draft.floats("penalty_scale", vec![units.len()], units);
        draft.floats("target_scale", vec![targets.len()], targets);
    }
    state.map_or(Ok(()), |(_, state)| write_state(&mut draft, state, width))?;
    draft.finish(VERSION, header)
}

fn mark_used(used: &mut [bool], grid: Grid, values: &[f64]) {
    for lane in 0..grid.models {
        used.iter_mut()
            .enumerate()
            .for_each(|(column, used)| *used |= values[grid.cell(lane, column)] != 0.0);
    }
}

/// The columns to store: those in use, listed as `name`, if they are under half; otherwise all.
fn write_columns(draft: &mut Draft, name: &str, used: &[bool]) -> Vec<u32> {
    let listed: Vec<u32> = (0..).zip(used).filter(|pair| *pair.1).map(|pair| pair.0).collect();
    if 2 * listed.len() >= used.len() {
        return (0..used.len() as u32).collect();
    }
    draft.integers(name, listed.clone());
    listed
}

/// Lists the columns of a numbering, and those of them that are `used` in rising order. Returns the places of these.
fn write_numbered_columns(draft: &mut Draft, numbered: &[u32], used: &[bool]) -> Vec<u32> {
    let mut pairs =
        Vec::from_iter(numbered.iter().copied().zip(0..).filter(|pair: &(u32, u32)| used[pair.1 as usize]));
    pairs.sort_unstable();
    let (columns, places) = pairs.into_iter().unzip();
    draft.integers("numbering", numbered.to_vec());
    draft.integers("columns", columns);
    places
}

/// Each field becomes one tensor, with the values of one panel after another.
fn write_state(draft: &mut Draft, state: &dyn State, width: usize) -> Result<()> {
    let (mut used, mut fields) = (zeroed(width)?, BTreeMap::<_, Vec<f64>>::new());
    state.read("", &mut |_, grid, values| {
        grid.into_iter().for_each(|grid| mark_used(&mut used, grid, values))
    });
    let columns = write_columns(draft, "state.columns", &used);
    state.read("", &mut |name, grid, values| match grid {
        Some(grid) => fields.entry(name).or_default().extend(cells(grid, &columns).map(|cell| values[cell])),
        None => fields.entry(name).or_default().extend_from_slice(values),
    });
    fields
        .into_iter()
        .for_each(|(name, values)| draft.floats(&format!("state.{name}"), vec![values.len()], values));
    Ok(())
}

fn cells(grid: Grid, columns: &[u32]) -> impl Iterator<Item = usize> {
    (0..grid.models).flat_map(move |lane| columns.iter().map(move |&column| grid.cell(lane, column as usize)))
}

pub fn from_bytes(bytes: &[u8]) -> Result<(Training, Notes)> {
    let archive = Archive::open(bytes, VERSION)?;
    let (training, notes) = if archive.version == 1 { version_1::read(&archive)? } else { read(&archive)? };
    let (width, outputs) = (training.setup.columns(), training.setup.outputs);
    let consistent = notes.feature_names.as_ref().is_none_or(|names| names.len() == width)
        && notes.classes.as_ref().is_none_or(|classes| outputs == Outputs::Classes(classes.len()))
        && training.record.steps.max(training.memory.totals.rows) < 1 << 62
        && (training.current.solver().is_none() || training.setup.params.solver == Solver::Sgd);
    if consistent { Ok((training, notes)) } else { Err(contradiction()) }
}

fn read(archive: &Archive) -> Result<(Training, Notes)> {
    let Header { model, training: TrainingHeader { params, layout, room, record, memory, state }, python } =
        archive.header()?;
    if model.encoder.is_some() {
        return Err(unusable("it has an encoder, which this release can't apply: upgrade schuss"));
    }
    let mut setup = read_setup(&params, model.width, model.outputs, layout)?;
    if let Some(room) = room {
        setup = read_numbering(archive, setup, room)?;
    }
    let (weights, width) = (archive.weights(&setup)?, setup.shape.width);
    let current = match state.as_deref() {
        None | Some(STATISTICS) => {
            let mut statistics = state.map(|_| Statistics::empty(width)).transpose()?;
            if let Some(statistics) = &mut statistics {
                read_state(archive, statistics, width)?;
                statistics.rebuild();
            }
            let (columns, units) =
                (archive.columns("penalty_scale.columns", width)?, archive.floats("penalty_scale")?);
            let scales = Scales {
                columns: columns.into_iter().zip(units).collect(),
                targets: archive.floats("target_scale")?,
            };
            if ![0, setup.shape.models].contains(&scales.targets.len()) {
                return Err(contradiction());
            }
            Current::resting(&setup, Arc::new(weights), statistics.map(Arc::new), scales)
        }
        Some(name) => {
            let mut solver = solver::online(&setup, Start::default())?;
            if solver.name() != name {
                return Err(contradiction());
            }
            read_state(archive, &mut *solver, width)?;
            solver.rebuild();
            Current::of_solver(&setup, solver)?
        }
    };
    Ok((
        Training { setup, record, memory, current },
        Notes { classes: model.classes, feature_names: model.feature_names, python },
    ))
}

fn read_numbering(archive: &Archive, setup: Setup, room: usize) -> Result<Setup> {
    let (columns, mut numbering) =
        (archive.columns("numbering", setup.columns())?, Numbering::empty(setup.columns()));
    numbering.admit(columns.iter().map(|&column| column as usize), usize::MAX);
    let is_possible = numbering.len() == columns.len()
        && (numbering.room()..=Numbering::GROWTH * numbering.room()).contains(&room)
        && setup.shape.layout != Layout::Stacked
        && !setup.has_scale_for_each_column();
    let setup = Setup { shape: Shape { width: room, ..setup.shape }, numbering, ..setup };
    if is_possible { Ok(setup) } else { Err(contradiction()) }
}

fn read_state(archive: &Archive, state: &mut dyn State, width: usize) -> Result<()> {
    let (columns, mut fields, mut result) =
        (archive.columns_or_all("state.columns", width)?, BTreeMap::new(), Ok(()));
    state.write("", &mut |name, grid, values| {
        let field = fields
            .entry(name)
            .or_insert_with(|| archive.floats(&format!("state.{name}")).map(Vec::into_iter));
        match field {
            Ok(stored) if stored.len() >= grid.map_or(values.len(), |grid| grid.models * columns.len()) => {
                match grid {
                    Some(grid) => cells(grid, &columns)
                        .zip(stored)
                        .filter(|pair| pair.1 != 0.0)
                        .for_each(|(cell, value)| values[cell] = value),
                    None => values.iter_mut().zip(stored).for_each(|(target, value)| *target = value),
                }
            }
            _ => result = Err(unusable(format!("its tensor state.{name} is too short"))),
        }
    });
    fields.into_values().try_for_each(|field| field.map(drop)).and(result)
}

/// Writes a model file. The path holds the old file or the whole new one, whatever happens meanwhile.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let target = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        // Created as any new file is, where a temporary file would be private to its owner.
        let mut file = tempfile::Builder::new()
            .make_in(target.parent().unwrap_or(&target), |path| std::fs::File::create_new(path))?;
        if let Ok(old) = std::fs::metadata(&target) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(target).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(Error::io(path))
}

pub fn load(path: &Path) -> Result<(Training, Notes)> {
    let file = std::fs::File::open(path).map_err(Error::io(path))?;
    // Mapped, so that a large foreign file is refused without being read.
    // SAFETY: the map is only read, and only during this call. `save` replaces a file by renaming, so it
    // never changes one that is open; as with any mapped input, no other program may truncate it meanwhile.
    from_bytes(&unsafe { memmap2::Mmap::map(&file) }.map_err(Error::io(path))?)
}
