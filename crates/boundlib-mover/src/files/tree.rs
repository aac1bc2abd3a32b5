//! Where a sender's entries go. A directory that is new at the destination is filled under a hidden
//! name, so that it too appears whole or not at all.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, Stat};

use super::directory::exists;
use super::part::{check_owner, claim, part_name};
use super::{Directory, is_part_name};
use crate::error::Context;
use crate::net::Halt;
use crate::protocol::{FileEntry, Name, RelativePath, Verdict};
use crate::{Error, ErrorKind, Result};

/// The place of one entry.
pub(crate) struct Target {
    pub directory: Arc<Directory>,
    pub name: OsString,
    pub replace: bool,
}

pub(crate) struct Tree {
    root: Arc<Directory>,
    /// The name that the only top-level entry takes.
    rename: Option<OsString>,
    /// The only top-level name that the sender may use.
    only: Option<OsString>,
    replace: bool,
    hidden: Option<Hidden>,
    last_parent: Option<(PathBuf, Arc<Directory>)>,
    unflushed: Vec<Arc<Directory>>,
}

/// A new top-level directory.
struct Hidden {
    name: OsString,
    directory: Directory,
    /// What earlier attempts left in it and the sender has not offered since. Unlike a list of what was
    /// offered, this can't grow past what is on the disk.
    leftovers: HashSet<PathBuf>,
}

impl Tree {
    pub fn new(
        root: Arc<Directory>,
        rename: Option<OsString>,
        only: Option<OsString>,
        replace: bool,
    ) -> Tree {
        Tree { root, rename, only, replace, hidden: None, last_parent: None, unflushed: Vec::new() }
    }

    /// Refuses names that an honest sender would not offer.
    pub fn admit(&mut self, path: &RelativePath) -> Result<()> {
        if self.rename.is_some() {
            self.only.get_or_insert_with(|| path.first().to_owned());
        }
        if self.only.as_ref().is_some_and(|only| only != path.first()) || path.components().any(is_part_name)
        {
            return Err(Error::protocol(format_args!("it offered \"{path}\", which was not asked for")));
        }
        Ok(())
    }

    pub fn target(&mut self, path: &RelativePath) -> Result<Target> {
        let top = self.rename.as_deref().unwrap_or(path.first());
        if path.depth() == 0 {
            return Ok(Target { directory: self.root.clone(), name: top.to_owned(), replace: self.replace });
        }
        let mut hidden = self.hidden.as_mut().filter(|hidden| hidden.name == top);
        if let Some(hidden) = &mut hidden {
            hidden.leftovers.remove(&path.components().skip(1).collect::<PathBuf>());
        }
        let parent: PathBuf = path.parents().collect();
        let directory = match (&self.last_parent, &hidden) {
            (Some((last, directory)), _) if *last == parent => directory.clone(),
            (_, Some(hidden)) => hidden.directory.descend(path.parents().skip(1))?.into(),
            (_, None) => self.root.descend(std::iter::once(top).chain(path.parents().skip(1)))?.into(),
        };
        self.last_parent = Some((parent, directory.clone()));
        Ok(Target { directory, name: path.last().to_owned(), replace: self.replace || hidden.is_some() })
    }

    pub fn make_directory(&mut self, path: &RelativePath, mode: u32, halt: &Halt) -> Result<()> {
        let target = self.target(path)?;
        // Its owner must be able to fill it.
        let mode = mode & 0o777 | 0o700;
        match target.existing(FileType::Directory)? {
            Some(_) => {}
            None if path.depth() == 0 => self.hide(target.name, mode, halt)?,
            None => {
                target.directory.make_child(&target.name)?;
                let _ = rustix::fs::fchmod(target.directory.child(&target.name)?, Mode::from_raw_mode(mode));
                self.touch(&target.directory);
            }
        }
        Ok(())
    }

    fn hide(&mut self, name: OsString, mode: u32, halt: &Halt) -> Result<()> {
        if self.hidden.is_some() {
            return Err(Error::protocol("a directory began before the last had ended"));
        }
        let part = part_name(&name, ".tree");
        let is_new = self.root.make_child(&part)?;
        let file = File::from(self.root.child(&part)?.0);
        if !is_new {
            check_owner(&self.root, &part, &file)?;
        }
        if !claim(&self.root, &part, &file, halt)? {
            return Err(Error::new(ErrorKind::Busy, "another copy has just written it"));
        }
        let _ = rustix::fs::fchmod(&file, Mode::from_raw_mode(mode));
        let (directory, mut leftovers) = (Directory(file.into()), HashSet::new());
        directory.visit(Path::new(""), &mut |_, path, _| {
            leftovers.insert(path.to_owned());
            Ok(true)
        })?;
        self.hidden = Some(Hidden { name, directory, leftovers });
        Ok(())
    }

