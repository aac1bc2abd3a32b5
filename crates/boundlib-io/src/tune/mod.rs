//! Measures devices on scratch files, and recommends settings for them.

mod trial;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

pub use self::trial::{Trial, Work};
use crate::disk::Disk;
use crate::disk::volume::Volume;
use crate::file::{FileVolume, NewFile};
use crate::{Access, BLOCK_BYTES, Backend, Device, IoOptions, QUEUE_DEPTH_MAX, invalid_input};

const REQUEST_BLOCKS: [u64; 5] = [1, 4, 16, 64, 256];
const DEPTHS: [u32; 7] = [1, 2, 4, 10, 32, 100, QUEUE_DEPTH_MAX];
/// Each point is the median of this many trials, taken in turn with the others so that drift hits all.
const ROUNDS: usize = 3;
/// A smaller setting is recommended only if it comes this close to the best.
const NEAR_BEST: f64 = 0.95;
/// Stripes and another back end must gain this much to be worth a change.
const CLEAR_GAIN: f64 = 1.25;
const SCRATCH_BYTES_MIN: u64 = 2 << 20;

/// How long to measure, and with how much room.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TuneOptions {
    /// Time for the measurements. Filling the scratch files takes up to half as long again.
    pub duration: Duration,
    /// The most scratch space in use at once, over all directories.
    pub scratch_bytes: u64,
}

impl Default for TuneOptions {
    fn default() -> Self {
        Self { duration: Duration::from_secs(20), scratch_bytes: 2 << 30 }
    }
}

/// The setting that a curve varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sweep {
    /// The size of each request.
    RequestSize,
    /// The number of requests in flight.
    QueueDepth,
    /// io_uring against threads.
    Backend,
    /// The number of directories that share the work.
    Stripes,
}

/// One measurement, with the settings that it was made under.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// The setting that it varies.
    pub sweep: Sweep,
    /// What was timed.
    pub work: Work,
    /// `uring` or `threads`.
    pub backend: String,
    /// The number of directories that shared the work.
    pub stripes: usize,
    /// The size of each request.
    pub request_bytes: u64,
    /// The number of requests in flight.
    pub queue_depth: u32,
    /// The median speed of its trials.
    pub bytes_per_second: f64,
    /// The buffers that one call holds while its requests are in flight.
    pub memory_bytes: u64,
}

/// A setting that the measurements favour.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// The setting's name.
    pub setting: &'static str,
    /// What to set it to.
    pub value: String,
    /// What was measured that speaks for it.
    pub reason: String,
}

/// All that was measured, and what follows from it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tuning {
    /// Where it was measured.
    pub directories: Vec<String>,
    /// Why the figures may be those of memory and not of a device.
    pub direct_fallback_reason: Option<String>,
    /// In the order of their sweeps.
    pub points: Vec<Point>,
    /// The settings to use.
    pub advice: Vec<Advice>,
}

/// Nameless files, one for each stripe, dealt round the directories.
struct Scratch {
    files: Vec<NewFile>,
    blocks: u64,
}

impl Scratch {
    fn fill(directories: &[PathBuf], stripes: usize, size_bytes: u64, time: Duration) -> io::Result<Self> {
        let files = directories.iter().cycle().take(stripes).map(|directory| {
            NewFile::scratch(directory).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot make a scratch file in {directory:?}: {error}"))
            })
        });
        let mut scratch = Self { files: files.collect::<io::Result<_>>()?, blocks: 0 };
        let device = scratch.open(Backend::Auto, QUEUE_DEPTH_MAX)?;
        scratch.blocks = trial::fill(&device, size_bytes / BLOCK_BYTES as u64, time)?;
        Ok(scratch)
    }

    fn open(&self, backend: Backend, queue_depth: u32) -> io::Result<Disk<impl Volume>> {
        let options = IoOptions { backend, queue_depth, access: Access::Direct, ..IoOptions::default() };
        let volumes = self.files.iter().map(|file| FileVolume::open_new(file, &options).map(Arc::new));
        Ok(Disk::scratch(volumes.collect::<io::Result<_>>()?, &options))
    }
}

struct Step {
    sweep: Sweep,
    set: usize,
    backend: Backend,
    depth: u32,
    work: Work,
    request_blocks: u64,
}

