//! Text as one-byte codes for strings of up to eight bytes: FSST (Boncz, Neumann and Leis, 2020).
//!
//! `fsst-rs` trains and compresses. Decoding is here, since it must survive a forged page, and since a
//! whole page decodes quicker than its values one by one.

use fsst::{Compressor, CompressorBuilder, ESCAPE_CODE, Symbol};
use once_cell::race::OnceBox;

use super::grower::Books;
use super::text::Texts;
use crate::codec::output::Output;
use crate::codec::unchecked::fsst_compress;
use crate::error::Result;

/// Less text than this says too little about the rest to train on.
const TRAINING_BYTES_MIN: usize = 4096;
/// Twice what `fsst-rs` trains on: the other half of the sample judges the result.
const SAMPLE_BYTES: usize = 32 << 10;
const SAMPLE_VALUE_BYTES_MAX: usize = 512;
/// Text that keeps more of its size than this, in thousandths, is left plain.
const SHARE_MAX: u64 = 800;
/// Codes are decoded this many at a time. Their text then stays in the first-level cache.
const WINDOW_CODES: usize = 1024;
const WINDOW_BYTES: usize = 8 * WINDOW_CODES;

/// Room to decode a window.
pub(super) struct Window {
    pub text: [u8; WINDOW_BYTES + 8],
    /// Where the text of each code starts.
    starts: [u16; WINDOW_CODES + 1],
}

impl Default for Window {
    fn default() -> Self {
        Window { text: [0; WINDOW_BYTES + 8], starts: [0; WINDOW_CODES + 1] }
    }
}

/// A symbol table.
#[derive(Clone)]
pub(crate) struct Symbols {
    words: [u64; 256],
    /// Zero for a code that has no symbol.
    lengths: [u8; 256],
    /// The size of the sample that it was made from, and the share of that, in thousandths, left by coding.
    pub(super) sample_bytes: u64,
    pub(super) share: u64,
    compressor: OnceBox<Option<Compressor>>,
}

/// Those of `symbols` that the compressor can use, which are all of them if it made them and none ends in a zero.
fn usable(symbols: impl Iterator<Item = (u64, u8)>) -> Vec<(u64, u8)> {
    let mut builder = CompressorBuilder::new();
    let is_usable = |&(word, length): &(u64, u8)| {
        let symbol = Symbol::from_slice(&word.to_le_bytes());
        // The compressor pads each value with zeros, and a symbol that ends in one could match the padding.
        symbol.len() == usize::from(length) && builder.insert(symbol, length.into())
    };
    symbols.filter(is_usable).collect()
}

fn symbols_of(compressor: &Compressor) -> impl Iterator<Item = (u64, u8)> {
    let pairs = compressor.symbol_table().iter().zip(compressor.symbol_lengths());
    pairs.take(compressor.n_symbols()).map(|(symbol, &length)| (symbol.to_u64(), length))
}

impl Symbols {
    pub(super) fn new(sample_bytes: u64, share: u64) -> Symbols {
        Symbols { words: [0; 256], lengths: [0; 256], sample_bytes, share, compressor: OnceBox::new() }
    }

    /// False if the table is full, or this is no symbol.
    pub(super) fn push(&mut self, symbol: &[u8]) -> bool {
        let (code, mut word) = (self.list().count(), [0; 8]);
        let fits = code < usize::from(ESCAPE_CODE) && (1..=8).contains(&symbol.len());
        if fits {
            word[..symbol.len()].copy_from_slice(symbol);
            (self.words[code], self.lengths[code]) = (u64::from_le_bytes(word), symbol.len() as u8);
        }
        fits
    }

    /// Each symbol's bytes and length, by code.
    pub(super) fn list(&self) -> impl Iterator<Item = (u64, u8)> {
        let count = self.lengths.partition_point(|&length| length > 0);
        self.words[..count].iter().copied().zip(self.lengths[..count].iter().copied())
    }

    fn train(sample: &Vec<&[u8]>, sample_bytes: u64) -> Symbols {
        let mut symbols = Symbols::new(sample_bytes, 0);
        for (word, length) in usable(symbols_of(&Compressor::train(sample))) {
            symbols.push(&word.to_le_bytes()[..length.into()]);
        }
        symbols
    }

    /// `None` for a table that `fsst-rs` would panic on: a forged one, or one from another release of it.
    fn compressor(&self) -> Option<&Compressor> {
        let build = || {
            let (words, lengths): (Vec<u64>, Vec<u8>) = usable(self.list()).into_iter().unzip();
            // It wants them by length, with the single bytes last.
            let is_sound = words.len() == self.list().count()
                && lengths.is_sorted_by_key(|length| length.wrapping_sub(2));
            let symbols: Vec<_> = words.iter().map(|word| Symbol::from_slice(&word.to_le_bytes())).collect();
            Box::new(is_sound.then(|| Compressor::rebuild_from(symbols, lengths)))
        };
        self.compressor.get_or_init(build).as_ref()
    }

    /// The thousandths of `sample` that its codes take.
    fn share_of(&self, sample: &[&[u8]]) -> u64 {
        let Some(compressor) = self.compressor() else { return u64::MAX };
        let mut codes = Vec::new();
        sample.iter().for_each(|value| fsst_compress(compressor, value, &mut codes));
        1000 * codes.len() as u64 / sample.iter().map(|value| value.len() as u64).sum::<u64>().max(1)
    }

    /// Appends the text of one value.
    pub fn expand(&self, codes: &[u8], text: &mut Vec<u8>) {
        let mut at = text.len();
        text.resize(at + 8 * codes.len(), 0);
        let mut codes = codes.iter();
        while let Some(&code) = codes.next() {
            let (word, length) = match code {
                ESCAPE_CODE => codes.next().map_or((0, 0), |&byte| (byte.into(), 1)),
                _ => (self.words[usize::from(code)], self.lengths[usize::from(code)]),
            };
            text[at..at + 8].copy_from_slice(&word.to_le_bytes());
            at += usize::from(length);
        }
        text.truncate(at);
    }

