//! Bounds: what each column holds in each zone of rows, so that a filter can skip the zone.
//!
//! 1. Zones cover the table's first rows, one after another. The rows after them, normally fewer than a zone,
//!    are always read. So a small append changes nothing here, and a small table has no bounds.
//! 2. Bounds may be wider than the rows, never narrower. Changes widen them, and `compact` tightens them.
//! 3. Replay widens and shrinks zones, but makes none: it would have to read the table's pages. Those rows stay
//!    uncovered until the next append.
//! 4. Bounds hold nothing that the rows don't. If they are damaged, reads do without them and changes drop them.

mod check;
mod measure;
mod stored;
mod zone;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use check::fault;
pub(super) use measure::Measurer;
pub(super) use stored::Bounds;
pub(super) use zone::summaries_of;

use super::TableSnapshot;
use super::rewrite::Update;
use crate::error::{Error, Result};
use crate::member::{Body, TableState};
use crate::predicate::Summary;
use crate::state::Edit;
use zone::Zone;

/// A lookup by bounds reads this many rows, about 250 KiB of a typical table. Bounds then take 0.2% of it.
pub(super) const ZONE_ROWS: usize = 8192;

/// An append gives bounds to a table that has none only if that means reading no more rows than this.
const CATCH_UP_ROWS_MAX: u64 = 1 << 20;

/// Zones that are read or made at a time, to bound the memory that they take.
const ZONES_AT_ONCE: usize = 512;

/// Runs `change` on the table's bounds, if it has any.
fn maintain(
    edit: &mut Edit,
    table: &mut TableState,
    change: impl FnOnce(&mut Edit, &TableState, &mut Bounds) -> Result<()>,
) -> Result<()> {
    let freed_before = edit.effects.freed.len();
    let last_freed = edit.effects.freed.last().copied();
    let changed = Bounds::of(table).and_then(|bounds| {
        bounds.map(|mut bounds| change(edit, table, &mut bounds).map(|()| bounds)).transpose()
    });
    match changed {
        Ok(bounds) => bounds.into_iter().for_each(|bounds| bounds.put_in(table)),
        Err(Error::Corrupt(_)) => {
            // The old bounds are freed whole, so what the change had freed of them is taken back.
            edit.effects.freed.truncate(freed_before.saturating_sub(1));
            edit.effects.freed.extend(last_freed);
            forget(edit, table)?;
        }
        Err(other) => return Err(other),
    }
    Ok(())
}

/// Frees the table's bounds.
pub(crate) fn forget(edit: &mut Edit, table: &mut TableState) -> Result<()> {
    let Some(zones) = stored::take_from(table) else { return Ok(()) };
    zones.trees.iter().try_for_each(|tree| edit.free_tree(tree))
}

/// Brings the zones up to date after rows were appended. `measured` are zones of the last of them, if any.
fn cover(edit: &mut Edit, name: &str, table: &mut TableState, measured: &[zone::Encoded]) -> Result<()> {
    if edit.is_replaying() || (measured.is_empty() && table.rows < ZONE_ROWS as u64) {
        return Ok(());
    }
    let first_measured = table.rows - measured.iter().map(|zone| u64::from(zone.rows)).sum::<u64>();
    if !stored::is_in(table) {
        if first_measured > CATCH_UP_ROWS_MAX {
            return Ok(());
        }
        Bounds::empty()?.put_in(table);
    }
    let gap_of = |covered_rows: u64| {
        let rows = first_measured.saturating_sub(covered_rows);
        // Only zones that follow it are a reason to close a short one.
        covered_rows..covered_rows + if measured.is_empty() { rows - rows % ZONE_ROWS as u64 } else { rows }
    };
    if measured.is_empty() && stored::covered_rows(table).is_some_and(|rows| gap_of(rows).is_empty()) {
        return Ok(());
    }
    maintain(edit, table, |edit, table, bounds| {
        read_back(edit, (name, table), gap_of(bounds.covered_rows), &measure::light_columns(table), bounds)?;
        bounds.append(edit, measured)
    })
}

