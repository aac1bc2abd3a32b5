//! What each version of the format can hold, and the cards that come before the rows.

use super::{CARD_BYTES, HEADER_MIDDLE, HEADER_START, NAMESTR_BYTES, namestr};
use crate::sas::Variable;
use crate::{Error, Result};

/// The room for a table's label, and for a variable's in its namestr.
pub(super) const LABEL_BYTES: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Version 8.
    pub is_long: bool,
    pub name_bytes: usize,
    pub label_bytes: usize,
    pub text_bytes: usize,
    pub text_too_long: &'static str,
    pub variables: usize,
}

impl Limits {
    pub fn of(version: u8) -> Result<Limits> {
        match version {
            5 => Ok(Limits {
                is_long: false,
                name_bytes: 8,
                label_bytes: LABEL_BYTES,
                text_bytes: 200,
                text_too_long: "it is over version 5's 200 bytes. Give --xpt-version 8",
                variables: 9999,
            }),
            8 => Ok(Limits {
                is_long: true,
                name_bytes: 32,
                label_bytes: 256,
                text_bytes: 32_767,
                text_too_long: "it is over SAS's 32,767 bytes",
                variables: 32_767,
            }),
            _ => Err(Error::Invalid("--xpt-version is 5 or 8.".into())),
        }
    }

    pub fn check_length(self, length: usize, most: usize) -> Result<(), String> {
        match (length <= most, self.is_long) {
            (true, _) => Ok(()),
            (_, false) => Err(format!("is over version 5's {most} bytes. Give --xpt-version 8")),
            (_, true) => Err(format!("is over SAS's {most} bytes. Choose another format")),
        }
    }

    pub fn check_name(self, name: &str) -> Result<(), String> {
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err("is not a SAS name, which has only A-Z, _ and, after its start, digits. Choose another format".into());
        }
        self.check_length(name.len(), self.name_bytes)
    }
}

struct Cards(Vec<u8>);

impl Cards {
    /// Adds each text, padded to its width, and fills the card with blanks.
    fn card(&mut self, fields: &[(&[u8], usize)]) {
        for (text, width) in fields {
            self.0.extend(text.iter().chain(std::iter::repeat(&b' ')).take(*width));
        }
        self.0.resize(self.0.len().next_multiple_of(CARD_BYTES), b' ');
    }

    fn header(&mut self, name: &str, numbers: &str) {
        self.card(&[(HEADER_START, 20), (name.as_bytes(), 8), (HEADER_MIDDLE, 20), (numbers.as_bytes(), 32)]);
    }
}

pub(super) fn build(limits: Limits, name: &str, label: &[u8], variables: &[Variable], rows: u64) -> Vec<u8> {
    const RELEASE: &[u8] = b"9.4     Linux";
    let pick = |short, long| if limits.is_long { long } else { short };
    let now = chrono::Local::now().format("%d%b%y:%H:%M:%S").to_string().to_uppercase().into_bytes();
    let zeros = "0".repeat(30);
    let mut cards = Cards(Vec::new());
    cards.header(pick("LIBRARY", "LIBV8"), &zeros);
    cards.card(&[(b"SAS     SAS     SASLIB", 24), (RELEASE, 40), (&now, 16)]);
    cards.card(&[(&now, 16)]);
    cards.header(pick("MEMBER", "MEMBV8"), "000000000000000001600000000140");
    cards.header(pick("DSCRPTR", "DSCPTV8"), &zeros);
    let name = name.to_ascii_uppercase();
    cards.card(&[
        (b"SAS", 8),
        (name.as_bytes(), limits.name_bytes),
        (b"SASDATA", 8),
        (RELEASE, 48 - limits.name_bytes),
        (&now, 16),
    ]);
    cards.card(&[(&now, 32), (label, LABEL_BYTES)]);
    cards.header(pick("NAMESTR", "NAMSTV8"), &format!("{:010}{}", variables.len(), &zeros[10..]));
    for (index, variable) in variables.iter().enumerate() {
        cards.0.extend(describe(limits, index, variable));
    }
    cards.card(&[]);
    add_long_texts(&mut cards, variables);
    let count = format!("{rows:15}");
    cards.header(pick("OBS", "OBSV8"), if limits.is_long { &count } else { &zeros });
    cards.0
}

fn describe(limits: Limits, index: usize, variable: &Variable) -> [u8; NAMESTR_BYTES] {
    let mut bytes = [0; NAMESTR_BYTES];
    let mut numbers = vec![
        (namestr::TYPE, if variable.is_numeric { 1 } else { 2 }),
        (namestr::LENGTH, variable.length as u16),
        (namestr::NUMBER, index as u16 + 1),
        (namestr::FORMAT_WIDTH, variable.format.width),
        (namestr::FORMAT_DECIMALS, variable.format.decimals),
        (namestr::INFORMAT_WIDTH, variable.informat.width),
        (namestr::INFORMAT_DECIMALS, variable.informat.decimals),
    ];
    let mut texts: Vec<(_, &[u8])> = vec![
        (namestr::NAME, &variable.name),
        (namestr::LABEL, &variable.label),
        (namestr::FORMAT, variable.format.name.as_bytes()),
        (namestr::INFORMAT, variable.informat.name.as_bytes()),
    ];
    if limits.is_long {
        texts.push((namestr::LONG_NAME, &variable.name));
        numbers.push((namestr::LABEL_LENGTH, variable.label.len() as u16));
    }
    for (at, number) in numbers {
        bytes[at..at + 2].copy_from_slice(&number.to_be_bytes());
    }
    for (range, text) in texts {
        bytes[range]
            .iter_mut()
            .zip(text.iter().chain(std::iter::repeat(&b' ')))
            .for_each(|(byte, text)| *byte = *text);
    }
    bytes[namestr::POSITION].copy_from_slice(&(variable.offset as u32).to_be_bytes());
    bytes
}

/// Version 8 repeats, whole, the labels and formats that overflow their namestr.
fn add_long_texts(cards: &mut Cards, variables: &[Variable]) {
    let has_long_format = |variable: &Variable| {
        variable.format.name.len().max(variable.informat.name.len()) > namestr::FORMAT.len()
    };
    let is_long =
        |(_, variable): &(usize, &Variable)| variable.label.len() > LABEL_BYTES || has_long_format(variable);
    let long: Vec<(usize, &Variable)> = variables.iter().enumerate().filter(is_long).collect();
    if long.is_empty() {
        return;
    }
    let (header, text_count) =
        if variables.iter().any(has_long_format) { ("LABELV9", 4) } else { ("LABELV8", 2) };
    cards.header(header, &long.len().to_string());
    for (index, variable) in long {
        let [format, informat] = [&variable.format, &variable.informat]
            .map(|format| if format.is_empty() { String::new() } else { format.to_string() });
        let texts: &[&[u8]] =
            &[&variable.name[..], &variable.label, format.as_bytes(), informat.as_bytes()][..text_count];
        cards.0.extend((index as u16 + 1).to_be_bytes());
        cards.0.extend(texts.iter().flat_map(|text| (text.len() as u16).to_be_bytes()));
        cards.0.extend(texts.concat());
    }
    cards.card(&[]);
}
