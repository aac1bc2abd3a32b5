//! A report as tables, which the text, CSV and HTML forms share.

use std::str::FromStr;

use super::units::Cell;
use super::{CacheUse, Charge, Report, Sizing};

/// One table of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SectionName {
    /// Use and cost, by group.
    Chargeback,
    /// The memory that WORK libraries needed.
    Work,
    /// The records that took longest.
    Slowest,
    /// Jobs by their cache misses.
    Caches,
    /// Jobs on a fall-back path.
    Fallbacks,
}

impl SectionName {
    pub(super) const ALL: [SectionName; 5] =
        [Self::Chargeback, Self::Work, Self::Slowest, Self::Caches, Self::Fallbacks];
}

impl FromStr for SectionName {
    type Err = String;

    fn from_str(text: &str) -> Result<SectionName, String> {
        let found = Self::ALL.into_iter().find(|name| format!("{name:?}").eq_ignore_ascii_case(text));
        found.ok_or_else(|| "use chargeback, work, slowest, caches or fallbacks".to_owned())
    }
}

pub(super) struct Section {
    pub title: String,
    pub explanation: String,
    /// Each column's name in CSV, and its heading.
    pub columns: Vec<(&'static str, &'static str)>,
    pub rows: Vec<Vec<Cell>>,
    /// Left out of CSV, where it would be added up with the rows.
    pub total: Option<Vec<Cell>>,
}

impl Section {
    fn new(title: &str, explanation: &str, columns: &[(&'static str, &'static str)]) -> Section {
        let (title, explanation) = (title.to_owned(), explanation.to_owned());
        Section { title, explanation, columns: columns.to_vec(), rows: Vec::new(), total: None }
    }

    pub fn is_text(&self, column: usize) -> bool {
        self.rows.first().is_some_and(|row| row[column].is_text())
    }
}

fn or_missing(value: Option<f64>, cell: fn(f64) -> Cell) -> Cell {
    value.map_or(Cell::Missing, cell)
}

impl Report {
    pub(super) fn summary(&self) -> String {
        let records = Cell::Count(self.records).for_people();
        match (&self.first_start, &self.last_end) {
            (Some(first), Some(last)) => {
                format!("{records} record{}, {first} to {last}", if self.records == 1 { "" } else { "s" })
            }
            _ => "No records".to_owned(),
        }
    }

    pub(super) fn section(&self, name: SectionName) -> Section {
        match name {
            SectionName::Chargeback => self.chargeback_section(),
            SectionName::Work => Section {
                rows: self.work.as_ref().map(work_rows).unwrap_or_default(),
                ..Section::new(
                    "WORK sizing",
                    "Demand adds up the peak sizes of the WORK libraries open at one moment. Its percentiles \
                     are of the time when any was open.",
                    &[("measure", "Measure"), ("value", "Value")],
                )
            },
            SectionName::Slowest => self.slowest_section(),
            SectionName::Caches => self.caches_section(),
            SectionName::Fallbacks => self.fallbacks_section(),
        }
    }

    fn chargeback_section(&self) -> Section {
        let chargeback = &self.chargeback;
        let row = |charge: &Charge| {
            vec![
                Cell::text(&charge.name),
                Cell::Count(charge.records),
                Cell::Count(charge.failed),
                Cell::Bytes(charge.received_bytes),
                Cell::Bytes(charge.sent_bytes),
                Cell::Bytes(charge.library_written_bytes),
                Cell::Bytes(charge.library_read_bytes),
                Cell::Seconds(charge.measured_cpu_seconds),
                or_missing(charge.estimated_cpu_seconds, Cell::Seconds),
                or_missing(charge.cost, Cell::Money),
            ]
        };
        let is_estimated = chargeback.total.estimated_cpu_seconds.is_some();
        let mut explanation =
            "Received and sent are transfers; written and read are libraries. Measured CPU is \
            what the kernel charged to the process."
                .to_owned();
        if is_estimated {
            explanation += " Estimated CPU adds what calibration says that transfers cost outside it.";
        }
        let basis = if is_estimated { "estimated" } else { "measured" };
        let cpu_price = chargeback.price_per_cpu_hour.map(|price| format!("{price} per {basis} CPU hour"));
        let mb_price = chargeback.price_per_mb.map(|price| format!("{price} per MB received or sent"));
        let prices: Vec<String> = cpu_price.into_iter().chain(mb_price).collect();
        if !prices.is_empty() {
            explanation += &format!(" Cost is {}.", prices.join(" plus "));
        }
        let columns = [
            (chargeback.by.as_str(), "Name"),
            ("records", "Records"),
            ("failed", "Failed"),
            ("received_bytes", "Received"),
            ("sent_bytes", "Sent"),
            ("library_written_bytes", "Written"),
            ("library_read_bytes", "Read"),
            ("measured_cpu_seconds", "Measured CPU"),
            ("estimated_cpu_seconds", "Estimated CPU"),
            match is_estimated && chargeback.price_per_cpu_hour.is_some() {
                true => ("estimated_cost", "Estimated cost"),
                false => ("cost", "Cost"),
            },
        ];
        Section {
            rows: chargeback.groups.iter().map(row).collect(),
            total: Some(row(&chargeback.total)),
            ..Section::new(&format!("Chargeback by {}", chargeback.by.as_str()), &explanation, &columns)
        }
    }

