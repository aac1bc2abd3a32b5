//! Settles how a file is cut into records, from the options and from the file's first bytes.

use super::Layout;
use super::copybook::RECORD_BYTES_MAX;
use super::records::{Descriptors, EBCDIC_LINE_FEED, EBCDIC_NEXT_LINE, Framing, Lines, Records, WordOrder};
use super::segments::hex;
use super::trailer::Trailer;
use crate::{ByteOrder, DescriptorLengths, Error, ImportOptions, RecordFormat, Result};

pub(super) const SAMPLE_BYTES: u64 = 256 << 10;

/// The start of the records, and the size of them all.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub bytes: &'a [u8],
    pub total_bytes: u64,
}

/// The framing, and the length of a fixed record or the longest of others.
pub(super) fn settle(
    layout: &Layout,
    options: &ImportOptions,
    trailer: &Trailer,
    sample: Sample<'_>,
) -> Result<(Framing, usize)> {
    let is_plain_text = sample.bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\r' | b'\n'));
    if options.records.codepage.is_none()
        && is_plain_text
        && sample.bytes.iter().filter(|&&b| b != b'@').count() >= 8
    {
        return Err(Error::Invalid(
            "this is ASCII text, not EBCDIC. Give --codepage ascii, and --recfm lines if each record is a line.".into(),
        ));
    }
    let size = layout.plan.size.max(trailer.size);
    let recfm = options.records.record_format()?;
    if !recfm.has_descriptors() && options.records.describes_descriptors() {
        return Err(Error::Invalid(
            "--block-descriptors, --descriptor-lengths and --descriptor-order need --recfm V, VB or VBS."
                .into(),
        ));
    }
    if let Some(field) = &layout.length_field {
        return Ok((Framing::Counted(Box::new(field.clone())), size));
    }
    Ok(match recfm {
        RecordFormat::F | RecordFormat::Fb => {
            let size = layout.fixed_size(options.records.lrecl)?;
            check_multiple(size, options, sample)?;
            (Framing::Fixed, size)
        }
        RecordFormat::V | RecordFormat::Vb | RecordFormat::Vbs => {
            let descriptors = detect(options, recfm == RecordFormat::Vbs, size, sample)?;
            (Framing::Variable(descriptors), size)
        }
        RecordFormat::Lines => {
            if sample.bytes.starts_with(&[0xFF, 0xFE]) || sample.bytes.starts_with(&[0xFE, 0xFF]) {
                return Err(Error::Malformed(
                    "this is UTF-16. Convert it (iconv -f utf-16 -t latin1).".into(),
                ));
            }
            let ends = match layout.page.is_ascii() {
                true if sample.bytes.contains(&b'\r') && !sample.bytes.contains(&b'\n') => [b'\r', b'\n'],
                true => [b'\n'; 2],
                false => [EBCDIC_NEXT_LINE, EBCDIC_LINE_FEED],
            };
            let refuses_utf8 =
                options.records.codepage.as_ref().is_some_and(|name| name.to_lowercase().ends_with("ascii"));
            (Framing::Lines(Lines { ends, space: layout.page.space, refuses_utf8 }), size)
        }
        RecordFormat::Stream
            if options.header_records.max(trailer.records) > 0 || layout.segments.leaves_out() =>
        {
            return Err(Error::Invalid(
                "with --recfm stream only the copybook tells a record's length, so no record can be passed over. \
                 Use --header-bytes and --trailer-bytes, and give every --segment its group."
                    .into(),
            ));
        }
        RecordFormat::Stream => (Framing::Stream, layout.plan.size),
    })
}

fn check_multiple(size: usize, options: &ImportOptions, sample: Sample<'_>) -> Result<()> {
    let (total, size_bytes) = (sample.total_bytes, size as u64);
    let ends_line = |at: usize| matches!(sample.bytes.get(at..), Some([b'\n', ..] | [b'\r', b'\n', ..]));
    let as_variable = walk(Descriptors { spanned: true, ..Descriptors::IBM }, sample);
    let hint = if as_variable.is_sound && as_variable.records > 0 {
        " It starts with a descriptor word: try --recfm VB."
    } else if ends_line(size) {
        " Its records end in line feeds: try --recfm lines."
    } else {
        " Check the copybook, or give --lrecl, --recfm, --header-bytes or --trailer-bytes."
    };
    if !total.is_multiple_of(size_bytes) {
        return Err(Error::Malformed(format!(
            "its {total} bytes are not a multiple of the record length {size}: {} records leave {} bytes over.{hint}",
            total / size_bytes,
            total % size_bytes
        )));
    }
    // The size can divide by chance, and text fields would then read as nonsense with no error.
    let has_lines = ends_line(size) && (ends_line(2 * size + 1) || ends_line(2 * size + 2));
    if options.records.recfm.is_none() && (has_lines || (as_variable.is_sound && as_variable.records > 1)) {
        return Err(Error::Invalid(format!(
            "it does not look like fixed records.{hint} If it is, give --recfm FB."
        )));
    }
    Ok(())
}

