//! The sandbox has stopped, but CNI DEL fails or hangs ([source]).
//!
//! [source]: https://github.com/containerd/containerd/blob/301026e58c619e63d09c0ec411012e54c0124b03/internal/cri/server/sandbox_stop.go#L117

use super::{is_explained_up_to, some_of};
use crate::diagnosis::case::Case;
use crate::diagnosis::logged;
use crate::diagnosis::thresholds::{ERROR_PERSISTS, OVERDUE};
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, LogWriter, Name,
    NextStep, NodePath, text,
};
use crate::node::mount::Mount;
use crate::node::observation::{CniDeletion, FailureKind, LoggedError, Operation};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    // The runtime's garbage collection deletes the network once more, long after.
    if !case.life.is_ending()
        || case.is_finished()
        || case.has_outcome()
        || is_explained_up_to(Gate::Sandbox, earlier)
    {
        return Vec::new();
    }
    let errors = case.errors_of(Operation::TearDownNetwork);
    let error = errors.max_by_key(|error| {
        (
            error.kind != FailureKind::Timeout,
            error.writer == LogWriter::Kubelet,
            error.last,
        )
    });
    let call = oldest_call(case)
        .filter(|call| error.is_none() || case.now().since(call.started) >= ERROR_PERSISTS);
    let finding = match (call, error) {
        (Some(call), _) => hangs(case, call),
        (None, Some(error)) => fails(case, error),
        (None, None) if case.keeps_network() && case.has_waited(OVERDUE) => has_not_succeeded(case),
        (None, None) => return Vec::new(),
    };
    let networks = some_of(case.networks().map(|network| &network.name));
    let on_file = (!networks.is_empty())
        .then(|| format!("CNI networks that it is still attached to: {networks}"));
    vec![finding.evidence(on_file)]
}

fn oldest_call<'a>(case: &Case<'a>) -> Option<&'a CniDeletion> {
    let is_ours = |call: &&CniDeletion| {
        let owner = call
            .sandbox
            .as_ref()
            .and_then(|id| case.node.registry.container_owner(id));
        call.uid.as_ref().or(owner) == Some(case.uid)
    };
    let calls = case.node.inspection.cni_deletions.iter().filter(is_ours);
    calls.min_by_key(|call| (call.started, call.pid))
}

fn finding(reason: &str, next: NextStep) -> Finding {
    let summary = format!("the pod's network cannot be taken down: {reason}");
    Finding::new(Cause::NetworkTeardown, Gate::Sandbox, summary, next).debounce(Debounce::Transient)
}

fn hangs(case: &Case, call: &CniDeletion) -> Finding {
    let name = case
        .process(call.pid)
        .map_or(Name::new("plugin"), |process| process.actor.comm.clone());
    let culprit = Culprit {
        pid: Some(call.pid),
        ..Culprit::named(CulpritKind::CniPlugin, &name)
    };
    let evidence = format!(
        "{culprit} has run for {}",
        text::age(case.now().since(call.started))
    );
    let next = case.end_process(
        "restore what the plugin waits for, usually its agent on this node, then end it so \
         that kubelet tries again",
        call.pid,
        &name,
    );
    let found = if case.has_waited(OVERDUE) {
        finding("CNI DEL hangs", next)
    } else {
        finding("CNI DEL has not returned yet", next).effect(Effect::Delays)
    };
    Finding {
        revision: 1,
        ..found.blames(culprit).evidence([evidence])
    }
}

fn fails(case: &Case, error: &LoggedError) -> Finding {
    let by_log = logged::finding(error, case.log_of(error.writer));
    let mount = error
        .subject
        .path
        .as_ref()
        .and_then(|path| mount_behind(case, path));
    let finding = Finding {
        evidence: vec![case.describe_run(error)],
        ..by_log
    }
    .effect(case.effect_of_error(error))
    .debounce(if case.persists(error) {
        Debounce::Brief
    } else {
        Debounce::Waiting
    });
    let Some(mount) = mount else {
        return without_configuration(case, error, finding);
    };
    let state = if mount.is_read_only { "read-only " } else { "" };
    let next = NextStep::reads(
        "see who made that mount, and undo it",
        case.on_node(Command::new("findmnt").arg(&mount.point)),
    );
    // By the log alone, a read-only path looks like the node's disk.
    let finding = Finding {
        cause: Cause::NetworkTeardown,
        ..finding
    };
    finding
        .blames(Culprit::at(CulpritKind::Mount, &mount.point))
        .then(next)
        .effect(if case.has_been_at_gate() {
            Effect::Blocks
        } else {
            Effect::Delays
        })
        .evidence([format!(
            "{} is mounted {state}at {}",
            mount.fs_type, mount.point
        )])
}

