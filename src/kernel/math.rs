//! The exponential and the logarithm, branch-free and accurate to a few units in the last place.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use super::Real;

/// Adding 2⁵² leaves a small integer in the low bits of the mantissa.
const TWO_TO_52: f64 = (1u64 << 52) as f64;
const EXPONENT_BIAS: f64 = 1023.0;
/// ln 2 in two parts, the first short enough that its multiples are exact.
const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xffff_ffff);
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;

/// `2^k` for a whole `k` that has been added to `TWO_TO_52 + EXPONENT_BIAS`.
#[inline(always)]
fn power_of_two<R: Real>(biased: R) -> R {
    biased.shift_bits_left(52)
}

/// The polynomial with these coefficients, lowest first, as a tree: the next step of training waits on it.
#[inline(always)]
fn polynomial<R: Real>(x: R, c: [f64; 12]) -> R {
    let (x2, x4) = (x * x, x * x * (x * x));
    let low = x.mul_add(c[3], c[2]).mul_add(x2, x.mul_add(c[1], c[0]));
    let middle = x.mul_add(c[7], c[6]).mul_add(x2, x.mul_add(c[5], c[4]));
    let high = x.mul_add(c[11], c[10]).mul_add(x2, x.mul_add(c[9], c[8]));
    high.mul_add(x4 * x4, middle.mul_add(x4, low))
}

/// Saturates at e⁷⁰⁹, and is zero where the result would be subnormal.
#[inline(always)]
pub fn exp<R: Real>(x: R) -> R {
    const INVERSE_FACTORIALS: [f64; 12] = {
        let (mut c, mut n) = ([1.0; 12], 1);
        while n < 12 {
            c[n] = c[n - 1] / (n + 1) as f64;
            n += 1;
        }
        c
    };
    let x = x.clamp(-709.0, 709.0);
    let biased = x.mul_add(LOG2_E, TWO_TO_52 + EXPONENT_BIAS);
    let k = biased - (TWO_TO_52 + EXPONENT_BIAS);
    let rest = k.mul_add(-LN_2_LOW, k.mul_add(-LN_2_HIGH, x));
    let power = power_of_two(biased);
    polynomial(rest, INVERSE_FACTORIALS).mul_add(rest * power, power)
}

#[inline(always)]
pub fn ln<R: Real>(x: R) -> R {
    const INVERSE_ODDS: [f64; 12] = {
        let (mut c, mut n) = ([0.0; 12], 0);
        while n < 12 {
            c[n] = 2.0 / (2 * n + 1) as f64;
            n += 1;
        }
        c
    };
    // x = m·2^k with m in [√½, √2), and ln m = 2·atanh((m − 1)/(m + 1)).
    let biased = (x * SQRT_2).shift_bits_right(52, TWO_TO_52);
    let power = power_of_two(biased);
    let s = (x - power) / (x + power);
    (biased - (TWO_TO_52 + EXPONENT_BIAS)).mul_add(LN_2, s * polynomial(s * s, INVERSE_ODDS))
}

// `softplus` and `sigmoid` share exp(−|x|), so the compiler computes it once for a loss and its derivative.

#[inline(always)]
pub fn softplus<R: Real>(x: R) -> R {
    let small = exp(-x.abs());
    let rounded = small + 1.0;
    x.max(0.0) + (ln(rounded) + (small - (rounded - 1.0)))
}

#[inline(always)]
pub fn sigmoid<R: Real>(x: R) -> R {
    let small = exp(-x.abs());
    small.when(x.lt(0.0), 1.0) / (small + 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(found: f64, expected: f64) {
        assert!((found - expected).abs() <= 2e-15 * expected.abs(), "{found} is not {expected}");
    }

    #[test]
    fn functions_match_the_standard_library() {
        for x in (-7000..7000).map(|i| f64::from(i) * 0.1003) {
            assert_close(exp(x), x.exp());
            assert_close(ln(x.exp()), x.exp().ln());
            assert_close(softplus(x), x.exp().ln_1p());
            assert_close(sigmoid(x), 1.0 / (1.0 + (-x).exp()));
        }
    }

    #[test]
    fn extremes_saturate() {
        assert_eq!(exp(-1e9), 0.0);
        assert!(exp(1e9).is_finite());
        assert_eq!((sigmoid(1e9), sigmoid(-1e9), softplus(1e9)), (1.0, 0.0, 1e9));
    }
}