/// Adds zones for `rows`, which follow those of `bounds`, from what the table's pages hold.
fn read_back(
    edit: &mut Edit,
    (name, table): (&str, &TableState),
    rows: Range<u64>,
    columns: &[usize],
    bounds: &mut Bounds,
) -> Result<()> {
    let view = edit.view(name, Arc::new(table.clone()));
    for start in rows.clone().step_by(ZONES_AT_ONCE * ZONE_ROWS) {
        let count = (rows.end - start).min((ZONES_AT_ONCE * ZONE_ROWS) as u64) as usize;
        let mut zones: Vec<_> =
            (0..count).step_by(ZONE_ROWS).map(|at| Zone::new((count - at).min(ZONE_ROWS))).collect();
        measure::fill(&view, columns, start, &mut zones)?;
        bounds.append(edit, &zones.iter().map(Zone::encode).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// After the pages of `source`, whose columns are the table's, were appended.
pub(super) fn adopted(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    source: &TableSnapshot,
) -> Result<()> {
    let ids = |table: &TableState| table.definition.declaration.column_ids.clone();
    let (theirs, ours) = (ids(&source.state), ids(table));
    let (mut zones, mut is_loose) = (Vec::new(), false);
    let read = Bounds::of(&source.state).and_then(|bounds| {
        let Some(bounds) = bounds else { return Ok(()) };
        is_loose = bounds.is_loose;
        let sizes = bounds.sizes(source.pager())?;
        bounds.read(source.pager(), 0..sizes.len() as u64, |number, bytes| {
            zones.push(Zone::decode(sizes[number as usize], bytes)?.renumbered(&theirs, &ours).encode());
            Ok(())
        })
    });
    // Any zones that were read before the damage are good.
    read.or_else(|error| if let Error::Corrupt(_) = error { Ok(()) } else { Err(error) })?;
    let uncovered = source.len().saturating_sub(zones.iter().map(|zone| u64::from(zone.rows)).sum());
    // For a moment the table is described as ending where the source's zones do.
    table.rows -= uncovered;
    let covered = cover(edit, name, table, &zones);
    table.rows += uncovered;
    covered.and_then(|()| cover(edit, name, table, &[]))?;
    if is_loose { loosen(edit, table) } else { Ok(()) }
}

/// Widens the zones that `update` has put values in.
pub(super) fn updated(edit: &mut Edit, table: &mut TableState, update: &Update) -> Result<()> {
    maintain(edit, table, |edit, table, bounds| {
        let (mut touched, mut end, mut done) = (Vec::new(), 0, 0);
        let covered = &update.rows[..update.rows.partition_point(|&row| row < bounds.covered_rows)];
        let sizes = if covered.is_empty() { return Ok(()) } else { bounds.sizes(edit.pager())? };
        for (number, &rows) in (0_u64..).zip(sizes.iter()) {
            end += u64::from(rows);
            if covered.get(done).is_some_and(|&row| row < end) {
                let count = covered[done..].partition_point(|&row| row < end);
                touched.push((number, done..done + count));
                done += count;
            }
        }
        let (mut widened, mut positions) = (Vec::new(), touched.iter());
        bounds.read(edit.pager(), touched.iter().map(|zone| zone.0), |number, bytes| {
            let (mut zone, mut is_wider) = (Zone::decode(sizes[number as usize], bytes)?, false);
            let positions = positions.next().map_or(0..0, |zone| zone.1.clone());
            for (&column, values) in update.columns.iter().zip(&update.values.columns) {
                let summary = Summary::of(&values.slice(positions.start, positions.len()));
                is_wider |= zone.widen(table.definition.declaration.column_ids[column], summary);
            }
            widened.extend(is_wider.then(|| (number, zone.encode())));
            Ok(())
        })?;
        bounds.is_loose = true;
        bounds.replace(edit, &widened)
    })
}

/// Takes the rows of `ranges`, which are ascending, out of their zones.
pub(super) fn deleted(edit: &mut Edit, table: &mut TableState, ranges: &[Range<u64>]) -> Result<()> {
    maintain(edit, table, |edit, _, bounds| {
        if ranges.first().is_none_or(|first| first.start >= bounds.covered_rows) {
            return Ok(());
        }
        let (mut shrunk, mut start, mut rest) = (Vec::new(), 0, ranges);
        for (number, &rows) in (0_u64..).zip(bounds.sizes(edit.pager())?.iter()) {
            let end = start + u64::from(rows);
            while rest.first().is_some_and(|range| range.end <= start) {
                rest = &rest[1..];
            }
            let inside = rest.iter().take_while(|range| range.start < end);
            let lost: u64 = inside.map(|range| range.end.min(end) - range.start.max(start)).sum();
            shrunk.extend((lost > 0).then(|| (number, rows - lost as u16)));
            bounds.covered_rows -= lost;
            start = end;
        }
        bounds.is_loose = true;
        bounds.resize(edit, &shrunk)
    })
}

/// Notes that the bounds tell of values that the table no longer has, as after dropping a column.
pub(crate) fn loosen(edit: &mut Edit, table: &mut TableState) -> Result<()> {
    maintain(edit, table, |_, _, bounds| {
        bounds.is_loose = true;
        Ok(())
    })
}

/// For columns that are new, or whose stored values were changed by other means than an update.
pub(crate) fn remeasure(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    columns: &[usize],
) -> Result<()> {
    if columns.is_empty() {
        return Ok(());
    }
    maintain(edit, table, |edit, table, bounds| {
        let (view, sizes, mut start) =
            (edit.view(name, Arc::new(table.clone())), bounds.sizes(edit.pager())?, 0);
        for (first, sizes) in (0_u64..).step_by(ZONES_AT_ONCE).zip(sizes.chunks(ZONES_AT_ONCE)) {
            let mut zones = bounds.zones(edit.pager(), first, sizes)?;
            start = measure::fill(&view, columns, start, &mut zones)?;
            bounds.replace(edit, &(first..).zip(zones.iter().map(Zone::encode)).collect::<Vec<_>>())?;
        }
        Ok(())
    })
}

/// Makes a table's bounds afresh, unless they are whole, true and as tight as they can be.
pub(crate) fn tighten(edit: &mut Edit, name: &str) -> Result<()> {
    let Body::Table(table) = &edit.member(name)?.body.clone() else { return Ok(()) };
    let is_tight = |bounds: Bounds| !bounds.is_loose && table.rows - bounds.covered_rows < ZONE_ROWS as u64;
    match Bounds::of(table).map(|bounds| bounds.map_or(table.rows < ZONE_ROWS as u64, is_tight)) {
        Ok(true) if fault(&edit.view(name, table.clone()))?.is_none() => Ok(()),
        Ok(_) | Err(Error::Corrupt(_)) => rebuild(edit, name),
        Err(other) => Err(other),
    }
}

/// Makes a table's bounds afresh. The old ones may be all that is left of a deleted value.
pub(crate) fn rebuild(edit: &mut Edit, name: &str) -> Result<()> {
    let mut table = TableState::clone(&*edit.table(name)?);
    if table.rows < ZONE_ROWS as u64 && !stored::is_in(&table) {
        return Ok(());
    }
    edit.require_checkpoint();
    forget(edit, &mut table)?;
    if table.rows >= ZONE_ROWS as u64 {
        let (mut bounds, columns) = (Bounds::empty()?, Vec::from_iter(0..table.definition.columns.len()));
        read_back(edit, (name, &table), 0..table.rows, &columns, &mut bounds)?;
        bounds.put_in(&mut table);
    }
    edit.put_table(name, table)
}
