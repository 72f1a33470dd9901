//! The links from a gate's owner to the culprit.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::basis::Basis;
use super::culprit::Culprit;
use super::lenient::or_default;

/// One thing on a chain of waits. Each link waits for the next, and the last is the culprit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Link {
    #[serde(flatten)]
    pub who: Culprit,
    /// What it waits for, for people. The last link has this only if podhold could not name that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// What the last link does that keeps the others waiting, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// How podhold knows that.
    #[serde(default, deserialize_with = "or_default")]
    pub evidence: Basis,
    /// When that began, if any source says.
    pub since: Option<Timestamp>,
}
