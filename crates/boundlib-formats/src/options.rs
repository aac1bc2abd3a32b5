//! Options of import and export. Field names are the Python keywords and, with dashes, the command's flags.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use crate::Format;

/// How to read a file. Whatever is left unset is detected.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImportOptions {
    /// The file's format, where neither its contents nor its name tell.
    pub format: Option<Format>,
    /// The text's encoding, such as `utf-8` or `windows-1252`. It overrides a SAS header.
    pub encoding: Option<String>,

    /// Text files: types by column name, such as `int32`, `decimal(12,2)` or `date:%d/%m/%Y`.
    pub types: BTreeMap<String, String>,
    /// CSV: the character between fields.
    pub delimiter: Option<char>,
    /// CSV: the decimal mark, `.` or `,`.
    pub decimal: Option<char>,
    /// CSV: whether the first row names the columns.
    pub header: Option<bool>,
    /// CSV: the number of lines above the header.
    pub skip_lines: Option<u64>,
    /// CSV: the cells that mean "missing", in place of the usual ones.
    pub null_values: Option<Vec<String>>,
    /// CSV: whether `01/02/2024` is the first of February.
    pub day_first: Option<bool>,
    /// CSV: whether `"` quotes a field. The default is that it does.
    pub quotes: Option<bool>,
    /// CSV: keep the spaces around fields that have no quotes.
    pub keep_spaces: bool,
    /// CSV: take the fields that a short row lacks as missing, instead of refusing the file.
    pub pad_rows: bool,
    /// Text files: columns named in this schema get its types, as when appending to a table.
    #[serde(skip)]
    pub like: Option<arrow_schema::SchemaRef>,

    /// Mainframe: the COBOL copybook that lays out the records.
    pub copybook: Option<PathBuf>,
    /// Mainframe: how records are framed.
    pub recfm: Option<RecordFormat>,
    /// Mainframe: the length of a fixed record, where it exceeds the copybook's.
    pub lrecl: Option<usize>,
    /// Mainframe: the code page, such as `037`, or `ascii`.
    #[serde(deserialize_with = "text_or_number")]
    pub codepage: Option<String>,
}

/// How to write a file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExportOptions {
    /// The file's format, where its name does not tell.
    pub format: Option<Format>,
    /// Replace the file if it exists.
    pub replace: bool,
    /// The table's name, for formats that store one. The default is the file's name.
    pub name: Option<String>,
    /// Parquet and Arrow: the codec, or `none`.
    pub compression: Option<String>,
    /// The text's encoding. The default is UTF-8.
    pub encoding: Option<String>,

    /// CSV: the character between fields.
    pub delimiter: Option<char>,
    /// CSV: the decimal mark, `.` or `,`.
    pub decimal: Option<char>,
    /// CSV: whether the first row names the columns. The default is that it does.
    pub header: Option<bool>,
    /// CSV: keep cells such as `=1+1` as text in a spreadsheet, and mark the file as UTF-8 for it.
    pub spreadsheet: bool,

    /// Mainframe: the COBOL copybook that lays out the records.
    pub copybook: Option<PathBuf>,
    /// Mainframe: how records are framed.
    pub recfm: Option<RecordFormat>,
    /// Mainframe: the length of a fixed record, where it exceeds the copybook's.
    pub lrecl: Option<usize>,
    /// Mainframe: the code page, such as `037`, or `ascii`.
    #[serde(deserialize_with = "text_or_number")]
    pub codepage: Option<String>,
}

/// How a mainframe file frames its records (RECFM).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum RecordFormat {
    /// Fixed length.
    F,
    /// Fixed length, blocked.
    Fb,
    /// Variable length.
    V,
    /// Variable length, blocked.
    Vb,
    /// Variable length, blocked and spanned.
    Vbs,
}

impl FromStr for RecordFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_uppercase().as_str() {
            "F" => Ok(Self::F),
            "FB" => Ok(Self::Fb),
            "V" => Ok(Self::V),
            "VB" => Ok(Self::Vb),
            "VBS" => Ok(Self::Vbs),
            _ => Err(format!("unknown record format {text:?}. Give F, FB, V, VB or VBS.")),
        }
    }
}

impl TryFrom<String> for RecordFormat {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// People write a code page as `"037"` or as `1140`.
fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a code page, such as \"037\" or 1140")]
    enum Given {
        Text(String),
        Number(u32),
    }
    Ok(Option::deserialize(deserializer)?.map(|given| match given {
        Given::Text(text) => text,
        Given::Number(number) => format!("{number:03}"),
    }))
}
