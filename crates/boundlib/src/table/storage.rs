//! How each column of a table is stored, judged from a sample of its pages.

use std::collections::BTreeMap;

use arrow_schema::DataType;

use super::TableSnapshot;
use crate::codec::{Form, PageView};
use crate::error::Result;
use crate::member::pages;
use crate::tree;

/// The pages that are read, at most, of each group; and in all, unless there are more groups than that.
const GROUP_PAGES_MAX: usize = 64;
const PAGES_MAX: usize = 512;

/// One column's share of its table.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct ColumnStorage {
    /// The column's name.
    pub name: String,
    /// The form that most of its rows have. That of a nested column is its outermost array's.
    pub form: Form,
    /// Its share of its group's size.
    pub size_bytes: u64,
}

impl TableSnapshot {
    /// Each column's form and size, from up to 64 pages of each group, evenly spaced.
    pub fn storage(&self) -> Result<Vec<ColumnStorage>> {
        self.here()?.sample_storage().map_err(|error| self.locate(error))
    }

    /// The positions of the columns of plain text whose packed pages draw on at most `values_max` values, of at most
    /// `length_max` bytes. It reads no pages, so it is a guess: any row may hold any value.
    pub fn few_valued_columns(&self, values_max: usize, length_max: usize) -> Result<Vec<usize>> {
        let table = self.here()?;
        let (codebook, declaration) =
            (table.state.codebook(table.pager())?, &table.state.definition.declaration);
        let has_few = |&column: &usize| {
            let field = declaration.schema.field(column);
            let texts = codebook.texts_of(declaration.column_ids[column]);
            field.data_type() == &DataType::Utf8
                && field.extension_type_name().is_none()
                && texts.is_some_and(|(values, length)| values <= values_max && length <= length_max)
        };
        Ok((0..declaration.column_ids.len()).filter(has_few).collect())
    }

    fn sample_storage(&self) -> Result<Vec<ColumnStorage>> {
        let unread = |field: &arrow_schema::FieldRef| ColumnStorage {
            name: field.name().clone(),
            form: Form::Plain,
            size_bytes: 0,
        };
        let mut columns: Vec<_> = self.schema().fields().iter().map(unread).collect();
        let pages = (PAGES_MAX / self.state.trees.len().max(1)).clamp(1, GROUP_PAGES_MAX) as u64;
        let rows: Vec<u64> = (0..self.len()).step_by(self.len().div_ceil(pages).max(1) as usize).collect();
        for (tree, group) in self.state.trees.iter().zip(self.state.definition.groups.iter()) {
            let list = tree.locate_all(self.pager(), &rows)?;
            let mut found = vec![(BTreeMap::<Form, usize>::new(), 0.0); group.column_ids.len()];
            for (located, page) in list.iter().zip(tree::load_pages(self.pager(), &list)?) {
                let view = PageView::new(&group.page_schema, &page, located.row_count())?;
                // Each sampled row counts once, however many rows share its page.
                let hits = rows.iter().filter(|row| located.rows.contains(row)).count();
                for (slot, (rows_by_form, size_bytes)) in found.iter_mut().enumerate() {
                    let (form, array_bytes) = view.column_form(&group.page_schema, slot)?;
                    *rows_by_form.entry(form).or_default() += hits;
                    *size_bytes += (hits * array_bytes) as f64 / located.row_count() as f64;
                }
            }
            let group_bytes = tree.blocks as f64 * boundlib_io::BLOCK_BYTES as f64
                + pages::plain_bytes(&tree.fresh_pages()) as f64;
            let sampled_bytes =
                found.iter().map(|(_, size_bytes)| size_bytes).sum::<f64>().max(f64::MIN_POSITIVE);
            for (slot, column) in group.slots() {
                let (rows_by_form, size_bytes) = std::mem::take(&mut found[slot]);
                columns[column].form = rows_by_form
                    .into_iter()
                    .max_by_key(|(_, rows)| *rows)
                    .map_or(Form::Plain, |(form, _)| form);
                columns[column].size_bytes = (group_bytes * size_bytes / sampled_bytes) as u64;
            }
        }
        Ok(columns)
    }
}
