//! What a transfer costs the whole machine, and how much of that its records capture.
//!
//! Interrupts, the network stack and write-back run outside any process's account. Their cost is found by
//! difference: the machine's CPU time during a transfer, less what it uses when idle.

mod machine;

use std::io;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use machine::{Machine, Used};

const CALIBRATION_VERSION: u32 = 1;
/// Other work may be this large beside a transfer's own before the figure is called unreliable.
const BACKGROUND_SHARE_MAX: f64 = 0.2;
const SPREAD_MAX: f64 = 0.25;
/// `/proc/stat` counts in hundredths of a second.
const CPU_SECONDS_MIN: f64 = 0.1;

/// A machine's costs. A megabyte is 1,000,000 bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Calibration {
    /// The version of the file's layout.
    pub v: u32,
    /// The machine that was measured.
    pub host: String,
    /// CPU seconds that the machine used each second with no transfer running.
    pub idle_cpus: f64,
    /// Why `instructions_per_mb` is missing.
    pub no_instructions: Option<String>,
    /// One entry for each way that bytes can take.
    pub paths: Vec<PathCost>,
}

/// The cost of one path: the run with the median cost.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathCost {
    /// The way, as records name it.
    pub path: String,
    /// The bytes moved for the measurement.
    pub bytes: u64,
    /// How long that took.
    pub seconds: f64,
    /// How many ends ran on the machine. The figures cover them all.
    pub ends: u32,
    /// Whole-machine CPU time less idle.
    pub machine_cpu_ms_per_mb: f64,
    /// CPU time in the transfer's usage records.
    pub measured_cpu_ms_per_mb: f64,
    /// The share of the machine's CPU time that the usage records accounted for.
    pub captured_share: f64,
    /// Where the processor's counters can be read.
    pub instructions_per_mb: Option<f64>,
    /// Why the figures should not be trusted.
    pub unreliable: Option<String>,
}

impl Calibration {
    /// Reads a file that `boundlib calibrate` wrote.
    pub fn load(path: &Path) -> io::Result<Calibration> {
        let refuse = |cause: String| {
            let message = format!("{}: {cause}; `boundlib calibrate --output` writes one", path.display());
            io::Error::new(io::ErrorKind::InvalidData, message)
        };
        let file = std::fs::File::open(path).map_err(|error| refuse(error.to_string()))?;
        let calibration: Calibration = serde_json::from_reader(io::BufReader::new(file))
            .map_err(|error| refuse(format!("not a calibration ({error})")))?;
        if calibration.v != CALIBRATION_VERSION {
            return Err(refuse(format!("a calibration of version {}, which is unknown", calibration.v)));
        }
        Ok(calibration)
    }

    /// The cost of one way, if it was measured.
    pub fn path(&self, path: &str) -> Option<&PathCost> {
        self.paths.iter().find(|cost| cost.path == path)
    }
}

impl PathCost {
    /// The CPU time that one end's record misses when it moves this many bytes.
    pub fn uncaptured_seconds(&self, bytes: u64) -> f64 {
        let ms_per_mb = (self.machine_cpu_ms_per_mb - self.measured_cpu_ms_per_mb).max(0.0);
        ms_per_mb / f64::from(self.ends.max(1)) * bytes as f64 / 1e9
    }
}

/// One transfer, with the idle machine just before it.
struct Run {
    idle: Used,
    used: Used,
    /// The measured CPU time of each end.
    ends: Vec<f64>,
}

impl Run {
    fn background_cpu_seconds(&self) -> f64 {
        self.idle.cpu_seconds / self.idle.seconds * self.used.seconds
    }

    fn cpu_seconds(&self) -> f64 {
        (self.used.cpu_seconds - self.background_cpu_seconds()).max(0.0)
    }
}

/// Measures paths one after another.
pub struct Calibrator {
    machine: Machine,
    idle_time: Duration,
    idle_cpus: Vec<f64>,
    paths: Vec<PathCost>,
}

impl Calibrator {
    /// The machine is watched for `idle_time` before each transfer.
    pub fn new(idle_time: Duration) -> io::Result<Calibrator> {
        let idle_time = idle_time.max(Duration::from_millis(1));
        Ok(Calibrator { machine: Machine::new()?, idle_time, idle_cpus: Vec::new(), paths: Vec::new() })
    }

