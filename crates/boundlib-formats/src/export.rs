//! A stream as a file, which appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use crate::excel::Workbook;
use crate::format::Packing;
use crate::text::dataset_json::{self, Form};
use crate::{Error, ExportOptions, Format, Report, Result, ValueLabels, arrays, table_name};

/// About how much of a table a writer spells out at a time.
const SLICE_BYTES: usize = 1 << 20;

/// What each format's writer is given. Its errors leave out the file's name, which [`export`] adds.
pub(crate) struct Export<'a> {
    pub(crate) schema: SchemaRef,
    pub(crate) batches: &'a mut dyn Iterator<Item = Result<RecordBatch>>,
    /// Buffered, and flushed by the caller.
    pub(crate) output: &'a mut (dyn Write + Send),
    /// `name` is set, unless the output is a nameless stream.
    pub(crate) options: &'a ExportOptions,
    pub(crate) report: &'a Report,
}

fn write_format(format: Format, export: Export<'_>) -> Result<()> {
    if export.options.compression.is_some() && !format.is_columnar() {
        return Err(Error::Invalid(
            "--compression is for Parquet and Arrow. End the name in .gz or .zst instead.".into(),
        ));
    }
    match format {
        Format::Csv | Format::Tsv | Format::JsonLines => crate::text::write::write(format, export),

        Format::Parquet => crate::columnar::parquet::write(export),
        Format::Arrow | Format::ArrowStream => crate::columnar::ipc::write(format, export),

        Format::Sas7bdat => {
            Err(Error::Unsupported("only SAS writes .sas7bdat files. Export to .xpt.".into()))
        }
        Format::Hdf5 => {
            Err(Error::Unsupported("HDF5 files are only read. Export to Parquet instead.".into()))
        }
        Format::Xpt => crate::sas::write_xpt(export),
        Format::Mainframe => crate::mainframe::write(export),
        Format::Stata => {
            Err(Error::Unsupported("Stata files are only read. Export to .xpt, which Stata imports.".into()))
        }
        Format::DatasetJson => {
            dataset_json::write(if export.options.ndjson { Form::Lines } else { Form::Nested }, export)
        }
        Format::Excel => {
            let (mut workbook, name) =
                (Workbook::default(), export.options.name.as_deref().unwrap_or("Sheet1"));
            workbook.add_sheet(name, &export.schema, export.batches, export.options, export.report)?;
            workbook.finish(export.output)
        }
    }
}

/// Writes `batches` to `path`, or to standard output for `-`, and reports the bytes written.
///
/// The file is durable on return. After an error there is no new file, and an old one is untouched. A name
/// that ends in `.gz` or `.zst` is compressed. Standard output gets CSV unless `options` say otherwise.
pub fn export(
    batches: impl RecordBatchReader,
    path: impl AsRef<Path>,
    options: &ExportOptions,
) -> Result<Report> {
    let path = path.as_ref();
    if path == Path::new("-") {
        return export_to(batches, io::stdout(), options).map_err(|error| error.in_file("standard output"));
    }
    let write = || {
        let format = options.stated_format().or(Format::from_path(path)).ok_or_else(|| {
            Error::Invalid(
                "the name does not tell the format. End it in .csv, .tsv, .jsonl, .parquet, .arrow, .xlsx or .xpt, \
                 or give --format."
                    .into(),
            )
        })?;
        let name = options.name.clone().or_else(|| table_name(path, Some(format)));
        let names_version_8 = path.extension().is_some_and(|end| end == "xpt8" || end == "v8xpt");
        let xpt_version = options.xpt_version.or(names_version_8.then_some(8));
        let ndjson = options.ndjson || path.extension().is_some_and(|end| end == "ndjson" || end == "dsjc");
        let options = ExportOptions { name, xpt_version, ndjson, ..options.clone() };
        write_file(path, options.replace, |file| {
            write_stream(format, batches, file, Packing::from_path(path).or(Packing::of_dsjc(path)), &options)
        })
    };
    write().map_err(|error| error.in_file(&options.file_name(path)))
}

/// Writes `batches` to `output`, as CSV unless `options` say otherwise.
pub fn export_to(
    batches: impl RecordBatchReader,
    output: impl Write + Send,
    options: &ExportOptions,
) -> Result<Report> {
    write_stream(options.stated_format().unwrap_or(Format::Csv), batches, output, None, options)
}

/// Writes each named table as a sheet of one Excel workbook, with the guarantees of [`export`].
pub fn export_workbook(
    tables: impl IntoIterator<Item = (String, impl RecordBatchReader)>,
    path: &Path,
    options: &ExportOptions,
) -> Result<Report> {
    let (report, mut workbook) = (Report::of_export(options), Workbook::default());
    let write = |file: &mut File| {
        for (name, batches) in tables {
            let (schema, mut batches) = prepared(Format::Excel, batches, options, &report)?;
            workbook
                .add_sheet(&name, &schema, &mut batches, options, &report)
                .map_err(|error| error.in_file(&format!("sheet {name:?}")))?;
        }
        let mut output = BufWriter::new(Counted { output: file, report: &report });
        workbook.finish(&mut output)?;
        Ok(output.flush()?)
    };
    write_file(path, options.replace, |file| report.unless_stopped(write(file)))
        .map_err(|error| error.in_file(&options.file_name(path)))?;
    Ok(report)
}

