//! The encodings of SAS text, and characters that SAS cut in half: it limits text by bytes.

use encoding_rs::{CoderResult, Encoding};

use crate::encoding::Charset;
use crate::{Error, Result};

/// What a file says of its encoding.
#[derive(Clone, Copy)]
pub(super) enum Declared {
    Nothing,
    Known(Charset),
    /// SAS's number for an encoding that has no decoder here.
    Unknown(u8),
}

impl Declared {
    /// From the byte in a data set's header.
    pub fn from_code(code: u8) -> Declared {
        let label = match code {
            // Unset, US-ASCII and "any" promise nothing about the bytes above 127.
            0 | 28 | 204 => return Declared::Nothing,
            20 => "utf-8".into(),
            29..=39 => format!("iso-8859-{}", code - 28),
            40 => "iso-8859-15".into(),
            41..=59 => {
                const DOS_PAGES: [u16; 19] = [
                    437, 850, 852, 857, 858, 862, 864, 865, 866, 869, 874, 921, 922, 1129, 720, 737, 775,
                    860, 863,
                ];
                format!(
                    "{}{}",
                    if code == 51 { "windows-" } else { "ibm" },
                    DOS_PAGES[usize::from(code - 41)]
                )
            }
            60..=68 => format!("windows-{}", 1190 + u16::from(code)),
            69 => "macintosh".into(),
            76 | 246 => "x-mac-cyrillic".into(),
            118 | 123 => "big5".into(),
            125 | 126 | 205 => "gb18030".into(),
            134 => "euc-jp".into(),
            140..=142 => "euc-kr".into(),
            136..=138 => "shift_jis".into(),
            167 => "iso-2022-jp".into(),
            227 => "iso-8859-14".into(),
            242 => "iso-8859-13".into(),
            _ => String::new(),
        };
        Charset::named(&label).map_or(Declared::Unknown(code), Declared::Known)
    }
}

/// An encoding that SAS text can be in: SAS pads with single blanks, which rules out UTF-16 and EBCDIC.
pub(super) fn encoding_named(name: &str) -> Result<Charset> {
    Some(Charset::named(name)?).filter(|&charset| !charset.is_utf16() && charset.decoder().map_or_else(|page| page.is_ascii(), |_| true)).ok_or_else(|| {
        Error::Invalid(format!("{name:?} is not an encoding of SAS text. Give one such as utf-8, windows-1252, latin9 or shift_jis."))
    })
}

/// How a value decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Decoded {
    Whole,
    /// It ended inside a character, which was dropped.
    Cut,
    /// Bytes elsewhere were no character, and became U+FFFD.
    Replaced,
}

/// Appends the text as UTF-8.
pub(super) fn decode_into(charset: Charset, bytes: &[u8], out: &mut Vec<u8>) -> Decoded {
    let encoding = match charset.decoder() {
        Ok(encoding) => encoding,
        Err(page) => {
            page.decode_into(bytes, out);
            return Decoded::Whole;
        }
    };
    if charset == Charset::UTF_8 && Encoding::utf8_valid_up_to(bytes) == bytes.len() {
        out.extend_from_slice(bytes);
        return Decoded::Whole;
    }
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let start = out.len();
    out.resize(start + decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0), 0);
    let (result, _, written, replaced) = decoder.decode_to_utf8(bytes, &mut out[start..], false);
    debug_assert!(matches!(result, CoderResult::InputEmpty));
    out.truncate(start + written);
    // What the decoder still holds at the end is the start of a character.
    let (_, _, _, cut) = decoder.decode_to_utf8(&[], &mut [0; 16], true);
    match (replaced, cut) {
        (true, _) => Decoded::Replaced,
        (_, true) => Decoded::Cut,
        _ => Decoded::Whole,
    }
}

pub(super) fn decode(encoding: Charset, bytes: &[u8]) -> String {
    let mut out = Vec::new();
    decode_into(encoding, super::trim(bytes), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// What some text shows about being UTF-8.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Evidence {
    /// Values with a character of several bytes, and no bad byte before their end.
    pub sound: u64,
    pub cut: u64,
    pub broken: u64,
}

impl Evidence {
    pub fn add(&mut self, bytes: &[u8]) {
        let (valid, error) = match str::from_utf8(bytes) {
            Ok(_) => (bytes, None),
            Err(error) => (&bytes[..error.valid_up_to()], Some(error.error_len())),
        };
        self.sound += u64::from(!valid.is_ascii() && !matches!(error, Some(Some(_))));
        self.cut += u64::from(error == Some(None));
        self.broken += u64::from(matches!(error, Some(Some(_))));
    }

    pub fn is_flawless(&self) -> bool {
        self.cut + self.broken == 0
    }
}
