//! The flags of `import` and `export` that describe the outside file.

use std::path::PathBuf;

use boundlib_formats::{
    BadValues, ByteOrder, DescriptorLengths, ExportOptions, FloatFormat, Format, ImportOptions, RecordFormat,
    RecordOptions,
};

const TEXT: &str = "CSV and JSON Lines";
const SAS: &str = "SAS and Stata";
const HDF5: &str = "HDF5";
const MAINFRAME: &str = "Mainframe";

#[derive(clap::Args)]
pub(crate) struct ImportFlags {
    /// csv, tsv, jsonl, parquet, arrow, xlsx, hdf5, sas7bdat, xpt, dta or dataset-json [default: by contents and name]
    #[arg(long)]
    format: Option<Format>,
    /// The text's encoding, such as windows-1251; it overrides a SAS header [default: detected]
    #[arg(long)]
    encoding: Option<String>,

    /// A column's type: string, category, bool, int32, float64, decimal(12,2), date:%d/%m/%y, timestamp...
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = column_type)]
    types: Vec<(String, String)>,
    /// Set the bad records of a CSV, JSON Lines or mainframe file aside in this CSV file, with their place and cause
    #[arg(long, value_name = "FILE")]
    reject: Option<PathBuf>,
    /// Fail if a file has more bad records than this [default: 1000]
    #[arg(long, value_name = "N", requires = "reject")]
    reject_limit: Option<usize>,

    /// The character between fields, or tab [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = character, help_heading = TEXT)]
    delimiter: Option<char>,
    /// The decimal mark, . or , [default: detected]
    #[arg(long, value_name = "CHAR", help_heading = TEXT)]
    decimal: Option<char>,
    /// The first row names the columns, even if it looks like data
    #[arg(long, help_heading = TEXT)]
    header: bool,
    /// The first row is data
    #[arg(long, conflicts_with = "header", help_heading = TEXT)]
    no_header: bool,
    /// The number of lines above the header [default: detected]
    #[arg(long, value_name = "N", help_heading = TEXT)]
    skip_lines: Option<u64>,
    /// A cell that means "missing" in any column, in place of NA, NULL and the like; repeat for several
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true, help_heading = TEXT)]
    null_values: Option<Vec<String>>,
    /// 01/02/2024 is the first of February
    #[arg(long, help_heading = TEXT)]
    day_first: bool,
    /// 01/02/2024 is the second of January
    #[arg(long, conflicts_with = "day_first", help_heading = TEXT)]
    month_first: bool,
    /// Read quotes as any other characters
    #[arg(long, help_heading = TEXT)]
    no_quotes: bool,
    /// The character that quotes a field, " or ' [default: detected]
    #[arg(long, value_name = "CHAR", conflicts_with = "no_quotes", help_heading = TEXT)]
    quote: Option<char>,
    /// Whether a backslash makes text of the quote or separator after it [default: detected]
    #[arg(long, value_name = "true|false", hide_possible_values = true, help_heading = TEXT)]
    backslashes: Option<bool>,
    /// Skip the lines that start with #
    #[arg(long, help_heading = TEXT)]
    comments: bool,
    /// Read the lines that start with # as any others
    #[arg(long, conflicts_with = "comments", help_heading = TEXT)]
    no_comments: bool,
    /// Whether columns are lined up with spaces [default: detected]
    #[arg(long, value_name = "true|false", hide_possible_values = true, help_heading = TEXT)]
    aligned: Option<bool>,
    /// Keep the spaces around fields that have no quotes
    #[arg(long, help_heading = TEXT)]
    keep_spaces: bool,
    /// Take the fields that a short row lacks as missing, and pass over spare separators at its end
    #[arg(long, help_heading = TEXT)]
    pad_rows: bool,

    /// Only this member of a transport file, this sheet of a workbook, or this key of an HDF5 file
    #[arg(long, visible_alias = "sheet")]
    member: Option<String>,
    /// Keep dates and times as SAS's own numbers
    #[arg(long, help_heading = SAS)]
    raw_dates: bool,
    /// Whether to keep the letters of .A to .Z and ._ in a text column beside each column that has any [default: true]
    #[arg(long, value_name = "true|false", hide_possible_values = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", help_heading = SAS)]
    special_missing: Option<bool>,
    /// The .sas7bcat file whose formats give the columns their value labels
    #[arg(long, value_name = "FILE", help_heading = SAS)]
    catalog: Option<PathBuf>,

    /// Let the file's pickles run their code, which can do anything that you can
    #[arg(long, help_heading = HDF5)]
    trust: bool,
    /// The Python that has boundlib[hdf5] [default: the one that runs this command, or python3]
    #[arg(long, value_name = "PROGRAM", env = "BOUNDLIB_PYTHON", hide_env_values = true, help_heading = HDF5)]
    python: Option<PathBuf>,

    #[command(flatten)]
    records: RecordFlags,
    /// Bytes to pass over at the start of the file
    #[arg(long, value_name = "N", help_heading = MAINFRAME)]
    header_bytes: Option<u64>,
    /// Bytes to pass over at its end
    #[arg(long, value_name = "N", help_heading = MAINFRAME)]
    trailer_bytes: Option<u64>,
    /// Records to pass over at the start of the file
    #[arg(long, value_name = "N", help_heading = MAINFRAME)]
    header_records: Option<u64>,
    /// Records to pass over at its end
    #[arg(long, value_name = "N", help_heading = MAINFRAME)]
    trailer_records: Option<u64>,
    /// The text with which the last record must start
    #[arg(long, value_name = "TEXT", help_heading = MAINFRAME)]
    trailer_prefix: Option<String>,
    /// The field of the last record that counts the records of data, as in N or 'N - 2'
    #[arg(long, value_name = "FIELD", help_heading = MAINFRAME)]
    trailer_count: Option<String>,
    /// A field of the last record, and the column that it adds up; repeat for several
    #[arg(long, value_name = "FIELD=COLUMN", help_heading = MAINFRAME)]
    trailer_total: Vec<String>,
    /// The copybook of the last record [default: --copybook]
    #[arg(long, value_name = "FILE", help_heading = MAINFRAME)]
    trailer_copybook: Option<PathBuf>,
    /// Make a table of each segment, named after its group
    #[arg(long, help_heading = MAINFRAME)]
    split_segments: bool,
    /// Make numbered columns of each OCCURS, instead of a list
    #[arg(long, help_heading = MAINFRAME)]
    flatten_occurs: bool,
    /// What a bad digit or sign gives: error, or null with a count [default: error]
    #[arg(long, value_name = "ACTION", help_heading = MAINFRAME)]
    bad_values: Option<BadValues>,
    /// Make columns of all FILLER, not only of that which holds data
    #[arg(long, help_heading = MAINFRAME)]
    keep_filler: bool,
    /// Make no columns of FILLER, whatever it holds
    #[arg(long, conflicts_with = "keep_filler", help_heading = MAINFRAME)]
    drop_filler: bool,
    /// Keep the blanks and low values that pad text
    #[arg(long, help_heading = MAINFRAME)]
    keep_padding: bool,
}

