//! Where events or records were dropped.

use std::fmt;

use super::open_enum::open_enum;

open_enum! {
    @without_display
    /// Where events or records were dropped.
    pub enum LossSite {
        RingBuffer,
        CallTable,
        PathDepth,
        ProbeSkipped,
        EtwBuffers,
        EtwPayload,
        EtwSession,
        NotRunning,
        Stream,
        History,
    }
}

impl LossSite {
    /// Whether it is the kernel's events that were lost, and not the daemon's records.
    pub fn is_of_events(self) -> bool {
        !matches!(self, Self::NotRunning | Self::Stream | Self::History)
    }
}

impl fmt::Display for LossSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RingBuffer => "the event buffer was full",
            Self::CallTable => "too many calls were under way at once",
            Self::PathDepth => "a path was too deep to place",
            Self::ProbeSkipped => "the kernel skipped a probe that was already running",
            Self::EtwBuffers => "the ETW session's buffers were full",
            Self::EtwPayload => "an event was not laid out as its manifest says",
            Self::EtwSession => "the ETW session was stopped from outside",
            Self::NotRunning => "the daemon was not running",
            Self::Stream => "the reader fell behind the daemon's stream",
            Self::History => "the daemon's history could not be kept",
            Self::Other(site) => return site.fmt(f),
        })
    }
}
