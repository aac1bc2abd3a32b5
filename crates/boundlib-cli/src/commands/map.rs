//! A picture of a library's blocks, from the first to the last.

use std::collections::{BTreeMap, HashMap};

use boundlib::{Owner, Span};

pub(super) const LEGEND: &str = "+ other members   @ tags   # the library's own   ~ waiting   . free";
const LINES_MAX: u64 = 8;

/// Lines of at most `width` cells, and the blocks in a cell. Each cell shows what fills most of it.
pub(super) fn draw(spans: &[Span], letters: &HashMap<&str, char>, width: usize) -> (Vec<String>, u64) {
    let total_blocks = spans.iter().map(|span| span.start + span.blocks).max().unwrap_or(0);
    let cell_blocks = total_blocks.div_ceil(width as u64 * LINES_MAX).max(1);
    let mut cells = vec![BTreeMap::<char, u64>::new(); total_blocks.div_ceil(cell_blocks) as usize];
    for span in spans {
        let symbol = match &span.owner {
            Owner::Member(name) => letters.get(&**name).copied().unwrap_or('+'),
            Owner::Tag(_) => '@',
            Owner::Waiting => '~',
            Owner::Free => '.',
            _ => '#',
        };
        let end = span.start + span.blocks;
        for cell in span.start / cell_blocks..end.div_ceil(cell_blocks) {
            let overlap = end.min((cell + 1) * cell_blocks) - span.start.max(cell * cell_blocks);
            *cells[cell as usize].entry(symbol).or_default() += overlap;
        }
    }
    let largest = |cell: &BTreeMap<char, u64>| {
        cell.iter().max_by_key(|(_, blocks)| **blocks).map_or('.', |(symbol, _)| *symbol)
    };
    (cells.chunks(width).map(|line| line.iter().map(largest).collect()).collect(), cell_blocks)
}
