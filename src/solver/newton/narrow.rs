//! The products and sums of a pass over narrow rows, which come in a [`Slab`].

use crate::data::{ByRow, Column, Slab, as_column};
use crate::error::Result;
use crate::kernel::{Buffer, LANES, Real, splat, vectorized};

/// Each row's product with one model's variables.
pub fn multiply(slab: &Slab, variables: &[f64], products: &mut ByRow) {
    vectorized!(simd => {
        let (zero, columns) = (splat(simd, 0.0), slab.columns());
        let mut sums: Column<_> = [zero; _];
        for &column in slab.live() {
            for (sum, value) in sums.iter_mut().zip(as_column(zero, &columns[column])) {
                *sum = value.mul_add(variables[column], *sum);
            }
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            sum.set_nth(products, vector);
        }
    });
}

/// One model's sums, each as a vector whose lanes are added only at the end.
pub struct LaneSums {
    order: usize,
    vector: Buffer,
    /// The lower triangle, line after line.
    hessian: Buffer,
}

#[inline(always)]
fn line_start(line: usize) -> usize {
    line * (line + 1) / 2
}

impl LaneSums {
    pub fn new(order: usize, has_hessian: bool) -> Result<Self> {
        let entries = if has_hessian { line_start(order) } else { 0 };
        Ok(Self { order, vector: Buffer::zeros(order * LANES)?, hessian: Buffer::zeros(entries * LANES)? })
    }

    /// Adds each row, times its factor.
    pub fn add_rows(&mut self, slab: &Slab, factors: &ByRow) {
        vectorized!(simd => add_lines([(as_column(splat(simd, 0.0), factors), 0)], slab, slab.live(), &mut self.vector));
    }

    /// Adds each row's outer product, times its curvature.
    pub fn add_squares(&mut self, slab: &Slab, curvatures: &ByRow) {
        vectorized!(simd => add_triangle(as_column(splat(simd, 0.0), curvatures), slab, &mut self.hessian));
    }

    /// Adds what it has to a `vector`, and to one triangle of a `hessian` if it has any.
    pub fn flush(&self, vector: &mut [f64], hessian: &mut [f64]) {
        vectorized!(simd => {
            let zero = splat(simd, 0.0);
            for (variable, sum) in vector[..self.order].iter_mut().enumerate() {
                *sum += zero.nth(&self.vector, variable).sum();
            }
            for (line, sums) in hessian.chunks_exact_mut(self.order).enumerate() {
                for (variable, sum) in sums[..=line].iter_mut().enumerate() {
                    *sum += zero.nth(&self.hessian, line_start(line) + variable).sum();
                }
            }
        });
    }
}

/// Two lines at a time share their loads, where the registers can hold both.
#[inline(always)]
fn add_triangle<R: Real>(curvatures: Column<R>, slab: &Slab, sums: &mut [f64]) {
    let live = slab.live();
    for last in (0..live.len()).rev().step_by(if R::IS_SPLIT { 1 } else { 2 }) {
        let line = weighted_line(slab, live[last], curvatures);
        let paired = if R::IS_SPLIT { 0 } else { last };
        if paired > 0 {
            add_lines([weighted_line(slab, live[last - 1], curvatures), line], slab, &live[..last], sums);
        }
        add_lines([line], slab, &live[paired..=last], sums);
    }
}

/// A column times the rows' `curvatures`, and where its line of the Hessian starts.
#[inline(always)]
fn weighted_line<R: Real>(slab: &Slab, column: usize, mut curvatures: Column<R>) -> (Column<R>, usize) {
    let values = as_column(curvatures[0], &slab.columns()[column]);
    for (curvature, value) in curvatures.iter_mut().zip(values) {
        *curvature = *curvature * value;
    }
    (curvatures, line_start(column))
}

/// Adds the products of each line's factors with the `listed` columns to the `sums` from that line's start on.
#[inline(always)]
fn add_lines<R: Real, const LINES: usize>(
    lines: [(Column<R>, usize); LINES],
    slab: &Slab,
    listed: &[usize],
    sums: &mut [f64],
) {
    let (like, columns) = (lines[0].0[0], slab.columns());
    for &column in listed {
        let values = as_column(like, &columns[column]);
        for (factors, start) in &lines {
            let mut sum = like.nth(sums, start + column);
            for vector in 0..values.len() {
                sum = factors[vector].mul_add(values[vector], sum);
            }
            sum.set_nth(sums, start + column);
        }
    }
}
