//! The recent rows of a narrow stream, which refits may go over again and again.

use crate::data::Batch;
use crate::error::Result;
use crate::kernel::{Buffer, Cursor, Kernel, Real, Span, padded, splat, state, vectorized, with_kernel};
use crate::solver::newton::Waiting;

/// It holds this many rows, or twice as many as columns, so that their Hessian costs more than factorizing it.
const LEAST_ROWS: usize = 256;

pub struct Window {
    /// Centred, each with a 1 for the intercept, and padded.
    window_rows: Buffer,
    /// One model's after another.
    window_targets: Buffer,
    window_weights: Buffer,
    window_length: f64,
    width: usize,
}

state!(Window { window_rows, window_targets, window_weights, window_length });

impl Window {
    pub fn new(width: usize, models: usize) -> Result<Self> {
        let capacity = padded(LEAST_ROWS.max(2 * width));
        Ok(Self {
            window_rows: Buffer::zeros(capacity * padded(width + 1))?,
            window_targets: Buffer::zeros(capacity * models)?,
            window_weights: Buffer::zeros(capacity)?,
            window_length: 0.0,
            width,
        })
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

    fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.window_rows.chunks_exact(padded(self.width + 1)).take(self.len())
    }

    pub fn push(&mut self, batch: &Batch, position: usize) {
        let (stride, capacity) = (padded(self.width + 1), self.window_weights.len());
        if self.room() > 0 {
            let (index, row) = (self.len(), batch.block.row(position));
            let target = &mut self.window_rows[index * stride..][..stride];
            match row.span.listed {
                Some(columns) => columns
                    .iter()
                    .zip(row.values)
                    .for_each(|(&column, &value)| target[column as usize] = value),
                None => target[..row.values.len()].copy_from_slice(row.values),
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
        [&mut self.window_rows, &mut self.window_targets, &mut self.window_weights]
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

    /// Each row's product with `variables`, padded.
    pub fn products(&self, variables: &[f64]) -> Vec<f64> {
        let (mut products, span) = (vec![0.0; padded(self.len())], Span::all(self.width + 1));
        with_kernel!(dense: kernel => for (product, row) in products.iter_mut().zip(self.rows()) {
            *product = kernel.dot(span, 1, row, variables);
        });
        products
    }

    /// Adds the rows times their `slopes` to a `gradient`, and their squares times their `curvatures` to a `diagonal`.
    pub fn accumulate(
        &self,
        (slopes, gradient): (&[f64], &mut [f64]),
        (curvatures, diagonal): (&[f64], &mut [f64]),
    ) {
        with_kernel!(dense: kernel => for ((row, &slope), &curvature) in self.rows().zip(slopes).zip(curvatures) {
            kernel.update(Span::all(self.width + 1), 1, #[inline(always)] |at| {
                at.add(gradient, slope, at.entry(row));
                at.add(diagonal, curvature, at.entry(row) * at.entry(row));
            });
        });
    }

    /// Adds their outer products times their `curvatures` to the lower triangle of `sum`.
    pub fn add_hessian(&self, curvatures: &[f64], sum: &mut [f64]) -> Result<()> {
        let mut waiting = Waiting::new(self.width, 1)?;
        vectorized!(simd => for (row, &curvature) in self.rows().zip(curvatures).filter(|pair| *pair.1 > 0.0) {
            waiting.push(splat(simd, 0.0), row, [Real::sqrt(curvature)].into_iter(), sum);
        });
        waiting.flush(sum);
        Ok(())
    }
}
