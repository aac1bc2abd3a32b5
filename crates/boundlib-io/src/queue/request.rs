//! One transfer between memory and a run of bytes on a volume.
#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::{io, slice};

use crate::BLOCK_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
    /// A write that is durable when it completes. It is never queued.
    DurableWrite,
}

/// Which of a file's descriptors carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// The kernel's cache, with read-ahead off.
    Cached,
    /// The kernel's cache, with read-ahead.
    Sequential,
    Direct,
}

/// Memory lent to a request, laid out as an `iovec`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Span {
    start: *mut u8,
    len: usize,
}

const _: () = assert!(size_of::<Span>() == size_of::<libc::iovec>());

// SAFETY: the lender leaves the memory alone until the request is over, on whichever thread.
unsafe impl Send for Span {}

impl Span {
    /// # Safety
    /// The memory must stay valid and otherwise unused while any request made of this span can be
    /// attempted, and be writable if that request is a read.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The first `len` bytes, or all there are. `self` keeps the rest.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        let front = Self { start: self.start, len: len.min(self.len) };
        *self = Self { start: self.start.wrapping_add(front.len), len: self.len - front.len };
        front
    }
}

#[derive(Clone)]
enum Spans {
    One(Span),
    Many(Vec<Span>),
}

#[derive(Clone)]
pub(crate) struct Request {
    pub volume: usize,
    /// In bytes from the start of the volume.
    pub offset: u64,
    pub direction: Direction,
    pub route: Route,
    /// The caller's own name for the request.
    pub tag: usize,
    len: usize,
    spans: Spans,
}

impl Request {
    pub fn new(volume: usize, offset: u64, direction: Direction, route: Route, span: Span) -> Self {
        Self { volume, offset, direction, route, tag: 0, len: span.len, spans: Spans::One(span) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn blocks(&self) -> u64 {
        (self.len / BLOCK_BYTES) as u64
    }

    pub fn spans(&self) -> &[Span] {
        match &self.spans {
            Spans::One(span) => slice::from_ref(span),
            Spans::Many(spans) => spans,
        }
    }

    /// Lengthens the request by the bytes that follow it on the volume.
    pub fn extend(&mut self, span: Span) {
        self.len += span.len;
        match &mut self.spans {
            Spans::One(first) => self.spans = Spans::Many(vec![*first, span]),
            Spans::Many(spans) => spans.push(span),
        }
    }

    /// The same transfer in requests of up to `size_bytes`.
    pub fn pieces(self, size_bytes: usize) -> impl Iterator<Item = Request> {
        let mut rest = Some(self);
        std::iter::from_fn(move || {
            let Some(long) = rest.as_mut().filter(|rest| rest.len > size_bytes) else { return rest.take() };
            let span = { long.spans()[0] }.split_off_front(size_bytes);
            let piece = Request::new(long.volume, long.offset, long.direction, long.route, span);
            long.advance(span.len);
            Some(Request { tag: long.tag, ..piece })
        })
    }

    /// Leaves out the bytes that a short transfer moved.
    pub fn advance(&mut self, mut bytes: usize) {
        self.offset += bytes as u64;
        self.len -= bytes;
        match &mut self.spans {
            Spans::One(span) => drop(span.split_off_front(bytes)),
            Spans::Many(spans) => spans.retain_mut(|span| {
                bytes -= span.split_off_front(bytes).len;
                span.len > 0
            }),
        }
    }

    /// One attempt on the calling thread. `flags` are those of `preadv2`.
    pub fn attempt(&self, descriptor: RawFd, flags: libc::c_int) -> io::Result<usize> {
        let (spans, offset) = (self.spans(), self.offset as libc::off_t);
        let (vector, count) = (spans.as_ptr().cast::<libc::iovec>(), spans.len() as libc::c_int);
        // SAFETY: the spans are valid by the contract of `Span::new`.
        let moved = unsafe {
            match (self.direction, flags) {
                (Direction::Read, 0) => libc::preadv(descriptor, vector, count, offset),
                (Direction::Read, _) => libc::preadv2(descriptor, vector, count, offset, flags),
                (_, 0) => libc::pwritev(descriptor, vector, count, offset),
                (_, _) => libc::pwritev2(descriptor, vector, count, offset, flags),
            }
        };
        usize::try_from(moved).map_err(|_| io::Error::last_os_error())
    }

    /// Lets a device that is not a file fill a read, span by span.
    pub fn fill(&self, mut fill: impl FnMut(&mut [u8])) {
        for span in self.spans().iter().filter(|_| self.direction == Direction::Read) {
            // SAFETY: the spans of a read are valid, writable and unshared by the contract of `Span::new`.
            fill(unsafe { slice::from_raw_parts_mut(span.start, span.len) });
        }
    }

    /// The bytes of a write, span by span.
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        // SAFETY: the spans are valid by the contract of `Span::new`.
        self.spans().iter().map(|span| unsafe { slice::from_raw_parts(span.start, span.len) })
    }
}
