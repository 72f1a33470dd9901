//! The kernel's lines. They name no pod, so alone they say only what would block one.

use crate::model::{
    Basis, Cause, Command, Culprit, CulpritKind, Effect, Finding, Gate, Name, NextStep, text,
};
use crate::node::observation::LogDigest;

/// The NFS servers that do not answer, each with its line.
pub fn silent_servers(digest: &LogDigest) -> impl Iterator<Item = (&str, &Name)> {
    digest.kernel.iter().filter_map(|line| {
        let server = line
            .as_str()
            .strip_prefix("nfs: server ")?
            .split(' ')
            .next()?;
        Some((server, line))
    })
}

pub fn evidence(line: &Name) -> String {
    format!("the kernel logged: {line}")
}

pub fn findings(digest: &LogDigest) -> impl Iterator<Item = Finding> {
    let finding = |cause, gate, summary, line| {
        let next = NextStep::reads("see which pods it keeps", Command::new("podhold why"));
        Finding::new(cause, gate, summary, next)
            .basis(Basis::Logged)
            .effect(Effect::BlocksNext)
            .evidence([evidence(line)])
    };
    let servers = silent_servers(digest).map(move |(server, line)| {
        let summary = format!("the NFS server {} does not answer", text::printable(server));
        finding(Cause::HungFilesystem, Gate::Volumes, summary, line)
            .blames(Culprit::named(CulpritKind::FileServer, server))
    });
    let denials = digest
        .kernel
        .iter()
        .filter(|line| line.as_str().starts_with("apparmor="));
    servers.chain(denials.map(move |line| {
        let summary = "AppArmor does not let the runtime kill containers".to_owned();
        finding(Cause::Unkillable, Gate::Containers, summary, line)
    }))
}
