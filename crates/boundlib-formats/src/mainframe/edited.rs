//! Numeric-edited pictures such as `$$,$$9.99CR`: numbers as a report prints them.

use super::copybook::SignClause;
use super::field::{DIGITS_MAX, Number, Storage};
use super::number::{Flaw, POWERS_OF_TEN, SignStyle, read_overpunch, write_overpunch};
use crate::code_page::CodePage;

/// What one byte of the field shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cell {
    Digit,
    /// A digit that gives way to the fill character while it is a leading zero.
    Suppressed,
    /// The first of a run of floating symbols: room for the symbol, never for a digit.
    FloatRoom,
    Point,
    /// A comma or a blank, shown once digits have begun.
    Insert(u8),
    /// One character for positive values, and one for negative.
    Fixed(u8, u8),
}

#[derive(Debug, Clone)]
pub(super) struct Edited {
    cells: Vec<Cell>,
    point: u8,
    fill: u8,
    floating: Option<u8>,
    /// For pictures that mix S with editing: whether the sign is over the first digit, not the last.
    overpunch_leading: Option<bool>,
    blank_when_zero: bool,
    whole_digits: usize,
}

fn shown(symbol: u8) -> (u8, u8) {
    match symbol {
        b'+' => (b'+', b'-'),
        b'-' => (b' ', b'-'),
        other => (other, other),
    }
}

impl Edited {
    /// `symbols` is the expanded picture, with `C` for CR and `D` for DB.
    pub fn parse(
        symbols: &[u8],
        sign: Option<SignClause>,
        decimal_comma: bool,
        blank_when_zero: bool,
    ) -> Result<Number, String> {
        let count = |symbol: u8| symbols.iter().filter(|&&s| s == symbol).count();
        let last = |symbol: u8| symbols.iter().rposition(|&s| s == symbol);
        // Only DECIMAL-POINT IS COMMA allows two periods, or a comma after one.
        let shows_comma = count(b'.') > 1 || (count(b'.') == 1 && last(b',') > last(b'.'));
        let point = if decimal_comma || shows_comma { b',' } else { b'.' };
        if count(point) + count(b'V') > 1 {
            return Err("it has two decimal points".into());
        }
        if count(b'P') > 0 {
            return Err("P is not supported in an edited picture".into());
        }
        let floating = [b'$', b'+', b'-'].into_iter().find(|&symbol| count(symbol) > 1);
        let mut cells = Vec::new();
        let (mut digits, mut whole_digits) = (0, None);
        for &symbol in symbols {
            let cell = match symbol {
                b'S' => continue,
                b'V' => {
                    whole_digits = Some(digits);
                    continue;
                }
                b'9' => Cell::Digit,
                b'Z' | b'*' => Cell::Suppressed,
                _ if Some(symbol) == floating && cells.contains(&Cell::FloatRoom) => Cell::Suppressed,
                _ if Some(symbol) == floating => Cell::FloatRoom,
                _ if symbol == point => {
                    whole_digits = Some(digits);
                    Cell::Point
                }
                b'B' => Cell::Insert(b' '),
                b',' | b'.' => Cell::Insert(symbol),
                b'C' | b'D' => {
                    cells.push(Cell::Fixed(b' ', symbol));
                    Cell::Fixed(b' ', if symbol == b'C' { b'R' } else { b'B' })
                }
                _ => Cell::Fixed(shown(symbol).0, shown(symbol).1),
            };
            digits += usize::from(matches!(cell, Cell::Digit | Cell::Suppressed));
            cells.push(cell);
        }
        let mut overpunch_leading = None;
        match sign {
            Some(SignClause { separate: true, leading }) => {
                cells.insert(if leading { 0 } else { cells.len() }, Cell::Fixed(b'+', b'-'));
            }
            _ if count(b'S') > 0 && cells.contains(&Cell::Digit) => {
                overpunch_leading = Some(sign.is_some_and(|sign| sign.leading));
            }
            _ => {}
        }
        let whole_digits = whole_digits.unwrap_or(digits);
        let fill = if count(b'*') > 0 { b'*' } else { b' ' };
        let edited =
            Edited { cells, point, fill, floating, overpunch_leading, blank_when_zero, whole_digits };
        Ok(Number {
            storage: Storage::Edited(edited),
            digits,
            scale: digits - whole_digits,
            trailing_zeros: 0,
        })
    }

    pub fn size(&self) -> usize {
        self.cells.len()
    }

    pub fn blank_is_zero(&self) -> bool {
        self.blank_when_zero || (self.fill == b' ' && !self.cells.contains(&Cell::Digit))
    }

    pub fn is_signed(&self) -> bool {
        self.overpunch_leading.is_some()
            || matches!(self.floating, Some(b'+' | b'-'))
            || self.cells.iter().any(|cell| matches!(cell, Cell::Fixed(plus, minus) if plus != minus))
    }

    /// Whether the bytes have a `+` where the picture prints a blank.
    pub fn has_spare_plus(&self, bytes: &[u8], page: &CodePage) -> bool {
        (self.floating == Some(b'-') || self.cells.contains(&Cell::Fixed(b' ', b'-')))
            && bytes.contains(&page.ascii_byte(b'+'))
    }

