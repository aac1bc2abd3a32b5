//! Memory that becomes Arrow buffers.

use arrow_buffer::{Buffer, MutableBuffer};
use boundlib_io::IoBuffer;

use crate::error::{Error, Result};

/// From this size on, touching fresh memory costs enough that recycled memory is used.
const RECYCLED_BYTES_MIN: usize = 32 << 10;

enum Memory {
    Heap(MutableBuffer),
    Recycled(IoBuffer),
}

/// A growing buffer.
pub(crate) struct Output {
    memory: Memory,
    used_bytes: usize,
}

impl Output {
    pub fn with_capacity(size_bytes: usize) -> Result<Output> {
        let memory = if size_bytes < RECYCLED_BYTES_MIN {
            Memory::Heap(MutableBuffer::from_len_zeroed(size_bytes))
        } else {
            let recycled = IoBuffer::for_arrow(size_bytes.next_multiple_of(4096));
            Memory::Recycled(recycled.map_err(|source| Error::out_of_memory(size_bytes, source))?)
        };
        Ok(Output { memory, used_bytes: 0 })
    }

    pub fn len(&self) -> usize {
        self.used_bytes
    }

    /// All its capacity, used or not.
    #[inline]
    pub fn room(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(bytes) => bytes,
            Memory::Recycled(bytes) => bytes,
        }
    }

    /// Takes `size_bytes` more, which the caller must fill.
    #[inline]
    pub fn extend(&mut self, size_bytes: usize) -> Result<&mut [u8]> {
        let (start, end) = (self.used_bytes, self.used_bytes + size_bytes);
        if end > self.room().len() {
            self.grow(end)?;
        }
        self.used_bytes = end;
        Ok(&mut self.room()[start..end])
    }

    /// Makes room for `size_bytes` in all.
    pub fn reserve(&mut self, size_bytes: usize) -> Result<()> {
        if size_bytes > self.room().len() { self.grow(size_bytes) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, size_bytes: usize) -> Result<()> {
        let used_bytes = self.used_bytes;
        let mut larger = Output::with_capacity(size_bytes.max(2 * used_bytes).max(64))?;
        larger.room()[..used_bytes].copy_from_slice(&self.room()[..used_bytes]);
        self.memory = larger.memory;
        Ok(())
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.extend(bytes.len()).map(|room| room.copy_from_slice(bytes))
    }

    pub fn finish(self) -> Buffer {
        let whole = match self.memory {
            Memory::Heap(bytes) => Buffer::from(bytes),
            Memory::Recycled(bytes) => Buffer::from(bytes::Bytes::from_owner(bytes)),
        };
        whole.slice_with_length(0, self.used_bytes)
    }
}
