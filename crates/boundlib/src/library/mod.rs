//! An open library: its members, transactions and snapshots.

mod blob;
mod bulk;
mod carry;
mod checker;
mod checkpoint;
mod committer;
mod compact;
mod damage;
mod draft;
mod erasing;
mod handle;
mod info;
mod levels;
mod numbering;
mod observer;
mod open;
mod pace;
pub(crate) mod recover;
mod salvage;
mod stats;
mod table;
mod tag_space;
mod tenure;
mod transaction;
mod turn;
mod unused;
mod verify;
mod versions;
mod volumes;
mod work;
mod writer;

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::{RecordBatch, RecordBatchReader};
use boundlib_io::fork_generation;

pub use blob::BlobReader;
pub use compact::{CompactOptions, Compaction};

pub use damage::Problem;
pub use info::{Info, MemberInfo, Owner, ReaderHold, Span};
pub use observer::{Ending, Observer, OnEnding, set_observer};
pub(crate) use open::format_around;
pub use salvage::{Remnant, Salvage};
pub use stats::Stats;
pub use table::Table;
pub use transaction::Transaction;
pub use verify::Verification;
pub use versions::TagInfo;
pub use work::WorkOptions;

use crate::error::{Error, Result};
use crate::member::{Body, Member, MemberKind};
use crate::options::{IfExists, Refresh, WriteOptions};
use crate::state::{Edit, Snapshot, check_name};
use crate::table::{adopt, index, reader_of, write};
use handle::Shared;
use transaction::Binding;
use writer::{Closing, Intent, Reveals, closed};

/// An open library. Clones share one handle, and any thread may use it. It closes when the last clone and
/// the last of its tables are dropped. In a forked child it is read-only, on the parent's snapshot.
#[derive(Clone)]
pub struct Library {
    shared: Arc<Shared>,
    /// The transaction that it came from, if any.
    binding: Option<Binding>,
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Library").field(&self.name()).finish()
    }
}

impl Library {
    /// How messages name this library.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The absolute path of its first volume.
    pub fn path(&self) -> Option<&Path> {
        self.shared.origin.path.as_deref()
    }

    /// Whether this handle can make changes, in this process.
    pub fn is_writable(&self) -> bool {
        self.shared
            .handle
            .load()
            .as_ref()
            .is_some_and(|handle| handle.writer.is_some() && handle.generation == fork_generation())
    }

    /// Whether it, or a clone of it, has been closed.
    pub fn is_closed(&self) -> bool {
        self.shared.handle.load().is_none()
    }

    /// Rolls back the caller's open transaction, waits for any other thread's, and folds the log into a
    /// checkpoint. Scans and snapshots stay readable.
    pub fn close(&self) -> Result<()> {
        self.shared.close(Closing::Done, self.changing_scope().as_deref())
    }

    /// Says that the job stopped early, so that closing doesn't empty a library that was opened with
    /// [`Mode::Overwrite`](crate::Mode::Overwrite).
    pub fn note_unfinished(&self) {
        self.shared.is_unfinished.store(true, Ordering::Release);
    }

    /// The same, and tells the [observer](crate::set_observer), if there is one, that the job failed and why.
    pub fn note_failure(&self, cause: &str) {
        self.note_unfinished();
        if let Some(observed) = &self.shared.observed {
            observed.note_failure(cause);
        }
    }

    /// Moves to the newest durable commit, and says whether there was a newer one. A reader whose file has been
    /// replaced moves to the new file.
    pub fn refresh(&self) -> Result<bool> {
        let (handle, has_moved) = self.handle_for(Refresh::Auto)?;
        let is_newer = handle.refresh()?;
        handle.published.get().inspect(|now| handle.numbering.refreshed(now.commit_number()));
        Ok(is_newer || has_moved)
    }

    /// Whether it moves to the newest commit at each call.
    pub fn refreshes_itself(&self) -> Result<bool> {
        Ok(self.handle()?.refreshes == Refresh::Auto)
    }

