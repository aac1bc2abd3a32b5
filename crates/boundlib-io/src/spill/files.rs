//! The spill files, which have no names, and their free space.
//!
//! A run that a living forked child knows of is neither reused nor punched out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::{FallocateFlags, fallocate};

use super::children::Children;
use crate::{Access, BLOCK_BYTES, Device, IoOptions, RESERVED_BLOCKS, lock};

const BLOCK: u64 = BLOCK_BYTES as u64;
/// Space is allocated ahead, because ext4 lets only one write at a time extend a file.
const GROWTH_BLOCKS: u64 = 16_384;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// A run of blocks in a spill file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stored {
    pub file: usize,
    pub start: u64,
    pub blocks: u64,
    /// The number of forks before it was written.
    pub born: u64,
}

/// A run that the map has let go of, and the number of forks by then.
#[derive(Clone, Copy)]
pub(super) struct Freed {
    pub run: Stored,
    pub died: u64,
}

impl Stored {
    pub fn part(self, blocks: Range<u64>) -> Stored {
        Stored { start: self.start + blocks.start, blocks: blocks.end - blocks.start, ..self }
    }

    pub fn never_used(self) -> Freed {
        Freed { run: self, died: self.born }
    }
}

#[derive(Default)]
struct Space {
    /// Lengths by start. No two touch, and none touches `end`.
    free: BTreeMap<u64, u64>,
    end: u64,
    size: u64,
}

pub(super) struct SpillFile {
    pub directory: PathBuf,
    pub is_in_memory: bool,
    pub device: Arc<dyn Device>,
    file: File,
    space: Mutex<Space>,
}

pub(super) fn is_in_memory(directory: &Path) -> bool {
    rustix::fs::statfs(directory)
        .is_ok_and(|system| [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC].contains(&(system.f_type as u32)))
}

impl SpillFile {
    fn create(directory: &Path, options: &IoOptions) -> io::Result<SpillFile> {
        let file = tempfile::tempfile_in(directory)?;
        // The kernel's cache would hold in memory what was spilled to get it out of memory.
        let access = if options.access == Access::Auto { Access::Direct } else { options.access };
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let device = crate::open(Path::new(&path), true, &IoOptions { access, ..options.clone() })?;
        let space = Mutex::new(Space { end: RESERVED_BLOCKS, ..Space::default() });
        Ok(SpillFile {
            directory: directory.to_owned(),
            is_in_memory: is_in_memory(directory),
            device,
            file,
            space,
        })
    }

    fn allocate(&self, blocks: u64) -> io::Result<u64> {
        let mut space = lock(&self.space);
        if let Some((&start, &length)) = space.free.iter().find(|&(_, &length)| length >= blocks) {
            space.free.remove(&start);
            if length > blocks {
                space.free.insert(start + blocks, length - blocks);
            }
            return Ok(start);
        }
        let end = space.end + blocks;
        if end > space.size {
            let resize = |size| self.device.resize(size).map(|()| size);
            space.size = resize(end + end.min(GROWTH_BLOCKS)).or_else(|_| resize(end))?;
        }
        Ok(std::mem::replace(&mut space.end, end))
    }

    /// Gives the blocks back to the file system, and makes their numbers free.
    fn release(&self, freed: Range<u64>) {
        let mut space = lock(&self.space);
        let mut run = freed.clone();
        if let Some((&start, &length)) = space.free.range(..run.start).next_back()
            && start + length == run.start
        {
            space.free.remove(&start);
            run.start = start;
        }
        run.end += space.free.remove(&run.end).unwrap_or(0);
        if run.end < space.end {
            space.free.insert(run.start, run.end - run.start);
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&self.file, punch, freed.start * BLOCK, (freed.end - freed.start) * BLOCK);
        } else {
            space.end = run.start;
            if self.device.resize(run.start).is_ok() {
                space.size = run.start;
            }
        }
    }
}

/// Freed runs that have not been released yet.
struct Waiting {
    runs: Vec<Freed>,
    children: Children,
}

pub(super) struct Files {
    pub files: Vec<SpillFile>,
    turn: AtomicUsize,
    waiting: Mutex<Waiting>,
}

impl Files {
    pub fn create(directories: &[PathBuf], options: &IoOptions) -> io::Result<Files> {
        let create = |directory: &PathBuf| {
            SpillFile::create(directory, options).map_err(|error| {
                let directory = directory.display();
                explained(
                    &error,
                    format!("no spill file can be made in {directory}; choose another directory"),
                )
            })
        };
        let files = directories.iter().map(create).collect::<io::Result<_>>()?;
        let waiting = Mutex::new(Waiting { runs: Vec::new(), children: Children::new()? });
        Ok(Files { files, turn: AtomicUsize::new(0), waiting })
    }

    /// Writes the parts end to end in the next file that takes them.
    pub fn write(&self, parts: &[&[u8]]) -> io::Result<Stored> {
        let first = self.turn.fetch_add(1, Ordering::Relaxed);
        let attempt = |turn: usize| self.write_to((first + turn) % self.files.len(), parts);
        let written =
            (1..self.files.len()).fold(attempt(0), |written, turn| written.or_else(|_| attempt(turn)));
        written.map_err(|error| {
            use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
            let names: Vec<_> = self.files.iter().map(|file| file.directory.to_string_lossy()).collect();
            let names = names.join(", ");
            explained(&error, match error.kind() {
                StorageFull | QuotaExceeded | FileTooLarge => format!(
                    "the spill disk ({names}) is full; earlier members are still readable. Delete some, or \
                     give WORK more memory or another directory"
                ),
                _ => format!("spilling to {names} failed; earlier members are still readable"),
            })
        })
    }

    fn write_to(&self, index: usize, parts: &[&[u8]]) -> io::Result<Stored> {
        let (file, blocks_of) = (&self.files[index], |part: &[u8]| part.len() as u64 / BLOCK);
        let blocks = parts.iter().map(|part| blocks_of(part)).sum();
        let start = file.allocate(blocks)?;
        let mut next = start;
        let place = |&part| {
            next += blocks_of(part);
            (next - blocks_of(part), part)
        };
        let requests: Vec<_> = parts.iter().map(place).collect();
        file.device.write(&requests).inspect_err(|_| file.release(start..start + blocks))?;
        Ok(Stored { file: index, start, blocks, born: 0 })
    }

    pub fn free(&self, runs: Vec<Freed>) {
        lock(&self.waiting).runs.extend(runs);
    }

    /// Releases the freed runs that no forked child can be reading.
    pub fn release_waiting(&self) {
        let mut waiting = lock(&self.waiting);
        let Waiting { runs, children } = &mut *waiting;
        children.refresh();
        let unseen = runs.extract_if(.., |freed| !children.any_alive(freed.run.born..freed.died));
        let mut unseen: Vec<Stored> = unseen.map(|freed| freed.run).collect();
        unseen.sort_unstable_by_key(|run| (run.file, run.start));
        for touching in unseen.chunk_by(|a, b| (a.file, a.start + a.blocks) == (b.file, b.start)) {
            let blocks: u64 = touching.iter().map(|run| run.blocks).sum();
            self.files[touching[0].file].release(touching[0].start..touching[0].start + blocks);
        }
    }
}

fn explained(error: &io::Error, explanation: String) -> io::Error {
    crate::reworded(error.kind(), format!("{error}: {explanation}"), error)
}
