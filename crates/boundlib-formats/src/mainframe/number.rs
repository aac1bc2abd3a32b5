//! Zoned, packed and binary numbers to and from bytes.

use super::field::{DIGITS_MAX, Number, Sign, Storage};
use crate::code_page::CodePage;

/// Why some bytes are not a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    Digit,
    Sign,
    TooLarge,
    Cut,
    Utf16,
    /// In a binary field. It is null, and never an error.
    Blanks,
}

impl Flaw {
    pub fn describe(self) -> &'static str {
        match self {
            Flaw::Digit => "a bad digit",
            Flaw::Sign => "a bad sign",
            Flaw::TooLarge => "more digits than its picture",
            Flaw::Cut => "only a part of its bytes, because the record ends",
            Flaw::Blanks => "only blanks",
            Flaw::Utf16 => "bytes that are not UTF-16",
        }
    }
}

pub(super) const POWERS_OF_TEN: [i128; DIGITS_MAX + 1] = {
    let mut powers = [1; DIGITS_MAX + 1];
    let mut exponent = 1;
    while exponent <= DIGITS_MAX {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// What a quick path makes of a field: a value, which is right only if no bit of `doubt` is set.
/// Otherwise [`Number::decode`] must judge. These paths have no branches, so that loops of them vectorise.
#[derive(Clone, Copy)]
pub(super) struct Quick {
    pub value: i64,
    pub doubt: u64,
}

/// Applies a sign nibble. Only the preferred ones, C, D and F, leave no doubt.
#[inline(always)]
fn with_sign(magnitude: u64, doubt: u64, sign: u64, signed: bool) -> Quick {
    let negative = sign & !(sign >> 1) & 1;
    let odd_sign = (!sign & 0xC) | ((sign >> 1) & !sign & 1) | (negative & u64::from(!signed));
    Quick {
        value: (magnitude ^ negative.wrapping_neg()).wrapping_add(negative) as i64,
        doubt: doubt | odd_sign,
    }
}

/// A packed field of up to 15 digits, right-aligned in `word`.
#[inline(always)]
pub(super) fn quick_packed(word: u64, digits: usize, signed: bool) -> Quick {
    let nibbles = word >> 4;
    let doubt =
        (nibbles & 0x8888_8888_8888_8888 & ((nibbles << 1) | (nibbles << 2))) | (nibbles >> (4 * digits));
    let pairs = nibbles - 6 * ((nibbles >> 4) & 0x0F0F_0F0F_0F0F_0F0F);
    let fours = pairs - (256 - 100) * ((pairs >> 8) & 0x00FF_00FF_00FF_00FF);
    let part = |shift: u32| (fours >> shift) & 0xFFFF;
    let (high, low) = (part(48) * 10_000 + part(32), part(16) * 10_000 + part(0));
    with_sign(high * 100_000_000 + low, doubt, word & 0xF, signed)
}

/// An EBCDIC zoned field of up to 8 digits, right-aligned in `word`, with any sign in the last.
#[inline(always)]
pub(super) fn quick_zoned(word: u64, size: usize, signed: bool) -> Quick {
    const ZONES: u64 = 0xF0F0_F0F0_F0F0_F0F0;
    let digits = word & !ZONES;
    let doubt = (((word | 0xF0) ^ (ZONES >> (64 - 8 * size))) | (digits + 0x0606_0606_0606_0606)) & ZONES;
    let pairs = (digits & 0x00FF_00FF_00FF_00FF) + 10 * ((digits >> 8) & 0x00FF_00FF_00FF_00FF);
    let fours = (pairs & 0x0000_FFFF_0000_FFFF) + 100 * ((pairs >> 16) & 0x0000_FFFF_0000_FFFF);
    with_sign((fours >> 32) * 10_000 + (fours & 0xFFFF_FFFF), doubt, (word >> 4) & 0xF, signed)
}

/// How a file spells a sign: the zone or nibble of plus, and for ASCII the style.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum SignStyle {
    /// C and D, or `{A-I` and `}J-R` in ASCII.
    #[default]
    Preferred,
    /// F and D, or plain digits and `p-y` in ASCII.
    Bare,
    /// A plus that the picture doesn't ask for: C in an unsigned field, or `+` for the blank of an edited `-`.
    Plus,
}

/// A digit with a sign punched over it: the digit, and whether it is negative.
pub(super) fn read_overpunch(byte: u8, page: &CodePage) -> Result<(u8, bool), Flaw> {
    if page.is_ascii() {
        return match byte {
            b'0'..=b'9' => Ok((byte - b'0', false)),
            b'{' => Ok((0, false)),
            b'A'..=b'I' => Ok((byte - b'A' + 1, false)),
            b'}' => Ok((0, true)),
            b'J'..=b'R' => Ok((byte - b'J' + 1, true)),
            b'p'..=b'y' => Ok((byte - b'p', true)),
            _ => Err(Flaw::Sign),
        };
    }
    let negative = is_negative(byte >> 4)?;
    if byte & 0xF > 9 { Err(Flaw::Digit) } else { Ok((byte & 0xF, negative)) }
}

pub(super) fn write_overpunch(digit: u8, negative: bool, style: SignStyle, page: &CodePage) -> u8 {
    match (page.is_ascii(), style, negative) {
        (false, _, _) => (sign_nibble(negative, style) << 4) | digit,
        (true, SignStyle::Bare, false) => b'0' + digit,
        (true, SignStyle::Bare, true) => b'p' + digit,
        (true, _, false) => b"{ABCDEFGHI"[usize::from(digit)],
        (true, _, true) => b"}JKLMNOPQR"[usize::from(digit)],
    }
}

fn is_negative(nibble: u8) -> Result<bool, Flaw> {
    match nibble {
        0xB | 0xD => Ok(true),
        0xA | 0xC | 0xE | 0xF => Ok(false),
        _ => Err(Flaw::Sign),
    }
}

fn sign_nibble(negative: bool, style: SignStyle) -> u8 {
    match (negative, style) {
        (true, _) => 0xD,
        (false, SignStyle::Preferred | SignStyle::Plus) => 0xC,
        (false, SignStyle::Bare) => 0xF,
    }
}

fn push_digit(value: i128, digit: u8) -> Result<i128, Flaw> {
    match digit {
        10.. => Err(Flaw::Digit),
        _ if value >= POWERS_OF_TEN[DIGITS_MAX - 1] => Err(Flaw::TooLarge),
        _ => Ok(value * 10 + i128::from(digit)),
    }
}

fn read_zoned(bytes: &[u8], sign: Sign, page: &CodePage) -> Result<(i128, bool), Flaw> {
    let sign_at = if matches!(sign, Sign::Leading | Sign::LeadingSeparate) { 0 } else { bytes.len() - 1 };
    let (mut value, mut negative) = (0, false);
    for (at, &byte) in bytes.iter().enumerate() {
        if at != sign_at {
            value = push_digit(value, byte.wrapping_sub(page.zero))?;
        } else if sign.is_separate() {
            negative = match page.char(byte) {
                '-' => true,
                '+' | ' ' => false,
                _ => return Err(Flaw::Sign),
            };
        } else if sign == Sign::Unsigned && page.is_ascii() {
            // A letter here is far more often stray text than a plus sign.
            value = push_digit(value, byte.wrapping_sub(page.zero))?;
        } else {
            let digit;
            (digit, negative) = read_overpunch(byte, page)?;
            value = push_digit(value, digit)?;
        }
    }
    if negative && sign == Sign::Unsigned { Err(Flaw::Sign) } else { Ok((value, negative)) }
}

fn read_packed(bytes: &[u8], signed: bool) -> Result<(i128, bool), Flaw> {
    let (&last, body) = bytes.split_last().ok_or(Flaw::Cut)?;
    let mut value = 0;
    for &byte in body {
        value = push_digit(push_digit(value, byte >> 4)?, byte & 0xF)?;
    }
    value = push_digit(value, last >> 4)?;
    let negative = is_negative(last & 0xF)?;
    if negative && !signed { Err(Flaw::Sign) } else { Ok((value, negative)) }
}

/// `bytes` come most significant first.
fn read_binary<'a>(bytes: impl Iterator<Item = &'a u8> + Clone, signed: bool) -> Result<i128, Flaw> {
    let negative = signed && bytes.clone().next().is_some_and(|&byte| byte >= 0x80);
    let value = bytes.fold(-i128::from(negative), |value, &byte| (value << 8) | i128::from(byte));
    if value < 0 && !signed { Err(Flaw::TooLarge) } else { Ok(value) }
}

