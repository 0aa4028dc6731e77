//! The order of the rows. It depends on the generator's stream alone, so a seed keeps its meaning.

use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::Dataset;
use crate::error::{Error, Result};
use crate::kernel::prefetch;

pub type Generator = rand_xoshiro::Xoshiro256PlusPlus;

pub fn seeded(seed: u64) -> Generator {
    Generator::seed_from_u64(seed)
}

/// How one pass goes through the rows.
pub enum Order<'a> {
    AsGiven,
    Shuffled(&'a mut Generator),
    /// Shuffled, except that neighbours may stay close, which spares the cache.
    InRuns(&'a mut Generator, Runs),
    /// As many draws as rows, with replacement.
    Drawn(&'a mut Generator),
}

/// Runs of `length` neighbours, of which so many go `abreast`: they take turns, so that like rows don't come in a row.
#[derive(Clone, Copy)]
pub struct Runs {
    pub length: usize,
    pub abreast: usize,
}

impl Runs {
    pub const NONE: Self = Self { length: 1, abreast: 1 };
}

/// Uniform below `bound`, with a bias of at most `bound / 2⁶⁴`.
#[inline(always)]
pub fn below(generator: &mut Generator, bound: usize) -> usize {
    ((u128::from(generator.next_u64()) * bound as u128) >> 64) as usize
}

/// Fisher and Yates.
pub fn shuffle<T>(generator: &mut Generator, items: &mut [T]) {
    // The draws don't depend on the items, so a run of them is made first, and their items fetched meanwhile.
    const RUN: usize = 32;
    let (mut local, mut length) = (generator.clone(), items.len());
    while length > 1 {
        let partners = &mut [0; RUN][..RUN.min(length - 1)];
        for (step, partner) in partners.iter_mut().enumerate() {
            *partner = below(&mut local, length - step);
            prefetch(items, *partner);
        }
        for &mut partner in partners {
            length -= 1;
            items.swap(length, partner);
        }
    }
    *generator = local;
}

/// Moves a random `fraction` of each class out of `rows`, and returns it. Both keep their order.
pub fn hold_out(
    generator: &mut Generator,
    data: &Dataset,
    rows: &mut Vec<u32>,
    fraction: f64,
) -> Result<Vec<u32>> {
    let mut left = vec![0; data.outputs().classes()];
    rows.iter().for_each(|&row| left[data.class(row as usize)] += 1);
    // Rounding up the running total, not each class, keeps the overall share; every class keeps a training row.
    let (mut seen, mut taken) = (0, 0);
    let quota = |&count: &usize| {
        seen += count;
        let quota =
            ((seen as f64 * fraction).ceil() as usize).saturating_sub(taken).min(count.saturating_sub(1));
        taken += quota;
        quota
    };
    let mut wanted: Vec<usize> = left.iter().map(quota).collect();
    if taken == 0 {
        return Err(Error::Data(format!(
            "early_stopping cannot hold out any of {} rows: turn it off",
            rows.len()
        )));
    }
    let mut held = Vec::with_capacity(taken);
    rows.retain(|&row| {
        let class = data.class(row as usize);
        let chosen = below(generator, left[class]) < wanted[class];
        left[class] -= 1;
        if chosen {
            wanted[class] -= 1;
            held.push(row);
        }
        !chosen
    });
    Ok(held)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_the_same_order_in_every_release() {
        let mut rows = [0, 1, 2, 3, 4, 5, 6, 7];
        shuffle(&mut seeded(0), &mut rows);
        assert_eq!(rows, [5, 3, 4, 1, 0, 6, 7, 2]);
    }

    #[test]
    fn every_permutation_is_equally_likely() {
        let (mut generator, mut counts) = (seeded(1), std::collections::HashMap::new());
        for _ in 0..24_000 {
            let mut rows = [0, 1, 2, 3];
            shuffle(&mut generator, &mut rows);
            *counts.entry(rows).or_insert(0) += 1;
        }
        assert_eq!(counts.len(), 24);
        assert!(counts.values().all(|count| (880..1120).contains(count)), "{counts:?}");
    }
}