/// How one reading of the descriptors fares on the sample.
struct Walk {
    descriptors: Descriptors,
    records: u64,
    longest: usize,
    is_sound: bool,
    saw_full_block: bool,
}

fn walk(descriptors: Descriptors, sample: Sample<'_>) -> Walk {
    // Zeros stand in for the rest of the file, so that the sample's last record is not taken for a cut one.
    let rest = std::io::Read::take(std::io::repeat(0), sample.total_bytes - sample.bytes.len() as u64);
    let input = std::io::Read::chain(sample.bytes, rest);
    let mut reader = Records::new(input, 0, Framing::Variable(descriptors), RECORD_BYTES_MAX);
    let (mut records, mut longest) = (0, 0);
    let is_sound = loop {
        match reader.next() {
            Ok(Some((record, _))) => (records, longest) = (records + 1, longest.max(record.len())),
            Ok(None) => break true,
            Err(_) => break reader.offset() > sample.bytes.len() as u64,
        }
    };
    Walk { descriptors, records, longest, is_sound, saw_full_block: reader.saw_full_block }
}

fn detect(options: &ImportOptions, spanned: bool, size: usize, sample: Sample<'_>) -> Result<Descriptors> {
    let little = if sample.bytes.starts_with(&[0, 0]) { WordOrder::LittleAtEnd } else { WordOrder::Little };
    let in_order = |order| detect_in_order(order, options, spanned, size, sample);
    let fits = |found: &Result<Descriptors>| {
        let walked =
            found.as_ref().map(|&descriptors| walk(Descriptors { spanned: true, ..descriptors }, sample));
        // An ambiguous reading fits in two ways.
        walked.map_or_else(
            |error| matches!(error, Error::Invalid(_)),
            |walk| walk.is_sound && walk.longest <= size,
        )
    };
    match options.records.descriptor_order {
        Some(ByteOrder::Big) => in_order(WordOrder::Big),
        Some(_) => in_order(little),
        None => {
            let big = in_order(WordOrder::Big);
            if fits(&big) { big } else { Some(in_order(little)).filter(fits).unwrap_or(big) }
        }
    }
}

fn detect_in_order(
    order: WordOrder,
    options: &ImportOptions,
    spanned: bool,
    size: usize,
    sample: Sample<'_>,
) -> Result<Descriptors> {
    let inclusive = options.records.descriptor_lengths.map(|lengths| lengths == DescriptorLengths::Inclusive);
    let mut walks: Vec<Walk> = [(true, true), (false, true), (true, false), (false, false)]
        .into_iter()
        .filter(|&(blocks, _)| options.records.block_descriptors.is_none_or(|given| given == blocks))
        .filter(|&(_, counts)| inclusive.is_none_or(|given| given == counts))
        // Spans are let through here, so that reading names them as the cause.
        .map(|(blocks, inclusive)| walk(Descriptors { blocks, inclusive, spanned: true, order }, sample))
        .collect();
    // Every blocked file also reads as unblocked, with blocks for records. Records that add up to their
    // block are no accident.
    if walks.iter().any(|walk| walk.saw_full_block) {
        walks.retain(|walk| walk.saw_full_block);
    }
    let rank = |walk: &Walk| {
        (walk.is_sound, walk.is_sound && walk.longest <= size, if walk.is_sound { 0 } else { walk.records })
    };
    let best = walks.iter().map(rank).max().unwrap_or_default();
    walks.retain(|walk| rank(walk) == best);
    match &walks[..] {
        [first, second, ..] if first.is_sound && !sample.bytes.is_empty() => {
            Err(Error::Invalid(if first.descriptors.blocks != second.descriptors.blocks {
                "it reads both as blocks of one record and as records that begin with a length of their own. \
                 Give --block-descriptors true or false."
            } else {
                "its lengths make sense whether or not they count their descriptors. Give --descriptor-lengths \
                 inclusive (as IBM writes them) or exclusive."
            }.into()))
        }
        [first, rest @ ..] if first.is_sound || first.records > 0 || rest.is_empty() => {
            Ok(Descriptors { spanned, ..first.descriptors })
        }
        _ => Err(Error::Malformed(format!(
            "it starts with {}, which is not a descriptor word of a record that the file holds. A transfer may have \
             dropped the descriptors (FTP keeps them after `quote site rdw`). Otherwise try --recfm FB, --recfm \
             stream or --header-bytes.",
            hex(&sample.bytes[..sample.bytes.len().min(4)])
        ))),
    }
}