impl Number {
    /// The value times 10^`scale`, or `None` for a field of blanks or low values. `bytes` is the whole field.
    pub fn decode(&self, bytes: &[u8], page: &CodePage) -> Result<Option<i128>, Flaw> {
        let is_all = |fill: u8| bytes.iter().all(|&byte| byte == fill);
        let (magnitude, negative) = match &self.storage {
            &Storage::Binary { signed, little_endian, .. } => {
                let value = match little_endian {
                    true => read_binary(bytes.iter().rev(), signed),
                    false => read_binary(bytes.iter(), signed),
                };
                return self.scaled(value?).map(Some);
            }
            Storage::BarePacked => (
                bytes
                    .iter()
                    .try_fold(0, |value, byte| push_digit(push_digit(value, byte >> 4)?, byte & 0xF))?,
                false,
            ),
            Storage::Zoned { blank_when_zero: true, .. } if is_all(page.space) => return Ok(Some(0)),
            Storage::Edited(edited) if edited.blank_is_zero() && is_all(page.space) => return Ok(Some(0)),
            _ if is_all(page.space) || is_all(0) => return Ok(None),
            Storage::Zoned { sign, .. } => read_zoned(bytes, *sign, page)?,
            Storage::Packed { signed } => read_packed(bytes, *signed)?,
            Storage::Edited(edited) => edited.read(bytes, self.scale, page)?,
        };
        if magnitude >= POWERS_OF_TEN[self.digits] {
            return Err(Flaw::TooLarge);
        }
        self.scaled(if negative { -magnitude } else { magnitude }).map(Some)
    }

