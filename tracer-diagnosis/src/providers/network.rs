//! The sandbox stops only once CNI DEL has succeeded ([source]).
//!
//! [source]: https://github.com/containerd/containerd/blob/301026e58c619e63d09c0ec411012e54c0124b03/internal/cri/server/sandbox_stop.go#L117

use super::prelude::*;

pub const PROVIDER: Provider = Provider { needs, edges };

const CANNOT: &str = "the pod's network cannot be taken down";

fn needs(pod: &PodFacts, request: &mut Request) {
    // CRI-O deletes the network first, while the sandbox is still ready.
    request.plan.wants_cni_calls |=
        is_due(pod) && (pod.keeps_network() || pod.gate == Some(Gate::Sandbox));
}

/// The runtime's garbage collection deletes the network once more, long after.
fn is_due(pod: &PodFacts) -> bool {
    pod.life.is_ending() && !pod.is_finished() && !pod.has_outcome()
}

fn edges<'a>(pod: &PodFacts<'a>, from: &Node<'a>) -> Vec<Edge<'a>> {
    // One request to the runtime goes through the gates before this one too.
    if Some(from)
        != pod
            .gate
            .map(|gate| Node::Gate(gate.min(Gate::Sandbox)))
            .as_ref()
        || !is_due(pod)
    {
        return Vec::new();
    }
    let errors = pod.log.errors_of(Operation::TearDownNetwork);
    let error = errors.max_by_key(|it| {
        (
            it.kind != FailureKind::Timeout,
            it.writer == LogWriter::Kubelet,
            it.last,
        )
    });
    let call = oldest_call(pod)
        .filter(|it| error.is_none() || pod.node.now().since(it.started) >= ERROR_PERSISTS);
    let has_failed_unseen =
        pod.keeps_network() && !pod.containers.is_sandbox_up() && pod.wait.has_waited(OVERDUE);
    let edge = match (call, error) {
        (Some(call), _) => running(pod, call),
        (None, Some(error)) => failing(pod, error),
        (None, None) if has_failed_unseen => Edge::new(
            Wait::CniSilent,
            Pace::Fault,
            format!("{CANNOT}: CNI DEL has not succeeded"),
        )
        .fleeting()
        .evidence(["the sandbox has stopped but keeps its network, and no plugin is running"]),
        (None, None) => return Vec::new(),
    };
    let networks = some_of(
        pod.node
            .survey
            .networks_of(pod.uid)
            .map(|network| &network.name),
    );
    let on_file = (!networks.is_empty())
        .then(|| format!("CNI networks that it is still attached to: {networks}"));
    vec![edge.shuts(Gate::Sandbox).evidence(on_file)]
}

fn oldest_call<'a>(pod: &PodFacts<'a>) -> Option<&'a CniDeletion> {
    let calls = pod.node.inspection.cni_deletions.iter().filter(|call| {
        let owner = call
            .sandbox
            .as_ref()
            .and_then(|id| pod.node.registry.container_owner(id));
        call.uid.as_ref().or(owner) == Some(pod.uid)
    });
    calls.min_by_key(|call| (call.started, call.pid))
}

fn running<'a>(pod: &PodFacts, call: &CniDeletion) -> Edge<'a> {
    let name = pod
        .node
        .process(call.pid)
        .map_or(Name::new("plugin"), |it| it.actor.comm.clone());
    let plugin = Culprit {
        pid: Some(call.pid),
        ..Culprit::named(CulpritKind::CniPlugin, &name)
    };
    let evidence = format!(
        "{plugin} has run for {}",
        text::age(pod.node.now().since(call.started))
    );
    let pace = Pace::StandsStill(pod.wait.silent_since, OVERDUE);
    let edge = Edge::new(
        Wait::CniCall,
        pace,
        format!("{CANNOT}: CNI DEL has not returned"),
    )
    .toward(plugin, Node::Process(call.pid, Need::Work))
    .since(call.started);
    Edge {
        revision: 1,
        ..edge.fleeting().evidence([evidence])
    }
}

fn failing<'a>(pod: &PodFacts<'a>, error: &'a LoggedError) -> Edge<'a> {
    let edge = Edge::logged(pod.node, error);
    if let Some(mount) = error
        .subject
        .path
        .as_ref()
        .and_then(|path| mount_behind(pod, path))
    {
        let state = if mount.is_read_only { "read-only " } else { "" };
        let edge = edge
            .to(Culprit::at(CulpritKind::Mount, &mount.point))
            .evidence([format!(
                "{} is mounted {state}at {}",
                mount.fs_type, mount.point
            )]);
        let pace = Pace::StandsStill(pod.wait.arrival, ERROR_PERSISTS);
        return Edge {
            wait: Wait::CniBlocked,
            pace,
            ..edge
        };
    }
    // containerd says this while its CNI configuration directory has no valid file:
    // https://github.com/containerd/containerd/blob/301026e58c619e63d09c0ec411012e54c0124b03/vendor/github.com/containerd/go-cni/errors.go#L24
    if error
        .message
        .as_str()
        .contains("cni plugin not initialized")
    {
        let network = pod.node.survey.networks_of(pod.uid).next();
        let edge = edge
            .to(network.map(|it| Culprit::named(CulpritKind::CniPlugin, &it.name)))
            .evidence([
                "the runtime has no CNI configuration file, usually kept in /etc/cni/net.d",
            ]);
        return Edge {
            wait: Wait::CniUnconfigured,
            ..edge
        };
    }
    Edge {
        wait: Wait::CniError,
        ..edge
    }
}

/// The mount that keeps the plugin from writing or removing a path.
fn mount_behind<'a>(pod: &PodFacts<'a>, path: &NodePath) -> Option<&'a Mount> {
    // `/var/run` is a symlink, and a mount table has none.
    let path = path
        .rebased(&NodePath::new("/var/run"), &NodePath::new("/run"))
        .unwrap_or(path.clone());
    let mount = pod.node.mount_of(&path)?;
    let is_own = pod.paths.own_mounts().any(|own| own.mount.id == mount.id);
    (mount.is_read_only || (mount.point == path && !is_own)).then_some(mount)
}