fn steps(sets: usize) -> Vec<Step> {
    let base = |sweep| Step {
        sweep,
        set: 0,
        backend: Backend::Auto,
        depth: QUEUE_DEPTH_MAX,
        work: Work::RandomRead,
        request_blocks: 1,
    };
    let mut steps = Vec::new();
    steps.extend(REQUEST_BLOCKS.map(|request_blocks| Step { request_blocks, ..base(Sweep::RequestSize) }));
    steps.extend(DEPTHS.map(|depth| Step { depth, ..base(Sweep::QueueDepth) }));
    steps.extend([Backend::Auto, Backend::Threads].map(|backend| Step { backend, ..base(Sweep::Backend) }));
    for work in [Work::SequentialRead, Work::SequentialWrite] {
        steps.extend((0..sets).map(|set| Step { set, work, request_blocks: 256, ..base(Sweep::Stripes) }));
    }
    steps
}

/// Sweeps request size, queue depth and back end in the first directory, and stripes over them all.
/// `progress` is told how many trials are done, of how many, and may stop the run with an error.
pub fn tune(
    directories: &[PathBuf],
    options: &TuneOptions,
    progress: &mut dyn FnMut(usize, usize) -> io::Result<()>,
) -> io::Result<Tuning> {
    if !(1..=crate::VOLUMES_MAX).contains(&directories.len()) {
        return Err(invalid_input("name from 1 to 64 directories to measure"));
    }
    let mut stripes: Vec<_> =
        [1, 2, 4, 8, 16, 32].into_iter().filter(|count| *count <= directories.len().max(4)).collect();
    stripes.extend(Some(directories.len()).filter(|count| !stripes.contains(count)));
    stripes.sort_unstable();

    let mut scratch_bytes = options.scratch_bytes;
    for directory in directories {
        let space = rustix::fs::statvfs(directory).map_err(io::Error::from);
        let space = space.map_err(|error| io::Error::new(error.kind(), format!("{directory:?}: {error}")))?;
        scratch_bytes = scratch_bytes.min(space.f_bavail.saturating_mul(space.f_frsize) / 2);
    }
    let set_bytes = scratch_bytes / stripes.len() as u64;
    if set_bytes < SCRATCH_BYTES_MIN {
        let needed = (SCRATCH_BYTES_MIN * stripes.len() as u64) >> 20;
        return Err(invalid_input(format!(
            "tuning needs {needed} MiB of scratch space, and twice that free on the disk"
        )));
    }

    let steps = steps(stripes.len());
    let total = stripes.len() + ROUNDS * steps.len();
    let mut sets = Vec::new();
    for count in &stripes {
        progress(sets.len(), total)?;
        sets.push(Scratch::fill(
            directories,
            *count,
            set_bytes,
            options.duration / (2 * stripes.len() as u32),
        )?);
    }
    let duration = options.duration / (ROUNDS * steps.len()) as u32;
    let mut rounds = vec![Vec::new(); steps.len()];
    let mut direct_fallback_reason = None;
    for (done, position) in (0..steps.len()).cycle().take(ROUNDS * steps.len()).enumerate() {
        progress(sets.len() + done, total)?;
        let Step { sweep, set, backend, depth, work, request_blocks } = steps[position];
        let device = sets[set].open(backend, depth)?;
        let trial = Trial { work, request_blocks, blocks: 0..sets[set].blocks, duration };
        let bytes_per_second = trial.run(&device)?;
        let stats = device.stats();
        direct_fallback_reason = direct_fallback_reason.or(stats.direct_fallback_reason);
        rounds[position].push(Point {
            sweep,
            work,
            backend: stats.backend,
            stripes: stripes[set],
            request_bytes: request_blocks * BLOCK_BYTES as u64,
            queue_depth: depth,
            bytes_per_second,
            memory_bytes: trial.memory_bytes(depth),
        });
    }
    let median = |mut trials: Vec<Point>| {
        trials.sort_by(|one, other| one.bytes_per_second.total_cmp(&other.bytes_per_second));
        trials.swap_remove(ROUNDS / 2)
    };
    let points: Vec<_> = rounds.into_iter().map(median).collect();
    let advice = advise(&points, directories.len());
    let directories = directories.iter().map(|directory| directory.display().to_string()).collect();
    Ok(Tuning { directories, direct_fallback_reason, points, advice })
}