    /// `value` is one that [`Self::decode`] gave.
    pub fn fits_picture(&self, value: i128) -> bool {
        value.unsigned_abs() < POWERS_OF_TEN[self.digits + self.trailing_zeros] as u128
    }

    fn scaled(&self, value: i128) -> Result<i128, Flaw> {
        let scaled = match self.trailing_zeros {
            0 => Some(value),
            zeros => value.checked_mul(POWERS_OF_TEN[zeros]),
        };
        scaled.filter(|value| value.unsigned_abs() < POWERS_OF_TEN[DIGITS_MAX] as u128).ok_or(Flaw::TooLarge)
    }

    /// The style that these bytes show, if they show one.
    pub fn sign_style(&self, bytes: &[u8], page: &CodePage) -> Option<SignStyle> {
        self.decode(bytes, page).ok()??;
        let of_unsigned = |nibble| if nibble == 0xC { SignStyle::Plus } else { SignStyle::Preferred };
        let zone = match self.storage {
            Storage::Packed { signed: false } => return Some(of_unsigned(bytes.last()? & 0xF)),
            Storage::Zoned { sign: Sign::Unsigned, .. } => return Some(of_unsigned(bytes.last()? >> 4)),
            Storage::Edited(ref edited) => {
                return edited.has_spare_plus(bytes, page).then_some(SignStyle::Plus);
            }
            Storage::Packed { signed: true } => bytes.last()? << 4,
            Storage::Zoned { sign: Sign::Trailing, .. } => *bytes.last()?,
            Storage::Zoned { sign: Sign::Leading, .. } => *bytes.first()?,
            _ => return None,
        };
        match zone {
            0xF0.. | b'p'..=b'y' => Some(SignStyle::Bare),
            0xC0..=0xCF | b'A'..=b'R' | b'{' | b'}' => Some(SignStyle::Preferred),
            // Plain ASCII digits go with either kind of minus, so look on.
            _ => None,
        }
    }

