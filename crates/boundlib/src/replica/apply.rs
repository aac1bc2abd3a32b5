//! The receiver's side. A delta comes from another host, so nothing in it is taken on trust.

use std::sync::Arc;

use boundlib_io::{BLOCK_BYTES, Device, IoBuffer, RESERVED_BLOCKS};

use super::manifest::{self, TRAILER_BYTES, UnitDelta, WHAT};
use super::rebuild::Rebuild;
use super::unit::{OTHER_HISTORY, Origin, State, Unit, diverged};
use super::{Refusal, Request};
use crate::error::{Error, Result};
use crate::library::Library;
use crate::library::format_around;
use crate::member::listing::Page;
use crate::options::{Mode, OpenOptions};
use crate::state::Edit;
use crate::store::{Pointer, checksum};

const WINDOW_BYTES: usize = 8 << 20;
/// Beside what it says of the pages that come with it, a manifest has the schemas and the kept runs.
const MANIFEST_BYTES_BASE: u64 = 256 << 20;

/// Fills a block-aligned buffer from a block-aligned offset of the delta, as far as that reaches.
pub type ReadAt<'a> = dyn Fn(u64, &mut [u8]) -> Result<()> + 'a;

pub(super) fn malformed() -> Error {
    Error::Format(format!("{WHAT} is malformed"))
}

fn buffer(size_bytes: usize) -> Result<IoBuffer> {
    IoBuffer::for_io(size_bytes).map_err(|source| Error::out_of_memory(size_bytes, source))
}

struct Received<'a> {
    units: Vec<UnitDelta>,
    /// Where the pages lie in the delta.
    pages: std::ops::Range<u64>,
    read: &'a ReadAt<'a>,
}