fn advise(points: &[Point], directories: usize) -> Vec<Advice> {
    let curve = |sweep| points.iter().filter(move |point| point.sweep == sweep);
    // The first point of a curve, and the first that comes near its best.
    let knee = |sweep| {
        let best = curve(sweep).map(|point| point.bytes_per_second).fold(0.0, f64::max);
        curve(sweep).next().zip(curve(sweep).find(|point| point.bytes_per_second >= best * NEAR_BEST))
    };
    let gain = |from: &Point, to: &Point| to.bytes_per_second / from.bytes_per_second;
    let mut advice = Vec::new();

    if let Some((first, knee)) = knee(Sweep::QueueDepth) {
        let reason = format!(
            "the least within 5% of the best rate of random reads, and {:.1}x depth 1",
            gain(first, knee)
        );
        advice.push(Advice { setting: "queue_depth", value: knee.queue_depth.to_string(), reason });
    }
    if let Some((auto, threads)) = curve(Sweep::Backend).next().zip(curve(Sweep::Backend).next_back()) {
        let (value, reason) = match gain(auto, threads) {
            _ if auto.backend == threads.backend => {
                ("auto", "io_uring is not available; `boundlib doctor` says why".into())
            }
            gain => (
                if gain >= CLEAR_GAIN { "threads" } else { "auto" },
                format!("the thread pool reads at {gain:.2}x the rate of io_uring"),
            ),
        };
        advice.push(Advice { setting: "io", value: value.into(), reason });
    }

    // Reading and writing count equally.
    let gain_of = |stripes: usize| {
        let rates = |stripes| curve(Sweep::Stripes).filter(move |point| point.stripes == stripes);
        rates(1).zip(rates(stripes)).map(|(one, many)| gain(one, many)).product::<f64>().sqrt()
    };
    let counts = || curve(Sweep::Stripes).map(|point| point.stripes);
    let best = counts().map(gain_of).fold(1.0, f64::max);
    let (stripes, reason) = match counts().find(|stripes| gain_of(*stripes) >= best * NEAR_BEST) {
        Some(stripes) if best >= CLEAR_GAIN => {
            (stripes, format!("{:.1}x one volume, reading and writing", gain_of(stripes)))
        }
        _ if directories == 1 => {
            (1, format!("stripes in one directory gain at most {best:.2}x; name one on each device"))
        }
        _ => (1, format!("stripes gain at most {best:.2}x; these directories may share a device or a bus")),
    };
    advice.push(Advice { setting: "volumes", value: stripes.to_string(), reason });

    if let Some((first, knee)) = knee(Sweep::RequestSize) {
        let reason = format!(
            "the default suits reads by row number; requests of {} KiB move {:.1}x the bytes of 4 KiB ones, and scans merge pages",
            knee.request_bytes >> 10,
            gain(first, knee)
        );
        advice.push(Advice { setting: "page size", value: "default".into(), reason });
    }
    advice
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice_for(rate: impl Fn(&Step, usize) -> f64) -> Vec<String> {
        let point = |step: Step| Point {
            sweep: step.sweep,
            work: step.work,
            backend: step.backend.to_string(),
            stripes: 1 << step.set,
            request_bytes: step.request_blocks * 4096,
            queue_depth: step.depth,
            bytes_per_second: rate(&step, 1 << step.set),
            memory_bytes: 0,
        };
        let points: Vec<_> = steps(3).into_iter().map(point).collect();
        advise(&points, 4).into_iter().take(3).map(|advice| advice.value).collect()
    }

    #[test]
    fn advice_follows_the_curves() {
        assert_eq!(
            advice_for(|step, stripes| f64::from(step.depth.min(30)) * stripes.min(2) as f64),
            ["32", "auto", "2"]
        );
        let threads_win =
            |step: &Step, stripes| f64::from(step.backend == Backend::Threads) + 1.0 + stripes as f64 / 50.0;
        assert_eq!(advice_for(threads_win), ["1", "threads", "1"]);
    }
}
