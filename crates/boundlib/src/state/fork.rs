//! Taking up an earlier snapshot again: in a forked child, or from a token.

use std::sync::Arc;

use super::State;
use crate::error::{Error, Result};
use crate::store::Pager;
use crate::store::locks::Pin;
use crate::store::root::{Root, Roots};

pub(crate) fn expired(pager: &Pager) -> Error {
    Error::SnapshotExpired(format!(
        "{}: the snapshot that this came from is gone, and its space has been reused. Keep the sender's handle \
         open, for reading, while workers start; or open the library again.",
        pager.name()
    ))
}

/// Pins a checkpoint that need not be the newest.
pub(crate) fn pin_again(pager: &Pager, root: &Root) -> Result<Pin> {
    let pin = Pin::take(pager, root.commit)?;
    let newest = Roots::read(pager)?.newest;
    let is_ancestor =
        root.commit < newest.commit || (root.commit, root.writer_id) == (newest.commit, newest.writer_id);
    pin.filter(|_| {
        root.library_id == newest.library_id && is_ancestor && newest.readable.includes(root.commit)
    })
    .ok_or_else(|| expired(pager))
}

/// A forked child's own device and pool.
pub(crate) fn reopen(state: &State) -> Result<Arc<Pager>> {
    let name = state.pager.name();
    let device = state
        .pager
        .device()
        .reopen()
        .map_err(|source| Error::io(format!("{name}: can't open it after a fork"), source))?;
    Ok(Pager::new(device, name, state.pager.capacity_bytes()))
}

/// The same state on a device, pool and pin of its own, as a forked child needs.
pub(crate) fn inherit(state: &State) -> Result<State> {
    let pager = reopen(state)?;
    let pin = state
        .origin
        .policy
        .is_recorded()
        .then(|| pin_again(&pager, &state.root).map(Arc::new))
        .transpose()?;
    Ok(State { pager, pin, ..state.clone() })
}
