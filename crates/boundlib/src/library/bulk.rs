//! Long writes to a few members, which go on without the lease or the turn.
//!
//! 1. A bulk write claims its members. Other changes to them wait, so it commits as if it had come at its end.
//! 2. It begins when they have no logged changes, so others' checkpoints leave their blocks as they are.
//! 3. It writes only to blocks that it reserved under the lease. On the disk those stay free until it commits,
//!    so a crash or a failure leaves nothing to clean up.
//! 4. It commits by putting its members into the latest catalog, and only if they are as it found them there.

use std::io::Read;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use arrow_array::{RecordBatchIterator, RecordBatchReader};
use boundlib_io::Extent;

use super::Library;
use super::checkpoint::{Reclaim, Store};
use super::draft::Draft;
use super::pace::Pace;
use super::turn::TIMEOUT_MIN;
use super::writer::{Length, Members, Writer, closed};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::member::Member;
use crate::state::{Edit, Effects, Snapshot};
use crate::store::{Lease, Lender, Space, blocks_for, locks, push_extent};
use crate::sync::{lock, thread_number};

/// A write of less than this holds the lease for less than a term, and isn't worth a reservation.
const BULK_BYTES_MIN: usize = 8 << 20;

/// What a batch costs beyond its buffers, so that a stream of empty ones counts as long too.
const BATCH_BYTES: usize = 1 << 10;

/// A reservation grows by a quarter each time, up to 256 MiB, so few turns at the lease are needed.
const STEP_BLOCKS_MAX: u64 = 65_536;

/// Each reserved run is a lock, and the kernel searches them one by one. Past this many, only long runs are taken.
const RUNS_MAX: usize = 256;
const LONG_RUN_BLOCKS: u64 = 4096;

/// How often a change looks whether the bulk write that is in its way has ended.
const CLAIM_POLL: Duration = Duration::from_millis(5);

/// How long a holder goes on keeping clear of a reservation whose owner may have gone.
const SURVEY_PERIOD: Duration = Duration::from_secs(1);

/// One of a handle's own bulk writes.
pub(super) struct Claim {
    id: u64,
    thread: u64,
    members: Vec<String>,
    reserved: Vec<Extent>,
}

/// The bulk writes that a holder must keep clear of.
#[derive(Default)]
pub(super) struct BulkWrites {
    own: Vec<Claim>,
    next_id: u64,
    /// Whether other handles had any at the last look, and when that was. `None` asks for another look.
    others: Option<(bool, Instant)>,
}

impl BulkWrites {
    pub fn has_any(&self) -> bool {
        !self.own.is_empty() || self.others.is_none_or(|(has_any, _)| has_any)
    }

    /// Whether the space may be keeping clear of blocks that nobody has reserved any more.
    pub fn needs_survey(&self) -> bool {
        self.others.is_none_or(|(has_any, when)| has_any && when.elapsed() >= SURVEY_PERIOD)
    }
}

impl Store {
    /// Has the space keep clear of all reservations. This handle has the lease.
    pub(super) fn find_bulk_writes(&mut self, lease: &Lease) -> Result<()> {
        let has_others = lease.has_bulk_writers()?;
        let mut reserved = if has_others { lease.reservations()? } else { Vec::new() };
        reserved.extend(self.bulk.own.iter().flat_map(|claim| &claim.reserved));
        lock(&self.space).set_lent(reserved);
        self.bulk.others = Some((has_others, Instant::now()));
        Ok(())
    }

    /// Reserves `wanted` blocks in runs of `least` or more or, when space is short, what it can.
    fn reserve(&mut self, lease: &Lease, id: u64, least: u64, wanted: u64) -> Result<Vec<Extent>> {
        let (room, mut space) = (self.checkpoint_blocks(self.fresh_bytes, &[]), lock(&self.space));
        let claim =
            self.bulk.own.iter_mut().find(|claim| claim.id == id).ok_or_else(|| closed(self.pager.name()))?;
        let step = (claim.reserved.iter().map(|run| run.blocks).sum::<u64>() / 4).min(STEP_BLOCKS_MAX);
        let runs = claim.reserved.len();
        let shortest = |more: usize| if runs + more < RUNS_MAX { least } else { LONG_RUN_BLOCKS.max(least) };
        // Acknowledged commits were promised `room` for their checkpoint.
        let (mut wanted, mut lent) = (wanted.max(step), space.lend(wanted.max(step), &shortest, room));
        while wanted > least && lent.as_ref().is_err_and(Error::is_out_of_space) {
            wanted = least.max(wanted / 2);
            lent = space.lend(wanted, &|_| least, room);
        }
        let runs = lent?;
        for &run in &runs {
            push_extent(&mut claim.reserved, run);
            lease.reserve(run)?;
        }
        Ok(runs)
    }
}

