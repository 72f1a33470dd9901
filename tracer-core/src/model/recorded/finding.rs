//! A finding as it is read back. It is written again under the same field names.

use std::fmt;
use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{PhaseName, Pod, field};
use crate::model::{Name, Nanoseconds};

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
    /// What is wrong and who is responsible, on one line.
    pub fn headline(&self) -> String {
        const NAMED: usize = 3;

        let mut headline = self.summary.as_ref().unwrap_or(&self.cause).to_string();
        let mut owners: Vec<String> = Vec::new();
        let is_someone = |holder: &&Holder| holder.pid.is_some() || !holder.is_mount();
        for owner in self
            .holders
            .iter()
            .filter(is_someone)
            .map(Holder::to_string)
        {
            if !owners.contains(&owner) {
                owners.push(owner);
            }
        }
        if !owners.is_empty() {
            let others = owners.split_off(owners.len().min(NAMED));
            headline += &format!(": held by {}", owners.join(", "));
            if !others.is_empty() {
                headline += &format!(" and {} more", others.len());
            }
        }
        headline
    }

    /// Whether it says nothing that `earlier` did not, but for counts and times.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let owner = |holder: &Holder| (holder.pid, holder.device.clone(), holder.released);
        (self.blocking, &self.basis) == (earlier.blocking, &earlier.basis)
            && (self.holders.iter().map(owner)).eq(earlier.holders.iter().map(owner))
    }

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

impl Holder {
    fn is_mount(&self) -> bool {
        (self.kind.as_ref()).is_some_and(|kind| kind.as_str() == "mount")
    }
}

impl fmt::Display for Holder {
    /// Who it is: `fluent-bit (pid 812) in pod logging/fluent-bit-x7k2p`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.comm.as_ref().or(self.device.as_ref()), self.pid) {
            (Some(name), None | Some(0)) => write!(f, "{name}"),
            (Some(name), Some(pid)) => write!(f, "{name} (pid {pid})"),
            (None, Some(pid)) => write!(f, "pid {pid}"),
            (None, None) => write!(f, "the kernel"),
        }?;
        match (&self.pod, &self.unit) {
            (Some(pod), _) => write!(f, " in pod {pod}"),
            (None, Some(unit)) => write!(f, " in unit {unit}"),
            (None, None) => Ok(()),
        }?;
        match self.released {
            true => write!(f, ", which has let go"),
            false => Ok(()),
        }
    }
}
