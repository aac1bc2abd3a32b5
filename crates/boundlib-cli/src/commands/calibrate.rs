use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use boundlib_mover::{ConfigFile, CopyOptions, Event, Location, Server, copy_with_progress};
use boundlib_usage::calibration::{Calibration, Calibrator};
use boundlib_usage::{LOG_VARIABLE, Record};
use clap::ValueEnum;

use crate::destination::Destination;
use crate::interrupt::Deferred;
use crate::{Error, Result, output, progress};

const IDLE_TIME: Duration = Duration::from_secs(1);
const EXAMPLES: &str = "Examples:
  boundlib calibrate --dir /data --output costs.json
  boundlib calibrate --paths tls,ssh --size 4GiB
  boundlib report usage.jsonl --calibration costs.json

Both ends of each transfer run on this machine, which should be otherwise idle.";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Way {
    Tls,
    Plain,
    Shared,
    Local,
    /// Needs `ssh localhost boundlib` to work without a password
    Ssh,
}

/// Measure what transfers cost the whole machine, and how much of it usage records capture
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Calibrate {
    /// Where to put two temporary files of --size, on the storage that real transfers use
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// How much each transfer moves
    #[arg(long, default_value = "1GiB", value_parser = boundlib::parse_size)]
    size: u64,
    /// The paths to measure
    #[arg(long, value_enum, value_delimiter = ',', default_value = "tls,plain,shared,local")]
    paths: Vec<Way>,
    /// Transfers on each path, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Write the result to a file, for `boundlib report --calibration`
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite that file if it exists
    #[arg(long, requires = "output")]
    replace: bool,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Calibrate {
    pub(crate) fn run(self) -> Result {
        if self.size == 0 {
            return Err(Error::usage("--size must be more than 0".into()));
        }
        let destination =
            self.output.as_deref().map(|path| Destination::new(path, self.replace)).transpose()?;
        let signals = Deferred::new();
        let scratch = tempfile::TempDir::with_prefix_in("boundlib-calibrate-", &self.dir)
            .map_err(Error::at(&self.dir))?;
        let spinner = progress::spinner("calibrating");
        let calibration = self.calibrate(scratch.path(), &signals).map_err(Error::failed)?;
        drop((spinner, scratch));
        if let Some(destination) = destination {
            destination.write(|out| writeln!(out, "{}", serde_json::to_string_pretty(&calibration)?))?;
        }
        for cost in &calibration.paths {
            if let Some(cause) = &cost.unreliable {
                output::message("warning", &format!("the {} figures don't hold: {cause}", cost.path));
            }
        }
        if self.json { output::json(&calibration) } else { print(&calibration) }
    }

    fn calibrate(&self, scratch: &Path, signals: &Deferred) -> io::Result<Calibration> {
        let in_dir = |error: io::Error| io::Error::other(format!("{}: {error}", self.dir.display()));
        let server = set_up(scratch, self.size, signals).map_err(in_dir)?;
        let (stopper, (sender, served)) = (server.stopper(), mpsc::channel());
        let rig = Rig { scratch, served, signals };
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, || {
                server.run(|event| {
                    if let Event::Transfer { report, .. } = event {
                        let _ = sender.send(report.cpu_seconds);
                    }
                })
            })?;
            let measured = Calibrator::new(IDLE_TIME).and_then(|mut calibrator| {
                for &way in &self.paths {
                    let path = format!("{way:?}").to_lowercase();
                    calibrator.measure(&path, self.size, self.runs, || rig.reset(), || rig.transfer(way))?;
                }
                Ok(calibrator.finish())
            });
            stopper.stop();
            measured
        })
    }
}

