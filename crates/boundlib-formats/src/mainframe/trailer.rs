//! The records at a file's end: whether they are a trailer at all, and whether they agree with the data.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_schema::{DataType, Schema};

use super::field::{DIGITS_MAX, Kind};
use super::locate::{Batch, Origin};
use super::named_field::NamedField;
use super::number::POWERS_OF_TEN;
use super::plan::View;
use super::segments::same_name;
use super::{Layout, Reading};
use crate::{Error, ImportOptions, RecordOptions, Report, Result};

const RECORDS_MAX: u64 = 100;

pub(super) struct Ending {
    /// Those between the header and the trailer, rejected and left out ones included.
    pub data_records: u64,
    pub trailer: Vec<(Vec<u8>, Origin)>,
}

pub(super) struct Trailer {
    pub records: u64,
    /// The length that its copybook describes.
    pub size: usize,
    prefix: Option<String>,
    count: Option<NamedField>,
    /// Each with the name of the column that it adds up.
    totals: Vec<(NamedField, String)>,
}

/// The sum of a column so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    /// Times 10 to the scale.
    digits: i128,
    scale: u8,
}

impl Trailer {
    /// The names of the fields that are checked.
    pub fn field_names(options: &ImportOptions) -> Vec<&str> {
        let totals =
            options.trailer_total.iter().map(|rule| rule.split('=').next().unwrap_or_default().trim());
        options.trailer_count.iter().map(|count| NamedField::split(count).0).chain(totals).collect()
    }

    pub fn new(options: &ImportOptions) -> Result<Trailer> {
        if options.trailer_records > RECORDS_MAX {
            return Err(Error::Invalid(format!(
                "--trailer-records is at most {RECORDS_MAX}. Use --trailer-bytes."
            )));
        }
        let prefix = options.trailer_prefix.clone();
        let records = options.trailer_records.max(prefix.is_some().into());
        let mut trailer = Trailer { records, size: 0, prefix, count: None, totals: Vec::new() };
        if Self::field_names(options).is_empty() {
            return match options.trailer_copybook {
                None => Ok(trailer),
                Some(_) => Err(Error::Invalid(
                    "--trailer-copybook is for --trailer-count and --trailer-total.".into(),
                )),
            };
        }
        let copybook = options.trailer_copybook.clone().or(options.records.copybook.clone());
        let own = RecordOptions {
            copybook,
            segment_field: None,
            segment: Vec::new(),
            length_field: None,
            ..options.records.clone()
        };
        let layout =
            Layout::load(&own, Reading { encoding: None, decimal: options.decimal, trailer_fields: &[] })?;
        let field = |option, given: &str| NamedField::find(&layout.plan, layout.page, option, given);
        let total = |rule: &String| {
            let wrong = || Error::Invalid(format!("--trailer-total takes FIELD=COLUMN, not {rule:?}."));
            let (name, column) = rule.split_once('=').ok_or_else(wrong)?;
            Ok((field("--trailer-total", name)?, column.trim().to_owned()))
        };
        trailer.count =
            options.trailer_count.as_deref().map(|name| field("--trailer-count", name)).transpose()?;
        trailer.totals = options.trailer_total.iter().map(total).collect::<Result<_>>()?;
        (trailer.records, trailer.size) = (records.max(1), layout.plan.size);
        Ok(trailer)
    }

    /// For each total, the position of its column.
    pub fn summed_columns(&self, schema: &Schema) -> Result<Vec<usize>> {
        let find = |(_, name): &(NamedField, String)| {
            let is_exact = |data_type: &DataType| data_type.is_numeric() && !data_type.is_floating();
            let position = schema
                .fields()
                .iter()
                .position(|field| same_name(field.name(), name) && is_exact(field.data_type()));
            position.ok_or_else(|| {
                Error::Invalid(format!("--trailer-total: the table has no column {name} of exact numbers."))
            })
        };
        self.totals.iter().map(find).collect()
    }

