//! The instruction set, chosen at run time, and what is built directly on it.
//!
//! Code reaches an instruction set only by being inlined into [`vectorized!`], which is why every
//! function and closure on a hot path is `#[inline(always)]`. The largest and the most used
//! are not in debug builds, which would take minutes and gigabytes.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use fearless_simd::{Simd, f64x8 as Vector};

use crate::error::{Result, require};

/// The values in a [`Vector`], on every instruction set: one cache line.
pub(crate) const LANES: usize = 8;

/// One number for each model of a panel.
pub(crate) type Lanes = [f64; LANES];

/// `length`, rounded up to whole vectors.
pub(crate) const fn padded(length: usize) -> usize {
    length.next_multiple_of(LANES)
}

/// Proof that the processor has an instruction set.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    Baseline,
}

/// The instruction set that every processor of this architecture has, and its name.
#[cfg(all(target_arch = "x86_64", not(feature = "scalar")))]
#[inline(always)]
pub(crate) fn everywhere() -> (fearless_simd::Sse2, &'static str) {
    (fearless_simd::Level::baseline().as_sse2().expect("x86-64 includes SSE2"), "sse2")
}

#[cfg(all(target_arch = "aarch64", not(feature = "scalar")))]
#[inline(always)]
pub(crate) fn everywhere() -> (fearless_simd::Neon, &'static str) {
    (fearless_simd::Level::baseline().as_neon().expect("AArch64 includes NEON"), "neon")
}

#[cfg(any(feature = "scalar", not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[inline(always)]
pub(crate) fn everywhere() -> (fearless_simd::Fallback, &'static str) {
    (fearless_simd::Fallback::new(), "scalar")
}

static LEVELS: LazyLock<Vec<(&str, Level)>> = LazyLock::new(|| {
    let levels = [
        #[cfg(target_arch = "x86_64")]
        fearless_simd::Level::new().as_avx512().map(|simd| ("avx512", Level::Avx512(simd))),
        #[cfg(target_arch = "x86_64")]
        fearless_simd::Level::new().as_avx2().map(|simd| ("avx2", Level::Avx2(simd))),
        Some((everywhere().1, Level::Baseline)),
    ];
    levels.into_iter().flatten().collect()
});

static CHOSEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn level() -> Level {
    LEVELS[CHOSEN.load(Ordering::Relaxed)].1
}

/// The instruction sets of this processor, fastest first. The first is used unless
/// [`set_simd_level`] says otherwise.
pub fn simd_levels() -> Vec<&'static str> {
    LEVELS.iter().map(|&(name, _)| name).collect()
}

/// Makes the whole process use one of [`simd_levels`], for tests and benchmarks.
pub fn set_simd_level(name: &str) -> Result<()> {
    let position = LEVELS.iter().position(|&(known, _)| known == name);
    require(position.is_some(), "level", name, &format!("one of {:?}", simd_levels()))?;
    CHOSEN.store(position.unwrap_or(0), Ordering::Relaxed);
    Ok(())
}

/// Compiles `$body` once for each instruction set, and runs the chosen one with its token as `$simd`.
macro_rules! vectorized {
    ($simd:ident => $body:expr) => {{
        use $crate::kernel::{Level, Simd};
        match $crate::kernel::level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512($simd) => Simd::vectorize($simd, #[inline(always)] || $body),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2($simd) => Simd::vectorize($simd, #[inline(always)] || $body),
            Level::Baseline => $crate::kernel::baseline!($simd => $body),
        }
    }};
}
pub(crate) use vectorized;

/// Runs `$body` with the token of the instruction set that needs no detection.
macro_rules! baseline {
    ($simd:ident => $body:expr) => {
        $crate::kernel::apart(
            #[inline(always)]
            || {
                let $simd = $crate::kernel::everywhere().0;
                $body
            },
        )
    };
}
pub(crate) use baseline;

/// Keeps `work` in a function of its own, as an instruction set would, so that no one function grows huge.
#[inline(never)]
pub(crate) fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// A closure can take an attribute only as an argument.
#[inline(always)]
pub(crate) fn inlined<F>(closure: F) -> F {
    closure
}

/// Starts loading the cache line of `values[index]`. An index out of range is harmless.
///
/// It goes only as far as the second-level cache, which can wait for about three times as many lines as the first.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T], index: usize) {
    let address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint: it reads nothing and cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
