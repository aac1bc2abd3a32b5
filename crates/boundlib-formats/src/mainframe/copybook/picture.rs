//! A picture and its usage to the kind and size of a field.

use super::Dialect;
use super::entry::{Entry, SignClause, Usage};
use crate::mainframe::edited::Edited;
use crate::mainframe::field::{DIGITS_MAX, Kind, Number, Sign, Storage};

/// The picture's symbols with their repeat counts. CR and DB are `C` and `D`.
fn runs(picture: &str) -> Result<Vec<(u8, usize)>, String> {
    let picture = picture.replace("CR", "\u{1}").replace("DB", "\u{2}").replace(['£', '€', '¥'], "$");
    let mut rest = picture.as_bytes();
    let mut runs = Vec::new();
    while let [symbol, after @ ..] = rest {
        let symbol = match symbol {
            1 => b'C',
            2 => b'D',
            symbol if b"9AXNGSVPZB0/,.+-*$E".contains(symbol) => *symbol,
            _ => return Err("it holds a character that is not a picture symbol".into()),
        };
        rest = after;
        let mut count = 1;
        if let [b'(', inside @ ..] = rest {
            let close = inside.iter().position(|&b| b == b')').ok_or("a parenthesis is never closed")?;
            count = String::from_utf8_lossy(&inside[..close])
                .parse::<u32>()
                .ok()
                .filter(|&count| count > 0)
                .ok_or("a repeat count is not a positive number")?;
            rest = &inside[close + 1..];
        }
        runs.push((symbol, count as usize));
    }
    Ok(runs)
}

/// Whether a picture makes sense only with a decimal comma: thousands come in threes, and after no point.
pub(super) fn shows_decimal_comma(picture: &str) -> bool {
    let Ok(runs) = runs(picture) else { return false };
    let count = |runs: &[(u8, usize)], symbols: &[u8]| {
        runs.iter().filter(|run| symbols.contains(&run.0)).map(|run| run.1).sum::<usize>()
    };
    let comma = runs.iter().rposition(|run| run.0 == b',');
    let (before, after) = runs.split_at(comma.unwrap_or(runs.len()));
    let places = count(after, b"9Z*");
    let is_last_mark =
        comma.is_some() && count(&runs, b",") == 1 && count(after, b".") + count(&runs, b"V") == 0;
    count(&runs, b"AXNG/0E") == 0
        && (count(&runs, b".") > 1
            || (is_last_mark
                && (count(before, b".") > 0 || (places > 0 && places != 3 && count(after, b"$+-") <= 1))))
}

/// What an elementary item holds, and its size in bytes. `usage` and `sign` may be its group's.
pub(super) fn classify(
    entry: &Entry,
    usage: Usage,
    sign: Option<SignClause>,
    dialect: Dialect,
) -> Result<(Kind, usize), String> {
    match (usage, &entry.picture) {
        (Usage::Float, _) => Ok((Kind::Float, 4)),
        (Usage::Double, _) => Ok((Kind::Float, 8)),
        (Usage::Pointer, _) => Ok((Kind::Bytes, 4)),
        (_, None) => Err("it has neither a picture nor fields under it".into()),
        (_, Some(picture)) => runs(picture)
            .and_then(|runs| classify_runs(&runs, entry, usage, sign, dialect))
            .map_err(|why| format!("PIC {} cannot be read: {why}", picture.escape_debug())),
    }
}

