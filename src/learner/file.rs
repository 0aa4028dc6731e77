//! The model file: safetensors, with a versioned header. docs/model-file.md describes it.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::{Learner, Memo, Setup};
use crate::bank::Dial;
use crate::data::{Columns, Tally};
use crate::error::{Error, Result};
use crate::kernel::{Buffer, Layout, Shape};
use crate::model::Model;
use crate::train::Trainer;

const FORMAT: &str = "schuss";
const VERSION: u32 = 1;

const _: () = assert!(cfg!(target_endian = "little"), "safetensors are little-endian");

/// What a file holds besides the learner.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    /// The label of each class, in order.
    pub classes: Option<Vec<serde_json::Value>>,
    /// The name of each column.
    pub feature_names: Option<Vec<String>>,
    /// What only the Python package needs.
    pub python: Option<serde_json::Value>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    setup: Setup,
    memo: Memo,
    notes: Notes,
    /// Present if there are column statistics.
    tally: Option<Tally>,
    clock: u64,
    round_end: u64,
    /// One for each bank; none if training resumes from the weights alone.
    dials: Vec<Dial>,
}

fn unusable(problem: impl ToString) -> Error {
    Error::ModelFile(problem.to_string())
}

/// Names the arrays of a trainer. Takes `iter` and `&`, or `iter_mut` and `&mut`.
macro_rules! state_arrays {
    ($trainer:expr, $iter:ident, $($borrow:tt)+) => {{
        let mut arrays: Vec<(String, $($borrow)+ [f64])> = Vec::new();
        let mut planes = Vec::new();
        for (number, unit) in $trainer.units.$iter().enumerate() {
            planes.push((format!("bank.{number}.pace"), $($borrow)+ unit.bank.pace.columns[..]));
            for panel in unit.bank.panels.$iter() {
                let name = format!("panel.{}", panel.grid.first);
                arrays.extend(panel.registers.$iter().map(|(field, lanes)| (format!("{name}.{field}"), $($borrow)+ lanes[..])));
                arrays.push((format!("{name}.best"), $($borrow)+ panel.standing.best));
                arrays.push((format!("{name}.strikes"), $($borrow)+ panel.standing.strikes));
                planes.push((name, $($borrow)+ panel.planes[..]));
            }
        }
        planes.push(("columns".to_owned(), $($borrow)+ $trainer.columns.planes[..]));
        for (name, planes) in planes {
            let used = planes.$iter().enumerate().filter(|(_, plane)| !plane.is_empty());
            arrays.extend(used.map(|(number, plane)| (format!("{name}.{number}"), $($borrow)+ **plane)));
        }
        arrays
    }};
}

/// The CRC-32 of the header, then of each tensor's name and bytes in the order of the names.
fn checksum(header: &str, tensors: &mut [(String, TensorView)]) -> String {
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(header.as_bytes());
    for (name, tensor) in tensors {
        hasher.update(name.as_bytes());
        hasher.update(tensor.data());
    }
    format!("{:08x}", hasher.finalize())
}

impl Learner {
    /// The bytes of a model file.
    pub fn to_bytes(&self, notes: &Notes) -> Result<Vec<u8>> {
        let Self { setup, memo, trainer, .. } = self;
        let header = Header {
            setup: setup.clone(),
            memo: memo.clone(),
            notes: notes.clone(),
            tally: trainer.columns.is_kept().then_some(trainer.columns.tally),
            clock: trainer.clock,
            round_end: trainer.round_end,
            dials: trainer.units.iter().map(|unit| unit.bank.pace.dial).collect(),
        };
        let header = serde_json::to_string(&header).map_err(|_| {
            Error::conflict("saving", "a custom loss or penalty", "keep the coefficients instead")
        })?;

        let (coefficients, intercepts) = (self.coefficients()?, self.intercepts());
        let mut tensors = Vec::new();
        let mut add = |name: &str, dtype, shape, bytes| {
            TensorView::new(dtype, shape, bytes)
                .map(|view| tensors.push((name.to_owned(), view)))
                .map_err(unusable)
        };
        add(
            "coef",
            Dtype::F64,
            coefficients.shape().to_vec(),
            bytemuck::cast_slice(coefficients.as_slice().unwrap_or_default()),
        )?;
        add("intercept", Dtype::F64, vec![intercepts.len()], bytemuck::cast_slice(&intercepts))?;
        add(
            "columns.seen",
            Dtype::U32,
            vec![trainer.columns.seen.len()],
            bytemuck::cast_slice(&trainer.columns.seen),
        )?;
        for (name, values) in state_arrays!(trainer, iter, &) {
            add(&name, Dtype::F64, vec![values.len()], bytemuck::cast_slice(values))?;
        }
        let crc32 = checksum(&header, &mut tensors);
        let metadata = [
            ("format", FORMAT.to_owned()),
            ("version", VERSION.to_string()),
            ("header", header),
            ("crc32", crc32),
        ];
        safetensors::serialize(
            tensors,
            Some(metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()),
        )
        .map_err(unusable)
    }