/// Reserves blocks for one bulk write, and writes them.
struct Reserver {
    writer: Weak<Writer>,
    id: u64,
    thread: u64,
    pace: Pace,
}

impl Lender for Reserver {
    fn lend(&self, least: u64, wanted: u64) -> Result<Vec<Extent>> {
        let writer = self.writer.upgrade().ok_or_else(|| closed("the library"))?;
        // A worker may be waiting for a transaction that needs the workers, so it gives up in the end.
        if self.thread == thread_number() { writer.turn.take() } else { writer.turn.take_briefly() }?;
        self.pace.make_way();
        let reserved = writer.hold_lease().and_then(|()| {
            writer.with(|store| {
                store.committer.check()?;
                store.reclaim(Reclaim::IfWorthwhile)?;
                store.reserve(writer.lease()?, self.id, least, wanted)
            })
        });
        writer.turn.give();
        self.pace.make_way();
        reserved
    }

    fn write(&self, requests: &[(u64, &[u8])]) -> Result<()> {
        let writer = self.writer.upgrade().ok_or_else(|| closed("the library"))?;
        let commit = locks::durable_commit(&writer.pager)?.unwrap_or_else(|| writer.committer.durable());
        self.pace.write(&writer.pager, commit, requests)
    }
}

/// A bulk write's claim, and the commit that it began on. Dropping it gives up the claim and the reservations.
pub(super) struct Bulk {
    writer: Arc<Writer>,
    id: u64,
    base: Snapshot,
}

impl Bulk {
    fn release(&self, store: &mut Store) {
        for claim in store.bulk.own.extract_if(.., |claim| claim.id == self.id) {
            self.writer.lease.iter().for_each(|lease| lease.end_bulk_write(&claim.members, &claim.reserved));
            store.bulk.others = None;
        }
    }

    /// Puts what `draft` has made into `edit`, which is on the latest commit.
    fn graft(&self, draft: &mut Draft, space: &Mutex<Space>, edit: &mut Edit) -> Result<()> {
        let (base, made, pager) = (self.base.state(), draft.snapshot.state(), edit.pager().clone());
        let (effects, born) = (std::mem::take(&mut draft.effects), edit.state.commit + 1);
        lock(space).adopt(lock(&draft.space).taken_since(0))?;
        self.writer.with(|store| {
            // With the lease, nothing more needs keeping, and the rest of the reservation is wanted for the nodes.
            self.release(store);
            store.find_bulk_writes(self.writer.lease()?)
        })?;
        let mut batch = edit.batch(0)?;
        for name in &effects.members {
            let mut member = made.catalog.listed(&pager, name)?.map(Arc::unwrap_or_clone);
            if born != base.commit + 1 {
                if !is_same(base.catalog.listed(&pager, name)?, edit.state.catalog.listed(&pager, name)?) {
                    return Err(Error::Conflict(format!(
                        "{}: another writer changed member {name:?} during this write, which has been undone. Run it again.",
                        pager.name()
                    )));
                }
                // Copies go by `born`, and one made meanwhile would take these pages for ones that it has.
                let freed = &mut edit.effects.freed;
                let restamp = |member: Member| {
                    member.map_trees(|tree, _| tree.restamped(&pager, (base.commit, born), &mut batch, freed))
                };
                member = member.map(restamp).transpose()?;
            }
            edit.set_keeping_rows(name, member)?;
        }
        edit.effects.freed.extend(effects.freed);
        (edit.effects.renumbered, edit.effects.is_lent) = (effects.renumbered, draft.is_lent());
        batch.finish()
    }

