//! Keeps a handle's volumes together: their labels, their stamps and their flushes.
//!
//! 1. A label is durable in both copies before any block that it places is used.
//! 2. A flush stamps every volume with the next generation, and the next flush starts only when this
//!    one has ended on all. So no crash leaves two volumes more than one generation apart.
//! 3. A handle that has written, and has not paused, holds the library's lease, so no other changes the labels.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Disk;
use super::layout::Layout;
use super::volume::Volume;
use crate::volumes::label::{AREA_BYTES, Area, LABEL_STARTS, Label, Stamp};
use crate::volumes::refusal;
use crate::volumes::search::{Search, check_stamps};
use crate::{BLOCK_BYTES, IoOptions, STORE_HEADER_BLOCKS, VolumeOptions, invalid_input, lock};

/// What only one thread at a time may change.
#[derive(Default)]
pub(super) struct SetState {
    /// On every volume, durably, once the handle has begun to write.
    pub stamp: Stamp,
}

pub(super) fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

impl<V: Volume> Disk<V> {
    /// Opens the library whose first volume is `first`.
    pub fn open(first: V, options: &IoOptions, expected: &VolumeOptions) -> io::Result<Self> {
        let hints = &expected.paths;
        let disk = Self::new(first, options);
        disk.reload(hints)?;
        let layout = disk.layout.load();
        let caps = (0..layout.volumes.len()).map(|index| layout.cap_blocks(index));
        if !expected.max_bytes.is_empty() && caps.zip(expected.caps()?).any(|(cap, expected)| cap != expected)
        {
            return Err(invalid_input(
                "the library exists, with other size caps; `boundlib copy --max-size` changes them",
            ));
        }
        let is_member = |hint: &&PathBuf| {
            let hint = V::resolve(hint);
            layout
                .volumes
                .iter()
                .map(|volume| volume.real_path())
                .any(|path| path == hint || path.parent() == Some(&hint))
        };
        match hints.iter().find(|hint| !is_member(hint)) {
            None => Ok(disk),
            Some(hint) => Err(invalid_input(format!(
                "the library exists, and {hint:?} is not one of its volumes; `boundlib add-volume` adds one, and \
                 `boundlib copy --volume` stripes a library anew"
            ))),
        }
    }

