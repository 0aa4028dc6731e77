//! Borrows NumPy arrays and SciPy CSR matrices as they are. Python converts whatever can't be borrowed.

use std::ops::Range;

use numpy::{Element, PyArrayDyn, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;

use crate::data::{Indices, Values};
use crate::{Dataset, Matrix, Outputs, Targets};

/// A C-contiguous, aligned array of `T` in native byte order.
pub struct Flat<'py, T: Element>(PyReadonlyArrayDyn<'py, T>);

impl<'py, T: Element> Flat<'py, T> {
    pub fn borrow(object: &Bound<'py, PyAny>, dimensions: usize) -> Option<Self> {
        let array = object
            .cast::<PyArrayDyn<T>>()
            .ok()
            .filter(|array| array.ndim() == dimensions && array.is_c_contiguous())?;
        array.try_readonly().ok().filter(|array| array.as_slice().is_ok()).map(Self)
    }

    pub fn require(object: &Bound<'py, PyAny>, dimensions: usize) -> PyResult<Self> {
        Self::borrow(object, dimensions).ok_or_else(unreadable)
    }

    pub fn values(&self) -> &[T] {
        self.0.as_slice().unwrap_or_default()
    }
}

fn unreadable() -> PyErr {
    PyTypeError::new_err("an array has a type or a layout that cannot be read in place")
}

enum Numbers<'py> {
    F64(Flat<'py, f64>),
    F32(Flat<'py, f32>),
    U8(Flat<'py, u8>),
}

impl<'py> Numbers<'py> {
    fn borrow(object: &Bound<'py, PyAny>, dimensions: usize) -> Option<Self> {
        (Flat::borrow(object, dimensions).map(Self::F64))
            .or_else(|| Flat::borrow(object, dimensions).map(Self::F32))
            .or_else(|| Flat::borrow(object, dimensions).map(Self::U8))
    }

    fn values(&self) -> Values<'_> {
        match self {
            Self::F64(array) => Values::F64(array.values().into()),
            Self::F32(array) => Values::F32(array.values().into()),
            Self::U8(array) => Values::U8(array.values().into()),
        }
    }
}

enum Integers<'py> {
    I32(Flat<'py, i32>),
    I64(Flat<'py, i64>),
}

impl<'py> Integers<'py> {
    fn borrow(object: &Bound<'py, PyAny>) -> Option<Self> {
        Flat::borrow(object, 1).map(Self::I32).or_else(|| Flat::borrow(object, 1).map(Self::I64))
    }

    fn indices(&self) -> Indices<'_> {
        match self {
            Self::I32(array) => Indices::new(array.values()),
            Self::I64(array) => Indices::new(array.values()),
        }
    }
}

/// A borrowed X.
pub struct Features<'py> {
    pub shape: (usize, usize),
    numbers: Numbers<'py>,
    /// `indptr` and `indices`.
    pattern: Option<[Integers<'py>; 2]>,
}

/// A matrix whose structure hasn't been checked yet, which can be done without the GIL.
pub struct Unchecked<'a> {
    shape: (usize, usize),
    values: Values<'a>,
    pattern: Option<[Indices<'a>; 2]>,
    /// What `indptr` starts with.
    base: usize,
}

impl<'py> Features<'py> {
    pub fn borrow(x: &Bound<'py, PyAny>) -> Option<Self> {
        // Subclasses, such as masked arrays, may mean something else by their memory.
        if let Ok(array) = x.cast_exact::<PyUntypedArray>() {
            let numbers = Numbers::borrow(x, 2)?;
            return Some(Self { shape: (array.shape()[0], array.shape()[1]), numbers, pattern: None });
        }
        let py = x.py();
        if !x.get_type().name().ok()?.to_str().ok()?.starts_with("csr_") {
            return None;
        }
        let integers = |name| Integers::borrow(&x.getattr(name).ok()?);
        Some(Self {
            shape: x.getattr(intern!(py, "shape")).ok()?.extract().ok()?,
            numbers: Numbers::borrow(&x.getattr(intern!(py, "data")).ok()?, 1)?,
            pattern: Some([integers(intern!(py, "indptr"))?, integers(intern!(py, "indices"))?]),
        })
    }

    pub fn require(x: &Bound<'py, PyAny>) -> PyResult<Self> {
        Self::borrow(x).ok_or_else(unreadable)
    }

    pub fn is_single(&self) -> bool {
        matches!(self.numbers, Numbers::F32(_))
    }

    pub fn unchecked(&self) -> Unchecked<'_> {
        let pattern = self.pattern.as_ref().map(|arrays| arrays.each_ref().map(Integers::indices));
        Unchecked { shape: self.shape, values: self.numbers.values(), pattern, base: 0 }
    }
}

impl<'a> Unchecked<'a> {
    pub fn stored(&self) -> usize {
        self.values.len()
    }

