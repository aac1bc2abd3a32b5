//! The shape of the values at one place in the rows, and the Arrow array that holds them.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Fields};

use super::values::{self, Fault, Keys};
use crate::text::COLUMNS_MAX;
use crate::text::convert::convert;
use crate::text::evidence::{self, Evidence, Missing};
use crate::text::plan::{Plan, Planner};
use crate::{ImportOptions, Report, Result};

/// Values nested deeper stay JSON text.
const DEPTH_MAX: usize = 16;

const LITERAL: u8 = 1;
const STRING: u8 = 2;
const ARRAY: u8 = 4;
const OBJECT: u8 = 8;

#[derive(Debug, Default)]
pub(super) struct Shape {
    kinds: u8,
    evidence: Evidence,
    keys: Keys,
    members: Vec<Shape>,
    item: Option<Box<Shape>>,
}

impl Shape {
    pub(super) fn of(values: &[&str], depth: usize) -> Result<Self, Fault> {
        let mut shape = Self::default();
        let (mut scalars, mut items, mut members) = (Vec::new(), Vec::new(), Vec::<Vec<&str>>::new());
        for &value in values {
            match value.as_bytes().first() {
                Some(b'n') => {}
                Some(b'{') if depth < DEPTH_MAX => {
                    shape.kinds |= OBJECT;
                    for (place, (key, member)) in values::entries(value)?.into_iter().enumerate() {
                        let index = shape.keys.find_or_add(&key, place);
                        if index == COLUMNS_MAX {
                            return Err(Fault::at(member, values::too_many_keys()));
                        }
                        members.resize_with(shape.keys.names.len(), Vec::new);
                        if members[index].last().is_some_and(|last| last.as_ptr() > value.as_ptr()) {
                            return Err(Fault::at(
                                member,
                                format!("the key {key:?} appears twice. Remove one."),
                            ));
                        }
                        members[index].push(member);
                    }
                }
                Some(b'[') if depth < DEPTH_MAX => {
                    shape.kinds |= ARRAY;
                    items.extend(values::items(value)?);
                }
                first => {
                    shape.kinds |= if first == Some(&b'"') { STRING } else { LITERAL };
                    scalars.push(values::text(value)?);
                }
            }
        }
        shape.evidence = Evidence::of(scalars.iter().map(|text| Some(text.as_bytes())), &Missing::default());
        shape.members = members.iter().map(|values| Self::of(values, depth + 1)).collect::<Result<_, _>>()?;
        if shape.kinds & ARRAY != 0 {
            shape.item = Some(Box::new(Self::of(&items, depth + 1)?));
        }
        Ok(shape)
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.kinds |= later.kinds;
        self.evidence.merge(later.evidence);
        for (place, (key, member)) in later.keys.names.iter().zip(later.members).enumerate() {
            let index = self.keys.find_or_add(key, place);
            self.members.resize_with(self.keys.names.len(), Self::default);
            self.members[index].merge(member);
        }
        if let Some(item) = later.item {
            self.item.get_or_insert_default().merge(*item);
        }
    }

    /// The keys at all levels.
    pub(super) fn key_count(&self) -> usize {
        self.members.len()
            + self.members.iter().chain(self.item.as_deref()).map(Self::key_count).sum::<usize>()
    }
}

pub(super) enum Target {
    Scalar { path: String, plan: Plan, missing: Missing },
    List(Box<Target>),
    Struct(Keys, Vec<Target>),
}

impl Target {
    pub(super) fn for_rows(rows: &Shape, options: &ImportOptions, report: &Report) -> Result<Self> {
        let planner = Planner::new(options, &[], true)?;
        planner.check_names(&rows.keys.names)?;
        let columns = rows.keys.names.iter().zip(&rows.members).map(|(name, shape)| {
            Ok(match planner.declared(name, &shape.evidence)? {
                Some(plan) => Self::Scalar {
                    path: name.clone(),
                    plan,
                    missing: Missing { given: options.null_values.clone() },
                },
                None => Self::infer(name.clone(), shape, &planner, report),
            })
        });
        Ok(Self::Struct(rows.keys.clone(), columns.collect::<Result<_>>()?))
    }

