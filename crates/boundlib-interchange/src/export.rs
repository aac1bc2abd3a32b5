//! Members of a library as outside files.

use std::io::Read;
use std::path::Path;

use boundlib::Library;
use boundlib::arrow_array::RecordBatchReader;
use boundlib_formats::{ExportOptions, Report};

use crate::Result;
use crate::own_files::refuse_own_file;

/// Writes `rows`, which were read from the table `member`, to a file that appears whole or not at all.
pub fn export_rows(
    library: &Library,
    member: &str,
    rows: impl RecordBatchReader,
    path: &Path,
    options: &ExportOptions,
) -> Result<Report> {
    refuse_own_file(library, path)?;
    let mut options = options.clone();
    options.name.get_or_insert_with(|| member.to_owned());
    Ok(boundlib_formats::export(rows, path, &options)?)
}

/// Writes `bytes`, which were read from a blob, as they are, and returns their number.
pub fn export_blob(library: &Library, bytes: impl Read, path: &Path, options: &ExportOptions) -> Result<u64> {
    refuse_own_file(library, path)?;
    Ok(boundlib_formats::export_bytes(bytes, path, options)?)
}
