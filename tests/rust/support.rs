//! Generated problems.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ndarray::Array2;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use schuss::Learner;
use sprs::CsMat;

/// Rows with about half their values zero, and a noisy linear signal of them.
pub fn problem(rows: usize, columns: usize, seed: u64) -> (Array2<f64>, Vec<f64>) {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut uniform = || f64::from(generator.next_u32()) / f64::from(u32::MAX) - 0.5;
    let x = Array2::from_shape_simple_fn((rows, columns), || if uniform() > 0.0 { uniform() } else { 0.0 });
    let signal = x.rows().into_iter().map(|row| 2.0 * row[0] - row[columns - 1] + 0.05 * uniform()).collect();
    (x, signal)
}

pub fn sparse(x: &Array2<f64>) -> CsMat<f64> {
    CsMat::csr_from_dense(x.view(), 0.0)
}

pub fn weights(learner: &Learner) -> Vec<f64> {
    learner.coefficients().unwrap().into_iter().chain(learner.intercepts()).collect()
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let size = expected.iter().fold(0.0, |size: f64, value| size.max(value.abs()));
    let close = found.len() == expected.len()
        && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance * size);
    assert!(close, "{found:?} is not {expected:?}");
}

/// The instruction set is global, so the test that changes it and those that compare bits take turns.
pub fn steady_simd_level() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
