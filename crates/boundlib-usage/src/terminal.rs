//! The one guard between users' or peers' text and a terminal or a log.

use std::borrow::Cow;

/// Controls, line separators, and the marks that reorder the text around them.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with escapes such as `\n` and `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown.into()
}

/// Rows in columns two spaces apart, with no borders. Cells past the last of `right_aligned` are left out.
#[cfg(feature = "report")]
pub fn aligned(rows: &[Vec<String>], right_aligned: &[bool]) -> comfy_table::Table {
    use comfy_table::CellAlignment::{Left, Right};

    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.add_rows(rows.iter().map(|row| row.iter().take(right_aligned.len()).map(|cell| printable(cell))));
    for (column, &is_right) in table.column_iter_mut().zip(right_aligned) {
        column.set_padding((0, 2)).set_cell_alignment(if is_right { Right } else { Left });
    }
    table
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_would_steer_a_terminal_or_forge_a_line_is_spelled_out() {
        let shown = super::printable("é\n\u{1b}[2J\u{9b}\u{2028}\u{202e}\u{2066}");
        assert_eq!(shown, r"é\n\u{1b}[2J\u{9b}\u{2028}\u{202e}\u{2066}");
    }
}
