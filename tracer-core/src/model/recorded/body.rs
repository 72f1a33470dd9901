//! The fields of each type of record but `finding`.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::field;
use crate::model::{Name, Nanoseconds, Phase};

/// The known phases sort first, in the order in which they happen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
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

impl<'de> Deserialize<'de> for PhaseName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok((name.parse()).map_or_else(|_| Self::Other(Name::new(&name)), Self::Known))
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

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Start {
    pub version: Option<Name>,
    pub kernel: Option<Name>,
    pub attach_mode: Option<Name>,
    pub kubelet_root: Option<Name>,
    #[serde(default, deserialize_with = "field::list")]
    pub gaps: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Call {
    pub op: Name,
    pub path: Name,
    /// A rename's destination.
    pub to: Option<Name>,
    #[serde(default, deserialize_with = "field::or_default")]
    pub truncated: bool,
    pub error: Option<Name>,
    /// If not, a missing `error` does not mean success.
    #[serde(default = "field::yes", deserialize_with = "field::or_true")]
    pub result_known: bool,
    #[serde(
        rename = "duration_ns",
        default,
        deserialize_with = "field::or_default"
    )]
    pub duration: Nanoseconds,
    #[serde(default, deserialize_with = "field::optional_whole")]
    pub pid: Option<u64>,
    pub comm: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct PhaseSpan {
    pub phase: PhaseName,
    #[serde(rename = "duration_ns")]
    pub duration: Nanoseconds,
    pub started_at: Option<Timestamp>,
    pub volume: Option<Name>,
    pub volume_type: Option<Name>,
}

impl PhaseSpan {
    /// Whether it times a single volume, and not the whole phase.
    pub fn is_of_volume(&self) -> bool {
        self.volume.is_some() || self.volume_type.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Teardown {
    #[serde(rename = "duration_ns")]
    pub duration: Nanoseconds,
    #[serde(default, deserialize_with = "timed_phases")]
    pub phases: BTreeMap<PhaseName, Nanoseconds>,
    pub started_at: Option<Timestamp>,
    pub start_marker: Option<Name>,
    pub reason: Option<Name>,
    /// It was seen from its start to its end.
    #[serde(default = "field::yes", deserialize_with = "field::or_true")]
    pub complete: bool,
    /// False if it was still under way when the record was written.
    #[serde(default = "field::yes", deserialize_with = "field::or_true")]
    pub finished: bool,
}

fn timed_phases<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<PhaseName, Nanoseconds>, D::Error> {
    let phases: BTreeMap<PhaseName, Option<Nanoseconds>> = field::or_default(deserializer)?;
    let timed = phases.into_iter();
    Ok(timed
        .filter_map(|(name, time)| Some((name, time?)))
        .collect())
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Loss {
    #[serde(deserialize_with = "field::whole")]
    pub count: u64,
    #[serde(rename = "where")]
    pub site: Option<Name>,
    pub since: Option<Timestamp>,
}
