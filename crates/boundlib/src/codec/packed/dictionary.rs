//! Values that repeat, as codes into a list that the whole table shares.

use foldhash::HashMap;
use once_cell::race::OnceBox;

use super::codebook::Kind;
use super::grower::Books;
use super::text::Value;
use crate::codec::view::malformed;
use crate::error::Result;

/// A longer value takes another form, so that a page of codes can't stand for much more than its size.
pub(super) const VALUE_BYTES_MAX: usize = 256;
/// Values up to this long are copied at a fixed size, so the list ends with this many zeros.
pub(super) const SHORT_BYTES: usize = 32;
/// If nearly all of this many values are new, the rest are not looked at.
const TRIAL_VALUES: usize = 512;
/// A column that has a dictionary may always add this many values to it.
const ADDED_VALUES_MIN: usize = 16;

#[derive(Clone, Default)]
struct Index {
    /// Values of under eight bytes, with their length in the last: no hashing of slices, and no allocation.
    short: HashMap<u64, u32>,
    long: HashMap<Box<[u8]>, u32>,
}

impl Index {
    #[inline(always)]
    fn get(&self, value: Value) -> Option<u32> {
        match value.as_word() {
            Some(word) => self.short.get(&word).copied(),
            None => self.long.get(value.bytes()).copied(),
        }
    }

    fn insert(&mut self, value: Value, code: u32) {
        match value.as_word() {
            Some(word) => self.short.insert(word, code),
            None => self.long.insert(value.bytes().into(), code),
        };
    }
}

#[derive(Clone)]
pub(super) struct Dictionary {
    bytes: Vec<u8>,
    /// Each value's start and length.
    spans: Vec<(u32, u32)>,
    longest_bytes: usize,
    /// Only writers need it.
    index: OnceBox<Index>,
}

impl Default for Dictionary {
    fn default() -> Self {
        Dictionary { bytes: vec![0; SHORT_BYTES], spans: Vec::new(), longest_bytes: 0, index: OnceBox::new() }
    }
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Its size in the codebook: each value, with a byte for its length.
    pub fn stored_bytes(&self) -> usize {
        self.bytes.len() - SHORT_BYTES + self.len()
    }

    pub fn longest_bytes(&self) -> usize {
        self.longest_bytes
    }

    pub fn push(&mut self, value: &[u8]) {
        let start = self.bytes.len() - SHORT_BYTES;
        self.bytes.resize(self.bytes.len() + value.len(), 0);
        self.bytes[start..start + value.len()].copy_from_slice(value);
        self.spans.push((start as u32, value.len() as u32));
        self.longest_bytes = self.longest_bytes.max(value.len());
        self.index = OnceBox::new();
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.spans.iter().map(|&(start, length)| &self.bytes[start as usize..][..length as usize])
    }

    #[inline]
    pub fn value(&self, code: u64) -> Result<&[u8]> {
        let &(start, length) = self.spans.get(code as usize).ok_or_else(malformed)?;
        Ok(&self.bytes[start as usize..][..length as usize])
    }

    /// The value of a dictionary of numbers, whose values are all eight bytes long.
    #[inline(always)]
    pub fn word(&self, code: u64) -> Option<u64> {
        let words = self.bytes[..self.bytes.len() - SHORT_BYTES].as_chunks().0;
        words.get(code as usize).map(|word| u64::from_le_bytes(*word))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            self.values().zip(0..).for_each(|(value, code)| index.insert(value.into(), code));
            Box::new(index)
        })
    }

    /// A copy that has all of `values`, which are distinct, and the code of each.
    pub fn with(&self, values: &[Value]) -> (Dictionary, Vec<u32>) {
        let (bytes, spans, mut index) = (self.bytes.clone(), self.spans.clone(), self.index().clone());
        let mut grown = Dictionary { bytes, spans, longest_bytes: self.longest_bytes, index: OnceBox::new() };
        let codes = values.iter().map(|&value| {
            index.get(value).unwrap_or_else(|| {
                index.insert(value, grown.len() as u32);
                grown.push(value.bytes());
                grown.len() as u32 - 1
            })
        });
        let codes = codes.collect();
        (Dictionary { index: OnceBox::with_value(Box::new(index)), ..grown }, codes)
    }

    /// Whether all values have one length, as flags and many kinds of code do.
    pub fn is_uniform(&self) -> bool {
        self.bytes.len() - SHORT_BYTES == self.longest_bytes * self.len()
    }

    /// As `expand`, where every value is `N` bytes long, so that no copy waits for the length of the one before.
    #[inline(never)]
    pub fn expand_uniform<const N: usize>(
        &self,
        codes: &mut [u32],
        before: u32,
        text: &mut [u8],
    ) -> Result<usize> {
        let values = &self.bytes.as_chunks::<N>().0[..self.len()];
        for (slot, &code) in text.as_chunks_mut().0.iter_mut().zip(&*codes) {
            *slot = *values.get(code as usize).ok_or_else(malformed)?;
        }
        codes.iter_mut().zip(1..).for_each(|(end, count)| *end = before.wrapping_add(count * N as u32));
        Ok(codes.len() * N)
    }

    /// Copies the values of `codes` to `text`, and puts in place of each code its value's end, plus `before`.
    /// No value is longer than `N` bytes, and `text` has room for `N` for each. Returns the bytes used.
    #[inline(never)]
    pub fn expand<const N: usize>(&self, codes: &mut [u32], before: u32, text: &mut [u8]) -> Result<usize> {
        let (spans, bytes, mut at) = (&self.spans[..], &self.bytes[..], 0);
        for code in codes {
            let &(start, length) = spans.get(*code as usize).ok_or_else(malformed)?;
            text[at as usize..at as usize + N].copy_from_slice(&bytes[start as usize..start as usize + N]);
            at += length;
            *code = before.wrapping_add(at);
        }
        Ok(at as usize)
    }
}

/// The number of the column's dictionary and the code of each value, unless too few of them repeat or the
/// dictionary can't take the new ones.
pub(super) fn encode<'a>(
    values: impl ExactSizeIterator<Item = Value<'a>>,
    kind: Kind,
    books: &Books,
) -> Option<(usize, Vec<i64>)> {
    let (found, empty) = (books.dictionary(kind), Dictionary::default());
    let known = found.as_ref().map_or(&empty, |(_, dictionary)| dictionary);
    let added_max = match found {
        _ if !books.can_grow() => 0,
        Some(_) => (values.len() / 2).max(ADDED_VALUES_MIN),
        None => values.len() / 2,
    };
    let (index, mut new, mut added) = (known.index(), Index::default(), Vec::new());
    let mut codes = Vec::with_capacity(values.len());
    for value in values {
        let code = match index.get(value).or_else(|| new.get(value)) {
            Some(code) => code,
            None => {
                let is_hopeless =
                    added.len() == TRIAL_VALUES && codes.len() < TRIAL_VALUES + TRIAL_VALUES / 32;
                if is_hopeless || added.len() >= added_max || value.bytes().len() > VALUE_BYTES_MAX {
                    return None;
                }
                let code = (known.len() + added.len()) as u32;
                new.insert(value, code);
                added.push(value);
                code
            }
        };
        codes.push(i64::from(code));
    }
    if added.is_empty() {
        return Some((found?.0, codes));
    }
    // Another thread may have added values meanwhile, so the new codes were only a guess.
    let (book, given) = books.add_values(kind, &added)?;
    for code in codes.iter_mut().filter(|code| **code as usize >= known.len()) {
        *code = given[*code as usize - known.len()].into();
    }
    Some((book, codes))
}
