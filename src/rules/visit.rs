//! The one loop over rows.
//!
//! Where a step adds a multiple of the row to the weights, dense rows go through it in tiles of four: one pass
//! over the weights scores all four, each score is corrected for the steps before it with the rows' inner
//! products, and one pass adds all four steps. That is still sequential SGD, but it reads the weights a quarter
//! as often, and no step waits for the last one to reach memory.

use std::ops::Range;

use super::Shared;
use super::softmax::{balance_pulls, score_jointly};
use super::step::{Outcome, Step, Turn};
use crate::Loss;
use crate::bank::{Panel, Registers};
use crate::data::{BLOCK_ROWS, Batch, Block};
use crate::kernel::{
    Buffer, Kernel, LANES, Layout, Real, Simd, Span, TILE, prefetch, splat, vectorized, with_kernel,
};

/// Some rows of a staged batch.
#[derive(Clone)]
pub struct Visit<'a> {
    pub batch: &'a Batch<'a>,
    pub positions: Range<usize>,
    /// The number of steps before the batch's first row.
    pub clock: u64,
    pub shared: Shared<'a>,
    /// Tiles round differently from single rows, so a stream, whose batches mustn't matter, can't use them.
    pub may_tile: bool,
}

/// What is worked out for a batch before its rows are visited.
#[derive(Default)]
pub struct Scratch {
    /// The batch's values, each times its column's step size.
    pub scaled: Buffer,
    /// One number for each row: its step size, or its norm.
    pub by_row: [f64; BLOCK_ROWS],
    /// How a unit step on each row changes the products of the next three in its tile.
    overlaps: [[f64; TILE - 1]; BLOCK_ROWS],
    scores: [f64; BLOCK_ROWS],
}

/// `visit.may_tile` must be false unless `product` is a plain dot product and every step an addition.
#[inline(always)]
pub fn visit_rows<R: Step>(rule: &R, panels: &mut [Panel], mut visit: Visit, scratch: &mut Scratch) {
    let (block, layout) = (&visit.batch.block, panels[0].grid.layout);
    visit.may_tile &= R::ADDS_ROWS && !block.is_sparse() && panels[0].grid.gains_from_tiles();
    visit.may_tile &= !matches!(rule.params().loss, Loss::Softmax);
    if visit.may_tile {
        measure_overlaps(block, R::READS_SCALED, scratch);
    }
    for panel in panels.iter().filter(|panel| !panel.pulls.is_empty()) {
        visit
            .batch
            .upcoming
            .iter()
            .for_each(|&row| prefetch(&panel.pulls, row as usize * panel.grid.lanes()));
    }
    with_kernel!(rows: layout, block.is_sparse(), kernel => run(kernel, rule, panels, &visit, scratch));
    if layout == Layout::Single {
        add_losses(&rule.params().loss, &mut panels[0], &visit, scratch);
    }
}

/// A single model leaves its scores behind, so that their losses can be worked out a vector of rows at a time.
fn add_losses(loss: &Loss, panel: &mut Panel, Visit { batch, positions, .. }: &Visit, scratch: &mut Scratch) {
    let mut targets = [0.0; BLOCK_ROWS];
    positions.clone().for_each(|position| targets[position] = batch.target(position, panel.grid.first));
    let mut losses = [0.0; BLOCK_ROWS];
    vectorized!(simd => for vector in positions.start / LANES..positions.end.div_ceil(LANES) {
        let lanes = splat(simd, 0.0);
        let value = loss.evaluate(lanes.nth(&targets, vector), lanes.nth(&scratch.scores, vector)).value;
        (value * lanes.nth(&batch.weights, vector)).set_nth(&mut losses, vector);
    });
    // In order, so that the sum doesn't depend on where batches end.
    losses[positions.clone()].iter().for_each(|loss| panel.registers.loss[0] += loss);
}

