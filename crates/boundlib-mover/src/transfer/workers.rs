//! The threads that move a batch.
//!
//! Each worker carries one chunk all the way, between disk and stream, in a buffer of its own. Several
//! share a stream, so that the disk has a queue while the stream is busy and no chunk changes threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};

use boundlib_io::IoBuffer;

use super::Job;
use crate::Result;
use crate::error::Context;
use crate::net::PING_INTERVAL;
use crate::protocol::CHUNK_BYTES;

/// Requests in the disk's queue, and chunks in memory, at each end.
const WORKERS: usize = 8;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn workers_per_stream(streams: usize, chunks: u64) -> usize {
    let useful = chunks.div_ceil(streams as u64).try_into().unwrap_or(usize::MAX);
    WORKERS.div_ceil(streams).max(2).min(useful).max(1)
}

fn allocate(chunks: usize) -> Result<IoBuffer> {
    IoBuffer::for_io(chunks * CHUNK_BYTES).context("allocating buffers")
}

/// Runs `work(0..count)` on a thread and a buffer each, and `tick` on this one now and then. The first error halts
/// the job and is returned.
pub(super) fn run(
    job: &Job<'_>,
    count: usize,
    work: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
    mut tick: impl FnMut(),
) -> Result<()> {
    // One allocation is large enough for huge pages, which make direct I/O much cheaper to set up.
    let mut buffers = allocate(count)?;
    let first_error = Mutex::new(None);
    let note = |result: Result<()>| {
        if let Err(error) = result {
            lock(&first_error).get_or_insert(error);
            job.terms.halt.raise();
        }
    };
    std::thread::scope(|scope| {
        let (running, all_ended) = mpsc::channel::<()>();
        for (worker, buffer) in buffers.chunks_mut(CHUNK_BYTES).enumerate() {
            let (running, note, work) = (running.clone(), &note, &work);
            let started = std::thread::Builder::new().spawn_scoped(scope, move || {
                let (_running, _charged) = (running, job.account.meter.attach());
                note(work(worker, buffer));
            });
            note(started.map(drop).context("starting a thread"));
        }
        drop(running);
        while all_ended.recv_timeout(PING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            tick();
        }
    });
    lock(&first_error).take().map_or(Ok(()), Err)
}

/// Runs `work(0..count)`, several at a time, for calls that mostly wait for the disk.
pub(super) fn for_each(
    job: &Job<'_>,
    count: usize,
    work: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let drain = |_, buffer: &mut [u8]| {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&index| index < count)
            .try_for_each(|index| job.terms.halt.check().and_then(|()| work(index, buffer)))
    };
    if count <= 1 { drain(0, &mut allocate(1)?) } else { run(job, count.min(WORKERS), drain, || ()) }
}
