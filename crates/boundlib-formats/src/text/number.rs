//! Numbers as people write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`, `(0.25)`, `0.25-`.

/// The decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Point,
    Comma,
    /// Only numbers that mean the same with either mark are read.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Style {
    pub(super) mark: Mark,
    /// The user said that these are numbers, so `00123` is one and not an identifier.
    pub(super) declared: bool,
}

/// Below this every whole number is exactly a float.
const EXACT_FLOAT_MAX: f64 = 9_007_199_254_740_992.0;

impl Style {
    #[inline]
    pub(super) fn integer(self, cell: &[u8]) -> Option<i64> {
        plain_integer(cell).or_else(|| self.whole(cell))
    }

    /// Any spelling of a whole number.
    #[inline(never)]
    pub(super) fn whole<T: std::str::FromStr>(self, cell: &[u8]) -> Option<T> {
        let plain = self.normalise(cell)?;
        match plain.split_once('.') {
            Some((whole, zeros)) if self.declared && zeros.bytes().all(|digit| digit == b'0') => {
                whole.parse().ok()
            }
            _ => plain.parse().ok(),
        }
    }

    #[inline]
    pub(super) fn float(self, cell: &[u8]) -> Option<f64> {
        let digits = cell.strip_prefix(b"-").unwrap_or(cell);
        let plain = match (digits, self.mark) {
            ([b'0', b'0'..=b'9', ..], _) => None,
            ([b'0'..=b'9', ..], Mark::Point) => fast_float2::parse::<f64, _>(cell).ok(),
            ([b'0'..=b'9', ..], Mark::Comma) => comma_float(cell),
            _ => None,
        };
        if !self.declared && is_code(digits) {
            return None;
        }
        plain.filter(|value| value.abs() < EXACT_FLOAT_MAX).or_else(|| self.unusual_float(cell))
    }

    #[inline(never)]
    fn unusual_float(self, cell: &[u8]) -> Option<f64> {
        if let b"NaN" | b"nan" | b"inf" | b"Inf" | b"INF" | b"Infinity" | b"infinity" =
            cell.strip_prefix(b"-").or(cell.strip_prefix(b"+")).unwrap_or(cell)
        {
            return std::str::from_utf8(cell).ok()?.parse().ok();
        }
        let plain = self.normalise(cell)?;
        let value = plain.parse::<f64>().ok().filter(|value| value.is_finite())?;
        if self.declared || value.abs() < EXACT_FLOAT_MAX || plain.contains('e') {
            return Some(value);
        }
        // A long run of digits that a float would round is an identifier, or money.
        let whole: i64 = Self { mark: Mark::Point, declared: true }.whole(plain.as_bytes())?;
        (value as i128 == i128::from(whole)).then_some(value)
    }

    /// The number as `-digits.digits` with an optional `e` exponent.
    pub(super) fn normalise(self, cell: &[u8]) -> Option<String> {
        // Most cells that come here are words for "missing".
        cell.iter().find(|byte| byte.is_ascii_digit())?;
        let (mark, other) = match self.mark {
            Mark::Point => ('.', ','),
            Mark::Comma => (',', '.'),
            Mark::Unknown => {
                let [point, comma] =
                    [Mark::Point, Mark::Comma].map(|mark| Self { mark, ..self }.normalise(cell));
                return if point.is_some() && comma.is_some() && point != comma {
                    None
                } else {
                    point.or(comma)
                };
            }
        };
        let (negative, body) = self.split_sign(std::str::from_utf8(cell).ok()?)?;
        if !body.starts_with(|first: char| first.is_ascii_digit() || first == mark) {
            return None;
        }
        let (mantissa, exponent) = body.split_once(['e', 'E']).map_or((body, None), |(m, e)| (m, Some(e)));
        let (whole, fraction) = mantissa.split_once(mark).map_or((mantissa, None), |(w, f)| (w, Some(f)));
        let mut plain = String::from(if negative { "-" } else { "" });
        match whole.chars().find(|character| !character.is_ascii_digit()) {
            None if whole.len() > 1 && whole.starts_with('0') && !self.declared => return None,
            None => plain.push_str(if whole.is_empty() { "0" } else { whole }),
            // With plain spaces, `555 123 456` is more often a telephone number.
            Some(' ') if fraction.is_none() && !self.declared && whole.len() > 7 => return None,
            Some(gap) if gap == other || matches!(gap, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’') => {
                ungroup(whole, gap, &mut plain)?;
            }
            Some(_) => return None,
        }
        if let Some(fraction) = fraction {
            (all_digits(fraction) && whole.len() + fraction.len() > 0).then_some(())?;
            plain.extend([".", fraction]);
        }
        if let Some(exponent) = exponent {
            exponent.parse::<i32>().ok()?;
            plain.extend(["e", exponent]);
        }
        Some(plain)
    }

