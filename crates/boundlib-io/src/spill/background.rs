//! Threads that write behind the producer, follow the system's memory, and give back disk space.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::store::Store;
use crate::fork_generation;

const REVIEW_PERIOD: Duration = Duration::from_millis(250);

/// One thread for each spill file, until it is dropped.
pub(super) struct Background {
    threads: Vec<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
    generation: u64,
}

impl Background {
    pub fn start(store: &Arc<Store>) -> io::Result<Background> {
        let mut background =
            Background { threads: Vec::new(), is_stopping: Arc::default(), generation: fork_generation() };
        for _ in &store.files.files {
            let (store, is_stopping) = (Arc::clone(store), Arc::clone(&background.is_stopping));
            let thread = thread::Builder::new().name("boundlib-spill".into());
            background.threads.push(thread.spawn(move || serve(&store, &is_stopping))?);
        }
        Ok(background)
    }

    pub fn is_in_this_process(&self) -> bool {
        self.generation == fork_generation()
    }

    pub fn wake(&self) {
        self.threads.iter().for_each(|thread| thread.thread().unpark());
    }
}

fn serve(store: &Store, is_stopping: &AtomicBool) {
    let mut reviewed = Instant::now();
    while !is_stopping.load(Ordering::Acquire) {
        if reviewed.elapsed() >= REVIEW_PERIOD {
            store.review_budget();
            store.files.release_waiting();
            reviewed = Instant::now();
        }
        if !store.write_behind() {
            thread::park_timeout(REVIEW_PERIOD);
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if !self.is_in_this_process() {
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        self.is_stopping.store(true, Ordering::Release);
        self.wake();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
