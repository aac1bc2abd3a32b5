//! Checking bounds against their table's rows.

use super::{Bounds, ZONES_AT_ONCE, measure};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::table::TableSnapshot;

/// What is wrong with the table's bounds, if they could make a filter miss a row.
pub(crate) fn fault(table: &TableSnapshot) -> Result<Option<String>> {
    match are_true(table) {
        Ok(true) => Ok(None),
        Ok(false) | Err(Error::Corrupt(_)) => {
            Ok(Some("its bounds disagree with the rows; `boundlib compact` builds them again".into()))
        }
        Err(other) => Err(other),
    }
}

fn are_true(table: &TableSnapshot) -> Result<bool> {
    let Some(bounds) = Bounds::of(&table.state)? else { return Ok(true) };
    let (sizes, columns) =
        (bounds.sizes(table.pager())?, Vec::from_iter(0..table.state.definition.columns.len()));
    let (mut start, mut are_true) = (0, true);
    for (first, sizes) in (0_u64..).step_by(ZONES_AT_ONCE).zip(sizes.chunks(ZONES_AT_ONCE)) {
        let zones = bounds.zones(table.pager(), first, sizes)?;
        let sizes = Vec::from_iter(zones.iter().map(|zone| zone.rows));
        start = measure::visit_pieces(table, &columns, (start, &sizes), |zone, id, array| {
            are_true &= zones[zone].summaries.get(&id).is_none_or(|summary| summary.is_true_of(array));
            interrupt::check()
        })?;
    }
    Ok(are_true)
}
