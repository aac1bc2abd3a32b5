//! Libraries, which travel as the delta between a snapshot and whatever copy the receiver has.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use boundlib::replica::{self, Plan, Refusal, Request};
use boundlib::{Library, Mode, OpenOptions};
use boundlib_io::{BLOCK_BYTES, Device, IoOptions, RESERVED_BLOCKS};
use rustix::fs::{FileType, OFlags};

use super::Job;
use super::outgoing::Outgoing;
use crate::error::Context;
use crate::files::{Part, Stamp, Target, exists, path_of};
use crate::protocol::{EntryKind, FileEntry};
use crate::{Error, ErrorKind, Result};

const HEADER_BYTES: usize = RESERVED_BLOCKS as usize * BLOCK_BYTES;
/// Nothing is read twice, so a pool would only hold memory.
const CACHE_BYTES: u64 = 1 << 20;
/// How long one attempt waits for a writer of the destination. The client tries again until its own timeout.
const WRITER_TIMEOUT: Duration = Duration::from_secs(1);

impl From<boundlib::Error> for Error {
    fn from(error: boundlib::Error) -> Error {
        let kind = match error {
            // These two may name a library's volumes, which need not lie in any share.
            boundlib::Error::Io { context, source } if source.get_ref().is_some() => {
                let plain =
                    boundlib_io::errno(&source).map_or(source.kind().into(), io::Error::from_raw_os_error);
                return Error::io("in full", &source).concealed(format_args!("{context}: {plain}"));
            }
            boundlib::Error::Poisoned(message) => {
                return Error::new(ErrorKind::Io, message).concealed("a commit to the library failed");
            }
            boundlib::Error::Io { context, source } => return Error::io(context, &source),
            boundlib::Error::Source(source) if source.is::<Error>() => {
                return source.downcast().map_or_else(Error::invalid, |own| *own);
            }
            boundlib::Error::Corrupt(_) => ErrorKind::Corrupt,
            boundlib::Error::Locked(_) => ErrorKind::Busy,
            boundlib::Error::NoMember(_) | boundlib::Error::NoTag(_) => ErrorKind::NotFound,
            _ => ErrorKind::Invalid,
        };
        Error::new(kind, error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        let kind = match refusal {
            Refusal::Exists(_) => ErrorKind::Exists,
            Refusal::Diverged(_) => ErrorKind::Diverged,
            Refusal::Changed => ErrorKind::Changed,
            Refusal::Lacking => ErrorKind::Lacking,
        };
        Error::new(kind, refusal)
    }
}

fn request<'a>(job: &Job<'a>) -> Request<'a> {
    Request {
        members: &job.settings.members,
        replace: job.settings.replace,
        resend: job.settings.resend,
        sends_whole: job.settings.whole_libraries,
    }
}

pub(super) fn is_library(file: &File) -> bool {
    let mut head = [0; 2 * BLOCK_BYTES];
    file.metadata().is_ok_and(|status| status.len() >= HEADER_BYTES as u64)
        && file.read_exact_at(&mut head, 0).is_ok()
        && replica::is_library(&head)
}

/// By the open file, as its name could by now lead anywhere.
fn device(file: &File, writable: bool) -> Result<std::sync::Arc<dyn Device>> {
    let path = path_of(file);
    File::options().read(true).write(writable).open(&path).context("can't open it")?;
    let io = IoOptions { single_host: options().io_options()?.single_host, ..IoOptions::default() };
    boundlib_io::open(&path, writable, &io).map_err(|cause| match cause.kind() {
        io::ErrorKind::Unsupported => Error::invalid(cause),
        // A peer may have written the volume label, and must not learn what lies at the paths in it.
        _ => Error::invalid(cause).concealed("its volumes can't be opened; `boundlib info` on it says why"),
    })
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::default();
    (options.cache_bytes, options.timeout) = (Some(CACHE_BYTES), Some(WRITER_TIMEOUT));
    options
}

