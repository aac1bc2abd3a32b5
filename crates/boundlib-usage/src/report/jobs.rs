//! The I/O report: the slowest jobs, cache hit rates, and jobs that ran on a fall-back path.

use serde::Serialize;

use super::{Groups, add, share, timestamp};
use crate::{Io, Kind, Record};

/// Where time went in I/O.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct IoReport {
    /// The records that took longest.
    pub slowest: Vec<SlowJob>,
    /// The jobs that missed the pool most often.
    pub caches: Vec<CacheUse>,
    /// The use of caches by all jobs together.
    pub cache_total: CacheUse,
    /// The jobs that fell back most often.
    pub fallbacks: Vec<Fallback>,
    /// The records that took a slower way than the preferred one.
    pub fallback_records: u64,
}

/// One of the records that took longest.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SlowJob {
    /// The job's name.
    pub job: String,
    /// Who ran it.
    pub user: String,
    /// What sort of work it was.
    pub kind: Kind,
    /// The library's path, or what was transferred.
    pub name: String,
    /// When it began.
    pub start: String,
    /// How long it took by the clock.
    pub seconds: f64,
    /// The bytes that it moved, in and out.
    pub bytes: u64,
    /// The way that they took.
    pub path: String,
}

/// How well the caches served one job.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CacheUse {
    /// The job's name.
    pub job: String,
    /// Pages found in the pool.
    pub pool_hits: u64,
    /// Pages that had to be read.
    pub pool_misses: u64,
    /// Hits among all requests to the pool, if there were any.
    pub pool_hit_share: Option<f64>,
    /// Single reads that the kernel's cache answered.
    pub kernel_cache_hits: u64,
    /// Single reads that it could not answer.
    pub device_waits: u64,
    /// Hits among all single reads, if there were any.
    pub kernel_cache_hit_share: Option<f64>,
}

impl CacheUse {
    fn add(&mut self, io: &Io) {
        add(&mut self.pool_hits, io.pool_hits);
        add(&mut self.pool_misses, io.pool_misses);
        add(&mut self.kernel_cache_hits, io.kernel_cache_hits);
        add(&mut self.device_waits, io.device_waits);
    }

    fn named(self, job: String) -> CacheUse {
        CacheUse {
            job,
            pool_hit_share: share(self.pool_hits, self.pool_misses),
            kernel_cache_hit_share: share(self.kernel_cache_hits, self.device_waits),
            ..self
        }
    }
}

/// A job that took a slower way than the preferred one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fallback {
    /// The job's name.
    pub job: String,
    /// The machine that ran it.
    pub host: String,
    /// The way that it took.
    pub path: String,
    /// Why.
    pub reason: String,
    /// How often.
    pub records: u64,
}

#[derive(Default)]
pub(super) struct Jobs {
    slowest: Vec<SlowJob>,
    caches: Groups<CacheUse>,
    cache_total: CacheUse,
    /// Keyed by job, host, path and reason, with a NUL between them.
    fallbacks: Groups<u64>,
}

impl Jobs {
    pub fn add(&mut self, record: &Record, top: usize) {
        let place = self.slowest.partition_point(|slow| slow.seconds >= record.seconds);
        if place < top && record.kind != Kind::Job {
            let slow = SlowJob {
                job: record.job.clone(),
                user: record.user.clone(),
                kind: record.kind,
                name: record.name.clone(),
                start: timestamp(record.start),
                seconds: record.seconds,
                bytes: record.bytes_in.saturating_add(record.bytes_out),
                path: record.path.clone(),
            };
            self.slowest.insert(place, slow);
            self.slowest.truncate(top);
        }
        if let Some(io) = &record.io {
            self.caches.update(&record.job, |cache| cache.add(io));
            self.cache_total.add(io);
        }
        if let Some(reason) = &record.fallback {
            let key = [&record.job, &record.host, &record.path, reason].map(String::as_str).join("\0");
            self.fallbacks.update(&key, |records| *records += 1);
        }
    }

    pub fn finish(self, top: usize) -> IoReport {
        let mut caches: Vec<_> =
            self.caches.totals.into_iter().map(|(job, cache)| cache.named(job)).collect();
        caches.retain(|cache| cache.pool_hit_share.or(cache.kernel_cache_hit_share).is_some());
        caches.sort_unstable_by(|a, b| (b.pool_misses, &a.job).cmp(&(a.pool_misses, &b.job)));
        caches.truncate(top);

        let mut fallbacks: Vec<_> = self.fallbacks.totals.into_iter().collect();
        let fallback_records = fallbacks.iter().map(|(_, records)| records).sum();
        fallbacks.sort_unstable_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        let fallbacks = fallbacks.into_iter().take(top).map(|(key, records)| {
            let mut parts = key.splitn(4, '\0');
            let [job, host, path, reason] = [(); 4].map(|()| parts.next().unwrap_or_default().to_owned());
            Fallback { job, host, path, reason, records }
        });
        IoReport {
            slowest: self.slowest,
            caches,
            cache_total: self.cache_total.named("(total)".to_owned()),
            fallbacks: fallbacks.collect(),
            fallback_records,
        }
    }
}
