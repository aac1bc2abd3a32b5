//! COBOL copybooks: text to a tree of items with their sizes, by the rules of IBM Enterprise COBOL.

mod entry;
mod picture;
mod source;

use std::iter::Peekable;

use entry::{Entries, Entry, Usage};
pub(super) use entry::{Occurs, SignClause};
use source::{Lexeme, Mistake, SourceFormat};

use super::field::{Kind, Number, Storage};

pub(super) const RECORD_BYTES_MAX: usize = 16 << 20;
const DEFINITIONS_MAX: usize = 1000;

/// What a copybook leaves to the program and the machine that use it.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// `None` leaves it to the pictures.
    pub decimal_comma: Option<bool>,
    pub little_endian: bool,
    /// Whether the code page can spell PIC G.
    pub has_double_bytes: bool,
}

#[derive(Debug)]
pub(super) struct Item {
    /// `None` for FILLER and for the slack bytes of SYNC.
    pub name: Option<String>,
    pub line: usize,
    /// Of one occurrence, with every table inside it full.
    pub size: usize,
    pub occurs: Option<Occurs>,
    pub body: Body,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Declared,
    /// Bytes that SYNC passes over.
    Slack,
    /// What `--lrecl` allows after the last field.
    Spare,
}

#[derive(Debug)]
pub(super) enum Body {
    Field { kind: Kind, picture: Option<String> },
    Group(Vec<Area>),
}

/// A stretch of the record: an item, and then the items that redefine it.
pub(super) type Area = Vec<Item>;

impl Item {
    pub fn total_size(&self) -> usize {
        self.size.saturating_mul(self.occurs.as_ref().map_or(1, |occurs| occurs.max))
    }

    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or("FILLER")
    }

    fn filler(role: Role, size: usize, line: usize) -> Area {
        let body = Body::Field { kind: Kind::Text { justified: false }, picture: None };
        vec![Item { name: None, line, size, occurs: None, body, role }]
    }
}

pub(super) fn area_size(area: &[Item]) -> usize {
    area.iter().map(Item::total_size).max().unwrap_or(0)
}

/// Makes each kind of record `size` bytes long, with FILLER at its end.
pub(super) fn pad(areas: &mut Vec<Area>, size: usize) {
    let is_record = |item: &Item| item.occurs.is_none() && matches!(item.body, Body::Group(_));
    if let [records] = &mut areas[..]
        && records.iter().all(is_record)
    {
        for record in records {
            if let Body::Group(inner) = &mut record.body {
                inner.push(Item::filler(Role::Spare, size - record.size, record.line));
                record.size = size;
            }
        }
    } else {
        let used: usize = areas.iter().map(|area| area_size(area)).sum();
        areas.push(Item::filler(Role::Spare, size - used, 0));
    }
}

/// The areas of the record. Several 01 levels are one area, as in a file description.
///
/// Nothing in a copybook declares its format, so each is tried, starting with the one that drops the
/// least text. Sequence numbers never parse as code, which makes the first success the right one.
pub(super) fn parse(text: &str, mut dialect: Dialect) -> Result<Vec<Area>, String> {
    let text = text.replace("\r\n", "\n").replace(['\r', '\u{85}'], "\n");
    let mut furthest: Option<Mistake> = None;
    for format in [SourceFormat::Free, SourceFormat::Variable, SourceFormat::Fixed] {
        match entries(&text, format) {
            Ok(entries) if entries.list.is_empty() => {}
            Ok(entries) => {
                // DECIMAL-POINT IS COMMA stands in the program, and holds for all of its pictures.
                let mut pictures = entries.list.iter().filter_map(|entry| entry.picture.as_deref());
                let is_shown = pictures.any(picture::shows_decimal_comma);
                dialect.decimal_comma =
                    Some(entries.decimal_comma || dialect.decimal_comma.unwrap_or(is_shown));
                return Builder { entries: entries.list.into_iter().peekable(), dialect }
                    .record()
                    .map_err(describe);
            }
            Err(mistake) if furthest.as_ref().is_none_or(|best| mistake.line > best.line) => {
                furthest = Some(mistake)
            }
            Err(_) => {}
        }
    }
    Err(furthest.map_or_else(|| "it describes no fields".into(), describe))
}

fn entries(text: &str, format: SourceFormat) -> Result<Entries, Mistake> {
    let (tokens, unscanned) = source::tokenize(text, format);
    match (entry::parse(&tokens), unscanned, tokens.last()) {
        (Err(mistake), Some(later), _) if mistake.line < later.line => Err(mistake),
        (_, Some(mistake), _) => Err(mistake),
        // Text cut at column 72 must not pass for an entry that only lacks its period.
        (Ok(_), _, Some(last)) if format == SourceFormat::Fixed && last.lexeme != Lexeme::Period => {
            Err(Mistake { line: last.line, message: "the last entry has no period by column 72".into() })
        }
        (parsed, ..) => parsed,
    }
}

fn describe(mistake: Mistake) -> String {
    format!("line {}: {}", mistake.line, mistake.message)
}

/// The clauses that a group passes on to its fields.
#[derive(Clone, Copy)]
struct Inherited {
    usage: Usage,
    sign: Option<SignClause>,
    synchronized: bool,
}

