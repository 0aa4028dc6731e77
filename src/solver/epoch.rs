//! The one loop over rows, dense or sparse.
//!
//! Where a step adds a multiple of the row to the weights, dense rows go through it in tiles of four: one pass
//! over the weights scores all four, each score is corrected for the steps before it with the rows' inner
//! products, and one pass adds all four steps. That is still sequential SGD, but it reads the weights a quarter
//! as often, and no step waits for the last one to reach memory.

use std::ops::Range;

use super::softmax::{balance_pulls, score_jointly};
use super::step::{Held, Outcome, Panel, Pulls, Scratch, Step, Turn, Visit};
use crate::data::{BLOCK_ROWS, Block, ByRow};
use crate::error::Result;
use crate::kernel::{
    Kernel, LANES, Layout, Real, Scalars, Simd, Span, TILE, prefetch, splat, vectorized, with_kernel,
};
use crate::problem::Loss;

/// Takes one step for each row of `visit`, in each of a bank's `panels`.
#[inline(always)]
pub fn take_steps<S: Step>(
    step: &S,
    panels: &mut [Panel<S>],
    pulls: &mut Pulls,
    mut visit: Visit,
    scratch: &mut Scratch,
) -> Result<()> {
    let (block, grid) = (&visit.batch.block, panels[0].grid);
    visit.may_tile &= !block.is_sparse() && grid.gains_from_tiles() && !matches!(step.loss(), Loss::Softmax);
    visit.may_tile &= step.prepare(panels, &visit, scratch)?;
    if visit.may_tile {
        measure_overlaps(block, S::ADDS_SCALED, scratch);
    }
    if S::KEEPS_DUALS {
        let grids = panels.iter().filter(|panel| panel.is_live()).map(|panel| panel.grid);
        for model in grids.flat_map(|grid| grid.first..grid.first + grid.models) {
            visit.batch.upcoming().iter().for_each(|&row| prefetch(pulls.values, pulls.index(model, row)));
        }
    }
    let mut scores = [0.0; BLOCK_ROWS];
    let origin = Turn {
        block,
        position: 0,
        step: visit.clock + 1,
        scratch,
        loss: step.loss(),
        plain: false,
        balance: 0.0,
    };
    with_kernel!(rows: grid.layout, block.is_sparse(), kernel => {
        Walk { kernel, step, visit: &visit, origin, pulls, scores: &mut scores }.run(panels)
    });
    if grid.layout == Layout::Single {
        add_losses(step.loss(), &visit, &scores, grid.first, &mut panels[0].losses[0]);
    }
    Ok(())
}

/// A single model leaves its scores behind, so that their losses can be worked out a vector of rows at a time.
fn add_losses(
    loss: &Loss,
    Visit { batch, positions, .. }: &Visit,
    scores: &ByRow,
    model: usize,
    sum: &mut f64,
) {
    let (targets, mut losses) = (batch.model_targets(model), [0.0; BLOCK_ROWS]);
    vectorized!(simd => for vector in positions.start / LANES..positions.end.div_ceil(LANES) {
        let lanes = splat(simd, 0.0);
        let value = loss.evaluate(lanes.nth(&targets, vector), lanes.nth(scores, vector)).value;
        (value * lanes.nth(&batch.weights, vector)).set_nth(&mut losses, vector);
    });
    // In order, so that the sum doesn't depend on where batches end.
    losses[positions.clone()].iter().for_each(|loss| *sum += loss);
}

