//! Sums over the rows. Those of parts add up to those of the whole, wherever the parts are.
//!
//! So a large sum is taken in *portions*, which threads can share. How many there are follows from the data alone,
//! and they are added in order, so the number of threads can't change a bit.

use super::pass::THREAD_WORK;
use super::{Chunk, Dataset, Examples, Matrix, Pass, Rows};
use crate::error::Result;
use crate::kernel::{Shared, State};

const MOST_PORTIONS: usize = 64;
/// A portion must have this much work for each of its sums, which have to be cleared and added.
const WORK_PER_SUM: usize = 128;

pub trait Query: Sync {
    type Sums: State + Send;

    /// Refuses data that it can't be asked of.
    fn check(&self, _data: &Dataset) -> Result<()> {
        Ok(())
    }

    /// What a row costs, in dense entries.
    fn work_per_row(&self, x: &Matrix) -> usize;
    fn zeros(&self) -> Result<Self::Sums>;
    fn add(&self, portion: Portion, sums: &mut Self::Sums, pass: &mut Pass) -> Result<()>;
}

/// Some rows of a [`Chunk`]. Only their own dual variables may be written.
#[derive(Clone, Copy)]
pub struct Portion<'a> {
    pub examples: Examples<'a>,
    pub rows: Rows<'a>,
    pub duals: &'a [Shared],
}

impl<'a> From<Chunk<'a>> for Portion<'a> {
    fn from(Chunk { examples, rows, duals }: Chunk<'a>) -> Self {
        Self { examples, rows, duals: Shared::all(duals) }
    }
}

/// Adds what `query` finds in the `whole` to `sums`.
pub fn add_up<Q: Query>(query: &Q, whole: Portion, sums: &mut Q::Sums, pass: &mut Pass) -> Result<()> {
    query.check(whole.examples.data)?;
    let (rows, work) =
        (whole.rows, whole.rows.len().saturating_mul(query.work_per_row(&whole.examples.data.x)));
    // Their number and their size grow alike, since threads wait for each other after each.
    let most =
        (work / THREAD_WORK * 2).isqrt().min(work / WORK_PER_SUM / sums.count().max(1)).min(rows.len());
    let count = 1 << most.clamp(1, MOST_PORTIONS).ilog2();
    if count == 1 {
        return query.add(whole, sums, pass);
    }
    let length = rows.len().div_ceil(count);
    for starts in Vec::from_iter((0..rows.len()).step_by(length)).chunks(pass.threads) {
        let portion =
            |&start: &usize| Ok((Portion { rows: rows.skip(start).take(length), ..whole }, query.zeros()?));
        let mut portions = starts.iter().map(portion).collect::<Result<Vec<_>>>()?;
        pass.share_out(&mut portions, work, |(portion, sums), pass| query.add(*portion, sums, pass))?;
        portions.iter().for_each(|(_, own)| sums.add_flat(&own.flatten()));
    }
    Ok(())
}
