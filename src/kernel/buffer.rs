//! Memory for the kernels: zeroed, aligned to a cache line, and refused with an error when too large.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::MmapMut;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::LANES;
use crate::error::{Error, Result};

/// The values in a huge page. Sparse rows scatter over a wide model, so from half of one on a buffer asks for those.
const HUGE: usize = (2 << 20) / size_of::<f64>();
/// From this many on, it starts at the next of these cache lines, 11 apart. Otherwise every plane would keep a
/// column at the same place in a page, and so in the same set of the cache, which holds only eight.
const STAGGERED: usize = 1 << 13;
const STARTING_LINES: usize = 64;

/// A fixed number of `f64`. Pages that are never written cost no memory.
pub struct Buffer {
    values: NonNull<[f64]>,
    _owner: Owner,
}

#[expect(dead_code, reason = "only held, to be freed on drop")]
enum Owner {
    Heap(Vec<f64>),
    Pages(MmapMut),
}

impl Buffer {
    pub fn zeros(length: usize) -> Result<Self> {
        if length == 0 {
            return Ok(Self::default());
        }
        static LINE: AtomicUsize = AtomicUsize::new(0);
        let line = if length < STAGGERED { 0 } else { LINE.fetch_add(11, Ordering::Relaxed) };
        let skipped = line % STARTING_LINES * LANES;
        if length < HUGE / 2 {
            let mut heap = zeroed::<f64>(skipped + length + LANES - 1)?;
            let start = heap.as_ptr().addr().wrapping_neg() / size_of::<f64>() % LANES;
            return Ok(Self {
                values: NonNull::from(&mut heap[start + skipped..][..length]),
                _owner: Owner::Heap(heap),
            });
        }
        let mut pages =
            reserve((skipped as u128 + length as u128).next_multiple_of(HUGE as u128) + HUGE as u128)?;
        #[cfg(target_os = "linux")]
        let _only_a_hint = pages.advise(memmap2::Advice::HugePage);
        // Only whole, aligned ones are granted.
        let start = pages.as_ptr().addr().wrapping_neg() / size_of::<f64>() % HUGE;
        let values = NonNull::from(&mut bytemuck::cast_slice_mut(&mut pages)[start + skipped..][..length]);
        Ok(Self { values, _owner: Owner::Pages(pages) })
    }

    pub fn try_clone(&self) -> Result<Self> {
        Self::copy_of(self)
    }

    pub fn copy_of(values: &[f64]) -> Result<Self> {
        let mut copy = Self::zeros(values.len())?;
        copy.copy_from_slice(values);
        Ok(copy)
    }

    /// Makes room for `length` values. The contents are lost if it has to grow.
    #[inline(always)]
    pub fn make_room(&mut self, length: usize) -> Result<()> {
        if self.len() < length {
            *self = Self::zeros(length.max(2 * self.len()))?;
        }
        Ok(())
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self { values: NonNull::from(&mut [][..]), _owner: Owner::Heap(Vec::new()) }
    }
}

impl Serialize for Buffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::copy_of(&Vec::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl Deref for Buffer {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        // SAFETY: `values` is initialized memory of `_owner`, which neither moves it nor touches it until drop.
        unsafe { self.values.as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        // SAFETY: as in `deref`, and `&mut self` excludes every other reference.
        unsafe { self.values.as_mut() }
    }
}

// SAFETY: a buffer owns its values exclusively, as a `Vec<f64>` does.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`; `&Buffer` only reads.
unsafe impl Sync for Buffer {}

/// Asks the system for `values` floats in one piece. It may grant many parts whose sum it would refuse.
pub fn reserve(values: u128) -> Result<MmapMut> {
    let bytes = values.saturating_mul(size_of::<f64>() as u128);
    usize::try_from(bytes).ok().and_then(|bytes| MmapMut::map_anon(bytes).ok()).ok_or(Error::Memory { bytes })
}

/// `vec![0; length]`, but an error where that would abort.
pub fn zeroed<T: bytemuck::Zeroable>(length: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(length)
        .map_err(|()| Error::Memory { bytes: length as u128 * size_of::<T>() as u128 })
}
