//! Libraries in real files.

mod create;
mod locks;
pub(crate) mod mount;
mod naming;
pub(crate) mod sys;
mod volume;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub(crate) use self::create::NewFile;
pub use self::create::Permissions;
pub(crate) use self::volume::FileVolume;
use crate::disk::Disk;
use crate::{Device, IoOptions, VolumeOptions};

/// Opens any regular file as a device, with the other volumes that its label names. The rest of its
/// contents are for the caller to judge.
pub fn open(path: &Path, writable: bool, options: &IoOptions) -> io::Result<Arc<dyn Device>> {
    open_set(path, writable, options, &VolumeOptions::default())
}

/// Like `open`, looking for volumes first where `volumes` says. It is an error if they are not there,
/// or have other caps.
pub fn open_set(
    path: &Path,
    writable: bool,
    options: &IoOptions,
    volumes: &VolumeOptions,
) -> io::Result<Arc<dyn Device>> {
    options.check()?;
    let first = FileVolume::open(path, writable, options)?;
    first.check_shared_locks()?;
    Ok(Arc::new(Disk::open(first, options, volumes)?))
}

/// Makes a file that appears at `path` whole and durable, or not at all. `format` is given an empty
/// device. Fails with `AlreadyExists` if something else took the name first.
pub fn create(
    path: &Path,
    options: &IoOptions,
    format: &mut dyn FnMut(&dyn Device) -> io::Result<()>,
) -> io::Result<()> {
    create_set(path, options, &VolumeOptions::default(), |device| format(&*device))
}

/// Like `create`, for a library with several volumes, size caps or space allocated ahead. No volume
/// has a name until all are whole.
pub fn create_set<T>(
    path: &Path,
    options: &IoOptions,
    volumes: &VolumeOptions,
    format: impl FnOnce(Arc<dyn Device>) -> io::Result<T>,
) -> io::Result<T> {
    options.check()?;
    let file = NewFile::beside(path, volumes.permissions)?;
    let first = FileVolume::open_new(&file, options)?;
    first.check_shared_locks()?;
    let disk = Arc::new(Disk::new(first, options));
    disk.form_set(volumes)?;
    let value = format(disk.clone())?;
    disk.flush()?;
    disk.publish_set(|| file.name())?;
    file.flush_name().map(|()| value)
}
