//! Rows in a temporary file, as small blocks that can be read back in any order.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::Pod;

use super::{Lists, Table};
use crate::data::{Dataset, Matrix, Numbering, Outputs, Targets};
use crate::error::{Error, Result};

const BLOCK_BYTES: usize = 1 << 14;

/// A table with a weight for each row. The rows of a dense one list no columns.
#[derive(Default)]
pub struct Weighted {
    pub table: Table,
    pub weights: Vec<f64>,
}

pub struct Store {
    /// It has no name, so the system removes it however the process ends.
    file: BufWriter<File>,
    pub directory: PathBuf,
    /// Where each block starts, and where the last one ends.
    offsets: Vec<u64>,
    /// The number of rows before each block, and after the last.
    first_rows: Vec<usize>,
    /// The block that is being filled.
    pub open: Weighted,
    pub rows: usize,
}

impl Store {
    pub fn new(directory: &Path) -> Result<Self> {
        let file = BufWriter::with_capacity(
            1 << 18,
            tempfile::tempfile_in(directory).map_err(Error::io(directory))?,
        );
        Ok(Self {
            file,
            directory: directory.to_owned(),
            offsets: vec![0],
            first_rows: vec![0],
            open: Weighted::default(),
            rows: 0,
        })
    }

    pub fn failure(&self, source: io::Error) -> Error {
        Error::Cache { directory: self.directory.clone(), source }
    }

    /// Ends the row whose values and labels have been pushed onto `open`.
    pub fn close_row(&mut self, weight: f64) -> Result<()> {
        self.open.table.values.close();
        self.open.table.labels.close();
        self.open.weights.push(weight);
        self.rows += 1;
        if self.open.table.bytes() < BLOCK_BYTES {
            Ok(())
        } else {
            self.write_block().map_err(|error| self.failure(error))
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.write_block().and_then(|()| self.file.flush()).map_err(|error| self.failure(error))
    }

    /// A block is six arrays, each after its length in bytes.
    fn write_block(&mut self) -> io::Result<()> {
        let Weighted { table, weights } = &mut self.open;
        if weights.is_empty() {
            return Ok(());
        }
        let arrays: [&[u8]; 6] = [
            bytemuck::cast_slice(&table.values.offsets[1..]),
            bytemuck::cast_slice(&table.values.items),
            bytemuck::cast_slice(&table.labels.offsets[1..]),
            bytemuck::cast_slice(&table.labels.items),
            bytemuck::cast_slice(weights),
            bytemuck::cast_slice(&table.columns),
        ];
        let mut end = self.offsets[self.offsets.len() - 1];
        for array in arrays {
            self.file.write_all(&(array.len() as u64).to_ne_bytes())?;
            self.file.write_all(array)?;
            end += 8 + array.len() as u64;
        }
        self.offsets.push(end);
        self.first_rows.push(self.rows);
        table.clear();
        weights.clear();
        Ok(())
    }

    pub fn blocks(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn rows_of(&self, block: usize) -> Range<usize> {
        self.first_rows[block]..self.first_rows[block + 1]
    }

    pub fn bytes(&self) -> u64 {
        self.offsets[self.blocks()]
    }

    /// About how many sparse values it has.
    pub fn values(&self) -> usize {
        self.bytes() as usize / (size_of::<f64>() + size_of::<u32>())
    }

    /// As [`Numbering::admit`], for the columns of those.
    pub fn admit_columns(&self, numbering: &mut Numbering, most: usize) -> Result<()> {
        for block in 0..self.blocks() {
            if numbering.len() <= most {
                let columns = self.read(block..block + 1)?.table.columns;
                numbering.admit(columns.into_iter().map(|column| column as usize), most);
            }
        }
        Ok(())
    }

    pub fn read(&self, blocks: impl Iterator<Item = usize> + Clone) -> Result<Weighted> {
        let (mut chunk, mut words, mut file) = (Weighted::default(), Vec::<u64>::new(), self.file.get_ref());
        let length = |block: usize| (self.offsets[block + 1] - self.offsets[block]) as usize;
        chunk.table.values.items.reserve(blocks.clone().map(length).sum::<usize>() / 8);
        for block in blocks {
            words.resize(length(block).div_ceil(8), 0);
            let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..length(block)];
            file.seek(SeekFrom::Start(self.offsets[block]))
                .and_then(|_| file.read_exact(bytes))
                .map_err(|error| self.failure(error))?;
            let mut rest = &*bytes;
            append_lists(&mut chunk.table.values, &mut rest);
            append_lists(&mut chunk.table.labels, &mut rest);
            chunk.weights.extend_from_slice(next_array(&mut rest));
            chunk.table.columns.extend_from_slice(next_array(&mut rest));
        }
        Ok(chunk)
    }
}

fn next_array<'a, T: Pod>(bytes: &mut &'a [u8]) -> &'a [T] {
    let length: u64 = bytemuck::pod_read_unaligned(bytes.split_off(..8).unwrap_or_default());
    bytemuck::cast_slice(bytes.split_off(..length as usize).unwrap_or_default())
}

fn append_lists(lists: &mut Lists<f64>, bytes: &mut &[u8]) {
    let before = lists.items.len() as u64;
    lists.offsets.extend(next_array::<u64>(bytes).iter().map(|end| before + end));
    lists.items.extend_from_slice(next_array(bytes));
}

/// How the rows of a store are read as a dataset.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    pub width: usize,
    pub sparse: bool,
    pub outputs: Outputs,
    /// The labels in rising order, each with its class.
    pub classes: &'a [(f64, u32)],
}

impl Schema<'_> {
    pub fn with_dataset<T>(
        &self,
        Weighted { table, weights }: &Weighted,
        work: impl FnOnce(&Dataset) -> Result<T>,
    ) -> Result<T> {
        let x = if self.sparse {
            table.matrix(self.width)?
        } else {
            Matrix::dense(table.rows(), self.width, &table.values.items)?
        };
        let labels = &table.labels.items;
        let numbers: Vec<u32> = match self.outputs {
            Outputs::Classes(_) => labels
                .iter()
                .map(|label| self.classes[self.classes.partition_point(|class| class.0 < *label)].1)
                .collect(),
            Outputs::Labels(_) => labels.iter().map(|&label| label as u32).collect(),
            _ => Vec::new(),
        };
        let ones = vec![1u8; numbers.len()];
        let targets = match self.outputs {
            Outputs::Novelty => Targets::None,
            Outputs::Classes(count) => Targets::Classes { labels: &numbers, count },
            Outputs::Labels(count) => {
                Targets::Labels(Matrix::csr(count, &table.labels.offsets, &numbers, &ones)?)
            }
            Outputs::Values(outputs) => Targets::Values { values: labels, outputs },
        };
        work(&Dataset::new(x, targets, weights.iter().any(|&weight| weight != 1.0).then_some(weights))?)
    }
}
