//! A call into one of the pod's mounts does not return.

use super::obstacle;
use crate::diagnosis::case::{Case, Umount};
use crate::diagnosis::thresholds::REACTION_TIME;
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Effect, FailedCall, Finding, NextStep,
    NodePath, text,
};
use crate::node::layout::Place;
use crate::node::mount::Mount;
use crate::node::observation::{FuseState, KernelWait, WaitingCall};
use crate::node::state::PodMount;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let served = case
        .mounts
        .iter()
        .filter(|own| own.mount.has_server())
        .filter_map(|own| served(case, own));
    // A frozen file system and a slow disk have rules of their own.
    let is_unexplained = |call: &&WaitingCall| {
        !call.awaits_server && matches!(call.waits_for, None | Some(KernelWait::Lock))
    };
    let calls = case
        .node
        .inspection
        .waiting_calls
        .iter()
        .filter(is_unexplained);
    served
        .chain(calls.filter_map(|call| local(case, call)))
        .collect()
}

/// Every umount sleeps in the kernel for a moment, so this is only silence.
fn local(case: &Case, call: &WaitingCall) -> Option<Finding> {
    let place = case.place(&call.path)?;
    let stack = Command::new("cat").arg(format!("/proc/{}/task/{}/stack", call.pid, call.thread));
    let next = NextStep::reads("see what it waits for, such as a failing disk", stack);
    let finding = finding(
        case,
        &place,
        &place.top,
        "a call on it does not return",
        next,
        call,
    );
    Some(if finding.blocking {
        finding.effect(case.effect_of_silence())
    } else {
        finding
    })
}

fn served(case: &Case, PodMount { mount, place, .. }: &PodMount) -> Option<Finding> {
    let fuse = case.node.inspection.fuse.get(&mount.device);
    let mut calls = case
        .node
        .inspection
        .waiting_calls
        .iter()
        .filter(|call| call.awaits_server && call.path.is_within(&mount.point));
    // A busy server has a backlog too, but answers.
    if fuse == Some(&FuseState::Aborted) || calls.clone().any(|call| call.is_server_answering) {
        return None;
    }
    let reason = if mount.point == place.top || place.mount_point().as_ref() == Some(&mount.point) {
        format!("its {} server does not answer", mount.fs_type)
    } else {
        format!(
            "the {} server of a mount under it does not answer",
            mount.fs_type
        )
    };
    let backlog = match fuse {
        Some(FuseState::Connected {
            waiting: waiting @ 1..,
        }) => Some(format!(
            "the kernel has {} waiting for it",
            text::count(*waiting, "request")
        )),
        _ => None,
    };
    let finding = finding(
        case,
        place,
        &mount.point,
        &reason,
        abort(case, mount),
        calls.next()?,
    )
    .blames(server_culprit(mount))
    .evidence(backlog);
    // One scan cannot tell a long request from a dead server, but the pod's own wait can.
    let is_early = case
        .gate_since()
        .is_some_and(|since| !case.has_lasted(since, REACTION_TIME));
    Some(if finding.blocking && is_early {
        finding.effect(Effect::Delays)
    } else {
        finding
    })
}

pub fn server_culprit(mount: &Mount) -> Culprit {
    Culprit {
        path: Some(mount.point.clone()),
        ..Culprit::named(CulpritKind::FileServer, &mount.source)
    }
}

fn abort(case: &Case, mount: &Mount) -> NextStep {
    let csi = case.csi_volumes().find(|(_, path, _)| *path == mount.point);
    if let Some((_, _, csi)) = csi {
        let log = case.read_log_of(&case.driver_culprit(CulpritKind::CsiDriver, &csi.driver));
        return NextStep::reads(
            format!(
                "restore the server at {}, since only the CSI driver may unmount the volume; {}",
                mount.source, log.advice
            ),
            log.command,
        );
    }
    let advice = format!(
        "restore the server at {}, or fail its pending calls and detach it, losing unwritten data",
        mount.source
    );
    let harmless = case.try_unmount(&advice, &[mount], Umount::Forced);
    harmless.unwrap_or_else(|bystander| {
        let advice = format!(
            "restore the server at {}, since a forced umount would harm {bystander}; to see the \
             mounts that it serves",
            mount.source
        );
        NextStep::reads(
            advice,
            case.on_node(Command::new("findmnt -n -S").arg(&mount.source)),
        )
    })
}

fn finding(
    case: &Case,
    place: &Place,
    path: &NodePath,
    reason: &str,
    next: NextStep,
    call: &WaitingCall,
) -> Finding {
    let summary = format!("{} hangs: {reason}", case.label(&place.area));
    let caller = case.process(call.pid).map_or_else(
        || format!("pid {}", call.pid),
        |process| process.actor.to_string(),
    );
    // Another thread or another path is another call, whose debounce starts anew. A network file
    // system's client also wakes a caller to send its request again.
    let sleeps = if call.waits_for == Some(KernelWait::NetworkServer) {
        0
    } else {
        call.sleeps
    };
    let finding = obstacle(case, Cause::HungFilesystem, place, summary, next)
        .at(path)
        .about(format!("{} {} {sleeps}", call.path, call.thread))
        .debounce(Debounce::Transient)
        .evidence([format!(
            "{caller} waits in {} on {}",
            call.waits_in, call.path
        )]);
    let call = call.op.map(|op| FailedCall {
        op,
        error: None,
        attempts: 0,
        next_attempt_in: None,
    });
    Finding { call, ..finding }
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn waiting(waited: u64) -> Scenario {
        let node = Scenario::at(Gate::Volumes, waited).unmount(&empty_dir());
        node.mount(&empty_dir(), "nfs4", "10.0.0.9:/export").waits(
            KUBELET,
            &empty_dir(),
            KernelWait::NetworkServer,
        )
    }

    #[test]
    fn the_server_does_not_answer() {
        let why = waiting(40).why();
        assert_snapshot!(
            why.is_stuck(Cause::HungFilesystem)
                .blames(CulpritKind::FileServer, "10.0.0.9:/export")
        );
    }

    #[test]
    fn a_busy_server_is_not_hung() {
        let node = waiting(40).with(|it| it.inspection.waiting_calls[0].is_server_answering = true);
        node.why().is_waiting(Cause::Unknown);
    }

    #[test]
    fn one_request_can_take_a_few_seconds() {
        waiting(3).why().is_waiting(Cause::HungFilesystem);
    }
}
