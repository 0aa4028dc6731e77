//! Multiplies rows by the weights of some panels.

use std::ops::Range;

use super::PanelWeights;
use crate::data::{BLOCK_ROWS, Batch, Block, Centres, Examples, Matrix, Pass, Rows};
use crate::error::Result;
use crate::kernel::{Kernel, LANES, Real, TILE, with_kernel};

pub struct Scorer<'a> {
    panels: &'a [PanelWeights],
    pub models: Range<usize>,
}

impl<'w> Scorer<'w> {
    pub fn new(panels: &'w [PanelWeights]) -> Self {
        let (first, last) = (panels[0].grid, panels[panels.len() - 1].grid);
        Self { panels, models: first.first..last.first + last.models }
    }

    pub fn work_per_row(&self, x: &Matrix) -> usize {
        self.panels.iter().map(|panel| x.work_for(panel.grid)).sum()
    }

    /// Calls `consume` with the scores of each block of `rows`, row after row.
    pub fn score(&self, x: &Matrix, mut rows: Rows, mut consume: impl FnMut(&mut [f64])) -> Result<()> {
        let (mut block, mut scores) = (Block::default(), self.room_for_scores(rows));
        while !rows.is_empty() {
            consume(self.score_first(x, rows, &mut block, &mut scores)?);
            rows = rows.skip(block.len());
        }
        Ok(())
    }

    /// The same as a pass, with the rows' numbers, targets and weights.
    pub fn score_examples(
        &self,
        (examples, rows): (Examples, Rows),
        pass: &mut Pass,
        mut consume: impl FnMut(&Batch, &mut [f64]) -> Result<()>,
    ) -> Result<()> {
        let (x, mut batch, mut scores) = (&examples.data.x, Batch::default(), self.room_for_scores(rows));
        pass.in_slices(rows.len(), self.work_per_row(x), |start, length, _| {
            let mut rest = rows.skip(start).take(length);
            while !rest.is_empty() {
                let scores = self.score_first(x, rest, &mut batch.block, &mut scores)?;
                batch.describe(examples, rest);
                consume(&batch, scores)?;
                rest = rest.skip(batch.block.len());
            }
            Ok(())
        })
    }

    /// Whole vectors are written, so there is one to spare.
    fn room_for_scores(&self, rows: Rows) -> Vec<f64> {
        vec![0.0; rows.len().min(BLOCK_ROWS) * self.models.len() + LANES]
    }

    /// Selects the first few of `rows` in `block`, and scores them.
    fn score_first<'a, 'b>(
        &self,
        x: &'b Matrix,
        rows: Rows,
        block: &mut Block<'b>,
        scores: &'a mut [f64],
    ) -> Result<&'a mut [f64]> {
        if self.models.len() == 1 {
            let PanelWeights { values, intercepts, .. } = &self.panels[0];
            x.multiply(rows, values, block, scores)?;
            scores[..block.len()].iter_mut().for_each(|score| *score += intercepts[0]);
        } else {
            block.wants_tiles = true;
            x.stage(rows, BLOCK_ROWS, Centres::default(), block)?;
            with_kernel!(rows: self.panels[0].grid.layout, block.is_sparse(), kernel => self.score_with(kernel, block, scores));
        }
        Ok(&mut scores[..block.len() * self.models.len()])
    }

    #[inline(always)]
    fn score_with<K: Kernel>(&self, kernel: K, block: &Block, scores: &mut [f64]) {
        let mut first = 0;
        while first < block.len() {
            let length = if K::SPARSE || first + TILE > block.len() { 1 } else { TILE };
            for PanelWeights { grid, values, intercepts } in self.panels {
                let products = if length == TILE {
                    kernel.dot_tile(block.width(), grid.mask(), block.tile(first, block.values()), values)
                } else {
                    block.fetch_ahead(first);
                    [block.dot(kernel, first, grid.mask(), values); TILE]
                };
                // Only the panel's own lanes change: the others belong to the next panel, or the next row.
                let own = kernel.splat(0.0).each_lane(|lane| lane as f64).lt(grid.models as f64);
                for (position, product) in (first..first + length).zip(products) {
                    let target = &mut scores[position * self.models.len() + grid.first - self.models.start..];
                    let score = product + kernel.load(intercepts);
                    if self.panels.len() > 1 { score.when(own, kernel.load(target)) } else { score }
                        .store(target);
                }
            }
            first += length;
        }
    }
}