    /// Writes `value`, given times 10^`scale`, or says why the field cannot hold it.
    pub fn encode(
        &self,
        value: i128,
        out: &mut [u8],
        style: SignStyle,
        page: &CodePage,
    ) -> Result<(), &'static str> {
        const TOO_LARGE: &str = "it has too many digits";
        const UNSIGNED: &str = "the field has no sign";
        let unit = POWERS_OF_TEN[self.trailing_zeros];
        if value % unit != 0 {
            return Err("its last digits would be lost");
        }
        let value = value / unit;
        let negative = value < 0;
        let mut digits = [0u8; DIGITS_MAX + 1];
        if !matches!(self.storage, Storage::Binary { .. }) {
            let mut rest = value.unsigned_abs();
            if rest >= POWERS_OF_TEN[self.digits] as u128 {
                return Err(TOO_LARGE);
            }
            for digit in digits.iter_mut().rev() {
                if rest == 0 {
                    break;
                }
                (*digit, rest) = ((rest % 10) as u8, rest / 10);
            }
        }
        let last = |count: usize| &digits[digits.len() - count..];
        match &self.storage {
            _ if negative && !self.is_signed() => return Err(UNSIGNED),
            Storage::BarePacked => {
                let pairs = last(2 * out.len()).chunks(2);
                out.iter_mut().zip(pairs).for_each(|(byte, pair)| *byte = (pair[0] << 4) | pair[1]);
            }
            Storage::Binary { signed, little_endian, .. } => {
                out.copy_from_slice(&value.to_be_bytes()[16 - out.len()..]);
                if read_binary(out.iter(), *signed) != Ok(value) {
                    return Err(TOO_LARGE);
                }
                if *little_endian {
                    out.reverse();
                }
            }
            Storage::Packed { signed } => {
                let sign =
                    if *signed || style == SignStyle::Plus { sign_nibble(negative, style) } else { 0xF };
                let pairs = last(2 * out.len() - 1).chunks(2);
                for (byte, pair) in out.iter_mut().zip(pairs) {
                    *byte = (pair[0] << 4) | pair.get(1).copied().unwrap_or(sign);
                }
            }
            Storage::Zoned { blank_when_zero: true, .. } if value == 0 => out.fill(page.space),
            Storage::Zoned { sign, .. } => {
                let digits = last(self.digits);
                let body = &mut out[usize::from(*sign == Sign::LeadingSeparate)..];
                body.iter_mut().zip(digits).for_each(|(byte, digit)| *byte = page.zero + digit);
                let end = out.len() - 1;
                let separate = page.ascii_byte(if negative { b'-' } else { b'+' });
                match sign {
                    Sign::Unsigned if style != SignStyle::Plus || page.is_ascii() => {}
                    Sign::Leading => out[0] = write_overpunch(digits[0], negative, style, page),
                    Sign::Unsigned | Sign::Trailing => {
                        out[end] = write_overpunch(digits[end], negative, style, page)
                    }
                    Sign::LeadingSeparate => out[0] = separate,
                    Sign::TrailingSeparate => out[end] = separate,
                }
            }

            Storage::Edited(edited) => edited.write(last(self.digits), negative, style, out, page),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_paths_never_disagree_with_the_general_one() {
        let page = CodePage::named("037").unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut answered = 0;
        for _ in 0..50_000 {
            let (size, signed, packed) = (random.usize(1..=8), random.bool(), random.bool());
            let sign = if signed { Sign::Trailing } else { Sign::Unsigned };
            let (storage, digits) = match packed {
                true => (Storage::Packed { signed }, (2 * size - random.usize(1..=2)).max(1)),
                false => (Storage::Zoned { sign, blank_when_zero: false }, size),
            };
            let number = Number { storage, digits, scale: 0, trailing_zeros: 0 };
            let limit = POWERS_OF_TEN[digits];
            let value = random.i128(if signed { 1 - limit } else { 0 }..limit);
            let mut word = [0; 8];
            number.encode(value, &mut word[8 - size..], SignStyle::Preferred, page).unwrap();
            assert_eq!(number.decode(&word[8 - size..], page), Ok(Some(value)));
            if random.bool() {
                word[random.usize(8 - size..8)] = random.u8(..);
            }
            let quick = match packed {
                true => quick_packed(u64::from_be_bytes(word), digits, signed),
                false => quick_zoned(u64::from_be_bytes(word), size, signed),
            };
            if let Quick { value: quick, doubt: 0 } = quick {
                assert_eq!(number.decode(&word[8 - size..], page), Ok(Some(quick.into())), "{word:02X?}");
                answered += 1;
            }
        }
        assert!(answered > 25_000);
    }
}
