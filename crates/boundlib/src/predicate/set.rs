//! Sets of keys, as the places where the line of all keys enters and leaves them.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;

use super::Comparison;
use super::key::Key;

#[derive(Clone, Debug, Default)]
pub(crate) struct KeySet {
    /// Whether it holds the keys below the first edge.
    pub(super) starts_inside: bool,
    /// Ascending and distinct. Each is the first key after a change of side.
    pub(super) edges: Vec<Key>,
}

impl KeySet {
    pub(super) fn everything() -> KeySet {
        KeySet { starts_inside: true, edges: Vec::new() }
    }

    /// The keys from `start` up to, and without, `end`.
    pub(super) fn between(start: Key, end: Option<Key>) -> KeySet {
        let edges =
            if end.as_ref() == Some(&start) { Vec::new() } else { [start].into_iter().chain(end).collect() };
        KeySet { starts_inside: false, edges }
    }

    /// The keys that stand so to a value, given those that equal it. There may be none of them.
    pub(super) fn comparing(comparison: Comparison, equal: Range<Key>) -> KeySet {
        match comparison {
            Comparison::Equal => KeySet::between(equal.start, Some(equal.end)),
            Comparison::NotEqual => !KeySet::between(equal.start, Some(equal.end)),
            Comparison::GreaterOrEqual => KeySet::between(equal.start, None),
            Comparison::Less => !KeySet::between(equal.start, None),
            Comparison::Greater => KeySet::between(equal.end, None),
            Comparison::LessOrEqual => !KeySet::between(equal.end, None),
        }
    }

    pub(super) fn positions(bits: &BooleanBuffer) -> KeySet {
        let edges = bits.set_slices().flat_map(|(start, end)| [start, end]);
        KeySet { starts_inside: false, edges: edges.map(|edge| Key::number(edge as u64)).collect() }
    }

    pub(super) fn union(sets: impl IntoIterator<Item = KeySet>) -> KeySet {
        let (mut depth, mut steps) = (0_isize, Vec::new());
        for set in sets {
            depth += isize::from(set.starts_inside);
            let signs = if set.starts_inside { [-1, 1] } else { [1, -1] };
            steps.extend(set.edges.into_iter().zip(signs.into_iter().cycle()));
        }
        steps.sort_unstable();
        let mut union = KeySet { starts_inside: depth > 0, edges: Vec::new() };
        for same in steps.chunk_by(|a, b| a.0 == b.0) {
            let was_inside = depth > 0;
            depth += same.iter().map(|step| step.1).sum::<isize>();
            if was_inside != (depth > 0) {
                union.edges.push(same[0].0.clone());
            }
        }
        union
    }

    pub(super) fn intersection(sets: impl IntoIterator<Item = KeySet>) -> KeySet {
        !KeySet::union(sets.into_iter().map(|set| !set))
    }

    /// Whether it holds the keys that have this many edges at or below them.
    #[inline]
    pub(super) fn holds_after(&self, edges: usize) -> bool {
        self.starts_inside != (edges % 2 == 1)
    }

    pub(super) fn edges_up_to(&self, key: &Key) -> usize {
        self.edges.partition_point(|edge| edge <= key)
    }

    /// The first key of each stretch and the first after it, where there is one.
    pub(super) fn stretches(&self) -> impl Iterator<Item = (Option<&Key>, Option<&Key>)> {
        let inside = (0..=self.edges.len()).filter(|&edges| self.holds_after(edges));
        inside.map(|edges| (edges.checked_sub(1).map(|last| &self.edges[last]), self.edges.get(edges)))
    }
}

impl std::ops::Not for KeySet {
    type Output = KeySet;

    fn not(self) -> KeySet {
        KeySet { starts_inside: !self.starts_inside, edges: self.edges }
    }
}
