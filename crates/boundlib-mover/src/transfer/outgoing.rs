//! One file's data on its way out.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Mutex, OnceLock};

use boundlib::replica::Delta;
use boundlib_io::BLOCK_BYTES;
use rustix::fs::OFlags;

use super::Job;
use super::workers::lock;
use crate::files::{Disk, Found, Stamp, has_hole, is_part_name};
use crate::net::Link;
use crate::protocol::{
    Carrier, Chunk, Compressor, EntryKind, FILE_BYTES_MAX, FileEntry, Frame, Step, checksum, chunk_count,
    chunk_span,
};
use crate::{Access, Compression, Error, Result};

/// Bounds the memory for resuming one file, at 4 TiB of it. Chunks past that are sent again.
const HELD_CHUNKS_MAX: usize = 1 << 22;

enum Content {
    /// Whether to read it directly is decided once it is known to be wanted.
    Offered(File, Stamp),
    File(Disk, Stamp),
    Delta(Box<Delta>),
    Noise,
}

/// How the chunks travel.
enum Way {
    Network,
    /// The receiver reads this file in shared storage.
    Described,
    /// They are written to the receiver's file in shared storage, unless that is a clone of this one.
    Placed {
        part: Disk,
        is_clone: bool,
    },
}

pub(super) struct Outgoing {
    pub size_bytes: u64,
    /// Whether a chunk that is all hole is only announced.
    pub skips_holes: bool,
    content: Content,
    way: Way,
    held: HashMap<u32, u128>,
    /// A file that can't be read fails alone.
    failure: OnceLock<Error>,
}

/// What a worker keeps between chunks.
pub(super) struct Tools<'a> {
    buffer: &'a mut [u8],
    holds_noise: bool,
    compressor: Compressor,
}

impl<'a> Tools<'a> {
    pub fn new(job: &Job<'_>, buffer: &'a mut [u8]) -> Tools<'a> {
        Tools { buffer, holds_noise: false, compressor: Compressor::new(job.settings.compression) }
    }
}

impl Outgoing {
    fn new(size_bytes: u64, content: Content) -> Outgoing {
        Outgoing {
            size_bytes,
            skips_holes: false,
            content,
            way: Way::Network,
            held: HashMap::new(),
            failure: OnceLock::new(),
        }
    }

    pub fn of_delta(delta: Delta) -> Outgoing {
        Outgoing::new(delta.size_bytes(), Content::Delta(delta.into()))
    }

    /// What to offer for something that the walk found.
    pub fn describe(job: &Job<'_>, found: Found) -> Result<(EntryKind, Option<Outgoing>)> {
        let (entry, content) = match found {
            Found::Other(kind) => return Ok((kind, None)),
            Found::Null { size_bytes } => {
                (FileEntry { size: size_bytes, mode: 0o644, ..FileEntry::default() }, Content::Noise)
            }
            Found::File(file) => {
                let stamp = Stamp::of(&file)?;
                if stamp.size_bytes > FILE_BYTES_MAX {
                    return Err(Error::invalid("it is larger than 1 PiB"));
                }
                let entry = FileEntry {
                    size: stamp.size_bytes,
                    mode: stamp.mode,
                    modified: Some(stamp.modified),
                    shared: job.shared.as_ref().and_then(|shared| shared.locate(&file)),
                    sparse: has_hole(&file, stamp.size_bytes),
                };
                (entry, Content::Offered(file, stamp))
            }
        };
        let outgoing = Outgoing { skips_holes: entry.sparse, ..Outgoing::new(entry.size, content) };
        Ok((EntryKind::File(entry), Some(outgoing)))
    }

    pub fn note_held(&mut self, chunks: impl Iterator<Item = (u32, u128)>) -> Result<()> {
        for (index, checksum) in chunks {
            if index >= chunk_count(self.size_bytes) {
                return Err(Error::protocol("it holds a chunk past the end of a file"));
            }
            // Any peer can ask for noise of any size, so only real data is worth memory.
            if self.held.len() < HELD_CHUNKS_MAX && !matches!(self.content, Content::Noise) {
                self.held.insert(index, checksum);
            }
        }
        Ok(())
    }

