//! The primitives of the file format: little-endian integers, LEB128 and length-prefixed bytes.

use std::collections::BTreeMap;

use crate::error::{Error, Result};

/// Tagged fields that a later release may add. They are kept when the structure is rewritten.
pub(crate) type Extensions = BTreeMap<u64, Vec<u8>>;

/// The size of `value` as LEB128.
#[inline]
pub(crate) fn varint_bytes(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// Small for numbers near zero, of either sign.
#[inline]
pub(crate) fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub(crate) trait Put {
    fn put_u64(&mut self, value: u64);
    fn put_varint(&mut self, value: u64);
    fn put_signed(&mut self, value: i64);
    fn put_bytes(&mut self, bytes: &[u8]);
    fn put_extensions(&mut self, extensions: &Extensions);
}

impl Put for Vec<u8> {
    fn put_u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn put_signed(&mut self, value: i64) {
        self.put_varint(zigzag(value));
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn put_extensions(&mut self, extensions: &Extensions) {
        self.put_varint(extensions.len() as u64);
        for (tag, bytes) in extensions {
            self.put_varint(*tag);
            self.put_bytes(bytes);
        }
    }
}

/// A cursor that turns every overrun into an error.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    what: &'static str,
}

impl<'a> Reader<'a> {
    /// `what` names the structure in errors, as in "a tree node".
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Reader { rest: bytes, what }
    }

    #[cold]
    pub fn malformed(&self) -> Error {
        Error::corrupt(format!("{} is malformed", self.what))
    }

    #[inline]
    pub fn require(&self, condition: bool) -> Result<()> {
        if condition { Ok(()) } else { Err(self.malformed()) }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let (head, rest) = self.rest.split_at_checked(length).ok_or_else(|| self.malformed())?;
        self.rest = rest;
        Ok(head)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (head, rest) = self.rest.split_first_chunk().ok_or_else(|| self.malformed())?;
        self.rest = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(self.malformed())
    }

    #[inline]
    pub fn at_most(&mut self, max: u64) -> Result<u64> {
        let value = self.varint()?;
        self.require(value <= max).map(|()| value)
    }

    #[inline]
    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    /// A number of items that each take at least a byte, so it is safe to allocate for.
    pub fn count(&mut self) -> Result<usize> {
        self.at_most(self.rest.len() as u64).map(|count| count as usize)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.count()?;
        self.take(length)
    }

    pub fn str(&mut self) -> Result<&'a str> {
        std::str::from_utf8(self.bytes()?).map_err(|_| self.malformed())
    }

    pub fn extensions(&mut self) -> Result<Extensions> {
        (0..self.count()?).map(|_| Ok((self.varint()?, self.bytes()?.to_vec()))).collect()
    }
}
