//! What each Event should say, and when it is due.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::Timestamp;
use tokio::time::Instant;
use tracer_core::model::record::{Body, Record};
use tracer_core::model::{Cause, Name, PodUid};

use super::message::{Detail, Message};

/// The API server's limit.
const MAX_MESSAGE_BYTES: usize = 1024;
/// The least time between two posts of one Event: if it has changed, and if it has not.
const AFTER_CHANGE: Duration = Duration::from_secs(30);
pub const RENEWAL: Duration = Duration::from_secs(600);
const FIRST_RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Notices {
    by_key: BTreeMap<Key, Notice>,
    detail: Detail,
}

/// A pod has one Event for each cause.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub uid: PodUid,
    pub cause: Cause,
    pub namespace: Name,
    pub name: Name,
}

/// An Event as it is to be posted.
pub struct Draft {
    pub key: Key,
    pub message: String,
    pub since: Timestamp,
    pub count: i32,
}

pub enum Outcome {
    Posted,
    Failed,
    /// No later attempt can succeed.
    Impossible,
}

struct Notice {
    /// What each blocking finding would say, by its id.
    messages: BTreeMap<String, Message>,
    since: Timestamp,
    count: i32,
    posted: Option<(Instant, String)>,
    /// When to try again after a failure, and the delays after that.
    retry: Option<(Instant, ExponentialBackoff)>,
    is_impossible: bool,
}

impl Notice {
    fn message(&self) -> Option<String> {
        let Message { what, next } = self.messages.values().next()?;
        let more = match self.messages.len() - 1 {
            0 => String::new(),
            more => format!(" (and {more} more like it)"),
        };
        let mut message =
            what[..what.floor_char_boundary(MAX_MESSAGE_BYTES - more.len())].to_owned();
        message += &more;
        // Half a command could do anything.
        if message.len() + next.len() <= MAX_MESSAGE_BYTES {
            message += next;
        }
        Some(message)
    }

    fn due(&self, now: Instant) -> Option<Instant> {
        let message = self.message().filter(|_| !self.is_impossible)?;
        let due = match &self.posted {
            None => now,
            Some((at, posted)) if *posted == message => *at + RENEWAL,
            Some((at, _)) => *at + AFTER_CHANGE,
        };
        Some(self.retry.as_ref().map_or(due, |(at, _)| due.max(*at)))
    }

    /// A notice that has cleared is kept for a while, so that a flapping cause stays limited.
    fn is_spent(&self, now: Instant) -> bool {
        self.messages.is_empty()
            && self
                .posted
                .as_ref()
                .is_none_or(|(at, _)| *at + RENEWAL < now)
    }
}

impl Notices {
    pub fn new(detail: Detail) -> Self {
        Self {
            by_key: BTreeMap::new(),
            detail,
        }
    }

    pub fn observe(&mut self, record: &Record) {
        let (Body::Finding(found), Some(pod)) = (&record.body, &record.pod) else {
            return;
        };
        let (id, finding, notices) = (found.identity().0, &found.finding, &mut self.by_key);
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
            is_impossible: false,
        });
        let message = Message::new(finding, namespace, name, self.detail);
        notice.messages.insert(id.to_owned(), message);
    }

    /// The Event that is due first, and when.
    pub fn next_due(&mut self, now: Instant) -> Option<(Instant, Draft)> {
        self.by_key.retain(|_, notice| !notice.is_spent(now));
        let due = self
            .by_key
            .iter()
            .filter_map(|(key, it)| Some((it.due(now)?, key)));
        let (due, key) = due.min()?;
        let notice = &self.by_key[key];
        let draft = Draft {
            key: key.clone(),
            message: notice.message()?,
            since: notice.since,
            count: notice.count + 1,
        };
        Some((due, draft))
    }

    pub fn settle(&mut self, draft: Draft, outcome: Outcome, now: Instant) {
        let Some(notice) = self.by_key.get_mut(&draft.key) else {
            return;
        };
        let retry = notice.retry.take();
        match outcome {
            Outcome::Posted => {
                notice.count = draft.count;
                notice.posted = Some((now, draft.message));
            }
            Outcome::Failed => {
                let mut delays = retry.map_or_else(retry_delays, |(_, delays)| delays);
                notice.retry = Some((now + delays.next().unwrap_or(RENEWAL), delays));
            }
            Outcome::Impossible => notice.is_impossible = true,
        }
    }
}

