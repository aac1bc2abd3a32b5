//! Counts each failure once. A transfer leaves a record at each end, and at the server one for each attempt. A job
//! that dies fails every library that it has open.

use std::collections::HashMap;

use chrono::{DateTime, Utc};

use crate::{Kind, Outcome, Record, Role};

/// About 100,000 failures and retries.
const SIZE_BYTES_MAX: usize = 32 << 20;

/// What is kept of a record until all have been read, since they come in any order.
struct Ending {
    start: DateTime<Utc>,
    end: DateTime<Utc>,
    has_failed: bool,
    is_client: bool,
    name: String,
    group: String,
}

#[derive(Default)]
pub(super) struct Failures {
    /// By id.
    transfers: HashMap<String, Vec<Ending>>,
    /// By host, process and job.
    jobs: HashMap<(String, u32, String), Vec<Ending>>,
    size_bytes: usize,
}

impl Failures {
    /// Returns the failures that count at once, because no other record can be matched with this one.
    pub fn add(&mut self, record: &Record, group: &str) -> u64 {
        let (has_failed, transfer) = (record.outcome == Outcome::Failed, record.transfer.as_ref());
        let was_retried = transfer.is_some_and(|transfer| transfer.retries > 0);
        // The transfer's own record tells what came of a library that it opened.
        if !(has_failed || was_retried) || (transfer.is_some() && record.kind != Kind::Transfer) {
            return 0;
        }
        let id = transfer.map(|transfer| &transfer.id);
        if id.is_some_and(String::is_empty) || self.size_bytes > SIZE_BYTES_MAX {
            return has_failed.into();
        }
        let key_bytes = id.map_or(record.host.len() + record.job.len(), String::len);
        self.size_bytes += 2 * size_of::<Ending>() + key_bytes + record.name.len() + group.len();
        let endings = match id {
            Some(id) => self.transfers.entry(id.clone()).or_default(),
            None => self.jobs.entry((record.host.clone(), record.pid, record.job.clone())).or_default(),
        };
        endings.push(Ending {
            start: record.start,
            end: super::end(record),
            has_failed,
            is_client: transfer.is_some_and(|transfer| transfer.role == Role::Client),
            name: record.name.clone(),
            group: group.to_owned(),
        });
        0
    }

    /// The group of each failure that `add` has not counted.
    pub fn finish(self, notes: &mut Vec<String>) -> impl Iterator<Item = String> + use<> {
        if self.size_bytes > SIZE_BYTES_MAX {
            notes.push(
                "There are too many failures to match up: the later ones count once for each record.".into(),
            );
        }
        let transfers = self.transfers.into_values().filter_map(failure_of_transfer);
        transfers.chain(self.jobs.into_values().flat_map(failures_of_job)).map(|ending| ending.group)
    }
}

/// The client knows how it ended. Without its record, the server's last attempt at each path does.
fn failure_of_transfer(mut endings: Vec<Ending>) -> Option<Ending> {
    if endings.iter().any(|ending| ending.is_client) {
        endings.retain(|ending| ending.is_client);
    }
    endings.sort_by(|a, b| a.name.cmp(&b.name).then(b.start.cmp(&a.start)));
    endings.dedup_by(|earlier, last| earlier.name == last.name);
    endings.into_iter().find(|ending| ending.has_failed)
}

/// A process id comes round again, so only records that overlap in time are of one failure.
fn failures_of_job(mut endings: Vec<Ending>) -> Vec<Ending> {
    endings.sort_by_key(|ending| ending.start);
    endings.dedup_by(|next, first| {
        let overlaps = next.start <= first.end;
        if overlaps {
            first.end = first.end.max(next.end);
        }
        overlaps
    });
    endings
}
