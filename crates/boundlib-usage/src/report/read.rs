//! Lines of a log to records. A line that can't be read is skipped and counted.

use std::io::{self, BufRead, BufReader, Read};

use super::xferlog;
use crate::{RECORD_VERSION, Record};

const LINE_BYTES_MAX: u64 = 1 << 20;
/// Ten years: anything longer is damage.
const SECONDS_MAX: f64 = 3.2e8;
/// Quotes inside strings are escaped, so only a record starts like this.
const RECORD_START: &str = r#"{"v":"#;

#[derive(Default)]
pub(super) struct Skipped {
    pub unreadable: u64,
    pub newer: u64,
    first_unreadable: Option<String>,
}

impl Skipped {
    pub fn absorb(&mut self, other: Skipped) {
        self.unreadable += other.unreadable;
        self.newer += other.newer;
        self.first_unreadable = self.first_unreadable.take().or(other.first_unreadable);
    }

    pub fn notes(&self) -> Vec<String> {
        let unreadable = self.first_unreadable.as_ref().map(|first| {
            format!("Torn or unreadable lines skipped: {} (the first is {first}).", self.unreadable)
        });
        let newer = (self.newer > 0).then(|| {
            format!("Records of a newer version skipped: {}. Upgrade Boundlib to count them.", self.newer)
        });
        unreadable.into_iter().chain(newer).collect()
    }
}

enum Line {
    Record(Box<Record>),
    Newer,
    Unreadable,
}

fn parse(line: &str) -> Line {
    #[derive(serde::Deserialize)]
    struct Version {
        v: u32,
    }
    let record = if line.starts_with('{') { serde_json::from_str(line).ok() } else { xferlog::parse(line) };
    match record {
        Some(record) if is_sound(&record) => Line::Record(Box::new(record)),
        _ if serde_json::from_str(line).is_ok_and(|Version { v }| v > RECORD_VERSION) => Line::Newer,
        _ => Line::Unreadable,
    }
}

fn is_sound(record: &Record) -> bool {
    record.v == RECORD_VERSION
        && (0.0..SECONDS_MAX).contains(&record.seconds)
        && (0.0..SECONDS_MAX * 1e4).contains(&record.cpu.seconds)
}

pub(super) fn read(
    name: &str,
    log: impl Read,
    add: &mut dyn FnMut(Record) -> io::Result<()>,
) -> io::Result<Skipped> {
    let mut log = BufReader::with_capacity(1 << 16, log);
    let mut log: Box<dyn BufRead> = if log.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        Box::new(BufReader::with_capacity(1 << 16, flate2::bufread::MultiGzDecoder::new(log)))
    } else {
        Box::new(log)
    };
    let (mut skipped, mut bytes, mut is_a_log) = (Skipped::default(), Vec::new(), false);
    for number in 1u64.. {
        bytes.clear();
        if (&mut log).take(LINE_BYTES_MAX).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if bytes.len() as u64 == LINE_BYTES_MAX && !bytes.ends_with(b"\n") {
            log.skip_until(b'\n')?;
        }
        let text = str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            continue;
        }
        let mut line = parse(text);
        if let Line::Unreadable = line {
            skipped.unreadable += 1;
            skipped.first_unreadable.get_or_insert_with(|| format!("{name}, line {number}"));
            // A whole record may follow a torn one on the same line.
            if let Some(start) = text.rfind(RECORD_START) {
                is_a_log = true;
                line = parse(&text[start..]);
            }
        }
        is_a_log |= !matches!(line, Line::Unreadable);
        match line {
            Line::Record(record) => add(*record)?,
            Line::Newer => skipped.newer += 1,
            Line::Unreadable => {}
        }
    }
    if skipped.unreadable > 0 && !is_a_log {
        let cause = "no line is a usage record or an xferlog entry; give the log as it was written, in UTF-8";
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    Ok(skipped)
}
