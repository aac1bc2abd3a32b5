//! The double-byte half of a mixed EBCDIC page.

use std::collections::HashMap;

use super::tables::{DOUBLE_BYTES, double_byte_characters};

/// A code with no character is this plus the code, in a private-use plane, so that it can go back unchanged.
const UNASSIGNED_START: u32 = 0x10_0000;

pub(crate) struct DoubleBytes {
    chars: HashMap<[u8; 2], char>,
    codes: HashMap<char, [u8; 2]>,
}

impl DoubleBytes {
    pub(super) fn numbered(number: u16) -> Option<Self> {
        let codes = DOUBLE_BYTES.flat_map(|high| DOUBLE_BYTES.map(move |low| [high, low]));
        let assigned =
            codes.zip(double_byte_characters(number)?).filter(|(_, c)| *c != char::REPLACEMENT_CHARACTER);
        let chars: HashMap<_, _> = assigned.collect();
        Some(Self { codes: chars.iter().map(|(&code, &c)| (c, code)).collect(), chars })
    }

    pub fn char(&self, code: [u8; 2]) -> char {
        let unassigned = || char::from_u32(UNASSIGNED_START + u32::from(u16::from_be_bytes(code)));
        self.chars.get(&code).copied().or_else(unassigned).unwrap_or(char::REPLACEMENT_CHARACTER)
    }

    pub fn code(&self, c: char) -> Option<[u8; 2]> {
        let unassigned =
            || u32::from(c).checked_sub(UNASSIGNED_START).map(|code| (code as u16).to_be_bytes());
        self.codes.get(&c).copied().or_else(unassigned)
    }
}
