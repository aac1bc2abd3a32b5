//! The usage record: one line of JSON for each library, WORK library and transfer.
//!
//! Fields may be added within a version, and readers ignore those they don't know. The version changes
//! only when a field changes its meaning.

use std::collections::BTreeMap;

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

/// The version of the layout of [`Record`].
pub const RECORD_VERSION: u32 = 1;

/// Longer names and messages are cut, so that a peer can't fill the log through them.
const TEXT_BYTES_MAX: usize = 4096;

/// What sort of work a record is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A library on disk, from opening to closing.
    #[default]
    Library,
    /// A WORK library.
    Work,
    /// One end of a copy between hosts.
    Transfer,
    /// A job that failed after it had closed its libraries. It is charged nothing.
    Job,
}

impl Kind {
    /// The name that records and reports use.
    pub fn as_str(self) -> &'static str {
        match self {
            Kind::Library => "library",
            Kind::Work => "work",
            Kind::Transfer => "transfer",
            Kind::Job => "job",
        }
    }
}

/// How the work ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It succeeded.
    #[default]
    Ok,
    /// It ended in an error.
    Failed,
}

/// Who used what, when, and at what cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// Comes first, so that a reader can find the start of a record after a torn one.
    pub v: u32,
    /// What sort of work it was.
    pub kind: Kind,
    /// The library's path, or what was transferred.
    pub name: String,
    /// Who is charged. A server puts the user that its peer names here.
    pub user: String,
    /// The scheduler's name for the job, or else the program's.
    #[serde(default)]
    pub job: String,
    /// The machine that ran it.
    #[serde(default)]
    pub host: String,
    /// The process that ran it.
    #[serde(default)]
    pub pid: u32,
    /// When it began.
    #[serde(with = "rfc3339")]
    pub start: DateTime<Utc>,
    /// How long it took by the clock.
    pub seconds: f64,
    /// How it ended.
    pub outcome: Outcome,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Bytes that this end received, or that were written into the library.
    pub bytes_in: u64,
    /// Bytes that this end sent, or that were read out of the library.
    pub bytes_out: u64,
    /// The way the bytes took: `tls`, `plain`, `ssh`, `shared` or `local` for a transfer, and the I/O back
    /// end for a library. Calibration is by this name.
    #[serde(default)]
    pub path: String,
    /// Why a slower way than the preferred one was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// The processor time that it took.
    #[serde(default)]
    pub cpu: Cpu,
    /// Set for a transfer, and for a library that one opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transfer>,
    /// Set for a library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub io: Option<Io>,
    /// Set for a WORK library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
}

impl Record {
    /// A record of work that begins now, for this process's user and job. On a thread that is attached to a meter
    /// [for another record](crate::ThreadMeter::for_record), it is for that record's user, job and transfer.
    pub fn start(kind: Kind, name: impl Into<String>) -> Record {
        let (user, job, transfer) = match crate::meter::payer() {
            Some(payer) => (payer.user.clone(), payer.job.clone(), payer.transfer.clone()),
            None => (boundlib_io::process::user(), boundlib_io::process::job(), None),
        };
        Record {
            v: RECORD_VERSION,
            kind,
            name: name.into(),
            user,
            job,
            transfer,
            host: boundlib_io::process::host(),
            pid: std::process::id(),
            start: Utc::now().trunc_subsecs(6),
            ..Record::default()
        }
    }

    /// Notes that the work ends now, and with which error if it failed. Call it after setting the names.
    pub fn finish(&mut self, cpu: Cpu, error: Option<String>) {
        let micros = (Utc::now() - self.start).num_microseconds().unwrap_or(0);
        self.seconds = micros.max(0) as f64 / 1e6;
        self.cpu = cpu;
        self.outcome = if error.is_some() { Outcome::Failed } else { Outcome::Ok };
        self.error = error;
        let peer = self.transfer.as_mut().map(|transfer| &mut transfer.peer);
        let texts = [&mut self.name, &mut self.user, &mut self.job].into_iter();
        for text in texts.chain(&mut self.error).chain(&mut self.fallback).chain(peer) {
            let end = (0..=TEXT_BYTES_MAX).rev().find(|&end| text.is_char_boundary(end));
            text.truncate(end.unwrap_or(0));
        }
    }
}

/// CPU time that the kernel accounted to the work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Cpu {
    /// User and system time charged to this record. No two records are charged the same time.
    pub seconds: f64,
    /// All that the process used meanwhile, whatever for.
    pub process_seconds: f64,
    /// How the time was measured.
    pub scope: CpuScope,
}

/// Whose time a record is charged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CpuScope {
    /// The process's time, shared among the records that were open together.
    #[default]
    Process,
    /// The time of the threads that did the work.
    Threads,
}

/// Which end of a transfer wrote a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The end that asked for the transfer.
    #[default]
    Client,
    /// The end that answered.
    Server,
}

/// What only a transfer has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Transfer {
    /// The same at both ends, to match their records.
    pub id: String,
    /// Which end this is.
    pub role: Role,
    /// The other end.
    pub peer: String,
    /// The files and libraries that were copied.
    pub files: u64,
    /// Bytes that crossed the network, after compression and with the protocol's own.
    pub wire_bytes_in: u64,
    /// The same as `wire_bytes_in`, for what was sent.
    pub wire_bytes_out: u64,
    /// Bytes that the destination had already, from an earlier copy or attempt.
    pub skipped_bytes: u64,
    /// How often the transfer was tried again. A server writes a record for each attempt, and counts those before it.
    pub retries: u64,
}

/// What a library asked of its pool and its device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Io {
    /// Read requests to the device.
    pub reads: u64,
    /// Write requests to the device.
    pub writes: u64,
    /// Requests to make writes durable.
    pub flushes: u64,
    /// Pages found in the pool.
    pub pool_hits: u64,
    /// Pages that had to be read.
    pub pool_misses: u64,
    /// Single reads that the kernel's cache answered, and those that waited for the device.
    pub kernel_cache_hits: u64,
    /// Single reads that the kernel's cache could not answer.
    pub device_waits: u64,
    /// Bytes read and written by each way to the device, such as `direct` and `cached`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub bytes_by_path: BTreeMap<String, u64>,
}

/// What only a WORK library has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Work {
    /// The memory that it was allowed.
    pub budget_bytes: u64,
    /// The most that it held at once, in memory and on disk together.
    pub peak_bytes: u64,
    /// The most that it held in memory at once.
    pub peak_resident_bytes: u64,
    /// Bytes that went to disk for want of memory.
    pub spill_written_bytes: u64,
    /// Bytes read back from there.
    pub spill_read_bytes: u64,
    /// Time spent waiting for either.
    pub spill_wait_seconds: f64,
}

mod rfc3339 {
    use chrono::{DateTime, SecondsFormat, Utc};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &DateTime<Utc>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::Micros, true))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DateTime<Utc>, D::Error> {
        let text = String::deserialize(deserializer)?;
        DateTime::parse_from_rfc3339(&text).map(|time| time.to_utc()).map_err(serde::de::Error::custom)
    }
}
