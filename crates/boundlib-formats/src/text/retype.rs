//! `--type` for a column of a file that is not text: its values are spelled out, and read as a text file's would be.

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::Field;

use super::convert::{Misfit, convert};
use super::evidence::{Evidence, Missing};
use super::plan::{Plan, Planner};
use crate::metadata::PATTERN;
use crate::{Error, ImportOptions, Result};

pub(crate) struct Retyping {
    plan: Plan,
    missing: Missing,
}

impl Retyping {
    /// By field, how to read it as the type that the user gave, if any.
    pub(crate) fn for_fields<'a>(
        fields: impl Iterator<Item = &'a Field> + Clone,
        options: &ImportOptions,
    ) -> Result<Vec<Option<Self>>> {
        let names: Vec<String> = fields.clone().map(|field| field.name().clone()).collect();
        Planner::new(options, &[], true)?.check_names(&names)?;
        // Numbers are spelled out with a point, whatever the file's text uses.
        let spelled = ImportOptions { decimal: Some('.'), ..options.clone() };
        let retyping = |field: &Field| {
            if !options.types.contains_key(field.name()) {
                return Ok(None);
            } else if field.data_type().is_nested() {
                return Err(Error::Invalid(format!(
                    "--type cannot change the list {:?}. With --flatten-occurs its items are columns.",
                    field.name()
                )));
            }
            let planner =
                Planner::new(if field.data_type().is_numeric() { &spelled } else { options }, &[], true)?;
            let plan = planner.declared(field.name(), &Evidence::default())?;
            Ok(plan.map(|plan| Self { plan, missing: Missing { given: options.null_values.clone() } }))
        };
        fields.map(retyping).collect()
    }

    /// A date keeps its pattern, by which export spells it again.
    pub(crate) fn field(&self, old: &Field) -> Field {
        let mut field = old.clone().with_data_type(self.plan.data_type.clone());
        if let Some(pattern) = &self.plan.pattern {
            field.metadata_mut().insert(PATTERN.to_owned(), pattern.clone());
        }
        field
    }

    /// The values that don't fit are null, and listed. So is a date of zeros, which means "none".
    pub(crate) fn apply(&self, texts: &StringArray) -> Result<(ArrayRef, Vec<Misfit>)> {
        let is_no_date = |text: &&str| {
            self.has_days() && text.bytes().all(|byte| matches!(byte, b'0' | b'-' | b'.' | b'/' | b' '))
        };
        let cells = texts.iter().map(|text| text.filter(|text| !is_no_date(text)).map(str::as_bytes));
        let mut misfits = Vec::new();
        let array = convert(cells, &[], &self.plan, &self.missing, Some(&mut misfits));
        Ok((array.map_err(|misfit| Error::Malformed(misfit.cause + "."))?, misfits))
    }

    fn has_days(&self) -> bool {
        use arrow_schema::DataType::{Date32, Timestamp};
        matches!(self.plan.data_type, Date32 | Timestamp(..))
    }
}
