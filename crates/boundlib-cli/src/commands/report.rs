use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use boundlib_usage::calibration::Calibration;
use boundlib_usage::report::{Departments, GroupBy, Options, Report as Totals, Reporter, SectionName};
use chrono::NaiveDate;

use crate::destination::Destination;
use crate::{Error, Result, output};

const EXAMPLES: &str = "Examples:
  boundlib report /var/log/boundlib --by job --price-per-cpu-hour 0.40 --calibration costs.json
  boundlib report usage.jsonl --departments departments.csv --since 2026-03-01 --until 2026-03-31
  boundlib report usage.jsonl --since 2026-03-01 --output usage.html
  boundlib report usage.jsonl --format csv --section slowest
  boundlib report /var/log/xferlog --price-per-mb 0.002

Libraries and transfers write usage records where BOUNDLIB_USAGE_LOG says.";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    Html,
}

/// Report chargeback, WORK sizing and I/O from usage logs or an FTP server's xferlog
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Report {
    /// Logs, which may be gzipped, or directories of usage logs; - is standard input
    #[arg(required = true, value_name = "USAGE_LOG", env = boundlib_usage::LOG_VARIABLE)]
    logs: Vec<PathBuf>,
    /// Charge by user, peer, job, department, day or month [default: user, or department with --departments]
    #[arg(long)]
    by: Option<GroupBy>,
    /// A CSV file with the column department, and job, user or both. The first row that matches counts
    #[arg(long, value_name = "FILE", required_if_eq("by", "department"))]
    departments: Option<PathBuf>,
    /// The price of an hour of CPU: estimated where there is a calibration, else measured
    #[arg(long, value_name = "PRICE", value_parser = amount)]
    price_per_cpu_hour: Option<f64>,
    /// The price of transferring 1,000,000 bytes
    #[arg(long, value_name = "PRICE", value_parser = amount)]
    price_per_mb: Option<f64>,
    /// Estimate the full CPU cost of transfers with this result of `boundlib calibrate`
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
    /// Estimate the CPU cost of an xferlog's transfers at this rate
    #[arg(long, value_name = "MS", value_parser = amount)]
    ftp_cpu_ms_per_mb: Option<f64>,
    /// Only what began on or after this day (UTC)
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = day)]
    since: Option<NaiveDate>,
    /// Only what began on or before this day (UTC)
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = day)]
    until: Option<NaiveDate>,
    /// Only the records written on this host
    #[arg(long)]
    host: Option<String>,
    /// Find the WORK budget that keeps this percentage of jobs in memory
    #[arg(long, value_name = "PERCENT", default_value = "90", value_parser = share)]
    in_memory: f64,
    /// Rows in each list of jobs
    #[arg(long, value_name = "ROWS", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    top: u16,
    /// Only chargeback, work, slowest, caches or fallbacks [CSV's default: chargeback]
    #[arg(long)]
    section: Option<SectionName>,
    /// [default: by the extension of --output, else table]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write the report to a file
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite that file if it exists
    #[arg(long, requires = "output")]
    replace: bool,
}

fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|amount| (0.0..1e15).contains(amount))
        .ok_or("give a number of 0 or more, such as 0.25")
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (1.0..=100.0).contains(percent));
    percent.map(|percent: f64| percent / 100.0).ok_or("give a percentage from 1 to 100")
}

fn day(text: &str) -> Result<NaiveDate, &'static str> {
    NaiveDate::parse_from_str(text, "%F").map_err(|_| "give a date such as 2026-03-31")
}

impl Report {
    pub(crate) fn run(self) -> Result {
        if self.section.is_some() && self.format() == Format::Json {
            return Err(Error::usage("JSON always holds every section; leave out --section".into()));
        }
        let destination =
            self.output.as_deref().map(|path| Destination::new(path, self.replace)).transpose()?;
        let mut options = Options::default();
        if let Some(path) = &self.departments {
            options.departments = File::open(path).and_then(Departments::read).map_err(Error::at(path))?;
            options.by = GroupBy::Department;
        }
        options.by = self.by.unwrap_or(options.by);
        options.price_per_cpu_hour = self.price_per_cpu_hour;
        options.price_per_mb = self.price_per_mb;
        options.calibration =
            self.calibration.as_deref().map(Calibration::load).transpose().map_err(Error::failed)?;
        options.ftp_cpu_ms_per_mb = self.ftp_cpu_ms_per_mb;
        (options.since, options.until) = (self.since, self.until);
        options.host.clone_from(&self.host);
        options.in_memory_share = self.in_memory;
        options.top = self.top.into();
        let mut reporter = Reporter::new(options);
        for path in self.files()? {
            let read = match path.to_str() {
                Some("-") => reporter.read("standard input", io::stdin().lock()),
                _ => reporter.read(&path.to_string_lossy(), File::open(&path).map_err(Error::at(&path))?),
            };
            read.map_err(Error::failed)?;
        }
        let totals = reporter.finish().map_err(Error::failed)?;
        if self.format() == Format::Csv {
            output::notes(&totals.notes);
        }
        match destination {
            Some(destination) => destination.write(|out| self.write(&totals, out)),
            None => Ok(self.write(&totals, &mut BufWriter::new(output::text_stream()))?),
        }
    }

    /// The logs to read, each once however often it is named.
    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.logs {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            for entry in path.read_dir().map_err(Error::at(path))? {
                let entry = entry.map_err(Error::at(path))?;
                let is_log = entry.file_name().to_string_lossy().contains(".jsonl") && entry.path().is_file();
                files.extend(is_log.then(|| entry.path()));
            }
        }
        files.sort();
        let mut seen = std::collections::HashSet::new();
        files.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
        Ok(files)
    }

    fn format(&self) -> Format {
        let extension =
            self.output.as_deref().and_then(Path::extension).map(|text| text.to_ascii_lowercase());
        self.format.unwrap_or(match extension.as_ref().and_then(|text| text.to_str()) {
            _ if self.json => Format::Json,
            Some("html" | "htm") => Format::Html,
            Some("csv") => Format::Csv,
            Some("json") => Format::Json,
            _ => Format::Table,
        })
    }

    fn write(&self, totals: &Totals, out: &mut dyn Write) -> io::Result<()> {
        match self.format() {
            Format::Table => totals.write_table(self.section, out),
            Format::Csv => totals.write_csv(self.section.unwrap_or(SectionName::Chargeback), out),
            Format::Json => totals.write_json(out),
            Format::Html => totals.write_html(self.section, out),
        }?;
        out.flush()
    }
}
