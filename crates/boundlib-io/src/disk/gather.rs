//! Reads scattered extents into a bounded set of reused buffers.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
use std::{io, slice};

use super::layout::Layout;
use super::window::Job;
use crate::queue::{Direction, Request, Route, Span};
use crate::{BLOCK_BYTES, Extent, IoBuffer, Sink};

/// Reading an unwanted block between two wanted ones costs less than a request of their own.
const GAP_BLOCKS_MAX: u64 = 1;
const MERGED_BLOCKS_MAX: u64 = 64;
pub(crate) const IN_FLIGHT_BYTES_MAX: usize = 16 << 20;
const CHUNK_BYTES: usize = 2 << 20;

/// Buffers of power-of-two sizes, carved from chunks. The one freed last is used first.
#[derive(Default)]
struct Arena {
    chunks: Vec<IoBuffer>,
    uncarved: Option<Span>,
    free: [Vec<Span>; (CHUNK_BYTES / BLOCK_BYTES).ilog2() as usize + 1],
}

impl Arena {
    fn free_list(&mut self, size_bytes: usize) -> &mut Vec<Span> {
        &mut self.free[(size_bytes / BLOCK_BYTES).ilog2() as usize]
    }

    fn take(&mut self, size_bytes: usize) -> io::Result<Span> {
        let size_bytes = size_bytes.next_power_of_two();
        if let Some(span) = self.free_list(size_bytes).pop() {
            return Ok(span);
        }
        let uncarved = match &mut self.uncarved {
            Some(rest) if rest.len() >= size_bytes => rest,
            rest => {
                let mut chunk = IoBuffer::for_io(CHUNK_BYTES)?;
                let span = lend(&mut chunk);
                self.chunks.push(chunk);
                rest.insert(span)
            }
        };
        Ok(uncarved.split_off_front(size_bytes))
    }
}

fn lend(buffer: &mut IoBuffer) -> Span {
    // SAFETY: a `Gather` keeps its buffers while their requests are in flight, and outlives its window.
    unsafe { Span::new(buffer.as_mut_ptr(), buffer.len()) }
}

/// Neighbouring extents that are read as one.
struct Run {
    start: u64,
    /// Positions in `Gather::order`.
    members: Range<usize>,
    memory: Span,
    /// The memory of a run too large for the arena.
    own_buffer: Option<IoBuffer>,
    unfinished: usize,
}

pub(crate) struct Gather<'a, 's, V> {
    layout: &'a Layout<V>,
    extents: &'a [Extent],
    route: Route,
    request_bytes: usize,
    sink: &'a mut Sink<'s>,
    /// The start and position of each extent, ascending.
    order: Vec<(u64, usize)>,
    planned: usize,
    ready: VecDeque<Request>,
    runs: Vec<Run>,
    vacant: Vec<usize>,
    arena: Arena,
    in_flight_bytes: usize,
}

impl<'a, 's, V> Gather<'a, 's, V> {
    /// No extent may be empty.
    pub fn new(
        layout: &'a Layout<V>,
        extents: &'a [Extent],
        route: Route,
        request_bytes: usize,
        sink: &'a mut Sink<'s>,
    ) -> Self {
        let mut order: Vec<_> =
            extents.iter().enumerate().map(|(position, extent)| (extent.start, position)).collect();
        order.sort_unstable_by_key(|(start, _)| *start);
        Self {
            layout,
            extents,
            route,
            request_bytes,
            sink,
            order,
            planned: 0,
            ready: VecDeque::new(),
            runs: Vec::new(),
            vacant: Vec::new(),
            arena: Arena::default(),
            in_flight_bytes: 0,
        }
    }

    fn plan_run(&mut self) -> io::Result<()> {
        let first = self.planned;
        let mut whole = self.extents[self.order[first].1];
        self.planned += 1;
        while let Some(&(start, position)) = self.order.get(self.planned)
            && start <= whole.end() + GAP_BLOCKS_MAX
            && let blocks = whole.blocks.max(self.extents[position].end() - whole.start)
            && blocks <= MERGED_BLOCKS_MAX.max(whole.blocks)
        {
            whole.blocks = blocks;
            self.planned += 1;
        }

        let size_bytes = whole.size_bytes();
        let mut own_buffer = (size_bytes > CHUNK_BYTES).then(|| IoBuffer::for_io(size_bytes)).transpose()?;
        let memory = match &mut own_buffer {
            Some(buffer) => lend(buffer),
            None => self.arena.take(size_bytes)?,
        };
        self.in_flight_bytes += memory.len();

        let tag = self.vacant.pop().unwrap_or(self.runs.len());
        let used = { memory }.split_off_front(size_bytes);
        let requests = self.layout.split(whole.start, used, Direction::Read, self.route);
        for mut request in requests.flat_map(|request| request.pieces(self.request_bytes)) {
            request.tag = tag;
            self.ready.push_back(request);
        }
        let members = first..self.planned;
        let run = Run { start: whole.start, members, memory, own_buffer, unfinished: self.ready.len() };
        match self.runs.get_mut(tag) {
            Some(place) => *place = run,
            None => self.runs.push(run),
        }
        Ok(())
    }
}

impl<V> Job for Gather<'_, '_, V> {
    fn next(&mut self) -> io::Result<Option<Request>> {
        if self.ready.is_empty()
            && self.planned < self.order.len()
            && self.in_flight_bytes < IN_FLIGHT_BYTES_MAX
        {
            self.plan_run()?;
        }
        Ok(self.ready.pop_front())
    }

    fn finished(&mut self, tag: usize) -> ControlFlow<()> {
        let run = &mut self.runs[tag];
        run.unfinished -= 1;
        if run.unfinished > 0 {
            return ControlFlow::Continue(());
        }
        // SAFETY: the memory is initialised, and no request uses it until it is freed below.
        let bytes = unsafe { slice::from_raw_parts(run.memory.as_ptr(), run.memory.len()) };
        for &(start, position) in &self.order[run.members.clone()] {
            let offset = (start - run.start) as usize * BLOCK_BYTES;
            (self.sink)(position, &bytes[offset..][..self.extents[position].size_bytes()])?;
        }
        self.in_flight_bytes -= run.memory.len();
        if run.own_buffer.take().is_none() {
            self.arena.free_list(run.memory.len()).push(run.memory);
        }
        self.vacant.push(tag);
        ControlFlow::Continue(())
    }
}
