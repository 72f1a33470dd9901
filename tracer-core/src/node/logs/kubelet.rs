//! kubelet's messages, from 1.12 on, by the words with which they begin. Up to 1.20 the names
//! and the error are in the sentence:
//! <https://github.com/xnile/kubernetes-1.15.5/tree/83e63e6f0f90e5a123d619616541f9b856a3df2c/pkg/kubelet>.
//! Since then they are fields:
//! <https://github.com/kubeedge/kubeedge/tree/549263582805bdca2815971877c9a91170b52f1b/vendor/k8s.io/kubernetes/pkg/kubelet>.

use std::borrow::Cow;

use super::fact::{self, About, Fact, Failure, Sink};
use super::scan::{self, Value, after, contains_any, word};
use super::{pod_errors, volumes};
use crate::model::Gate;
use crate::node::observation::Operation::{self, *};

/// A message, after the words by which it was recognised.
struct Message<'a> {
    rest: &'a str,
    /// `None` if it is not structured.
    fields: Option<&'a str>,
}

#[derive(Clone, Copy)]
enum Meaning {
    Says(Fact<'static>),
    Fails(Operation),
    /// It says the same of each pod in a list.
    Lists(Fact<'static>),
    Custom(fn(&Message<'_>, Sink<'_>)),
}

use Meaning::{Custom, Fails, Lists, Says};

const MESSAGES: &[(&str, Meaning)] = &[
    (
        "Operation for ",
        Custom(|message, sink| volumes::retried(message.rest, false, sink)),
    ),
    ("Error syncing pod", Custom(pod_worker_failed)),
    ("SyncLoop (PLEG): ", Custom(container_event)),
    (
        "Generic (PLEG): container finished",
        Says(Fact::Succeeded(StopContainer)),
    ),
    ("SyncLoop DELETE", Lists(Fact::DeletionHeard)),
    ("SyncLoop (DELETE, ", Lists(Fact::DeletionHeard)),
    ("SyncLoop REMOVE", Lists(Fact::Removed)),
    ("SyncLoop (REMOVE, ", Lists(Fact::Removed)),
    ("SyncLoop ADD", Lists(Fact::Mentioned)),
    ("SyncLoop UPDATE", Lists(Fact::Mentioned)),
    ("SyncLoop (ADD, ", Lists(Fact::Mentioned)),
    ("SyncLoop (UPDATE, ", Lists(Fact::Mentioned)),
    (
        "Pod is marked for graceful deletion",
        Says(Fact::DeletionHeard),
    ),
    ("Running preStop hook", Says(Fact::Started(PreStopHook))),
    ("PreStop hook ", Says(Fact::Returned(PreStopHook))),
    ("Killing container ", Custom(killing)),
    (
        "Container exited normally",
        Says(Fact::Succeeded(StopContainer)),
    ),
    ("Container termination failed", Fails(StopContainer)),
    ("Container \"", Custom(legacy_container_stopped)),
    ("Kill container failed", Fails(StopContainer)),
    ("StopContainer ", Fails(StopContainer)),
    ("killContainer ", Custom(restarting)),
    ("killPodWithSyncResult failed", Custom(restarting)),
    ("StopPodSandbox ", Fails(StopSandbox)),
    ("Failed to stop sandbox ", Fails(StopSandbox)),
    ("Failed killing the pod ", Custom(pod_worker_failed)),
    (
        "error killing pod: ",
        Custom(|message, sink| pod_errors::read(message.rest, &About::default(), sink)),
    ),
    ("RemoveContainer ", Fails(PruneContainer)),
    ("RemoveContainer", Custom(removing_container)),
    ("RemovePodSandbox ", Fails(PruneContainer)),
    ("Failed to remove container ", Fails(PruneContainer)),
    (
        "Pod termination stopped all running",
        Says(Fact::Passed(Gate::Claims)),
    ),
    (
        "Unpreparing pod resources in reconcile loop failed",
        Fails(UnprepareClaims),
    ),
    (
        "Pod is terminated, but some volumes",
        Says(Fact::Passed(Gate::Claims)),
    ),
    (
        "Pod termination cleaned up volume paths",
        Says(Fact::Passed(Gate::Volumes)),
    ),
    ("Failed to delete cgroup paths", Fails(RemoveCgroup)),
    (
        "Pod termination removed cgroups",
        Says(Fact::Passed(Gate::Cgroup)),
    ),
    (
        "Failed to update status for pod",
        Custom(|message, sink| request_failed(UpdateStatus, message, sink)),
    ),
    (
        "Failed to delete status for pod",
        Custom(|message, sink| request_failed(DeletePod, message, sink)),
    ),
    (
        "Status for pod updated successfully",
        Says(Fact::Succeeded(UpdateStatus)),
    ),
    (
        "Pod fully terminated and removed from etcd",
        Says(Fact::Passed(Gate::ApiServer)),
    ),
    (
        "Cleaned up orphaned pod volumes dir",
        Says(Fact::Passed(Gate::Cleanup)),
    ),
    ("Orphaned pod found, removing", Custom(removing_orphan)),
    (
        "Orphaned pod \"",
        Custom(|message, sink| orphan(message.rest, sink)),
    ),
    (
        "orphaned pod \"",
        Custom(|message, sink| orphan(message.rest, sink)),
    ),
    ("There were many similar errors", Custom(orphan_in_error)),
    ("Orphan pod", Custom(orphan_in_error)),
    ("Failed to remove orphaned pod ", Fails(RemoveOrphan)),
    ("Started kubelet", Says(Fact::KubeletStarted)),
    ("GenericPLEG: Unable to retrieve pods", Fails(ReachRuntime)),
    ("Skipping pod synchronization", Custom(unhealthy)),
    ("skipping pod synchronization", Custom(unhealthy)),
    ("Failed to update lease", Custom(api_failed)),
    ("Failed to ensure lease exists", Custom(api_failed)),
    ("failed to update node lease", Custom(api_failed)),
    ("failed to ensure node lease exists", Custom(api_failed)),
    ("failed to ensure lease exists", Custom(api_failed)),
    ("Error updating node status", Custom(api_failed)),
    ("Unable to register node ", Custom(api_failed)),
    ("Failed to get status for pod", Custom(api_failed)),
    (
        "Successfully registered node",
        Says(Fact::Succeeded(ReachApiServer)),
    ),
    ("Caches populated", Says(Fact::Succeeded(ReachApiServer))),
];

/// How the messages that report a failure begin.
pub fn failure_starts() -> impl Iterator<Item = &'static str> {
    let may_fail = |(_, meaning): &&(&str, Meaning)| matches!(meaning, Fails(_) | Custom(_));
    MESSAGES.iter().filter(may_fail).map(|(start, _)| *start)
}

pub fn read(text: &str, sink: Sink<'_>) {
    let (sentence, fields) = match scan::field_string(text) {
        Some((sentence, fields)) => (scan::unescape(sentence), Some(fields)),
        None => (text.into(), None),
    };
    let first = sentence.as_bytes().first();
    let known = MESSAGES
        .iter()
        .filter(|(start, _)| start.as_bytes().first() == first)
        .find_map(|(start, meaning)| Some((sentence.strip_prefix(start)?, *meaning)));
    let Some((rest, meaning)) = known else {
        return other(&sentence, fields, sink);
    };
    let message = Message {
        rest: rest.trim_end(),
        fields,
    };
    match meaning {
        Says(fact) => sink(&message.about(), fact),
        Fails(operation) => message.fail(operation, sink),
        Lists(fact) => message.list(fact, sink),
        Custom(read) => read(&message, sink),
    }
}

fn other(sentence: &str, fields: Option<&str>, sink: Sink<'_>) {
    if let Some(rest) = after(scan::head(sentence, 80), "pkg/kubelet/config/apiserver.go:") {
        let rest = &sentence[scan::head(sentence, 80).len() - rest.len()..];
        if contains_any(
            scan::head(rest, 30),
            &["Failed to list", "failed to list", "Failed to watch"],
        ) {
            api_failed(&Message { rest, fields }, sink);
        }
        return;
    }
    volumes::message(sentence, fields.is_some(), &mut |about, fact| {
        // The lines of a pod's start are the only ones at verbosity 0 that have both its name and its UID.
        let pod = Message { rest: "", fields }
            .field("pod")
            .and_then(|pod| About::named(pod.raw).pod);
        match pod {
            Some(pod) => sink(
                &About {
                    pod: Some(pod),
                    ..about.clone()
                },
                fact,
            ),
            None => sink(about, fact),
        }
    });
}

impl<'a> Message<'a> {
    fn field(&self, wanted: &str) -> Option<Value<'a>> {
        scan::fields(self.fields?)
            .find(|(key, _)| *key == wanted)
            .map(|(_, value)| value)
    }

