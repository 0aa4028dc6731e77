//! The recent rows of a stream's head, which refits may go over again and again.

use crate::data::Batch;
use crate::error::Result;
use crate::kernel::{
    Buffer, Cursor, Kernel, Span, Walker, padded, splat, state, update, vectorized, with_kernel,
};
use crate::solver::newton::Waiting;

/// It holds this many rows, or twice as many as a refit has weights, so that their Hessian costs more than factorizing it.
const LEAST_ROWS: usize = 256;

#[derive(Default)]
pub struct Window {
    /// Centred, each with a 1 for the intercept, and padded.
    window_rows: Buffer,
    /// One model's after another.
    window_targets: Buffer,
    /// Laid out as those, unless it is empty.
    window_offsets: Buffer,
    window_weights: Buffer,
    window_length: f64,
    width: usize,
}

state!(Window { window_rows, window_targets, window_offsets, window_weights, window_length });

impl Window {
    /// For `models` that are refitted so many `classes` at a time.
    pub fn new(width: usize, (models, classes): (usize, usize), has_offsets: bool) -> Result<Self> {
        let capacity = padded(LEAST_ROWS.max(2 * width * classes));
        Ok(Self {
            window_rows: Buffer::zeros(capacity * padded(width + 1))?,
            window_targets: Buffer::zeros(capacity * models)?,
            window_offsets: Buffer::zeros(if has_offsets { capacity * models } else { 0 })?,
            window_weights: Buffer::zeros(capacity)?,
            window_length: 0.0,
            width,
        })
    }

    /// Takes over the rows of a narrower window. What its new columns added to them is in their offsets.
    pub fn inherit(&mut self, old: &Self) {
        for (target, row) in self.window_rows.chunks_exact_mut(padded(self.width + 1)).zip(old.rows()) {
            target[..old.width].copy_from_slice(&row[..old.width]);
            target[self.width] = 1.0;
        }
        let capacities = (self.window_weights.len(), old.window_weights.len().max(1));
        for (new, old) in [
            (&mut self.window_targets, &old.window_targets),
            (&mut self.window_offsets, &old.window_offsets),
            (&mut self.window_weights, &old.window_weights),
        ] {
            let runs = new.chunks_exact_mut(capacities.0).zip(old.chunks_exact(capacities.1));
            runs.for_each(|(new, old)| new[..old.len()].copy_from_slice(old));
        }
        self.window_length = old.window_length;
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn len(&self) -> usize {
        (self.window_length as usize).min(self.window_weights.len())
    }

    /// The rows that it can still take.
    pub fn room(&self) -> usize {
        self.window_weights.len() - self.len()
    }

    /// Padded with zeros, as are the targets.
    pub fn weights(&self) -> &[f64] {
        &self.window_weights[..padded(self.len())]
    }

    pub fn targets(&self, model: usize) -> &[f64] {
        &self.window_targets[model * self.window_weights.len()..][..padded(self.len())]
    }

    /// What is added to one model's scores; empty for nothing.
    pub fn offsets(&self, model: usize) -> &[f64] {
        self.window_offsets.get(model * self.window_weights.len()..).unwrap_or_default()
    }

    pub fn last_row(&self) -> &[f64] {
        &self.window_rows[(self.len() - 1) * padded(self.width + 1)..][..self.width]
    }

    pub fn set_last_offset(&mut self, model: usize, offset: f64) {
        let index = model * self.window_weights.len() + self.len() - 1;
        self.window_offsets[index] = offset;
    }

    fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.window_rows.chunks_exact(padded(self.width + 1)).take(self.len())
    }

    /// Adds a row's values in the columns that are `members`, or in all.
    pub fn push(&mut self, batch: &Batch, position: usize, members: Option<&[u32]>) {
        let (stride, capacity) = (padded(self.width + 1), self.window_weights.len());
        if self.room() > 0 {
            let (index, row) = (self.len(), batch.block.row(position));
            let target = &mut self.window_rows[index * stride..][..stride];
            match (row.span.listed, members) {
                (None, None) => target[..row.values.len()].copy_from_slice(row.values),
                (None, Some(members)) => target
                    .iter_mut()
                    .zip(members)
                    .for_each(|(value, &column)| *value = row.values[column as usize]),
                (Some(columns), _) => {
                    for (column, &value) in columns.iter().zip(row.values) {
                        let place = members.map_or(Some(*column as usize), |all| {
                            all.iter().position(|member| member == column)
                        });
                        place.into_iter().for_each(|place| target[place] = value);
                    }
                }
            }
            target[self.width] = 1.0;
            for (model, targets) in self.window_targets.chunks_exact_mut(capacity).enumerate() {
                targets[index] = batch.target(position, model);
            }
            (self.window_weights[index], self.window_length) =
                (batch.weights[position], self.window_length + 1.0);
        }
    }