    /// The inverse of [`Self::to_bytes`]. Nothing is allocated for a size that the bytes don't back.
    pub fn from_bytes(bytes: &[u8]) -> Result<(Self, Notes)> {
        let damaged = |error| unusable(format!("it is truncated, or not a safetensors file ({error})"));
        let file = SafeTensors::deserialize(bytes).map_err(damaged)?;
        let metadata =
            SafeTensors::read_metadata(bytes).map_err(damaged)?.1.metadata().clone().unwrap_or_default();
        let Header { setup, memo, notes, tally, clock, round_end, dials } = read_header(&metadata, &file)?;

        let Shape { width, models, layout } = setup.shape;
        let expected = Setup::new(&setup.params, width, setup.outputs, false).map_err(unusable)?;
        let consistent = width > 0
            && models == expected.shape.models
            && (layout == Layout::Single) == (expected.shape.layout == Layout::Single)
            && (setup.schedule == expected.schedule
                || setup.schedule == crate::Schedule::Optimal && setup.params.alpha > 0.0)
            && (tally.is_some() || dials.is_empty() || !setup.is_scale_free())
            && (tally.is_none() || setup.is_scale_free())
            && (dials.is_empty() || setup.params.solver == crate::Solver::Sgd)
            && [clock, memo.steps, memo.totals.rows, tally.map_or(0, |t| t.rows.max(t.entries))]
                .iter()
                .all(|&count| count < 1 << 62)
            && notes.feature_names.as_ref().is_none_or(|names| names.len() == width)
            && notes
                .classes
                .as_ref()
                .is_none_or(|classes| setup.outputs == crate::Outputs::Classes(classes.len()))
            && file.tensor("coef").is_ok_and(|coef| coef.shape() == [models, width]);
        if !consistent {
            return Err(unusable("its header contradicts itself"));
        }
        let (mut coefficients, mut intercepts) = (Buffer::zeros(models * width)?, vec![0.0; models]);
        read_floats(&file, "coef", &mut coefficients)?;
        read_floats(&file, "intercept", &mut intercepts)?;
        let model = Model::from_rows(setup.shape, &coefficients, &intercepts).map_err(unusable)?;

        let mut columns = Columns::new(width, tally.is_some(), false)?;
        columns.tally = tally.unwrap_or_default();
        columns.seen = bytemuck::pod_collect_to_vec(tensor_bytes(&file, "columns.seen", Dtype::U32)?);
        let mut trainer =
            if dials.is_empty() { Trainer::new(columns) } else { setup.new_trainer(columns)? };
        if dials.len() != trainer.units.len()
            || trainer.columns.seen.iter().any(|&column| column as usize >= width)
        {
            return Err(unusable("its training state doesn't fit its header"));
        }
        for (name, values) in state_arrays!(trainer, iter_mut, &mut) {
            read_floats(&file, &name, values)?;
        }
        trainer.units.iter_mut().zip(dials).for_each(|(unit, dial)| unit.bank.pace.dial = dial);
        (trainer.clock, trainer.round_end) = (clock, round_end);
        trainer.columns.list_centred();
        Ok((Self { trainer, ..Self::resting(model, setup, memo) }, notes))
    }

    /// Writes a model file. The path holds the old file or the whole new one, whatever happens meanwhile.
    pub fn save(&self, path: impl AsRef<Path>, notes: &Notes) -> Result<()> {
        let (path, bytes) = (path.as_ref(), self.to_bytes(notes)?);
        let write = || {
            let target = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            // Created as any new file is, where a temporary file would be private to its owner.
            let mut file = tempfile::Builder::new()
                .make_in(target.parent().unwrap_or(&target), |path| std::fs::File::create_new(path))?;
            if let Ok(old) = std::fs::metadata(&target) {
                file.as_file().set_permissions(old.permissions())?;
            }
            file.write_all(&bytes)?;
            file.as_file().sync_all()?;
            file.persist(target).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(Error::io(path))
    }

    /// Reads a model file, written by this crate or by the Python package.
    pub fn load(path: impl AsRef<Path>) -> Result<(Self, Notes)> {
        let path = path.as_ref();
        let file = std::fs::File::open(path).map_err(Error::io(path))?;
        // Mapped, so that a large foreign file is refused without being read.
        // SAFETY: the map is only read, and only during this call. `save` replaces a file by renaming, so it
        // never changes one that is open; as with any mapped input, no other program may truncate it meanwhile.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.map_err(Error::io(path))?;
        Self::from_bytes(&bytes)
    }
}

fn read_header(metadata: &HashMap<String, String>, file: &SafeTensors) -> Result<Header> {
    let entry = |key: &str| metadata.get(key).map_or("", String::as_str);
    if entry("format") != FORMAT {
        return Err(unusable("it is a safetensors file from another program"));
    }
    if entry("version") != VERSION.to_string() {
        let version = entry("version");
        return Err(unusable(format!(
            "it has format version {version}, newer than this release's {VERSION}: upgrade schuss"
        )));
    }
    if entry("crc32") != checksum(entry("header"), &mut file.tensors()) {
        return Err(unusable("its checksum doesn't match, so it was altered or damaged"));
    }
    serde_json::from_str(entry("header"))
        .map_err(|error| unusable(format!("its header is malformed ({error})")))
}

fn tensor_bytes<'a>(file: &SafeTensors<'a>, name: &str, dtype: Dtype) -> Result<&'a [u8]> {
    let tensor = file.tensor(name).ok().filter(|tensor| tensor.dtype() == dtype);
    tensor.map(|tensor| tensor.data()).ok_or_else(|| unusable(format!("it lacks the {dtype} tensor {name}")))
}

fn read_floats(file: &SafeTensors, name: &str, target: &mut [f64]) -> Result<()> {
    let bytes = tensor_bytes(file, name, Dtype::F64)?;
    if bytes.len() != size_of_val(target) {
        return Err(unusable(format!("its tensor {name} has the wrong size")));
    }
    bytemuck::cast_slice_mut(target).copy_from_slice(bytes);
    if target.iter().any(|value| value.is_nan()) {
        return Err(unusable(format!("its tensor {name} holds NaN")));
    }
    Ok(())
}
