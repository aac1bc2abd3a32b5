//! Cheap, exact encodings of fixed-width values: a base and a step, differences, decimal floats as
//! integers, small dictionaries, and last of all a split into planes of like bytes.

use foldhash::HashMap;

use super::streams::{Streams, VALUES_MAX};
use super::view::malformed;
use crate::error::Result;
use crate::wire::{Put, Reader};

const PLANES: u8 = 0;
const INTEGERS: u8 = 1;
const DECIMAL_FLOATS: u8 = 2;

const OFFSETS: u8 = 0;
const DIFFERENCES: u8 = 1;
const DICTIONARY: u8 = 2;

const POWERS_OF_TEN: [f64; 7] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];

/// Encodes up to `VALUES_MAX` values of `width` bytes.
pub(super) fn encode(values: &[u8], width: usize, is_float: bool, out: &mut Streams) {
    let integers = match width {
        1 => widen(values, |bytes| i8::from_le_bytes(bytes) as u64),
        2 if !is_float => widen(values, |bytes| i16::from_le_bytes(bytes) as u64),
        4 if !is_float => widen(values, |bytes| i32::from_le_bytes(bytes) as u64),
        8 => widen(values, u64::from_le_bytes),
        _ => Vec::new(),
    };
    if is_float && let Some((digits, scaled)) = as_decimals(&integers) {
        out.bytes.extend([DECIMAL_FLOATS, digits]);
        encode_integers(&scaled, out);
    } else if !integers.is_empty() && (!is_float || dictionary(&integers).is_some()) {
        out.bytes.extend([INTEGERS, width as u8]);
        encode_integers(&integers, out);
    } else {
        out.bytes.extend([PLANES, width as u8]);
        out.bytes.put_varint((values.len() / width) as u64);
        for plane in 0..width {
            out.bytes.extend(values.chunks_exact(width).map(|value| value[plane]));
            out.end_stream();
        }
    }
}

fn widen<const WIDTH: usize>(values: &[u8], convert: impl Fn([u8; WIDTH]) -> u64) -> Vec<u64> {
    values.as_chunks().0.iter().map(|bytes| convert(*bytes)).collect()
}

/// The doubles as whole numbers of some decimal digit, if that gives back every bit of each.
fn as_decimals(bits: &[u64]) -> Option<(u8, Vec<u64>)> {
    POWERS_OF_TEN.iter().zip(0..).filter(|_| !bits.is_empty()).find_map(|(power, digits)| {
        let scale = |&bits: &u64| {
            let value = f64::from_bits(bits) * power;
            let scaled = (value + 0.5_f64.copysign(value)) as i64;
            ((scaled as f64 / power).to_bits() == bits).then_some(scaled as u64)
        };
        Some((digits, bits.iter().map(scale).collect::<Option<_>>()?))
    })
}

/// The distinct values in order and the index of each value, if there are few enough for one byte.
fn dictionary(values: &[u64]) -> Option<(Vec<u64>, Vec<u64>)> {
    let mut positions = HashMap::<u64, u64>::default();
    for &value in values {
        positions.insert(value, 0);
        if positions.len() > 256.min(values.len() / 4) {
            return None;
        }
    }
    let mut distinct: Vec<u64> = positions.keys().copied().collect();
    distinct.sort_unstable_by_key(|&value| value as i64);
    positions.extend(distinct.iter().copied().zip(0..));
    let indices = values.iter().map(|value| positions[value]).collect();
    Some((distinct, indices))
}

/// Values as `base + step * offset`, with the offsets in as few bytes as hold them.
struct Frame {
    base: i64,
    step: u64,
    planes: usize,
    offsets: Vec<u64>,
}

impl Frame {
    fn of(values: impl Iterator<Item = u64>) -> Frame {
        let mut offsets: Vec<u64> = values.collect();
        let base = offsets.iter().map(|&value| value as i64).min().unwrap_or(0);
        offsets.iter_mut().for_each(|value| *value = value.wrapping_sub(base as u64));
        let (mut step, mut previous) = (0, 0);
        for &offset in &offsets {
            if offset != previous {
                step = gcd(offset, step);
                previous = offset;
            }
            if step == 1 {
                break;
            }
        }
        if step > 1 {
            offsets.iter_mut().for_each(|offset| *offset /= step);
        }
        let planes =
            (64 - offsets.iter().fold(0, |all, offset| all | offset).leading_zeros() as usize).div_ceil(8);
        Frame { base, step, planes, offsets }
    }

    /// About how many bits the planes will compress to.
    fn cost(&self) -> f32 {
        let plane_cost = |plane: usize| {
            let mut counts = [0_u32; 256];
            self.offsets.iter().for_each(|offset| counts[(offset >> (8 * plane)) as usize & 0xff] += 1);
            let total = self.offsets.len() as f32;
            let used = counts.iter().filter(|&&count| count > 0);
            used.map(|&count| 4.0 + count as f32 * (total / count as f32).log2()).sum::<f32>()
        };
        (0..self.planes).map(plane_cost).sum()
    }

