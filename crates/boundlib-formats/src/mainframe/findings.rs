//! What only a file's records can tell of its table: its habits, and which FILLER holds data.

use std::ops::Range;

use super::Layout;
use super::field::{Kind, Number, Storage};
use super::habits::{Frames, Habits};
use super::locate::Batch;
use super::plan::{Column, Leaf, View};
use crate::{Error, ImportOptions, Result};

pub(super) struct Findings {
    pub habits: Habits,
    /// By leaf: whether it is a column.
    is_kept: Vec<bool>,
    /// The FILLER that has only held its fill so far, and whose bytes no other field keeps.
    watched: Vec<usize>,
}

impl Findings {
    pub fn of_first_batch(
        layout: &Layout,
        options: &ImportOptions,
        batch: &Batch,
        frames: Frames,
    ) -> Result<Findings> {
        let leaves = &layout.plan.leaves;
        if options.records.byte_order.is_none() {
            check_byte_order(layout, batch)?;
        }
        let mut is_kept: Vec<bool> =
            leaves.iter().map(|leaf| !leaf.is_filler() || options.keep_filler).collect();
        // A table that is being appended to keeps the FILLER that it has.
        let existing = options.like.iter().flat_map(|schema| schema.flattened_fields());
        let existing: Vec<&String> = existing.map(|field| field.name()).collect();
        for column in &layout.plan.columns {
            column.visit_leaves(column.field.name(), &mut |name, leaf| {
                let is_it = |other: &&String| {
                    other.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
                };
                is_kept[leaf] = is_kept[leaf] || existing.iter().any(is_it);
            });
        }
        let shared = redefined_ranges(leaves);
        let is_shared = |leaf: &Leaf| {
            let range = shared[..shared.partition_point(|range| range.start <= leaf.nominal_offset)].last();
            leaf.view != View::Sole && range.is_some_and(|range| leaf.nominal_offset + leaf.size <= range.end)
        };
        let watched = (0..leaves.len())
            .filter(|&index| !is_kept[index] && !options.drop_filler && !is_shared(&leaves[index]));
        let mut findings =
            Findings { habits: Habits::observe(layout, batch, frames), watched: watched.collect(), is_kept };
        findings.learn(layout, batch);
        Ok(findings)
    }

    pub fn learn(&mut self, layout: &Layout, batch: &Batch) {
        for index in self.filler_with_data(layout, batch).collect::<Vec<_>>() {
            self.is_kept[index] = true;
        }
        self.watched.retain(|&index| !self.is_kept[index]);
        for (index, leaf) in layout.plan.leaves.iter().enumerate().filter(|(_, leaf)| leaf.kind.is_binary()) {
            let is_blank = |bytes: &[u8]| {
                bytes.len() == leaf.size && bytes.iter().all(|&byte| byte == layout.page.space)
            };
            self.habits.has_blanks[index] |= batch.values(leaf).any(is_blank);
        }
    }

    /// The FILLER that is no column, though in this batch it holds something else than its fill.
    pub fn filler_with_data<'a>(
        &'a self,
        layout: &'a Layout,
        batch: &'a Batch,
    ) -> impl Iterator<Item = usize> + 'a {
        self.watched.iter().copied().filter(|&index| {
            let fill = self.habits.fills[index];
            let differs = |bytes: &[u8]| bytes.iter().fold(0, |all, byte| all | (byte ^ fill)) != 0;
            batch.values(&layout.plan.leaves[index]).any(differs)
        })
    }

    pub fn columns(&self, layout: &Layout) -> Result<Vec<Column>> {
        let columns: Vec<_> =
            layout.plan.columns.iter().filter_map(|column| column.keeping(&self.is_kept)).collect();
        if columns.is_empty() {
            return Err(Error::Malformed(
                "the copybook has only FILLER. Name a field, or give --keep-filler.".into(),
            ));
        }
        Ok(columns)
    }
}

/// The stretches of the record that named fields of some REDEFINES cover, in order and apart.
fn redefined_ranges(leaves: &[Leaf]) -> Vec<Range<usize>> {
    let named = leaves.iter().filter(|leaf| !leaf.is_filler() && leaf.view != View::Sole);
    let mut ranges: Vec<_> = named.map(|leaf| leaf.nominal_offset..leaf.nominal_offset + leaf.size).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

/// Nothing declares the byte order of COMP-5, but a small number that is read in the wrong one is huge.
fn check_byte_order(layout: &Layout, batch: &Batch) -> Result<()> {
    let (mut big_bits, mut little_bits, mut passes_picture, mut first) = (0, 0, [false; 2], None);
    for leaf in layout.plan.leaves.iter().filter(|leaf| leaf.view != View::Other) {
        let Kind::Number(number @ Number { storage: Storage::Binary { is_native: true, .. }, .. }) =
            &leaf.kind
        else {
            continue;
        };
        first.get_or_insert(leaf.name());
        for bytes in batch.values(leaf).filter(|bytes| bytes.len() == leaf.size) {
            let reversed: Vec<u8> = bytes.iter().rev().copied().collect();
            let values =
                [bytes, &reversed].map(|bytes| number.decode(bytes, layout.page).ok().flatten().unwrap_or(0));
            big_bits += u64::from(values[0].unsigned_abs().max(1).ilog2());
            little_bits += u64::from(values[1].unsigned_abs().max(1).ilog2());
            passes_picture = [0, 1].map(|order| passes_picture[order] || !number.fits_picture(values[order]));
        }
    }
    // ASCII mostly comes from a PC. In EBCDIC it takes more to doubt that a mainframe wrote the file.
    let looks_little = passes_picture == [true, false] || (layout.page.is_ascii() && little_bits < big_bits);
    match first.filter(|_| looks_little) {
        None => Ok(()),
        Some(name) => Err(Error::Invalid(format!(
            "its COMP-5 fields, such as {name}, look little-endian, as a PC's compiler writes them. Give \
             --byte-order little, or --byte-order big if they are not."
        ))),
    }
}