/// Makes a file that won't compress, and a loopback server that knows one throwaway client.
fn set_up(scratch: &Path, size_bytes: u64, signals: &Deferred) -> io::Result<Server> {
    let (mut source, mut noise) = (File::create_new(scratch.join("source"))?, vec![0; 1 << 20]);
    for start in (0..size_bytes).step_by(noise.len()) {
        signals.check()?;
        fastrand::Rng::with_seed(start).fill(&mut noise);
        source.write_all(&noise[..(size_bytes - start).min(1 << 20) as usize])?;
    }
    for directory in ["server", "client", "inbox", "shared"] {
        fs::create_dir(scratch.join(directory))?;
    }
    let share = "path = '../inbox'\nwrite = ['client']\nunencrypted = true\nshared_storage = '../shared'";
    let config = |end: &str| ConfigFile::new(Some(&scratch.join(end).join("config.toml")));
    let client_key = config("client").and_then(|client| client.public_key()).map_err(io::Error::other)?;
    let text = format!("[peers.client]\nkey = '{client_key}'\n[shares.inbox]\n{share}\n");
    fs::write(scratch.join("server/config.toml"), text)?;
    let bind = || {
        let server = Server::bind(config("server")?, Some("127.0.0.1:0"), None)?;
        let (key, address) = (config("server")?.public_key()?, server.address()?.to_string());
        config("client")?.add_peer("calibration", key, Some(&address), &[]).map(|()| server)
    };
    bind().map_err(io::Error::other)
}

struct Rig<'a> {
    scratch: &'a Path,
    /// The server's CPU time for each transfer.
    served: Receiver<f64>,
    signals: &'a Deferred,
}

impl Rig<'_> {
    /// Leaves no copy, no dirty page and a cold source.
    fn reset(&self) -> io::Result<()> {
        fs::remove_dir_all(self.scratch.join("inbox"))?;
        fs::create_dir(self.scratch.join("inbox"))?;
        let source = File::open(self.scratch.join("source"))?;
        rustix::fs::syncfs(&source)?;
        rustix::fs::fadvise(&source, 0, None, rustix::fs::Advice::DontNeed)?;
        self.signals.check()
    }

    /// Returns the CPU time of each end.
    fn transfer(&self, way: Way) -> io::Result<Vec<f64>> {
        let (copy, far_log) = (self.scratch.join("inbox/copy"), self.scratch.join("inbox/usage.jsonl"));
        let mut options = CopyOptions::default();
        options.config = Some(self.scratch.join("client/config.toml"));
        options.unencrypted = way == Way::Plain;
        options.shared = (way == Way::Shared).then(|| self.scratch.join("shared"));
        options.retries = 0;
        let quoted_log = far_log.to_string_lossy().replace('\'', r"'\''");
        options.remote_command = format!("env {LOG_VARIABLE}='{quoted_log}' boundlib");
        let destination = match way {
            Way::Local => Location::Local(copy),
            Way::Ssh => Location::Ssh { host: "localhost".into(), path: copy.into() },
            _ => Location::Peer { peer: "calibration".into(), path: "inbox/copy".into() },
        };
        let source = [Location::Local(self.scratch.join("source"))];
        let observe = |_| self.signals.check().map_or(ControlFlow::Break(()), ControlFlow::Continue);
        let report =
            copy_with_progress(&source, &destination, &options, observe).map_err(io::Error::other)?;
        if !report.route.to_string().eq_ignore_ascii_case(&format!("{way:?}")) {
            let causes = report.warnings.join("; ");
            return Err(io::Error::other(format!(
                "a path can't be used here ({causes}); leave it out of --paths"
            )));
        }
        let far_seconds = match way {
            Way::Local => None,
            Way::Ssh => Some(serde_json::from_slice::<Record>(&fs::read(far_log)?)?.cpu.seconds),
            _ => Some(self.served.recv_timeout(options.timeout).map_err(io::Error::other)?),
        };
        Ok([report.cpu_seconds].into_iter().chain(far_seconds).collect())
    }
}

fn print(calibration: &Calibration) -> Result {
    let headings = ["path", "MB/s", "machine CPU ms/MB", "measured CPU ms/MB", "captured", "instructions/MB"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    rows.extend(calibration.paths.iter().map(|cost| {
        vec![
            cost.path.clone(),
            format!("{:.0}", cost.bytes as f64 / 1e6 / cost.seconds),
            format!("{:.3}", cost.machine_cpu_ms_per_mb),
            format!("{:.3}", cost.measured_cpu_ms_per_mb),
            format!("{:.0}%", 100.0 * cost.captured_share),
            cost.instructions_per_mb.map_or("-".to_owned(), |count| output::count(count as u64)),
        ]
    }));
    output::table(&rows, &[false, true, true, true, true, true])?;
    output::line(format!(
        "CPU is for both ends, less the idle machine's {:.2} CPUs.",
        calibration.idle_cpus
    ))?;
    calibration
        .no_instructions
        .iter()
        .try_for_each(|cause| output::line(format!("No instructions: {cause}.")))
}
