//! Who holds the lease.
//!
//! The holder spells its name in locks, a few bytes to each, so that the name dies with it, costs no write,
//! and never travels with a copy of the file.

use std::fmt;

use boundlib_io::{LockKind, process};
use serde::Serialize;

use super::Pager;
use super::locks::{self, HOLDER, LEASE, WRITER, byte};
use crate::error::Result;
use crate::wire::{Put, Reader};

/// A lock's place within its slot spells this many bytes.
const PIECE_BYTES: usize = 6;
/// Twice the places that a piece needs, so that locks in neighbouring slots never touch and merge.
const SLOT_BYTES: u64 = 2 << (8 * PIECE_BYTES);
/// Enough for a process, a time and two names.
const SLOTS: u64 = 32;
/// Linux's own limit for a host's name.
const NAME_BYTES_MAX: usize = 64;

/// The process that has a library's lease, and so may be writing. What it doesn't tell is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// The name of its machine.
    pub host: Option<String>,
    /// Its id on that machine.
    pub process: Option<u32>,
    /// `BOUNDLIB_JOB`, else the scheduler's name for the job, else the program or script.
    pub job: Option<String>,
    /// When it took the lease, in seconds since 1970.
    pub since: Option<u64>,
}

fn shortened(mut name: String) -> Option<String> {
    while name.len() > NAME_BYTES_MAX {
        name.pop();
    }
    Some(name)
}

impl Holder {
    pub(super) fn this_process() -> Holder {
        let (host, job) = (shortened(process::host()), shortened(process::job()));
        Holder { host, process: Some(std::process::id()), job, since: None }
    }

    pub(crate) fn is_this_process(&self) -> bool {
        self.process == Some(std::process::id()) && self.host == shortened(process::host())
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varint(self.process.unwrap_or(0).into());
        out.put_varint(self.since.unwrap_or(0));
        [&self.host, &self.job].into_iter().flatten().for_each(|name| out.put_bytes(name.as_bytes()));
        out.resize(out.len().next_multiple_of(PIECE_BYTES), 0);
        out
    }

    fn decode(bytes: &[u8]) -> Result<Holder> {
        let mut reader = Reader::new(bytes, "a writer's name");
        let (process, since) = (Some(reader.at_most(u32::MAX.into())? as u32), Some(reader.varint()?));
        Ok(Holder {
            process,
            since,
            host: Some(reader.str()?.to_owned()),
            job: Some(reader.str()?.to_owned()),
        })
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Some(host), Some(process), Some(job), Some(since)) =
            (&self.host, self.process, &self.job, self.since)
        else {
            return f.write_str("a process that doesn't give its name, such as one of an earlier release");
        };
        write!(f, "process {process} on host {host:?}, job {job:?}")?;
        match arrow_array::temporal_conversions::timestamp_s_to_datetime(since as i64) {
            Some(time) => write!(f, ", since {time} UTC"),
            None => Ok(()),
        }
    }
}

/// Nothing depends on the name, so failing to give it is no error.
pub(super) fn publish(pager: &Pager, this: &Holder) {
    if !pager.device().locks().are_exact() {
        return;
    }
    let holder =
        Holder { since: std::time::UNIX_EPOCH.elapsed().ok().map(|time| time.as_secs()), ..this.clone() };
    for (slot, piece) in (0..SLOTS).zip(holder.encode().chunks(PIECE_BYTES)) {
        let place = piece.iter().rev().fold(0, |place, &byte| place << 8 | u64::from(byte));
        let _ = locks::try_lock(pager, byte(HOLDER + slot * SLOT_BYTES + place), LockKind::Shared);
    }
}

pub(super) fn withdraw(pager: &Pager) {
    locks::unlock(pager, HOLDER..HOLDER + SLOTS * SLOT_BYTES);
}

fn spelt(pager: &Pager) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for start in (0..SLOTS).map(|slot| HOLDER + slot * SLOT_BYTES) {
        let Some(held) = locks::conflict(pager, start..start + SLOT_BYTES, LockKind::Exclusive)? else {
            break;
        };
        bytes.extend(&held.start.saturating_sub(start).to_le_bytes()[..PIECE_BYTES]);
    }
    Ok(bytes)
}

/// The other handle that has the lease, or the first release's lock.
pub(crate) fn of(pager: &Pager) -> Result<Option<Holder>> {
    /// The lease may change hands during a reading, so two must agree.
    const READINGS_MAX: usize = 8;
    let mut earlier = Vec::new();
    for _ in 0..READINGS_MAX {
        if locks::conflict(pager, WRITER..LEASE + 1, LockKind::Shared)?.is_none() {
            return Ok(None);
        }
        let bytes = spelt(pager)?;
        if bytes == earlier
            && let Ok(holder) = Holder::decode(&bytes)
        {
            return Ok(Some(holder));
        }
        earlier = bytes;
    }
    Ok(Some(Holder::default()))
}
