//! A library's own files, which an import must not read and an export must not replace.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use boundlib::Library;

use crate::{Error, Result};

/// Whether `path` leads to the library's file or to one of its volumes, by any name or link.
pub fn is_own_file(library: &Library, path: &Path) -> Result<bool> {
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let (Some(first), Some(other)) = (library.path(), identity(path)) else {
        return Ok(false);
    };
    let volumes = library.volumes()?;
    let mut own = volumes.iter().map(|volume| Path::new(&volume.path)).chain([first]);
    Ok(own.any(|path| identity(path) == Some(other)))
}

pub(crate) fn refuse_own_file(library: &Library, path: &Path) -> Result<()> {
    if is_own_file(library, path)? {
        return Err(Error::Usage(format!("{} is the library itself. Name another file.", path.display())));
    }
    Ok(())
}
