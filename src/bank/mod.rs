//! A bank of linear models that share each visit to a row: classes, labels, or folds.
//!
//! A bank is plain numbers. What they mean is up to the [`Rule`](crate::rules::Rule) that trains it, so
//! saving, restoring and undoing are the same for every rule.

mod registers;

pub(crate) use registers::{Registers, Standing};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::kernel::{Buffer, Grid, Kernel, LANES, Lanes, padded};

/// Up to eight models: one vector's worth. A panel is the unit of threading, and its arithmetic never
/// depends on another thread's.
pub struct Panel {
    pub registers: Registers,
    pub standing: Standing,
    /// The class that each model tells from the rest.
    pub classes: Lanes,
    /// Under softmax, each class's log probability for the current row.
    pub shares: Lanes,
    /// Up to three numbers for each weight, laid out by `grid`. Unused planes are empty.
    pub planes: [Buffer; 3],
    /// Each row's latest pull on each model, while `fit` keeps them.
    pub pulls: Buffer,
    pub grid: Grid,
}

impl Panel {
    /// `class_of` maps the number of a model to its class.
    pub fn new(grid: Grid, planes: usize, class_of: impl Fn(usize) -> usize) -> Result<Self> {
        let registers = Registers {
            live: std::array::from_fn(|lane| f64::from(lane < grid.models)),
            rate: [1.0; LANES],
            scale: [1.0; LANES],
            ..Registers::default()
        };
        let plane = |index| Buffer::zeros(if index < planes { grid.cells() } else { 0 });
        Ok(Self {
            registers,
            standing: Standing::default(),
            classes: std::array::from_fn(|lane| class_of(grid.first + lane) as f64),
            shares: [0.0; LANES],
            planes: [plane(0)?, plane(1)?, plane(2)?],
            pulls: Buffer::default(),
            grid,
        })
    }

    #[inline(always)]
    pub fn is_live(&self) -> bool {
        self.registers.live.iter().any(|&live| live != 0.0)
    }

    #[inline(always)]
    pub fn held<K: Kernel>(&self, kernel: K) -> Registers<K::Lanes> {
        self.registers.map(
            #[inline(always)]
            |lanes| kernel.load(lanes),
        )
    }

    /// Gives each of `rows` rows a pull of zero.
    pub fn remember_rows(&mut self, rows: usize) -> Result<()> {
        self.pulls = Buffer::zeros(rows * self.grid.lanes())?;
        Ok(())
    }
}

/// The step sizes of the scale-free rules, which all models of a bank share.
#[derive(Default)]
pub struct Pace {
    pub dial: Dial,
    /// Two numbers for each column.
    pub columns: [Buffer; 2],
}

/// The scalars of a [`Pace`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Dial {
    /// `h`, the typical curvature of the loss.
    pub curvature: f64,
    /// `ρ`: the weights resist change as if this many rows held them in place.
    pub inertia: f64,
    /// `T`, the number of rows whose penalty is in force.
    pub horizon: f64,
    /// Rows that starting weights count as.
    pub head_start: f64,
    pub intercept_rate: f64,
    #[serde(skip)]
    pub search: Search,
}

/// What `fit` keeps from one epoch to the next to steer `ρ` and to stop.
#[derive(Clone, Copy, Default)]
pub struct Search {
    /// The number of training rows; 0 in a stream.
    pub rows: usize,
    pub may_remember: bool,
    pub shared: bool,
    pub next_inertia: f64,
    pub largest_inertia: f64,
    pub previous: f64,
    pub best: f64,
    pub strikes: usize,
}

pub struct Bank {
    pub panels: Vec<Panel>,
    pub pace: Pace,
    /// The sum of the models' objectives in the last epoch that the bank trained in.
    pub objective: f64,
}

impl Bank {
    pub fn new(panels: Vec<Panel>, paced: bool) -> Result<Self> {
        let length = if paced { padded(panels[0].grid.width) } else { 0 };
        let pace = Pace { dial: Dial::default(), columns: [Buffer::zeros(length)?, Buffer::zeros(length)?] };
        Ok(Self { panels, pace, objective: 0.0 })
    }

    pub fn is_live(&self) -> bool {
        self.panels.iter().any(Panel::is_live)
    }

    pub fn models(&self) -> usize {
        self.panels.iter().map(|panel| panel.grid.models).sum()
    }

    pub fn stop(&mut self) {
        self.panels.iter_mut().for_each(|panel| panel.registers.live = [0.0; LANES]);
    }

    /// The sum over the models of something that each panel gives by lane.
    pub fn total(&self, lanes: impl Fn(&Panel) -> Lanes) -> f64 {
        self.panels.iter().map(|panel| lanes(panel)[..panel.grid.models].iter().sum::<f64>()).sum()
    }

    /// The sum over the models of a register, which is cleared.
    pub fn drain(&mut self, register: impl Fn(&mut Registers) -> &mut Lanes) -> f64 {
        let drained = |panel: &mut Panel| std::mem::take(register(&mut panel.registers)).iter().sum::<f64>();
        self.panels.iter_mut().map(drained).sum()
    }
}
