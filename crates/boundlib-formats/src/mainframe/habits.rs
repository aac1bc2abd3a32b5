//! What a file does where the copybook leaves a choice: the byte that pads text and fills FILLER, and
//! the sign of positive numbers. Values don't show these, so the table's metadata carries them to export.

use std::collections::BTreeMap;

use super::Layout;
use super::field::Kind;
use super::locate::Batch;
use super::number::SignStyle;
use super::plan::Leaf;

pub(super) const METADATA_KEY: &str = "copybook_fill";
const TAIL_KEY: &str = "@end";
/// The sign F, where a signed field has that for plus.
const BARE_SIGN: &str = "F";
/// How many values of a field are looked at for one that shows its habit.
const SAMPLE_VALUES: usize = 256;

pub(super) struct Habits {
    /// By leaf.
    pub fills: Vec<u8>,
    pub signs: Vec<SignStyle>,
    /// Fills a record after its last field.
    pub tail: u8,
}

fn key(leaf: &Leaf) -> String {
    format!("{}@{}", leaf.path[leaf.path.len().saturating_sub(2)..].join("."), leaf.nominal_offset)
}

impl Habits {
    fn usual(layout: &Layout) -> Habits {
        let (count, space) = (layout.plan.leaves.len(), layout.page.space);
        Habits { fills: vec![space; count], signs: vec![SignStyle::Preferred; count], tail: space }
    }

    pub fn observe(layout: &Layout, batch: &Batch) -> Habits {
        let page = &layout.page;
        let mut habits = Habits::usual(layout);
        habits.tail = batch.tail.unwrap_or(page.space);
        for (index, leaf) in layout.plan.leaves.iter().enumerate() {
            let values = batch.slots[leaf.run].iter().map(|slot| slot.bytes(leaf, &batch.data));
            let mut values = values.filter(|bytes| bytes.len() == leaf.size).take(SAMPLE_VALUES);
            let fill = match &leaf.kind {
                _ if !leaf.is_column => {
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
        let page = &layout.page;
        let fill = |byte: u8| (byte != page.space).then(|| page.char(byte).to_string());
        let mut unusual: BTreeMap<String, String> =
            fill(self.tail).map(|tail| (TAIL_KEY.into(), tail)).into_iter().collect();
        for (index, leaf) in layout.plan.leaves.iter().enumerate() {
            let sign = (self.signs[index] == SignStyle::Bare).then(|| BARE_SIGN.to_owned());
            unusual.extend(sign.or(fill(self.fills[index])).map(|habit| (key(leaf), habit)));
        }
        serde_json::to_string(&unusual).ok().filter(|_| !unusual.is_empty())
    }

    /// Entries for fields that this copybook lacks are passed over.
    pub fn from_metadata(layout: &Layout, metadata: Option<&String>) -> Habits {
        let unusual: BTreeMap<String, String> =
            metadata.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let page = &layout.page;
        let fill = |key: &str| {
            unusual.get(key).and_then(|fill| page.byte(fill.chars().next()?)).unwrap_or(page.space)
        };
        let mut habits = Habits { tail: fill(TAIL_KEY), ..Habits::usual(layout) };
        for (index, leaf) in layout.plan.leaves.iter().enumerate() {
            match leaf.kind {
                Kind::Text { .. } => habits.fills[index] = fill(&key(leaf)),
                _ if unusual.get(&key(leaf)).is_some_and(|sign| sign == BARE_SIGN) => {
                    habits.signs[index] = SignStyle::Bare
                }
                _ => {}
            }
        }
        habits
    }
}
