//! One interface to a number and to a vector of numbers, so that each formula is written once.

use std::ops::{Add, Div, Mul, Neg, Sub};

use fearless_simd::{Select, SimdBase, SimdFloat, SimdMask, mask64x8};

use super::{LANES, Simd, Vector, apart, math};

/// An argument that is either an `R`, or an `f64` that stands in each of its lanes.
pub trait Operand<R> {
    fn like(self, other: R) -> R;
}

impl<R: Real> Operand<R> for f64 {
    #[inline(always)]
    fn like(self, other: R) -> R {
        other.splat(self)
    }
}

impl<S: Simd> Operand<Self> for Vector<S> {
    #[inline(always)]
    fn like(self, _: Self) -> Self {
        self
    }
}

pub trait Arithmetic<Rhs>:
    Sized + Add<Rhs, Output = Self> + Sub<Rhs, Output = Self> + Mul<Rhs, Output = Self> + Div<Rhs, Output = Self>
{
}

impl Arithmetic<f64> for f64 {}
impl<S: Simd> Arithmetic<f64> for Vector<S> {}
impl<S: Simd> Arithmetic<Self> for Vector<S> {}

/// An `f64`, or a [`Vector`] of them. Methods that make a value take `self` for its instruction set.
pub trait Real: Copy + Arithmetic<Self> + Arithmetic<f64> + Neg<Output = Self> + Operand<Self> {
    const LANES: usize;
    /// Whether it takes several registers. There are then too few for a loop to keep more than four.
    const IS_SPLIT: bool;
    type Mask: Copy;

    fn splat(self, value: f64) -> Self;
    fn each_lane(self, value: impl FnMut(usize) -> f64) -> Self;
    /// Reads `source` as an array of `Self`.
    fn nth(self, source: &[f64], index: usize) -> Self;
    fn set_nth(self, target: &mut [f64], index: usize);
    fn lane(self, index: usize) -> f64;
    fn sum(self) -> f64;
    fn largest(self) -> f64;

    fn max(self, other: impl Operand<Self>) -> Self;
    fn min(self, other: impl Operand<Self>) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// `self * factor + term`, fused where that is free.
    fn mul_add(self, factor: impl Operand<Self>, term: impl Operand<Self>) -> Self;

    fn lt(self, other: impl Operand<Self>) -> Self::Mask;
    fn le(self, other: impl Operand<Self>) -> Self::Mask;
    fn differs(self, other: impl Operand<Self>) -> Self::Mask;
    /// `self` where `mask` holds, and `otherwise` elsewhere.
    fn when(self, mask: Self::Mask, otherwise: impl Operand<Self>) -> Self;
    /// One bit for each lane of `mask`.
    fn bits(mask: Self::Mask) -> u8;

    /// Runs a loop that needs all the registers. Where they are few, it gets a function of its own.
    fn with_all_registers<T>(self, work: impl FnOnce() -> T) -> T;

    fn shift_bits_left(self, places: u32) -> Self;
    /// The bits shifted right, and joined with those of `pattern`.
    fn shift_bits_right(self, places: u32, pattern: f64) -> Self;

    #[inline(always)]
    fn load(self, source: &[f64]) -> Self {
        self.nth(source, 0)
    }

    #[inline(always)]
    fn store(self, target: &mut [f64]) {
        self.set_nth(target, 0);
    }

    #[inline(always)]
    fn clamp(self, low: impl Operand<Self>, high: impl Operand<Self>) -> Self {
        self.max(low).min(high)
    }

    /// Like `max`, but a NaN stays a NaN, so that divergence is still noticed.
    #[inline(always)]
    fn at_least(self, floor: f64) -> Self {
        self.splat(floor).when(self.lt(floor), self)
    }

    /// Moves towards zero by `amount`, and stops there.
    #[inline(always)]
    fn shrink(self, amount: impl Operand<Self>) -> Self {
        let amount = amount.like(self);
        self - self.clamp(-amount, amount)
    }

    #[inline(always)]
    fn recip(self) -> Self {
        self.splat(1.0) / self
    }

    #[inline(always)]
    fn is_lane(self, lane: usize) -> Self::Mask {
        (self.load(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]) - lane as u8 as f64).abs().lt(0.5)
    }

    #[inline(always)]
    fn with_lane(self, lane: usize, value: f64) -> Self {
        if Self::LANES == 1 { self.splat(value) } else { self.splat(value).when(self.is_lane(lane), self) }
    }

    /// The bits of the lanes that aren't zero.
    #[inline(always)]
    fn nonzero(self) -> u8 {
        Self::bits(self.differs(0.0))
    }

    #[inline(always)]
    fn exp(self) -> Self {
        math::exp(self)
    }

    /// The logarithm of a positive number.
    #[inline(always)]
    fn ln(self) -> Self {
        math::ln(self)
    }

    /// `ln(1 + e^self)`, without overflow.
    #[inline(always)]
    fn softplus(self) -> Self {
        math::softplus(self)
    }

    /// `1 / (1 + e^-self)`, without overflow.
    #[inline(always)]
    fn sigmoid(self) -> Self {
        math::sigmoid(self)
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub fn splat<S: Simd>(simd: S, value: f64) -> Vector<S> {
    SimdBase::splat(simd, value)
}

/// The first [`LANES`] of `source`, widened to `f64`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn load<S: Simd, T: Copy + Into<f64>>(simd: S, source: &[T]) -> Vector<S> {
    let source = &source[..LANES];
    let mut lanes = [0.0; LANES];
    for (lane, &value) in lanes.iter_mut().zip(source) {
        *lane = value.into();
    }
    SimdBase::load_array(simd, lanes)
}

