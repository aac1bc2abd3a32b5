//! The members of a list of objects, sorted by key in one reading.

use std::fmt;

use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::values::{self, Fault, Unescaped};
use crate::text::COLUMNS_MAX;

#[derive(Default)]
pub(super) struct Members<'a> {
    pub(super) keys: Keys,
    /// By key, each value's object and text. Absent values take no room, so rare keys cost little.
    columns: Vec<Vec<(usize, &'a str)>>,
    pub(super) objects: usize,
}

pub(super) enum Refusal {
    Syntax(serde_json::Error),
    Fault(Fault),
}

impl<'a> Members<'a> {
    pub(super) fn of(objects: impl Iterator<Item = Option<&'a str>>) -> Result<Self, Fault> {
        let mut members = Self::default();
        for object in objects {
            match object.map(|object| (object, members.push(object))) {
                None => members.objects += 1,
                Some((_, Ok(_))) => {}
                Some((object, Err(Refusal::Syntax(error)))) => return Err(Fault::syntax(object, &error)),
                Some((_, Err(Refusal::Fault(fault)))) => return Err(fault),
            }
        }
        Ok(members)
    }

    /// Adds the object with which `text` begins, and returns its length.
    pub(super) fn push(&mut self, text: &'a str) -> Result<usize, Refusal> {
        let mut object = Object { members: self, last: &text[..0], fault: None };
        let parsed = serde_json::Deserializer::from_str(text).deserialize_map(&mut object);
        parsed.map_err(|error| object.fault.take().map_or(Refusal::Syntax(error), Refusal::Fault))?;
        let end = object.last.as_ptr().addr() + object.last.len() - text.as_ptr().addr();
        self.objects += 1;
        // Only spaces lie between the last value and the closing brace.
        Ok(end + text.as_bytes()[end..].iter().take_while(|&&byte| byte != b'}').count() + 1)
    }

    /// Forgets all but the first `objects` and `keys`, and any object that was left half added.
    pub(super) fn truncate(&mut self, objects: usize, keys: usize) {
        self.objects = objects;
        self.columns.truncate(keys);
        for name in self.keys.names.drain(keys..) {
            self.keys.positions.remove(&name);
        }
        for column in &mut self.columns {
            column.truncate(column.partition_point(|(object, _)| *object < objects));
        }
    }

    /// The values that the key at `index` has, nulls included.
    pub(super) fn values(&self, index: usize) -> impl Iterator<Item = &'a str> + Clone {
        self.columns[index].iter().map(|(_, value)| *value)
    }

    /// A value by which a message can find the line.
    pub(super) fn first_value(&self) -> &'a str {
        self.columns.iter().flatten().next().map_or("", |(_, value)| value)
    }

    /// For each object, its value of the key at `index`, unless that is absent or null.
    pub(super) fn column(&self, index: Option<usize>) -> Vec<Option<&'a str>> {
        let mut column = vec![None; self.objects];
        for &(object, value) in index.map_or(&[][..], |index| &self.columns[index]) {
            column[object] = (value != "null").then_some(value);
        }
        column
    }

    fn add(&mut self, key: &str, place: usize, value: &'a str) -> Result<(), Fault> {
        let index = self.keys.find_or_add(key, place);
        if index == COLUMNS_MAX {
            return Err(Fault::at(value, values::too_many_keys()));
        } else if index == self.columns.len() {
            self.columns.push(Vec::new());
        }
        let column = &mut self.columns[index];
        if column.last().is_some_and(|(object, _)| *object == self.objects) {
            return Err(Fault::at(value, format!("the key {key:?} appears twice. Remove one.")));
        }
        column.push((self.objects, value));
        Ok(())
    }
}

/// The object that is being added.
struct Object<'m, 'a> {
    members: &'m mut Members<'a>,
    last: &'a str,
    fault: Option<Fault>,
}

impl<'a> Visitor<'a> for &mut Object<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        let mut place = 0;
        while let Some((Unescaped(key), value)) = map.next_entry::<_, &RawValue>()? {
            self.last = value.get();
            if let Err(fault) = self.members.add(&key, place, self.last) {
                return Err(A::Error::custom(&self.fault.insert(fault).cause));
            }
            place += 1;
        }
        Ok(())
    }
}

/// Keys in the order first seen.
#[derive(Clone, Debug, Default)]
pub(super) struct Keys {
    pub(super) names: Vec<String>,
    positions: std::collections::HashMap<String, usize>,
}

impl Keys {
    /// Rows mostly repeat one order, so the key's place in its own object is tried first.
    pub(super) fn find(&self, key: &str, likely: usize) -> Option<usize> {
        if self.names.get(likely).is_some_and(|name| name == key) {
            Some(likely)
        } else {
            self.positions.get(key).copied()
        }
    }

    pub(super) fn find_or_add(&mut self, key: &str, likely: usize) -> usize {
        self.find(key, likely).unwrap_or_else(|| {
            self.positions.insert(key.into(), self.names.len());
            self.names.push(key.into());
            self.names.len() - 1
        })
    }
}
