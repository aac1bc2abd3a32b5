//! Finds the members of a transport file.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use super::{CARD_BYTES, HEADER_MIDDLE, HEADER_START, MEMBER_START, NAMESTR_BYTES, namestr, row_count};
use crate::encoding::Charset;
use crate::input::InputFile;
use crate::sas::text::{self, Declared};
use crate::sas::{DisplayFormat, Floats, Member, Rows, Variable, trim};
use crate::{Error, Result};

type Card = [u8; CARD_BYTES];

const VARIABLES_MAX: usize = 65_535;
const ROW_BYTES_MAX: usize = 64 << 20;
/// Room for a variable's long name, label, format and informat.
const LONG_TEXT_BYTES_MAX: usize = 1024;

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("{what}. The file is damaged; fetch it again, in binary mode."))
}

/// The name in a header card, such as `NAMESTR`.
fn header_name(card: &[u8]) -> Option<&[u8]> {
    let rest = card.strip_prefix(HEADER_START)?;
    rest.get(8..)?.starts_with(HEADER_MIDDLE).then(|| trim(&rest[..8]))
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.trim().parse().ok()
}

fn short(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

/// Version 5 gives no row count, so finding a member's end takes a pass over its rows.
pub(in crate::sas) fn members(file: InputFile) -> Result<Vec<Member>> {
    let mut cards =
        Cards { reader: BufReader::with_capacity(CARD_BYTES << 10, file.clone()), file, offset: 0 };
    let mut first = Vec::new();
    cards.file.clone().take(CARD_BYTES as u64).read_to_end(&mut first)?;
    match header_name(&first) {
        Some(b"LIBRARY" | b"LIBV8") => {}
        _ if first.starts_with(b"**COMPRESSED**") || first.starts_with(b"LIB CONTROL") => {
            return Err(Error::Unsupported(
                "this was written by PROC CPORT, whose format only SAS reads. Write it with LIBNAME XPORT or \
                 %LOC2XPT, or send the .sas7bdat."
                    .into(),
            ));
        }
        _ => {
            return Err(Error::Malformed(
                "it does not start as a SAS transport file does. Check the file, or give --format.".into(),
            ));
        }
    }
    for _ in 0..3 {
        cards.next()?;
    }
    let mut members = vec![cards.member()?];
    while cards.offset < cards.file.size_bytes() {
        members.push(cards.member()?);
    }
    Ok(members)
}

struct Cards {
    reader: BufReader<InputFile>,
    file: InputFile,
    offset: u64,
}

impl Cards {
    fn next(&mut self) -> Result<Card> {
        let mut card = [0; CARD_BYTES];
        self.reader.read_exact(&mut card)?;
        self.offset += CARD_BYTES as u64;
        Ok(card)
    }

    fn header(&mut self, names: [&str; 2]) -> Result<Card> {
        let (offset, card) = (self.offset, self.next()?);
        let is_it = names.iter().any(|name| header_name(&card) == Some(name.as_bytes()));
        if is_it {
            Ok(card)
        } else {
            Err(damaged(format!("the {} header is not at byte {offset}", names[0])))
        }
    }

    fn member(&mut self) -> Result<Member> {
        let head = self.header(["MEMBER", "MEMBV8"])?;
        let is_long = header_name(&head) == Some(b"MEMBV8");
        // VMS writes 136.
        let namestr_bytes = if number(&head[75..78]) == Some(136) { 136 } else { NAMESTR_BYTES };
        self.header(["DSCRPTR", "DSCPTV8"])?;
        let name = text::decode(Charset::UTF_8, &self.next()?[8..if is_long { 40 } else { 16 }]);
        let label = self.next()?[32..72].to_vec();
        let mut variables = self.variables(namestr_bytes, is_long)?;
        let observations = self.long_texts(&mut variables)?;
        let row_bytes: usize = variables.iter().map(|variable| variable.length).sum();
        if !(1..=ROW_BYTES_MAX).contains(&row_bytes) {
            return Err(Error::Unsupported(format!(
                "member {name:?} has rows of {row_bytes} bytes, and a table needs 1 to {ROW_BYTES_MAX}."
            )));
        }
        let start = self.offset;
        let ending = self.pass_rows()?;
        let size = self.offset - start;
        let is_numeric = variables.iter().all(|variable| variable.is_numeric);
        // Version 8 may state the count, which tells blank rows from padding.
        let stated = number(&observations[48..63]).filter(|&count| is_long && count > 0);
        let rows_found = ending.row_count(size, row_bytes as u64, is_numeric);
        let note = rows_found.filter(|&(_, may_have_more)| may_have_more && stated.is_none()).map(|_| {
            "The file is padded with zeros. Last rows whose numbers are all 0 cannot be told from those."
                .to_owned()
        });
        let found = rows_found.map(|(rows, _)| rows);
        let rows = match (found, stated) {
            (Some(found), None) => found,
            (Some(found), Some(stated)) if (found..=size / row_bytes as u64).contains(&stated) => stated,
            (Some(found), Some(stated)) => {
                return Err(damaged(format!("member {name:?} promises {stated} rows, and has {found}")));
            }
            (None, _) => {
                return Err(damaged(format!(
                    "member {name:?} is cut short, at row {}",
                    size / row_bytes as u64
                )));
            }
        };
        let file = self.file.clone();
        Ok(Member {
            name: Some(name),
            note,
            label,
            variables,
            row_bytes,
            floats: Floats::Ibm,
            encoding: Declared::Nothing,
            rows: Box::new(move || {
                Box::new(PackedRows { file: file.clone(), offset: start, rows, row_bytes })
            }),
        })
    }

    fn variables(&mut self, namestr_bytes: usize, is_long: bool) -> Result<Vec<Variable>> {
        let count = number(&self.header(["NAMESTR", "NAMSTV8"])?[53..58])
            .filter(|&count| count <= VARIABLES_MAX as u64);
        let count = count.ok_or_else(|| damaged("the number of variables is unreadable"))? as usize;
        let mut bytes = Vec::new();
        while bytes.len() < count * namestr_bytes {
            bytes.extend(self.next()?);
        }
        let mut offset = 0;
        let variables = bytes.chunks_exact(namestr_bytes).take(count).enumerate().map(|(index, bytes)| {
            let (kind, length) = (short(bytes, namestr::TYPE), usize::from(short(bytes, namestr::LENGTH)));
            let long_name = Some(trim(&bytes[namestr::LONG_NAME])).filter(|name| is_long && !name.is_empty());
            let name = long_name.unwrap_or(trim(&bytes[namestr::NAME])).to_vec();
            if name.is_empty() || !matches!((kind, length), (1, 2..=8) | (2, _)) {
                return Err(damaged(format!("the description of variable {} is impossible", index + 1)));
            }
            let (width, decimals) =
                (short(bytes, namestr::FORMAT_WIDTH), short(bytes, namestr::FORMAT_DECIMALS));
            let format = DisplayFormat::new(&bytes[namestr::FORMAT], width, decimals);
            let informat = DisplayFormat::new(
                &bytes[namestr::INFORMAT],
                short(bytes, namestr::INFORMAT_WIDTH),
                short(bytes, namestr::INFORMAT_DECIMALS),
            );
            offset += length;
            Ok(Variable {
                name,
                label: bytes[namestr::LABEL].to_vec(),
                format,
                informat,
                is_numeric: kind == 1,
                offset: offset - length,
                length,
            })
        });
        variables.collect()
    }

    /// Applies version 8's long labels and formats, and returns the header of the rows.
    fn long_texts(&mut self, variables: &mut [Variable]) -> Result<Card> {
        let broken = || damaged("the long labels are unreadable, or the OBS header is missing");
        let mut card = self.next()?;
        loop {
            let text_count = match header_name(&card) {
                Some(b"OBS" | b"OBSV8") => return Ok(card),
                Some(b"LABELV8") => 2,
                Some(b"LABELV9") => 4,
                _ => return Err(broken()),
            };
            let mut bytes = Vec::new();
            card = self.next()?;
            while header_name(&card).is_none() && bytes.len() <= variables.len() * LONG_TEXT_BYTES_MAX {
                bytes.extend(card);
                card = self.next()?;
            }
            let mut rest = &bytes[..];
            while !trim(rest).is_empty() {
                let head = rest.split_off(..2 + 2 * text_count).ok_or_else(broken)?;
                let variable =
                    usize::from(short(head, 0)).checked_sub(1).and_then(|index| variables.get_mut(index));
                let variable = variable.ok_or_else(broken)?;
                let texts =
                    (1..=text_count).map(|index| rest.split_off(..usize::from(short(head, 2 * index))));
                let texts: Vec<&[u8]> = texts.collect::<Option<_>>().ok_or_else(broken)?;
                variable.label = texts[1].to_vec();
                for (format, text) in
                    [&mut variable.format, &mut variable.informat].into_iter().zip(&texts[2..])
                {
                    if !trim(text).is_empty() {
                        *format = DisplayFormat::new(text, format.width, format.decimals);
                    }
                }
            }
        }
    }

    /// Moves to the next member or the end of the file, and says what lies just before it.
    fn pass_rows(&mut self) -> Result<Ending> {
        let mut ending = Ending::default();
        loop {
            let buffered = self.reader.fill_buf()?;
            let cards = buffered.as_chunks::<CARD_BYTES>().0;
            let is_member = |card: &Card| card.starts_with(MEMBER_START) && header_name(card).is_some();
            let found = cards.iter().position(is_member);
            let passed = if cards.is_empty() {
                buffered
            } else {
                &buffered[..found.unwrap_or(cards.len()) * CARD_BYTES]
            };
            ending.extend(passed);
            let size = passed.len();
            self.reader.consume(size);
            self.offset += size as u64;
            if size == 0 || found.is_some() {
                return Ok(ending);
            }
        }
    }
}

/// A member's rows end in some blanks, and then in the zeros with which a transfer may fill its last block.
#[derive(Default)]
struct Ending {
    blanks: u64,
    zeros: u64,
}

impl Ending {
    fn extend(&mut self, bytes: &[u8]) {
        let count = |bytes: &[u8], wanted: u8| bytes.iter().rev().take_while(|&&byte| byte == wanted).count();
        let rest = &bytes[..bytes.len() - count(bytes, 0)];
        let (blanks, zeros) = (count(rest, b' '), (bytes.len() - rest.len()) as u64);
        if rest.is_empty() {
            self.zeros += zeros;
        } else {
            let continues = blanks == rest.len() && self.zeros == 0;
            *self = Ending { blanks: blanks as u64 + if continues { self.blanks } else { 0 }, zeros };
        }
    }

    /// The rows in `size` bytes, and whether rows of zeros may hide in the padding. `None` if they are cut short.
    fn row_count(&self, size: u64, row_bytes: u64, is_numeric: bool) -> Option<(u64, bool)> {
        let (card, unpadded) = (CARD_BYTES as u64, size - self.zeros);
        let as_it_is = row_count(size, if self.zeros == 0 { self.blanks } else { 0 }, row_bytes)
            .filter(|_| size.is_multiple_of(card));
        // No text is zeros, and the blanks that fill a card are no number.
        let follows_full_card = unpadded.is_multiple_of(card)
            && self.blanks > 0
            && (!is_numeric || self.blanks >= 8 || as_it_is.is_none());
        if self.zeros == 0
            || (as_it_is.is_some() && (self.zeros < row_bytes || (is_numeric && !follows_full_card)))
        {
            return as_it_is.map(|rows| (rows, false));
        } else if let Some(rows) = row_count(unpadded, self.blanks, row_bytes).filter(|_| follows_full_card) {
            return Some((rows, false));
        }
        let rows = unpadded.div_ceil(row_bytes);
        ((rows * row_bytes).next_multiple_of(card) <= size).then_some((rows, is_numeric))
    }
}

struct PackedRows {
    file: InputFile,
    offset: u64,
    rows: u64,
    row_bytes: usize,
}

impl Rows for PackedRows {
    fn read(&mut self, out: &mut Vec<u8>, wanted_bytes: usize) -> Result<()> {
        let rows = self.rows.min(wanted_bytes.div_ceil(self.row_bytes) as u64);
        out.resize(rows as usize * self.row_bytes, 0);
        self.file.seek(SeekFrom::Start(self.offset))?;
        self.file.read_exact(out)?;
        self.rows -= rows;
        self.offset += rows * self.row_bytes as u64;
        Ok(())
    }
}
