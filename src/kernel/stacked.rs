//! The kernel for one model, and for several over wide dense rows.

use super::loops::{accumulate, chains, each_bit, gather, moving, scatter};
use super::{Cursor, Kernel, LANES, Real, Span, TILE, Walker, padded, prefetch};

/// Each model's weights lie together. Dense rows are walked a vector of columns at a time (`V` is a
/// vector), and sparse rows entry by entry (`V` is `f64`). `L` is `f64` for a panel of one model.
#[derive(Clone, Copy)]
pub struct Stacked<V, L>(pub V, pub L);

/// The kernel for sparse rows. Its type is hidden so that formulas get [`Real`]'s `mul_add`: that of `f64`
/// is a slow library call where the instruction set has no fused one.
#[inline(always)]
pub fn scalar<L: Real>(lanes: L) -> Stacked<impl Real, L> {
    Stacked(0.0, lanes)
}

#[derive(Clone, Copy)]
pub struct InStack<V, L> {
    kernel: Stacked<V, L>,
    model: usize,
    /// These three count in units of `V`.
    entry: usize,
    column: usize,
    cell: usize,
}

impl<V: Real, L: Real> Stacked<V, L> {
    #[inline(always)]
    fn steps(span: Span) -> usize {
        if Self::SPARSE { span.listed.unwrap_or_default().len() } else { span.width.div_ceil(LANES) }
    }

    /// Puts the products of four rows with each of `models` into their lanes of `products`.
    #[inline(always)]
    fn dot_models<const MODELS: usize>(
        self,
        models: [usize; MODELS],
        rows: [&[f64]; TILE],
        plane: &[f64],
        products: &mut [L; TILE],
    ) {
        let (zero, length) = (self.0.splat(0.0), rows[0].len());
        let (mut sums, mut weights) = ([[zero; TILE]; MODELS], [plane; MODELS]);
        for index in 0..MODELS {
            weights[index] = &plane[models[index] * length..][..length];
        }
        for vector in 0..length / V::LANES {
            for index in 0..MODELS {
                for row in 0..TILE {
                    sums[index][row] = zero
                        .nth(rows[row], vector)
                        .mul_add(zero.nth(weights[index], vector), sums[index][row]);
                }
            }
        }
        for index in 0..MODELS {
            for row in 0..TILE {
                products[row] = products[row].with_lane(models[index], sums[index][row].sum());
            }
        }
    }

    #[inline(always)]
    fn at(self, span: Span, model: usize, entry: usize) -> InStack<V, L> {
        let column = if Self::SPARSE { span.listed.unwrap_or_default()[entry] as usize } else { entry };
        InStack { kernel: self, model, entry, column, cell: model * (padded(span.width) / V::LANES) + column }
    }
}

/// The positions of the set bits. A panel of one model can only have the first.
#[inline(always)]
fn each_model<L: Real>(models: u8, mut work: impl FnMut(usize)) {
    for model in each_bit(if L::LANES == 1 { models.min(1) } else { models }) {
        work(if L::LANES == 1 { 0 } else { model });
    }
}

impl<V: Real, L: Real> Walker for Stacked<V, L> {
    const SPARSE: bool = V::LANES == 1;
    type Lanes = L;
    type Value = V;
    type At = InStack<V, L>;

    #[inline(always)]
    fn splat(self, value: f64) -> L {
        self.1.splat(value)
    }

    #[inline(always)]
    fn fold<const UNROLLED: bool>(self, span: Span, models: u8, mut term: impl FnMut(Self::At, V) -> V) -> L {
        let mut sums = self.splat(0.0);
        each_model::<L>(
            if L::LANES == 1 { 1 } else { models },
            #[inline(always)]
            |model| {
                let sum = chains::<V, UNROLLED>(
                    self.0.splat(0.0),
                    Self::steps(span),
                    #[inline(always)]
                    |entry, sum| term(self.at(span, model, entry), sum),
                );
                sums = sums.with_lane(model, sum.sum());
            },
        );
        sums
    }

