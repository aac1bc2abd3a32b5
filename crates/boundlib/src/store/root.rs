//! The two roots, in blocks 0 and 1.
//!
//! 1. Root A is written first and root B mirrors it, with a flush between, so one of them is always whole.
//! 2. Equal roots are durable. Root B alone may be rewritten, to raise the horizon.

use boundlib_io::{BLOCK_BYTES, Extent, Purpose, RESERVED_BLOCKS};

use super::locks::COMMITS_MAX;
use super::pointer::BLOCKS_MAX;
use super::{Mirrored, Pager, Pointer, Readable, checksum, log};
use crate::error::{Error, Result};
use crate::wire::{Extensions, Put, Reader};

pub(crate) const MAGIC: &[u8; 8] = b"BOUNDLIB";
pub(crate) const FORMAT_VERSION: u32 = 1;
pub(crate) const ROOT_A: u64 = 0;
pub(crate) const ROOT_B: u64 = 1;

/// The extension that points to the list of tags, and the feature that a release must know to write beside them.
const TAGS: u64 = 1;
/// The extension that says which checkpoints above the horizon may no longer be read.
const READABLE: u64 = 8;

/// The magic and the checksum, which covers the rest.
const UNCHECKED_BYTES: usize = 16;

/// Those, the version and the body's length. Every version of the format starts so.
const HEADER_BYTES: usize = 24;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Root {
    pub library_id: [u8; 16],
    /// Features that a release must know to write here, and that this one doesn't.
    pub write_features: u64,
    pub commit: u64,
    /// With `commit`, identifies the commit: numbers repeat once a library has been copied.
    pub writer_id: u64,
    /// No reader may use any other checkpoint.
    pub readable: Readable,
    /// Every block in use or on the free list is below this.
    pub end: u64,
    /// No block from here on has been written.
    pub written: u64,
    pub catalog: Option<Mirrored>,
    /// The list of tags, if there are any.
    pub tags: Option<Mirrored>,
    pub free_list: Option<Pointer>,
    pub log: Option<Extent>,
    pub log_salt: u64,
    pub extensions: Extensions,
}

impl Root {
    /// The root's bytes, without their padding.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![0; HEADER_BYTES];
        out.extend_from_slice(&self.library_id);
        let log = self.log.unwrap_or_default();
        let read_features = 0;
        for field in [
            read_features,
            self.write_features | if self.tags.is_some() { TAGS } else { 0 },
            self.commit,
            self.writer_id,
            self.readable.horizon(),
            self.end,
            self.written,
            log.start,
            log.blocks,
            self.log_salt,
        ] {
            out.put_u64(field);
        }
        out.push(self.catalog.is_some().into());
        if let Some(catalog) = &self.catalog {
            catalog.encode(&mut out);
        }
        Pointer::encode_optional(self.free_list.as_ref(), &mut out);
        let mut extensions = self.extensions.clone();
        self.tags.iter().for_each(|tags| tags.encode(extensions.entry(TAGS).or_default()));
        extensions.extend(self.readable.encode().map(|readable| (READABLE, readable)));
        out.put_extensions(&extensions);
        let body_bytes = (out.len() - HEADER_BYTES) as u32;
        out[..8].copy_from_slice(MAGIC);
        out[16..20].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        out[20..24].copy_from_slice(&body_bytes.to_le_bytes());
        let sum = checksum(&out[UNCHECKED_BYTES..]);
        out[8..16].copy_from_slice(&sum.to_le_bytes());
        out
    }

    /// `Corrupt` if the bytes are no whole root, and `Format` if they are one from a later release.
    pub fn decode(bytes: &[u8], library: &str) -> Result<Root> {
        let mut reader = Reader::new(bytes, "a root");
        let magic = reader.array()?;
        let (sum, version, body_bytes) = (reader.u64()?, reader.u32()?, reader.u32()?);
        let body = reader.take(body_bytes as usize)?;
        reader.require(
            &magic == MAGIC && sum == checksum(&bytes[UNCHECKED_BYTES..HEADER_BYTES + body.len()]),
        )?;
        if version != FORMAT_VERSION {
            return Err(newer_version(library, version));
        }
        let mut reader = Reader::new(body, "a root");
        let library_id = reader.array()?;
        let read_features = reader.u64()?;
        if read_features != 0 {
            return Err(unknown_features(library, "read", read_features));
        }
        let (write_features, commit, writer_id) = (reader.u64()?, reader.u64()?, reader.u64()?);
        let (horizon, end, written) = (reader.u64()?, reader.u64()?, reader.u64()?);
        let log = Extent { start: reader.u64()?, blocks: reader.u64()? };
        let log = (log.blocks > 0).then_some(log);
        reader.require(
            commit < COMMITS_MAX
                && horizon <= commit
                && (RESERVED_BLOCKS..BLOCKS_MAX).contains(&end)
                && log.is_none_or(|log| {
                    log.start >= RESERVED_BLOCKS && log.end() <= end && log.blocks <= log::READ_BLOCKS_MAX
                }),
        )?;
        let log_salt = reader.u64()?;
        let catalog = (reader.at_most(1)? == 1).then(|| Mirrored::decode(&mut reader)).transpose()?;
        let (free_list, mut extensions) = (Pointer::decode_optional(&mut reader)?, reader.extensions()?);
        let tags = extensions.remove(&TAGS).map(|bytes| Mirrored::decode(&mut Reader::new(&bytes, "a root")));
        Ok(Root {
            library_id,
            write_features: write_features & !TAGS,
            commit,
            writer_id,
            readable: Readable::decode(horizon, commit, extensions.remove(&READABLE))?,
            end,
            written,
            log,
            log_salt,
            catalog,
            tags: tags.transpose()?,
            free_list,
            extensions,
        })
    }

    /// Writes the root to `block` and flushes.
    pub fn store(&self, pager: &Pager, block: u64) -> Result<()> {
        let mut bytes = self.encode();
        if bytes.len() > BLOCK_BYTES {
            return Err(Error::Limit(format!(
                "{}: the root's extensions don't fit in a block",
                pager.name()
            )));
        }
        bytes.resize(BLOCK_BYTES, 0);
        pager.write(&[(block, &bytes)])?;
        pager.flush()
    }
}

