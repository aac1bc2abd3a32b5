//! Splits a plain page into runs of like bytes, and encodes each so that it compresses well.

use foldhash::HashMap;

use super::bits::{Ends, write_ends};
use super::compress::reserved;
use super::numbers;
use super::physical::{Number, PageSchema, Physical, Position};
use super::view::{HEADER_BYTES, PageView, malformed, read_child, read_validity};
use crate::error::Result;
use crate::wire::{Put, Reader};

const RAW: u8 = 0;
const NUMBERS: u8 = 1;
const STRING_DICTIONARY: u8 = 2;

/// Fewer values than this are left as they are.
const VALUES_MIN: usize = 16;

/// No stream holds more values, so that working on one takes little memory.
pub(super) const VALUES_MAX: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Streams {
    pub bytes: Vec<u8>,
    /// Where the statistics of the bytes change.
    pub breaks: Vec<usize>,
}

impl Streams {
    pub fn end_stream(&mut self) {
        self.breaks.push(self.bytes.len());
    }
}

struct Splitter<'a> {
    page: &'a [u8],
    /// How much of the page has been encoded.
    done: usize,
    out: Streams,
}

pub(super) fn encode(page_schema: &PageSchema, page: &[u8], view: &PageView) -> Result<Streams> {
    let out = Streams { bytes: Vec::with_capacity(page.len() + 64), breaks: Vec::new() };
    let mut splitter = Splitter { page, done: 0, out };
    for slot in page_schema.slots.iter().filter(|_| !view.is_by_row) {
        if let (Position::Fixed { before, width, .. }, Physical::Fixed { number, .. }) =
            (slot.position, &slot.physical)
        {
            splitter.numbers(
                &page[HEADER_BYTES + view.rows * before..][..view.rows * width],
                width,
                *number == Number::Float,
            );
        }
    }
    for slot in &page_schema.slots {
        if let Position::Variable { index } = slot.position {
            splitter.column(&slot.physical, view.variable_column(index)?, view.rows)?;
        }
    }
    splitter.raw_until(page.len());
    Ok(splitter.out)
}

impl<'a> Splitter<'a> {
    /// Where `part` of the page starts.
    fn position(&self, part: &[u8]) -> usize {
        part.as_ptr().addr() - self.page.as_ptr().addr()
    }

    fn raw_until(&mut self, end: usize) {
        if end > self.done {
            self.out.bytes.push(RAW);
            self.out.bytes.put_bytes(&self.page[self.done..end]);
            self.out.end_stream();
            self.done = end;
        }
    }

    fn numbers(&mut self, values: &'a [u8], width: usize, is_float: bool) {
        if !(1..=32).contains(&width)
            || values.len() < VALUES_MIN * width
            || self.position(values) < self.done
        {
            return;
        }
        self.raw_until(self.position(values));
        for values in values.chunks(VALUES_MAX * width) {
            self.out.bytes.push(NUMBERS);
            numbers::encode(values, width, is_float, &mut self.out);
        }
        self.done += values.len();
    }

    fn column(&mut self, physical: &Physical, bytes: &'a [u8], count: usize) -> Result<()> {
        let mut reader = Reader::new(bytes, "a page");
        read_validity(&mut reader, count)?;
        match physical {
            &Physical::Fixed { width, number } => {
                self.numbers(reader.take(count.saturating_mul(width))?, width, number == Number::Float)
            }
            Physical::Bytes { .. } => {
                let start = self.position(reader.rest());
                let ends = Ends::read(&mut reader, count)?;
                let values = reader.take(ends.start(count))?;
                if !self.string_dictionary(start, &ends, count, values)? {
                    self.numbers(ends.bytes, ends.width, false);
                    self.raw_until(self.position(values) + values.len());
                }
            }
            Physical::List { child, .. } => {
                let ends = Ends::read(&mut reader, count)?;
                self.numbers(ends.bytes, ends.width, false);
                self.column(child, reader.rest(), ends.start(count))?;
            }
            Physical::FixedList { length, child } => {
                self.column(child, reader.rest(), count.saturating_mul(*length))?
            }
            Physical::Struct(children) => {
                for child in children {
                    self.column(child, read_child(&mut reader)?, count)?;
                }
            }
            Physical::Null | Physical::Bool | Physical::Union { .. } | Physical::Runs { .. } => {}
        }
        Ok(())
    }

