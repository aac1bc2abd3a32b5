//! Choosing the form of an array of fixed-width values, and writing ranges of it.
//!
//! Each value becomes a 64-bit integer. One that can't is an *exception*, and is stored beside them as it is.

use std::ops::Range;

use arrow_buffer::{Buffer, NullBuffer, ScalarBuffer};

use super::codebook::Kind;
use super::floats::{Float, POWERS};
use super::frame::{Integers, WIDTH_MAX};
use super::grower::Books;
use super::text::Value;
use super::{Form, dictionary};
use crate::codec::bits::{end_width, write_ends};
use crate::codec::physical::Number;
use crate::vector;
use crate::wire::{Put, varint_bytes};

/// A form is chosen from this many runs of this many values, which stand for pages.
const SAMPLE_RUNS: usize = 4;
const SAMPLE_RUN_VALUES: usize = 64;
/// The floats that are looked at to tell measurements from noise.
const GLANCE_VALUES: usize = 8;
/// A dictionary is slower to write and read than offsets, so it must save this many bits of each value.
const DICTIONARY_SAVED_BITS_MIN: usize = 8;

/// An array's values as they lie in Arrow.
#[derive(Clone, Copy)]
pub(super) struct Fixed<'a> {
    pub bytes: &'a Buffer,
    pub width: usize,
    pub number: Number,
    pub nulls: Option<&'a NullBuffer>,
}

pub(super) fn float_of(number: Number, width: usize) -> Option<Float> {
    match (number, width) {
        (Number::Float, 4) => Some(Float::Single),
        (Number::Float, 8) => Some(Float::Double),
        _ => None,
    }
}

impl Fixed<'_> {
    fn len(&self) -> usize {
        self.bytes.len() / self.width
    }

    /// Each value as an integer. The rows of those that are too large go to `exceptions`.
    fn words(&self, rows: Range<usize>, exceptions: &mut Vec<usize>) -> Vec<i64> {
        fn each<const N: usize>(bytes: &[u8], word: impl Fn([u8; N]) -> i64) -> Vec<i64> {
            bytes.as_chunks().0.iter().map(|value| word(*value)).collect()
        }
        let bytes = &self.bytes[rows.start * self.width..rows.end * self.width];
        match (self.width, self.number == Number::Signed) {
            (1, true) => each(bytes, |value| i8::from_le_bytes(value).into()),
            (2, true) => each(bytes, |value| i16::from_le_bytes(value).into()),
            (4, true) => each(bytes, |value| i32::from_le_bytes(value).into()),
            (1, false) => each(bytes, |value| u8::from_le_bytes(value).into()),
            (2, false) => each(bytes, |value| u16::from_le_bytes(value).into()),
            (4, false) => each(bytes, |value| u32::from_le_bytes(value).into()),
            (8, _) => each(bytes, i64::from_le_bytes),
            (16, _) => low_words::<2>(bytes, rows.start, exceptions),
            _ => low_words::<4>(bytes, rows.start, exceptions),
        }
    }

    /// Runs of neighbouring values from all over the array, without their nulls and exceptions.
    fn sample(&self, runs: usize, run_values: usize) -> Vec<Vec<i64>> {
        let run = |start: usize| {
            let (rows, mut exceptions) = (start..self.len().min(start + run_values), Vec::new());
            let words = rows.clone().zip(self.words(rows, &mut exceptions));
            // Values that are mostly too large are judged as they are.
            let is_rare = |row: &usize| exceptions.len() * 4 <= run_values && exceptions.contains(row);
            words
                .filter(|(row, _)| self.nulls.is_none_or(|nulls| nulls.is_valid(*row)) && !is_rare(row))
                .map(|(_, word)| word)
                .collect()
        };
        (0..self.len()).step_by(self.len().div_ceil(runs).max(run_values)).map(run).collect()
    }

    /// False for what surely won't shrink, at next to no cost: a table of noise must not pay for packing.
    pub fn may_shrink(&self) -> bool {
        let Some(float) = float_of(self.number, self.width).filter(|_| self.nulls.is_none()) else {
            return self.number != Number::Opaque;
        };
        let glance = self.sample(2, GLANCE_VALUES / 2).concat();
        let is_round = |bits: i64| float.is_decimal(bits) || bits.trailing_zeros() as usize >= 2 * self.width;
        let repeats = (1..glance.len()).any(|at| glance[..at].contains(&glance[at]));
        repeats || 2 * glance.iter().filter(|&&bits| is_round(bits)).count() >= glance.len()
    }
}

