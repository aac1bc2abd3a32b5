//! The sliding window: each completion lets another request start, with no pause to drain.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::counters::Tally;
use super::layout::name_volume;
use super::volume::Volume;
use crate::BLOCK_BYTES;
use crate::queue::{Completion, Direction, Inline, Queue, Request, Route};

/// Requests in one submission. A small batch starts the device early, and when the data is in memory
/// it keeps the buffers in the processor's cache.
const BATCH_REQUESTS: usize = 32;
/// Attempts in a row that may move nothing before a request is given up.
pub(super) const STALLS_MAX: u32 = 1000;

/// A source of requests.
pub(crate) trait Job {
    /// The next request, or `None` if there is none until another has finished.
    fn next(&mut self) -> io::Result<Option<Request>>;

    fn finished(&mut self, _tag: usize) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

impl Job for std::vec::IntoIter<Request> {
    fn next(&mut self) -> io::Result<Option<Request>> {
        Ok(Iterator::next(self))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// One request at a time, on the calling thread.
    Inline,
    /// Up to `depth` in flight, polling for up to `spin` before each sleep.
    Queued { depth: usize, spin: Duration },
}

struct Window<'a, V> {
    // Declared first, so that it has waited for its requests before they are dropped.
    queue: Box<dyn Queue + 'a>,
    volumes: &'a [Arc<V>],
    /// Each request in flight, with its count of stalls.
    slots: Vec<(Request, u32)>,
    vacant: Vec<usize>,
    tally: &'a mut Tally,
}

/// Does all of a job's requests, or stops at the first failure. None is in flight on return.
pub(crate) fn run<V: Volume>(
    volumes: &[Arc<V>],
    pace: Pace,
    job: &mut impl Job,
    tally: &mut Tally,
) -> io::Result<()> {
    let (queue, depth, spin): (Box<dyn Queue>, _, _) = match pace {
        Pace::Inline => (
            Box::new(Inline::new(|request: &Request| volumes[request.volume].transfer(request))),
            1,
            Duration::ZERO,
        ),
        Pace::Queued { depth, spin } => (V::queue(volumes), depth, spin),
    };
    let mut window = Window { queue, volumes, slots: Vec::new(), vacant: Vec::new(), tally };
    let outcome = window.slide(job, depth, spin);
    window.tally.system_calls += window.queue.system_calls();
    outcome
}

impl<V: Volume> Window<'_, V> {
    fn in_flight(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    fn slide(&mut self, job: &mut impl Job, depth: usize, spin: Duration) -> io::Result<()> {
        let mut completions = Vec::new();
        loop {
            let began = Instant::now();
            let mut started = 0;
            while started < BATCH_REQUESTS
                && self.in_flight() < depth
                && let Some(request) = job.next()?
            {
                self.start(request);
                started += 1;
            }
            let in_flight = self.in_flight();
            if in_flight == 0 {
                return Ok(());
            }
            self.tally.submissions += u64::from(started > 0);
            self.tally.deepest_queue = self.tally.deepest_queue.max(in_flight as u64);

            // Waking for an eighth of the window saves system calls, and leaves the device the rest.
            let has_more = started == BATCH_REQUESTS && in_flight < depth;
            let wanted = if has_more { 0 } else { in_flight.div_ceil(8) };
            while wanted > 0 && completions.is_empty() && !spin.is_zero() && began.elapsed() < spin {
                self.queue.reap(0, &mut completions)?;
            }
            if completions.is_empty() {
                self.queue.reap(wanted, &mut completions)?;
            }
            self.tally.waited += began.elapsed();

            for completion in completions.drain(..) {
                let volume = &*self.volumes[self.slots[completion.0].0.volume];
                if let Some(tag) =
                    self.settle(completion).map_err(|error| name_volume(self.volumes.len(), volume, error))?
                    && job.finished(tag).is_break()
                {
                    return Ok(());
                }
            }
        }
    }

    fn start(&mut self, mut request: Request) {
        let volume = &self.volumes[request.volume];
        if request.route == Route::Direct && !volume.has_direct() {
            request.route = Route::Cached;
        }
        volume.counters().count(&request);
        self.tally.requests += 1;
        let slot = self.vacant.pop().unwrap_or(self.slots.len());
        match self.slots.get_mut(slot) {
            Some(place) => *place = (request, 0),
            None => self.slots.push((request, 0)),
        }
        self.queue.push(slot, &self.slots[slot].0);
    }

    /// Returns the tag of a request that is now whole, and starts again one that is not.
    fn settle(&mut self, (slot, outcome): Completion) -> io::Result<Option<usize>> {
        let (request, stalls) = &mut self.slots[slot];
        match outcome {
            Ok(moved) if moved >= request.len() => {
                self.tally.direct_blocks += if request.route == Route::Direct { request.blocks() } else { 0 };
                self.vacant.push(slot);
                return Ok(Some(request.tag));
            }
            Ok(0) if request.direction == Direction::Read => {
                let message = format!("the file ends before byte {}", request.offset + request.len() as u64);
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
            }
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(moved) => {
                request.advance(moved);
                *stalls = 0;
                if !moved.is_multiple_of(BLOCK_BYTES) {
                    request.route = Route::Cached;
                }
            }
            Err(error) => match error.raw_os_error() {
                Some(libc::EINTR | libc::EAGAIN) if *stalls < STALLS_MAX => *stalls += 1,
                // Some file systems accept O_DIRECT at open and refuse it here.
                Some(libc::EINVAL | libc::EOPNOTSUPP) if request.route == Route::Direct => {
                    self.volumes[request.volume].give_up_direct(&error);
                    request.route = Route::Cached;
                }
                _ => return Err(error),
            },
        }
        self.tally.retries += 1;
        self.queue.push(slot, request);
        Ok(None)
    }
}
