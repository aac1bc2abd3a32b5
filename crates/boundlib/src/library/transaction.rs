//! Transactions as values, and which one a call belongs to.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use super::Library;
use super::levels::Scope;
use super::writer::{Intent, Length, Members, Reveals};
use crate::error::Result;
use crate::state::{Edit, Snapshot};

/// An open transaction, or a savepoint in one, from [`Library::begin`]. Dropping it rolls it back.
///
/// It dereferences to a [`Library`] whose reads and changes are the transaction's. So are those of that
/// library's clones and tables, on any thread. Once it has ended they read as the library does, and refuse changes.
///
/// ```
/// # let library = boundlib::Library::work(&Default::default())?;
/// let transaction = library.begin()?;
/// transaction.write_blob("model", &b"weights"[..])?;
/// assert!(transaction.contains("model")? && !library.contains("model")?);
/// transaction.commit()?;
/// assert!(library.contains("model")?);
/// # Ok::<(), boundlib::Error>(())
/// ```
#[must_use = "dropping a transaction rolls it back"]
pub struct Transaction {
    library: Library,
    scope: Arc<Scope>,
}

/// Ties a [`Library`] to a transaction.
#[derive(Clone)]
pub(super) enum Binding {
    /// Its reads and changes are the transaction's.
    Whole(Arc<Scope>),
    /// Its reads are, and its changes are not.
    Reads(Arc<Scope>),
}

thread_local! {
    /// The libraries whose [`Library::run`] this thread is in, from the outermost on.
    static RUNNING: RefCell<Vec<Library>> = const { RefCell::new(Vec::new()) };
}

impl Binding {
    fn for_reading(&self) -> Option<&Arc<Scope>> {
        let (Binding::Whole(scope) | Binding::Reads(scope)) = self;
        Some(scope)
    }

    fn for_changing(&self) -> Option<&Arc<Scope>> {
        if let Binding::Whole(scope) = self { Some(scope) } else { None }
    }
}

impl Transaction {
    /// Keeps the changes. Those of the outermost transaction are durable when this returns. It waits for
    /// other threads' changes through the transaction, and undoes all if it fails.
    pub fn commit(self) -> Result<()> {
        self.scope.commit()
    }

    /// Undoes the changes, and those of any savepoints that are still open in it.
    pub fn rollback(self) {}
}

impl Deref for Transaction {
    type Target = Library;

    fn deref(&self) -> &Library {
        &self.library
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.scope.roll_back();
    }
}

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Transaction").field(&self.name()).finish()
    }
}

impl Library {
    /// Begins a transaction: all or nothing, across members. It reads its own writes, and other changes wait
    /// for it. One begun in another is a savepoint.
    pub fn begin(&self) -> Result<Transaction> {
        self.begin_as(Intent::on(&[]))
    }

    /// Begins a long transaction that changes `members`. Others' changes to those wait for it, and the rest go on
    /// and are not seen by it. If it changes any other member, and so has someone else, its commit is a
    /// [`Conflict`](crate::Error::Conflict).
    pub fn begin_bulk(&self, members: &[&str]) -> Result<Transaction> {
        self.begin_as(Intent { length: Length::Long, ..Intent::on(members) })
    }

    fn begin_as(&self, intent: Intent) -> Result<Transaction> {
        let scope = match self.changing_scope() {
            Some(outer) => outer.savepoint()?,
            None => {
                let writer = self.writer_of(&*self.handle()?)?.clone();
                let draft = writer.begin_as(intent)?;
                Scope::outermost(writer, draft)
            }
        };
        Ok(Transaction { library: self.bound(Binding::Whole(scope.clone())), scope })
    }

    /// Runs `changes` as one transaction, to which all that they do with this library and its tables on the
    /// calling thread belongs. For other threads to take part, use [`begin`](Library::begin).
    pub fn transaction<T>(&self, changes: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = self.begin()?;
        let value = transaction.run(changes)?;
        transaction.commit().map(|()| value)
    }

