//! What every version of the model file has in common: safetensors, with a version, a header and a checksum.

use std::collections::BTreeMap;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::data::Outputs;
use crate::error::{Error, Result};
use crate::kernel::{Layout, Shape, zeroed};
use crate::model::Weights;
use crate::params::{Params, Setup};

const FORMAT: &str = "schuss";

const _: () = assert!(cfg!(target_endian = "little"), "safetensors are little-endian");

/// What a file holds besides the learner.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    /// The label of each class, in order.
    pub classes: Option<Vec<Value>>,
    /// The name of each column.
    pub feature_names: Option<Vec<String>>,
    /// What only the Python package needs.
    pub python: Option<Value>,
}

pub fn unusable(problem: impl ToString) -> Error {
    Error::ModelFile(problem.to_string())
}

pub fn contradiction() -> Error {
    unusable("its header contradicts itself")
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

/// The tensors of a file that is being written.
#[derive(Default)]
pub struct Draft {
    floats: Vec<(String, Vec<usize>, Vec<f64>)>,
    integers: Vec<(String, Vec<u32>)>,
}

impl Draft {
    pub fn floats(&mut self, name: &str, shape: Vec<usize>, values: Vec<f64>) {
        self.floats.push((name.to_owned(), shape, values));
    }

    pub fn integers(&mut self, name: &str, values: Vec<u32>) {
        self.integers.push((name.to_owned(), values));
    }

    pub fn finish(self, version: u32, header: String) -> Result<Vec<u8>> {
        let floats = self
            .floats
            .iter()
            .map(|(name, shape, values)| (name, Dtype::F64, shape.clone(), bytemuck::cast_slice(values)));
        let integers = self
            .integers
            .iter()
            .map(|(name, values)| (name, Dtype::U32, vec![values.len()], bytemuck::cast_slice(values)));
        let views = floats.chain(integers).map(|(name, dtype, shape, bytes)| {
            Ok((name.clone(), TensorView::new(dtype, shape, bytes).map_err(unusable)?))
        });
        let mut tensors = views.collect::<Result<Vec<_>>>()?;
        let crc32 = checksum(&header, &mut tensors);
        let metadata = [
            ("format", FORMAT.to_owned()),
            ("version", version.to_string()),
            ("header", header),
            ("crc32", crc32),
        ];
        let metadata = metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let mut bytes = safetensors::serialize(tensors, Some(metadata)).map_err(unusable)?;

        // The library writes the metadata in a random order, and the same model must give the same bytes.
        let (length, rest) = bytes.split_at_mut(size_of::<u64>());
        let index = &mut rest[..bytemuck::pod_read_unaligned::<u64>(length) as usize];
        let sorted: BTreeMap<String, BTreeMap<String, Value>> =
            serde_json::from_slice(index).map_err(unusable)?;
        serde_json::to_writer(index, &sorted).map_err(unusable)?;
        Ok(bytes)
    }
}

/// A file whose checksum holds.
pub struct Archive<'a> {
    pub version: u32,
    header: String,
    tensors: SafeTensors<'a>,
}

impl<'a> Archive<'a> {
    pub fn open(bytes: &'a [u8], newest: u32) -> Result<Self> {
        let damaged = |error| unusable(format!("it is truncated, or not a safetensors file ({error})"));
        let tensors = SafeTensors::deserialize(bytes).map_err(damaged)?;
        let metadata =
            SafeTensors::read_metadata(bytes).map_err(damaged)?.1.metadata().clone().unwrap_or_default();
        let entry = |key: &str| metadata.get(key).map_or("", String::as_str);
        if entry("format") != FORMAT {
            return Err(unusable("it is a safetensors file from another program"));
        }
        let Some(version) = entry("version").parse().ok().filter(|version| (1..=newest).contains(version))
        else {
            let version = entry("version");
            return Err(unusable(format!(
                "it has format version {version}, newer than this release's {newest}: upgrade schuss"
            )));
        };
        if entry("crc32") != checksum(entry("header"), &mut tensors.tensors()) {
            return Err(unusable("its checksum doesn't match, so it was altered or damaged"));
        }
        Ok(Self { version, header: entry("header").to_owned(), tensors })
    }

    pub fn header<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.header)
            .map_err(|error| unusable(format!("its header is malformed ({error})")))
    }

    fn numbers<T: bytemuck::Pod>(&self, name: &str, dtype: Dtype) -> Result<Vec<T>> {
        let tensor = self.tensors.tensor(name).ok().filter(|tensor| tensor.dtype() == dtype);
        let bytes = tensor.ok_or_else(|| unusable(format!("it lacks the {dtype} tensor {name}")))?.data();
        let mut numbers = zeroed(bytes.len() / size_of::<T>())?;
        bytemuck::cast_slice_mut(&mut numbers).copy_from_slice(bytes);
        Ok(numbers)
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        let values: Vec<f64> = self.numbers(name, Dtype::F64)?;
        if values.iter().any(|value| value.is_nan()) {
            Err(unusable(format!("its tensor {name} holds NaN")))
        } else {
            Ok(values)
        }
    }

    /// A list of columns below `width`.
    pub fn columns(&self, name: &str, width: usize) -> Result<Vec<u32>> {
        let columns: Vec<u32> = self.numbers(name, Dtype::U32)?;
        if columns.iter().all(|&column| (column as usize) < width) {
            Ok(columns)
        } else {
            Err(contradiction())
        }
    }

    /// Such a list, or all columns if there is none and the file is large enough to have a number for each.
    pub fn columns_or_all(&self, name: &str, width: usize) -> Result<Vec<u32>> {
        match self.tensors.tensor(name) {
            Ok(_) => self.columns(name, width),
            Err(_) if self.tensors.iter().any(|(_, tensor)| tensor.data().len() >= width) => {
                Ok((0..width as u32).collect())
            }
            Err(_) => Err(contradiction()),
        }
    }

    pub fn weights(&self, setup @ &Setup { shape, .. }: &Setup) -> Result<Weights> {
        let mut columns = self.columns_or_all("columns", setup.columns())?;
        setup.numbering.replace_by_places(&mut columns, shape.width);
        let (coefficients, intercepts) = (self.floats("coef")?, self.floats("intercept")?);
        let fits = intercepts.len() == shape.models && coefficients.len() == shape.models * columns.len();
        if !fits || !coefficients.iter().chain(&intercepts).all(|value| value.is_finite()) {
            return Err(contradiction());
        }
        let mut weights = Weights::zeros(shape)?;
        for (model, &intercept) in intercepts.iter().enumerate() {
            let stored = columns.iter().zip(&coefficients[model * columns.len()..]);
            weights.set_weights(model, stored.map(|(&column, &weight)| (column as usize, weight)));
            weights.set_intercept(model, intercept);
        }
        Ok(weights)
    }
}

pub fn read_setup(params: &Params, width: usize, outputs: Outputs, layout: Layout) -> Result<Setup> {
    let setup = Setup::new(params, width, outputs, false).map_err(unusable)?;
    if width > u32::MAX as usize || (layout == Layout::Single) != (setup.shape.layout == Layout::Single) {
        return Err(contradiction());
    }
    Ok(Setup { shape: Shape { layout, ..setup.shape }, ..setup })
}