/// The low words of decimals of `N` words.
fn low_words<const N: usize>(bytes: &[u8], first_row: usize, exceptions: &mut Vec<usize>) -> Vec<i64> {
    let values = bytes.as_chunks::<8>().0.as_chunks::<N>().0;
    let low = |value: &[[u8; 8]; N]| i64::from_le_bytes(value[0]);
    let is_large =
        |value: &[[u8; 8]; N]| value[1..].iter().any(|high| i64::from_le_bytes(*high) != low(value) >> 63);
    let (mut words, mut has_large) = (vec![0; values.len()], false);
    vector::widest(
        #[inline(always)]
        || {
            let mut strays = 0;
            for (word, value) in words.iter_mut().zip(values) {
                *word = low(value);
                strays |= value[1..]
                    .iter()
                    .fold(0, |strays, high| strays | i64::from_le_bytes(*high) ^ *word >> 63);
            }
            has_large = strays != 0;
        },
    );
    if has_large {
        exceptions.extend((first_row..).zip(values).filter(|(_, value)| is_large(value)).map(|(row, _)| row));
    }
    words
}

/// The mean width of the frames of `runs`.
fn frame_bits(runs: &[Vec<i64>]) -> usize {
    let (mut integers, mut start) = (Integers::with_common_step(runs.concat().into()), 0);
    let bits = runs.iter().map(|run| {
        start += run.len();
        run.len() * integers.plan(&(start - run.len()..start), 0)
    });
    bits.sum::<usize>() / start.max(1)
}

/// Gives each of the ascending `rows` the value before it, which widens no frame.
fn fill(words: &mut [i64], rows: &[usize]) {
    let leading = rows.iter().zip(0..).take_while(|(row, expected)| **row == *expected).count();
    let first = words.get(leading).copied().unwrap_or(0);
    words[..leading].fill(first);
    rows[leading..].iter().for_each(|&row| words[row] = words[row - 1]);
}

/// Puts `row` on the line of its neighbours, if they are a counter's. One word off it would cost a bit in each row.
fn continue_counter(words: &mut [i64], row: usize) {
    const NEIGHBOURS: usize = 4;
    let stride = |run: &[i64]| {
        let stride = run[1].wrapping_sub(run[0]);
        run.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == stride).then_some(stride)
    };
    if let Some(stride) = row.checked_sub(NEIGHBOURS).and_then(|start| stride(&words[start..row])) {
        words[row] = words[row - 1].wrapping_add(stride);
    } else if let Some(stride) = words.get(row + 1..=row + NEIGHBOURS).and_then(stride) {
        words[row] = words[row + 1].wrapping_sub(stride);
    }
}

pub(super) struct Numbers<'a> {
    source: Fixed<'a>,
    pub form: Form,
    /// The digits of scaled floats, or the number of a dictionary.
    parameter: Option<usize>,
    integers: Integers,
    /// Ascending.
    exceptions: Vec<usize>,
}

