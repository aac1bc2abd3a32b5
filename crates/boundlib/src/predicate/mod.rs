//! Conditions on rows: as callers state them, bound to a table's columns, and tested on values or on bounds.
//!
//! 1. A [`Filter`] has SQL's three truth values. Binding moves each `not` down to the comparisons, so a
//!    [`Predicate`] only has to say where it is true.
//! 2. Literals are converted to their column's type once, exactly. After that, a comparison is a set of keys.

mod bind;
mod evaluate;
mod extremes;
mod filter;
mod key;
mod like;
mod literal;
mod pair;
mod set;
mod sql;
mod summary;
mod wanted;

pub(crate) use bind::Columns;
pub use filter::{ColumnPath, Comparison, Filter};
pub use literal::Literal;
pub(crate) use summary::{Summary, Verdict};
pub(crate) use wanted::Wanted;

use like::Pattern;
use pair::Pair;
use set::KeySet;

/// A filter that is bound to the columns of one table at one commit.
pub(crate) enum Predicate {
    /// With nothing in it, true of every row.
    All(Vec<Predicate>),
    /// With nothing in it, true of no row.
    Any(Vec<Predicate>),
    Test(Place, Test),
    Pair(Pair),
}

/// A column, and the way down through its structs, by position.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    column: usize,
    fields: Vec<usize>,
}

pub(crate) enum Test {
    /// For a dictionary, `keys` are the positions of its categories.
    Within {
        keys: KeySet,
        passes_null: bool,
    },
    Like {
        pattern: Pattern,
        is_negated: bool,
    },
}

impl Predicate {
    /// The columns that it reads, ascending.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = match self {
            Predicate::All(parts) | Predicate::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Predicate::Test(place, _) => vec![place.column],
            Predicate::Pair(pair) => pair.places.iter().map(|place| place.column).collect(),
        };
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}