#[derive(clap::Args)]
pub(crate) struct ExportFlags {
    /// csv, tsv, jsonl, parquet, arrow, arrows, xlsx, xpt or dataset-json [default: by the file's name]
    #[arg(long)]
    format: Option<Format>,
    /// Parquet: zstd (the default), snappy, lz4, gzip, brotli or none. Arrow: none (the default), lz4 or zstd
    #[arg(long)]
    compression: Option<String>,
    /// Write the labels of values that have them, instead of the codes
    #[arg(long)]
    labels: bool,
    /// The text's encoding [default: utf-8]
    #[arg(long)]
    encoding: Option<String>,

    /// The character between fields, or tab
    #[arg(long, value_name = "CHAR", value_parser = character, help_heading = TEXT)]
    delimiter: Option<char>,
    /// The decimal mark, . or ,
    #[arg(long, value_name = "CHAR", help_heading = TEXT)]
    decimal: Option<char>,
    /// Leave out the row of column names
    #[arg(long, help_heading = TEXT)]
    no_header: bool,
    /// Keep cells such as =1+1 as text in a spreadsheet, and mark the file as UTF-8 for it
    #[arg(long, help_heading = TEXT)]
    spreadsheet: bool,

    /// The name of the data set in a transport or Dataset-JSON file, or of the sheet [default: the member's]
    #[arg(long)]
    name: Option<String>,
    /// Write Dataset-JSON with a row on each line [default: if the file is named .ndjson]
    #[arg(long, help_heading = SAS)]
    ndjson: bool,
    /// The version of the transport format, 5 or 8 [default: 5]
    #[arg(long, value_name = "N", help_heading = SAS)]
    xpt_version: Option<u8>,

