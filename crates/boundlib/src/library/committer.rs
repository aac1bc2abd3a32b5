//! Group commit: small commits queue up, and whichever thread finds the log idle writes them all.
//!
//! 1. One frame is on its way at a time, so a whole frame proves that all before it were durable.
//! 2. A commit is published, announced and acknowledged only once its frame is durable.
//! 3. After a failed write or flush nothing more is written through this handle.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};

use boundlib_io::Extent;

use crate::error::{Error, Result};
use crate::state::{Snapshot, SnapshotCell};
use crate::store::{Pager, locks, log};
use crate::sync::lock;
use crate::wire::Put;

/// Whether commits may be added to a snapshot's log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LogUse {
    Open,
    Closed,
}

#[derive(Default)]
struct Queue {
    /// Where the log is, while this handle may add to it.
    extent: Option<Extent>,
    salt: u64,
    /// Where the frame of the queued records will start.
    position: u64,
    records: Vec<u8>,
    /// The first queued commit, and the state after the last.
    queued: Option<(u64, Snapshot)>,
    is_flushing: bool,
    /// Each sleeping thread, with the commit that it waits for.
    sleepers: Vec<(u64, Thread)>,
    /// Why nothing more can be written.
    poison: Option<String>,
}

pub(super) struct Committer {
    pager: Arc<Pager>,
    published: Arc<SnapshotCell>,
    queue: Mutex<Queue>,
    /// Changed only under the queue's lock.
    durable: AtomicU64,
}

impl Committer {
    pub fn new(pager: Arc<Pager>, published: Arc<SnapshotCell>, durable: u64) -> Committer {
        Committer { pager, published, queue: Mutex::default(), durable: AtomicU64::new(durable) }
    }

    fn poisoned(&self, cause: &str) -> Error {
        Error::Poisoned(format!(
            "{} can't be written through this handle, because an earlier commit failed ({cause}). Close it and \
             open it again: it will be at its last commit, or the one that failed.",
            self.pager.name()
        ))
    }

    pub fn check(&self) -> Result<()> {
        lock(&self.queue).poison.as_ref().map_or(Ok(()), |cause| Err(self.poisoned(cause)))
    }

    /// After a failed flush the kernel may have dropped the data, and a retry would lie.
    pub fn or_poison<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            let mut queue = lock(&self.queue);
            queue.poison = Some(error.to_string());
            queue.sleepers.drain(..).for_each(|(_, thread)| thread.unpark());
        })
    }

    /// Queues the commit that led to `snapshot`, unless the log has no room for it.
    pub fn enqueue(&self, record: &[u8], snapshot: &Snapshot) -> bool {
        let mut queue = lock(&self.queue);
        let blocks = log::frame_blocks(queue.records.len() + record.len() + size_of::<u64>());
        if queue.extent.is_none_or(|extent| queue.position + blocks > extent.blocks) {
            return false;
        }
        queue.records.put_bytes(record);
        debug_assert!(!self.is_durable(snapshot.commit_number()));
        let first = queue.queued.take().map_or(snapshot.commit_number(), |(first, _)| first);
        queue.queued = Some((first, snapshot.clone()));
        true
    }

    /// The latest commit that is durable.
    #[inline]
    pub fn durable(&self) -> u64 {
        self.durable.load(Ordering::Acquire)
    }

    #[inline]
    pub fn is_durable(&self, commit: u64) -> bool {
        self.durable() >= commit
    }

    /// Returns once `commit` is durable and published.
    pub fn wait(&self, commit: u64) -> Result<()> {
        let is_durable = || self.is_durable(commit);
        while !is_durable() {
            let mut queue = lock(&self.queue);
            // A thread that woke for some other reason is still listed.
            let this = thread::current();
            queue.sleepers.retain(|(_, sleeper)| sleeper.id() != this.id());
            if is_durable() {
                break;
            }
            if let Some(cause) = &queue.poison {
                return Err(self.poisoned(cause));
            }
            let work = if queue.is_flushing { None } else { queue.extent.zip(queue.queued.take()) };
            let Some((extent, (first, snapshot))) = work else {
                queue.sleepers.push((commit, this));
                drop(queue);
                thread::park();
                continue;
            };
            debug_assert_eq!(first, self.durable.load(Ordering::Acquire) + 1, "frames would be out of order");
            let (records, salt, position) = (std::mem::take(&mut queue.records), queue.salt, queue.position);
            queue.position += log::frame_blocks(records.len());
            queue.is_flushing = true;
            drop(queue);
            let (frame, last) =
                (log::encode_frame(salt, position, first, &records), snapshot.commit_number());
            let named = snapshot.state().check_named();
            let written = named.and_then(|()| self.pager.write_durable(extent.start + position, &frame));
            let result = self.or_poison(written.and_then(|()| locks::announce_durable(&self.pager, last)));
            if result.is_ok() {
                self.published.set(Some(snapshot));
            }
            self.end_flush(result.is_ok().then_some(last));
            result?;
        }
        Ok(())
    }

    /// Wakes one thread to write what was queued meanwhile, and those whose commits are now durable. Waking
    /// the rest would cost more than their commits did.
    fn end_flush(&self, durable: Option<u64>) {
        let mut queue = lock(&self.queue);
        queue.is_flushing = false;
        self.durable.fetch_max(durable.unwrap_or(0), Ordering::Release);
        let is_done = |(commit, _): &mut (u64, Thread)| Some(*commit) <= durable;
        let done: Vec<_> = queue.sleepers.extract_if(.., is_done).collect();
        let next = queue.sleepers.pop();
        drop(queue);
        next.into_iter().chain(done).for_each(|(_, thread)| thread.unpark());
    }

    /// Publishes a commit that is already as durable as it will be. Nothing may be queued.
    pub fn publish(&self, snapshot: &Snapshot, log_use: LogUse) {
        self.published.set(Some(snapshot.clone()));
        let (state, mut queue) = (snapshot.state(), lock(&self.queue));
        debug_assert!(queue.queued.is_none() && !queue.is_flushing);
        queue.extent = state.root.log.filter(|_| log_use == LogUse::Open);
        (queue.salt, queue.position) = (state.root.log_salt, state.log_position);
        self.durable.store(state.commit, Ordering::Release);
    }

    /// Stops adding to the log, and returns where its next frame goes if another writer may add that.
    pub fn close_log(&self) -> Option<u64> {
        let mut queue = lock(&self.queue);
        queue.extent.take().filter(|_| queue.poison.is_none()).map(|_| queue.position)
    }
}