    /// What this handle sees now. In a transaction, that includes its changes.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.view(None, Reveals::Rows)
    }

    /// The same for a look at one `member`, or at any.
    #[inline]
    fn view(&self, member: Option<&str>, reveals: Reveals) -> Result<Snapshot> {
        if let Some(snapshot) = self.transaction_snapshot(member, reveals)? {
            return Ok(snapshot);
        }
        let current = match self.shared.handle.load().as_deref() {
            Some(handle) if handle.generation == fork_generation() => handle.current(),
            _ => self.handle()?.current(),
        };
        current?.ok_or_else(|| closed(self.name()))
    }

    /// Every member's name, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        self.view(None, Reveals::Nothing)?.names()
    }

    /// `None` if there is no such member.
    pub fn kind(&self, name: &str) -> Result<Option<MemberKind>> {
        self.view(Some(name), Reveals::Nothing)?.kind(name)
    }

    /// Whether there is a member of this name.
    pub fn contains(&self, name: &str) -> Result<bool> {
        Ok(self.kind(name)?.is_some())
    }

    /// The table of this name, which must exist.
    pub fn table(&self, name: &str) -> Result<Table> {
        let table = Table::new(self.clone(), name);
        table.schema().map(|_| table)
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
        match (edit.find_listed(name)?, if_exists) {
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
        let (length, rows) = &mut bulk::measure_rows(rows, self.bulk_bytes()?)?;
        self.edit_as(Intent { length: *length, reveals: Reveals::Nothing, ..Intent::on(&[name]) }, |edit| {
            if self.should_append(edit, name, options.if_exists)? {
                options.keep.map_or(Ok(()), |keep| edit.keep_generations(name, keep))?;
                let keyed = index::require_key(edit, name, &options.key);
                let appended = keyed.and_then(|()| write::append_with(edit, name, rows, options.mismatch));
                return appended.map(drop).map_err(|error| error.in_member(name));
            }
            let table = write::build(edit, name, rows, options)?;
            edit.replace_keeping(name, Some(Member::new(Body::Table(Arc::new(table)))), options.keep)
        })?;
        Ok(Table::new(self.clone(), name))
    }

    /// Writes one batch as a table, with the default options.
    pub fn write_batch(&self, name: &str, rows: &RecordBatch) -> Result<Table> {
        self.write(name, reader_of(rows), &WriteOptions::default())
    }

    /// Appends to a table, which is created if need be.
    pub fn append(&self, name: &str, rows: impl RecordBatchReader) -> Result<Table> {
        self.write(name, rows, &WriteOptions { if_exists: IfExists::Append, ..WriteOptions::default() })
    }

    /// Writes all of `source` as a blob, in bounded memory, and returns its length.
    pub fn write_blob(&self, name: &str, source: impl Read) -> Result<u64> {
        check_name(name)?;
        let (length, mut source) = bulk::measure_bytes(source, self.bulk_bytes()?)?;
        self.edit_as(Intent { length, ..Intent::on(&[name]) }, |edit| {
            let tree = blob::build(edit, &mut source)?;
            let length = tree.rows;
            edit.replace(name, Some(Member::new(Body::Blob(tree)))).map(|()| length)
        })
    }

    /// A reader of a blob as it is now.
    pub fn open_blob(&self, name: &str) -> Result<BlobReader> {
        self.snapshot()?.open_blob(name)
    }

    /// All of a blob's bytes.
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
        let length = bulk::length_of(&from, from_name);
        self.edit_as(Intent { length, ..Intent::on(&[name]) }, |edit| {
            match self.should_append(edit, name, if_exists)? {
                true => adopt::append(edit, name, &from, from_name),
                false => adopt::replace(edit, name, &from, from_name),
            }
        })
    }

    /// Gives a member a new name. One that has that name already is removed only with `replace`.
    pub fn rename(&self, old: &str, new: &str, replace: bool) -> Result<()> {
        self.edit_as(Intent::on(&[old, new]), |edit| {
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
        self.edit_as(Intent::on(&[name]), |edit| {
            edit.find_listed(name)?.map_or_else(|| edit.member(name), Ok)?;
            edit.replace(name, None)
        })
    }
}
