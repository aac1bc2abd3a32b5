//! Changes of size, and new volumes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Disk;
use super::layout::{BLOCKS_MAX, Layout};
use super::set::random_bytes;
use super::volume::Volume;
use crate::volumes::geometry::Geometry;
use crate::volumes::label::{Entry, LABEL_STARTS, Label, Stamp};
use crate::volumes::{cap_blocks, check_count};
use crate::{BLOCK_BYTES, RESERVED_BLOCKS, VolumeInfo, VolumeOptions, invalid_input, lock, reworded};

fn is_full(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT | libc::EFBIG))
}

/// The error's own kind is dropped, since a caller would take it to speak of the first volume.
fn unmade(path: &Path, error: &io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::AlreadyExists => {
            invalid_input(format!("volume {path:?} already exists; remove it, or use another path"))
        }
        _ => reworded(io::ErrorKind::Other, format!("volume {path:?} cannot be made: {error}"), error),
    }
}

impl<V: Volume> Layout<V> {
    pub(super) fn sizes(&self) -> io::Result<Vec<u64>> {
        self.volumes
            .iter()
            .map(|volume| volume.size_blocks().map_err(|error| self.name_in(volume, error)))
            .collect()
    }

    pub(super) fn cap_blocks(&self, index: usize) -> Option<u64> {
        self.label.as_ref()?.volumes[index].cap_blocks
    }

    pub(super) fn describe(&self) -> io::Result<Vec<VolumeInfo>> {
        let sizes = self.sizes()?;
        let growing: Vec<_> = self.geometry.volumes_at(self.geometry.library_blocks(&sizes)).collect();
        let describe = |(index, volume): (usize, &Arc<V>)| VolumeInfo {
            index,
            path: volume.path().display().to_string(),
            size_bytes: sizes[index] * BLOCK_BYTES as u64,
            max_bytes: self.cap_blocks(index).map(|blocks| blocks.saturating_mul(BLOCK_BYTES as u64)),
            growing: growing.contains(&index),
        };
        Ok(self.volumes.iter().enumerate().map(describe).collect())
    }

    /// Names the volumes that can't grow, and why.
    fn full(&self, refusals: &[(usize, io::Error)]) -> io::Error {
        let reasons = self.volumes.iter().enumerate().filter_map(|(index, volume)| {
            let path = volume.path();
            match refusals.iter().find(|(refused, _)| *refused == index) {
                Some((_, error)) => Some(format!("{path:?}: {error}")),
                None => Some(format!(
                    "{path:?} is capped at {} bytes",
                    self.cap_blocks(index)?.saturating_mul(BLOCK_BYTES as u64)
                )),
            }
        });
        let reasons = reasons.collect::<Vec<_>>().join("; ");
        let message =
            format!("no volume has room ({reasons}); free some space, or add one with `boundlib add-volume`");
        let capped = io::Error::from_raw_os_error(libc::ENOSPC);
        reworded(io::ErrorKind::StorageFull, message, refusals.first().map_or(&capped, |(_, error)| error))
    }
}

impl<V: Volume> Disk<V> {
    /// Resizes every volume, or returns the one that could not be.
    fn fit(&self, layout: &Layout<V>, geometry: &Geometry, blocks: u64) -> Result<(), (usize, io::Error)> {
        self.waited(layout.volumes.len() as u64, || {
            let resize = |(index, volume): (usize, &Arc<V>)| {
                volume.resize(geometry.volume_blocks(index, blocks)).map_err(|error| (index, error))
            };
            layout.volumes.iter().enumerate().try_for_each(resize)
        })
    }

