//! The log's frames: each holds the small commits that shared one flush.
//!
//! 1. A frame starts at a fresh block, and only once the frame before it is durable. So a whole frame
//!    proves that all before it were durable, and only the last may be torn.
//! 2. A frame's checksum is seeded by the log's random salt and its position, so what an earlier use
//!    left in the extent never passes for a frame.

use boundlib_io::{BLOCK_BYTES, Extent, Purpose};
use twox_hash::XxHash3_64;

use super::{Pager, Stamp, blocks_for};
use crate::error::{Error, Result};
use crate::wire::{Put, Reader};

/// The largest log that a root may name.
pub(crate) const READ_BLOCKS_MAX: u64 = 16_384;

/// The checksum, the first commit's number and the length of the records.
const HEADER_BYTES: usize = 20;

/// A stamp's checksum, and its length at the longest.
const STAMP_HEADER_BYTES: usize = 10;

pub(crate) fn frame_blocks(records_bytes: usize) -> u64 {
    blocks_for(HEADER_BYTES + records_bytes)
}

fn seal(salt: u64, position: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(salt.wrapping_add(position), bytes)
}

/// A padded frame of length-prefixed `records`, for block `position` of the log.
pub(crate) fn encode_frame(salt: u64, position: u64, first_commit: u64, records: &[u8]) -> Vec<u8> {
    let size_bytes = frame_blocks(records.len()) as usize * BLOCK_BYTES;
    let mut out = Vec::with_capacity(size_bytes);
    out.put_u64(0);
    out.put_u64(first_commit);
    out.extend_from_slice(&(records.len() as u32).to_le_bytes());
    out.extend_from_slice(records);
    let sum = seal(salt, position, &out[8..]);
    out[..8].copy_from_slice(&sum.to_le_bytes());
    // The stamp goes in the padding, where the first release doesn't look, so it is only as long as that allows.
    let (stamp, room) = (Stamp::now(), (size_bytes - out.len()).saturating_sub(STAMP_HEADER_BYTES));
    if let Some(stamp) =
        [stamp.encode(), stamp.without_names().encode()].iter().find(|stamp| stamp.len() <= room)
    {
        out.put_u64(XxHash3_64::oneshot_with_seed(sum, stamp));
        out.put_bytes(stamp);
    }
    out.resize(size_bytes, 0);
    out
}

fn decode_stamp(frame_sum: u64, padding: &[u8]) -> Option<Stamp> {
    let mut reader = Reader::new(padding, "a log frame");
    let (sum, bytes) = (reader.u64().ok()?, reader.bytes().ok()?);
    Stamp::decode(bytes).ok().filter(|_| sum == XxHash3_64::oneshot_with_seed(frame_sum, bytes))
}

pub(crate) struct Frame {
    pub first_commit: u64,
    /// One record for each commit.
    pub records: Vec<Vec<u8>>,
    pub stamp: Option<Stamp>,
    /// Where the next frame starts.
    pub end: u64,
}

/// The checksum, the first commit's number and the length of the records.
fn header(bytes: &[u8]) -> Option<(u64, u64, usize)> {
    let mut reader = Reader::new(bytes, "a log frame");
    Some((reader.u64().ok()?, reader.u64().ok()?, reader.u32().ok()? as usize))
}

/// The frame at the start of `bytes`, if a whole one is there.
pub(crate) fn decode_frame(salt: u64, position: u64, bytes: &[u8]) -> Result<Option<Frame>> {
    let Some((sum, first_commit, length)) = header(bytes) else { return Ok(None) };
    let Some(frame) = bytes.get(..HEADER_BYTES + length) else { return Ok(None) };
    if length == 0 || sum != seal(salt, position, &frame[8..]) {
        return Ok(None);
    }
    let mut reader = Reader::new(&frame[HEADER_BYTES..], "a log frame");
    let mut records = Vec::new();
    while !reader.is_empty() {
        records.push(reader.bytes()?.to_vec());
    }
    let stamp = decode_stamp(sum, &bytes[frame.len()..]);
    Ok(Some(Frame { first_commit, records, stamp, end: position + frame_blocks(length) }))
}

/// Reads a log onwards from a position.
pub(crate) struct LogReader<'a> {
    pub pager: &'a Pager,
    pub extent: Extent,
    pub salt: u64,
    pub position: u64,
    pub next_commit: u64,
}