/// Turns eight rows into eight columns, by three perfect shuffles.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn transpose<S: Simd>(mut vectors: [Vector<S>; LANES]) -> [Vector<S>; LANES] {
    for _ in 0..LANES.ilog2() {
        let before = vectors;
        for pair in 0..LANES / 2 {
            (vectors[2 * pair], vectors[2 * pair + 1]) = before[pair].interleave(before[pair + LANES / 2]);
        }
    }
    vectors
}

/// Implements methods in one line each.
macro_rules! inlined {
    ($(fn $name:ident($($argument:tt)*) $(-> $result:ty)? $body:block)*) => {
        $(#[cfg_attr(not(debug_assertions), inline(always))] fn $name($($argument)*) $(-> $result)? $body)*
    };
}

impl Real for f64 {
    const LANES: usize = 1;
    const IS_SPLIT: bool = false;
    type Mask = bool;

    #[inline(always)]
    fn with_all_registers<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    inlined! {
        fn splat(self, value: f64) -> Self { value }
        fn each_lane(self, mut value: impl FnMut(usize) -> f64) -> Self { value(0) }
        fn nth(self, source: &[f64], index: usize) -> Self { source[index] }
        fn set_nth(self, target: &mut [f64], index: usize) { target[index] = self }
        fn lane(self, _: usize) -> f64 { self }
        fn sum(self) -> f64 { self }
        fn largest(self) -> f64 { self }
        fn max(self, other: impl Operand<Self>) -> Self { let other = other.like(self); self.when(self > other, other) }
        fn min(self, other: impl Operand<Self>) -> Self { let other = other.like(self); self.when(self < other, other) }
        fn abs(self) -> Self { f64::abs(self) }
        fn sqrt(self) -> Self { f64::sqrt(self) }
        fn mul_add(self, a: impl Operand<Self>, b: impl Operand<Self>) -> Self { self * a.like(self) + b.like(self) }
        fn lt(self, other: impl Operand<Self>) -> bool { self < other.like(self) }
        fn le(self, other: impl Operand<Self>) -> bool { self <= other.like(self) }
        fn differs(self, other: impl Operand<Self>) -> bool { self != other.like(self) }
        fn when(self, mask: bool, otherwise: impl Operand<Self>) -> Self { if mask { self } else { otherwise.like(self) } }
        fn bits(mask: bool) -> u8 { mask.into() }
        fn shift_bits_left(self, places: u32) -> Self { f64::from_bits(self.to_bits() << places) }
        fn shift_bits_right(self, places: u32, pattern: f64) -> Self {
            f64::from_bits(self.to_bits() >> places | pattern.to_bits())
        }
    }
}

impl<S: Simd> Real for Vector<S> {
    const LANES: usize = LANES;
    const IS_SPLIT: bool = <S::f64s as SimdBase<S>>::LEN < LANES;
    type Mask = mask64x8<S>;

    #[inline(always)]
    fn with_all_registers<T>(self, work: impl FnOnce() -> T) -> T {
        if Self::IS_SPLIT { apart(|| self.simd.vectorize(work)) } else { work() }
    }

    inlined! {
        fn splat(self, value: f64) -> Self { splat(self.simd, value) }
        fn each_lane(self, value: impl FnMut(usize) -> f64) -> Self { SimdBase::from_fn(self.simd, value) }
        fn nth(self, source: &[f64], index: usize) -> Self { Self::load_array_ref(self.simd, &source.as_chunks().0[index]) }
        fn set_nth(self, target: &mut [f64], index: usize) { self.store_array(&mut target.as_chunks_mut().0[index]) }
        fn lane(self, index: usize) -> f64 { self[index % LANES] }
        fn sum(self) -> f64 { self.reduce_sum() }
        fn largest(self) -> f64 { self.reduce_max() }
        fn max(self, other: impl Operand<Self>) -> Self { SimdBase::max(self, other.like(self)) }
        fn min(self, other: impl Operand<Self>) -> Self { SimdBase::min(self, other.like(self)) }
        fn abs(self) -> Self { SimdBase::abs(self) }
        fn sqrt(self) -> Self { SimdFloat::sqrt(self) }
        fn mul_add(self, a: impl Operand<Self>, b: impl Operand<Self>) -> Self {
            SimdFloat::mul_add(self, a.like(self), b.like(self))
        }
        fn lt(self, other: impl Operand<Self>) -> Self::Mask { self.simd_lt(other.like(self)) }
        fn le(self, other: impl Operand<Self>) -> Self::Mask { self.simd_le(other.like(self)) }
        fn differs(self, other: impl Operand<Self>) -> Self::Mask { !self.simd_eq(other.like(self)) }
        fn when(self, mask: Self::Mask, otherwise: impl Operand<Self>) -> Self { mask.select(self, otherwise.like(self)) }
        fn bits(mask: Self::Mask) -> u8 { mask.to_bitmask() as u8 }
        fn shift_bits_left(self, places: u32) -> Self { Self::from_bits(self.to_bits() << places) }
        fn shift_bits_right(self, places: u32, pattern: f64) -> Self {
            Self::from_bits(self.to_bits() >> places | pattern.to_bits())
        }
    }
}
