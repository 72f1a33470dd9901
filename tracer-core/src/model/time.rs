//! Time as the sources report it.

use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::lenient::whole;

/// Nanoseconds on the node's monotonic clock. A wall time from before the node
/// booted is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub i64);

impl Moment {
    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanoseconds(duration)))
    }
}

/// One instant on both clocks, which converts between them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    pub moment: Moment,
    pub wall: Timestamp,
}

impl Clock {
    pub fn wall_time(&self, moment: Moment) -> Timestamp {
        let offset = SignedDuration::from_nanos(moment.0.saturating_sub(self.moment.0));
        self.wall.checked_add(offset).unwrap_or(self.wall)
    }

    pub fn moment_of(&self, wall: Timestamp) -> Moment {
        let moment = wall.duration_since(self.wall).as_nanos() + i128::from(self.moment.0);
        Moment(moment.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

/// From a first event to a last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: Moment,
    pub end: Moment,
}

impl Span {
    pub fn at(moment: Moment) -> Self {
        Self {
            start: moment,
            end: moment,
        }
    }

    pub fn duration(self) -> Duration {
        self.end.since(self.start)
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }
}

/// A duration that is written as whole nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nanoseconds(pub Duration);

impl Serialize for Nanoseconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(nanoseconds(self.0))
    }
}

impl<'de> Deserialize<'de> for Nanoseconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Duration::from_nanos(whole(deserializer)?)))
    }
}
