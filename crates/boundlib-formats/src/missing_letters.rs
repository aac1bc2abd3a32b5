//! The column that follows a numeric one to hold the letters of its special missing values, such as SAS's `.A`.

use std::collections::{HashMap, HashSet};

use arrow_schema::{DataType, Field, Schema};

use crate::metadata::LETTERS_OF;

/// Names such columns apart from all others, in any case.
pub(crate) struct LetterColumns {
    taken: HashSet<String>,
}

impl LetterColumns {
    pub(crate) fn beside<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        Self { taken: names.map(|name| name.to_uppercase()).collect() }
    }

    pub(crate) fn field(&mut self, owner: &str) -> Field {
        let mut name = format!("{owner}_missing");
        while !self.taken.insert(name.to_uppercase()) {
            name.push('_');
        }
        Field::new(name, DataType::Utf8, true)
            .with_metadata(HashMap::from([(LETTERS_OF.to_owned(), owner.to_owned())]))
    }
}

/// By its name, the position of the letters of each column that has them.
pub(crate) fn positions(schema: &Schema) -> HashMap<&str, usize> {
    let owners = schema.fields().iter().map(|field| field.metadata().get(LETTERS_OF));
    owners.enumerate().filter_map(|(position, owner)| Some((owner?.as_str(), position))).collect()
}
