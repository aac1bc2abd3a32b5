//! IBM's code pages: EBCDIC, with or without double-byte characters, and those of DOS.
//!
//! Every byte has a character of its own, so text can go back unchanged. One that the page leaves unassigned gets a
//! character for private use.

mod double;
mod tables;

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, OnceLock};

pub(crate) use self::double::DoubleBytes;
use self::tables::TABLES;

/// An unassigned byte is this plus the byte.
const UNASSIGNED_START: u32 = 0xF_0000;
/// In a mixed page, these begin and end a run of double-byte characters.
const SHIFT_OUT: u8 = 0x0E;
const SHIFT_IN: u8 = 0x0F;

/// Each page, once it has been asked for.
static PAGES: LazyLock<BTreeMap<u16, OnceLock<CodePage>>> =
    LazyLock::new(|| TABLES.keys().chain([&0]).map(|&number| (number, OnceLock::new())).collect());

pub(crate) struct CodePage {
    /// 0 for ASCII, whose upper half is read as Latin-1.
    number: u16,
    chars: [char; 256],
    /// Each byte's character if that is ASCII, or else 0x80.
    narrow: [u8; 256],
    /// The byte for each Latin-1 character, where there is one.
    bytes: [Option<u8>; 256],
    /// The same for the other characters.
    wide_bytes: HashMap<char, u8>,
    pub double: Option<DoubleBytes>,
    pub space: u8,
    pub zero: u8,
}

impl PartialEq for CodePage {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl CodePage {
    /// Takes `037`, `37`, `cp037`, `IBM-037`, `ascii` and the like.
    pub fn named(name: &str) -> Option<&'static CodePage> {
        let number = match name.to_ascii_lowercase().replace(['-', '_', ' '], "").as_str() {
            "ascii" | "usascii" | "latin1" | "iso88591" => 0,
            "ebcdic" => 37,
            // The same characters, without those that users define.
            "5026" => 930,
            "5035" => 939,
            other => {
                let digits =
                    ["cp", "ibm", "pcoem", "msdos"].iter().find_map(|prefix| other.strip_prefix(prefix));
                digits.unwrap_or(other).parse().ok().filter(|&number| number > 0)?
            }
        };
        Some(PAGES.get(&number)?.get_or_init(|| CodePage::new(number)))
    }

    fn new(number: u16) -> CodePage {
        let table = TABLES.get(&number);
        let mut chars: [char; 256] = std::array::from_fn(|byte| char::from(byte as u8));
        for (slot, c) in chars.iter_mut().zip(table.iter().flat_map(|table| table.single.chars())) {
            let unassigned = char::from_u32(UNASSIGNED_START + u32::from(*slot))
                .filter(|_| c == char::REPLACEMENT_CHARACTER);
            *slot = unassigned.unwrap_or(c);
        }
        let (mut bytes, mut wide_bytes) = ([None; 256], HashMap::new());
        for (&c, byte) in chars.iter().zip(0..=u8::MAX) {
            match bytes.get_mut(c as usize) {
                Some(slot) => *slot = Some(byte),
                None => drop(wide_bytes.insert(c, byte)),
            }
        }
        let double = table.and_then(|table| DoubleBytes::numbered(table.double?));
        let narrow = chars.map(|c| if c.is_ascii() { c as u8 } else { 0x80 });
        let (space, zero) = if chars[usize::from(b' ')] == ' ' { (b' ', b'0') } else { (0x40, 0xF0) };
        CodePage { number, chars, narrow, bytes, wide_bytes, double, space, zero }
    }

    pub fn name(&self) -> String {
        if self.number == 0 { "ascii".into() } else { format!("{:03}", self.number) }
    }

    /// Whether its lower half is ASCII. The others are EBCDIC.
    pub fn is_ascii(&self) -> bool {
        self.space == b' '
    }

    #[inline]
    pub fn char(&self, byte: u8) -> char {
        self.chars[usize::from(byte)]
    }

    pub fn byte(&self, c: char) -> Option<u8> {
        match self.bytes.get(c as usize) {
            Some(&byte) => byte,
            None => self.wide_bytes.get(&c).copied(),
        }
    }

    /// For the digits, signs and marks of numbers.
    pub fn ascii_byte(&self, ascii: u8) -> u8 {
        self.bytes[usize::from(ascii)].unwrap_or(self.space)
    }

