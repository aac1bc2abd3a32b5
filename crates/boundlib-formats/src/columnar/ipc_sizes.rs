//! The sizes that an Arrow file claims, checked before Arrow's reader allocates them.

use std::io::{self, Read, Seek, SeekFrom};

use arrow_ipc::{Message, root_as_footer, root_as_message};

use crate::input::InputFile;
use crate::limits::PieceLimit;
use crate::{Error, Result};

/// Since release 0.15, this comes before a message's length.
const CONTINUATION: [u8; 4] = [0xff; 4];
/// The footer's length, and the signature again.
const FILE_END_BYTES: u64 = 4 + 6;
/// What a row is taken to cost in a column that needs no bytes for it, as nulls and runs do not.
const ROW_BYTES: u64 = 8;

/// The header of the message at the file's position, or `None` at the end of the stream.
pub(super) fn read_header(file: &mut InputFile) -> Result<Option<Vec<u8>>> {
    if file.stream_position()? == file.size_bytes() {
        return Ok(None);
    }
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    if length == CONTINUATION {
        file.read_exact(&mut length)?;
    }
    match u32::from_le_bytes(length) {
        0 => Ok(None),
        length => Ok(Some(file.read_vec(length.into())?)),
    }
}

pub(super) fn check_stream(mut file: InputFile, limit: PieceLimit) -> Result<()> {
    while let Some(end) = check_message(&mut file, limit)? {
        file.seek(SeekFrom::Start(end))?;
    }
    Ok(())
}

/// Follows the footer, as the reader of the file form does.
pub(super) fn check_file(mut file: InputFile, limit: PieceLimit) -> Result<()> {
    let mut length = [0; 4];
    file.seek(SeekFrom::End(-(FILE_END_BYTES as i64)))?;
    file.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length);
    file.seek(SeekFrom::End(-(FILE_END_BYTES as i64) - i64::from(length)))?;
    let footer = file.read_vec(length.into())?;
    // Arrow's reader words what is wrong with a footer.
    let Ok(footer) = root_as_footer(&footer) else { return Ok(()) };
    for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
        file.seek(SeekFrom::Start(block.offset() as u64))?;
        let end = (block.offset() as u64)
            .saturating_add(block.metaDataLength() as u64)
            .saturating_add(block.bodyLength() as u64);
        if end > file.size_bytes() || check_message(&mut file, limit)? != Some(end) {
            return Err(Error::Malformed("its footer and its batches do not agree".into()));
        }
    }
    Ok(())
}

/// Returns where the message at the file's position ends, or `None` at the end of the stream.
fn check_message(file: &mut InputFile, limit: PieceLimit) -> Result<Option<u64>> {
    let Some(header) = read_header(file)? else { return Ok(None) };
    let message =
        root_as_message(&header).map_err(|_| Error::Malformed("a message has no valid header".into()))?;
    let body = file.stream_position()?;
    let end = body.saturating_add(message.bodyLength() as u64);
    if end > file.size_bytes() {
        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
    }
    limit.check("a batch", claimed_bytes(message, file, body)?)?;
    Ok(Some(end))
}

fn claimed_bytes(message: Message<'_>, file: &mut InputFile, body: u64) -> Result<u64> {
    let Some(batch) =
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data())
    else {
        return Ok(0);
    };
    let rows = batch
        .nodes()
        .into_iter()
        .flatten()
        .map(|node| node.length() as u64)
        .fold(batch.length() as u64, u64::max);
    let mut unpacked_bytes = 0u64;
    // A compressed buffer starts with its unpacked length, which is -1 if it was stored as it is.
    let mut length = [0; 8];
    for buffer in batch.compression().and(batch.buffers()).into_iter().flatten() {
        if buffer.length() >= length.len() as i64 {
            file.seek(SeekFrom::Start(body.saturating_add(buffer.offset() as u64)))?;
            file.read_exact(&mut length)?;
            unpacked_bytes = unpacked_bytes.saturating_add(i64::from_le_bytes(length).max(0) as u64);
        }
    }
    Ok(unpacked_bytes.max(rows.saturating_mul(ROW_BYTES)))
}
