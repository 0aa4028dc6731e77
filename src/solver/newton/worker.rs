//! Adds rows to the sums of one request, a block at a time.

use super::frame::Extent;
use super::gram::{self, Waiting};
use super::narrow::{self, LaneSums};
use super::pass::{Request, Sums};
use super::rows::{Ask, Terms};
use crate::data::{BLOCK_ROWS, Batch, Block, ByRow, Slab};
use crate::error::Result;
use crate::kernel::{
    Cursor, Kernel, LANES, Real, Shared, TILE, Walker, padded, splat, vectorized, with_kernel,
};

pub struct Worker<'a> {
    extent: Extent,
    request: &'a Request,
    sums: &'a mut Sums,
    pulls: &'a [Shared],
    /// For each model.
    terms: Vec<Terms>,
    /// For each model's block, and then the coupling, where rows are dense.
    waiting: Vec<Waiting>,
    /// For each model, where rows come in slabs.
    lane_sums: Vec<LaneSums>,
    entries: Vec<(usize, f64)>,
    /// Under a working set, each variable's place in it, and a dense row's values there.
    places: Vec<u32>,
    gathered: Vec<f64>,
}

impl<'a> Worker<'a> {
    pub fn new(
        extent: Extent,
        request: &'a Request,
        sums: &'a mut Sums,
        pulls: &'a [Shared],
        in_slabs: bool,
    ) -> Result<Self> {
        let (models, has_hessian) = (request.models.len(), extent.dense && !sums.blocks.is_empty());
        let lane_sums = (0..models).filter(|_| in_slabs).map(|_| LaneSums::new(extent.order(), has_hessian));
        let copies = std::iter::repeat_n(1, models)
            .chain(extent.coupled.then_some(models))
            .filter(|_| has_hessian && !in_slabs);
        let waiting = copies.map(|copies| Waiting::new(extent.block, copies)).collect::<Result<_>>()?;
        let mut places = vec![u32::MAX; if request.chosen.is_empty() { 0 } else { extent.columns }];
        request.chosen.iter().zip(0..).for_each(|(&variable, place)| places[variable as usize] = place);
        Ok(Self {
            lane_sums: lane_sums.collect::<Result<_>>()?,
            places,
            gathered: vec![0.0; padded(request.chosen.len())],
            extent,
            request,
            sums,
            pulls,
            terms: vec![Terms::default(); models],
            waiting,
            entries: Vec::new(),
        })
    }

    /// Works out the terms of a batch's rows, which can `multiply` a model's variables.
    fn find_terms(&mut self, batch: &Batch, multiply: impl Fn(&[f64], &mut ByRow)) {
        let (Request { formula, models, point, step, .. }, stride) = (self.request, self.extent.stride());
        for (index, (terms, model)) in self.terms.iter_mut().zip(models.clone()).enumerate() {
            terms.targets = batch.model_targets(model);
            multiply(&point[index * stride..][..stride], &mut terms.scores);
            if !step.is_empty() {
                multiply(&step[index * stride..][..stride], &mut terms.moves);
            }
        }
        let ids = if self.pulls.is_empty() { &[] } else { batch.block.ids() };
        ids.iter()
            .zip(&mut self.terms[0].pulls)
            .for_each(|(&row, pull)| *pull = self.pulls[row as usize].get());
        formula.apply(&batch.weights, batch.block.len(), &mut self.terms, &mut self.sums.totals);
        if matches!(formula.ask, Ask::Probe { .. }) {
            ids.iter().zip(&self.terms[0].pulls).for_each(|(&row, &pull)| self.pulls[row as usize].set(pull));
        }
    }

    pub fn add_slab(&mut self, batch: &Batch, slab: &Slab) {
        self.find_terms(batch, |variables, products| narrow::multiply(slab, variables, products));
        let ask = self.request.formula.ask;
        for (terms, sums) in self.terms.iter_mut().zip(&mut self.lane_sums).filter(|_| ask != Ask::Value) {
            terms.factors[batch.block.len()..].fill(0.0);
            terms.curvatures[batch.block.len()..].fill(0.0);
            sums.add_rows(slab, &terms.factors);
            if ask == Ask::Expand {
                sums.add_squares(slab, &terms.curvatures);
            }
        }
    }

    /// `block` has the batch's rows in the variables.
    pub fn add(&mut self, batch: &Batch, block: &Block) {
        self.find_terms(batch, |variables, products| multiply(block, variables, products));
        let (formula, stride) = (&self.request.formula, self.extent.stride());
        if formula.ask != Ask::Value {
            let vectors = self.sums.vector.chunks_exact_mut(stride);
            self.terms
                .iter()
                .zip(vectors)
                .for_each(|(terms, vector)| accumulate(block, &terms.factors, vector));
        }
        if formula.ask == Ask::Expand {
            self.add_hessian(batch, block);
        }
    }

