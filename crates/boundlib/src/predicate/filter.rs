//! A condition on rows, as its author states it.

use std::cmp::Ordering;
use std::fmt;

use super::Literal;

/// A condition on a table's rows, with SQL's meaning: a comparison with null is neither true nor false, and a
/// row matches where the whole is true. Parse one from SQL text, or build it.
///
/// ```
/// let filter: boundlib::Filter = "total < 0 and state in ('NY', 'NJ')".parse()?;
/// # Ok::<(), boundlib::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Filter {
    /// True, false or null for every row.
    Constant(Option<bool>),
    /// All of these.
    And(Vec<Filter>),
    /// Any of these.
    Or(Vec<Filter>),
    /// False where this is true, and true where it is false.
    Not(Box<Filter>),
    /// True where this is true, and false elsewhere, so never null.
    IsTrue(Box<Filter>),
    /// Whether the column is null.
    IsNull(ColumnPath),
    /// A column on the left, and a value on the right.
    Compare(ColumnPath, Comparison, Literal),
    /// Two columns of the same row.
    CompareColumns(ColumnPath, Comparison, ColumnPath),
    /// Whether the column equals one of the values.
    In(ColumnPath, Vec<Literal>),
    /// SQL's `like`.
    Like {
        /// A column of text.
        column: ColumnPath,
        /// `%` stands for any text, and `_` for one character.
        pattern: String,
        /// The character after this one stands for itself.
        escape: Option<char>,
        /// Whether this is `ilike`.
        ignores_case: bool,
    },
}

impl std::ops::Not for Filter {
    type Output = Filter;

    fn not(self) -> Filter {
        Filter::Not(Box::new(self))
    }
}

/// A column, or a field inside a column of structs.
#[derive(Clone, Debug)]
pub struct ColumnPath {
    /// Never empty.
    pub(super) names: Vec<Name>,
}

#[derive(Clone, Debug)]
pub(super) struct Name {
    pub text: String,
    pub spelling: Spelling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    Exact,
    /// In double quotes in SQL text, where its author may have meant text.
    Quoted,
    /// Bare in SQL text. It may differ in case, if just one name does.
    Bare,
}

impl ColumnPath {
    /// The field of this name inside it.
    #[must_use]
    pub fn field(mut self, name: &str) -> ColumnPath {
        self.names.push(Name { text: name.into(), spelling: Spelling::Exact });
        self
    }
}

impl From<&str> for ColumnPath {
    fn from(name: &str) -> ColumnPath {
        ColumnPath { names: Vec::new() }.field(name)
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names.iter().map(|name| format!("{:?}", name.text)).collect();
        f.write_str(&names.join("."))
    }
}

/// How the left of a comparison stands to its right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<>`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    /// The same with its sides exchanged.
    #[must_use]
    pub fn mirrored(self) -> Comparison {
        match self {
            Comparison::Less => Comparison::Greater,
            Comparison::LessOrEqual => Comparison::GreaterOrEqual,
            Comparison::Greater => Comparison::Less,
            Comparison::GreaterOrEqual => Comparison::LessOrEqual,
            symmetric => symmetric,
        }
    }

    pub(super) fn holds(self, ordering: Ordering) -> bool {
        match self {
            Comparison::Equal => ordering.is_eq(),
            Comparison::NotEqual => ordering.is_ne(),
            Comparison::Less => ordering.is_lt(),
            Comparison::LessOrEqual => ordering.is_le(),
            Comparison::Greater => ordering.is_gt(),
            Comparison::GreaterOrEqual => ordering.is_ge(),
        }
    }

    pub(super) fn needs_order(self) -> bool {
        !matches!(self, Comparison::Equal | Comparison::NotEqual)
    }
}
