//! A driver, a plugin or a helper waits for the program that it has started.

use super::prelude::*;

pub const PROVIDER: Provider = Provider::new(edges);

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
    let processes = node.survey.processes.values();
    let mut children = processes.filter(|it| it.parent == parent);
    let child = children.next().filter(|_| children.next().is_none())?;
    if node.is_system_process(parent) || child.started + TIMESTAMP_SLACK < pod.grace.requested? {
        return None;
    }
    let (name, actor) = (node.process_label(parent), &child.actor);
    let summary = format!("its child {actor} does not end");
    let edge = Edge::new(Wait::Child, Pace::Ordinary, summary).since(child.started);
    let edge = edge.behind(node, child, Need::Work);
    Some(edge.evidence([format!("{name} waits for its only child, {actor}")]))
}
