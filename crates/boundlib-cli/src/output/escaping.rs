//! CSV and JSON on their way to a terminal.

use std::io::{self, IsTerminal, Write};

use boundlib_usage::terminal::is_unprintable;

/// Keeps the lines and tabs. The escapes are JSON's, so JSON keeps its meaning.
pub(super) fn safe_lines(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) && !matches!(character, '\n' | '\t') {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Standard output for lines of users' text, which are escaped if it is a terminal.
pub(crate) fn text_stream() -> Box<dyn Write + Send> {
    if io::stdout().is_terminal() { Box::new(Escaping(Vec::new())) } else { Box::new(io::stdout()) }
}

/// Holds back a last partial line, which may end inside a character.
struct Escaping(Vec<u8>);

impl Write for Escaping {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (lines, rest) =
            bytes.split_at(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1));
        self.0.extend_from_slice(lines);
        if !lines.is_empty() {
            self.flush()?;
        }
        self.0.extend_from_slice(rest);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let text = safe_lines(&String::from_utf8_lossy(&std::mem::take(&mut self.0)));
        io::stdout().write_all(text.as_bytes())
    }
}
