//! The stream that `watch` writes. Every other output is a view of it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::call::{Errno, Op};
use super::finding::Finding;
use super::gap::Gap;
use super::holder::Holder;
use super::id::{Name, Pid, PodRef, PodUid};
use super::loss::LossSite;
use super::path::NodePath;
use super::phase::Phase;
use super::time::Nanoseconds;
use super::verdict::Reason;
use super::volume::VolumeType;

pub const SCHEMA: u32 = 1;
/// In bytes of JSON: about 4,000 holders.
const ROOM_FOR_HOLDERS: usize = 1 << 20;

#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub schema: u32,
    pub time: Timestamp,
    pub node: Name,
    pub seq: u64,
    #[serde(flatten, serialize_with = "pod_fields")]
    pub pod: Option<PodRef>,
    /// The teardown's start as it was first known: the same on all of its records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub teardown_started_at: Option<Timestamp>,
    #[serde(flatten)]
    pub body: Body,
}

fn pod_fields<S: serde::Serializer>(
    pod: &Option<PodRef>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Fields<'a> {
        pod_uid: &'a PodUid,
        namespace: &'a Option<Name>,
        name: &'a Option<Name>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        name_guessed: bool,
    }
    let fields = pod.as_ref().map(|pod| Fields {
        pod_uid: &pod.uid,
        namespace: &pod.namespace,
        name: &pod.name,
        name_guessed: pod.name_guessed,
    });
    fields.serialize(serializer)
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    Start(Start),
    Call(CallRecord),
    Phase(PhaseRecord),
    Finding(Box<FindingRecord>),
    Teardown(Teardown),
    Loss(Loss),
}

#[derive(Clone, Debug, Serialize)]
pub struct Start {
    pub version: &'static str,
    pub kernel: String,
    pub attach_mode: AttachMode,
    pub kubelet_root: NodePath,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AttachMode {
    Tracepoint,
    Fentry,
    Etw,
    /// The events come from a capture.
    Replay,
}

#[derive(Clone, Debug, Serialize)]
pub struct CallRecord {
    pub op: Op,
    pub path: NodePath,
    /// A rename's destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<NodePath>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    pub error: Option<Errno>,
    #[serde(skip_serializing_if = "Clone::clone")]
    pub result_known: bool,
    #[serde(rename = "duration_ns")]
    pub duration: Nanoseconds,
    pub pid: Pid,
    pub comm: Name,
}

#[derive(Clone, Debug, Serialize)]
pub struct PhaseRecord {
    pub phase: Phase,
    #[serde(rename = "duration_ns")]
    pub duration: Nanoseconds,
    pub started_at: Timestamp,
    /// Set on a record for a single volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_type: Option<VolumeType>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FindingRecord {
    /// The same on every record of one finding.
    pub id: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cleared: bool,
    /// How many holders the record had no room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holders_omitted: Option<usize>,
    #[serde(flatten)]
    pub finding: Finding,
}

impl FindingRecord {
    /// Readers limit a line, and a node does not limit holders. Where not all fit, each
    /// process is listed once before any is listed twice.
    pub(crate) fn new(id: String, cleared: bool, mut finding: Finding) -> Self {
        let all = finding.holders.len();
        let fitting = |holders: &[Holder]| {
            let sizes = holders.iter().scan(0, |size, holder| {
                *size += serde_json::to_vec(holder).map_or(0, |json| json.len());
                (*size <= ROOM_FOR_HOLDERS).then_some(())
            });
            sizes.count()
        };
        if fitting(&finding.holders) < all {
            let mut seen = BTreeSet::new();
            let (first, further) = (finding.holders.into_iter())
                .partition::<Vec<_>, _>(|holder| seen.insert(holder.pid));
            finding.holders = first;
            finding.holders.extend(further);
            finding.holders.truncate(fitting(&finding.holders));
        }
        Self {
            id,
            cleared,
            holders_omitted: Some(all - finding.holders.len()).filter(|omitted| *omitted > 0),
            finding,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StartMarker {
    DeleteRequest,
    StopSignal,
    TeardownCall,
}

#[derive(Clone, Debug, Serialize)]
pub struct Teardown {
    #[serde(rename = "duration_ns")]
    pub duration: Nanoseconds,
    pub phases: BTreeMap<Phase, Nanoseconds>,
    pub started_at: Timestamp,
    pub start_marker: StartMarker,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// It was seen from its start to its end.
    pub complete: bool,
    /// It has ended, whether or not its start was seen.
    pub finished: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Loss {
    pub count: u64,
    #[serde(rename = "where")]
    pub site: LossSite,
    /// Where the gap begins, if it is a stretch of time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}
