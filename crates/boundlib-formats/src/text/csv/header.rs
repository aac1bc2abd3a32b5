//! Which of a file's first rows names the columns, if any does.

use std::collections::HashSet;

use arrow_schema::Schema;

use super::sample::{Row, usual_width};
use super::split::Dialect;
use crate::text::evidence::{Evidence, Missing, readings_of};
use crate::text::number::plain_integer;

/// Whether the row has names enough for `width` columns. The first may lack one, as an index does.
fn could_name(row: &Row, width: usize) -> bool {
    2 * (1 + row.cells.iter().skip(1).filter(|cell| !cell.is_empty()).count()) > width
}

/// Whether the first row has a word above a column of numbers or dates.
pub(super) fn names_the_rows_below(rows: &[Row]) -> bool {
    let [top, below @ ..] = rows else { return false };
    let is_name = |column: usize| !top.cells[column].is_empty() && !top.is_typed(column);
    !below.is_empty()
        && (0..top.cells.len()).any(|column| is_name(column) && below.iter().all(|row| row.is_typed(column)))
}

/// R writes no name for its column of row names, which are all different.
pub(super) fn lacks_name_of_row_names(rows: &[Row], dialect: Dialect) -> bool {
    let [top, below @ ..] = rows else { return false };
    let width = top.cells.len() + 1;
    let mut row_names = HashSet::new();
    // With commas, rows one field too long more often have a decimal comma, or a comma in some name.
    let is_row_name = |row: &Row| dialect.delimiter != b',' || row.quoted[0];
    below.first().is_some_and(|next| next.start == top.end)
        && !(0..width).any(|column| top.is_typed(column))
        && top.width_without_empty_end() == width - 1
        && below
            .iter()
            .all(|row| row.cells.len() == width && is_row_name(row) && row_names.insert(&row.cells[0]))
        && below.iter().any(|row| row.width_without_empty_end() == width)
        && !names_the_rows_below(below)
        && (width > 2 || top.is_all_quoted())
}

/// Whether rows above the header are a table of their own, and no title or list of settings.
pub(super) fn holds_a_table(above: &[Row]) -> bool {
    above.chunk_by(|one, next| one.width_without_empty_end() == next.width_without_empty_end()).any(|rows| {
        let (width, last) = (rows[0].width_without_empty_end(), &rows[rows.len() - 1]);
        let is_all_typed = (0..width).all(|column| last.is_typed(column));
        width > 1
            && ((names_the_rows_below(rows) && (rows.len() > 2 || is_all_typed))
                || (width > 2 && rows.len() > 2))
    })
}

/// The first row that is as wide as the data and mostly filled. Titles and group names are neither.
pub(super) fn header_index(rows: &[Row]) -> usize {
    let (usual, _) = usual_width(rows);
    let data = rows.iter().filter(|row| row.cells.len() == usual);
    let width = data.map(Row::width_without_empty_end).max().unwrap_or(0);
    // A first row just one short is a header that lacks a name, and the rows will say so.
    let one_short = |row: &Row| {
        width > 2
            && row.cells.len() + 1 == width
            && rows.get(1).is_some_and(|next| {
                next.start == row.end
                    && next.cells.len() == usual
                    && row.cells.iter().all(|cell| readings_of(cell) == 0)
            })
    };
    let found = rows.iter().position(|row| row.cells.len() >= width && could_name(row, width));
    found.filter(|_| !rows.first().is_some_and(one_short)).unwrap_or(0)
}

/// Whether `top` has numbers or dates wherever the rows below do, other than years or column numbers.
pub(super) fn looks_like_data(top: &Row, below: &[Row], table: Option<&Schema>, missing: &Missing) -> bool {
    if let Some(table) = table {
        let is_name = |cell: &Vec<u8>| {
            table.fields().iter().any(|field| field.name().as_bytes().eq_ignore_ascii_case(cell))
        };
        let mut fields = table.fields().iter().enumerate();
        if top.cells.iter().any(is_name) {
            return false;
        } else if fields.any(|(column, field)| field.data_type().is_primitive() && top.is_typed(column)) {
            return true;
        }
    }
    let mut unlike_a_name = false;
    for (index, cell) in top.cells.iter().enumerate() {
        let column = Evidence::of(below.iter().map(|row| row.cells.get(index).map(Vec::as_slice)), missing);
        if column.readings == 0 || cell.is_empty() || missing.matches(cell) {
            continue;
        }
        if column.readings & readings_of(cell) == 0 {
            if column.filled > 0 || below.is_empty() && readings_of(cell) == 0 {
                return false;
            }
            continue;
        }
        unlike_a_name |= plain_integer(cell).is_none_or(|number| !(1900..2100).contains(&number));
    }
    let numbered = top
        .cells
        .iter()
        .filter(|cell| !cell.is_empty())
        .zip(0..)
        .all(|(cell, number)| plain_integer(cell) == Some(number));
    unlike_a_name && !numbered
}

pub(crate) fn name_columns(header: &[Vec<u8>], width: usize, notes: &mut Vec<String>) -> Vec<String> {
    let given: Vec<_> = header.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
    let (reserved, mut seen): (HashSet<_>, _) = (given.iter().collect(), HashSet::new());
    let mut renamed = None;
    let names = (0..width).map(|index| {
        let stem = given.get(index).filter(|name| !name.is_empty());
        if let Some(name) = stem.filter(|name| seen.insert(*name)) {
            return name.clone();
        }
        let mut name = format!("{}_{}", stem.map_or("column", String::as_str), index + 1);
        while reserved.contains(&name) {
            name.push('_');
        }
        if stem.is_some() {
            renamed.get_or_insert(name.clone());
        }
        name
    });
    let names = names.collect();
    notes.extend(
        renamed.map(|name| format!("columns that repeat a name got their position added, as in {name:?}")),
    );
    names
}
