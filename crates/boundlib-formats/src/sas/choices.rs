//! Chooses a member's encoding and column types.
//!
//! The header nearly always gives the right ones, so the first pass trusts it. A value that does not fit,
//! such as a time of 36 hours, ends that pass; a look at every row then settles every choice at once.

use arrow_schema::{DataType, SchemaRef};

use super::calendar::{DAY_MICROS, days_to_micros, to_micros, to_unix_days, to_unix_micros};
use super::display_format::Meaning;
use super::text::{self, Declared, Evidence};
use super::{Member, Variable, trim};
use crate::encoding::Charset;
use crate::{Error, Report, Result, missing_letters};

pub(super) const BATCH_BYTES: usize = 1 << 20;

/// What the user chose.
#[derive(Clone)]
pub(super) struct Wishes {
    pub encoding: Option<Charset>,
    pub raw_dates: bool,
    pub special_missing: bool,
    /// The table that is being appended to, whose columns stay as they are.
    pub like: Option<SchemaRef>,
}

pub(super) struct Choices {
    pub encoding: Charset,
    /// What text proves the encoding to be a wrong guess.
    pub doubt: Doubt,
    /// By variable.
    pub meanings: Vec<Meaning>,
    /// By variable: whether a column of special missing letters follows it.
    pub letters: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubt {
    None,
    /// Bytes that are no character, except a cut one at the end.
    Broken,
    /// Any flaw: in text of no declared encoding, the Latin-1 `café` looks like a cut.
    Flawed,
    NotAscii,
}

impl Meaning {
    /// The value in Arrow's unit for this meaning, if it has one.
    #[inline]
    pub(super) fn convert(self, value: f64) -> Option<i64> {
        match self {
            Meaning::Number => Some(0),
            Meaning::Date => to_unix_days(Some(value as i64).filter(|&whole| whole as f64 == value)?),
            Meaning::FractionalDate => to_unix_micros(days_to_micros(value)?),
            Meaning::Timestamp => to_unix_micros(to_micros(value)?),
            Meaning::Time => to_micros(value).filter(|micros| (0..DAY_MICROS).contains(micros)),
            Meaning::Duration => to_micros(value),
        }
    }
}

fn header_text(member: &Member) -> Evidence {
    let mut evidence = Evidence::default();
    let texts = member.variables.iter().flat_map(|variable| [&variable.name, &variable.label]);
    texts.chain([&member.label]).for_each(|text| evidence.add(trim(text)));
    evidence
}

impl Choices {
    /// What the header says, or `None` if every row must be examined from the start.
    pub fn guess(member: &Member, wishes: &Wishes) -> Option<Choices> {
        let choices = Choices::from_header(member, wishes);
        let header = header_text(member);
        let is_doubted = choices.doubt != Doubt::None && !header.is_flawless();
        (!is_doubted && (choices.doubt != Doubt::NotAscii || header.sound == 0)).then_some(choices)
    }

    fn from_header(member: &Member, wishes: &Wishes) -> Choices {
        let (encoding, doubt) = match (wishes.encoding, member.encoding) {
            (Some(encoding), _) => (encoding, Doubt::None),
            (_, Declared::Known(encoding)) => {
                (encoding, if encoding == Charset::UTF_8 { Doubt::Broken } else { Doubt::None })
            }
            (_, Declared::Nothing) => (Charset::UTF_8, Doubt::Flawed),
            (_, Declared::Unknown(_)) => (Charset::UTF_8, Doubt::NotAscii),
        };
        let meaning = |variable: &Variable| match variable.is_numeric && !wishes.raw_dates {
            true => variable.format.meaning(),
            false => Meaning::Number,
        };
        let mut meanings: Vec<Meaning> = member.variables.iter().map(meaning).collect();
        let mut letters = vec![false; meanings.len()];
        if let Some(table) = &wishes.like {
            let (has_letters, mut is_timestamp) =
                (missing_letters::positions(table), std::collections::HashSet::new());
            is_timestamp.extend(
                table
                    .fields()
                    .iter()
                    .filter(|field| matches!(field.data_type(), DataType::Timestamp(..)))
                    .map(|field| field.name()),
            );
            for (index, variable) in member.variables.iter().enumerate() {
                let name = text::decode(encoding, &variable.name);
                letters[index] = variable.is_numeric && has_letters.contains_key(name.as_str());
                if meanings[index] == Meaning::Date && is_timestamp.contains(&name) {
                    meanings[index] = Meaning::FractionalDate;
                }
            }
        }
        Choices { encoding, doubt, meanings, letters }
    }

