//! Binding a filter to a table: finding its columns, and giving its literals their types.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, FieldRef, Fields, Schema};
use foldhash::HashMap;

use super::filter::{Name, Spelling};
use super::key::{self, Domain, Key};
use super::like::Pattern;
use super::literal::from_hex;
use super::pair::{Common, Pair};
use super::set::KeySet;
use super::{ColumnPath, Comparison, Filter, Literal, Place, Predicate, Test};
use crate::error::{Error, Result, listing};
use crate::limits::FILTER_DEPTH_MAX;

/// The table that a filter is bound to.
pub(crate) struct Columns<'a> {
    pub table: &'a str,
    pub schema: &'a Schema,
    /// A column with no rows, but with its dictionaries' values.
    pub empty: &'a dyn Fn(usize) -> Result<ArrayRef>,
}

/// What a path leads to.
struct Operand<'a> {
    path: &'a ColumnPath,
    place: Place,
    /// Beneath any runs.
    field: FieldRef,
    /// A dictionary's values.
    categories: Option<ArrayRef>,
}

/// The truth value that a predicate is to find.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sought {
    True,
    False,
    NotTrue,
    NotFalse,
}

impl Sought {
    /// What to seek of a filter, to find this of its negation.
    fn under_not(self) -> Sought {
        match self {
            Sought::True => Sought::False,
            Sought::False => Sought::True,
            Sought::NotTrue => Sought::NotFalse,
            Sought::NotFalse => Sought::NotTrue,
        }
    }

    fn accepts(self, truth: Option<bool>) -> bool {
        match truth {
            Some(true) => matches!(self, Sought::True | Sought::NotFalse),
            Some(false) => matches!(self, Sought::False | Sought::NotTrue),
            None => matches!(self, Sought::NotTrue | Sought::NotFalse),
        }
    }

    /// The same of a filter that is never null.
    fn certain(self) -> Sought {
        if self.accepts(Some(true)) { Sought::True } else { Sought::NotTrue }
    }
}

impl Predicate {
    pub fn bind(filter: &Filter, columns: &Columns) -> Result<Predicate> {
        columns.bind(filter, Sought::True, 0)
    }

    fn constant(is_true: bool) -> Predicate {
        if is_true { Predicate::All(Vec::new()) } else { Predicate::Any(Vec::new()) }
    }

    /// All of `parts` or any, with the tests of each column joined into one, and those first.
    fn joined(parts: Vec<Predicate>, needs_all: bool) -> Predicate {
        let (mut pending, mut others) = (parts, Vec::new());
        let (mut tests, mut positions) = (Vec::<(Place, Vec<KeySet>, bool)>::new(), HashMap::default());
        pending.reverse();
        while let Some(part) = pending.pop() {
            match part {
                Predicate::All(inner) if needs_all => pending.extend(inner.into_iter().rev()),
                Predicate::Any(inner) if !needs_all => pending.extend(inner.into_iter().rev()),
                Predicate::Test(place, Test::Within { keys, passes_null }) => {
                    let position = *positions.entry(place.clone()).or_insert_with(|| {
                        tests.push((place, Vec::new(), needs_all));
                        tests.len() - 1
                    });
                    let (_, sets, null) = &mut tests[position];
                    sets.push(keys);
                    *null = if needs_all { *null && passes_null } else { *null || passes_null };
                }
                other => others.push(other),
            }
        }
        let join = if needs_all { KeySet::intersection } else { KeySet::union };
        let tests = tests.into_iter().map(|(place, sets, passes_null)| {
            Predicate::Test(place, Test::Within { keys: join(sets), passes_null })
        });
        match <[_; 1]>::try_from(tests.chain(others).collect::<Vec<_>>()) {
            Ok([only]) => only,
            Err(parts) if needs_all => Predicate::All(parts),
            Err(parts) => Predicate::Any(parts),
        }
    }

    fn all(parts: Vec<Predicate>) -> Predicate {
        Predicate::joined(parts, true)
    }

    fn any(parts: Vec<Predicate>) -> Predicate {
        Predicate::joined(parts, false)
    }
}