    /// Appends the text of many values. `ends` come in as their ends in `codes`, and leave as those in the text.
    pub(super) fn expand_all(
        &self,
        codes: &[u8],
        mut ends: &mut [u32],
        window: &mut Window,
        text: &mut Output,
    ) -> Result<()> {
        let (mut codes_before, mut text_before, mut is_escaped) = (0, 0_u32, false);
        for codes in codes.chunks(WINDOW_CODES) {
            let size_bytes = self.decode(codes, &mut is_escaped, window);
            text.push(&window.text[..size_bytes])?;
            let starts = &window.starts[..=codes.len()];
            let mut done = 0;
            for end in ends.iter_mut() {
                // An end that is out of order is left for Arrow's check of the offsets to refuse.
                let Some(&start) = starts.get(end.wrapping_sub(codes_before) as usize) else { break };
                *end = text_before.wrapping_add(start.into());
                done += 1;
            }
            ends = &mut ends[done..];
            codes_before += codes.len() as u32;
            text_before = text_before.wrapping_add(size_bytes as u32);
        }
        Ok(())
    }

    /// Returns the size of the text. `is_escaped` says whether the next code is a byte of text.
    #[inline(never)]
    fn decode(&self, codes: &[u8], is_escaped: &mut bool, Window { text, starts }: &mut Window) -> usize {
        let (mut at, mut escaped) = (0, *is_escaped);
        // The remainder changes nothing, and spares the check of the bounds.
        let mut put = |start: &mut u16, word: u64, length: u8| {
            text[at % WINDOW_BYTES..][..8].copy_from_slice(&word.to_le_bytes());
            *start = at as u16;
            at += usize::from(length);
        };
        let symbol = |code: u8| (self.words[usize::from(code)], self.lengths[usize::from(code)]);
        let any = |code: u8, escaped: &mut bool| {
            let found = if *escaped { (code.into(), 1) } else { symbol(code) };
            *escaped = !*escaped && code == ESCAPE_CODE;
            found
        };
        let (groups, rest) = codes.as_chunks::<8>();
        for (group, starts) in groups.iter().zip(starts.as_chunks_mut::<8>().0) {
            // Only an escape has its high bit set both before and after its low seven bits gain one.
            let word = u64::from_le_bytes(*group);
            let has_escape =
                word & ((word & 0x7f7f_7f7f_7f7f_7f7f) + 0x0101_0101_0101_0101) & 0x8080_8080_8080_8080 != 0;
            if has_escape || escaped {
                for (&code, start) in group.iter().zip(starts) {
                    let (word, length) = any(code, &mut escaped);
                    put(start, word, length);
                }
            } else {
                for (&code, start) in group.iter().zip(starts) {
                    let (word, length) = symbol(code);
                    put(start, word, length);
                }
            }
        }
        for (&code, start) in rest.iter().zip(&mut starts[8 * groups.len()..]) {
            let (word, length) = any(code, &mut escaped);
            put(start, word, length);
        }
        (starts[codes.len()], *is_escaped) = (at as u16, escaped);
        at
    }
}

/// The number of the column's symbol table, the codes, and where each value's codes end, unless that saves
/// too little.
pub(super) fn encode(texts: &Texts, books: &Books) -> Option<(usize, Vec<u8>, Vec<i64>)> {
    let value_bytes = (texts.size_bytes() / texts.len().max(1)).clamp(1, SAMPLE_VALUE_BYTES_MAX);
    let rows = (0..texts.len()).step_by((texts.len() * value_bytes).div_ceil(SAMPLE_BYTES).max(1));
    let pieces = |row| {
        // A few long values are sampled all along, and many at their starts.
        let most = (SAMPLE_BYTES / SAMPLE_VALUE_BYTES_MAX).div_ceil(texts.len());
        texts.value(row).bytes().chunks(SAMPLE_VALUE_BYTES_MAX).take(most)
    };
    let sample: Vec<&[u8]> = rows.flat_map(pieces).collect();
    let sample_bytes = sample.iter().map(|piece| piece.len() as u64).sum::<u64>();
    let half = |first: usize| sample.iter().skip(first).step_by(2).copied().collect::<Vec<_>>();
    let judged = if sample.len() > 1 { half(1) } else { half(0) };

    let mut table = books.symbols();
    let mut share = table.as_ref().map_or(u64::MAX, |(_, symbols)| symbols.share_of(&judged));
    let is_stale = table.as_ref().is_none_or(|(_, symbols)| {
        share > symbols.share.saturating_mul(5) / 4 || sample_bytes / 4 >= symbols.sample_bytes
    });
    if is_stale && texts.size_bytes() >= TRAINING_BYTES_MIN {
        table = books.train(table.map(|(book, _)| book), || {
            let mut trained = Symbols::train(&half(0), sample_bytes);
            trained.share = trained.share_of(&judged);
            (trained.share <= SHARE_MAX.min(share / 10 * 9)).then_some(trained)
        });
        share = table.as_ref().map_or(u64::MAX, |(_, symbols)| symbols.share_of(&judged));
    }
    let (book, symbols) = table.filter(|_| share <= SHARE_MAX)?;
    let compressor = symbols.compressor()?;
    let mut codes = Vec::with_capacity(texts.size_bytes() / 1000 * (share as usize + 50) + 1024);
    let ends = texts.values().map(|value| {
        fsst_compress(compressor, value.bytes(), &mut codes);
        codes.len() as i64
    });
    let ends = ends.collect();
    Some((book, codes, ends))
}