    /// While `work` runs, the calling thread's other handles on this library act as this one does, so
    /// that tables taken before a transaction belong to it. This is for fronts, and not a stable interface.
    #[doc(hidden)]
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Running;
        impl Drop for Running {
            fn drop(&mut self) {
                drop(RUNNING.try_with(|running| running.borrow_mut().pop()));
            }
        }
        let _running = RUNNING.try_with(|running| running.borrow_mut().push(self.clone())).map(|()| Running);
        work()
    }

    /// A handle that reads this one's transaction, and whose changes are not part of it. This is for fronts.
    #[doc(hidden)]
    pub fn onlooker(&self) -> Library {
        match self.binding.as_ref().and_then(Binding::for_reading) {
            Some(scope) => self.bound(Binding::Reads(scope.clone())),
            None => self.clone(),
        }
    }

    /// Whether this handle, under `other`'s [`run`](Library::run), reads something else than it does by itself.
    /// This is for fronts.
    #[doc(hidden)]
    pub fn gives_way_to(&self, other: &Library) -> bool {
        let Some(theirs) = other.own_open_scope().filter(|_| self.is_same_handle(other)) else {
            return false;
        };
        self.own_open_scope().is_none_or(|own| theirs.is_within(own) && !Arc::ptr_eq(theirs, own))
    }

    /// Whether both came from one call to open. This is for fronts.
    #[doc(hidden)]
    pub fn is_same_handle(&self, other: &Library) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// Whether this handle sees changes to a member that are not committed, and that other processes can't see.
    pub fn has_uncommitted_changes(&self, member: &str) -> bool {
        self.reading_scope().is_some_and(|scope| scope.has_changed(member))
    }

    fn bound(&self, binding: Binding) -> Library {
        Library { shared: self.shared.clone(), binding: Some(binding) }
    }

    #[inline]
    fn running(&self, choose: fn(&Binding) -> Option<&Arc<Scope>>) -> Option<Arc<Scope>> {
        let find = |running: &RefCell<Vec<Library>>| {
            let running = running.borrow();
            let mut same = running.iter().rev().filter(|other| other.is_same_handle(self));
            same.find_map(|other| choose(other.binding.as_ref()?)).cloned()
        };
        RUNNING.try_with(find).ok().flatten()
    }

    /// The level that a call belongs to: this handle's own, or a savepoint in it that the thread is running.
    #[inline]
    fn scope(own: Option<&Arc<Scope>>, running: Option<Arc<Scope>>) -> Option<Arc<Scope>> {
        match (own, running) {
            (Some(own), Some(running)) if running.is_within(own) => Some(running),
            (own, running) => own.cloned().or(running),
        }
    }

    pub(super) fn changing_scope(&self) -> Option<Arc<Scope>> {
        Library::scope(
            self.binding.as_ref().and_then(Binding::for_changing),
            self.running(Binding::for_changing),
        )
    }

    /// A handle that has outlived its level reads as one of the level around it or, if none is open, as any other.
    #[inline]
    fn own_open_scope(&self) -> Option<&Arc<Scope>> {
        self.binding.as_ref()?.for_reading()?.nearest_open()
    }

    #[inline]
    fn reading_scope(&self) -> Option<Arc<Scope>> {
        Library::scope(self.own_open_scope(), self.running(Binding::for_reading))
    }

    /// The state of the transaction that a read belongs to, if there is one.
    #[inline]
    pub(super) fn transaction_snapshot(
        &self,
        member: Option<&str>,
        reveals: Reveals,
    ) -> Result<Option<Snapshot>> {
        self.reading_scope().map_or(Ok(None), |scope| scope.snapshot(member, reveals))
    }

    /// Makes one change, as a transaction of its own or as a part of the one that the call belongs to.
    pub(crate) fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        self.edit_as(Intent { members: Members::Any, ..Intent::on(&[]) }, change)
    }

    /// The same for a change of which more is known ahead.
    pub(super) fn edit_as<T>(
        &self,
        intent: Intent,
        change: impl FnOnce(&mut Edit) -> Result<T>,
    ) -> Result<T> {
        match self.changing_scope() {
            Some(scope) => scope.edit(intent, change),
            None => self.writer_of(&*self.handle()?)?.edit_as(intent, change),
        }
    }
}
