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
