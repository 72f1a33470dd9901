//! Warning Events on stuck pods, so that `kubectl describe pod` names the cause.
//!
//! A pod has one Event for each cause. It is renewed while the cause stands, since the
//! API server forgets an Event after an hour.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use kube::core::Request;
use kube::core::params::{Patch, PatchParams, PostParams};
use prometheus_client::metrics::counter::Counter;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracer_core::model::record::{Body, Record};
use tracer_core::model::{Cause, Finding, Name, PodUid};
use tracing::warn;

use crate::sources::api::{ApiError, ApiServer};

const REASON: &str = "TeardownStuck";
/// The API server's limit.
const MAX_MESSAGE_BYTES: usize = 1024;
/// The least time between two posts of one Event: if it has changed, and if it has not.
const AFTER_CHANGE: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_secs(600);
/// The least time between any two requests of a node.
const SPACING: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_secs(2);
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

#[derive(Default)]
struct Shared {
    notices: Mutex<BTreeMap<Key, Notice>>,
    changed: Notify,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    uid: PodUid,
    cause: Cause,
    namespace: Name,
    name: Name,
}

struct Notice {
    /// What each blocking finding would say, by its id.
    messages: BTreeMap<String, Message>,
    since: Timestamp,
    count: u32,
    posted: Option<(Instant, String)>,
    /// When to try again after a failure, and how long that wait is.
    retry: Option<(Instant, Duration)>,
}

struct Message {
    what: String,
    fix: String,
}

impl Message {
    fn of(finding: &Finding) -> Self {
        let error = finding.call.as_ref().and_then(|call| call.error.as_ref());
        let error = error.map_or_else(String::new, |error| format!(", {error}"));
        let fix = (!finding.next_step.is_empty())
            .then(|| (Name::new(&finding.advice), Name::new(&finding.next_step)));
        Self {
            what: format!("{} [{}{error}]", finding.headline(), finding.cause),
            fix: fix.map_or_else(String::new, |(advice, step)| {
                format!(". Fix: {advice}: {step}")
            }),
        }
    }
}

impl Notice {
    fn message(&self) -> Option<String> {
        let Message { what, fix } = self.messages.values().next()?;
        let more = match self.messages.len() - 1 {
            0 => String::new(),
            more => format!(" (and {more} more like it)"),
        };
        let mut message =
            what[..what.floor_char_boundary(MAX_MESSAGE_BYTES - more.len())].to_owned();
        message += &more;
        // Half a command could do anything.
        if message.len() + fix.len() <= MAX_MESSAGE_BYTES {
            message += fix;
        }
        Some(message)
    }

    fn due(&self, now: Instant) -> Option<Instant> {
        let message = self.message()?;
        let due = match &self.posted {
            None => now,
            Some((at, posted)) if *posted == message => *at + RENEWAL,
            Some((at, _)) => *at + AFTER_CHANGE,
        };
        Some(self.retry.map_or(due, |(at, _)| at.max(due)))
    }

    /// One that has cleared is kept for a while, so that a flapping cause stays limited.
    fn is_spent(&self, now: Instant) -> bool {
        self.messages.is_empty() && (self.posted.as_ref()).is_none_or(|(at, _)| *at + RENEWAL < now)
    }
}

impl Shared {
    fn notices(&self) -> MutexGuard<'_, BTreeMap<Key, Notice>> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn observe(&self, record: &Record) {
        let (Body::Finding(found), Some(pod)) = (&record.body, &record.pod) else {
            return;
        };
        let finding = &found.finding;
        let (id, mut notices) = (found.identity().0, self.notices());
        if found.cleared || !finding.blocking {
            let of_pod = notices.iter_mut().filter(|(key, _)| key.uid == pod.uid);
            return of_pod.for_each(|(_, notice)| drop(notice.messages.remove(id)));
        }
        // Without its exact name, a pod has no object to post on.
        let (Some(namespace), Some(name), false) = (&pod.namespace, &pod.name, pod.name_guessed)
        else {
            return;
        };
        let key = Key {
            uid: pod.uid.clone(),
            cause: finding.cause,
            namespace: namespace.clone(),
            name: name.clone(),
        };
        let notice = notices.entry(key).or_insert_with(|| Notice {
            messages: BTreeMap::new(),
            since: record.time,
            count: 0,
            posted: None,
            retry: None,
        });
        notice.messages.insert(id.to_owned(), Message::of(finding));
        self.changed.notify_one();
    }

    fn next_due(&self, now: Instant) -> Option<(Instant, Key)> {
        let mut notices = self.notices();
        notices.retain(|_, notice| !notice.is_spent(now));
        let due = notices
            .iter()
            .filter_map(|(key, it)| Some((it.due(now)?, key)));
        due.min().map(|(due, key)| (due, key.clone()))
    }
}

impl Events {
    pub fn start(client: ApiServer, node: &Name, counters: Counters) -> Self {
        let shared = Arc::new(Shared::default());
        let poster = Poster {
            client,
            node: node.clone(),
            shared: Arc::clone(&shared),
            counters,
            has_complained: false,
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(poster.run());
        Self {
            shared,
            _poster: tasks,
        }
    }

    pub fn observe(&self, record: &Record) {
        self.shared.observe(record);
    }
}

struct Poster {
    client: ApiServer,
    node: Name,
    shared: Arc<Shared>,
    counters: Counters,
    has_complained: bool,
}

impl Poster {
    async fn run(mut self) {
        loop {
            let now = Instant::now();
            match self.shared.next_due(now) {
                Some((due, key)) if due <= now => {
                    self.post(&key).await;
                    sleep(SPACING).await;
                }
                next => tokio::select! {
                    () = sleep_until(next.map_or(now + RENEWAL, |(due, _)| due)) => {}
                    () = self.shared.changed.notified() => {}
                },
            }
        }
    }

