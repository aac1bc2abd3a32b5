//! The memory that a page of delta-encoded strings takes. Its header doesn't tell: the counts are inside the page,
//! and each string may repeat the one before at the cost of no bit.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::pages::VALUE_BYTES;
use crate::limits::PieceLimit;
use crate::{Error, Result};

/// The reader decodes all of a page's lengths at once, and its strings `batch_rows` at a time.
pub(super) fn check(
    page: &Page,
    column: &ColumnDescriptor,
    batch_rows: usize,
    limit: PieceLimit,
) -> Result<()> {
    if !matches!(page.encoding(), Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY) {
        return Ok(());
    }
    let damaged = || Error::Malformed("a page's lengths are damaged".into());
    let check_count = |run: &Run| limit.check("a page", run.count.saturating_mul(VALUE_BYTES));
    let mut bytes = values_of(page, column).ok_or_else(damaged)?;
    // A page of nulls may have no values at all.
    let Some(prefixes) = Run::read(&mut bytes) else { return Ok(()) };
    check_count(&prefixes)?;
    if page.encoding() == Encoding::DELTA_LENGTH_BYTE_ARRAY {
        return Ok(());
    }
    let (mut total, mut longest) = (0u64, 0);
    let add = |length: i32| {
        let length = length.max(0) as u64;
        (total, longest) = (total.saturating_add(length), longest.max(length));
    };
    prefixes.decode(&mut bytes, add).ok_or_else(damaged)?;
    Run::read(&mut bytes).as_ref().map_or(Ok(()), check_count)?;
    let in_one_batch = if column.max_rep_level() > 0 { u64::MAX } else { batch_rows as u64 };
    limit.check("a page", total.min(longest.saturating_mul(in_one_batch)))
}

/// What follows the page's levels.
fn values_of<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<&'a [u8]> {
    match page {
        Page::DataPage { buf, num_values, rep_level_encoding, def_level_encoding, .. } => {
            let levels =
                [(column.max_rep_level(), rep_level_encoding), (column.max_def_level(), def_level_encoding)];
            levels.into_iter().filter(|(most, _)| *most > 0).try_fold(&buf[..], |rest, (most, encoding)| {
                if *encoding == Encoding::RLE {
                    let (length, rest) = rest.split_first_chunk()?;
                    rest.get(u32::from_le_bytes(*length) as usize..)
                } else {
                    rest.get((*num_values as usize * (most.ilog2() as usize + 1)).div_ceil(8)..)
                }
            })
        }
        Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, .. } => {
            buf.get(*rep_levels_byte_len as usize + *def_levels_byte_len as usize..)
        }
        Page::DictionaryPage { buf, .. } => Some(buf),
    }
}

/// The header of some integers in DELTA_BINARY_PACKED.
struct Run {
    block_values: u64,
    miniblocks: u64,
    count: u64,
    first: i32,
}

impl Run {
    fn read(bytes: &mut &[u8]) -> Option<Run> {
        Some(Run {
            block_values: unsigned(bytes)?,
            miniblocks: unsigned(bytes)?,
            count: unsigned(bytes)?,
            first: signed(bytes)?,
        })
    }

    /// Leaves `bytes` after the run.
    fn decode(&self, bytes: &mut &[u8], mut visit: impl FnMut(i32)) -> Option<()> {
        let miniblock_values = self.block_values.checked_div(self.miniblocks).filter(|&values| values > 0)?;
        let Some(mut left) = self.count.checked_sub(1) else { return Some(()) };
        let mut value = self.first;
        visit(value);
        while left > 0 {
            let least_step = signed(bytes)?;
            for &width in bytes.split_off(..self.miniblocks as usize)? {
                // The widths of miniblocks past the last value mean nothing.
                if left == 0 {
                    break;
                }
                let width = Some(u64::from(width)).filter(|&width| width <= 32)?;
                let packed = bytes.split_off(..(miniblock_values.checked_mul(width)? / 8) as usize)?;
                let values = left.min(miniblock_values);
                for bit in (0..values).map(|index| index * width) {
                    let around = packed.iter().skip(bit as usize / 8).take(5);
                    let word = around.rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
                    let step = (word >> (bit % 8)) & ((1 << width) - 1);
                    value = value.wrapping_add(least_step).wrapping_add(step as i32);
                    visit(value);
                }
                left -= values;
            }
        }
        Some(())
    }
}

/// Seven bits to a byte, the lowest first.
fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0)?)?;
    Some(digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// The lowest bit is the sign.
fn signed(bytes: &mut &[u8]) -> Option<i32> {
    unsigned(bytes).map(|folded| ((folded >> 1) ^ (folded & 1).wrapping_neg()) as i32)
}
