//! The labels and stamps in each volume's reserved blocks.
//!
//! A label says which library a volume belongs to and how the library is laid out. It changes seldom,
//! and is kept twice. A stamp says how recent the volume is, and changes at every flush.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use twox_hash::XxHash3_64;

use super::geometry::Geometry;
use super::{VOLUMES_MAX, refusal};
use crate::disk::layout::BLOCKS_MAX;
use crate::{BLOCK_BYTES, RESERVED_BLOCKS, STORE_HEADER_BLOCKS, invalid_input};

const LABEL_MAGIC: [u8; 8] = *b"BLIBVOL\0";
const STAMP_MAGIC: [u8; 8] = *b"BLIBGEN\0";
const VERSION: u32 = 1;
/// The magic, the checksum and the length of what follows.
const FRAME_BYTES: usize = 20;
const LABEL_BLOCKS: u64 = 5;
const LABEL_BYTES: usize = LABEL_BLOCKS as usize * BLOCK_BYTES;
/// The paths must leave room for the bands that growth may add.
const PATHS_BYTES_MAX: usize = 17_000;

pub(crate) const LABEL_STARTS: [u64; 2] = [STORE_HEADER_BLOCKS, STORE_HEADER_BLOCKS + LABEL_BLOCKS];
const STAMPS_START: u64 = STORE_HEADER_BLOCKS + 2 * LABEL_BLOCKS;
pub(crate) const AREA_BYTES: usize = (RESERVED_BLOCKS - STORE_HEADER_BLOCKS) as usize * BLOCK_BYTES;

const _: () = assert!(STAMPS_START + 2 == RESERVED_BLOCKS);
const _: () =
    assert!(128 + 16 * super::geometry::BANDS_MAX + 10 * VOLUMES_MAX + PATHS_BYTES_MAX <= LABEL_BYTES);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// Absolute: where the volume was when a writer last looked.
    pub path: PathBuf,
    pub cap_blocks: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub library_id: [u8; 16],
    /// Of the two copies, the higher is the newer.
    pub sequence: u64,
    pub index: usize,
    /// The library never shrinks below this.
    pub allocated_blocks: u64,
    pub geometry: Geometry,
    pub volumes: Vec<Entry>,
}

/// A volume that was never stamped has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub generation: u64,
    /// Random, because two copies of a library count through the same generations.
    pub token: u64,
    pub previous_token: u64,
}

