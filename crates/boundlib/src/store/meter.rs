//! Where page reads were answered, and how long they took.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use boundlib_io::Tier;
use once_cell::race::OnceBox;

use crate::sync::thread_number;

/// Below this share of reads answered from memory, trying memory first costs more than it saves.
const FAST_PATH_BREAK_EVEN: f64 = 0.75;
const ADVICE_READS_MIN: u64 = 1000;
const POOL_HITS_PER_SAMPLE: u64 = 64;
const STRIPES: usize = 16;
const RECENT_MISSES: usize = 1 << 16;

/// Four buckets for each power of two of nanoseconds.
const BUCKETS: usize = 4 * 40;

/// The single reads that one tier answered.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct TierStats {
    /// Single-page reads that this tier answered.
    pub hits: u64,
    /// Those of them that slept.
    pub waits: u64,
    /// The median time, in microseconds.
    pub p50_us: Option<f64>,
    /// The 90th percentile.
    pub p90_us: Option<f64>,
    /// The 99th percentile.
    pub p99_us: Option<f64>,
}

/// Single reads, by where they found their page.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Tiers {
    /// One hit in 64 is timed. A wait here is for another thread's read of the same page.
    pub pool: TierStats,
    /// The kernel's cache, without sleeping.
    pub kernel_cache: TierStats,
    /// The disk.
    pub device: TierStats,
}

/// Counts of data pages wanted by `row` and `take`. Scans bypass the pool.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct PoolStats {
    /// The most that it may hold.
    pub capacity_bytes: u64,
    /// What it holds.
    pub used_bytes: u64,
    /// Pages that it had.
    pub hits: u64,
    /// Pages that had to be read.
    pub misses: u64,
    /// Misses on pages that the pool had held not long before.
    pub repeated_misses: u64,
    /// Hits as a share of both, if there were any.
    pub hit_rate: Option<f64>,
}

struct Histogram([AtomicU64; BUCKETS]);

impl Default for Histogram {
    fn default() -> Self {
        Histogram([const { AtomicU64::new(0) }; BUCKETS])
    }
}

impl Histogram {
    fn add(&self, time: Duration) {
        let nanos = (time.as_nanos() as u64).max(4);
        let power = nanos.ilog2() as usize;
        self.0[(4 * power + (nanos >> (power - 2)) as usize % 4).min(BUCKETS - 1)].fetch_add(1, Relaxed);
    }

    fn stats(&self) -> TierStats {
        let counts = self.0.each_ref().map(|count| count.load(Relaxed));
        let hits: u64 = counts.iter().sum();
        let percentile = |percent: u64| {
            let mut seen = 0;
            let bucket = counts.iter().position(|count| {
                seen += count;
                seen > 0 && seen * 100 >= hits * percent
            })?;
            Some((2_f64.powi(bucket as i32 / 4) * (1.125 + (bucket % 4) as f64 / 4.0)).round() / 1000.0)
        };
        TierStats { hits, waits: 0, p50_us: percentile(50), p90_us: percentile(90), p99_us: percentile(99) }
    }
}

/// A counter on a cache line of its own, so that threads don't slow each other's hits.
#[derive(Default)]
#[repr(align(128))]
struct Stripe(AtomicU64);

#[derive(Default)]
pub(super) struct Meter {
    single_reads: [Stripe; STRIPES],
    list_hits: AtomicU64,
    misses: AtomicU64,
    repeated_misses: AtomicU64,
    shared_reads: AtomicU64,
    recent_misses: OnceBox<Vec<AtomicU32>>,
    pool: Histogram,
    kernel_cache: Histogram,
    device: Histogram,
    pub rechecks: AtomicU64,
}

impl Meter {
    /// Counts a single-page read, and says whether to time it should it hit.
    pub fn start_single(&self) -> bool {
        let stripe = &self.single_reads[thread_number() as usize % STRIPES];
        stripe.0.fetch_add(1, Relaxed) % POOL_HITS_PER_SAMPLE == 1
    }

    pub fn timed_hit(&self, time: Duration) {
        self.pool.add(time);
    }

    pub fn shared_read(&self) {
        self.shared_reads.fetch_add(1, Relaxed);
    }

    pub fn single_miss(&self, tier: Tier, time: Duration) {
        match tier {
            Tier::KernelCache => self.kernel_cache.add(time),
            Tier::Device => self.device.add(time),
        }
    }

    pub fn list_hits(&self, count: usize) {
        self.list_hits.fetch_add(count as u64, Relaxed);
    }

    /// Counts a miss. Only once the pool has filled can a larger one help, so only then are misses remembered.
    pub fn miss(&self, checksum: u64, size_bytes: u32, capacity_bytes: u64) {
        if self.misses.fetch_add(1, Relaxed) * u64::from(size_bytes) >= capacity_bytes {
            let recent = self
                .recent_misses
                .get_or_init(|| Box::new((0..RECENT_MISSES).map(|_| AtomicU32::new(0)).collect()));
            let tag = (checksum >> 32) as u32;
            if recent[checksum as usize % RECENT_MISSES].swap(tag, Relaxed) == tag {
                self.repeated_misses.fetch_add(1, Relaxed);
            }
        }
    }

    pub fn report(&self, capacity_bytes: u64, used_bytes: u64) -> (PoolStats, Tiers, Vec<String>) {
        let mut tiers = Tiers {
            pool: self.pool.stats(),
            kernel_cache: self.kernel_cache.stats(),
            device: self.device.stats(),
        };
        let single_reads: u64 = self.single_reads.iter().map(|stripe| stripe.0.load(Relaxed)).sum();
        tiers.pool.hits = single_reads.saturating_sub(tiers.kernel_cache.hits + tiers.device.hits);
        tiers.pool.waits = self.shared_reads.load(Relaxed);
        tiers.device.waits = tiers.device.hits;
        let (hits, misses) = (tiers.pool.hits + self.list_hits.load(Relaxed), self.misses.load(Relaxed));
        let repeated_misses = self.repeated_misses.load(Relaxed);
        let hit_rate = (hits + misses > 0).then(|| hits as f64 / (hits + misses) as f64);

        let mut advice = Vec::new();
        let from_memory = 1.0 - tiers.device.hits as f64 / single_reads.max(1) as f64;
        if single_reads >= ADVICE_READS_MIN && from_memory < FAST_PATH_BREAK_EVEN {
            advice.push(format!(
                "Only {:.0}% of single reads were answered from memory, and the fast path pays above about \
                 75%. Ask for rows together, with take.",
                from_memory * 100.0
            ));
        }
        if repeated_misses >= ADVICE_READS_MIN && repeated_misses * 20 > hits + misses {
            advice.push(format!(
                "{repeated_misses} reads were of pages that the pool had just dropped. A larger cache would help."
            ));
        }
        (PoolStats { capacity_bytes, used_bytes, hits, misses, repeated_misses, hit_rate }, tiers, advice)
    }
}
