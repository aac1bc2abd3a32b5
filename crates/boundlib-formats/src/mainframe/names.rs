//! The names of a copybook's columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::Field;

use super::plan::Column;

/// A column, with the names that can qualify its own.
pub(super) type Unnamed = (Vec<String>, Column);

/// Gives each column its own name, with as many of its groups' in front as tell it from the others.
pub(super) fn name_columns(columns: Vec<Unnamed>) -> Vec<Column> {
    let spell = |path: &[String], depth: usize| {
        let name = path[path.len().saturating_sub(depth)..].join("_").replace([':', '(', ')'], "");
        name.replace('-', "_")
    };
    let mut names: Vec<String> = columns.iter().map(|(path, _)| spell(path, 1)).collect();
    for depth in 2..=columns.iter().map(|(path, _)| path.len()).max().unwrap_or(0) {
        // A name is qualified only while its rivals lie in other groups.
        let mut rivals: HashMap<String, (&[String], bool)> = HashMap::new();
        for (name, (path, _)) in names.iter().zip(&columns) {
            let (first, differ) = rivals.entry(name.to_uppercase()).or_insert((path, false));
            *differ |= first != path;
        }
        for (name, (path, _)) in names.iter_mut().zip(&columns) {
            if rivals[&name.to_uppercase()].1 {
                *name = spell(path, depth);
            }
        }
    }
    let mut uses: HashMap<String, usize> = HashMap::new();
    let named = columns.into_iter().zip(names).map(|((_, column), mut name)| {
        while let repeat @ 2.. = *uses.entry(name.to_uppercase()).and_modify(|uses| *uses += 1).or_insert(1) {
            name = format!("{name}_{repeat}");
        }
        Column { field: Arc::new(Field::clone(&column.field).with_name(name)), ..column }
    });
    named.collect()
}
