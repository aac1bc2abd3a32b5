//! The library at one commit.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use boundlib_io::{Naming, fork_generation};

use super::{Tags, View, fork};
use crate::catalog::Catalog;
use crate::error::{Error, Result, listing};
use crate::member::{Body, Member, MemberKind, TableState};
use crate::store::locks::Pin;
use crate::store::root::Root;
use crate::store::{CommitPolicy, Pager};

use crate::wire::Extensions;

/// The log position of a commit that a writer made in memory, or that lies inside a frame.
pub(crate) const POSITION_UNKNOWN: u64 = u64::MAX;

/// A few more than a message shows, so that it can tell that there are more.
const NAMES_LISTED: usize = 16;

/// What never changes about an open library.
pub(crate) struct Origin {
    pub path: Option<PathBuf>,
    pub policy: &'static dyn CommitPolicy,
}

#[derive(Clone)]
pub(crate) struct State {
    pub pager: Arc<Pager>,
    pub origin: Arc<Origin>,
    /// The root of the checkpoint that this follows.
    pub root: Arc<Root>,
    pub pin: Option<Arc<Pin>>,
    pub commit: u64,
    /// Where the log's next frame would start, or `POSITION_UNKNOWN`.
    pub log_position: u64,
    pub catalog: Catalog,
    pub tags: Tags,
    /// Set if `catalog` is of an earlier version than `commit`.
    pub view: Option<Arc<View>>,
    pub extensions: Extensions,
}

impl State {
    pub fn naming(&self) -> Naming {
        // A file that is being made has no name yet.
        if self.origin.path.is_some() { self.pager.device().naming() } else { Naming::Kept }
    }

    /// Fails if nobody who opens the library would find this file.
    pub fn check_named(&self) -> Result<()> {
        let name = self.pager.name();
        match self.naming() {
            Naming::Kept => Ok(()),
            Naming::Deleted => Err(Error::Replaced(format!(
                "{name}, or a volume of it, was deleted while it was open here, and takes no more commits. What this \
                 handle sees can still be saved, with `copy_to`."
            ))),
            Naming::Replaced => Err(replaced(name)),
        }
    }
}

pub(crate) fn replaced(library: &str) -> Error {
    Error::Replaced(format!(
        "{library} was replaced by another file while it was open here, and the old one takes no more commits. Open it \
         again."
    ))
}

/// Whether a state has changes that its commit lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Committed,
    Uncommitted,
}

struct Inner {
    state: State,
    version: u64,
    generation: u64,
    standing: Standing,
    /// The same snapshot with a forked child's own device, pool and pin.
    heir: ArcSwapOption<Inner>,
}

/// Every member at one commit. Their space is not reused while this is alive.
#[derive(Clone)]
pub struct Snapshot(Arc<Inner>);

/// For keeping a snapshot in an atomic cell.
pub(crate) struct SnapshotCell(ArcSwapOption<Inner>);

impl SnapshotCell {
    pub fn new(snapshot: Snapshot) -> Self {
        SnapshotCell(ArcSwapOption::new(Some(snapshot.0)))
    }

    /// `None` once the library is closed.
    pub fn get(&self) -> Option<Snapshot> {
        self.0.load_full().map(Snapshot)
    }

    pub fn set(&self, snapshot: Option<Snapshot>) {
        self.0.store(snapshot.map(|snapshot| snapshot.0));
    }
}

impl Snapshot {
    pub(crate) fn new(state: State) -> Snapshot {
        Snapshot::of(state, Standing::Committed)
    }

    /// A state of a transaction that has changed something.
    pub(crate) fn uncommitted(state: State) -> Snapshot {
        Snapshot::of(state, Standing::Uncommitted)
    }

    /// The same state, which nobody else has yet.
    pub(crate) fn unshared(&self) -> Snapshot {
        Snapshot::of(self.state().clone(), self.0.standing)
    }

    /// As it would be with no members.
    pub(crate) fn emptied(&self) -> Snapshot {
        Snapshot::uncommitted(State { catalog: Catalog::default(), ..self.state().clone() })
    }

    /// Whether it has changes that are not committed, as a transaction's may.
    pub fn is_uncommitted(&self) -> bool {
        self.0.standing == Standing::Uncommitted
    }

    fn of(state: State, standing: Standing) -> Snapshot {
        static VERSIONS: AtomicU64 = AtomicU64::new(0);
        let version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        Snapshot(Arc::new(Inner {
            state,
            version,
            generation: fork_generation(),
            standing,
            heir: ArcSwapOption::empty(),
        }))
    }

