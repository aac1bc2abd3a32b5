use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use boundlib::{Compression, IfExists, Layout, Library, Mismatch, Mode};
use boundlib_formats::Watch;
use boundlib_interchange::{Imported, atomically, is_own_file};
use boundlib_usage::terminal::printable;
use serde::Serialize;

use super::format_flags::ImportFlags;
use super::open::{self, LibraryArgs};

use crate::interrupt::{self, Deferred};
use crate::output::{self, Reporting, counted};
use crate::{Error, Result, progress};

/// Bring files into a library, which is created if need be
///
/// Reads CSV, JSON Lines, Parquet, Arrow, Excel, pandas' HDF5, SAS, Stata, Dataset-JSON and mainframe files,
/// also packed with gzip or zstd. Either every file comes in, or nothing changes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib import sales.blib orders.csv customers.parquet
  boundlib import sales.blib 2025-*.csv.gz --name orders --append
  boundlib import sales.blib changes.csv --name orders --key id --upsert
  boundlib import sales.blib prices.csv --type zip=string --type 'price=decimal(12,2)'
  boundlib import sales.blib CLAIMS.DAT --copybook claims.cpy --recfm FB
  boundlib import sales.blib model.onnx --blob
  zcat events.gz | boundlib import sales.blib - --name events --layout columns --compression zstd")]
pub(crate) struct Import {
    #[command(flatten)]
    library: LibraryArgs,
    /// The files, or directories of them; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The member's name [default: the file's]
    #[arg(long)]
    name: Option<String>,
    /// Add the rows to the table, which is created if need be
    #[arg(long, conflicts_with_all = ["replace", "blob"])]
    append: bool,
    /// Change the rows whose keys the table has, and add the others
    #[arg(long, conflicts_with_all = ["append", "replace", "blob"])]
    upsert: bool,
    /// The table's key: columns that no two rows may share, and that may not be null
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', conflicts_with = "blob")]
    key: Vec<String>,
    /// Append, adding the columns that the table lacks, making absent ones null, and widening types as needed
    #[arg(long, conflicts_with_all = ["replace", "upsert", "blob"])]
    evolve: bool,
    /// Replace a member of the same name
    #[arg(long)]
    replace: bool,
    /// Keep this many of the versions that are replaced, from now on
    #[arg(long, value_name = "N", conflicts_with_all = ["upsert", "blob"])]
    keep: Option<usize>,
    /// Store each file's bytes as they are, not as a table
    #[arg(long, conflicts_with_all = ["layout", "compression", "page_size", "label", "format"])]
    blob: bool,
    /// rows, columns, or groups of columns as in id,at/price,size [default: rows]
    #[arg(long, value_parser = layout)]
    layout: Option<Layout>,
    /// none, lz4 or zstd [default: none]
    #[arg(long)]
    compression: Option<Compression>,
    /// The size of a page, such as 64KiB [default: chosen for the table]
    #[arg(long, value_name = "SIZE", value_parser = open::size)]
    page_size: Option<u64>,
    /// A description of the table
    #[arg(long)]
    label: Option<String>,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    flags: ImportFlags,
}

fn layout(text: &str) -> Result<Layout, &'static str> {
    match text {
        "rows" => Ok(Layout::Rows),
        "columns" => Ok(Layout::Columns),
        _ if text.contains([',', '/']) => {
            let groups = text.split_terminator('/').map(|group| group.split(',').map(String::from).collect());
            Ok(Layout::Groups(groups.collect()))
        }
        _ => Err("give rows, columns, or groups of columns as in id,at/price,size"),
    }
}

#[derive(Default, Serialize)]
struct Outcome {
    #[serde(flatten)]
    imported: Imported,
    blobs: Vec<Blob>,
}

#[derive(Serialize)]
struct Blob {
    name: String,
    size_bytes: u64,
}

impl Import {
    pub(crate) fn run(self) -> Result {
        self.check()?;
        let (outcome, stats) = if self.library.path.symlink_metadata().is_ok() {
            self.fill(self.library.write()?)?
        } else {
            self.fill_new()?
        };
        output::notes(&outcome.imported.notes);
        let verb = if self.append || self.evolve { "appended" } else { "imported" };
        let tables = outcome.imported.tables.iter().map(|table| {
            if self.upsert {
                let (updated, added) =
                    (counted(table.updated, "row"), output::count(table.rows - table.updated));
                return format!("{}: updated {updated}, appended {added}", table.name);
            }
            format!(
                "{}: {verb} {}, {}",
                table.name,
                counted(table.rows, "row"),
                counted(table.columns as u64, "column")
            )
        });
        let blobs = outcome
            .blobs
            .iter()
            .map(|blob| format!("{}: {verb} {}", blob.name, output::size(blob.size_bytes)));
        self.reporting.print(&outcome, &tables.chain(blobs).collect::<Vec<_>>(), &stats)
    }

    fn check(&self) -> Result {
        let problem = if self.name.is_none() && self.files.iter().any(|file| file == Path::new("-")) {
            "standard input has no name. Give one with --name."
        } else if boundlib_formats::Format::from_path(&self.library.path).is_some()
            && self.library.read().is_err()
        {
            "the library comes first, and its name should not be a data file's: boundlib import LIB FILE..."
        } else {
            return Ok(());
        };
        Err(Error::usage(problem.into()))
    }

