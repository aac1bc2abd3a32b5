//! One file's data on its way in. Every chunk is checked against the sender's checksum at this end,
//! whichever way it came.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use rustix::fs::OFlags;

use super::workers::{self, lock};
use super::{Job, library};
use crate::files::{Disk, Part, Target, Tree};
use crate::net::{Link, Pipe};
use crate::protocol::{
    Carrier, Chunk, Decompressor, FileEntry, Step, Verdict, checksum, chunk_count, chunk_span, random_token,
};
use crate::{Access, Compression, Error, ErrorKind, Result};

const HELD_RUN_CHUNKS_MAX: usize = 4096;
/// Chunks are sent in order, and overtake each other only by what the streams have in flight.
const ARRIVAL_GAPS_MAX: usize = 1 << 20;

/// Where chunks that come by shared storage are found.
enum Depot {
    None,
    /// The sender's own file, of which the part may be a clone.
    Source {
        source: Disk,
        is_clone: bool,
    },
    /// The part itself.
    Part,
    /// A scratch file, as neither end's own lies in shared storage.
    Scratch(Part),
}

pub(super) struct Incoming {
    pub entry: FileEntry,
    pub step: Step,
    /// The data is a library's delta, not the file itself.
    is_delta: bool,
    /// None for the null sink.
    place: Option<(Part, Target)>,
    depot: Depot,
    /// The checksums of the chunks that an earlier attempt left in the part.
    held: Mutex<BTreeMap<u32, u128>>,
    arrivals: Mutex<Arrivals>,
    failure: OnceLock<Error>,
}

#[derive(Default)]
struct Arrivals {
    /// The runs of chunks that have come, as each one's end by its start. A sparse file's size costs its sender
    /// nothing, so it must not decide the memory taken here.
    seen: BTreeMap<u32, u32>,
    count: u32,
}

impl Arrivals {
    /// False if the chunk has come before.
    fn add(&mut self, index: u32) -> bool {
        let before = self.seen.range(..=index).next_back().map(|(&start, &end)| start..end);
        if before.as_ref().is_some_and(|run| run.contains(&index)) {
            return false;
        }
        let start = before.filter(|run| run.end == index).map_or(index, |run| run.start);
        let end = self.seen.remove(&(index + 1)).unwrap_or(index + 1);
        self.seen.insert(start, end);
        self.count += 1;
        true
    }
}

/// Where `fetch` left a chunk.
pub(super) enum Fetched {
    Buffer,
    Packed,
    Part,
    /// It did not come by the stream.
    Elsewhere,
}

/// What a worker keeps between chunks.
pub(super) struct Tools<'a> {
    buffer: &'a mut [u8],
    packed: Vec<u8>,
    decompressor: Decompressor,
    pipe: Option<Pipe>,
}

impl<'a> Tools<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Tools<'a> {
        Tools { buffer, packed: Vec::new(), decompressor: Decompressor::default(), pipe: None }
    }
}