impl LogReader<'_> {
    /// Whether the next frame seems to be there, at the cost of one block.
    pub fn has_news(&self) -> Result<bool> {
        if self.position >= self.extent.blocks {
            return Ok(false);
        }
        let mut block = [0; BLOCK_BYTES];
        self.pager.read(self.extent.start + self.position, &mut block, Purpose::Latest)?;
        Ok(header(&block).is_some_and(|(_, first_commit, _)| first_commit == self.next_commit))
    }

    /// The whole frames in a row within the next `blocks_max` blocks. A gap before a whole frame is damage.
    pub fn frames(&self, blocks_max: u64) -> Result<Vec<Frame>> {
        // A read that races the writer can miss a frame and find its successor. The frames seen by the
        // first read were all written before the second began.
        let (frames, later) = self.read(blocks_max, Purpose::Latest)?;
        let Some(later) = later else { return Ok(frames) };
        let (frames, _) = self.read(blocks_max, Purpose::Recheck)?;
        match frames.last().map_or(self.position, |frame| frame.end) {
            end if end > later => Ok(frames),
            end => Err(self.damaged(end)),
        }
    }

    /// All the frames, for a writer, which would write over any that a stale cache hid from it. Nothing races it.
    pub fn frames_past_cache(&self) -> Result<Vec<Frame>> {
        match self.read(u64::MAX, Purpose::Recheck)? {
            (frames, None) => Ok(frames),
            (frames, Some(_)) => Err(self.damaged(frames.last().map_or(self.position, |frame| frame.end))),
        }
    }

    /// The frames before any damage, and that damage, of a log that may be cut short or partly unreadable.
    pub fn intact_frames(&self) -> (Vec<Frame>, Option<Error>) {
        let error = match self.frames(u64::MAX) {
            Ok(frames) => return (frames, None),
            Err(error) => error,
        };
        // The longest start of the log that can be read, by bisection.
        let (mut frames, mut readable, mut unreadable) = (Vec::new(), 0, self.extent.blocks + 1);
        while readable + 1 < unreadable {
            let blocks = readable.midpoint(unreadable);
            match self.read(blocks, Purpose::Recheck) {
                Ok((found, _)) => (frames, readable) = (found, blocks),
                Err(_) => unreadable = blocks,
            }
        }
        (frames, Some(error))
    }

    pub fn damaged(&self, position: u64) -> Error {
        let block = self.extent.start + position;
        Error::corrupt(format!("block {block} of the log, which holds a durable commit, fails its checksum"))
    }

    /// The frames in a row, and the position of a whole one after them.
    fn read(&self, blocks_max: u64, purpose: Purpose) -> Result<(Vec<Frame>, Option<u64>)> {
        let end = self.extent.blocks.min(self.position.saturating_add(blocks_max));
        if end <= self.position {
            return Ok((Vec::new(), None));
        }
        let mut bytes = vec![0; (end - self.position) as usize * BLOCK_BYTES];
        self.pager.read(self.extent.start + self.position, &mut bytes, purpose)?;
        let from = |position: u64| &bytes[(position - self.position) as usize * BLOCK_BYTES..];
        let (mut position, mut next_commit) = (self.position, self.next_commit);
        let mut frames = Vec::new();
        while let Some(frame) = decode_frame(self.salt, position, from(position))? {
            if frame.first_commit != next_commit {
                return Err(Error::corrupt("the log's commits are out of order"));
            }
            position = frame.end;
            next_commit += frame.records.len() as u64;
            frames.push(frame);
        }
        let later =
            (position + 1..end).find(|&at| matches!(decode_frame(self.salt, at, from(at)), Ok(Some(_))));
        Ok((frames, later))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotten_stamp_is_dropped_and_its_commits_are_kept() {
        let records = [3, b'a', b'b', b'c'];
        let mut bytes = encode_frame(7, 0, 1, &records);
        assert!(decode_frame(7, 0, &bytes).unwrap().unwrap().stamp.is_some());
        // The lowest bit of its time.
        bytes[HEADER_BYTES + records.len() + size_of::<u64>() + 1] ^= 1;
        let frame = decode_frame(7, 0, &bytes).unwrap().unwrap();
        assert_eq!((frame.stamp, frame.records), (None, vec![b"abc".to_vec()]));
    }
}