impl<'a> Received<'a> {
    fn open(size_bytes: u64, read: &'a ReadAt<'a>, request: &Request) -> Result<Received<'a>> {
        let tail = |length: u64| {
            let start = size_bytes.checked_sub(length).ok_or_else(malformed)?;
            let skipped = start as usize % BLOCK_BYTES;
            let mut bytes = buffer((skipped + length as usize).next_multiple_of(BLOCK_BYTES))?;
            read(start - skipped as u64, &mut bytes)?;
            Ok::<_, Error>(bytes[skipped..][..length as usize].to_vec())
        };
        let length = u64::from_le_bytes(tail(TRAILER_BYTES as u64)?.try_into().map_err(|_| malformed())?);
        if length > MANIFEST_BYTES_BASE + size_bytes / 128 {
            return Err(Error::Limit(
                "its schemas are too large for one copy; copy its members in turn".into(),
            ));
        }
        let manifest = tail(length + TRAILER_BYTES as u64)?;
        let units = manifest::decode(&manifest[..length as usize], request.units().len())
            .map_err(|error| if let Error::Format(_) = error { error } else { malformed() })?;
        let pages = manifest::header_bytes(&units)..size_bytes - manifest.len() as u64;
        let page_bytes: u64 =
            manifest::new_pages(&units).map(|(_, page)| page.pointer.extent().size_bytes() as u64).sum();
        if pages.start + page_bytes != pages.end {
            return Err(malformed());
        }
        Ok(Received { units, pages, read })
    }

    /// Verifies the pages against the source's own checksums, and hands them to `take`, some at a time.
    fn each_window(&self, mut take: impl FnMut(&[(&Pointer, &[u8])]) -> Result<()>) -> Result<()> {
        let size_of = |page: &Page| page.pointer.extent().size_bytes();
        let (mut pages, mut offset) = (manifest::new_pages(&self.units).peekable(), self.pages.start);
        while pages.peek().is_some() {
            let (mut list, mut size_bytes) = (Vec::new(), 0);
            while let Some(next) =
                pages.next_if(|(_, page)| size_bytes == 0 || size_bytes + size_of(page) <= WINDOW_BYTES)
            {
                list.push((next, size_bytes));
                size_bytes += size_of(next.1);
            }
            let mut window = buffer(size_bytes.max(WINDOW_BYTES))?;
            (self.read)(offset, &mut window[..size_bytes])?;
            offset += size_bytes as u64;
            let verified = list.into_iter().map(|((member, page), start)| {
                let bytes = &window[start..][..page.pointer.stored_bytes as usize];
                match checksum(bytes) == page.pointer.checksum {
                    true => Ok((&page.pointer, bytes)),
                    false => Err(Error::corrupt("a page fails its checksum")
                        .in_member(member)
                        .in_library("the source")),
                }
            });
            take(&verified.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(())
    }

    /// Commits the delta, once `store` has found its pages a place.
    fn commit(
        &self,
        copy: &Library,
        request: &Request,
        store: impl FnOnce(&mut Edit) -> Result<Vec<Pointer>>,
    ) -> Result<Result<(), Refusal>> {
        let committed = copy.edit(|edit| {
            let mut olds = Vec::new();
            for (only, delta) in
                request.units().into_iter().zip(&self.units).filter(|(_, delta)| delta.members.is_some())
            {
                let old = Unit::read(edit.pager(), &edit.state.catalog, only, Ok)?;
                // Without a history, pages that the copy lacks are the only sign of a source that was restored.
                let if_lacking = match admit(old.state(), only, delta, request).map_err(refuse)? {
                    Some(origin) if origin.session == 0 && !request.replace => diverged(only, OTHER_HISTORY),
                    _ => Refusal::Lacking,
                };
                olds.push((only, delta, old, if_lacking));
            }
            let pages = manifest::new_pages(&self.units).zip(store(edit)?);
            let arrived: Vec<_> =
                pages.map(|((_, page), pointer)| Page::stored(page.rows, pointer)).collect();
            olds.into_iter().try_for_each(|(only, delta, old, if_lacking)| {
                Rebuild::new(edit, delta, old, &arrived, if_lacking)?.run(only, request)
            })
        });
        match committed {
            Err(Error::Source(source)) => {
                source.downcast().map(|refusal| Err(*refusal)).map_err(Error::Source)
            }
            committed => committed.map(Ok),
        }
    }
}

/// An error is what rolls a transaction back.
pub(super) fn refuse(refusal: Refusal) -> Error {
    Error::Source(refusal.into())
}

/// The sender has judged the same, but the copy may have changed since, and the sender may lie.
fn admit(
    state: State,
    only: Option<&str>,
    delta: &UnitDelta,
    request: &Request,
) -> Result<Option<Origin>, Refusal> {
    if state != delta.base && (state, delta.base) != (State::Empty, State::Absent) {
        return Err(Refusal::Changed);
    }
    state.admit(&delta.origin, |_| true, only, request)
}

/// Applies a delta of `size_bytes` to `copy` as one transaction.
pub fn apply(
    copy: &Library,
    size_bytes: u64,
    read: &ReadAt,
    request: &Request,
) -> Result<Result<(), Refusal>> {
    let received = Received::open(size_bytes, read, request)?;
    received.commit(copy, request, |edit| {
        let (mut batch, mut placed) =
            (edit.batch(size_bytes.min(2 * WINDOW_BYTES as u64) as usize)?, Vec::new());
        received.each_window(|pages| {
            pages.iter().try_for_each(|(pointer, bytes)| batch.push_copy(bytes, pointer))?;
            placed.extend(batch.place()?);
            Ok(())
        })?;
        batch.finish().map(|()| placed)
    })
}

/// Makes a library of the delta that `device` holds, with the pages where they lie.
pub fn adopt(
    device: Arc<dyn Device>,
    name: &str,
    options: &OpenOptions,
    size_bytes: u64,
    read: &ReadAt,
    request: &Request,
) -> Result<Result<(), Refusal>> {
    let received = Received::open(size_bytes, read, request)?;
    if received.units.iter().any(|unit| unit.base != State::Absent) {
        return Ok(Err(Refusal::Changed));
    }
    let (mut placed, mut block) = (Vec::new(), RESERVED_BLOCKS);
    received.each_window(|pages| {
        for (pointer, _) in pages {
            placed.push(Pointer { block, born: 1, ..**pointer });
            block += pointer.extent().blocks;
        }
        Ok(())
    })?;
    format_around(device.as_ref(), block)
        .map_err(|source| Error::io(format!("can't create {name}"), source))?;
    let copy = Library::on_device(device, name, Mode::Append, options)?;
    let committed = received.commit(&copy, request, |_| Ok(placed))?;
    copy.close().map(|()| committed)
}
