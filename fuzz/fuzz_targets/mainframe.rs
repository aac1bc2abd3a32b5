//! A copybook and its records, imported and exported again.
//!
//! An input is two bytes of options, the copybook, a `|`, and the records.
#![no_main]

use boundlib_formats::RecordFormat::{Fb, Lines, Stream, Vbs};
use boundlib_formats::{
    BadValues, ByteOrder, Error, ExportOptions, FloatFormat, ImportOptions, Source, export_to,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [framing, flags, rest @ ..] = bytes else { return };
    let mut parts = rest.splitn(2, |&byte| byte == b'|');
    let [copybook, records] = [(); 2].map(|()| boundlib_fuzz::MemoryFile::new(parts.next().unwrap_or_default()));
    let flag = |bit: u8| (flags >> bit) & 1 == 1;
    let (mut reading, mut writing) = (ImportOptions::default(), ExportOptions::default());
    let layout = &mut writing.records;
    layout.copybook = Some(copybook.as_ref().into());
    layout.codepage = Some(if flag(0) { "ascii" } else if flag(7) { "930" } else { "1141" }.into());
    layout.floats = flag(1).then_some(FloatFormat::Ieee);
    layout.fixed_occurs = flag(2);
    layout.segment_field = flag(3).then(|| "K".into());
    layout.segment = if flag(3) { vec!["1=A".into(), "*=B".into()] } else { Vec::new() };
    layout.byte_order = flag(6).then_some(ByteOrder::Little);
    layout.lrecl = (framing & 4 != 0).then_some(40);
    layout.recfm = Some([Fb, Vbs, Lines, Stream][usize::from(framing % 4)]);
    reading.records = layout.clone();
    reading.reject = (framing & 16 != 0).then(Default::default);
    (reading.flatten_occurs, reading.split_segments) = (framing & 32 != 0, framing & 64 != 0);
    reading.trailer_count = (framing & 128 != 0).then(|| "K".into());
    reading.trailer_records = u64::from(framing & 8 != 0);
    reading.bad_values = flag(4).then_some(BadValues::Null);
    reading.keep_filler = flag(5);
    let _: Result<_, Error> = Source::open(&records, &reading)
        .and_then(|source| source.read(|table| export_to(table, std::io::sink(), &writing)));
});
