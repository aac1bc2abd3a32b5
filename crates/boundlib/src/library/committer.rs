//! Group commit: small commits queue up, and whichever thread finds the log idle writes them all.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use boundlib_io::Extent;

use super::snapshot::{Snapshot, SnapshotCell};
use crate::error::{Error, Result};
use crate::store::{Pager, locks, log};
use crate::sync::lock;
use crate::wire::Put;

#[derive(Default)]
struct Queue {
    /// Where this writer's log is. A log left by an earlier writer is never added to.
    extent: Option<Extent>,
    salt: u64,
    /// Where the frame of the queued records will start.
    position: u64,
    records: Vec<u8>,
    /// The first queued commit, and the state after the last.
    queued: Option<(u64, Snapshot)>,
    is_flushing: bool,
    durable: u64,
    /// Why nothing more can be written.
    poison: Option<String>,
}

pub(super) struct Committer {
    pager: Arc<Pager>,
    published: Arc<SnapshotCell>,
    queue: Mutex<Queue>,
    flushed: Condvar,
}

impl Committer {
    pub fn new(pager: Arc<Pager>, published: Arc<SnapshotCell>, durable: u64) -> Committer {
        Committer {
            pager,
            published,
            queue: Mutex::new(Queue { durable, ..Queue::default() }),
            flushed: Condvar::new(),
        }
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
        result.inspect_err(|error| lock(&self.queue).poison = Some(error.to_string()))
    }

    /// Queues the commit that led to `snapshot`, unless the log has no room for it.
    pub fn enqueue(&self, record: &[u8], snapshot: &Snapshot) -> bool {
        let mut queue = lock(&self.queue);
        let blocks = log::frame_blocks(queue.records.len() + record.len() + size_of::<u64>());
        if queue.extent.is_none_or(|extent| queue.position + blocks > extent.blocks) {
            return false;
        }
        queue.records.put_bytes(record);
        let first = queue.queued.take().map_or(snapshot.commit_number(), |(first, _)| first);
        queue.queued = Some((first, snapshot.clone()));
        true
    }

    /// Returns once `commit` is durable and published.
    pub fn wait(&self, commit: u64) -> Result<()> {
        let mut queue = lock(&self.queue);
        while queue.durable < commit {
            if let Some(cause) = &queue.poison {
                return Err(self.poisoned(cause));
            }
            let work = if queue.is_flushing { None } else { queue.extent.zip(queue.queued.take()) };
            let Some((extent, (first, snapshot))) = work else {
                queue = self.flushed.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let (records, salt, position) = (std::mem::take(&mut queue.records), queue.salt, queue.position);
            queue.position += log::frame_blocks(records.len());
            queue.is_flushing = true;
            drop(queue);
            let (frame, last) =
                (log::encode_frame(salt, position, first, &records), snapshot.commit_number());
            let written = self.pager.write_durable(extent.start + position, &frame);
            let result = self.or_poison(written.and_then(|()| locks::announce_durable(&self.pager, last)));
            if result.is_ok() {
                self.published.set(Some(snapshot));
            }
            queue = lock(&self.queue);
            queue.is_flushing = false;
            queue.durable = if result.is_ok() { last } else { queue.durable };
            self.flushed.notify_all();
            result?;
        }
        Ok(())
    }

    /// Publishes a commit that is already as durable as it will be. Nothing may be queued.
    pub fn publish(&self, snapshot: &Snapshot) {
        self.published.set(Some(snapshot.clone()));
        let (root, durable) = (&snapshot.state().root, snapshot.commit_number());
        *lock(&self.queue) = Queue { extent: root.log, salt: root.log_salt, durable, ..Queue::default() };
    }
}
