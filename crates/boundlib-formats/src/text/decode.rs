//! A file's bytes as UTF-8.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::chunks::Chunk;
use crate::input::Input;
use crate::{Error, Result};

/// The encoding that a user's name means, in Python's spellings too.
pub(super) fn encoding_named(name: &str) -> Result<&'static Encoding> {
    let label = name.to_ascii_lowercase();
    let label = match label.trim_end_matches("-sig") {
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        "utf16" => "utf-16",
        label => label,
    };
    [label.to_owned(), label.replace('_', "-"), label.replace('-', ""), label.replace("16-", "16")]
        .iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
        .ok_or_else(|| {
            Error::Invalid(format!(
                "unknown encoding {name:?}. Give one such as utf-8, utf-16, windows-1252, iso-8859-2 or shift_jis."
            ))
        })
}

#[derive(Clone)]
pub(super) struct Text {
    pub(super) input: Input,
    encoding: &'static Encoding,
    /// Nothing said what the encoding is, so UTF-8 is only a first try.
    assumed: bool,
}

impl Text {
    pub(super) fn new(input: Input, encoding: Option<&str>) -> Result<Self> {
        let head = input.head(4096)?;
        let zeros = |start| head.iter().skip(start).step_by(2).filter(|&&byte| byte == 0).count();
        let (even, odd) = (zeros(0), zeros(1));
        let given = encoding.map(encoding_named).transpose()?;
        let found = match Encoding::for_bom(&head) {
            _ if head.starts_with(b"\xff\xfe\0\0") || head.starts_with(b"\0\0\xfe\xff") => {
                return Err(Error::Unsupported("the text is UTF-32. Save it as UTF-8.".into()));
            }
            Some((encoding, _)) => Some(encoding),
            None if given.is_some() => given,
            None if odd > head.len() / 4 && even <= odd / 8 => Some(UTF_16LE),
            None if even > head.len() / 4 && odd <= even / 8 => Some(UTF_16BE),
            None => {
                refuse_binary(&head)?;
                None
            }
        };
        Ok(Self { input, encoding: found.unwrap_or(UTF_8), assumed: found.is_none() })
    }

    /// The text from its start, without a byte-order mark. UTF-8 passes unchecked: see [`Self::check`].
    pub(super) fn open(&self) -> Result<Box<dyn Read + Send>> {
        let mut builder = DecodeReaderBytesBuilder::new();
        builder
            .encoding((self.encoding != UTF_8).then_some(self.encoding))
            .utf8_passthru(true)
            .strip_bom(true);
        let reader = builder.build_with_buffer(self.input.stream()?, vec![0; 1 << 16])?;
        Ok(Box::new(reader))
    }

    /// Refuses a chunk that did not decode cleanly.
    pub(super) fn check(&self, chunk: &Chunk) -> Result<()> {
        let fault = match self.encoding {
            _ if chunk.text.is_ascii() => None,
            encoding if encoding == UTF_8 => std::str::from_utf8(&chunk.text).err().map(|e| e.valid_up_to()),
            // UTF-16 can hold U+FFFD itself. From the others it only comes of bytes that mean nothing.
            encoding if encoding == UTF_16LE || encoding == UTF_16BE => None,
            _ => memchr::memmem::find(&chunk.text, "\u{fffd}".as_bytes()),
        };
        fault.map_or(Ok(()), |offset| {
            Err(Error::Malformed(format!(
                "line {} is not {} text. Name the file's encoding with --encoding, such as windows-1252, \
                 windows-1251 or shift_jis.",
                chunk.line_at(offset),
                self.encoding.name()
            )))
        })
    }

    /// After a failure: turns to Windows-1252 if the file is not UTF-8 and reads like Western text.
    pub(super) fn fall_back(&mut self) -> Result<bool> {
        if !std::mem::take(&mut self.assumed) {
            return Ok(false);
        }
        // Western text has accents here and there. Other scripts come in runs, as does UTF-8 gone wrong.
        let (mut lone, mut in_runs, mut utf8) = (0, 0, 0);
        let (mut stream, mut block) = (self.input.stream()?, Vec::new());
        while (&mut stream).take(1 << 20).read_to_end(&mut block)? > 0 {
            let runs = block.split(u8::is_ascii).filter(|run| !run.is_empty());
            for run in runs.take_while(|_| !block.is_ascii()) {
                match run.len() {
                    _ if std::str::from_utf8(run).is_ok() => utf8 += 1,
                    1..=3 => lone += 1,
                    _ => in_runs += 1,
                }
            }
            block.clear();
        }
        if lone <= 20 * (in_runs + utf8) {
            return Ok(false);
        }
        self.encoding = WINDOWS_1252;
        self.input
            .report
            .note("the file is not UTF-8 and was read as Windows-1252; --encoding names another");
        Ok(true)
    }
}

fn refuse_binary(head: &[u8]) -> Result<()> {
    let controls = head.iter().filter(|byte| matches!(byte, 1..=8 | 14..=25)).count();
    let what = match head {
        [b'P', b'K', 3, 4, ..] => "a ZIP archive or an Excel workbook. Unpack it, or save the sheet as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook. Save the sheet as CSV",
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