    #[command(flatten)]
    records: RecordFlags,
    /// The most bytes in a block of variable records; it implies block descriptor words
    #[arg(long, value_name = "N", help_heading = MAINFRAME)]
    blksize: Option<usize>,
}

#[derive(clap::Args)]
struct RecordFlags {
    /// The COBOL copybook that lays out the records
    #[arg(long, value_name = "FILE", help_heading = MAINFRAME)]
    copybook: Option<PathBuf>,
    /// How records are framed: F, FB, V, VB, VBS, lines or stream
    #[arg(long, help_heading = MAINFRAME)]
    recfm: Option<RecordFormat>,
    /// The length of a fixed record, where it exceeds the copybook's
    #[arg(long, value_name = "N", help_heading = MAINFRAME)]
    lrecl: Option<usize>,
    /// IBM's number, such as 037, 273, 500, 870, 930, 1047, 1140 or 850, or ascii [default: 037]
    #[arg(long, help_heading = MAINFRAME)]
    codepage: Option<String>,
    /// The field whose value tells which REDEFINES applies to a record
    #[arg(long, value_name = "FIELD", help_heading = MAINFRAME)]
    segment_field: Option<String>,
    /// The group that a value of that field picks; * is any other value; repeat for several
    #[arg(long, value_name = "VALUE=GROUP", help_heading = MAINFRAME)]
    segment: Vec<String>,
    /// How COMP-1 and COMP-2 are stored: ibm or ieee [default: ibm, or ieee with --byte-order little]
    #[arg(long, value_name = "KIND", help_heading = MAINFRAME)]
    floats: Option<FloatFormat>,
    /// Every OCCURS DEPENDING ON takes its full size, whatever its count
    #[arg(long, help_heading = MAINFRAME)]
    fixed_occurs: bool,
    /// The byte order of COMP-5 and IEEE floats: big, or little as PC compilers write them [default: big]
    #[arg(long, value_name = "ORDER", help_heading = MAINFRAME)]
    byte_order: Option<ByteOrder>,
    /// Whether a variable file has block descriptor words [default: detected, and on export as imported]
    #[arg(long, value_name = "true|false", hide_possible_values = true, help_heading = MAINFRAME)]
    block_descriptors: Option<bool>,
    /// inclusive if the lengths in descriptor words count the words, else exclusive [default: detected, and on export as imported]
    #[arg(long, value_name = "KIND", help_heading = MAINFRAME)]
    descriptor_lengths: Option<DescriptorLengths>,
    /// The byte order of descriptor words: big or little [default: detected, and on export as imported]
    #[arg(long, value_name = "ORDER", help_heading = MAINFRAME)]
    descriptor_order: Option<ByteOrder>,
    /// The field that holds each record's length, as in LEN or 'LEN + 2'
    #[arg(long, value_name = "FIELD", help_heading = MAINFRAME)]
    length_field: Option<String>,
}

