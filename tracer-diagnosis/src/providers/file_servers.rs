//! A FUSE or network mount waits for its server, which can hang or be gone.

use super::prelude::*;

pub const PROVIDER: Provider = Provider::new(edges).needs(needs);

fn needs(pod: &PodFacts, request: &mut Request) {
    request.plan.has_served_mounts |= pod.paths.mounts.iter().any(|it| it.mount.has_server());
}

fn edges<'a>(pod: &PodFacts<'a>, from: &Node<'a>) -> Vec<Edge<'a>> {
    match *from {
        Node::Gate(gate) => {
            let mounts = pod.paths.mounts.iter();
            let served = mounts.filter(|it| it.mount.has_server() && it.place.area.gate() == gate);
            served.map(|it| release(pod, it)).collect()
        }
        Node::Mount(mount) if mount.has_server() => {
            Vec::from_iter(gone(pod, mount).or_else(|| hangs(pod, mount)))
        }
        Node::Server(device) => Vec::from_iter(pod.node.fuse_server(device).map(|server| {
            let summary = format!("{} serves it", server.actor);
            let edge = Edge::new(Wait::ServerProcess, Pace::Ordinary, summary);
            edge.behind(pod.node, server, Need::Work)
        })),
        _ => Vec::new(),
    }
}

fn release<'a>(pod: &PodFacts, served: &PodMount<'a>) -> Edge<'a> {
    let PodMount { mount, place, .. } = *served;
    let mut summary = format!("{} cannot be released", pod.paths.label(place));
    summary.extend((!served.is_own).then_some(": another mount is under it"));
    let culprit = Culprit::at(CulpritKind::Mount, &mount.point);
    let edge = Edge::new(Wait::Release, Pace::Ordinary, summary);
    edge.through(place).toward(culprit, Node::Mount(mount))
}

fn hangs<'a>(pod: &PodFacts<'a>, mount: &'a Mount) -> Option<Edge<'a>> {
    let calls = pod.node.inspection.waiting_calls.iter();
    let mut calls = calls.filter(|call| call.awaits_server && call.path.is_within(&mount.point));
    // A busy server has a backlog too, but answers.
    if calls.clone().any(|call| call.is_server_answering) {
        return None;
    }
    let backlog = match pod.node.inspection.fuse.get(&mount.device) {
        Some(FuseState::Connected { waiting }) if *waiting > 0 => {
            let requests = text::count(*waiting, "request");
            Some(format!("the kernel has {requests} waiting for it"))
        }
        _ => None,
    };
    // One scan cannot tell a long request from a dead server, but the pod's own wait can.
    let pace = pod
        .wait
        .since
        .map_or(Pace::Fault, |since| Pace::StandsStill(since, REACTION_TIME));
    let summary = format!("its {} server does not answer", mount.fs_type);
    let edge = Edge::new(Wait::ServerHangs(mount), pace, summary)
        .at(&mount.point)
        .toward(pod.node.server_culprit(mount), Node::Server(mount.device));
    Some(edge.sleeping(pod.node, calls.next()?).evidence(backlog))
}

fn gone<'a>(pod: &PodFacts<'a>, mount: &'a Mount) -> Option<Edge<'a>> {
    let mut failures = pod.history.calls.failures.iter();
    let failure = failures
        .find(|((_, path), it)| it.error.is_disconnection() && path.is_within(&mount.point));
    let is_aborted = pod.node.inspection.fuse.get(&mount.device) == Some(&FuseState::Aborted);
    let error = pod.log.errors.iter().copied().find(|error| {
        let is_inside = error.subject.is_within(&mount.point);
        error.kind == FailureKind::Disconnected && is_inside && pod.log.is_repeated(error)
    });
    let pace = if is_aborted || failure.is_some() {
        Pace::Fault
    } else {
        Pace::Fails(error?)
    };
    let evidence = match is_aborted {
        true => "the kernel has closed the FUSE connection, so calls fail with ENOTCONN",
        false => "calls into the mount fail because its server no longer has it",
    };
    let summary = format!("its {} server is gone", mount.fs_type);
    let edge = Edge::new(Wait::ServerGone(mount), pace, summary)
        .at(&mount.point)
        .to(pod.node.server_culprit(mount))
        .traced(failure.map(|((op, _), failure)| failure.as_call(*op, pod.node.now())));
    Some(edge.evidence([evidence]))
}
