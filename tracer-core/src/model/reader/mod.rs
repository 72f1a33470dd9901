//! Reads a record back, from any release or from another program.
//!
//! It asks for as little as it can: unknown types and fields are passed over, an unknown value
//! is kept, and `null` is the same as a missing field. A missing field that is not an `Option`
//! gets its type's default, so it is empty or zero.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::id::{Name, PodRef, PodUid};
use super::lenient::{optional_whole, or_default, whole, whole_or_zero};
use super::record::{Body, FindingRecord, Record, SCHEMA, UNKNOWN_START};
use super::text;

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
    #[serde(deserialize_with = "whole")]
    schema: u64,
    #[serde(rename = "type")]
    kind: Option<Name>,
}

/// What is left of the head if `type` is not text.
#[derive(Deserialize)]
struct Version {
    #[serde(deserialize_with = "whole")]
    schema: u64,
}

// A record is read in parts, because `#[serde(flatten)]` would copy the whole line into a tree
// first, and could not say in which field an error lies.

/// One line of a recording, of `watch -o json` or of the daemon's stream. A later release may add
/// types, fields and values, so `examples` lists the values that are known today.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Envelope {
    #[serde(deserialize_with = "whole")]
    schema: u64,
    /// What the record tells of.
    #[serde(rename = "type")]
    kind: Name,
    /// When it happened. Records are in the order of `seq`, not of `time`.
    time: Timestamp,
    /// The node's name.
    #[serde(default, deserialize_with = "or_default")]
    node: Name,
    /// Rises by one with each record of a writer.
    #[serde(default, deserialize_with = "whole_or_zero")]
    seq: u64,
    /// The pod's UID on the node, if the record concerns a pod.
    pod_uid: Option<Name>,
    /// Null if no source has it.
    namespace: Option<Name>,
    /// Null if no source has it.
    name: Option<Name>,
    /// The name is the pod's host name.
    #[serde(default, deserialize_with = "or_default")]
    name_guessed: bool,
    /// The pod's Deployment, CronJob or other controller, if the API server has said.
    workload: Option<Name>,
    /// The same on every record of one teardown.
    teardown_started_at: Option<Timestamp>,
}

/// The fields that a [`FindingRecord`] adds to its finding.
#[derive(Deserialize)]
struct FindingFields {
    #[serde(default, deserialize_with = "or_default")]
    id: String,
    #[serde(default, deserialize_with = "or_default")]
    cleared: bool,
    #[serde(default, deserialize_with = "optional_whole")]
    holders_omitted: Option<usize>,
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

fn read_head(line: &str) -> Result<Head, ParseError> {
    let without_type = |Version { schema }| Head { schema, kind: None };
    let head = read(line).or_else(|_| read(line).map(without_type));
    if head.is_err() && is_cut_off(line) {
        return Err(ParseError::CutOff);
    }
    head
}

fn read_body(head: &Head, line: &str) -> Result<Option<Body>, ParseError> {
    match head.schema {
        0 => return Err(ParseError::Invalid("there is no schema 0".into())),
        schema if schema > SCHEMA.into() => return Err(ParseError::NewerSchema(schema)),
        _ => {}
    }
    Ok(Some(match head.kind.as_ref().map(Name::as_str) {
        Some("start") => Body::Start(read(line)?),
        Some("call") => Body::Call(read(line)?),
        Some("phase") => Body::Phase(read(line)?),
        Some("finding") => {
            let fields: FindingFields = read(line)?;
            Body::Finding(Box::new(FindingRecord {
                id: fields.id,
                cleared: fields.cleared,
                holders_omitted: fields.holders_omitted,
                finding: read(line)?,
            }))
        }
        Some("teardown") => Body::Teardown(read(line)?),
        Some("loss") => Body::Loss(read(line)?),
        Some(_) => return Ok(None),
        None => return Err(ParseError::Invalid("it has no `type` that is text".into())),
    }))
}

/// Without `started_at`, assume that the record was written as its subject ended.
fn fill_in_start(body: &mut Body, time: Timestamp) {
    let (started_at, duration) = match body {
        Body::Phase(phase) => (&mut phase.started_at, phase.duration),
        Body::Teardown(teardown) => (&mut teardown.started_at, teardown.duration),
        _ => return,
    };
    if *started_at == UNKNOWN_START {
        *started_at = time.checked_sub(duration.0).unwrap_or(time);
    }
}

impl Record {
    /// Reads one line. `None` is a record of a type that this release does not know.
    pub fn parse(line: &str) -> Result<Option<Self>, ParseError> {
        // serde would fill a struct from an array too.
        if !line.trim_start().starts_with('{') {
            let start = &line[..line.floor_char_boundary(32)];
            return Err(ParseError::NotAnObject(Name::new(start)));
        }
        let envelope = read::<Envelope>(line);
        let head = match &envelope {
            Ok(envelope) => Head {
                schema: envelope.schema,
                kind: Some(envelope.kind.clone()),
            },
            Err(_) => read_head(line)?,
        };
        let Some(mut body) = read_body(&head, line)? else {
            return Ok(None);
        };
        let envelope = envelope?;
        fill_in_start(&mut body, envelope.time);
        Ok(Some(Self {
            schema: SCHEMA,
            time: envelope.time,
            node: envelope.node,
            seq: envelope.seq,
            pod: envelope.pod_uid.map(|uid| PodRef {
                uid: PodUid::unchecked(uid.as_str()),
                namespace: envelope.namespace,
                name: envelope.name,
                name_guessed: envelope.name_guessed,
            }),
            workload: envelope.workload,
            teardown_started_at: envelope.teardown_started_at,
            body,
        }))
    }
}