fn measure_overlaps(block: &Block, adds_scaled: bool, Scratch { scaled, overlaps, .. }: &mut Scratch) {
    vectorized!(simd => for first in (0..block.len() / TILE).map(|tile| tile * TILE) {
        let read = block.tile(first, block.values());
        let added = if adds_scaled { block.tile(first, scaled) } else { read };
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

/// All that stays the same from row to row.
struct Walk<'a, 'b, K, S> {
    kernel: K,
    step: &'a S,
    visit: &'a Visit<'a>,
    /// The turn of the batch's first row.
    origin: Turn<'a>,
    pulls: &'a mut Pulls<'b>,
    scores: &'a mut ByRow,
}

impl<'a, 'b, K: Kernel, S: Step> Walk<'a, 'b, K, S> {
    #[inline(always)]
    fn run(mut self, panels: &mut [Panel<S>]) {
        let (Range { mut start, end }, first) = (self.visit.positions.clone(), &mut panels[0]);
        // A single model has so little to do for a row that choosing among losses and options would be half of it.
        match *self.origin.loss {
            _ if K::Lanes::LANES > 1 || !S::ADDS_ROWS || !self.step.is_plain() => {}
            Loss::Hinge => return self.plain(&Loss::Hinge).through(first, start..end),
            Loss::LogLoss => return self.plain(&Loss::LogLoss).through(first, start..end),
            Loss::SquaredError => return self.plain(&Loss::SquaredError).through(first, start..end),
            Loss::Quantile { quantile } => {
                return self.plain(&Loss::Quantile { quantile }).through(first, start..end);
            }
            _ => {}
        }
        while start < end {
            // Softmax needs every panel's score for a row before any panel steps, so it goes a row at a time.
            let (stop, turn) = (if self.is_softmax() { start + 1 } else { end }, self.turn(start));
            if self.is_softmax() {
                score_jointly(self.kernel, self.step, panels, turn);
                if S::IMPLICIT {
                    self.origin.balance =
                        balance_pulls(self.kernel, panels, self.pulls, self.visit.batch, turn);
                }
            }
            for panel in panels.iter_mut().filter(|panel| panel.is_live()) {
                self.through(panel, start..stop);
            }
            start = stop;
        }
    }

    #[inline(always)]
    fn plain<'c>(&'c mut self, loss: &'c Loss) -> Walk<'c, 'b, K, S> {
        Walk {
            origin: Turn { loss, plain: true, ..self.origin },
            pulls: self.pulls,
            scores: self.scores,
            ..*self
        }
    }

    #[inline(always)]
    fn turn(&self, position: usize) -> Turn<'a> {
        Turn { position, step: self.origin.step + position as u64, ..self.origin }
    }

    #[inline(always)]
    fn is_softmax(&self) -> bool {
        K::Lanes::LANES > 1 && matches!(self.origin.loss, Loss::Softmax)
    }

    /// Takes a panel through some rows.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn through(&mut self, panel: &mut Panel<S>, Range { start: mut first, end }: Range<usize>) {
        let (kernel, block) = (self.kernel, self.origin.block);
        let (mut scalars, live) = (panel.hold(kernel), kernel.load(&panel.live).nonzero());
        let scaled = &*self.origin.scratch.scaled;
        while S::ADDS_ROWS && !K::SPARSE && self.visit.may_tile && first + TILE <= end {
            block.fetch_ahead_of(first..first + TILE);
            let products = kernel.dot_tile(
                block.width(),
                live,
                block.tile(first, block.values()),
                S::leading(&panel.planes),
            );
            let added = block.tile(first, if S::ADDS_SCALED { scaled } else { block.values() });
            self.steps(panel, &mut scalars, first, products, added);
            first += TILE;
        }
        for position in first..end {
            block.fetch_ahead(position);
            let turn = self.turn(position);
            let product = match self.is_softmax() {
                true => kernel.splat(0.0),
                false => self.step.product(kernel, (&panel.planes, &scalars), turn, live),
            };
            let added = if S::ADDS_SCALED { turn.row(kernel).part(scaled) } else { turn.row(kernel).values };
            self.steps(panel, &mut scalars, position, [product], [added]);
        }
        panel.scalars.put_back::<K::Lanes>(scalars);
    }

    /// Steps on `rows`, whose `products` were all taken before the first of these steps.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn steps<const ROWS: usize>(
        &mut self,
        panel: &mut Panel<S>,
        scalars: &mut Held<S, K::Lanes>,
        first: usize,
        mut products: [K::Lanes; ROWS],
        rows: [&[f64]; ROWS],
    ) {
        let (kernel, batch, grid) = (self.kernel, self.visit.batch, panel.grid);
        let live = if K::Lanes::LANES == 1 { kernel.splat(1.0) } else { kernel.load(&panel.live) };
        let [mut adds, mut lags] = [[kernel.splat(0.0); ROWS]; 2];
        for row in 0..ROWS {
            let (turn, position) = (self.turn(first + row), (first + row) % BLOCK_ROWS);
            let score = if self.is_softmax() {
                kernel.load(&panel.log_shares)
            } else {
                S::score(scalars, products[0])
            };
            let y = batch.targets(position, grid.first, kernel.load(&panel.numbers));
            let (weight, loss) = (live * batch.weights[position], self.origin.loss.evaluate(y, score));
            if K::Lanes::LANES == 1 {
                self.scores[position] = score.lane(0);
            } else {
                weight.mul_add(loss.value, kernel.load(&panel.losses)).store(&mut panel.losses);
            }
            let pull =
                if S::KEEPS_DUALS { self.pulls.get(kernel, grid, turn.id()) } else { kernel.splat(0.0) };
            let outcome = Outcome { y, weight, live, score, loss, pull };
            let step = self.step.learn(kernel, &mut panel.planes, scalars, turn, outcome);
            if S::KEEPS_DUALS {
                self.pulls.set(grid, turn.id(), pull, step.pull);
            }
            (adds[row], lags[row]) = (step.add, step.lag);
            for later in 1..ROWS {
                products[later - 1] =
                    step.add.mul_add(turn.scratch.overlaps[position][later - 1], products[later]);
            }
        }
        if S::ADDS_ROWS {
            let (span, (sum, lag)) = (self.turn(first).row(kernel).span, self.step.sums(&mut panel.planes));
            add_rows(kernel, span, adds, rows, sum);
            if let Some(lag) = lag {
                add_rows(kernel, span, lags, rows, lag);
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
