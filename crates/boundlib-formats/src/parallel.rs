//! An iterator's `map`, on all cores and in order.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::{Error, Result};

/// Memory grows with the threads, and one thread feeds them all.
const THREADS_MAX: usize = 16;

type Job<T, U> = (T, SyncSender<Result<U>>);

/// Items are pulled on the calling thread, a bounded number ahead. The workers end when this is dropped.
pub(crate) struct Parallel<I, T, U> {
    items: Option<I>,
    work: Arc<dyn Fn(T) -> Result<U> + Send + Sync>,
    jobs: Sender<Job<T, U>>,
    queue: Arc<Mutex<Receiver<Job<T, U>>>>,
    pending: VecDeque<Receiver<Result<U>>>,
    threads: usize,
    /// Zero until a second item shows that threads are worth starting.
    threads_max: usize,
}

impl<I: Iterator<Item = Result<T>>, T: Send + 'static, U: Send + 'static> Parallel<I, T, U> {
    pub(crate) fn new(items: I, work: impl Fn(T) -> Result<U> + Send + Sync + 'static) -> Self {
        let (jobs, queue) = channel();
        Self {
            items: Some(items),
            work: Arc::new(work),
            jobs,
            queue: Arc::new(Mutex::new(queue)),
            pending: VecDeque::new(),
            threads: 0,
            threads_max: 0,
        }
    }

    /// Nothing follows an error.
    fn pull(&mut self) -> Option<Result<T>> {
        let item = self.items.as_mut()?.next();
        if !matches!(item, Some(Ok(_))) {
            self.items = None;
        }
        item
    }

    fn submit(&mut self, item: Result<T>) {
        if self.threads < self.threads_max && self.spawn().is_ok() {
            self.threads += 1;
        }
        let (done, result) = sync_channel(1);
        self.pending.push_back(result);
        // Neither send can fail: this value holds both receivers.
        match item {
            Ok(item) if self.threads > 0 => drop(self.jobs.send((item, done))),
            item => drop(done.send(item.and_then(&*self.work))),
        }
    }

    fn spawn(&self) -> std::io::Result<thread::JoinHandle<()>> {
        let (queue, work) = (Arc::clone(&self.queue), Arc::clone(&self.work));
        thread::Builder::new().name("boundlib-files".into()).spawn(move || {
            while let Some((item, done)) = queue.lock().ok().and_then(|queue| queue.recv().ok()) {
                if done.send(work(item)).is_err() {
                    return;
                }
            }
        })
    }
}

impl<I: Iterator<Item = Result<T>>, T: Send + 'static, U: Send + 'static> Iterator for Parallel<I, T, U> {
    type Item = Result<U>;

    fn next(&mut self) -> Option<Result<U>> {
        if self.threads_max == 0 {
            let first = self.pull()?;
            let Some(second) = self.pull() else {
                let result = catch_unwind(AssertUnwindSafe(|| first.and_then(&*self.work)));
                return Some(result.unwrap_or_else(|_| Err(stopped())));
            };
            self.threads_max =
                thread::available_parallelism().map_or(1, |cores| cores.get().min(THREADS_MAX));
            self.submit(first);
            self.submit(second);
        }
        while self.pending.len() < 2 * self.threads_max + 2
            && let Some(item) = self.pull()
        {
            self.submit(item);
        }
        Some(self.pending.pop_front()?.recv().unwrap_or_else(|_| Err(stopped())))
    }
}

fn stopped() -> Error {
    Error::Unsupported("a worker stopped unexpectedly".into())
}
