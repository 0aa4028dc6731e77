//! The weights that predict, in the caller's coordinates.

use super::Scorer;
use crate::data::{Centres, Numbering};
use crate::error::{Error, Result, require_length};
use crate::kernel::{Buffer, Grid, LANES, Lanes, Shape, zeroed};

/// The weights and intercepts of one panel.
pub struct PanelWeights {
    pub grid: Grid,
    pub values: Buffer,
    pub intercepts: Lanes,
}

impl PanelWeights {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self { values: self.values.try_clone()?, ..*self })
    }

    #[inline(always)]
    pub fn get(&self, lane: usize, column: usize) -> f64 {
        self.values[self.grid.cell(lane, column)]
    }

    /// Writes a `function` of each weight that isn't zero to its place in `plane`.
    pub fn encode(&self, plane: &mut [f64], function: impl Fn(f64) -> f64) {
        let used = plane.iter_mut().zip(&*self.values).filter(|pair| *pair.1 != 0.0);
        used.for_each(|(cell, &weight)| *cell = function(weight));
    }

    /// The scores of the row `sign · centres`: how an intercept changes between raw and centred columns.
    pub fn scores_at(&self, centres: Centres, sign: f64) -> Lanes {
        let mut scores = self.intercepts;
        for (lane, score) in scores.iter_mut().enumerate().take(self.grid.models) {
            let term = |&column: &u32| centres.values[column as usize] * self.get(lane, column as usize);
            *score += sign * centres.columns.iter().map(term).sum::<f64>();
        }
        scores
    }
}

/// The weights and intercepts of linear models of the same columns.
pub struct Weights {
    pub shape: Shape,
    pub panels: Vec<PanelWeights>,
}

impl Weights {
    pub fn zeros(shape: Shape) -> Result<Self> {
        shape.check_memory(1)?;
        let panel = |grid: Grid| {
            Ok(PanelWeights { grid, values: Buffer::zeros(grid.cells())?, intercepts: [0.0; LANES] })
        };
        Ok(Self { shape, panels: shape.grids().map(panel).collect::<Result<_>>()? })
    }

    /// `coefficients` holds the weights of one model after another. Those that aren't zero must have places.
    pub fn from_rows(
        shape: Shape,
        numbering: &Numbering,
        coefficients: &[f64],
        intercepts: &[f64],
    ) -> Result<Self> {
        let width = numbering.width(shape.width);
        require_length("coef", coefficients.len(), shape.models.saturating_mul(width))?;
        require_length("intercept", intercepts.len(), shape.models)?;
        if let Some(value) = coefficients.iter().chain(intercepts).find(|value| !value.is_finite()) {
            return Err(Error::Data(format!("coef and intercept must be finite, but hold {value}")));
        }
        let mut model = Self::zeros(shape)?;
        for PanelWeights { grid, values, intercepts: own } in &mut model.panels {
            own[..grid.models].copy_from_slice(&intercepts[grid.first..][..grid.models]);
            for (place, column) in numbering.pairs(0..shape.width) {
                for lane in 0..grid.models {
                    values[grid.cell(lane, place)] = coefficients[(grid.first + lane) * width + column];
                }
            }
        }
        Ok(model)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            shape: self.shape,
            panels: self.panels.iter().map(PanelWeights::try_clone).collect::<Result<_>>()?,
        })
    }

    /// The inverse of [`Self::from_rows`].
    pub fn to_rows(&self, numbering: &Numbering) -> Result<Vec<f64>> {
        // A run of columns at a time, so that both sides stay in cache.
        const RUN: usize = 256;
        let (room, width) = (self.shape.width, numbering.width(self.shape.width));
        let mut coefficients = zeroed(self.shape.models.saturating_mul(width))?;
        for PanelWeights { grid, values, .. } in &self.panels {
            for start in (0..room).step_by(RUN) {
                for lane in 0..grid.models {
                    let row = &mut coefficients[(grid.first + lane) * width..];
                    let pairs = numbering.pairs(start..room.min(start + RUN));
                    pairs.for_each(|(place, column)| row[column] = values[grid.cell(lane, place)]);
                }
            }
        }
        Ok(coefficients)
    }

    /// The weights of a `numbering`'s places, in a `shape` that has every column.
    pub fn with_all_columns(&self, numbering: &Numbering, shape: Shape) -> Result<Self> {
        Self::from_rows(shape, &Numbering::default(), &self.to_rows(numbering)?, &self.intercepts())
    }

    /// Each model's panel, and its lane there.
    pub fn lanes(&self) -> impl Iterator<Item = (&PanelWeights, usize)> {
        self.panels.iter().flat_map(|panel| (0..panel.grid.models).map(move |lane| (panel, lane)))
    }

    fn position(&self, model: usize) -> usize {
        self.panels.partition_point(|panel| panel.grid.first <= model) - 1
    }

    /// The panel that has `model`.
    pub fn panel(&self, model: usize) -> &PanelWeights {
        &self.panels[self.position(model)]
    }

    /// Gives a model weights for some columns.
    pub fn set_weights(&mut self, model: usize, weights: impl Iterator<Item = (usize, f64)>) {
        let position = self.position(model);
        let PanelWeights { grid, values, .. } = &mut self.panels[position];
        weights.for_each(|(column, weight)| values[grid.cell(model - grid.first, column)] = weight);
    }

    pub fn set_intercept(&mut self, model: usize, intercept: f64) {
        let position = self.position(model);
        let PanelWeights { grid, intercepts, .. } = &mut self.panels[position];
        intercepts[model - grid.first] = intercept;
    }

    /// The most weights that any one model has.
    pub fn most_nonzero(&self) -> usize {
        let count = |(panel, lane): (&PanelWeights, usize)| {
            (0..self.shape.width).filter(|&column| panel.get(lane, column) != 0.0).count()
        };
        self.lanes().map(count).max().unwrap_or(0)
    }

    /// Whether any model has a weight for `column`.
    pub fn uses(&self, column: usize) -> bool {
        self.lanes().any(|(panel, lane)| panel.get(lane, column) != 0.0)
    }

    pub fn intercepts(&self) -> Vec<f64> {
        self.panels.iter().flat_map(|weights| &weights.intercepts[..weights.grid.models]).copied().collect()
    }

    pub fn scorer(&self) -> Scorer<'_> {
        Scorer::new(&self.panels)
    }
}
