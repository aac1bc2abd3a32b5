//! A table's trees at one commit.

use std::sync::Arc;

use arrow_array::ArrayRef;
use once_cell::race::OnceBox;

use super::{Definition, Dictionary, Group, Hidden};
use crate::codec::Codebook;
use crate::error::Result;
use crate::limits::ROWS_MAX;
use crate::store::{Charge, Pager};
use crate::tree::Tree;
use crate::wire::{Put, Reader};

/// About what a tree takes in a catalog entry.
const TREE_ENTRY_BYTES: usize = 28;

#[derive(Clone)]
pub(crate) struct TableState {
    pub definition: Arc<Definition>,
    pub rows: u64,
    /// One for each group, all of `rows` rows.
    pub trees: Vec<Tree>,
    pub dictionaries: Vec<Arc<Dictionary>>,
    pub hidden: Vec<Hidden>,
    /// Its hidden codebook, once that has been read.
    pub loaded_codebook: Arc<OnceBox<(Codebook, Charge)>>,
}

/// What one of a table's trees holds. Each number is a position in the list of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TreeRole {
    Group(usize),
    Dictionary(usize),
    Hidden(usize),
}

impl TableState {
    pub fn empty(definition: Arc<Definition>) -> TableState {
        let trees = vec![Tree::default(); definition.groups.len()];
        let dictionaries = definition.dictionaries.iter().map(|_| Arc::default()).collect();
        TableState {
            definition,
            rows: 0,
            trees,
            dictionaries,
            hidden: Vec::new(),
            loaded_codebook: Arc::default(),
        }
    }

    pub fn dictionary_values(&self, pager: &Pager, index: usize) -> Result<&ArrayRef> {
        self.dictionaries[index].values(pager, &self.definition.dictionaries[index])
    }

    /// Every tree, with the group whose pages it holds: the rows', the dictionaries', then the hidden tables'.
    pub fn all_trees(&self) -> Vec<(&Tree, &Group, TreeRole)> {
        let mut all = Vec::with_capacity(self.trees.len() + self.dictionaries.len() + self.hidden.len());
        for (index, tree) in self.trees.iter().enumerate() {
            all.push((tree, &self.definition.groups[index], TreeRole::Group(index)));
        }
        for (index, dictionary) in self.dictionaries.iter().enumerate() {
            all.push((&dictionary.tree, &self.definition.dictionaries[index].1, TreeRole::Dictionary(index)));
        }
        for (index, hidden) in self.hidden.iter().enumerate() {
            let trees = hidden.table.all_trees().into_iter();
            all.extend(trees.map(|(tree, group, _)| (tree, group, TreeRole::Hidden(index))));
        }
        all
    }

    /// The same table with its rows in other trees, made in the order of `all_trees`.
    pub fn map_trees(&self, convert: &mut dyn FnMut(&Tree, &Group) -> Result<Tree>) -> Result<TableState> {
        let mut table = self.clone();
        for (tree, group) in table.trees.iter_mut().zip(self.definition.groups.iter()) {
            *tree = convert(tree, group)?;
        }
        for (dictionary, (_, group)) in table.dictionaries.iter_mut().zip(&self.definition.dictionaries) {
            *dictionary = dictionary.moved_to(convert(&dictionary.tree, group)?);
        }
        for hidden in &mut table.hidden {
            hidden.table = Arc::new(hidden.table.map_trees(convert)?);
        }
        Ok(table)
    }

    /// About the size of its catalog entry.
    pub(super) fn entry_bytes(&self) -> usize {
        let hidden = self.hidden.iter().map(|hidden| hidden.parameters.len() + hidden.table.entry_bytes());
        let trees = self.trees.len() + self.dictionaries.len();
        self.definition.encoded().len() + TREE_ENTRY_BYTES * trees + hidden.sum::<usize>()
    }

    /// All but its hidden tables. Nothing may be fresh.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.rows);
        out.put_bytes(self.definition.encoded());
        let dictionaries = self.dictionaries.iter().map(|dictionary| &dictionary.tree);
        self.trees.iter().chain(dictionaries).for_each(|tree| tree.encode(out));
    }

    pub(super) fn decode(reader: &mut Reader) -> Result<TableState> {
        let (rows, definition) = (reader.at_most(ROWS_MAX)?, Definition::decode(reader.bytes()?)?);
        let trees: Vec<_> = definition.groups.iter().map(|_| Tree::decode(reader)).collect::<Result<_>>()?;
        reader.require(trees.iter().all(|tree| tree.rows == rows))?;
        let dictionaries = definition.dictionaries.iter().map(|_| Tree::decode(reader).map(Dictionary::new));
        let dictionaries = dictionaries.collect::<Result<_>>()?;
        Ok(TableState {
            definition,
            rows,
            trees,
            dictionaries,
            hidden: Vec::new(),
            loaded_codebook: Arc::default(),
        })
    }
}
