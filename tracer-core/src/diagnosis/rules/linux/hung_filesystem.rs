//! A call into one of the pod's mounts does not return.

use super::effect_in;
use crate::diagnosis::case::{Case, PodMount};
use crate::model::{Cause, Command, Debounce, FailedCall, Finding, NextStep, NodePath, text};
use crate::node::layout::Place;
use crate::node::mount::Mount;
use crate::node::observation::{FuseState, WaitingCall};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = case
        .mounts
        .iter()
        .filter_map(|mount| served(case, mount))
        .collect();
    // A frozen file system or a failing disk has no server to blame.
    for call in case
        .node
        .inspection
        .waiting_calls
        .iter()
        .filter(|call| !call.awaits_server)
    {
        if let Some(place) = case
            .node
            .registry
            .place(&call.path)
            .filter(|place| place.uid == *case.uid)
        {
            let fix = NextStep::new(
                "see what it waits for, such as a frozen file system or a failing disk",
                stack_of(call),
            );
            findings.push(finding(
                case,
                &place,
                &place.top,
                "a call on it does not return",
                fix,
                Some(call),
            ));
        }
    }
    findings
}

fn stack_of(call: &WaitingCall) -> Command {
    Command::new("cat").arg(format!("/proc/{}/task/{}/stack", call.pid, call.thread))
}

fn served(case: &Case, PodMount { mount, place, .. }: &PodMount) -> Option<Finding> {
    let calls = &case.node.inspection.waiting_calls;
    let call = calls
        .iter()
        .find(|call| call.awaits_server && call.path.is_within(&mount.point));
    let waiting = match case.node.inspection.fuse.get(&mount.device) {
        Some(FuseState::Connected { waiting }) => *waiting,
        Some(FuseState::Aborted) => return None,
        None => 0,
    };
    // A pod that still runs keeps a healthy server busy, so a backlog alone says nothing.
    let is_unused = case.is_idle() || case.workers.iter().all(|worker| worker.is_dying);
    if !mount.has_server() || (call.is_none() && (waiting == 0 || !is_unused)) {
        return None;
    }
    let reason =
        match mount.point == place.top || place.mount_point().as_ref() == Some(&mount.point) {
            true => format!("its {} server does not answer", mount.fs_type),
            false => format!(
                "the {} server of a mount under it does not answer",
                mount.fs_type
            ),
        };
    let backlog = (waiting > 0).then(|| {
        format!(
            "the kernel has {} waiting for it",
            text::count(waiting, "request")
        )
    });
    Some(
        finding(
            case,
            place,
            &mount.point,
            &reason,
            abort(case, mount, place),
            call,
        )
        .evidence(backlog),
    )
}

fn abort(case: &Case, mount: &Mount, place: &Place) -> NextStep {
    if place.area.is_csi() && place.mount_point().as_ref() == Some(&mount.point) {
        let advice = "restore the server, or restart this node's pod of the CSI driver, which is among these";
        return NextStep::new(advice, Command::new("kubectl get pods -A -o wide"));
    }
    let advice = format!(
        "restore the server at {}, or fail its pending calls and detach it, losing unwritten data",
        mount.source
    );
    NextStep::new(
        advice,
        case.on_node(Command::new("umount -c -f -l").arg(&mount.point)),
    )
}

fn finding(
    case: &Case,
    place: &Place,
    path: &NodePath,
    reason: &str,
    fix: NextStep,
    call: Option<&WaitingCall>,
) -> Finding {
    let summary = format!("{} hangs: {reason}", case.label(&place.area));
    let mut finding = Finding::new(Cause::HungFilesystem, place.area.phase(), summary, fix)
        .at(path)
        .effect(effect_in(&place.area))
        .debounce(Debounce::Transient);
    if let Some(call) = call {
        let caller = case.process(call.pid).map_or_else(
            || format!("pid {}", call.pid),
            |process| process.actor.to_string(),
        );
        finding.evidence.push(format!(
            "{caller} waits in {} on {}",
            call.waits_in, call.path
        ));
        finding.call = call.op.map(|op| FailedCall {
            op,
            error: None,
            attempts: 0,
            next_attempt_in: None,
        });
        // A thread that has woken since the last scan is only slow: its clock starts anew.
        if !call.awaits_server || !case.life.is_ending() {
            finding.subject = format!("{path} {} {}", call.thread, call.sleeps);
        }
    }
    finding
}
