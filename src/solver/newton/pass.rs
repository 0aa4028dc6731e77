//! The sums over the rows that Newton's method needs.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::Columns;
use super::rows::{Ask, Formula, Totals};
use super::worker::Worker;
use crate::data::{Batch, Block, Centres, Centring, Matrix, Pass, Portion, Query, ROW_WORK, in_parallel};
use crate::error::Result;
use crate::kernel::{Buffer, state, zeroed};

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

        let expanding = self.requests.iter().filter(|request| request.formula.ask == Ask::Expand);
        let in_slabs = as_given && extent.suits_slabs(expanding.map(|request| request.models.len()).sum());

        let mut workers = Vec::new();
        for (request, sums) in self.requests.iter().zip(sums) {
            let pulls = request.dual.map_or(&[][..], |dual| &duals[dual * x.rows()..][..x.rows()]);
            workers.push(Worker::new(
                extent.for_working_set(&request.chosen),
                request,
                sums,
                pulls,
                in_slabs,
            )?);
        }
        pass.in_slices(rows.len(), self.work_per_row(x), |start, length, threads| {
            let share = workers.len().div_ceil(threads);
            in_parallel(&mut workers.chunks_mut(share).collect::<Vec<_>>(), threads, |workers| {
                let (mut batch, mut restated) = (Batch::default(), Block::default());
                if in_slabs {
                    return batch.each_slab(
                        examples,
                        rows.skip(start).take(length),
                        centres,
                        |batch, slab| workers.iter_mut().for_each(|worker| worker.add_slab(batch, slab)),
                    );
                }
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
