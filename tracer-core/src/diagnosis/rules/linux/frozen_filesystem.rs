//! A file system is frozen, usually by a snapshot that was never finished. Whoever writes to it
//! waits, and cannot be killed meanwhile.

use crate::diagnosis::case::{Case, Life, container_of};
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, NextStep,
};
use crate::node::layout::Area;
use crate::node::mount::Device;
use crate::node::observation::KernelWait;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(by_container(case).or_else(|| by_call(case)))
}

fn by_container(case: &Case) -> Option<Finding> {
    let threads = case.node.inspection.threads.iter();
    let mut frozen =
        threads.filter(|thread| thread.waits_for == Some(KernelWait::FrozenFilesystem));
    let (thread, process) = frozen.find_map(|thread| {
        Some((
            thread,
            case.members()
                .find(|member| member.actor.pid == thread.pid)?,
        ))
    })?;
    let waiter = format!(
        "{} in {}",
        process.actor,
        case.container_label(container_of(process))
    );
    let gate = if case.strays.is_empty() {
        Gate::Containers
    } else {
        Gate::Cgroup
    };
    // A snapshot freezes a volume for a moment, and the grace period may outlast that.
    let effect = if thread.is_dying || case.life == Life::Running {
        Effect::Blocks
    } else {
        Effect::Delays
    };
    Some(finding(case, gate, &waiter, thread.device).effect(effect))
}

fn by_call(case: &Case) -> Option<Finding> {
    let survey = &case.node.survey;
    let calls = case.node.inspection.waiting_calls.iter();
    let mut frozen = calls.filter(|call| call.waits_for == Some(KernelWait::FrozenFilesystem));
    let call = frozen.find(|call| case.place(&call.path).is_some())?;
    let waiter = case
        .process(call.pid)
        .map_or(format!("pid {}", call.pid), |process| {
            process.actor.to_string()
        });
    let device = survey
        .mounts
        .containing(survey.namespace, &call.path)
        .map(|mount| mount.device);
    Some(finding(case, case.gate?, &waiter, device))
}

fn finding(case: &Case, gate: Gate, waiter: &str, device: Option<Device>) -> Finding {
    let volume = case
        .own_mounts()
        .find(|own| Some(own.mount.device) == device && matches!(own.place.area, Area::Volume(_)));
    let culprit = match volume {
        Some(own) => Some(Culprit::at(CulpritKind::Filesystem, &own.mount.point)),
        None => device.and_then(|device| case.filesystem_culprit(device)),
    };
    let point = culprit.as_ref().and_then(|culprit| culprit.path.clone());
    let (what, next) = match &point {
        Some(point) => (
            format!(
                "the file system {}",
                volume.map_or(format!("at {point}"), |own| format!(
                    "of {}",
                    own.place.area
                ))
            ),
            NextStep::reversible(
                "thaw it, once you know that no snapshot of it is being taken",
                case.on_node(Command::new("fsfreeze --unfreeze").arg(point)),
            ),
        ),
        None => (
            "a file system".to_owned(),
            NextStep::reads(
                "find which of the pod's volumes it is, and thaw that with fsfreeze --unfreeze",
                case.podhold("holders"),
            ),
        ),
    };
    let finding = Finding::new(
        Cause::FrozenFilesystem,
        gate,
        format!("{what} is frozen"),
        next,
    )
    .about("frozen")
    .debounce(Debounce::Transient)
    .evidence([format!(
        "{waiter} waits to write to it, and no signal ends that wait"
    )]);
    Finding {
        culprit,
        path: point,
        ..finding
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn frozen(waited: u64) -> Scenario {
        let node = Scenario::at(Gate::Containers, waited).csi_volume();
        node.survives_kill(WORKER, KernelWait::FrozenFilesystem, Some(&csi_mount()))
    }

    #[test]
    fn a_container_waits_for_a_frozen_volume() {
        let why = frozen(40).why();
        assert_snapshot!(
            why.is_stuck(Cause::FrozenFilesystem)
                .blames(CulpritKind::Filesystem, csi_mount())
        );
    }

    #[test]
    fn a_snapshot_may_end_within_the_grace_period() {
        let node = frozen(5).with(|it| it.inspection.threads[0].is_dying = false);
        node.change_process(WORKER, |it| it.is_dying = false)
            .why()
            .is_waiting(Cause::FrozenFilesystem);
    }
}
