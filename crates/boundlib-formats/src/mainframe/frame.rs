//! Export: what goes between records.

use std::io::{self, Write};

use super::Layout;
use super::habits::Frames;
use super::records::{DESCRIPTOR_BYTES, Descriptors, FIRST, LAST, MIDDLE, WHOLE, WordOrder};
use crate::{ByteOrder, DescriptorLengths, Error, ExportOptions, RecordFormat, Result};

/// IBM's limit for a block or a record, its descriptor included.
const BLOCK_BYTES_MAX: usize = 32_760;
/// Half a track of a 3390 disk, which is what z/OS chooses.
const BLOCK_BYTES_USUAL: usize = 27_998;

pub(super) enum Framer {
    /// Fixed records, or ones that tell their own length.
    Bare,
    Lines {
        end: Vec<u8>,
        file_end: Vec<u8>,
        /// A line's end waits for the next line, since the last one's may differ.
        is_in_line: bool,
        forbidden: Vec<u8>,
        space: u8,
    },
    Variable {
        descriptors: Descriptors,
        block_bytes: usize,
        block: Vec<u8>,
    },
}

impl Framer {
    /// Options come first, then the habits of the file that the table came from, then IBM's ways.
    pub fn new(
        layout: &Layout,
        recfm: RecordFormat,
        options: &ExportOptions,
        habits: &Frames,
    ) -> Result<Framer> {
        let given = &options.records;
        if !recfm.has_descriptors() && (given.describes_descriptors() || options.blksize.is_some()) {
            return Err(Error::Invalid(
                "--blksize and the options of descriptors need --recfm V, VB or VBS.".into(),
            ));
        }
        if recfm == RecordFormat::Lines {
            let bytes = |text: &str| text.chars().filter_map(|c| layout.page.byte(c)).collect();
            let end = habits.line_end.as_deref().unwrap_or("\n");
            return Ok(Framer::Lines {
                end: bytes(end),
                file_end: bytes(habits.file_end.as_deref().unwrap_or(end)),
                is_in_line: false,
                forbidden: bytes(if layout.page.is_ascii() { "\n\r" } else { "\n\r\u{85}" }),
                space: layout.page.space,
            });
        } else if !recfm.has_descriptors() {
            return Ok(Framer::Bare);
        }
        let usual = habits.descriptors.unwrap_or(Descriptors::IBM);
        let descriptors = Descriptors {
            blocks: given.block_descriptors.unwrap_or(usual.blocks || options.blksize.is_some()),
            inclusive: given
                .descriptor_lengths
                .map_or(usual.inclusive, |lengths| lengths == DescriptorLengths::Inclusive),
            spanned: recfm == RecordFormat::Vbs,
            order: match given.descriptor_order {
                Some(ByteOrder::Big) => WordOrder::Big,
                Some(_) if usual.order == WordOrder::Big => WordOrder::Little,
                _ => usual.order,
            },
        };
        let block_bytes = match (options.blksize, habits.block_bytes) {
            _ if !descriptors.blocks => BLOCK_BYTES_MAX + DESCRIPTOR_BYTES,
            (Some(given), _) if (2 * DESCRIPTOR_BYTES + 1..=BLOCK_BYTES_MAX).contains(&given) => given,
            (Some(_), _) => {
                return Err(Error::Invalid(format!("--blksize must be from 9 to {BLOCK_BYTES_MAX}.")));
            }
            (None, habit) => {
                habit.unwrap_or(BLOCK_BYTES_USUAL).clamp(2 * DESCRIPTOR_BYTES + 1, BLOCK_BYTES_MAX)
            }
        };
        Ok(Framer::Variable { descriptors, block_bytes, block: Vec::new() })
    }

    /// Says why the record cannot be framed, if it cannot.
    pub fn check(&self, record: &[u8]) -> Result<(), String> {
        match self {
            Framer::Lines { forbidden, .. } if record.iter().any(|byte| forbidden.contains(byte)) => {
                Err("one of its bytes would end the line. Give another --recfm".into())
            }
            Framer::Lines { space, .. } if record.iter().all(|byte| byte == space) => {
                Err("it would be a blank line, which is no record. Give another --recfm".into())
            }
            Framer::Variable { descriptors, block_bytes, .. }
                if !descriptors.spanned && record.len() + 2 * DESCRIPTOR_BYTES > *block_bytes =>
            {
                Err(format!(
                    "its {} bytes do not fit a block. Give a larger --blksize, or --recfm VBS",
                    record.len()
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn write(&mut self, record: &[u8], output: &mut dyn Write) -> io::Result<()> {
        let (descriptors, block_bytes, block) = match self {
            Framer::Bare => return output.write_all(record),
            Framer::Lines { end, is_in_line, .. } => {
                if std::mem::replace(is_in_line, true) {
                    output.write_all(end)?;
                }
                return output.write_all(record);
            }
            Framer::Variable { descriptors, block_bytes, block } => (*descriptors, *block_bytes, block),
        };
        let mut rest = record;
        loop {
            let room = block_bytes.saturating_sub(2 * DESCRIPTOR_BYTES + block.len());
            if room >= rest.len() || (descriptors.spanned && room > 0) {
                let is_first = rest.len() == record.len();
                let piece;
                (piece, rest) = rest.split_at(room.min(rest.len()));
                let part = match (is_first, rest.is_empty()) {
                    (true, true) => WHOLE,
                    (true, false) => FIRST,
                    (false, true) => LAST,
                    (false, false) => MIDDLE,
                };
                block.extend(descriptors.word(piece.len(), part).iter().chain(piece));
            }
            if !rest.is_empty() || !descriptors.blocks {
                end_block(descriptors, block, output)?;
            }
            if rest.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn finish(self, output: &mut dyn Write) -> io::Result<()> {
        match self {
            Framer::Variable { descriptors, mut block, .. } if !block.is_empty() => {
                end_block(descriptors, &mut block, output)
            }
            Framer::Lines { file_end, is_in_line: true, .. } => output.write_all(&file_end),
            _ => Ok(()),
        }
    }
}

fn end_block(descriptors: Descriptors, block: &mut Vec<u8>, output: &mut dyn Write) -> io::Result<()> {
    if descriptors.blocks {
        output.write_all(&descriptors.word(block.len(), WHOLE))?;
    }
    output.write_all(block)?;
    block.clear();
    Ok(())
}
