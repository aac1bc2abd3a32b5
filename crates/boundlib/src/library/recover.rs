//! Finding a commit on the device: choose a root, pin it, and replay its log. Nothing here writes.
//!
//! 1. A checkpoint is used only once it is pinned, and a root read after the pin still allows it.
//! 2. A commit is shown only once it is durable: because the writer's lock says so or, with no writer, after a flush.
//! 3. A commit that the writer calls durable and the log lacks is damage, never the log's end.
//! 4. Replay runs the code that made each change, so it frees the same blocks and makes the same pages.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::damage::cause_of;
use crate::catalog::Catalog;
use crate::error::{Damage, Error, Result};
use crate::state::fork::{expired, pin_again, reopen};
use crate::state::{
    Edit, Effects, Origin, POSITION_UNKNOWN, Renumbered, Snapshot, Stamping, State, Tags, View, replaced,
};
use crate::store::Pager;
use crate::store::locks::{self, Pin};
use crate::store::log::LogReader;
use crate::store::root::{Root, Roots};
use crate::table::record;
use crate::wire::{Put, Reader};

const TOKEN_VERSION: u8 = 1;

pub(crate) fn at_checkpoint(pager: &Arc<Pager>, origin: &Arc<Origin>, root: Root, pin: Option<Pin>) -> State {
    State {
        pager: pager.clone(),
        origin: origin.clone(),
        pin: pin.map(Arc::new),
        commit: root.commit,
        log_position: 0,
        catalog: Catalog::new(root.catalog),
        tags: Tags::new(root.tags),
        view: None,
        extensions: root.extensions.clone(),
        root: Arc::new(root),
    }
}

pub(super) fn check_size(pager: &Pager, root: &Root) -> Result<()> {
    match pager.size_blocks()? {
        size if size < root.end => {
            let volumes = pager.device().volumes().unwrap_or_default();
            let sizes: Vec<_> = volumes
                .iter()
                .map(|volume| format!("{:?} has {} bytes", volume.path, volume.size_bytes))
                .collect();
            Err(Error::corrupt(match sizes.len() {
                0 | 1 => format!("the file is truncated: it has {size} of its {} blocks", root.end),
                _ => format!("a volume is truncated: {}", sizes.join(", ")),
            }))
        }
        _ => Ok(()),
    }
}

/// A state, and what the logged commits that were replayed to reach it did to the space.
pub(super) struct Found {
    pub state: State,
    pub effects: Effects,
}

/// Makes durable what a writer that is gone may have left in a cache.
pub(super) type Flush<'a> = dyn Fn() -> Result<()> + 'a;

/// The newest durable checkpoint, pinned, with none of its log. If that is `current`'s, `current` itself.
pub(super) fn newest_checkpoint(
    pager: &Arc<Pager>,
    origin: &Arc<Origin>,
    current: Option<&State>,
    flush: &Flush,
) -> Result<State> {
    loop {
        let roots = Roots::read(pager)?;
        let root = match &roots.previous {
            // Root A is ahead, so its flush may not have ended. A live writer says; for a dead one, flush.
            Some(previous) => match locks::durable_commit(pager)? {
                Some(durable) if durable < roots.newest.commit => previous,
                Some(_) => &roots.newest,
                None => flush().map(|()| &roots.newest)?,
            },
            None => &roots.newest,
        };
        if let Some(current) = current.filter(|current| current.root.commit >= root.commit) {
            return Ok(resumable(current));
        }
        // The pin comes first and the horizon is read after it. A writer does the reverse, so one sees the other.
        let (pin, size) = (Pin::take(pager, root.commit)?, check_size(pager, &roots.newest));
        let again = Roots::read(pager)?;
        if pin.is_some() && again.newest.readable.includes(root.commit) && (size.is_ok() || again == roots) {
            return size.map(|()| at_checkpoint(pager, origin, root.clone(), pin));
        }
        if again == roots {
            return Err(locks::held_by_stranger(pager));
        }
    }
}

/// `state` if its place in the log is known, and otherwise its checkpoint.
fn resumable(state: &State) -> State {
    if state.log_position != POSITION_UNKNOWN {
        return state.clone();
    }
    State {
        pin: state.pin.clone(),
        ..at_checkpoint(&state.pager, &state.origin, Root::clone(&state.root), None)
    }
}

