//! Keeps freed memory for a moment, since a job that drops one table is usually about to make another.
//!
//! Fresh memory is taken only after as much idle memory has gone, so recycling adds no more than
//! `LASTING_BYTES` to the most that was ever in use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::{Kind, Region};
use crate::fork::PerProcess;
use crate::{free_memory_bytes, lock};

/// This much is kept for as long as the process lives, and the rest for `IDLE_TIME`.
const LASTING_BYTES: usize = 32 << 20;
const IDLE_TIME: Duration = Duration::from_millis(750);
const SWEEP_PERIOD: Duration = Duration::from_millis(250);

/// Idle memory may be one part in this many of what the system had to spare.
const SPARE_SHARE: u64 = 8;

static RECYCLER: PerProcess<Mutex<Recycler>> = PerProcess::new();

#[derive(Default)]
struct Recycler {
    /// In the order that they were freed.
    idle: BTreeMap<u64, (Region, Instant)>,
    by_size: BTreeSet<(Kind, usize, u64)>,
    clock: u64,
    size_bytes: usize,
    /// Set while a sweeper runs.
    size_bytes_max: Option<usize>,
}

impl Recycler {
    fn remove(&mut self, number: u64) -> Option<Region> {
        let (region, _) = self.idle.remove(&number)?;
        self.by_size.remove(&(region.kind, region.capacity, number));
        self.size_bytes -= region.capacity;
        Some(region)
    }

    /// The oldest regions past the lasting part, while `should_go`, to be unmapped outside the lock.
    fn evict(&mut self, should_go: impl Fn(usize, Instant) -> bool) -> Vec<Region> {
        let mut evicted = Vec::new();
        while let Some((&number, &(_, freed_at))) = self.idle.first_key_value()
            && self.size_bytes > LASTING_BYTES
            && should_go(self.size_bytes, freed_at)
        {
            evicted.extend(self.remove(number));
        }
        evicted
    }
}

/// The latest to be freed of the smallest regions that fit, which may still be in the processor's cache.
pub(super) fn take(capacity: usize, kind: Kind) -> Option<Region> {
    let mut recycler = lock(RECYCLER.get());
    let fitting = (kind, capacity, 0)..=(kind, capacity.saturating_add(capacity / 2), u64::MAX);
    if let Some(&(_, found, _)) = recycler.by_size.range(fitting).next() {
        let &(.., latest) = recycler.by_size.range(..=(kind, found, u64::MAX)).next_back()?;
        return recycler.remove(latest);
    }
    let kept_bytes = recycler.size_bytes.saturating_sub(capacity);
    let evicted = recycler.evict(|size_bytes, _| size_bytes > kept_bytes);
    drop((recycler, evicted));
    None
}

pub(super) fn put(region: Region) {
    let mut recycler = lock(RECYCLER.get());
    recycler.clock += 1;
    recycler.size_bytes += region.capacity;
    let number = recycler.clock;
    recycler.by_size.insert((region.kind, region.capacity, number));
    recycler.idle.insert(number, (region, Instant::now()));
    if recycler.size_bytes > LASTING_BYTES
        && recycler.size_bytes_max.is_none()
        && thread::Builder::new().name("boundlib-sweep".into()).spawn(sweep).is_ok()
    {
        recycler.size_bytes_max = Some((free_memory_bytes() / SPARE_SHARE) as usize);
    }
    let size_bytes_max = recycler.size_bytes_max.unwrap_or(0);
    let evicted = recycler.evict(|size_bytes, _| size_bytes > size_bytes_max);
    drop((recycler, evicted));
}

fn sweep() {
    loop {
        thread::sleep(SWEEP_PERIOD);
        let mut recycler = lock(RECYCLER.get());
        let evicted = recycler.evict(|_, freed_at| freed_at.elapsed() >= IDLE_TIME);
        let is_done = recycler.size_bytes <= LASTING_BYTES;
        recycler.size_bytes_max.take_if(|_| is_done);
        drop((recycler, evicted));
        if is_done {
            return;
        }
    }
}
