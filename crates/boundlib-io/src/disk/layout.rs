//! From a library's blocks to requests on its volumes.

use std::io;
use std::sync::Arc;

use crate::queue::{Direction, Request, Route, Span};
use crate::{BLOCK_BYTES, Extent, invalid_input};

/// Larger transfers are split, so that the device works on several parts at once.
pub(crate) const REQUEST_BYTES_MAX: usize = 1 << 20;
/// Byte offsets must fit in an `i64`.
pub(crate) const BLOCKS_MAX: u64 = i64::MAX as u64 / BLOCK_BYTES as u64;

/// The volumes of a library, and where each block lies on them.
pub(crate) struct Layout<V> {
    pub volumes: Vec<Arc<V>>,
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

impl<V> Layout<V> {
    /// The volume that holds `block`, and the run there that continues from it.
    pub fn locate(&self, block: u64) -> (usize, Extent) {
        (0, Extent { start: block, blocks: BLOCKS_MAX })
    }

    /// Cuts a transfer at the edges of stripes and at the largest size of a request.
    pub fn split(
        &self,
        mut block: u64,
        mut span: Span,
        direction: Direction,
        route: Route,
    ) -> impl Iterator<Item = Request> {
        std::iter::from_fn(move || {
            (span.len() > 0).then(|| {
                let (volume, run) = self.locate(block);
                let part = span.split_off_front(run.size_bytes().min(REQUEST_BYTES_MAX));
                block += (part.len() / BLOCK_BYTES) as u64;
                Request::new(volume, run.start * BLOCK_BYTES as u64, direction, route, part)
            })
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
