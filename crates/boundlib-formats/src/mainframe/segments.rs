//! Choosing among REDEFINES by the value of a segment field.

use super::copybook::{Area, Body, Item};
use super::field::Kind;
use super::plan::Leaf;
use crate::code_page::CodePage;

/// COBOL names ignore case, and columns spell hyphens as underscores.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() };
    a.bytes().map(plain).eq(b.bytes().map(plain))
}

/// What all names that are the same have in common.
pub(super) fn plain_name(name: &str) -> String {
    name.to_ascii_uppercase().replace('-', "_")
}

pub(super) fn hex(bytes: &[u8]) -> String {
    let shown: String = bytes.iter().take(40).map(|byte| format!("{byte:02X}")).collect();
    format!("X'{shown}{}'", if bytes.len() > 40 { "..." } else { "" })
}

struct Segment {
    value: String,
    number: Option<i128>,
    /// The whole field, for a value such as `HIGH-VALUES` or `X'FF'`.
    bytes: Option<Vec<u8>>,
    /// Empty for records that are left out.
    groups: Vec<String>,
}

pub(super) struct Segments {
    pub field: Option<String>,
    list: Vec<Segment>,
}

pub(super) fn contains(item: &Item, name: &str) -> bool {
    same_name(item.label(), name)
        || matches!(&item.body, Body::Group(areas) if areas.iter().flatten().any(|item| contains(item, name)))
}

impl Segments {
    /// Each of `rules` is `VALUE=GROUP`.
    pub fn new(field: Option<&str>, rules: &[String], areas: &[Area]) -> Result<Segments, String> {
        if field.is_some() == rules.is_empty() {
            return Err("--segment-field FIELD and --segment VALUE=GROUP go together".into());
        }
        let mut list: Vec<Segment> = Vec::new();
        for rule in rules {
            let (value, group) =
                rule.rsplit_once('=').ok_or(format!("--segment takes VALUE=GROUP, not {rule:?}"))?;
            let (value, group) = (value.trim(), group.trim());
            if !group.is_empty() && !areas.iter().flatten().any(|item| contains(item, group)) {
                return Err(format!("--segment {rule}: the copybook has nothing named {group}"));
            }
            let index = list.iter().position(|segment| segment.value == value).unwrap_or(list.len());
            if index == list.len() {
                list.push(Segment {
                    value: value.to_owned(),
                    number: value.parse().ok(),
                    bytes: None,
                    groups: Vec::new(),
                });
            }
            list[index].groups.extend((!group.is_empty()).then(|| group.to_owned()));
        }
        Ok(Segments { field: field.map(str::to_owned), list })
    }

