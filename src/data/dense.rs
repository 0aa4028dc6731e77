//! Stages dense rows.

use super::{Block, Centres, Element, LARGEST, Rows};
use crate::error::Result;
use crate::kernel::{LANES, Real, Simd, Vector, inlined, load, padded, prefetch, splat};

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
    // The row that takes each place in the next block is fetched line by line, at the pace of the copy.
    let (ids, next) = (rows.first(), rows.skip(count).first());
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
        let (source, next, mut size) =
            (&values[row as usize * width..][..width], next as usize * width, splat(simd, 0.0));
        let mut copy = inlined(
            #[inline(always)]
            |start: usize| {
                prefetch(values, next + start);
                let vector = load(simd, &source[start..]);
                size += vector.abs();
                if centred { vector - load(simd, &centres[start..]) } else { vector }
                    .store(&mut target[start..]);
            },
        );
        for vector in 0..last.div_ceil(LANES) {
            copy(vector * LANES);
        }
        // The last vector overlaps the one before it, rather than reach past the row.
        copy(last);
        prefetch(values, next + width - 1);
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
