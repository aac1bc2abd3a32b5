//! An open library: its members, transactions and snapshots.

mod blob;
mod checkpoint;
mod committer;
mod compact;
pub(crate) mod copy;
mod edit;
mod info;
mod open;
pub(crate) mod recover;
mod salvage;
pub(crate) mod snapshot;
mod survey;
mod usage;
mod verify;
mod volumes;
mod work;
mod writer;

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use arc_swap::{ArcSwap, ArcSwapOption};
use arrow_array::{RecordBatch, RecordBatchReader};
use boundlib_io::fork_generation;

pub use blob::BlobReader;
pub use compact::Compaction;
pub(crate) use edit::{Edit, check_name};
pub use info::{Info, MemberInfo, Owner, ReaderHold, Span, Stats};
pub(crate) use open::format_around;
pub use salvage::{Remnant, Salvage};
pub use snapshot::Snapshot;
pub use survey::Problem;
pub use verify::Verification;
pub use work::WorkOptions;

use crate::error::{Error, Result};
use crate::member::{Body, Member, MemberKind};
use crate::options::{IfExists, WriteOptions};
use crate::store::Pager;
use crate::sync::lock;
use crate::table::{Table, reader_of, write};
use snapshot::{Origin, SnapshotCell};
use usage::Usage;
use writer::{Writer, closed};

/// What one process has of an open library.
struct Handle {
    generation: u64,
    /// The newest durable commit that this handle knows.
    published: Arc<SnapshotCell>,
    writer: Option<Writer>,
    auto_refresh: bool,
    refreshing: Mutex<()>,
}

struct Shared {
    name: String,
    origin: Arc<Origin>,
    /// `None` once closed.
    handle: ArcSwapOption<Handle>,
    final_stats: ArcSwap<Stats>,
    usage: Option<Usage>,
}

/// An open library. Clones share one handle, and any thread may use it. It closes when the last clone and
/// the last of its tables are dropped. In a forked child it is read-only, on the parent's snapshot.
#[derive(Clone)]
pub struct Library {
    shared: Arc<Shared>,
}

impl Handle {
    fn refresh(&self) -> Result<bool> {
        let _one_at_a_time = lock(&self.refreshing);
        let is_followable =
            |current: &Snapshot| self.writer.is_none() && !current.state().origin.is_temporary;
        let Some(current) = self.published.get().filter(is_followable) else { return Ok(false) };
        let state = current.state();
        let newer = recover::newest(&state.pager, &state.origin, Some(state))
            .map_err(|error| error.in_library(state.pager.name()))?;
        Ok(newer.map(|newer| self.published.set(Some(Snapshot::new(newer)))).is_some())
    }
}

impl Shared {
    fn close(&self, is_last: bool) -> Result<()> {
        let Some(handle) = self.handle.load_full() else { return Ok(()) };
        if handle.generation != fork_generation() {
            self.handle.store(None);
            // The parent's locks, threads and mutexes are not this process's to touch.
            std::mem::forget(handle);
            return Ok(());
        }
        let stats = handle.stats();
        let result = handle.writer.as_ref().map_or(Ok(()), |writer| writer.close(is_last));
        if let Err(Error::Invalid(_) | Error::Source(_)) = result {
            return result;
        }
        if let Some((stats, last)) = stats.zip(handle.published.get()) {
            self.final_stats.store(Arc::new(Stats::of(last.pager(), (stats.checkpoints, stats.log_commits))));
        }
        self.handle.store(None);
        handle.published.set(None);
        if let Some(usage) = &self.usage {
            usage.finish(Some(&self.final_stats.load()), result.as_ref().err());
        }
        result
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Every acknowledged commit is durable already.
        let _ = self.close(true);
    }
}

impl Library {
    fn new(pager: &Pager, origin: Arc<Origin>, handle: Handle) -> Library {
        let (handle, final_stats) =
            (ArcSwapOption::from_pointee(handle), ArcSwap::from_pointee(Stats::of(pager, (0, 0))));
        let usage = Usage::start(pager.name(), origin.path.as_deref());
        Library {
            shared: Arc::new(Shared { name: pager.name().to_owned(), origin, handle, final_stats, usage }),
        }
    }

