//! Row ids, which let an index stay as it is while deletes move rows up.
//!
//! Ids rise with position, so a row's position is its id less the deleted ids below it. Those are kept as gaps,
//! in a slot for each chunk of ids, after a slot that counts them up to the end of each chunk. A table has none
//! until its first delete, nor once its indexes have all been built afresh.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::numbers::{Numbers, bisect};
use super::slots::{self, Contents, SlotWriter, malformed};
use crate::error::Result;
use crate::limits::ROWS_MAX;
use crate::member::{Hidden, HiddenKind, TableState};
use crate::state::Edit;
use crate::store::Pager;
use crate::wire::{Put, Reader};

/// With a twentieth of them deleted at random, a chunk's gaps fill one page.
const CHUNK_IDS: u64 = 1 << 15;

const TOTALS_SLOT: u64 = 0;

/// The ids deleted up to the end of each of some chunks or gaps.
#[derive(Clone, Copy, Default)]
struct Totals<'a> {
    count: usize,
    numbers: Numbers<'a>,
}

impl<'a> Totals<'a> {
    fn read(reader: &mut Reader<'a>, count_max: u64) -> Result<Totals<'a>> {
        let count = reader.at_most(count_max)? as usize;
        Ok(Totals { count, numbers: Numbers::read(reader, count)? })
    }

    fn write(counts: impl Iterator<Item = u64>, out: &mut Vec<u8>) {
        let totals = counts.scan(0_u64, |total, count| {
            *total = total.wrapping_add(count);
            Some(*total)
        });
        let totals: Vec<u64> = totals.collect();
        out.put_varint(totals.len() as u64);
        Numbers::write(totals.into_iter(), out);
    }

    fn before(&self, index: usize) -> u64 {
        index.min(self.count).checked_sub(1).map_or(0, |last| self.numbers.get(last)).min(ROWS_MAX)
    }

    fn of(&self, index: usize) -> u64 {
        self.before(index + 1).saturating_sub(self.before(index))
    }
}

/// The runs of deleted ids in one chunk, counted from its start.
#[derive(Clone, Copy, Default)]
struct Gaps<'a> {
    totals: Totals<'a>,
    starts: Numbers<'a>,
}

impl<'a> Gaps<'a> {
    fn read(bytes: &'a [u8]) -> Result<Gaps<'a>> {
        let mut reader = Reader::new(bytes, "an index");
        let totals = Totals::read(&mut reader, CHUNK_IDS)?;
        Ok(Gaps { totals, starts: Numbers::read(&mut reader, totals.count)? })
    }

    fn write(gaps: &[Range<u64>]) -> Vec<u8> {
        let mut out = Vec::new();
        Totals::write(gaps.iter().map(|gap| gap.end - gap.start), &mut out);
        Numbers::write(gaps.iter().map(|gap| gap.start), &mut out);
        out
    }

    fn get(&self, index: usize) -> Range<u64> {
        let start = self.starts.get(index).min(CHUNK_IDS);
        start..start + self.totals.of(index)
    }
}

/// The ids of a table's rows at one commit.
pub(super) struct RowIds<'a> {
    pager: &'a Pager,
    /// The slots, and the first of them.
    deleted: Option<(&'a TableState, Contents)>,
}

fn position_of(table: &TableState) -> Option<usize> {
    table.hidden.iter().position(|hidden| hidden.kind == HiddenKind::DeletedIds)
}

impl<'a> RowIds<'a> {
    pub fn of(pager: &'a Pager, table: &'a TableState) -> Result<RowIds<'a>> {
        let slots = position_of(table).map(|position| &*table.hidden[position].table);
        let deleted =
            slots.map(|slots| slots::read_one(pager, slots, TOTALS_SLOT).map(|first| (slots, first)));
        Ok(RowIds { pager, deleted: deleted.transpose()? })
    }

