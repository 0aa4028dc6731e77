//! Reads dense rows where they lie. A pass that does little with each value would spend most of its time staging it.

use super::dense::load_fewer;
use super::{BLOCK_ROWS, Block, Element, LARGEST};
use crate::kernel::{LANES, Real, Simd, TILE, Vector, inlined, load, prefetch, splat};

/// What is done with a few rows, from the `first` of a block on.
pub trait Reader {
    fn read<S: Simd, T: Element, const ROWS: usize>(&mut self, first: usize, tile: &mut Tile<S, T, ROWS>);
}

pub struct Tile<'a, S: Simd, T, const ROWS: usize> {
    pub simd: S,
    values: &'a [T],
    width: usize,
    /// The rows, and those to fetch meanwhile.
    ids: &'a [u32],
    ahead: &'a [u32],
    /// Of the values so far, which shows one that is out of range.
    all_squares: Vector<S>,
}

impl<S: Simd, T: Element, const ROWS: usize> Tile<'_, S, T, ROWS> {
    /// Visits the rows a vector of columns at a time. The last is padded with zeros.
    #[inline(always)]
    pub fn each_vector(&mut self, mut visit: impl FnMut(usize, [Vector<S>; ROWS])) {
        let Self { simd, values, width, .. } = *self;
        let (whole, mut rows, mut ahead) = (width / LANES, [values; ROWS], [0; ROWS]);
        for row in 0..ROWS {
            (rows[row], ahead[row]) =
                (&values[self.ids[row] as usize * width..], self.ahead[row] as usize * width);
            assert!(rows[row].len() >= width);
            prefetch(values, ahead[row] + width - 1);
        }
        let mut vectors = [self.all_squares; ROWS];
        let mut take = inlined(
            #[inline(always)]
            |index: usize, vectors: [Vector<S>; ROWS]| {
                let mut squares = vectors[0] * vectors[0];
                for row in 0..ROWS {
                    prefetch(values, ahead[row] + index * LANES);
                    squares = if row == 0 { squares } else { vectors[row].mul_add(vectors[row], squares) };
                }
                self.all_squares += squares;
                visit(index, vectors);
            },
        );
        for index in 0..whole {
            for row in 0..ROWS {
                vectors[row] = load(simd, &rows[row].as_chunks::<LANES>().0[index]);
            }
            take(index, vectors);
        }
        if width > whole * LANES {
            for row in 0..ROWS {
                vectors[row] = load_fewer(simd, &rows[row][whole * LANES..], width % LANES);
            }
            take(whole, vectors);
        }
    }
}

/// Hands the rows that `block` has selected to `reader`, and says whether all their values are surely in range.
#[inline(always)]
pub fn read<S: Simd, T: Element>(
    simd: S,
    values: &[T],
    (block, ahead): (&Block, &[u32; BLOCK_ROWS]),
    reader: &mut impl Reader,
) -> bool {
    let (width, mut first, mut all_squares) = (block.width(), 0, splat(simd, 0.0));
    while first < block.len() {
        let (ids, ahead) = (&block.ids()[first..], &ahead[first..]);
        if ids.len() >= TILE {
            let mut tile = Tile::<_, _, TILE> { simd, values, width, ids, ahead, all_squares };
            reader.read(first, &mut tile);
            (first, all_squares) = (first + TILE, tile.all_squares);
        } else {
            let mut tile = Tile::<_, _, 1> { simd, values, width, ids, ahead, all_squares };
            reader.read(first, &mut tile);
            (first, all_squares) = (first + 1, tile.all_squares);
        }
    }
    all_squares.sum() <= LARGEST * LARGEST / 2.0
}

/// Multiplies the rows by one model's weights.
pub struct Products<'a> {
    pub weights: &'a [f64],
    pub products: &'a mut [f64],
}

impl Reader for Products<'_> {
    #[inline(always)]
    fn read<S: Simd, T: Element, const ROWS: usize>(&mut self, first: usize, tile: &mut Tile<S, T, ROWS>) {
        let (mut sums, weights) = ([splat(tile.simd, 0.0); ROWS], self.weights);
        tile.each_vector(
            #[inline(always)]
            |index, vectors| {
                for row in 0..ROWS {
                    sums[row] = vectors[row].mul_add(sums[row].nth(weights, index), sums[row]);
                }
            },
        );
        for (product, sum) in self.products[first..][..ROWS].iter_mut().zip(sums) {
            *product = sum.sum();
        }
    }
}