    fn about(&self) -> About {
        self.about_and_error().0
    }

    fn about_and_error(&self) -> (About, Option<Cow<'a, str>>) {
        let Some(fields) = self.fields else {
            let (names, error) = self
                .rest
                .split_at(scan::find(self.rest, ": ").unwrap_or(self.rest.len()));
            return (legacy_names(names), error.get(2..).map(Cow::from));
        };
        let (mut about, mut error) = (About::default(), None);
        for (key, value) in scan::fields(fields) {
            match key {
                "err" => error = Some(value),
                "pod" => about.pod = About::named(value.raw).pod,
                "podUID" | "podID" => about.uid = fact::uid(value.raw),
                "containerID" | "podSandboxID" | "sandboxID" => {
                    about.container = fact::container(value.raw)
                }
                "cgroupName" => about.uid = pod_errors::cgroup_owner(value.raw),
                _ => {}
            }
        }
        (about, error.map(Value::text))
    }

    fn fail(&self, operation: Operation, sink: Sink<'_>) {
        let (mut about, Some(error)) = self.about_and_error() else {
            return;
        };
        if operation == RemoveOrphan && self.fields.is_none() {
            about = About::uid(word(self.rest));
        }
        let is_legacy = self.fields.is_none();
        sink(
            &about,
            Fact::Failed(
                operation,
                Failure {
                    is_legacy,
                    ..Failure::of(&error)
                },
            ),
        );
    }

