//! CSV and JSON Lines.
//!
//! A file is decoded, cut into chunks of whole rows, and the chunks are parsed on all cores. Every cell is
//! evidence of its column's type (`evidence`), which gives a plan (`plan`) for converting it (`convert`).

mod chunks;
mod convert;
pub(crate) mod csv;
pub(crate) mod dataset_json;
mod decode;
mod evidence;
pub(crate) mod json;
mod moment;
mod number;

mod plan;
mod retype;
pub(crate) mod write;

pub(crate) use retype::Retyping;

/// The most columns that a text file may have, counting the keys of nested JSON objects.
const COLUMNS_MAX: usize = 32_768;

/// The start of a cell or line, quoted for a message.
fn excerpt(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(400)]);
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
