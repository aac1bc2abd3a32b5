//! A file's bytes as UTF-8.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Arc, OnceLock};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::chunks::Chunk;
use crate::code_page::CodePage;
use crate::encoding::Charset;
use crate::input::Input;
use crate::{Error, Result};

/// The detector is shown this much of a file, in pieces that hold something beyond ASCII.
const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_PIECE_BYTES: u64 = 256;
const UTF8_CHARACTER_BYTES_MAX: u64 = 4;

type Bytes = Box<dyn Read + Send>;

#[derive(Clone)]
pub(super) struct Text {
    pub(super) input: Input,
    /// Unless a name or a byte-order mark gives it, this waits for the first byte beyond ASCII.
    encoding: Arc<OnceLock<Charset>>,
}

impl Text {
    pub(super) fn new(input: Input, encoding: Option<&str>) -> Result<Self> {
        let head = input.head(4096)?;
        if head.starts_with(b"\xff\xfe\0\0") || head.starts_with(b"\0\0\xfe\xff") {
            return Err(Error::Unsupported("the text is UTF-32. Save it as UTF-8.".into()));
        }
        let given = encoding.map(Charset::named).transpose()?;
        let known =
            Encoding::for_bom(&head).map(|(marked, _)| Charset::Web(marked)).or(given).or(match head[..] {
                // UTF-16 with no mark, which the detector does not look for.
                [1..=0xff, 0, 1..=0xff, 0, ..] => Some(Charset::Web(UTF_16LE)),
                [0, 1..=0xff, 0, 1..=0xff, ..] => Some(Charset::Web(UTF_16BE)),
                _ => None,
            });
        if known.is_none() {
            refuse_binary(&head)?;
        }
        Ok(Self { input, encoding: Arc::new(known.map(OnceLock::from).unwrap_or_default()) })
    }

    /// The text from its start, without a byte-order mark. UTF-8 passes unchecked: see [`Self::check`].
    pub(super) fn open(&self) -> Result<Bytes> {
        let bytes = self.input.stream()?;
        Ok(match self.encoding.get() {
            Some(&encoding) => decoding(bytes, encoding)?,
            None => Box::new(AsciiSoFar { text: Some(self.clone()), bytes }),
        })
    }

    /// Refuses a chunk that did not decode cleanly.
    pub(super) fn check(&self, chunk: &Chunk) -> Result<()> {
        let encoding = self.encoding.get().copied().unwrap_or(Charset::UTF_8);
        let fault = match encoding {
            _ if chunk.text.is_ascii() => None,
            encoding if encoding == Charset::UTF_8 => {
                std::str::from_utf8(&chunk.text).err().map(|e| e.valid_up_to())
            }
            // UTF-16 can hold U+FFFD itself. From the others it only comes of bytes that mean nothing.
            encoding if encoding.is_utf16() => None,
            _ => memchr::memmem::find(&chunk.text, "\u{fffd}".as_bytes()),
        };
        fault.map_or(Ok(()), |offset| {
            Err(Error::Malformed(format!(
                "line {} is not {} text. Name the file's encoding with --encoding, such as windows-1252, \
                 windows-1251 or shift_jis.",
                chunk.line_at(offset),
                encoding.name()
            )))
        })
    }

    fn detect(&self) -> io::Result<&'static Encoding> {
        let (mut bytes, mut sample) = (BufReader::new(self.input.stream()?), Vec::new());
        while let start @ ..SAMPLE_BYTES = sample.len()
            && (&mut bytes).take(SAMPLE_PIECE_BYTES).read_to_end(&mut sample)? > 0
        {
            if sample[start..].is_ascii() {
                sample.truncate(start);
            }
        }
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&sample, false);
        let encoding = detector.guess(None, Utf8Detection::Deny);
        let name = encoding.name();
        self.input
            .report
            .note(format!("the file is not UTF-8 and was read as {name}; --encoding names another"));
        Ok(encoding)
    }
}

fn decoding(bytes: impl Read + Send + 'static, charset: Charset) -> io::Result<Bytes> {
    let encoding = match charset.decoder() {
        Ok(encoding) => encoding,
        Err(page) => {
            return Ok(Box::new(PageText { page, bytes: BufReader::new(bytes), text: VecDeque::new() }));
        }
    };
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding((encoding != UTF_8).then_some(encoding)).utf8_passthru(true).strip_bom(true);
    Ok(Box::new(builder.build_with_buffer(bytes, vec![0; 1 << 14])?))
}

struct PageText<R> {
    page: &'static CodePage,
    bytes: BufReader<R>,
    text: VecDeque<u8>,
}

impl<R: Read> Read for PageText<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.is_empty() {
            let bytes = self.bytes.fill_buf()?;
            // EBCDIC ends its lines with NEL.
            let (length, text) = (bytes.len(), self.page.decode(bytes).replace('\u{85}', "\n"));
            self.text = text.into_bytes().into();
            self.bytes.consume(length);
        }
        self.text.read(buffer)
    }
}

/// Passes ASCII through, which saves most files a pass of their own to find the encoding.
struct AsciiSoFar {
    /// `None` once `bytes` are being decoded.
    text: Option<Text>,
    bytes: Bytes,
}

impl Read for AsciiSoFar {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        let Some(text) = self.text.take_if(|_| !buffer[..length].is_ascii()) else { return Ok(length) };
        let mut ahead = buffer[..length].to_vec();
        (&mut self.bytes).take(UTF8_CHARACTER_BYTES_MAX).read_to_end(&mut ahead)?;
        // A file that starts as UTF-8 is held to that, so that one bad byte is an error and garbles nothing.
        let is_utf8 = Encoding::utf8_valid_up_to(&ahead) > Encoding::ascii_valid_up_to(&ahead);
        let encoding = if is_utf8 { UTF_8 } else { text.detect()? };
        let rest = io::Cursor::new(ahead).chain(std::mem::replace(&mut self.bytes, Box::new(io::empty())));
        self.bytes = decoding(rest, *text.encoding.get_or_init(|| Charset::Web(encoding)))?;
        self.bytes.read(buffer)
    }
}

fn refuse_binary(head: &[u8]) -> Result<()> {
    let controls = head.iter().filter(|byte| matches!(byte, 1..=8 | 14..=25)).count();
    let what = match head {
        [b'P', b'K', 3, 4, ..] => "a ZIP archive or an Excel workbook. Unpack it, or give --format xlsx",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook. Give --format xls",
        [b'B', b'Z', b'h', _, b'1', b'A', ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            "packed with bzip2 or xz. Unpack it, or pipe it in as -"
        }
        _ if controls > 2 + head.len() / 50 || memchr::memmem::find(head, &[0; 256]).is_some() => {
            "not text, nor any format with a signature. Mainframe records need --copybook; text with \
             control characters needs --encoding"
        }
        _ => return Ok(()),
    };
    Err(Error::Malformed(format!("the file is {what}.")))
}