    /// Takes the turn and the lease again, and returns once the draft is durable.
    pub fn commit(self, mut draft: Draft) -> Result<()> {
        if draft.effects.members.is_empty() {
            return Ok(());
        }
        let mut latest = self.writer.begin(Members::These(&[]))?;
        let space = latest.space.clone();
        let grafted = latest.edit(|edit| self.graft(&mut draft, &space, edit));
        let writer = self.writer.clone();
        // They pin the checkpoint that this began on.
        drop((draft, self));
        match grafted.and_then(|()| writer.check_unclaimed(&latest.effects)) {
            Ok(()) => writer.commit(latest),
            Err(error) => {
                writer.roll_back(latest);
                Err(writer.failed(error))
            }
        }
    }
}

impl Drop for Bulk {
    fn drop(&mut self) {
        self.writer.inspect(|store| self.release(store));
    }
}

/// Whether two entries of the catalog name the very same blocks.
fn is_same(one: Option<Arc<Member>>, other: Option<Arc<Member>>) -> bool {
    let is_stored = |member: &Member| member.trees().iter().all(|(tree, _)| !tree.has_fresh());
    match (one, other) {
        (Some(one), Some(other)) => is_stored(&one) && is_stored(&other) && one.encode() == other.encode(),
        (one, other) => one.is_none() && other.is_none(),
    }
}

impl Writer {
    fn lease(&self) -> Result<&Lease> {
        self.lease.as_ref().ok_or_else(|| closed(self.name()))
    }

    /// A draft of changes to `members` that has neither the turn nor the lease or, where that can't be, an
    /// ordinary one.
    pub(super) fn begin_bulk(self: &Arc<Self>, members: &[&str]) -> Result<Draft> {
        let draft = self.begin(Members::These(members))?;
        if self.lease.is_none()
            || self.has_doomed()
            || self.is_in_upkeep()
            || !self.pager.device().locks().are_exact()
        {
            return Ok(draft);
        }
        drop(draft);
        let begun = self.with(|store| {
            let head = store.head.state().clone();
            let is_new = |name: &&str| matches!(head.catalog.listed(&self.pager, name), Ok(None));
            if head.commit != head.root.commit && !members.iter().all(is_new) {
                let log_blocks = store.root.log.map_or(0, |log| log.blocks);
                // On a full disk, or with a stranded member, only the write itself may be able to make a checkpoint.
                if store.checkpoint_or_undo(head, Effects::default(), log_blocks).is_err() {
                    return self.committer.check().and_then(|()| self.draft(store));
                }
            }
            self.committer.wait(store.head.commit_number())?;
            store.bulk.next_id += 1;
            let (id, thread) = (store.bulk.next_id, thread_number());
            let members: Vec<String> = members.iter().map(|&name| name.to_owned()).collect();
            let lease = self.lease()?;
            lease.begin_bulk_write(&members).inspect_err(|_| lease.end_bulk_write(&members, &[]))?;
            store.bulk.own.push(Claim { id, thread, members, reserved: Vec::new() });
            let pace = Pace::new(store.head.commit_number());
            let reserver = Reserver { writer: Arc::downgrade(self), id, thread, pace };
            let space = Space::borrowing(self.pager.clone(), Arc::new(reserver));
            let mut draft = Draft::new(store.head.state().clone(), Arc::new(Mutex::new(space)));
            draft.bulk = Some(Bulk { writer: self.clone(), id, base: store.head.clone() });
            Ok(draft)
        });
        if !matches!(&begun, Ok(draft) if draft.bulk.is_none()) {
            self.turn.give();
        }
        begun
    }

    /// Whether a bulk write is in the way of a change to `members`. It is an error if the calling thread's is.
    pub(super) fn is_claimed(&self, store: &Store, members: Members) -> Result<bool> {
        let Some(lease) = self.lease.as_ref().filter(|_| store.bulk.has_any()) else { return Ok(false) };
        let is_in_way = |claim: &&Claim| match members {
            Members::Any => true,
            Members::These(names) => claim.members.iter().any(|claimed| names.contains(&claimed.as_str())),
        };
        let own: Vec<u64> = store.bulk.own.iter().filter(is_in_way).map(|claim| claim.thread).collect();
        if own.contains(&thread_number()) {
            return Err(self.turn.is_being_written());
        }
        match members {
            _ if !own.is_empty() => Ok(true),
            Members::Any => lease.has_bulk_writers(),
            Members::These(names) => {
                names.iter().try_fold(false, |any, name| Ok(any || lease.is_claimed(name)?))
            }
        }
    }