    pub fn from_every_row(member: &Member, wishes: &Wishes, report: &Report) -> Result<Choices> {
        let mut choices = Choices::from_header(member, wishes);
        let declared = choices.meanings.clone();
        let mut evidence = header_text(member);
        let mut extremes = vec![(f64::INFINITY, f64::NEG_INFINITY); member.variables.len()];
        let mut has_fraction = vec![false; member.variables.len()];
        let (mut rows, mut bytes) = ((member.rows)(), Vec::new());
        loop {
            rows.read(&mut bytes, BATCH_BYTES)?;
            if bytes.is_empty() {
                break;
            }
            for (index, variable) in member.variables.iter().enumerate() {
                for cell in
                    bytes.chunks_exact(member.row_bytes).map(|row| &row[variable.offset..][..variable.length])
                {
                    if !variable.is_numeric {
                        evidence.add(trim(cell));
                        continue;
                    }
                    // The least and the most pass over NaN.
                    let (value, (least, most)) = (member.floats.value(cell), extremes[index]);
                    extremes[index] = (least.min(value), most.max(value));
                    has_fraction[index] |= value.fract().abs() > 0.0;
                    choices.letters[index] |= wishes.special_missing && member.floats.letter(cell).is_some();
                }
            }
        }
        choices.settle_encoding(member, evidence, report)?;
        for (index, variable) in member.variables.iter().enumerate() {
            let (least, most) = extremes[index];
            let fits = |meaning: &Meaning| {
                if *meaning == Meaning::Date && has_fraction[index] {
                    return false;
                }
                least > most || meaning.convert(least).and(meaning.convert(most)).is_some()
            };
            let wider = match declared[index] {
                // 24:00:00 and a few hours more are still times, and no datetime is that near 1960 by chance.
                Meaning::Time if variable.format.takes_datetimes() && most.abs().max(least.abs()) > 1e7 => {
                    Meaning::Timestamp
                }
                Meaning::Time => Meaning::Duration,
                Meaning::Date => Meaning::FractionalDate,
                _ => Meaning::Number,
            };
            choices.meanings[index] =
                [declared[index], wider].into_iter().find(fits).unwrap_or(Meaning::Number);
            let why = match choices.meanings[index] {
                meaning if meaning == declared[index] => continue,
                Meaning::Duration => "holds times outside one day, so it is a duration",
                Meaning::FractionalDate => "holds fractions of days, so it is a timestamp",
                Meaning::Timestamp => "holds datetimes, so it is a timestamp",
                _ => "holds values outside the years 1 to 9999, so it stays a number",
            };
            let name = text::decode(choices.encoding, &variable.name);
            report.note(format!("Column {name:?} ({}) {why}.", variable.format));
        }
        Ok(choices)
    }

    fn settle_encoding(&mut self, member: &Member, evidence: Evidence, report: &Report) -> Result<()> {
        match (std::mem::replace(&mut self.doubt, Doubt::None), member.encoding) {
            (Doubt::Broken, _) if evidence.broken > evidence.sound => {
                return Err(Error::Malformed(format!(
                    "its header says UTF-8, but {} of its values are not. Give the true encoding, such as \
                     --encoding windows-1252, or --encoding utf-8 to replace the bad bytes.",
                    evidence.broken
                )));
            }
            (Doubt::Flawed, _) if !evidence.is_flawless() && evidence.sound <= evidence.broken => {
                self.encoding = Charset::WINDOWS_1252;
                report.note("The file names no encoding and is not UTF-8, so it was read as windows-1252. --encoding sets another.");
            }
            (Doubt::NotAscii, Declared::Unknown(code)) if evidence.sound > 0 || !evidence.is_flawless() => {
                return Err(Error::Unsupported(format!(
                    "its text is in SAS's encoding number {code}, which cannot be decoded here. Give a close one as \
                     --encoding, or save the data set as UTF-8."
                )));
            }
            _ => {}
        }
        Ok(())
    }
}