fn measure_overlaps(block: &Block, reads_scaled: bool, Scratch { scaled, overlaps, .. }: &mut Scratch) {
    vectorized!(simd => for first in (0..block.len() / TILE).map(|tile| tile * TILE) {
        let added = block.tile(first, block.values());
        let read = if reads_scaled { block.tile(first, scaled) } else { added };
        overlaps[first..first + TILE - 1].copy_from_slice(&tile_overlaps(simd, added, read));
    });
}

#[inline(always)]
fn tile_overlaps<S: Simd>(
    simd: S,
    added: [&[f64]; TILE],
    read: [&[f64]; TILE],
) -> [[f64; TILE - 1]; TILE - 1] {
    let zero = splat(simd, 0.0);
    let [mut ab, mut ac, mut ad, mut bc, mut bd, mut cd] = [zero; 6];
    for vector in 0..added[0].len() / LANES {
        let (a, b, c) = (zero.nth(added[0], vector), zero.nth(added[1], vector), zero.nth(added[2], vector));
        let (read_b, read_c, read_d) =
            (zero.nth(read[1], vector), zero.nth(read[2], vector), zero.nth(read[3], vector));
        (ab, ac, ad) = (a.mul_add(read_b, ab), a.mul_add(read_c, ac), a.mul_add(read_d, ad));
        (bc, bd, cd) = (b.mul_add(read_c, bc), b.mul_add(read_d, bd), c.mul_add(read_d, cd));
    }
    [[ab.sum(), ac.sum(), ad.sum()], [bc.sum(), bd.sum(), 0.0], [cd.sum(), 0.0, 0.0]]
}

#[inline(always)]
fn run<K: Kernel, R: Step>(kernel: K, rule: &R, panels: &mut [Panel], visit: &Visit, scratch: &mut Scratch) {
    let (loss, mut scores) = (&rule.params().loss, [0.0; BLOCK_ROWS]);
    let turn = Turn {
        block: &visit.batch.block,
        position: 0,
        step: visit.clock + 1,
        scratch,
        shared: visit.shared,
        loss,
        plain: false,
        balance: 0.0,
    };
    let mut walk = Walk { kernel, rule, visit, origin: turn, scores: &mut scores };
    let Range { mut start, end } = visit.positions;
    // A single model has so little to do for a row that choosing among losses and options would be half of it.
    match *loss {
        _ if K::Lanes::LANES > 1 || !R::ADDS_ROWS || !rule.is_plain() => {}
        Loss::Hinge => start = walk.plain(&Loss::Hinge).through(&mut panels[0], start..end),
        Loss::LogLoss => start = walk.plain(&Loss::LogLoss).through(&mut panels[0], start..end),
        Loss::SquaredError => start = walk.plain(&Loss::SquaredError).through(&mut panels[0], start..end),
        Loss::Quantile { quantile } => {
            start = walk.plain(&Loss::Quantile { quantile }).through(&mut panels[0], start..end)
        }
        _ => {}
    }
    while start < end {
        // Softmax needs every panel's score for a row before any panel steps, so it goes a row at a time.
        let stop = if walk.is_softmax() { start + 1 } else { end };
        if walk.is_softmax() {
            score_jointly(kernel, rule, panels, walk.turn(start));
            if R::PULLS {
                walk.origin.balance = balance_pulls(kernel, panels, visit.batch, walk.turn(start));
            }
        }
        for panel in panels.iter_mut().filter(|panel| panel.is_live()) {
            walk.through(panel, start..stop);
        }
        start = stop;
    }
    scratch.scores = scores;
}

/// All that stays the same from row to row.
struct Walk<'a, K, R> {
    kernel: K,
    rule: &'a R,
    visit: &'a Visit<'a>,
    /// The turn of the batch's first row.
    origin: Turn<'a>,
    scores: &'a mut [f64; BLOCK_ROWS],
}

impl<'a, K: Kernel, R: Step> Walk<'a, K, R> {
    #[inline(always)]
    fn plain<'b>(&'b mut self, loss: &'b Loss) -> Walk<'b, K, R> {
        Walk { origin: Turn { loss, plain: true, ..self.origin }, scores: self.scores, ..*self }
    }

