//! One level of a JSON value. Values stay as their text, so that no number is rounded on the way.

use std::borrow::Cow;

use serde::Deserialize;

use serde_json::value::RawValue;

/// What is wrong with a value, and its address in the chunk, from which the line follows.
pub(crate) struct Fault {
    pub(super) address: usize,
    pub(super) cause: String,
}

impl Fault {
    pub(super) fn at(value: &str, cause: String) -> Self {
        Self { address: value.as_ptr().addr(), cause }
    }

    pub(super) fn syntax(value: &str, error: &serde_json::Error) -> Self {
        Self::at(value, format!("{}. Correct the row.", cause(error)))
    }
}

pub(super) fn too_many_keys() -> String {
    format!(
        "more than {} different keys. Keys become columns, so data belongs in values.",
        crate::text::COLUMNS_MAX
    )
}

/// The parser's complaint, without its position in a piece of the file.
pub(super) fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).to_owned()
}

fn parse<'a, T: Deserialize<'a>>(value: &'a str) -> Result<T, Fault> {
    serde_json::from_str(value).map_err(|error| Fault::syntax(value, &error))
}

#[derive(Deserialize)]
pub(super) struct Unescaped<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// A string's contents, or any other value's own text.
#[inline]
pub(crate) fn text(value: &str) -> Result<Cow<'_, str>, Fault> {
    match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(contents) if !contents.as_bytes().contains(&b'\\') => Ok(contents.into()),
        Some(_) => parse(value).map(|Unescaped(text)| text),
        None if value.len() < NON_FINITE[0].1.len() => Ok(value.into()),
        None => Ok(undisguised(value)),
    }
}

/// The text as it was before [`disguise_non_finite`].
pub(super) fn undisguised(text: &str) -> Cow<'_, str> {
    let disguised = NON_FINITE.iter().filter(|(_, disguise)| text.contains(disguise));
    disguised.fold(text.into(), |text, (word, disguise)| text.replace(disguise, word).into())
}

/// Python writes these words, which are not JSON. They pass the parser as numbers that no program writes.
const NON_FINITE: [(&str, &str); 2] =
    [("NaN", "0E-000000000000000000000001"), ("Infinity", "0E-000000000000000000000002")];

/// Replaces those words, outside strings, in text that starts at a row.
pub(super) fn disguise_non_finite(text: &mut Vec<u8>) {
    if NON_FINITE.iter().all(|(word, _)| memchr::memmem::find(text, word.as_bytes()).is_none()) {
        return;
    }
    let (original, mut strings, mut position) = (std::mem::take(text), Strings::default(), 0);
    while let Some(&byte) = original.get(position) {
        let here = |(word, _): &&(&str, _)| original[position..].starts_with(word.as_bytes());
        let found = if strings.is_outside(byte) { NON_FINITE.iter().find(here) } else { None };
        text.extend_from_slice(
            found.map_or(&original[position..=position], |(_, disguise)| disguise.as_bytes()),
        );
        position += found.map_or(1, |(word, _)| word.len());
    }
}

/// Follows a text byte by byte, to tell its strings from the rest.
#[derive(Default)]
pub(crate) struct Strings {
    inside: bool,
    escaped: bool,
}

impl Strings {
    pub(crate) fn is_outside(&mut self, byte: u8) -> bool {
        // No string holds a line end, so a bad row's stray quote must not turn the next rows inside out.
        self.inside = byte != b'\n' && self.inside != (byte == b'"' && !self.escaped);
        self.escaped = byte == b'\\' && !self.escaped;
        !self.inside
    }
}

pub(super) fn items(array: &str) -> Result<impl Iterator<Item = Option<&str>>, Fault> {
    Ok(parse::<Vec<Option<&RawValue>>>(array)?.into_iter().map(|item| item.map(RawValue::get)))
}
