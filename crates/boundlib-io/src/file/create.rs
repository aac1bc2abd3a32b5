//! Files that get their name only once they are whole.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::sys::descriptor_path;

/// Who may use a file: its mode and its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    mode: Mode,
    group: u32,
}

/// Reading and writing, for the file's owner alone.
const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

impl Permissions {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        let status = file.metadata()?;
        Ok(Self { mode: Mode::from_raw_mode(status.mode() & 0o666), group: status.gid() })
    }

    /// Widens a private file. It stays private where the file system has no modes to set.
    fn grant(self, file: &File) {
        // The group's rights were given to that group, and must not pass to another.
        let has_group = std::os::unix::fs::fchown(file, None, Some(self.group)).is_ok();
        let mode = if has_group { self.mode } else { self.mode.difference(Mode::RWXG) };
        let _ = rustix::fs::fchmod(file, mode | PRIVATE);
    }
}

pub(crate) struct NewFile {
    file: File,
    temporary: PathBuf,
    /// Whether `temporary` is a name in the directory. If not, a crash leaves nothing behind.
    is_named: bool,
    target: PathBuf,
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl NewFile {
    pub fn beside(target: &Path, permissions: Option<Permissions>) -> io::Result<Self> {
        if target.symlink_metadata().is_ok() {
            return Err(Errno::EXIST.into());
        }
        let Some(permissions) = permissions else {
            return Self::unpublished(target, Mode::from_raw_mode(0o666));
        };
        Self::unpublished(target, PRIVATE).inspect(|new| permissions.grant(&new.file))
    }

    /// A file that will never have a name.
    pub fn scratch(directory: &Path) -> io::Result<Self> {
        Self::unpublished(&directory.join("(scratch)"), PRIVATE)
    }

    fn unpublished(target: &Path, mode: Mode) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        if let Ok(file) =
            rustix::fs::open(directory_of(target), flags | OFlags::TMPFILE, mode).map(File::from)
            && let temporary = descriptor_path(&file)
            && temporary.exists()
        {
            return Ok(Self { file, temporary, is_named: false, target: target.into() });
        }
        Self::named(target, mode)
    }

    fn named(target: &Path, mode: Mode) -> io::Result<Self> {
        let salt = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let temporary = directory_of(target).join(format!(".boundlib-{salt:016x}.tmp"));
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::open(&temporary, flags, mode)?.into();
        Ok(Self { file, temporary, is_named: true, target: target.into() })
    }

    pub fn temporary_path(&self) -> &Path {
        &self.temporary
    }

    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Gives the file its name, unless the name is taken.
    pub fn name(&self) -> io::Result<()> {
        let link = || rustix::fs::linkat(CWD, &self.temporary, CWD, &self.target, AtFlags::SYMLINK_FOLLOW);
        if self.is_named {
            // Some file systems lack hard links, and others this kind of rename.
            let renamed =
                rustix::fs::renameat_with(CWD, &self.temporary, CWD, &self.target, RenameFlags::NOREPLACE);
            renamed.or_else(|error| if error == Errno::EXIST { Err(error) } else { link() })?;
        } else {
            link()?;
        }
        Ok(())
    }

    pub fn flush_name(&self) -> io::Result<()> {
        self.file.sync_all()?;
        match File::open(directory_of(&self.target)).and_then(|directory| directory.sync_all()) {
            // A directory that can't be read or flushed: flush its whole file system.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EINVAL)) => {
                Ok(rustix::fs::syncfs(&self.file)?)
            }
            outcome => outcome,
        }
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if self.is_named {
            let _ = fs::remove_file(&self.temporary);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_temporary_replaces_nothing_and_leaves_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().join("a");
        let (winner, loser) =
            (NewFile::named(&target, PRIVATE).unwrap(), NewFile::named(&target, PRIVATE).unwrap());
        fs::write(winner.temporary_path(), "first").unwrap();
        winner.name().unwrap();
        assert_eq!(loser.name().unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        drop((winner, loser));
        assert_eq!(fs::read(&target).unwrap(), b"first");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