    /// Some of its rows; `None` if its arrays don't reach as far as they should.
    pub fn piece(&self, Range { start, end }: Range<usize>) -> Option<Unchecked<'_>> {
        let shape @ (_, columns) = (end - start, self.shape.1);
        let Some([indptr, indices]) = self.pattern else {
            return Some(Unchecked {
                shape,
                values: self.values.part(start * columns..end * columns)?,
                pattern: None,
                base: 0,
            });
        };
        let is_whole =
            indptr.len() == self.shape.0 + 1 && indptr.get(0) == 0 && indices.len() == self.values.len();
        let entries = is_whole.then(|| indptr.get(start)..indptr.get(end))?;
        let pattern = Some([indptr.part(start..end + 1)?, indices.part(entries.clone())?]);
        Some(Unchecked { shape, base: entries.start, values: self.values.part(entries)?, pattern })
    }

    pub fn check(self) -> crate::Result<Matrix<'a>> {
        let (rows, columns) = self.shape;
        let Some([indptr, indices]) = self.pattern else {
            return Matrix::new(rows, columns, self.values, None);
        };
        let matrix = Matrix::compressed(columns, indptr, indices, self.values, self.base)?;
        if matrix.rows() != rows {
            return Err(crate::Error::Structure(format!(
                "indptr has {} entries for {rows} rows",
                matrix.rows() + 1
            )));
        }
        Ok(matrix)
    }
}

/// Whether `x` can be read in place, and has rows and `columns` columns (any, if that is 0).
#[pyfunction]
pub fn is_readable(x: &Bound<PyAny>, columns: usize) -> bool {
    Features::borrow(x).is_some_and(|Features { shape, .. }| {
        shape.0 > 0 && shape.1 > 0 && (columns == 0 || shape.1 == columns)
    })
}

/// The kind and number of the targets, as Python states them: `("classes", 3)`.
pub fn outputs(kind: &str, count: usize) -> Outputs {
    match kind {
        "classes" => Outputs::Classes(count),
        "labels" => Outputs::Labels(count),
        "values" => Outputs::Values(count),
        _ => Outputs::Novelty,
    }
}

/// The inverse of [`outputs`].
pub fn kind(outputs: Outputs) -> (&'static str, usize) {
    match outputs {
        Outputs::Novelty => ("novelty", 1),
        Outputs::Classes(count) => ("classes", count),
        Outputs::Labels(count) => ("labels", count),
        Outputs::Values(count) => ("values", count),
    }
}

enum Answers<'py> {
    None,
    Classes(Flat<'py, u32>, usize),
    Labels(Features<'py>),
    Values(Flat<'py, f64>, usize),
}

/// A borrowed `(X, y, sample_weight)`.
pub struct Data<'py> {
    x: Features<'py>,
    y: Answers<'py>,
    weights: Option<Flat<'py, f64>>,
}

/// The arrays of a [`Data`].
pub type Triple<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>);

impl<'py> Data<'py> {
    pub fn borrow(triple: &Triple<'py>, outputs: Outputs) -> PyResult<Self> {
        Self::of_features(Features::require(&triple.0)?, triple, outputs)
    }

    /// With its X borrowed already.
    pub fn of_features(x: Features<'py>, (_, y, weights): &Triple<'py>, outputs: Outputs) -> PyResult<Self> {
        let y = match outputs {
            Outputs::Novelty => Answers::None,
            Outputs::Classes(count) => Answers::Classes(Flat::require(y, 1)?, count),
            Outputs::Labels(_) => Answers::Labels(Features::require(y)?),
            Outputs::Values(count) => {
                Answers::Values(Flat::require(y, if count == 1 { 1 } else { 2 })?, count)
            }
        };
        Ok(Self { x, y, weights: weights.as_ref().map(|w| Flat::require(w, 1)).transpose()? })
    }

    pub fn stored(&self) -> usize {
        self.x.unchecked().stored() + self.x.shape.0
    }

    /// A function that checks the data, to be called with the GIL released.
    pub fn checker<'a>(&'a self) -> impl FnOnce() -> crate::Result<Dataset<'a>> + Send + 'a {
        let (x, weights) = (self.x.unchecked(), self.weights.as_ref().map(Flat::values));
        let (targets, labels) = match &self.y {
            Answers::None => (Targets::None, None),
            Answers::Classes(labels, count) => {
                (Targets::Classes { labels: labels.values(), count: *count }, None)
            }
            Answers::Values(values, outputs) => {
                (Targets::Values { values: values.values(), outputs: *outputs }, None)
            }
            Answers::Labels(labels) => (Targets::None, Some(labels.unchecked())),
        };
        move || {
            Dataset::new(
                x.check()?,
                labels.map(Unchecked::check).transpose()?.map_or(targets, Targets::Labels),
                weights,
            )
        }
    }
}