impl<'a> Numbers<'a> {
    /// `None` if they wouldn't shrink. `outliers` are rows to store as exceptions, whatever they hold.
    pub fn new(source: Fixed<'a>, outliers: &[usize], books: &Books) -> Option<Numbers<'a>> {
        if !source.may_shrink() {
            return None;
        }
        let mut runs = source.sample(SAMPLE_RUNS, SAMPLE_RUN_VALUES);
        let mut distinct = runs.concat();
        let scaling =
            float_of(source.number, source.width).and_then(|float| Some((float, float.digits(&distinct)?)));
        if let Some((float, digits)) = scaling {
            let scale = |&bits: &i64| {
                Some(float.scale(bits, POWERS[digits])).filter(|scaled| scaled.1).map(|scaled| scaled.0)
            };
            runs.iter_mut().for_each(|run| *run = run.iter().filter_map(scale).collect());
        }
        // With outliers in the sample its frames say nothing, and the caller judges the size.
        let (bits, sampled) = (if outliers.is_empty() { frame_bits(&runs) } else { 0 }, distinct.len());
        let mut repeats = false;
        if bits > DICTIONARY_SAVED_BITS_MIN {
            distinct.sort_unstable();
            distinct.dedup();
            let code_bits = distinct.len().next_power_of_two().ilog2() as usize;
            repeats = 2 * distinct.len() <= sampled && code_bits + DICTIONARY_SAVED_BITS_MIN <= bits;
        }
        let is_narrow = bits <= WIDTH_MAX.min(7 * source.width);
        if !repeats && !is_narrow {
            return None;
        }
        if source.width == 8 && source.nulls.is_none() && outliers.is_empty() && scaling.is_none() && !repeats
        {
            let integers = Integers::with_common_step(ScalarBuffer::from(source.bytes.clone()));
            return Some(Numbers {
                source,
                form: Form::Bits,
                parameter: None,
                integers,
                exceptions: Vec::new(),
            });
        }

        let mut exceptions = outliers.to_vec();
        let mut words = source.words(0..source.len(), &mut exceptions);
        if repeats {
            source.settle(&mut words, &mut exceptions);
            let bytes: Vec<[u8; 8]> = words.iter().map(|word| word.to_le_bytes()).collect();
            if let Some((book, codes)) =
                dictionary::encode(bytes.iter().map(|word| Value::from(&word[..])), Kind::Numbers, books)
            {
                let integers = Integers::new(codes.into());
                return Some(Numbers {
                    source,
                    form: Form::Dictionary,
                    parameter: Some(book),
                    integers,
                    exceptions,
                });
            }
        }
        if let Some((float, digits)) = scaling {
            words = scaled(&words, float, POWERS[digits], &mut exceptions);
        }
        source.settle(&mut words, &mut exceptions);
        outliers.iter().for_each(|&row| continue_counter(&mut words, row));
        let (form, parameter) =
            scaling.map_or((Form::Bits, None), |(_, digits)| (Form::Scaled, Some(digits)));
        is_narrow.then(|| Numbers {
            source,
            form,
            parameter,
            integers: Integers::with_common_step(words.into()),
            exceptions,
        })
    }

    #[inline]
    pub fn exceptions_in(&self, rows: &Range<usize>) -> &[usize] {
        let position = |bound: usize| self.exceptions.partition_point(|&row| row < bound);
        &self.exceptions[position(rows.start)..position(rows.end)]
    }

    /// False if these rows can't take the form.
    pub fn plan(&mut self, rows: &Range<usize>) -> bool {
        self.integers.plan(rows, 0) <= WIDTH_MAX
    }

    #[inline]
    pub fn size(&self, rows: &Range<usize>) -> usize {
        let exceptions = match self.exceptions_in(rows).len() {
            0 => 0,
            count => varint_bytes(count as u64) + 1 + count * (end_width(rows.len()) + self.source.width),
        };
        exceptions
            + self.parameter.map_or(0, |number| varint_bytes(number as u64))
            + self.integers.size(rows.len())
    }

    pub fn write(&self, rows: &Range<usize>, out: &mut Vec<u8>) {
        let (exceptions, width) = (self.exceptions_in(rows), self.source.width);
        if !exceptions.is_empty() {
            out.put_varint(exceptions.len() as u64);
            let at = out.len();
            out.resize(at + 1 + exceptions.len() * end_width(rows.len()), 0);
            write_ends(exceptions.iter().map(|row| row - rows.start), rows.len(), &mut out[at..]);
            exceptions
                .iter()
                .for_each(|row| out.extend_from_slice(&self.source.bytes[row * width..][..width]));
        }
        if let Some(number) = self.parameter {
            out.put_varint(number as u64);
        }
        self.integers.write(rows, out);
    }
}

impl Fixed<'_> {
    /// Leaves `exceptions` ascending and without nulls, and puts harmless words in the places of both.
    fn settle(&self, words: &mut [i64], exceptions: &mut Vec<usize>) {
        exceptions.retain(|&row| self.nulls.is_none_or(|nulls| nulls.is_valid(row)));
        exceptions.sort_unstable();
        exceptions.dedup();
        let mut unused = self.nulls.map_or_else(Vec::new, |nulls| (!nulls.inner()).set_indices().collect());
        unused.extend_from_slice(exceptions);
        unused.sort();
        fill(words, &unused);
    }
}

fn scaled(words: &[i64], float: Float, power: f64, exceptions: &mut Vec<usize>) -> Vec<i64> {
    /// No whole number is this large.
    const MISSED: i64 = i64::MIN;
    let mut wholes = vec![0; words.len()];
    vector::widest(
        #[inline(always)]
        || {
            for (slot, &bits) in wholes.iter_mut().zip(words) {
                let (whole, is_exact) = float.scale(bits, power);
                *slot = if is_exact { whole } else { MISSED };
            }
        },
    );
    exceptions.extend((0..wholes.len()).filter(|&row| wholes[row] == MISSED));
    wholes
}
