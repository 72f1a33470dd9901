//! What a saved log shows besides errors: calls without a result, kubelet's waits and the kernel's lines.
//! On a node, the scan knows all of that better.

use tracer_core::model::{Cause, LogQuote};

use super::prelude::*;

pub const PROVIDER: Provider = Provider::of_gates(edges);

fn edges<'a>(pod: &PodFacts<'a>, gate: Gate) -> Vec<Edge<'a>> {
    let has_failed = |subject: &LogSubject| {
        let mut failed = pod.log.errors.iter().map(|error| &error.subject);
        failed.any(|it| {
            (&it.volume_label, &it.volume_handle) == (&subject.volume_label, &subject.volume_handle)
        })
    };
    let calls = pod.log.pending.iter();
    let calls = calls.filter(|it| it.operation.gate() == gate && !has_failed(&it.subject));
    let calls = calls.map(|call| unanswered(pod, call));
    calls
        .chain(repeated_wait(pod, gate))
        .chain(kernel_line(pod, gate))
        .collect()
}

fn unanswered<'a>(pod: &PodFacts, call: &PendingOperation) -> Edge<'a> {
    let (subject, now) = (&call.subject, pod.node.now());
    let verb = if call.operation == Operation::UnstageVolume {
        "unstage"
    } else {
        "unmount"
    };
    let volume = volume_label(subject);
    let summary = format!("kubelet began to {verb} {volume}, and logged no result");
    let started = call.started.map_or(now, |time| pod.node.moment_of(time));
    let (pace, age) = (Pace::StandsStill(started, OVERDUE), now.since(started));
    let mut edge = Edge::new(Wait::Unanswered(Cause::Unknown), pace, summary)
        .about(&volume)
        .naming(subject)
        .basis(Basis::Logged)
        .evidence([format!("the log goes on for {} after that", text::age(age))]);
    edge.part = Some(Part::Named(volume));

    let mut names = subject.volume_plugin.iter().chain(&subject.driver);
    let is_nfs = names.any(|it| it.as_str().contains("nfs"));
    let servers = Vec::from_iter(silent_servers(pod).filter(|_| is_nfs));
    if servers.is_empty() {
        return edge;
    }
    (edge.wait, edge.pace) = (Wait::Unanswered(Cause::HungFilesystem), Pace::Fault);
    // The line does not say which server the volume is on.
    let sole = (servers.len() == 1).then(|| Culprit::named(CulpritKind::FileServer, servers[0].0));
    edge.to(sole)
        .evidence(servers.iter().map(|(_, line)| kernel_logged(line)))
}

/// From verbosity 3 on, kubelet keeps saying what a deleted pod waits for.
fn repeated_wait<'a>(pod: &PodFacts, gate: Gate) -> Option<Edge<'a>> {
    let logged = pod.node.logs.pods.get(pod.uid).filter(|it| !it.has_gone)?;
    let is_quiet = pod.log.pending.is_empty() && pod.log.errors.is_empty();
    let wait = logged
        .wait
        .as_ref()
        .filter(|it| is_quiet && it.gate == gate)?;
    let moment = |time: Option<_>| time.map_or(pod.node.now(), |time| pod.node.moment_of(time));
    let span = moment(wait.last).since(moment(wait.first));
    // The containers may have a grace period of any length.
    let pace = match gate {
        Gate::Containers => Pace::Moves,
        _ => Pace::StandsStill(pod.node.now() - span, OVERDUE),
    };
    let summary = format!("the pod waits for {}, and no line says why", gate.awaits());
    let quote = LogQuote {
        writer: LogWriter::Kubelet,
        message: wait.message.clone(),
        count: wait.count,
        time: wait.last,
        retry_at: None,
    };
    let edge = Edge::new(Wait::Unanswered(Cause::Unknown), pace, summary)
        .since(moment(wait.first))
        .basis(Basis::Logged)
        .evidence([format!("kubelet has said so for {}", text::age(span))]);
    Some(Edge {
        quote: Some(quote),
        ..edge
    })
}

/// The kernel's lines name no pod, so alone they say only what would block one.
fn kernel_line<'a>(pod: &PodFacts, gate: Gate) -> Vec<Edge<'a>> {
    let edge = |cause, summary: String, line: &Name| {
        let edge = Edge::new(Wait::Unanswered(cause), Pace::Threatens, summary).about(line);
        let mut edge = edge.basis(Basis::Logged).evidence([kernel_logged(line)]);
        edge.part = Some(Part::Named(line.to_string()));
        edge
    };
    let server = |(server, line)| {
        let summary = format!("the NFS server {} does not answer", text::printable(server));
        edge(Cause::HungFilesystem, summary, line)
            .to(Culprit::named(CulpritKind::FileServer, server))
    };
    let denied = "AppArmor does not let the runtime kill containers";
    let denial = |line| edge(Cause::Unkillable, denied.into(), line);
    let lines = pod.node.logs.kernel.iter();
    let denials = lines.filter(|line| line.as_str().starts_with("apparmor="));
    match gate {
        _ if !pod.uid.is_of_node() => Vec::new(),
        Gate::Volumes => silent_servers(pod).map(server).collect(),
        Gate::Containers => denials.map(denial).collect(),
        _ => Vec::new(),
    }
}

/// The NFS servers that do not answer, each with its line.
fn silent_servers<'a>(pod: &PodFacts<'a>) -> impl Iterator<Item = (&'a str, &'a Name)> {
    let lines = pod.node.logs.kernel.iter();
    lines.filter_map(|line| {
        let rest = line.as_str().strip_prefix("nfs: server ")?;
        Some((rest.split(' ').next()?, line))
    })
}

fn kernel_logged(line: &Name) -> String {
    format!("the kernel logged: {line}")
}
