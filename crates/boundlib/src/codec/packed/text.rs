//! Choosing the form of an array of strings or bytes, and writing ranges of it.

use std::ops::Range;

use arrow_buffer::Buffer;

use super::codebook::Kind;
use super::frame::Integers;
use super::grower::Books;
use super::{Form, dictionary, symbols};
use crate::codec::source::Offsets;
use crate::wire::{Put, varint_bytes};

/// More text than this at once is a few huge values, and coding them would hold them in memory twice.
const CODED_BYTES_MAX: usize = 64 << 20;

/// One value, and whatever follows it in its buffer.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    rest: &'a [u8],
    length: usize,
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Value { rest: bytes, length: bytes.len() }
    }
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        &self.rest[..self.length]
    }

    /// A value of under eight bytes, with its length in the eighth.
    #[inline(always)]
    pub fn as_word(&self) -> Option<u64> {
        let word = match self.rest.first_chunk() {
            _ if self.length >= 8 => return None,
            Some(word) => u64::from_le_bytes(*word) & ((1 << (8 * self.length)) - 1),
            None => self.bytes().iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        Some(word | (self.length as u64) << 56)
    }
}

/// An array's values. Nulls are empty.
pub(super) struct Texts<'a> {
    pub offsets: &'a Offsets,
    pub bytes: &'a [u8],
}

impl<'a> Texts<'a> {
    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.offsets.span(&(0..self.len())).len()
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> Value<'a> {
        let span = self.offsets.span(&(row..row + 1));
        Value { rest: &self.bytes[span.start..], length: span.len() }
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = Value<'a>> {
        (0..self.len()).map(|row| self.value(row))
    }
}

/// Where each of an array's strings or lists ends.
pub(super) fn ends_of(offsets: &Offsets) -> Integers {
    Integers::new(match offsets {
        Offsets::Small(all) => all[1..].iter().map(|&end| i64::from(end)).collect(),
        Offsets::Large(all) => all.slice(1, all.len() - 1),
    })
}

pub(super) struct Text {
    pub form: Form,
    book: Option<usize>,
    /// The codes of a dictionary, or else the ends of the values.
    integers: Integers,
    /// The bytes that follow those ends, and each value's place in them.
    bytes: Option<(Offsets, Buffer)>,
}

impl Text {
    pub fn new(offsets: &Offsets, bytes: &Buffer, books: &Books) -> Text {
        let texts = Texts { offsets, bytes };
        if (1..=CODED_BYTES_MAX).contains(&texts.size_bytes()) {
            if let Some((book, codes)) = dictionary::encode(texts.values(), Kind::Texts, books) {
                let integers = Integers::new(codes.into());
                return Text { form: Form::Dictionary, book: Some(book), integers, bytes: None };
            }
            if let Some((book, codes, ends)) = symbols::encode(&texts, books) {
                let offsets = Offsets::Large([0].into_iter().chain(ends).collect());
                let integers = ends_of(&offsets);
                return Text {
                    form: Form::Fsst,
                    book: Some(book),
                    integers,
                    bytes: Some((offsets, Buffer::from_vec(codes))),
                };
            }
        }
        Text {
            form: Form::Bits,
            book: None,
            integers: ends_of(offsets),
            bytes: Some((offsets.clone(), bytes.clone())),
        }
    }

    #[inline]
    fn stored(&self, rows: &Range<usize>) -> Range<usize> {
        self.bytes.as_ref().map_or(0..0, |(offsets, _)| offsets.span(rows))
    }

    pub fn plan(&mut self, rows: &Range<usize>) {
        self.integers.plan(rows, self.stored(rows).start);
    }

    #[inline]
    pub fn size(&self, rows: &Range<usize>) -> usize {
        self.book.map_or(0, |book| varint_bytes(book as u64))
            + self.integers.size(rows.len())
            + self.stored(rows).len()
    }

    pub fn write(&self, rows: &Range<usize>, out: &mut Vec<u8>) {
        if let Some(book) = self.book {
            out.put_varint(book as u64);
        }
        self.integers.write(rows, out);
        if let Some((_, bytes)) = &self.bytes {
            out.extend_from_slice(&bytes[self.stored(rows)]);
        }
    }
}
