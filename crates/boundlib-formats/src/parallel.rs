//! An iterator's `map`, on all cores and in order.

use std::collections::VecDeque;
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
            threads_max: thread::available_parallelism().map_or(1, |cores| cores.get().min(THREADS_MAX)),
        }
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
        while self.pending.len() < 2 * self.threads_max + 2 {
            let item = self.items.as_mut().and_then(Iterator::next);
            if !matches!(item, Some(Ok(_))) {
                self.items = None;
            }
            let Some(item) = item else { break };
            self.submit(item);
        }
        let result = self.pending.pop_front()?.recv();
        Some(
            result.unwrap_or_else(|_| Err(Error::Unsupported("a worker thread stopped unexpectedly".into()))),
        )
    }
}
