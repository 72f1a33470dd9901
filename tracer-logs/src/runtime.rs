//! The messages of containerd
//! (<https://github.com/containerd/containerd/tree/301026e58c619e63d09c0ec411012e54c0124b03/internal/cri>),
//! CRI-O (<https://github.com/cri-o/cri-o/tree/f954a17e505f8931e91004403b5f5eac71ab6085/server>)
//! and dockerd.

use tracer_core::node::observation::Operation::{self, *};

use super::fact::{self, About, Fact, Failure, Sink};
use super::pod_errors::NETNS_NOT_REMOVED;
use super::scan::{self, after, contains_any, word, word_after};

struct Message<'a> {
    /// What follows the words by which it was recognised.
    rest: &'a str,
    error: Option<&'a str>,
}

#[derive(Clone, Copy)]
enum Meaning {
    /// Of the container whose id follows.
    Says(Fact<'static>),
    Fails(Operation),
    /// containerd logs each CRI call when it begins, and again with its result.
    Call(Operation),
    Custom(fn(&Message<'_>, Sink<'_>)),
}

use Meaning::{Call, Custom, Fails, Says};

const MESSAGES: &[(&str, Meaning)] = &[
    // containerd
    ("StopContainer for ", Call(StopContainer)),
    ("StopPodSandbox for ", Call(StopSandbox)),
    ("RemoveContainer for ", Call(PruneContainer)),
    ("RemovePodSandbox for ", Call(PruneContainer)),
    ("PodSandboxStatus for ", Custom(sandbox_status_failed)),
    ("RunPodSandbox for ", Custom(sandbox_created)),
    ("CreateContainer within sandbox ", Custom(container_created)),
    ("PullImage ", Custom(pull)),
    (
        "failed to handle container TaskExit event",
        Custom(exit_not_handled),
    ),
    (
        "failed to handle sandbox TaskExit event",
        Custom(exit_not_handled),
    ),
    ("Failed to handle backOff event", Custom(exit_not_handled)),
    ("Failed to handle exit event", Custom(exit_not_handled)),
    ("Failed to handle event", Custom(exit_not_handled)),
    (
        "failed to cleanup rootfs mount",
        Custom(rootfs_not_unmounted),
    ),
    (
        "An error occurs during waiting for container ",
        Custom(not_killed),
    ),
    (
        "snapshot garbage collection failed",
        Custom(snapshot_not_removed),
    ),
    // CRI-O
    ("Stopping container: ", Says(Fact::Started(StopContainer))),
    ("Stopping container ", Custom(stop_signal_ignored)),
    ("Stopped container ", Custom(stopped_container)),
    ("Stopping pod sandbox: ", Says(Fact::Started(StopSandbox))),
    ("Stopped pod sandbox: ", Says(Fact::Succeeded(StopSandbox))),
    (
        "Stopped pod sandbox (already stopped): ",
        Says(Fact::Succeeded(StopSandbox)),
    ),
    ("Removed container ", Says(Fact::Succeeded(PruneContainer))),
    (
        "Removed pod sandbox: ",
        Says(Fact::Succeeded(PruneContainer)),
    ),
    (
        "Created container ",
        Custom(|message, sink| sink(&described(message.rest), Fact::Mentioned)),
    ),
    (
        "Ran pod sandbox ",
        Custom(|message, sink| sink(&described(message.rest), Fact::Mentioned)),
    ),
    ("Killing container ", Fails(StopContainer)),
    ("Detected process ", Custom(process_blocked)),
    (
        "Failed to destroy network for pod sandbox ",
        Custom(network_not_destroyed),
    ),
    // dockerd
    ("Handler for ", Custom(docker_request_failed)),
    ("Error removing mounted layer ", Fails(PruneContainer)),
];

/// Whether a line that is none of those is still a runtime's.
pub fn is_runtimes(text: &str) -> bool {
    contains_any(
        text,
        &[
            "containerd",
            "shim ",
            "/runtime.v1",
            "CRI-O",
            "dockerd",
            "moby",
            "andbox",
            "Container",
        ],
    )
}

pub fn read(text: &str, sink: Sink<'_>) {
    let mut fields = scan::fields(text);
    let Some((_, sentence)) = fields.find(|(key, _)| *key == "msg") else {
        return;
    };
    let Some((start, meaning)) = MESSAGES
        .iter()
        .find(|(start, _)| sentence.raw.starts_with(start))
    else {
        return;
    };
    let sentence = sentence.text();
    let error = fields
        .find(|(key, _)| matches!(*key, "error" | "err"))
        .map(|(_, error)| error.text());
    let message = Message {
        rest: &sentence[start.len()..],
        error: error.as_deref(),
    };
    let about = || About::container(message.rest);
    match *meaning {
        Says(fact) => sink(&about(), fact),
        Fails(operation) => fail(operation, &about(), after(message.rest, ": "), sink),
        Call(operation) if message.rest.ends_with("returns successfully") => {
            sink(&about(), Fact::Succeeded(operation))
        }
        Call(operation) if message.rest.contains("\" failed") => {
            fail(
                operation,
                &about(),
                message.error.or_else(|| after(message.rest, "error: ")),
                sink,
            );
        }
        Call(PruneContainer) => {}
        Call(operation) => sink(&about(), Fact::Started(operation)),
        Custom(read) => read(&message, sink),
    }
}

fn fail(operation: Operation, about: &About, error: Option<&str>, sink: Sink<'_>) {
    if let Some(error) = error {
        sink(about, Fact::Failed(operation, Failure::of(error)));
    }
}

/// Reads `&PodSandboxMetadata{Name:a,Uid:u,Namespace:n,Attempt:0,} returns sandbox id "<id>"`, or
/// `name:"a" uid:"u" namespace:"n"` from containerd 2.2 on.
fn sandbox_created(message: &Message<'_>, sink: Sink<'_>) {
    let value = |old, new| word_after(message.rest, old).or_else(|| word_after(message.rest, new));
    let Some(sandbox) = after(message.rest, "returns sandbox id ") else {
        return;
    };
    let names = value("Namespace:", "namespace:").zip(value("Name:", "name:"));
    let about = About {
        uid: value("Uid:", "uid:").and_then(fact::uid),
        pod: names.and_then(|(namespace, name)| fact::pod_name(namespace, name)),
        ..About::container(sandbox)
    };
    sink(&about, Fact::Mentioned);
}

fn container_created(message: &Message<'_>, sink: Sink<'_>) {
    if let Some(container) = after(message.rest, "returns container id ") {
        sink(
            &About::container(container),
            Fact::CreatedIn(word(message.rest)),
        );
    }
}

fn pull(message: &Message<'_>, sink: Sink<'_>) {
    let image = word(message.rest);
    let has_returned = message.rest.trim_matches('"') != image;
    let about = About {
        image: Some(scan::head(image, 512).into()),
        ..About::default()
    };
    sink(
        &about,
        if has_returned {
            Fact::Returned(PullImage)
        } else {
            Fact::Started(PullImage)
        },
    );
}

fn exit_not_handled(message: &Message<'_>, sink: Sink<'_>) {
    let id = ["ContainerID:", "container_id:", "SandboxID:", "sandbox_id:"]
        .iter()
        .find_map(|key| after(message.rest, key));
    if let Some(id) = id {
        fail(RemoveContainer, &About::container(id), message.error, sink);
    }
}

fn rootfs_not_unmounted(message: &Message<'_>, sink: Sink<'_>) {
    if let Some(about) = message.error.and_then(rootfs_owner) {
        fail(RemoveContainer, &about, message.error, sink);
    }
}

/// The container in `<state>/k8s.io/<id>/rootfs`. The same containerd may also serve Docker.
pub fn rootfs_owner(error: &str) -> Option<About> {
    let (id, _) = after(error, "/k8s.io/")?.split_once("/rootfs")?;
    Some(About::container(id))
}

fn not_killed(message: &Message<'_>, sink: Sink<'_>) {
    // "to be stopped" is only the end of a grace period.
    if message.rest.ends_with("to be killed") {
        fail(
            StopContainer,
            &About::container(message.rest),
            message.error,
            sink,
        );
    }
}

fn snapshot_not_removed(message: &Message<'_>, sink: Sink<'_>) {
    fail(PruneContainer, &About::default(), message.error, sink);
}

/// Reads `<id>: <namespace>/<pod>/<container>`.
fn described(text: &str) -> About {
    let mut names = after(text, ": ").unwrap_or_default().split('/');
    let pod = names
        .next()
        .zip(names.next())
        .and_then(|(namespace, name)| fact::pod_name(namespace, name));
    About {
        pod,
        ..About::container(text)
    }
}

fn stopped_container(message: &Message<'_>, sink: Sink<'_>) {
    sink(&described(message.rest), Fact::Succeeded(StopContainer));
}

/// That is the end of a grace period, unless it comes again and again.
fn stop_signal_ignored(message: &Message<'_>, sink: Sink<'_>) {
    if let Some(error) =
        after(message.rest, " with ").filter(|rest| rest.starts_with("stop signal"))
    {
        fail(
            StopContainer,
            &About::container(message.rest),
            Some(error),
            sink,
        );
    }
}

fn sandbox_status_failed(message: &Message<'_>, sink: Sink<'_>) {
    let error = message
        .error
        .filter(|error| error.contains(NETNS_NOT_REMOVED));
    fail(StopSandbox, &About::container(message.rest), error, sink);
}

fn process_blocked(message: &Message<'_>, sink: Sink<'_>) {
    if let Some(id) = after(message.rest, " for container ") {
        fail(
            StopContainer,
            &About::container(id),
            Some(&format!("process {}", message.rest)),
            sink,
        );
    }
}

/// Reads `k8s_<pod>_<namespace>_<uid>_<attempt>(<id>): <error>`.
pub fn cri_o_sandbox(text: &str) -> Option<About> {
    let (name, rest) = text.strip_prefix("k8s_")?.split_once('(')?;
    let mut parts = name.split('_');
    let (name, namespace, uid) = (parts.next()?, parts.next()?, parts.next()?);
    Some(About {
        uid: fact::uid(uid),
        pod: fact::pod_name(namespace, name),
        ..About::container(rest.split(')').next()?)
    })
}

fn network_not_destroyed(message: &Message<'_>, sink: Sink<'_>) {
    if let Some(about) = cri_o_sandbox(message.rest) {
        let error = format!("failed to destroy network for pod sandbox {}", message.rest);
        fail(StopSandbox, &about, Some(&error), sink);
    }
}

/// Reads `DELETE /v1.40/containers/<id> returned error: <error>`, or `POST .../<id>/stop`.
fn docker_request_failed(message: &Message<'_>, sink: Sink<'_>) {
    let Some(target) = word_after(message.rest, "/containers/") else {
        return;
    };
    let (id, operation) = match target.split('?').next().unwrap_or(target).split_once('/') {
        None if message.rest.starts_with("DELETE") => {
            (target.split('?').next().unwrap_or(target), PruneContainer)
        }
        Some((id, "stop" | "kill")) => (id, StopContainer),
        _ => return,
    };
    if let Some(error) = after(message.rest, "returned error: ") {
        let failure = Failure {
            is_legacy: true,
            ..Failure::of(error)
        };
        sink(&About::container(id), Fact::Failed(operation, failure));
    }
}