    /// Takes the turn once no other thread of this handle is in a bulk write.
    pub(super) fn take_turn_after_own_bulk_writes(&self) -> Result<()> {
        let began = Instant::now();
        loop {
            self.turn.take()?;
            let threads =
                self.inspect(|store| Vec::from_iter(store.bulk.own.iter().map(|claim| claim.thread)));
            let Some(threads) = threads.filter(|threads| !threads.is_empty()) else { return Ok(()) };
            self.turn.give();
            if threads.contains(&thread_number()) {
                return Err(self.turn.is_being_written());
            }
            self.wait_for_bulk_write(Members::Any, began)?;
        }
    }

    /// For a transaction that can't step aside any more.
    pub(super) fn check_unclaimed(&self, effects: &Effects) -> Result<()> {
        self.with(|store| {
            for name in effects.members.iter().filter(|_| store.bulk.has_any()) {
                if self.is_claimed(store, Members::These(&[name]))? {
                    return Err(Error::Conflict(format!(
                        "{}: member {name:?} is in the middle of a long write, which needs this transaction to end. \
                         Try again, or use that member first in the transaction, which then waits for it.",
                        self.name()
                    )));
                }
            }
            Ok(())
        })
    }

    /// Sleeps a little for a bulk write that has been in the way since `began`. The caller has no turn.
    pub(super) fn wait_for_bulk_write(&self, members: Members, began: Instant) -> Result<()> {
        interrupt::check()?;
        if self.turn.timeout().is_some_and(|timeout| began.elapsed() >= timeout.max(TIMEOUT_MIN)) {
            let what = match members {
                Members::These([name]) => format!("member {name:?}"),
                _ => "a member".to_owned(),
            };
            return Err(Error::Locked(format!(
                "{}: {what} was still in the middle of a long write, import or index build after {:.1?}. Wait for that \
                 to end, or raise the timeout.",
                self.name(),
                began.elapsed()
            )));
        }
        std::thread::sleep(CLAIM_POLL);
        Ok(())
    }
}

/// Reads the start of a stream, to tell a long one from a short one. Neither is pulled under the lease, however
/// slow it is.
pub(super) fn measure_rows(
    rows: &mut dyn RecordBatchReader,
    bulk_bytes: usize,
) -> Result<(Length, impl RecordBatchReader + use<'_>)> {
    let (schema, mut start, mut size_bytes) = (rows.schema(), Vec::new(), 0);
    let length = loop {
        if size_bytes >= bulk_bytes {
            break Length::Long;
        }
        let Some(batch) = rows.next() else { break Length::Short };
        let batch = batch.map_err(Error::from_source)?;
        size_bytes += BATCH_BYTES + crate::table::batch_bytes(&batch);
        start.push(Ok(batch));
    };
    let rest = (length == Length::Long).then_some(rows).into_iter().flatten();
    Ok((length, RecordBatchIterator::new(start.into_iter().chain(rest), schema)))
}

/// The same for a blob's bytes.
pub(super) fn measure_bytes(mut source: impl Read, bulk_bytes: usize) -> Result<(Length, impl Read)> {
    let mut start = Vec::new();
    super::blob::read_some(&mut source, bulk_bytes, &mut start)?;
    let (length, rest) = if start.len() < bulk_bytes { (Length::Short, 0) } else { (Length::Long, u64::MAX) };
    Ok((length, std::io::Cursor::new(start).chain(source.take(rest))))
}

/// For work that reads all of a member.
pub(super) fn length_of(snapshot: &Snapshot, member: &str) -> Length {
    let blocks = snapshot.member(member).map_or(0, |member| member.blocks());
    // Packed pages take about an eighth of the room of their values.
    if blocks < blocks_for(BULK_BYTES_MIN / 8) { Length::Short } else { Length::Long }
}

impl Library {
    /// How much of a stream to read before writing it. None, where a long write would be made as a short one is.
    pub(super) fn bulk_bytes(&self) -> Result<usize> {
        if self.changing_scope().is_some() {
            return Ok(0);
        }
        Ok(if self.writer_of(&*self.handle()?)?.lease.is_some() { BULK_BYTES_MIN } else { 0 })
    }
}
