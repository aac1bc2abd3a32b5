//! Ways to keep many requests in flight.
//!
//! A queue never outlives its requests: dropping it, in a panic too, waits for all of them.

mod request;
pub(crate) mod threads;
pub(crate) mod uring;

use std::io;

pub(crate) use request::{Direction, Request, Route, Span};

/// A request's slot in its window, and the bytes that one attempt moved.
pub(crate) type Completion = (usize, io::Result<usize>);

pub(crate) trait Queue {
    /// Adds one attempt at a request, whose list of spans stays as it is until it completes.
    fn push(&mut self, slot: usize, request: &Request);

    /// Starts what was pushed and collects what has finished. It sleeps until about `wanted` requests
    /// have, and so not at all for zero.
    fn reap(&mut self, wanted: usize, completions: &mut Vec<Completion>) -> io::Result<()>;

    fn system_calls(&self) -> u64;
}

/// No queue at all: each request is done as it is pushed, on the calling thread.
pub(crate) struct Inline<F> {
    transfer: F,
    finished: Vec<Completion>,
    calls: u64,
}

impl<F> Inline<F> {
    pub fn new(transfer: F) -> Self {
        Self { transfer, finished: Vec::new(), calls: 0 }
    }
}

impl<F: Fn(&Request) -> io::Result<usize>> Queue for Inline<F> {
    fn push(&mut self, slot: usize, request: &Request) {
        self.calls += 1;
        self.finished.push((slot, (self.transfer)(request)));
    }

    fn reap(&mut self, _wanted: usize, completions: &mut Vec<Completion>) -> io::Result<()> {
        completions.append(&mut self.finished);
        Ok(())
    }

    fn system_calls(&self) -> u64 {
        self.calls
    }
}
