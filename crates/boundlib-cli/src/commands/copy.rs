use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use boundlib_mover::{Access, Compression, CopyOptions, ErrorKind, Location, Progress, Report, Route};

use crate::output::{self, Reporting};
use crate::{Error, Result, progress};

/// Copy libraries, files and directories, here or between hosts
///
/// A copy is verified, and appears whole or not at all. If it is cut short, the same command resumes it.
/// A library may be in use: one snapshot of it is sent, and a repeat sends only what has changed.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Copy {
    /// Each a path, HOST:PATH (ssh) or boundlib://PEER/SHARE/PATH; DIRECTORY/. is a directory's contents
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<OsString>,
    /// A new name, or a directory to copy into; a final / creates the directory
    destination: OsString,
    /// Replace what exists at the destination and differs
    #[arg(long)]
    replace: bool,
    /// Send even what the destination seems to hold already
    #[arg(long, requires = "replace")]
    resend: bool,
    /// Copy only this member into the destination library; may be repeated
    #[arg(long = "member", value_name = "NAME")]
    members: Vec<String>,
    /// Copy the source library as this tag has it, without its tags
    #[arg(long, value_name = "TAG", conflicts_with = "as_files")]
    at: Option<String>,
    /// Copy libraries byte for byte, like other files; nothing may be writing them
    #[arg(long, conflicts_with = "members")]
    as_files: bool,
    /// none, lz4 or zstd; data that doesn't shrink is sent as it is
    #[arg(long, default_value = "none", value_name = "C")]
    compression: Compression,
    /// The most to move in a second, such as 50MB
    #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
    limit: Option<u64>,
    /// Connections to a boundlib:// peer
    #[arg(long, default_value_t = CopyOptions::default().streams, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=16))]
    streams: u32,
    /// Send the data unencrypted, if the share allows it; control and checksums stay on TLS
    #[arg(long)]
    unencrypted: bool,
    /// Move the data through this directory, which the other end sees too
    #[arg(long, value_name = "DIR")]
    shared: Option<PathBuf>,
    /// How both ends read and write files: auto, cached or direct
    #[arg(long, default_value = "auto", env = "BOUNDLIB_ACCESS", value_name = "A")]
    access: Access,
    /// Attempts to make in a row after a broken link, while none gets further
    #[arg(long, default_value_t = CopyOptions::default().retries, value_name = "N")]
    retries: u32,
    /// How long the other end may stay silent, or the destination busy
    #[arg(long, default_value_t = CopyOptions::default().timeout.as_secs(), value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// The command that runs ssh, such as 'ssh -p 2222'
    #[arg(long, env = "BOUNDLIB_SSH", value_name = "COMMAND")]
    ssh: Option<String>,
    /// The command that runs boundlib on an ssh host
    #[arg(long, default_value = "boundlib", value_name = "COMMAND")]
    remote_command: String,
    #[command(flatten)]
    volumes: super::create::VolumeFlags,
    #[command(flatten)]
    config: super::peer::ConfigFlag,
    #[command(flatten)]
    reporting: Reporting,
}

const EXAMPLES: &str = "Examples:
  boundlib copy sales.blib boundlib://warehouse/inbox/
  boundlib copy me@host:data/sales.blib .
  boundlib copy sales.blib host:archive.blib --member orders
  boundlib copy null:4GiB boundlib://warehouse/null:        the link alone, with no disk";

fn parse_rate(text: &str) -> Result<u64, String> {
    boundlib::parse_size(text.trim_end_matches("/s")).map_err(|error| error.to_string())
}

impl Copy {
    pub(crate) fn run(self) -> Result {
        let locate = |text| Location::parse(text).map_err(|error| Error::usage(error.to_string()));
        let sources = self.sources.iter().map(locate).collect::<Result<Vec<_>>>()?;
        let destination = locate(&self.destination)?;
        let volumes = self.volumes.options();
        if volumes != boundlib::VolumeOptions::default() {
            if self.replace || self.as_files || self.limit.is_some() || !self.members.is_empty() {
                return Err(Error::usage(
                    "a copy to new volumes takes no --replace, --member, --as-files or --limit".into(),
                ));
            }
            let mut options = boundlib::OpenOptions::default();
            (options.volumes, options.access, options.at) = (volumes, Some(self.access), self.at);
            return super::restripe::run(&sources, &destination, &options, &self.reporting);
        }
        let mut options = CopyOptions::default();
        options.replace = self.replace;
        options.resend = self.resend;
        options.members = self.members;
        options.at = self.at;
        options.as_files = self.as_files;
        options.compression = self.compression;
        options.limit = self.limit;
        options.streams = self.streams;
        options.unencrypted = self.unencrypted;
        options.shared = self.shared;
        options.access = self.access;
        options.retries = self.retries;
        options.timeout = Duration::from_secs(self.timeout);
        options.ssh = self.ssh;
        options.remote_command = self.remote_command;
        options.config = self.config.config;

        let (bar, mut retries) = (progress::bytes("copying", 0), 0);
        let observe = |progress: Progress| {
            if std::mem::replace(&mut retries, progress.retries) < progress.retries
                && let Some(cause) = &progress.interruption
            {
                bar.suspend(|| output::message("note", &format!("{cause}; trying again")));
            }
            // Until then ssh may be asking for a password.
            if progress.total_bytes > 0 {
                bar.set_length(progress.total_bytes);
                bar.set_position(progress.done_bytes);
            }
            ControlFlow::Continue(())
        };
        let copied = boundlib_mover::copy_with_progress(&sources, &destination, &options, observe);
        drop(bar);
        let report = copied.map_err(|error| match error.kind() {
            ErrorKind::Usage => Error::usage(error.to_string()),
            _ => Error::failed(error),
        })?;
        output::notes(&report.warnings);
        if self.reporting.json {
            return output::json(&report);
        }
        output::line(summary(&report))?;
        if self.reporting.stats { output::print_stats(&report) } else { Ok(()) }
    }
}

pub(super) fn summary(report: &Report) -> String {
    let mut parts = vec![format!("copied {}", output::counted(report.copied, "file"))];
    if report.copied > 0 {
        let rate = (report.size_bytes - report.resumed_bytes.min(report.size_bytes)) as f64 / report.seconds;
        let (size, rate) = (output::size(report.size_bytes), output::size(rate as u64));
        parts.push(format!("{size} in {:.2} s ({rate}/s, {})", report.seconds, report.route));
    }
    if report.resumed_bytes > 0 {
        parts.push(format!("{} resumed", output::size(report.resumed_bytes)));
    }
    if report.unchanged > 0 {
        parts.push(format!("{} up to date", output::count(report.unchanged)));
    }
    if report.route != Route::Local && report.network_bytes < report.size_bytes / 10 * 9 {
        parts.push(format!("{} over the network", output::size(report.network_bytes)));
    }
    parts.join(", ")
}