    /// `sums` are by total. `is_sum_whole` unless a value that belongs in them could not be read.
    pub fn check(
        &self,
        layout: &Layout,
        ending: &Ending,
        sums: &[Sum],
        is_sum_whole: bool,
        report: &Report,
    ) -> Result<()> {
        let (Some((first, first_origin)), Some((last, origin))) =
            (ending.trailer.first(), ending.trailer.last())
        else {
            return Ok(());
        };
        let cut =
            |why: String| Error::Malformed(format!("{why}. The file may be cut short; fetch it again."));
        let start = || layout.page.decode(layout.page.trim(&last[..last.len().min(40)], false));
        if let Some(prefix) =
            self.prefix.as_ref().filter(|&prefix| !layout.page.decode(last).starts_with(prefix))
        {
            return Err(cut(format!(
                "{origin}, the last, starts with {:?}, not with the trailer's {prefix:?}",
                start()
            )));
        }
        let read = |field: &NamedField| {
            field.read(last).map_err(|why| cut(format!("{origin}, the last, is no trailer: {why}")))
        };
        if let Some(field) = &self.count {
            let (stated, found) = (read(field)?, ending.data_records);
            if !field.agrees(stated, found.into()) {
                return Err(cut(format!(
                    "the trailer's {} counts {stated} records, and the file has {found}",
                    field.name
                )));
            }
        }
        for ((field, column), sum) in self.totals.iter().zip(sums) {
            let stated = Sum { digits: read(field)?, scale: field.scale() };
            if sum.at_scale(stated.scale).is_some_and(|sum| field.agrees(stated.digits, sum)) {
                continue;
            }
            let differ = format!("the trailer's {} is {stated}, and {column} adds up to {sum}", field.name);
            if is_sum_whole {
                return Err(Error::Malformed(format!(
                    "{differ}. Records are missing or changed; fetch the file again."
                )));
            }
            report.note(format!("Not checked: {differ} without the values that could not be read."));
        }
        if self.prefix.is_none() && self.count.is_none() && self.totals.is_empty() {
            match reads_as_data(layout, first) {
                Some(true) => {
                    return Err(Error::Malformed(format!(
                        "{first_origin} should be the trailer, but it reads as a record of data, so the file may be \
                         cut short. If it is the trailer, say how to know one with --trailer-prefix or --trailer-count."
                    )));
                }
                Some(false) => {}
                None => report.note(format!("The last record, {:?}, was passed over as the trailer. --trailer-prefix checks that it is one.", start())),
            }
        }
        Ok(())
    }
}

/// `None` if the copybook has no field that would tell.
fn reads_as_data(layout: &Layout, bytes: &[u8]) -> Option<bool> {
    let mut batch = Batch::new(layout);
    let nine = layout.page.zero + 9;
    if batch.push(layout, bytes, Origin::default(), false).is_err() || batch.records.is_empty() {
        return Some(false);
    }
    let mut is_data = None;
    for leaf in layout.plan.leaves.iter().filter(|leaf| leaf.view != View::Other) {
        for bytes in batch.values(leaf).filter(|bytes| !bytes.is_empty()) {
            match &leaf.kind {
                // A key of nines or high values sorts last, which is how many trailers are marked.
                _ if leaf.nominal_offset == 0 && bytes.iter().all(|&byte| byte == nine || byte == 0xFF) => {
                    return Some(false);
                }
                Kind::Number(_) if bytes.len() < leaf.size => return Some(false),
                Kind::Number(number) if !leaf.kind.is_binary() => match number.decode(bytes, layout.page) {
                    Ok(value) => is_data = is_data.or(value.map(|_| true)),
                    Err(_) => return Some(false),
                },
                _ => {}
            }
        }
    }
    is_data
}

impl Sum {
    pub fn of(batch: &RecordBatch, column: usize) -> Result<Sum> {
        let array = batch.column(column);
        let scale = if let &DataType::Decimal128(_, scale) = array.data_type() { scale } else { 0 };
        let exact = crate::arrays::cast(array, &DataType::Decimal128(DIGITS_MAX as u8, scale))?;
        Ok(Sum {
            digits: exact.as_primitive::<Decimal128Type>().iter().flatten().fold(0, i128::saturating_add),
            scale: scale as u8,
        })
    }

    pub fn add(&mut self, later: Sum) {
        *self = Sum { digits: self.digits.saturating_add(later.digits), scale: later.scale };
    }

    /// Further decimal places are cut, as COBOL's MOVE does.
    fn at_scale(self, scale: u8) -> Option<i128> {
        match scale.checked_sub(self.scale) {
            Some(more) => self.digits.checked_mul(POWERS_OF_TEN[usize::from(more)]),
            None => Some(self.digits / POWERS_OF_TEN[usize::from(self.scale - scale)]),
        }
    }
}

impl std::fmt::Display for Sum {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use arrow_array::types::DecimalType;
        formatter.write_str(&Decimal128Type::format_decimal(self.digits, DIGITS_MAX as u8, self.scale as i8))
    }
}
