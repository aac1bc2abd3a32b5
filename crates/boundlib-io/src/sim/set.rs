//! Simulated disks as the volumes of one library.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::SimDisk;
use super::volume::SimVolume;
use crate::disk::Disk;
use crate::{Device, IoOptions, VolumeOptions, lock};

/// Simulated disks that have paths, so that labels can name them. Clones are the same set.
#[derive(Clone, Default)]
pub struct SimVolumes {
    pub(super) disks: Arc<Mutex<BTreeMap<PathBuf, SimDisk>>>,
}

impl SimVolumes {
    /// `count` striped volumes that hold nothing. `max_bytes` is as in `VolumeOptions`.
    pub fn striped(count: usize, max_bytes: &[u64]) -> io::Result<Self> {
        let set = Self::default();
        lock(&set.disks).insert(Self::path(0), SimDisk::new());
        let paths = (1..count).map(Self::path).collect();
        let options = VolumeOptions { paths, max_bytes: max_bytes.to_vec(), ..VolumeOptions::default() };
        let disk = Disk::new(set.open(&Self::path(0), true)?, &IoOptions::default());
        disk.form_set(&options)?;
        disk.publish_set(|| Ok(()))?;
        Ok(set)
    }

    /// The path of a volume, to give to `Device::add_volume`.
    pub fn path(index: usize) -> PathBuf {
        format!("/simulated/{index:02}").into()
    }

    pub(super) fn open(&self, path: &Path, writable: bool) -> io::Result<SimVolume> {
        let disk = lock(&self.disks).get(path).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(SimVolume::new(&disk, self, path.into(), writable))
    }

    /// The volumes, in the order of their paths.
    pub fn disks(&self) -> Vec<SimDisk> {
        lock(&self.disks).values().cloned().collect()
    }

    /// Opens the set by its first volume, writable, as another process would.
    pub fn handle(&self, options: &IoOptions) -> io::Result<Arc<dyn Device>> {
        options.check()?;
        Ok(Arc::new(Disk::open(self.open(&Self::path(0), true)?, options, &VolumeOptions::default())?))
    }

    /// A new set of whatever `replace` makes of each volume, given its position.
    pub fn map(&self, mut replace: impl FnMut(usize, &SimDisk) -> SimDisk) -> Self {
        let disks = lock(&self.disks).clone().into_iter().enumerate();
        let disks = disks.map(|(index, (path, disk))| (path, replace(index, &disk))).collect();
        Self { disks: Arc::new(Mutex::new(disks)) }
    }

    /// A new set as a power cut might leave this one: each volume loses different writes.
    pub fn crash(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        self.map(
            |_, disk| if random.u8(..5) == 0 { disk.crash_losing_all() } else { disk.crash(random.u64(..)) },
        )
    }
}
