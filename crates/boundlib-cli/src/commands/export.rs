use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use boundlib::arrow_array::{RecordBatchIterator, RecordBatchReader};
use boundlib::{Library, MemberKind};
use boundlib_formats::{ExportOptions, Format};
use boundlib_interchange::{export_blob, export_rows};
use serde::Serialize;

use super::format_flags::ExportFlags;
use super::open::LibraryArgs;
use crate::interrupt::Deferred;
use crate::output::{self, Reporting, counted};
use crate::selection::Selection;
use crate::{Error, Result, progress};

/// Write a member to a file, or all of them to a directory
///
/// The extension chooses the format: .csv, .tsv, .jsonl, .parquet, .arrow, .arrows, .xlsx or .xpt, and a
/// further .gz or .zst compresses it. A blob is written as it is. The file appears whole or not at all.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib export sales.blib orders orders.parquet
  boundlib export sales.blib orders top.csv --columns id,total --rows 0:100 --spreadsheet
  boundlib export sales.blib claims CLAIMS.DAT --copybook claims.cpy
  boundlib export sales.blib --all sales/ --format csv
  boundlib export sales.blib orders - --format jsonl | jq .total")]
pub(crate) struct Export {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table or blob
    #[arg(required_unless_present = "all", default_value = "", hide_default_value = true)]
    member: String,
    /// The file to write; - is standard output, as CSV unless --format says otherwise
    #[arg(required_unless_present = "all", default_value = "-", hide_default_value = true)]
    file: PathBuf,
    /// Write every member, each to a file of its name in this directory, or to a sheet of this .xlsx file [default format: parquet]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["member", "file", "Selection", "name"])]
    all: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Replace the file if it exists
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    flags: ExportFlags,
}

#[derive(Serialize)]
struct Outcome {
    rows: Option<u64>,
    size_bytes: u64,
    notes: Vec<String>,
}

impl Export {
    pub(crate) fn run(self) -> Result {
        if self.all.is_none() && self.is_to_stdout() && self.reporting.json {
            return Err(Error::usage(
                "--json would mix a report into the data. For rows as JSON, give --format jsonl.".into(),
            ));
        }
        let library = self.library.read()?;
        let mut options = self.flags.options();
        options.replace = self.replace;
        if let Some(path) = &self.all {
            return super::export_all::run(&library, path, options, &self.reporting);
        }
        let outcome = match library.kind(&self.member)? {
            Some(MemberKind::Blob) => self.blob(&library, &options)?,
            _ => self.table(&library, options)?,
        };
        output::notes(&outcome.notes);
        let rows = outcome.rows.map(|rows| counted(rows, "row") + ", ").unwrap_or_default();
        let summary = [format!("{}: wrote {rows}{}", self.file.display(), output::size(outcome.size_bytes))];
        self.reporting.print(&outcome, if self.is_to_stdout() { &[] } else { &summary }, &library.stats())
    }

    fn is_to_stdout(&self) -> bool {
        self.file == Path::new("-") || self.file == Path::new("/dev/stdout")
    }

    fn is_to_terminal(&self) -> bool {
        self.is_to_stdout() && io::stdout().is_terminal()
    }

    fn refuse_terminal(&self) -> Result {
        if self.is_to_terminal() {
            return Err(Error::usage(
                "binary data would garble the terminal. Name a file, or redirect the output.".into(),
            ));
        }
        Ok(())
    }

    fn table(&self, library: &Library, mut options: ExportOptions) -> Result<Outcome> {
        if !options.format.is_none_or(|format| format.is_text() || format == Format::DatasetJson)
            || options.records.copybook.is_some()
        {
            self.refuse_terminal()?;
        }
        let table = library.table(&self.member)?.snapshot()?;
        let (batches, rows) = self.selection.read(&table, &self.member, u64::MAX)?;
        options.rows = self.selection.condition.text.is_none().then_some(rows);
        let batches = boundlib_interchange::polars::complete_rows(&table, batches)?;
        let bar = if self.is_to_terminal() {
            indicatif::ProgressBar::hidden()
        } else {
            progress::rows(&self.member, rows)
        };
        let schema = batches.schema();
        let batches =
            batches.inspect(|batch| bar.inc(batch.as_ref().map_or(0, |batch| batch.num_rows() as u64)));
        let batches = RecordBatchIterator::new(batches, schema);
        let report = if self.is_to_stdout() {
            options.name.get_or_insert_with(|| self.member.clone());
            boundlib_formats::export_to(batches, output::text_stream(), &options)?
        } else {
            export_rows(library, &self.member, Deferred::new().batches(batches), &self.file, &options)?
        };
        Ok(Outcome { rows: Some(bar.position()), size_bytes: report.done_bytes(), notes: report.notes() })
    }

    fn blob(&self, library: &Library, options: &ExportOptions) -> Result<Outcome> {
        if !self.selection.columns.is_empty()
            || !self.selection.rows.is_empty()
            || self.selection.condition.text.is_some()
        {
            return Err(Error::usage(format!(
                "{:?} is a blob, which has no rows or columns to choose.",
                self.member
            )));
        }
        self.refuse_terminal()?;
        let blob = library.open_blob(&self.member)?;
        let bytes = progress::bytes(&self.member, blob.len()).wrap_read(blob);
        let size_bytes = if self.is_to_stdout() {
            boundlib_formats::export_bytes(bytes, "-", options)?
        } else {
            export_blob(library, Deferred::new().bytes(bytes), &self.file, options)?
        };
        Ok(Outcome { rows: None, size_bytes, notes: Vec::new() })
    }
}
