//! The evidence that a library loses nothing. docs/safety.md describes it.

mod catalog;
mod child;
mod crashes;
mod device;
mod environments;
mod faults;
mod file_names;
mod forks;
mod free_list;
mod model;
mod network;
mod power;
mod processes;
mod races;
mod rot;
mod salvage;
mod scale;
mod stranded;
mod transactions;
mod versions;
mod workload;
mod writers;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use boundlib::{Library, Mode, OpenOptions, Result};
use boundlib_io::sim::SimDisk;

fn options() -> OpenOptions {
    let mut options = OpenOptions::default();
    (options.cache_bytes, options.timeout) = (Some(1 << 20), Some(Duration::ZERO));
    options
}

/// For handles that take turns.
fn patient() -> OpenOptions {
    let mut options = options();
    options.timeout = Some(Duration::from_secs(300));
    options
}

fn open(disk: &SimDisk, mode: Mode) -> Result<Library> {
    Library::on_device(disk.handle(), "sim.blib", mode, &options())
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs `trial` on seed after seed, on every core, until the counts it returns reach `wanted`.
/// `BOUNDLIB_SEED` runs one seed alone, and `BOUNDLIB_SOAK` multiplies the count.
fn for_seeds(wanted: u64, trial: impl Fn(u64) -> u64 + Sync) -> u64 {
    if let Some(seed) = setting("BOUNDLIB_SEED") {
        return trial(seed);
    }
    let wanted = wanted * setting("BOUNDLIB_SOAK").unwrap_or(1);
    let (next, done, failed) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(u64::MAX));
    let work = || {
        while done.load(Ordering::Relaxed) < wanted && failed.load(Ordering::Relaxed) == u64::MAX {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| trial(seed))) {
                Ok(count) => done.fetch_add(count, Ordering::Relaxed),
                Err(_) => failed.fetch_min(seed, Ordering::Relaxed),
            };
        }
    };
    std::thread::scope(|scope| {
        (1..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)));
        work();
    });
    let failed = failed.into_inner();
    assert!(failed == u64::MAX, "repeat this failure with BOUNDLIB_SEED={failed}");
    done.into_inner()
}
