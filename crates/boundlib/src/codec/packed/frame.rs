//! Integers as bit-packed offsets from a base, or from a rising line.
//!
//! Value *i* is `base + step * (offset[i] + (i * slope >> 16))`, in arithmetic that wraps at 64 bits.

use std::ops::Range;

use arrow_buffer::ScalarBuffer;

use crate::codec::numbers::gcd;
use crate::error::Result;
use crate::vector::{self, GROUP};
use crate::wire::{Put, Reader, varint_bytes, zigzag};

/// An offset of this many bits lies within eight bytes, wherever it starts.
pub(super) const WIDTH_MAX: usize = 56;
const WIDTH_MASK: u8 = 0x3f;
const HAS_STEP: u8 = 0x40;
const HAS_SLOPE: u8 = 0x80;
const SLOPE_SHIFT: u32 = 16;
/// The pairs of neighbours that are compared to judge whether values rise, or share a step.
const SAMPLE_PAIRS: usize = 64;
/// Offsets are unpacked this many at a time, which keeps them in the first-level cache.
const BLOCK_GROUPS: usize = 64;

/// Room for a block of unpacked offsets.
pub(super) type Block = [[u32; GROUP]; BLOCK_GROUPS];

#[derive(Clone, Copy, Default)]
struct Frame {
    base: u64,
    step: u64,
    slope: u64,
    width: usize,
}

#[inline(always)]
fn line(index: usize, slope: u64) -> u64 {
    (index as u64).wrapping_mul(slope) >> SLOPE_SHIFT
}

/// Integers, ready to have any range of them measured and written.
pub(super) struct Integers {
    /// Each value is `origin + step * counts[i]`.
    counts: ScalarBuffer<i64>,
    origin: u64,
    step: u64,
    may_rise: bool,
    /// The planned frame, the count that is its base, and the size of its header.
    frame: Frame,
    lowest: i64,
    header_bytes: usize,
}

/// The least of some values, and the bits for their offsets from it.
#[inline(always)]
fn range_of(values: impl Iterator<Item = i64>) -> (i64, usize) {
    let (low, high) =
        values.fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    if low > high { (0, 0) } else { (low, 64 - high.abs_diff(low).leading_zeros() as usize) }
}

impl Integers {
    /// For values that have no step in common.
    pub fn new(values: ScalarBuffer<i64>) -> Integers {
        let pairs = values.windows(2).step_by(values.len() / SAMPLE_PAIRS + 1);
        let may_rise = pairs.filter(|pair| pair[0] > pair[1]).count() <= SAMPLE_PAIRS.min(values.len()) / 8;
        Integers {
            counts: values,
            origin: 0,
            step: 1,
            may_rise,
            frame: Frame::default(),
            lowest: 0,
            header_bytes: 0,
        }
    }

    /// Takes out any step that the values have in common, as whole hours do among microseconds.
    pub fn with_common_step(values: ScalarBuffer<i64>) -> Integers {
        let origin = values.first().copied().unwrap_or(0);
        let distance = |value: &i64| value.wrapping_sub(origin).unsigned_abs();
        let mut step = values.iter().step_by(values.len() / SAMPLE_PAIRS + 1).map(distance).fold(0, gcd);
        while step > 1 {
            match divided(&values, origin, step) {
                Ok(counts) => {
                    return Integers { origin: origin as u64, step, ..Integers::new(counts.into()) };
                }
                Err(stray) if gcd(step, distance(&stray)) < step => step = gcd(step, distance(&stray)),
                Err(_) => break,
            }
        }
        Integers::new(values)
    }

