//! What a rule states about one step, and what it is told for it.

use super::preconditioner::FLOOR;
use super::{Rule, Scratch, Shared};
use crate::Loss;
use crate::bank::{Panel, Registers};
use crate::data::{BLOCK_ROWS, Block, Row};
use crate::kernel::{Cursor, Kernel, Real};
use crate::problem::{Evaluation, Pull};

/// The row that is being visited.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub block: &'a Block<'a>,
    pub position: usize,
    /// The number of this step, from 1.
    pub step: u64,
    pub scratch: &'a Scratch,
    pub shared: Shared<'a>,
    /// The rule's loss, and whether the rule [is plain](Step::is_plain). In the commonest cases both are
    /// constants, and the compiler drops all that they rule out.
    pub loss: &'a Loss,
    pub plain: bool,
    /// The row's [`Pull::balance`].
    pub balance: f64,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub fn row<K: Kernel>(self, _: K) -> Row<'a> {
        self.block.row_as(K::SPARSE, self.position)
    }

    /// The row's number in its matrix.
    #[inline(always)]
    pub fn id(self) -> usize {
        self.block.ids()[self.position] as usize
    }

    /// The row as a [`Pull`] on a panel, where [`Scratch::by_row`] holds `xᵀDx`.
    #[inline(always)]
    pub fn pull<R: Real>(self, panel: &Panel, Outcome { y, weight, score, .. }: Outcome<R>) -> Pull<R> {
        let previous = if panel.pulls.is_empty() { y.splat(0.0) } else { y.nth(&panel.pulls, self.id()) };
        let reach = y.splat(self.prepared() + (self.shared.pace.dial.intercept_rate + FLOOR));
        Pull { y, score, weight, reach, previous, balance: self.balance }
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
    pub weight: R,
    pub score: R,
    pub loss: Evaluation<R>,
}

/// The multiples of a row to add to the first plane, and to the second if the rule [lags](Step::lags).
pub type Addition<R> = [R; 2];

/// Which of a model's two sets of weights is meant, where the rule averages.
#[derive(Clone, Copy, PartialEq)]
pub enum Iterate {
    Latest,
    Returned,
}

/// A panel's planes, with its registers in the form that a kernel computes with.
pub type State<'a, K> = (&'a Panel, &'a Registers<<K as Kernel>::Lanes>);

/// The formulas of a rule, written once for all kernels.
pub trait Step: Rule {
    /// Whether steps can be [`Addition`]s. Otherwise `learn` always changes the planes itself.
    const ADDS_ROWS: bool = false;
    /// Whether steps are implicit [`Pull`]s.
    const PULLS: bool = false;
    /// Whether the first plane is read through [`Scratch::scaled`], rather than the row itself.
    const READS_SCALED: bool = false;

    /// Whether `product` is a plain dot product, every step is an [`Addition`], and no rarer option is on.
    fn is_plain(&self) -> bool {
        false
    }

    /// Whether the second plane takes part in an [`Addition`].
    fn lags(&self, _panel: &Panel) -> bool {
        false
    }

    /// The weight at a cursor.
    fn weight<K: Kernel>(
        &self,
        kernel: K,
        state: State<K>,
        shared: Shared,
        which: Iterate,
    ) -> impl Fn(K::At) -> K::Value;

    /// `w·x`, short of the model's `scale`.
    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, state: State<K>, turn: Turn, models: u8) -> K::Lanes {
        let (row, weight) = (turn.row(kernel), self.weight(kernel, state, turn.shared, Iterate::Latest));
        kernel.sum(
            row.span,
            models,
            #[inline(always)]
            |at, sum| at.entry(row.values).mul_add(weight(at), sum),
        )
    }

    fn learn<K: Kernel>(
        &self,
        kernel: K,
        panel: &mut Panel,
        registers: &mut Registers<K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Addition<K::Lanes>;
}

/// Adds the latest iterate to the average, with this `weight`.
#[inline(always)]
pub fn extend_average<R: Real>(registers: &mut Registers<R>, weight: R, scale: R) {
    registers.averaged = registers.averaged + weight;
    registers.scale_sum = weight.mul_add(scale, registers.scale_sum);
    registers.intercept_sum = weight.mul_add(registers.intercept, registers.intercept_sum);
}