impl Columns<'_> {
    fn bind(&self, filter: &Filter, sought: Sought, depth: usize) -> Result<Predicate> {
        // One level of SQL text, such as `not between`, may be several of a filter.
        if depth > 4 * FILTER_DEPTH_MAX {
            return Err(super::sql::too_deep());
        }
        let bind = |filter: &Filter, sought| self.bind(filter, sought, depth + 1);
        let each = |parts: &[Filter]| parts.iter().map(|part| bind(part, sought)).collect::<Result<Vec<_>>>();
        let seeks_true = sought.accepts(Some(true));
        Ok(match filter {
            Filter::Constant(truth) => Predicate::constant(sought.accepts(*truth)),
            Filter::And(parts) => Predicate::joined(each(parts)?, seeks_true),
            Filter::Or(parts) => Predicate::joined(each(parts)?, !seeks_true),
            Filter::Not(inner) => bind(inner, sought.under_not())?,
            Filter::IsTrue(inner) => bind(inner, sought.certain())?,
            Filter::IsNull(path) if seeks_true => self.find(path)?.is_null(),
            Filter::IsNull(path) => self.find(path)?.within(KeySet::everything(), Sought::True),
            Filter::Compare(path, comparison, literal) => {
                self.compare(&self.find(path)?, *comparison, literal, sought)?
            }
            Filter::In(path, literals) => self.is_in(&self.find(path)?, literals, sought)?,
            Filter::CompareColumns(left, comparison, right) => {
                self.pair([self.find(left)?, self.find(right)?], *comparison, sought)?
            }
            Filter::Like { column, pattern, escape, ignores_case } => {
                let pattern = Pattern::new(pattern, *escape, *ignores_case).ok_or_else(|| {
                    Error::Invalid(format!(
                        "the pattern for {column} ends in its escape character. Double it."
                    ))
                })?;
                self.like(&self.find(column)?, pattern, sought)?
            }
        })
    }

    fn compare(
        &self,
        operand: &Operand,
        comparison: Comparison,
        literal: &Literal,
        sought: Sought,
    ) -> Result<Predicate> {
        if literal == &Literal::Null || operand.value_type().is_null() {
            return Ok(Predicate::constant(sought.accepts(None)));
        }
        let equal = self.keys(operand, literal)?;
        let Some(categories) = operand.ordered_categories().filter(|_| comparison.needs_order()) else {
            return Ok(operand.within(KeySet::comparing(comparison, equal), sought));
        };
        let is_equal = Test::Within { keys: KeySet::comparing(Comparison::Equal, equal), passes_null: false };
        let Some(position) = is_equal.of(categories).set_indices().next() else {
            let show = |row| arrow_cast::display::array_value_to_string(categories, row).unwrap_or_default();
            let cause = format!(
                "it is not one of the ordered categories: {}",
                listing((0..categories.len()).map(show))
            );
            return Err(self.misfit(operand, literal, &cause));
        };
        let position = Key::number(position as u64);
        let positions = KeySet::comparing(comparison, position.clone()..position.next());
        let keys = if sought.accepts(Some(true)) { positions } else { !positions };
        let test = Predicate::Test(operand.place.clone(), Test::Within { keys, passes_null: false });
        let is_valid = operand.within(KeySet::everything(), Sought::True);
        Ok(or_nulls(Predicate::all(vec![test, is_valid]), &[operand], sought))
    }

    fn is_in(&self, operand: &Operand, literals: &[Literal], sought: Sought) -> Result<Predicate> {
        if operand.value_type().is_null() {
            return Ok(Predicate::constant(sought.accepts(None)));
        }
        let values = literals.iter().filter(|&literal| literal != &Literal::Null);
        let sets =
            values.map(|literal| Ok(KeySet::comparing(Comparison::Equal, self.keys(operand, literal)?)));
        let found = operand.within(KeySet::union(sets.collect::<Result<Vec<_>>>()?), sought);
        // `x in (1, null)` is `x = 1 or null`.
        Ok(match literals.contains(&Literal::Null) {
            true => Predicate::joined(
                vec![found, Predicate::constant(sought.accepts(None))],
                sought.accepts(Some(false)),
            ),
            false => found,
        })
    }

    fn like(&self, operand: &Operand, pattern: Pattern, sought: Sought) -> Result<Predicate> {
        match Domain::of(operand.value_type()) {
            Some(Domain::Text) => {}
            _ if operand.value_type().is_null() => return Ok(Predicate::constant(sought.accepts(None))),
            _ => return Err(self.misfit(operand, &"a pattern", "only text has patterns")),
        }
        let within = operand.within(pattern.reach(), sought);
        if pattern.is_its_reach() {
            return Ok(within);
        }
        let is_negated = sought.accepts(Some(false));
        let like = or_nulls(operand.testing(Test::Like { pattern, is_negated }), &[operand], sought);
        Ok(Predicate::joined(vec![within, like], !is_negated))
    }

    fn pair(&self, [left, right]: [Operand; 2], comparison: Comparison, sought: Sought) -> Result<Predicate> {
        if left.value_type().is_null() || right.value_type().is_null() {
            return Ok(Predicate::constant(sought.accepts(None)));
        }
        let other = format!("column {} ({})", right.path, right.value_type());
        let common = match (left.ordered_categories(), right.ordered_categories()) {
            (Some(a), Some(b)) if a == b => Some(Common::Categories),
            (Some(_), _) | (_, Some(_)) if comparison.needs_order() => {
                return Err(self.misfit(&left, &other, "they don't have the same ordered categories"));
            }
            _ => Domain::of(left.value_type())
                .zip(Domain::of(right.value_type()))
                .and_then(|(a, b)| Common::of(&a, &b)),
        };
        let common = common.ok_or_else(|| self.misfit(&left, &other, "they are different kinds of value"))?;
        let places = [left.place.clone(), right.place.clone()];
        let pair = Pair { places, comparison, is_negated: sought.accepts(Some(false)), common };
        Ok(or_nulls(Predicate::Pair(pair), &[&left, &right], sought))
    }

    fn keys(&self, operand: &Operand, literal: &Literal) -> Result<Range<Key>> {
        let keys = match (literal, Domain::of(operand.value_type())) {
            (_, None) => Err("only `is null` can test that type".into()),
            (Literal::Text(text), Some(domain))
                if operand.field.extension_type_name() == Some("arrow.uuid") =>
            {
                match from_hex(&text.replace('-', "")).filter(|bytes| bytes.len() == size_of::<u128>()) {
                    Some(bytes) => Literal::Binary(bytes).keys(&domain),
                    None => Err("it is not a UUID".into()),
                }
            }
            (_, Some(domain)) => literal.keys(&domain),
        };
        keys.map_err(|cause| self.misfit(operand, literal, &cause))
    }

    fn misfit(&self, operand: &Operand, other: &dyn std::fmt::Display, cause: &str) -> Error {
        let (table, path, data_type) = (self.table, operand.path, operand.value_type());
        Error::Schema(format!(
            "table {table:?}: column {path} ({data_type}) can't be compared with {other}: {cause}."
        ))
    }

    fn find<'a>(&self, path: &'a ColumnPath) -> Result<Operand<'a>> {
        let beneath_runs = |mut field: FieldRef| {
            while let DataType::RunEndEncoded(_, values) = field.data_type() {
                field = values.clone();
            }
            field
        };
        let owner = format!("table {:?}", self.table);
        let column = position_of(&path.names[0], self.schema.fields(), &owner, "column")?;
        let (mut place, mut field) =
            (Place { column, fields: Vec::new() }, beneath_runs(self.schema.fields()[column].clone()));
        for name in &path.names[1..] {
            let fields = if let DataType::Struct(fields) = field.data_type() {
                fields.clone()
            } else {
                Fields::empty()
            };
            let position = position_of(name, &fields, &format!("{owner}: {:?}", field.name()), "field")?;
            place.fields.push(position);
            field = beneath_runs(fields[position].clone());
        }
        let categories = match field.data_type() {
            DataType::Dictionary(..) => {
                Some(key::spelled_out(place.within(&(self.empty)(column)?)?.as_any_dictionary().values())?)
            }
            _ => None,
        };
        Ok(Operand { path, place, field, categories })
    }
}

