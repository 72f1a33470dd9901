//! What can be wrong with a recording.

use std::{fmt, io};

use tracer_core::model::{Name, ParseError};

/// Several times the longest record that podhold writes.
pub const LONGEST_LINE: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {origin}")]
    Read { origin: Name, source: io::Error },
    #[error("{origin} is {what}, not a recording: {advice}")]
    Foreign {
        origin: Name,
        what: &'static str,
        advice: &'static str,
    },
    #[error("{origin}, line {number}: {fault}")]
    Line {
        origin: Name,
        number: u64,
        fault: Fault,
    },
}

/// What is wrong with one line.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it is longer than the limit of {} MiB", LONGEST_LINE >> 20)]
    TooLong,
    #[error("byte {0} is not valid text: save the file as UTF-8 or UTF-16")]
    NotText(usize),
    #[error("a recording has one record on each line, and this is a list: use `jq -c '.[]'`")]
    List,
    #[error("a recording has one record on each line, and this is indented JSON: use `jq -c`")]
    Indented,
    #[error(transparent)]
    Parse(ParseError),
}

impl Fault {
    pub(super) fn of(error: ParseError, line: &str) -> Self {
        let items = line.strip_prefix('[').map(str::trim_start);
        match items {
            Some(items) if items.is_empty() || items.starts_with('{') => Self::List,
            _ => Self::Parse(error),
        }
    }
}

/// The recording ends too early, as one does whose writer was killed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CutOff {
    pub origin: Name,
    /// `None` if no part of the next record is left.
    pub line: Option<u64>,
}

impl fmt::Display for CutOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = &self.origin;
        match self.line {
            Some(line) => write!(
                f,
                "{origin}, line {line}: the last record is cut off, and is left out"
            ),
            None => write!(f, "{origin} is cut off after its last whole record"),
        }
    }
}
