//! Rows in a temporary file, as small blocks that can be read back in any order.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bytemuck::Pod;

use super::{Lists, Table, read_ahead};
use crate::data::{Dataset, Examples, Matrix, Outputs, Rows, Targets};
use crate::error::{Error, Result};
use crate::train::{Order, Source, Visitor, seeded, shuffle};

const BLOCK_BYTES: usize = 1 << 14;
/// A chunk, within which rows are shuffled, has one block from each of this many stretches of the file. It is
/// thus a fair sample even of a file that is sorted.
const STRETCHES: usize = 512;

/// A table with a weight for each row. The rows of a dense one list no columns.
#[derive(Default)]
pub struct Chunk {
    pub table: Table,
    pub weights: Vec<f64>,
}

pub struct Store {
    /// It has no name, so the system removes it however the process ends.
    file: BufWriter<File>,
    directory: PathBuf,
    /// Where each block starts, and where the last one ends.
    offsets: Vec<u64>,
    /// The block that is being filled.
    pub open: Chunk,
    pub rows: usize,
}

impl Store {
    pub fn new(directory: &Path) -> Result<Self> {
        let file = BufWriter::with_capacity(
            1 << 18,
            tempfile::tempfile_in(directory).map_err(Error::io(directory))?,
        );
        Ok(Self { file, directory: directory.to_owned(), offsets: vec![0], open: Chunk::default(), rows: 0 })
    }

    fn failure(&self, source: io::Error) -> Error {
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
        let Chunk { table, weights } = &mut self.open;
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
        table.clear();
        weights.clear();
        Ok(())
    }

    pub fn blocks(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn bytes(&self) -> u64 {
        self.offsets[self.blocks()]
    }

    pub fn read(&self, blocks: impl Iterator<Item = usize> + Clone) -> Result<Chunk> {
        let (mut chunk, mut words, mut file) = (Chunk::default(), Vec::<u64>::new(), self.file.get_ref());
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
        Chunk { table, weights }: &Chunk,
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

/// A store as the source of a fit.
pub struct Stored<'a> {
    pub store: &'a Store,
    pub schema: Schema<'a>,
    pub factors: &'a [f64],
}

impl Stored<'_> {
    /// The blocks of each chunk, drawn from all over the file.
    fn mixed_chunks(&self, generator: &mut crate::train::Generator) -> Vec<Vec<usize>> {
        let mut chunks = vec![Vec::new(); self.store.blocks().div_ceil(STRETCHES)];
        let mut blocks: Vec<usize> = (0..self.store.blocks()).collect();
        for stretch in blocks.chunks_mut(chunks.len()) {
            shuffle(generator, stretch);
            chunks.iter_mut().zip(stretch).for_each(|(chunk, &mut block)| chunk.push(block));
        }
        chunks
    }

    fn visit(&self, chunk: &Chunk, rows: Rows, visit: Visitor) -> Result<()> {
        self.schema.with_dataset(chunk, |data| visit(Examples::new(data, self.factors), rows))
    }
}

impl Source for Stored<'_> {
    fn rows(&self) -> usize {
        self.store.rows
    }

    fn numbered_rows(&self) -> Option<usize> {
        None
    }

    fn pass(&mut self, order: Order, visit: Visitor) -> Result<()> {
        let store = self.store;
        let (Order::Shuffled(generator) | Order::Drawn(generator)) = order else {
            let chunks = (0..store.blocks())
                .step_by(STRETCHES)
                .map(|first| store.read(first..store.blocks().min(first + STRETCHES)));
            return read_ahead(chunks, |chunk| {
                self.visit(&chunk, Rows::Between(0, chunk.table.rows()), visit)
            });
        };
        read_ahead(
            self.mixed_chunks(generator).into_iter().map(|blocks| store.read(blocks.into_iter())),
            |chunk| {
                let mut rows: Vec<u32> = (0..chunk.table.rows() as u32).collect();
                shuffle(generator, &mut rows);
                self.visit(&chunk, Rows::Listed(&rows), visit)
            },
        )
    }

    fn sample(&mut self, most: usize, visit: Visitor) -> Result<()> {
        let chunk = self.store.read(self.mixed_chunks(&mut seeded(0))[0].iter().copied())?;
        let rows: Vec<u32> =
            (0..chunk.table.rows() as u32).step_by(chunk.table.rows().div_ceil(most)).collect();
        self.visit(&chunk, Rows::Listed(&rows), visit)
    }
}
