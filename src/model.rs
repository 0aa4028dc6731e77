//! The weights that predict, in the caller's coordinates.

use crate::data::{BLOCK_ROWS, Block, Centres, Columns, Matrix, Rotation, Rows};
use crate::error::{Error, Result, require_length};
use crate::kernel::{Buffer, Grid, Kernel, LANES, Lanes, Real, Shape, TILE, reserve, with_kernel};

/// The weights and intercepts of one panel.
pub struct Weights {
    pub grid: Grid,
    pub values: Buffer,
    pub intercepts: Lanes,
}

impl Weights {
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { values: self.values.try_clone()?, ..*self })
    }

    /// Restates the weights on the axes of `rotation`, or `back` on the columns.
    pub fn turn(&mut self, rotation: &Rotation, back: bool) {
        (0..self.grid.models).for_each(|lane| {
            rotation.turn_weights(&mut self.values, |column| self.grid.cell(lane, column), back)
        });
    }

    /// The scores of the row `sign · centres`: how an intercept changes between raw and centred columns.
    pub fn scores_at(&self, centres: Centres, sign: f64) -> Lanes {
        let mut scores = self.intercepts;
        for (lane, score) in scores.iter_mut().enumerate().take(self.grid.models) {
            let term = |&column: &u32| {
                centres.values[column as usize] * self.values[self.grid.cell(lane, column as usize)]
            };
            *score += sign * centres.columns.iter().map(term).sum::<f64>();
        }
        scores
    }

    /// Moves what is left of a tied intercept into the weights, with the least change to the scores.
    pub fn absorb_intercepts(&mut self, columns: &Columns) {
        let centres = columns.centres();
        for lane in 0..self.grid.models {
            let cells = centres
                .columns
                .iter()
                .map(|&column| (column as usize, self.grid.cell(lane, column as usize)));
            // In units of the centre, and with a floor for constant columns.
            let room = |column: usize| {
                (columns.moment(column) / columns.mean_weight() / centres.values[column].powi(2))
                    .max(1e-20)
                    .recip()
            };
            let used: Vec<_> = cells.filter(|&(_, cell)| self.values[cell] != 0.0).collect();
            let share = std::mem::take(&mut self.intercepts[lane])
                / (1.0 + used.iter().map(|&(column, _)| room(column)).sum::<f64>());
            for (column, cell) in used {
                let moved = self.values[cell] + share * room(column) / centres.values[column];
                self.values[cell] = if moved * self.values[cell] > 0.0 { moved } else { 0.0 };
            }
        }
    }
}

/// Linear models of the same columns.
pub struct Model {
    pub shape: Shape,
    pub panels: Vec<Weights>,
}

impl Model {
    pub fn zeros(shape: Shape) -> Result<Self> {
        if shape.cells() > 1 << 24 {
            reserve(shape.cells())?;
        }
        let panel =
            |grid: Grid| Ok(Weights { grid, values: Buffer::zeros(grid.cells())?, intercepts: [0.0; LANES] });
        Ok(Self { shape, panels: shape.grids().map(panel).collect::<Result<_>>()? })
    }

    /// `coefficients` holds the weights of one model after another.
    pub fn from_rows(shape: Shape, coefficients: &[f64], intercepts: &[f64]) -> Result<Self> {
        require_length("coef", coefficients.len(), shape.models.saturating_mul(shape.width))?;
        require_length("intercept", intercepts.len(), shape.models)?;
        if let Some(value) = coefficients.iter().chain(intercepts).find(|value| !value.is_finite()) {
            return Err(Error::Data(format!("coef and intercept must be finite, but hold {value}")));
        }
        let mut model = Self::zeros(shape)?;
        for Weights { grid, values, intercepts: own } in &mut model.panels {
            own[..grid.models].copy_from_slice(&intercepts[grid.first..][..grid.models]);
            for column in 0..shape.width {
                for lane in 0..grid.models {
                    values[grid.cell(lane, column)] =
                        coefficients[(grid.first + lane) * shape.width + column];
                }
            }
        }
        Ok(model)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            shape: self.shape,
            panels: self.panels.iter().map(Weights::try_clone).collect::<Result<_>>()?,
        })
    }

    /// The inverse of [`Self::from_rows`].
    pub fn write_rows(&self, coefficients: &mut [f64]) {
        // A run of columns at a time, so that both sides stay in cache.
        const RUN: usize = 256;
        let width = self.shape.width;
        for Weights { grid, values, .. } in &self.panels {
            for start in (0..width).step_by(RUN) {
                for lane in 0..grid.models {
                    let row = &mut coefficients[(grid.first + lane) * width..][start..width.min(start + RUN)];
                    row.iter_mut()
                        .zip(start..)
                        .for_each(|(weight, column)| *weight = values[grid.cell(lane, column)]);
                }
            }
        }
    }

    pub fn intercepts(&self) -> Vec<f64> {
        self.panels.iter().flat_map(|weights| &weights.intercepts[..weights.grid.models]).copied().collect()
    }

    /// Calls `consume` with each block of `rows` and its scores, row after row.
    pub fn score(&self, x: &Matrix, rows: Rows, mut consume: impl FnMut(&Block, &mut [f64])) -> Result<()> {
        let mut scores = vec![0.0; rows.len().min(BLOCK_ROWS) * self.shape.models + LANES];
        x.for_each_block(rows, Centres::default(), self.shape.models > 1, |block| {
            consume(block, self.score_block(block, &mut scores));
            Ok(())
        })
    }

    /// `scores` needs room for one vector beyond the scores.
    pub fn score_block<'a>(&self, block: &Block, scores: &'a mut [f64]) -> &'a mut [f64] {
        with_kernel!(rows: self.shape.layout, block.is_sparse(), kernel => self.score_with(kernel, block, scores));
        &mut scores[..block.len() * self.shape.models]
    }

    #[inline(always)]
    fn score_with<K: Kernel>(&self, kernel: K, block: &Block, scores: &mut [f64]) {
        let mut first = 0;
        while first < block.len() {
            let length = if K::SPARSE || first + TILE > block.len() { 1 } else { TILE };
            for Weights { grid, values, intercepts } in &self.panels {
                let products = if length == TILE {
                    kernel.dot_tile(block.width(), grid.mask(), block.tile(first, block.values()), values)
                } else {
                    let row = block.row_as(K::SPARSE, first);
                    block.fetch_ahead(first);
                    kernel.prefetch(block.span_after(first), grid.mask(), values);
                    [kernel.dot(row.span, grid.mask(), row.values, values); TILE]
                };
                // Only the panel's own lanes change: the others belong to the next panel, or the next row.
                let own = kernel.splat(0.0).each_lane(|lane| lane as f64).lt(grid.models as f64);
                for (position, product) in (first..first + length).zip(products) {
                    let target = &mut scores[position * self.shape.models + grid.first..];
                    let score = product + kernel.load(intercepts);
                    if self.panels.len() > 1 { score.when(own, kernel.load(target)) } else { score }
                        .store(target);
                }
            }
            first += length;
        }
    }
}