    /// Reads `source="api" pods=["ns/a","ns/b"]`, or `"api"): "a_ns(uid), b_ns(uid)"`.
    fn list(&self, fact: Fact<'_>, sink: Sink<'_>) {
        let source = self
            .field("source")
            .map_or(word(self.rest), |source| source.raw);
        if source == "api" {
            sink(&About::default(), Fact::Succeeded(ReachApiServer));
        }
        let pods = self
            .field("pods")
            .map(|pods| pods.raw)
            .or_else(|| after(self.rest, "): "));
        for pod in pods.unwrap_or_default().split([' ', ',', '[', ']', '"']) {
            if pod.contains('(') {
                sink(&About::described(pod), fact);
            } else if pod.contains('/') {
                sink(&About::named(pod), fact);
            }
        }
    }
}

/// The first quoted word of a sentence is a pod or a container.
fn legacy_names(names: &str) -> About {
    let Some(first) = scan::word_after(names, "\"") else {
        return About::default();
    };
    if first.contains('(') {
        About::described(first)
    } else {
        About::container(first)
    }
}

fn pod_worker_failed(message: &Message<'_>, sink: Sink<'_>) {
    let (mut about, Some(error)) = message.about_and_error() else {
        return;
    };
    about.container = None;
    if about.uid.is_none() && message.fields.is_none() && !message.rest.starts_with('"') {
        about.uid = fact::uid(word(message.rest));
    }
    sink(&about, Fact::Mentioned);
    pod_errors::read(&error, &about, sink);
}

/// Reads `event={"ID":"<uid>","Type":"ContainerDied","Data":"<id>"}`, in any of Go's spellings.
fn container_event(message: &Message<'_>, sink: Sink<'_>) {
    let event = message
        .field("event")
        .map_or(message.rest, |event| event.raw);
    let value = |key| after(event, key).map(|rest| word(rest.trim_start_matches(['"', '\\', ':'])));
    let mut about = if message.fields.is_some() {
        message.about()
    } else {
        About::described(message.rest)
    };
    about.uid = about.uid.or_else(|| fact::uid(value("ID")?));
    about.container = value("Data").and_then(fact::container);
    let has_died = value("Type") == Some("ContainerDied") && about.container.is_some();
    sink(
        &about,
        if has_died {
            Fact::Succeeded(StopContainer)
        } else {
            Fact::Mentioned
        },
    );
    sink(&About::default(), Fact::Succeeded(ReachRuntime));
}

fn killing(message: &Message<'_>, sink: Sink<'_>) {
    let about = message.about();
    if about.container.is_some() {
        sink(&about, Fact::Returned(PreStopHook));
        sink(&about, Fact::Started(StopContainer));
    }
}

/// Reads `Container "<id>" termination failed with gracePeriod 30: <error>`, or `exited normally`.
fn legacy_container_stopped(message: &Message<'_>, sink: Sink<'_>) {
    let about = About::container(message.rest);
    let outcome = after(message.rest, "\" ").unwrap_or_default();
    if outcome.starts_with("exited normally") {
        sink(&about, Fact::Succeeded(StopContainer));
    } else if let Some(error) = outcome
        .strip_prefix("termination failed")
        .and_then(|rest| after(rest, ": "))
    {
        sink(&about, Fact::Failed(StopContainer, Failure::of(error)));
    }
}