fn frame(magic: [u8; 8], body: &[u8], size_bytes: usize) -> Vec<u8> {
    let checked = [&(body.len() as u32).to_le_bytes(), body].concat();
    let mut bytes = [&magic[..], &XxHash3_64::oneshot(&checked).to_le_bytes(), &checked].concat();
    bytes.resize(size_bytes, 0);
    bytes
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// The body of an intact frame.
    fn unframe(magic: [u8; 8], bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Self(bytes.strip_prefix(&magic)?);
        let checksum = fields.u64()?;
        let checked = bytes.get(16..FRAME_BYTES.checked_add(fields.u32()? as usize)?)?;
        (XxHash3_64::oneshot(checked) == checksum).then(|| Self(&checked[4..]))
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<usize> {
        self.array().map(|bytes| u16::from_le_bytes(bytes).into())
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

impl Label {
    pub fn check_paths(&self) -> io::Result<()> {
        let total: usize = self.volumes.iter().map(|entry| entry.path.as_os_str().len()).sum();
        if total > PATHS_BYTES_MAX {
            return Err(invalid_input(format!(
                "the volumes' paths come to {total} bytes, and a label holds {PATHS_BYTES_MAX}; use shorter paths"
            )));
        }
        Ok(())
    }

    /// One copy, for the volume at `index`.
    pub fn encode(&self, index: usize) -> io::Result<Vec<u8>> {
        self.check_paths()?;
        let mut body = Vec::new();
        body.extend(VERSION.to_le_bytes());
        body.extend(self.library_id);
        body.extend(self.sequence.to_le_bytes());
        body.extend(self.allocated_blocks.to_le_bytes());
        body.extend((self.geometry.stripe_blocks() as u32).to_le_bytes());
        for count in [index, self.volumes.len(), self.geometry.bands().len()] {
            body.extend((count as u16).to_le_bytes());
        }
        for (start, mask) in self.geometry.bands() {
            body.extend(start.to_le_bytes());
            body.extend(mask.to_le_bytes());
        }
        for entry in &self.volumes {
            let path = entry.path.as_os_str().as_bytes();
            body.extend(entry.cap_blocks.unwrap_or(0).to_le_bytes());
            body.extend((path.len() as u16).to_le_bytes());
            body.extend(path);
        }
        Ok(frame(LABEL_MAGIC, &body, LABEL_BYTES))
    }

    fn decode(mut fields: Fields<'_>) -> Option<Self> {
        let (library_id, sequence, allocated_blocks) = (fields.array()?, fields.u64()?, fields.u64()?);
        let (stripe_blocks, index, count, bands) =
            (fields.u32()?, fields.u16()?, fields.u16()?, fields.u16()?);
        if index >= count || count > VOLUMES_MAX || allocated_blocks > BLOCKS_MAX || sequence == u64::MAX {
            return None;
        }
        let bands = (0..bands).map(|_| fields.u64().zip(fields.u64())).collect::<Option<Vec<_>>>()?;
        let geometry = Geometry::from_bands(stripe_blocks.into(), &bands, count)?;
        let volumes = (0..count).map(|_| {
            let (cap_blocks, len) = (fields.u64()?, fields.u16()?);
            let path = OsStr::from_bytes(fields.0.split_off(..len)?).into();
            Some(Entry { path, cap_blocks: Some(cap_blocks).filter(|blocks| *blocks > 0) })
        });
        Some(Self {
            library_id,
            sequence,
            index,
            allocated_blocks,
            geometry,
            volumes: volumes.collect::<Option<_>>()?,
        })
    }

    /// The sequence number that the first block of a copy claims, unchecked.
    pub fn peek_sequence(block: &[u8]) -> Option<u64> {
        Fields(block.strip_prefix(&LABEL_MAGIC)?.get(32..)?).u64()
    }
}

impl Stamp {
    pub fn next(self, token: u64) -> Self {
        Self { generation: self.generation.wrapping_add(1), token, previous_token: self.token }
    }

    /// Stamps alternate between two blocks, so that a torn one leaves the one before.
    pub fn block(self) -> u64 {
        STAMPS_START + self.generation % 2
    }

    pub fn encode(self) -> Vec<u8> {
        let body = [self.generation, self.token, self.previous_token].map(u64::to_le_bytes);
        frame(STAMP_MAGIC, body.as_flattened(), BLOCK_BYTES)
    }

    fn decode(block: &[u8]) -> Option<Self> {
        let mut fields = Fields::unframe(STAMP_MAGIC, block)?;
        Some(Self { generation: fields.u64()?, token: fields.u64()?, previous_token: fields.u64()? })
    }

    /// Whether a volume stamped `older` is no further behind than a crash can leave it.
    pub fn admits(self, older: Self) -> bool {
        self == older || older.next(self.token) == self
    }
}

/// What a volume's reserved blocks hold.
#[derive(Default)]
pub(crate) struct Area {
    /// A library that has only ever been one file has none.
    pub label: Option<Label>,
    /// Which copies hold `label`.
    pub current: [bool; 2],
    pub stamp: Stamp,
}

impl Area {
    /// An error's text reads on from the volume's name.
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let (labels, stamps) = bytes.split_at(2 * LABEL_BYTES);
        let stamp = stamps.chunks(BLOCK_BYTES).filter_map(Stamp::decode).max_by_key(|stamp| stamp.generation);
        let mut copies = Vec::new();
        for copy in labels.chunks(LABEL_BYTES) {
            copies.push(
                match Fields::unframe(LABEL_MAGIC, copy).and_then(|mut body| Some((body.u32()?, body))) {
                    Some((VERSION, body)) => Label::decode(body),
                    Some((version, _)) => {
                        return Err(refusal(format!(
                            "has a volume label of version {version}; use a newer Boundlib"
                        )));
                    }
                    None => None,
                },
            );
        }
        let label = copies.iter().flatten().max_by_key(|label| label.sequence).cloned();
        // One torn copy and nothing else is a first label that was never finished.
        let was_labelled =
            stamp.is_some() || labels.chunks(LABEL_BYTES).all(|copy| copy.starts_with(&LABEL_MAGIC));
        if label.is_none() && was_labelled {
            return Err(refusal(
                "has lost both copies of its volume label; restore the library from a backup".into(),
            ));
        }
        let current = [0, 1].map(|copy| label.is_some() && copies[copy] == label);
        Ok(Self { label, current, stamp: stamp.unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Label {
        let entry = |path: &str, cap_blocks| Entry { path: path.into(), cap_blocks };
        Label {
            library_id: [7; 16],
            sequence: 3,
            index: 1,
            allocated_blocks: 500,
            geometry: Geometry::from_bands(64, &[(0, 1), (300, 2)], 2).unwrap(),
            volumes: vec![entry("/a", Some(300)), entry("/bc", None)],
        }
    }

    #[test]
    fn the_bytes_are_as_documented() {
        let bytes = sample().encode(1).unwrap();
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let expected = [
            &[1, 0, 0, 0][..],
            &[7; 16],
            &words(&[3, 500]),
            &[64, 0, 0, 0, 1, 0, 2, 0, 2, 0],
            &words(&[0, 1, 300, 2, 300]),
            b"\x02\0/a",
            &words(&[0]),
            b"\x03\0/bc",
        ]
        .concat();
        assert_eq!(bytes[20..][..expected.len()], expected);
        assert_eq!(bytes[16..20], (expected.len() as u32).to_le_bytes());
        assert_eq!(Label::peek_sequence(&bytes), Some(3));
    }

    #[test]
    fn any_body_with_a_good_checksum_is_refused_or_usable() {
        let good = sample().encode(1).unwrap();
        let body = Fields::unframe(LABEL_MAGIC, &good).unwrap().0;
        let mut random = fastrand::Rng::with_seed(0);
        let mut accepted = 0;
        for _ in 0..3000 {
            let mut body = body.to_vec();
            let at = random.usize(..body.len());
            let len = random.usize(1..9).min(body.len() - at);
            body[at..at + len].fill([0, 1, 0x7f, 0xff][random.usize(..4)]);
            let mut area = frame(LABEL_MAGIC, &body, LABEL_BYTES);
            area.resize(AREA_BYTES, 0);
            if let Ok(Area { label: Some(label), .. }) = Area::parse(&area) {
                let size = label.geometry.library_blocks(&vec![u64::MAX; label.volumes.len()]);
                assert!(label.geometry.locate(size.min(BLOCKS_MAX)).0 < label.volumes.len());
                accepted += 1;
            }
        }
        assert!((1..3000).contains(&accepted));
    }
}
