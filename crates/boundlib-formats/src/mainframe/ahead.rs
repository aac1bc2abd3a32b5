//! Decodes on a thread of its own, so that the caller stores one batch while the next is being made.

use std::sync::mpsc::sync_channel;
use std::{io, iter, thread};

use arrow_array::RecordBatch;

use crate::{Error, Result};

const BATCHES_AHEAD: usize = 4;

/// The batches that `next` gives, up to its first `None` or error. The thread ends once they are dropped.
pub(super) fn batches(
    mut next: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
    let (sender, receiver) = sync_channel(BATCHES_AHEAD);
    let decode = move || {
        let mut goes_on = true;
        while goes_on {
            let batch = next();
            goes_on = matches!(batch, Ok(Some(_))) & sender.send(batch).is_ok();
        }
    };
    let thread = thread::Builder::new().name("boundlib-records".into());
    thread.spawn(decode).map_err(|error| Error::io("starting a thread", error))?;
    // The end is a message too, so that a thread which dies cannot pass for the end of the file.
    let died = |_| Err(Error::io("decoding", io::Error::other("its thread stopped")));
    Ok(iter::from_fn(move || receiver.recv().unwrap_or_else(died).transpose()))
}
