//! Turns labels into numbers in one pass, without the sort that `numpy.unique` needs.

use std::hash::Hash;

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use rustc_hash::FxHashMap;

use super::arrays::Flat;

/// Numbers the distinct rows of a matrix of bytes as they first appear. Returns each row's number, and the
/// first row with each number.
#[pyfunction]
pub fn factorize<'py>(
    bytes: &Bound<'py, PyAny>,
    size: usize,
) -> PyResult<(Bound<'py, PyArray1<u32>>, Vec<usize>)> {
    let array = Flat::<u8>::require(bytes, 1)?;
    let (codes, firsts) = match (array.values(), size) {
        (bytes, 8) => number(bytes.as_chunks().0.iter().map(|&item| u64::from_ne_bytes(item))),
        (bytes, 4) => number(bytes.as_chunks().0.iter().map(|&item| u32::from_ne_bytes(item))),
        (bytes, 1) => number(bytes.iter().copied()),
        (bytes, _) => number(bytes.chunks_exact(size.max(1))),
    };
    Ok((codes.into_pyarray(bytes.py()), firsts))
}

fn number<T: Hash + Eq>(items: impl Iterator<Item = T>) -> (Vec<u32>, Vec<usize>) {
    let (mut codes, mut firsts) = (FxHashMap::default(), Vec::new());
    let code = |(row, item)| {
        *codes.entry(item).or_insert_with(|| {
            firsts.push(row);
            firsts.len() as u32 - 1
        })
    };
    (items.enumerate().map(code).collect(), firsts)
}

/// The number that `codes` has for each label; `None` if it lacks one.
#[pyfunction]
pub fn look_up<'py>(
    labels: &Bound<'py, PyList>,
    codes: &Bound<'py, PyDict>,
) -> Option<Bound<'py, PyArray1<u32>>> {
    let found: Option<Vec<u32>> =
        labels.iter().map(|label| codes.get_item(label).ok()??.extract().ok()).collect();
    found.map(|found| PyArray1::from_slice(labels.py(), &found))
}
