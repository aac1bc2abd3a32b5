//! A codebook that the threads of one change add to.
//!
//! Its size is capped, since the first read of a table loads all of it.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::codebook::{Codebook, Content, Kind, Leaf};
use super::dictionary::Dictionary;
use super::symbols::Symbols;
use super::text::Value;
use crate::sync::lock;

const DICTIONARY_BYTES_MAX: usize = 256 << 10;
/// Past this size of the codebook only small books grow, so that a few columns can't take all of it.
const LARGE_BOOKS_BYTES_MAX: usize = 512 << 10;
const SMALL_BOOK_BYTES_MAX: usize = 2 << 10;
const CODEBOOK_BYTES_MAX: usize = 1 << 20;

pub(crate) struct Grower {
    codebook: Mutex<Codebook>,
    /// False for pages that stay in memory: the log has no record for a codebook's growth.
    can_grow: bool,
    /// How often each leaf has asked for a new symbol table.
    requests: Mutex<HashMap<Leaf, u32>>,
}

impl Grower {
    pub fn new(codebook: &Codebook) -> Grower {
        Grower { codebook: Mutex::new(codebook.clone()), can_grow: true, requests: Mutex::default() }
    }

    /// One that only uses what the codebook has.
    pub fn frozen(codebook: &Codebook) -> Grower {
        Grower { can_grow: false, ..Grower::new(codebook) }
    }

    /// The codebook so far, which can decode every page that has been made.
    pub fn codebook(&self) -> Codebook {
        lock(&self.codebook).clone()
    }
}

fn has_room(codebook: &Codebook, book_bytes: usize, added_bytes: usize) -> bool {
    let total_max =
        if book_bytes <= SMALL_BOOK_BYTES_MAX { CODEBOOK_BYTES_MAX } else { LARGE_BOOKS_BYTES_MAX };
    book_bytes <= DICTIONARY_BYTES_MAX && codebook.stored_bytes() + added_bytes <= total_max
}

/// The books of one leaf.
pub(super) struct Books<'a> {
    pub grower: &'a Grower,
    pub leaf: Leaf,
}

impl Books<'_> {
    pub fn can_grow(&self) -> bool {
        self.grower.can_grow
    }

    pub fn dictionary(&self, kind: Kind) -> Option<(usize, Arc<Dictionary>)> {
        match lock(&self.grower.codebook).latest(self.leaf, kind)? {
            (book, Content::Dictionary(dictionary)) => Some((book, dictionary.clone())),
            _ => None,
        }
    }

    pub fn symbols(&self) -> Option<(usize, Arc<Symbols>)> {
        match lock(&self.grower.codebook).latest(self.leaf, Kind::Symbols)? {
            (book, Content::Symbols(symbols)) => Some((book, symbols.clone())),
            _ => None,
        }
    }

    /// The dictionary's number and the codes of `values`, which are distinct, if there is room for them.
    pub fn add_values(&self, kind: Kind, values: &[Value]) -> Option<(usize, Vec<u32>)> {
        let (mut codebook, empty) = (lock(&self.grower.codebook), Dictionary::default());
        let (book, before) = match codebook.latest(self.leaf, kind) {
            Some((book, Content::Dictionary(dictionary))) => (Some(book), &**dictionary),
            _ => (None, &empty),
        };
        let added_bytes: usize = values.iter().map(|value| value.bytes().len() + 1).sum();
        if !has_room(&codebook, before.stored_bytes() + added_bytes, added_bytes) {
            return None;
        }
        let (grown, codes) = before.with(values);
        let content = Content::Dictionary(Arc::new(grown));
        let Some(book) = book else { return Some((codebook.add(self.leaf, kind, content), codes)) };
        codebook.replace(book, content);
        Some((book, codes))
    }

    /// The leaf's symbol table, after a chance for `train` to make a better one than the book `seen`.
    pub fn train(
        &self,
        seen: Option<usize>,
        train: impl FnOnce() -> Option<Symbols>,
    ) -> Option<(usize, Arc<Symbols>)> {
        // Held while training, so that the threads of a new table don't each add one.
        let mut requests = lock(&self.grower.requests);
        let is_current = self.symbols().map(|(book, _)| book) == seen;
        if is_current && self.can_grow() && has_room(&lock(&self.grower.codebook), 0, 0) {
            let count = requests.entry(self.leaf).or_default();
            *count += 1;
            // Text that doesn't shrink is tried ever more rarely.
            if count.is_power_of_two()
                && let Some(symbols) = train()
            {
                *count = 0;
                lock(&self.grower.codebook).add(
                    self.leaf,
                    Kind::Symbols,
                    Content::Symbols(Arc::new(symbols)),
                );
            }
        }
        self.symbols()
    }
}
