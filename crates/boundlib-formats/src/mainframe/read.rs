//! Import: the calling thread cuts the file into batches of records, and workers decode them on all cores.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::iter;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{Fields, Schema, SchemaRef};

use super::decode::{Decoder, SLACK_BYTES};
use super::findings::Findings;
use super::framing::{self, SAMPLE_BYTES, Sample};
use super::gather::Gatherer;
use super::locate::{Batch, Placed};
use super::plan::Column;
use super::records::Framing;
use super::reshape::{self, Output};
use super::tally::Tally;
use super::trailer::{Ending, Sum, Trailer};
use super::{Layout, Reading, habits, split};
use crate::guessing::{self, Basis, Guessed};
use crate::input::{Input, InputFile};
use crate::parallel::Parallel;
use crate::source::Tables;
use crate::{Error, ImportOptions, Reject, Report, Result, Table};

pub(super) struct File {
    pub layout: Layout,
    pub options: ImportOptions,
    pub trailer: Trailer,
    pub bytes: InputFile,
    /// The file's size, less the bytes to pass over.
    pub records_bytes: u64,
    pub framing: Framing,
    /// The length of a fixed record, or the longest of others.
    pub record_bytes: usize,
    pub report: Report,
}

pub(crate) fn open(input: &Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    let trailer = Trailer::new(options)?;
    let trailer_fields =
        if options.trailer_copybook.is_none() { Trailer::field_names(options) } else { Vec::new() };
    let reading = Reading {
        encoding: options.encoding.as_deref(),
        decimal: options.decimal,
        trailer_fields: &trailer_fields,
    };
    let layout = Layout::load(&options.records, reading)?;
    let mut bytes = input.seekable()?;
    let skipped = options.header_bytes.saturating_add(options.trailer_bytes);
    let records_bytes = bytes.size_bytes().checked_sub(skipped).ok_or_else(|| {
        Error::Invalid(format!(
            "its {} bytes are fewer than --header-bytes and --trailer-bytes.",
            bytes.size_bytes()
        ))
    })?;
    bytes.seek(SeekFrom::Start(options.header_bytes))?;
    let mut sample = Vec::new();
    bytes.clone().take(records_bytes.min(SAMPLE_BYTES)).read_to_end(&mut sample)?;
    let (framing, record_bytes) =
        framing::settle(&layout, options, &trailer, Sample { bytes: &sample, total_bytes: records_bytes })?;
    let (options, report) = (options.clone(), input.report.clone());
    let file =
        Arc::new(File { layout, options, trailer, bytes, records_bytes, framing, record_bytes, report });
    if file.options.split_segments { split::tables(&file) } else { Ok(guessing::tables([file])) }
}

impl File {
    /// Looks at as many batches as `batches_max`.
    pub fn findings(self: &Arc<Self>, batches_max: usize) -> Result<Findings> {
        let mut gatherer = Gatherer::new(self)?;
        let first = gatherer.next_batch()?.unwrap_or_else(|| Batch::new(&self.layout));
        let mut findings =
            Findings::of_first_batch(&self.layout, &self.options, &first, gatherer.frames(&first)?)?;
        for batch in iter::from_fn(|| gatherer.next_batch().transpose()).take(batches_max - 1) {
            findings.learn(&self.layout, &batch?);
        }
        Ok(findings)
    }
}

impl Guessed for Arc<File> {
    type Findings = Findings;

    fn guess(&self) -> Result<Option<Findings>> {
        self.findings(1).map(Some)
    }

    fn examine_every_row(self: &Arc<Self>) -> Result<Findings> {
        self.findings(usize::MAX)
    }

    fn read(self: &Arc<Self>, findings: Findings, _: Basis) -> Result<Table> {
        let mut pass = Pass::new(self, findings)?;
        Ok(Table::from_fn(pass.schema(), move || Ok(pass.next()?.map(|(rows, _)| rows))))
    }
}

/// One reading of the file, and what it has shown so far.
pub(super) struct Pass {
    converter: Arc<Converter>,
    parts: Box<dyn Iterator<Item = Result<Part>> + Send>,
    tally: Tally,
    sums: Vec<Sum>,
    is_sum_whole: bool,
}

/// One batch, decoded.
struct Part {
    rows: RecordBatch,
    records: Vec<Placed>,
    tally: Tally,
    /// Each with the message for an import that takes no rejects.
    rejects: Vec<(Reject, String)>,
    sums: Vec<Sum>,
    is_sum_whole: bool,
    ending: Option<Ending>,
}

