//! A store as the source of a fit.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::read_ahead;
use super::store::{Schema, Store};
use crate::data::{
    Chunk, Examples, Generator, Numbering, Order, Rows, Source, Visitor, below, seeded, shuffle,
};
use crate::error::Result;
use crate::kernel::Buffer;
use crate::params::Setup;

/// A chunk, within which rows are shuffled, has one block from each of this many stretches of the file. It is
/// thus a fair sample even of a file that is sorted.
const STRETCHES: usize = 512;

pub struct Stored<'a> {
    store: &'a Store,
    schema: Schema<'a>,
    numbering: Numbering,
    factors: Vec<f64>,
    rows: usize,
    /// The rows' dual variables, block after block, and how many each row has.
    duals: Option<(File, usize)>,
}

impl<'a> Stored<'a> {
    /// The rows whose class has a positive factor, restated for a `setup`.
    pub fn new(store: &'a Store, schema: Schema<'a>, setup: &Setup) -> Result<Self> {
        let (schema, factors) =
            (Schema { width: setup.shape.width, ..schema }, setup.params.weighing().fixed());
        let mut stored = Self {
            store,
            schema,
            numbering: setup.numbering.clone(),
            factors: factors.to_vec(),
            rows: store.rows,
            duals: None,
        };
        if factors.contains(&0.0) {
            let mut rows = 0;
            stored.pass(Order::AsGiven, &mut |chunk| {
                rows += chunk.rows.len();
                Ok(())
            })?;
            stored.rows = rows;
        }
        Ok(stored)
    }

    /// The blocks of each chunk, drawn from all over the file.
    fn mixed_chunks(&self, generator: &mut Generator) -> Vec<Vec<usize>> {
        let mut chunks = vec![Vec::new(); self.store.blocks().div_ceil(STRETCHES)];
        let mut blocks: Vec<usize> = (0..self.store.blocks()).collect();
        for stretch in blocks.chunks_mut(chunks.len()) {
            shuffle(generator, stretch);
            chunks.iter_mut().zip(stretch).for_each(|(chunk, &mut block)| chunk.push(block));
        }
        chunks
    }

    /// Visits each list of blocks as a chunk, with the rows that `arrange` makes of those of positive weight.
    fn visit(
        &self,
        chunks: &[Vec<usize>],
        mut arrange: impl FnMut(&mut Vec<u32>),
        visit: Visitor,
    ) -> Result<()> {
        let (store, failure) = (self.store, |error| self.store.failure(error));
        let (numbering, room) = (&self.numbering, self.schema.width);
        let tables = chunks.iter().map(|blocks| {
            let mut rows = store.read(blocks.iter().copied())?;
            numbering.replace_by_places(&mut rows.table.columns, room);
            Ok((blocks, rows))
        });
        read_ahead(tables, |(blocks, table)| {
            let mut duals =
                Buffer::zeros(self.duals.as_ref().map_or(0, |(_, count)| count * table.weights.len()))?;
            self.exchange(blocks, &mut duals, false).map_err(failure)?;
            self.schema.with_dataset(&table, |data| {
                let examples = Examples::new(data, &self.factors);
                let mut rows = examples.weighty_rows()?;
                arrange(&mut rows);
                visit(Chunk { examples, rows: Rows::Listed(&rows), duals: &mut duals })
            })?;
            self.exchange(blocks, &mut duals, true).map_err(failure)
        })
    }

    /// Reads the dual variables of some blocks into those of their chunk, or writes them `back`.
    fn exchange(&self, blocks: &[usize], duals: &mut [f64], back: bool) -> io::Result<()> {
        let Some((mut file, count)) = self.duals.as_ref().map(|(file, count)| (file, *count)) else {
            return Ok(());
        };
        let (mut stored, mut first, chunk_rows) = (Vec::<f64>::new(), 0, duals.len() / count);
        for rows in blocks.iter().map(|&block| self.store.rows_of(block)) {
            file.seek(SeekFrom::Start((rows.start * count * size_of::<f64>()) as u64))?;
            let runs = duals.chunks_exact_mut(chunk_rows).map(|run| &mut run[first..first + rows.len()]);
            stored.resize(rows.len() * count, 0.0);
            if back {
                stored
                    .chunks_exact_mut(rows.len())
                    .zip(runs)
                    .for_each(|(stored, run)| stored.copy_from_slice(run));
                file.write_all(bytemuck::cast_slice(&stored))?;
            } else {
                file.read_exact(bytemuck::cast_slice_mut(&mut stored))?;
                stored
                    .chunks_exact(rows.len())
                    .zip(runs)
                    .for_each(|(stored, run)| run.copy_from_slice(stored));
            }
            first += rows.len();
        }
        Ok(())
    }
}

impl Source for Stored<'_> {
    fn rows(&self) -> usize {
        self.rows
    }

    fn pass(&mut self, order: Order, visit: Visitor) -> Result<()> {
        match order {
            Order::AsGiven => {
                let blocks: Vec<usize> = (0..self.store.blocks()).collect();
                self.visit(
                    &blocks.chunks(STRETCHES).map(<[usize]>::to_vec).collect::<Vec<_>>(),
                    |_| {},
                    visit,
                )
            }
            Order::Shuffled(generator) | Order::InRuns(generator, _) => {
                self.visit(&self.mixed_chunks(generator), |rows| shuffle(generator, rows), visit)
            }
            Order::Drawn(generator) => {
                let chunks = self.mixed_chunks(generator);
                self.visit(
                    &chunks,
                    |rows| *rows = rows.iter().map(|_| rows[below(generator, rows.len())]).collect(),
                    visit,
                )
            }
        }
    }

    fn sample(&mut self, most: usize, visit: Visitor) -> Result<()> {
        let thin = |rows: &mut Vec<u32>| {
            *rows = rows.iter().copied().step_by(rows.len().div_ceil(most).max(1)).collect()
        };
        // A chunk can be all rows of no weight.
        let mut found = false;
        for blocks in self.mixed_chunks(&mut seeded(0)) {
            self.visit(&[blocks], thin, &mut |chunk| {
                found = !chunk.rows.is_empty();
                if found { visit(chunk) } else { Ok(()) }
            })?;
            if found {
                break;
            }
        }
        Ok(())
    }

    fn weigh(&mut self, factors: &[f64]) {
        self.factors = factors.to_vec();
    }

    fn keep_duals(&mut self, count: usize) -> Result<()> {
        let create = || {
            let file = tempfile::tempfile_in(&self.store.directory)?;
            file.set_len((self.store.rows * count * size_of::<f64>()) as u64).map(|()| (file, count))
        };
        self.duals = (count > 0).then(create).transpose().map_err(|error| self.store.failure(error))?;
        Ok(())
    }
}
