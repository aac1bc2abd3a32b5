//! What was not imported as it stood: an error, or a count for a note.

use std::collections::BTreeMap;

use super::Layout;
use super::decode::Flawed;
use super::locate::Batch;
use super::plan::{Leaf, View};
use super::segments::hex;
use crate::{Error, Report, Result};

#[derive(Default)]
pub(super) struct Tally {
    /// By leaf.
    fields: BTreeMap<usize, Count>,
    left_out: u64,
}

#[derive(Default)]
struct Count {
    count: u64,
    /// The first bad value.
    first: Option<String>,
}

impl Tally {
    /// Fails on the batch's first bad value, or counts them all.
    pub fn of_flaws(
        layout: &Layout,
        batch: &Batch,
        mut flawed: Vec<Flawed>,
        as_nulls: bool,
    ) -> Result<Tally> {
        let (leaves, mut tally) = (&layout.plan.leaves, Tally::default());
        let position = |flawed: &Flawed| flawed.first.0.at as usize + leaves[flawed.leaf].offset;
        flawed.sort_by_key(position);
        for flawed in &flawed {
            let (leaf, (slot, flaw)) = (&leaves[flawed.leaf], flawed.first);
            let (origin, offset) = batch.origin_of(position(flawed));
            let (name, bytes) = (leaf.name(), hex(slot.bytes(leaf, &batch.data)));
            let what = format!("{origin}: field {name} at offset {offset} has {}: {bytes}", flaw.describe());
            if leaf.view != View::Other && !as_nulls {
                let advice = match leaf.view {
                    View::First => {
                        "Its bytes are redefined, so say which records it applies to with --segment-field"
                    }
                    _ => "Check the copybook and --codepage",
                };
                return Err(Error::Malformed(format!("{what}. {advice}, or give --bad-values null.")));
            }
            tally.fields.insert(flawed.leaf, Count { count: flawed.count, first: Some(what) });
        }
        Ok(tally)
    }

    /// Counts the records that were left out, and the FILLER that holds something else than its fill.
    pub fn count_omissions(&mut self, layout: &Layout, batch: &Batch, fills: &[u8]) {
        self.left_out += batch.left_out;
        let watched = |(_, leaf): &(usize, &Leaf)| !leaf.is_column && leaf.view == View::Sole;
        for (index, leaf) in layout.plan.leaves.iter().enumerate().filter(watched) {
            let fill = fills[index];
            let values = batch.slots[leaf.run].iter().map(|slot| slot.bytes(leaf, &batch.data));
            let differs = |bytes: &&[u8]| bytes.iter().fold(0, |all, byte| all | (byte ^ fill)) != 0;
            if let count @ 1.. = values.filter(differs).count() as u64 {
                self.fields.entry(index).or_default().count += count;
            }
        }
    }

    pub fn merge(&mut self, later: Tally) {
        self.left_out += later.left_out;
        for (leaf, later) in later.fields {
            let field = self.fields.entry(leaf).or_default();
            field.count += later.count;
            field.first = field.first.take().or(later.first);
        }
    }

    pub fn leave_notes(&self, layout: &Layout, report: &Report) {
        let tallied = || self.fields.iter().map(|(&leaf, count)| (&layout.plan.leaves[leaf], count));
        let mut redefined = Vec::new();
        for (leaf, Count { count, first }) in tallied() {
            match first {
                Some(_) if leaf.view == View::Other => redefined.push(format!("{} ({count})", leaf.name())),
                Some(first) => report
                    .note(format!("Bad values of {} made null: {count}. First in {first}.", leaf.name())),
                None => {}
            }
        }
        if !redefined.is_empty() {
            report.note(format!(
                "Redefinitions are null where their bytes hold something else: {}. --segment-field says which applies.",
                shortened(redefined)
            ));
        }
        let fillers =
            tallied().filter(|(leaf, _)| !leaf.is_column).map(|(leaf, _)| leaf.nominal_offset.to_string());
        let fillers = shortened(fillers.collect());
        if !fillers.is_empty() {
            report.note(format!(
                "FILLER at offset {fillers} holds data, which was left out. --keep-filler keeps it."
            ));
        }
        if self.left_out > 0 {
            report.note(format!("Records left out by --segment: {}.", self.left_out));
        }
    }
}

fn shortened(mut items: Vec<String>) -> String {
    const SHOWN: usize = 8;
    if items.len() > SHOWN {
        let more = items.split_off(SHOWN).len();
        items.push(format!("and {more} more"));
    }
    items.join(", ")
}
