//! The files that a directory stands for in an import.

use std::path::{Path, PathBuf};

use boundlib::Library;
use boundlib_formats::{Format, ImportOptions};

use crate::error::at;
use crate::own_files::{is_own_file, is_same_file};
use crate::{Error, Result};

const COPYBOOK_EXTENSIONS: [&str; 4] = ["cpy", "cbl", "cob", "copy"];
/// So many names are enough for a note.
const NAMES_SHOWN: usize = 8;

/// The data files directly in `directory`, by name, and a note on the others.
///
/// With a stated format every file is one of data. Otherwise its extension must name a format.
pub(crate) fn data_files(
    library: &Library,
    directory: &Path,
    options: &ImportOptions,
) -> Result<(Vec<PathBuf>, Option<String>)> {
    let entries = directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(at(directory))?;
    paths.sort();
    let named = [&options.records.copybook, &options.trailer_copybook, &options.reject, &options.catalog];
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // Spark and Hadoop mark their own files with `_`, and Excel its locks with `~$`.
        let is_hidden = name.starts_with('.')
            || name.starts_with("~$")
            || (name.starts_with('_') && path.extension().is_none());
        if is_hidden
            || named.iter().flat_map(|named| named.iter()).any(|named| is_same_file(named, &path))
            || is_own_file(library, &path)?
        {
            continue;
        }
        let is_copybook = path
            .extension()
            .is_some_and(|last| COPYBOOK_EXTENSIONS.iter().any(|known| last.eq_ignore_ascii_case(known)));
        if !path.is_dir() && !is_copybook && options.stated_format().or(Format::from_path(&path)).is_some() {
            files.push(path);
        } else {
            others.push(name);
        }
    }
    if files.is_empty() {
        return Err(Error::Usage(format!(
            "{} has no file whose name tells its format. Name the files, or give --format or --copybook.",
            directory.display()
        )));
    }
    let more = others.split_off(others.len().min(NAMES_SHOWN)).len();
    others.extend((more > 0).then(|| format!("and {more} more")));
    let note = format!("{}: passed over, as no files of data: {}", directory.display(), others.join(", "));
    Ok((files, (!others.is_empty()).then_some(note)))
}