    fn add_hessian(&mut self, batch: &Batch, block: &Block) {
        let (extent, Sums { blocks, coupling, diagonal, .. }) = (self.extent, &mut *self.sums);
        let size = extent.order().pow(2);
        if block.is_sparse() {
            for position in 0..block.len() {
                gram::block_entries(block.row(position), extent.block, &self.places, &mut self.entries);
                for (terms, sum) in self.terms.iter().zip(blocks.chunks_exact_mut(size)) {
                    if terms.curvatures[position] != 0.0 {
                        gram::add_sparse(&self.entries, terms.curvatures[position], extent.order(), sum);
                    }
                }
            }
        } else {
            vectorized!(simd => {
                let (like, mut roots) = (splat(simd, 0.0), [0.0; BLOCK_ROWS]);
                for ((terms, waiting), sum) in self.terms.iter().zip(&mut self.waiting).zip(blocks.chunks_exact_mut(size)) {
                    (0..BLOCK_ROWS / LANES).for_each(#[inline(always)] |vector| like.nth(&terms.curvatures, vector).sqrt().set_nth(&mut roots, vector));
                    for (position, &root) in roots[..block.len()].iter().enumerate().filter(|pair| *pair.1 != 0.0) {
                        let row = block.row_as(false, position).values;
                        self.gathered.iter_mut().zip(&self.request.chosen).for_each(|(value, &variable)| *value = row[variable as usize]);
                        waiting.push(like, if self.places.is_empty() { row } else { &self.gathered }, [root].into_iter(), sum);
                    }
                }
                for position in (0..block.len()).filter(|_| extent.coupled) {
                    let shares = self.terms.iter().map(|terms| terms.shares[position] * f64::sqrt(batch.weights[position]));
                    self.waiting[self.terms.len()].push(like, block.row_as(false, position).values, shares, coupling);
                }
            });
        }
        for (terms, diagonal) in self.terms.iter().zip(diagonal.chunks_exact_mut(extent.stride())) {
            with_kernel!(columns: block.is_sparse(), kernel => for (position, &curvature) in terms.curvatures[..block.len()].iter().enumerate() {
                let row = block.row(position);
                kernel.update(row.span, 1, #[inline(always)] |at| at.add(diagonal, curvature, at.entry(row.values) * at.entry(row.values)));
            });
        }
    }

    pub fn flush(&mut self) {
        let Sums { vector, blocks, coupling, .. } = &mut *self.sums;
        let mut hessians = blocks.chunks_exact_mut(self.extent.order().pow(2));
        for (sums, vector) in self.lane_sums.iter().zip(vector.chunks_exact_mut(self.extent.stride())) {
            sums.flush(vector, hessians.next().unwrap_or_default());
        }
        let sums = blocks.chunks_exact_mut(self.extent.order().pow(2)).chain([&mut **coupling]);
        self.waiting.iter_mut().zip(sums).for_each(|(waiting, sum)| waiting.flush(sum));
    }
}

/// Each row's product with one model's variables. Beyond the last row, the first is repeated.
fn multiply(block: &Block, variables: &[f64], products: &mut ByRow) {
    let (width, tiled) = (block.width(), if block.is_sparse() { 0 } else { block.len() / TILE * TILE });
    let intercept = variables[width];
    with_kernel!(columns: block.is_sparse(), kernel => {
        for first in (0..tiled).step_by(TILE) {
            let tile = kernel.dot_tile(width, 1, block.tile(first, block.values()), variables);
            products[first..first + TILE].copy_from_slice(&tile.map(#[inline(always)] |product| product + intercept));
        }
        for (position, product) in products.iter_mut().enumerate().take(block.len()).skip(tiled) {
            let row = block.row(position);
            *product = kernel.dot(row.span, 1, row.values, variables) + intercept;
        }
    });
    let first = products[0];
    products[block.len()..].fill(first);
}

/// Adds each row, times its factor, to one model's variables.
fn accumulate(block: &Block, factors: &ByRow, variables: &mut [f64]) {
    let (width, tiled) = (block.width(), if block.is_sparse() { 0 } else { block.len() / TILE * TILE });
    with_kernel!(columns: block.is_sparse(), kernel => {
        for (first, &tile) in (0..tiled).step_by(TILE).zip(factors.as_chunks::<TILE>().0) {
            kernel.add_dense(width, tile, block.tile(first, block.values()), variables);
        }
        for (position, &factor) in factors.iter().enumerate().take(block.len()).skip(tiled) {
            let row = block.row(position);
            match block.is_sparse() {
                true => kernel.add_sparse(row.span, factor, row.values, variables),
                false => kernel.add_dense(width, [factor], [row.values], variables),
            }
        }
    });
    variables[width] += super::quadratic::dot(&factors[..block.len()], &[1.0; BLOCK_ROWS]);
}
