//! Stages dense rows.

use super::{Block, Centres, Element, LARGEST, Rows};
use crate::error::Result;
use crate::simd::{LANES, Real, Simd, load, padded, prefetch, splat};

/// Fills `block` with the rows it has selected, and says whether all their values are surely in range.
#[inline(always)]
pub fn stage<S: Simd, T: Element>(simd: S, values: &[T], rows: Rows, centres: Centres, block: &mut Block) -> Result<bool> {
    let (count, width, stride) = (block.len(), block.width(), padded(block.width()));
    block.values.make_room(count * stride)?;
    let centred = !centres.columns.is_empty();
    let mut magnitude = splat(simd, 0.0);
    for (position, target) in block.values.chunks_exact_mut(stride).take(count).enumerate() {
        let row = rows.get(position).unwrap_or(0);
        let source = &values[row * width..][..width];
        // The row that takes this place in the next block is fetched line by line, at the pace of the copy.
        let next = rows.get(position + count).unwrap_or(row) * width;
        prefetch(values, next + width - 1);
        if width < LANES {
            prefetch(values, next);
            let mut size = 0.0;
            for (column, (target, &value)) in target.iter_mut().zip(source).enumerate() {
                size += f64::abs(value.into());
                *target = value.into() - if centred { centres.values[column] } else { 0.0 };
            }
            magnitude = magnitude + size;
            continue;
        }
        // The last vector overlaps the one before it, rather than reach past the row.
        let mut size = splat(simd, 0.0);
        for start in (0..stride / LANES).map(|vector| (vector * LANES).min(width - LANES)) {
            prefetch(values, next + start);
            let vector = load(simd, &source[start..]);
            size = size + vector.abs();
            let vector = if centred { vector - load(simd, &centres.values[start..]) } else { vector };
            vector.store(&mut target[start..]);
        }
        magnitude = magnitude + size;
    }
    Ok(magnitude.sum() <= LARGEST)
}
