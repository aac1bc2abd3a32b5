//! SAS formats such as `DATE9.` and `COMMA12.2`. A format is all that marks a number as a date.

use std::fmt;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct DisplayFormat {
    pub name: String,
    pub width: u16,
    pub decimals: u16,
}

/// What a stored number counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Number,
    Date,
    /// Days with a fraction, which make a timestamp.
    FractionalDate,
    Timestamp,
    Time,
    Duration,
}

#[rustfmt::skip]
const DATES: &[&str] = &[
    "B8601DA", "DATE", "DAY", "DOWNAME", "E8601DA", "HDATE", "HEBDATE", "IS8601DA", "JULDAY", "JULIAN", "MINGUO",
    "MONNAME", "MONTH", "MONYY", "ND8601DA", "NENGO", "PDJULG", "PDJULI", "QTR", "QTRR", "WEEKDATE", "WEEKDATX",
    "WEEKDAY", "WEEKU", "WEEKV", "WEEKW", "WORDDATE", "WORDDATX", "YEAR", "YYMON", "YYQZ", "YYWEEKU", "YYWEEKV",
    "YYWEEKW",
];
/// These also come with a letter for their separator.
const SEPARATED_DATES: &[&str] = &["DDMMYY", "MMDDYY", "MMYY", "YYMM", "YYMMDD", "YYQ", "YYQR"];
/// `DTDATE` and `E8601DN` print only a date, but of a datetime.
#[rustfmt::skip]
const DATETIMES: &[&str] = &[
    "B8601DN", "B8601DT", "B8601DX", "B8601DZ", "B8601LX", "DATEAMPM", "DATETIME", "DTDATE", "DTMONYY", "DTWEEKV",
    "DTWKDATX", "DTYEAR", "DTYYQC", "E8601DN", "E8601DT", "E8601DX", "E8601DZ", "E8601LX", "IS8601DN", "IS8601DT",
    "IS8601DZ", "MDYAMPM",
];
#[rustfmt::skip]
const TIMES: &[&str] = &[
    "B8601LZ", "B8601TM", "B8601TX", "B8601TZ", "E8601LZ", "E8601TM", "E8601TX", "E8601TZ", "HHMM", "HOUR",
    "IS8601LZ", "IS8601TM", "IS8601TZ", "MMSS", "NLTIMAP", "NLTIME", "TIME", "TIMEAMPM", "TOD",
];
/// The languages of formats such as `DEUDFDD`.
#[rustfmt::skip]
const LANGUAGES: &[&str] = &[
    "AFR", "CAT", "CRO", "CSY", "DAN", "DES", "DEU", "ENG", "ESP", "EUR", "FIN", "FRA", "FRS", "HUN", "ITA", "MAC",
    "NLD", "NOR", "POL", "PTG", "RUS", "SLO", "SVE",
];

impl DisplayFormat {
    pub fn new(name: &[u8], width: u16, decimals: u16) -> Self {
        let name = String::from_utf8_lossy(super::trim(name));
        // Some writers leave the width in the name.
        match Self::parse(name.trim()) {
            Some(parsed) if parsed.width > 0 => parsed,
            _ => Self { name: name.trim().trim_end_matches('.').to_owned(), width, decimals },
        }
    }

    /// Takes `DATE9.`, `DATE9`, `$CHAR20.`, `8.2` and the like.
    pub fn parse(text: &str) -> Option<Self> {
        let (head, decimals) = text.split_once('.').unwrap_or((text, ""));
        let name = head.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse().ok() };
        let bare = name.strip_prefix('$').unwrap_or(name);
        let is_name = !bare.starts_with(|c: char| c.is_ascii_digit())
            && bare.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name.then_some(Self {
            name: name.to_owned(),
            width: number(&head[name.len()..])?,
            decimals: number(decimals)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Names match exactly, since a user's own `MONTHFMT` or `YEAR_F` marks no date.
    pub fn meaning(&self) -> Meaning {
        let name = self.name.to_ascii_uppercase();
        let name = name.as_str();
        let unseparated = name.strip_suffix(['B', 'C', 'D', 'N', 'P', 'S']).unwrap_or(name);
        let national = LANGUAGES.iter().find_map(|language| name.strip_prefix(language)?.strip_prefix("DF"));
        if DATETIMES.contains(&name) || name.starts_with("NLDATM") || national == Some("DT") {
            Meaning::Timestamp
        } else if DATES.contains(&name)
            || SEPARATED_DATES.iter().any(|&date| date == name || date == unseparated)
            || name.starts_with("NLDATE")
            || matches!(national, Some("DD" | "DE" | "DN" | "DWN" | "MN" | "MY" | "WDX" | "WKX"))
        {
            Meaning::Date
        } else if TIMES.contains(&name) {
            Meaning::Time
        } else {
            Meaning::Number
        }
    }

    /// Whether this prints the time of day of a datetime as readily as a time.
    pub fn takes_datetimes(&self) -> bool {
        ["TOD", "TIMEAMPM"].iter().any(|name| name.eq_ignore_ascii_case(&self.name))
    }
}

impl fmt::Display for DisplayFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |number: u16| if number > 0 { number.to_string() } else { String::new() };
        write!(f, "{}{}.{}", self.name, shown(self.width), shown(self.decimals))
    }
}
