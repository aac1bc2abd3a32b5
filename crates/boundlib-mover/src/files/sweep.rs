//! Removing the parts of copies that nobody came back to.
//!
//! A part is removed only under its lock, so an attempt either finds it whole or starts afresh.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, OFlags, Stat};

use super::directory::is_directory;
use super::{Directory, is_part_name};
use crate::Result;
use crate::net::Halt;

pub(crate) struct Sweep<'a> {
    /// How long a part must have lain untouched.
    pub age: Duration,
    pub halt: &'a Halt,
    /// Is told of each part that was removed, or could not be.
    pub tell: &'a dyn Fn(&Path, Result<()>),
}

/// The change time, since a finished part has its source's modification time.
fn touched(status: &Stat) -> SystemTime {
    UNIX_EPOCH + Duration::new(status.st_ctime.try_into().unwrap_or(0), status.st_ctime_nsec as u32)
}

impl Sweep<'_> {
    /// Looks in `root`, and if `is_deep` in every directory beneath it. No link is followed.
    pub fn run(&self, root: &Path, is_deep: bool) -> Result<()> {
        Directory::open(root)?.visit(Path::new(""), &mut |parent, path, status| {
            self.halt.check()?;
            let Some(name) = path.file_name().filter(|name| is_part_name(name)) else { return Ok(is_deep) };
            match self.remove_if_stale(parent, name, status) {
                Ok(false) => {}
                removed => (self.tell)(&root.join(path), removed.map(drop)),
            }
            Ok(false)
        })
    }

    fn is_stale(&self, status: &Stat) -> bool {
        touched(status).elapsed().is_ok_and(|age| age >= self.age)
    }

    fn remove_if_stale(&self, parent: &Directory, name: &OsStr, status: &Stat) -> Result<bool> {
        if !self.is_stale(status) {
            return Ok(false);
        }
        let part = match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => Some(File::from(parent.child(name)?.0)),
            FileType::RegularFile => Some(parent.open_file(name, OFlags::RDWR)?),
            _ => None,
        };
        if part.as_ref().is_some_and(|part| matches!(part.try_lock(), Err(TryLockError::WouldBlock))) {
            return Ok(false);
        }
        // An attempt may have come and gone before the lock was taken.
        let mut is_stale = parent.status(name)?.is_some_and(|status| self.is_stale(&status));
        if is_stale && is_directory(status) {
            parent.child(name)?.visit(Path::new(""), &mut |_, _, status| {
                is_stale &= self.is_stale(status);
                Ok(is_stale)
            })?;
        }
        if is_stale {
            parent.remove(name)?;
        }
        Ok(is_stale)
    }
}
