//! The options of mainframe records.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

/// How records are laid out, for import and export alike.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RecordOptions {
    /// The COBOL copybook that lays out the records.
    pub copybook: Option<PathBuf>,
    /// How records are framed.
    pub recfm: Option<RecordFormat>,
    /// The length of a fixed record, where it exceeds the copybook's.
    pub lrecl: Option<usize>,
    /// The code page, such as `037`, or `ascii`.
    #[serde(deserialize_with = "text_or_number")]
    pub codepage: Option<String>,
    /// The field whose value tells which REDEFINES applies to a record.
    pub segment_field: Option<String>,
    /// Rules of the form `VALUE=GROUP`. `*` is any other value, and no group leaves the record out.
    #[serde(deserialize_with = "rules")]
    pub segment: Vec<String>,
    /// How COMP-1 and COMP-2 are stored. The default is IBM hexadecimal, or IEEE in a little-endian file.
    pub floats: Option<FloatFormat>,
    /// Every OCCURS DEPENDING ON takes its full size, whatever its count.
    pub fixed_occurs: bool,
    /// The byte order of COMP-5 and IEEE floats. The default is big-endian, which COMP and BINARY always are.
    pub byte_order: Option<ByteOrder>,
    /// Whether a variable file has block descriptor words.
    pub block_descriptors: Option<bool>,
    /// Whether the lengths in descriptor words count the words themselves.
    pub descriptor_lengths: Option<DescriptorLengths>,
    /// The byte order of descriptor words.
    pub descriptor_order: Option<ByteOrder>,
    /// The field that holds each record's length, perhaps with what to add to it, as in `LEN + 2`.
    pub length_field: Option<String>,
}

impl RecordOptions {
    pub(crate) fn record_format(&self) -> Result<RecordFormat, crate::Error> {
        match (self.recfm, &self.length_field) {
            (None | Some(RecordFormat::Stream), Some(_)) => Ok(RecordFormat::Stream),
            (Some(_), Some(_)) => {
                Err(crate::Error::Invalid("--length-field frames the records. Leave out --recfm.".into()))
            }
            (recfm, None) => Ok(recfm.unwrap_or(RecordFormat::Fb)),
        }
    }

    pub(crate) fn describes_descriptors(&self) -> bool {
        self.block_descriptors.is_some()
            || self.descriptor_lengths.is_some()
            || self.descriptor_order.is_some()
    }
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

impl RecordFormat {
    pub(crate) fn has_descriptors(self) -> bool {
        matches!(self, Self::V | Self::Vb | Self::Vbs)
    }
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
        /// IEEE 754.
        Ieee = "ieee",
    }
}

choice! {
    /// The byte order of the machine that wrote a file.
    ByteOrder {
        /// The most significant byte first, as on a mainframe.
        Big = "big",
        /// The least significant byte first, as on a PC.
        Little = "little",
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
pub(super) fn rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a map, or a list of rules such as \"A=B\"")]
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
