//! Records as they are read back, from any release or from another program.
//!
//! [`record`](crate::record) says exactly what podhold writes. This side asks for as
//! little as it can: unknown types and fields are passed over, an enum's value stays
//! text, and `null` is the same as a missing field.

mod body;
mod field;
mod finding;
#[cfg(test)]
mod tests;

use std::fmt;

use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

pub use self::body::{Call, Loss, PhaseName, PhaseSpan, Start, Teardown};
pub use self::finding::{FailedCall, Finding, Holder};
use crate::model::record::{self, SCHEMA};
use crate::model::{Name, text};

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub time: Timestamp,
    pub node: Option<Name>,
    pub seq: Option<u64>,
    pub pod: Option<Pod>,
    pub teardown_started_at: Option<Timestamp>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Start(Start),
    Call(Call),
    Phase(PhaseSpan),
    Finding(Box<Finding>),
    Teardown(Teardown),
    Loss(Loss),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub uid: Name,
    pub namespace: Option<Name>,
    pub name: Option<Name>,
    #[serde(default, deserialize_with = "field::or_default")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub name_guessed: bool,
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, "{namespace}/{name}"),
            (None, Some(name)) => write!(f, "{name}"),
            (_, None) => write!(f, "{}", self.uid),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("it has schema {0}, and this podhold reads up to schema {SCHEMA}: use a newer podhold")]
    NewerSchema(u64),
    /// The line ends before its JSON does.
    #[error("the record is cut off")]
    CutOff,
    #[error("not a JSON object: it starts with `{0}`")]
    NotAnObject(Name),
    #[error("{0}")]
    Invalid(String),
}

impl From<serde_json::Error> for ParseError {
    fn from(error: serde_json::Error) -> Self {
        // serde_json counts lines within the record, and quotes values at any length.
        let message = error.to_string();
        let place = format!(" at line {} column {}", error.line(), error.column());
        let mut message = message.strip_suffix(&place).unwrap_or(&message).to_owned();
        if let Some((end, _)) = message.char_indices().nth(200) {
            message.replace_range(end.., "…");
        }
        let (message, column) = (text::printable(&message), error.column());
        Self::Invalid(format!("{message} (column {column})"))
    }
}

/// What decides how the rest is read. A newer schema may have changed anything else.
#[derive(Deserialize)]
struct Head {
    #[serde(deserialize_with = "field::whole")]
    schema: u64,
    #[serde(rename = "type")]
    kind: Option<Name>,
}

/// What is left of the head if `type` is not text.
#[derive(Deserialize)]
struct Version {
    #[serde(deserialize_with = "field::whole")]
    schema: u64,
}

#[derive(Deserialize)]
struct Envelope {
    time: Timestamp,
    node: Option<Name>,
    #[serde(default, deserialize_with = "field::optional_whole")]
    seq: Option<u64>,
    pod_uid: Option<Name>,
    namespace: Option<Name>,
    name: Option<Name>,
    #[serde(default, deserialize_with = "field::or_default")]
    name_guessed: bool,
    teardown_started_at: Option<Timestamp>,
}

/// Whether more text could make the line valid JSON. The digit completes a number
/// that ends in `.` or `e`, which serde_json takes for a bad one.
fn is_cut_off(line: &str) -> bool {
    let ends_early =
        |line: &str| serde_json::from_str::<IgnoredAny>(line).is_err_and(|error| error.is_eof());
    ends_early(line) || ends_early(&format!("{line}0"))
}

/// Tracking the place of an error is slow, so it is done on a second attempt.
fn read<Part: DeserializeOwned>(line: &str) -> Result<Part, ParseError> {
    serde_json::from_str(line).map_err(|error| {
        let mut again = serde_json::Deserializer::from_str(line);
        let tracked = serde_path_to_error::deserialize::<_, Part>(&mut again).err();
        let field = tracked.map(|error| error.path().to_string());
        match (
            field.filter(|field| field != "." && field != "?"),
            error.into(),
        ) {
            (Some(field), ParseError::Invalid(reason)) => {
                let field = text::printable(&field[..field.floor_char_boundary(80)]);
                ParseError::Invalid(format!("in `{field}`: {reason}"))
            }
            (_, error) => error,
        }
    })
}

impl Record {
    /// Reads one line. `None` is a record of a type that this release does not know.
    pub fn parse(line: &str) -> Result<Option<Self>, ParseError> {
        // serde would fill a struct from an array too.
        if !line.trim_start().starts_with('{') {
            let start = &line[..line.floor_char_boundary(32)];
            return Err(ParseError::NotAnObject(Name::new(start)));
        }
        let head = read(line)
            .or_else(|_| read(line).map(|Version { schema }| Head { schema, kind: None }));
        let head = head.map_err(|error| match is_cut_off(line) {
            true => ParseError::CutOff,
            false => error,
        })?;
        match head.schema {
            0 => return Err(ParseError::Invalid("there is no schema 0".into())),
            schema if schema > SCHEMA.into() => return Err(ParseError::NewerSchema(schema)),
            _ => {}
        }
        let body = match head.kind.as_ref().map(Name::as_str) {
            Some("start") => Body::Start(read(line)?),
            Some("call") => Body::Call(read(line)?),
            Some("phase") => Body::Phase(read(line)?),
            Some("finding") => Body::Finding(read(line)?),
            Some("teardown") => Body::Teardown(read(line)?),
            Some("loss") => Body::Loss(read(line)?),
            Some(_) => return Ok(None),
            None => return Err(ParseError::Invalid("it has no `type` that is text".into())),
        };
        let envelope: Envelope = read(line)?;
        Ok(Some(Self {
            time: envelope.time,
            node: envelope.node,
            seq: envelope.seq,
            pod: envelope.pod_uid.map(|uid| Pod {
                uid,
                namespace: envelope.namespace,
                name: envelope.name,
                name_guessed: envelope.name_guessed,
            }),
            teardown_started_at: envelope.teardown_started_at,
            body,
        }))
    }

    /// A live record as a reader of its recording would see it.
    pub fn from_written(record: &record::Record) -> Result<Option<Self>, ParseError> {
        Self::parse(&serde_json::to_string(record)?)
    }

    /// When what the record describes began. Without `started_at`, a record is taken
    /// to have been written as it ended.
    pub fn started_at(&self) -> Timestamp {
        let (started_at, duration) = match &self.body {
            Body::Call(call) => (None, call.duration),
            Body::Phase(phase) => (phase.started_at, phase.duration),
            Body::Teardown(teardown) => (teardown.started_at, teardown.duration),
            Body::Start(_) | Body::Finding(_) | Body::Loss(_) => return self.time,
        };
        started_at.unwrap_or_else(|| self.time.checked_sub(duration.0).unwrap_or(self.time))
    }
}
