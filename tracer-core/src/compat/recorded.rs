//! The types in which release 0.1.0 read a record back.
//!
//! They convert to and from [`model::record`](crate::model::record) through JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Not;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::Nanoseconds;
pub use crate::model::ParseError;
use crate::model::Phase;
use crate::model::lenient::{list, optional_whole, or_default, or_true, whole, without_nulls, yes};
use crate::model::{self, record};
use crate::model::{Name, PodRef};

/// The same value in the other model. It fails only on a number that no node can give.
pub(super) fn convert<To: DeserializeOwned>(from: &impl Serialize) -> Option<To> {
    serde_json::from_value(serde_json::to_value(from).ok()?).ok()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub time: Timestamp,
    pub node: Option<Name>,
    pub seq: Option<u64>,
    pub pod: Option<Pod>,
    pub teardown_started_at: Option<Timestamp>,
    pub body: Body,
}

impl Record {
    pub fn parse(line: &str) -> Result<Option<Self>, ParseError> {
        let Some(record) = record::Record::parse(line)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            time: record.time,
            node: record.node_name().cloned(),
            seq: Some(record.seq).filter(|seq| *seq > 0),
            pod: record.pod.as_ref().map(Pod::of),
            teardown_started_at: record.teardown_started_at,
            body: serde_json::from_str(line)?,
        }))
    }

    pub fn from_written(record: &record::Record) -> Result<Option<Self>, ParseError> {
        Self::parse(&serde_json::to_string(record)?)
    }

    pub fn started_at(&self) -> Timestamp {
        self.current().map_or(self.time, |it| it.started_at())
    }

    pub(super) fn current(&self) -> Option<record::Record> {
        let mut json = serde_json::to_value(&self.body).ok()?;
        json["schema"] = record::SCHEMA.into();
        json["time"] = self.time.to_string().into();
        Some(record::Record {
            node: self.node.clone().unwrap_or_default(),
            seq: self.seq.unwrap_or(0),
            pod: self.pod.as_ref().and_then(convert),
            teardown_started_at: self.teardown_started_at,
            ..record::Record::parse(&json.to_string()).ok()??
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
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
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Not::not"
    )]
    pub name_guessed: bool,
}

impl Pod {
    pub(super) fn of(pod: &PodRef) -> Self {
        convert(pod).unwrap_or_default()
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        convert::<PodRef>(self).map_or(Ok(()), |pod| pod.fmt(f))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged, from = "Name")]
pub enum PhaseName {
    Known(Phase),
    Other(Name),
}

impl PhaseName {
    pub fn known(&self) -> Option<Phase> {
        match self {
            Self::Known(phase) => Some(*phase),
            Self::Other(_) => None,
        }
    }
}

impl From<Name> for PhaseName {
    fn from(name: Name) -> Self {
        name.as_str().parse().map_or(Self::Other(name), Self::Known)
    }
}

impl fmt::Display for PhaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(phase) => phase.fmt(f),
            Self::Other(name) => name.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub version: Option<Name>,
    pub kernel: Option<Name>,
    pub attach_mode: Option<Name>,
    pub kubelet_root: Option<Name>,
    #[serde(default, deserialize_with = "list")]
    pub gaps: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub op: Name,
    pub path: Name,
    pub to: Option<Name>,
    #[serde(default, deserialize_with = "or_default")]
    pub truncated: bool,
    pub error: Option<Name>,
    #[serde(default = "yes", deserialize_with = "or_true")]
    pub result_known: bool,
    #[serde(rename = "duration_ns", default, deserialize_with = "or_default")]
    pub duration: Nanoseconds,
    #[serde(default, deserialize_with = "optional_whole")]
    pub pid: Option<u64>,
    pub comm: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PhaseSpan {
    pub phase: PhaseName,
    #[serde(rename = "duration_ns")]
    pub duration: Nanoseconds,
    pub started_at: Option<Timestamp>,
    pub volume: Option<Name>,
    pub volume_type: Option<Name>,
}

impl PhaseSpan {
    pub fn is_of_volume(&self) -> bool {
        self.volume.is_some() || self.volume_type.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Teardown {
    #[serde(rename = "duration_ns")]
    pub duration: Nanoseconds,
    #[serde(default, deserialize_with = "without_nulls")]
    pub phases: BTreeMap<PhaseName, Nanoseconds>,
    pub started_at: Option<Timestamp>,
    pub start_marker: Option<Name>,
    pub reason: Option<Name>,
    #[serde(default = "yes", deserialize_with = "or_true")]
    pub complete: bool,
    #[serde(default = "yes", deserialize_with = "or_true")]
    pub finished: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    #[serde(deserialize_with = "whole")]
    pub count: u64,
    #[serde(rename = "where")]
    pub site: Option<Name>,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Name>,
    #[serde(default, deserialize_with = "or_default")]
    pub cleared: bool,
    pub cause: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<PhaseName>,
    #[serde(default = "yes", deserialize_with = "or_true")]
    pub blocking: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Name>,
    pub basis: Option<Name>,
    pub path: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Name>,
    pub call: Option<FailedCall>,
    #[serde(default, deserialize_with = "list")]
    pub holders: Vec<Holder>,
    #[serde(default, deserialize_with = "optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holders_omitted: Option<u64>,
    #[serde(default, deserialize_with = "list")]
    pub evidence: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<Name>,
    pub next_step: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<Name>,
    #[serde(rename = "grace_left_ns", skip_serializing_if = "Option::is_none")]
    pub grace_left: Option<Nanoseconds>,
    #[serde(default, deserialize_with = "optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_per_second: Option<u64>,
}

impl Finding {
    pub fn headline(&self) -> String {
        convert::<model::Finding>(self).map_or_else(|| self.cause.to_string(), |it| it.headline())
    }

    pub fn repeats(&self, earlier: &Self) -> bool {
        let both = convert::<model::Finding>(self).zip(convert(earlier));
        both.is_some_and(|(finding, earlier)| finding.repeats(&earlier))
    }

    pub fn identity(&self) -> (&Name, Option<&Name>) {
        match &self.id {
            Some(id) => (id, None),
            None => (&self.cause, self.path.as_ref()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedCall {
    pub op: Option<Name>,
    pub error: Option<Name>,
    #[serde(default, deserialize_with = "optional_whole")]
    pub attempts: Option<u64>,
    #[serde(rename = "next_attempt_in_ns", skip_serializing_if = "Option::is_none")]
    pub next_attempt_in: Option<Nanoseconds>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub kind: Option<Name>,
    #[serde(default, deserialize_with = "optional_whole")]
    pub pid: Option<u64>,
    pub comm: Option<Name>,
    pub path: Option<Name>,
    #[serde(default = "yes", deserialize_with = "or_true")]
    pub blocking: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Name>,
    #[serde(default, deserialize_with = "optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fd: Option<u64>,
    #[serde(default, deserialize_with = "optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handle: Option<u64>,
    #[serde(default, deserialize_with = "optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Not::not"
    )]
    pub released: bool,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Not::not"
    )]
    pub truncated: bool,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        convert::<model::Holder>(self).map_or(Ok(()), |holder| holder.fmt(f))
    }
}
