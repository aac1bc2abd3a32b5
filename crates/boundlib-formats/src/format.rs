//! The formats, and how a file's name or first bytes choose among them.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A kind of outside file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Format {
    /// Separated values. On import the separator is detected.
    Csv,
    /// Values separated by tabs.
    Tsv,
    /// One JSON object a line.
    JsonLines,
    /// Apache Parquet.
    Parquet,
    /// The Arrow IPC file format, also called Feather.
    Arrow,
    /// The Arrow IPC stream format.
    ArrowStream,
    /// An Excel workbook.
    Excel,
    /// CDISC Dataset-JSON, as one object or as lines.
    DatasetJson,
    /// A Stata data set.
    Stata,
    /// A SAS data set.
    Sas7bdat,
    /// A SAS transport file.
    Xpt,
    /// Records laid out by a COBOL copybook.
    Mainframe,
    /// The HDF5 file of a pandas `HDFStore`.
    Hdf5,
}

/// Each format's name comes first, then the other extensions that mean it.
const NAMES: [(Format, &[&str]); 13] = [
    (Format::Csv, &["csv", "txt", "psv"]),
    (Format::Tsv, &["tsv", "tab"]),
    (Format::JsonLines, &["jsonl", "ndjson", "json"]),
    (Format::Parquet, &["parquet", "parq", "pq"]),
    (Format::Arrow, &["arrow", "feather", "ipc"]),
    (Format::ArrowStream, &["arrows"]),
    (Format::Excel, &["xlsx", "xlsm", "xls", "excel"]),
    (Format::DatasetJson, &["dataset-json", "dsjc"]),
    (Format::Stata, &["dta", "stata"]),
    (Format::Sas7bdat, &["sas7bdat"]),
    (Format::Xpt, &["xpt", "xport", "xpt8", "v8xpt"]),
    (Format::Mainframe, &["mainframe"]),
    (Format::Hdf5, &["hdf5", "h5", "hdf"]),
];

impl Format {
    /// The format that a file's extension names, looking past `.gz` and `.zst`.
    pub fn from_path(path: &Path) -> Option<Self> {
        Path::new(unpacked_name(path)?).extension()?.to_str()?.parse().ok()
    }

    /// The format whose signature begins `head`. Text has none.
    pub(crate) fn from_signature(head: &[u8]) -> Option<Self> {
        const SAS7BDAT: &[u8] = b"\xc2\xea\x81\x60\xb3\x14\x11\xcf\xbd\x92\x08\x00";
        match head {
            [b'P', b'A', b'R', b'1', next, ..] if next.is_ascii_control() && !next.is_ascii_whitespace() => {
                Some(Self::Parquet)
            }
            _ if head.starts_with(b"ARROW1\0\0") => Some(Self::Arrow),
            _ if head.starts_with(&[0xff; 4]) => Some(Self::ArrowStream),
            // Before release 0.15 a stream began with its schema's length, padded so that the two end on a multiple
            // of 8 bytes, and then a small offset into the schema.
            [length, _, _, 0, 8..=32, 0, 0, 0, ..] if length % 8 == 4 => Some(Self::ArrowStream),
            _ if head.starts_with(b"<stata_dta>") => Some(Self::Stata),
            [113..=115, 1 | 2, 1, 0, ..] => Some(Self::Stata),
            _ if head.starts_with(b"HEADER RECORD*******LIB") => Some(Self::Xpt),
            _ if head.starts_with(b"\x89HDF\r\n\x1a\n") => Some(Self::Hdf5),
            _ if head.get(12..24) == Some(SAS7BDAT) => Some(Self::Sas7bdat),
            _ => None,
        }
    }

    /// The name by which options choose this format.
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(format, _)| *format == self).map_or("", |(_, names)| names[0])
    }

    pub(crate) fn is_columnar(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow | Self::ArrowStream)
    }

    /// How the name of such a file ends.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Mainframe => "dat",
            Self::DatasetJson => "json",
            other => other.name(),
        }
    }

    /// Whether files of this format are text.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::JsonLines)
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(text)));
        found.map(|(format, _)| *format).ok_or_else(|| {
            format!(
                "unknown format {text:?}. The formats are {}.",
                NAMES.map(|(_, names)| names[0]).join(", ")
            )
        })
    }
}

impl TryFrom<String> for Format {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Format> for String {
    fn from(format: Format) -> Self {
        format.name().into()
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Compression around a whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Gzip,
    Zstd,
    /// Only in a `.dsjc` file, since text may start as it does.
    Zlib,
}

impl Packing {
    pub(crate) fn from_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Compressed Dataset-JSON has one extension for its format and its packing.
    pub(crate) fn of_dsjc(path: &Path) -> Option<Self> {
        path.extension()?.eq_ignore_ascii_case("dsjc").then_some(Self::Zlib)
    }

    pub(crate) fn from_signature(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, 0x08, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

fn unpacked_name(path: &Path) -> Option<&std::ffi::OsStr> {
    if Packing::from_path(path).is_some() { path.file_stem() } else { path.file_name() }
}

/// The name that a file gives its table: `data/sales.csv.gz` gives `sales`. Standard input has none.
///
/// The dots in a mainframe data set's name join its qualifiers, so `PROD.POLICY.DAILY` keeps them all.
pub fn table_name(path: &Path, format: Option<Format>) -> Option<String> {
    const RECORD_EXTENSIONS: [&str; 13] =
        ["dat", "data", "bin", "raw", "ebc", "ebcdic", "asc", "seq", "ps", "fb", "vb", "vbs", "out"];
    let name = Path::new(unpacked_name(path)?);
    let is_extension = |last: &str| {
        last.parse::<Format>().is_ok() || RECORD_EXTENSIONS.contains(&&*last.to_ascii_lowercase())
    };
    let is_whole = format == Some(Format::Mainframe)
        && !name.extension().and_then(|last| last.to_str()).is_some_and(is_extension);
    let name = if is_whole { name.as_os_str() } else { name.file_stem()? };
    (path != Path::new("-")).then(|| name.to_string_lossy().into_owned())
}