/// Where an item goes: over an earlier one, or on the next boundary that suits it.
#[derive(Clone, Copy)]
enum Place {
    At(usize),
    After(usize),
}

struct Alignment {
    /// The widest that any field of the item needs.
    boundary: usize,
    slack_before: usize,
}

struct Builder {
    entries: Peekable<std::vec::IntoIter<Entry>>,
    dialect: Dialect,
}

impl Builder {
    fn record(&mut self) -> Result<Vec<Area>, Mistake> {
        let inherited = Inherited { usage: Usage::Display, sign: None, synchronized: false };
        Ok(self.areas(0, 0, inherited)?.0)
    }

    /// The items above `level`, laid out from `start`, and the widest boundary that any of them needs.
    fn areas(
        &mut self,
        level: u8,
        start: usize,
        inherited: Inherited,
    ) -> Result<(Vec<Area>, usize), Mistake> {
        let mut areas: Vec<Area> = Vec::new();
        let (mut area_start, mut end, mut widest) = (start, start, 1);
        while let Some(entry) = self.entries.next_if(|entry| entry.level > level) {
            let line = entry.line;
            let is_next_record = entry.level == 1 && !areas.is_empty();
            if is_next_record && areas.len() > 1 {
                let message = "a level 01 follows fields that belong to no level 01".into();
                return Err(Mistake { line, message });
            }
            if let Some(target) = entry.redefines.as_ref().filter(|_| entry.level > 1)
                && !areas.last().into_iter().flatten().any(|item| item.label().eq_ignore_ascii_case(target))
            {
                let message =
                    format!("REDEFINES {target} does not directly follow {target} at the same level");
                return Err(Mistake { line, message });
            }
            let overlays = is_next_record || entry.redefines.is_some();
            let place = if overlays { Place::At(area_start) } else { Place::After(end) };
            let (item, Alignment { boundary, slack_before }) = self.item(entry, place, inherited)?;
            widest = widest.max(boundary);
            let total_size = item.total_size();
            match areas.last_mut().filter(|_| overlays) {
                Some(area) if area.len() == DEFINITIONS_MAX => {
                    let message =
                        format!("the same bytes have more definitions than the limit of {DEFINITIONS_MAX}");
                    return Err(Mistake { line, message });
                }
                Some(area) => area.push(item),
                None => {
                    area_start = end + slack_before;
                    if slack_before > 0 {
                        areas.push(Item::filler(Role::Slack, slack_before, line));
                    }
                    areas.push(vec![item]);
                }
            }
            end = end.max(area_start.saturating_add(total_size));
            if end > RECORD_BYTES_MAX {
                return Err(Mistake {
                    line,
                    message: "the record is longer than the limit of 16 MiB".into(),
                });
            }
        }
        Ok((areas, widest))
    }

    fn item(&mut self, entry: Entry, place: Place, outer: Inherited) -> Result<(Item, Alignment), Mistake> {
        let (Place::At(start) | Place::After(start)) = place;
        let inherited = Inherited {
            usage: entry.usage.unwrap_or(outer.usage),
            sign: entry.sign.or(outer.sign),
            synchronized: entry.synchronized || outer.synchronized,
        };
        let line = entry.line;
        let mistake = |why: String| Mistake {
            line,
            message: format!("{}: {why}", entry.name.as_deref().unwrap_or("FILLER")),
        };
        let (body, size, boundary, slack_before);
        if self.entries.peek().is_some_and(|next| next.level > entry.level) {
            if entry.picture.is_some() {
                return Err(mistake("it has both a picture and fields under it".into()));
            }
            let (mut areas, widest) = self.areas(entry.level, start, inherited)?;
            // Slack bytes belong to the field before them. So they come before a group, and once, however often it occurs.
            let leads = matches!(place, Place::After(_))
                && areas.first().is_some_and(|area| area[0].role == Role::Slack);
            slack_before = if leads { area_size(&areas.remove(0)) } else { 0 };
            let used: usize = areas.iter().map(|area| area_size(area)).sum();
            // Each occurrence must leave the next one on the same boundary.
            size = if entry.occurs.is_some() { used.next_multiple_of(widest) } else { used };
            if size > used {
                areas.push(Item::filler(Role::Slack, size - used, line));
            }
            (body, boundary) = (Body::Group(areas), widest);
        } else {
            // A group's SIGN clause reaches only its signed fields.
            let is_signed = entry.picture.as_ref().is_some_and(|picture| picture.starts_with('S'));
            let sign = entry.sign.or(outer.sign.filter(|_| is_signed));
            let kind;
            (kind, size) = picture::classify(&entry, inherited.usage, sign, self.dialect).map_err(mistake)?;
            boundary = match &kind {
                _ if !inherited.synchronized => 1,
                Kind::Number(Number { storage: Storage::Binary { .. }, .. }) => {
                    size.next_power_of_two().min(4)
                }
                Kind::Float => size,
                _ if inherited.usage == Usage::Pointer => size,
                _ => 1,
            };
            body = Body::Field { kind, picture: entry.picture };
            slack_before = start.next_multiple_of(boundary) - start;
        }
        Ok((
            Item { name: entry.name, line, size, occurs: entry.occurs, body, role: Role::Declared },
            Alignment { boundary, slack_before },
        ))
    }
}
