//! Structures that are stored twice, because one bad block in them would lose whole members.

use std::sync::Arc;

use boundlib_io::{Extent, RESERVED_BLOCKS};

use super::pointer::BLOCKS_MAX;
use super::{Batch, Pager, Parsed, Pointer};
use crate::error::Result;
use crate::wire::{Put, Reader};

/// Two places that hold the same bytes, and share no block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mirrored {
    pub first: Pointer,
    pub second_block: u64,
}

impl Mirrored {
    /// Stores `bytes` twice and far apart, when nothing else in the batch is waiting for a place.
    pub fn put(batch: &mut Batch, bytes: &[u8]) -> Result<Mirrored> {
        let first = batch.put(bytes)?;
        Ok(Mirrored { first, second_block: batch.put_away_from(bytes, first.extent())?.block })
    }

    pub fn pointers(&self) -> [Pointer; 2] {
        [self.first, Pointer { block: self.second_block, ..self.first }]
    }

    pub fn extents(&self) -> [Extent; 2] {
        self.pointers().map(|pointer| pointer.extent())
    }

    /// The second copy is read only if the first can't be.
    #[inline]
    pub fn parsed<T: Parsed + Clone>(&self, pager: &Pager) -> Result<Arc<T>> {
        pager.parsed(&self.first).or_else(|error| {
            let parsed = pager.parsed::<T>(&self.pointers()[1]).map_err(|_| error)?;
            // Or every use would wait for the bad block again.
            pager.remember(&self.first, T::clone(&parsed));
            Ok(parsed)
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.first.encode_after(&Pointer::default(), out);
        out.put_signed(self.second_block.wrapping_sub(self.first.extent().end()) as i64);
    }

    pub fn decode(reader: &mut Reader) -> Result<Mirrored> {
        let first = Pointer::decode_after(&Pointer::default(), reader)?;
        let second_block = first.extent().end().wrapping_add_signed(reader.signed()?);
        let is_apart = second_block.abs_diff(first.block) >= first.extent().blocks;
        reader.require(is_apart && (RESERVED_BLOCKS..BLOCKS_MAX).contains(&second_block))?;
        Ok(Mirrored { first, second_block })
    }
}
