//! From a library's blocks to requests on its volumes.

use std::io;
use std::sync::Arc;

use super::volume::Volume;
use crate::queue::{Direction, Request, Route, Span};
use crate::volumes::geometry::Geometry;
use crate::volumes::label::Label;
use crate::{BLOCK_BYTES, Extent, REQUEST_BYTES_MAX, invalid_input, reworded};

/// Byte offsets must fit in an `i64`.
pub(crate) const BLOCKS_MAX: u64 = i64::MAX as u64 / BLOCK_BYTES as u64;

/// The volumes of a library, and where each block lies on them.
pub(crate) struct Layout<V> {
    pub volumes: Vec<Arc<V>>,
    pub geometry: Geometry,
    pub label: Option<Label>,
}

/// The blocks that a buffer covers.
pub(crate) fn extent_of(start: u64, size_bytes: usize) -> io::Result<Extent> {
    if !size_bytes.is_multiple_of(BLOCK_BYTES) {
        return Err(invalid_input(format!("a buffer of {size_bytes} bytes is not a whole number of blocks")));
    }
    check_extent(Extent { start, blocks: (size_bytes / BLOCK_BYTES) as u64 })
}

pub(crate) fn check_extent(extent: Extent) -> io::Result<Extent> {
    if extent.end() > BLOCKS_MAX {
        let message = format!("block {} is past the end of any file", extent.end() - 1);
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
    }
    Ok(extent)
}

impl<V: Volume> Layout<V> {
    pub fn has_direct(&self) -> bool {
        self.volumes.iter().any(|volume| volume.has_direct())
    }

    /// Says which volume an error came from, where there is more than one.
    pub fn name_in(&self, volume: &V, error: io::Error) -> io::Error {
        name_volume(self.volumes.len(), volume, error)
    }
}

pub(crate) fn name_volume(count: usize, volume: &impl Volume, error: io::Error) -> io::Error {
    if count == 1 {
        error
    } else {
        reworded(error.kind(), format!("volume {:?}: {error}", volume.path()), &error)
    }
}

impl<V> Layout<V> {
    /// Volumes that carry no labels: one file, or scratch files that nothing will open again.
    pub fn unlabelled(volumes: Vec<Arc<V>>) -> Self {
        Self { geometry: Geometry::striped(volumes.len()), volumes, label: None }
    }

    pub fn labelled(volumes: Vec<Arc<V>>, label: Label) -> Self {
        Self { geometry: label.geometry.clone(), volumes, label: Some(label) }
    }

    /// The volume that holds `block`, and the run there that continues from it.
    pub fn locate(&self, block: u64) -> (usize, Extent) {
        self.geometry.locate(block)
    }

    /// Cuts an extent at the edges of stripes and at the largest size of a request.
    pub fn runs(&self, mut extent: Extent) -> impl Iterator<Item = (usize, Extent)> {
        std::iter::from_fn(move || {
            (extent.blocks > 0).then(|| {
                let (volume, run) = self.locate(extent.start);
                let blocks = run.blocks.min(extent.blocks).min((REQUEST_BYTES_MAX / BLOCK_BYTES) as u64);
                extent = Extent { start: extent.start + blocks, blocks: extent.blocks - blocks };
                (volume, Extent { blocks, ..run })
            })
        })
    }

    /// One request for each run of a transfer.
    pub fn split(
        &self,
        start: u64,
        mut span: Span,
        direction: Direction,
        route: Route,
    ) -> impl Iterator<Item = Request> {
        self.runs(Extent { start, blocks: (span.len() / BLOCK_BYTES) as u64 }).map(move |(volume, run)| {
            let part = span.split_off_front(run.size_bytes());
            Request::new(volume, run.start * BLOCK_BYTES as u64, direction, route, part)
        })
    }

    /// Sorts transfers, and merges those that touch on a volume.
    pub fn plan(&self, mut transfers: Vec<(u64, Span)>, direction: Direction, route: Route) -> Vec<Request> {
        transfers.sort_unstable_by_key(|(block, _)| *block);
        let mut requests: Vec<Request> = Vec::with_capacity(transfers.len());
        let mut latest = vec![usize::MAX; self.volumes.len()];
        for part in transfers.into_iter().flat_map(|(block, span)| self.split(block, span, direction, route))
        {
            match requests.get_mut(latest[part.volume]) {
                Some(request)
                    if request.offset + request.len() as u64 == part.offset
                        && request.len() + part.len() <= REQUEST_BYTES_MAX =>
                {
                    request.extend(part.spans()[0]);
                }
                _ => {
                    latest[part.volume] = requests.len();
                    requests.push(part);
                }
            }
        }
        requests
    }
}
