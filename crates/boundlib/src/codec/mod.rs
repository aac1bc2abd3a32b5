//! Pages: whole rows of one column group, plain in Arrow's own encodings, or else `packed`.
//!
//! A plain page is a byte that gives the order of its fixed-width values; those values, whose positions
//! follow from the schema and the row count; a directory of the other columns' ends; those columns; and,
//! only if there are any, the fixed-width columns' nulls. The row count is in the tree. docs/format.md has
//! the bytes.

mod bits;
mod compress;
mod decode;
mod encode;
mod numbers;
mod output;

mod packed;
mod patch;
mod physical;
pub(crate) mod schema;
mod source;
mod streams;
mod unchecked;
mod view;

pub(crate) use compress::{compress, decompress};
pub(crate) use decode::{Decoder, Part, decode_page};
pub(crate) use encode::Encoder;
pub use encode::Entry;

pub use packed::Form;
pub(crate) use packed::{
    Codebook, Grower, PACKED_VALUES_MAX, PackedEncoder, Repacker, is_packed, unpacked_bytes,
};
pub(crate) use patch::{Overwrite, Patcher, apply_overwrites};
pub(crate) use physical::PageSchema;
pub(crate) use view::{Cell, PageView};

/// Bounds what a page of values that take no room can make a reader allocate.
pub(crate) const PAGE_ROWS_MAX: usize = 1 << 22;
