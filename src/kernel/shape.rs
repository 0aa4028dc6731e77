//! How models are split into panels, and where a weight lies in its panel.

use serde::{Deserialize, Serialize};

use super::buffer::reserve;
use super::{LANES, padded};
use crate::error::Result;

/// Stacked weights waste no lanes and skip the models that don't change, but each model costs a sum across
/// lanes. They are faster from this many columns for each model of a panel.
const COLUMNS_PER_STACKED_MODEL: usize = 20;

const WIDEST_TILED_MODEL: usize = 96;

/// The order of the weights in a panel. Every layout reads dense and sparse rows; this is about speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// One model.
    Single,
    /// Model after model, each padded to whole vectors.
    Stacked,
    /// Column after column, each padded to one vector.
    Interleaved,
}

/// The dimensions of a set of models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub width: usize,
    pub models: usize,
    pub layout: Layout,
}

impl Shape {
    /// The fastest shape for models that share their rows.
    pub fn shared(width: usize, models: usize, sparse: bool) -> Self {
        let layout = match models {
            1 => Layout::Single,
            _ if sparse || width < COLUMNS_PER_STACKED_MODEL * models.div_ceil(models.div_ceil(LANES)) => {
                Layout::Interleaved
            }
            _ => Layout::Stacked,
        };
        Self { width, models, layout }
    }

    /// The panels, evenly filled so that threads get equal work.
    pub fn grids(self) -> impl ExactSizeIterator<Item = Grid> {
        let Self { width, models, layout } = self;
        let count = if layout == Layout::Single { models } else { models.div_ceil(LANES) };
        let first = move |panel: usize| panel * (models / count) + panel.min(models % count);
        (0..count).map(move |panel| Grid {
            width,
            layout,
            first: first(panel),
            models: first(panel + 1) - first(panel),
        })
    }

    /// Refuses so many `planes` that the system would grant them panel by panel, but not together.
    pub fn check_memory(self, planes: u128) -> Result<()> {
        if self.cells() > 1 << 24 { reserve(self.cells() * planes).map(drop) } else { Ok(()) }
    }

    /// The number of values in one plane of all the panels.
    pub fn cells(self) -> u128 {
        match self.layout {
            Layout::Interleaved => self.width as u128 * padded(self.models) as u128,
            _ => padded(self.width) as u128 * self.models as u128,
        }
    }
}

/// The dimensions of one panel.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub width: usize,
    pub layout: Layout,
    /// The number of the panel's first model.
    pub first: usize,
    pub models: usize,
}

impl Grid {
    /// That of one model, or of anything else that has a number for each column.
    pub fn single(width: usize) -> Self {
        Self { width, layout: Layout::Single, first: 0, models: 1 }
    }

    pub fn cells(self) -> usize {
        Shape { width: self.width, models: self.models, layout: self.layout }.cells() as usize
    }

    #[inline(always)]
    pub fn cell(self, lane: usize, column: usize) -> usize {
        if self.layout == Layout::Interleaved {
            column * LANES + lane
        } else {
            lane * padded(self.width) + column
        }
    }

    /// A tile needs its rows' inner products, which a single wide model can't earn back.
    pub fn gains_from_tiles(self) -> bool {
        self.layout != Layout::Single || self.width <= WIDEST_TILED_MODEL
    }

    /// One bit for each model.
    #[inline(always)]
    pub fn mask(self) -> u8 {
        u8::MAX >> (LANES - self.models)
    }
}
