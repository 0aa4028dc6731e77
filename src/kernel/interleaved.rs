//! The kernel for several models over sparse or narrow rows.

use super::loops::{accumulate, chains, gather, moving, scatter};
use super::{Cursor, Kernel, LANES, Real, Simd, Span, TILE, Vector, Walker, prefetch, splat};

/// The models' weights for one column lie together, in one cache line, and are worked on as one vector.
#[derive(Clone, Copy)]
pub struct Interleaved<S, const SPARSE: bool>(pub S);

#[derive(Clone, Copy)]
pub struct InLine<S> {
    simd: S,
    entry: usize,
    column: usize,
}

impl<S: Simd, const SPARSE: bool> Interleaved<S, SPARSE> {
    #[inline(always)]
    fn steps(span: Span) -> usize {
        if SPARSE { span.listed.unwrap_or_default().len() } else { span.width }
    }

    #[inline(always)]
    fn at(self, span: Span, entry: usize) -> InLine<S> {
        let column = if SPARSE { span.listed.unwrap_or_default()[entry] as usize } else { entry };
        InLine { simd: self.0, entry, column }
    }
}

impl<S: Simd, const SPARSE: bool> Walker for Interleaved<S, SPARSE> {
    const SPARSE: bool = SPARSE;
    type Lanes = Vector<S>;
    type Value = Vector<S>;
    type At = InLine<S>;

    #[inline(always)]
    fn splat(self, value: f64) -> Vector<S> {
        splat(self.0, value)
    }

    #[inline(always)]
    fn fold<const UNROLLED: bool>(
        self,
        span: Span,
        _: u8,
        mut term: impl FnMut(Self::At, Vector<S>) -> Vector<S>,
    ) -> Vector<S> {
        chains::<_, UNROLLED>(
            self.splat(0.0),
            Self::steps(span),
            #[inline(always)]
            |entry, sum| term(self.at(span, entry), sum),
        )
    }

    #[inline(always)]
    fn update(self, span: Span, models: u8, mut change: impl FnMut(Self::At)) {
        if models != 0 {
            for entry in 0..Self::steps(span) {
                change(self.at(span, entry));
            }
        }
    }
}

impl<S: Simd, const SPARSE: bool> Kernel for Interleaved<S, SPARSE> {
    #[inline(always)]
    fn dot_sparse(self, span: Span, _: u8, values: &[f64], plane: &[f64], next: &[u32]) -> Vector<S> {
        gather(self.splat(0.0), span, values, plane, next)
    }

    #[inline(always)]
    fn add_sparse(self, span: Span, factor: Vector<S>, values: &[f64], plane: &mut [f64]) {
        if factor.nonzero() != 0 {
            scatter(factor, span, values, plane);
        }
    }

    #[inline(always)]
    fn add_dense<const ROWS: usize>(
        self,
        width: usize,
        factors: [Vector<S>; ROWS],
        mut rows: [&[f64]; ROWS],
        plane: &mut [f64],
    ) {
        rows.iter_mut().for_each(|row| *row = &row[..width]);
        if moving(&factors) != 0 {
            accumulate(
                &mut plane[..width * LANES],
                factors,
                #[inline(always)]
                |row, column| self.splat(rows[row][column]),
            );
        }
    }

    #[inline(always)]
    fn dot_tile(self, width: usize, _: u8, rows: [&[f64]; TILE], plane: &[f64]) -> [Vector<S>; TILE] {
        let zero = self.splat(0.0);
        zero.with_all_registers(
            #[inline(always)]
            || {
                let (mut products, rows) = (
                    [zero; TILE],
                    [&rows[0][..width], &rows[1][..width], &rows[2][..width], &rows[3][..width]],
                );
                for (column, weights) in plane.as_chunks::<LANES>().0[..width].iter().enumerate() {
                    for (product, row) in products.iter_mut().zip(rows) {
                        *product = zero.load(weights).mul_add(row[column], *product);
                    }
                }
                products
            },
        )
    }
}

impl<S: Simd> Cursor for InLine<S> {
    type Value = Vector<S>;
    type Lanes = Vector<S>;

    #[inline(always)]
    fn cell(self, plane: &[f64]) -> Vector<S> {
        splat(self.simd, 0.0).nth(plane, self.column)
    }

    #[inline(always)]
    fn set(self, plane: &mut [f64], value: Vector<S>) {
        value.set_nth(plane, self.column);
    }

    #[inline(always)]
    fn entry(self, entries: &[f64]) -> Vector<S> {
        splat(self.simd, entries[self.entry])
    }

    #[inline(always)]
    fn column(self, columns: &[f64]) -> Vector<S> {
        splat(self.simd, columns[self.column])
    }

    #[inline(always)]
    fn model(self, lanes: Vector<S>) -> Vector<S> {
        lanes
    }

    #[inline(always)]
    fn prefetch(self, plane: &[f64]) {
        prefetch(plane, self.column * LANES);
    }
}
