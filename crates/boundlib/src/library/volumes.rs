//! A library's files: listing them, adding one, and copying to others.

use std::io;
use std::path::Path;

use boundlib_io::VolumeInfo;

use super::Library;
use crate::error::{Error, Result};
use crate::options::{IfExists, Mode, OpenOptions};
use crate::state::Snapshot;

impl Library {
    /// The files that hold the library, its own first.
    pub fn volumes(&self) -> Result<Vec<VolumeInfo>> {
        let volumes = self.snapshot()?.pager().device().volumes();
        volumes.map_err(|source| Error::io(format!("can't list the volumes of {}", self.name()), source))
    }

    /// Adds a volume, to which the library extends when the others are full. `path` is a new file, or a
    /// directory to hold it. This is durable at once, and no rollback undoes it.
    pub fn add_volume(&self, path: impl AsRef<Path>, max_bytes: Option<u64>) -> Result<()> {
        // Inside an edit, the writer lock can't be given up meanwhile.
        self.edit(|edit| {
            let added = edit.pager().device().add_volume(path.as_ref(), max_bytes);
            added.map_err(|source| Error::io(format!("can't add a volume to {}", self.name()), source))
        })
    }

    /// Copies one snapshot to a new library with the volumes that `options` names, verifying pages but
    /// not decoding them. The copy appears whole or not at all.
    pub fn copy_to(&self, path: impl AsRef<Path>, options: &OpenOptions) -> Result<()> {
        let (path, snapshot) = (path.as_ref(), self.snapshot()?);
        let name = path.display().to_string();
        let made = boundlib_io::create_set(path, &options.resolve()?.io, &options.volumes, |device| {
            super::open::format(&*device)?;
            let copy = Library::on_device(device, &name, Mode::Append, options)?;
            Ok(copy.copy_all(&snapshot).and_then(|()| copy.close())?)
        });
        made.map_err(|error: io::Error| {
            error.downcast().unwrap_or_else(|source| Error::io(format!("can't create {name}"), source))
        })
    }

    fn copy_all(&self, from: &Snapshot) -> Result<()> {
        self.transaction(|| {
            from.names()?.iter().try_for_each(|name| self.copy_member(name, from, name, IfExists::Fail))
        })
    }
}
