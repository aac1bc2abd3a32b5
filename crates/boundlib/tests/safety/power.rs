//! A simulated disk that records what a power cut or a `kill -9` would leave at each of its events.
//!
//! Beyond what the disk does to unflushed writes, a cut may turn a root that is being written into
//! noise, and one root that is not being written may rot.

use std::sync::{Arc, Mutex};

use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::{Event, Fault, Operation, SimDisk};
use fastrand::Rng;

/// The flushes of the commit protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// A new writer's, of what a dead one left.
    Opening,
    /// A new writer's, of the root that lagged.
    Repair,
    Pages,
    RootA,
    RootB,
    /// Root B's when it is written alone.
    Horizon,
    Log,
}

/// The disk at one event, with its cache.
#[derive(Clone)]
pub struct Moment {
    disk: SimDisk,
    unflushed_roots: [bool; 2],
}

/// Where eight bytes may start and lie in the fields that every root has.
const ROOT_FIELDS: std::ops::Range<usize> = 24..112;

fn spoil_root(disk: &SimDisk, root: usize, random: &mut Rng) {
    // Several bytes, so that a second spoiling doesn't undo the first.
    let start = random.usize(ROOT_FIELDS);
    (start..start + 8).for_each(|offset| disk.flip((root * BLOCK_BYTES + offset) as u64, random.u8(1..)));
}

impl Moment {
    pub fn of(disk: SimDisk) -> Moment {
        Moment { disk, unflushed_roots: [false; 2] }
    }

    /// After a power cut. With `is_quiet`, no call was running, so no root should be on its way to the disk.
    pub fn cut(&self, random: &mut Rng, is_quiet: bool) -> Moment {
        let disk =
            if random.u8(..4) == 0 { self.disk.crash_losing_all() } else { self.disk.crash(random.u64(..)) };
        let mut spoiled = self.unflushed_roots.map(|is_unflushed| is_unflushed && random.bool());
        if is_quiet && random.bool() {
            spoiled[random.usize(..2)] = true;
        }
        (0..2).filter(|&root| spoiled[root]).for_each(|root| spoil_root(&disk, root, random));
        Moment::of(disk)
    }
}

struct Watch {
    omitted: Option<Flush>,
    is_opening: bool,
    /// The blocks at which the last two writes of this process started.
    last_writes: [Option<u64>; 2],
    unflushed_roots: [bool; 2],
    moments: Vec<Moment>,
}

impl Watch {
    fn see(&mut self, disk: &SimDisk, event: Event) {
        if let Event::Write(extent) = event {
            self.last_writes = [self.last_writes[1], Some(extent.start)];
            if let Some(is_unflushed) = self.unflushed_roots.get_mut(extent.start as usize) {
                *is_unflushed = true;
            }
        }
        self.moments.push(Moment { disk: disk.duplicate(), unflushed_roots: self.unflushed_roots });
        let next_flush = match (event, self.last_writes) {
            // Only a durable write is flushed with no event between.
            (Event::Write(_), _) => Flush::Log,
            (Event::Resize(_), _) => return,
            (Event::Flush, [_, None]) if self.is_opening => Flush::Opening,
            (Event::Flush, _) if self.is_opening => Flush::Repair,
            (Event::Flush, [_, Some(0)]) => Flush::RootA,
            (Event::Flush, [Some(0), Some(1)]) => Flush::RootB,
            (Event::Flush, [_, Some(1)]) => Flush::Horizon,
            (Event::Flush, _) => Flush::Pages,
        };
        if event == Event::Flush {
            disk.clear_faults();
            if next_flush != Flush::RootA {
                self.last_writes = [None; 2];
            }
        }
        if self.omitted == Some(next_flush) {
            disk.inject(Operation::Flush, 0, Fault::Ignore);
        } else if event == Event::Flush {
            self.unflushed_roots = [false; 2];
        }
    }
}

pub struct Machine {
    pub disk: SimDisk,
    watch: Arc<Mutex<Watch>>,
}

impl Machine {
    /// Starts from `moment` with no process running. The `omitted` flush will do nothing.
    pub fn start(moment: &Moment, omitted: Option<Flush>) -> Machine {
        let (disk, unflushed_roots) = (moment.disk.duplicate(), moment.unflushed_roots);
        let watch =
            Watch { omitted, is_opening: true, last_writes: [None; 2], unflushed_roots, moments: Vec::new() };
        let watch = Arc::new(Mutex::new(watch));
        let shared = watch.clone();
        disk.set_hook(move |disk, event| shared.lock().unwrap().see(disk, event));
        Machine { disk, watch }
    }

    pub fn now(&self) -> Moment {
        Moment { disk: self.disk.duplicate(), unflushed_roots: self.watch.lock().unwrap().unflushed_roots }
    }

    /// The moments since the last call. The first call follows the opening of a writer.
    pub fn moments(&self) -> Vec<Moment> {
        let mut watch = self.watch.lock().unwrap();
        watch.is_opening = false;
        std::mem::take(&mut watch.moments)
    }
}
