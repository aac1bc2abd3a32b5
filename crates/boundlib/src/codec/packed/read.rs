//! Reading arrays in any form: one value, or a range straight into Arrow's buffers.

use std::cell::{Cell as Flag, RefCell};
use std::ops::Range;

use super::codebook::{Codebook, Kind};
use super::dictionary::{Dictionary, SHORT_BYTES};
use super::floats::{Float, POWERS};
use super::frame::{Block, Packed};
use super::numbers::float_of;
use super::symbols::Window;
use super::{ALL_NULLS, EXCEPTIONS, FORM_SHIFT, Form, PACKED_VALUES_MAX, SOME_NULLS};
use crate::codec::bits::{Ends, bit};
use crate::codec::output::Output;
use crate::codec::physical::{Number, Physical};
use crate::codec::view::{Cell, malformed};
use crate::error::Result;
use crate::wire::Reader;

/// The validity of an array that is all null.
static NO_BITS: [u8; PACKED_VALUES_MAX / 8] = [0; PACKED_VALUES_MAX / 8];

/// The start of an array.
#[derive(Clone, Copy)]
pub(crate) struct Header<'a> {
    pub validity: Option<&'a [u8]>,
    pub form: Form,
    has_exceptions: bool,
}

/// Values that are stored as they are, beside a packed array.
struct Exceptions<'a> {
    count: usize,
    rows: Ends<'a>,
    values: &'a [u8],
}

impl<'a> Header<'a> {
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>, count: usize) -> Result<Header<'a>> {
        const FORMS: [Form; 5] = [Form::Plain, Form::Bits, Form::Scaled, Form::Dictionary, Form::Fsst];
        let first = reader.u8()?;
        reader.require(first <= SOME_NULLS || count <= PACKED_VALUES_MAX)?;
        let validity = match first & (SOME_NULLS | ALL_NULLS) {
            0 => None,
            SOME_NULLS => Some(reader.take(count.div_ceil(8))?),
            _ => Some(&NO_BITS[..count.div_ceil(8)]),
        };
        let form = *FORMS.get(usize::from(first >> FORM_SHIFT)).ok_or_else(malformed)?;
        Ok(Header { validity, form, has_exceptions: first & EXCEPTIONS != 0 })
    }

    #[inline(always)]
    fn exceptions(&self, reader: &mut Reader<'a>, width: usize) -> Result<Option<Exceptions<'a>>> {
        if !self.has_exceptions {
            return Ok(None);
        }
        let count = reader.count()?;
        Ok(Some(Exceptions {
            count,
            rows: Ends::read(reader, count)?,
            values: reader.take(count.saturating_mul(width))?,
        }))
    }

    /// The rows of the exceptions of an array of `count` numbers.
    pub(super) fn exception_rows(array: &[u8], count: usize, width: usize) -> Result<Vec<usize>> {
        let mut reader = Reader::new(array, "a page");
        let exceptions = Header::read(&mut reader, count)?.exceptions(&mut reader, width)?;
        Ok(exceptions.map_or_else(Vec::new, |all| all.within(0..count, width).map(|(row, _)| row).collect()))
    }
}

impl<'a> Exceptions<'a> {
    /// Those in `rows`, each with its row.
    fn within(&self, rows: Range<usize>, width: usize) -> impl Iterator<Item = (usize, &'a [u8])> {
        let (mut first, mut past) = (0, self.count);
        while first < past {
            let middle = first.midpoint(past);
            if self.rows.start(middle + 1) < rows.start { first = middle + 1 } else { past = middle }
        }
        let all =
            (first..self.count).map(move |at| (self.rows.start(at + 1), &self.values[at * width..][..width]));
        all.take_while(move |(row, _)| rows.contains(row))
    }
}

/// What turns the integers of a packed array of numbers into their bits.
#[derive(Clone, Copy)]
enum Meaning<'a> {
    Integers,
    Scaled(Float, f64),
    Codes(&'a Dictionary),
}

impl<'a> Meaning<'a> {
    #[inline(always)]
    fn read(
        form: Form,
        reader: &mut Reader,
        (number, width): (Number, usize),
        codebook: &'a Codebook,
    ) -> Result<Self> {
        match (form, float_of(number, width)) {
            _ if number == Number::Opaque => Err(malformed()),
            (Form::Bits, _) => Ok(Meaning::Integers),
            (Form::Scaled, Some(float)) => {
                Ok(Meaning::Scaled(float, POWERS[reader.at_most(POWERS.len() as u64 - 1)? as usize]))
            }
            (Form::Dictionary, _) => codebook.dictionary(reader.varint()?, Kind::Numbers).map(Meaning::Codes),
            _ => Err(malformed()),
        }
    }
}

