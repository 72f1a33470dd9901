//! A driver, a plugin or a helper waits for the program that it has started.

use super::prelude::*;

pub const PROVIDER: Provider = Provider {
    needs: super::nothing,
    edges,
};

fn edges<'a>(pod: &PodFacts<'a>, from: &Node<'a>) -> Vec<Edge<'a>> {
    match *from {
        Node::Process(pid, Need::Work) => Vec::from_iter(child(pod, pid)),
        _ => Vec::new(),
    }
}

/// The kernel does not say which child a thread waits for, so there has to be only one. One that
/// is older than the pod's wait is at work on something else.
fn child<'a>(pod: &PodFacts<'a>, parent: Pid) -> Option<Edge<'a>> {
    let node = pod.node;
    node.threads(parent).find(|it| it.waits_for_child)?;
    let mut children = node
        .survey
        .processes
        .values()
        .filter(|it| it.parent == parent);
    let child = children.next().filter(|_| children.next().is_none())?;
    if node.is_system_process(parent) || child.started + TIMESTAMP_SLACK < pod.grace.requested? {
        return None;
    }
    let edge = Edge::new(
        Wait::Child,
        Pace::Ordinary,
        format!("its child {} does not end", child.actor),
    )
    .toward(
        node.process_culprit(child),
        Node::Process(child.actor.pid, Need::Work),
    )
    .since(child.started);
    Some(edge.evidence([format!(
        "{} waits for its only child, {}",
        node.process_label(parent),
        child.actor
    )]))
}
