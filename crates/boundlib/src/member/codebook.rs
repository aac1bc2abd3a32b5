//! Where a packed table keeps its codebook: in a hidden table with a row for each piece.
//!
//! That table has two columns of the same pieces, in groups of their own, since one bad block in a lone copy
//! would lose every row.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray};
use arrow_schema::{DataType, Field, Schema};
use boundlib_io::{BLOCK_BYTES, Extent};
use once_cell::race::OnceBox;

use super::definition::LayoutKind;
use super::{Declaration, Definition, Hidden, HiddenKind, TableState, pages};
use crate::codec::{Codebook, Grower};
use crate::error::{Error, Result};
use crate::options::Compression;
use crate::store::{Charge, Pager};

/// Short values take about this much, with their positions and a writer's index of them.
const MEMORY_PER_STORED_BYTE: usize = 5;

fn definition() -> Result<Arc<Definition>> {
    Definition::new(Declaration {
        schema: Arc::new(Schema::new(vec![Field::new("", DataType::Binary, false); 2])),
        column_ids: vec![0, 1],
        retired: Vec::new(),
        next_column_id: 2,
        groups: vec![vec![0], vec![1]],
        layout: LayoutKind::Groups,
        compression: Compression::None,
        page_bytes: Some(BLOCK_BYTES),
    })
}

fn read(pager: &Pager, pieces: &TableState, copy: usize) -> Result<Codebook> {
    let malformed = || Error::corrupt("a table's codebook is malformed");
    if pieces.definition.encoded() != definition()?.encoded() {
        return Err(malformed());
    }
    let column = pages::decode_tree(pager, &pieces.definition.groups[copy], &pieces.trees[copy])?;
    let mut codebook = Codebook::default();
    for piece in column.as_binary_opt::<i32>().ok_or_else(malformed)?.iter().flatten() {
        codebook.read_piece(piece)?;
    }
    Ok(codebook)
}

fn charged(pager: &Pager, codebook: Codebook) -> Box<(Codebook, Charge)> {
    let charge = pager.charge(MEMORY_PER_STORED_BYTE * codebook.stored_bytes());
    Box::new((codebook, charge))
}

impl TableState {
    fn codebook_position(&self) -> Option<usize> {
        self.hidden.iter().position(|hidden| hidden.kind == HiddenKind::Codebook)
    }

    /// What its packed pages refer to.
    #[inline]
    pub fn codebook(&self, pager: &Pager) -> Result<&Codebook> {
        let Some(position) = self.codebook_position() else { return Ok(Codebook::empty()) };
        let loaded = self.loaded_codebook.get_or_try_init(|| {
            let pieces = &self.hidden[position].table;
            let either = read(pager, pieces, 0).or_else(|error| read(pager, pieces, 1).map_err(|_| error));
            // The damaged rows are the codebook's, and all of the table's depend on them.
            either.map(|codebook| charged(pager, codebook)).map_err(|mut error| {
                if let Error::Corrupt(damage) = &mut error {
                    damage.rows = Some(0..self.rows);
                }
                error
            })
        });
        loaded.map(|(codebook, _)| codebook)
    }

    /// For packing pages of this table. `keep_codebook` must follow, before any of them is read.
    pub fn grower(&self, pager: &Pager) -> Result<Arc<Grower>> {
        Ok(Arc::new(Grower::new(self.codebook(pager)?)))
    }

    /// Makes `grown`, which includes the table's codebook, its own. Only a checkpoint can commit that.
    pub fn keep_codebook(&mut self, pager: &Pager, grown: Codebook, freed: &mut Vec<Extent>) -> Result<()> {
        debug_assert!(grown.includes(self.codebook(pager)?));
        let added = grown.pieces_since(self.codebook(pager)?);
        if added.is_empty() {
            return Ok(());
        }
        let position = self.codebook_position().unwrap_or(self.hidden.len());
        if position == self.hidden.len() {
            let table = Arc::new(TableState::empty(definition()?));
            self.hidden.push(Hidden { kind: HiddenKind::Codebook, parameters: Arc::default(), table });
        }
        let pieces = Arc::make_mut(&mut self.hidden[position].table);
        let column: ArrayRef = Arc::new(BinaryArray::from_iter_values(&added));
        for (tree, group) in pieces.trees.iter_mut().zip(pieces.definition.groups.iter()) {
            tree.append(pager, pages::encode_fresh(group, [&column], added.len())?, freed)?;
        }
        pieces.rows += added.len() as u64;
        self.loaded_codebook = Arc::new(OnceBox::with_value(charged(pager, grown)));
        Ok(())
    }

    /// Makes both copies of the codebook afresh if one of them can't be read, and says whether it did.
    pub fn mend_codebook(&mut self, pager: &Pager, freed: &mut Vec<Extent>) -> Result<bool> {
        let Some(position) = self.codebook_position() else { return Ok(false) };
        if (0..2).all(|copy| read(pager, &self.hidden[position].table, copy).is_ok()) {
            return Ok(false);
        }
        let codebook = self.codebook(pager)?.clone();
        self.drop_codebook(pager, freed)?;
        self.keep_codebook(pager, codebook, freed).map(|()| true)
    }

    /// Takes up the codebook of `other`, a later state of this table or one made from it.
    pub fn take_codebook(&mut self, other: &TableState) {
        let theirs = other.codebook_position().map(|position| other.hidden[position].clone());
        let place = self.codebook_position().map_or(self.hidden.len()..self.hidden.len(), |at| at..at + 1);
        self.hidden.splice(place, theirs);
        self.loaded_codebook = other.loaded_codebook.clone();
    }

    /// Frees the codebook, for a table all of whose pages are to be written afresh.
    pub fn drop_codebook(&mut self, pager: &Pager, freed: &mut Vec<Extent>) -> Result<()> {
        self.loaded_codebook = Arc::default();
        let Some(position) = self.codebook_position() else { return Ok(()) };
        self.hidden
            .remove(position)
            .table
            .trees
            .iter()
            .try_for_each(|tree| tree.collect_extents(pager, freed))
    }
}