    fn handle(&self) -> Result<Arc<Handle>> {
        self.handle_for(false).map(|(handle, _)| handle)
    }

    /// This process's handle, and whether it had to move to the newest commit: a forked child that is about to
    /// refresh can do without its parent's snapshot.
    fn handle_for(&self, is_refreshing: bool) -> Result<(Arc<Handle>, bool)> {
        let handle = self.shared.handle.load_full().ok_or_else(|| closed(self.name()))?;
        if handle.generation == fork_generation() {
            return Ok((handle, false));
        }
        let parents = handle.published.get().ok_or_else(|| closed(self.name()))?;
        let (snapshot, has_moved) = match parents.here() {
            Err(Error::SnapshotExpired(_)) if is_refreshing || handle.auto_refresh => {
                (Snapshot::new(recover::inherit_newest(parents.state())?), true)
            }
            snapshot => (snapshot?, false),
        };
        let own = Arc::new(Handle::reading(snapshot, handle.auto_refresh));
        self.shared.handle.store(Some(own.clone()));
        std::mem::forget(handle);
        Ok((own, has_moved))
    }

    fn writer_of<'a>(&self, handle: &'a Handle) -> Result<&'a Writer> {
        handle.writer.as_ref().ok_or_else(|| {
            Error::ReadOnly(format!(
                "{} is read-only here: it was opened for reading, or came from another process. Open it with \
                 mode \"a\" to change it.",
                self.name()
            ))
        })
    }

    pub(crate) fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        self.writer_of(&*self.handle()?)?.edit(change)
    }

    /// How messages name this library.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The absolute path of its first volume.
    pub fn path(&self) -> Option<&Path> {
        self.shared.origin.path.as_deref()
    }

    pub fn is_writable(&self) -> bool {
        self.shared
            .handle
            .load()
            .as_ref()
            .is_some_and(|handle| handle.writer.is_some() && handle.generation == fork_generation())
    }

    pub fn is_closed(&self) -> bool {
        self.shared.handle.load().is_none()
    }

    /// Rolls back this thread's open transaction, folds the log into a checkpoint, and lets another
    /// process write. Scans and snapshots stay readable.
    pub fn close(&self) -> Result<()> {
        self.shared.close(false)
    }

    /// Moves a reader to the newest durable commit, and says whether there was a newer one.
    pub fn refresh(&self) -> Result<bool> {
        let (handle, has_moved) = self.handle_for(true)?;
        Ok(handle.refresh()? || has_moved)
    }

    /// What the calling thread sees now, its own transaction included.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let see = |handle: &Handle| {
            if handle.auto_refresh {
                handle.refresh()?;
            }
            let own = handle.writer.as_ref().and_then(Writer::own_snapshot);
            own.or_else(|| handle.published.get()).ok_or_else(|| closed(self.name()))
        };
        match self.shared.handle.load().as_deref() {
            Some(handle) if handle.generation == fork_generation() => see(handle),
            _ => see(&*self.handle()?),
        }
    }

    /// Every member's name, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        self.snapshot()?.names()
    }

    pub fn kind(&self, name: &str) -> Result<Option<MemberKind>> {
        self.snapshot()?.kind(name)
    }

    pub fn contains(&self, name: &str) -> Result<bool> {
        Ok(self.kind(name)?.is_some())
    }

    pub fn table(&self, name: &str) -> Result<Table> {
        let table = Table::new(self.clone(), name);
        table.snapshot().map(|_| table)
    }

    fn exists(&self, name: &str) -> Error {
        Error::Exists(format!(
            "{} already has a member {name:?}. Choose another name, or ask to replace it.",
            self.name()
        ))
    }

    /// Whether a write to `name` is to be an append.
    fn should_append(&self, edit: &Edit, name: &str, if_exists: IfExists) -> Result<bool> {
        check_name(name)?;
        match (edit.find(name)?, if_exists) {
            (Some(_), IfExists::Fail) => Err(self.exists(name)),
            (found, _) => Ok(found.is_some() && if_exists == IfExists::Append),
        }
    }

    /// Writes a stream as a table, in bounded memory. `rows` is pulled on the calling thread, and may be a
    /// scan of the table that it replaces.
    pub fn write(
        &self,
        name: &str,
        mut rows: impl RecordBatchReader,
        options: &WriteOptions,
    ) -> Result<Table> {
        self.write_stream(name, &mut rows, options)
    }

    fn write_stream(
        &self,
        name: &str,
        rows: &mut dyn RecordBatchReader,
        options: &WriteOptions,
    ) -> Result<Table> {
        self.edit(|edit| {
            if self.should_append(edit, name, options.if_exists)? {
                return write::append(edit, name, rows).map(drop).map_err(|error| error.in_member(name));
            }
            let table = write::build(edit, name, rows, options)?;
            edit.replace(name, Some(Member::new(Body::Table(Arc::new(table)))))
        })?;
        Ok(Table::new(self.clone(), name))
    }

    pub fn write_batch(&self, name: &str, rows: &RecordBatch) -> Result<Table> {
        self.write(name, reader_of(rows), &WriteOptions::default())
    }

    /// Appends to a table, which is created if need be.
    pub fn append(&self, name: &str, rows: impl RecordBatchReader) -> Result<Table> {
        self.write(name, rows, &WriteOptions { if_exists: IfExists::Append, ..WriteOptions::default() })
    }

    /// Writes all of `source` as a blob, in bounded memory, and returns its length.
    pub fn write_blob(&self, name: &str, mut source: impl Read) -> Result<u64> {
        check_name(name)?;
        self.edit(|edit| {
            let tree = blob::build(edit, &mut source)?;
            let length = tree.rows;
            edit.replace(name, Some(Member::new(Body::Blob(tree)))).map(|()| length)
        })
    }

    pub fn open_blob(&self, name: &str) -> Result<BlobReader> {
        self.snapshot()?.open_blob(name)
    }

    pub fn read_blob(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let failed = |error: std::io::Error| {
            error.downcast().unwrap_or_else(|source| Error::io(format!("can't read blob {name:?}"), source))
        };
        self.open_blob(name)?.read_to_end(&mut bytes).map_err(failed)?;
        Ok(bytes)
    }

    /// Copies a member of any library to `name`, without decoding its pages. An append does decode them
    /// where the two tables' types, groups or categories differ.
    pub fn copy_member(
        &self,
        name: &str,
        from: &Snapshot,
        from_name: &str,
        if_exists: IfExists,
    ) -> Result<()> {
        let from = from.here()?;
        self.edit(|edit| match self.should_append(edit, name, if_exists)? {
            true => copy::append(edit, name, &from, from_name),
            false => copy::replace(edit, name, &from, from_name),
        })
    }

    pub fn rename(&self, old: &str, new: &str, replace: bool) -> Result<()> {
        self.edit(|edit| {
            let member = edit.member(old)?;
            if old == new {
                return Ok(());
            }
            self.should_append(edit, new, if replace { IfExists::Replace } else { IfExists::Fail })?;
            edit.set(old, None)?;
            edit.replace(new, Some(Member::clone(&member)))
        })
    }

    /// Removes a member. This works on a full disk.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.edit(|edit| edit.member(name).and_then(|_| edit.replace(name, None)))
    }

    /// Runs `changes` as one transaction: all or nothing, across members. It reads its own writes, and other
    /// threads' changes wait for it.
    pub fn transaction<T>(&self, changes: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Open<'a>(&'a Library);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                let _ = self.0.rollback();
            }
        }
        self.begin()?;
        let open = Open(self);
        let value = changes()?;
        std::mem::forget(open);
        self.commit().map(|()| value)
    }

    /// Starts a transaction that the calling thread must end. One inside another is a savepoint.
    pub fn begin(&self) -> Result<()> {
        self.writer_of(&*self.handle()?)?.begin()
    }

    pub fn commit(&self) -> Result<()> {
        self.writer_of(&*self.handle()?)?.commit()
    }

    pub fn rollback(&self) -> Result<()> {
        self.writer_of(&*self.handle()?)?.rollback()
    }
}
