//! The errors with which a pod's worker gives up one round. Most are errors of a pod's start.

use tracer_core::model::PodUid;
use tracer_core::node::observation::Operation;

use super::fact::{self, About, Fact, Failure, Sink};
use super::scan::{self, after, word};

pub const NETNS_NOT_REMOVED: &str = "check network namespace closed: remove netns";

pub fn read(error: &str, about: &About, sink: Sink<'_>) {
    let error = error.trim_start();
    let error = error.strip_prefix("error killing pod: ").unwrap_or(error);
    let starts = |starts: &[&str]| starts.iter().any(|start| error.starts_with(start));
    let operation = if starts(&["failed to \"", "[failed to \""]) {
        return read_results(error.trim_start_matches('['), about, sink);
    } else if starts(&["mounted volumes=["]) && !error.ends_with("context canceled") {
        Operation::AwaitUnmounts
    } else if starts(&[
        "failed to delete cgroup paths",
        "failed to kill all the processes",
    ]) {
        let uid = about
            .uid
            .clone()
            .or_else(|| cgroup_owner(scan::head(error, 200)));
        let about = About {
            uid,
            ..about.clone()
        };
        return sink(
            &about,
            Fact::Failed(Operation::RemoveCgroup, Failure::of(error)),
        );
    } else if starts(&["rpc error: "]) {
        // Only a stopped sandbox has its network namespace removed.
        let is_of_status = !error.contains(NETNS_NOT_REMOVED);
        return sink(
            about,
            Fact::Failed(
                Operation::StopSandbox,
                Failure {
                    is_of_status,
                    ..Failure::of(error)
                },
            ),
        );
    } else if starts(&["detected running containers after"]) {
        Operation::StopContainer
    } else if starts(&[
        "unprepare ",
        "NodeUnprepareResource",
        "get gRPC client for DRA",
        "failed to get DRA Plugin client",
    ]) {
        Operation::UnprepareClaims
    } else {
        return;
    };
    sink(about, Fact::Failed(operation, Failure::of(error)));
}

/// Reads a list of `failed to "<action>" for "<target>" with <kind>: "<error>"`.
fn read_results(mut list: &str, about: &About, sink: Sink<'_>) {
    // Of the results, only the sandbox's has the pod's UID. It comes last.
    let in_list = || {
        fact::uid(word(
            list.rsplit_once("failed to \"KillPodSandbox\" for ")?.1,
        ))
    };
    let about = &About {
        uid: about.uid.clone().or_else(in_list),
        ..about.clone()
    };
    while let Some(rest) = list.strip_prefix("failed to \"") {
        let Some(quoted) = after(rest, ": ") else {
            return;
        };
        let (mut error, mut next) = scan::string(quoted).unwrap_or((quoted, ""));
        // Somebody took the backslashes out, so the string ends where the next result begins.
        if !next.is_empty() && !next.starts_with([',', ']']) {
            (error, next) =
                quoted.split_at(scan::find(quoted, ", failed to \"").unwrap_or(quoted.len()));
            error = error.trim_matches(['"', ']']);
        }
        let error = scan::unescape(error);
        match word(rest) {
            "KillContainer" => {
                let id = scan::word_after(scan::head(&error, 200), " container \"");
                let about = About {
                    container: id.filter(|id| id.len() == 64).and_then(fact::container),
                    ..about.pod_only()
                };
                sink(
                    &about,
                    Fact::Failed(Operation::StopContainer, Failure::of(&error)),
                );
            }
            "KillPodSandbox" => {
                let about = About {
                    container: sandbox_in(&error).and_then(fact::container),
                    ..about.pod_only()
                };
                sink(
                    &about,
                    Fact::Failed(Operation::StopSandbox, Failure::of(&error)),
                );
            }
            _ => {}
        }
        list = next.trim_start_matches([',', ' ']);
    }
}

/// The sandbox that the runtime names before it quotes anybody else.
fn sandbox_in(error: &str) -> Option<&str> {
    let error = scan::head(error, 400);
    let cri_o = || {
        after(after(error, " for pod sandbox k8s_")?, "(")?
            .split(')')
            .next()
    };
    scan::word_after(error, " for sandbox \"").or_else(cri_o)
}

/// Reads the UID from `[kubepods burstable pod<uid>]`, with or without quotes.
pub fn cgroup_owner(name: &str) -> Option<PodUid> {
    let mut components = name.split([' ', ',', '"', '[', ']']);
    components.find_map(|component| fact::uid(component.strip_prefix("pod")?))
}
