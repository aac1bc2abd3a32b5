//! A table's dictionaries and symbol tables, which its packed pages name by number.
//!
//! It is stored as *pieces*, each of which starts a book or adds values to one, so growth only appends.

use std::sync::Arc;

use foldhash::HashMap;
use once_cell::race::OnceBox;

use super::dictionary::{Dictionary, VALUE_BYTES_MAX};
use super::symbols::Symbols;
use crate::codec::view::malformed;
use crate::error::Result;
use crate::wire::{Put, Reader};

/// A piece ends once it is this long, so that it fits in a block with its last value.
const PIECE_BYTES: usize = 3584;
/// About the stored size of a symbol table.
const SYMBOLS_STORED_BYTES: usize = 1536;

/// What a book holds. The number is part of the format.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Texts = 0,
    Numbers = 1,
    Symbols = 2,
}

/// The values that a book was made for. Only writers need to know.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Leaf {
    pub column_id: u64,
    /// Its place among the column's arrays of values, depth first.
    pub position: u64,
}

#[derive(Clone)]
pub(super) enum Content {
    Dictionary(Arc<Dictionary>),
    Symbols(Arc<Symbols>),
}

impl Content {
    pub fn stored_bytes(&self) -> usize {
        match self {
            Content::Dictionary(dictionary) => dictionary.stored_bytes(),
            Content::Symbols(_) => SYMBOLS_STORED_BYTES,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Codebook {
    books: Vec<(Leaf, Kind, Content)>,
    /// The book that new pages use, of several for one leaf.
    latest: HashMap<(Leaf, Kind), usize>,
    stored_bytes: usize,
}

impl Codebook {
    /// The one of a table that has none.
    pub fn empty() -> &'static Codebook {
        static EMPTY: OnceBox<Codebook> = OnceBox::new();
        EMPTY.get_or_init(Box::default)
    }

    /// About its size in the file.
    pub fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }

    #[inline]
    pub(super) fn dictionary(&self, book: u64, kind: Kind) -> Result<&Dictionary> {
        match self.books.get(book as usize) {
            Some((_, found, Content::Dictionary(dictionary))) if *found == kind => Ok(dictionary),
            _ => Err(malformed()),
        }
    }

    #[inline]
    pub(super) fn symbols(&self, book: u64) -> Result<&Symbols> {
        match self.books.get(book as usize) {
            Some((_, _, Content::Symbols(symbols))) => Ok(symbols),
            _ => Err(malformed()),
        }
    }

    pub(super) fn latest(&self, leaf: Leaf, kind: Kind) -> Option<(usize, &Content)> {
        self.latest.get(&(leaf, kind)).map(|&book| (book, &self.books[book].2))
    }

    /// The number of values in the dictionary of a column of text, if it has one, and the longest one's length.
    pub fn texts_of(&self, column_id: u64) -> Option<(usize, usize)> {
        match self.latest(Leaf { column_id, position: 0 }, Kind::Texts)? {
            (_, Content::Dictionary(dictionary)) => Some((dictionary.len(), dictionary.longest_bytes())),
            _ => None,
        }
    }

    /// Adds a book, and returns its number.
    pub(super) fn add(&mut self, leaf: Leaf, kind: Kind, content: Content) -> usize {
        self.stored_bytes += content.stored_bytes();
        self.latest.insert((leaf, kind), self.books.len());
        self.books.push((leaf, kind, content));
        self.books.len() - 1
    }

    /// Puts a longer dictionary in the place of `book`.
    pub(super) fn replace(&mut self, book: usize, content: Content) {
        self.stored_bytes += content.stored_bytes() - self.books[book].2.stored_bytes();
        self.books[book].2 = content;
    }

    /// Whether every page that `other` can decode means the same with this.
    pub fn includes(&self, other: &Codebook) -> bool {
        let includes =
            |((_, kind, ours), (_, their_kind, theirs)): (&(_, Kind, Content), &(_, Kind, Content))| {
                kind == their_kind
                    && match (ours, theirs) {
                        (Content::Dictionary(a), Content::Dictionary(b)) => {
                            a.values().take(b.len()).eq(b.values())
                        }
                        (Content::Symbols(a), Content::Symbols(b)) => a.list().eq(b.list()),
                        _ => false,
                    }
            };
        self.books.len() >= other.books.len() && self.books.iter().zip(&other.books).all(includes)
    }

    /// The pieces that make this of `earlier`, which it includes.
    pub fn pieces_since(&self, earlier: &Codebook) -> Vec<Vec<u8>> {
        let mut pieces = Vec::new();
        for (book, (leaf, kind, content)) in self.books.iter().enumerate() {
            let (mut piece, before) = (Vec::new(), earlier.books.get(book).map(|(_, _, content)| content));
            piece.put_varint(book as u64);
            let number_bytes = piece.len();
            if before.is_none() {
                piece.push(*kind as u8);
                piece.put_varint(leaf.column_id);
                piece.put_varint(leaf.position);
            }
            match content {
                Content::Symbols(_) if before.is_some() => {}
                Content::Symbols(symbols) => {
                    piece.put_varint(symbols.sample_bytes);
                    piece.put_varint(symbols.share);
                    symbols
                        .list()
                        .for_each(|(word, length)| piece.put_bytes(&word.to_le_bytes()[..length.into()]));
                }
                Content::Dictionary(dictionary) => {
                    let known = if let Some(Content::Dictionary(before)) = before { before.len() } else { 0 };
                    for value in dictionary.values().skip(known) {
                        piece.put_bytes(value);
                        if piece.len() >= PIECE_BYTES {
                            pieces.push(piece.clone());
                            piece.truncate(number_bytes);
                        }
                    }
                }
            }
            if piece.len() > number_bytes {
                pieces.push(piece);
            }
        }
        pieces
    }

    pub fn read_piece(&mut self, piece: &[u8]) -> Result<()> {
        let mut reader = Reader::new(piece, "a table's codebook");
        let book = reader.at_most(self.books.len() as u64)? as usize;
        if book == self.books.len() {
            let kind = [Kind::Texts, Kind::Numbers, Kind::Symbols][reader.at_most(2)? as usize];
            let leaf = Leaf { column_id: reader.varint()?, position: reader.varint()? };
            let content = match kind {
                Kind::Symbols => Content::Symbols(Arc::new(Symbols::new(reader.varint()?, reader.varint()?))),
                _ => Content::Dictionary(Arc::default()),
            };
            self.add(leaf, kind, content);
        }
        let (_, kind, content) = &mut self.books[book];
        while !reader.is_empty() {
            let value = reader.bytes()?;
            match content {
                Content::Symbols(symbols) => reader.require(Arc::make_mut(symbols).push(value))?,
                Content::Dictionary(dictionary) => {
                    reader.require(
                        value.len() <= VALUE_BYTES_MAX && (*kind == Kind::Texts || value.len() == 8),
                    )?;
                    Arc::make_mut(dictionary).push(value);
                    self.stored_bytes += value.len() + 1;
                }
            }
        }
        Ok(())
    }
}