    fn slowest_section(&self) -> Section {
        let columns = [
            ("job", "Job"),
            ("user", "User"),
            ("kind", "Kind"),
            ("name", "Name"),
            ("path", "Path"),
            ("start", "Start"),
            ("seconds", "Time"),
            ("bytes", "Bytes"),
            ("bytes_per_second", "Rate"),
        ];
        let rows = self.io.slowest.iter().map(|slow| {
            let texts = [&slow.job, &slow.user, slow.kind.as_str(), &slow.name, &slow.path, &slow.start];
            let rate = (slow.seconds > 0.0).then(|| slow.bytes as f64 / slow.seconds);
            let numbers =
                [Cell::Seconds(slow.seconds), Cell::Bytes(slow.bytes), or_missing(rate, Cell::Rate)];
            texts.into_iter().map(Cell::text).chain(numbers).collect()
        });
        let explanation = "A library's time runs from its opening to its closing.";
        Section { rows: rows.collect(), ..Section::new("Slowest jobs", explanation, &columns) }
    }

    fn caches_section(&self) -> Section {
        let columns = [
            ("job", "Job"),
            ("pool_hits", "Pool hits"),
            ("pool_misses", "Pool misses"),
            ("pool_hit_share", "Pool hit rate"),
            ("kernel_cache_hits", "Kernel cache hits"),
            ("device_waits", "Device waits"),
            ("kernel_cache_hit_share", "Kernel hit rate"),
        ];
        let row = |cache: &CacheUse| {
            vec![
                Cell::text(&cache.job),
                Cell::Count(cache.pool_hits),
                Cell::Count(cache.pool_misses),
                or_missing(cache.pool_hit_share, Cell::Share),
                Cell::Count(cache.kernel_cache_hits),
                Cell::Count(cache.device_waits),
                or_missing(cache.kernel_cache_hit_share, Cell::Share),
            ]
        };
        Section {
            rows: self.io.caches.iter().map(row).collect(),
            total: Some(row(&self.io.cache_total)),
            ..Section::new("Cache hit rates", "The jobs that missed the page pool most often.", &columns)
        }
    }

    fn fallbacks_section(&self) -> Section {
        let columns = [
            ("job", "Job"),
            ("host", "Host"),
            ("path", "Path"),
            ("reason", "Reason"),
            ("records", "Records"),
        ];
        let rows = self.io.fallbacks.iter().map(|fallback| {
            let texts = [&fallback.job, &fallback.host, &fallback.path, &fallback.reason];
            texts.into_iter().map(|text| Cell::text(text)).chain([Cell::Count(fallback.records)]).collect()
        });
        let count = Cell::Count(self.io.fallback_records).for_people();
        let explanation = format!("Records that took a slower way than the preferred one: {count}.");
        Section { rows: rows.collect(), ..Section::new("Jobs on a fall-back path", &explanation, &columns) }
    }
}

pub(super) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e4).round() / 100.0)
}

fn work_rows(work: &Sizing) -> Vec<Vec<Cell>> {
    let budget = format!("Budget to keep {} of jobs in memory", percent(work.budget.share));
    let rows = [
        ("Jobs", Cell::Count(work.jobs)),
        ("Share of jobs that spilled", Cell::Share(work.spilled_jobs as f64 / work.jobs as f64)),
        ("Median job time", Cell::Seconds(work.median_job_seconds)),
        ("Median job time, in memory", or_missing(work.median_in_memory_job_seconds, Cell::Seconds)),
        ("Median job time, spilled", or_missing(work.median_spilled_job_seconds, Cell::Seconds)),
        ("Concurrent demand, median", Cell::Bytes(work.demand.median_bytes)),
        ("Concurrent demand, 90th percentile", Cell::Bytes(work.demand.p90_bytes)),
        ("Concurrent demand, peak", Cell::Bytes(work.demand.peak_bytes)),
        ("Written to spill", Cell::Bytes(work.spill_written_bytes)),
        ("Read from spill", Cell::Bytes(work.spill_read_bytes)),
        ("Write rate of a job that spills", Cell::Rate(work.spill_written_bytes_per_second)),
        ("Read rate of a job that spills", Cell::Rate(work.spill_read_bytes_per_second)),
        ("Time waited on spill", Cell::Seconds(work.spill_wait_seconds)),
        (&budget, Cell::Bytes(work.budget.budget_bytes)),
    ];
    rows.into_iter().map(|(measure, value)| vec![Cell::text(measure), value]).collect()
}
