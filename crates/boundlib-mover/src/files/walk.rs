//! Lists what a copy's sources hold, each directory before its contents.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use super::directory::refuse_link;
use super::scope::Place;
use super::{Directory, Source, is_part_name};
use crate::error::Context;
use crate::protocol::{EntryKind, Name, RelativePath};
use crate::{Error, Result};

pub(crate) enum Found {
    File(File),
    Null {
        size_bytes: u64,
    },
    /// Something with no chunks.
    Other(EntryKind),
}

struct Level {
    directory: Directory,
    path: Option<RelativePath>,
    names: std::vec::IntoIter<OsString>,
}

pub(crate) struct Walk<'a> {
    sources: std::slice::Iter<'a, Source>,
    levels: Vec<Level>,
}

/// Who named the thing, which decides what a symbolic link means.
#[derive(Clone, Copy, PartialEq)]
enum NamedBy {
    User,
    Peer,
    Directory,
}

impl<'a> Walk<'a> {
    pub fn new(sources: &'a [Source]) -> Walk<'a> {
        Walk { sources: sources.iter(), levels: Vec::new() }
    }

    /// Whether more is to come of the top-level directory that the last entry belongs to.
    pub fn is_inside_tree(&self) -> bool {
        self.levels.iter().any(|level| level.path.is_some() && level.names.len() > 0)
    }

    pub fn next(&mut self) -> Result<Option<(RelativePath, Found)>> {
        loop {
            let (path, visited) = if let Some(level) = self.levels.last_mut() {
                let Some(name) = level.names.next() else {
                    self.levels.pop();
                    continue;
                };
                let path =
                    level.path.as_ref().map_or_else(|| RelativePath::new(&name), |path| path.join(&name))?;
                (Some(path), visit(level.directory.as_fd(), &name, NamedBy::Directory))
            } else {
                let Some(source) = self.sources.next() else { return Ok(None) };
                let visited = match &source.place {
                    &Place::Null { size_bytes } => Ok((Found::Null { size_bytes }, None)),
                    Place::Path(path) => visit(rustix::fs::CWD, path.as_os_str(), NamedBy::User),
                    Place::Beneath { directory, name } => visit(directory.as_fd(), name, NamedBy::Peer),
                };
                (source.name.clone(), visited)
            };
            let (found, level) = match visited {
                Err(error) if path.is_some() => (Found::Other(EntryKind::Failed { error }), None),
                visited => visited?,
            };
            match (level, &path) {
                (Some(level), _) => self.levels.push(Level { path: path.clone(), ..level }),
                (None, None) => return Err(Error::invalid("a source that ends in /. must be a directory")),
                (None, Some(_)) => {}
            }
            if let Some(path) = path {
                return Ok(Some((path, found)));
            }
        }
    }
}

fn visit(parent: BorrowedFd<'_>, name: &OsStr, named_by: NamedBy) -> Result<(Found, Option<Level>)> {
    let (at, follow) = match named_by {
        NamedBy::User => (AtFlags::empty(), OFlags::empty()),
        _ => (AtFlags::SYMLINK_NOFOLLOW, OFlags::NOFOLLOW),
    };
    let open = |flags| {
        let flags = flags | follow | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        rustix::fs::openat(parent, name, flags, Mode::empty()).context("can't open it")
    };
    let mode = rustix::fs::statat(parent, name, at).context("can't open it")?.st_mode;
    let kind = match FileType::from_raw_mode(mode) {
        FileType::RegularFile => return Ok((Found::File(open(OFlags::RDONLY)?.into()), None)),
        FileType::Directory => {
            let directory = Directory(open(OFlags::DIRECTORY)?);
            let mut names = directory.names()?;
            names.retain(|name| !is_part_name(name));
            let level = Level { directory, path: None, names: names.into_iter() };
            return Ok((Found::Other(EntryKind::Directory { mode: mode & 0o777 }), Some(level)));
        }
        FileType::Symlink if named_by == NamedBy::Peer => return Err(refuse_link()),
        FileType::Symlink => {
            let target = rustix::fs::readlinkat(parent, name, Vec::new()).context("can't read the link")?;
            EntryKind::Link { target: Name(target.into_bytes()) }
        }
        _ if named_by == NamedBy::Directory => {
            EntryKind::Skipped { reason: "it is a device, pipe or socket".into() }
        }
        _ => {
            return Err(Error::invalid(
                "it is a device, pipe or socket, and only files and directories are copied",
            ));
        }
    };
    Ok((Found::Other(kind), None))
}