    pub fn prepare(&mut self, job: &Job<'_>, step: Step) -> Result<()> {
        let access = job.settings.access;
        self.content = match std::mem::replace(&mut self.content, Content::Noise) {
            Content::Offered(file, stamp) => {
                Content::File(Disk::for_reading(file, self.size_bytes, access), stamp)
            }
            content => content,
        };
        match (step, &job.shared) {
            (Step::Nothing | Step::Send, None) => {}
            (Step::Nothing | Step::Send, Some(_)) => {
                job.account.fall_back("the receiver can't use shared storage")
            }
            (Step::Describe, Some(_)) => self.way = Way::Described,
            (Step::Place(path), Some(shared)) if is_part_name(path.last()) => {
                match shared.open_file(&path, OFlags::WRONLY, self.size_bytes) {
                    Ok(file) => {
                        // Another host's cache would hide the chunks from the receiver.
                        let mut part = Disk::for_writing(file, self.size_bytes, Access::Direct);
                        part.is_sparse = self.skips_holes;
                        let is_clone =
                            matches!(&self.content, Content::File(disk, _) if part.clone_from(disk));
                        self.way = Way::Placed { part, is_clone };
                    }
                    Err(error) => {
                        job.account.fall_back(error.about(format_args!("{path} in shared storage")))
                    }
                }
            }
            _ => return Err(Error::protocol("it asked for a way that was not agreed")),
        }
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Whether what was sent is the file as it was offered.
    pub fn seal(&self) -> Result<()> {
        match (self.failure.get(), &self.content) {
            (Some(error), _) => Err(error.clone()),
            (None, Content::File(disk, stamp)) => stamp.check(&disk.file),
            (None, _) => Ok(()),
        }
    }

    fn read(&self, job: &Job<'_>, tools: &mut Tools<'_>, offset: u64, length: usize) -> Result<()> {
        let is_noise = matches!(self.content, Content::Noise);
        if let Content::File(disk, _) = &self.content {
            disk.read(offset, tools.buffer, length)?;
            job.account.read_bytes.add(length);
        } else if let Content::Delta(delta) = &self.content {
            delta.read(offset, &mut tools.buffer[..length.next_multiple_of(BLOCK_BYTES)])?;
            job.account.read_bytes.add(length);
        } else if !tools.holds_noise {
            fastrand::Rng::with_seed(0).fill(tools.buffer);
        }
        // A write pads the buffer after a short chunk.
        tools.holds_noise = is_noise && length == tools.buffer.len();
        Ok(())
    }

    /// Reads a chunk and does what its way needs of the disks. Returns its carrier and checksum.
    fn load(
        &self,
        job: &Job<'_>,
        tools: &mut Tools<'_>,
        index: u32,
        offset: u64,
        length: usize,
    ) -> Result<(Carrier, u128)> {
        if self.skips_holes && matches!(&self.content, Content::File(disk, _) if disk.is_hole(offset, length))
        {
            return Ok((Carrier::Hole, 0));
        }
        self.read(job, tools, offset, length)?;
        let checksum = checksum(index, &tools.buffer[..length]);
        let carrier = match &self.way {
            _ if self.held.get(&index) == Some(&checksum) => Carrier::Held,
            Way::Network => Carrier::Inline,
            Way::Described | Way::Placed { is_clone: true, .. } => Carrier::Shared,
            Way::Placed { part, is_clone: false } => {
                part.write(offset, tools.buffer, length)?;
                if !part.is_direct() {
                    part.flush()?;
                }
                job.account.written_bytes.add(length);
                Carrier::Shared
            }
        };
        Ok((carrier, checksum))
    }

    pub fn send_chunk(
        &self,
        job: &Job<'_>,
        tools: &mut Tools<'_>,
        link: &Mutex<&mut Link>,
        entry: u32,
        index: u32,
    ) -> Result<()> {
        let Some((offset, length)) = chunk_span(self.size_bytes, index) else { return Ok(()) };
        let (carrier, checksum) = match self.load(job, tools, index, offset, length) {
            Ok(loaded) => loaded,
            Err(error) => {
                self.failure.get_or_init(|| error);
                return Ok(());
            }
        };
        let mut chunk = Chunk { entry, index, carrier, compression: Compression::None, length: 0, checksum };
        if carrier == Carrier::Inline {
            let payload;
            (chunk.compression, payload) = tools.compressor.shrink(&tools.buffer[..length]);
            chunk.length = payload.len() as u32;
            self.transmit(&mut lock(link), chunk, offset, payload)?;
        } else {
            let mut link = lock(link);
            if carrier == Carrier::Shared {
                pace(job, &mut link, length)?;
            }
            link.write_frame(Frame::Chunk(chunk), &[])?;
        }
        job.account.count_chunk(carrier, length);
        Ok(())
    }

    fn transmit(&self, link: &mut Link, chunk: Chunk, offset: u64, payload: &[u8]) -> Result<()> {
        if link.side.is_none() {
            return link.write_frame(Frame::Chunk(chunk), payload);
        }
        link.write_frame(Frame::Chunk(Chunk { carrier: Carrier::Side, ..chunk }), &[])?;
        link.side.iter().try_for_each(|side| match &self.content {
            Content::File(disk, _) if !disk.is_direct() && chunk.compression == Compression::None => {
                side.send_file(&disk.file, offset, payload)
            }
            _ => side.write_all(payload),
        })
    }
}

/// Holds data that bypasses the streams to the limit too, without falling silent. A stream paces one chunk at a
/// time: chunks that shared the rate would all arrive at the end, and a cut would lose them all.
fn pace(job: &Job<'_>, link: &mut Link, length: usize) -> Result<()> {
    let Some(throttle) = &job.terms.throttle else { return Ok(()) };
    (0..length).step_by(throttle.slice_bytes()).try_for_each(|done| {
        throttle.pay(throttle.slice_bytes().min(length - done), &job.terms.halt)?;
        link.ping()
    })
}
