//! Separated values.

mod dialect;
mod grid;
mod header;
mod layout;
mod marks;
mod read;
mod sample;
mod split;
mod split_slowly;

use std::sync::Arc;

pub(super) use self::dialect::separator;

pub(crate) use self::header::name_columns;
use self::read::File;
use super::decode::Text;
use super::evidence::Evidence;
use crate::guessing::{self, Basis, Guessed};
use crate::input::Input;
use crate::source::Tables;
use crate::{Error, Format, ImportOptions, Result, Table};

pub(crate) fn open(format: Format, input: Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    Ok(guessing::tables([Csv {
        text: Text::new(input, options.encoding.as_deref())?,
        format,
        options: options.clone(),
    }]))
}

struct Csv {
    text: Text,
    format: Format,
    options: ImportOptions,
}

/// A way of writing that nothing announces, and that shows only where the usual way fails.
#[derive(Clone, Copy)]
enum Habit {
    Backslashes,
    BareQuotes,
    Comments,
}

type Findings = (Arc<File>, Vec<Evidence>);

impl Csv {
    /// Reads up to `chunks_max` chunks in the usual way or, if some row is then bad, in the first other that fits all.
    fn examine(&self, chunks_max: usize) -> Result<Findings> {
        let examine = |options| {
            let file = Arc::new(File::new(self.text.clone(), self.format, options)?);
            file.examine(chunks_max).map(|(evidence, bad_rows)| ((file, evidence), bad_rows))
        };
        let usual = examine(self.options.clone());
        if matches!(usual, Ok((_, 1..)) | Err(Error::Malformed(_))) {
            for options in [Habit::Backslashes, Habit::BareQuotes, Habit::Comments]
                .into_iter()
                .filter_map(|habit| self.with(habit))
            {
                if let Ok((findings, 0)) = examine(options.clone())
                    && (options.quotes == self.options.quotes || findings.0.layout.may_have_bare_quotes())
                {
                    findings
                        .0
                        .layout
                        .dialect
                        .notes(&self.options)
                        .for_each(|note| self.text.input.report.note(note));
                    return Ok(findings);
                }
            }
        }
        usual.map(|(findings, _)| findings)
    }

    /// The options with a habit assumed, unless the user has settled it.
    fn with(&self, habit: Habit) -> Option<ImportOptions> {
        let mut options = self.options.clone();
        let (option, value) = match habit {
            Habit::Backslashes => (&mut options.backslashes, true),
            Habit::BareQuotes => (&mut options.quotes, false),
            Habit::Comments => (&mut options.comments, true),
        };
        option.replace(value).is_none().then_some(options)
    }
}

impl Guessed for Csv {
    type Findings = Findings;

    fn guess(&self) -> Result<Option<Findings>> {
        Ok(self.examine(1).ok())
    }

    fn examine_every_row(self: &Arc<Self>) -> Result<Findings> {
        self.examine(usize::MAX)
    }

    fn read(self: &Arc<Self>, (file, evidence): Findings, basis: Basis) -> Result<Table> {
        file.read(evidence, basis)
    }
}

/// Whether any writer must quote this cell.
pub(super) fn needs_quotes(cell: &[u8], delimiter: u8) -> bool {
    cell.iter().any(|&byte| byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r'))
}