    fn split_sign(self, text: &str) -> Option<(bool, &str)> {
        if let Some(body) = text.strip_prefix(['-', '−']) {
            return Some((true, body));
        }
        if let Some(body) = text.strip_prefix('+') {
            let telephone = body.len() >= 7 && !body.contains(['.', ',']);
            return (self.declared || !telephone).then_some((false, body));
        }
        // Without a decimal mark, `(1)` and `1-` are more often labels.
        let bracketed = text.strip_prefix('(').and_then(|body| body.strip_suffix(')'));
        match bracketed.or(text.strip_suffix('-')) {
            Some(body) => (self.declared || body.contains(['.', ','])).then_some((true, body)),
            None => Some((false, text)),
        }
    }
}

/// `45E0134` is a lot number or a gene. A program prints a float with a point, a signed exponent or one digit.
#[inline]
fn is_code(cell: &[u8]) -> bool {
    let digits = cell.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match cell[digits..] {
        [b'e' | b'E', b'0', b'0'..=b'9', ..] => true,
        [b'e' | b'E', b'0'..=b'9', ..] => digits > 1,
        _ => false,
    }
}

fn comma_float(cell: &[u8]) -> Option<f64> {
    let mut buffer = [0; 32];
    let swapped = buffer.get_mut(..cell.len())?;
    for (to, &from) in swapped.iter_mut().zip(cell) {
        *to = match from {
            b',' => b'.',
            b'.' => b',',
            other => other,
        };
    }
    fast_float2::parse(swapped).ok()
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Appends the digits of `1,234,567`.
fn ungroup(whole: &str, gap: char, plain: &mut String) -> Option<()> {
    for (index, group) in whole.split(gap).enumerate() {
        let fits = if index == 0 {
            (1..=3).contains(&group.len()) && !group.starts_with('0')
        } else {
            group.len() == 3
        };
        (fits && all_digits(group)).then(|| plain.push_str(group))?;
    }
    Some(())
}

/// Up to 18 digits with no leading zero, after an optional minus.
#[inline]
pub(super) fn plain_integer(cell: &[u8]) -> Option<i64> {
    let digits = cell.strip_prefix(b"-").unwrap_or(cell);
    if digits.len() > 18 || matches!(digits, [] | [b'0', _, ..]) {
        return None;
    }
    let mut value = 0;
    for digit in digits.iter().map(|byte| byte.wrapping_sub(b'0')) {
        if digit > 9 {
            return None;
        }
        value = value * 10 + i64::from(digit);
    }
    Some(if digits.len() < cell.len() { -value } else { value })
}

/// [`plain_integer`] for a cell of up to 8 bytes that lies in `text`, and `None` for any other. It has no
/// branch on the cell's length or sign, which in most columns would be mispredicted.
#[inline(always)]
pub(super) fn short_integer(cell: &[u8], text: &[u8]) -> Option<i64> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let start = cell.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    let word =
        u64::from_le_bytes(*text.get(start..)?.first_chunk().filter(|_| cell.len().wrapping_sub(1) < 8)?);
    let negative = u64::from(word as u8 == b'-');
    let (word, length) = ((word >> (8 * negative)) ^ (0x30 * ONES), cell.len() as u64 - negative);
    let digits = word.wrapping_shl(64 - 8 * length as u32);
    let not_digits = (digits | digits.wrapping_add(0x76 * ONES)) & (0x80 * ONES);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    let value = fours.wrapping_mul(10_000 << 32 | 1) >> 32;
    let is_plain = (not_digits == 0) & (length > 0) & ((word as u8 != 0) | (length == 1));
    is_plain.then_some((value ^ negative.wrapping_neg()).wrapping_add(negative) as i64)
}

/// A number with something around it, such as `$5`, `12 %` or `3.5 kg`.
pub(super) fn is_decorated(cell: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(cell) else { return false };
    let number = text.trim_matches(['$', '€', '£', '¥', '%', ' ', '\u{a0}']);
    let number =
        number.rsplit_once(' ').filter(|(_, unit)| unit.len() <= 3).map_or(number, |(number, _)| number);
    number.len() < text.len()
        && [Mark::Point, Mark::Comma]
            .iter()
            .any(|&mark| Style { mark, declared: true }.normalise(number.as_bytes()).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_path_agrees_on_every_short_cell() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut answered = 0;
        for _ in 0..50_000 {
            let text = [(); 12].map(|()| match random.u8(..12) {
                0 => random.u8(..),
                1 => b'-',
                _ => random.u8(b'0'..=b'9'),
            });
            let cell = &text[2..2 + random.usize(..10)];
            let quick = short_integer(cell, &text);
            assert_eq!(quick, plain_integer(cell).filter(|_| cell.len() <= 8), "{cell:?}");
            assert_eq!(short_integer(cell, b"1111111111111111"), None);
            answered += usize::from(quick.is_some());
        }
        assert!(answered > 10_000);
    }
}
