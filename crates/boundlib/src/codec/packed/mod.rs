//! Packed pages: each column in a form that takes few bits, and from which one value can be read alone.
//!
//! 1. A packed page holds the same arrays as a plain one. An array's first byte gives its form, and the plain
//!    form is one of them, so whatever doesn't shrink in a page is left as it is.
//! 2. Every bit of every valid value comes back. What lies under a null is unspecified.
//! 3. A page needs nothing but its table's codebook, which only grows, so a page never goes stale.
//!
//! | Module | Form |
//! |---|---|
//! | `frame` | integers as bit-packed offsets from a base or a line; the other forms are made of these |
//! | `floats` | floats as whole numbers of some decimal digit |
//! | `dictionary` | codes for values that repeat |
//! | `symbols` | text as codes for strings of up to eight bytes (FSST) |

mod array;
mod codebook;
#[cfg(test)]
mod conformance;
mod dictionary;
mod floats;
mod frame;
mod grower;
mod numbers;
mod page;
mod read;
mod symbols;
mod text;

pub(crate) use codebook::Codebook;
pub(crate) use grower::Grower;
pub(crate) use page::{PackedEncoder, Repacker, is_packed, unpacked_bytes};
pub(crate) use read::{Header, Unpacker, cell};
pub(crate) use symbols::Symbols;

/// The most values in a packed array. They may take no room, so this bounds what a page can claim.
pub(crate) const PACKED_VALUES_MAX: usize = 1 << 20;

/// How an array's values are stored in a page. The number is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Form {
    /// As Arrow has them.
    Plain = 0,
    /// Integers, or the ends of strings or lists, in as few bits as their range needs.
    Bits = 1,
    /// Floats as whole numbers of some decimal digit.
    Scaled = 2,
    /// Codes for the table's distinct values.
    Dictionary = 3,
    /// Text as codes for its common substrings.
    Fsst = 4,
}

impl std::fmt::Display for Form {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["plain", "bits", "scaled", "dictionary", "fsst"][*self as usize])
    }
}

/// The parts of an array's first byte.
const SOME_NULLS: u8 = 1;
const ALL_NULLS: u8 = 2;
const EXCEPTIONS: u8 = 4;
const FORM_SHIFT: u8 = 3;
