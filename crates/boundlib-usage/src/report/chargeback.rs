//! Bytes, CPU time and cost by user, peer, job, department, day or month.

use serde::Serialize;

use super::failures::Failures;
use super::{GroupBy, Groups, OTHER, Options, add, xferlog};
use crate::{Kind, Record};

/// Use and cost, by group.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Chargeback {
    /// What the groups are.
    pub by: GroupBy,
    /// The price that was given for processor time.
    pub price_per_cpu_hour: Option<f64>,
    /// The price that was given for 1,000,000 bytes transferred.
    pub price_per_mb: Option<f64>,
    /// By date for days and months, otherwise the dearest first.
    pub groups: Vec<Charge>,
    /// All groups together.
    pub total: Charge,
}

/// What one group used.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Charge {
    /// The user, peer, job, department, day or month.
    pub name: String,
    /// Its records.
    pub records: u64,
    /// The jobs and transfers that failed, each counted once however many records it left.
    pub failed: u64,
    /// Bytes received in transfers.
    pub received_bytes: u64,
    /// Bytes sent in transfers.
    pub sent_bytes: u64,
    /// Bytes written into libraries.
    pub library_written_bytes: u64,
    /// Bytes read out of libraries.
    pub library_read_bytes: u64,
    /// Processor time, as the records give it.
    pub measured_cpu_seconds: f64,
    /// Measured time plus what calibration says that it misses. None without a calibration.
    pub estimated_cpu_seconds: Option<f64>,
    /// Of the estimated CPU time where there is one, else of the measured, and of the bytes transferred.
    pub cost: Option<f64>,
}

impl Charge {
    pub(super) fn transferred_bytes(&self) -> u64 {
        self.received_bytes.saturating_add(self.sent_bytes)
    }

    fn add(&mut self, record: &Record, estimated_seconds: Option<f64>) {
        self.records += 1;
        let (bytes_in, bytes_out) = match record.kind {
            Kind::Transfer => (&mut self.received_bytes, &mut self.sent_bytes),
            Kind::Library | Kind::Work | Kind::Job => {
                (&mut self.library_written_bytes, &mut self.library_read_bytes)
            }
        };
        add(bytes_in, record.bytes_in);
        add(bytes_out, record.bytes_out);
        self.measured_cpu_seconds += record.cpu.seconds;
        if let Some(seconds) = estimated_seconds {
            *self.estimated_cpu_seconds.get_or_insert(0.0) += seconds;
        }
    }

    fn priced(mut self, name: String, options: &Options) -> Charge {
        let hours = self.estimated_cpu_seconds.unwrap_or(self.measured_cpu_seconds) / 3600.0;
        let cpu = options.price_per_cpu_hour.map(|price| price * hours);
        let bytes = options.price_per_mb.map(|price| price * self.transferred_bytes() as f64 / 1e6);
        self.cost = cpu.into_iter().chain(bytes).reduce(|cpu, bytes| cpu + bytes);
        Charge { name, ..self }
    }
}

#[derive(Default)]
pub(super) struct Charges {
    groups: Groups<Charge>,
    total: Charge,
    failures: Failures,
    uncalibrated_transfers: u64,
    ftp_transfers: u64,
}

impl Charges {
    pub fn add(&mut self, record: &Record, options: &Options) {
        let uncaptured_seconds = self.uncaptured_seconds(record, options);
        let estimates = options.calibration.is_some() || options.ftp_cpu_ms_per_mb.is_some();
        let estimated_seconds = estimates.then_some(record.cpu.seconds + uncaptured_seconds);
        let period;
        let name = match options.by {
            GroupBy::User => &record.user,
            GroupBy::Job => &record.job,
            GroupBy::Peer => record.transfer.as_ref().map_or("(local)", |transfer| &transfer.peer),
            GroupBy::Department => options.departments.of(&record.job, &record.user),
            GroupBy::Day | GroupBy::Month => {
                period =
                    record.start.format(if options.by == GroupBy::Day { "%F" } else { "%Y-%m" }).to_string();
                &period
            }
        };
        let failed = self.failures.add(record, name);
        self.total.failed += failed;
        self.groups.update(name, |charge| {
            charge.failed += failed;
            charge.add(record, estimated_seconds);
        });
        self.total.add(record, estimated_seconds);
    }

    fn uncaptured_seconds(&mut self, record: &Record, options: &Options) -> f64 {
        let bytes = record.bytes_in.saturating_add(record.bytes_out);
        if record.kind != Kind::Transfer {
            0.0
        } else if record.path == xferlog::PATH {
            self.ftp_transfers += 1;
            options.ftp_cpu_ms_per_mb.unwrap_or(0.0) * bytes as f64 / 1e9
        } else {
            let cost = options.calibration.as_ref().and_then(|calibration| calibration.path(&record.path));
            self.uncalibrated_transfers += u64::from(cost.is_none() && bytes > 0);
            // A local copy is both ends in one record.
            cost.map_or(0.0, |cost| cost.uncaptured_seconds(record.bytes_in.max(record.bytes_out)))
        }
    }

    pub fn finish(mut self, options: &Options, notes: &mut Vec<String>) -> Chargeback {
        for name in self.failures.finish(notes) {
            self.total.failed += 1;
            self.groups.update(&name, |charge| charge.failed += 1);
        }
        if self.uncalibrated_transfers > 0 {
            notes.push(format!(
                "Transfers with no calibration for their path: {}. Only their measured CPU time is counted; \
                 see `boundlib calibrate`.",
                self.uncalibrated_transfers
            ));
        }
        if self.ftp_transfers > 0 && options.ftp_cpu_ms_per_mb.is_none() {
            notes.push(format!(
                "FTP transfers, whose log has no CPU time: {}. --ftp-cpu-ms-per-mb estimates it.",
                self.ftp_transfers
            ));
        }
        for cost in options.calibration.iter().flat_map(|calibration| &calibration.paths) {
            if let Some(cause) = &cost.unreliable {
                notes.push(format!("The calibration of the {} path is unreliable: {cause}.", cost.path));
            }
        }
        if self.groups.totals.contains_key(OTHER) {
            notes.push(format!("There are too many names to list: the later ones are added up as {OTHER}."));
        }
        let mut groups: Vec<Charge> =
            self.groups.totals.into_iter().map(|(name, charge)| charge.priced(name, options)).collect();
        groups.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        if !options.by.is_period() {
            let weight = |charge: &Charge| {
                charge.cost.or(charge.estimated_cpu_seconds).unwrap_or(charge.measured_cpu_seconds)
            };
            groups.sort_by(|a, b| {
                weight(b).total_cmp(&weight(a)).then(b.transferred_bytes().cmp(&a.transferred_bytes()))
            });
        }
        Chargeback {
            by: options.by,
            price_per_cpu_hour: options.price_per_cpu_hour,
            price_per_mb: options.price_per_mb,
            groups,
            total: self.total.priced("(total)".to_owned(), options),
        }
    }
}
