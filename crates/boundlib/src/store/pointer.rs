//! Checksummed references to stored bytes.

use boundlib_io::{BLOCK_BYTES, Extent, RESERVED_BLOCKS};
use twox_hash::XxHash3_64;

use crate::error::Result;
use crate::wire::{Put, Reader};

/// Byte offsets fit in an `i64`.
pub(crate) const BLOCKS_MAX: u64 = 1 << 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pointer {
    pub block: u64,
    pub checksum: u64,
    /// The commit that wrote the target. Nothing below it is younger.
    pub born: u64,
    pub stored_bytes: u32,
    /// More than `stored_bytes` only for a page that is compressed or packed.
    pub plain_bytes: u32,
}

pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

pub(crate) fn blocks_for(size_bytes: usize) -> u64 {
    size_bytes.div_ceil(BLOCK_BYTES) as u64
}

impl Pointer {
    pub fn extent(&self) -> Extent {
        Extent { start: self.block, blocks: blocks_for(self.stored_bytes as usize) }
    }

    pub fn is_compressed(&self) -> bool {
        self.plain_bytes != self.stored_bytes
    }

    /// Writes the pointer as a difference from `previous`, which for neighbours takes 13 bytes.
    pub fn encode_after(&self, previous: &Pointer, out: &mut Vec<u8>) {
        out.put_signed(self.block.wrapping_sub(previous.extent().end()) as i64);
        out.put_signed(self.born.wrapping_sub(previous.born) as i64);
        out.put_varint(self.stored_bytes.into());
        out.put_varint((self.plain_bytes - self.stored_bytes).into());
        out.put_u64(self.checksum);
    }

    #[inline(always)]
    pub fn decode_after(previous: &Pointer, reader: &mut Reader) -> Result<Pointer> {
        let block = previous.extent().end().wrapping_add_signed(reader.signed()?);
        let born = previous.born.wrapping_add_signed(reader.signed()?);
        let stored_bytes = reader.at_most(i32::MAX as u64)? as u32;
        let saved_bytes = reader.at_most((i32::MAX as u32 - stored_bytes).into())? as u32;
        reader.require((RESERVED_BLOCKS..BLOCKS_MAX).contains(&block) && stored_bytes > 0)?;
        Ok(Pointer {
            block,
            checksum: reader.u64()?,
            born,
            stored_bytes,
            plain_bytes: stored_bytes + saved_bytes,
        })
    }

    pub fn encode_optional(pointer: Option<&Pointer>, out: &mut Vec<u8>) {
        out.push(pointer.is_some().into());
        if let Some(pointer) = pointer {
            pointer.encode_after(&Pointer::default(), out);
        }
    }

    pub fn decode_optional(reader: &mut Reader) -> Result<Option<Pointer>> {
        (reader.at_most(1)? == 1).then(|| Pointer::decode_after(&Pointer::default(), reader)).transpose()
    }
}