    /// Spells out the values that stand for bytes, and refuses those that the field cannot hold.
    pub fn fit_to(&mut self, field: &Leaf, page: &CodePage) -> Result<(), String> {
        for segment in self.list.iter_mut().filter(|segment| segment.value != "*") {
            let value = segment.value.to_ascii_uppercase();
            let digits = value
                .strip_prefix("X'")
                .or(value.strip_prefix("X\""))
                .and_then(|rest| rest.strip_suffix(['\'', '"']));
            let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
            segment.bytes = match (value.trim_end_matches('S'), digits) {
                ("HIGH-VALUE", _) => Some(vec![0xFF; field.size]),
                ("LOW-VALUE", _) => Some(vec![0; field.size]),
                // A field that is long enough may hold the word itself.
                ("SPACE", _) if field.size < value.len() => Some(vec![page.space; field.size]),
                (_, digits) => digits.and_then(|digits| digits.as_bytes().chunks(2).map(byte).collect()),
            };
            let fits = match (&segment.bytes, &field.kind) {
                (Some(bytes), _) => bytes.len() == field.size,
                (None, Kind::Number(_)) if segment.number.is_some() => true,
                (None, _) => segment.value.chars().count() <= field.size,
            };
            if !fits {
                return Err(format!(
                    "--segment {}=: that is no value of {}, which has {} bytes",
                    segment.value,
                    field.name(),
                    field.size
                ));
            }
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    pub fn value(&self, segment: usize) -> &str {
        &self.list[segment].value
    }

    /// The segments that have the same groups, under a name for their table.
    pub fn by_groups(&self) -> Vec<(String, Vec<usize>)> {
        let mut tables: Vec<(String, Vec<usize>)> = Vec::new();
        for (index, segment) in self.list.iter().enumerate().filter(|(_, segment)| !segment.groups.is_empty())
        {
            let name = plain_name(&segment.groups.join("_"));
            match tables.iter_mut().find(|(known, _)| *known == name) {
                Some((_, segments)) => segments.push(index),
                None => tables.push((name, vec![index])),
            }
        }
        tables
    }

    /// Whether a rule gives exactly these bytes, so that they need not be a number.
    pub fn names_bytes(&self, bytes: &[u8]) -> bool {
        self.list.iter().any(|segment| segment.bytes.as_deref() == Some(bytes))
    }

    /// The bytes that a null segment field stands for, if only one rule gives bytes that are no number.
    pub fn bytes_for_null(&self, kind: &Kind, page: &CodePage) -> Option<&[u8]> {
        let Kind::Number(number) = kind else { return None };
        let mut given = self
            .list
            .iter()
            .filter_map(|segment| segment.bytes.as_deref())
            .filter(|bytes| !matches!(number.decode(bytes, page), Ok(Some(_))));
        given.next().filter(|_| given.next().is_none())
    }

    /// For each item of the area, the segments it applies to. `None` if no segment concerns the area.
    pub fn choose(&self, area: &[Item]) -> Option<Vec<Vec<bool>>> {
        let applies = |item: &Item, segment: &Segment| {
            let is_named = |group: &String| {
                if area.len() > 1 { contains(item, group) } else { same_name(item.label(), group) }
            };
            segment.groups.iter().any(is_named)
        };
        let chosen: Vec<Vec<bool>> = area
            .iter()
            .map(|item| self.list.iter().map(|segment| applies(item, segment)).collect())
            .collect();
        chosen.iter().flatten().any(|&applies| applies).then_some(chosen)
    }

    /// The segment of a record whose segment field holds `bytes`.
    pub fn find(&self, kind: &Kind, bytes: &[u8], page: &CodePage) -> Result<usize, String> {
        let number = number_in(kind, bytes, page);
        let text = page.trim(page.trim(bytes, false), true);
        let matches = |segment: &Segment| match number {
            Some(_) => segment.number == number,
            None => segment.value.chars().eq(page.chars_of(text)),
        };
        let found = self.list.iter().position(|segment| segment.bytes.as_deref() == Some(bytes));
        let found = found
            .or_else(|| self.list.iter().position(|segment| segment.bytes.is_none() && matches(segment)));
        found.or_else(|| self.list.iter().position(|segment| segment.value == "*")).ok_or_else(|| {
            let value = spelled(kind, bytes, page);
let quote = if value.contains('\'') { '"' } else { '\'' };
            format!(
                "{} is \"{value}\" ({}), which no --segment names; add --segment {quote}{value}=GROUP{quote}, or \
                 --segment {quote}{value}={quote} to leave such records out",
                self.field.as_deref().unwrap_or_default(),
                hex(bytes),
            )
        })
    }

    pub fn leaves_out(&self) -> bool {
        self.list.iter().any(|segment| segment.groups.is_empty())
    }

    pub fn is_left_out(&self, segment: usize) -> bool {
        self.list.get(segment).is_some_and(|segment| segment.groups.is_empty())
    }
}

fn number_in(kind: &Kind, bytes: &[u8], page: &CodePage) -> Option<i128> {
    match kind {
        Kind::Number(number) if !bytes.is_empty() => number.decode(bytes, page).ok().flatten(),
        _ => None,
    }
}

/// A segment field's value, as a rule would give it.
pub(super) fn spelled(kind: &Kind, bytes: &[u8], page: &CodePage) -> String {
    let text = page.decode(page.trim(page.trim(bytes, false), true));
    match number_in(kind, bytes, page) {
        Some(number) => number.to_string(),
        None if bytes.iter().all(|&byte| byte == 0xFF) => "HIGH-VALUES".into(),
        None if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || " -_.#".contains(c)) => text,
        None => hex(bytes),
    }
}