    pub(super) fn resize_set(&self, blocks: u64) -> io::Result<()> {
        if blocks > BLOCKS_MAX {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        let _state = lock(&self.set);
        let layout = self.layout.load_full();
        let named = |(index, error): (usize, io::Error)| layout.name_in(&layout.volumes[index], error);
        let Some(label) = &layout.label else {
            return self.fit(&layout, &layout.geometry, blocks).map_err(named);
        };
        let blocks = blocks.max(label.allocated_blocks).max(RESERVED_BLOCKS);
        let old = layout.geometry.library_blocks(&layout.sizes()?);
        if blocks <= old {
            return self.fit(&layout, &layout.geometry, blocks).map_err(named);
        }

        let mut limits: Vec<_> =
            label.volumes.iter().map(|entry| entry.cap_blocks.unwrap_or(BLOCKS_MAX)).collect();
        let mut refusals = Vec::new();
        loop {
            let geometry =
                layout.geometry.grown(old, blocks, &limits).ok_or_else(|| layout.full(&refusals))?;
            let Err((index, error)) = self.fit(&layout, &geometry, blocks) else {
                if geometry == layout.geometry {
                    return Ok(());
                }
                return self.relabel(layout.volumes.clone(), Label { geometry, ..label.clone() });
            };
            self.fit(&layout, &layout.geometry, old).map_err(named)?;
            if !is_full(&error) || refusals.iter().any(|(refused, _)| *refused == index) {
                return Err(named((index, error)));
            }
            limits[index] = layout.geometry.volume_blocks(index, old);
            refusals.push((index, error));
        }
    }

    /// The label that the library has, or its first.
    fn label_or_new(&self) -> io::Result<Label> {
        match self.layout.load().label.clone() {
            Some(label) => Ok(label),
            None => Ok(Label {
                library_id: random_bytes()?,
                sequence: 0,
                index: 0,
                allocated_blocks: 0,
                geometry: Geometry::striped(1),
                volumes: vec![Entry { path: self.first.real_path(), cap_blocks: None }],
            }),
        }
    }

    /// Adds an entry for a new volume at `path`, or in it if it is a directory.
    fn enter(&self, label: &mut Label, path: &Path, cap_blocks: Option<u64>) -> io::Result<()> {
        check_count(label.volumes.len() + 1)?;
        let mut path: PathBuf = V::resolve(path);
        if V::is_directory(&path) {
            let mut name = label.volumes[0].path.file_name().unwrap_or_default().to_owned();
            name.push(format!(".{}", label.volumes.len()));
            path.push(name);
        }
        if label.volumes.iter().any(|entry| entry.path == path) {
            return Err(invalid_input(format!(
                "{path:?} is already a volume of this library; give each its own path"
            )));
        }
        label.volumes.push(Entry { path, cap_blocks });
        label.check_paths()
    }

    /// The library's volumes, and nameless new ones for the rest that `label` lists.
    fn with_new_volumes(&self, label: &Label, stamp: Stamp) -> io::Result<Vec<Arc<V>>> {
        let mut volumes = self.layout.load().volumes.clone();
        for (index, entry) in label.volumes.iter().enumerate().skip(volumes.len()) {
            let make = || {
                let volume = self.first.create_other(&entry.path)?;
                volume.resize(RESERVED_BLOCKS)?;
                self.write_volume(&volume, LABEL_STARTS[0], &label.encode(index)?)?;
                self.write_volume(&volume, stamp.block(), &stamp.encode())?;
                volume.flush().map(|()| Arc::new(volume))
            };
            volumes.push(make().map_err(|error| unmade(&entry.path, &error))?);
        }
        Ok(volumes)
    }

    /// Turns an empty file into the first volume of a new, striped set.
    pub fn form_set(&self, options: &VolumeOptions) -> io::Result<()> {
        if options.paths.is_empty() && options.max_bytes.is_empty() && options.allocate_bytes == 0 {
            return Ok(());
        }
        let caps = options.caps()?;
        let mut label = self.label_or_new()?;
        label.volumes[0].cap_blocks = caps[0];
        options
            .paths
            .iter()
            .zip(&caps[1..])
            .try_for_each(|(path, cap)| self.enter(&mut label, path, *cap))?;
        label.geometry = Geometry::striped(caps.len());
        label.allocated_blocks = options.allocate_bytes.div_ceil(BLOCK_BYTES as u64).min(BLOCKS_MAX);
        self.first.resize(RESERVED_BLOCKS)?;
        self.relabel(self.with_new_volumes(&label, Stamp::default())?, label)?;
        self.begin_writing()?;
        self.resize_set(RESERVED_BLOCKS)
    }

    /// Names the volumes of a new set, the first last. If one can't be named, none is left.
    pub fn publish_set(&self, name_first: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let others = &self.layout.load_full().volumes[1..];
        let mut named = 0;
        let outcome = others.iter().try_for_each(|volume| {
            volume.publish().map(|()| named += 1).map_err(|error| unmade(volume.path(), &error))
        });
        outcome
            .and_then(|()| name_first())
            .inspect_err(|_| others[..named].iter().for_each(|volume| volume.remove()))
    }

    pub(super) fn add_spare(&self, path: &Path, max_bytes: Option<u64>) -> io::Result<()> {
        let state = lock(&self.set);
        if self.first.size_blocks()? < RESERVED_BLOCKS {
            return Err(invalid_input("a volume can be added only to a library"));
        }
        let mut label = self.label_or_new()?;
        self.enter(&mut label, path, max_bytes.map(cap_blocks).transpose()?)?;
        let volumes = self.with_new_volumes(&label, state.stamp)?;
        let spare = &volumes[volumes.len() - 1];
        spare.publish().map_err(|error| unmade(spare.path(), &error))?;
        self.relabel(volumes, label)
    }
}
