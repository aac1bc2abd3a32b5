//! A library's files: listing them, adding one, and copying to others.

use std::io;
use std::path::Path;

use boundlib_io::VolumeInfo;

use super::{Library, carry};
use crate::error::{Error, Result};
use crate::options::{Mode, OpenOptions};
use crate::state::{Snapshot, Tag};
use crate::store::Pager;
use crate::table::adopt;
use crate::tree::Relocation;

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

    /// Copies one snapshot, with its tags and generations, to a new library with the volumes that `options` names, verifying pages but
    /// not decoding them. The copy appears whole or not at all.
    pub fn copy_to(&self, path: impl AsRef<Path>, options: &OpenOptions) -> Result<()> {
        let snapshot = self.snapshot()?.here()?;
        Library::create_from(snapshot.pager(), path.as_ref(), options, |copy| copy.copy_all(&snapshot))
    }

    /// Makes a library for data from `source`. No more users can read it than can read that, and it gets its name
    /// only once `fill` has succeeded.
    pub(super) fn create_from<T>(
        source: &Pager,
        path: &Path,
        options: &OpenOptions,
        fill: impl FnOnce(&Library) -> Result<T>,
    ) -> Result<T> {
        let (name, mut volumes, io) =
            (path.display().to_string(), options.volumes.clone(), options.resolve()?.io);
        let create = || {
            volumes.permissions = source.device().permissions()?;
            boundlib_io::create_set(path, &io, &volumes, |device| {
                super::open::format(&*device)?;
                let library = Library::on_device(device, &name, Mode::Append, options)?;
                Ok(fill(&library).and_then(|value| library.close().map(|()| value))?)
            })
        };
        create().map_err(|error: io::Error| {
            error.downcast().unwrap_or_else(|source| Error::io(format!("can't create {name}"), source))
        })
    }

    fn copy_all(&self, from: &Snapshot) -> Result<()> {
        let (pager, state) = (from.pager(), from.state());
        let tags = if state.view.is_none() { state.tags.all(pager)? } else { Vec::new() };
        let copied = self.edit(|edit| {
            if tags.is_empty() {
                let copy = |name: &String| {
                    let member = adopt::copy(edit, pager, name, &*from.member(name)?)?;
                    edit.set(name, Some(member))
                };
                return from.names()?.iter().try_for_each(copy);
            }
            let tags: Vec<_> =
                tags.into_iter().map(|tag| Tag { commit: edit.state.commit + 1, ..tag }).collect();
            let relocation = Relocation::new(pager, &|_| true, edit.batch(0)?);
            carry::all(edit, relocation, &state.catalog, &tags)
        });
        copied.map_err(|error| error.in_library(pager.name()))
    }
}
