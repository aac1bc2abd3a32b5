//! The process's worker threads, which read, decode, encode and write.
//!
//! Jobs never wait for other jobs, so the pool can't deadlock. A forked child starts a pool of its own.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use arc_swap::ArcSwapOption;
use boundlib_io::fork_generation;
use once_cell::race::OnceNonZeroUsize;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::sync::lock;

/// What the jobs of one pipeline may hold between them.
const PIPELINE_BYTES: usize = 128 << 20;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

struct Pool {
    generation: u64,
    queue: Mutex<Queue>,
    wake: Condvar,
}

pub(crate) fn cores() -> usize {
    static CORES: OnceNonZeroUsize = OnceNonZeroUsize::new();
    CORES.get_or_init(|| thread::available_parallelism().unwrap_or(std::num::NonZeroUsize::MIN)).get()
}

/// More threads than cores, since some are waiting for the device.
fn threads_max() -> usize {
    (cores() + 2).clamp(4, 34)
}

impl Pool {
    fn get() -> Arc<Pool> {
        static POOL: ArcSwapOption<Pool> = ArcSwapOption::const_empty();
        let generation = fork_generation();
        loop {
            let current = POOL.load();
            if let Some(pool) = current.as_ref().filter(|pool| pool.generation == generation) {
                return pool.clone();
            }
            // A parent's queued jobs must not be dropped here.
            std::mem::forget(current.clone());
            let pool = Pool { generation, queue: Mutex::default(), wake: Condvar::new() };
            POOL.compare_and_swap(&*current, Some(Arc::new(pool)));
        }
    }

    fn submit(self: Arc<Pool>, job: Job) {
        let mut queue = lock(&self.queue);
        if queue.idle <= queue.jobs.len() && queue.threads < threads_max() {
            let pool = self.clone();
            match thread::Builder::new().name("boundlib".into()).spawn(move || pool.serve()) {
                Ok(_) => queue.threads += 1,
                Err(_) if queue.threads == 0 => {
                    drop(queue);
                    return job();
                }
                Err(_) => {}
            }
        }
        queue.jobs.push_back(job);
        drop(queue);
        self.wake.notify_one();
    }

    fn serve(&self) {
        let mut queue = lock(&self.queue);
        loop {
            if let Some(job) = queue.jobs.pop_front() {
                drop(queue);
                // The pipeline sees the closed channel and reports it.
                let _ = catch_unwind(AssertUnwindSafe(job));
                queue = lock(&self.queue);
            } else {
                queue.idle += 1;
                queue = self.wake.wait(queue).unwrap_or_else(PoisonError::into_inner);
                queue.idle -= 1;
            }
        }
    }
}

/// Jobs that run side by side and are collected in order. Dropping it cancels those that have not
/// begun and waits for the rest, so nothing is written after a rollback.
pub(crate) struct Pipeline<T> {
    results: VecDeque<(Receiver<Result<T>>, usize)>,
    held_bytes: usize,
    cancelled: Arc<AtomicBool>,
    generation: u64,
}

impl<T: Send + 'static> Pipeline<T> {
    pub fn new() -> Self {
        let generation = fork_generation();
        Pipeline { results: VecDeque::new(), held_bytes: 0, cancelled: Arc::default(), generation }
    }

    pub fn is_full(&self) -> bool {
        self.results.len() > threads_max() || self.held_bytes >= PIPELINE_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    /// Starts a job that holds about `size_bytes` until it is collected.
    pub fn submit(&mut self, size_bytes: usize, job: impl FnOnce() -> Result<T> + Send + 'static) {
        let (sender, receiver) = sync_channel(1);
        let cancelled = self.cancelled.clone();
        self.results.push_back((receiver, size_bytes));
        self.held_bytes += size_bytes;
        Pool::get().submit(Box::new(move || {
            // Either way the job's captures, pins among them, are gone before the channel closes.
            if cancelled.load(Ordering::Relaxed) { drop(job) } else { drop(sender.send(job())) }
        }));
    }

    /// The oldest job's result.
    pub fn next(&mut self) -> Result<Option<T>> {
        let Some((receiver, size_bytes)) = self.results.front() else { return Ok(None) };
        let result = loop {
            interrupt::check()?;
            match receiver.recv_timeout(interrupt::POLL) {
                Ok(result) => break result,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    break Err(Error::Invalid("a worker thread failed; this is a fault in Boundlib".into()));
                }
            }
        };
        self.held_bytes -= size_bytes;
        self.results.pop_front();
        result.map(Some)
    }
}

impl<T> Drop for Pipeline<T> {
    fn drop(&mut self) {
        let results = std::mem::take(&mut self.results);
        if self.generation != fork_generation() {
            // The threads that would answer are in the parent.
            return std::mem::forget(results);
        }
        self.cancelled.store(true, Ordering::Relaxed);
        for (receiver, _) in results {
            let _ = receiver.recv();
        }
    }
}

/// Runs `work` on each job, given with its size in bytes, and returns the results in order. The last job
/// runs on the calling thread, which would otherwise only wait.
pub(crate) fn map<J: Send + 'static, T: Send + 'static>(
    mut jobs: Vec<(usize, J)>,
    work: impl Fn(J) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let Some((_, last)) = jobs.pop() else { return Ok(Vec::new()) };
    if jobs.is_empty() {
        return Ok(vec![work(last)?]);
    }
    let work = Arc::new(work);
    let mut results = Vec::with_capacity(jobs.len());
    let mut pipeline = Pipeline::new();
    for (size_bytes, job) in jobs {
        while pipeline.is_full() {
            results.extend(pipeline.next()?);
        }
        let work = work.clone();
        pipeline.submit(size_bytes, move || work(job));
    }
    let last = work(last);
    while let Some(result) = pipeline.next()? {
        results.push(result);
    }
    results.push(last?);
    Ok(results)
}
