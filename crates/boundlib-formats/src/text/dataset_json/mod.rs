//! CDISC Dataset-JSON 1.1: one object that describes the columns, and an array for each row, inside the object or on
//! the lines after it.

mod read;
mod scanner;
mod write;

pub(crate) use read::open;
use serde::{Deserialize, Serialize};
pub(crate) use write::{Form, write};

/// In a table's metadata, a JSON object of the file's attributes that Boundlib has no use for, such as `studyOID`.
const ATTRIBUTES_KEY: &str = "cdisc";
/// In a column's metadata, its attributes of these names.
const OID_KEY: &str = "cdisc_oid";
const TYPE_KEY: &str = "cdisc_type";
const KEY_SEQUENCE_KEY: &str = "cdisc_key_sequence";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Column {
    #[serde(rename = "itemOID", default)]
    item_oid: String,
    name: String,
    #[serde(default)]
    label: String,
    data_type: String,
    /// Set where the receiver is to make numbers of the text.
    #[serde(skip_serializing_if = "Option::is_none")]
    target_data_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    display_format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_sequence: Option<u64>,
}

/// Whether a file that starts so is one. Version 1.0, which nests its rows under other names, is not.
pub(crate) fn is_announced_by(head: &[u8]) -> bool {
    let has = |key: &str| memchr::memmem::find(head, format!("\"{key}\"").as_bytes()).is_some();
    (has("datasetJSONVersion") || (has("columns") && has("itemOID")))
        && !has("clinicalData")
        && !has("referenceData")
}
