//! The changes of this node's pods since a list, through one watch after another.

use std::time::Duration;

use kube::core::Request;
use kube::core::params::WatchParams;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};
use tracer_core::node::api_json::Framing;
use tracer_core::node::api_objects::Pod;
use tracer_core::node::observation::ApiPod;

use super::error::ApiError;
use super::response::{Deadline, Response};
use super::server::{ApiServer, PODS};

const WATCH_SECONDS: u32 = 120;
/// A connection that has died in silence is noticed when its watch should have ended.
const END_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const START_DEADLINE: Duration = Duration::from_secs(15);
/// For a server that ends each watch at once.
const SPACING: Duration = Duration::from_secs(1);

pub enum Change {
    Applied(ApiPod),
    Deleted(ApiPod),
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: EventKind,
    object: Pod,
}

/// An `ERROR`, as for a version that is too old, fails to parse, and so ends the changes.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
}

pub struct Changes {
    /// The resource version from which the next watch resumes.
    version: String,
    watch: Option<Response>,
    next_start: Instant,
}

impl Changes {
    pub fn since(version: String) -> Self {
        Self {
            version,
            watch: None,
            next_start: Instant::now(),
        }
    }

    /// After an error, the pods have to be listed again.
    pub async fn next(&mut self, server: &ApiServer) -> Result<Change, ApiError> {
        loop {
            let mut watch = match self.watch.take() {
                Some(watch) => watch,
                None => self.start(server).await?,
            };
            let Some(Event { kind, object }) = watch.next().await? else {
                continue;
            };
            self.watch = Some(watch);
            let pod = object.to_api_pod();
            if let Some(version) = object.metadata.resource_version {
                self.version = version;
            }
            match (kind, pod) {
                (EventKind::Bookmark, _) | (_, None) => {}
                (EventKind::Deleted, Some(pod)) => return Ok(Change::Deleted(pod)),
                (_, Some(pod)) => return Ok(Change::Applied(pod)),
            }
        }
    }

    async fn start(&mut self, server: &ApiServer) -> Result<Response, ApiError> {
        sleep_until(self.next_start).await;
        self.next_start = Instant::now() + SPACING;
        let params = WatchParams::default().fields(&server.on_node());
        let request = Request::new(PODS).watch(&params.timeout(WATCH_SECONDS), &self.version);
        let watch = server.send(request, Framing::Sequence, Some(START_DEADLINE));
        let mut watch = watch.await?;
        watch.set_deadline(Deadline::after(END_DEADLINE));
        Ok(watch)
    }
}
