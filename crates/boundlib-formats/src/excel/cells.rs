//! The cells of a workbook, row by row.

use std::io::{BufReader, Read};

use calamine::{Data, ExcelDateTime, Reader, SheetType, Xls, XlsOptions, Xlsx};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use super::{COLUMNS_MAX, DAY_MICROS, NULL_ROW_FORMAT};
use crate::input::InputFile;
use crate::limits::PieceLimit;
use crate::{Error, Result};

/// The serial number of 1 January 10000.
const SERIAL_END: f64 = 2_958_466.0;

#[derive(Clone)]
pub(super) enum Cell {
    Number(f64),
    Text(String),
    Boolean(bool),
    Moment(NaiveDateTime),
    Time(NaiveTime),
    Duration(TimeDelta),
    /// `#N/A`, or the mark of a row of nulls.
    Null,
}

/// A row that is not empty. Rows and columns count from 0.
#[derive(Clone, Default)]
pub(super) struct Row {
    pub index: u32,
    pub cells: Vec<(usize, Cell)>,
}

pub(super) enum Book {
    /// Read as a stream.
    Xlsx(Box<Xlsx<BufReader<InputFile>>>),
    /// The format before 2007, which is read whole.
    Xls(Box<Xls<BufReader<InputFile>>>),
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::Malformed(error.to_string())
}

impl Book {
    pub fn open(file: InputFile, limit: PieceLimit) -> Result<Book> {
        let mut start = [0; 2];
        file.clone().read_exact(&mut start)?;
        Ok(match &start {
            b"PK" => Book::Xlsx(Box::new(Xlsx::new(BufReader::new(file)).map_err(unreadable)?)),
            _ => {
                // Empty cells between filled ones take memory too.
                let mut options = XlsOptions::default();
                options.max_cells = limit.count_of::<Data>();
                Book::Xls(Box::new(Xls::new_with_options(BufReader::new(file), options).map_err(unreadable)?))
            }
        })
    }

    /// Charts and macros are no sheets here.
    pub fn sheet_names(&self) -> Vec<String> {
        let sheets = match self {
            Book::Xlsx(book) => book.sheets_metadata(),
            Book::Xls(book) => book.sheets_metadata(),
        };
        sheets
            .iter()
            .filter(|sheet| sheet.typ == SheetType::WorkSheet)
            .map(|sheet| sheet.name.clone())
            .collect()
    }

    /// Hands the rows to `take` for as long as it returns true.
    pub fn rows(&mut self, sheet: &str, mut take: impl FnMut(&Row) -> Result<bool>) -> Result<()> {
        let mut row = Row::default();
        let mut add = |(index, column): (u32, u32), cell: Option<Cell>| {
            let Some(cell) = cell else { return Ok(true) };
            if column as usize >= COLUMNS_MAX
                || (index, Some(column as usize)) <= (row.index, row.cells.last().map(|last| last.0))
            {
                return Err(unreadable(format!("the cells of the sheet {sheet:?} are out of order")));
            }
            let goes_on = index == row.index || row.cells.is_empty() || take(&row)?;
            if index != row.index || !goes_on {
                row = Row { index, cells: Vec::new() };
            }
            row.cells.extend(goes_on.then_some((column as usize, cell)));
            Ok(goes_on)
        };
        match self {
            Book::Xlsx(book) => {
                let mut reader = book.worksheet_cells_reader(sheet).map_err(unreadable)?;
                while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(unreadable)? {
                    let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
                    let format = format.map_or("", |format| &format.format_code);
                    if !add(cell.get_position(), Cell::new(cell.get_value().clone().into(), format))? {
                        break;
                    }
                }
            }
            Book::Xls(book) => {
                let range = book.worksheet_range(sheet).map_err(unreadable)?;
                let (top, left) = range.start().unwrap_or_default();
                for (index, column, data) in range.used_cells() {
                    if !add((top + index as u32, left + column as u32), Cell::new(data.clone(), ""))? {
                        break;
                    }
                }
            }
        }
        if row.cells.is_empty() { Ok(()) } else { take(&row).map(drop) }
    }
}

impl Cell {
    fn new(data: Data, format: &str) -> Option<Cell> {
        Some(match data {
            Data::Empty if format == NULL_ROW_FORMAT => Cell::Null,
            Data::Empty => return None,
            Data::String(text) if text.is_empty() => return None,
            Data::Int(number) => Cell::number(number as f64, format),
            Data::Float(number) => Cell::number(number, format),
            Data::Bool(value) => Cell::Boolean(value),
            Data::DateTime(moment) => Cell::moment(moment),
            Data::DateTimeIso(text) => {
                let midnight = |_| text.parse::<NaiveDate>().map(NaiveDateTime::from);
                text.trim_end_matches('Z')
                    .parse()
                    .or_else(midnight)
                    .map_or_else(|_| Cell::Text(text.clone()), Cell::Moment)
            }
            Data::String(text) | Data::DurationIso(text) => Cell::Text(text),
            Data::Error(calamine::CellErrorType::NA) => Cell::Null,
            Data::Error(error) => Cell::Text(error.to_string()),
        })
    }

    /// A format such as `00000` marks a code, whose leading zeros are part of it.
    fn number(number: f64, format: &str) -> Cell {
        let is_code = format.len() > 1
            && format.bytes().all(|byte| byte == b'0')
            && number >= 0.0
            && number.fract() == 0.0;
        if is_code {
            Cell::Text(format!("{number:0width$}", width = format.len()))
        } else {
            Cell::Number(number)
        }
    }

    fn moment(moment: ExcelDateTime) -> Cell {
        let serial = moment.as_f64();
        let span = || TimeDelta::milliseconds((serial * (DAY_MICROS / 1000) as f64).round() as i64);
        match serial {
            _ if moment.is_duration() && serial.abs() < SERIAL_END => Cell::Duration(span()),
            0.0..1.0 if span().num_days() == 0 => Cell::Time(NaiveTime::MIN + span()),
            0.0..SERIAL_END => {
                let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
                let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into());
                let time = TimeDelta::milliseconds(
                    ((i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second)) * 1000
                        + i64::from(milli),
                );
                // Excel has a 29 February 1900.
                date.map_or(Cell::Number(serial), |date| Cell::Moment(NaiveDateTime::from(date) + time))
            }
            _ => Cell::Number(serial),
        }
    }

    /// As a text file would have it.
    pub fn spelled(&self) -> Option<String> {
        Some(match self {
            Cell::Number(number) if (1e-9..1e21).contains(&number.abs()) || *number == 0.0 => {
                number.to_string()
            }
            Cell::Number(number) => format!("{number:e}"),
            Cell::Text(text) => text.clone(),
            Cell::Boolean(value) => value.to_string(),
            Cell::Moment(moment) if moment.time() == NaiveTime::MIN => moment.date().to_string(),
            Cell::Moment(moment) => moment.to_string(),
            Cell::Time(time) => time.to_string(),
            Cell::Duration(span) => {
                let (sign, hours) =
                    (if span.num_milliseconds() < 0 { "-" } else { "" }, span.abs().num_hours());
                format!("{sign}{hours}:{}", (NaiveTime::MIN + span.abs()).format("%M:%S%.f"))
            }
            Cell::Null => return None,
        })
    }
}
