//! SAS data sets (`.sas7bdat`) and transport files (`.xpt`).
//!
//! Each container yields [`Member`]s: a description of the variables, and rows of fixed width. `read` and
//! `columns` turn those into Arrow, the same way for both.

mod calendar;
mod columns;
mod display_format;
mod read;
mod sas7bdat;
mod survey;
mod text;
mod xpt;

use display_format::DisplayFormat;
pub(crate) use read::open;
pub(crate) use xpt::write as write_xpt;

use crate::Result;
use crate::mainframe::hex_float;

/// On a column of special missing letters, the name of the column that they belong to.
const LETTERS_OF_KEY: &str = "special_missing_of";

/// Text stays in bytes until the member's encoding is settled.
#[derive(Clone, Default)]
struct Variable {
    name: Vec<u8>,
    label: Vec<u8>,
    format: DisplayFormat,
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
    /// Starts a pass over the rows.
    rows: Box<dyn Fn() -> Box<dyn Rows> + Send + Sync>,
}

trait Rows: Send {
    /// Replaces `out` with about `wanted_bytes` of whole rows, or with none at the end.
    fn read(&mut self, out: &mut Vec<u8>, wanted_bytes: usize) -> Result<()>;
}

/// A numeric value, or which of the missing values it is: `.`, `_` or a letter.
type Numeric = std::result::Result<f64, u8>;

impl Floats {
    /// A short number is the most significant bytes of a long one.
    #[inline(always)]
    fn read(self, bytes: &[u8]) -> Numeric {
        let word = match (self, <[u8; 8]>::try_from(bytes)) {
            (Floats::LittleEndian, Ok(whole)) => u64::from_le_bytes(whole),
            (_, Ok(whole)) => u64::from_be_bytes(whole),
            (Floats::LittleEndian, _) => {
                bytes.iter().fold(0, |word, &byte| (word >> 8) | (u64::from(byte) << 56))
            }
            _ => bytes.iter().rev().fold(0, |word, &byte| (word >> 8) | (u64::from(byte) << 56)),
        };
        if let Floats::Ibm = self {
            return match (word << 8, (word >> 56) as u8) {
                (0, tag @ (b'.' | b'_' | b'A'..=b'Z')) => Err(tag),
                (0, _) => Ok(0.0),
                _ => Ok(hex_float::to_f64(word)),
            };
        }
        let value = f64::from_bits(word);
        if !value.is_nan() {
            return Ok(value);
        }
        // The third byte holds the complement of either the character or its place in `_.ABC...`.
        Err(match !(word >> 40) as u8 {
            0 => b'_',
            place @ 2..=27 => b'A' + place - 2,
            tag @ (b'_' | b'A'..=b'Z') => tag,
            _ => b'.',
        })
    }
}

/// Drops the blanks and zeros that pad text.
#[inline]
fn trim(mut bytes: &[u8]) -> &[u8] {
    while let Some((head, tail)) = bytes.split_last_chunk::<8>() {
        let word = u64::from_le_bytes(*tail) & u64::from_le_bytes([!b' '; 8]);
        if word != 0 {
            return &bytes[..bytes.len() - word.leading_zeros() as usize / 8];
        }
        bytes = head;
    }
    &bytes[..bytes.iter().rposition(|&byte| byte & !b' ' != 0).map_or(0, |last| last + 1)]
}
