//! Choosing among REDEFINES by the value of a segment field.

use super::codepage::CodePage;
use super::copybook::{Area, Body, Item};
use super::field::Kind;

/// COBOL names ignore case, and columns spell hyphens as underscores.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() };
    a.bytes().map(plain).eq(b.bytes().map(plain))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    let shown: String = bytes.iter().take(40).map(|byte| format!("{byte:02X}")).collect();
    format!("X'{shown}{}'", if bytes.len() > 40 { "..." } else { "" })
}

struct Segment {
    value: String,
    number: Option<i128>,
    /// Empty for records that are left out.
    groups: Vec<String>,
}

pub(super) struct Segments {
    pub field: Option<String>,
    list: Vec<Segment>,
}

fn contains(item: &Item, name: &str) -> bool {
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
                    groups: Vec::new(),
                });
            }
            list[index].groups.extend((!group.is_empty()).then(|| group.to_owned()));
        }
        Ok(Segments { field: field.map(str::to_owned), list })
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
        let number = match kind {
            Kind::Number(number) if !bytes.is_empty() => number.decode(bytes, page).ok().flatten(),
            _ => None,
        };
        let text = page.trim(page.trim(bytes, false), true);
        let matches = |segment: &Segment| match number {
            Some(_) => segment.number == number,
            None => segment.value.chars().eq(text.iter().map(|&byte| page.char(byte))),
        };
        let found = self.list.iter().position(matches);
        found.or_else(|| self.list.iter().position(|segment| segment.value == "*")).ok_or_else(|| {
            let value = number
                .map_or_else(|| page.decode(text).escape_debug().to_string(), |number| number.to_string());
            format!(
                "{} is \"{value}\" ({}), which no --segment names; add --segment '{value}=GROUP', or \
                 --segment '{value}=' to leave such records out",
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