fn newer_version(library: &str, version: u32) -> Error {
    Error::Format(format!(
        "{library} is in format {version}, and this release reads format {FORMAT_VERSION}. Upgrade Boundlib."
    ))
}

pub(crate) fn unknown_features(thing: &str, verb: &str, features: u64) -> Error {
    Error::Format(format!(
        "{thing} uses features ({features:#x}) from a newer release, so this one can't {verb} it. Upgrade Boundlib."
    ))
}

pub(crate) fn not_a_library(library: &str) -> Error {
    Error::Format(format!(
        "{library} is not a Boundlib library. Check the path; `boundlib import` brings other files into one."
    ))
}

/// Both roots as read at one moment. At least one is whole.
#[derive(PartialEq)]
pub(crate) struct Roots {
    pub newest: Root,
    /// Root B, when root A is a commit ahead of it and so may not be durable yet.
    pub previous: Option<Root>,
    /// The block that doesn't hold `newest`, if there is one.
    pub lagging_block: Option<u64>,
}

impl Roots {
    pub fn read(pager: &Pager) -> Result<Roots> {
        match Roots::read_once(pager, Purpose::Latest) {
            Err(Error::Corrupt(_)) => Roots::read_once(pager, Purpose::Recheck),
            result => result,
        }
    }

    /// For a writer, which would write over any commit that a stale cache hid from it.
    pub fn read_past_cache(pager: &Pager) -> Result<Roots> {
        Roots::read_once(pager, Purpose::Recheck)
    }

    fn read_once(pager: &Pager, purpose: Purpose) -> Result<Roots> {
        let library = pager.name();
        let mut bytes = [0; 2 * BLOCK_BYTES];
        match pager.read(ROOT_A, &mut bytes, purpose) {
            Err(Error::Corrupt(_)) => {
                let first = pager.read(ROOT_A, &mut bytes[..BLOCK_BYTES], purpose);
                return Err(match first.is_ok() && bytes.starts_with(MAGIC) {
                    true => Error::corrupt("the file is truncated inside its roots"),
                    false => not_a_library(library),
                });
            }
            // A bad sector costs only the root that lies in it.
            Err(error) => {
                let mut unread = 0;
                for (block, root) in (ROOT_A..).zip(bytes.chunks_mut(BLOCK_BYTES)) {
                    if pager.read(block, root, purpose).is_err() {
                        root.fill(0);
                        unread += 1;
                    }
                }
                if unread > 0 && !bytes.chunks(BLOCK_BYTES).any(|root| root.starts_with(MAGIC)) {
                    return Err(error);
                }
            }
            Ok(_) => {}
        };
        let (a, b) = bytes.split_at(BLOCK_BYTES);
        let parse = |bytes| match Root::decode(bytes, library) {
            Err(Error::Corrupt(_)) => Ok(None),
            result => result.map(Some),
        };
        let roots = |newest, previous, lagging_block| Ok(Roots { newest, previous, lagging_block });
        match (parse(a)?, parse(b)?) {
            (Some(a), Some(b)) if a == b => roots(a, None, None),
            (Some(a), Some(b)) if a.commit > b.commit => roots(a, Some(b), Some(ROOT_B)),
            (_, Some(b)) => roots(b, None, Some(ROOT_A)),
            (Some(a), None) => roots(a, None, Some(ROOT_B)),
            (None, None) if !a.starts_with(MAGIC) && !b.starts_with(MAGIC) => Err(not_a_library(library)),
            (None, None) => {
                let version = Reader::new(&a[UNCHECKED_BYTES..], "a root").u32()?;
                Err(match a[16..20] == b[16..20] && version > FORMAT_VERSION {
                    true => newer_version(library, version),
                    false => Error::corrupt("both roots fail their checksums"),
                })
            }
        }
    }
}
