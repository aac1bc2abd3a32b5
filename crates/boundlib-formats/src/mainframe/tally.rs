//! What was not imported as it stood: a bad record, or a count for a note.

use std::collections::BTreeMap;

use super::Layout;
use super::decode::Flawed;
use super::locate::{Batch, Slot};
use super::number::Flaw;
use super::plan::View;
use super::segments::hex;
use crate::{BadValues, Error, ImportOptions, Report, Result};

const OR_TOLERATE: &str = "or give --reject FILE or --bad-values null.";

#[derive(Default)]
pub(super) struct Tally {
    /// Values that were made null, by leaf.
    fields: BTreeMap<usize, Count>,
    /// The same for values that `--type` cannot hold.
    misfits: Count,
    /// The records of each segment.
    by_segment: Vec<u64>,
    /// The segment value of a record that was left out.
    left_out_value: Option<String>,
}

#[derive(Default)]
struct Count {
    count: u64,
    /// The first bad value.
    first: Option<String>,
}

impl Count {
    fn add(&mut self, later: Count) {
        self.count += later.count;
        self.first = self.first.take().or(later.first);
    }
}

pub(super) struct BadRow {
    pub row: usize,
    pub cause: String,
    pub advice: String,
}

impl Tally {
    /// Counts the values that may be null, and lists the rows that have others: one more than `rejects_max` at most.
    pub fn of(
        layout: &Layout,
        batch: &Batch,
        flawed: Vec<Flawed>,
        misfits: Vec<(usize, String)>,
        options: &ImportOptions,
        rejects_max: usize,
    ) -> (Tally, Vec<BadRow>) {
        let (leaves, as_nulls) = (&layout.plan.leaves, options.bad_values == Some(BadValues::Null));
        let (by_segment, left_out_value) = (batch.by_segment.clone(), batch.left_out_value.clone());
        let mut tally = Tally { by_segment, left_out_value, ..Tally::default() };
        let locate = |leaf: usize, slot: Slot| batch.row_of(slot.at as usize + leaves[leaf].offset);
        let describe = |leaf: usize, (slot, flaw): (Slot, Flaw)| {
            let (offset, bytes) = (locate(leaf, slot).1, hex(slot.bytes(&leaves[leaf], &batch.data)));
            format!("field {} at offset {offset} has {}: {bytes}", leaves[leaf].name(), flaw.describe())
        };
        let mut fatal = Vec::new();
        for Flawed { leaf, mut values } in flawed {
            if Some(leaf) == layout.plan.selector {
                values
                    .retain(|(slot, _)| !layout.segments.names_bytes(slot.bytes(&leaves[leaf], &batch.data)));
            }
            if leaves[leaf].view != View::Other && !as_nulls {
                let bad = values.extract_if(.., |(_, flaw)| *flaw != Flaw::Blanks);
                fatal.extend(bad.map(|value| (locate(leaf, value.0), leaf, value)));
            }
            if let Some(&first) = values.first() {
                let first =
                    format!("{}: {}", batch.records[locate(leaf, first.0).0].origin, describe(leaf, first));
                tally.fields.insert(leaf, Count { count: values.len() as u64, first: Some(first) });
            }
        }
        fatal.sort_by_key(|(place, ..)| *place);
        fatal.dedup_by_key(|((row, _), ..)| *row);
        let bad_row = |((row, _), leaf, value): ((usize, usize), usize, _)| {
            let advice = match leaves[leaf].view {
                View::First => {
                    "Its bytes are redefined, so say which records it applies to with --segment-field"
                }
                _ => "Check the copybook and --codepage",
            };
            BadRow { row, cause: describe(leaf, value), advice: format!("{advice}, {OR_TOLERATE}") }
        };
        let mut bad_rows: Vec<_> =
            fatal.into_iter().take(rejects_max.saturating_add(1)).map(bad_row).collect();
        if as_nulls {
            let first =
                misfits.iter().min().map(|(row, cause)| format!("{}: {cause}", batch.records[*row].origin));
            tally.misfits = Count { count: misfits.len() as u64, first };
        } else {
            let advice = format!("Give another --type, {OR_TOLERATE}");
            bad_rows.extend(misfits.into_iter().map(|(row, cause)| BadRow {
                row,
                cause,
                advice: advice.clone(),
            }));
            bad_rows.sort_by_key(|bad| bad.row);
            bad_rows.dedup_by_key(|bad| bad.row);
        }
        (tally, bad_rows)
    }

    pub fn merge(&mut self, later: Tally) {
        self.by_segment.resize(later.by_segment.len(), 0);
        self.by_segment.iter_mut().zip(later.by_segment).for_each(|(count, later)| *count += later);
        self.left_out_value = self.left_out_value.take().or(later.left_out_value);
        self.misfits.add(later.misfits);
        later.fields.into_iter().for_each(|(leaf, later)| self.fields.entry(leaf).or_default().add(later));
    }

    /// Leaves the notes, or refuses a file of which no record was taken.
    pub fn conclude(&self, layout: &Layout, report: &Report) -> Result<()> {
        let mut redefined = Vec::new();
        for (&leaf, Count { count, first }) in &self.fields {
            let (leaf, first) = (&layout.plan.leaves[leaf], first.as_deref().unwrap_or_default());
            if leaf.view == View::Other {
                redefined.push(format!("{} ({count})", leaf.name()));
            } else {
                report.note(format!("Bad values of {} made null: {count}. First in {first}.", leaf.name()));
            }
        }
        if let Count { count, first: Some(first) } = &self.misfits {
            report.note(format!("Values that do not fit their --type made null: {count}. First in {first}."));
        }
        if !redefined.is_empty() {
            report.note(format!(
                "Redefinitions are null where their bytes hold something else: {}. --segment-field says which applies.",
                shortened(redefined)
            ));
        }
        let Some(example) = &self.left_out_value else { return Ok(()) };
        let counts = || {
            self.by_segment
                .iter()
                .enumerate()
                .map(|(segment, &count)| (layout.segments.is_left_out(segment), segment, count))
        };
        let left_out: u64 = counts().filter(|(is_left_out, ..)| *is_left_out).map(|(.., count)| count).sum();
        let unmatched = counts().filter(|&(is_left_out, _, count)| !is_left_out && count == 0);
        let unmatched =
            shortened(unmatched.map(|(_, segment, _)| layout.segments.value(segment).to_owned()).collect());
        if left_out == self.by_segment.iter().sum::<u64>() {
            return Err(Error::Invalid(format!(
                "--segment leaves out all {left_out} records: none has the value {unmatched}, and the first has \
                 {example}. Check the values."
            )));
        }
        report.note(format!("Records left out by --segment: {left_out}."));
        if !unmatched.is_empty() {
            report.note(format!(
                "No record has the --segment value {unmatched}. One that was left out has {example}."
            ));
        }
        Ok(())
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