    fn if_exists(&self) -> IfExists {
        match (self.append || self.evolve || self.upsert, self.replace) {
            (true, _) => IfExists::Append,
            (_, true) => IfExists::Replace,
            _ => IfExists::Fail,
        }
    }

    /// Builds the library aside, so that a failure leaves none. Removing one that had been visible could lose
    /// the work of a writer waiting for its lock.
    fn fill_new(&self) -> Result<(Outcome, boundlib::Stats)> {
        let path = &self.library.path;
        let absolute = std::path::absolute(path).map_err(Error::at(path))?;
        let directory = absolute.parent().unwrap_or(&absolute);
        let directory_handle = File::open(directory).map_err(Error::at(directory))?;
        let aside = tempfile::Builder::new()
            .prefix(".boundlib-import-")
            .tempdir_in(directory)
            .map_err(Error::at(path))?;
        let draft = aside.path().join(absolute.file_name().unwrap_or("library".as_ref()));
        let fill = || self.fill(Library::open_with(&draft, Mode::Create, &self.library.options())?);
        // The draft's name would mean nothing to the user.
        let done = fill().map_err(|error| match error {
            Error::Product(boundlib_interchange::Error::Library(error)) => {
                Error::Failed(error.to_string().replace(&*draft.to_string_lossy(), &path.to_string_lossy()))
            }
            other => other,
        })?;
        match tempfile::TempPath::try_from_path(&draft).map_err(Error::at(path))?.persist_noclobber(path) {
            Ok(()) => directory_handle.sync_all().map_err(Error::at(directory))?,
            // Another process has made the library meanwhile.
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => {
                let (from, library) = (Library::open(&draft, Mode::Read)?.snapshot()?, self.library.write()?);
                library.transaction(|| {
                    from.names()?
                        .iter()
                        .try_for_each(|name| library.copy_member(name, &from, name, self.if_exists()))
                })?;
                library.close()?;
            }
            Err(failure) => return Err(Error::at(path)(failure.error)),
        }
        Ok(done)
    }

    fn fill(&self, library: Library) -> Result<(Outcome, boundlib::Stats)> {
        let mut outcome = Outcome::default();
        if self.blob {
            let add = |path: &PathBuf| self.add_blob(&library, path, &mut outcome.blobs);
            atomically(&library, || self.files.iter().try_for_each(add))?;
        } else {
            outcome.imported = self.add_tables(&library)?;
        }
        library.close()?;
        Ok((outcome, library.stats()))
    }

    fn add_tables(&self, library: &Library) -> Result<Imported> {
        let mut import = boundlib_interchange::Import::default();
        import.name.clone_from(&self.name);
        import.reading = self.flags.options();
        import.upserts = self.upsert;
        let write = &mut import.writing;
        write.key.clone_from(&self.key);
        write.layout = self.layout.clone().unwrap_or_default();
        write.compression = self.compression.unwrap_or_default();
        write.page_bytes = self.page_size.map(|bytes| bytes as usize);
        write.label.clone_from(&self.label);
        write.keep = self.keep;
        write.if_exists = self.if_exists();
        write.mismatch = if self.evolve { Mismatch::Evolve } else { Mismatch::Refuse };
        let (bar, _signals) = (progress::bytes("", 0), Deferred::new());
        let shown = bar.downgrade();
        import.reading.watch = Some(Watch::new(move |report| {
            if let Some(bar) = shown.upgrade().filter(|bar| !bar.is_hidden()) {
                bar.set_message(printable(report.file_name()).into_owned());
                bar.set_length(report.total_bytes());
                bar.set_position(report.done_bytes().min(report.total_bytes()));
            }
            Ok(interrupt::check()?)
        }));
        import.run(library, &self.files).map_err(|error| match error.into() {
            Error::Product(boundlib_interchange::Error::Library(boundlib::Error::Exists(cause))) => {
                Error::Failed(format!(
                    "{cause}\nThe flags for that are --name and --replace; --append adds the rows."
                ))
            }
            other => other,
        })
    }

    fn add_blob(&self, library: &Library, path: &Path, blobs: &mut Vec<Blob>) -> Result {
        let file_name = || path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = self.name.clone().unwrap_or_else(file_name);
        if is_own_file(library, path)? {
            return Err(Error::usage(format!(
                "{} is the library itself. Name another file.",
                path.display()
            )));
        }
        if blobs.iter().any(|blob| blob.name == name) {
            return Err(Error::usage(format!(
                "two files would be the member {name:?}. Import them one at a time with --name."
            )));
        }
        if !self.replace && library.contains(&name)? {
            return Err(Error::Failed(format!(
                "the member {name:?} exists. Give --replace to overwrite it, or another --name."
            )));
        }
        let (bytes, bar): (Box<dyn Read>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), progress::spinner(&name))
        } else {
            let file = File::open(path).map_err(Error::at(path))?;
            let metadata = file.metadata().map_err(Error::at(path))?;
            if metadata.is_dir() {
                return Err(Error::at(path)(io::ErrorKind::IsADirectory.into()));
            }
            (Box::new(file), progress::bytes(&name, metadata.len()))
        };
        let size_bytes = library.write_blob(&name, Deferred::new().bytes(bar.wrap_read(bytes)))?;
        blobs.push(Blob { name, size_bytes });
        Ok(())
    }
}