    #[inline(always)]
    fn turn(&self, position: usize) -> Turn<'a> {
        Turn { position, step: self.origin.step + position as u64, ..self.origin }
    }

    #[inline(always)]
    fn is_softmax(&self) -> bool {
        K::Lanes::LANES > 1 && matches!(self.origin.loss, Loss::Softmax)
    }

    /// Takes a panel through some rows, and returns where they end.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn through(&mut self, panel: &mut Panel, Range { start: mut first, end }: Range<usize>) -> usize {
        let (kernel, block) = (self.kernel, self.origin.block);
        let mut registers = panel.held(kernel);
        let live = registers.live.nonzero();
        let read = if R::READS_SCALED { &self.origin.scratch.scaled } else { block.values() };
        while R::ADDS_ROWS && !K::SPARSE && self.visit.may_tile && first + TILE <= end {
            let products = kernel.dot_tile(block.width(), live, block.tile(first, read), &panel.planes[0]);
            self.steps(panel, &mut registers, first, products, block.tile(first, block.values()));
            first += TILE;
        }
        for position in first..end {
            if K::SPARSE {
                block.fetch_ahead(position);
                kernel.prefetch(block.span_after(position), live, &panel.planes[0]);
            }
            let turn = self.turn(position);
            let product = if self.is_softmax() {
                kernel.splat(0.0)
            } else {
                self.rule.product(kernel, (panel, &registers), turn, live)
            };
            self.steps(panel, &mut registers, position, [product], [turn.row(kernel).values]);
        }
        registers.write(
            &mut panel.registers,
            #[inline(always)]
            |value, lanes| value.store(lanes),
        );
        end
    }

    /// Steps on `rows`, whose `products` were all taken before the first of these steps.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn steps<const ROWS: usize>(
        &mut self,
        panel: &mut Panel,
        registers: &mut Registers<K::Lanes>,
        first: usize,
        mut products: [K::Lanes; ROWS],
        rows: [&[f64]; ROWS],
    ) {
        let (kernel, batch) = (self.kernel, self.visit.batch);
        let [mut steps, mut lags] = [[kernel.splat(0.0); ROWS]; 2];
        for row in 0..ROWS {
            let position = first + row;
            let score = if self.is_softmax() {
                kernel.load(&panel.shares)
            } else {
                products[0].mul_add(registers.scale, registers.intercept)
            };
            let (y, mut weight) =
                (batch.targets(kernel, position, panel), batch.model_weights(kernel, position, panel));
            let loss = self.origin.loss.evaluate(y, score);
            if K::Lanes::LANES == 1 {
                self.scores[position % BLOCK_ROWS] = score.lane(0);
            } else {
                weight = weight * registers.live;
                registers.loss = weight.mul_add(loss.value, registers.loss);
            }
            [steps[row], lags[row]] = self.rule.learn(
                kernel,
                panel,
                registers,
                self.turn(position),
                Outcome { y, weight, score, loss },
            );
            for later in 1..ROWS {
                products[later - 1] = steps[row]
                    .mul_add(self.origin.scratch.overlaps[position % BLOCK_ROWS][later - 1], products[later]);
            }
        }
        if R::ADDS_ROWS {
            let span = self.turn(first).row(kernel).span;
            add_rows(kernel, span, steps, rows, &mut panel.planes[0]);
            if self.rule.lags(panel) {
                add_rows(kernel, span, lags, rows, &mut panel.planes[1]);
            }
        }
    }
}

/// Adds multiples of `rows` to a plane.
#[inline(always)]
fn add_rows<K: Kernel, const ROWS: usize>(
    kernel: K,
    span: Span,
    factors: [K::Lanes; ROWS],
    rows: [&[f64]; ROWS],
    plane: &mut [f64],
) {
    if K::SPARSE {
        kernel.add_sparse(span, factors[0], rows[0], plane)
    } else {
        kernel.add_dense(span.width, factors, rows, plane)
    }
}
