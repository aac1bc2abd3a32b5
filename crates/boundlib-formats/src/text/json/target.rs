//! The Arrow array that holds the values of a structure.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields};

use super::members::{Keys, Members};
use super::structure::{ARRAY, Kinds, LITERAL, NON_FINITE, OBJECT, STRING, Structure, kind_of};
use super::values::{self, Fault};
use crate::guessing::Basis;
use crate::text::convert::convert;
use crate::text::evidence::{self, Evidence, Missing};
use crate::text::plan::{Plan, Planner};
use crate::{ImportOptions, Result};

/// Several times what a chunk of rows with no lists can have.
const CELLS_MAX: usize = 32 << 20;

/// By row, why it has a value that a type given by the user or the table cannot hold.
pub(super) type Misfits = std::collections::BTreeMap<usize, String>;

/// The columns that objects become.
pub(super) struct Rows {
    keys: Keys,
    members: Vec<Target>,
}

enum Target {
    Scalar(Box<Scalar>),
    List(Box<Target>),
    Struct(Rows),
}

struct Scalar {
    path: String,
    plan: Plan,
    missing: Missing,
    /// A value of another kind would have led to another plan, or to a note.
    kinds: Kinds,
    /// The evidence behind a guess of text, if more strings could yet make it a date or a time.
    undecided: Option<Evidence>,
}

/// Once every row has been examined, this means that the file was written meanwhile.
fn unforeseen(value: &str) -> Fault {
    Fault::at(value, "the file changed while it was being read".into())
}

pub(super) fn refused(value: Option<&str>, error: &ArrowError) -> Fault {
    Fault::at(value.unwrap_or_default(), error.to_string())
}

impl Rows {
    /// Also returns the notes that hold if the plan does.
    pub(super) fn plan(
        rows: &Structure,
        options: &ImportOptions,
        basis: Basis,
    ) -> Result<(Self, Vec<String>)> {
        let mut inference =
            Inference { planner: Planner::new(options, &[], true)?, basis, notes: Vec::new() };
        inference.planner.check_names(&rows.keys.names)?;
        let members = rows.keys.names.iter().zip(&rows.members).map(|(name, structure)| {
            let Some(plan) = inference.planner.declared(name, &structure.evidence)? else {
                return Ok(inference.target(name.clone(), structure));
            };
            let (path, missing) = (name.clone(), Missing { given: options.null_values.clone() });
            Ok(Target::Scalar(Scalar { path, plan, missing, kinds: Kinds::MAX, undecided: None }.into()))
        });
        let members = members.collect::<Result<_>>()?;
        Ok((Self { keys: rows.keys.clone(), members }, inference.notes))
    }

    pub(super) fn fields(&self) -> Fields {
        self.keys.names.iter().zip(&self.members).map(|(name, member)| member.field(name)).collect()
    }

    /// Given `misfits`, a value that doesn't fit a declared type is null, and its row is listed there.
    pub(super) fn build(
        &self,
        objects: &Members<'_>,
        misfits: Option<&mut Misfits>,
    ) -> Result<StructArray, Fault> {
        self.build_with(objects, None, misfits)
    }

    fn build_with(
        &self,
        objects: &Members<'_>,
        nulls: Option<NullBuffer>,
        mut misfits: Option<&mut Misfits>,
    ) -> Result<StructArray, Fault> {
        // Every object has a cell for each key, however few of them it holds.
        if objects.objects.saturating_mul(self.members.len()) > CELLS_MAX {
            let cause = format!(
                "its lists of objects have more cells than the limit of {CELLS_MAX}. Make their items rows."
            );
            return Err(Fault::at(objects.first_value(), cause));
        }
        let mut found = vec![None; self.members.len()];
        for (index, key) in objects.keys.names.iter().enumerate() {
            let is_new = || unforeseen(objects.values(index).next().unwrap_or_default());
            found[self.keys.find(key, index).ok_or_else(is_new)?] = Some(index);
        }
        let arrays = self
            .members
            .iter()
            .zip(found)
            .map(|(member, index)| member.build(&objects.column(index), misfits.as_deref_mut()));
        StructArray::try_new(self.fields(), arrays.collect::<Result<_, _>>()?, nulls)
            .map_err(|error| refused(None, &error))
    }
}

struct Inference<'a> {
    planner: Planner<'a>,
    basis: Basis,
    notes: Vec<String>,
}