impl Incoming {
    pub fn discarding(entry: &FileEntry) -> Incoming {
        Incoming {
            entry: entry.clone(),
            step: Step::Send,
            is_delta: false,
            place: None,
            depot: Depot::None,
            held: Mutex::default(),
            arrivals: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    pub fn open(job: &Job<'_>, entry: &FileEntry, target: Target) -> Result<Incoming> {
        let part = Part::open(&target.directory, &target.name, entry, job.settings.access, &job.terms.halt)?;
        let mut incoming = Incoming::discarding(entry);
        incoming.checksum_earlier_chunks(job, &part)?;
        match incoming.choose_depot(job, &part) {
            Ok(chosen) => (incoming.depot, incoming.step) = chosen,
            Err(error) => job.account.fall_back(error),
        }
        incoming.place = Some((part, target));
        Ok(incoming)
    }

    pub fn into_delta(self) -> Incoming {
        Incoming { is_delta: true, ..self }
    }

    fn checksum_earlier_chunks(&self, job: &Job<'_>, part: &Part) -> Result<()> {
        let earlier =
            std::iter::successors(part.next_earlier_chunk(0), |index| part.next_earlier_chunk(index + 1));
        let earlier: Vec<_> = earlier.collect();
        workers::for_each(job, earlier.len(), |position, buffer| {
            let index = earlier[position];
            // What can't be read is simply sent again.
            if let Some((offset, length)) = chunk_span(self.entry.size, index)
                && part.disk.read(offset, buffer, length).is_ok()
            {
                job.account.read_bytes.add(length);
                lock(&self.held).insert(index, checksum(index, &buffer[..length]));
            }
            Ok(())
        })
    }

    fn choose_depot(&self, job: &Job<'_>, part: &Part) -> Result<(Depot, Step)> {
        let Some(shared) = &job.shared else { return Ok((Depot::None, Step::Send)) };
        let size_bytes = self.entry.size;
        if let Some(path) = &self.entry.shared
            && let Ok(file) = shared.open_file(path, OFlags::RDONLY, size_bytes)
        {
            let source = Disk::for_reading(file, size_bytes, job.settings.access);
            let is_clone = lock(&self.held).is_empty() && part.disk.clone_from(&source);
            return Ok((Depot::Source { source, is_clone }, Step::Describe));
        }
        // This host's cache would hide what another host writes, so these are read directly.
        if let Some(path) = shared.locate(&part.disk.file) {
            part.share()?;
            part.disk.bypass_cache();
            return Ok((Depot::Part, Step::Place(path)));
        }
        let scratch = Part::open(
            &shared.directory,
            random_token()?.as_ref(),
            &self.entry,
            Access::Direct,
            &job.terms.halt,
        )
        .map_err(|error| error.about("a scratch file in shared storage"))?;
        scratch.share()?;
        let path = shared.locate(&scratch.disk.file).ok_or_else(|| Error::invalid("/proc is not mounted"))?;
        Ok((Depot::Scratch(scratch), Step::Place(path)))
    }

    /// The held chunks, as runs of checksums with the index of each run's first.
    pub fn held_runs(&self) -> Vec<(u32, Vec<u128>)> {
        let mut runs: Vec<(u32, Vec<u128>)> = Vec::new();
        for (&index, &checksum) in lock(&self.held).iter() {
            match runs.last_mut() {
                Some((first, run))
                    if *first + run.len() as u32 == index && run.len() < HELD_RUN_CHUNKS_MAX =>
                {
                    run.push(checksum);
                }
                _ => runs.push((index, vec![checksum])),
            }
        }
        runs
    }

    fn part(&self) -> Option<&Part> {
        self.place.as_ref().map(|(part, _)| part)
    }

    fn span(&self, chunk: Chunk) -> Result<(u64, usize)> {
        chunk_span(self.entry.size, chunk.index)
            .ok_or_else(|| Error::protocol("a chunk lies past its file's end"))
    }

    /// Takes a chunk's bytes off the stream, which is all that needs its lock.
    pub fn fetch(&self, tools: &mut Tools<'_>, link: &mut Link, chunk: Chunk) -> Result<Fetched> {
        let (offset, length) = self.span(chunk)?;
        let mut arrivals = lock(&self.arrivals);
        if !arrivals.add(chunk.index) {
            return Err(Error::protocol("a chunk came twice"));
        }
        if arrivals.seen.len() > ARRIVAL_GAPS_MAX {
            return Err(Error::protocol("its chunks are too far out of order"));
        }
        drop(arrivals);

        let (bytes, fetched) = match (chunk.carrier, chunk.compression) {
            (Carrier::Held | Carrier::Shared | Carrier::Hole, _) => return Ok(Fetched::Elsewhere),
            (_, Compression::None) if chunk.length as usize == length => {
                (&mut tools.buffer[..length], Fetched::Buffer)
            }
            (_, Compression::None) => return Err(Error::protocol("a chunk has the wrong length")),
            _ => {
                tools.packed.resize(chunk.length as usize, 0);
                (&mut tools.packed[..], Fetched::Packed)
            }
        };
        match (chunk.carrier, &link.side, self.part()) {
            (Carrier::Inline, ..) => link.read_exact(bytes)?,
            (_, None, _) => return Err(Error::protocol("a chunk came unencrypted")),
            (_, Some(side), Some(part))
                if matches!(fetched, Fetched::Buffer) && !part.disk.is_direct() && !part.disk.is_sparse =>
            {
                let pipe = tools.pipe.take().map_or_else(Pipe::new, Ok)?;
                side.splice_into(tools.pipe.insert(pipe), &part.disk.file, offset, length)?;
                return Ok(Fetched::Part);
            }
            (_, Some(side), _) => side.read_exact(bytes)?,
        }
        Ok(fetched)
    }

    /// Verifies a chunk and sees it into the part.
    pub fn store(&self, job: &Job<'_>, tools: &mut Tools<'_>, chunk: Chunk, fetched: Fetched) -> Result<()> {
        let (offset, length) = self.span(chunk)?;
        let read = |disk: &Disk, buffer: &mut [u8]| {
            job.account.read_bytes.add(length);
            disk.read(offset, buffer, length)
        };
        let buffer = &mut *tools.buffer;
        if chunk.carrier == Carrier::Hole {
            if let Some(part) = self.part().filter(|part| !part.disk.make_hole(offset, length)) {
                buffer[..length].fill(0);
                part.disk.write(offset, buffer, length)?;
            }
            job.account.count_chunk(chunk.carrier, length);
            return Ok(());
        }
        let is_in_part = match (fetched, self.part(), &self.depot) {
            (Fetched::Buffer, ..) => false,
            (Fetched::Packed, ..) => {
                tools.decompressor.expand(chunk.compression, &tools.packed, &mut buffer[..length])?;
                false
            }
            _ if chunk.carrier == Carrier::Held => {
                if lock(&self.held).get(&chunk.index) != Some(&chunk.checksum) {
                    return Err(Error::protocol("it left out a chunk that isn't here"));
                }
                job.account.count_chunk(chunk.carrier, length);
                return Ok(());
            }
            (Fetched::Part, Some(part), _) | (_, Some(part), Depot::Part) => {
                read(&part.disk, buffer).map(|()| true)?
            }
            (_, Some(part), Depot::Source { source, is_clone }) => {
                let is_copied = *is_clone || part.disk.copy_from(source, offset, length);
                read(if is_copied { &part.disk } else { source }, buffer).map(|()| is_copied)?
            }
            (_, _, Depot::Scratch(scratch)) => read(&scratch.disk, buffer).map(|()| false)?,
            _ => return Err(Error::protocol("a chunk came by a way that was not agreed")),
        };
        if checksum(chunk.index, &buffer[..length]) != chunk.checksum {
            // A source that was written between two reads of it looks the same, and its seal will say so.
            let error = format_args!("the {length} bytes at {offset} arrived with the wrong checksum");
            self.failure.get_or_init(|| Error::new(ErrorKind::Checksum, error));
            return Ok(());
        }
        if let Some((part, target)) = &self.place {
            if !is_in_part {
                part.disk
                    .write(offset, buffer, length)
                    .map_err(|error| error.about(target.name.display()))?;
            }
            part.disk.write_behind(offset, length);
            part.note_progress();
            job.account.written_bytes.add(length);
        }
        job.account.count_chunk(chunk.carrier, length);
        Ok(())
    }

    /// Makes the file durable under its hidden name.
    pub fn complete(&self) -> Result<()> {
        if lock(&self.arrivals).count != chunk_count(self.entry.size) {
            return Err(Error::protocol("it sealed a file with chunks missing"));
        }
        if let (None, Some(part), false) = (self.failure.get(), self.part(), self.is_delta)
            && let Err(error) = part.trim().and_then(|()| part.settle(self.entry.mode, self.entry.modified))
        {
            // After a failed flush, the cache may show data that the disk doesn't have.
            part.abandon();
            self.failure.get_or_init(|| error);
        }
        Ok(())
    }

    pub fn publish(&self, job: &Job<'_>, tree: Option<&mut Tree>) -> Result<Verdict> {
        if let Some(error) = self.failure.get() {
            return Err(error.clone());
        }
        if let (Some((part, target)), Some(tree)) = (&self.place, tree) {
            match self.is_delta {
                true => library::apply(job, part, &self.entry, target)?,
                false => part.publish(&target.name, self.entry.mode, target.replace)?,
            }
            tree.touch(&target.directory);
        }
        Ok(Verdict::Copied)
    }
}
