//! The encodings of text, by the names that people give them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::code_page::CodePage;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Charset {
    /// One of the web's Encoding Standard.
    Web(&'static Encoding),
    /// ASCII or Latin-1, which have the characters up to this one. Files so named often hold Windows-1252, so they
    /// are read as that, and only writing is strict.
    UpTo(char),
    /// A single-byte page of DOS or EBCDIC.
    Page(&'static CodePage),
}

impl Charset {
    pub(crate) const UTF_8: Charset = Charset::Web(&encoding_rs::UTF_8_INIT);
    pub(crate) const WINDOWS_1252: Charset = Charset::Web(&encoding_rs::WINDOWS_1252_INIT);

    /// Takes the web's names, Python's, IBM's and SAS's own.
    pub(crate) fn named(name: &str) -> Result<Charset> {
        match name.trim().to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "ascii" | "usascii" => Some(Charset::UpTo('\x7f')),
            "latin1" | "iso88591" | "l1" => Some(Charset::UpTo('\u{ff}')),
            _ => web_encoding(name).map(Charset::Web).or_else(|| CodePage::named(name).filter(|page| page.double.is_none()).map(Charset::Page)),
        }
        .ok_or_else(|| {
            Error::Invalid(format!("unknown encoding {name:?}. Give one such as utf-8, utf-16, windows-1252, iso-8859-2, cp850 or shift_jis."))
        })
    }

    pub(crate) fn name(self) -> String {
        match self {
            Charset::Web(encoding) => encoding.name().into(),
            Charset::UpTo(last) => if last.is_ascii() { "ASCII" } else { "Latin-1" }.into(),
            Charset::Page(page) => format!("code page {}", page.name()),
        }
    }

    /// The web's decoder for it, or else its page.
    pub(crate) fn decoder(self) -> Result<&'static Encoding, &'static CodePage> {
        match self {
            Charset::Web(encoding) => Ok(encoding),
            Charset::UpTo(_) => Ok(WINDOWS_1252),
            Charset::Page(page) => Err(page),
        }
    }

    pub(crate) fn is_utf16(self) -> bool {
        self == Charset::Web(UTF_16LE) || self == Charset::Web(UTF_16BE)
    }

    pub(crate) fn is_ascii_compatible(self) -> bool {
        self.decoder().map_or_else(CodePage::is_ascii, Encoding::is_ascii_compatible)
    }

    pub(crate) fn is_single_byte(self) -> bool {
        self.decoder().map_or(true, Encoding::is_single_byte)
    }

    /// The text's bytes, or its first character that has none.
    pub(crate) fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, char> {
        match self {
            Charset::Web(encoding) if self.is_utf16() => {
                let bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
                Ok(text.encode_utf16().flat_map(bytes).collect())
            }
            Charset::Web(encoding) => match encoding.encode(text) {
                (bytes, _, false) => Ok(bytes),
                _ => Err(text
                    .chars()
                    .find(|c| encoding.encode(c.encode_utf8(&mut [0; 4])).2)
                    .unwrap_or_default()),
            },
            Charset::UpTo(last) => {
                text.chars().map(|c| if c <= last { Ok(c as u8) } else { Err(c) }).collect()
            }
            Charset::Page(page) => text.chars().map(|c| page.byte(c).ok_or(c)).collect(),
        }
    }
}

fn web_encoding(name: &str) -> Option<&'static Encoding> {
    let lower = name.trim().to_ascii_lowercase();
    let label = match lower.trim_end_matches("-sig").replace(['-', '_'], "").as_str() {
        "utf8" => "utf-8",
        "utf16" | "utf16le" => "utf-16le",
        "utf16be" => "utf-16be",
        "wlatin1" => "windows-1252",
        "wlatin2" => "windows-1250",
        "wcyrillic" => "windows-1251",
        "wgreek" => "windows-1253",
        "wturkish" => "windows-1254",
        "whebrew" => "windows-1255",
        "warabic" => "windows-1256",
        "wbaltic" => "windows-1257",
        "latin9" => "iso-8859-15",
        "cp932" | "ms932" => "shift_jis",
        "cp936" | "ms936" | "euccn" => "gbk",
        "cp949" | "ms949" => "euc-kr",
        "cp950" | "ms950" => "big5",
        _ => &lower,
    };
    [label.to_owned(), label.replace('_', "-"), label.replace(['-', '_'], "")]
        .iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
}
