//! The bytes of a file to import: unpacked, counted, and readable more than once.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::format::Packing;
use crate::limits::PieceLimit;
use crate::spool::in_temporary_file;
use crate::{Error, Report, Result};

#[derive(Clone)]
pub(crate) struct Input {
    file: Arc<File>,
    size_bytes: u64,
    packing: Option<Packing>,
    /// Where readers leave their notes. Progress is counted by the readers that this input hands out.
    pub(crate) report: Report,
}

impl Input {
    /// Opens a file, or standard input for `-`. A pipe is first copied to a temporary file, since a reader
    /// may need to seek or to start again.
    pub(crate) fn open(path: &Path, report: Report) -> Result<Self> {
        let file = if path == Path::new("-") {
            spool(io::stdin().lock(), &report)?
        } else {
            let file = File::open(path)?;
            match file.metadata()? {
                metadata if metadata.is_dir() => {
                    return Err(Error::Invalid("this is a directory. Name the files in it.".into()));
                }
                // Files of /proc and its like claim to be empty.
                metadata if metadata.is_file() && metadata.len() > 0 => file,
                _ => spool(file, &report)?,
            }
        };
        let mut head = [0; 4];
        let length = file.read_at(&mut head, 0)?;
        let size_bytes = file.metadata()?.len();

        report.start(size_bytes);
        Ok(Self {
            file: Arc::new(file),
            size_bytes,
            packing: Packing::from_signature(&head[..length])
                .or(Packing::of_dsjc(path).filter(|_| head[0] != b'{')),
            report,
        })
    }

    /// The unpacked bytes from the start, unbuffered. Progress starts again.
    pub(crate) fn stream(&self) -> io::Result<Box<dyn Read + Send>> {
        let file = self.cursor(Arc::clone(&self.file), self.size_bytes);
        Ok(match self.packing {
            None => Box::new(file),
            Some(Packing::Gzip) => {
                Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(1 << 16, file)))
            }
            Some(Packing::Zlib) => Box::new(flate2::read::ZlibDecoder::new(file)),
            Some(Packing::Zstd) => Box::new(zstd::Decoder::new(file)?),
        })
    }

    /// The unpacked bytes with random access, unbuffered. A packed file is unpacked to a temporary one.
    pub(crate) fn seekable(&self) -> Result<InputFile> {
        if self.packing.is_none() {
            return Ok(self.cursor(Arc::clone(&self.file), self.size_bytes));
        }
        let file = spool(self.stream()?, &self.report)?;
        let size_bytes = file.metadata()?.len();
        Ok(self.cursor(Arc::new(file), size_bytes))
    }

    pub(crate) fn piece_limit(&self) -> PieceLimit {
        PieceLimit::for_file_of(self.size_bytes)
    }

    /// The first `length` unpacked bytes, or all of them if there are fewer.
    pub(crate) fn head(&self, length: usize) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.stream()?.take(length as u64).read_to_end(&mut head)?;
        Ok(head)
    }

    fn cursor(&self, file: Arc<File>, size_bytes: u64) -> InputFile {
        self.report.start(size_bytes);
        InputFile { file, size_bytes, position: 0, report: self.report.clone() }
    }
}

fn spool(mut from: impl Read, report: &Report) -> Result<File> {
    let mut file = tempfile::tempfile().map_err(in_temporary_file)?;
    let mut block = vec![0; 1 << 16];
    loop {
        let length = match from.read(&mut block) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => None,
            read => Some(read?),
        };
        report.check()?;
        match length {
            Some(0) => return Ok(file),
            length => file.write_all(&block[..length.unwrap_or(0)]).map_err(in_temporary_file)?,
        }
    }
}

/// A position in an input. Clones move independently, and every read counts as progress.
#[derive(Clone)]
pub(crate) struct InputFile {
    file: Arc<File>,
    size_bytes: u64,
    position: u64,
    report: Report,
}

impl InputFile {
    pub(crate) fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// The file itself, for another process to read.
    pub(crate) fn into_file(self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// The next `length` bytes. A length that the file only claims fails before anything is allocated.
    pub(crate) fn read_vec(&mut self, length: u64) -> io::Result<Vec<u8>> {
        if length > self.size_bytes.saturating_sub(self.position) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; length as usize];
        self.read_exact(&mut bytes).map(|()| bytes)
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.position)?;
        self.position += length as u64;
        self.report.advance(length as u64);
        self.report.check().map(|()| length)
    }
}

impl Seek for InputFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size_bytes().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position =
            position.filter(|&position| position <= i64::MAX as u64).ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.position)
    }
}
