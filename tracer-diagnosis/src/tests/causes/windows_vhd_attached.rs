use crate::tests::*;

fn attached(gate: Gate) -> Answer {
    let layer = NodePath::windows(&format!(r"C:\ProgramData\docker\windowsfilter\{APP}"));
    let mut app = Scenario::running().listed()[1].container.clone();
    app.paths.push((ContainerPath::Layer, layer.clone()));
    let mut node = Scenario::windows_at(gate, 20);
    node.survey.containers.push(app);
    let disk = AttachedDisk {
        path: layer.join("sandbox.vhdx"),
        since: None,
        is_traced: false,
    };
    node.inspection.windows.disks.push(disk);
    node.why()
}

#[test]
fn the_disk_outlasts_its_container() {
    assert_snapshot!(attached(Gate::ApiServer).is_stuck(Cause::VhdAttached));
}

#[test]
fn it_only_leaks_where_nothing_shows_that_kubelet_waits_for_it() {
    attached(Gate::Volumes).finds(&[
        (Cause::Unknown, Effect::Delays),
        (Cause::VhdAttached, Effect::Leaks),
    ]);
}

#[test]
fn a_running_container_needs_it() {
    attached(Gate::Containers).is_waiting(Cause::GracePeriod);
}