/// Only `SyncPod` logs these, and it runs for pods that are meant to run.
fn restarting(message: &Message<'_>, sink: Sink<'_>) {
    let (mut about, error) = message.about_and_error();
    if let Some(pod) = after(message.rest, " for pod \"") {
        about = About::described(pod);
    }
    sink(&about, Fact::Restarting);
    pod_errors::read(&error.unwrap_or_default(), &about, &mut |about, _| {
        sink(about, Fact::Restarting)
    });
}

/// kubelet removes only containers that it has seen dead.
fn removing_container(message: &Message<'_>, sink: Sink<'_>) {
    if message.rest.is_empty() {
        sink(&message.about(), Fact::Succeeded(StopContainer));
    }
}

fn removing_orphan(message: &Message<'_>, sink: Sink<'_>) {
    if message.rest.is_empty() {
        sink(&message.about(), Fact::Passed(Gate::Finalizers));
    }
}

/// Reads `<uid>" found, but <error> : There were a total of 4 errors similar to this`.
fn orphan(text: &str, sink: Sink<'_>) {
    let Some(error) = after(scan::head(text, 4096), " found, but ") else {
        return;
    };
    // These are routine, and logged at verbosity 3.
    if error.starts_with("volumes ") {
        return;
    }
    let error = &error[..scan::find(error, " : There were a total").unwrap_or(error.len())];
    sink(
        &About::uid(word(text)),
        Fact::Failed(RemoveOrphan, Failure::of(error)),
    );
}

fn orphan_in_error(message: &Message<'_>, sink: Sink<'_>) {
    let error = message.about_and_error().1.unwrap_or_default();
    if let Some(rest) = error
        .get(1..)
        .and_then(|rest| rest.strip_prefix("rphaned pod \""))
    {
        orphan(rest, sink);
    }
}

fn unhealthy(message: &Message<'_>, sink: Sink<'_>) {
    let error = message
        .field("err")
        .map_or(message.rest.into(), Value::text);
    // "pleg has yet to be successful" is part of every start.
    let complaint = [
        "PLEG is not healthy: pleg was last seen",
        "container runtime is down",
    ]
    .iter()
    .find_map(|start| scan::find(&error, start));
    if let Some(at) = complaint {
        let error = error[at..].trim_end_matches([']', '.']);
        sink(
            &About::default(),
            Fact::Failed(ReachRuntime, Failure::of(error)),
        );
    }
}

/// Whether the API server was not reached at all, or does not accept kubelet.
fn is_cut_off(error: &str) -> bool {
    const SIGNS: [&str; 11] = [
        "dial tcp",
        "read tcp",
        "write tcp",
        "Client.Timeout",
        "deadline exceeded",
        "connection lost",
        "TLS handshake",
        "x509: ",
        "Unauthorized",
        "system:anonymous",
        ": EOF",
    ];
    !error.contains("webhook") && contains_any(error, &SIGNS)
}

/// The error without the status that it quotes, in which a pod has its termination message.
fn without_patch(error: &str) -> (&str, Option<&str>) {
    match error
        .strip_prefix("failed to patch status ")
        .and_then(scan::string)
    {
        Some((patch, rest)) => (after(rest, ": ").unwrap_or(rest), Some(patch)),
        None => (error, None),
    }
}

fn api_failed(message: &Message<'_>, sink: Sink<'_>) {
    let error = message.about_and_error().1.unwrap_or_default();
    let (error, _) = without_patch(error.strip_prefix("will retry: ").unwrap_or(&error));
    if is_cut_off(error) {
        sink(
            &About::default(),
            Fact::Failed(ReachApiServer, Failure::of(error)),
        );
    }
}

fn request_failed(operation: Operation, message: &Message<'_>, sink: Sink<'_>) {
    let (mut about, Some(error)) = message.about_and_error() else {
        return;
    };
    let (error, patch) = without_patch(&error);
    let patched_uid = || fact::uid(scan::word_after(scan::head(patch?, 100), "\"uid\\\":")?);
    about.uid = about.uid.or_else(patched_uid);
    let is_race = || {
        contains_any(
            error,
            &[
                "not found",
                "Precondition failed",
                "has been modified",
                "metadata.uid",
            ],
        )
    };
    if is_cut_off(error) {
        sink(
            &About::default(),
            Fact::Failed(ReachApiServer, Failure::of(error)),
        );
    } else if !error.is_empty() && (error.contains("webhook") || !is_race()) {
        sink(&about, Fact::Failed(operation, Failure::of(error)));
    }
}