/// `found`, and the rows where an operand is null if those are sought too.
fn or_nulls(found: Predicate, operands: &[&Operand], sought: Sought) -> Predicate {
    let nulls = operands.iter().filter(|_| sought.accepts(None)).map(|operand| operand.is_null());
    Predicate::any(nulls.chain([found]).collect())
}

fn position_of(name: &Name, fields: &Fields, owner: &str, kind: &str) -> Result<usize> {
    let Name { text, spelling } = name;
    let positions = |is_same: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..fields.len()).filter(|&position| is_same(fields[position].name())).collect()
    };
    let mut found = positions(&|name| name == text);
    if found.is_empty() && *spelling == Spelling::Bare {
        let lower = text.to_lowercase();
        found = positions(&|name| name.to_lowercase() == lower);
    }
    match found[..] {
        [position] => Ok(position),
        [] => {
            let hint = if *spelling == Spelling::Exact { "" } else { " Text goes in single quotes." };
            let names = listing(fields.iter().map(|field| field.name()));
            Err(Error::NoColumn(format!("{owner} has no {kind} {text:?}. Its {kind}s are: {names}.{hint}")))
        }
        _ => {
            let names = listing(found.iter().map(|&position| fields[position].name()));
            Err(Error::Schema(format!(
                "{owner} has several {kind}s that {text:?} could be: {names}. Name just one."
            )))
        }
    }
}

impl Operand<'_> {
    fn value_type(&self) -> &DataType {
        self.categories.as_ref().map_or(self.field.data_type(), |categories| categories.data_type())
    }

    fn ordered_categories(&self) -> Option<&ArrayRef> {
        self.categories.as_ref().filter(|_| self.field.dict_is_ordered() == Some(true))
    }

    fn is_null(&self) -> Predicate {
        self.testing(Test::Within { keys: KeySet::default(), passes_null: true })
    }

    /// For a condition that is true of just these keys, and null of a null.
    fn within(&self, keys: KeySet, sought: Sought) -> Predicate {
        let keys = if sought.accepts(Some(true)) { keys } else { !keys };
        self.testing(Test::Within { keys, passes_null: sought.accepts(None) })
    }

    /// A dictionary's values are tested here, once, and its rows by their positions among them.
    fn testing(&self, test: Test) -> Predicate {
        let test = match &self.categories {
            Some(categories) => Test::Within {
                keys: KeySet::positions(&test.of(categories)),
                passes_null: matches!(test, Test::Within { passes_null: true, .. }),
            },
            None => test,
        };
        Predicate::Test(self.place.clone(), test)
    }
}
