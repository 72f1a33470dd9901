//! Where events or records were dropped.

use serde::Serialize;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    serde::Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
pub enum LossSite {
    #[strum(to_string = "the event buffer was full")]
    RingBuffer,
    #[strum(to_string = "too many calls were under way at once")]
    CallTable,
    #[strum(to_string = "a path was too deep to place")]
    PathDepth,
    #[strum(to_string = "the kernel skipped a probe that was already running")]
    ProbeSkipped,
    #[strum(to_string = "the ETW session's buffers were full")]
    EtwBuffers,
    #[strum(to_string = "an event was not laid out as its manifest says")]
    EtwPayload,
    #[strum(to_string = "the ETW session was stopped from outside")]
    EtwSession,
    #[strum(to_string = "the daemon was not running")]
    NotRunning,
    #[strum(to_string = "the reader fell behind the daemon's stream")]
    Stream,
    #[strum(to_string = "the daemon's history could not be kept")]
    History,
}

impl LossSite {
    /// Whether it is the kernel's events that were lost, and not the daemon's records.
    pub fn is_of_events(self) -> bool {
        !matches!(self, Self::NotRunning | Self::Stream | Self::History)
    }
}