fn classify_runs(
    runs: &[(u8, usize)],
    entry: &Entry,
    usage: Usage,
    sign: Option<SignClause>,
    dialect: Dialect,
) -> Result<(Kind, usize), String> {
    let count =
        |symbols: &[u8]| runs.iter().filter(|run| symbols.contains(&run.0)).map(|run| run.1).sum::<usize>();
    let all: usize = runs.iter().map(|run| run.1).sum();
    let width = all - count(b"SVP") + count(b"CD");
    let is_plain_number = all == count(b"9SVP");
    // PC compilers let X give a binary field's size.
    if matches!(usage, Usage::Compact | Usage::Native) && all == count(b"X") && (1..=8).contains(&all) {
        let number =
            plain_number(&vec![b'9'; (1u128 << (8 * all)).ilog10() as usize], usage, None, false, dialect)?;
        return Ok((Kind::Number(number), all));
    }
    if !matches!(usage, Usage::Display | Usage::National | Usage::DoubleByte) && !is_plain_number {
        return Err("a binary or packed field takes only 9, S, V and P".into());
    }
    if width == 0 {
        return Err("it has no character or digit".into());
    }
    if count(b"G") > 0 || usage == Usage::DoubleByte {
        return Ok((if dialect.has_double_bytes { Kind::DoubleByte } else { Kind::Bytes }, 2 * width));
    }
    if count(b"N") > 0 || usage == Usage::National {
        return Ok((Kind::National, 2 * width));
    }
    // Slashes and inserted zeros make dates and codes, and E a printed float: all best kept as written.
    if count(b"AX/0E") > 0 {
        return Ok((Kind::Text { justified: entry.justified }, width));
    }
    if all > 2 * DIGITS_MAX {
        return Err(format!("a number holds at most {DIGITS_MAX} digits"));
    }
    let symbols: Vec<u8> =
        runs.iter().flat_map(|&(symbol, count)| std::iter::repeat_n(symbol, count)).collect();
    if count(b"V") > 1 || symbols[1..].contains(&b'S') {
        return Err("S may only come first, and V only once".into());
    }
    let number = if is_plain_number {
        plain_number(&symbols, usage, sign, entry.blank_when_zero, dialect)?
    } else {
        Edited::parse(&symbols, sign, dialect.decimal_comma == Some(true), entry.blank_when_zero)?
    };
    if number.digits == 0 || number.digits + number.trailing_zeros > DIGITS_MAX || number.scale > DIGITS_MAX {
        return Err(format!("a number holds from 1 to {DIGITS_MAX} digits"));
    }
    let size = match &number.storage {
        Storage::Zoned { sign, .. } => number.digits + usize::from(sign.is_separate()),
        Storage::Packed { .. } => number.digits / 2 + 1,
        Storage::BarePacked => number.digits.div_ceil(2),
        &Storage::Binary { signed, .. } if usage == Usage::Compact => {
            (10u128.pow(number.digits as u32).ilog2() as usize + 1 + usize::from(signed)).div_ceil(8)
        }
        Storage::Binary { .. } => match number.digits {
            ..=4 => 2,
            5..=9 => 4,
            10..=18 => 8,
            // Beyond IBM COBOL: the fewest bytes that hold the digits and a sign.
            digits => (10u128.pow(digits as u32).ilog2() as usize + 2).div_ceil(8),
        },
        Storage::Edited(edited) => edited.size(),
    };
    Ok((Kind::Number(number), size))
}

fn plain_number(
    symbols: &[u8],
    usage: Usage,
    clause: Option<SignClause>,
    blank_when_zero: bool,
    dialect: Dialect,
) -> Result<Number, String> {
    let signed = symbols.first() == Some(&b'S');
    let positions: Vec<u8> = symbols.iter().copied().filter(|s| matches!(s, b'9' | b'P')).collect();
    let digits = positions.iter().filter(|&&s| s == b'9').count();
    let leading_zeros = positions.iter().take_while(|&&s| s == b'P').count();
    let trailing_zeros = positions.iter().rev().take_while(|&&s| s == b'P').count();
    if digits + leading_zeros.max(trailing_zeros) != positions.len() {
        return Err("P may only stand at one end of the digits".into());
    }
    let scale = match symbols.iter().position(|&s| s == b'V') {
        _ if leading_zeros > 0 => positions.len(),
        Some(point) => symbols.len() - point - 1,
        None => 0,
    };
    if scale > 0 && trailing_zeros > 0 {
        return Err("P cannot follow decimal places".into());
    }
    let storage = match usage {
        Usage::Binary | Usage::Compact | Usage::Native => {
            let is_native = usage == Usage::Native;
            Storage::Binary {
                signed,
                is_native,
                little_endian: is_native && dialect.little_endian,
                fills_bytes: usage != Usage::Binary,
            }
        }
        // With a sign, COMP-6 is COMP-3.
        Usage::BarePacked if !signed => Storage::BarePacked,
        Usage::Packed | Usage::BarePacked => Storage::Packed { signed },
        _ => {
            let sign = match clause {
                Some(SignClause { leading: true, separate: true }) => Sign::LeadingSeparate,
                Some(SignClause { leading: false, separate: true }) => Sign::TrailingSeparate,
                Some(SignClause { leading: true, .. }) => Sign::Leading,
                _ if signed => Sign::Trailing,
                _ => Sign::Unsigned,
            };
            Storage::Zoned { sign, blank_when_zero }
        }
    };
    Ok(Number { storage, digits, scale, trailing_zeros })
}
