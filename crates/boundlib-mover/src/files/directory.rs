//! An open directory, and the ways down from it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;

use crate::error::Context;
use crate::protocol::DEPTH_MAX;
use crate::{Error, ErrorKind, Result};

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

#[derive(Debug)]
pub(crate) struct Directory(pub OwnedFd);

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Directory {
    /// Opens a path that this host's user gave, links and all.
    pub fn open(path: &Path) -> Result<Directory> {
        rustix::fs::open(path, DIRECTORY, Mode::empty()).map(Directory).context(path.display())
    }

    pub fn child(&self, name: &OsStr) -> Result<Directory> {
        self.step(name, OFlags::RDONLY)
    }

    fn step(&self, name: &OsStr, flags: OFlags) -> Result<Directory> {
        match rustix::fs::openat(self, name, flags | DIRECTORY | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOTDIR | Errno::LOOP) if self.kind(name)? == Some(FileType::Symlink) => {
                Err(refuse_link().about(name.display()))
            }
            opened => opened.map(Directory).context(name.display()),
        }
    }

    /// Needs only the right to pass through the directories on the way.
    pub fn descend<'a>(&self, names: impl IntoIterator<Item = &'a OsStr>) -> Result<Directory> {
        let mut current = None;
        for name in names {
            current = Some(current.as_ref().unwrap_or(self).step(name, OFlags::PATH)?);
        }
        current.as_ref().unwrap_or(self).child(OsStr::new("."))
    }

    /// Whether it had to be made. The caller flushes this directory.
    pub fn make_child(&self, name: &OsStr) -> Result<bool> {
        match rustix::fs::mkdirat(self, name, Mode::from_raw_mode(0o777)) {
            Err(Errno::EXIST) => Ok(false),
            made => made.map(|()| true).context("can't create a directory"),
        }
    }

    pub fn status(&self, name: &OsStr) -> Result<Option<Stat>> {
        match rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            status => status.map(Some).context("can't look it up"),
        }
    }

    pub fn kind(&self, name: &OsStr) -> Result<Option<FileType>> {
        Ok(self.status(name)?.map(|status| FileType::from_raw_mode(status.st_mode)))
    }

    /// Opens a regular file that exists. Not blocking keeps a pipe of that name from hanging the call.
    pub fn open_file(&self, name: &OsStr, access: OFlags) -> Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(self, name, flags, Mode::empty()).context("can't open it")?);
        if !file.metadata().context("can't open it")?.is_file() {
            return Err(Error::invalid("it is not a regular file"));
        }
        Ok(file)
    }

    pub fn names(&self) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::read_from(self).context("can't list it")? {
            match entry.context("can't list it")?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Shows `visitor` each thing beneath this directory, which is at `path`, with its parent and status. It
    /// enters the directories for which that returns true, down to the deepest that a copy can make.
    pub fn visit(
        &self,
        path: &Path,
        visitor: &mut dyn FnMut(&Directory, &Path, &Stat) -> Result<bool>,
    ) -> Result<()> {
        for name in self.names()? {
            let (Some(status), path) = (self.status(&name)?, path.join(&name)) else { continue };
            if visitor(self, &path, &status)? && is_directory(&status) && path.iter().count() <= 2 * DEPTH_MAX
            {
                match self.child(&name) {
                    // It has gone meanwhile, or is not for this user to enter.
                    Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => {}
                    child => child?.visit(&path, visitor)?,
                }
            }
        }
        Ok(())
    }

    /// Removes a file, a link, or a directory and all in it. The caller flushes this directory.
    pub fn remove(&self, name: &OsStr) -> Result<()> {
        match rustix::fs::unlinkat(self, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => std::fs::remove_dir_all(path_of(self).join(name)).context("can't remove it"),
            removed => removed.context("can't remove it"),
        }
    }

    pub fn rename(&self, old: &OsStr, new: &OsStr, replace: bool) -> Result<()> {
        let flags = if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        let renamed = match rustix::fs::renameat_with(self, old, self, new, flags) {
            // NFS and others don't know the flag. A link doesn't replace either, where there are links.
            Err(Errno::INVAL | Errno::NOSYS) => {
                match rustix::fs::linkat(self, old, self, new, AtFlags::empty()) {
                    Ok(()) => rustix::fs::unlinkat(self, old, AtFlags::empty()),
                    Err(_) if self.status(new)?.is_some() => Err(Errno::EXIST),
                    Err(_) => rustix::fs::renameat(self, old, self, new),
                }
            }
            renamed => renamed,
        };
        match renamed {
            Err(Errno::EXIST) => Err(exists()),
            renamed => renamed.context("can't give it its name"),
        }
    }

    pub fn flush(&self) -> Result<()> {
        match rustix::fs::fsync(self) {
            // Some network file systems have nothing to flush in a directory.
            Err(Errno::INVAL) => Ok(()),
            flushed => flushed.context("can't flush a directory"),
        }
    }
}

pub(super) fn is_directory(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode) == FileType::Directory
}

pub(crate) fn exists() -> Error {
    Error::new(ErrorKind::Exists, "it exists at the destination; --replace overwrites it")
}

pub(crate) fn refuse_link() -> Error {
    Error::denied("it is a symbolic link, and those aren't followed here")
}

/// A path that opens whatever `fd` is open on.
pub(crate) fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}