    fn infer(path: String, shape: &Shape, planner: &Planner<'_>, report: &Report) -> Self {
        let allows = |readings| shape.evidence.allows(readings);
        let plan = match (shape.kinds, &shape.item) {
            (ARRAY, Some(item)) => {
                return Self::List(Box::new(Self::infer(format!("{path}[]"), item, planner, report)));
            }
            (OBJECT, _) if !shape.members.is_empty() => {
                let members = shape.keys.names.iter().zip(&shape.members);
                let members = members
                    .map(|(key, member)| Self::infer(format!("{path}.{key}"), member, planner, report));
                return Self::Struct(shape.keys.clone(), members.collect());
            }
            (LITERAL, _) if allows(evidence::BOOLEAN) => Plan::of(DataType::Boolean),
            (LITERAL, _) if allows(evidence::INTEGER_POINT) => Plan::of(DataType::Int64),
            (LITERAL, _) if allows(evidence::FLOAT_POINT) => Plan::of(DataType::Float64),
            // JSON has numbers and booleans of its own, so a string is at most a date or a time.
            (STRING, _) => match planner.infer(&path, &shape.evidence) {
                (plan, _) if plan.data_type.is_temporal() => plan,
                (_, note) => {
                    note.filter(|_| allows(evidence::DAY_FIRST))
                        .into_iter()
                        .for_each(|note| report.note(note));
                    Plan::of(DataType::Utf8)
                }
            },
            (kinds, _) => {
                if kinds.count_ones() > 1 || kinds == LITERAL {
                    report.note(format!(
                        "the column {path:?} is text, since no other type holds all of its values exactly"
                    ));
                }
                Plan::of(DataType::Utf8)
            }
        };
        Self::Scalar { path, plan, missing: Missing::default() }
    }

    fn field(&self, name: &str) -> Field {
        let data_type = match self {
            Self::Scalar { plan, .. } => plan.data_type.clone(),
            Self::List(item) => DataType::List(Arc::new(item.field("item"))),
            Self::Struct(..) => DataType::Struct(self.fields()),
        };
        Field::new(name, data_type, true)
    }

    pub(super) fn fields(&self) -> Fields {
        let Self::Struct(keys, members) = self else { return Fields::empty() };
        keys.names.iter().zip(members).map(|(name, member)| member.field(name)).collect()
    }

    pub(super) fn build(&self, values: &[Option<&str>]) -> Result<ArrayRef, Fault> {
        let first = values.iter().flatten().next().copied().unwrap_or_default();
        let refused = |error: arrow_schema::ArrowError| Fault::at(first, error.to_string());
        let nulls = || {
            Some(values.iter().map(Option::is_some).collect::<NullBuffer>())
                .filter(|nulls| nulls.null_count() > 0)
        };
        match self {
            Self::Scalar { path, plan, missing } => {
                let texts = values.iter().map(|value| value.map(values::text).transpose()).collect::<Result<
                    Vec<_>,
                    _,
                >>(
                )?;
                convert(texts.iter().map(|text| text.as_deref().map(str::as_bytes)), plan, missing).map_err(
                    |misfit| {
                        let value = misfit.row.and_then(|row| values[row]).unwrap_or(first);
                        Fault::at(
                            value,
                            format!("column {path:?}: {}. Correct it, or give another --type.", misfit.cause),
                        )
                    },
                )
            }
            Self::List(item) => {
                let (mut items, mut offsets) = (Vec::new(), vec![0]);
                for value in values {
                    if let Some(array) = value {
                        items.extend(values::items(array)?.map(unless_null));
                    }
                    offsets.push(items.len() as i32);
                }
                let (field, offsets) = (Arc::new(item.field("item")), OffsetBuffer::new(offsets.into()));
                Ok(Arc::new(
                    ListArray::try_new(field, offsets, item.build(&items)?, nulls()).map_err(refused)?,
                ))
            }
            Self::Struct(keys, members) => {
                let mut columns = vec![vec![None; values.len()]; members.len()];
                for (row, object) in
                    values.iter().enumerate().filter_map(|(row, value)| Some((row, (*value)?)))
                {
                    for (place, (key, member)) in values::entries(object)?.into_iter().enumerate() {
                        let changed = || Fault::at(member, "the file changed while it was being read".into());
                        columns[keys.find(&key, place).ok_or_else(changed)?][row] = unless_null(member);
                    }
                }
                let arrays = members
                    .iter()
                    .zip(&columns)
                    .map(|(member, values)| member.build(values))
                    .collect::<Result<_, _>>()?;
                Ok(Arc::new(StructArray::try_new(self.fields(), arrays, nulls()).map_err(refused)?))
            }
        }
    }
}

fn unless_null(value: &str) -> Option<&str> {
    (value != "null").then_some(value)
}
