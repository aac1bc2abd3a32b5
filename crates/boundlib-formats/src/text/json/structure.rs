//! The structure of the values at one place in the rows. Structures of parts of a file merge in order.

use super::members::{Keys, Members};
use super::values::{self, Fault};
use crate::text::evidence::{Evidence, Missing};

/// Values nested deeper stay JSON text.
const DEPTH_MAX: usize = 16;

/// A set of kinds of value. Null is none of them.
pub(super) type Kinds = u8;
pub(super) const LITERAL: Kinds = 1;
pub(super) const STRING: Kinds = 2;
pub(super) const ARRAY: Kinds = 4;
pub(super) const OBJECT: Kinds = 8;
/// A string such as `"NaN"`, which is a number among numbers.
pub(super) const NON_FINITE: Kinds = 16;

#[inline]
pub(super) fn kind_of(value: &str) -> Kinds {
    match value.as_bytes().first() {
        Some(b'n') => 0,
        Some(b'"') if super::non_finite::is_word(value) => NON_FINITE,
        Some(b'"') => STRING,
        Some(b'[') => ARRAY,
        Some(b'{') => OBJECT,
        _ => LITERAL,
    }
}

#[derive(Debug, Default)]
pub(super) struct Structure {
    pub(super) kinds: Kinds,
    pub(super) evidence: Evidence,
    pub(super) keys: Keys,
    pub(super) members: Vec<Structure>,
    pub(super) item: Option<Box<Structure>>,
}

impl Structure {
    pub(super) fn of_objects(objects: &Members<'_>, depth: usize) -> Result<Self, Fault> {
        let members =
            (0..objects.keys.names.len()).map(|index| Self::of(objects.values(index).collect(), depth + 1));
        Ok(Self {
            keys: objects.keys.clone(),
            members: members.collect::<Result<_, _>>()?,
            ..Self::default()
        })
    }

    fn of(values: Vec<&str>, depth: usize) -> Result<Self, Fault> {
        let (mut kinds, mut scalars, mut items, mut objects) = (0, Vec::new(), Vec::new(), Vec::new());
        for value in values {
            let kind = match kind_of(value) {
                ARRAY | OBJECT if depth >= DEPTH_MAX => LITERAL,
                kind => kind,
            };
            kinds |= kind;
            match kind {
                0 => {}
                OBJECT => objects.push(Some(value)),
                ARRAY => items.extend(values::items(value)?.flatten()),
                _ => scalars.push(values::text(value)?),
            }
        }
        Ok(Self {
            kinds,
            evidence: Evidence::of(scalars.iter().map(|text| Some(text.as_bytes())), &Missing::default()),
            item: (kinds & ARRAY != 0).then(|| Self::of(items, depth + 1).map(Box::new)).transpose()?,
            ..Self::of_objects(&Members::of(objects.into_iter())?, depth)?
        })
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.kinds |= later.kinds;
        self.evidence.merge(later.evidence);
        for (place, (key, member)) in later.keys.names.iter().zip(later.members).enumerate() {
            let index = self.keys.find_or_add(key, place);
            self.members.resize_with(self.keys.names.len(), Self::default);
            self.members[index].merge(member);
        }
        if let Some(item) = later.item {
            self.item.get_or_insert_default().merge(*item);
        }
    }

    /// The keys at all levels.
    pub(super) fn key_count(&self) -> usize {
        self.members.len()
            + self.members.iter().chain(self.item.as_deref()).map(Self::key_count).sum::<usize>()
    }
}
