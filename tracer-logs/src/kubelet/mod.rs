//! kubelet's messages, from 1.12 on, by the words with which they begin. Up to 1.20 the names
//! and the error are in the sentence:
//! <https://github.com/xnile/kubernetes-1.15.5/tree/83e63e6f0f90e5a123d619616541f9b856a3df2c/pkg/kubelet>.
//! Since then they are fields:
//! <https://github.com/kubernetes/kubernetes/tree/v1.32.0/pkg/kubelet>.

mod api;
mod message;
mod pods;

use tracer_core::model::Gate;
use tracer_core::node::observation::Operation::{self, *};

use self::api::{api_failed, request_failed};
use self::message::Message;
use self::pods::*;
use super::fact::{About, Fact, Sink};
use super::scan::{self, after, contains_any};
use super::{pod_errors, volumes};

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
    ("PodSandboxStatus ", Custom(sandbox_status_failed)),
    ("Failed killing the pod", Custom(pod_worker_failed)),
    (
        "error killing pod: ",
        Custom(|message, sink| pod_errors::read(message.rest, &About::default(), sink)),
    ),
    ("failed to \"Kill", Custom(kill_failed)),
    ("[failed to \"Kill", Custom(kill_failed)),
    ("Unhandled Error", Custom(unhandled)),
    ("RemoveContainer ", Fails(PruneContainer)),
    ("RemoveContainer", Custom(removing_container)),
    ("RemovePodSandbox ", Fails(PruneContainer)),
    ("Failed to remove container", Fails(PruneContainer)),
    ("DeleteContainer returned error", Fails(PruneContainer)),
    (
        "Pod termination stopped all running",
        Says(Fact::Passed(Gate::Claims)),
    ),
    (
        "Unpreparing pod resources in reconcile loop failed",
        Fails(UnprepareClaims),
    ),
    ("Pod is terminated, but ", Custom(terminated)),
    ("Pod \"", Custom(terminated)),
    (
        "Delaying pod deletion as the phase is non-terminal",
        Says(Fact::Waiting(
            Gate::Containers,
            "Delaying pod deletion as the phase is non-terminal",
        )),
    ),
    (
        "Pod found, but volumes are still mounted on disk",
        Says(Fact::Waiting(
            Gate::Volumes,
            "Pod found, but volumes are still mounted on disk",
        )),
    ),
    (
        "Pod termination unmounted volumes",
        Says(Fact::Passed(Gate::Volumes)),
    ),
    (
        "Pod termination cleaned up volume paths",
        Says(Fact::Passed(Gate::Volumes)),
    ),
    ("Failed to delete cgroup paths", Fails(RemoveCgroup)),
    (
        "failed to delete cgroup paths for ",
        Custom(cgroup_not_removed),
    ),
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