fn column_type(text: &str) -> Result<(String, String), &'static str> {
    // A name may hold `=`, and so may a type, as in `timestamp[us, tz=UTC]`.
    let at = text
        .match_indices('=')
        .map(|(at, _)| at)
        .rfind(|&at| !(text[..at].ends_with("tz") && text.ends_with(']') && !text[at..].contains('[')));
    at.map(|at| (text[..at].into(), text[at + 1..].into()))
        .ok_or("give a column and its type, as in zip=string")
}

fn character(text: &str) -> Result<char, &'static str> {
    if matches!(text, "tab" | "\\t") {
        Ok('\t')
    } else {
        text.parse().map_err(|_| "give one character, or tab")
    }
}

/// What a pair of opposite flags says, if either was given.
fn either(yes: bool, no: bool) -> Option<bool> {
    (yes || no).then_some(yes)
}

impl ImportFlags {
    pub(crate) fn options(&self) -> ImportOptions {
        let mut options = ImportOptions::default();
        options.format = self.format;
        options.encoding = self.encoding.clone();
        options.reject = self.reject.clone();
        options.reject_limit = self.reject_limit;
        options.types = self.types.iter().cloned().collect();
        options.delimiter = self.delimiter;
        options.decimal = self.decimal;
        options.header = either(self.header, self.no_header);
        options.skip_lines = self.skip_lines;
        options.null_values = self.null_values.clone();
        options.day_first = either(self.day_first, self.month_first);
        options.quotes = self.no_quotes.then_some(false);
        options.quote = self.quote;
        options.backslashes = self.backslashes;
        options.comments = either(self.comments, self.no_comments);
        options.aligned = self.aligned;
        options.keep_spaces = self.keep_spaces;
        options.pad_rows = self.pad_rows;
        options.records = self.records.options();
        options.trailer_prefix = self.trailer_prefix.clone();
        options.trailer_count = self.trailer_count.clone();
        options.trailer_total = self.trailer_total.clone();
        options.trailer_copybook = self.trailer_copybook.clone();
        options.split_segments = self.split_segments;
        options.flatten_occurs = self.flatten_occurs;
        options.drop_filler = self.drop_filler;
        options.header_bytes = self.header_bytes.unwrap_or(0);
        options.trailer_bytes = self.trailer_bytes.unwrap_or(0);
        options.header_records = self.header_records.unwrap_or(0);
        options.trailer_records = self.trailer_records.unwrap_or(0);
        options.bad_values = self.bad_values;
        options.keep_filler = self.keep_filler;
        options.keep_padding = self.keep_padding;
        options.member = self.member.clone();
        options.catalog = self.catalog.clone();
        options.raw_dates = self.raw_dates;
        options.special_missing = self.special_missing;
        options.trust = self.trust;
        options.python.clone_from(&self.python);
        options
    }
}

impl ExportFlags {
    pub(crate) fn options(&self) -> ExportOptions {
        let mut options = ExportOptions::default();
        options.format = self.format;
        options.name = self.name.clone();
        options.compression = self.compression.clone();
        options.encoding = self.encoding.clone();
        options.delimiter = self.delimiter;
        options.decimal = self.decimal;
        options.header = Some(!self.no_header);
        options.ndjson = self.ndjson;
        options.labels = self.labels;
        options.spreadsheet = self.spreadsheet;
        options.records = self.records.options();
        options.blksize = self.blksize;
        options.xpt_version = self.xpt_version;
        options
    }
}

impl RecordFlags {
    fn options(&self) -> RecordOptions {
        let mut options = RecordOptions::default();
        options.copybook = self.copybook.clone();
        options.recfm = self.recfm;
        options.lrecl = self.lrecl;
        options.codepage = self.codepage.clone();
        options.segment_field = self.segment_field.clone();
        options.segment = self.segment.clone();
        options.floats = self.floats;
        options.fixed_occurs = self.fixed_occurs;
        options.byte_order = self.byte_order;
        options.block_descriptors = self.block_descriptors;
        options.descriptor_lengths = self.descriptor_lengths;
        options.descriptor_order = self.descriptor_order;
        options.length_field = self.length_field.clone();
        options
    }
}
