//! One timed run of one kind of work.

use std::io;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::disk::IN_FLIGHT_BYTES_MAX;
use crate::{BLOCK_BYTES, Device, Extent, IoBuffer, Purpose, invalid_input};

/// Blocks in each call of sequential work: 16 MiB, the most that a scan asks for at once.
const CALL_BLOCKS: u64 = 4096;

/// What a trial does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Reads at scattered places.
    RandomRead,
    /// Reads from start to end.
    SequentialRead,
    /// Overwrites, flushed at the end.
    SequentialWrite,
}

/// Work from one thread. `SequentialWrite` destroys what `blocks` held.
#[derive(Clone, Debug)]
pub struct Trial {
    /// What to time.
    pub work: Work,
    /// The size of a random read.
    pub request_blocks: u64,
    /// The blocks to use.
    pub blocks: Range<u64>,
    /// How long to keep at it.
    pub duration: Duration,
}

/// Bytes that no device can compress.
fn noise(blocks: u64) -> io::Result<IoBuffer> {
    let mut buffer = IoBuffer::for_io(blocks as usize * BLOCK_BYTES)?;
    fastrand::fill(&mut buffer);
    Ok(buffer)
}

/// Writes up to `blocks` for up to `time`, and returns how many it did.
pub(super) fn fill(device: &dyn Device, blocks: u64, time: Duration) -> io::Result<u64> {
    let call_blocks = CALL_BLOCKS.min(blocks);
    let (began, bytes) = (Instant::now(), noise(call_blocks)?);
    let mut filled = 0;
    device.resize(blocks)?;
    while filled == 0 || filled + call_blocks <= blocks && began.elapsed() < time {
        device.write(&[(filled, &bytes)])?;
        filled += call_blocks;
    }
    device.flush().map(|()| filled)
}

impl Trial {
    /// Returns bytes per second.
    pub fn run(&self, device: &dyn Device) -> io::Result<f64> {
        let span = self.blocks.end.saturating_sub(self.blocks.start);
        if !(1..=span).contains(&self.request_blocks) {
            return Err(invalid_input("a trial's requests must fit in its blocks"));
        }
        let (blocks, elapsed) = match self.work {
            Work::RandomRead => self.at_random(device, span)?,
            Work::SequentialRead | Work::SequentialWrite => self.in_sequence(device, span)?,
        };
        Ok((blocks * BLOCK_BYTES as u64) as f64 / elapsed.as_secs_f64())
    }

    fn at_random(&self, device: &dyn Device, span: u64) -> io::Result<(u64, Duration)> {
        // Gaps keep requests from merging, and no block is asked for twice in a list.
        let stride = self.request_blocks + 2;
        let mut places: Vec<_> = (0..(span / stride).clamp(1, 1 << 20)).collect();
        let (mut blocks, mut elapsed, mut count) = (0, Duration::ZERO, 16);
        while blocks == 0 || elapsed < self.duration {
            count = count.min(places.len());
            for at in 0..count {
                let other = fastrand::usize(at..places.len());
                places.swap(at, other);
            }
            let extent = |place: &u64| Extent {
                start: self.blocks.start + place * stride,
                blocks: self.request_blocks,
            };
            let extents: Vec<_> = places[..count].iter().map(extent).collect();
            let began = Instant::now();
            device.read_each(&extents, Purpose::Random, &mut |_, _| ControlFlow::Continue(()))?;
            elapsed += began.elapsed();
            blocks += count as u64 * self.request_blocks;
            // Lists grow to a take's size, unless the device is too slow for that.
            count = if began.elapsed() * 8 < self.duration { (count * 4).min(10_000) } else { count };
        }
        Ok((blocks, elapsed))
    }

    fn in_sequence(&self, device: &dyn Device, span: u64) -> io::Result<(u64, Duration)> {
        let call_blocks = CALL_BLOCKS.min(span);
        let mut buffer = noise(call_blocks)?;
        let began = Instant::now();
        let mut blocks = 0;
        for call in (0..span / call_blocks).cycle() {
            let start = self.blocks.start + call * call_blocks;
            match self.work {
                Work::SequentialWrite => device.write(&[(start, &buffer)])?,
                _ => device.read_into(&mut [(start, &mut buffer)], Purpose::Stream)?,
            }
            blocks += call_blocks;
            if began.elapsed() >= self.duration {
                break;
            }
        }
        if self.work == Work::SequentialWrite {
            device.flush()?;
        }
        Ok((blocks, began.elapsed()))
    }

    pub(super) fn memory_bytes(&self, queue_depth: u32) -> u64 {
        match self.work {
            Work::RandomRead => (u64::from(queue_depth) * self.request_blocks * BLOCK_BYTES as u64)
                .min(IN_FLIGHT_BYTES_MAX as u64),
            Work::SequentialRead | Work::SequentialWrite => {
                CALL_BLOCKS.min(self.blocks.end - self.blocks.start) * BLOCK_BYTES as u64
            }
        }
    }
}
