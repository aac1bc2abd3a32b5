//! Options of import and export. Field names are the Python keywords and, with dashes, the command's flags.

mod records;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

pub use self::records::{BadValues, ByteOrder, DescriptorLengths, FloatFormat, RecordFormat, RecordOptions};
use crate::{Format, Watch};

/// How to read a file. Whatever is left unset is detected.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The file's format, where neither its contents nor its name tell.
    pub format: Option<Format>,
    /// The text's encoding, such as `utf-8` or `windows-1252`. It overrides a SAS header.
    pub encoding: Option<String>,
    /// Follows the import, and can stop it.
    #[serde(skip)]
    pub watch: Option<Watch>,

    /// CSV, JSON Lines and mainframe: set bad records aside, for the caller to write to this file, instead of failing.
    pub reject: Option<PathBuf>,
    /// The most records of one file that may be set aside. The default is 1,000.
    pub reject_limit: Option<usize>,

    /// Text and mainframe files: types by column name, such as `int32`, `decimal(12,2)` or `date:%d/%m/%Y`.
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
    /// CSV: whether fields can be quoted at all.
    pub quotes: Option<bool>,
    /// CSV: the character that quotes a field, `"` or `'`.
    pub quote: Option<char>,
    /// CSV: whether a backslash makes text of the quote or separator after it.
    pub backslashes: Option<bool>,
    /// CSV: whether lines that start with `#` are comments.
    pub comments: Option<bool>,
    /// CSV: whether columns are lined up with spaces.
    pub aligned: Option<bool>,
    /// CSV: keep the spaces around fields that have no quotes.
    pub keep_spaces: bool,
    /// CSV: take the fields that a short row lacks as missing, and pass over spare separators at its end.
    pub pad_rows: bool,
    /// Text files: columns named in this schema get its types, as when appending to a table.
    #[serde(skip)]
    pub like: Option<arrow_schema::SchemaRef>,

    /// Mainframe: how the records are laid out.
    #[serde(flatten)]
    pub records: RecordOptions,

    /// Mainframe: the bytes to pass over at the start of the file.
    pub header_bytes: u64,
    /// Mainframe: the bytes to pass over at the end of the file.
    pub trailer_bytes: u64,
    /// Mainframe: the records to pass over at the start of the file.
    pub header_records: u64,
    /// Mainframe: the records to pass over at the end of the file.
    pub trailer_records: u64,
    /// Mainframe: the text with which the last record must start.
    pub trailer_prefix: Option<String>,
    /// Mainframe: the field of the last record that counts the records of data.
    pub trailer_count: Option<String>,
    /// Mainframe: rules of the form `FIELD=COLUMN`, for fields of the last record that add up a column.
    #[serde(deserialize_with = "records::rules")]
    pub trailer_total: Vec<String>,
    /// Mainframe: the copybook of the last record, if the main one does not describe it.
    pub trailer_copybook: Option<PathBuf>,
    /// Mainframe: make a table of each segment.
    pub split_segments: bool,
    /// Mainframe: make numbered columns of each OCCURS, instead of a list.
    pub flatten_occurs: bool,
    /// Mainframe: what becomes of a number with a bad digit or sign. The default is an error.
    pub bad_values: Option<BadValues>,
    /// Mainframe: make columns of all FILLER, not only of that which holds data.
    pub keep_filler: bool,
    /// Mainframe: make no columns of FILLER, whatever it holds.
    pub drop_filler: bool,
    /// Mainframe: keep the blanks and low values that pad text.
    pub keep_padding: bool,

    /// Read only this member of a SAS transport file, this sheet of a workbook, or this key of an HDF5 file.
    #[serde(alias = "sheet")]
    pub member: Option<String>,
    /// SAS: the catalog, a `.sas7bcat` file, whose formats give the columns their value labels.
    pub catalog: Option<PathBuf>,
    /// SAS: keep dates and times as SAS's own numbers.
    pub raw_dates: bool,
    /// SAS and Stata: whether the letters of special missing values are kept, in a text column beside each column
    /// that has any. The default is that they are.
    pub special_missing: Option<bool>,

    /// HDF5: let the file's pickles run their code.
    pub trust: bool,
    /// HDF5: the Python that has this package, pandas and PyTables. The default is `python3`.
    pub python: Option<std::path::PathBuf>,
}

impl ImportOptions {
    /// The format, where the options name it or imply it.
    pub fn stated_format(&self) -> Option<Format> {
        let RecordOptions { copybook, recfm, codepage, .. } = &self.records;
        self.format
            .or((copybook.is_some() || recfm.is_some() || codepage.is_some()).then_some(Format::Mainframe))
    }
}

/// How to write a file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The file's format, where its name does not tell.
    pub format: Option<Format>,
    /// Replace the file if it exists.
    pub replace: bool,
    /// The table's name, for formats that store one. The default is the file's name.
    pub name: Option<String>,
    /// Dataset-JSON: write a row on each line, as for a file named `.ndjson`.
    pub ndjson: bool,
    /// Write the labels of values that have them, instead of the codes.
    pub labels: bool,
    /// What messages call the file, if it is only a draft of that one.
    #[serde(skip)]
    pub shown_as: Option<PathBuf>,
    /// How many rows will come, if that is known, so that too many can be refused at once.
    pub rows: Option<u64>,
    /// Follows the export, and can stop it.
    #[serde(skip)]
    pub watch: Option<Watch>,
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

    /// Mainframe: how the records are laid out.
    #[serde(flatten)]
    pub records: RecordOptions,

    /// Mainframe: the most bytes in a block of variable records. It implies block descriptor words.
    pub blksize: Option<usize>,

    /// SAS: the version of the transport format, 5 (the default) or 8.
    pub xpt_version: Option<u8>,
}

impl ExportOptions {
    /// The format, where the options name it or imply it.
    pub fn stated_format(&self) -> Option<Format> {
        self.format.or(self.records.copybook.as_ref().map(|_| Format::Mainframe))
    }

    pub(crate) fn file_name(&self, path: &std::path::Path) -> String {
        self.shown_as.as_deref().unwrap_or(path).display().to_string()
    }
}
