//! SAS data sets (`.sas7bdat`) and transport files (`.xpt`).
//!
//! Each container yields [`Member`]s: a description of the variables, and rows of fixed width. `read` and
//! `columns` turn those into Arrow, the same way for both.

mod calendar;
mod choices;
mod columns;
mod display_format;
mod read;
mod sas7bdat;

mod text;
mod xpt;

use display_format::DisplayFormat;
pub(crate) use read::open;
pub(crate) use xpt::write as write_xpt;

use crate::{Result, hex_float, padding};

/// Text stays in bytes until the member's encoding is settled.
#[derive(Clone, Default)]
struct Variable {
    name: Vec<u8>,
    label: Vec<u8>,
    format: DisplayFormat,
    informat: DisplayFormat,
    is_numeric: bool,
    offset: usize,
    length: usize,
}

#[derive(Clone, Copy)]
enum Floats {
    Ibm,
    BigEndian,
    LittleEndian,
}

/// One data set. Every variable lies within `row_bytes`, and a numeric one has 1 to 8 bytes.
struct Member {
    /// Set only in a file of several.
    name: Option<String>,
    label: Vec<u8>,
    variables: Vec<Variable>,
    row_bytes: usize,
    floats: Floats,
    /// The encoding that the file declares.
    encoding: text::Declared,
    /// What finding its rows took for granted.
    note: Option<String>,
    /// Starts a pass over the rows.
    rows: Box<dyn Fn() -> Box<dyn Rows> + Send + Sync>,
}

trait Rows: Send {
    /// Replaces `out` with about `wanted_bytes` of whole rows, or with none at the end.
    fn read(&mut self, out: &mut Vec<u8>, wanted_bytes: usize) -> Result<()>;
}

impl Floats {
    /// A short number is the most significant bytes of a long one.
    #[inline(always)]
    fn word(self, bytes: &[u8]) -> u64 {
        let push = |word: u64, byte: &u8| (word >> 8) | (u64::from(*byte) << 56);
        match (self, <[u8; 8]>::try_from(bytes)) {
            (Floats::LittleEndian, Ok(whole)) => u64::from_le_bytes(whole),
            (_, Ok(whole)) => u64::from_be_bytes(whole),
            (Floats::LittleEndian, _) => bytes.iter().fold(0, push),
            _ => bytes.iter().rev().fold(0, push),
        }
    }

    /// NaN if it is missing.
    #[inline(always)]
    fn value(self, bytes: &[u8]) -> f64 {
        let word = self.word(bytes);
        let Floats::Ibm = self else {
            return f64::from_bits(word);
        };
        let tag = (word >> 56) as u8;
        let is_missing = (word << 8 == 0) & ((tag == b'.') | (tag == b'_') | tag.is_ascii_uppercase());
        f64::from_bits(hex_float::to_f64(word).to_bits() | (u64::from(is_missing) * f64::NAN.to_bits()))
    }

    /// The letter, or `_`, of a special missing value.
    fn letter(self, bytes: &[u8]) -> Option<u8> {
        let tag = match (self, self.word(bytes)) {
            _ if !self.value(bytes).is_nan() => return None,
            (Floats::Ibm, word) => (word >> 56) as u8,
            // The third byte holds the complement of either the character or its place in `_.ABC...`.
            (_, word) => match !(word >> 40) as u8 {
                0 => b'_',
                place @ 2..=27 => b'A' + place - 2,
                tag => tag,
            },
        };
        matches!(tag, b'_' | b'A'..=b'Z').then_some(tag)
    }
}

fn trim(bytes: &[u8]) -> &[u8] {
    padding::trim_end(bytes, b' ')
}
