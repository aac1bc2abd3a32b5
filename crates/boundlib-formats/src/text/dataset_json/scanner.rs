//! A JSON text, one value at a time, so that a file of any size takes the memory of one row.

use std::io::{BufRead, BufReader, Read};

use crate::text::json::Strings;
use crate::{Error, Result};

/// A row, or the description of the columns.
const VALUE_BYTES_MAX: usize = 16 << 20;

pub(super) struct Scanner {
    text: BufReader<Box<dyn Read + Send>>,
    value: Vec<u8>,
}

pub(super) fn invalid(what: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("{what}. It is not valid Dataset-JSON 1.1, or was cut short."))
}

impl Scanner {
    pub fn new(text: Box<dyn Read + Send>) -> Self {
        Self { text: BufReader::with_capacity(1 << 16, text), value: Vec::new() }
    }

    /// The next byte that is neither blank nor a separator, which stays unread.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let buffered = self.text.fill_buf()?;
            let blanks = buffered
                .iter()
                .take_while(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | b':'))
                .count();
            let next = buffered.get(blanks).copied();
            self.text.consume(blanks);
            if next.is_some() || blanks == 0 {
                return Ok(next);
            }
        }
    }

    pub fn accept(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(byte);
        self.text.consume(is_next.into());
        Ok(is_next)
    }

    pub fn value(&mut self) -> Result<&[u8]> {
        self.peek()?;
        self.value.clear();
        let (mut strings, mut depth) = (Strings::default(), 0usize);
        loop {
            let buffered = self.text.fill_buf()?;
            if buffered.is_empty() {
                return Err(invalid("the file ends inside its object"));
            }
            let end = buffered.iter().enumerate().find_map(|(at, &byte)| {
                match (strings.is_outside(byte), byte, depth) {
                    (true, b'[' | b'{', _) => {
                        depth += 1;
                        None
                    }
                    (true, b']' | b'}', 2..) => {
                        depth -= 1;
                        None
                    }
                    (true, b']' | b'}', 1) | (true, b'"', 0) => Some(at + 1),
                    (true, b']' | b'}' | b',', 0) => Some(at),
                    _ => None,
                }
            });
            let length = end.unwrap_or(buffered.len());
            self.value.extend_from_slice(&buffered[..length]);
            self.text.consume(length);
            if self.value.len() > VALUE_BYTES_MAX {
                return Err(Error::Limit("a row or an attribute is longer than the limit of 16 MiB.".into()));
            } else if end.is_some() {
                return if self.value.is_empty() {
                    Err(invalid("a bracket closes nothing"))
                } else {
                    Ok(&self.value)
                };
            }
        }
    }

    /// The name of the object's next attribute, or `None` at its end.
    pub fn key(&mut self) -> Result<Option<String>> {
        if self.accept(b'}')? {
            Ok(None)
        } else {
            serde_json::from_slice(self.value()?).map_err(|_| invalid("an attribute has no name"))
        }
    }
}
