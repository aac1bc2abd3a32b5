//! That the golden files hold what they are meant to, judged from their bytes by docs/format.md alone.

use std::collections::BTreeSet;
use std::io::Read;

use boundlib_io::BLOCK_BYTES;

use crate::unpacked;

struct Streams<'a> {
    rest: &'a [u8],
    found: &'a mut BTreeSet<&'static str>,
}

impl Streams<'_> {
    fn byte(&mut self) -> usize {
        usize::from(*self.rest.split_off_first().unwrap())
    }

    fn var(&mut self) -> usize {
        let byte = self.byte();
        if byte < 128 { byte } else { (byte - 128) | self.var() << 7 }
    }

    fn skip(&mut self, count: usize) {
        self.rest = &self.rest[count..];
    }

    fn bytes(&mut self) {
        let length = self.var();
        self.skip(length);
    }

    fn frame(&mut self) {
        let (count, _base, _step, planes) = (self.var(), self.var(), self.var(), self.byte());
        self.skip(count * planes);
    }

    fn integers(&mut self) {
        let method = self.byte();
        self.found.insert(["offsets", "differences", "distinct values"][method]);
        if method > 0 {
            self.var();
        }
        (0..method.max(1)).for_each(|_| self.frame());
    }

    fn stream(&mut self) {
        let kind = match self.byte() {
            0 => {
                self.bytes();
                "raw"
            }
            1 => match (self.byte(), self.byte()) {
                (0, width) => {
                    let count = self.var();
                    self.skip(count * width);
                    "planes"
                }
                (kind, _) => {
                    self.integers();
                    ["integers", "decimal floats"][kind - 1]
                }
            },
            kind => {
                assert_eq!(kind, 2);
                self.integers();
                self.integers();
                self.bytes();
                self.integers();
                "strings"
            }
        };
        self.found.insert(kind);
    }
}

#[test]
fn every_kind_of_compressed_stream() {
    let (file, mut found) = (unpacked("layouts.blib"), BTreeSet::new());
    for start in (0..file.len()).step_by(BLOCK_BYTES).filter(|&start| file[start] == 2) {
        let mut page = Streams { rest: &file[start + 1..], found: &mut found };
        let length = page.var();
        if !page.rest.starts_with(&0xfd2f_b528_u32.to_le_bytes()) {
            continue;
        }
        let mut encoded = Vec::new();
        zstd::Decoder::new(page.rest).unwrap().single_frame().read_to_end(&mut encoded).unwrap();
        assert_eq!(encoded.len(), length);
        let mut streams = Streams { rest: &encoded, found: &mut found };
        while !streams.rest.is_empty() {
            streams.stream();
        }
    }
    let kinds = ["raw", "planes", "integers", "decimal floats", "strings"];
    assert_eq!(found, kinds.into_iter().chain(["offsets", "differences", "distinct values"]).collect());
}

#[test]
fn both_orders_of_page_and_nodes_of_height_two() {
    let has_block = |name: &str, start: &[u8]| {
        unpacked(name).chunks(BLOCK_BYTES).skip(16).any(|block| block.starts_with(start))
    };
    // The first fixed column is `id`, and the second is a dictionary's key of one byte.
    let id = |row| crate::rows::mix(row).to_le_bytes();
    assert!(has_block("types.blib", &[&[0], &id(0)[..], &id(1)].concat()));
    assert!(has_block("types.blib", &[&[3], &id(0)[..], &[0]].concat()));
    assert!(has_block("tall.blib.zst", b"N\x02") && has_block("tall.blib.zst", b"C\x02"));
}

#[test]
fn volumes_in_several_bands() {
    let label = &unpacked("volumes/00")[4 * BLOCK_BYTES..];
    assert!(label.starts_with(b"BLIBVOL\0"));
    let (volumes, bands) = (label[62], label[64]);
    assert!(volumes == 3 && bands > 1);
    for name in ["volumes/01", "volumes/02"] {
        assert!(unpacked(name)[16 * BLOCK_BYTES..].iter().any(|&byte| byte != 0), "{name} holds no data");
    }
}