    #[inline(always)]
    fn update(self, span: Span, models: u8, mut change: impl FnMut(Self::At)) {
        each_model::<L>(
            models,
            #[inline(always)]
            |model| {
                for entry in 0..Self::steps(span) {
                    change(self.at(span, model, entry));
                }
            },
        );
    }
}

impl<V: Real, L: Real> Kernel for Stacked<V, L> {
    #[inline(always)]
    fn dot_sparse(self, span: Span, models: u8, values: &[f64], plane: &[f64], next: &[u32]) -> L {
        let mut products = self.splat(0.0);
        each_model::<L>(
            if L::LANES == 1 { 1 } else { models },
            #[inline(always)]
            |model| {
                products = products
                    .with_lane(model, gather(0.0, span, values, &plane[model * padded(span.width)..], next));
            },
        );
        products
    }

    #[inline(always)]
    fn add_sparse(self, span: Span, factor: L, values: &[f64], plane: &mut [f64]) {
        each_model::<L>(
            factor.nonzero(),
            #[inline(always)]
            |model| scatter(factor.lane(model), span, values, &mut plane[model * padded(span.width)..]),
        );
    }

    #[inline(always)]
    fn add_dense<const ROWS: usize>(
        self,
        width: usize,
        factors: [L; ROWS],
        mut rows: [&[f64]; ROWS],
        plane: &mut [f64],
    ) {
        let length = padded(width);
        rows.iter_mut().for_each(|row| *row = &row[..length]);
        // Adding zeros to a few vectors is cheaper than a branch that can't be predicted.
        each_model::<L>(
            if L::LANES == 1 && length <= 4 * LANES { 1 } else { moving(&factors) },
            #[inline(always)]
            |model| {
                let mut own = [self.0; ROWS];
                for (own, factor) in own.iter_mut().zip(&factors) {
                    *own = self.0.splat(factor.lane(model));
                }
                accumulate(
                    &mut plane[model * length..][..length],
                    own,
                    #[inline(always)]
                    |row, vector| self.0.nth(rows[row], vector),
                );
            },
        );
    }

    #[inline(always)]
    fn dot_tile(self, _: usize, models: u8, rows: [&[f64]; TILE], plane: &[f64]) -> [L; TILE] {
        let mut products = [self.splat(0.0); TILE];
        self.1.with_all_registers(
            #[inline(always)]
            || {
                // Eight chains of additions: for two models at a time, unless each vector has two.
                let mut waiting = None;
                each_model::<L>(
                    if L::LANES == 1 { 1 } else { models },
                    #[inline(always)]
                    |model| match waiting.take() {
                        _ if V::IS_SPLIT => self.dot_models([model], rows, plane, &mut products),
                        Some(other) => self.dot_models([other, model], rows, plane, &mut products),
                        None => waiting = Some(model),
                    },
                );
                if let Some(model) = waiting {
                    self.dot_models([model], rows, plane, &mut products);
                }
            },
        );
        products
    }
}

impl<V: Real> InStack<V, f64> {
    #[inline(always)]
    pub fn set_entry(self, entries: &mut [f64], value: V) {
        value.set_nth(entries, self.entry);
    }
}

impl<V: Real, L: Real> Cursor for InStack<V, L> {
    type Value = V;
    type Lanes = L;

    #[inline(always)]
    fn cell(self, plane: &[f64]) -> V {
        self.kernel.0.nth(plane, self.cell)
    }

    #[inline(always)]
    fn set(self, plane: &mut [f64], value: V) {
        value.set_nth(plane, self.cell);
    }

    #[inline(always)]
    fn entry(self, entries: &[f64]) -> V {
        self.kernel.0.nth(entries, self.entry)
    }

    #[inline(always)]
    fn column(self, columns: &[f64]) -> V {
        self.kernel.0.nth(columns, self.column)
    }

    #[inline(always)]
    fn model(self, lanes: L) -> V {
        self.kernel.0.splat(lanes.lane(self.model))
    }

    #[inline(always)]
    fn prefetch(self, plane: &[f64]) {
        prefetch(plane, self.cell * V::LANES);
    }
}