/// containerd gives this error while its CNI configuration directory has no valid file ([source]).
///
/// [source]: https://github.com/containerd/containerd/blob/301026e58c619e63d09c0ec411012e54c0124b03/vendor/github.com/containerd/go-cni/errors.go#L24
fn without_configuration(case: &Case, error: &LoggedError, finding: Finding) -> Finding {
    if !error
        .message
        .as_str()
        .contains("cni plugin not initialized")
    {
        return finding;
    }
    let next = NextStep::reads(
        "bring back the CNI's pod on this node, which writes that file; its DaemonSet is \
         among these",
        Command::new("kubectl get daemonsets -A"),
    );
    let network = case.networks().next();
    let culprit = network.map(|network| Culprit::named(CulpritKind::CniPlugin, &network.name));
    let evidence = "the runtime has no CNI configuration file, usually kept in /etc/cni/net.d";
    Finding {
        culprit,
        ..finding.then(next).evidence([evidence.to_owned()])
    }
}

/// The mount that keeps the plugin from writing or removing a path.
fn mount_behind<'a>(case: &Case<'a>, path: &NodePath) -> Option<&'a Mount> {
    let survey = &case.node.survey;
    // `/var/run` is a symlink, and a mount table has none.
    let path = path
        .rebased(&NodePath::new("/var/run"), &NodePath::new("/run"))
        .unwrap_or(path.clone());
    let mount = survey.mounts.containing(survey.namespace, &path)?;
    let is_own = case.own_mounts().any(|own| own.mount.id == mount.id);
    (mount.is_read_only || (mount.point == path && !is_own)).then_some(mount)
}

fn has_not_succeeded(case: &Case) -> Finding {
    let next = NextStep::reads(
        "read the plugin's error in the FailedKillPod event, and check the CNI agent on this node",
        case.describe_pod(),
    );
    finding("CNI DEL has not succeeded", next).evidence([
        "the sandbox has stopped but keeps its network, and no plugin is running".to_owned(),
    ])
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn stopped(waited: u64) -> Scenario {
        Scenario::at(Gate::Claims, waited).with(|it| it.listed()[0].keeps_network = Some(true))
    }

    fn failing(message: &str) -> Scenario {
        let node = stopped(20).logs(Operation::TearDownNetwork, FailureKind::Other, message);
        node.change_error(|it| it.subject.driver = Some(Name::new("bridge")))
    }

    fn hanging(waited: u64) -> Scenario {
        let call = CniDeletion {
            pid: Pid(700),
            started: ago(waited),
            uid: Some(uid()),
            sandbox: None,
        };
        stopped(waited)
            .process(Pid(700), "calico")
            .with(|it| it.inspection.cni_deletions.push(call))
    }

    #[test]
    fn the_plugin_fails() {
        let why = failing("failed to release the address").why();
        assert_snapshot!(
            why.is_stuck(Cause::NetworkTeardown)
                .blames(CulpritKind::CniPlugin, "bridge")
        );
    }

    #[test]
    fn a_mount_is_behind_its_error() {
        let state = NodePath::new("/var/lib/cni");
        let node = failing("read-only file system")
            .change_error(|it| it.kind = FailureKind::ReadOnly)
            .change_error(|it| it.subject.path = Some(state.join("lock")));
        let node = node
            .mount(&state, "tmpfs", "tmpfs")
            .change_mount(|it| it.is_read_only = true);
        node.why()
            .is_stuck(Cause::NetworkTeardown)
            .blames(CulpritKind::Mount, state);
    }

    #[test]
    fn a_plugin_that_runs_is_ended_only_once_it_is_overdue() {
        hanging(20).why().is_waiting(Cause::NetworkTeardown);
        hanging(140)
            .why()
            .is_stuck(Cause::NetworkTeardown)
            .advises(Risk::Destroys, "kill -KILL 700");
    }

    #[test]
    fn a_network_that_is_still_there_is_no_fault() {
        stopped(20).why().is_waiting(Cause::Unknown);
    }
}
