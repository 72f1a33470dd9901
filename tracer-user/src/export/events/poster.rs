//! The task that posts the Events that are due.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use kube::core::params::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tracer_core::model::Name;
use tracer_core::model::record::Record;
use tracing::warn;

use super::message::Detail;
use super::notices::{Draft, Key, Notices, Outcome, RENEWAL};
use crate::sources::api::{ApiError, ApiServer};

const REASON: &str = "TeardownStuck";
const COMPONENT: &str = "podhold";
/// The least time between any two posts of a node.
const SPACING: Duration = Duration::from_millis(200);
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Counters {
    pub posted: Counter,
    pub failed: Counter,
}

pub struct Events {
    shared: Arc<Shared>,
    _poster: JoinSet<()>,
}

struct Shared {
    notices: Mutex<Notices>,
    changed: Notify,
}

impl Shared {
    fn notices(&self) -> MutexGuard<'_, Notices> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Events {
    pub fn start(server: ApiServer, detail: Detail, counters: Counters) -> Self {
        let shared = Arc::new(Shared {
            notices: Mutex::new(Notices::new(detail)),
            changed: Notify::new(),
        });
        let poster = Poster {
            server,
            shared: Arc::clone(&shared),
            counters,
            has_warned: false,
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(poster.run());
        Self {
            shared,
            _poster: tasks,
        }
    }

    pub fn observe(&self, record: &Record) {
        self.shared.notices().observe(record);
        self.shared.changed.notify_one();
    }
}

struct Poster {
    server: ApiServer,
    shared: Arc<Shared>,
    counters: Counters,
    has_warned: bool,
}

impl Poster {
    async fn run(mut self) {
        loop {
            let now = Instant::now();
            let next = self.shared.notices().next_due(now);
            match next {
                Some((due, draft)) if due <= now => {
                    let outcome = self.post(&draft).await;
                    self.shared.notices().settle(draft, outcome, Instant::now());
                    sleep(SPACING).await;
                }
                next => tokio::select! {
                    () = sleep_until(next.map_or(now + RENEWAL, |(due, _)| due)) => {}
                    () = self.shared.changed.notified() => {}
                },
            }
        }
    }

    async fn post(&mut self, draft: &Draft) -> Outcome {
        let event = event(draft, self.server.node());
        let post = |client| create_or_renew(client, &draft.key, event);
        let error = match self.server.call(DEADLINE, post).await {
            Ok(()) => {
                self.counters.posted.inc();
                self.has_warned = false;
                return Outcome::Posted;
            }
            Err(ApiError::NoCredentials) => return Outcome::Failed,
            Err(error) => error,
        };
        self.counters.failed.inc();
        let Key {
            namespace, name, ..
        } = &draft.key;
        if is_namespace_going(&error) {
            warn!("no Event is posted on {namespace}/{name}, whose namespace is being deleted");
            return Outcome::Impossible;
        }
        if !mem::replace(&mut self.has_warned, true) {
            let reason = Name::new(error.to_string());
            warn!("cannot post an Event on {namespace}/{name}, and will try again: {reason}");
        }
        Outcome::Failed
    }
}

/// Nothing can be created in a namespace that is being deleted, or that has gone.
fn is_namespace_going(error: &ApiError) -> bool {
    let details = error.details();
    let is_gone =
        error.is(StatusCode::NOT_FOUND) && details.is_some_and(|it| it.kind == "namespaces");
    let mut causes = details.into_iter().flat_map(|details| &details.causes);
    is_gone || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

async fn create_or_renew(client: Client, key: &Key, event: Event) -> kube::Result<()> {
    let events: Api<Event> = Api::namespaced(client, key.namespace.as_str());
    match events.create(&PostParams::default(), &event).await {
        Err(kube::Error::Api(status)) if status.code == StatusCode::CONFLICT => {
            let changes = Patch::Merge(json!({
                "message": event.message,
                "count": event.count,
                "lastTimestamp": event.last_timestamp,
            }));
            events
                .patch(&event_name(key), &PatchParams::default(), &changes)
                .await
        }
        created => created,
    }
    .map(drop)
}

fn event(draft: &Draft, node: &Name) -> Event {
    let key = &draft.key;
    Event {
        metadata: ObjectMeta {
            name: Some(event_name(key)),
            namespace: Some(key.namespace.to_string()),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Pod".to_owned()),
            namespace: Some(key.namespace.to_string()),
            name: Some(key.name.to_string()),
            uid: Some(key.uid.to_string()),
            ..ObjectReference::default()
        },
        type_: Some("Warning".to_owned()),
        reason: Some(REASON.to_owned()),
        message: Some(draft.message.clone()),
        count: Some(draft.count),
        first_timestamp: Some(Time(draft.since)),
        last_timestamp: Some(Time(Timestamp::now())),
        source: Some(EventSource {
            component: Some(COMPONENT.to_owned()),
            host: Some(node.to_string()),
        }),
        reporting_component: Some(COMPONENT.to_owned()),
        reporting_instance: Some(node.to_string()),
        ..Event::default()
    }
}

/// The same in every run, so that a restart renews the Event and adds none.
fn event_name(key: &Key) -> String {
    let hash = Sha256::digest(format!("{}/{}", key.uid, key.cause));
    let pod = key.name.as_str();
    let pod = pod[..pod.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    format!("{pod}.{hash:.16x}")
}
