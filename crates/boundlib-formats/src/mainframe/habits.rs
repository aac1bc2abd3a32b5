//! What a file does where the copybook leaves a choice: the byte that pads text and fills FILLER, the sign of
//! positive numbers, and how long its records are and how they are framed. Values don't show these, so the table's
//! metadata carries them to export.

use std::collections::BTreeMap;

use super::Layout;
use super::field::Kind;
use super::locate::Batch;
use super::number::SignStyle;
use super::plan::Leaf;
use super::records::{Descriptors, WordOrder};

pub(super) const METADATA_KEY: &str = "copybook_fill";
const TAIL_KEY: &str = "@end";
const LENGTH_KEY: &str = "@length";
const DESCRIPTORS_KEY: &str = "@descriptors";
const BLOCK_KEY: &str = "@blksize";
const LINE_END_KEY: &str = "@line_end";
const FILE_END_KEY: &str = "@file_end";
/// The sign F, where a signed field has that for plus.
const BARE_SIGN: &str = "F";
const PLUS_SIGN: &str = "plus";
/// Some values of a binary field are blanks.
const BLANKS: &str = "blanks";
const TRIMMED: &str = "trimmed";
const ORDER_NAMES: [(WordOrder, &str); 2] =
    [(WordOrder::Little, "little"), (WordOrder::LittleAtEnd, "little-at-end")];
/// How many values of a field are looked at for one that shows its habit.
const SAMPLE_VALUES: usize = 256;

/// How long a record is, where records may differ.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Length {
    /// It ends with its last field.
    #[default]
    Fields,
    /// It ends with its last byte that is not padding.
    Trimmed,
    Always(usize),
}

/// What lies between records.
#[derive(Clone, Default)]
pub(super) struct Frames {
    pub length: Length,
    pub descriptors: Option<Descriptors>,
    /// The longest block.
    pub block_bytes: Option<usize>,
    /// Unless it is a line feed.
    pub line_end: Option<String>,
    /// What follows the last line, unless it is one line end like the others.
    pub file_end: Option<String>,
}

pub(super) struct Habits {
    /// By leaf, as are the next two.
    pub fills: Vec<u8>,
    pub signs: Vec<SignStyle>,
    /// Whether blanks stand for null in a binary field. A program reads them as a number, so export adds none.
    pub has_blanks: Vec<bool>,
    /// Fills a record after its last field.
    pub tail: u8,
    pub frames: Frames,
}

fn key(leaf: &Leaf) -> String {
    format!("{}@{}", leaf.path[leaf.path.len().saturating_sub(2)..].join("."), leaf.nominal_offset)
}

impl Habits {
    fn usual(layout: &Layout) -> Habits {
        let (count, space) = (layout.plan.leaves.len(), layout.page.space);
        Habits {
            fills: vec![space; count],
            signs: vec![SignStyle::Preferred; count],
            has_blanks: vec![false; count],
            tail: space,
            frames: Frames::default(),
        }
    }

    pub fn observe(layout: &Layout, batch: &Batch, frames: Frames) -> Habits {
        let page = layout.page;
        let mut habits = Habits { frames, tail: batch.tail.unwrap_or(page.space), ..Habits::usual(layout) };
        for (index, leaf) in layout.plan.leaves.iter().enumerate() {
            let mut values = batch.values(leaf).filter(|bytes| bytes.len() == leaf.size).take(SAMPLE_VALUES);
            let fill = match &leaf.kind {
                _ if leaf.is_filler() => {
                    values.find(|bytes| bytes.iter().all(|&b| b == bytes[0])).map(|bytes| bytes[0])
                }
                &Kind::Text { justified } => values
                    .map(|bytes| bytes[if justified { 0 } else { bytes.len() - 1 }])
                    .find(|&byte| byte == 0 || byte == page.space),
                Kind::Number(number) => {
                    habits.signs[index] =
                        values.find_map(|bytes| number.sign_style(bytes, page)).unwrap_or_default();
                    None
                }
                _ => None,
            };
            habits.fills[index] = fill.unwrap_or(page.space);
        }
        habits
    }

