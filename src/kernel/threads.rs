//! A thread pool of our own, since rayon's global one hangs in a forked child.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The pool, and the process whose threads it has.
static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);

/// `None` if threads can't be had right now: the caller then does the work alone, with the same result.
fn pool(threads: usize) -> Option<Arc<ThreadPool>> {
    // Never wait: after a fork, the lock may belong to a thread that no longer exists.
    let mut slot = POOL.try_lock().ok()?;
    let process = std::process::id();
    match slot.take() {
        Some((owner, pool)) if owner != process => std::mem::forget(pool),
        Some((owner, pool)) if pool.current_num_threads() >= threads => *slot = Some((owner, pool)),
        _ => {}
    }
    if slot.is_none() {
        let builder =
            ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("schuss-{index}"));
        *slot = Some((process, Arc::new(builder.build().ok()?)));
    }
    slot.as_ref().map(|(_, pool)| Arc::clone(pool))
}

/// Runs `lead` on the calling thread, and meanwhile `help` on up to so many `helpers`. There may be none.
pub fn with_helpers<T>(helpers: usize, help: impl Fn() + Sync, lead: impl FnOnce() -> T) -> T {
    let Some(pool) = (helpers > 0).then(|| pool(helpers)).flatten() else { return lead() };
    pool.in_place_scope(|scope| {
        (0..helpers).for_each(|_| scope.spawn(|_| help()));
        lead()
    })
}

/// A number in an array that several threads write to, each in places of its own.
#[repr(transparent)]
pub struct Shared(AtomicU64);

impl Shared {
    pub fn all(values: &mut [f64]) -> &[Self] {
        const { assert!(align_of::<Self>() == align_of::<f64>()) };
        // SAFETY: the two types have one size and alignment, all bits are valid for both, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts(values.as_mut_ptr().cast(), values.len()) }
    }

    #[inline(always)]
    pub fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Ordering::Relaxed);
    }
}
