//! How a pass goes through rows: in slices, between which it can be interrupted, and on several threads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::kernel::with_helpers;

/// The weights visited between two reports of progress: some tens of milliseconds at worst.
const SLICE_WORK: usize = 1 << 24;
/// The weights that a thread must have to visit before waking it pays.
pub(super) const THREAD_WORK: usize = 1 << 20;
/// What a row costs a model apart from its entries, in entries.
pub const ROW_WORK: usize = 32;
/// How often a thread that only waits for its helpers reports their progress.
const WAITING: Duration = Duration::from_millis(10);

/// How a pass is run.
pub struct Pass<'a> {
    pub threads: usize,
    /// Hears of the rows done, and may interrupt.
    pub progress: &'a mut dyn FnMut(usize) -> Result<()>,
}

impl Pass<'_> {
    /// Cuts `count` rows, each of `work`, into slices. `visit` gets a slice's start and length, and the number
    /// of threads that it is worth.
    pub fn in_slices(
        &mut self,
        count: usize,
        work: usize,
        mut visit: impl FnMut(usize, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let most = SLICE_WORK.div_ceil(work.max(1));
        (0..count).step_by(most).try_for_each(|start| {
            let length = most.min(count - start);
            visit(start, length, self.threads.min(length * work / THREAD_WORK).max(1))?;
            (self.progress)(length)
        })
    }

    /// Whether this much work is over before anyone would hear of it.
    pub fn is_brief(work: usize) -> bool {
        work <= SLICE_WORK / 16
    }

    /// Runs `work`, which goes through the same rows so many `times`, and reports each row once.
    pub fn repeated<T>(&mut self, times: usize, work: impl FnOnce(&mut Pass) -> T) -> T {
        let mut unreported = 0;
        let progress = &mut |rows| {
            let visits = unreported + rows;
            unreported = visits % times.max(1);
            (self.progress)(visits / times.max(1))
        };
        work(&mut Pass { threads: self.threads, progress })
    }

    /// Runs `tasks`, which come to so much `work`, each on the thread that is free first. The error is that of the
    /// first task that has one, however many threads there are.
    pub fn share_out<T: Send>(
        &mut self,
        tasks: &mut [T],
        work: usize,
        run: impl Fn(&mut T, &mut Pass) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = self.threads.min(tasks.len()).min(work / THREAD_WORK);
        if threads <= 1 {
            return tasks.iter_mut().try_for_each(|task| run(task, self));
        }
        let mut results: Vec<Result<()>> = tasks.iter().map(|_| Ok(())).collect();
        let queue = Mutex::new(tasks.iter_mut().zip(&mut results));
        let work_off = |progress: &mut dyn FnMut(usize) -> Result<()>| {
            let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
            while let Some((task, result)) = next() {
                *result = run(task, &mut Pass { threads: 1, progress });
                // Later tasks can't have the first error.
                while result.is_err() && next().is_some() {}
            }
        };

        let (crew, mut interruption) = (Crew::new(), Ok(()));
        with_helpers(
            threads - 1,
            || crew.help(work_off),
            || {
                let mut report = |rows| {
                    if interruption.is_ok() {
                        interruption = (self.progress)(rows + crew.rows.swap(0, SeqCst));
                        crew.is_dismissed.store(interruption.is_err(), SeqCst);
                    }
                    crew.note(0)
                };
                work_off(&mut report);
                while crew.at_work.load(SeqCst) > 0 && report(0).is_ok() {
                    thread::park_timeout(WAITING);
                }
            },
        );
        interruption.and(results.into_iter().collect()).and_then(|()| (self.progress)(crew.rows.into_inner()))
    }
}

/// Runs `tasks` on up to so many `threads`, with nobody to hear of their progress.
pub fn in_parallel<T: Send>(
    tasks: &mut [T],
    threads: usize,
    run: impl Fn(&mut T) -> Result<()> + Sync,
) -> Result<()> {
    Pass { threads, progress: &mut |_| Ok(()) }.share_out(tasks, usize::MAX, |task, _| run(task))
}

/// What helpers share with the thread that leads them, which alone may report progress.
struct Crew {
    leader: thread::Thread,
    at_work: AtomicUsize,
    /// Done, but not yet reported.
    rows: AtomicUsize,
    is_dismissed: AtomicBool,
}

impl Crew {
    fn new() -> Self {
        Self { leader: thread::current(), at_work: 0.into(), rows: 0.into(), is_dismissed: false.into() }
    }

    fn note(&self, rows: usize) -> Result<()> {
        self.rows.fetch_add(rows, SeqCst);
        if self.is_dismissed.load(SeqCst) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn help(&self, work: impl FnOnce(&mut dyn FnMut(usize) -> Result<()>)) {
        /// Signs off even after a panic, or the leader would wait for ever.
        struct Shift<'a>(&'a Crew);
        impl Drop for Shift<'_> {
            fn drop(&mut self) {
                self.0.at_work.fetch_sub(1, SeqCst);
                self.0.leader.unpark();
            }
        }
        self.at_work.fetch_add(1, SeqCst);
        let _shift = Shift(self);
        work(&mut |rows| self.note(rows));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_and_every_row_is_reported_once() {
        for threads in [1, 2, 5] {
            let (mut tasks, mut reported) = ([0; 7], 0);
            let progress = &mut |rows| {
                reported += rows;
                Ok(())
            };
            let run = |task: &mut usize, pass: &mut Pass| {
                *task += 1;
                (0..100).try_for_each(|_| (pass.progress)(3))
            };
            Pass { threads, progress }
                .repeated(7, |pass| pass.share_out(&mut tasks, usize::MAX, run))
                .unwrap();
            assert_eq!((tasks, reported), ([1; 7], 300));
        }
    }

    #[test]
    fn the_error_is_that_of_the_first_task_that_fails() {
        for threads in [1, 2, 5] {
            let run = |&mut task: &mut usize, _: &mut Pass| match task {
                ..20 => Ok(()),
                _ => Err(Error::Data(task.to_string())),
            };
            let mut pass = Pass { threads, progress: &mut |_| Ok(()) };
            let error = pass.share_out(&mut Vec::from_iter(0..40), usize::MAX, run).unwrap_err();
            assert_eq!(error.to_string(), "20");
        }
    }

    #[test]
    fn an_interruption_ends_tasks_that_would_never_end() {
        let run =
            |_: &mut (), pass: &mut Pass| std::iter::repeat(1).try_for_each(|rows| (pass.progress)(rows));
        let mut pass = Pass { threads: 3, progress: &mut |_| Err(Error::Interrupted) };
        assert!(matches!(pass.share_out(&mut [(); 3], usize::MAX, run), Err(Error::Interrupted)));
    }
}