    /// Chooses the frame for `rows`, less `minus`, and returns its width. It serves any shorter range that has
    /// the same start.
    pub fn plan(&mut self, rows: &Range<usize>, minus: usize) -> usize {
        let counts = &self.counts[rows.clone()];
        let (mut lowest, mut width) = vector::widest(|| range_of(counts.iter().copied()));
        let mut slope = 0;
        if let [first, .., last] = *counts
            && self.may_rise
            && last > first
            && width < 63 - SLOPE_SHIFT as usize
        {
            let rising = (last.abs_diff(first) << SLOPE_SHIFT) / (counts.len() - 1) as u64;
            let below = counts
                .iter()
                .enumerate()
                .map(|(index, count)| count.wrapping_sub(line(index, rising) as i64));
            let (lowest_below, width_below) = vector::widest(|| range_of(below));
            if width_below * counts.len() + 8 * varint_bytes(rising) < width * counts.len() {
                (lowest, width, slope) = (lowest_below, width_below, rising);
            }
        }
        let base = self.origin.wrapping_add(self.step.wrapping_mul(lowest as u64)).wrapping_sub(minus as u64);
        let step = if width == 0 && slope == 0 { 1 } else { self.step };
        (self.frame, self.lowest) = (Frame { base, step, slope, width }, lowest);
        self.header_bytes = 1
            + varint_bytes(zigzag(base as i64))
            + if step == 1 { 0 } else { varint_bytes(step) }
            + if slope == 0 { 0 } else { varint_bytes(slope) };
        width
    }

    /// The size of the first `count` of the planned rows.
    #[inline]
    pub fn size(&self, count: usize) -> usize {
        self.header_bytes + (count * self.frame.width).div_ceil(8)
    }

    /// The planned width must be at most `WIDTH_MAX`.
    pub fn write(&self, rows: &Range<usize>, out: &mut Vec<u8>) {
        let (Frame { base, step, slope, width }, lowest) = (self.frame, self.lowest);
        debug_assert!(width <= WIDTH_MAX);
        out.push(width as u8 | if step == 1 { 0 } else { HAS_STEP } | if slope == 0 { 0 } else { HAS_SLOPE });
        out.put_signed(base as i64);
        if step != 1 {
            out.put_varint(step);
        }
        if slope != 0 {
            out.put_varint(slope);
        }
        let counts = &self.counts[rows.clone()];
        let offset = |count: i64| count.wrapping_sub(lowest) as u64;
        vector::widest(
            #[inline(always)]
            || match (width, slope) {
                (0, _) => {}
                (1..=14, 0) => pack::<4>(counts, width, |_, count| offset(count), out),
                (15..=28, 0) => pack::<2>(counts, width, |_, count| offset(count), out),
                _ => pack::<1>(
                    counts,
                    width,
                    |index, count| offset(count).wrapping_sub(line(index, slope)),
                    out,
                ),
            },
        );
    }
}

/// Appends offsets of `width` bits, `N` at a time, which must make at most 56 bits.
#[inline(always)]
fn pack<const N: usize>(counts: &[i64], width: usize, offset: impl Fn(usize, i64) -> u64, out: &mut Vec<u8>) {
    let (start, size_bytes) = (out.len(), (counts.len() * width).div_ceil(8));
    out.resize(start + size_bytes + 8, 0);
    let (room, mut at, mut pending, mut pending_bits) = (&mut out[start..], 0, 0_u64, 0);
    let mut put = |word: u64, bits: usize| {
        pending |= word << pending_bits;
        pending_bits += bits;
        room[at..at + 8].copy_from_slice(&pending.to_le_bytes());
        at += pending_bits / 8;
        pending >>= pending_bits & !7;
        pending_bits %= 8;
    };
    let (groups, rest) = counts.as_chunks::<N>();
    for (index, group) in groups.iter().enumerate() {
        put((0..N).fold(0, |word, at| word | offset(N * index + at, group[at]) << (at * width)), N * width);
    }
    for (index, &count) in rest.iter().enumerate() {
        put(offset(N * groups.len() + index, count), width);
    }
    out.truncate(start + size_bytes);
}

