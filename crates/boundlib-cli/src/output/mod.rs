//! What commands print. Results go to standard output and messages to standard error, and no name or value
//! reaches either with its control characters.

mod columns;
mod escaping;
mod types;

use std::io::{self, IsTerminal, Write};

use boundlib_usage::terminal::{aligned, printable};
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::columns::{Columns, shorten, table};
use self::escaping::safe_lines;
pub(crate) use self::escaping::text_stream;
pub(crate) use self::types::type_name;
use crate::{Error, Result};

/// Prints a line of results. Unlike `println!`, it does not panic on a closed pipe.
pub(crate) fn line(text: impl AsRef<str>) -> Result {
    Ok(writeln!(io::stdout(), "{}", printable(text.as_ref()))?)
}

/// Prints `note: ...` or `error: ...`.
pub(crate) fn message(kind: &str, text: &str) {
    let lines: Vec<_> = text.lines().map(|line| printable(line.trim_start())).collect();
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
    fn flatten(name: String, value: Value, lines: &mut Vec<Vec<String>>) {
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
            Value::String(text) => lines.push(vec![name, text]),
            Value::Number(number) => {
                lines.push(vec![
                    name,
                    number.as_u64().map_or_else(|| format!("{:.3}", number.as_f64().unwrap_or(0.0)), count),
                ]);
            }
            other => lines.push(vec![name, other.to_string()]),
        }
    }
    let mut lines = Vec::new();
    flatten(String::new(), serde_json::to_value(stats).map_err(Error::failed)?, &mut lines);
    let _ = writeln!(io::stderr(), "{}", aligned(&lines, &[false; 2]).trim_fmt());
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

/// `1.5 MiB`
pub(crate) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// The width of the terminal on standard output, if there is one.
pub(crate) fn terminal_width() -> Option<usize> {
    let stdout = io::stdout();
    let columns =
        || rustix::termios::tcgetwinsize(&stdout).ok().map(|size| size.ws_col).filter(|&columns| columns > 0);
    stdout.is_terminal().then(|| columns().unwrap_or(80).into())
}