    /// Drops blanks and low values from the end, or from the start of a JUSTIFIED field.
    pub fn trim<'a>(&self, bytes: &'a [u8], justified: bool) -> &'a [u8] {
        match justified {
            true => &bytes[bytes.iter().take_while(|&&byte| byte == 0 || byte == self.space).count()..],
            false => crate::padding::trim_end(bytes, self.space),
        }
    }

    /// A column of text as UTF-8. `offsets` mark its values, and are moved to fit.
    pub fn decode_column(&self, bytes: &[u8], offsets: &mut [i32]) -> Vec<u8> {
        let mut text: Vec<u8> = bytes.iter().map(|&byte| self.narrow[usize::from(byte)]).collect();
        if text.is_ascii() {
            return text;
        }
        let narrow = std::mem::replace(&mut text, Vec::with_capacity(bytes.len() + bytes.len() / 4));
        let mut start = 0;
        for offset in offsets {
            let value = start..*offset as usize;
            start = value.end;
            if narrow[value.clone()].is_ascii() {
                text.extend_from_slice(&narrow[value]);
            } else {
                self.decode_into(&bytes[value], &mut text);
            }
            *offset = text.len() as i32;
        }
        text
    }

    pub fn decode(&self, bytes: &[u8]) -> String {
        self.chars_of(bytes).collect()
    }

    /// Appends the text as UTF-8.
    pub fn decode_into(&self, bytes: &[u8], text: &mut Vec<u8>) {
        self.chars_of(bytes).for_each(|c| text.extend(c.encode_utf8(&mut [0; 4]).bytes()));
    }

    pub fn chars_of(&self, mut bytes: &[u8]) -> impl Iterator<Item = char> {
        let mut is_shifted = false;
        std::iter::from_fn(move || {
            loop {
                let &first = bytes.split_off_first()?;
                match (&self.double, first, is_shifted) {
                    (Some(_), SHIFT_OUT, false) | (Some(_), SHIFT_IN, true) => is_shifted = !is_shifted,
                    (Some(double), _, true) if !bytes.is_empty() => {
                        return Some(double.char([first, *bytes.split_off_first()?]));
                    }
                    _ => return Some(self.char(first)),
                }
            }
        })
    }

    /// Appends the text's bytes, or gives the first character that the page lacks.
    pub fn encode_into(&self, text: &str, bytes: &mut Vec<u8>) -> Result<(), char> {
        let mut is_shifted = false;
        for c in text.chars() {
            let single = self.byte(c);
            if is_shifted == single.is_some() {
                bytes.push(if is_shifted { SHIFT_IN } else { SHIFT_OUT });
                is_shifted = !is_shifted;
            }
            match single {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(self.double.as_ref().and_then(|double| double.code(c)).ok_or(c)?),
            }
        }
        bytes.extend(is_shifted.then_some(SHIFT_IN));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_is_reversible_and_holds_the_digits() {
        assert!(TABLES.len() > 70);
        for (number, table) in TABLES.iter() {
            let page = CodePage::named(&format!("IBM-{number}")).unwrap();
            assert!((0..=255).all(|byte| page.byte(page.char(byte)) == Some(byte)), "{number}");
            assert_eq!(page.decode(&[page.zero, page.space, page.zero + 9]), "0 9", "{number}");
            assert_eq!(page.double.is_some(), table.double.is_some());
        }
    }

    #[test]
    fn national_characters() {
        let pages = [
            "037", "273", "277", "500", "870", "1047", "1140", "1141", "1142", "1143", "1144", "1145",
            "1146", "1147", "1148", "1149",
        ];
        let at =
            |byte| pages.map(|name| CodePage::named(name).unwrap().char(byte)).iter().collect::<String>();
        assert_eq!(at(0x4A), "¢Ä#[[¢¢Ä#§°[$°[Þ");
        assert_eq!(at(0x9F), "¤¤]¤¤¤€€]]€€€€€€");
    }

    #[test]
    fn double_byte_characters_lie_between_shifts() {
        let (page, bytes) = (CodePage::named("939").unwrap(), b"\xC1\x0E\x45\x62\x45\x66\xFE\xFE\x0F\xC2");
        let text = page.decode(bytes);
        assert_eq!(text, "A日本\u{10FEFE}B");
        let mut again = Vec::new();
        page.encode_into(&text, &mut again).unwrap();
        assert_eq!(again, bytes);
    }
}
