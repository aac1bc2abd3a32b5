//! Sorting any number of entries in bounded memory: workers sort and pack runs of them, which wait in memory
//! or in a nameless file until they are merged.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use tempfile::SpooledTempFile;

use super::block::{ENTRIES_MAX, Listed};
use super::key::{Entry, Key};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::options::work_directories;
use crate::workers::Pipeline;

/// A few runs are being sorted at once.
const RUN_BYTES: usize = 16 << 20;

/// Packed runs go to a file when there are more than this.
const HELD_BYTES_MAX: usize = 64 << 20;

/// The merge holds two pieces of each run, so it needs under a hundredth of the memory that the entries would.
const PIECES_PER_RUN_MIN: usize = 256;

/// Sorted entries are handed on this many at a time, which stay in the processor's cache.
const ROUND_ENTRIES: usize = 1 << 16;

pub(super) struct Sorter<K> {
    run: Vec<Entry<K>>,
    run_bytes: usize,
    pipeline: Pipeline<Vec<u8>>,
    spool: Option<Spool>,
}

struct Spool {
    file: SpooledTempFile,
    directory: PathBuf,
    /// Where each run is: pieces, each a `u32` length and a leaf.
    runs: Vec<Range<u64>>,
}

/// A run being merged.
struct Cursor<K> {
    unread: Range<u64>,
    ready: Vec<Entry<K>>,
    piece_entries: usize,
}

fn pack<K: Key>(mut run: Vec<Entry<K>>) -> Vec<u8> {
    run.sort_unstable_by(K::order);
    let mut out = Vec::new();
    for piece in run.chunks((run.len() / PIECES_PER_RUN_MIN).clamp(1, ENTRIES_MAX)) {
        let leaf = Listed::write(piece, &[]);
        out.extend((leaf.len() as u32).to_le_bytes());
        out.extend(leaf);
    }
    out
}

impl Spool {
    fn new() -> Spool {
        let directory = work_directories().into_iter().next().unwrap_or_else(boundlib_io::spill_directory);
        Spool { file: tempfile::spooled_tempfile_in(HELD_BYTES_MAX, &directory), directory, runs: Vec::new() }
    }

    fn failed(&self, source: io::Error) -> Error {
        let directory = self.directory.display();
        Error::io(
            format!("can't sort keys in {directory} (BOUNDLIB_WORK_DIR names another directory)"),
            source,
        )
    }

    fn add(&mut self, run: &[u8]) -> Result<()> {
        let start = self.runs.last().map_or(0, |last| last.end);
        self.runs.push(start..start + run.len() as u64);
        self.file.write_all(run).map_err(|source| self.failed(source))
    }

    fn refill<K: Key>(&mut self, cursor: &mut Cursor<K>, piece: &mut Vec<u8>) -> Result<()> {
        let mut length = [0; size_of::<u32>()];
        let mut read = || {
            self.file.seek(SeekFrom::Start(cursor.unread.start))?;
            self.file.read_exact(&mut length)?;
            piece.resize(u32::from_le_bytes(length) as usize, 0);
            self.file.read_exact(piece)
        };
        read().map_err(|source| self.failed(source))?;
        let listed = Listed::read(piece)?;
        cursor.unread.start += (length.len() + piece.len()) as u64;
        cursor.piece_entries = listed.count;
        cursor.ready.extend(listed.entries());
        Ok(())
    }

    fn merge<K: Key>(mut self, mut sink: impl FnMut(&[Entry<K>]) -> Result<()>) -> Result<()> {
        let cursor = |unread| Cursor { unread, ready: Vec::new(), piece_entries: 1 };
        let mut cursors: Vec<Cursor<K>> = std::mem::take(&mut self.runs).into_iter().map(cursor).collect();
        let (mut round, mut round_bytes, mut piece) = (Vec::new(), 0, Vec::new());
        while !cursors.is_empty() {
            for cursor in &mut cursors {
                if cursor.ready.len() < cursor.piece_entries && !cursor.unread.is_empty() {
                    self.refill(cursor, &mut piece)?;
                }
            }
            // Nothing that is still unread comes before this.
            let bound = cursors.iter().filter_map(|cursor| cursor.ready.last()).min().cloned();
            let sorted = round.len();
            for Cursor { ready, .. } in &mut cursors {
                round.extend(ready.drain(..ready.partition_point(|entry| Some(entry) <= bound.as_ref())));
            }
            // The stable sort finds the runs and merges them.
            round[sorted..].sort_by(K::order);
            round_bytes += round[sorted..].iter().map(|entry| entry.0.size_bytes()).sum::<usize>();
            cursors.retain(|cursor| !(cursor.ready.is_empty() && cursor.unread.is_empty()));
            if round.len() >= ROUND_ENTRIES || round_bytes >= RUN_BYTES || cursors.is_empty() {
                interrupt::check()?;
                sink(&round)?;
                round.clear();
                round_bytes = 0;
            }
        }
        Ok(())
    }
}

impl<K: Key> Sorter<K> {
    pub fn new() -> Sorter<K> {
        Sorter { run: Vec::new(), run_bytes: 0, pipeline: Pipeline::new(), spool: None }
    }

    #[inline]
    pub fn push(&mut self, entry: Entry<K>) -> Result<()> {
        self.run_bytes += entry.0.size_bytes().max(size_of::<K>()) + size_of::<u64>();
        self.run.push(entry);
        if self.run_bytes >= RUN_BYTES { self.end_run() } else { Ok(()) }
    }

    #[cold]
    fn end_run(&mut self) -> Result<()> {
        let spool = self.spool.get_or_insert_with(Spool::new);
        while self.pipeline.is_full() {
            spool.add(&self.pipeline.next()?.unwrap_or_default())?;
        }
        let next = Vec::with_capacity(self.run.len());
        let run = std::mem::replace(&mut self.run, next);
        self.pipeline.submit(2 * std::mem::take(&mut self.run_bytes), move || Ok(pack(run)));
        Ok(())
    }

    /// Hands `sink` all the entries in order, some at a time.
    pub fn drain(mut self, mut sink: impl FnMut(&[Entry<K>]) -> Result<()>) -> Result<()> {
        let Some(mut spool) = self.spool else {
            self.run.sort_unstable_by(K::order);
            return self.run.chunks(ROUND_ENTRIES).try_for_each(&mut sink);
        };
        spool.add(&pack(self.run))?;
        while let Some(run) = self.pipeline.next()? {
            spool.add(&run)?;
        }
        spool.merge(sink)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_merged_from_memory_and_from_a_file() {
        let mut random = fastrand::Rng::with_seed(2);
        for is_in_file in [false, true] {
            let (mut sorter, mut all) = (Sorter::<u64>::new(), Vec::new());
            for (length, keys) in [(3000, 0..500), (1, 7..8), (2000, 400..u64::MAX), (900, 0..3)] {
                for _ in 0..length {
                    all.push((random.u64(keys.clone()), all.len() as u64));
                    sorter.push(all[all.len() - 1]).unwrap();
                }
                sorter.end_run().unwrap();
            }
            if is_in_file {
                sorter.spool.as_mut().unwrap().file.roll().unwrap();
            }
            let mut merged = Vec::new();
            let gather = |round: &[Entry<u64>]| {
                merged.extend_from_slice(round);
                Ok(())
            };
            sorter.drain(gather).unwrap();
            all.sort_unstable();
            assert_eq!(merged, all);
        }
    }
}
