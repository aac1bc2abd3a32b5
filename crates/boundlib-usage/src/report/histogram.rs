//! Percentiles in bounded memory.

use std::collections::BTreeMap;

/// Values that agree in their first 8 binary digits share a bucket.
const DROPPED_BITS: u32 = 52 - 8;

/// Weighted values that are not negative. A percentile is a value that was added: the true one, or one at
/// most 0.4% larger.
#[derive(Default)]
pub(super) struct Histogram {
    /// The weight in each bucket, and its largest value.
    buckets: BTreeMap<u64, (u64, f64)>,
    weight: u64,
}

impl Histogram {
    pub fn add(&mut self, value: f64, weight: u64) {
        let bucket = self.buckets.entry(value.abs().to_bits() >> DROPPED_BITS).or_default();
        *bucket = (bucket.0 + weight, bucket.1.max(value));
        self.weight += weight;
    }

    /// The least value that has this share of the weight at or below it.
    pub fn percentile(&self, share: f64) -> f64 {
        // The allowance keeps a share such as 0.07 of 100 from being rounded up to 8.
        let wanted = (share * self.weight as f64 * (1.0 - 1e-12)).ceil() as u64;
        let mut seen = 0;
        let found = self.buckets.values().find(|(weight, _)| {
            seen += weight;
            seen >= wanted
        });
        found.map_or(0.0, |&(_, value)| value)
    }
}
