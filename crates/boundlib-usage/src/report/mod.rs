//! Chargeback, WORK sizing and I/O reports over usage logs and FTP transfer logs.
//!
//! Logs are read once, in any order, in memory that doesn't grow with their length.

mod chargeback;
mod demand;
mod departments;
mod failures;
mod histogram;
mod html;
mod jobs;
mod plot;
mod read;
mod sections;
mod sizing;
mod text;
mod units;
mod xferlog;

use std::io::{self, Read};
use std::str::FromStr;

use chrono::{DateTime, NaiveDate, SecondsFormat, Utc};
use serde::Serialize;

use crate::Record;
use crate::calibration::Calibration;
pub use chargeback::{Charge, Chargeback};
pub use demand::Demand;
pub use departments::Departments;
pub use jobs::{CacheUse, Fallback, IoReport, SlowJob};
pub use sections::SectionName;
pub use sizing::{Budget, Sizing};

/// The group of whatever comes after a table has reached its most rows.
const OTHER: &str = "(other)";

/// What the lines of a chargeback stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GroupBy {
    /// Who is charged.
    #[default]
    User,
    /// The other end of a transfer.
    Peer,
    /// The job's name.
    Job,
    /// The day on which the work began, in UTC.
    Day,
    /// The month in which it began, in UTC.
    Month,
    /// The department that [`Options::departments`] gives the job or user.
    Department,
}

impl GroupBy {
    fn is_period(self) -> bool {
        matches!(self, GroupBy::Day | GroupBy::Month)
    }

    fn as_str(self) -> &'static str {
        match self {
            GroupBy::User => "user",
            GroupBy::Peer => "peer",
            GroupBy::Job => "job",
            GroupBy::Day => "day",
            GroupBy::Month => "month",
            GroupBy::Department => "department",
        }
    }
}

impl FromStr for GroupBy {
    type Err = String;

    fn from_str(text: &str) -> Result<GroupBy, String> {
        let known =
            [GroupBy::User, GroupBy::Peer, GroupBy::Job, GroupBy::Day, GroupBy::Month, GroupBy::Department];
        known
            .into_iter()
            .find(|by| by.as_str() == text)
            .ok_or_else(|| "use department, month, user, peer, job or day".to_owned())
    }
}

/// Which records a report covers, and how it prices them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What the chargeback is grouped by.
    pub by: GroupBy,
    /// For a chargeback by department.
    pub departments: Departments,
    /// The price of an hour of one processor.
    pub price_per_cpu_hour: Option<f64>,
    /// For each 1,000,000 bytes transferred.
    pub price_per_mb: Option<f64>,
    /// Adds an estimate of the whole machine's CPU time.
    pub calibration: Option<Calibration>,
    /// What FTP costs, which its log doesn't say.
    pub ftp_cpu_ms_per_mb: Option<f64>,
    /// The first and last day, in UTC, on which the records to report began.
    pub since: Option<NaiveDate>,
    /// The last day to cover, in UTC.
    pub until: Option<NaiveDate>,
    /// Only the records of this machine.
    pub host: Option<String>,
    /// The share of WORK libraries, above 0 and up to 1, for which to find a budget.
    pub in_memory_share: f64,
    /// Rows in each list of the I/O report.
    pub top: usize,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            by: GroupBy::User,
            departments: Departments::default(),
            price_per_cpu_hour: None,
            price_per_mb: None,
            calibration: None,
            ftp_cpu_ms_per_mb: None,
            since: None,
            until: None,
            host: None,
            in_memory_share: 0.9,
            top: 10,
        }
    }
}

/// What a set of usage records adds up to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The records that it covers.
    pub records: u64,
    /// Lines that were torn or are not records.
    pub skipped_lines: u64,
    /// Records of a later version than this release knows.
    pub newer_records: u64,
    /// When the first of them began.
    pub first_start: Option<String>,
    /// When the last of them ended.
    pub last_end: Option<String>,
    /// What a reader must know to trust the figures.
    pub notes: Vec<String>,
    /// Who used what.
    pub chargeback: Chargeback,
    /// The memory that WORK libraries needed, if there were any.
    pub work: Option<Sizing>,
    /// Slow jobs, caches and fall-back paths.
    pub io: IoReport,
}

/// Takes in logs, and makes their report.
pub struct Reporter {
    options: Options,
    records: u64,
    skipped: read::Skipped,
    period: Option<(DateTime<Utc>, DateTime<Utc>)>,
    charges: chargeback::Charges,
    sizer: sizing::Sizer,
    jobs: jobs::Jobs,
}

impl Reporter {
    /// A reporter that has read no record yet.
    pub fn new(options: Options) -> Reporter {
        Reporter {
            options,
            records: 0,
            skipped: read::Skipped::default(),
            period: None,
            charges: chargeback::Charges::default(),
            sizer: sizing::Sizer::default(),
            jobs: jobs::Jobs::default(),
        }
    }

    /// Reads a usage log or an xferlog, which may be gzipped. `name` is for messages.
    pub fn read(&mut self, name: &str, log: impl Read) -> io::Result<()> {
        let skipped = read::read(name, log, &mut |record| self.add(&record))
            .map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
        self.skipped.absorb(skipped);
        Ok(())
    }

    fn add(&mut self, record: &Record) -> io::Result<()> {
        let (options, day) = (&self.options, record.start.date_naive());
        if options.since.is_some_and(|since| day < since)
            || options.until.is_some_and(|until| day > until)
            || options.host.as_ref().is_some_and(|host| *host != record.host)
        {
            return Ok(());
        }
        let end = end(record);
        let (first, last) = self.period.unwrap_or((record.start, end));
        self.period = Some((first.min(record.start), last.max(end)));
        self.records += 1;
        self.charges.add(record, options);
        self.jobs.add(record, options.top);
        self.sizer.add(record)
    }

    /// Adds up the records that were read.
    pub fn finish(self) -> io::Result<Report> {
        let mut notes = self.skipped.notes();
        Ok(Report {
            records: self.records,
            skipped_lines: self.skipped.unreadable,
            newer_records: self.skipped.newer,
            first_start: self.period.map(|(first, _)| timestamp(first)),
            last_end: self.period.map(|(_, last)| timestamp(last)),
            chargeback: self.charges.finish(&self.options, &mut notes),
            work: self.sizer.finish(self.options.in_memory_share, &mut notes)?,
            io: self.jobs.finish(self.options.top),
            notes,
        })
    }
}

fn end(record: &Record) -> DateTime<Utc> {
    let length = chrono::TimeDelta::microseconds((record.seconds * 1e6).round() as i64);
    record.start.checked_add_signed(length).unwrap_or(record.start)
}

fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn share(part: u64, rest: u64) -> Option<f64> {
    (part > 0 || rest > 0).then(|| part as f64 / (part as f64 + rest as f64))
}

/// A damaged log may hold any number, so totals stop at the largest.
fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

/// Totals by name, for as many names as fit in a fixed amount of memory.
#[derive(Default)]
struct Groups<T> {
    totals: std::collections::HashMap<String, T>,
    size_bytes: usize,
}

impl<T: Default> Groups<T> {
    const SIZE_BYTES_MAX: usize = 16 << 20;

    fn update(&mut self, name: &str, change: impl FnOnce(&mut T)) {
        if let Some(totals) = self.totals.get_mut(name) {
            return change(totals);
        }
        self.size_bytes = self.size_bytes.saturating_add(name.len() + size_of::<(String, T)>());
        let name = if self.size_bytes > Self::SIZE_BYTES_MAX { OTHER } else { name };
        change(self.totals.entry(name.to_owned()).or_default());
    }
}
