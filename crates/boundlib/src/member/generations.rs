//! The earlier versions that a member keeps of itself. Each is a whole member, and shares no block with another.

use std::sync::Arc;

use super::Member;
use crate::error::{Error, Result};
use crate::limits::GENERATIONS_MAX;
use crate::wire::{Put, Reader};

/// The tag of the member's extension that lists them, and the feature that a release must know to change it.
pub(super) const EXTENSION: u64 = 4;
pub(super) const WRITE_FEATURE: u64 = 4;

#[derive(Clone, Default)]
pub(crate) struct Generations {
    /// How many the member keeps.
    pub keep: usize,
    /// The newest first. None of them has generations of its own.
    pub earlier: Arc<[Member]>,
}

impl Generations {
    pub fn check_limit(keep: usize) -> Result<usize> {
        let refusal =
            || Error::Limit(format!("a member can keep up to {GENERATIONS_MAX} generations, not {keep}"));
        if keep <= GENERATIONS_MAX { Ok(keep) } else { Err(refusal()) }
    }

    pub(super) fn map(&self, convert: impl FnMut(&Member) -> Result<Member>) -> Result<Generations> {
        if self.earlier.is_empty() {
            return Ok(self.clone());
        }
        Ok(Generations { keep: self.keep, earlier: self.earlier.iter().map(convert).collect::<Result<_>>()? })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varint(self.keep as u64);
        self.earlier.iter().for_each(|member| out.put_bytes(&member.encode()));
        out
    }

    pub(super) fn decode(bytes: &[u8], name: &str) -> Result<Generations> {
        let mut reader = Reader::new(bytes, "a catalog entry");
        let (keep, mut earlier) = (reader.at_most(GENERATIONS_MAX as u64)? as usize, Vec::new());
        while !reader.is_empty() {
            let member = Member::decode_version(reader.bytes()?, name)?;
            reader.require(earlier.len() < keep && !member.extensions.contains_key(&EXTENSION))?;
            earlier.push(member);
        }
        Ok(Generations { keep, earlier: earlier.into() })
    }
}

impl Member {
    /// The member without its generations.
    pub fn current(&self) -> Member {
        Member { generations: Generations::default(), ..self.clone() }
    }

    /// The member `back` replacements ago, where 1 is the version before this one.
    pub fn generation(&self, name: &str, back: usize) -> Result<&Member> {
        let Generations { keep, earlier } = &self.generations;
        back.checked_sub(1).and_then(|index| earlier.get(index)).ok_or_else(|| {
            Error::OutOfRange(match (*keep, earlier.len()) {
                (0, _) => format!("member {name:?} keeps no generations. Write it with `keep` to start."),
                (_, 0) => {
                    format!("member {name:?} has not been replaced since it began to keep generations.")
                }
                (_, count) => format!("member {name:?} has no generation -{back}. Its oldest is -{count}."),
            })
        })
    }
}
