//! A finding as it is read back. It is written again under the same field names.

use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{PhaseName, Pod, field};
use crate::id::Name;
use crate::time::Nanoseconds;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Name>,
    #[serde(default, deserialize_with = "field::or_default")]
    pub cleared: bool,
    pub cause: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<PhaseName>,
    #[serde(default = "field::yes", deserialize_with = "field::or_true")]
    pub blocking: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Name>,
    pub basis: Option<Name>,
    pub path: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Name>,
    pub call: Option<FailedCall>,
    #[serde(default, deserialize_with = "field::list")]
    pub holders: Vec<Holder>,
    #[serde(default, deserialize_with = "field::optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holders_omitted: Option<u64>,
    #[serde(default, deserialize_with = "field::list")]
    pub evidence: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<Name>,
    pub next_step: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<Name>,
    #[serde(rename = "grace_left_ns", skip_serializing_if = "Option::is_none")]
    pub grace_left: Option<Nanoseconds>,
    #[serde(default, deserialize_with = "field::optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_per_second: Option<u64>,
}

impl Finding {
    /// The same on every record of one finding of one pod, with or without an `id`.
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
    /// `None` for a call that has not returned.
    pub error: Option<Name>,
    #[serde(default, deserialize_with = "field::optional_whole")]
    pub attempts: Option<u64>,
    #[serde(rename = "next_attempt_in_ns", skip_serializing_if = "Option::is_none")]
    pub next_attempt_in: Option<Nanoseconds>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub kind: Option<Name>,
    #[serde(default, deserialize_with = "field::optional_whole")]
    pub pid: Option<u64>,
    pub comm: Option<Name>,
    pub path: Option<Name>,
    #[serde(default = "field::yes", deserialize_with = "field::or_true")]
    pub blocking: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Name>,
    #[serde(default, deserialize_with = "field::optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fd: Option<u64>,
    #[serde(default, deserialize_with = "field::optional_whole")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handle: Option<u64>,
    #[serde(default, deserialize_with = "field::optional_whole")]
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
    #[serde(default, deserialize_with = "field::or_default")]
    #[serde(skip_serializing_if = "Not::not")]
    pub released: bool,
    #[serde(default, deserialize_with = "field::or_default")]
    #[serde(skip_serializing_if = "Not::not")]
    pub truncated: bool,
}
