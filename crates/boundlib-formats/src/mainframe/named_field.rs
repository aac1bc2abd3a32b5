//! A number at a fixed place in a record, which an option names: a record's length, or a trailer's count or total.

use super::field::{Kind, Number};
use super::number::POWERS_OF_TEN;
use super::plan::Plan;
use super::segments::{hex, same_name};
use crate::code_page::CodePage;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct NamedField {
    pub name: String,
    pub range: std::ops::Range<usize>,
    number: Number,
    page: &'static CodePage,
    /// Added to the field's value.
    adjustment: i32,
}

impl NamedField {
    /// Takes `NAME`, `NAME + 4` and `NAME - 2`. As in COBOL, a minus with no blank before it is part of the name.
    pub fn split(given: &str) -> (&str, i32) {
        let at = given.find('+').or_else(|| given.find(" -"));
        let split = at.and_then(|at| Some((given[..at].trim(), given[at..].replace(' ', "").parse().ok()?)));
        split.unwrap_or((given.trim(), 0))
    }

    pub fn find(plan: &Plan, page: &'static CodePage, option: &str, given: &str) -> Result<NamedField> {
        let (name, adjustment) = Self::split(given);
        let leaf = plan.leaves.iter().find(|leaf| same_name(leaf.name(), name));
        let why = match leaf.map(|leaf| (leaf, &leaf.kind)) {
            Some((leaf, Kind::Number(number))) if leaf.is_fixed => {
                let range = leaf.nominal_offset..leaf.nominal_offset + leaf.size;
                return Ok(NamedField {
                    name: leaf.name().to_owned(),
                    range,
                    number: number.clone(),
                    page,
                    adjustment,
                });
            }
            Some((_, Kind::Number(_))) => "must not be in an OCCURS or after a DEPENDING ON",
            Some(_) => "is not a number",
            None => "is not an elementary field of the copybook",
        };
        Err(Error::Invalid(format!("{option}: {name} {why}.")))
    }

    pub fn scale(&self) -> u8 {
        self.number.scale as u8
    }

    /// The value times 10 to its scale, or why the record has none.
    pub fn read(&self, record: &[u8]) -> Result<i128, String> {
        let bytes = record
            .get(self.range.clone())
            .ok_or_else(|| format!("it ends before the field {}", self.name))?;
        let why = match self.number.decode(bytes, self.page) {
            Ok(Some(value)) => return Ok(value + i128::from(self.adjustment)),
            Ok(None) => "no value",
            Err(flaw) => flaw.describe(),
        };
        Err(format!("field {} has {why}: {}", self.name, hex(bytes)))
    }

    /// Whether a program that had found `exact` would have written `stated`. It drops the digits that don't fit.
    pub fn agrees(&self, stated: i128, exact: i128) -> bool {
        let kept = exact % POWERS_OF_TEN[self.number.digits];
        stated == exact || stated == if self.number.is_signed() { kept } else { kept.abs() }
    }
}
