//! SAS transport files, versions 5 and 8: cards of 80 bytes, as SAS's papers on the record layout give them.

mod header;
mod read;
mod values;
mod write;

pub(super) use read::members;
pub(crate) use write::write;

const CARD_BYTES: usize = 80;
const NAMESTR_BYTES: usize = 140;
const HEADER_START: &[u8] = b"HEADER RECORD*******";
const HEADER_MIDDLE: &[u8] = b"HEADER RECORD!!!!!!!";
/// How the header of a member starts, in both versions.
const MEMBER_START: &[u8] = b"HEADER RECORD*******MEMB";

/// Where the fields of a variable's description lie.
mod namestr {
    use std::ops::Range;

    pub const TYPE: usize = 0;
    pub const LENGTH: usize = 4;
    pub const NUMBER: usize = 6;
    pub const NAME: Range<usize> = 8..16;
    pub const LABEL: Range<usize> = 16..56;
    pub const FORMAT: Range<usize> = 56..64;
    pub const FORMAT_WIDTH: usize = 64;
    pub const FORMAT_DECIMALS: usize = 66;
    pub const INFORMAT: Range<usize> = 72..80;
    pub const INFORMAT_WIDTH: usize = 80;
    pub const INFORMAT_DECIMALS: usize = 82;
    pub const POSITION: Range<usize> = 84..88;
    pub const LONG_NAME: Range<usize> = 88..120;
    pub const LABEL_LENGTH: usize = 120;
}

/// How many rows `size` bytes of data hold, given that they end in `blanks` blanks, or `None` if they end
/// inside a row. The last card is padded with blanks, so blank rows that start inside it pass for padding.
fn row_count(size: u64, blanks: u64, row_bytes: u64) -> Option<u64> {
    let padding_max = blanks.min(CARD_BYTES as u64 - 1).min(size);
    Some((size - padding_max).div_ceil(row_bytes)).filter(|rows| rows * row_bytes <= size)
}
