//! What a stochastic solver states about one step, and what it is told for it.

use crate::data::{BLOCK_ROWS, Batch, Block, ByRow, Row};
use crate::error::Result;
use crate::kernel::{
    Buffer, Cursor, Grid, Kernel, LANES, Lanes, Real, Scalars, State, TILE, Walker, each_bit, state,
};
use crate::problem::{Evaluation, Loss};

/// The formulas of a solver, written once for all kernels. `self` is what the panels of a bank share.
pub trait Step: State + Sized + Send + Sync {
    /// What it keeps for each weight, and for each model.
    type Planes: State + Send + Sync;
    type Scalars: Scalars;

    /// Whether steps can be additions of the row. Otherwise `learn` always changes the planes itself.
    const ADDS_ROWS: bool = false;
    /// Whether steps are implicit, with each row's reach in [`Scratch::by_row`].
    const IMPLICIT: bool = false;
    /// Whether what is added is [`Scratch::scaled`], rather than the row itself.
    const ADDS_SCALED: bool = false;
    /// Whether it remembers each row's pull, in the source's dual variables.
    const KEEPS_DUALS: bool = false;

    fn loss(&self) -> &Loss;

    /// Works out what a batch's steps need. Returns whether they may be taken in tiles, which needs `product`
    /// to be a plain dot product and every step an addition.
    fn prepare(&self, _panels: &mut [Panel<Self>], _visit: &Visit, _scratch: &mut Scratch) -> Result<bool> {
        Ok(false)
    }

    /// Whether no rarer option is on, so that a copy of the loop without them pays.
    fn is_plain(&self) -> bool {
        false
    }

    /// The plane that scores are read from.
    fn leading(planes: &Self::Planes) -> &[f64];

    /// The planes that [`Move::add`] and [`Move::lag`] are added to.
    fn sums<'a>(&self, _planes: &'a mut Self::Planes) -> (&'a mut [f64], Option<&'a mut [f64]>) {
        (&mut [], None)
    }

    /// The weight at a cursor.
    fn weight<K: Kernel>(&self, _: K, models: Models<Self, K>, which: Iterate) -> impl Fn(K::At) -> K::Value;

    fn intercept<R: Real>(scalars: &Held<Self, R>, which: Iterate) -> R;

    /// What that weight costs.
    fn cost<K: Kernel>(&self, at: K::At, weight: K::Value) -> K::Value;

    /// What [`Self::score`] needs of a row.
    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, models: Models<Self, K>, turn: Turn, live: u8) -> K::Lanes {
        let (row, weight) = (turn.row(kernel), self.weight(kernel, models, Iterate::Latest));
        turn.prefetch(kernel, live, Self::leading(models.0));
        kernel.sum(
            row.span,
            live,
            #[inline(always)]
            |at, sum| at.entry(row.values).mul_add(weight(at), sum),
        )
    }

    #[inline(always)]
    fn score<R: Real>(scalars: &Held<Self, R>, product: R) -> R {
        product + Self::intercept(scalars, Iterate::Latest)
    }

    /// The step itself.
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        planes: &mut Self::Planes,
        scalars: &mut Held<Self, K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Move<K::Lanes>;
}

/// A solver's scalars in the form that a kernel computes with.
pub type Held<S, R> = <<S as Step>::Scalars as Scalars>::Held<R>;
pub type Models<'a, S, K> = (&'a <S as Step>::Planes, &'a Held<S, <K as Walker>::Lanes>);

/// Up to eight models: one vector's worth. A panel's arithmetic never depends on another thread's.
pub struct Panel<S: Step> {
    pub grid: Grid,
    pub planes: S::Planes,
    pub scalars: S::Scalars,
    /// 1 while a model trains, and 0 once it has stopped or where the lane is empty.
    pub live: Lanes,
    /// The sums of the rows' losses since they were last taken.
    pub losses: Lanes,
    /// The number of each model.
    pub numbers: Lanes,
    /// Under softmax, each class's log probability for the current row.
    pub log_shares: Lanes,
}

state!(Panel<S> where S: Step { planes, scalars, losses });

impl<S: Step> Panel<S> {
    pub fn new(grid: Grid, planes: S::Planes, scalars: S::Scalars) -> Self {
        let live = std::array::from_fn(|lane| f64::from(lane < grid.models));
        let numbers = std::array::from_fn(|lane| (grid.first + lane) as f64);
        Self { grid, planes, scalars, live, losses: [0.0; LANES], numbers, log_shares: [0.0; LANES] }
    }

    #[inline(always)]
    pub fn is_live(&self) -> bool {
        self.live.iter().any(|&live| live != 0.0)
    }