    /// Leaves no trace of the rows.
    pub fn clear(&mut self) {
        [&mut self.window_rows, &mut self.window_targets, &mut self.window_offsets, &mut self.window_weights]
            .into_iter()
            .for_each(|all| all.fill(0.0));
        self.window_length = 0.0;
    }

    /// Subtracts `shifts`, which are laid out as a row is.
    pub fn shift(&mut self, shifts: &[f64]) {
        let (length, width) = (self.len(), self.width);
        with_kernel!(dense: kernel => for row in self.window_rows.chunks_exact_mut(shifts.len()).take(length) {
            kernel.add_dense(width + 1, [-1.0], [shifts], row);
        });
    }

    /// The rows' products with the `variables` of one of so many `classes` after another, each padded.
    pub fn products(&self, variables: &[f64], classes: usize) -> Vec<f64> {
        let (length, span) = (padded(self.len()), Span::all(self.width + 1));
        let mut products = vec![0.0; classes * length];
        with_kernel!(dense: kernel => for (class, products) in products.chunks_exact_mut(length).enumerate() {
            for (product, row) in products.iter_mut().zip(self.rows()) {
                *product = kernel.dot(span, 1, row, &variables[class * span.width..]);
            }
        });
        products
    }

    /// Adds the rows times their `slopes` to a `gradient`, and their squares times their `curvatures` to a `diagonal`.
    pub fn accumulate(
        &self,
        (slopes, gradient): (&[f64], &mut [f64]),
        (curvatures, diagonal): (&[f64], &mut [f64]),
    ) {
        let (length, span) = (padded(self.len()), Span::all(self.width + 1));
        with_kernel!(dense: kernel => for class in 0..slopes.len() / length {
            let (gradient, diagonal) = (&mut gradient[class * span.width..], &mut diagonal[class * span.width..]);
            for ((row, &slope), &curvature) in self.rows().zip(&slopes[class * length..]).zip(&curvatures[class * length..]) {
                update!(kernel, span, 1, |at| {
                    at.add(gradient, slope, at.entry(row));
                    at.add(diagonal, curvature, at.entry(row) * at.entry(row));
                });
            }
        });
    }

    /// Adds their outer products times their `curvatures` to the lower triangle of `sum`; and between two classes,
    /// times minus the product of their `shares`.
    pub fn add_hessian(&self, curvatures: &[f64], shares: &[f64], sum: &mut [f64]) -> Result<()> {
        if shares.is_empty() {
            return self.add_outer_products(
                &curvatures.iter().map(|curvature| curvature.max(0.0).sqrt()).collect::<Vec<_>>(),
                sum,
            );
        }
        let (order, count, mut own) = (self.width + 1, sum.len().isqrt(), vec![0.0; (self.width + 1).pow(2)]);
        let mut coupling = Buffer::zeros(sum.len())?;
        self.add_outer_products(shares, &mut coupling)?;
        for (first, curvatures) in (0..).step_by(order).zip(curvatures.chunks_exact(padded(self.len()))) {
            own.fill(0.0);
            self.add_hessian(curvatures, &[], &mut own)?;
            for (line, own) in coupling[first * count..].chunks_exact_mut(count).zip(own.chunks_exact(order))
            {
                line[first..].iter_mut().zip(own).for_each(|(entry, own)| *entry = -own);
            }
        }
        sum.iter_mut().zip(&*coupling).for_each(|(sum, entry)| *sum -= entry);
        Ok(())
    }

    /// Adds those of each row's copies, one for each class, times their `factors`.
    fn add_outer_products(&self, factors: &[f64], sum: &mut [f64]) -> Result<()> {
        let length = padded(self.len());
        let mut waiting = Waiting::new(self.width, factors.len() / length)?;
        vectorized!(simd => for (index, row) in self.rows().enumerate() {
            let own = factors[index..].iter().step_by(length).copied();
            if own.clone().any(|factor| factor != 0.0) {
                waiting.push(splat(simd, 0.0), row, own, sum);
            }
        });
        waiting.flush(sum);
        Ok(())
    }
}