/// The last commit, for a writer that was at `current` and has taken the lease, flushed, and read the `newest` root.
pub(super) fn under_lease(current: &State, newest: &Root) -> Result<Found> {
    let pager = &current.pager;
    let mut state = if *newest == (Root { readable: newest.readable.clone(), ..Root::clone(&current.root) }) {
        resumable(current)
    } else if newest.library_id == current.root.library_id && newest.commit > current.root.commit {
        let pin = Pin::take(pager, newest.commit)?.ok_or_else(|| locks::held_by_stranger(pager))?;
        at_checkpoint(pager, &current.origin, newest.clone(), Some(pin))
    } else {
        // Other bytes have been copied over the file.
        return Err(replaced(pager.name()));
    };
    let frames = log_of(&state).map(|log| log.frames_past_cache()).transpose()?;
    let effects = replay(&mut state, frames.unwrap_or_default(), u64::MAX)?;
    Ok(Found { state, effects })
}

/// The newest durable commit for a reader, or `None` if that is still `current`.
pub(super) fn newest(
    pager: &Arc<Pager>,
    origin: &Arc<Origin>,
    current: Option<&State>,
) -> Result<Option<State>> {
    if current.is_some_and(|current| current.view.is_some()) {
        return Ok(None);
    }
    // A read-only medium can't be flushed, and has no need to be.
    let flush = || pager.flush().or(Ok(()));
    Ok(newest_with(pager, origin, current, &flush)?.map(|found| found.state))
}

pub(super) fn newest_with(
    pager: &Arc<Pager>,
    origin: &Arc<Origin>,
    current: Option<&State>,
    flush: &Flush,
) -> Result<Option<Found>> {
    // Asked first, so that every commit up to it is in what is read next.
    let durable = locks::durable_commit(pager)?;
    if current.is_some_and(|current| durable == Some(current.commit)) {
        return Ok(None);
    }
    let (mut state, mut effects) = (newest_checkpoint(pager, origin, current, flush)?, Effects::default());
    let is_same_checkpoint = current.is_some_and(|current| Arc::ptr_eq(&current.root, &state.root));
    if let Some(log) = log_of(&state) {
        let wanted = durable.unwrap_or(0).saturating_sub(state.commit);
        let mut frames = Vec::new();
        if is_same_checkpoint && wanted > 0 {
            // A small commit takes a block at most. If that guess is short, the whole log is read below.
            frames = log.frames(wanted + 1)?;
        }
        let found: usize = frames.iter().map(|frame| frame.records.len()).sum();
        if !is_same_checkpoint || (found as u64) < wanted || (durable.is_none() && log.has_news()?) {
            frames = log.frames(u64::MAX)?;
        }
        // Asked again, since a writer that came meanwhile may have written the last of these frames.
        let last = match locks::durable_commit(pager)? {
            Some(last) => last,
            None if frames.is_empty() => u64::MAX,
            None => flush().map(|()| u64::MAX)?,
        };
        effects = replay(&mut state, frames, last)?;
    }
    if let Some(log) = log_of(&state).filter(|_| durable > Some(state.commit)) {
        return Err(log.damaged(state.log_position));
    }
    debug_assert!(
        current.is_none_or(|current| state.root.commit >= current.root.commit),
        "a refresh went back"
    );
    Ok(current.is_none_or(|current| current.commit != state.commit).then_some(Found { state, effects }))
}

fn log_of(state: &State) -> Option<LogReader<'_>> {
    let (salt, position, next_commit) = (state.root.log_salt, state.log_position, state.commit + 1);
    state.root.log.map(|extent| LogReader { pager: &state.pager, extent, salt, position, next_commit })
}

/// Applies the commits up to `last`.
fn replay(state: &mut State, frames: Vec<crate::store::log::Frame>, last: u64) -> Result<Effects> {
    let mut edit = Edit::new(state.clone(), None);
    let (mut commit, mut position) = (state.commit, state.log_position);
    for frame in frames {
        edit.stamping = Stamping::Logged(frame.stamp);
        for record in frame.records.iter().take(last.saturating_sub(commit) as usize) {
            commit += 1;
            for (name, change) in record::changes(record)? {
                apply(&mut edit, name, change, commit)?;
            }
            Renumbered::note(&mut edit.state, &std::mem::take(&mut edit.effects.renumbered), commit);
        }
        if commit + 1 == frame.first_commit + frame.records.len() as u64 {
            position = frame.end;
        } else if commit >= frame.first_commit {
            position = POSITION_UNKNOWN;
        }
    }
    debug_assert!(commit <= last.max(state.commit));
    let effects;
    (*state, effects) = edit.finish();
    (state.commit, state.log_position) = (commit, position);
    Ok(effects)
}

