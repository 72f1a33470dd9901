//! The pod's start is still under way. kubelet has one worker for each pod, which turns to the
//! deletion only when that has run its course.

use super::is_explained_up_to;
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::ERROR_PERSISTS;
use crate::model::{
    Basis, Cause, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, NextStep, text,
};
use crate::node::observation::{ApiContainer, Hook, Operation, Process};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    if case.requested().is_none()
        || case.has_outcome()
        || is_explained_up_to(Gate::Containers, earlier)
    {
        return Vec::new();
    }
    Vec::from_iter(
        post_start(case)
            .or_else(|| mount_helper(case))
            .or_else(|| csi_mount(case))
            .or_else(|| image_pull(case)),
    )
}

/// What is seen to outlive the grace period blocks.
fn busy(case: &Case, with: &str, culprit: Culprit, next: NextStep) -> Finding {
    let summary =
        format!("kubelet has not begun to stop the pod: its worker is still busy with {with}");
    let has_outlived = case
        .deadline()
        .is_some_and(|deadline| case.has_lasted(deadline, ERROR_PERSISTS));
    Finding::new(Cause::PodWorkerBusy, Gate::PodWorker, summary, next)
        .effect(if has_outlived {
            Effect::Blocks
        } else {
            Effect::Delays
        })
        .debounce(Debounce::Idle)
        .blames(culprit)
}

/// kubelet runs the hook as part of the container's start, with no timeout ([source]).
///
/// [source]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/kubelet/kuberuntime/kuberuntime_container.go#L309
fn post_start(case: &Case) -> Option<Finding> {
    let awaited = case.pod.timeline.awaited();
    let firsts = case.first_processes().into_iter();
    firsts
        .filter(|first| !first.is_dying && !awaited.contains_key(&first.actor.pid))
        .find_map(|first| {
            let (_, spec) = case.spec_of(first)?;
            let with = format!("the postStart hook of container \"{}\"", spec.name);
            let Hook::Exec(command) = spec.post_start.as_ref()? else {
                let next = NextStep::reads(
                    "wait for the hook, or make what it calls answer; the pod's spec has it",
                    case.describe_pod(),
                );
                let evidence =
                    "the container runs, but kubelet has not reported it as started".to_owned();
                return (!spec.has_started).then(|| {
                    busy(case, &with, case.container_culprit(first), next).evidence([evidence])
                });
            };
            // A script's arguments are its interpreter's, so it is known by being the first to enter.
            let is_hook = |process: &&Process| case.runs(process, command) || !spec.has_started;
            let process = case
                .exec_processes(first)
                .filter(is_hook)
                .min_by_key(|process| process.started)?;
            let next = case.end_process(
                "end the hook, upon which kubelet stops the container",
                process.actor.pid,
                &process.actor.comm,
            );
            let evidence = format!(
                "the hook's process, {}, has run for {}",
                process.actor,
                text::age(case.now().since(process.started))
            );
            Some(busy(case, &with, case.process_culprit(process), next).evidence([evidence]))
        })
}

fn mount_helper(case: &Case) -> Option<Finding> {
    let helpers = case.node.inspection.mount_helpers.iter();
    let mut mounting = helpers.filter(|helper| !helper.is_umount && case.never_started());
    let (target, place, process) = mounting.find_map(|helper| {
        Some((
            &helper.target,
            case.place(&helper.target)?,
            case.process(helper.pid)?,
        ))
    })?;
    let next = case.end_process(
        "restore the server that it waits for, or end it, upon which kubelet gives the mount up",
        process.actor.pid,
        &process.actor.comm,
    );
    let age = text::age(case.now().since(process.started));
    let evidence = format!("{} has been mounting {target} for {age}", process.actor);
    let with = format!("the mount of {}", place.area);
    let finding = busy(case, &with, case.process_culprit(process), next);
    Some(finding.at(target).evidence([evidence]))
}

fn csi_mount(case: &Case) -> Option<Finding> {
    let mut pending = case.pending().filter(|_| case.never_started());
    let subject = &pending
        .find(|pending| pending.operation == Operation::MountVolume)?
        .subject;
    let volume = subject.volume.as_ref().or(subject.volume_label.as_ref())?;
    let culprit = case.driver_culprit(CulpritKind::CsiDriver, subject.driver.as_ref()?);
    let evidence = format!("kubelet has asked {culprit} to mount it, and has logged no result");
    let next = case.read_log_of(&culprit);
    let finding = busy(
        case,
        &format!("the mount of volume \"{volume}\""),
        culprit,
        next,
    );
    // kubelet gives up on the call by itself.
    let effect = case.effect_of_silence();
    Some(
        finding
            .basis(Basis::Logged)
            .effect(effect)
            .evidence([evidence]),
    )
}

