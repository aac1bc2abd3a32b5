//! A library's own files, which an import must not read and an export must not replace.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use boundlib::Library;

use crate::{Error, Result};

/// Whether `path` leads to the library's file or to one of its volumes, by any name or link.
pub fn is_own_file(library: &Library, path: &Path) -> Result<bool> {
    let Some(first) = library.path().filter(|_| path.exists()) else {
        return Ok(false);
    };
    let volumes = library.volumes()?;
    Ok(volumes.iter().map(|volume| Path::new(&volume.path)).chain([first]).any(|own| is_same_file(own, path)))
}

pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(one).is_some_and(|one| identity(other) == Some(one))
}

pub(crate) fn refuse_own_file(library: &Library, path: &Path) -> Result<()> {
    if is_own_file(library, path)? {
        return Err(Error::Usage(format!("{} is the library itself. Name another file.", path.display())));
    }
    Ok(())
}