    fn write(&self, out: &mut Streams) {
        out.bytes.put_varint(self.offsets.len() as u64);
        out.bytes.put_signed(self.base);
        out.bytes.put_varint(self.step);
        out.bytes.push(self.planes as u8);
        for plane in 0..self.planes {
            out.bytes.extend(self.offsets.iter().map(|offset| (offset >> (8 * plane)) as u8));
            out.end_stream();
        }
    }

    fn read(reader: &mut Reader, values: &mut Vec<u64>) -> Result<()> {
        let count = reader.at_most(VALUES_MAX as u64)? as usize;
        let (base, step, planes) = (reader.signed()? as u64, reader.varint()?, reader.at_most(8)?);
        values.clear();
        values.resize(count, base);
        for plane in 0..planes {
            let weight = step.wrapping_shl(8 * plane as u32);
            let pairs = values.iter_mut().zip(reader.take(count)?);
            if step == 1 {
                pairs.for_each(|(value, &byte)| *value = value.wrapping_add(u64::from(byte) << (8 * plane)));
            } else {
                pairs.for_each(|(value, &byte)| {
                    *value = value.wrapping_add(u64::from(byte).wrapping_mul(weight))
                });
            }
        }
        Ok(())
    }
}

pub(super) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 && a != 1 {
        (a, b) = (b, a % b);
    }
    a
}

fn differences(values: &[u64]) -> Frame {
    Frame::of(values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])))
}

pub(super) fn encode_integers(values: &[u64], out: &mut Streams) {
    let offsets = Frame::of(values.iter().copied());
    let (mut method, mut cost, mut frame) = (OFFSETS, offsets.cost(), offsets);
    let mut distinct = None;
    if frame.planes > 1
        && let Some((sorted, indices)) = dictionary(values)
    {
        let (steps, indices) = (differences(&sorted), Frame::of(indices.into_iter()));
        let both = steps.cost() + indices.cost() + 128.0;
        if both < cost {
            (method, cost, frame, distinct) = (DICTIONARY, both, indices, Some(sorted));
        }
    }
    if frame.planes > 0 {
        let steps = differences(values);
        if steps.cost() + 64.0 < cost {
            (method, frame, distinct) = (DIFFERENCES, steps, None);
        }
    }
    out.bytes.push(method);
    if let Some(sorted) = distinct {
        out.bytes.put_signed(sorted[0] as i64);
        differences(&sorted).write(out);
    } else if method == DIFFERENCES {
        out.bytes.put_signed(values[0] as i64);
    }
    frame.write(out);
}

fn read_differences(reader: &mut Reader, values: &mut Vec<u64>) -> Result<()> {
    let mut sum = reader.signed()? as u64;
    Frame::read(reader, values)?;
    for value in values.iter_mut() {
        (*value, sum) = (sum, sum.wrapping_add(*value));
    }
    values.push(sum);
    Ok(())
}

pub(super) fn decode_integers(reader: &mut Reader, values: &mut Vec<u64>) -> Result<()> {
    match reader.u8()? {
        OFFSETS => Frame::read(reader, values),
        DIFFERENCES => read_differences(reader, values),
        DICTIONARY => {
            let mut distinct = Vec::new();
            read_differences(reader, &mut distinct)?;
            Frame::read(reader, values)?;
            for value in values {
                *value = *distinct.get(*value as usize).ok_or_else(malformed)?;
            }
            Ok(())
        }
        _ => Err(malformed()),
    }
}

/// Appends the values that `encode` was given to `page`.
pub(super) fn decode(reader: &mut Reader, values: &mut Vec<u64>, page: &mut Vec<u8>) -> Result<()> {
    fn narrow<const WIDTH: usize>(values: &[u64], page: &mut Vec<u8>) {
        let start = page.len();
        page.resize(start + values.len() * WIDTH, 0);
        for (slot, value) in page[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(values) {
            slot.copy_from_slice(&value.to_le_bytes()[..WIDTH]);
        }
    }
    match reader.array()? {
        [PLANES, width @ 1..=32] => {
            let (width, count, start) =
                (usize::from(width), reader.at_most(VALUES_MAX as u64)? as usize, page.len());
            page.resize(start + count * width, 0);
            for plane in 0..width {
                let slots = page[start..].chunks_exact_mut(width);
                slots.zip(reader.take(count)?).for_each(|(value, &byte)| value[plane] = byte);
            }
        }
        [INTEGERS, width] => {
            decode_integers(reader, values)?;
            match width {
                1 => narrow::<1>(values, page),
                2 => narrow::<2>(values, page),
                4 => narrow::<4>(values, page),
                8 => narrow::<8>(values, page),
                _ => return Err(malformed()),
            }
        }
        [DECIMAL_FLOATS, digits] => {
            let power = POWERS_OF_TEN.get(usize::from(digits)).ok_or_else(malformed)?;
            decode_integers(reader, values)?;
            values.iter_mut().for_each(|value| *value = (*value as i64 as f64 / power).to_bits());
            narrow::<8>(values, page);
        }
        _ => return Err(malformed()),
    }
    Ok(())
}