fn retry_delays() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(FIRST_RETRY)
        // Jitter can double it.
        .with_max_delay(RENEWAL / 2)
        .with_jitter()
        .without_max_times()
        .build()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn finding(id: &str, mut fields: Value) -> Record {
        let common = json!({
            "schema": 1, "type": "finding", "time": "2026-01-01T00:00:00Z", "cause": "held",
            "pod_uid": "u1", "namespace": "shop", "name": "web-0", "id": id,
            "advice": "end it", "next_step": "kill 812",
        });
        fields
            .as_object_mut()
            .unwrap()
            .extend(common.as_object().unwrap().clone());
        Record::parse(&fields.to_string()).unwrap().unwrap()
    }

    fn due(notices: &mut Notices, now: Instant) -> Option<Duration> {
        notices.next_due(now).map(|(due, _)| due - now)
    }

    fn attempt(notices: &mut Notices, outcome: Outcome, now: Instant) {
        let (_, draft) = notices.next_due(now).unwrap();
        notices.settle(draft, outcome, now);
    }

    #[test]
    fn only_a_change_brings_an_event_forward_and_flapping_is_none() {
        let (notices, now) = (&mut Notices::default(), Instant::now());
        let held = |attempts| finding("a", json!({"call": {"attempts": attempts}}));
        notices.observe(&held(1));
        assert_eq!(due(notices, now), Some(Duration::ZERO));

        attempt(notices, Outcome::Posted, now);
        notices.observe(&finding("a", json!({"cleared": true})));
        assert_eq!(due(notices, now), None);
        notices.observe(&held(2));
        assert_eq!(due(notices, now), Some(RENEWAL));
        notices.observe(&finding("b", json!({})));
        assert_eq!(due(notices, now), Some(AFTER_CHANGE));
        assert_eq!(notices.by_key.len(), 1);
    }

    #[test]
    fn only_a_finding_that_blocks_now_has_an_event() {
        let (notices, now) = (&mut Notices::default(), Instant::now());
        for blocking in [false, true, false] {
            notices.observe(&finding("a", json!({"blocking": blocking})));
            assert_eq!(due(notices, now).is_some(), blocking);
        }
    }

    #[test]
    fn a_failure_is_retried_ever_later_and_the_impossible_never() {
        let (notices, now) = (&mut Notices::default(), Instant::now());
        notices.observe(&finding("a", json!({})));
        for failures in 0..12 {
            attempt(notices, Outcome::Failed, now);
            let least = (FIRST_RETRY * (1 << failures)).min(RENEWAL / 2);
            assert!((least..=RENEWAL).contains(&due(notices, now).unwrap()));
        }
        attempt(notices, Outcome::Impossible, now);
        notices.observe(&finding("a", json!({"summary": "it has changed"})));
        assert_eq!(due(notices, now), None);
        notices.observe(&finding("a", json!({"cleared": true})));
        assert_eq!((due(notices, now), notices.by_key.len()), (None, 0));
    }

    #[test]
    fn a_message_is_one_bounded_line_without_half_a_command() {
        for length in 470..520 {
            let mut notices = Notices::new(Detail::Full);
            let summary = format!("\n\u{1b}[2J{}", "é".repeat(length));
            notices.observe(&finding("a", json!({"summary": summary})));
            let message = notices.next_due(Instant::now()).unwrap().1.message;
            assert!(message.len() <= MAX_MESSAGE_BYTES && !message.contains(char::is_control));
            assert_eq!(message.contains("Fix"), message.ends_with("kill 812"));
        }
    }
}
