//! What one end counts during a copy, across its attempts.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use boundlib_usage::terminal::printable;
use boundlib_usage::{Kind, Record, Role, ThreadMeter, Transfer};

use super::workers::lock;

use crate::net::Traffic;
use crate::protocol::{Carrier, Entry, EntryKind, Verdict};
use crate::{Error, Progress, Report, Result, Route};

const WARNINGS_KEPT: usize = 100;
const FAILURES_KEPT: usize = 5;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: impl TryInto<u64>) {
        self.0.fetch_add(amount.try_into().unwrap_or(0), Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub(crate) struct Account {
    pub meter: ThreadMeter,
    pub traffic: Arc<Traffic>,
    pub read_bytes: Counter,
    pub written_bytes: Counter,
    /// Data that got across, by whatever way.
    pub moved_bytes: Counter,
    /// Of those, the ones that shared storage carried.
    pub shared_bytes: Counter,
    pub retries: Counter,
    /// These three start again with each attempt.
    pub done_bytes: Counter,
    pub total_bytes: Counter,
    pub resumed_bytes: Counter,
    ledger: Mutex<Ledger>,
    record: Record,
}

#[derive(Default)]
struct Ledger {
    copied: u64,
    copied_bytes: u64,
    /// What the sources before the current one came to.
    banked: Attempt,
    attempt: Attempt,
    /// CPU time of the other end of a local copy.
    absorbed_seconds: f64,
    interruption: Option<Error>,
}

#[derive(Clone, Default)]
struct Attempt {
    present: u64,
    unchanged_bytes: u64,
    warnings: Vec<String>,
    warning_count: usize,
    failures: Vec<Error>,
    failure_count: usize,
    fallback: Option<String>,
}

impl Account {
    pub fn new(name: String, id: &str, role: Role, peer: &str) -> Account {
        let mut record = Record::start(Kind::Transfer, name);
        let transfer = record.transfer.insert(Transfer::default());
        (transfer.id, transfer.role, transfer.peer) = (id.to_owned(), role, peer.to_owned());
        Account {
            meter: ThreadMeter::for_record(&record),
            traffic: Arc::default(),
            read_bytes: Counter::default(),
            written_bytes: Counter::default(),
            moved_bytes: Counter::default(),
            shared_bytes: Counter::default(),
            retries: Counter::default(),
            done_bytes: Counter::default(),
            total_bytes: Counter::default(),
            resumed_bytes: Counter::default(),
            ledger: Mutex::default(),
            record,
        }
    }

    /// Charges the copy, and the libraries that it opens, to the user and job that the client names.
    pub fn charge_to(&mut self, user: &str, job: &str) {
        (self.record.user, self.record.job) = (user.to_owned(), job.to_owned());
        self.meter = ThreadMeter::for_record(&self.record);
    }

    pub fn user_and_job(&self) -> (String, String) {
        (self.record.user.clone(), self.record.job.clone())
    }

    pub fn begin_attempt(&self) {
        for counter in [&self.done_bytes, &self.total_bytes, &self.resumed_bytes] {
            counter.0.store(0, Relaxed);
        }
        let ledger = &mut *lock(&self.ledger);
        ledger.attempt = ledger.banked.clone();
    }

    /// Keeps what the last attempt came to, as the next is for another source.
    pub fn bank(&self) {
        let ledger = &mut *lock(&self.ledger);
        ledger.banked = Attempt { failures: Vec::new(), failure_count: 0, ..ledger.attempt.clone() };
    }

    /// Adds the costs of the other end of a local copy.
    pub fn absorb(&self, other: &Report) {
        self.read_bytes.add(other.read_bytes);
        self.written_bytes.0.fetch_max(other.written_bytes, Relaxed);
        lock(&self.ledger).absorbed_seconds += other.cpu_seconds;
    }

    pub fn count_chunk(&self, carrier: Carrier, length: usize) {
        self.done_bytes.add(length);
        match carrier {
            Carrier::Held => self.resumed_bytes.add(length),
            Carrier::Hole => {}
            _ => self.moved_bytes.add(length),
        }
        if carrier == Carrier::Shared {
            self.shared_bytes.add(length);
        }
    }

    /// Notes why data takes the network although shared storage was asked for.
    pub fn fall_back(&self, reason: impl Display) {
        lock(&self.ledger).attempt.fallback.get_or_insert_with(|| reason.to_string());
    }

    pub fn settle(&self, entries: &[Entry], verdicts: Vec<Verdict>) {
        let ledger = &mut *lock(&self.ledger);
        let attempt = &mut ledger.attempt;
        for (entry, verdict) in entries.iter().zip(verdicts) {
            match verdict {
                Verdict::Copied | Verdict::Unchanged if matches!(entry.kind, EntryKind::Directory { .. }) => {
                }
                Verdict::Copied => {
                    attempt.present += 1;
                    ledger.copied += 1;
                    ledger.copied_bytes = ledger.copied_bytes.saturating_add(entry.size_bytes());
                }
                Verdict::Unchanged => {
                    attempt.present += 1;
                    attempt.unchanged_bytes = attempt.unchanged_bytes.saturating_add(entry.size_bytes());
                }
                Verdict::Skipped(reason) => {
                    attempt.warning_count += 1;
                    if attempt.warnings.len() < WARNINGS_KEPT {
                        attempt
                            .warnings
                            .push(printable(&format!("{}: left out: {reason}", entry.path)).into());
                    }
                }
                Verdict::Failed(error) => {
                    attempt.failure_count += 1;
                    if attempt.failures.len() < FAILURES_KEPT {
                        attempt.failures.push(error.about(&entry.path));
                    }
                }
            }
        }
    }

    /// The attempt's failed entries, as one error of the first one's kind.
    pub fn failures(&self) -> Result<()> {
        let attempt = &lock(&self.ledger).attempt;
        let Some((first, others)) = attempt.failures.split_first() else { return Ok(()) };
        let mut error =
            others.iter().fold(first.clone(), |error, other| error.and(format_args!(". {other}")));
        if attempt.failure_count > attempt.failures.len() {
            error =
                error.and(format_args!(". {} more failed", attempt.failure_count - attempt.failures.len()));
        }
        Err(error)
    }

    pub fn progress(&self) -> Progress {
        Progress {
            done_bytes: self.done_bytes.get(),
            total_bytes: self.total_bytes.get(),
            retries: self.retries.get() as u32,
            interruption: lock(&self.ledger).interruption.clone(),
        }
    }

    pub fn count_retry(&self, cause: Error) {
        lock(&self.ledger).interruption = Some(cause);
        self.retries.add(1);
    }

    /// Rises whenever something gets across.
    pub fn advance(&self) -> u64 {
        self.moved_bytes.get() + lock(&self.ledger).copied
    }

    /// Closes the account, once every thread has left its meter.
    pub fn close(self, route: Route, is_sender: bool, error: Option<&Error>) -> (Report, Record) {
        let Ledger { copied, copied_bytes, mut attempt, absorbed_seconds, .. } =
            std::mem::take(&mut *lock(&self.ledger));
        let (received, sent) =
            (self.traffic.received_bytes.load(Relaxed), self.traffic.sent_bytes.load(Relaxed));
        let mut route = route;
        if route == Route::Local {
            attempt.fallback = None;
        } else if self.shared_bytes.get() > 0 {
            route = Route::Shared;
        }
        if attempt.warning_count > attempt.warnings.len() {
            attempt
                .warnings
                .push(format!("{} more were left out", attempt.warning_count - attempt.warnings.len()));
        }
        let fallback = attempt.fallback.as_ref();
        attempt
            .warnings
            .extend(fallback.map(|why| printable(&format!("data went over the network: {why}")).into()));
        // A later attempt finds unchanged what an earlier one copied.
        let copied = if error.is_none() { copied.min(attempt.present) } else { copied };

        let mut record = self.record;
        *(if is_sender { &mut record.bytes_out } else { &mut record.bytes_in }) = self.moved_bytes.get();
        (record.path, record.fallback) = (route.to_string(), attempt.fallback);
        if let Some(transfer) = &mut record.transfer {
            (transfer.files, transfer.retries) = (copied, self.retries.get());
            (transfer.wire_bytes_in, transfer.wire_bytes_out) = (received, sent);
            transfer.skipped_bytes = self.resumed_bytes.get().saturating_add(attempt.unchanged_bytes);
        }
        let mut cpu = self.meter.cpu();
        cpu.seconds += absorbed_seconds;
        record.finish(cpu, error.map(Error::to_string));

        let report = Report {
            route,
            copied,
            unchanged: attempt.present.saturating_sub(copied),
            size_bytes: copied_bytes,
            resumed_bytes: self.resumed_bytes.get(),
            network_bytes: if route == Route::Local { 0 } else { received + sent },
            read_bytes: self.read_bytes.get(),
            written_bytes: self.written_bytes.get(),
            retries: self.retries.get() as u32,
            seconds: record.seconds,
            cpu_seconds: record.cpu.seconds,
            warnings: attempt.warnings,
        };
        (report, record)
    }
}
