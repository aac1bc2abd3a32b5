//! A file as a sequence of tables.

use std::path::Path;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use crate::input::Input;
use crate::text::dataset_json;
use crate::{Error, Format, ImportOptions, Report, Result};

/// What each format's reader provides. Its errors leave out the file's name, which [`Source`] adds.
pub(crate) trait Tables: Send {
    /// The file's next table. The one before has been dropped, though perhaps not read to its end.
    fn next_table(&mut self) -> Result<Option<Table>>;

    /// Whether the last table failed only because its types were guessed too narrow. If so,
    /// `next_table` gives it again with the right ones.
    fn will_retry(&self) -> bool {
        false
    }
}

/// A file of one table.
impl Tables for Option<Table> {
    fn next_table(&mut self) -> Result<Option<Table>> {
        Ok(self.take())
    }
}

/// A file whose tables have all been read already.
impl Tables for std::collections::VecDeque<Table> {
    fn next_table(&mut self) -> Result<Option<Table>> {
        Ok(self.pop_front())
    }
}

/// One table of a file, as a stream. Its errors are [`ArrowError::ExternalError`] around an [`Error`].
pub struct Table {
    name: Option<String>,
    schema: SchemaRef,
    batches: Option<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>>,
    report: Report,
}

impl Table {
    pub(crate) fn new(
        schema: SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Self {
        Self { name: None, schema, batches: Some(Box::new(batches)), report: Report::default() }
    }

    /// A table whose batches come from calling `next`, until it gives `None`.
    pub(crate) fn from_fn(
        schema: SchemaRef,
        mut next: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static,
    ) -> Self {
        Self::new(schema, std::iter::from_fn(move || next().transpose()))
    }

    pub(crate) fn named(self, name: Option<String>) -> Self {
        Self { name, ..self }
    }

    pub(crate) fn inspect_errors(mut self, look: impl Fn(&Error) + Send + 'static) -> Self {
        let batches = self.batches.take().into_iter().flatten();
        Self { batches: Some(Box::new(batches.map(move |batch| batch.inspect_err(&look)))), ..self }
    }

    /// The table's own name, in a file that holds several. Otherwise it goes by the file's.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl Iterator for Table {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.report.unless_stopped(self.batches.as_mut()?.next().transpose()).transpose();
        if !matches!(next, Some(Ok(_))) {
            self.batches = None;
        }
        Some(next?.map_err(|error| error.in_file(self.report.file_name()).into()))
    }
}

impl RecordBatchReader for Table {
    fn schema(&self) -> SchemaRef {
        SchemaRef::clone(&self.schema)
    }
}

/// An open file to import.
pub struct Source {
    format: Format,
    report: Report,
    tables: Box<dyn Tables>,
}

impl Source {
    /// Opens a file, or standard input for `-`. Gzip and Zstandard files are unpacked.
    ///
    /// The format is the one in `options`, or else follows from a copybook, the file's signature, its
    /// extension or its first character, in that order.
    pub fn open(path: impl AsRef<Path>, options: &ImportOptions) -> Result<Self> {
        let path = path.as_ref();
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let report = Report::of_import(name.clone(), options);
        let open = || {
            let input = Input::open(path, report.clone())?;
            let format = choose_format(path, &input, options)?;
            Ok((format, open_tables(format, input, options)?))
        };
        let (format, tables) = report.unless_stopped(open()).map_err(|error| error.in_file(&name))?;
        Ok(Self { format, report, tables })
    }

    /// The format in which the file is being read.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The progress and notes of this import.
    pub fn report(&self) -> Report {
        self.report.clone()
    }

    /// Hands each table to `consume`, and returns what it made of them.
    ///
    /// The types of a text file are guessed from its first rows. If a later row proves a guess wrong, the
    /// stream fails and `consume` gets the table again with the right types. So `consume` must pass on a
    /// stream's error, and keep nothing of a stream that failed.
    pub fn read<T, E: From<Error>>(
        mut self,
        mut consume: impl FnMut(Table) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let mut results = Vec::new();
        while let Some(mut table) = self
            .report
            .unless_stopped(self.tables.next_table())
            .map_err(|error| error.in_file(self.report.file_name()))?
        {
            table.report = self.report.clone();
            let earlier_rejects = self.report.reject_count();
            match consume(table) {
                Ok(result) => results.push(result),
                Err(_) if !self.report.is_stopped() && self.tables.will_retry() => {
                    self.report.forget_rejects_after(earlier_rejects)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(results)
    }
}

fn choose_format(path: &Path, input: &Input, options: &ImportOptions) -> Result<Format> {
    if let Some(format) = options.stated_format() {
        return Ok(format);
    }
    let head = input.head(4096)?;
    let first = head.iter().find(|byte| byte.is_ascii_graphic());
    let by_first_character = if first == Some(&b'{') { Format::JsonLines } else { Format::Csv };
    Ok(match Format::from_signature(&head).or(Format::from_path(path)).unwrap_or(by_first_character) {
        Format::JsonLines if first == Some(&b'{') && dataset_json::is_announced_by(&head) => {
            Format::DatasetJson
        }
        // Programs often save text for Excel under its name.
        Format::Excel
            if !head.starts_with(b"PK") && !head.starts_with(b"\xd0\xcf") && first != Some(&b'<') =>
        {
            Format::Csv
        }
        format => format,
    })
}

fn open_tables(format: Format, input: Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    let is_mainframe = format == Format::Mainframe;
    if !options.types.is_empty() && !format.is_text() && !is_mainframe && format != Format::Excel {
        return Err(Error::Invalid(format!(
            "--type is for text, Excel and mainframe files: a {format} file has its own types."
        )));
    }
    if options.reject.is_some()
        && !matches!(format, Format::Csv | Format::Tsv | Format::JsonLines)
        && !is_mainframe
    {
        return Err(Error::Invalid(format!(
            "--reject is for CSV, JSON Lines and mainframe files, and this is {format}."
        )));
    }
    if options.reject.is_none() && options.reject_limit.is_some() {
        return Err(Error::Invalid("--reject-limit needs --reject FILE.".into()));
    }
    match format {
        Format::Csv | Format::Tsv => crate::text::csv::open(format, input, options),
        Format::JsonLines => crate::text::json::open(input, options),

        Format::Parquet => crate::columnar::parquet::open(input),
        Format::Arrow | Format::ArrowStream => crate::columnar::ipc::open(input),

        Format::Sas7bdat | Format::Xpt => crate::sas::open(format, &input, options),
        Format::Excel => crate::excel::open(&input, options),
        Format::DatasetJson => dataset_json::open(input, options),
        Format::Stata => crate::stata::open(&input, options),
        Format::Mainframe => crate::mainframe::open(&input, options),
        Format::Hdf5 => crate::hdf5::open(&input, options),
    }
}