impl Pass {
    pub fn new(file: &Arc<File>, findings: Findings) -> Result<Pass> {
        let columns = findings.columns(&file.layout)?;
        let outputs = reshape::outputs(&columns, &file.options)?;
        let metadata =
            findings.habits.to_metadata(&file.layout).map(|json| (habits::METADATA_KEY.to_owned(), json));
        let fields: Fields = outputs.iter().map(|output| output.field.clone()).collect();
        let schema =
            Arc::new(Schema::new_with_metadata(fields, metadata.into_iter().collect::<HashMap<_, _>>()));
        let summed = file.trailer.summed_columns(&schema)?;
        let sums = vec![Sum::default(); summed.len()];
        let converter =
            Arc::new(Converter { file: Arc::clone(file), findings, columns, outputs, schema, summed });
        let (mut gatherer, worker) = (Gatherer::new(file)?, Arc::clone(&converter));
        let parts = Parallel::new(iter::from_fn(move || gatherer.next().transpose()), move |gathered| {
            worker.convert(gathered.into_batch(&worker.file)?)
        });
        Ok(Pass { converter, parts: Box::new(parts), tally: Tally::default(), sums, is_sum_whole: true })
    }

    pub fn schema(&self) -> SchemaRef {
        self.converter.schema.clone()
    }

    pub fn outputs(&self) -> &[Output] {
        &self.converter.outputs
    }

    /// The next rows, and the record that each came from.
    pub fn next(&mut self) -> Result<Option<(RecordBatch, Vec<Placed>)>> {
        let File { layout, trailer, report, .. } = &*self.converter.file;
        while let Some(part) = self.parts.next().transpose()? {
            part.rejects.into_iter().try_for_each(|(reject, refusal)| report.reject(reject, refusal))?;
            self.tally.merge(part.tally);
            self.sums.iter_mut().zip(part.sums).for_each(|(sum, later)| sum.add(later));
            self.is_sum_whole &= part.is_sum_whole;
            if let Some(ending) = &part.ending {
                trailer.check(layout, ending, &self.sums, self.is_sum_whole, report)?;
                self.tally.conclude(layout, report)?;
            }
            if part.rows.num_rows() > 0 {
                return Ok(Some((part.rows, part.records)));
            }
        }
        Ok(None)
    }
}

/// Decodes batches, each by itself.
struct Converter {
    file: Arc<File>,
    findings: Findings,
    columns: Vec<Column>,
    outputs: Vec<Output>,
    schema: SchemaRef,
    /// The columns that the trailer has totals of.
    summed: Vec<usize>,
}

impl Converter {
    fn convert(&self, mut batch: Batch) -> Result<Part> {
        let File { layout, options, report, .. } = &*self.file;
        if self.findings.filler_with_data(layout, &batch).next().is_some() {
            return Err(Error::Misjudged);
        }
        batch.data.extend([0; SLACK_BYTES]);
        let mut decoder =
            Decoder { layout, batch: &mut batch, keep_padding: options.keep_padding, flawed: Vec::new() };
        let decoded = decoder.columns(&self.columns)?;
        let flawed = decoder.flawed;
        batch.data.truncate(batch.data.len() - SLACK_BYTES);
        if flawed.iter().any(|flawed| flawed.has_blanks() && !self.findings.habits.has_blanks[flawed.leaf]) {
            return Err(Error::Misjudged);
        }
        let mut misfits = Vec::new();
        let arrays = self.outputs.iter().map(|output| output.array(&layout.plan, &decoded, &mut misfits));
        let mut rows = RecordBatch::try_new(self.schema.clone(), arrays.collect::<Result<_>>()?)?;

        let is_summed = |leaf| self.summed.iter().any(|&column| self.outputs[column].leaf == leaf);
        let is_sum_whole = batch.rejects.is_empty()
            && !flawed.iter().any(|flawed| is_summed(flawed.leaf) && !flawed.has_blanks());
        let sums = self.summed.iter().map(|&column| Sum::of(&rows, column)).collect::<Result<_>>()?;
        let (tally, bad_rows) = Tally::of(layout, &batch, flawed, misfits, options, report.rejects_max());
        let mut rejects = std::mem::take(&mut batch.rejects);
        if !bad_rows.is_empty() {
            let mut is_good = vec![true; rows.num_rows()];
            for bad in bad_rows {
                is_good[bad.row] = false;
                let origin = batch.records[bad.row].origin;
                let refusal = format!("{origin}: {}. {}", bad.cause, bad.advice);
                rejects.push((origin.reject(bad.cause, batch.record(bad.row)), refusal));
            }
            rejects.sort_by_key(|(reject, _)| reject.record);
            let mut kept = is_good.iter();
            batch.records.retain(|_| kept.next() == Some(&true));
            rows = arrow_select::filter::filter_record_batch(&rows, &BooleanArray::from(is_good))?;
        }
        Ok(Part { rows, records: batch.records, tally, rejects, sums, is_sum_whole, ending: batch.ending })
    }
}
