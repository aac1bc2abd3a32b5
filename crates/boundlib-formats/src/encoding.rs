//! The encodings of text, by the names that people give them.

use encoding_rs::Encoding;

use crate::{Error, Result};

/// Takes the web's names, Python's and SAS's own.
pub(crate) fn encoding_named(name: &str) -> Result<&'static Encoding> {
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
        .ok_or_else(|| {
            Error::Invalid(format!(
                "unknown encoding {name:?}. Give one such as utf-8, utf-16, windows-1252, iso-8859-2 or shift_jis."
            ))
        })
}