/// Runs `work` on the library in `file`, and counts what that reads and writes.
fn with_library<T>(
    job: &Job<'_>,
    file: &File,
    name: &str,
    mode: Mode,
    work: impl FnOnce(&Library) -> boundlib::Result<T>,
) -> Result<T> {
    let device = device(file, mode != Mode::Read)?;
    let library = Library::on_device(device.clone(), name, mode, &options())?;
    let result = work(&library);
    let closed = if mode == Mode::Read { Ok(()) } else { library.close() };
    let stats = device.stats();
    job.account.read_bytes.add(stats.reads.blocks * BLOCK_BYTES as u64);
    job.account.written_bytes.add((stats.overwrites.blocks + stats.first_writes.blocks) * BLOCK_BYTES as u64);
    Ok(result.and_then(|value| closed.map(|()| value))?)
}

/// What to offer for the library in `file`, given what the receiver holds.
pub(super) fn describe(job: &Job<'_>, file: &File, holding: &[u8]) -> Result<(EntryKind, Option<Outgoing>)> {
    let plan = |source: &Library| {
        let tagged = job.settings.at.as_ref().map(|tag| source.at(tag)).transpose()?;
        replica::plan(tagged.as_ref().unwrap_or(source), holding, &request(job))
    };
    match with_library(job, file, "the source", Mode::Read, plan)? {
        Plan::Current => Ok((EntryKind::Current, None)),
        Plan::Refused(refusal) => Err(refusal.into()),
        Plan::Send(delta) => {
            let entry =
                FileEntry { size: delta.size_bytes(), mode: Stamp::of(file)?.mode, ..FileEntry::default() };
            Ok((EntryKind::Delta(entry), Some(Outgoing::of_delta(delta))))
        }
    }
}

/// The library at `target`. Any other file there is in the way, unless it is to be replaced whole.
fn existing(job: &Job<'_>, target: &Target) -> Result<Option<File>> {
    if target.existing(FileType::RegularFile)?.is_none() {
        return Ok(None);
    }
    match target.directory.open_file(&target.name, OFlags::RDONLY)? {
        file if is_library(&file) => Ok(Some(file)),
        _ if !job.settings.members.is_empty() => Err(Error::invalid("the destination is not a library")),
        _ if target.replace => Ok(None),
        _ => Err(exists()),
    }
}

pub(super) fn holding(job: &Job<'_>, target: Option<&Target>) -> Result<Vec<u8>> {
    let describe = |copy: Option<&Library>| replica::holding(copy, &request(job));
    match target.map(|target| existing(job, target)).transpose()?.flatten() {
        Some(file) => with_library(job, &file, "the destination", Mode::Read, |copy| describe(Some(copy))),
        None => Ok(describe(None)?),
    }
}

/// Applies the delta in `part` to the library at `target`, or makes the part itself that library.
pub(super) fn apply(job: &Job<'_>, part: &Part, entry: &FileEntry, target: &Target) -> Result<()> {
    let read = |offset: u64, buffer: &mut [u8]| {
        let length = entry.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        job.account.read_bytes.add(length);
        let read = job.terms.halt.check().and_then(|()| part.disk.read(offset, buffer, length));
        read.map_err(|error| boundlib::Error::Source(error.into()))
    };
    let copy = existing(job, target)?;
    let applied = match &copy {
        Some(file) => {
            let apply = |copy: &Library| replica::apply(copy, entry.size, &read, &request(job));
            with_library(job, file, "the destination", Mode::Append, apply)
        }
        None => blank_device(part).and_then(|device| {
            Ok(replica::adopt(device, "the destination", &options(), entry.size, &read, &request(job))?)
        }),
    };
    // Unless the trouble may pass, the same delta would only fail again.
    if !applied.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Busy | ErrorKind::Cancelled)) {
        part.abandon();
    }
    applied??;
    if copy.is_none() {
        part.settle(entry.mode, None)?;
        part.publish(&target.name, entry.mode, target.replace)?;
    }
    Ok(())
}

/// The part as a device, without any header that the sender put there: a header can name other files.
fn blank_device(part: &Part) -> Result<std::sync::Arc<dyn Device>> {
    let mut zeros = boundlib_io::IoBuffer::for_io(HEADER_BYTES).context("allocating a buffer")?;
    zeros.fill(0);
    part.disk.write(0, &mut zeros, HEADER_BYTES)?;
    // There the part's lock is a byte lock, in the way of the library's own.
    if part.disk.is_remote() {
        part.disk.file.unlock().context("can't unlock it")?;
    }
    device(&part.disk.file, true)
}
