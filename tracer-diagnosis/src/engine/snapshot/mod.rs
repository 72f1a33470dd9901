//! A snapshot: every input of an engine, in order, as one JSON document.
//!
//! The engine reads no clock and calls no system, so the same inputs give the same verdict on
//! any machine. `docs/snapshots.md` describes the file.

mod capture;
mod cycles;
mod journal;
mod narrowing;
mod redaction;
mod replay;

use serde::{Deserialize, Serialize};
use tracer_core::model::{Clock, Gap, Moment, Name, PodUid, SelectError};
use tracer_core::node::observation::{Inspection, Observation, Survey};

pub use self::capture::Capture;
use self::capture::Resumed;
pub(super) use self::journal::Journal;
pub use self::narrowing::{Narrowed, TenantFilter};
pub use self::replay::Snapshot;
use super::Settings;

const FORMAT: &str = "podhold snapshot";
/// It rises only with a change that an earlier release would misread. An added field does not.
const VERSION: u64 = 1;

#[derive(Serialize)]
struct Document {
    format: &'static str,
    version: u64,
    podhold: &'static str,
    settings: Settings,
    clock: Clock,
    /// The one pod that it can be asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<PodUid>,
    inputs: Vec<Input>,
}

impl Document {
    fn new(settings: Settings, clock: Clock, inputs: Vec<Input>) -> Self {
        Self {
            format: FORMAT,
            version: VERSION,
            podhold: env!("CARGO_PKG_VERSION"),
            settings,
            clock,
            pod: None,
            inputs,
        }
    }
}

/// One call to the engine.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    Tick(Clock),
    Observation(Box<Observation>),
    HeardUntil(Option<Moment>),
    Survey(Box<Survey>),
    Inspection(Box<Inspection>, Moment),
    Gap(#[serde(with = "Gap")] Gap),
    Resume(Box<Resumed>),
    /// The pods are known by now, so this is where the reader's own question is asked.
    Scope,
}

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("it is not a podhold snapshot: {0}")]
    Foreign(&'static str),
    #[error(
        "it has format version {0}, and this podhold reads up to version {VERSION}: use a newer podhold"
    )]
    NewerFormat(u64),
    #[error(
        "podhold {writer} wrote it, and this podhold cannot read it ({reason}): use that release or a later one"
    )]
    OtherRelease { writer: Name, reason: String },
    #[error("it is larger than the limit of {} MiB of JSON", Snapshot::MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is cut off: copy it again")]
    CutOff,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it cannot be read: {0}")]
    Unreadable(std::io::Error),
    #[error("it is from the bundle of the pod {0}, and has no verdict on any other")]
    OfOnePod(PodUid),
    #[error(transparent)]
    Select(#[from] SelectError),
}
