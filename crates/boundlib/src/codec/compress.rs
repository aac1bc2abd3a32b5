//! Compressed pages: a plain page's streams, each encoded to suit it, then packed by LZ4 or Zstandard.
//!
//! The result describes itself, so it decompresses to the plain page without the schema.

use std::cell::RefCell;

use boundlib_io::BLOCK_BYTES;
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective::{ZSTD_e_end, ZSTD_e_flush};
use zstd::zstd_safe::{CCtx, CParameter, DCtx, InBuffer, OutBuffer, ResetDirective};

use super::streams::{self, Streams};
use super::view::malformed;
use super::{PageSchema, PageView};
use crate::error::{Error, Result};
use crate::options::Compression;

use crate::wire::{Put, Reader};

const LZ4: u8 = 1;
const ZSTD: u8 = 2;
const ZSTD_LEVEL: i32 = 3;

/// A stream gets a Zstandard block, and so a Huffman table, of its own once it is this long.
const ZSTD_BLOCK_BYTES_MIN: usize = 400;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// The most that the encoded streams of a page may take.
fn encoded_bytes_max(plain_bytes: usize) -> usize {
    2 * plain_bytes + 4096
}

/// The compressed page, unless that would take as many blocks as the plain one.
pub(crate) fn compress(
    compression: Compression,
    page_schema: &PageSchema,
    page: &[u8],
    rows: u64,
) -> Result<Option<Vec<u8>>> {
    if !compression.is_whole_page() || page.len() <= BLOCK_BYTES {
        return Ok(None);
    }
    let streams = streams::encode(page_schema, page, &PageView::new(page_schema, page, rows)?)?;
    let mut out = vec![if compression == Compression::Lz4 { LZ4 } else { ZSTD }];
    out.put_varint(streams.bytes.len() as u64);
    match compression {
        Compression::Lz4 => out.extend_from_slice(&lz4_flex::block::compress(&streams.bytes)),
        _ => COMPRESSOR.with_borrow_mut(|context| zstd_compress(context, &streams, &mut out)).map_err(
            |code| Error::Invalid(format!("Zstandard failed: {}", zstd::zstd_safe::get_error_name(code))),
        )?,
    }
    let is_worthwhile = out.len().div_ceil(BLOCK_BYTES) < page.len().div_ceil(BLOCK_BYTES);
    Ok((is_worthwhile && streams.bytes.len() <= encoded_bytes_max(page.len())).then_some(out))
}

fn zstd_compress(context: &mut CCtx, streams: &Streams, out: &mut Vec<u8>) -> Result<(), usize> {
    let bytes = &streams.bytes;
    context.reset(ResetDirective::SessionOnly)?;
    context.set_parameter(CParameter::CompressionLevel(ZSTD_LEVEL))?;
    context.set_pledged_src_size(Some(bytes.len() as u64))?;
    let mut start = 0;
    for &end in streams.breaks.iter().filter(|&&end| end < bytes.len()).chain([&bytes.len()]) {
        let is_last = end == bytes.len();
        if end - start < ZSTD_BLOCK_BYTES_MIN && !is_last {
            continue;
        }
        let mut input = InBuffer::around(&bytes[start..end]);
        loop {
            out.reserve(zstd::zstd_safe::compress_bound(end - start).min(1 << 20) + 64);
            let position = out.len();
            let mut output = OutBuffer::around_pos(out, position);
            if context.compress_stream2(
                &mut output,
                &mut input,
                if is_last { ZSTD_e_end } else { ZSTD_e_flush },
            )? == 0
            {
                break;
            }
        }
        start = end;
    }
    Ok(())
}

/// An empty vector with this capacity, or an error where a page claims more than the machine has.
pub(super) fn reserved(size_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let refused = |_| Error::out_of_memory(size_bytes, std::io::ErrorKind::OutOfMemory.into());
    bytes.try_reserve_exact(size_bytes).map_err(refused)?;
    Ok(bytes)
}

pub(crate) fn decompress(stored: &[u8], plain_bytes: usize) -> Result<Vec<u8>> {
    let mut reader = Reader::new(stored, "a page");
    let codec = reader.u8()?;
    let encoded_bytes = reader.at_most(encoded_bytes_max(plain_bytes) as u64)? as usize;
    // Neither codec can shrink data further than this, which bounds what a false length can claim.
    reader.require(encoded_bytes / if codec == LZ4 { 256 } else { 1 << 16 } <= stored.len())?;
    let mut encoded = reserved(encoded_bytes)?;
    let size_bytes = match codec {
        LZ4 => {
            encoded.resize(encoded_bytes, 0);
            lz4_flex::block::decompress_into(reader.rest(), &mut encoded).ok()
        }
        ZSTD => DECOMPRESSOR.with_borrow_mut(|context| context.decompress(&mut encoded, reader.rest()).ok()),
        _ => None,
    };
    if size_bytes != Some(encoded_bytes) {
        return Err(malformed());
    }
    streams::decode(&encoded, plain_bytes)
}
