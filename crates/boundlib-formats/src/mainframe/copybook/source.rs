//! Copybook text to tokens: the reference formats, comments and continuations.

/// A fault in a copybook, with its line counted from 1.
#[derive(Debug)]
pub(super) struct Mistake {
    pub line: usize,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Lexeme {
    Word(String),
    /// A quoted value. No layout depends on one, so its text is not kept.
    Literal,
    Period,
}

#[derive(Debug, Clone)]
pub(super) struct Token {
    pub lexeme: Lexeme,
    pub line: usize,
}

/// Which columns of a line hold code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SourceFormat {
    /// All of them.
    Free,
    /// From column 8 on, after a sequence area and an indicator.
    Variable,
    /// Columns 8 to 72.
    Fixed,
}

const INDICATOR_COLUMN: usize = 6;
const CODE_END_COLUMN: usize = 72;
const TAB_WIDTH: usize = 8;

/// The tokens, as far as the first mistake.
pub(super) fn tokenize(text: &str, format: SourceFormat) -> (Vec<Token>, Option<Mistake>) {
    let mut scanner = Scanner { tokens: Vec::new(), open_quote: None };
    let mistake = scan(&mut scanner, text, format).err();
    (scanner.tokens, mistake)
}

fn scan(scanner: &mut Scanner, text: &str, format: SourceFormat) -> Result<(), Mistake> {
    for (index, line) in text.split('\n').enumerate() {
        let number = index + 1;
        let columns = expand(line);
        let (indicator, code) = match format {
            SourceFormat::Free => (' ', &columns[..]),
            _ if columns.len() <= INDICATOR_COLUMN => continue,
            SourceFormat::Variable => (columns[INDICATOR_COLUMN], &columns[INDICATOR_COLUMN + 1..]),
            SourceFormat::Fixed => (
                columns[INDICATOR_COLUMN],
                &columns[INDICATOR_COLUMN + 1..columns.len().min(CODE_END_COLUMN)],
            ),
        };
        let first = code.iter().position(|&c| c != ' ').unwrap_or(code.len());
        let code = &code[first..];
        match indicator {
            '*' | '/' | '$' | 'D' | 'd' => {}
            ' ' if is_comment_or_directive(code) => {}
            ' ' => scanner.line(code, number)?,
            '-' => scanner.continuation(code, number)?,
            other => {
                let message = format!("column 7 holds {other:?}, which is not a blank, * or -");
                return Err(Mistake { line: number, message });
            }
        }
    }
    scanner.check_closed()
}

fn expand(line: &str) -> Vec<char> {
    let mut columns = Vec::with_capacity(line.len());
    for c in line.chars() {
        match c {
            '\t' => columns.resize((columns.len() / TAB_WIDTH + 1) * TAB_WIDTH, ' '),
            '\u{feff}' => {}
            '\0' | '\u{1a}' => columns.push(' '),
            c if c.is_whitespace() => columns.push(' '),
            // Word processors curl quotes.
            '\u{2018}' | '\u{2019}' => columns.push('\''),
            '\u{201c}' | '\u{201d}' => columns.push('"'),
            c => columns.push(c),
        }
    }
    columns
}

fn is_comment_or_directive(code: &[char]) -> bool {
    let text: String = code.iter().collect::<String>().to_ascii_uppercase();
    let text = text.trim_end().trim_end_matches('.');
    // A picture such as ***9.99 may begin a line too.
    let is_picture = text.contains('9') && text.chars().all(|c| "*9,.+-$CRDB".contains(c));
    (text.starts_with('*') && !is_picture)
        || text.starts_with(">>")
        || matches!(text, "" | "/" | "EJECT" | "SKIP1" | "SKIP2" | "SKIP3")
}

struct Scanner {
    tokens: Vec<Token>,
    /// The quote and line of a literal that ran to the end of its line.
    open_quote: Option<(char, usize)>,
}

impl Scanner {
    fn check_closed(&self) -> Result<(), Mistake> {
        match self.open_quote {
            Some((_, line)) => Err(Mistake { line, message: "a quoted value is never closed".into() }),
            None => Ok(()),
        }
    }

    fn line(&mut self, mut code: &[char], line: usize) -> Result<(), Mistake> {
        self.check_closed()?;
        while let Some(&c) = code.first() {
            let ends_at =
                |at: usize| code.get(at).is_none_or(|&c| c == ' ') || code[at..].starts_with(&['*', '>']);
            let is_separator = |at: usize| matches!(code[at], '.' | ',' | ';') && ends_at(at + 1);
            if code.starts_with(&['*', '>']) {
                break;
            } else if c == ' ' || is_separator(0) {
                if c == '.' {
                    self.tokens.push(Token { lexeme: Lexeme::Period, line });
                }
                code = &code[1..];
            } else {
                let is_quote = |at: usize| matches!(code[at], '\'' | '"');
                let end =
                    (0..).find(|&at| ends_at(at) || is_separator(at) || is_quote(at)).unwrap_or(code.len());
                let word: String = code[..end].iter().collect();
                let is_prefix = ["", "X", "N", "G", "Z", "NX"].iter().any(|p| p.eq_ignore_ascii_case(&word));
                if is_prefix && end < code.len() && is_quote(end) {
                    self.tokens.push(Token { lexeme: Lexeme::Literal, line });
                    code = self.skip_literal(&code[end + 1..], code[end], line);
                } else {
                    self.tokens.push(Token { lexeme: Lexeme::Word(word), line });
                    code = &code[end..];
                }
            }
        }
        Ok(())
    }

    fn skip_literal<'a>(&mut self, mut code: &'a [char], quote: char, line: usize) -> &'a [char] {
        while let Some(at) = code.iter().position(|&c| c == quote) {
            if code.get(at + 1) != Some(&quote) {
                return &code[at + 1..];
            }
            code = &code[at + 2..];
        }
        self.open_quote = Some((quote, line));
        &[]
    }

    fn continuation(&mut self, code: &[char], line: usize) -> Result<(), Mistake> {
        if let Some((quote, _)) = self.open_quote.take() {
            let Some(rest) = code.strip_prefix(&[quote]) else {
                return Err(Mistake { line, message: format!("a continued value must resume with {quote}") });
            };
            let rest = self.skip_literal(rest, quote, line);
            return if rest.is_empty() { Ok(()) } else { self.line(rest, line) };
        }
        let joint = self.tokens.len();
        self.line(code, line)?;
        if joint > 0
            && let [before, after, ..] = &mut self.tokens[joint - 1..]
            && let (Lexeme::Word(head), Lexeme::Word(tail)) = (&mut before.lexeme, &after.lexeme)
        {
            head.push_str(tail);
            self.tokens.remove(joint);
        }
        Ok(())
    }
}
