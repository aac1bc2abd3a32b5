//! Import: the members of a SAS file as streams of batches.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::choices::{BATCH_BYTES, Choices, Wishes};
use super::columns::{self, Decoder, Tally};
use super::sas7bdat::catalog;
use super::{Member, Rows, sas7bdat, text, xpt};
use crate::guessing::{self, Basis, Guessed};
use crate::input::Input;
use crate::source::Tables;
use crate::{Error, Format, ImportOptions, Report, Result, Table};

/// Below this many rows, a batch of very wide rows costs more for its arrays than for its values.
const BATCH_ROWS_MIN: usize = 256;
const BATCH_BYTES_MAX: usize = 32 << 20;

pub(crate) fn open(format: Format, input: &Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    let encoding = options.encoding.as_deref().map(text::encoding_named).transpose()?;
    let wishes = Wishes {
        encoding,
        raw_dates: options.raw_dates,
        special_missing: options.special_missing != Some(false),
        like: options.like.clone(),
    };
    let read_catalog = |path: &std::path::PathBuf| {
        let formats = Input::open(path, Report::default())
            .and_then(|input| catalog::formats(input.seekable()?, encoding));
        formats.map_err(|error| error.in_file(&format!("catalog {}", path.display())))
    };
    let formats = Arc::new(options.catalog.as_ref().map(read_catalog).transpose()?.unwrap_or_default());
    let file = input.seekable()?;
    let size_bytes = file.size_bytes();
    let mut members = if format == Format::Xpt { xpt::members(file)? } else { vec![sas7bdat::member(file)?] };
    if let Some(wanted) = &options.member {
        let names: Vec<&str> = members.iter().filter_map(|member| member.name.as_deref()).collect();
        let index = names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(wanted))
            .ok_or_else(|| Error::Invalid(format!("it has no member {wanted:?}. It holds {names:?}.")))?;
        members = vec![members.swap_remove(index)];
    } else if let [only] = &mut members[..] {
        only.name = None;
    }
    let report = &input.report;
    let data_set = |member| DataSet {
        member,
        wishes: wishes.clone(),
        formats: Arc::clone(&formats),
        size_bytes,
        report: report.clone(),
    };
    Ok(guessing::tables(members.into_iter().map(data_set)))
}

struct DataSet {
    member: Member,
    wishes: Wishes,
    /// The catalog's, by name.
    formats: Arc<HashMap<String, catalog::Format>>,
    /// Of the whole file.
    size_bytes: u64,
    report: Report,
}

impl Guessed for DataSet {
    type Findings = Choices;

    fn guess(&self) -> Result<Option<Choices>> {
        Ok(Choices::guess(&self.member, &self.wishes))
    }

    fn examine_every_row(self: &Arc<Self>) -> Result<Choices> {
        Choices::from_every_row(&self.member, &self.wishes, &self.report)
    }

    fn read(self: &Arc<Self>, choices: Choices, _: Basis) -> Result<Table> {
        self.report.start(self.size_bytes);
        let schema = Arc::new(columns::schema(&self.member, &choices, &self.formats));
        for name in self.member.variables.iter().map(|variable| variable.format.name.to_uppercase()) {
            if let Some(ranges @ 1..) = self.formats.get(&name).map(|format| format.ranges) {
                self.report.note(format!(
                    "Labels of the format {name} that are for ranges, and were left out: {ranges}."
                ));
            }
        }
        let mut batches = Batches {
            rows: (self.member.rows)(),
            data_set: Arc::clone(self),
            choices,
            schema: schema.clone(),
            bytes: Vec::new(),
            tally: Tally::default(),
        };
        Ok(Table::from_fn(schema, move || batches.next()).named(self.member.name.clone()))
    }
}

struct Batches {
    data_set: Arc<DataSet>,
    choices: Choices,
    schema: SchemaRef,
    rows: Box<dyn Rows>,
    bytes: Vec<u8>,
    tally: Tally,
}

impl Batches {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let wanted_bytes =
            (self.data_set.member.row_bytes * BATCH_ROWS_MIN).clamp(BATCH_BYTES, BATCH_BYTES_MAX);
        self.rows.read(&mut self.bytes, wanted_bytes)?;
        if self.bytes.is_empty() {
            self.leave_notes();
            return Ok(None);
        }
        let mut decoder = Decoder {
            member: &self.data_set.member,
            choices: &self.choices,
            rows: &self.bytes,
            tally: &mut self.tally,
        };
        let Some(arrays) = decoder
            .arrays()
            .filter(|_| self.tally.special_missing == 0 || !self.data_set.wishes.special_missing)
        else {
            return Err(Error::Misjudged);
        };
        Ok(Some(RecordBatch::try_new(self.schema.clone(), arrays)?))
    }

    fn leave_notes(&self) {
        let Tally { special_missing, cut, replaced, as_utf8 } = self.tally;
        let encoding = self.choices.encoding.name();
        let member = self
            .data_set
            .member
            .name
            .as_ref()
            .map_or(String::new(), |name| format!("{}: ", name.escape_debug()));
        let note = |applies: bool, text: String| {
            if applies {
                self.data_set.report.note(format!("{member}{text}"));
            }
        };
        note(
            special_missing > 0,
            format!("Special missing values (.A to .Z, ._) made null: {special_missing}."),
        );
        self.data_set.member.note.iter().for_each(|text| note(true, text.clone()));
        note(cut > 0, format!("Values that ended in half a character, which was dropped: {cut}."));
        note(
            replaced > 0,
            format!(
                "Values with bytes that are not {encoding}, now U+FFFD: {replaced}. --encoding sets another."
            ),
        );
        note(
            self.data_set.wishes.encoding.is_none() && as_utf8.sound > 0 && as_utf8.broken == 0,
            format!(
                "The text was read as {encoding}, as the header says, but it looks like UTF-8. If so, give --encoding utf-8."
            ),
        );
    }
}
