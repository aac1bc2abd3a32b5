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
    /// CSV, and a copybook's edited pictures: the decimal mark, `.` or `,`.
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
    /// Mainframe: the field whose value tells which REDEFINES applies to a record.
    pub segment_field: Option<String>,
    /// Mainframe: rules of the form `VALUE=GROUP`. `*` is any other value, and no group leaves the record out.
    #[serde(deserialize_with = "segment_rules")]
    pub segment: Vec<String>,
    /// Mainframe: how COMP-1 and COMP-2 are stored. The default is IBM hexadecimal.
    pub floats: Option<FloatFormat>,
    /// Mainframe: every OCCURS DEPENDING ON takes its full size, whatever its count.
    pub fixed_occurs: bool,
    /// Mainframe: whether a variable file has block descriptor words.
    pub block_descriptors: Option<bool>,
    /// Mainframe: whether the lengths in descriptor words count the words themselves.
    pub descriptor_lengths: Option<DescriptorLengths>,
    /// Mainframe: the bytes to pass over at the start of the file.
    pub header_bytes: u64,
    /// Mainframe: the bytes to pass over at the end of the file.
    pub trailer_bytes: u64,
    /// Mainframe: the records to pass over at the start of the file.
    pub header_records: u64,
    /// Mainframe: the records to pass over at the end of the file.
    pub trailer_records: u64,
    /// Mainframe: what becomes of a number with a bad digit or sign. The default is an error.
    pub bad_values: Option<BadValues>,
    /// Mainframe: make columns of FILLER too.
    pub keep_filler: bool,
    /// Mainframe: keep the blanks and low values that pad text.
    pub keep_padding: bool,

    /// SAS: read only this member of a transport file.
    pub member: Option<String>,
    /// SAS: keep dates and times as SAS's own numbers.
    pub raw_dates: bool,
    /// SAS: keep the letters of special missing values, in a text column beside each column that has any.
    pub special_missing: bool,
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
    /// CSV, and a copybook's edited pictures: the decimal mark, `.` or `,`.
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
    /// Mainframe: the field whose value tells which REDEFINES applies to a record.
    pub segment_field: Option<String>,
    /// Mainframe: rules of the form `VALUE=GROUP`. `*` is any other value, and no group leaves the record out.
    #[serde(deserialize_with = "segment_rules")]
    pub segment: Vec<String>,
    /// Mainframe: how COMP-1 and COMP-2 are stored. The default is IBM hexadecimal.
    pub floats: Option<FloatFormat>,
    /// Mainframe: every OCCURS DEPENDING ON takes its full size, whatever its count.
    pub fixed_occurs: bool,

    /// SAS: the version of the transport format, 5 (the default) or 8.
    pub xpt_version: Option<u8>,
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
    /// One record a line, as after a transfer in text mode.
    Lines,
    /// Records of varying length with nothing between them: the copybook's counts tell where each ends.
    Stream,
}

impl FromStr for RecordFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_uppercase().as_str() {
            "F" => Ok(Self::F),
            "FB" => Ok(Self::Fb),
            "V" => Ok(Self::V),
            "VB" => Ok(Self::Vb),
            "VBS" | "VS" => Ok(Self::Vbs),
            "LINES" => Ok(Self::Lines),
            "STREAM" => Ok(Self::Stream),
            _ => Err(format!("unknown record format {text:?}. Give F, FB, V, VB, VBS, lines or stream.")),
        }
    }
}

impl TryFrom<String> for RecordFormat {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Defines a choice between two words, which parses from either in any case.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
        #[serde(try_from = "String")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("unknown choice {text:?}. Give {}.", [$($word),+].join(" or "))),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    };
}

choice! {
    /// How a mainframe file stores floating-point fields.
    FloatFormat {
        /// IBM hexadecimal.
        Ibm = "ibm",
        /// IEEE 754, big-endian.
        Ieee = "ieee",
    }
}

choice! {
    /// What the length in a descriptor word measures.
    DescriptorLengths {
        /// The word and what follows it, as IBM has it.
        Inclusive = "inclusive",
        /// Only what follows the word.
        Exclusive = "exclusive",
    }
}

choice! {
    /// What becomes of bytes that are not a value of their field.
    BadValues {
        /// The import fails.
        Error = "error",
        /// The value is null, and a note counts it.
        Null = "null",
    }
}

/// Takes `"A=GROUP"`, a list of such rules, or a map from values to groups.
fn segment_rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "expected a map from segment values to groups, or a list of \"VALUE=GROUP\""
    )]
    enum Given {
        One(String),
        List(Vec<String>),
        Map(BTreeMap<String, Option<String>>),
    }
    Ok(match Given::deserialize(deserializer)? {
        Given::One(rule) => vec![rule],
        Given::List(rules) => rules,
        Given::Map(map) => {
            map.into_iter().map(|(value, group)| format!("{value}={}", group.unwrap_or_default())).collect()
        }
    })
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