/// Applies one change of `commit`, or strands its member if that is too damaged to take it.
fn apply(edit: &mut Edit, name: &str, change: &[u8], commit: u64) -> Result<()> {
    if edit.state.catalog.is_stranded(name) {
        return Ok(());
    }
    let freed = edit.effects.freed.len();
    let mut attempt = || record::replay(edit, change).inspect_err(|_| edit.effects.freed.truncate(freed));
    // A failed read is a bad sector only if it fails again.
    let result = attempt().or_else(|error| if let Error::Io { .. } = error { attempt() } else { Err(error) });
    let Err(error) = result else { return Ok(()) };
    if let Ok(None) = edit.state.catalog.listed(edit.pager(), name) {
        return Err(error);
    }
    let rows = if let Error::Corrupt(damage) = &error { damage.rows.clone() } else { None };
    let cause = format!("{}, so its changes from commit {commit} on can't be applied", cause_of(error)?);
    let library = Some(edit.pager().name().to_owned());
    edit.state.catalog.strand(name, Damage { library, member: None, rows, cause });
    Ok(())
}

/// Applies the log's commits up to `last`, and returns what they did to the space.
pub(crate) fn replay_log(state: &mut State, last: u64) -> Result<Effects> {
    let frames = log_of(state).filter(|_| last > state.commit).map(|log| log.frames(u64::MAX)).transpose()?;
    replay(state, frames.unwrap_or_default(), last)
}

/// The newest commit, for a forked child that has no more need of its parent's.
pub(super) fn inherit_newest(state: &State) -> Result<State> {
    let pager = reopen(state)?;
    newest_as(&pager, &state.origin, state.view.as_deref())
}

/// The newest commit, through `view` if there is one. Only a tag is the same in every commit that has it.
fn newest_as(pager: &Arc<Pager>, origin: &Arc<Origin>, view: Option<&View>) -> Result<State> {
    match (newest(pager, origin, None)?, view) {
        (Some(state), None) => Ok(state),
        (Some(state), Some(view)) if view.tag.is_some() => view.of(state),
        _ => Err(expired(pager)),
    }
}

/// The newest commit of the library that has taken this one's name.
pub(super) fn successor(state: &State) -> Result<State> {
    let name = state.pager.name();
    let device = state
        .pager
        .device()
        .open_successor()
        .map_err(|source| Error::io(format!("can't open {name}"), source))?;
    let pager = Pager::new(device, name, state.pager.capacity_bytes());
    newest(&pager, &state.origin, None)?.ok_or_else(|| replaced(name))
}

impl Snapshot {
    /// Bytes with which [`Library::open_snapshot`](crate::Library::open_snapshot) opens this commit in
    /// any process, for as long as its space has not been reused.
    pub fn token(&self) -> Result<Vec<u8>> {
        if self.is_uncommitted() || self.state().view.as_ref().is_some_and(|view| view.uncommitted.is_some())
        {
            return Err(Error::Invalid(format!(
                "{} has changes here that are not committed, so another process can't read it as this one does. \
                 Commit first.",
                self.pager().name()
            )));
        }
        token(self.state())
    }
}

fn token(state: &State) -> Result<Vec<u8>> {
    let Some(path) = &state.origin.path else {
        return Err(Error::Invalid(format!(
            "{} has no file, so only forked workers can read it. Copy the member to a permanent library first.",
            state.pager.name()
        )));
    };
    let mut out = vec![TOKEN_VERSION];
    out.put_bytes(path.as_os_str().as_bytes());
    out.put_varint(state.commit);
    out.put_bytes(&state.root.encode());
    state.view.iter().for_each(|view| view.encode(&mut out));
    Ok(out)
}

pub(super) struct Token {
    pub path: PathBuf,
    commit: u64,
    root: Root,
    view: Option<View>,
}

impl Token {
    pub fn decode(bytes: &[u8]) -> Result<Token> {
        let decode = |mut reader: Reader| {
            let version = reader.u8()?;
            reader.require(version == TOKEN_VERSION)?;
            let (path, commit) = (OsStr::from_bytes(reader.bytes()?).into(), reader.varint()?);
            let root = Root::decode(reader.bytes()?, "")?;
            let view = (!reader.is_empty()).then(|| View::decode(&mut reader)).transpose()?;
            Ok::<_, Error>(Token { path, commit, root, view })
        };
        decode(Reader::new(bytes, "a token"))
            .map_err(|_| Error::Invalid("these bytes are not a snapshot's token".into()))
    }

    pub fn open(self, pager: &Arc<Pager>, origin: &Arc<Origin>) -> Result<State> {
        let pin = match pin_again(pager, &self.root) {
            Err(Error::SnapshotExpired(_)) if self.view.is_some() => {
                return newest_as(pager, origin, self.view.as_ref());
            }
            pin => pin?,
        };
        let mut state = at_checkpoint(pager, origin, self.root, Some(pin));
        replay_log(&mut state, self.commit)?;
        match self.view {
            _ if state.commit != self.commit => Err(expired(pager)),
            Some(view) => view.of(state),
            None => Ok(state),
        }
    }
}
