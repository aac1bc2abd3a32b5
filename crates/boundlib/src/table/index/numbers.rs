//! A list of numbers as bit-packed distances from a line, any one of which can be read alone.

use crate::error::Result;
use crate::wire::{Put, Reader};

/// The line's slope has this many bits after the point.
const FRACTION_BITS: u32 = u16::BITS;

#[derive(Clone, Copy, Default)]
struct Line {
    base: u64,
    step: u64,
    fraction: u16,
}

impl Line {
    #[inline]
    fn at(&self, index: usize) -> u64 {
        let index = index as u64;
        let part = index.wrapping_mul(self.fraction.into()) >> FRACTION_BITS;
        self.base.wrapping_add(self.step.wrapping_mul(index)).wrapping_add(part)
    }

    /// This line moved to lie just under `values`, and the bits that their distances from it take.
    fn under(self, values: impl Iterator<Item = u64>) -> (Line, u32) {
        let distances = values.enumerate().map(|(index, value)| value.wrapping_sub(self.at(index)) as i64);
        let (least, most) = distances.fold((0, 0), |(least, most), next| (next.min(least), next.max(most)));
        let bits = u64::BITS - most.abs_diff(least).leading_zeros();
        (Line { base: self.base.wrapping_add_signed(least), ..self }, bits)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Numbers<'a> {
    line: Line,
    bits: u32,
    packed: &'a [u8],
}

impl<'a> Numbers<'a> {
    /// Their count is the caller's to store.
    pub fn write(
        values: impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone,
        out: &mut Vec<u8>,
    ) {
        let (first, last) = (values.clone().next().unwrap_or(0), values.clone().next_back().unwrap_or(0));
        let (mut line, mut bits) = Line { base: first, ..Line::default() }.under(values.clone());
        if last > first {
            let slope = (u128::from(last - first) << FRACTION_BITS) / (values.len() - 1) as u128;
            let rising = Line { base: first, step: (slope >> FRACTION_BITS) as u64, fraction: slope as u16 };
            let rising = rising.under(values.clone());
            if rising.1 < bits {
                (line, bits) = rising;
            }
        }
        for field in [line.base, line.step, line.fraction.into(), bits.into()] {
            out.put_varint(field);
        }
        let (mut waiting, mut waiting_bits) = (0_u128, 0);
        for (index, value) in values.enumerate() {
            waiting |= u128::from(value.wrapping_sub(line.at(index))) << waiting_bits;
            waiting_bits += bits;
            if waiting_bits >= u64::BITS {
                out.put_u64(waiting as u64);
                (waiting, waiting_bits) = (waiting >> u64::BITS, waiting_bits - u64::BITS);
            }
        }
        out.extend(&waiting.to_le_bytes()[..waiting_bits.div_ceil(8) as usize]);
    }

    #[inline]
    pub fn read(reader: &mut Reader<'a>, count: usize) -> Result<Numbers<'a>> {
        let (base, step) = (reader.varint()?, reader.varint()?);
        let line = Line { base, step, fraction: reader.at_most(u16::MAX.into())? as u16 };
        let bits = reader.at_most(u64::BITS.into())? as u32;
        Ok(Numbers { line, bits, packed: reader.take(count.saturating_mul(bits as usize).div_ceil(8))? })
    }

    /// `index` is below their count.
    #[inline]
    pub fn get(&self, index: usize) -> u64 {
        let first_bit = index * self.bits as usize;
        let rest = &self.packed[first_bit / 8..];
        let window = match rest.first_chunk() {
            Some(window) => u128::from_le_bytes(*window),
            None => rest.iter().rev().fold(0, |window, &byte| window << 8 | u128::from(byte)),
        };
        let mask = ((1_u128 << self.bits) - 1) as u64;
        self.line.at(index).wrapping_add((window >> (first_bit % 8)) as u64 & mask)
    }
}

/// The first of `range` that is not `is_before` the point sought, or its end.
#[inline]
pub(super) fn bisect(
    mut range: std::ops::Range<usize>,
    mut is_before: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if is_before(middle)? { range.start = middle + 1 } else { range.end = middle }
    }
    Ok(range.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(values: &[u64]) -> usize {
        let mut out = Vec::new();
        Numbers::write(values.iter().copied(), &mut out);
        let mut reader = Reader::new(&out, "numbers");
        let numbers = Numbers::read(&mut reader, values.len()).unwrap();
        assert!(reader.is_empty());
        assert_eq!((0..values.len()).map(|index| numbers.get(index)).collect::<Vec<_>>(), values);
        out.len()
    }

    #[test]
    fn numbers_of_every_width_come_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in 1..=64 {
            let base = random.u64(..);
            let mut values: Vec<u64> =
                (0..random.usize(..70)).map(|_| base.wrapping_add(random.u64(..) >> (64 - bits))).collect();
            round_trip(&values);
            values.sort_unstable();
            round_trip(&values);
        }
        round_trip(&[0, u64::MAX]);
    }

    #[test]
    fn a_counter_takes_no_room_for_each_value() {
        assert!(round_trip(&(0..1000).map(|index| 77 + 3 * index).collect::<Vec<_>>()) < 8);
    }
}
