//! The walker for long formulas over one model's sparse rows.

use super::{Cursor, LANES, Real, Simd, Span, Vector, Walker, prefetch, splat};

/// The cells of eight entries are gathered into a vector, which costs less than eight divisions or roots would.
/// A row must have no column twice. Lanes beyond its end repeat its last entry, and so write what that one does.
#[derive(Clone, Copy)]
pub struct Gathered<S>(pub S);

#[derive(Clone, Copy)]
pub struct InGather<S: Simd> {
    zero: Vector<S>,
    width: usize,
    columns: [u32; LANES],
    /// The first entry, and how many there are.
    first: usize,
    count: usize,
}

impl<S: Simd> Gathered<S> {
    #[inline(always)]
    fn walk(self, span: Span, mut visit: impl FnMut(InGather<S>)) {
        let (vectors, rest) = span.listed.unwrap_or_default().as_chunks::<LANES>();
        let at = InGather {
            zero: splat(self.0, 0.0),
            width: span.width,
            columns: [0; LANES],
            first: 0,
            count: LANES,
        };
        for (vector, &columns) in vectors.iter().enumerate() {
            visit(InGather { columns, first: vector * LANES, ..at });
        }
        if let Some(last) = rest.len().checked_sub(1) {
            let columns = std::array::from_fn(
                #[inline(always)]
                |lane| rest[lane.min(last)],
            );
            visit(InGather { columns, first: vectors.len() * LANES, count: rest.len(), ..at });
        }
    }
}

impl<S: Simd> Walker for Gathered<S> {
    const SPARSE: bool = true;
    type Lanes = f64;
    type Value = Vector<S>;
    type At = InGather<S>;

    #[inline(always)]
    fn splat(self, value: f64) -> f64 {
        value
    }

    #[inline(always)]
    fn fold<const UNROLLED: bool>(
        self,
        span: Span,
        _: u8,
        mut term: impl FnMut(Self::At, Vector<S>) -> Vector<S>,
    ) -> f64 {
        let mut sum = splat(self.0, 0.0);
        let lanes = sum.each_lane(
            #[inline(always)]
            |lane| lane as f64,
        );
        self.walk(
            span,
            #[inline(always)]
            |at| {
                let next = term(at, sum);
                sum = if at.count == LANES { next } else { next.when(lanes.lt(at.count as f64), sum) };
            },
        );
        sum.sum()
    }

    #[inline(always)]
    fn update(self, span: Span, models: u8, change: impl FnMut(Self::At)) {
        if models != 0 {
            self.walk(span, change);
        }
    }
}

impl<S: Simd> InGather<S> {
    /// There must be room for a whole vector.
    #[inline(always)]
    pub fn set_entry(self, entries: &mut [f64], value: Vector<S>) {
        value.store(&mut entries[self.first..]);
    }
}

impl<S: Simd> Cursor for InGather<S> {
    type Value = Vector<S>;
    type Lanes = f64;

    #[inline(always)]
    fn cell(self, plane: &[f64]) -> Vector<S> {
        // Of one length, all planes share the checks of the bounds.
        let plane = &plane[..self.width];
        self.zero.each_lane(
            #[inline(always)]
            |lane| plane[self.columns[lane] as usize],
        )
    }

    #[inline(always)]
    fn set(self, plane: &mut [f64], value: Vector<S>) {
        let plane = &mut plane[..self.width];
        for lane in 0..LANES {
            plane[self.columns[lane] as usize] = value.lane(lane);
        }
    }

    #[inline(always)]
    fn entry(self, entries: &[f64]) -> Vector<S> {
        let entries = &entries[self.first..][..self.count];
        match self.count {
            LANES => self.zero.load(entries),
            count => self.zero.each_lane(
                #[inline(always)]
                |lane| entries[lane.min(count - 1)],
            ),
        }
    }

    #[inline(always)]
    fn column(self, columns: &[f64]) -> Vector<S> {
        self.cell(columns)
    }

    #[inline(always)]
    fn model(self, lanes: f64) -> Vector<S> {
        self.zero.splat(lanes)
    }

    #[inline(always)]
    fn prefetch(self, plane: &[f64]) {
        self.columns.iter().for_each(|&column| prefetch(plane, column as usize));
    }
}
