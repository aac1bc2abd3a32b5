//! Small `.sas7bdat` files built here: a number `N` of 8 bytes, and a text `T` of 12.

use boundlib_formats::Error;
use serde_json::{Value, json};

use crate::records_support::{Imported, assert_says, import, mutate, temporary};

const PAGE_BYTES: usize = 2048;
const ROW_BYTES: usize = 20;

/// A subheader's storage code and bytes. A forwarding pointer's bytes are its page and entry.
type Entry = (u8, Vec<u8>);

#[derive(Clone, Copy)]
struct Builder {
    word: usize,
    big_endian: bool,
    encoding: u8,
    compression: &'static str,
}

const USUAL: Builder = Builder { word: 8, big_endian: false, encoding: 20, compression: "        " };

fn machines(compression: &'static str) -> [Builder; 4] {
    [(4, false), (4, true), (8, false), (8, true)].map(|(word, big_endian)| Builder {
        word,
        big_endian,
        compression,
        ..USUAL
    })
}

impl Builder {
    fn put(self, bytes: &mut [u8], at: usize, size: usize, value: i64) {
        bytes[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
        if self.big_endian {
            bytes[at..at + size].reverse();
        }
    }

    /// Each field is an offset, a size and a value.
    fn subheader(self, signature: i64, size: usize, fields: &[(usize, usize, usize)]) -> Entry {
        let mut bytes = vec![0; size];
        self.put(&mut bytes, 0, if signature > 0 { 4 } else { self.word }, signature);
        fields.iter().for_each(|&(at, size, value)| self.put(&mut bytes, at, size, value as i64));
        (0, bytes)
    }

    fn description(self, rows: usize, deleted: usize) -> Vec<Entry> {
        let w = self.word;
        let mut text = self.subheader(-3, w + 12, &[]);
        text.1.extend(format!("{}NTCOMMATotalSales", self.compression).bytes());
        let counts = [(5 * w, w, ROW_BYTES), (6 * w, w, rows), (7 * w, w, deleted), (15 * w, w, rows)];
        let attributes = [
            (w + 8, w, 0),
            (2 * w + 8, 4, 8),
            (2 * w + 14, 1, 1),
            (2 * w + 16, w, 8),
            (3 * w + 16, 4, 12),
            (3 * w + 22, 1, 2),
        ];
        let display =
            [(0, 9), (2, 2), (24, 22), (26, 5), (30, 27), (32, 5)].map(|(at, value)| (3 * w + at, 2, value));
        vec![
            self.subheader(0xF7F7_F7F7, 480, &[&counts[..], &[(352, 2, 32), (354, 2, 5)]].concat()),
            self.subheader(0xF6F6_F6F6, 3 * w, &[(w, w, 2)]),
            text,
            self.subheader(
                -1,
                2 * w + 28,
                &[(w + 10, 2, 20), (w + 12, 2, 1), (w + 18, 2, 21), (w + 20, 2, 1)],
            ),
            self.subheader(-4, 4 * w + 28, &attributes),
            self.subheader(-1026, 64, &display),
            self.subheader(-1026, 64, &[]),
        ]
    }

    fn row(self, number: f64, text: &[u8]) -> Vec<u8> {
        let mut row = vec![b' '; ROW_BYTES];
        self.put(&mut row, 0, 8, number.to_bits() as i64);
        row[8..8 + text.len()].copy_from_slice(text);
        row
    }

    fn page(self, kind: i64, entries: &[Entry], rows: &[u8]) -> Vec<u8> {
        let (w, mut page, mut end) = (self.word, vec![0; PAGE_BYTES], PAGE_BYTES);
        for (index, value) in [kind, (entries.len() + rows.len() / ROW_BYTES) as i64, entries.len() as i64]
            .into_iter()
            .enumerate()
        {
            self.put(&mut page, 4 * w + 2 * index, 2, value);
        }
        let pointer = |index: usize| 4 * w + 8 + 3 * w * index;
        for (index, (storage, bytes)) in entries.iter().enumerate() {
            end -= bytes.len();
            page[end..end + bytes.len()].copy_from_slice(bytes);
            let (offset, length) =
                if *storage == 3 { (bytes[0].into(), bytes[1].into()) } else { (end, bytes.len()) };
            self.put(&mut page, pointer(index), w, offset as i64);
            self.put(&mut page, pointer(index) + w, w, length as i64);
            page[pointer(index) + 2 * w..][..2].copy_from_slice(&[*storage, 1]);
        }
        page[pointer(entries.len()).next_multiple_of(8)..][..rows.len()].copy_from_slice(rows);
        page
    }

    fn file(self, pages: &[Vec<u8>]) -> Vec<u8> {
        let mut header = vec![0; 1024];
        header[12..24].copy_from_slice(b"\xc2\xea\x81\x60\xb3\x14\x11\xcf\xbd\x92\x08\x00");
        (header[32], header[37], header[70]) =
            (if self.word == 8 { b'3' } else { b'"' }, u8::from(!self.big_endian), self.encoding);
        self.put(&mut header, 196, 4, 1024);
        self.put(&mut header, 200, 4, PAGE_BYTES as i64);
        self.put(&mut header, 204, self.word, pages.len() as i64);
        [header, pages.concat()].concat()
    }

    fn with_texts(self, texts: &[&[u8]]) -> Vec<u8> {
        let rows: Vec<u8> = texts.iter().flat_map(|text| self.row(1.0, text)).collect();
        self.file(&[self.page(0x200, &self.description(texts.len(), 0), &rows)])
    }

    /// The rows 1 to 4: compressed, plain, deleted, and moved to a later page.
    fn compressed(self) -> Vec<u8> {
        let packed = |number: f64| match (self.compression, self.row(number, b"")) {
            ("SASYZCRL", row) => [&[0x87], &row[..8], &[0xC3, b'a', 0xE4]].concat(),
            // Eight literals, a run of three, a copy of those, and a run of six.
            (_, row) => [&[0x00, 0xE0], &row[..8], &[0x00, b'a', 0x30, 0x00, 0x03, b' ']].concat(),
        };
        let rows = [(4, packed(1.0)), (3, vec![2, 1]), (0, self.row(3.0, b"plain")), (5, packed(9.0))];
        let first = [&self.description(5, 1)[..], &rows].concat();
        self.file(&[self.page(0, &first, &[]), self.page(0, &[(6, packed(2.0)), (4, packed(4.0))], &[])])
    }
}

fn read(bytes: &[u8], options: Value) -> Result<Imported, Error> {
    import(temporary(bytes).path(), options)
}

#[test]
fn plain_rows_on_every_machine() {
    for builder in machines("        ") {
        let rows = [
            builder.row(1.5, b"one"),
            builder.row(9.0, b"deleted"),
            builder.row(f64::from_bits(0x00FF_FFFD << 40), b""),
            vec![0x40],
        ];
        let description = builder.description(3, 1);
        let table = read(
            &builder.file(&[builder.page(0, &description, &[]), builder.page(0x180, &[], &rows.concat())]),
            json!({"special_missing": true}),
        )
        .unwrap();
        assert_eq!(table.rows(), ["1.5|null|one", "null|A|"]);
        assert_eq!(
            ["label", "format", "length"].map(|key| table.metadata("N", key)),
            ["Total", "COMMA9.2", "8"]
        );
        assert_eq!(table.batch.schema().metadata()["label"], "Sales");
        assert_eq!(read(&builder.with_texts(&[b"mix"]), json!({})).unwrap().rows(), ["1.0|mix"]);
    }
}

#[test]
fn compressed_rows_keep_their_order() {
    for builder in [machines("SASYZCRL"), machines("SASYZCR2")].concat() {
        assert_eq!(
            read(&builder.compressed(), json!({})).unwrap().rows(),
            ["1.0|aaaaaa", "2.0|aaaaaa", "3.0|plain", "4.0|aaaaaa"]
        );
    }
}

#[test]
fn missing_rows_are_an_error() {
    let bytes = USUAL.with_texts(&[b"a"]);
    assert_says(read(&bytes[..bytes.len() - 1], json!({})), &["cut short"]);
    let pages = [USUAL.page(0, &USUAL.description(2, 0), &[]), USUAL.page(0x100, &[], &USUAL.row(1.0, b""))];
    assert_says(read(&USUAL.file(&pages), json!({})), &["promises 2 rows", "1 were found"]);
}

#[test]
fn half_characters_and_lying_headers() {
    let cut = read(&USUAL.with_texts(&[b"na\xc3\xafve caf\xc3"]), json!({})).unwrap();
    assert_eq!(cut.column("T"), ["naïve caf"]);
    assert!(cut.notes.contains("half a character"));
    let japanese = Builder { encoding: 138, ..USUAL }.with_texts(&[b"\x93\xfa\x96\x7b\x8c"]);
    assert_eq!(read(&japanese, json!({})).unwrap().column("T"), ["日本"]);
    let joined = read(&USUAL.with_texts(&[b"\xc3\xa9", b"caf\xc3..."]), json!({})).unwrap();
    assert_eq!(joined.column("T"), ["é", "caf\u{fffd}..."]);

    let latin = USUAL.with_texts(&[b"M\xfcller"]);
    assert_says(read(&latin, json!({})), &["header says UTF-8", "--encoding"]);
    assert_eq!(read(&latin, json!({"encoding": "wlatin1"})).unwrap().column("T"), ["Müller"]);
    let dos = Builder { encoding: 42, ..USUAL };
    assert_eq!(read(&dos.with_texts(&[b"ascii"]), json!({})).unwrap().column("T"), ["ascii"]);
    assert_eq!(read(&dos.with_texts(&[b"M\x81ller"]), json!({})).unwrap().column("T"), ["Müller"]);
    assert_eq!(
        read(&Builder { encoding: 136, ..USUAL }.with_texts(&[b"\x93\xfa"]), json!({})).unwrap().column("T"),
        ["日"]
    );
    assert_says(
        read(&Builder { encoding: 119, ..USUAL }.with_texts(&[b"\xa4\xa4"]), json!({})),
        &["encoding number 119"],
    );
}

#[test]
fn mutated_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    for builder in [machines("SASYZCRL"), machines("SASYZCR2")].concat() {
        for original in [
            builder.compressed(),
            Builder { compression: "        ", ..builder }.with_texts(&[b"\xc3\xa9", b"b"]),
        ] {
            let refused = (0..200)
                .filter(|_| read(&mutate(&mut random, &original), json!({"format": "sas7bdat"})).is_err());
            assert!((1..200).contains(&refused.count()));
        }
    }
}
