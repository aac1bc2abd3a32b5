//! What the user asks of the decoded columns: OCCURS as numbered columns, and other types.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StringArray, UInt32Array};
use arrow_schema::{DataType, Field, FieldRef};

use super::field::Kind;
use super::plan::{Column, Plan, Source};
use crate::arrays::cast;
use crate::text::Retyping;
use crate::{Error, ImportOptions, Result};

const FLAT_COLUMNS_MAX: usize = 32_768;

/// One step from a decoded array towards a column.
#[derive(Clone, Copy)]
enum Pick {
    Element(usize),
    Member(usize),
}

/// One column of the table.
pub(super) struct Output {
    pub field: FieldRef,
    /// The first field of the record that it holds.
    pub leaf: usize,
    decoded: usize,
    picks: Vec<Pick>,
    retyping: Option<Retyping>,
}

/// The name of one element of a flattened OCCURS. Elements count from 1, as in COBOL.
pub(super) fn numbered(suffix: &str, element: usize) -> String {
    format!("{suffix}_{}", element + 1)
}

pub(super) fn outputs(columns: &[Column], options: &ImportOptions) -> Result<Vec<Output>> {
    let mut outputs = Vec::new();
    for (decoded, column) in columns.iter().enumerate() {
        let whole = Output {
            field: column.field.clone(),
            leaf: column.first_leaf(),
            decoded,
            picks: Vec::new(),
            retyping: None,
        };
        match options.flatten_occurs {
            true => flatten(column, column.field.name(), "", whole, &mut outputs)?,
            false => outputs.push(whole),
        }
    }
    let mut names = std::collections::HashSet::new();
    if let Some(repeated) = outputs.iter().find(|output| !names.insert(output.field.name())) {
        return Err(Error::Invalid(format!(
            "--flatten-occurs would give two columns the name {}. Rename one of the fields in the copybook.",
            repeated.field.name()
        )));
    }
    let retypings = Retyping::for_fields(outputs.iter().map(|output| output.field.as_ref()), options)?;
    for (output, retyping) in outputs.iter_mut().zip(retypings) {
        if let Some(retyping) = &retyping {
            output.field = Arc::new(retyping.field(&output.field));
        }
        output.retyping = retyping;
    }
    Ok(outputs)
}

fn flatten(
    column: &Column,
    name: &str,
    suffix: &str,
    so_far: Output,
    outputs: &mut Vec<Output>,
) -> Result<()> {
    let further = |pick| Output {
        field: so_far.field.clone(),
        picks: [&so_far.picks[..], &[pick]].concat(),
        retyping: None,
        ..so_far
    };
    match &column.source {
        Source::Leaf(_) if outputs.len() == FLAT_COLUMNS_MAX => Err(Error::Limit(format!(
            "--flatten-occurs would make more columns than the limit of {FLAT_COLUMNS_MAX}. Leave it out."
        ))),
        &Source::Leaf(leaf) => {
            let field = Arc::new(Field::clone(&column.field).with_name(format!("{name}{suffix}")));
            outputs.push(Output { field, leaf, ..so_far });
            Ok(())
        }
        Source::List { max, item, .. } => (0..*max).try_for_each(|element| {
            flatten(item, name, &numbered(suffix, element), further(Pick::Element(element)), outputs)
        }),
        Source::Struct(members) => members.iter().enumerate().try_for_each(|(index, member)| {
            flatten(member, member.field.name(), suffix, further(Pick::Member(index)), outputs)
        }),
    }
}

impl Output {
    /// Adds to `misfits` each row whose value the user's type cannot hold, with the cause.
    pub fn array(
        &self,
        plan: &Plan,
        decoded: &[ArrayRef],
        misfits: &mut Vec<(usize, String)>,
    ) -> Result<ArrayRef> {
        let mut array = decoded[self.decoded].clone();
        for &pick in &self.picks {
            array = match pick {
                // Elements that a row lacks were taken as nulls in every member.
                Pick::Member(index) => array.as_struct().column(index).clone(),
                Pick::Element(element) => {
                    let list = array.as_list::<i32>();
                    let at = |ends: &[i32]| {
                        Some(ends[0] as u32 + element as u32).filter(|&at| at < ends[1] as u32)
                    };
                    let positions: UInt32Array = list.offsets().windows(2).map(at).collect();
                    arrow_select::take::take(list.values(), &positions, None)?
                }
            };
        }
        let Some(retyping) = &self.retyping else { return Ok(array) };
        let mut texts = cast(&array, &DataType::Utf8)?.as_string::<i32>().clone();
        // Codes and dates have leading zeros, which a number lacks.
        if let Kind::Number(number) = &plan.leaves[self.leaf].kind
            && number.scale == 0
            && (self.field.data_type().is_string() || self.field.data_type().is_temporal())
        {
            let width = self.pattern_width().unwrap_or(number.digits);
            let padded =
                |text: &str| if text.starts_with('-') { text.to_owned() } else { format!("{text:0>width$}") };
            texts = texts.iter().map(|text| text.map(padded)).collect::<StringArray>();
        }
        let (array, found) = retyping.apply(&texts)?;
        let named = |cause| format!("column {}: {cause}", self.field.name());
        misfits.extend(found.into_iter().filter_map(|misfit| Some((misfit.row?, named(misfit.cause)))));
        Ok(array)
    }

    /// A packed field often has one digit more than its date needs.
    fn pattern_width(&self) -> Option<usize> {
        use std::fmt::Write;
        let mut sample = String::new();
        write!(
            sample,
            "{}",
            chrono::NaiveDateTime::default().format(self.field.metadata().get(crate::metadata::PATTERN)?)
        )
        .ok()?;
        Some(sample.len())
    }
}
