//! A file as Parquet's reader sees it. The reader allocates whatever a page's header claims, so each header is
//! checked on its way there, and then its page against the header's checksum.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::input::InputFile;
use crate::limits::PieceLimit;
use crate::{Error, Result};

/// Enough for the sizes at the start of a page's header. What is read ahead counts as progress.
const HEADER_BYTES: usize = 256;
/// What a value costs once it is decoded, with its levels.
pub(super) const VALUE_BYTES: u64 = 8;

#[derive(Clone)]
pub(super) struct Pages {
    file: InputFile,
    pub(super) limit: PieceLimit,
    /// By its start, each column chunk's end and whether it holds lists.
    chunks: Arc<BTreeMap<u64, (u64, bool)>>,
    /// By its header's start, the packed size and the checksum of each page that is about to be read.
    checksums: Arc<Mutex<BTreeMap<u64, (u64, u32)>>>,
    /// The reader turns errors into text, which would lose their kind.
    refusal: Arc<Mutex<Option<Error>>>,
}

impl Pages {
    pub(super) fn new(file: InputFile, limit: PieceLimit) -> Self {
        Self { file, limit, chunks: Arc::default(), checksums: Arc::default(), refusal: Arc::default() }
    }

    pub(super) fn laid_out_as(self, metadata: &ParquetMetaData) -> Self {
        let chunks = metadata.row_groups().iter().flat_map(|group| group.columns()).map(|chunk| {
            let (start, length) = chunk.byte_range();
            (start, (start.saturating_add(length), chunk.column_descr().max_rep_level() > 0))
        });
        Self { chunks: Arc::new(chunks.collect()), ..self }
    }

    /// The error to give the reader in place of `refusal`.
    pub(super) fn refuse(&self, refusal: Error) -> ParquetError {
        *self.refusal.lock().unwrap_or_else(PoisonError::into_inner) = Some(refusal);
        ParquetError::General("a page was refused".into())
    }

    /// `result`, unless a page was refused, which then explains it.
    pub(super) fn unless_refused<T>(&self, result: Result<T>) -> Result<T> {
        self.refusal.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(result, Err)
    }

    fn matches_checksum(&self, start: u64, page: &[u8]) -> bool {
        let mut checksums = self.checksums.lock().unwrap_or_else(PoisonError::into_inner);
        let header = checksums
            .range(..start)
            .next_back()
            .filter(|(_, (size, _))| *size == page.len() as u64)
            .map(|(&header, _)| header);
        let Some((_, checksum)) = header.and_then(|header| checksums.remove(&header)) else { return true };
        drop(checksums);
        let mut crc = flate2::Crc::new();
        crc.update(page);
        crc.sum() == checksum
    }

    fn check_header(&self, start: u64, header: &[u8]) -> Result<()> {
        let Some((_, &(_, has_lists))) =
            self.chunks.range(..=start).next_back().filter(|(_, (end, _))| start < *end)
        else {
            return Ok(());
        };
        let claims =
            Claims::read(header).ok_or_else(|| Error::Malformed("a page has no valid header".into()))?;
        if let Some(checksum) = claims.checksum {
            self.checksums
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(start, (claims.packed_bytes, checksum));
        }
        // Other pages are decoded a batch at a time. A dictionary is decoded whole, and so is one row's list.
        let values = if claims.is_dictionary || has_lists { claims.values } else { 0 };
        self.limit.check("a page", claims.unpacked_bytes.max(values.saturating_mul(VALUE_BYTES)))
    }
}

/// What a page's header says of its size.
struct Claims {
    is_dictionary: bool,
    unpacked_bytes: u64,
    packed_bytes: u64,
    checksum: Option<u32>,
    values: u64,
}

impl Claims {
    /// In Thrift's compact form, the header starts with its type, its two sizes and perhaps a checksum, each a
    /// 32-bit field. Then comes a structure whose first field is the number of values.
    fn read(mut header: &[u8]) -> Option<Self> {
        const NEXT_FIELD_OF_32_BITS: u8 = 0x15;
        const DICTIONARY_PAGE: u64 = 2;
        let field = |header: &mut &[u8]| {
            let rest = header.strip_prefix(&[NEXT_FIELD_OF_32_BITS])?;
            let (digits, rest) = rest.split_at(1 + rest.iter().take(5).position(|byte| byte & 0x80 == 0)?);
            *header = rest;
            // The lowest bit is the sign. Parquet's reader refuses a negative size.
            let folded = digits.iter().rev().fold(0u32, |value, byte| value << 7 | u32::from(byte & 0x7f));
            Some(u64::from((folded >> 1) ^ (folded & 1).wrapping_neg()))
        };
        let (kind, unpacked_bytes, packed_bytes) =
            (field(&mut header)?, field(&mut header)?, field(&mut header)?);
        let checksum = field(&mut header).map(|checksum| checksum as u32);
        let values = field(&mut header.get(1..)?).unwrap_or(0);
        Some(Self { is_dictionary: kind == DICTIONARY_PAGE, unpacked_bytes, packed_bytes, checksum, values })
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.file.size_bytes()
    }
}

impl ChunkReader for Pages {
    type T = BufReader<InputFile>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let mut file = self.file.clone();
        file.seek(SeekFrom::Start(start))?;
        let mut reader = BufReader::with_capacity(HEADER_BYTES, file);
        self.check_header(start, reader.fill_buf()?).map_err(|why| self.refuse(why))?;
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut file = self.file.clone();
        file.seek(SeekFrom::Start(start))?;
        let bytes = file.read_vec(length as u64)?;
        if !self.matches_checksum(start, &bytes) {
            return Err(ParquetError::General(format!("the page at byte {start} fails its checksum")));
        }
        Ok(bytes.into())
    }
}