    fn totals(&self) -> Result<Totals<'_>> {
        let Some((slots, first)) = &self.deleted else { return Ok(Totals::default()) };
        Totals::read(&mut Reader::new(first, "an index"), slots.rows - 1)
    }

    /// Replaces each number with what `convert` makes of it, given its chunk and that chunk's gaps.
    fn convert(
        &self,
        numbers: &mut [u64],
        chunk_of: impl Fn(&Totals, u64) -> Result<usize>,
        convert: impl Fn(u64, u64, u64, &Gaps) -> Result<u64>,
    ) -> Result<()> {
        let Some((slots, _)) = self.deleted else { return Ok(()) };
        let totals = self.totals()?;
        let chunks: Vec<usize> =
            numbers.iter().map(|&number| chunk_of(&totals, number)).collect::<Result<_>>()?;
        let mut needed: Vec<u64> = chunks.iter().map(|&chunk| chunk as u64 + 1).collect();
        needed.sort_unstable();
        needed.dedup();
        needed.retain(|&slot| totals.of(slot as usize - 1) > 0);
        let contents = slots::read(self.pager, slots, &needed)?;
        let gaps: Vec<Gaps> = contents.iter().map(|bytes| Gaps::read(bytes)).collect::<Result<_>>()?;
        for (number, chunk) in numbers.iter_mut().zip(chunks) {
            let gaps = needed.binary_search(&(chunk as u64 + 1)).map_or(Gaps::default(), |found| gaps[found]);
            *number = convert(*number, chunk as u64 * CHUNK_IDS, totals.before(chunk), &gaps)?;
        }
        Ok(())
    }

    /// Turns the ids of rows into their positions.
    pub fn to_positions(&self, ids: &mut [u64]) -> Result<()> {
        let chunk_of = |_: &Totals, id| Ok((id / CHUNK_IDS) as usize);
        self.convert(ids, chunk_of, |id, first_id, deleted, gaps| {
            let below = bisect(0..gaps.totals.count, |gap| Ok(gaps.starts.get(gap) <= id - first_id))?;
            let is_live = below == 0 || gaps.get(below - 1).end <= id - first_id;
            id.checked_sub(deleted + gaps.totals.before(below)).filter(|_| is_live).ok_or_else(malformed)
        })
    }

    /// Turns positions into ids.
    pub fn to_ids(&self, positions: &mut [u64]) -> Result<()> {
        let chunk_of = |totals: &Totals, position: u64| {
            let end_of = |chunk: usize| (chunk as u64 + 1).saturating_mul(CHUNK_IDS);
            bisect(0..totals.count, |chunk| Ok(end_of(chunk) <= position + totals.before(chunk + 1)))
        };
        self.convert(positions, chunk_of, |position, first_id, deleted, gaps| {
            let id_after = |gaps_below| position + deleted + gaps.totals.before(gaps_below);
            bisect(0..gaps.totals.count, |gap| Ok(first_id + gaps.get(gap).start <= id_after(gap)))
                .map(id_after)
        })
    }

    /// Notes in `table` that the rows at these positions are gone.
    pub fn delete(&self, edit: &mut Edit, table: &mut TableState, ranges: &[Range<u64>]) -> Result<()> {
        let mut bounds: Vec<u64> = ranges.iter().flat_map(|range| [range.start, range.end - 1]).collect();
        self.to_ids(&mut bounds)?;
        let mut by_chunk: BTreeMap<u64, Vec<Range<u64>>> = BTreeMap::new();
        for &[first, last] in bounds.as_chunks().0 {
            for chunk in first / CHUNK_IDS..=last / CHUNK_IDS {
                let within = |id: u64| id.saturating_sub(chunk * CHUNK_IDS).min(CHUNK_IDS);
                by_chunk.entry(chunk).or_default().push(within(first)..within(last + 1));
            }
        }
        let totals = self.totals()?;
        let mut counts: Vec<u64> = (0..totals.count).map(|chunk| totals.of(chunk)).collect();
        let mut writer = match self.deleted {
            Some((slots, _)) => SlotWriter::new(slots),
            None => SlotWriter::new(&*slots::empty()?),
        };
        for (chunk, mut gaps) in by_chunk {
            while writer.len() <= chunk + 1 {
                writer.write(edit, writer.len(), &Gaps::write(&[]))?;
            }
            for bytes in writer.read(self.pager, &[chunk + 1])? {
                let old = Gaps::read(&bytes)?;
                gaps.extend((0..old.totals.count).map(|gap| old.get(gap)));
            }
            gaps.sort_by_key(|gap| gap.start);
            gaps.dedup_by(|next, kept| {
                let touches = next.start <= kept.end;
                kept.end = if touches { kept.end.max(next.end) } else { kept.end };
                touches
            });
            counts.resize(counts.len().max(chunk as usize + 1), 0);
            counts[chunk as usize] = gaps.iter().map(|gap| gap.end - gap.start).sum();
            writer.write(edit, chunk + 1, &Gaps::write(&gaps))?;
        }
        let mut first = Vec::new();
        Totals::write(counts.into_iter(), &mut first);
        writer.write(edit, TOTALS_SLOT, &first)?;
        let hidden =
            Hidden { kind: HiddenKind::DeletedIds, parameters: Arc::new([]), table: writer.finish(edit)? };
        match position_of(table) {
            Some(position) => table.hidden[position] = hidden,
            None => table.hidden.push(hidden),
        }
        Ok(())
    }
}
