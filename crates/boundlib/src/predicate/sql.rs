//! SQL text as a filter. The text is only ever parsed.

use std::str::FromStr;
use std::thread;

use sqlparser::ast::{self, BinaryOperator, Expr, InTarget, UnaryOperator, Value};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::filter::{Name, Spelling};
use super::literal::{Misfit, from_hex};
use super::{ColumnPath, Comparison, Filter, Literal};
use crate::error::{Error, Result};
use crate::limits::{FILTER_BYTES_MAX, FILTER_DEPTH_MAX, FILTER_OPERATORS_MAX};

/// An error shows this many characters on either side of the place.
const CONTEXT_CHARS: usize = 40;

/// The parser takes up to 100 KiB of stack for each token that nests. Text of more tokens than this is read on
/// a thread with room for the deepest, whatever stack the caller has.
const SHALLOW_TOKENS_MAX: usize = 8;
const STACK_BYTES: usize = 32 << 20;

const NO_COMPUTING: &str = "a filter compares columns and values, and has no arithmetic or functions. For \
                            those, use an expression of PyArrow or Polars";

#[derive(Debug)]
struct Conditions;

impl Dialect for Conditions {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    /// Otherwise the parser tries each keyword again as a name, which doubles its work at each level.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        keyword != Keyword::NoKeyword
    }

    fn supports_in_empty_list(&self) -> bool {
        true
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Filter> {
        if text.len() > FILTER_BYTES_MAX {
            let length = text.len();
            return Err(Error::Limit(format!(
                "the filter has {length} bytes, and the limit is {FILTER_BYTES_MAX}. Shorten it."
            )));
        }
        let source = Source(text);
        let tokens = Tokenizer::new(&Conditions, text).tokenize_with_location();
        let tokens = source.screen(tokens.map_err(|error| source.error(error.location, &error.message))?)?;
        if tokens.len() <= SHALLOW_TOKENS_MAX {
            return source.parse(tokens);
        }
        thread::scope(|scope| {
            let parser =
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || source.parse(tokens));
            let parser =
                parser.map_err(|cause| Error::io("can't start a thread to read the filter", cause))?;
            parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

pub(super) fn too_deep() -> Error {
    Error::Limit(format!("the filter is nested more than {FILTER_DEPTH_MAX} deep. Flatten it."))
}

enum Operand {
    Column(ColumnPath),
    Literal(Literal),
}

#[derive(Clone, Copy)]
struct Source<'a>(&'a str);

impl Source<'_> {
    fn parse(self, tokens: Vec<TokenWithSpan>) -> Result<Filter> {
        // The parser counts two levels for a pair of parentheses.
        let parser = Parser::new(&Conditions).with_recursion_limit(2 * FILTER_DEPTH_MAX + 2);
        let mut parser = parser.with_tokens_with_locations(tokens);
        let parsed = parser.parse_expr().map_err(|error| match error {
            ParserError::RecursionLimitExceeded => too_deep(),
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                self.located(&message)
            }
        })?;
        match parser.peek_token() {
            TokenWithSpan { token: Token::EOF, .. } => self.condition(&parsed, 0),
            extra => Err(self.error(extra.span.start, "expected `and`, `or` or the end")),
        }
    }

    /// Line 0 is the end of the text.
    fn error(self, at: Location, cause: &str) -> Error {
        let line = at.line.checked_sub(1).and_then(|line| self.0.lines().nth(line as usize));
        let column = if line.is_some() { at.column.saturating_sub(1) as usize } else { usize::MAX };
        let line = line.or(self.0.lines().next_back()).unwrap_or_default();
        let column = column.min(line.chars().count());
        let (first, printable) =
            (column.saturating_sub(CONTEXT_CHARS), |c: char| if c.is_control() { ' ' } else { c });
        let shown: String = line.chars().skip(first).take(2 * CONTEXT_CHARS).map(printable).collect();
        let cause: String = cause.chars().take(4 * CONTEXT_CHARS).map(printable).collect();
        Error::Invalid(format!(
            "can't read the filter: {cause}.\n| {shown}\n| {:>1$}",
            '^',
            column - first + 1
        ))
    }

    /// The parser gives an error's place only in its message.
    fn located(self, message: &str) -> Error {
        let place = message.rsplit_once(" at Line: ").and_then(|(cause, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((cause, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (cause, at) = place.unwrap_or((message, Location::empty()));
        self.error(at, &cause.replace("Expected:", "expected").replace("found: EOF", "found the end"))
    }

    /// Keeps the parser to the part of SQL that filters have. That frees SQL's other keywords, such as `order`
    /// and `date`, to be names, and it bounds the depth of what the parser builds.
    fn screen(self, mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
        use Keyword::*;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let (mut operators, mut follows_operand) = (0, false);
        for index in 0..tokens.len() {
            let (before, rest) = tokens.split_at_mut(index);
            let Some((TokenWithSpan { token, span }, after)) = rest.split_first_mut() else { break };
            let next = after.first().map(|next| &next.token);
            let is_unit = matches!(before, [.., TokenWithSpan { token: Token::Word(word), .. }, _] if word.keyword == INTERVAL);
            let is_operand = match token {
                Token::Word(word) => {
                    match word.keyword {
                        AND | OR | NOT | IN | BETWEEN | IS | NULL | TRUE | FALSE | LIKE | ILIKE => {}
                        DATE | TIME | TIMESTAMP | TIMESTAMPTZ | INTERVAL | ESCAPE
                            if matches!(next, Some(Token::SingleQuotedString(_))) => {}
                        WEEK | DAY | HOUR | MINUTE | SECOND if is_unit => {}
                        _ if next == Some(&Token::LParen) => return Err(self.error(span.start, NO_COMPUTING)),
                        _ => word.keyword = NoKeyword,
                    }
                    operators +=
                        usize::from(matches!(word.keyword, AND | OR | IN | BETWEEN | IS | LIKE | ILIKE));
                    word.keyword == NoKeyword
                }
                Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::HexStringLiteral(_)
                | Token::RParen => true,
                Token::LParen | Token::Comma => false,
                Token::Minus | Token::Plus if !follows_operand && matches!(next, Some(Token::Number(..))) => {
                    false
                }
                Token::Eq
                | Token::DoubleEq
                | Token::Neq
                | Token::Lt
                | Token::LtEq
                | Token::Gt
                | Token::GtEq
                | Token::Period => {
                    operators += 1;
                    false
                }
                Token::Minus | Token::Plus | Token::Mul | Token::Div | Token::Mod => {
                    return Err(self.error(span.start, NO_COMPUTING));
                }
                Token::Ampersand | Token::Pipe | Token::Tilde | Token::Overlap | Token::StringConcat => {
                    return Err(self.error(span.start, "write `and`, `or` and `not`"));
                }
                _ => return Err(self.error(span.start, "this is not part of a condition such as total < 0")),
            };
            follows_operand = is_operand;
        }
        if operators > FILTER_OPERATORS_MAX {
            return Err(Error::Limit(format!(
                "the filter has {operators} operators, and the limit is {FILTER_OPERATORS_MAX}. List values with `in`."
            )));
        }
        Ok(tokens)
    }

    fn condition(self, expr: &Expr, depth: usize) -> Result<Filter> {
        if depth > FILTER_DEPTH_MAX {
            return Err(too_deep());
        }
        let inner = |expr: &Expr| self.condition(expr, depth + 1);
        let is_true = |filter: Filter| Filter::IsTrue(Box::new(filter));
        let unless = |is_negated: &bool, filter: Filter| if *is_negated { !filter } else { filter };
        Ok(match expr {
            Expr::BinaryOp { op: joint @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                // A chain leans to the left, as deep as it is long.
                let (mut chain, mut first) = (Vec::new(), expr);
                while let Expr::BinaryOp { left, op, right } = first
                    && op == joint
                {
                    chain.push(right.as_ref());
                    first = left;
                }
                let parts =
                    [first].into_iter().chain(chain.into_iter().rev()).map(inner).collect::<Result<_>>()?;
                if *joint == BinaryOperator::And { Filter::And(parts) } else { Filter::Or(parts) }
            }
            Expr::BinaryOp { left, op, right } => {
                let comparison = match op {
                    BinaryOperator::Eq => Comparison::Equal,
                    BinaryOperator::NotEq => Comparison::NotEqual,
                    BinaryOperator::Lt => Comparison::Less,
                    BinaryOperator::LtEq => Comparison::LessOrEqual,
                    BinaryOperator::Gt => Comparison::Greater,
                    BinaryOperator::GtEq => Comparison::GreaterOrEqual,
                    _ => return Err(self.error(start_of(right), NO_COMPUTING)),
                };
                self.comparison(left, comparison, right)?
            }
            Expr::Nested(expr) => inner(expr)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => !inner(expr)?,
            Expr::IsTrue(expr) => is_true(inner(expr)?),
            Expr::IsNotTrue(expr) => !is_true(inner(expr)?),
            Expr::IsFalse(expr) => is_true(!inner(expr)?),
            Expr::IsNotFalse(expr) => !is_true(!inner(expr)?),
            Expr::IsNull(expr) => Filter::IsNull(self.column(expr)?),
            Expr::IsNotNull(expr) => !Filter::IsNull(self.column(expr)?),
            Expr::Between { expr, negated, low, high } => {
                let low = self.comparison(expr, Comparison::GreaterOrEqual, low)?;
                unless(negated, Filter::And(vec![low, self.comparison(expr, Comparison::LessOrEqual, high)?]))
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                let literals = list.iter().map(|item| self.literal(item)).collect::<Result<_>>()?;
                unless(negated, Filter::In(self.column(expr)?, literals))
            }
            Expr::Like { negated, expr: column, pattern, escape_char, .. }
            | Expr::ILike { negated, expr: column, pattern, escape_char, .. } => {
                let escape = escape_char.as_ref().map(|escape| {
                    self.text(escape)?
                        .parse()
                        .map_err(|_| self.error(start_of(escape), "expected one character"))
                });
                let (column, pattern, escape) =
                    (self.column(column)?, self.text(pattern)?, escape.transpose()?);
                unless(
                    negated,
                    Filter::Like {
                        column,
                        pattern,
                        escape,
                        ignores_case: matches!(expr, Expr::ILike { .. }),
                    },
                )
            }
            _ => match self.operand(expr)? {
                Operand::Column(column) => Filter::Compare(column, Comparison::Equal, Literal::Boolean(true)),
                Operand::Literal(Literal::Boolean(truth)) => Filter::Constant(Some(truth)),
                Operand::Literal(Literal::Null) => Filter::Constant(None),
                Operand::Literal(_) => {
                    return Err(self.error(start_of(expr), "expected a condition, such as total < 0"));
                }
            },
        })
    }

    fn comparison(self, left: &Expr, comparison: Comparison, right: &Expr) -> Result<Filter> {
        Ok(match (self.operand(left)?, self.operand(right)?) {
            (Operand::Column(a), Operand::Column(b)) => Filter::CompareColumns(a, comparison, b),
            (Operand::Column(column), Operand::Literal(value)) => Filter::Compare(column, comparison, value),
            (Operand::Literal(value), Operand::Column(column)) => {
                Filter::Compare(column, comparison.mirrored(), value)
            }
            // Programs that build a filter start it with `1 = 1`.
            (Operand::Literal(Literal::Integer(a)), Operand::Literal(Literal::Integer(b))) => {
                Filter::Constant(Some(comparison.holds(a.cmp(&b))))
            }
            _ => {
                let cause = "neither side is a column. A column's name goes bare, or in double quotes";
                return Err(self.error(start_of(left), cause));
            }
        })
    }

    fn column(self, expr: &Expr) -> Result<ColumnPath> {
        match self.operand(expr)? {
            Operand::Column(column) => Ok(column),
            Operand::Literal(_) => {
                Err(self.error(start_of(expr), "expected a column, bare or in double quotes"))
            }
        }
    }

    fn literal(self, expr: &Expr) -> Result<Literal> {
        match self.operand(expr)? {
            Operand::Literal(literal) => Ok(literal),
            Operand::Column(_) => {
                Err(self.error(start_of(expr), "expected a value. Text goes in single quotes"))
            }
        }
    }

    fn text(self, expr: &Expr) -> Result<String> {
        match self.literal(expr)? {
            Literal::Text(text) => Ok(text),
            _ => Err(self.error(start_of(expr), "expected text in single quotes")),
        }
    }

    fn operand(self, expr: &Expr) -> Result<Operand> {
        let path = |names: &[ast::Ident]| {
            let name = |name: &ast::Ident| {
                let spelling = if name.quote_style.is_some() { Spelling::Quoted } else { Spelling::Bare };
                Name { text: name.value.clone(), spelling }
            };
            Ok(Operand::Column(ColumnPath { names: names.iter().map(name).collect() }))
        };
        let literal = match expr {
            Expr::Nested(inner) => return self.operand(inner),
            Expr::Identifier(name) => return path(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(names) => return path(names),
            Expr::Value(value) => plain_literal(&value.value, ""),
            Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                match &**expr {
                    Expr::Value(value) => plain_literal(&value.value, &sign.to_string()),
                    _ => Err(NO_COMPUTING.into()),
                }
            }
            Expr::TypedString(typed) => typed_literal(typed),
            Expr::Interval(interval) => {
                let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
                Literal::duration(format!("{} {unit}", self.text(&interval.value)?).trim())
            }
            _ => Err("expected a column or a value. Join comparisons with `and`".into()),
        };
        literal.map(Operand::Literal).map_err(|cause| self.error(start_of(expr), &cause))
    }
}

fn plain_literal(value: &Value, sign: &str) -> Result<Literal, Misfit> {
    Ok(match value {
        Value::Null => Literal::Null,
        Value::Boolean(value) => Literal::Boolean(*value),
        Value::SingleQuotedString(text) => Literal::Text(text.clone()),
        Value::HexStringLiteral(digits) => {
            Literal::Binary(from_hex(digits).ok_or("expected pairs of hexadecimal digits")?)
        }
        Value::Number(digits, _) => {
            let digits = format!("{sign}{digits}");
            digits.parse().map_or(Literal::Decimal(digits), Literal::Integer)
        }
        _ => return Err("expected a number, or text in single quotes".into()),
    })
}

fn typed_literal(typed: &ast::TypedString) -> Result<Literal, Misfit> {
    match (&typed.data_type, &typed.value.value) {
        (ast::DataType::Time(..), Value::SingleQuotedString(text)) => Literal::time(text),
        (ast::DataType::Date | ast::DataType::Timestamp(..), Value::SingleQuotedString(text)) => {
            Literal::moment(text)
        }
        _ => Err("expected `date`, `time`, `timestamp` or `interval` before text".into()),
    }
}

/// Where an expression's first name or value is. The parser's own spans recurse, as deep as a chain is long.
fn start_of(mut expr: &Expr) -> Location {
    loop {
        expr = match expr {
            Expr::Identifier(name) => return name.span.start,
            Expr::CompoundIdentifier(names) => {
                return names.first().map_or(Location::empty(), |name| name.span.start);
            }
            Expr::Value(value) | Expr::TypedString(ast::TypedString { value, .. }) => {
                return value.span.start;
            }
            Expr::Nested(first)
            | Expr::UnaryOp { expr: first, .. }
            | Expr::BinaryOp { left: first, .. }
            | Expr::Interval(ast::Interval { value: first, .. }) => first,
            _ => return Location::empty(),
        };
    }
}