    pub fn make_link(&mut self, path: &RelativePath, link: &Name) -> Result<Verdict> {
        if !path.contains_link_to(link) {
            let link = link.as_os_str().display();
            return Ok(Verdict::Skipped(format!(
                "it is a symbolic link to {link}, outside what is being copied"
            )));
        }
        let target = self.target(path)?;
        let Target { directory, name, replace } = &target;
        if target.existing(FileType::Symlink)?.is_some()
            && rustix::fs::readlinkat(directory, name, Vec::new()).is_ok_and(|old| old.as_bytes() == link.0)
        {
            return Ok(Verdict::Unchanged);
        }
        let part = part_name(name, ".link");
        let remove_part = || rustix::fs::unlinkat(directory, &part, AtFlags::empty());
        let _ = remove_part();
        rustix::fs::symlinkat(link.as_os_str(), directory, &part).context("can't create the link")?;
        directory.rename(&part, name, *replace).inspect_err(|_| _ = remove_part())?;
        self.touch(directory);
        Ok(Verdict::Copied)
    }

    /// Whether entries are going into a directory that will appear only if all of them arrive.
    pub fn is_hiding(&self) -> bool {
        self.hidden.is_some()
    }

    /// Notes that a directory has a new name in it.
    pub fn touch(&mut self, directory: &Arc<Directory>) {
        if !self.unflushed.iter().any(|known| Arc::ptr_eq(known, directory)) {
            self.unflushed.push(directory.clone());
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.unflushed.drain(..).try_for_each(|directory| directory.flush())
    }

    /// Ends a top-level directory. If it is new it gets its name, or stays hidden for the next attempt.
    pub fn close(&mut self, is_whole: bool) -> Result<()> {
        self.last_parent = None;
        let Some(hidden) = self.hidden.take() else { return Ok(()) };
        if is_whole {
            if !hidden.leftovers.is_empty() {
                hidden.prune()?;
            }
            let part = part_name(&hidden.name, ".tree");
            self.root
                .rename(&part, &hidden.name, false)
                .map_err(|error| error.about(hidden.name.display()))?;
            self.root.flush()?;
        }
        Ok(())
    }
}

impl Hidden {
    /// Removes what earlier attempts brought and the source no longer has.
    fn prune(&self) -> Result<()> {
        self.directory.visit(Path::new(""), &mut |parent, path, _| {
            if !self.leftovers.contains(path) {
                return Ok(true);
            }
            parent
                .remove(path.file_name().unwrap_or_default())
                .map_err(|error| error.about(path.display()))?;
            parent.flush().map(|()| false)
        })
    }
}

impl Target {
    /// What is there now. One kind of thing never replaces another.
    pub fn existing(&self, kind: FileType) -> Result<Option<Stat>> {
        match self.directory.status(&self.name)? {
            Some(status) if FileType::from_raw_mode(status.st_mode) != kind => Err(Error::new(
                ErrorKind::Exists,
                "the destination has another kind of thing by that name; remove it or copy to another name",
            )),
            status => Ok(status),
        }
    }

    /// Whether `file` needs sending: not if one of its size and time is there, as an earlier copy leaves it.
    pub fn needs(&self, file: &FileEntry, resend: bool) -> Result<bool> {
        let Some(status) = self.existing(FileType::RegularFile)? else { return Ok(true) };
        let is_same_time = file.modified.is_some_and(|(seconds, nanoseconds)| {
            // The destination's file system may keep coarser times.
            let kept = [1, 100, 1000, 1_000_000_000].map(|grain| nanoseconds - nanoseconds % grain);
            status.st_mtime == seconds && kept.contains(&(status.st_mtime_nsec as u32))
        });
        match is_same_time && status.st_size as u64 == file.size && !resend {
            true => Ok(false),
            false if self.replace => Ok(true),
            false => Err(exists()),
        }
    }
}
