//! Libraries in real files.

mod create;
mod locks;
mod sys;
mod volume;

use std::io;
use std::path::Path;
use std::sync::Arc;

use self::create::NewFile;
use self::volume::FileVolume;
use crate::disk::Disk;
use crate::{Device, IoOptions};

/// Opens any regular file as a device. Its contents are for the caller to judge.
pub fn open(path: &Path, writable: bool, options: &IoOptions) -> io::Result<Arc<dyn Device>> {
    options.check()?;
    Ok(Arc::new(Disk::new(FileVolume::open(path, writable, options)?, options)))
}

/// Makes a file that appears at `path` whole and durable, or not at all. `format` is given an empty
/// device. Fails with `AlreadyExists` if something else took the name first.
pub fn create(
    path: &Path,
    options: &IoOptions,
    format: &mut dyn FnMut(&dyn Device) -> io::Result<()>,
) -> io::Result<()> {
    options.check()?;
    let file = NewFile::beside(path)?;
    let disk = Disk::new(FileVolume::open(file.temporary_path(), true, options)?, options);
    format(&disk)?;
    disk.flush()?;
    drop(disk);
    file.publish()
}