/// Value `row` of an array of `count`.
#[inline]
pub(crate) fn cell<'a>(
    array: &'a [u8],
    physical: &Physical,
    (count, row): (usize, usize),
    codebook: &'a Codebook,
) -> Result<Cell<'a>> {
    let mut reader = Reader::new(array, "a page");
    let header = Header::read(&mut reader, count)?;
    if header.validity.is_some_and(|valid| !bit(valid, row)) {
        return Ok(Cell::Null);
    }
    let between = |reader: Reader<'a>, start, end| reader.rest().get(start..end).ok_or_else(malformed);
    Ok(match (physical, header.form) {
        (Physical::Null, _) => Cell::Null,
        (Physical::Bool, _) => Cell::Bool(bit(reader.take(count.div_ceil(8))?, row)),
        (&Physical::Fixed { width, .. }, Form::Plain) => {
            Cell::Bytes(between(reader, row * width, (row + 1) * width)?)
        }
        (&Physical::Fixed { width, number }, form) => {
            if let Some(exceptions) = header.exceptions(&mut reader, width)?
                && let Some((_, value)) = exceptions.within(row..row + 1, width).next()
            {
                return Ok(Cell::Bytes(value));
            }
            let meaning = Meaning::read(form, &mut reader, (number, width), codebook)?;
            let integer = Packed::read(&mut reader, count)?.get(row);
            Cell::Word(match meaning {
                Meaning::Integers => integer,
                Meaning::Scaled(float, power) => float.restore(integer, power),
                Meaning::Codes(dictionary) => dictionary.word(integer).ok_or_else(malformed)?,
            })
        }
        (Physical::Bytes { .. }, Form::Plain) => {
            let ends = Ends::read(&mut reader, count)?;
            Cell::Bytes(between(reader, ends.start(row), ends.start(row + 1))?)
        }
        (Physical::Bytes { .. }, Form::Dictionary) => {
            let dictionary = codebook.dictionary(reader.varint()?, Kind::Texts)?;
            Cell::Bytes(dictionary.value(Packed::read(&mut reader, count)?.get(row))?)
        }
        (Physical::Bytes { .. }, form) => {
            let symbols = (form == Form::Fsst).then(|| codebook.symbols(reader.varint()?)).transpose()?;
            let ends = Packed::read(&mut reader, count)?;
            let bytes = between(reader, ends.start(row), ends.start(row + 1))?;
            symbols.map_or(Cell::Bytes(bytes), |symbols| Cell::Coded(symbols, bytes))
        }
        _ => Cell::Nested,
    })
}

struct Scratch {
    block: Block,
    window: Window,
    ends: Vec<u32>,
}

/// Unpacks ranges of arrays whose headers have been read, and whose forms are not plain.
pub(crate) struct Unpacker<'a> {
    codebook: &'a Codebook,
    scratch: &'a mut Scratch,
}

/// The low `N` bytes of a signed word.
#[inline(always)]
fn sized<const N: usize>(word: u64) -> [u8; N] {
    let mut bytes = [0; N];
    for (index, part) in bytes.chunks_mut(8).enumerate() {
        let word = if index == 0 { word } else { (word as i64 >> 63) as u64 };
        part.copy_from_slice(&word.to_le_bytes()[..N.min(8)]);
    }
    bytes
}

