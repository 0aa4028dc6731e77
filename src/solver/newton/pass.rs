//! The sums over the rows that Newton's method needs.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::{Columns, Extent};
use super::gram::{self, Waiting};
use super::rows::{Ask, Formula, Terms, Totals};
use crate::data::{
    BLOCK_ROWS, Batch, Block, ByRow, Centres, Centring, Matrix, Pass, Portion, Query, ROW_WORK,
};
use crate::error::Result;
use crate::kernel::{
    Buffer, Cursor, Kernel, LANES, Real, Shared, TILE, in_parallel, padded, splat, state, vectorized,
    with_kernel, zeroed,
};

/// Products in a Gram matrix go about this many times as fast as those of a row with the weights.
const GRAM_SPEEDUP: usize = 8;

/// One pass, for all the parts that are still at work.
#[derive(Serialize, Deserialize)]
pub struct NewtonPass {
    pub(super) columns: Arc<Columns>,
    pub(super) requests: Vec<Request>,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub formula: Formula,
    pub models: Range<usize>,
    /// The variables of one model after another, and a change in them where the formula asks for one.
    pub point: Buffer,
    pub step: Buffer,
    /// Which of the source's dual variables the rows' pulls are kept in, for a rounded loss.
    pub dual: Option<usize>,
    /// The working set, if there is one.
    pub chosen: Vec<u32>,
}

pub struct Sums {
    pub totals: Totals,
    /// The rows, each times its factor: a gradient, or a product with the Hessian.
    pub vector: Buffer,
    /// The Hessian: each model's block, the products between classes, and the diagonal beyond the blocks.
    pub blocks: Buffer,
    pub coupling: Buffer,
    pub diagonal: Buffer,
}

state!(Sums { totals, vector, blocks, coupling, diagonal });

impl Query for NewtonPass {
    type Sums = Vec<Sums>;

    fn work_per_row(&self, x: &Matrix) -> usize {
        let extent = self.columns.extent;
        let entries = if extent.dense { extent.block } else { extent.block.min(x.row_length()) };
        let of_request = |Request { formula, models, .. }: &Request| {
            let of_coupling = usize::from(extent.coupled) * (models.len() * extent.order()).pow(2);
            let of_gram =
                usize::from(formula.ask == Ask::Expand) * (of_coupling + models.len() * entries.pow(2));
            models.len() * (x.work_per_row() + ROW_WORK) + of_gram / GRAM_SPEEDUP
        };
        self.requests.iter().map(of_request).sum()
    }

    fn zeros(&self) -> Result<Vec<Sums>> {
        let zeros = |Request { formula, models, point, chosen, .. }: &Request| {
            let extent = self.columns.extent.for_working_set(chosen);
            let of_hessian = |needed: bool, length| {
                Buffer::zeros(if needed && formula.ask == Ask::Expand { length } else { 0 })
            };
            Ok(Sums {
                totals: Totals::default(),
                vector: Buffer::zeros(point.len())?,
                blocks: of_hessian(true, models.len() * extent.order().pow(2))?,
                coupling: of_hessian(extent.coupled, (models.len() * extent.order()).pow(2))?,
                diagonal: of_hessian(extent.block < extent.columns, point.len())?,
            })
        };
        self.requests.iter().map(zeros).collect()
    }

    fn add(
        &self,
        Portion { examples, rows, duals }: Portion,
        sums: &mut Vec<Sums>,
        pass: &mut Pass,
    ) -> Result<()> {
        let (Columns { extent, listed, centres }, x) = (&*self.columns, &examples.data.x);
        let centring = (!centres.is_empty()).then(|| Centring::new(x.columns(), centres)).transpose()?;
        let centres = centring.as_ref().map_or(Centres::default(), Centring::centres);
        let as_given = !x.is_sparse() && extent.dense && extent.block == x.columns();
        let mut places = zeroed::<u32>(if as_given { 0 } else { x.columns() })?;
        listed
            .iter()
            .zip(0..)
            .filter(|_| !as_given)
            .for_each(|(&column, place)| places[column as usize] = place);

        let mut workers = Vec::new();
        for (request, sums) in self.requests.iter().zip(sums) {
            let pulls = request.dual.map_or(&[][..], |dual| &duals[dual * x.rows()..][..x.rows()]);
            workers.push(Worker::new(extent.for_working_set(&request.chosen), request, sums, pulls)?);
        }
        pass.in_slices(rows.len(), self.work_per_row(x), |start, length, threads| {
            let share = workers.len().div_ceil(threads);
            in_parallel(&mut workers.chunks_mut(share).collect::<Vec<_>>(), |workers| {
                let (mut batch, mut restated) = (Batch::default(), Block::default());
                batch.block.wants_tiles = true;
                batch.each(examples, rows.skip(start), length, centres, |batch| {
                    if !as_given {
                        (0..batch.block.len()).for_each(|position| batch.block.fetch_ahead(position));
                        restated.renumber(&batch.block, &places, extent.columns, !extent.dense)?;
                    }
                    workers.iter_mut().for_each(|worker| {
                        worker.add(batch, if as_given { &batch.block } else { &restated })
                    });
                    Ok(())
                })
            })
        })?;
        workers.iter_mut().for_each(Worker::flush);
        Ok(())
    }
}

/// Adds blocks of rows to the sums of one request.
struct Worker<'a> {
    extent: Extent,
    request: &'a Request,
    sums: &'a mut Sums,
    pulls: &'a [Shared],
    /// For each model.
    terms: Vec<Terms>,
    /// For each model's block, and then the coupling, where rows are dense.
    waiting: Vec<Waiting>,
    entries: Vec<(usize, f64)>,
    /// Under a working set, each variable's place in it, and a dense row's values there.
    places: Vec<u32>,
    gathered: Vec<f64>,
}

impl<'a> Worker<'a> {
    fn new(extent: Extent, request: &'a Request, sums: &'a mut Sums, pulls: &'a [Shared]) -> Result<Self> {
        let (models, has_hessian) = (request.models.len(), extent.dense && !sums.blocks.is_empty());
        let copies =
            std::iter::repeat_n(1, models).chain(extent.coupled.then_some(models)).filter(|_| has_hessian);
        let waiting = copies.map(|copies| Waiting::new(extent.block, copies)).collect::<Result<_>>()?;
        let mut places = vec![u32::MAX; if request.chosen.is_empty() { 0 } else { extent.columns }];
        request.chosen.iter().zip(0..).for_each(|(&variable, place)| places[variable as usize] = place);
        Ok(Self {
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

    fn add(&mut self, batch: &Batch, block: &Block) {
        let (Request { formula, models, point, step, .. }, stride) = (self.request, self.extent.stride());
        for (index, (terms, model)) in self.terms.iter_mut().zip(models.clone()).enumerate() {
            terms.targets = batch.model_targets(model);
            multiply(block, &point[index * stride..][..stride], &mut terms.scores);
            if !step.is_empty() {
                multiply(block, &step[index * stride..][..stride], &mut terms.moves);
            }
        }
        let ids = if self.pulls.is_empty() { &[] } else { block.ids() };
        ids.iter()
            .zip(&mut self.terms[0].pulls)
            .for_each(|(&row, pull)| *pull = self.pulls[row as usize].get());
        formula.apply(&batch.weights, block.len(), &mut self.terms, &mut self.sums.totals);
        if matches!(formula.ask, Ask::Probe { .. }) {
            ids.iter().zip(&self.terms[0].pulls).for_each(|(&row, &pull)| self.pulls[row as usize].set(pull));
        }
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

    fn flush(&mut self) {
        let Sums { blocks, coupling, .. } = &mut *self.sums;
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
