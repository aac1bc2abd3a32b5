//! A directory that both ends of a transfer see.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;

use super::{Directory, path_of};
use crate::error::Context;
use crate::protocol::RelativePath;
use crate::{Error, Result};

pub(crate) struct SharedStorage {
    pub directory: Arc<Directory>,
    path: PathBuf,
}

impl SharedStorage {
    pub fn open(path: &Path) -> Result<SharedStorage> {
        let path = path.canonicalize().context(format_args!("shared storage {}", path.display()))?;
        Ok(SharedStorage { directory: Directory::open(&path)?.into(), path })
    }

    /// Where an open file lies in shared storage, if it does.
    pub fn locate(&self, file: &File) -> Option<RelativePath> {
        RelativePath::new(path_of(file).read_link().ok()?.strip_prefix(&self.path).ok()?).ok()
    }

    /// Opens the file that the other end means, which must be `size_bytes` long here too.
    pub fn open_file(&self, path: &RelativePath, access: OFlags, size_bytes: u64) -> Result<File> {
        let file = self.directory.descend(path.parents())?.open_file(path.last(), access)?;
        if file.metadata().context("can't open it")?.len() != size_bytes {
            return Err(Error::invalid("it has another size at this end"));
        }
        Ok(file)
    }
}