    /// The magnitude times 10^`scale`, and whether it is negative.
    ///
    /// Goes by the characters and not their positions, since programs often move plain text into such fields.
    pub fn read(&self, bytes: &[u8], scale: usize, page: &CodePage) -> Result<(i128, bool), Flaw> {
        let (mut value, mut places, mut negative) = (0i128, None, None);
        let (mut begun, mut ended) = (false, false);
        let mut set_sign = |minus: bool| negative.replace(minus).map_or(Ok(()), |_| Err(Flaw::Sign));
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let next = bytes.get(at + 1).map(|&byte| page.char(byte));
            let is_own_blank = self.cells.get(at) == Some(&Cell::Insert(b' '));
            at += 1;
            let digit = match (page.char(byte), next) {
                (c @ '0'..='9', _) => c as u8 - b'0',
                (c, _) if c == char::from(self.point) => {
                    if places.replace(0).is_some() || !self.cells.contains(&Cell::Point) {
                        return Err(Flaw::Digit);
                    }
                    continue;
                }
                (c @ (',' | '.'), _) if places.is_none() && self.cells.contains(&Cell::Insert(c as u8)) => {
                    continue;
                }
                ('*', _) if self.fill == b'*' && !begun => continue,
                (' ' | '$' | '£' | '€' | '¥', _) => {
                    ended |= begun && !is_own_blank;
                    continue;
                }
                (c @ ('+' | '-'), _) => {
                    set_sign(c == '-')?;
                    ended |= begun;
                    continue;
                }
                ('C', Some('R')) | ('D', Some('B')) => {
                    set_sign(true)?;
                    (ended, at) = (true, at + 1);
                    continue;
                }
                _ if self.overpunch_leading.is_some() => {
                    let (digit, minus) = read_overpunch(byte, page)?;
                    set_sign(minus)?;
                    digit
                }
                _ => return Err(Flaw::Digit),
            };
            if ended {
                return Err(Flaw::Digit);
            }
            if value >= POWERS_OF_TEN[DIGITS_MAX - 1] {
                return Err(Flaw::TooLarge);
            }
            value = value * 10 + i128::from(digit);
            places = places.map(|places: usize| places + 1);
            begun = true;
        }
        if !begun && self.cells.contains(&Cell::Digit) {
            return Err(Flaw::Digit);
        }
        let implied = if self.cells.contains(&Cell::Point) { 0 } else { scale };
        let missing = scale.checked_sub(places.unwrap_or(implied)).ok_or(Flaw::TooLarge)?;
        Ok((value.checked_mul(POWERS_OF_TEN[missing]).ok_or(Flaw::TooLarge)?, negative == Some(true)))
    }

    /// Edits as a MOVE does. `digits` has one digit for each digit position.
    pub fn write(&self, digits: &[u8], negative: bool, style: SignStyle, out: &mut [u8], page: &CodePage) {
        let is_zero = digits.iter().all(|&digit| digit == 0);
        if is_zero && self.blank_is_zero() {
            return out.fill(page.space);
        }
        let all_stars = is_zero && !self.cells.contains(&Cell::Digit);
        let pick = |(plus, minus): (u8, u8)| match (negative, style, minus) {
            (true, ..) => minus,
            (_, SignStyle::Plus, b'-') => b'+',
            _ => plus,
        };
        let (mut next, mut first_shown, mut suppressing) = (0, None, false);
        for (at, (&cell, byte)) in self.cells.iter().zip(out.iter_mut()).enumerate() {
            *byte = match cell {
                Cell::Point => {
                    first_shown.get_or_insert(at);
                    self.point
                }
                _ if all_stars => b'*',
                Cell::Digit | Cell::Suppressed => {
                    let digit = digits[next];
                    if cell == Cell::Digit || digit != 0 || next >= self.whole_digits {
                        first_shown.get_or_insert(at);
                    }
                    (next, suppressing) = (next + 1, true);
                    if first_shown.is_some() { b'0' + digit } else { self.fill }
                }
                Cell::FloatRoom => {
                    suppressing = true;
                    b' '
                }
                Cell::Insert(_) if suppressing && first_shown.is_none() => self.fill,
                Cell::Insert(symbol) => symbol,
                Cell::Fixed(plus, minus) => pick((plus, minus)),
            };
        }
        if let (Some(symbol), Some(at @ 1..)) = (self.floating, first_shown) {
            out[at - 1] = pick(shown(symbol));
        }
        let punched = match self.overpunch_leading {
            Some(true) => out.iter().position(u8::is_ascii_digit),
            Some(false) => out.iter().rposition(u8::is_ascii_digit),
            None => None,
        };
        for (at, byte) in out.iter_mut().enumerate() {
            *byte = match punched == Some(at) {
                true => write_overpunch(*byte - b'0', negative, SignStyle::Preferred, page),
                false => page.ascii_byte(*byte),
            };
        }
    }
}
