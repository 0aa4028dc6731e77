//! A staged block of rows, with the target and the weight that each model sees.

use super::{BLOCK_ROWS, Block, ByRow, Centres, Dataset, Rows, Slab, Targets};
use crate::error::Result;
use crate::kernel::{LANES, Real, prefetch};

/// A dataset as training weighs it.
#[derive(Clone, Copy)]
pub struct Examples<'a> {
    pub data: &'a Dataset<'a>,
    /// A factor on the weights for each class, or one for all rows. Empty means 1.
    pub factors: &'a [f64],
}

impl<'a> Examples<'a> {
    pub fn new(data: &'a Dataset<'a>, factors: &'a [f64]) -> Self {
        Self { data, factors }
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.data.weight(row) * if self.factors.is_empty() { 1.0 } else { self.factors[self.data.class(row)] }
    }

    /// Writes those of a block's worth of `rows`; zero beyond the last.
    #[inline(always)]
    pub fn write_weights(&self, rows: Rows, weights: &mut ByRow) {
        let (used, unused) = weights.split_at_mut(rows.len().min(BLOCK_ROWS));
        if self.is_weighted() {
            used.iter_mut().zip(rows.iter()).for_each(|(weight, row)| *weight = self.weight(row));
        } else {
            used.fill(1.0);
        }
        unused.fill(0.0);
    }

    pub fn is_weighted(&self) -> bool {
        self.data.weights.is_some() || !self.factors.is_empty()
    }

    /// The rows of positive weight. The others are as good as absent, but a NaN in one is still an error.
    pub fn weighty_rows(&self) -> Result<Vec<u32>> {
        let all = 0..self.data.x.rows() as u32;
        if !self.is_weighted() {
            return Ok(all.collect());
        }
        let (weighty, absent): (Vec<u32>, Vec<u32>) = all.partition(|&row| self.weight(row as usize) > 0.0);
        self.data.x.for_each_block(Rows::Listed(&absent), |_| Ok(()))?;
        Ok(weighty)
    }
}

#[derive(Default)]
pub struct Batch<'a> {
    pub block: Block<'a>,
    /// Each row's targets: one that all models share, or one for each model.
    targets: Vec<f64>,
    targets_per_row: usize,
    /// Whether the one target is a class, which is +1 for that class's model and −1 for the others.
    classes: bool,
    /// Zero beyond the last row.
    pub weights: ByRow,
    /// The rows of the next batch, for those who want to prefetch.
    upcoming: ([u32; BLOCK_ROWS], usize),
}

impl<'a> Batch<'a> {
    /// Stages the first `count` of `rows`, a few at a time, and calls `visit` on each batch.
    #[inline(always)]
    pub fn each(
        &mut self,
        examples: Examples<'a>,
        rows: Rows,
        count: usize,
        centres: Centres,
        mut visit: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < count {
            self.stage(examples, rows.skip(done), count - done, centres)?;
            visit(self)?;
            done += self.block.len();
        }
        Ok(())
    }

    /// Goes through dense `rows` in the same way, with their values in a slab.
    pub fn each_slab(
        &mut self,
        examples: Examples,
        mut rows: Rows,
        centres: Centres,
        mut visit: impl FnMut(&Self, &Slab),
    ) -> Result<()> {
        let mut slab = Slab::default();
        while !rows.is_empty() {
            examples.data.x.stage_slab(rows, centres, &mut self.block, &mut slab)?;
            self.describe(examples, rows);
            visit(self, &slab);
            rows = rows.skip(self.block.len());
        }
        Ok(())
    }

    /// Stages the first few of `rows`, but at most `limit`.
    pub fn stage(
        &mut self,
        examples: Examples<'a>,
        rows: Rows,
        limit: usize,
        centres: Centres,
    ) -> Result<()> {
        examples.data.x.stage(rows, limit, centres, &mut self.block)?;
        self.describe(examples, rows);
        Ok(())
    }

    /// Looks up the targets and weights of the block, which has the first few of `rows`.
    pub fn describe(&mut self, examples: Examples, rows: Rows) {
        let (data, count) = (examples.data, self.block.len());
        self.upcoming.1 = 0;
        if let upcoming @ Rows::Listed(_) = rows.skip(count) {
            self.upcoming = (upcoming.first(), upcoming.len().min(count));
        }
        self.stage_targets(&data.targets);

        examples.write_weights(rows.take(count), &mut self.weights);
        data.weights
            .inspect(|weights| self.upcoming().iter().for_each(|&row| prefetch(weights, row as usize)));
    }

    #[inline(always)]
    pub fn upcoming(&self) -> &[u32] {
        &self.upcoming.0[..self.upcoming.1]
    }

    fn stage_targets(&mut self, targets: &Targets) {
        let rows = self.block.ids().iter().map(|&row| row as usize);
        let upcoming = self.upcoming.0[..self.upcoming.1].iter().map(|&row| row as usize);
        self.targets.clear();
        (self.targets_per_row, self.classes) = (1, false);
        match *targets {
            Targets::None => self.targets.resize(rows.len(), 0.0),
            Targets::Classes { labels, count } => {
                self.classes = count > 2;
                let (factor, shift) = if self.classes { (1.0, 0.0) } else { (2.0, -1.0) };
                upcoming.for_each(|row| prefetch(labels, row));
                self.targets.extend(rows.map(|row| f64::from(labels[row]) * factor + shift));
            }
            Targets::Values { values, outputs: 1 } => {
                upcoming.for_each(|row| prefetch(values, row));
                self.targets.extend(rows.map(|row| values[row]));
            }
            Targets::Values { values, outputs } => {
                self.targets_per_row = outputs;
                upcoming.for_each(|row| prefetch(values, row * outputs));
                rows.for_each(|row| self.targets.extend_from_slice(&values[row * outputs..][..outputs]));
            }
            Targets::Labels(ref labels) => {
                self.targets_per_row = labels.columns();
                self.targets.resize(rows.len() * labels.columns() + LANES, -1.0);
                for (targets, row) in self.targets.chunks_exact_mut(labels.columns()).zip(rows) {
                    labels
                        .entries(row)
                        .filter(|entry| entry.1 != 0.0)
                        .for_each(|(label, _)| targets[label] = 1.0);
                }
            }
        }
    }

    /// The target of one model for a row.
    #[inline(always)]
    pub fn target(&self, position: usize, model: usize) -> f64 {
        match self.targets_per_row {
            1 if self.classes => {
                if self.targets[position] == model as f64 {
                    1.0
                } else {
                    -1.0
                }
            }
            1 => self.targets[position],
            count => self.targets[position * count + model],
        }
    }

    /// A row's targets for the models from `first` on, whose numbers are `models`.
    #[inline(always)]
    pub fn targets<R: Real>(&self, position: usize, first: usize, models: R) -> R {
        if R::LANES == 1 || self.targets_per_row > 1 {
            models.load(&self.targets[position * self.targets_per_row + first..])
        } else {
            models.splat(-1.0).when(models.differs(self.targets[position]), 1.0)
        }
    }

    /// One model's targets. Beyond the last row, the first is repeated.
    #[inline(always)]
    pub fn model_targets(&self, model: usize) -> ByRow {
        if self.targets_per_row == 1
            && !self.classes
            && let Some(all) = self.targets.first_chunk()
        {
            return *all;
        }
        let mut targets = [self.target(0, model); BLOCK_ROWS];
        (0..self.block.len()).for_each(|position| targets[position] = self.target(position, model));
        targets
    }
}
