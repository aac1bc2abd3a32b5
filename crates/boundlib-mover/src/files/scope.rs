//! From the path in a request to a source or a destination.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use super::{Directory, is_part_name};
use crate::error::Context;
use crate::protocol::{DEPTH_MAX, FILE_BYTES_MAX, RelativePath};
use crate::{Error, Result};

const NULL: &[u8] = b"null:";

/// What paths may reach.
pub(crate) enum Scope {
    /// Whatever this process's user can.
    Anywhere,
    /// Only what lies in this directory, with no link followed. A path begins with the share's name.
    Share(Directory),
    /// Only the null source and sink.
    Nothing,
}

pub(crate) struct Source {
    /// What the copy is called, or none to copy a directory's contents.
    pub name: Option<RelativePath>,
    pub(super) place: Place,
}

pub(super) enum Place {
    Null { size_bytes: u64 },
    Path(PathBuf),
    Beneath { directory: Directory, name: OsString },
}

#[derive(Clone)]
pub(crate) enum Destination {
    Null,
    Into(Arc<Directory>),
    /// The one source takes this name.
    As(Arc<Directory>, OsString),
}

/// The name that `path` is copied under. A path that ends in `.` stands for a directory's contents.
pub(crate) fn source_name(path: &OsStr) -> Result<Option<RelativePath>> {
    if path.as_bytes().starts_with(NULL) {
        return RelativePath::new("null").map(Some);
    }
    match path.as_bytes().split(|&byte| byte == b'/').rfind(|name| !name.is_empty()) {
        None | Some(b"." | b".." | b"~") => Ok(None),
        Some(name) => RelativePath::new(OsStr::from_bytes(name)).map(Some),
    }
}

/// The names after the share's own.
fn names_in_share(path: &OsStr) -> Result<Vec<&OsStr>> {
    let leaves = || Error::denied(format_args!("the path {path:?} leaves its share"));
    let steps: Vec<_> = path.as_bytes().split(|&byte| byte == b'/').skip(1).map(OsStr::from_bytes).collect();
    let is_absolute = steps.len() > 1 && steps[0].is_empty();
    if is_absolute || steps.iter().any(|step| *step == ".." || is_part_name(step)) {
        return Err(leaves());
    }
    let names: Vec<_> = steps.into_iter().filter(|step| !step.is_empty() && *step != ".").collect();
    if names.len() > DEPTH_MAX {
        return Err(Error::invalid(format_args!("the path is deeper than {DEPTH_MAX} levels")));
    }
    Ok(names)
}

/// Creates what is missing of a directory's path, durably.
fn make_path(path: &Path) -> Result<Directory> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    if let (false, Some(parent), Some(name)) = (path.exists(), path.parent(), path.file_name()) {
        let parent = make_path(parent)?;
        parent.make_child(name).map_err(|error| error.about(path.display()))?;
        parent.flush()?;
    }
    Directory::open(path)
}

impl Scope {
    pub fn is_null(path: &OsStr) -> bool {
        path.as_bytes().starts_with(NULL)
    }

    pub fn source(&self, path: &OsStr) -> Result<Source> {
        let place = match (path.as_bytes().strip_prefix(NULL), self) {
            (Some(size), _) => match boundlib::parse_size(&String::from_utf8_lossy(size)) {
                Ok(size_bytes @ ..=FILE_BYTES_MAX) => Place::Null { size_bytes },
                _ => return Err(Error::invalid("the null source needs a size, as in null:1GiB")),
            },
            (None, Scope::Anywhere) => {
                let path = Path::new(if path.is_empty() { OsStr::new(".") } else { path });
                path.symlink_metadata().context(path.display())?;
                Place::Path(path.to_owned())
            }
            (None, Scope::Share(share)) => {
                let mut names = names_in_share(path)?;
                let name = names.pop().unwrap_or(OsStr::new(".")).to_owned();
                Place::Beneath { directory: share.descend(names)?, name }
            }
            (None, Scope::Nothing) => return Err(Error::denied("there is no such share")),
        };
        Ok(Source { name: source_name(path)?, place })
    }

    /// As with cp, a path is copied into if it is a directory. A final slash says so, and creates it.
    pub fn destination(&self, path: &OsStr, into: Option<bool>) -> Result<Destination> {
        let last = OsStr::from_bytes(path.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        let into = if matches!(last.as_bytes(), b"" | b"." | b"..") { Some(true) } else { into };
        match self {
            _ if path.as_bytes() == NULL => Ok(Destination::Null),
            _ if Scope::is_null(path) => {
                Err(Error::invalid("the null sink is written null: with nothing after it"))
            }
            Scope::Anywhere if into.unwrap_or_else(|| Path::new(path).is_dir()) => {
                Ok(Destination::Into(make_path(Path::new(path))?.into()))
            }
            Scope::Anywhere => {
                // The user's own link leads to the file to replace.
                let path = Path::new(path).canonicalize().unwrap_or_else(|_| path.into());
                let parent =
                    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
                Ok(Destination::As(
                    Directory::open(parent)?.into(),
                    path.file_name().unwrap_or(last).to_owned(),
                ))
            }
            Scope::Share(share) => {
                let mut names = names_in_share(path)?;
                if into != Some(true)
                    && let Some(name) = names.pop()
                {
                    let parent = share.descend(names)?;
                    return Ok(match parent.kind(name)? {
                        Some(FileType::Directory | FileType::Symlink) if into.is_none() => {
                            Destination::Into(parent.child(name)?.into())
                        }
                        _ => Destination::As(parent.into(), name.to_owned()),
                    });
                }
                let mut directory = share.descend([])?;
                for name in names {
                    if directory.make_child(name).map_err(|error| error.about(name.display()))? {
                        directory.flush()?;
                    }
                    directory = directory.child(name)?;
                }
                Ok(Destination::Into(directory.into()))
            }
            Scope::Nothing => Err(Error::denied("there is no such share")),
        }
    }
}
