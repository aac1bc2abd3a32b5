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

#[cfg(test)]
mod tests {
    #[test]
    fn what_would_steer_a_terminal_or_forge_a_line_is_spelled_out() {
        let shown = super::printable("é\n\u{1b}[2J\u{9b}\u{2028}\u{202e}\u{2066}");
        assert_eq!(shown, r"é\n\u{1b}[2J\u{9b}\u{2028}\u{202e}\u{2066}");
    }
}
