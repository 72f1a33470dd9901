//! The sandbox has stopped, but CNI DEL fails or hangs.

use super::some_of;
use crate::diagnosis::case::{Case, signal};
use crate::model::{Cause, Debounce, Finding, NextStep, Phase, text};
use crate::node::observation::CniDeletion;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    // The runtime's garbage collection deletes the network once more, long after.
    if !case.life.is_ending()
        || case.is_finished()
        || case.api.is_some_and(|pod| pod.outcome.is_some())
    {
        return Vec::new();
    }
    let is_ours = |call: &&CniDeletion| {
        let owner = call
            .sandbox
            .as_ref()
            .and_then(|id| case.node.registry.container_owner(id));
        call.uid.as_ref().or(owner) == Some(case.uid)
    };
    let calls = case.node.inspection.cni_deletions.iter().filter(is_ours);
    let finding = match calls.min_by_key(|call| (call.started, call.pid)) {
        Some(call) => hangs(case, call),
        None if case.keeps_network() => fails(case),
        None => return Vec::new(),
    };
    let networks = some_of(case.networks().map(|network| &network.name));
    let on_file = (!networks.is_empty())
        .then(|| format!("CNI networks that it is still attached to: {networks}"));
    vec![finding.debounce(Debounce::Transient).evidence(on_file)]
}

fn hangs(case: &Case, call: &CniDeletion) -> Finding {
    let plugin = case.process(call.pid).map_or_else(
        || format!("pid {}", call.pid),
        |process| process.actor.to_string(),
    );
    let fix = NextStep::new(
        "restore what the plugin waits for, usually its agent on this node, then end it so that kubelet tries again",
        signal("kill", call.pid),
    );
    let mut finding = Finding::new(
        Cause::NetworkTeardown,
        Phase::Sandbox,
        "the pod's network cannot be taken down: CNI DEL hangs".to_owned(),
        fix,
    )
    .evidence([format!(
        "the plugin {plugin} has run for {}",
        text::age(case.now().since(call.started))
    )]);
    finding.revision = 1;
    finding
}

fn fails(case: &Case) -> Finding {
    let fix = NextStep::new(
        "read the plugin's error in the FailedKillPod event, and check the CNI agent on this node",
        case.describe_pod(),
    );
    Finding::new(
        Cause::NetworkTeardown,
        Phase::Sandbox,
        "the pod's network cannot be taken down: CNI DEL has not succeeded".to_owned(),
        fix,
    )
    .evidence([
        "the sandbox has stopped but keeps its network, and no plugin is running".to_owned(),
    ])
}
