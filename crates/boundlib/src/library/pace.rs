//! Keeps a bulk write from filling the device's queue while others commit, since each of their flushes waits for it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::store::Pager;
use crate::sync::lock;

/// One request of this size keeps a device nearly busy, and holds up a flush for a few milliseconds.
const PIECE_BYTES: usize = 1 << 20;

/// How long after another's commit the next is expected.
const COMPANY: Duration = Duration::from_secs(2);

/// Each way, a hand-over of the lease makes about ten reads and flushes in a row, and each would wait for a piece.
const HAND_OVER: Duration = Duration::from_millis(25);

pub(super) struct Pace {
    /// The latest commit that has been seen, and when, unless it is the one that the write began on.
    latest: Mutex<(u64, Option<Instant>)>,
    writing: Mutex<()>,
    /// A time and not a lock, since whoever has the lease may need the workers in order to give it up.
    resumes_at: Mutex<Instant>,
}

impl Pace {
    pub fn new(base_commit: u64) -> Pace {
        Pace {
            latest: Mutex::new((base_commit, None)),
            writing: Mutex::new(()),
            resumes_at: Mutex::new(Instant::now()),
        }
    }

    /// Leaves the device to others for about as long as the lease takes to change hands.
    pub fn make_way(&self) {
        *lock(&self.resumes_at) = Instant::now() + HAND_OVER;
    }

    /// `commit` is the library's latest, as far as is known.
    pub fn write(&self, pager: &Pager, commit: u64, requests: &[(u64, &[u8])]) -> Result<()> {
        let mut latest = lock(&self.latest);
        if commit > latest.0 {
            *latest = (commit, Some(Instant::now()));
        }
        let has_company = latest.1.is_some_and(|seen| seen.elapsed() < COMPANY);
        drop(latest);
        if !has_company {
            return pager.write(requests);
        }
        let _one_at_a_time = lock(&self.writing);
        for &(block, bytes) in requests {
            let starts = (block..).step_by(PIECE_BYTES / boundlib_io::BLOCK_BYTES);
            starts.zip(bytes.chunks(PIECE_BYTES)).try_for_each(|piece| {
                let resumes_at = *lock(&self.resumes_at);
                std::thread::sleep(resumes_at.saturating_duration_since(Instant::now()));
                pager.write(&[piece])
            })?;
        }
        Ok(())
    }
}
