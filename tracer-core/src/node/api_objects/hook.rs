//! Lifecycle hooks, which both the API server and the runtime describe.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::Name;
use crate::node::api_json::bounded;
use crate::node::observation::Hook;

/// A lifecycle handler, which kubelet also copies into a container's CRI annotations.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handler {
    exec: Option<Exec>,
    sleep: Option<Sleep>,
    http_get: Option<IgnoredAny>,
}

#[derive(Clone, Deserialize)]
struct Exec {
    #[serde(default, deserialize_with = "bounded::command")]
    command: Vec<Name>,
}

#[derive(Clone, Deserialize)]
struct Sleep {
    seconds: i64,
}

impl Handler {
    pub fn read(&self) -> Option<Hook> {
        let exec = self
            .exec
            .as_ref()
            .map(|exec| Hook::Exec(exec.command.clone()));
        let sleep = self
            .sleep
            .as_ref()
            .map(|sleep| Hook::Sleep(seconds(sleep.seconds)));
        exec.or(sleep).or(self.http_get.map(|_| Hook::Http))
    }
}

/// A negative count is taken as zero.
pub fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}
