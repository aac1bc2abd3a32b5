//! Version 1 of the protocol, which docs/mover-protocol.md describes.
//!
//! Everything parsed here came from a peer: it is bounded before it is allocated and checked before it is used.

mod codec;
mod frame;
mod message;
mod name;

pub(crate) use codec::{Compressor, Decompressor};
pub(crate) use frame::{Carrier, Chunk, Frame, HEADER_BYTES, checksum, decode_held, encode_held};
pub(crate) use message::*;
pub(crate) use name::{Name, RelativePath, hex, unhex};

use crate::{Error, ErrorKind, Result};

/// Each end's first bytes on a stream. The last is the version.
pub(crate) const GREETING: [u8; 8] = *b"BLMOVER\x01";
/// The first bytes on an unencrypted data connection, before its ticket.
pub(crate) const SIDE_GREETING: [u8; 8] = *b"BLPLAIN\x01";

/// The unit of checksum, compression and resumption.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
pub(crate) const MESSAGE_BYTES_MAX: usize = 1 << 20;
/// Both ends hold a batch's files open.
pub(crate) const BATCH_ENTRIES_MAX: usize = 128;
pub(crate) const FILE_BYTES_MAX: u64 = 1 << 50;
pub(crate) const PATH_BYTES_MAX: usize = 4095;
pub(crate) const DEPTH_MAX: usize = 200;
pub(crate) const STREAMS_MAX: u32 = 16;
pub(crate) const TOKEN_BYTES: usize = 32;
pub(crate) const LIMIT_MIN: u64 = 4096;

pub(crate) fn chunk_count(size_bytes: u64) -> u32 {
    size_bytes.div_ceil(CHUNK_BYTES as u64) as u32
}

/// The offset and length of a chunk, if the file has it.
pub(crate) fn chunk_span(size_bytes: u64, index: u32) -> Option<(u64, usize)> {
    let offset = u64::from(index) * CHUNK_BYTES as u64;
    (offset < size_bytes).then(|| (offset, (size_bytes - offset).min(CHUNK_BYTES as u64) as usize))
}

/// 32 hexadecimal digits that nobody can guess.
pub(crate) fn random_token() -> Result<String> {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    random
        .map(|bytes| hex(&bytes.expose()))
        .map_err(|_| Error::new(ErrorKind::Io, "the system gives no random bytes"))
}

pub(crate) fn check_greeting(greeting: [u8; 8]) -> Result<()> {
    match greeting {
        GREETING => Ok(()),
        [.., version] if greeting[..7] == GREETING[..7] => Err(Error::invalid(format_args!(
            "the other end speaks version {version} of the protocol and this one version {}; upgrade the older",
            GREETING[7]
        ))),
        _ => Err(Error::protocol(format_args!(
            "it began with {:?}. Over ssh, make sure that the login scripts print nothing",
            String::from_utf8_lossy(&greeting)
        ))),
    }
}

/// Runs every parser over `bytes` as if a peer had sent them, for fuzzing. Returns the frames read.
pub fn parse_untrusted(mut bytes: &[u8]) -> Result<usize> {
    // Checksums would stop a fuzzer short of the parsers behind them.
    let _ = Message::decode(bytes);
    let mut frames = 0;
    while let Some((header, rest)) = bytes.split_first_chunk::<HEADER_BYTES>() {
        let frame = Frame::decode(header)?;
        let (payload, rest) =
            rest.split_at_checked(frame.payload_bytes()).ok_or_else(|| Error::protocol("a short frame"))?;
        match frame {
            Frame::Message { .. } => drop(Message::decode(payload)?),
            Frame::Held { first, .. } => decode_held(first, payload).for_each(drop),
            Frame::Chunk(chunk) => {
                let mut data = vec![0; chunk.index as usize % CHUNK_BYTES + 1];
                Decompressor::default().expand(chunk.compression, payload, &mut data)?;
            }
            Frame::Ping | Frame::End => {}
        }
        assert_eq!(&frame.encode(), header, "a header has one spelling");
        (bytes, frames) = (rest, frames + 1);
    }
    Ok(frames)
}
