//! The file of `--output`.

use std::io::{self, Write};
use std::path::Path;

use crate::{Error, Result};

/// A small file that is checked before the long work, and written after it, whole or not at all.
pub(crate) struct Destination<'a> {
    path: &'a Path,
    replace: bool,
}

impl<'a> Destination<'a> {
    pub(crate) fn new(path: &'a Path, replace: bool) -> Result<Self> {
        if !replace && path.exists() {
            return Err(Error::Failed(format!("{} exists; --replace overwrites it", path.display())));
        }
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        directory.map(|directory| directory.metadata().map_err(Error::at(directory))).transpose()?;
        Ok(Self { path, replace })
    }

    pub(crate) fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
        let mut bytes = Vec::new();
        contents(&mut bytes).map_err(Error::at(self.path))?;
        let mut options = boundlib_formats::ExportOptions::default();
        options.replace = self.replace;
        boundlib_formats::export_bytes(&bytes[..], self.path, &options)?;
        Ok(())
    }
}
