//! The inner loops that the kernels share, over a plane of numbers or of vectors.

use super::{Real, Span, inlined, prefetch};

/// Folds over `0..steps`, if `UNROLLED` in four independent chains, to hide the latency of each addition.
#[inline(always)]
pub fn chains<V: Real, const UNROLLED: bool>(
    zero: V,
    steps: usize,
    mut term: impl FnMut(usize, V) -> V,
) -> V {
    let (mut sum, mut step) = (zero, 0);
    if UNROLLED && steps >= 8 {
        let (mut b, mut c, mut d) = (zero, zero, zero);
        while step + 3 < steps {
            (sum, b, c, d) = (term(step, sum), term(step + 1, b), term(step + 2, c), term(step + 3, d));
            step += 4;
        }
        sum = (sum + b) + (c + d);
    }
    for step in step..steps {
        sum = term(step, sum);
    }
    sum
}

/// The product of a sparse row with a plane of `V`. Whole chunks spare it all but one bounds check an entry.
/// The cells of the `next` row are fetched along the way, which keeps memory busier than a burst would.
#[inline(always)]
pub fn gather<V: Real>(zero: V, span: Span, values: &[f64], plane: &[f64], next: &[u32]) -> V {
    let columns = span.listed.unwrap_or_default();
    let (mut fetched, fetch) = (
        0,
        inlined(
            #[inline(always)]
            |&column: &u32| prefetch(plane, column as usize * V::LANES),
        ),
    );
    let ((columns, last_columns), (values, last_values)) =
        (columns.as_chunks::<4>(), values[..columns.len()].as_chunks::<4>());
    let mut sums = [zero; 4];
    for (columns, values) in columns.iter().zip(values) {
        if let Some(next) = next[fetched..].first_chunk::<4>() {
            next.iter().for_each(fetch);
            fetched += 4;
        }
        for chain in 0..4 {
            sums[chain] = zero.nth(plane, columns[chain] as usize).mul_add(values[chain], sums[chain]);
        }
    }
    for (&column, &value) in last_columns.iter().zip(last_values) {
        sums[0] = zero.nth(plane, column as usize).mul_add(value, sums[0]);
    }
    next[fetched..].iter().for_each(fetch);
    (sums[1] + sums[2]) + sums[3] + sums[0]
}

/// Adds to each `V` of `cells` its multiples of the rows' entries, as `read` gives them.
#[inline(always)]
pub fn accumulate<V: Real, const ROWS: usize>(
    cells: &mut [f64],
    factors: [V; ROWS],
    read: impl Fn(usize, usize) -> V,
) {
    for (index, cell) in cells.chunks_exact_mut(V::LANES).enumerate() {
        let mut sum = factors[0].load(cell);
        for (row, &factor) in factors.iter().enumerate() {
            sum = read(row, index).mul_add(factor, sum);
        }
        sum.store(cell);
    }
}

/// The models that any of `factors` changes.
#[inline(always)]
pub fn moving<L: Real>(factors: &[L]) -> u8 {
    let mut sizes = factors[0].abs();
    for factor in &factors[1..] {
        sizes = sizes + factor.abs();
    }
    sizes.nonzero()
}

/// Adds `factor` times a sparse row, which has no column twice, to a plane of `V`.
#[inline(always)]
pub fn scatter<V: Real>(factor: V, span: Span, values: &[f64], plane: &mut [f64]) {
    let columns = span.listed.unwrap_or_default();
    let ((columns, last_columns), (values, last_values)) =
        (columns.as_chunks::<4>(), values[..columns.len()].as_chunks::<4>());
    for (columns, values) in columns.iter().zip(values) {
        for (&column, &value) in columns.iter().zip(values) {
            factor.mul_add(value, factor.nth(plane, column as usize)).set_nth(plane, column as usize);
        }
    }
    for (&column, &value) in last_columns.iter().zip(last_values) {
        factor.mul_add(value, factor.nth(plane, column as usize)).set_nth(plane, column as usize);
    }
}

/// The positions of the set `bits`.
#[inline(always)]
pub fn each_bit(bits: impl Into<u32>) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits.into()), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}
