//! Tokens to data description entries: a level, a name and clauses.

use super::source::{Lexeme, Mistake, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Usage {
    Display,
    Binary,
    /// COMP-5: binary, in the byte order of the machine.
    Native,
    /// COMP-X: binary, in the fewest bytes.
    Compact,
    Packed,
    /// COMP-6: packed, with no sign.
    BarePacked,
    /// DISPLAY-1.
    DoubleByte,
    Float,
    Double,
    Pointer,
    National,
}

#[derive(Debug, Clone, Copy, Default)]
pub(in crate::mainframe) struct SignClause {
    pub leading: bool,
    pub separate: bool,
}

#[derive(Debug, Clone)]
pub(in crate::mainframe) struct Occurs {
    pub max: usize,
    /// The counter's name, then the groups that qualify it, innermost first.
    pub depending_on: Option<Vec<String>>,
}

#[derive(Debug, Default)]
pub(super) struct Entry {
    pub line: usize,
    pub level: u8,
    /// `None` for FILLER.
    pub name: Option<String>,
    pub picture: Option<String>,
    pub usage: Option<Usage>,
    pub sign: Option<SignClause>,
    pub occurs: Option<Occurs>,
    pub redefines: Option<String>,
    pub synchronized: bool,
    pub justified: bool,
    pub blank_when_zero: bool,
}

#[derive(Debug, Default)]
pub(super) struct Entries {
    pub list: Vec<Entry>,
    pub decimal_comma: bool,
}

/// COBOL allows 30 characters, and some compilers 63.
const NAME_BYTES_MAX: usize = 80;
const ENTRIES_MAX: usize = 50_000;

#[rustfmt::skip]
const CLAUSE_WORDS: &[&str] = &[
    "PIC", "PICTURE", "USAGE", "SIGN", "LEADING", "TRAILING", "OCCURS", "REDEFINES", "RENAMES", "SYNC",
    "SYNCHRONIZED", "SYNCHRONISED", "JUST", "JUSTIFIED", "BLANK", "VALUE", "VALUES", "EXTERNAL", "GLOBAL",
    "VOLATILE", "IS", "INDEXED", "ASCENDING", "DESCENDING", "DEPENDING",
];
#[rustfmt::skip]
const CONSTANTS: &[&str] = &[
    "ZERO", "ZEROS", "ZEROES", "SPACE", "SPACES", "LOW-VALUE", "LOW-VALUES", "HIGH-VALUE", "HIGH-VALUES",
    "QUOTE", "QUOTES", "NULL", "NULLS",
];
const CONDITION_WORDS: &[&str] =
    &["VALUE", "VALUES", "IS", "ARE", "THRU", "THROUGH", "ALL", "WHEN", "SET", "TO", "FALSE", "&"];

fn is_one_of(word: &str, list: &[&str]) -> bool {
    list.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn usage_named(word: &str) -> Option<Usage> {
    Some(match word.to_ascii_uppercase().replace("COMPUTATIONAL", "COMP").as_str() {
        "DISPLAY" => Usage::Display,
        "DISPLAY-1" => Usage::DoubleByte,
        "COMP-X" => Usage::Compact,
        "COMP-6" => Usage::BarePacked,
        "BINARY" | "COMP" | "COMP-0" | "COMP-4" => Usage::Binary,
        "COMP-5" => Usage::Native,
        "COMP-3" | "PACKED-DECIMAL" => Usage::Packed,
        "COMP-1" => Usage::Float,
        "COMP-2" => Usage::Double,
        "INDEX" | "POINTER" => Usage::Pointer,
        "NATIONAL" => Usage::National,
        _ => return None,
    })
}

fn is_name(word: &str) -> bool {
    word.len() <= NAME_BYTES_MAX
        && word.chars().any(char::is_alphabetic)
        && word.chars().all(|c| c.is_alphanumeric() || "-_:#@$()".contains(c))
        && !is_one_of(word, CLAUSE_WORDS)
        && usage_named(word).is_none()
}

fn is_number(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        && word.chars().all(|c| c.is_ascii_digit() || "+-.,Ee".contains(c))
}

pub(super) fn parse(tokens: &[Token]) -> Result<Entries, Mistake> {
    let mut parser = Parser { tokens, at: 0 };
    let mut entries = Entries::default();
    while let Some(token) = tokens.get(parser.at) {
        if token.lexeme == Lexeme::Period {
            parser.at += 1;
        } else if entries.list.len() == ENTRIES_MAX {
            return Err(parser.mistake(format!("there are more entries than the limit of {ENTRIES_MAX}")));
        } else if parser.accept(&["DECIMAL-POINT"]) {
            parser.accept(&["IS"]);
            entries.decimal_comma = parser.accept(&["COMMA"]);
        } else {
            entries.list.extend(parser.entry(token.line)?);
        }
    }
    Ok(entries)
}

struct Parser<'a> {
    tokens: &'a [Token],
    at: usize,
}

impl<'a> Parser<'a> {
    fn word(&self) -> Option<&'a str> {
        match &self.tokens.get(self.at)?.lexeme {
            Lexeme::Word(word) => Some(word),
            _ => None,
        }
    }

    fn take_if(&mut self, test: impl Fn(&str) -> bool) -> Option<&'a str> {
        let word = self.word().filter(|word| test(word))?;
        self.at += 1;
        Some(word)
    }

    fn accept(&mut self, words: &[&str]) -> bool {
        self.take_if(|word| is_one_of(word, words)).is_some()
    }

    fn at_end_of_entry(&self) -> bool {
        self.tokens.get(self.at).is_none_or(|token| token.lexeme == Lexeme::Period)
    }

    fn mistake(&self, message: String) -> Mistake {
        let line = self.tokens.get(self.at).or(self.tokens.last()).map_or(1, |token| token.line);
        Mistake { line, message }
    }

    fn expected(&self, what: &str) -> Mistake {
        let found = match self.tokens.get(self.at).map(|token| &token.lexeme) {
            Some(Lexeme::Word(word)) => format!("{:?}", word.chars().take(40).collect::<String>()),
            Some(Lexeme::Literal) => "a quoted value".into(),
            Some(Lexeme::Period) => "a period".into(),
            None => "the end of the copybook".into(),
        };
        self.mistake(format!("expected {what}, found {found}"))
    }

    fn name(&mut self) -> Result<String, Mistake> {
        self.take_if(is_name).map(str::to_owned).ok_or_else(|| self.expected("a field name"))
    }

    fn number(&mut self, what: &str, digits_max: usize) -> Result<usize, Mistake> {
        self.take_if(|word| word.len() <= digits_max && word.bytes().all(|b| b.is_ascii_digit()))
            .and_then(|word| word.parse().ok())
            .ok_or_else(|| self.expected(what))
    }

    fn literal(&mut self) -> bool {
        let quoted = self.tokens.get(self.at).is_some_and(|token| token.lexeme == Lexeme::Literal);
        self.at += usize::from(quoted);
        quoted || self.take_if(|word| is_number(word) || is_one_of(word, CONSTANTS)).is_some()
    }

    /// `None` for the levels that take no space.
    fn entry(&mut self, line: usize) -> Result<Option<Entry>, Mistake> {
        if self.accept(&["COPY"]) {
            return Err(self.mistake("COPY is not followed; paste the copied lines in its place".into()));
        }
        let level = match self.number("a level number", 2)? {
            level @ 1..=49 => level as u8,
            77 => 1,
            level @ (66 | 78 | 88) => return self.skip_entry(level).map(|()| None),
            level => return Err(Mistake { line, message: format!("{level} is not a COBOL level number") }),
        };
        let name = self.take_if(is_name).filter(|name| !name.eq_ignore_ascii_case("FILLER"));
        let mut entry = Entry { line, level, name: name.map(str::to_owned), ..Entry::default() };
        while !self.at_end_of_entry() {
            self.clause(&mut entry)?;
        }
        Ok(Some(entry))
    }

    /// Checks the words it skips, so that a forgotten period cannot swallow the next field.
    fn skip_entry(&mut self, level: usize) -> Result<(), Mistake> {
        self.name()?;
        self.accept(&["RENAMES"]);
        while !self.at_end_of_entry() {
            let fits = match level {
                66 => self.take_if(is_name).is_some(),
                _ => self.literal() || self.accept(CONDITION_WORDS),
            };
            if !fits {
                return Err(self.expected(&format!("the period that ends a level {level} entry")));
            }
        }
        Ok(())
    }

    fn clause(&mut self, entry: &mut Entry) -> Result<(), Mistake> {
        if self.accept(&["PIC", "PICTURE"]) {
            self.accept(&["IS"]);
            let mut picture = self.take_if(|_| true).ok_or_else(|| self.expected("a picture"))?.to_owned();
            while let Some(rest) = self.take_if(|word| word.starts_with('(')) {
                picture.push_str(rest);
            }
            if entry.picture.replace(picture.to_ascii_uppercase()).is_some() {
                return Err(self.mistake("a field has two pictures; is a period missing?".into()));
            }
        } else if let Some(word) = self.take_if(|word| usage_named(word).is_some()) {
            entry.usage = usage_named(word);
        } else if self.word().is_some_and(|word| is_one_of(word, &["LEADING", "TRAILING"])) {
            let leading = self.accept(&["LEADING"]);
            self.accept(&["TRAILING"]);
            entry.sign = Some(SignClause { leading, separate: self.accept(&["SEPARATE"]) });
            self.accept(&["CHARACTER"]);
        } else if self.accept(&["OCCURS"]) {
            entry.occurs = Some(self.occurs()?);
        } else if self.accept(&["ASCENDING", "DESCENDING", "INDEXED"]) {
            self.skip_keys();
        } else if self.accept(&["REDEFINES"]) {
            entry.redefines = Some(self.name()?);
        } else if self.accept(&["SYNC", "SYNCHRONIZED", "SYNCHRONISED"]) {
            self.accept(&["LEFT", "RIGHT"]);
            entry.synchronized = true;
        } else if self.accept(&["JUST", "JUSTIFIED"]) {
            self.accept(&["RIGHT"]);
            entry.justified = true;
        } else if self.accept(&["BLANK"]) {
            self.accept(&["WHEN"]);
            self.accept(&["ZERO", "ZEROS", "ZEROES"]);
            entry.blank_when_zero = true;
        } else if self.accept(&["VALUE", "VALUES"]) {
            self.accept(&["IS", "ARE"]);
            self.accept(&["ALL"]);
            while self.literal() {
                if !self.accept(&["&"]) {
                    return Ok(());
                }
            }
            return Err(self.expected("a value"));
        } else if !self.accept(&["USAGE", "SIGN", "IS", "EXTERNAL", "GLOBAL", "VOLATILE"]) {
            return Err(self.expected("a period or a clause such as PIC, COMP-3, OCCURS or REDEFINES"));
        }
        Ok(())
    }

    /// Keys and indexes take no space in the record.
    fn skip_keys(&mut self) {
        self.accept(&["KEY", "BY"]);
        self.accept(&["IS"]);
        while self.take_if(is_name).is_some() {}
    }

    fn occurs(&mut self) -> Result<Occurs, Mistake> {
        let mut max = self.number("the number of occurrences", 9)?;
        let ranged = self.accept(&["TO"]);
        if ranged {
            max = self.number("the most occurrences", 9)?;
        }
        if max == 0 {
            return Err(self.mistake("OCCURS must allow at least one occurrence".into()));
        }
        self.accept(&["TIMES"]);
        while self.accept(&["ASCENDING", "DESCENDING", "INDEXED"]) {
            self.skip_keys();
        }
        if !self.accept(&["DEPENDING"]) {
            return if ranged {
                Err(self.expected("DEPENDING ON"))
            } else {
                Ok(Occurs { max, depending_on: None })
            };
        }
        self.accept(&["ON"]);
        let mut path = vec![self.name()?];
        while self.accept(&["OF", "IN"]) {
            path.push(self.name()?);
        }
        Ok(Occurs { max, depending_on: Some(path) })
    }
}