    async fn post(&mut self, key: &Key) {
        let content = self
            .shared
            .notices()
            .get(key)
            .and_then(|notice| Some((notice.message()?, notice.since, notice.count + 1)));
        let Some((message, since, count)) = content else {
            return;
        };
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": event_name(key), "namespace": key.namespace},
            "involvedObject": {
                "apiVersion": "v1", "kind": "Pod",
                "namespace": key.namespace, "name": key.name, "uid": key.uid,
            },
            "type": "Warning",
            "reason": REASON,
            "message": message,
            "count": count,
            "firstTimestamp": format!("{since:.0}"),
            "lastTimestamp": format!("{:.0}", Timestamp::now()),
            "source": {"component": "podhold", "host": self.node},
            "reportingComponent": "podhold",
            "reportingInstance": self.node,
        });
        let sent = timeout(DEADLINE, self.create_or_renew(key, &event)).await;
        let sent = sent.unwrap_or_else(|_| Err("no answer".to_owned()));

        let (now, mut notices) = (Instant::now(), self.shared.notices());
        let Some(notice) = notices.get_mut(key) else {
            return;
        };
        match sent {
            Ok(()) => {
                (notice.count, notice.posted, notice.retry) = (count, Some((now, message)), None);
                self.counters.posted.inc();
                self.has_complained = false;
            }
            Err(reason) => {
                let wait = notice
                    .retry
                    .map_or(FIRST_RETRY, |(_, wait)| RENEWAL.min(wait * 2));
                notice.retry = Some((now + wait, wait));
                self.counters.failed.inc();
                if !std::mem::replace(&mut self.has_complained, true) {
                    let (
                        Key {
                            namespace, name, ..
                        },
                        reason,
                    ) = (key, Name::new(reason));
                    warn!(
                        "cannot post an Event on {namespace}/{name}, and will try again: {reason}"
                    );
                }
            }
        }
    }

    async fn create_or_renew(&self, key: &Key, event: &Value) -> Result<(), String> {
        let events = Request::new(format!("/api/v1/namespaces/{}/events", key.namespace));
        let client = self
            .client
            .client()
            .await
            .map_err(|error| error.to_string())?;
        let send = async |request: Result<_, kube::core::request::Error>| {
            let request = request.map_err(kube::Error::BuildRequest)?;
            client.request::<IgnoredAny>(request).await.map(drop)
        };
        match send(events.create(&PostParams::default(), event.to_string().into_bytes())).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {
                let news = json!({
                    "message": event["message"],
                    "count": event["count"],
                    "lastTimestamp": event["lastTimestamp"],
                });
                let patch = Patch::Merge(news);
                send(events.patch(&event_name(key), &PatchParams::default(), &patch)).await
            }
            created => created,
        }
        .map_err(|error| ApiError::from(error).to_string())
    }
}

/// The same in every run, so that a restart renews the Event and adds none.
fn event_name(key: &Key) -> String {
    let hash = Sha256::digest(format!("{}/{}", key.uid, key.cause));
    let pod = key.name.as_str();
    let pod = pod[..pod.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    format!("{pod}.{hash:.16x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(id: &str, mut fields: Value) -> Record {
        let common = json!({
            "schema": 1, "type": "finding", "time": "2026-01-01T00:00:00Z", "cause": "held",
            "pod_uid": "u1", "namespace": "shop", "name": "web-0", "id": id,
            "advice": "end it", "next_step": "kill 812",
        });
        (fields.as_object_mut().unwrap()).extend(common.as_object().unwrap().clone());
        Record::parse(&fields.to_string()).unwrap().unwrap()
    }

    fn message(shared: &Shared) -> String {
        shared.notices().values().next().unwrap().message().unwrap()
    }

    #[test]
    fn only_a_change_brings_an_event_forward_and_flapping_is_none() {
        let (shared, now) = (Shared::default(), Instant::now());
        let due = || shared.next_due(now).map(|(due, _)| due - now);
        let held = |attempts| finding("a", json!({"call": {"attempts": attempts}}));
        shared.observe(&finding("a", json!({"blocking": false})));
        assert_eq!(due(), None);
        shared.observe(&held(1));
        assert_eq!(due(), Some(Duration::ZERO));

        let posted = Some((now, message(&shared)));
        shared.notices().values_mut().next().unwrap().posted = posted;
        shared.observe(&finding("a", json!({"cleared": true})));
        assert_eq!(due(), None);
        shared.observe(&held(2));
        assert_eq!(due(), Some(RENEWAL));
        shared.observe(&finding("b", json!({})));
        assert_eq!(due(), Some(AFTER_CHANGE));
        assert_eq!(shared.notices().len(), 1);
    }

    #[test]
    fn a_message_is_one_bounded_line_without_half_a_command() {
        for length in 470..520 {
            let shared = Shared::default();
            let summary = format!("\n\u{1b}[2J{}", "é".repeat(length));
            shared.observe(&finding("a", json!({"summary": summary})));
            let message = message(&shared);
            assert!(message.len() <= MAX_MESSAGE_BYTES && !message.contains(char::is_control));
            assert_eq!(message.contains("Fix"), message.ends_with("kill 812"));
        }
    }
}
