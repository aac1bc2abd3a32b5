//! The user's map from jobs and users to departments.

use std::io::{self, Read};

/// The department of a record that no rule matches.
const NONE: &str = "(no department)";
const COLUMNS: [&str; 3] = ["department", "job", "user"];

/// Rules, of which the first that matches a record gives its department.
#[derive(Clone, Debug, Default)]
pub struct Departments {
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    department: String,
    job: String,
    user: String,
}

impl Departments {
    /// Reads CSV with the column `department`, and `job`, `user` or both. Other columns are passed over. An empty cell
    /// matches any name, and one that ends in `*` any name that starts so.
    pub fn read(text: impl Read) -> io::Result<Departments> {
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
        let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text);
        let header = reader.headers()?;
        let columns = COLUMNS.map(|name| header.iter().position(|cell| cell.eq_ignore_ascii_case(name)));
        if matches!(columns, [None, ..] | [_, None, None]) {
            return Err(invalid(
                "its first line must name the column department, and job, user or both".into(),
            ));
        }
        let rules = reader.records().map(|row| {
            let row = row?;
            let [department, job, user] =
                columns.map(|column| column.and_then(|index| row.get(index)).unwrap_or_default().to_owned());
            if department.is_empty() {
                let line = row.position().map_or(0, csv::Position::line);
                return Err(invalid(format!("line {line} has no department; give it one, or remove it")));
            }
            Ok(Rule { department, job, user })
        });
        Ok(Departments { rules: rules.collect::<io::Result<_>>()? })
    }

    pub(super) fn of(&self, job: &str, user: &str) -> &str {
        let rule = self.rules.iter().find(|rule| matches(&rule.job, job) && matches(&rule.user, user));
        rule.map_or(NONE, |rule| &rule.department)
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.is_empty() || pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