/// Copies `bytes` to `path`, or to standard output for `-`, with the guarantees of [`export`].
pub fn export_bytes(bytes: impl io::Read, path: impl AsRef<Path>, options: &ExportOptions) -> Result<u64> {
    let (path, mut bytes) = (path.as_ref(), io::BufReader::with_capacity(1 << 20, bytes));
    let report = Report::of_export(options);
    let mut copy = |output: &mut dyn Write| {
        let mut size_bytes = 0;
        loop {
            let block = bytes.fill_buf().map_err(|error| Error::Stream(Box::new(error)))?;
            let length = block.len();
            if length == 0 {
                return Ok(output.flush().map(|()| size_bytes)?);
            }
            output.write_all(block)?;
            report.unless_stopped(Ok(()))?;
            bytes.consume(length);
            size_bytes += length as u64;
        }
    };
    if path == Path::new("-") {
        return copy(&mut io::stdout()).map_err(|error: Error| error.in_file("standard output"));
    }
    write_file(path, options.replace, |file| copy(file))
        .map_err(|error| error.in_file(&options.file_name(path)))
}

/// The stream as a writer wants it: with labels if they were asked for, and in slices that are small when spelled out.
fn prepared<R: RecordBatchReader>(
    format: Format,
    batches: R,
    options: &ExportOptions,
    report: &Report,
) -> Result<(SchemaRef, impl Iterator<Item = Result<RecordBatch>> + use<R>)> {
    let labels = options.labels.then(|| ValueLabels::new(&batches.schema())).transpose()?;
    let schema = labels.as_ref().map_or_else(|| batches.schema(), ValueLabels::schema);
    // Parquet and Arrow keep dictionaries as they are, and gain from large batches.
    let slice_bytes = if format.is_columnar() { usize::MAX } else { SLICE_BYTES };
    let report = report.clone();
    let batches = batches.flat_map(move |batch| {
        let (batch, failure) = match batch {
            Ok(_) if report.check().is_err() => (None, report.check().err().map(|error| Err(error.into()))),
            Ok(batch) => match labels.as_ref().map(|labels| labels.decode(&batch)).unwrap_or(Ok(batch)) {
                Ok(batch) => (Some(batch), None),
                Err(error) => (None, Some(Err(error))),
            },
            Err(ArrowError::ExternalError(source)) => (None, Some(Err(Error::Stream(source)))),
            Err(other) => (None, Some(Err(Error::Stream(Box::new(other))))),
        };
        batch.into_iter().flat_map(move |batch| arrays::slices(batch, slice_bytes)).map(Ok).chain(failure)
    });
    Ok((schema, batches))
}

fn write_stream(
    format: Format,
    batches: impl RecordBatchReader,
    output: impl Write + Send,
    packing: Option<Packing>,
    options: &ExportOptions,
) -> Result<Report> {
    let report = Report::of_export(options);
    let (schema, mut batches) = prepared(format, batches, options, &report)?;
    let write = |output: &mut (dyn Write + Send)| {
        let mut buffered = BufWriter::with_capacity(1 << 16, output);
        let export =
            Export { schema, batches: &mut batches, output: &mut buffered, options, report: &report };
        report.unless_stopped(write_format(format, export))?;
        Ok::<_, Error>(buffered.flush()?)
    };
    let mut output = Counted { output, report: &report };
    match packing {
        None => write(&mut output)?,
        Some(Packing::Gzip) => {
            let mut encoder = flate2::write::GzEncoder::new(&mut output, flate2::Compression::default());
            write(&mut encoder)?;
            encoder.finish()?;
        }
        Some(Packing::Zlib) => {
            let mut encoder = flate2::write::ZlibEncoder::new(&mut output, flate2::Compression::default());
            write(&mut encoder)?;
            encoder.finish()?;
        }
        Some(Packing::Zstd) => {
            let mut encoder = zstd::Encoder::new(&mut output, 0)?;
            encoder.include_checksum(true)?;
            write(&mut encoder)?;
            encoder.finish()?;
        }
    }
    output.flush()?;
    Ok(report)
}

/// Lets `write` fill a temporary file beside `path`, then gives it that name.
fn write_file<T>(path: &Path, replace: bool, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let exists = || Error::Exists("the file exists. Give --replace to overwrite it.".into());
    let old = fs::metadata(path).ok();
    match &old {
        Some(old) if old.is_dir() => return Err(Error::Invalid("this is a directory. Name a file.".into())),
        // A pipe or a device is written into, never replaced.
        Some(old) if !old.is_file() => return write(&mut File::options().write(true).open(path)?),
        Some(_) if !replace => return Err(exists()),
        _ => {}
    }
    // A link stays a link: the file behind it is replaced.
    let path = &if old.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let directory = path.parent().unwrap_or(path);
    let permissions = old.as_ref().map_or(Permissions::from_mode(0o666), fs::Metadata::permissions);
    let directory_handle = File::open(directory)?;
    let mut file = tempfile::Builder::new()
        .prefix(".boundlib-export-")
        .permissions(permissions.clone())
        .tempfile_in(directory)?;
    if old.is_some() {
        // The umask has narrowed them.
        file.as_file().set_permissions(permissions)?;
    }
    let result = write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    match if replace { file.persist(path) } else { file.persist_noclobber(path) } {
        Ok(_) => {}
        Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => return Err(exists()),
        Err(failure) => return Err(failure.error.into()),
    }
    directory_handle.sync_all()?;
    Ok(result)
}

struct Counted<'a, W> {
    output: W,
    report: &'a Report,
}

impl<W: Write> Write for Counted<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.output.write(bytes)?;
        self.report.advance(length as u64);
        self.report.check().map(|()| length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
