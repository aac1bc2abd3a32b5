//! The fixed header before everything on a stream.

use super::{CHUNK_BYTES, MESSAGE_BYTES_MAX};
use crate::{Compression, Error, Result};

pub(crate) const HEADER_BYTES: usize = 32;
const CHECKSUM_BYTES: usize = 16;

/// Where a chunk's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carrier {
    /// After the header.
    Inline,
    /// Next on the stream's unencrypted connection.
    Side,
    /// In shared storage.
    Shared,
    /// With the receiver, from an earlier attempt.
    Held,
    /// Nowhere: the chunk is all hole, and has no checksum.
    Hole,
}

const CARRIERS: [Carrier; 5] =
    [Carrier::Inline, Carrier::Side, Carrier::Shared, Carrier::Held, Carrier::Hole];
const COMPRESSIONS: [Compression; 3] = [Compression::None, Compression::Lz4, Compression::Zstd];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub entry: u32,
    pub index: u32,
    pub carrier: Carrier,
    pub compression: Compression,
    /// Of the bytes as they travel.
    pub length: u32,
    /// Of the bytes as they lie in the file.
    pub checksum: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Message {
        length: u32,
        checksum: u128,
    },
    /// The other end is busy, not gone.
    Ping,
    /// The checksums of consecutive chunks that the receiver holds.
    Held {
        entry: u32,
        first: u32,
        length: u32,
    },
    Chunk(Chunk),
    /// No more chunks of this batch follow on this stream.
    End,
}

/// Seeded with the chunk's index, so that right bytes in the wrong place fail too.
pub(crate) fn checksum(index: u32, bytes: &[u8]) -> u128 {
    twox_hash::XxHash3_128::oneshot_with_seed(index.into(), bytes)
}

impl Frame {
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let (tags, length, entry, index, checksum) = match *self {
            Frame::Message { length, checksum } => ([1, 0, 0, 0], length, 0, 0, checksum),
            Frame::Ping => ([2, 0, 0, 0], 0, 0, 0, 0),
            Frame::Held { entry, first, length } => ([3, 0, 0, 0], length, entry, first, 0),
            Frame::Chunk(chunk) => {
                let tags = [4, chunk.carrier as u8, chunk.compression as u8, 0];
                (tags, chunk.length, chunk.entry, chunk.index, chunk.checksum)
            }
            Frame::End => ([5, 0, 0, 0], 0, 0, 0, 0),
        };
        let mut header = [0; HEADER_BYTES];
        header[..4].copy_from_slice(&tags);
        header[4..8].copy_from_slice(&length.to_le_bytes());
        header[8..12].copy_from_slice(&entry.to_le_bytes());
        header[12..16].copy_from_slice(&index.to_le_bytes());
        header[16..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    pub fn decode(header: &[u8; HEADER_BYTES]) -> Result<Frame> {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| header[at + byte]));
        let (length, entry, index) = (word(4), word(8), word(12));
        let checksum = u128::from_le_bytes(std::array::from_fn(|byte| header[16 + byte]));
        let malformed = || Error::protocol(format_args!("a malformed frame of kind {}", header[0]));
        let frame = match header[0] {
            1 => Frame::Message { length, checksum },
            2 => Frame::Ping,
            3 => Frame::Held { entry, first: index, length },
            4 => {
                let carrier = *CARRIERS.get(usize::from(header[1])).ok_or_else(malformed)?;
                let compression = *COMPRESSIONS.get(usize::from(header[2])).ok_or_else(malformed)?;
                Frame::Chunk(Chunk { entry, index, carrier, compression, length, checksum })
            }
            5 => Frame::End,
            _ => return Err(malformed()),
        };
        let length = length as usize;
        let within_bounds = match frame {
            Frame::Chunk(Chunk {
                carrier: Carrier::Shared | Carrier::Held | Carrier::Hole,
                compression,
                ..
            }) => length == 0 && compression == Compression::None,
            Frame::Chunk(_) => length <= CHUNK_BYTES,
            Frame::Held { .. } => length <= MESSAGE_BYTES_MAX && length.is_multiple_of(CHECKSUM_BYTES),
            _ => length <= MESSAGE_BYTES_MAX,
        };
        // Encoding it again checks that the unused fields are zero.
        if within_bounds && frame.encode() == *header { Ok(frame) } else { Err(malformed()) }
    }

    /// The bytes that follow the header on the same connection.
    pub fn payload_bytes(&self) -> usize {
        match *self {
            Frame::Message { length, .. }
            | Frame::Held { length, .. }
            | Frame::Chunk(Chunk { carrier: Carrier::Inline, length, .. }) => length as usize,
            _ => 0,
        }
    }
}

pub(crate) fn encode_held(checksums: &[u128]) -> Vec<u8> {
    checksums.iter().flat_map(|checksum| checksum.to_le_bytes()).collect()
}

/// Each chunk's index and checksum.
pub(crate) fn decode_held(first: u32, payload: &[u8]) -> impl Iterator<Item = (u32, u128)> {
    (first..=u32::MAX)
        .zip(payload.as_chunks::<CHECKSUM_BYTES>().0.iter().map(|bytes| u128::from_le_bytes(*bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::parse_untrusted;

    const CHUNK: Chunk = Chunk {
        entry: 2,
        index: 3,
        carrier: Carrier::Side,
        compression: Compression::Zstd,
        length: 0x105,
        checksum: 7,
    };

    #[test]
    fn the_layout_is_that_of_version_1() {
        let header = Frame::Chunk(CHUNK).encode();
        assert_eq!(header[..17], [4, 1, 2, 0, 5, 1, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 7]);
        assert_eq!(Frame::decode(&header).unwrap(), Frame::Chunk(CHUNK));
        assert_eq!(checksum(0, b""), 0x99aa06d3014798d86001c324468d497f);
    }

    #[test]
    fn oversized_and_malformed_frames_are_refused() {
        for frame in [
            Frame::Message { length: MESSAGE_BYTES_MAX as u32 + 1, checksum: 0 },
            Frame::Held { entry: 0, first: 0, length: 17 },
            Frame::Chunk(Chunk { length: CHUNK_BYTES as u32 + 1, ..CHUNK }),
            Frame::Chunk(Chunk { carrier: Carrier::Held, ..CHUNK }),
        ] {
            assert!(Frame::decode(&frame.encode()).is_err(), "{frame:?}");
        }
    }

    #[test]
    fn mutated_streams_parse_or_fail_without_a_panic() {
        let finish = br#"{"type":"finish"}"#;
        let packed = lz4_flex::block::compress(&[9; 400]);
        let length = packed.len() as u32;
        let chunk =
            Chunk { index: 399, carrier: Carrier::Inline, compression: Compression::Lz4, length, ..CHUNK };
        let stream = [
            &Frame::Message { length: finish.len() as u32, checksum: 0 }.encode()[..],
            finish,
            &Frame::Held { entry: 0, first: u32::MAX, length: 32 }.encode(),
            &[1; 32],
            &Frame::Chunk(chunk).encode(),
            &packed,
            &Frame::End.encode(),
        ]
        .concat();
        assert_eq!(parse_untrusted(&stream).unwrap(), 4);
        let mut random = fastrand::Rng::with_seed(9);
        let refused = (0..3000).filter(|_| {
            let mut mutated = stream.clone();
            mutated[random.usize(..stream.len())] = random.u8(..);
            parse_untrusted(&mutated).is_err()
        });
        assert!(refused.count() > 1000);
    }
}
