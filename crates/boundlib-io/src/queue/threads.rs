//! The back end for machines without io_uring: a process-wide pool of threads that block.
//!
//! Small cached reads need no thread. The kernel is told that their pages will be wanted, which fills
//! the device's queue, and they are then read in order.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use super::{Completion, Direction, Queue, Request, Route};
use crate::fork::PerProcess;
use crate::lock;

const THREADS_MAX: usize = 64;
const STACK_BYTES: usize = 128 << 10;
const IDLE_TIME_MAX: Duration = Duration::from_secs(5);
/// The kernel honours advice only up to the device's read-ahead size, by default this.
const ADVISED_BYTES_MAX: usize = 128 << 10;

static POOL: PerProcess<Pool> = PerProcess::new();

#[derive(Default)]
struct Pool {
    state: Mutex<PoolState>,
    work: Condvar,
}

#[derive(Default)]
struct PoolState {
    tasks: VecDeque<Task>,
    threads: usize,
    /// Threads that are asleep, or starting.
    idle: usize,
}

struct Task {
    slot: usize,
    descriptor: RawFd,
    request: Request,
    inbox: Arc<Inbox>,
}

#[derive(Default)]
struct Inbox {
    state: Mutex<InboxState>,
    filled: Condvar,
}

#[derive(Default)]
struct InboxState {
    completions: Vec<Completion>,
    wanted: usize,
}

impl Task {
    fn run(self) {
        let moved = self.request.attempt(self.descriptor, 0);
        let mut inbox = lock(&self.inbox.state);
        inbox.completions.push((self.slot, moved));
        let enough = inbox.completions.len() == inbox.wanted;
        drop(inbox);
        if enough {
            self.inbox.filled.notify_one();
        }
    }
}

impl Pool {
    fn submit(&'static self, tasks: &mut Vec<Task>) {
        let mut state = lock(&self.state);
        let wakes = tasks.len().min(state.idle);
        state.tasks.extend(tasks.drain(..));
        while state.idle < state.tasks.len() && state.threads < THREADS_MAX {
            let builder = std::thread::Builder::new().name("boundlib-io".into()).stack_size(STACK_BYTES);
            if builder.spawn(|| self.serve()).is_err() {
                break;
            }
            state.threads += 1;
            state.idle += 1;
        }
        // Where no thread can be had, the caller does the work.
        let orphans = if state.threads == 0 { std::mem::take(&mut state.tasks) } else { VecDeque::new() };
        drop(state);
        orphans.into_iter().for_each(Task::run);
        (0..wakes).for_each(|_| self.work.notify_one());
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        loop {
            let waited = self.work.wait_timeout_while(state, IDLE_TIME_MAX, |state| state.tasks.is_empty());
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.idle -= 1;
            let Some(task) = state.tasks.pop_front() else {
                state.threads -= 1;
                return;
            };
            drop(state);
            task.run();
            state = lock(&self.state);
            state.idle += 1;
        }
    }
}

pub(crate) struct ThreadQueue<F> {
    descriptor_of: F,
    inbox: Arc<Inbox>,
    unsubmitted: Vec<Task>,
    in_pool: usize,
    advised: VecDeque<(usize, RawFd, Request)>,
    finished: Vec<Completion>,
    /// Whether the last small read was in memory, which makes the next worth trying at once.
    warm: bool,
    calls: u64,
}

impl<F> ThreadQueue<F> {
    pub fn new(descriptor_of: F) -> Self {
        Self {
            descriptor_of,
            inbox: Arc::default(),
            unsubmitted: Vec::new(),
            in_pool: 0,
            advised: VecDeque::new(),
            finished: Vec::new(),
            warm: true,
            calls: 0,
        }
    }

    fn collect(&mut self, wanted: usize, completions: &mut Vec<Completion>) {
        let mut inbox = lock(&self.inbox.state);
        inbox.wanted = wanted.min(self.in_pool);
        let waited = self.inbox.filled.wait_while(inbox, |inbox| inbox.completions.len() < inbox.wanted);
        inbox = waited.unwrap_or_else(PoisonError::into_inner);
        inbox.wanted = 0;
        self.in_pool -= inbox.completions.len();
        completions.append(&mut inbox.completions);
    }

    fn read_resident(&mut self, descriptor: RawFd, request: &Request) -> bool {
        self.calls += 1;
        request.attempt(descriptor, libc::RWF_NOWAIT).is_ok_and(|moved| moved == request.len())
    }
}

impl<'a, F: Fn(&Request) -> BorrowedFd<'a>> Queue for ThreadQueue<F> {
    fn push(&mut self, slot: usize, request: &Request) {
        let file = (self.descriptor_of)(request);
        let descriptor = file.as_raw_fd();
        let is_cached_read = request.direction == Direction::Read && request.route != Route::Direct;
        if !is_cached_read || request.len() > ADVISED_BYTES_MAX {
            self.unsubmitted.push(Task {
                slot,
                descriptor,
                request: request.clone(),
                inbox: self.inbox.clone(),
            });
            self.calls += 1;
        } else if self.warm && self.read_resident(descriptor, request) {
            self.finished.push((slot, Ok(request.len())));
        } else {
            self.warm = false;
            self.calls += 1;
            let _ = fadvise(
                file,
                request.offset,
                std::num::NonZeroU64::new(request.len() as u64),
                Advice::WillNeed,
            );
            self.advised.push_back((slot, descriptor, request.clone()));
        }
    }

    fn reap(&mut self, wanted: usize, completions: &mut Vec<Completion>) -> io::Result<()> {
        if !self.unsubmitted.is_empty() {
            self.in_pool += self.unsubmitted.len();
            POOL.get().submit(&mut self.unsubmitted);
        }
        self.warm = true;
        completions.append(&mut self.finished);
        while completions.len() < wanted.max(1)
            && let Some((slot, descriptor, request)) = self.advised.pop_front()
        {
            if wanted > 0 {
                self.calls += 1;
                completions.push((slot, request.attempt(descriptor, 0)));
            } else if self.read_resident(descriptor, &request) {
                completions.push((slot, Ok(request.len())));
            } else {
                self.advised.push_front((slot, descriptor, request));
                break;
            }
        }
        if self.in_pool > 0 {
            self.collect(wanted.saturating_sub(completions.len()), completions);
        }
        Ok(())
    }

    fn system_calls(&self) -> u64 {
        self.calls
    }
}

impl<F> Drop for ThreadQueue<F> {
    fn drop(&mut self) {
        self.collect(self.in_pool, &mut Vec::new());
    }
}
