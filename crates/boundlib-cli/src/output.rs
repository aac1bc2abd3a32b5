//! What commands print. Results go to standard output and messages to standard error, and no name or value
//! reaches either with its control characters.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use serde_json::Value;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::{Error, Result};

/// Controls, line separators, and the marks that reorder the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, kept: &[char], escaped: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !kept.contains(&character) {
            safe.push_str(&escaped(character))
        } else {
            safe.push(character)
        }
    }
    safe
}

/// `text` on one line, with escapes such as `\n` and `\u{1b}`.
pub(crate) fn safe(text: &str) -> Cow<'_, str> {
    if text.contains(is_unsafe) {
        escape(text, &[], |character| character.escape_default().to_string()).into()
    } else {
        text.into()
    }
}

/// Lines of CSV or JSON for a terminal. The escapes are JSON's, so JSON keeps its meaning.
fn safe_lines(text: &str) -> String {
    escape(text, &['\n', '\t'], |character| format!("\\u{:04x}", u32::from(character)))
}

/// Prints a line of results. Unlike `println!`, it does not panic on a closed pipe.
pub(crate) fn line(text: impl AsRef<str>) -> Result {
    Ok(writeln!(io::stdout(), "{}", safe(text.as_ref()))?)
}

/// Prints `note: ...` or `error: ...`.
pub(crate) fn message(kind: &str, text: &str) {
    let lines: Vec<_> = text.lines().map(|line| safe(line.trim_start())).collect();
    let _ = writeln!(io::stderr(), "{kind}: {}", lines.join(&format!("\n{:1$}", "", kind.len() + 2)));
}

pub(crate) fn notes(notes: &[String]) {
    notes.iter().for_each(|note| message("note", note));
}

pub(crate) fn json(value: &impl Serialize) -> Result {
    let text = serde_json::to_string_pretty(value).map_err(Error::failed)?;
    Ok(writeln!(io::stdout(), "{}", safe_lines(&text))?)
}

/// The flags of a command that moves data and says what it did.
#[derive(clap::Args)]
pub(crate) struct Reporting {
    /// Report as JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Report what the I/O cost
    #[arg(long)]
    pub(crate) stats: bool,
}

impl Reporting {
    /// Prints the `result` object or its `summary`, and the `stats` if they were asked for.
    pub(crate) fn print(
        &self,
        result: &impl Serialize,
        summary: &[String],
        stats: &impl Serialize,
    ) -> Result {
        if self.json {
            let mut result = serde_json::to_value(result).map_err(Error::failed)?;
            if let Some(result) = result.as_object_mut().filter(|_| self.stats) {
                result.insert("stats".into(), serde_json::to_value(stats).map_err(Error::failed)?);
            }
            return json(&result);
        }
        summary.iter().try_for_each(line)?;
        if self.stats { print_stats(stats) } else { Ok(()) }
    }
}

/// Prints counters to standard error, one a line, under the names that they have in JSON.
pub(crate) fn print_stats(stats: &impl Serialize) -> Result {
    fn flatten(name: String, value: Value, lines: &mut Vec<(String, String)>) {
        let child = |key: &dyn std::fmt::Display| {
            if name.is_empty() { key.to_string() } else { format!("{name}.{key}") }
        };
        match value {
            Value::Null => {}
            Value::Object(entries) => {
                entries.into_iter().for_each(|(key, value)| flatten(child(&key), value, lines))
            }
            Value::Array(items) => {
                items.into_iter().enumerate().for_each(|(key, value)| flatten(child(&key), value, lines))
            }
            Value::String(text) => lines.push((name, text)),
            Value::Number(number) => {
                lines.push((
                    name,
                    number.as_u64().map_or_else(|| format!("{:.3}", number.as_f64().unwrap_or(0.0)), count),
                ));
            }
            other => lines.push((name, other.to_string())),
        }
    }
    let mut lines = Vec::new();
    flatten(String::new(), serde_json::to_value(stats).map_err(Error::failed)?, &mut lines);
    let width = lines.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    for (name, value) in lines {
        let _ = writeln!(io::stderr(), "{:width$}  {}", safe(&name), safe(&value));
    }
    Ok(())
}

/// `1,234,567`
pub(crate) fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 row`, `2 rows`
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `1.50 MiB`
pub(crate) fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// The width of the terminal on standard output, if there is one.
pub(crate) fn terminal_width() -> Option<usize> {
    let stdout = io::stdout();
    let columns =
        || rustix::termios::tcgetwinsize(&stdout).ok().map(|size| size.ws_col).filter(|&columns| columns > 0);
    stdout.is_terminal().then(|| columns().unwrap_or(80).into())
}

/// Safe text of at most `width_max` cells.
pub(crate) fn shorten(text: &str, width_max: usize) -> String {
    let text = safe(text);
    if text.width() <= width_max {
        return text.into_owned();
    }
    let mut width = 0;
    let fits = |character: &char| {
        width += character.width().unwrap_or(0);
        width < width_max
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Columns of text in line.
pub(crate) struct Columns {
    pub(crate) widths: Vec<usize>,
    right_aligned: Vec<bool>,
}

impl Columns {
    pub(crate) fn fitting(rows: &[Vec<String>], right_aligned: &[bool]) -> Self {
        let width = |index| {
            rows.iter().filter_map(|row| row.get(index)).map(|cell: &String| safe(cell).width()).max()
        };
        let widths = (0..right_aligned.len()).map(|index| width(index).unwrap_or(0)).collect();
        Self { widths, right_aligned: right_aligned.to_vec() }
    }

    pub(crate) fn print(&self, rows: &[Vec<String>]) -> Result {
        let mut text = String::new();
        for row in rows {
            for ((cell, width), &right) in row.iter().zip(&self.widths).zip(&self.right_aligned) {
                let cell = safe(cell);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                text.extend(if right { [&padding, &*cell, "  "] } else { [&*cell, &padding, "  "] });
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

/// Prints rows in line, each column as wide as its widest cell.
pub(crate) fn table(rows: &[Vec<String>], right_aligned: &[bool]) -> Result {
    Columns::fitting(rows, right_aligned).print(rows)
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