    /// A JSON object of the unusual habits, or `None` if there are none. Fills are characters, so that
    /// they carry over to another code page.
    pub fn to_metadata(&self, layout: &Layout) -> Option<String> {
        let page = layout.page;
        let fill = |byte: u8| (byte != page.space).then(|| page.char(byte).to_string());
        let mut unusual: BTreeMap<String, String> = self.frames.entries().collect();
        unusual.extend(fill(self.tail).map(|tail| (TAIL_KEY.into(), tail)));
        for (index, leaf) in layout.plan.leaves.iter().enumerate() {
            let word = match self.signs[index] {
                SignStyle::Bare => Some(BARE_SIGN),
                SignStyle::Plus => Some(PLUS_SIGN),
                SignStyle::Preferred => self.has_blanks[index].then_some(BLANKS),
            };
            unusual
                .extend(word.map(String::from).or(fill(self.fills[index])).map(|habit| (key(leaf), habit)));
        }
        serde_json::to_string(&unusual).ok().filter(|_| !unusual.is_empty())
    }

    /// Entries for fields that this copybook lacks are passed over.
    pub fn from_metadata(layout: &Layout, metadata: Option<&String>) -> Habits {
        let unusual: BTreeMap<String, String> =
            metadata.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let page = layout.page;
        let fill = |key: &str| {
            unusual.get(key).and_then(|fill| page.byte(fill.chars().next()?)).unwrap_or(page.space)
        };
        let mut habits =
            Habits { tail: fill(TAIL_KEY), frames: Frames::from_entries(&unusual), ..Habits::usual(layout) };
        for (index, leaf) in layout.plan.leaves.iter().enumerate() {
            match (&leaf.kind, unusual.get(&key(leaf)).map(String::as_str)) {
                (Kind::Text { .. }, _) => habits.fills[index] = fill(&key(leaf)),
                (_, Some(BARE_SIGN)) => habits.signs[index] = SignStyle::Bare,
                (_, Some(PLUS_SIGN)) => habits.signs[index] = SignStyle::Plus,
                (_, Some(BLANKS)) => habits.has_blanks[index] = true,
                _ => {}
            }
        }
        habits
    }
}

impl Frames {
    fn entries(&self) -> impl Iterator<Item = (String, String)> {
        let length = match self.length {
            Length::Fields => None,
            Length::Trimmed => Some(TRIMMED.to_owned()),
            Length::Always(length) => Some(length.to_string()),
        };
        let descriptors = self.descriptors.map(|Descriptors { blocks, inclusive, order, .. }| {
            let order = ORDER_NAMES.iter().find(|(known, _)| *known == order).map(|(_, name)| *name);
            [blocks.then_some("blocks"), (!inclusive).then_some("exclusive"), order]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" ")
        });
        let entries = [
            (LENGTH_KEY, length),
            (DESCRIPTORS_KEY, descriptors.filter(|words| !words.is_empty())),
            (BLOCK_KEY, self.block_bytes.map(|bytes| bytes.to_string())),
            (LINE_END_KEY, self.line_end.clone()),
            (FILE_END_KEY, self.file_end.clone()),
        ];
        entries.into_iter().filter_map(|(key, habit)| Some((key.to_owned(), habit?)))
    }

    fn from_entries(entries: &BTreeMap<String, String>) -> Frames {
        let descriptors = entries.get(DESCRIPTORS_KEY).map(|words| {
            let says = |wanted: &str| words.split(' ').any(|word| word == wanted);
            let order =
                ORDER_NAMES.iter().find(|(_, name)| says(name)).map_or(WordOrder::Big, |(order, _)| *order);
            Descriptors { blocks: says("blocks"), inclusive: !says("exclusive"), spanned: false, order }
        });
        Frames {
            length: match entries.get(LENGTH_KEY).map(String::as_str) {
                Some(TRIMMED) => Length::Trimmed,
                other => other.and_then(|length| length.parse().ok()).map_or(Length::Fields, Length::Always),
            },
            descriptors,
            block_bytes: entries.get(BLOCK_KEY).and_then(|bytes| bytes.parse().ok()),
            line_end: entries.get(LINE_END_KEY).cloned(),
            file_end: entries.get(FILE_END_KEY).cloned(),
        }
    }
}