impl Inference<'_> {
    fn target(&mut self, path: String, structure: &Structure) -> Target {
        let allows = |readings| structure.evidence.allows(readings);
        let (mut kinds, mut undecided) = (structure.kinds, None);
        let is_float = kinds == LITERAL | NON_FINITE && allows(evidence::FLOAT_POINT);
        let plain_kinds = if kinds & NON_FINITE == 0 { kinds } else { kinds & !NON_FINITE | STRING };
        let plan = match (plain_kinds, &structure.item) {
            _ if is_float => Plan::of(DataType::Float64),
            (ARRAY, Some(item)) => return Target::List(Box::new(self.target(format!("{path}[]"), item))),
            (OBJECT, _) if !structure.members.is_empty() => {
                let members = structure.keys.names.iter().zip(&structure.members);
                let members = members.map(|(key, member)| self.target(format!("{path}.{key}"), member));
                return Target::Struct(Rows { keys: structure.keys.clone(), members: members.collect() });
            }
            (LITERAL, _) if allows(evidence::BOOLEAN) => Plan::of(DataType::Boolean),
            (LITERAL, _) if allows(evidence::INTEGER_POINT) => Plan::of(DataType::Int64),
            (LITERAL, _) if allows(evidence::FLOAT_POINT) => Plan::of(DataType::Float64),
            // JSON has numbers and booleans of its own, so a string is at most a date or a time.
            (STRING, _) => match self.planner.infer(&path, &structure.evidence) {
                (plan, _) if plan.data_type.is_temporal() => plan,
                (_, note) => {
                    self.notes.extend(note.filter(|_| allows(evidence::DAY_FIRST)));
                    let may_be_dates = structure.evidence.filled == 0 || allows(evidence::DAY_FIRST);
                    undecided =
                        (self.basis == Basis::Guess && may_be_dates).then(|| structure.evidence.clone());
                    Plan::of(DataType::Utf8)
                }
            },
            // Only nulls or empty objects, of which a guess can make nothing.
            (0 | OBJECT, _) => {
                kinds = if self.basis == Basis::Guess { 0 } else { kinds };
                Plan::of(DataType::Utf8)
            }
            _ => {
                self.notes.push(format!(
                    "the column {path:?} is text, since no other type holds all of its values exactly"
                ));
                kinds = Kinds::MAX;
                Plan::of(DataType::Utf8)
            }
        };
        Target::Scalar(Scalar { path, plan, missing: Missing::default(), kinds, undecided }.into())
    }
}

impl Target {
    fn field(&self, name: &str) -> Field {
        let data_type = match self {
            Self::Scalar(scalar) => scalar.plan.data_type.clone(),
            Self::List(item) => DataType::List(Arc::new(item.field("item"))),
            Self::Struct(rows) => DataType::Struct(rows.fields()),
        };
        Field::new(name, data_type, true)
    }

    fn build(&self, values: &[Option<&str>], misfits: Option<&mut Misfits>) -> Result<ArrayRef, Fault> {
        let nulls = || {
            Some(values.iter().map(Option::is_some).collect::<NullBuffer>())
                .filter(|nulls| nulls.null_count() > 0)
        };
        match self {
            Self::Scalar(scalar) => scalar.build(values, misfits),
            Self::Struct(rows) => {
                Ok(Arc::new(rows.build_with(&Members::of(values.iter().copied())?, nulls(), None)?))
            }
            Self::List(item) => {
                let (mut items, mut offsets) = (Vec::new(), vec![0]);
                for value in values {
                    if let Some(array) = value {
                        items.extend(values::items(array)?);
                    }
                    offsets.push(items.len() as i32);
                }
                let (field, offsets) = (Arc::new(item.field("item")), OffsetBuffer::new(offsets.into()));
                let list = ListArray::try_new(field, offsets, item.build(&items, None)?, nulls());
                Ok(Arc::new(list.map_err(|error| refused(first(values), &error))?))
            }
        }
    }
}

fn first<'a>(values: &[Option<&'a str>]) -> Option<&'a str> {
    values.iter().find_map(|value| *value)
}

impl Scalar {
    fn build(&self, values: &[Option<&str>], misfits: Option<&mut Misfits>) -> Result<ArrayRef, Fault> {
        let mut texts: Vec<Option<Cow<'_, str>>> = Vec::with_capacity(values.len());
        for value in values {
            texts.push(match value {
                Some(value) if kind_of(value) & self.kinds == 0 => return Err(unforeseen(value)),
                Some(value) => Some(values::text(value)?),
                None => None,
            });
        }
        let cells = texts.iter().map(|text| text.as_deref().map(str::as_bytes));
        if let Some(guess) = &self.undecided
            && let later = Evidence::of(cells.clone(), &self.missing)
            && later.filled > 0
            && (guess.filled == 0 || !later.allows(guess.readings))
        {
            return Err(unforeseen(first(values).unwrap_or_default()));
        }
        let mut found = (misfits.is_some() && self.plan.style.declared).then(Vec::new);
        let array = convert(cells, &[], &self.plan, &self.missing, found.as_mut());
        if let Some((misfits, found)) = misfits.zip(found) {
            for misfit in found {
                let cause = || format!("column {:?}: {}", self.path, misfit.cause);
                misfits.entry(misfit.row.unwrap_or(0)).or_insert_with(cause);
            }
        }
        array.map_err(|misfit| {
            let value = misfit.row.and_then(|row| values[row]).or(first(values)).unwrap_or_default();
            Fault::at(
                value,
                format!("column {:?}: {}. Correct it, or give another --type.", self.path, misfit.cause),
            )
        })
    }
}