    #[inline(always)]
    pub fn hold<K: Kernel>(&self, kernel: K) -> Held<S, K::Lanes> {
        self.scalars.hold(kernel.splat(0.0))
    }
}

/// Which of a model's two sets of weights is meant, where the solver averages.
#[derive(Clone, Copy, PartialEq)]
pub enum Iterate {
    Latest,
    Returned,
}

/// Some rows of a staged batch.
#[derive(Clone)]
pub struct Visit<'a> {
    pub batch: &'a Batch<'a>,
    pub positions: std::ops::Range<usize>,
    /// The number of steps before the batch's first row.
    pub clock: u64,
    /// Tiles round differently from single rows, so a stream, whose batches mustn't matter, can't use them.
    pub may_tile: bool,
}

/// What is worked out for a batch before its rows are visited.
#[derive(Default)]
pub struct Scratch {
    /// The batch's values, each times its column's step size.
    pub scaled: Buffer,
    /// One number for each row: its step size, its norm or its reach.
    pub by_row: ByRow,
    /// How a unit step on each row changes the products of the next three in its tile.
    pub overlaps: [[f64; TILE - 1]; BLOCK_ROWS],
}

/// The row that is being visited.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub block: &'a Block<'a>,
    pub position: usize,
    /// The number of this step, from 1.
    pub step: u64,
    pub scratch: &'a Scratch,
    /// The solver's loss, and whether the solver [is plain](Step::is_plain). In the commonest cases both are
    /// constants, and the compiler drops all that they rule out.
    pub loss: &'a Loss,
    pub plain: bool,
    /// Under softmax, what makes the row's pulls on all the classes sum to zero.
    pub balance: f64,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub fn row<K: Kernel>(self, _: K) -> Row<'a> {
        self.block.row_as(K::SPARSE, self.position)
    }

    /// The row's product with a plane.
    #[inline(always)]
    pub fn dot<K: Kernel>(self, kernel: K, live: u8, plane: &[f64]) -> K::Lanes {
        self.block.dot(kernel, self.position, live, plane)
    }

    /// Starts to load what the next row needs of a plane.
    #[inline(always)]
    pub fn prefetch<K: Kernel>(self, kernel: K, live: u8, plane: &[f64]) {
        if K::SPARSE {
            kernel.prefetch(self.block.span_after(self.position), live, plane);
        }
    }

    /// The row's number in its matrix.
    #[inline(always)]
    pub fn id(self) -> u32 {
        self.block.ids()[self.position]
    }

    /// The row's entry in [`Scratch::by_row`].
    #[inline(always)]
    pub fn prepared(self) -> f64 {
        self.scratch.by_row[self.position % BLOCK_ROWS]
    }
}

/// How a panel's models fare on that row.
#[derive(Clone, Copy)]
pub struct Outcome<R> {
    pub y: R,
    /// The row's weight; zero for a model that isn't `live`.
    pub weight: R,
    pub live: R,
    pub score: R,
    pub loss: Evaluation<R>,
    /// The pull that the row exerts already, if the solver keeps it.
    pub pull: R,
}

/// What is left for the loop to do after a step.
#[derive(Clone, Copy)]
pub struct Move<R> {
    /// The multiples of the row to add to the solver's [sums](Step::sums).
    pub add: R,
    pub lag: R,
    /// The row's new pull.
    pub pull: R,
}

impl<R: Real> Move<R> {
    #[inline(always)]
    pub fn none(like: R) -> Self {
        let zero = like.splat(0.0);
        Self { add: zero, lag: zero, pull: zero }
    }
}

/// The pulls of every row of a dataset on some models, one model after another.
pub struct Pulls<'a> {
    pub values: &'a mut [f64],
    pub rows: usize,
    pub first_model: usize,
}

impl Pulls<'_> {
    #[inline(always)]
    pub fn index(&self, model: usize, row: u32) -> usize {
        (model - self.first_model) * self.rows + row as usize
    }

    #[inline(always)]
    pub fn get<K: Kernel>(&self, kernel: K, grid: Grid, row: u32) -> K::Lanes {
        let mut lanes = [0.0; LANES];
        for (lane, pull) in lanes.iter_mut().enumerate().take(grid.models.min(K::Lanes::LANES)) {
            *pull = self.values[self.index(grid.first + lane, row)];
        }
        kernel.load(&lanes)
    }

    /// Writes the `new` pulls that differ from the `old`.
    #[inline(always)]
    pub fn set<R: Real>(&mut self, grid: Grid, row: u32, old: R, new: R) {
        let mut lanes = [0.0; LANES];
        new.store(&mut lanes);
        for lane in each_bit(R::bits(new.differs(old)) & grid.mask()) {
            self.values[self.index(grid.first + lane, row)] = lanes[lane];
        }
    }
}