impl Unpacker<'_> {
    pub fn with<T>(codebook: &Codebook, work: impl FnOnce(&mut Unpacker) -> T) -> T {
        thread_local!(static SCRATCH: RefCell<Box<Scratch>> =
            RefCell::new(Box::new(Scratch { block: [[0; _]; _], window: Window::default(), ends: Vec::new() })));
        SCRATCH.with_borrow_mut(|scratch| work(&mut Unpacker { codebook, scratch }))
    }

    /// Fills `out`, which is just long enough, with `rows` of `count` numbers of `width` bytes.
    #[inline]
    pub fn numbers<'a>(
        &mut self,
        (header, reader): (Header<'a>, &mut Reader<'a>),
        (number, width): (Number, usize),
        (count, rows): (usize, &Range<usize>),
        out: &mut [u8],
    ) -> Result<()> {
        if header.form == Form::Plain {
            out.copy_from_slice(
                &reader.take(count.saturating_mul(width))?[rows.start * width..rows.end * width],
            );
            return Ok(());
        }
        let exceptions = header.exceptions(reader, width)?;
        let meaning = Meaning::read(header.form, reader, (number, width), self.codebook)?;
        let (packed, first, block) = (Packed::read(reader, count)?, rows.start, &mut self.scratch.block);
        match (meaning, width) {
            (Meaning::Scaled(Float::Double, power), _) => {
                packed.unpack(first, out.as_chunks_mut().0, block, |whole| {
                    sized::<8>(Float::Double.restore(whole, power))
                })
            }
            (Meaning::Scaled(Float::Single, power), _) => {
                packed.unpack(first, out.as_chunks_mut().0, block, |whole| {
                    sized::<4>(Float::Single.restore(whole, power))
                })
            }
            (_, 8) => words::<8>(packed, meaning, first, out, block)?,
            (_, 4) => words::<4>(packed, meaning, first, out, block)?,
            (_, 16) => words::<16>(packed, meaning, first, out, block)?,
            (_, 2) => words::<2>(packed, meaning, first, out, block)?,
            (_, 1) => words::<1>(packed, meaning, first, out, block)?,
            _ => words::<32>(packed, meaning, first, out, block)?,
        }
        if let Some(exceptions) = exceptions {
            for (row, value) in exceptions.within(rows.clone(), width) {
                out[(row - rows.start) * width..][..width].copy_from_slice(value);
            }
        }
        Ok(())
    }

    /// The span that `rows` cover, and each one's end from its start. The reader is left after the ends.
    pub fn ends(
        &mut self,
        reader: &mut Reader,
        (count, rows): (usize, &Range<usize>),
    ) -> Result<(Range<usize>, usize, &mut [u32])> {
        let packed = Packed::read(reader, count)?;
        let span = packed.start(rows.start)..packed.start(rows.end);
        reader.require(span.start <= span.end && span.end <= u32::MAX as usize)?;
        let ends = self.scratch.integers(packed, rows, span.start as u32);
        Ok((span, packed.start(count), ends))
    }

    /// Appends `rows` of `count` strings to `text`, and returns each one's end from the first one's start.
    pub fn texts(
        &mut self,
        form: Form,
        reader: &mut Reader,
        (count, rows): (usize, &Range<usize>),
        text: &mut Output,
    ) -> Result<&[u32]> {
        if form == Form::Dictionary {
            let dictionary = self.codebook.dictionary(reader.varint()?, Kind::Texts)?;
            self.scratch.integers(Packed::read(reader, count)?, rows, 0);
            let Scratch { ends, window, .. } = self.scratch;
            expand(dictionary, &mut ends[..rows.len()], &mut window.text, text)?;
        } else {
            let symbols =
                (form == Form::Fsst).then(|| self.codebook.symbols(reader.varint()?)).transpose()?;
            let span = self.ends(reader, (count, rows))?.0;
            let (bytes, Scratch { ends, window, .. }) =
                (reader.rest().get(span).ok_or_else(malformed)?, &mut *self.scratch);
            match symbols {
                Some(symbols) => symbols.expand_all(bytes, &mut ends[..rows.len()], window, text)?,
                None => text.push(bytes)?,
            }
        }
        Ok(&self.scratch.ends[..rows.len()])
    }
}

impl Scratch {
    /// The values of `rows`, less `minus`.
    fn integers(&mut self, packed: Packed, rows: &Range<usize>, minus: u32) -> &mut [u32] {
        if self.ends.len() < rows.len() {
            self.ends.resize(rows.len(), 0);
        }
        let ends = &mut self.ends[..rows.len()];
        packed.unpack(rows.start, ends, &mut self.block, |value| (value as u32).wrapping_sub(minus));
        ends
    }
}

#[inline]
fn words<const N: usize>(
    packed: Packed,
    meaning: Meaning,
    first: usize,
    out: &mut [u8],
    block: &mut Block,
) -> Result<()> {
    let Meaning::Codes(dictionary) = meaning else {
        packed.unpack(first, out.as_chunks_mut().0, block, sized::<N>);
        return Ok(());
    };
    let is_forged = Flag::new(false);
    packed.unpack(first, out.as_chunks_mut().0, block, |code| {
        sized::<N>(dictionary.word(code).unwrap_or_else(|| is_forged.replace(true).into()))
    });
    if is_forged.get() { Err(malformed()) } else { Ok(()) }
}

/// Appends the values of `codes` to `text`, by way of `room`, and puts their ends in the codes' place.
fn expand(dictionary: &Dictionary, codes: &mut [u32], room: &mut [u8], text: &mut Output) -> Result<()> {
    let start = text.len();
    for codes in codes.chunks_mut(room.len() / SHORT_BYTES) {
        let before = (text.len() - start) as u32;
        let size_bytes = match dictionary.longest_bytes() {
            1 if dictionary.is_uniform() => dictionary.expand_uniform::<1>(codes, before, room)?,
            2 if dictionary.is_uniform() => dictionary.expand_uniform::<2>(codes, before, room)?,
            3 if dictionary.is_uniform() => dictionary.expand_uniform::<3>(codes, before, room)?,
            ..=8 => dictionary.expand::<8>(codes, before, room)?,
            9..=SHORT_BYTES => dictionary.expand::<SHORT_BYTES>(codes, before, room)?,
            _ => {
                for code in codes {
                    text.push(dictionary.value((*code).into())?)?;
                    *code = (text.len() - start) as u32;
                }
                continue;
            }
        };
        text.push(&room[..size_bytes])?;
    }
    Ok(())
}
