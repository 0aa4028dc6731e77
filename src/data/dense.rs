//! Stages dense rows.

use std::ops::RangeInclusive;

use super::{Block, Centres, Element, LARGEST, Rows};
use crate::error::Result;
use crate::kernel::{LANES, Real, Simd, Vector, inlined, load, padded, prefetch, splat};

/// Rows of so many bytes are fetched one with each step, so that memory works while the steps do. Shorter ones aren't
/// worth the trouble, and longer ones would hold the step up.
const FETCHED_BETWEEN_STEPS: RangeInclusive<usize> = 128..=1024;

/// Fills `block` with the rows it has selected, and says whether all their values are surely in range.
#[inline(always)]
pub fn stage<S: Simd, T: Element>(
    simd: S,
    values: &[T],
    rows: Rows,
    centres: Centres,
    block: &mut Block,
) -> Result<bool> {
    let (count, width, stride) = (block.len(), block.width(), padded(block.width()));
    block.values.make_room(count * stride)?;
    let centred = !centres.columns.is_empty();
    let mut magnitude = splat(simd, 0.0);
    // The row that takes each place in the next block is fetched by the visit to this one, or at the pace of the copy.
    let (ids, next) = (rows.first(), rows.skip(count).first());
    let is_left = block.is_stepped_on && FETCHED_BETWEEN_STEPS.contains(&(width * size_of::<T>()));
    block.ahead.fetched.set(if is_left { 0 } else { usize::MAX });
    if is_left {
        block.ahead.rows = std::array::from_fn(
            #[inline(always)]
            |position| (next[position] as usize * width, width),
        );
    }
    let targets = block.values.chunks_exact_mut(stride).zip(ids[..count].iter().zip(next));
    if width < LANES {
        for (target, (&row, next)) in targets {
            prefetch(values, next as usize * width);
            prefetch(values, next as usize * width + width - 1);
            let vector = load_fewer(simd, &values[row as usize * width..], width);
            magnitude += vector.abs();
            if centred { vector - load(simd, centres.values) } else { vector }.store(target);
        }
        return Ok(magnitude.sum() <= LARGEST);
    }
    let (last, centres) = (width - LANES, if centred { &centres.values[..width] } else { &[] });
    for (target, (&row, next)) in targets {
        let (source, mut size) = (&values[row as usize * width..][..width], splat(simd, 0.0));
        let mut ahead = next as usize * width;
        let mut copy = inlined(
            #[inline(always)]
            |source: &[T], centres: &[f64], target: &mut [f64]| {
                if !is_left {
                    prefetch(values, ahead);
                    ahead += LANES;
                }
                let vector = load(simd, source);
                size += vector.abs();
                if centred { vector - load(simd, centres) } else { vector }.store(target);
            },
        );
        let vectors = source.as_chunks::<LANES>().0.iter().zip(target.as_chunks_mut::<LANES>().0);
        for (vector, (source, target)) in vectors.enumerate() {
            copy(source, centres.get(vector * LANES..).unwrap_or_default(), target);
        }
        // The last vector overlaps the one before it, rather than reach past the row.
        if width % LANES > 0 {
            copy(&source[last..], centres.get(last..).unwrap_or_default(), &mut target[last..]);
        }
        if !is_left {
            prefetch(values, next as usize * width + width - 1);
        }
        magnitude += size;
    }
    Ok(magnitude.sum() <= LARGEST)
}

/// The first `count` of `source`, and zeros to fill a vector.
#[inline(always)]
pub fn load_fewer<S: Simd, T: Element>(simd: S, source: &[T], count: usize) -> Vector<S> {
    let zero = splat(simd, 0.0);
    match source.get(..LANES) {
        Some(with_neighbours) => {
            load(simd, with_neighbours).when(zero.each_lane(|lane| lane as f64).lt(count as f64), 0.0)
        }
        None => zero.each_lane(|lane| if lane < count { source[lane].into() } else { 0.0 }),
    }
}
