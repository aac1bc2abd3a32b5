//! The io_uring back end: one ring for each thread, so a request never outlives its submitter.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::time::Duration;

use io_uring::{EnterFlags, IoUring, opcode, types};

use super::{Completion, Direction, Queue, Request, Route, Span};
use crate::{QUEUE_DEPTH_MAX, fork_generation};

thread_local! {
    /// A second ring is made only if a sink starts a request list of its own.
    static IDLE: RefCell<Vec<Ring>> = const { RefCell::new(Vec::new()) };
}

struct Ring {
    ring: ManuallyDrop<IoUring>,
    generation: u64,
}

impl Ring {
    fn take() -> io::Result<Self> {
        let generation = fork_generation();
        let idle = IDLE.try_with(|idle| idle.borrow_mut().pop()).ok().flatten();
        if let Some(ring) = idle.filter(|ring| ring.generation == generation) {
            return Ok(ring);
        }
        // Completions are gathered when asked for, without interrupts, from Linux 6.1.
        let entries = QUEUE_DEPTH_MAX + 1;
        let ring = IoUring::builder().dontfork().setup_single_issuer().setup_defer_taskrun().build(entries);
        let ring = ring.or_else(|_| IoUring::builder().dontfork().build(entries))?;
        Ok(Self { ring: ManuallyDrop::new(ring), generation })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // A forked child lacks the ring's mappings, and must not unmap what took their place.
        if self.generation == fork_generation() {
            // SAFETY: the ring is not used again.
            unsafe { ManuallyDrop::drop(&mut self.ring) };
        }
    }
}

pub(crate) struct UringQueue<F> {
    ring: Option<Ring>,
    descriptor_of: F,
    /// Requests pushed and not yet reaped, whether or not the kernel has seen them.
    outstanding: usize,
    calls: u64,
}

impl<F> UringQueue<F> {
    pub fn new(descriptor_of: F) -> io::Result<Self> {
        Ok(Self { ring: Some(Ring::take()?), descriptor_of, outstanding: 0, calls: 0 })
    }

    fn enter(&mut self, wanted: usize, completions: &mut Vec<Completion>) -> io::Result<()> {
        let Some(Ring { ring, .. }) = &mut self.ring else { return Ok(()) };
        let unsubmitted = ring.submission().len() as u32;
        let wanted = wanted.min(self.outstanding) as u32;
        self.calls += 1;
        // SAFETY: no argument is passed, and the queued entries point at memory that is still lent.
        let entered = unsafe {
            ring.submitter().enter::<libc::sigset_t>(unsubmitted, wanted, EnterFlags::GETEVENTS.bits(), None)
        };
        for entry in ring.completion() {
            self.outstanding -= 1;
            let moved =
                usize::try_from(entry.result()).map_err(|_| io::Error::from_raw_os_error(-entry.result()));
            completions.push((entry.user_data() as usize, moved));
        }
        match entered {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

impl<F: Fn(&Request) -> RawFd> Queue for UringQueue<F> {
    fn push(&mut self, slot: usize, request: &Request) {
        let Some(Ring { ring, .. }) = &mut self.ring else { return };
        let (file, offset) = (types::Fd((self.descriptor_of)(request)), request.offset);
        let entry = match (request.direction, request.spans()) {
            (Direction::Read, [span]) => {
                opcode::Read::new(file, span.as_ptr(), span.len() as u32).offset(offset).build()
            }
            (Direction::Read, spans) => {
                opcode::Readv::new(file, spans.as_ptr().cast(), spans.len() as u32).offset(offset).build()
            }
            (_, [span]) => opcode::Write::new(file, span.as_ptr(), span.len() as u32).offset(offset).build(),
            (_, spans) => {
                opcode::Writev::new(file, spans.as_ptr().cast(), spans.len() as u32).offset(offset).build()
            }
        };
        // SAFETY: the memory is lent until the request completes, which `drop` waits for.
        let pushed = unsafe { ring.submission().push(&entry.user_data(slot as u64)) };
        debug_assert!(pushed.is_ok(), "a window is smaller than its ring");
        self.outstanding += usize::from(pushed.is_ok());
    }

    fn reap(&mut self, wanted: usize, completions: &mut Vec<Completion>) -> io::Result<()> {
        self.enter(wanted, completions)
    }

    fn system_calls(&self) -> u64 {
        self.calls
    }
}

impl<F> Drop for UringQueue<F> {
    fn drop(&mut self) {
        while self.outstanding > 0 {
            if self.enter(self.outstanding, &mut Vec::new()).is_err() {
                // Entries that the kernel never saw die with the ring. The others must be waited for.
                let unseen = self.ring.as_mut().map_or(0, |ring| ring.ring.submission().len());
                if unseen == self.outstanding {
                    return;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let _ = IDLE.try_with(|idle| idle.borrow_mut().extend(self.ring.take()));
    }
}

/// Tries a real read of `descriptor` through a ring, and says why if that fails.
pub(crate) fn probe(descriptor: RawFd) -> Result<(), Refusal> {
    let mut byte = 0;
    let mut queue = UringQueue::new(|_: &Request| descriptor).map_err(|error| explain(&error))?;
    // SAFETY: `byte` outlives the queue. The read is past any file's end, so the device is not asked.
    let span = unsafe { Span::new(&raw mut byte, 1) };
    queue.push(0, &Request::new(0, 1 << 62, Direction::Read, Route::Cached, span));
    let mut completions = Vec::new();
    while completions.is_empty() {
        queue.reap(1, &mut completions).map_err(|error| explain(&error))?;
    }
    match completions.pop() {
        Some((_, Err(error))) => Err(Refusal {
            reason: format!("a trial read through io_uring failed: {error}"),
            remedy: "use Linux 5.6 or later",
        }),
        _ => Ok(()),
    }
}

/// Why io_uring can't be used, and how to change that.
pub(crate) struct Refusal {
    pub reason: String,
    pub remedy: &'static str,
}

pub(crate) fn explain(error: &io::Error) -> Refusal {
    const SECCOMP: &str = "allow io_uring_setup and io_uring_enter in the seccomp profile (Docker: --security-opt seccomp=FILE)";
    let setting = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
    let (reason, remedy) = match (error.raw_os_error(), setting.trim()) {
        (Some(libc::EPERM), level @ ("1" | "2")) => (
            format!("io_uring is switched off by the sysctl kernel.io_uring_disabled={level}"),
            "as root: sysctl -w kernel.io_uring_disabled=0",
        ),
        (Some(libc::EPERM | libc::EACCES), _) => {
            ("io_uring is denied by a security policy, such as a container's seccomp profile".into(), SECCOMP)
        }
        (Some(libc::ENOSYS), _) => (
            "io_uring is missing from this kernel, or hidden by a seccomp profile".into(),
            "use Linux 5.6 or later, with a seccomp profile that allows io_uring_setup and io_uring_enter",
        ),
        (Some(libc::ENOMEM), _) => {
            ("io_uring could not lock memory for a ring".into(), "raise the limit with ulimit -l")
        }
        _ => (format!("io_uring could not be set up: {error}"), "check the limits on open files (ulimit -n)"),
    };
    Refusal { reason, remedy }
}