    /// Encodes strings that repeat as their distinct values and an index for each. False if they don't.
    fn string_dictionary(
        &mut self,
        start: usize,
        ends: &Ends,
        count: usize,
        values: &'a [u8],
    ) -> Result<bool> {
        if !(VALUES_MIN..=VALUES_MAX).contains(&count)
            || start < self.done
            || ends.width != super::bits::end_width(values.len())
        {
            return Ok(false);
        }
        let mut positions = HashMap::<&[u8], u64>::default();
        let mut indices = Vec::with_capacity(count);
        for index in 0..count {
            let value = values.get(ends.start(index)..ends.start(index + 1)).ok_or_else(malformed)?;
            let next = positions.len() as u64;
            indices.push(*positions.entry(value).or_insert(next));
            if positions.len() > count * 3 / 4 {
                return Ok(false);
            }
        }
        // Sorted values share their starts, and each is stored as its difference from the one before.
        let mut distinct: Vec<(&[u8], u64)> = positions.into_iter().collect();
        distinct.sort_unstable();
        let mut ranks = vec![0; distinct.len()];
        let (mut shared, mut rest_lengths, mut rests) = (Vec::new(), Vec::new(), Vec::new());
        let mut previous: &[u8] = &[];
        for (rank, &(value, position)) in distinct.iter().enumerate() {
            ranks[position as usize] = rank as u64;
            let common = value.iter().zip(previous).take_while(|(a, b)| a == b).count();
            shared.push(common as u64);
            rest_lengths.push((value.len() - common) as u64);
            rests.extend_from_slice(&value[common..]);
            previous = value;
        }
        indices.iter_mut().for_each(|index| *index = ranks[*index as usize]);
        self.raw_until(start);
        self.out.bytes.push(STRING_DICTIONARY);
        numbers::encode_integers(&shared, &mut self.out);
        numbers::encode_integers(&rest_lengths, &mut self.out);
        self.out.bytes.put_bytes(&rests);
        self.out.end_stream();
        numbers::encode_integers(&indices, &mut self.out);
        self.done = self.position(values) + values.len();
        Ok(true)
    }
}

pub(super) fn decode(encoded: &[u8], plain_bytes: usize) -> Result<Vec<u8>> {
    let mut reader = Reader::new(encoded, "a page");
    let mut page = reserved(plain_bytes)?;
    let mut scratch = Vec::new();
    while !reader.is_empty() {
        match reader.u8()? {
            RAW => page.extend_from_slice(reader.bytes()?),
            NUMBERS => numbers::decode(&mut reader, &mut scratch, &mut page)?,
            STRING_DICTIONARY => decode_strings(&mut reader, plain_bytes, &mut scratch, &mut page)?,
            _ => return Err(malformed()),
        }
        reader.require(page.len() <= plain_bytes)?;
    }
    reader.require(page.len() == plain_bytes).map(|()| page)
}

fn decode_strings(
    reader: &mut Reader,
    plain_bytes: usize,
    indices: &mut Vec<u64>,
    page: &mut Vec<u8>,
) -> Result<()> {
    /// Strings up to this long are copied at a fixed size.
    const SHORT: usize = 16;
    let (mut shared, mut rest_lengths) = (Vec::new(), Vec::new());
    numbers::decode_integers(reader, &mut shared)?;
    numbers::decode_integers(reader, &mut rest_lengths)?;
    let mut rests = Reader::new(reader.bytes()?, "a page");
    let (mut distinct, mut spans) = (Vec::new(), Vec::with_capacity(shared.len()));
    let mut previous = 0..0;
    for (&common, &rest_length) in shared.iter().zip(&rest_lengths) {
        let start = distinct.len();
        reader.require(common <= previous.len() as u64 && start <= plain_bytes)?;
        distinct.extend_from_within(previous.start..previous.start + common as usize);
        distinct.extend_from_slice(rests.take(rest_length as usize)?);
        previous = start..distinct.len();
        spans.push((start, previous.len()));
    }
    distinct.extend([0; SHORT]);
    numbers::decode_integers(reader, indices)?;
    let lengths = indices.iter().map(|&index| spans.get(index as usize).map(|span| span.1));
    let total = lengths.sum::<Option<usize>>().filter(|&total| total <= plain_bytes).ok_or_else(malformed)?;

    let mut at = page.len();
    page.resize(at + 1 + indices.len() * super::bits::end_width(total) + total, 0);
    let mut end = 0;
    let ends = indices.iter().map(|&index| {
        end += spans[index as usize].1;
        end
    });
    at += write_ends(ends, total, &mut page[at..]);
    for &index in indices.iter() {
        let (start, length) = spans[index as usize];
        match page.get_mut(at..at + SHORT) {
            Some(short) if length <= SHORT => short.copy_from_slice(&distinct[start..start + SHORT]),
            _ => page[at..at + length].copy_from_slice(&distinct[start..start + length]),
        }
        at += length;
    }
    Ok(())
}