    pub(crate) fn state(&self) -> &State {
        &self.0.state
    }

    pub(crate) fn pager(&self) -> &Arc<Pager> {
        &self.0.state.pager
    }

    /// Differs between any two snapshots of this process.
    pub(crate) fn version(&self) -> u64 {
        self.0.version
    }

    /// Whether anyone else has a clone of this.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn unpinned(&self) -> Snapshot {
        Snapshot::new(State { pin: None, ..self.state().clone() })
    }

    /// This snapshot for a forked child, if that is where it is.
    #[inline]
    pub(crate) fn after_fork(&self) -> Result<Option<Snapshot>> {
        if self.0.generation == fork_generation() { Ok(None) } else { self.heir().map(Some) }
    }

    #[cold]
    fn heir(&self) -> Result<Snapshot> {
        if let Some(heir) = self.0.heir.load_full() {
            return Snapshot(heir).here();
        }
        // The parent's pool may have been in mid-change, so it is never dropped here.
        std::mem::forget(self.pager().clone());
        let heir = Snapshot::of(fork::inherit(self.state())?, self.0.standing);
        self.0.heir.store(Some(heir.0.clone()));
        Ok(heir)
    }

    pub(crate) fn here(&self) -> Result<Snapshot> {
        Ok(self.after_fork()?.unwrap_or_else(|| self.clone()))
    }

    /// Commits are numbered from 1. In a transaction, this is the commit that it began on.
    pub fn commit_number(&self) -> u64 {
        self.state().commit
    }

    /// Every member's name, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        let here = self.here()?;
        here.state().catalog.names(here.pager()).map_err(|error| error.in_library(here.pager().name()))
    }

    /// `None` if there is no such member.
    pub fn kind(&self, name: &str) -> Result<Option<MemberKind>> {
        Ok(self.listed(name)?.map(|member| member.kind()))
    }

    /// A member as the catalog lists it, which is not for reading rows: it may be stranded.
    pub(crate) fn listed(&self, name: &str) -> Result<Option<Arc<Member>>> {
        self.look_up(name, Catalog::listed)
    }

    /// The same, for one that must be there.
    pub(crate) fn listed_member(&self, name: &str) -> Result<Arc<Member>> {
        self.listed(name)?.map_or_else(|| self.member(name), Ok)
    }

    fn find(&self, name: &str) -> Result<Option<Arc<Member>>> {
        self.look_up(name, Catalog::get)
    }

    fn look_up(&self, name: &str, look: fn(&Catalog, &Pager, &str) -> Result<Found>) -> Result<Found> {
        let here = self.here()?;
        let look = |name| look(&here.state().catalog, here.pager(), name);
        look(name)
            .and_then(|found| found.map_or_else(|| generation_named(name, look), |found| Ok(Some(found))))
            .map_err(|error| error.in_member(name).in_library(here.pager().name()))
    }

    pub(crate) fn member(&self, name: &str) -> Result<Arc<Member>> {
        self.find(name)?.ok_or_else(|| no_member(self.pager(), &self.state().catalog, name))
    }
}

type Found = Option<Arc<Member>>;

/// `daily(-1)` reads the newest generation of `daily`, as it would in a mainframe's job.
fn generation_named<'a>(name: &'a str, look: impl Fn(&'a str) -> Result<Found>) -> Result<Found> {
    let parts = name.strip_suffix(')').and_then(|name| name.rsplit_once("(-"));
    let Some((name, Ok(back))) = parts.map(|(name, back)| (name, back.parse())) else { return Ok(None) };
    Ok(look(name)?.and_then(|member| member.generation(name, back).ok().cloned()).map(Arc::new))
}

pub(crate) fn no_member(pager: &Pager, catalog: &Catalog, name: &str) -> Error {
    let names = listing(catalog.first_names(pager, NAMES_LISTED).iter());
    Error::NoMember(format!("{} has no member {name:?}. Its members are: {names}.", pager.name()))
}

pub(crate) fn as_table(member: &Member, name: &str) -> Result<Arc<TableState>> {
    match &member.body {
        Body::Table(table) => Ok(table.clone()),
        Body::Blob(_) => {
            Err(Error::Invalid(format!("member {name:?} is a blob, not a table. Read it with read_blob.")))
        }
    }
}