    /// Runs `transfer`, which moves `bytes` and returns the CPU seconds of each end's record,
    /// `runs` times. `prepare` runs before each, unmeasured.
    pub fn measure(
        &mut self,
        path: &str,
        bytes: u64,
        runs: u32,
        mut prepare: impl FnMut() -> io::Result<()>,
        mut transfer: impl FnMut() -> io::Result<Vec<f64>>,
    ) -> io::Result<&PathCost> {
        let mut measured = Vec::new();
        for _ in 0..runs.max(1) {
            prepare()?;
            let (idle, ()) = self.machine.during(|| {
                std::thread::sleep(self.idle_time);
                Ok(())
            })?;
            let (used, ends) = self.machine.during(&mut transfer)?;
            self.idle_cpus.push(idle.cpu_seconds / idle.seconds);
            measured.push(Run { idle, used, ends });
        }
        self.paths.push(path_cost(path, bytes, measured, self.machine.instructions.is_ok()));
        Ok(&self.paths[self.paths.len() - 1])
    }

    /// Ends the measurements, and gives their result.
    pub fn finish(mut self) -> Calibration {
        self.idle_cpus.sort_by(f64::total_cmp);
        Calibration {
            v: CALIBRATION_VERSION,
            host: boundlib_io::process::host(),
            idle_cpus: self.idle_cpus.get(self.idle_cpus.len() / 2).copied().unwrap_or(0.0),
            no_instructions: self.machine.instructions.err(),
            paths: self.paths,
        }
    }
}

fn path_cost(path: &str, bytes: u64, mut runs: Vec<Run>, has_instructions: bool) -> PathCost {
    runs.sort_by(|a, b| a.cpu_seconds().total_cmp(&b.cpu_seconds()));
    let run = &runs[runs.len() / 2];
    let (cpu_seconds, mb) = (run.cpu_seconds(), bytes.max(1) as f64 / 1e6);
    let measured_seconds: f64 = run.ends.iter().sum();
    let spread = runs.iter().map(|other| (other.cpu_seconds() - cpu_seconds).abs()).fold(0.0, f64::max);
    let unreliable = if run.background_cpu_seconds() > (BACKGROUND_SHARE_MAX * cpu_seconds).max(0.02) {
        let cpus = run.idle.cpu_seconds / run.idle.seconds;
        Some(format!("the machine was too busy: other work kept {cpus:.2} CPUs occupied"))
    } else if cpu_seconds < CPU_SECONDS_MIN {
        Some("the transfer used too little CPU time to measure; use a larger size".to_owned())
    } else if run.used.stolen_seconds > cpu_seconds {
        Some(format!("the host was too busy: it gave {:.1} s to other guests", run.used.stolen_seconds))
    } else if spread > SPREAD_MAX * cpu_seconds {
        let percent = 100.0 * spread / cpu_seconds;
        Some(format!("the machine was too unsteady: a run was {percent:.0}% off the median"))
    } else {
        None
    };
    let instructions = run.used.instructions - run.idle.instructions / run.idle.seconds * run.used.seconds;
    PathCost {
        path: path.to_owned(),
        bytes,
        seconds: run.used.seconds,
        ends: run.ends.len() as u32,
        machine_cpu_ms_per_mb: 1e3 * cpu_seconds / mb,
        measured_cpu_ms_per_mb: 1e3 * measured_seconds / mb,
        captured_share: if measured_seconds < cpu_seconds { measured_seconds / cpu_seconds } else { 1.0 },
        instructions_per_mb: has_instructions.then(|| instructions.max(0.0) / mb),
        unreliable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(idle_cpus: f64, cpu_seconds: f64) -> Run {
        Run {
            idle: Used { seconds: 1.0, cpu_seconds: idle_cpus, instructions: 1e6, ..Used::default() },
            used: Used { seconds: 4.0, cpu_seconds, instructions: 5.004e9, ..Used::default() },
            ends: vec![0.5, 0.5],
        }
    }

    #[test]
    fn idle_is_subtracted_from_the_median_run() {
        let runs = vec![run(0.0625, 2.5), run(0.0625, 2.125), run(0.0625, 2.25)];
        let cost = path_cost("tls", 1_000_000_000, runs, true);
        assert_eq!((cost.machine_cpu_ms_per_mb, cost.captured_share), (2.0, 0.5));
        assert_eq!((cost.instructions_per_mb, &cost.unreliable), (Some(5e6), &None));
        assert_eq!(cost.uncaptured_seconds(4_000_000_000), 2.0);
    }

    #[test]
    fn doubtful_figures_say_why() {
        for (runs, cause) in [
            (vec![run(0.5, 4.0)], "too busy"),
            (vec![run(0.0, 0.03)], "larger size"),
            (vec![run(0.0, 2.0), run(0.0, 2.0), run(0.0, 3.0)], "50% off"),
        ] {
            let cost = path_cost("tls", 1 << 30, runs, false);
            assert!(cost.unreliable.unwrap().contains(cause) && cost.instructions_per_mb.is_none());
        }
    }
}
