//! Finds a library's volumes, wherever they have moved, and refuses any that are not its own.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::label::{Area, Label, Stamp};
use super::refusal;
use crate::disk::volume::Volume;

/// Directories, separated by colons, that are searched for volumes.
const SEARCH_PATH_VARIABLE: &str = "BOUNDLIB_VOLUME_PATH";

/// Where the volume `wanted` may be, as seen from one labelled `label` that is now at `here`: in the
/// same place relative to it, beside it, or where it was. That order finds a copied set's own volumes.
fn places(label: &Label, here: &Path, wanted: usize) -> Vec<PathBuf> {
    let (was_here, was_there) = (&label.volumes[label.index].path, &label.volumes[wanted].path);
    let was_here = was_here.parent().unwrap_or(was_here);
    let shared =
        was_here.components().zip(was_there.components()).take_while(|(ours, theirs)| ours == theirs).count();
    let ancestor = here.ancestors().nth(1 + was_here.components().count() - shared);
    let relative =
        ancestor.map(|base| base.components().chain(was_there.components().skip(shared)).collect());
    let beside = was_there.file_name().map(|name| here.with_file_name(name));
    let mut places: Vec<PathBuf> = relative.into_iter().chain(beside).chain([was_there.clone()]).collect();
    places.dedup();
    places.retain(|place| matches!(place.components().next_back(), Some(Component::Normal(_))));
    places
}

pub(crate) struct Search<'a, V> {
    pub first: &'a V,
    pub label: &'a Label,
    /// Files and directories that the user named.
    pub hints: &'a [PathBuf],
    pub read_area: &'a dyn Fn(&V) -> io::Result<Area>,
}

impl<V: Volume> Search<'_, V> {
    /// The label at `path`, if it is that of this library's volume `index`.
    fn peek(&self, path: &Path, index: usize) -> Option<(V, Label)> {
        let volume = self.first.open_other(path, false).ok()?;
        let label = (self.read_area)(&volume).ok()?.label?;
        (label.library_id == self.label.library_id && label.index == index).then_some((volume, label))
    }

    /// Another first volume, of which ours is a copy, that would itself find `volume`.
    fn rival(&self, volume: &V, label: &Label) -> Option<PathBuf> {
        let firsts =
            places(label, &volume.real_path(), 0).into_iter().filter_map(|place| self.peek(&place, 0));
        firsts.take_while(|(other, _)| !other.is_same(self.first)).find_map(|(other, its_label)| {
            its_label.volumes.get(label.index)?;
            let mut its_places = places(&its_label, &other.real_path(), label.index).into_iter();
            let (its_own, _) = its_places.find_map(|place| self.peek(&place, label.index))?;
            its_own.is_same(volume).then(|| other.real_path())
        })
    }

    /// Returns what is wrong with the file at `path`, or `None` if there is no such file.
    fn examine(&self, path: &Path, index: usize) -> Result<V, Option<String>> {
        let volume =
            self.first.open_other(path, self.first.is_writable()).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => None,
                _ => Some(format!("cannot be opened: {error}")),
            })?;
        let area = (self.read_area)(&volume).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Some(error.to_string()),
            _ => Some(format!("cannot be read: {error}")),
        })?;
        Err(Some(match area.label {
            None => "is foreign: it has no volume label. Put the right file in its place".into(),
            Some(label) if label.library_id != self.label.library_id => format!(
                "is foreign: it is volume {} of another library, {:?}. Put the right file in its place",
                label.index, label.volumes[0].path
            ),
            Some(label) if label.index != index => {
                format!(
                    "is swapped: that file is volume {}. Give each volume its own name again",
                    label.index
                )
            }
            Some(label) => match self.rival(&volume, &label) {
                None => return Ok(volume),
                Some(rival) => format!(
                    "belongs to {rival:?}, of which this file is a copy. Copy all the volumes together, or use `boundlib copy`"
                ),
            },
        }))
    }

    pub fn find(&self, index: usize) -> io::Result<V> {
        let recorded = &self.label.volumes[index].path;
        let name = recorded.file_name().unwrap_or_default();
        let variable = std::env::var_os(SEARCH_PATH_VARIABLE).unwrap_or_default();
        let directories =
            std::env::split_paths(&variable).filter(|directory| !directory.as_os_str().is_empty());
        // Hints are usually in order, so the search starts at this volume's own.
        let hints = self.hints.iter().cycle().skip(index - 1).take(self.hints.len());
        let hinted = hints
            .flat_map(|hint| [hint.clone(), hint.join(name)])
            .filter(|place| self.peek(place, index).is_some());
        let usual = places(self.label, &self.first.real_path(), index);
        let mut first_problem = None;
        for place in hinted.chain(usual).chain(directories.map(|directory| directory.join(name))) {
            match self.examine(&place, index) {
                Ok(volume) => return Ok(volume),
                Err(problem) => {
                    first_problem = first_problem.or(problem.map(|problem| format!("{place:?}, {problem}")))
                }
            }
        }
        let problem = first_problem.unwrap_or_else(|| {
            format!("{recorded:?}, is missing. Mount or restore it; if it has moved, name its directory in {SEARCH_PATH_VARIABLE}")
        });
        Err(refusal(format!("volume {index}, {problem}")))
    }
}

/// Checks that volumes are of one moment, and returns the newest stamp. `stamps` are in order, and
/// `first_again` was read after them all: a writer stamps the first volume before the others.
pub(crate) fn check_stamps(paths: &[&Path], stamps: &[Stamp], first_again: Stamp) -> io::Result<Stamp> {
    let newest = (0..stamps.len()).rev().max_by_key(|index| stamps[*index].generation).unwrap_or(0);
    let is_being_written = first_again != stamps[0];
    let is_behind = |index: &usize| match is_being_written {
        true => stamps[*index].generation.saturating_add(1) < stamps[0].generation,
        false => !stamps[newest].admits(stamps[*index]),
    };
    let Some(stale) = (0..stamps.len()).find(is_behind) else { return Ok(stamps[newest]) };
    let (behind, ahead) = (stamps[stale].generation, stamps[newest].generation);
    let cause = match ahead - behind {
        0 | 1 => {
            format!("it comes from a copy of the library that was changed apart from {:?}", paths[newest])
        }
        _ => format!("it is at generation {behind}, and {:?} is at {ahead}", paths[newest]),
    };
    Err(refusal(format!(
        "volume {stale}, {:?}, is stale: {cause}. Restore all the volumes from one backup",
        paths[stale]
    )))
}