fn image_pull(case: &Case) -> Option<Finding> {
    let waiting: Vec<&ApiContainer> = case
        .api?
        .containers
        .iter()
        .filter(|spec| !spec.has_started)
        .collect();
    if case.sandbox.is_empty()
        || !case.workers.is_empty()
        || case.sandbox.iter().any(|process| process.is_dying)
    {
        return None;
    }
    let pulls = || {
        case.node_pending()
            .filter(|pending| pending.operation == Operation::PullImage)
            .filter_map(|pending| pending.subject.image.as_ref())
    };
    // kubelet adds the tag `latest` where the spec has none.
    let is_pulled = |spec: &&&ApiContainer| {
        pulls().any(|image| {
            image
                .as_str()
                .strip_prefix(spec.image.as_str())
                .is_some_and(|tag| ["", ":latest"].contains(&tag))
        })
    };
    let image = &waiting.iter().find(is_pulled)?.image;
    let next = NextStep::reads(
        "make the registry answer or refuse, and kubelet goes on; the pod's events show the pull",
        case.describe_pod(),
    );
    let finding = busy(
        case,
        &format!("the pull of the image {image}"),
        Culprit::named(CulpritKind::Image, image),
        next,
    );
    let evidence = "the sandbox is up, no container runs, and the runtime has logged the start of \
                    the pull but no end";
    Some(finding.basis(Basis::Logged).evidence([evidence.to_owned()]))
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    const HOOK: [&str; 2] = ["sleep", "1000"];

    fn with_hook(waited: u64) -> Scenario {
        let hook = Hook::Exec(HOOK.map(Name::new).into());
        Scenario::at(Gate::Containers, waited)
            .with(|it| it.object().containers[0].post_start = Some(hook))
    }

    fn never_started(waited: u64) -> Scenario {
        Scenario::at(Gate::Tasks, waited).with(|it| {
            (
                it.object().has_started,
                it.object().containers[0].has_started,
            ) = (false, false);
            (it.directory().has_run, it.survey.logs[0].has_container_logs) = (false, false);
            it.listed().pop();
        })
    }

    #[test]
    fn a_post_start_hook_outlives_the_grace_period() {
        let why = with_hook(45).exec(Pid(310), WORKER, &HOOK, 50).why();
        assert_snapshot!(
            why.is_stuck(Cause::PodWorkerBusy)
                .blames(CulpritKind::Process, "sleep")
        );
    }

    #[test]
    fn within_the_grace_period_it_only_delays() {
        with_hook(10)
            .exec(Pid(310), WORKER, &HOOK, 15)
            .why()
            .is_waiting(Cause::PodWorkerBusy);
    }

    #[test]
    fn somebodys_shell_is_not_the_hook() {
        with_hook(10)
            .exec(Pid(310), WORKER, &["bash"], 15)
            .why()
            .is_waiting(Cause::GracePeriod);
    }

    #[test]
    fn an_image_pull_goes_on() {
        let image = "registry.example.com/app:1";
        let node = never_started(60).pending(Operation::PullImage, 70);
        let node = node.with(|it| it.logs.pending[0].subject.image = Some(Name::new(image)));
        assert_snapshot!(
            node.why()
                .is_stuck(Cause::PodWorkerBusy)
                .blames(CulpritKind::Image, image)
        );
    }

    #[test]
    fn a_mount_goes_on() {
        let helper = MountHelper {
            pid: Pid(700),
            target: empty_dir(),
            is_umount: false,
        };
        let node = never_started(60)
            .process(Pid(700), "mount.nfs")
            .with(|it| it.inspection.mount_helpers.push(helper));
        node.why()
            .is_stuck(Cause::PodWorkerBusy)
            .blames(CulpritKind::Process, "mount.nfs");
    }

    #[test]
    fn a_pod_that_is_being_created_is_not_torn_down() {
        let node = never_started(60).with(|it| {
            it.object().deletion = None;
            it.logs.deletions_heard.clear();
        });
        node.clone().why().finds(&[]);
        node.without_api().why().finds(&[]);
    }
}