    fn read_area(&self, volume: &V) -> io::Result<Area> {
        let mut bytes = vec![0; AREA_BYTES];
        match self.read_volume(volume, STORE_HEADER_BLOCKS, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Area::default()),
            outcome => outcome.and_then(|()| Area::parse(&bytes)),
        }
    }

    fn named_area(&self, index: usize, volume: &V) -> io::Result<Area> {
        self.read_area(volume).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => refusal(format!("volume {index}, {:?}, {error}", volume.path())),
            _ => error,
        })
    }

    fn reload(&self, hints: &[PathBuf]) -> io::Result<()> {
        self.assemble(&mut lock(&self.set), hints).map(drop)
    }

    /// Reads the labels, opens the volumes that are not yet open, and checks that all belong together.
    fn assemble(&self, state: &mut SetState, hints: &[PathBuf]) -> io::Result<Vec<Area>> {
        let mut areas = vec![self.named_area(0, &self.first)?];
        let Some(label) = areas[0].label.clone() else { return Ok(areas) };
        if label.index != 0 {
            let first = &label.volumes[0].path;
            return Err(refusal(format!(
                "this file is volume {} of the library {first:?}; open that instead",
                label.index
            )));
        }
        let search =
            Search { first: &*self.first, label: &label, hints, read_area: &|volume| self.read_area(volume) };
        let mut volumes = self.layout.load().volumes.clone();
        volumes.truncate(label.volumes.len());
        for index in 1..label.volumes.len() {
            if index == volumes.len() {
                volumes.push(Arc::new(search.find(index)?));
            }
            areas.push(self.named_area(index, &volumes[index])?);
        }
        let stamps: Vec<_> = areas.iter().map(|area| area.stamp).collect();
        let first_again = if volumes.len() > 1 { self.named_area(0, &self.first)?.stamp } else { stamps[0] };
        let paths: Vec<_> = volumes.iter().map(|volume| volume.path()).collect();
        state.stamp = check_stamps(&paths, &stamps, first_again)?;
        self.layout.store(Arc::new(Layout::labelled(volumes, label)));
        Ok(areas)
    }

    /// Adopts a label that a writer has changed since this handle last looked, and says if it did.
    pub(super) fn follow_label(&self) -> io::Result<bool> {
        if self.writing.load(Acquire) {
            return Ok(false);
        }
        let sequence = || self.layout.load().label.as_ref().map(|label| label.sequence);
        let known = sequence();
        let mut block = [0; BLOCK_BYTES];
        match self.read_volume(&self.first, LABEL_STARTS[0], &mut block) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
            outcome => outcome?,
        }
        if Label::peek_sequence(&block) != known {
            self.reload(&[])?;
        }
        Ok(sequence() != known)
    }

    /// Comes before every change. The first time, it mends what a crash or a move left behind.
    #[inline]
    pub(super) fn begin_writing(&self) -> io::Result<()> {
        // The first volume refuses changes by itself once its locks are lost. The others have none to lose.
        if self.layout.load().volumes.len() > 1 {
            self.first.check_locks_held()?;
        }
        if self.writing.load(Acquire) { Ok(()) } else { self.take_over() }
    }

    #[cold]
    fn take_over(&self) -> io::Result<()> {
        if !self.first.is_writable() {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        let state = &mut *lock(&self.set);
        if self.writing.load(Acquire) || self.paused.load(Acquire) {
            return Ok(());
        }
        let areas = self.assemble(state, &[])?;
        let layout = self.layout.load_full();
        if let Some(label) = &layout.label {
            self.stamp_and_flush(&layout, state.stamp)?;
            let mut found = label.clone();
            found
                .volumes
                .iter_mut()
                .zip(&layout.volumes)
                .for_each(|(entry, volume)| entry.path = volume.real_path());
            let is_current = |area: &Area| {
                area.current == [true; 2]
                    && area.label.as_ref().is_some_and(|own| own.volumes == found.volumes)
            };
            if !areas.iter().all(is_current) {
                self.relabel(layout.volumes.clone(), found)?;
            }
            // Two steps make a backup from before this writer stale, even if it never flushes again.
            if layout.volumes.len() > 1 {
                (0..2).try_for_each(|_| self.advance(&layout, state))?;
            }
        }
        self.writing.store(true, Release);
        Ok(())
    }

    /// Writes a new label on every volume, one copy at a time, and then adopts it.
    pub(super) fn relabel(&self, volumes: Vec<Arc<V>>, mut label: Label) -> io::Result<()> {
        label.sequence += 1;
        let write = || {
            // The first volume's label is the one that counts, so it changes last.
            for (index, volume) in volumes.iter().enumerate().rev() {
                let bytes = label.encode(index)?;
                let only_first_is_good = self.named_area(index, volume)?.current == [true, false];
                for copy in if only_first_is_good { [1, 0] } else { [0, 1] } {
                    self.write_volume(volume, LABEL_STARTS[copy], &bytes)?;
                    self.flush_volumes(std::slice::from_ref(volume))?;
                }
            }
            Ok(())
        };
        // After a failure either label may be on the disk, so the next change must read it again.
        let outcome: io::Result<()> = write();
        outcome.inspect_err(|_| self.writing.store(false, Release))?;
        self.layout.store(Arc::new(Layout::labelled(volumes, label)));
        Ok(())
    }

    /// Flushes all that the library has written, on every volume.
    pub(super) fn flush_set(&self) -> io::Result<()> {
        if self.layout.load().volumes.len() == 1 {
            return self.flush_volumes(std::slice::from_ref(&self.first));
        }
        let state = &mut *lock(&self.set);
        let layout = self.layout.load_full();
        if !self.writing.load(Acquire) {
            return self.flush_volumes(&layout.volumes);
        }
        self.advance(&layout, state).inspect_err(|_| self.writing.store(false, Release))
    }

    fn advance(&self, layout: &Layout<V>, state: &mut SetState) -> io::Result<()> {
        state.stamp = state.stamp.next(u64::from_le_bytes(random_bytes()?));
        self.stamp_and_flush(layout, state.stamp)
    }

    fn stamp_and_flush(&self, layout: &Layout<V>, stamp: Stamp) -> io::Result<()> {
        if layout.label.is_some() && layout.volumes.len() > 1 {
            let bytes = stamp.encode();
            layout.volumes.iter().try_for_each(|volume| self.write_volume(volume, stamp.block(), &bytes))?;
        }
        self.flush_volumes(&layout.volumes)
    }

    pub(super) fn flush_volumes(&self, volumes: &[Arc<V>]) -> io::Result<()> {
        volumes.iter().for_each(|volume| volume.counters().flushes.add(1));
        if let Some((failed, error)) = self.waited(volumes.len() as u64, || V::flush_all(volumes)) {
            return Err(self.layout.load().name_in(&volumes[failed], error));
        }
        Ok(())
    }
}