/// Each value's distance from `origin` in steps, or a value that is not a whole number of steps away.
fn divided(values: &[i64], origin: i64, step: u64) -> Result<Vec<i64>, i64> {
    // An exact division is a multiplication by the inverse modulo 2^64, which Newton's method finds.
    let (zeros, odd) = (step.trailing_zeros(), step >> step.trailing_zeros());
    let inverse = (0..5).fold(odd, |x, _| x.wrapping_mul(2_u64.wrapping_sub(odd.wrapping_mul(x)))) as i64;
    let count_max = i64::MAX as u64 / step;
    let mut stray = None;
    let counts = values.iter().map(|&value| {
        let distance = value.wrapping_sub(origin);
        let count = (distance >> zeros).wrapping_mul(inverse);
        if distance.trailing_zeros() < zeros || count.unsigned_abs() > count_max {
            stray = Some(value);
        }
        count
    });
    let counts = counts.collect();
    stray.map_or(Ok(counts), Err)
}

/// A frame as it lies in a page.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    frame: Frame,
    /// From its offsets to the end of the page, since reading past their end is quicker than stopping there.
    bits: &'a [u8],
}

impl<'a> Packed<'a> {
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>, count: usize) -> Result<Packed<'a>> {
        let (first, base) = (reader.u8()?, reader.signed()? as u64);
        let step = if first & HAS_STEP == 0 { 1 } else { reader.varint()? };
        let slope = if first & HAS_SLOPE == 0 { 0 } else { reader.varint()? };
        let (width, bits) = (usize::from(first & WIDTH_MASK), reader.rest());
        reader.require(width <= WIDTH_MAX)?;
        reader.take((count * width).div_ceil(8))?;
        Ok(Packed { frame: Frame { base, step, slope, width }, bits })
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> u64 {
        let Frame { base, step, slope, width } = self.frame;
        base.wrapping_add(step.wrapping_mul(vector::get(self.bits, width, index) + line(index, slope)))
    }

    /// Where the `index`th value starts, if these are ends.
    #[inline(always)]
    pub fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.get(before) as usize)
    }

    /// Fills `out` with what `convert` makes of the values from `first` on.
    #[inline(always)]
    pub fn unpack<T: Copy>(
        &self,
        first: usize,
        out: &mut [T],
        block: &mut Block,
        convert: impl Fn(u64) -> T,
    ) {
        if let [only] = out {
            *only = convert(self.get(first));
            return;
        }
        vector::widest(
            #[inline(always)]
            || self.unpack_many(first, out, block, convert),
        );
    }

    #[inline(always)]
    fn unpack_many<T: Copy>(
        &self,
        mut first: usize,
        mut out: &mut [T],
        block: &mut Block,
        convert: impl Fn(u64) -> T,
    ) {
        let Frame { base, step, slope, width } = self.frame;
        if width == 0 && slope == 0 {
            return out.fill(convert(base));
        }
        if width > vector::WIDTH_MAX || step > u32::MAX.into() || (slope != 0 && step != 1) {
            return out.iter_mut().zip(first..).for_each(|(slot, index)| *slot = convert(self.get(index)));
        }
        while !out.is_empty() {
            let skipped = first % GROUP;
            let count = out.len().min(BLOCK_GROUPS * GROUP - skipped);
            let groups = &mut block[..(skipped + count).div_ceil(GROUP)];
            match width {
                0 => groups.fill([0; GROUP]),
                _ => vector::unpack(&self.bits[first / GROUP * width..], width, groups),
            }
            let slots;
            (slots, out) = out.split_at_mut(count);
            let pairs = slots.iter_mut().zip(&groups.as_flattened()[skipped..]);
            // Each case is a loop that the compiler can make of vector instructions.
            if slope != 0 {
                let mut risen = (first as u64).wrapping_mul(slope);
                for (slot, &offset) in pairs {
                    *slot = convert(base.wrapping_add(u64::from(offset) + (risen >> SLOPE_SHIFT)));
                    risen = risen.wrapping_add(slope);
                }
            } else if step == 1 {
                for (slot, &offset) in pairs {
                    *slot = convert(base.wrapping_add(offset.into()));
                }
            } else {
                for (slot, &offset) in pairs {
                    *slot = convert(base.wrapping_add(u64::from(offset) * u64::from(step as u32)));
                }
            }
            first += count;
        }
    }
}
