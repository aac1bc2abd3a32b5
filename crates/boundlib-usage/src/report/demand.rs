//! The sum of the sizes of the WORK libraries open at each moment.
//!
//! Openings and closings are sorted by time in runs, which go to a nameless temporary file and are merged,
//! so the result is exact for any number of records in any order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::Serialize;

use super::histogram::Histogram;

const RUN_EVENTS: usize = if cfg!(test) { 600 } else { 1 << 18 };
const EVENT_BYTES: usize = 16;
const READ_BYTES: u64 = 256 * EVENT_BYTES as u64;
const SERIES_POINTS: i64 = 400;

/// Microseconds since 1970, and the change in demand. At one time, closings sort first.
type Event = (i64, i64);

/// Percentiles are of the time during which any WORK library held data.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Demand {
    /// The demand that half of the time stays within.
    pub median_bytes: u64,
    /// The demand that 90% of the time stays within.
    pub p90_bytes: u64,
    /// The highest demand.
    pub peak_bytes: u64,
    /// The series starts at this many seconds since 1970.
    pub series_start: f64,
    /// The time between two points of the series.
    pub series_step_seconds: f64,
    /// The highest demand in each step.
    pub series_bytes: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Timeline {
    events: Vec<Event>,
    file: Option<File>,
    runs: Vec<Range<u64>>,
    period: Option<(i64, i64)>,
}

impl Timeline {
    pub fn add(&mut self, start: i64, end: i64, size_bytes: u64) -> io::Result<()> {
        let (end, size) = (end.max(start + 1), i64::try_from(size_bytes).unwrap_or(i64::MAX));
        let (first, last) = self.period.unwrap_or((start, end));
        self.period = Some((first.min(start), last.max(end)));
        self.events.extend([(start, size), (end, -size)]);
        if self.events.len() >= RUN_EVENTS {
            self.write_run().map_err(|error| {
                io::Error::new(error.kind(), format!("can't sort in a temporary file ({error}); set TMPDIR"))
            })?;
        }
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.events.sort_unstable();
        let bytes: Vec<u8> = self
            .events
            .drain(..)
            .flat_map(|(time, change)| [time, change])
            .flat_map(i64::to_le_bytes)
            .collect();
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        self.file.insert(file).write_all(&bytes)?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + bytes.len() as u64);
        Ok(())
    }

    fn in_order(mut self, mut visit: impl FnMut(Event)) -> io::Result<()> {
        self.events.sort_unstable();
        let mut runs = vec![Run { unread: 0..0, events: self.events.into_iter() }];
        runs.extend(self.runs.into_iter().map(|unread| Run { unread, events: Vec::new().into_iter() }));
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(self.file.as_ref())?.map(|event| Reverse((event, index))));
        }
        while let Some(Reverse((event, index))) = heads.pop() {
            visit(event);
            heads.extend(runs[index].next(self.file.as_ref())?.map(|event| Reverse((event, index))));
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<Demand> {
        let (first, last) = self.period.unwrap_or((0, 1));
        let step = (last - first + SERIES_POINTS - 1) / SERIES_POINTS;
        let mut series = vec![0; ((last - first + step - 1) / step) as usize];
        let (mut levels, mut level, mut since) = (Histogram::default(), 0i128, first);
        self.in_order(|(time, change)| {
            if time > since && level > 0 {
                let bytes = u64::try_from(level).unwrap_or(u64::MAX);
                levels.add(bytes as f64, (time - since) as u64);
                for point in
                    &mut series[((since - first) / step) as usize..=((time - 1 - first) / step) as usize]
                {
                    *point = bytes.max(*point);
                }
            }
            (level, since) = (level + i128::from(change), time);
        })?;
        Ok(Demand {
            median_bytes: levels.percentile(0.5) as u64,
            p90_bytes: levels.percentile(0.9) as u64,
            peak_bytes: series.iter().copied().max().unwrap_or(0),
            series_start: first as f64 / 1e6,
            series_step_seconds: step as f64 / 1e6,
            series_bytes: series,
        })
    }
}

struct Run {
    unread: Range<u64>,
    events: std::vec::IntoIter<Event>,
}

impl Run {
    fn next(&mut self, file: Option<&File>) -> io::Result<Option<Event>> {
        if let Some(file) = file
            && self.events.len() == 0
        {
            let mut bytes = vec![0; (self.unread.end - self.unread.start).min(READ_BYTES) as usize];
            file.read_exact_at(&mut bytes, self.unread.start)?;
            self.unread.start += bytes.len() as u64;
            let pairs = bytes.as_chunks().0.chunks_exact(2);
            let events = pairs.map(|pair| (i64::from_le_bytes(pair[0]), i64::from_le_bytes(pair[1])));
            self.events = events.collect::<Vec<_>>().into_iter();
        }
        Ok(self.events.next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_runs_agree_with_a_count_at_every_moment() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timeline, mut moments) = (Timeline::default(), vec![0u64; 5100]);
        for _ in 0..2000 {
            let (start, length, size) = (random.usize(..5000), random.usize(1..20), random.u64(..1 << 30));
            timeline.add(start as i64, (start + length) as i64, size).unwrap();
            moments[start..start + length].iter_mut().for_each(|moment| *moment += size);
        }
        assert!(timeline.runs.len() > 1);
        let demand = timeline.finish().unwrap();
        moments.retain(|&moment| moment > 0);
        moments.sort_unstable();
        assert_eq!(Some(&demand.peak_bytes), moments.last());
        for (found, percent) in [(demand.median_bytes, 50), (demand.p90_bytes, 90)] {
            let exact = moments[(moments.len() * percent).div_ceil(100) - 1];
            assert!((exact..=exact + exact / 250).contains(&found), "{found} for {exact}");
        }
    }
}
