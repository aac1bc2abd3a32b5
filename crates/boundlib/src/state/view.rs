//! Reading an earlier version as if it were the library: a tag, a generation, or a generation in a tag.

use std::sync::Arc;

use super::{Snapshot, State};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::wire::{Put, Reader};

/// What a state shows in place of its commit's own catalog. The commit's pin holds all of that too.
#[derive(Clone, Default)]
pub(crate) struct View {
    /// The tag's name, and its time, which tells it from a later one of that name.
    pub tag: Option<(String, u64)>,
    /// The member, and how many replacements ago.
    pub generation: Option<(String, usize)>,
    /// The transaction's state that this was made from, which must not be rolled back under it.
    pub uncommitted: Option<Snapshot>,
}

impl View {
    pub fn encode(&self, out: &mut Vec<u8>) {
        for part in [self.tag.clone(), self.generation.clone().map(|(name, back)| (name, back as u64))] {
            let (name, number) = part.unwrap_or_default();
            out.put_bytes(name.as_bytes());
            out.put_varint(number);
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<View> {
        let mut part = || {
            Ok::<_, Error>(
                Some((reader.str()?.to_owned(), reader.varint()?)).filter(|(name, _)| !name.is_empty()),
            )
        };
        let (tag, generation) = (part()?, part()?.map(|(name, back)| (name, back as usize)));
        Ok(View { tag, generation, uncommitted: None })
    }

    /// What it shows of `state`.
    pub fn of(&self, mut state: State) -> Result<State> {
        if let Some((name, micros)) = &self.tag {
            let Some(tag) = state.tags.find(&state.pager, name)?.filter(|tag| tag.stamp.micros() == *micros)
            else {
                return Err(Error::SnapshotExpired(format!(
                    "{}: tag {name:?} has been dropped",
                    state.pager.name()
                )));
            };
            state.catalog = tag.members();
        }
        if let Some((name, back)) = &self.generation {
            let member = Snapshot::new(state.clone()).listed_member(name)?;
            state.catalog = Catalog::default();
            state.catalog.set(
                &state.pager,
                name,
                Some(member.generation(name, *back)?.clone()),
                &mut Vec::new(),
            )?;
        }
        Ok(State { view: Some(Arc::new(self.clone())), ..state })
    }
}

impl Snapshot {
    fn view(&self) -> View {
        let view = self.state().view.as_deref().cloned().unwrap_or_default();
        View { uncommitted: view.uncommitted.or_else(|| self.is_uncommitted().then(|| self.clone())), ..view }
    }

    pub(crate) fn at_tag(&self, name: &str) -> Result<State> {
        let tag = self
            .state()
            .tags
            .get(self.pager(), name)
            .map_err(|error| error.in_library(self.pager().name()))?;
        View { tag: Some((tag.name, tag.stamp.micros())), generation: None, ..self.view() }
            .of(self.state().clone())
    }

    pub(crate) fn at_generation(&self, name: &str, back: usize) -> Result<State> {
        View { generation: Some((name.to_owned(), back)), ..self.view() }.of(self.state().clone())
    }
}
