//! The published tables. `scripts/code-pages.py` makes the files, in which U+FFFD marks a code with no character.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

/// Both bytes of a double-byte code lie in this range.
pub(super) const DOUBLE_BYTES: std::ops::RangeInclusive<u8> = 0x40..=0xFE;

#[derive(Deserialize)]
pub(super) struct Table {
    /// The character of each byte.
    pub single: String,
    /// The number of a mixed page's double-byte half.
    pub double: Option<u16>,
}

pub(super) static TABLES: LazyLock<BTreeMap<u16, Table>> =
    LazyLock::new(|| serde_json::from_str(include_str!("tables/single.json")).unwrap_or_default());

/// The character of each pair of [`DOUBLE_BYTES`], in order.
pub(super) fn double_byte_characters(number: u16) -> Option<Vec<char>> {
    let packed: &[u8] = match number {
        300 => include_bytes!("tables/300.gz"),
        834 => include_bytes!("tables/834.gz"),
        835 => include_bytes!("tables/835.gz"),
        837 => include_bytes!("tables/837.gz"),
        4930 => include_bytes!("tables/4930.gz"),
        4933 => include_bytes!("tables/4933.gz"),
        16684 => include_bytes!("tables/16684.gz"),
        _ => return None,
    };
    Some(std::io::read_to_string(flate2::read::GzDecoder::new(packed)).ok()?.chars().collect())
}
