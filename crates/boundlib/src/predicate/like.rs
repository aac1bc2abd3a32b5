//! SQL's `like`.

use super::key::Key;
use super::set::KeySet;

#[derive(Clone)]
pub(crate) struct Pattern {
    /// What lies before, between and after the `%` signs. Never empty.
    segments: Vec<Segment>,
    ignores_case: bool,
}

/// The texts before, between and after the `_` signs. Never empty.
type Segment = Vec<String>;

/// One character for each, so that `_` counts the same in either case.
fn folded(text: &str) -> String {
    text.chars().map(|character| character.to_lowercase().next().unwrap_or(character)).collect()
}

impl Pattern {
    /// `None` if the pattern ends in its escape character.
    pub(super) fn new(pattern: &str, escape: Option<char>, ignores_case: bool) -> Option<Pattern> {
        let (mut segments, mut characters) = (vec![vec![String::new()]], pattern.chars());
        while let Some(character) = characters.next() {
            let segment = segments.last_mut()?;
            match character {
                _ if Some(character) == escape => segment.last_mut()?.push(characters.next()?),
                '%' => segments.push(vec![String::new()]),
                '_' => segment.push(String::new()),
                _ => segment.last_mut()?.push(character),
            }
        }
        if ignores_case {
            segments.iter_mut().flatten().for_each(|text| *text = folded(text));
        }
        Some(Pattern { segments, ignores_case })
    }

    /// A stretch of keys that holds every match.
    pub(super) fn reach(&self) -> KeySet {
        let prefix = if self.ignores_case { "" } else { &self.segments[0][0] };
        let start = Key::Bytes(prefix.into());
        if self.segments.len() == 1 && self.is_its_reach() {
            return KeySet::between(start.clone(), Some(start.next()));
        }
        // Characters are in the order of their UTF-8 bytes.
        let raised =
            |(at, last): (usize, char)| Some(format!("{}{}", &prefix[..at], (last..=char::MAX).nth(1)?));
        KeySet::between(start, prefix.char_indices().rev().find_map(raised).map(|end| Key::Bytes(end.into())))
    }

    /// Whether everything within its reach matches.
    pub(super) fn is_its_reach(&self) -> bool {
        !self.ignores_case
            && self.segments[0].len() == 1
            && self.segments[1..].iter().all(|rest| rest == &[""])
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        if self.ignores_case { self.rest_of(&folded(text)) } else { self.rest_of(text) }.is_some()
    }

    /// The first place that fits a segment leaves the most for those after it, so nothing is tried twice.
    fn rest_of(&self, text: &str) -> Option<()> {
        let mut rest = after(&self.segments[0], text)?;
        let Some((last, middle)) = self.segments[1..].split_last() else {
            return rest.is_empty().then_some(());
        };
        for segment in middle {
            rest = loop {
                let mut found = rest[rest.find(segment[0].as_str())?..].chars();
                if let Some(rest) = after(segment, found.as_str()) {
                    break rest;
                }
                found.next()?;
                rest = found.as_str();
            };
        }
        let length = last.iter().map(|text| text.chars().count() + 1).sum::<usize>() - 1;
        let mut before = rest.chars();
        (0..length).try_for_each(|_| before.next_back().map(drop))?;
        after(last, &rest[before.as_str().len()..]).map(drop)
    }
}

/// What follows `segment`, if `text` starts with it.
fn after<'a>(segment: &[String], text: &'a str) -> Option<&'a str> {
    segment[1..].iter().try_fold(text.strip_prefix(segment[0].as_str())?, |rest, piece| {
        let mut characters = rest.chars();
        characters.next()?;
        characters.as_str().strip_prefix(piece.as_str())
    })
}
