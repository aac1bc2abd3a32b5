use std::path::PathBuf;
use std::time::Duration;

use boundlib_io::tune::{Point, Sweep, TuneOptions, Tuning, Work, tune};

use crate::{Error, Result, output, progress};

const BAR_CELLS: f64 = 30.0;

/// Measure devices on scratch files, and recommend settings
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib tune .
  boundlib tune /mnt/a /mnt/b /mnt/c /mnt/d

Request size, queue depth and back end are measured in the first directory, and stripes over all of them.")]
pub(crate) struct Tune {
    /// One directory on each device
    #[arg(required = true, value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Time for the measurements; filling the scratch files takes up to half as long again
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// The most scratch space to use
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = super::open::size)]
    scratch: u64,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Tune {
    pub(crate) fn run(self) -> Result {
        let mut options = TuneOptions::default();
        (options.duration, options.scratch_bytes) = (Duration::from_secs(self.seconds), self.scratch);
        let bar = progress::spinner("measuring");
        let tuning = tune(&self.directories, &options, &mut |done, total| {
            bar.set_message(format!("measuring, {}%", 100 * done / total));
            Ok(())
        });
        drop(bar);
        let tuning = tuning.map_err(Error::failed)?;
        if let Some(reason) = &tuning.direct_fallback_reason {
            output::message("note", &format!("{reason}; these figures may be those of memory"));
        }
        if self.json { output::json(&tuning) } else { print(&tuning) }
    }
}

fn print(tuning: &Tuning) -> Result {
    for curve in tuning.points.chunk_by(|one, next| (one.sweep, one.work) == (next.sweep, next.work)) {
        print_curve(curve)?;
    }
    output::line("Recommended")?;
    let rows = tuning
        .advice
        .iter()
        .map(|advice| vec![format!("  {}", advice.setting), advice.value.clone(), advice.reason.clone()]);
    output::table(&rows.collect::<Vec<_>>(), &[false; 3])
}

fn print_curve(curve: &[Point]) -> Result {
    let (title, heading, setting): (_, _, fn(&Point) -> String) = match (curve[0].sweep, curve[0].work) {
        (Sweep::RequestSize, _) => {
            ("Random reads at depth 255", "request", |point| format!("{} KiB", point.request_bytes >> 10))
        }
        (Sweep::QueueDepth, _) => ("Random reads of 4 KiB", "depth", |point| point.queue_depth.to_string()),
        (Sweep::Backend, _) => {
            ("Random reads of 4 KiB at depth 255", "back end", |point| point.backend.clone())
        }
        (Sweep::Stripes, Work::SequentialWrite) => {
            ("Sequential overwrites", "stripes", |point| point.stripes.to_string())
        }
        (Sweep::Stripes, _) => ("Sequential reads", "stripes", |point| point.stripes.to_string()),
    };
    let best = curve.iter().map(|point| point.bytes_per_second).fold(0.0, f64::max);
    let mut rows = vec![vec![format!("{heading:>10}"), "MB/s".into(), "requests/s".into(), "memory".into()]];
    rows.extend(curve.iter().map(|point| {
        vec![
            setting(point),
            format!("{:7.1}", point.bytes_per_second / 1e6),
            output::count(point.bytes_per_second as u64 / point.request_bytes),
            output::size(point.memory_bytes),
            "#".repeat((BAR_CELLS * point.bytes_per_second / best).round() as usize),
        ]
    }));
    output::line(title)?;
    output::table(&rows, &[true, true, true, true, false])?;
    output::line("")
}
