//! Decoding pages just to see that a scan could.

use std::sync::Arc;

use super::TableSnapshot;
use super::projection::Projection;
use crate::error::Result;
use crate::member::pages;
use crate::tree::Located;

/// Does to the pages of one group all that a scan would.
pub(crate) struct PageCheck {
    projection: Arc<Projection>,
    group: usize,
}

impl PageCheck {
    /// Fails if the group's dictionaries or codebook can't be read.
    pub fn new(table: &TableSnapshot, group: usize) -> Result<PageCheck> {
        let (state, columns) = (&table.state, table.state.definition.groups[group].columns.clone());
        state.codebook(table.pager())?;
        for index in columns.iter().flat_map(|&column| state.definition.columns[column].dictionaries.clone())
        {
            state.dictionary_values(table.pager(), index)?;
        }
        Ok(PageCheck { projection: Projection::new(table.clone(), columns, false), group })
    }

    /// `pages` are those of `list`, as the pool would hold them.
    pub fn check(&self, list: &[Located], pages: &[impl AsRef<[u8]>]) -> Result<()> {
        let (table, rows) = (&self.projection.table, list.iter().map(Located::row_count).sum::<u64>());
        let (page_schema, codebook) =
            (&table.state.definition.groups[self.group].page_schema, table.state.codebook(table.pager())?);
        // Retired slots are decoded too, since a change to a page carries them over.
        let arrays = pages::decode(page_schema, codebook, &page_schema.all_slots(), list, pages)?;
        let used = table.state.definition.groups[self.group].slots().map(|(slot, _)| arrays[slot].clone());
        self.projection.batch(&[used.collect()], rows as usize).map(drop)
    }
}
