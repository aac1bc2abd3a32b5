//! Single-byte code pages. Each maps its 256 bytes to 256 different characters, so text can go back unchanged.

use super::codepage_tables::{CHANGES, CP037};

pub(super) struct CodePage {
    /// 0 for ASCII, whose upper half is read as Latin-1.
    number: u16,
    chars: [char; 256],
    /// Each byte's character if that is ASCII, or else 0x80.
    narrow: [u8; 256],
    /// The byte for each Latin-1 character, where there is one.
    bytes: [Option<u8>; 256],
    pub space: u8,
    pub zero: u8,
}

impl CodePage {
    /// Takes `037`, `37`, `cp037`, `IBM-037`, `ascii` and the like.
    pub fn named(name: &str) -> Result<CodePage, String> {
        let plain = name.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let number = match plain.as_str() {
            "ascii" | "usascii" | "latin1" | "iso88591" => {
                return Ok(CodePage::new(0, std::array::from_fn(|b| b as u8), &[]));
            }
            "ebcdic" => Some(37),
            other => other.trim_start_matches("cp").trim_start_matches("ibm").parse().ok(),
        };
        match CHANGES.iter().find(|page| Some(page.0) == number) {
            Some(&(number, changes)) => Ok(CodePage::new(number, CP037, changes)),
            None => Err(format!(
                "there is no code page {name:?}; --codepage takes 037, 273, 500, 1047, 1140 to 1149 or ascii"
            )),
        }
    }

    fn new(number: u16, base: [u8; 256], changes: &[(u8, char)]) -> CodePage {
        let mut chars = base.map(char::from);
        for &(byte, c) in changes {
            chars[usize::from(byte)] = c;
        }
        let mut bytes = [None; 256];
        for (byte, &c) in chars.iter().enumerate() {
            if let Some(slot) = bytes.get_mut(c as usize) {
                *slot = Some(byte as u8);
            }
        }
        let narrow = chars.map(|c| if c.is_ascii() { c as u8 } else { 0x80 });
        let (space, zero) = if number == 0 { (b' ', b'0') } else { (0x40, 0xF0) };
        CodePage { number, chars, narrow, bytes, space, zero }
    }

    pub fn name(&self) -> String {
        if self.is_ascii() { "ascii".into() } else { format!("{:03}", self.number) }
    }

    pub fn is_ascii(&self) -> bool {
        self.number == 0
    }

    #[inline]
    pub fn char(&self, byte: u8) -> char {
        self.chars[usize::from(byte)]
    }

    pub fn byte(&self, c: char) -> Option<u8> {
        match self.bytes.get(c as usize) {
            Some(&byte) => byte,
            None => self.chars.iter().position(|&other| other == c).map(|byte| byte as u8),
        }
    }

    /// Every code page here holds all of ASCII.
    pub fn ascii_byte(&self, ascii: u8) -> u8 {
        self.bytes[usize::from(ascii)].unwrap_or(self.space)
    }

    /// Drops blanks and low values from the end, or from the start of a JUSTIFIED field.
    pub fn trim<'a>(&self, bytes: &'a [u8], justified: bool) -> &'a [u8] {
        match justified {
            true => &bytes[bytes.iter().take_while(|&&byte| byte == 0 || byte == self.space).count()..],
            false => super::padding::trim_end(bytes, self.space),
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
                bytes[value]
                    .iter()
                    .for_each(|&byte| text.extend(self.char(byte).encode_utf8(&mut [0; 4]).bytes()));
            }
            *offset = text.len() as i32;
        }
        text
    }

    pub fn decode(&self, bytes: &[u8]) -> String {
        bytes.iter().map(|&byte| self.char(byte)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_is_reversible_and_holds_ascii() {
        for (number, _) in CHANGES {
            let page = CodePage::named(&format!("IBM-{number}")).unwrap();
            assert!((0..=255).all(|byte| page.byte(page.char(byte)) == Some(byte)), "{number}");
            assert!((0..128).all(|ascii| page.char(page.ascii_byte(ascii)) == char::from(ascii)), "{number}");
        }
    }

    #[test]
    fn national_characters() {
        let pages = [
            "037", "273", "500", "1047", "1140", "1141", "1142", "1143", "1144", "1145", "1146", "1147",
            "1148", "1149",
        ];
        let at =
            |byte| pages.map(|name| CodePage::named(name).unwrap().char(byte)).iter().collect::<String>();
        assert_eq!(at(0x4A), "¢Ä[¢¢Ä#§°[$°[Þ");
        assert_eq!(at(0x9F), "¤¤¤¤€€]]€€€€€€");
    }
}
