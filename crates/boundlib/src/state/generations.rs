//! Replacing a member, which may keep what it was.

use super::Edit;
use crate::error::Result;
use crate::member::{Generations, Member};

impl Edit {
    /// Puts `member` in the place of the one of this name, which is freed unless it keeps generations.
    pub fn replace(&mut self, name: &str, member: Option<Member>) -> Result<()> {
        self.replace_keeping(name, member, None)
    }

    /// The same, keeping `keep` generations from now on if that is given.
    pub fn replace_keeping(&mut self, name: &str, member: Option<Member>, keep: Option<usize>) -> Result<()> {
        let old = self.find_listed(name)?;
        self.require_checkpoint();
        let Some(member) = member else {
            old.iter().try_for_each(|old| self.free_member(old))?;
            return self.set(name, None);
        };
        let remembered = old.as_ref().map(|old| old.generations.keep).filter(|&keep| keep > 0);
        let (keep, mut earlier) = (keep.or(remembered).unwrap_or(member.generations.keep), Vec::new());
        if let Some(old) = old {
            // A stranded member lacks commits, so it is no version that ever was the last.
            match self.state.catalog.is_stranded(name) {
                true => self.free_member(&old.current())?,
                false => earlier.push(old.current()),
            }
            earlier.extend(old.generations.earlier.iter().cloned());
        }
        // A member that is renamed brings its own.
        earlier.extend(member.generations.earlier.iter().cloned());
        let generations = self.trimmed(earlier, keep)?;
        self.set(name, Some(self.stamped(Member { generations, ..member })))
    }

    /// Has a member keep this many generations, and frees any more that it has.
    pub fn keep_generations(&mut self, name: &str, keep: usize) -> Result<()> {
        let member = self.member(name)?;
        if member.generations.keep == keep {
            return Ok(());
        }
        let generations = self.trimmed(member.generations.earlier.to_vec(), keep)?;
        self.require_checkpoint();
        let adds = self.effects.adds;
        self.set_keeping_rows(name, Some(Member { generations, ..Member::clone(&member) }))?;
        // Dropping generations is a way out of a full disk.
        self.effects.adds = adds || keep > member.generations.keep;
        Ok(())
    }

    /// Frees a member's current version, and puts its newest generation in its place.
    pub fn roll_back(&mut self, name: &str) -> Result<()> {
        let member = self.find_listed(name)?.map_or_else(|| self.member(name), Ok)?;
        let previous = member.generation(name, 1)?.clone();
        self.free_member(&member.current())?;
        self.require_checkpoint();
        let generations =
            Generations { keep: member.generations.keep, earlier: member.generations.earlier[1..].into() };
        self.set(name, Some(self.stamped(Member { generations, ..previous })))
    }

    fn trimmed(&mut self, mut earlier: Vec<Member>, keep: usize) -> Result<Generations> {
        let kept = Generations::check_limit(keep)?.min(earlier.len());
        earlier.drain(kept..).try_for_each(|dropped| self.free_member(&dropped))?;
        Ok(Generations { keep, earlier: earlier.into() })
    }

    fn free_member(&mut self, member: &Member) -> Result<()> {
        member.trees().into_iter().try_for_each(|(tree, _)| self.free_tree(tree))
    }
}
