//! The two row compressions. Each fills `row` and returns how far it got, or `None` for bad input.

/// `COMPRESS=CHAR`. A control byte holds a command and the low or high part of a length.
pub(super) fn run_length(mut input: &[u8], row: &mut [u8]) -> Option<usize> {
    let mut filled = 0;
    while filled < row.len() {
        let Some(&control) = input.split_off_first() else { break };
        let (command, nibble) = (control >> 4, usize::from(control & 0xF));
        let mut long = |least: usize| Some(least + 256 * nibble + usize::from(*input.split_off_first()?));
        let length = match command {
            0 => long(64)?,
            1 => long(64 + 4096)?,
            2 => 96 + nibble,
            3 => return None,
            4 => long(18)?,
            5..=7 => long(17)?,
            8..=11 => 1 + 16 * usize::from(command - 8) + nibble,
            12 => 3 + nibble,
            _ => 2 + nibble,
        };
        let out = row.get_mut(filled..filled + length)?;
        match command {
            4 | 12 => out.fill(*input.split_off_first()?),
            5 | 13 => out.fill(b'@'),
            6 | 14 => out.fill(b' '),
            7 | 15 => out.fill(0),
            _ => out.copy_from_slice(input.split_off(..length)?),
        }
        filled += length;
    }
    Some(filled)
}

/// `COMPRESS=BINARY`, Ross Data Compression. Each bit of a control word marks a literal byte or a command.
pub(super) fn ross(mut input: &[u8], row: &mut [u8]) -> Option<usize> {
    let (mut filled, mut control, mut bits_left) = (0, 0u16, 0);
    while filled < row.len() && !input.is_empty() {
        let mut byte = || input.split_off_first().copied();
        if bits_left == 0 {
            (control, bits_left) = (u16::from_be_bytes([byte()?, byte()?]), 16);
        }
        bits_left -= 1;
        let first = byte()?;
        if (control >> bits_left) & 1 == 0 {
            row[filled] = first;
            filled += 1;
            continue;
        }
        let (command, nibble) = (usize::from(first >> 4), usize::from(first & 0xF));
        let length;
        if command < 2 {
            length = if command == 0 { 3 + nibble } else { 19 + nibble + 16 * usize::from(byte()?) };
            row.get_mut(filled..filled + length)?.fill(byte()?);
        } else {
            let distance = 3 + nibble + 16 * usize::from(byte()?);
            length = if command == 2 { 16 + usize::from(byte()?) } else { command };
            let span = row.get_mut(filled.checked_sub(distance)?..filled + length)?;
            if distance >= length {
                span.copy_within(..length, distance);
            } else {
                (0..length).for_each(|at| span[at + distance] = span[at]);
            }
        }
        filled += length;
    }
    Some(filled)
}
