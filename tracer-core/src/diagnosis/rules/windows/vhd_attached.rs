//! A container is gone, and the kernel still has its scratch disk attached.

use super::{is_in_the_way, obstacle, refusals};
use crate::diagnosis::case::Case;
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Finding, Holder, NextStep, text,
};
use crate::node::layout::{Area, Place};
use crate::node::observation::AttachedDisk;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let left = case.disk_holders().filter(|(holder, ..)| holder.blocking);
    left.map(|(holder, place, disk)| finding(case, holder, &place, disk))
        .collect()
}

fn finding(case: &Case, mut holder: Holder, place: &Place, disk: &AttachedDisk) -> Finding {
    let id = match &place.area {
        Area::Layer(id) => Some(id),
        _ => None,
    };
    let summary = match id {
        Some(_) => format!(
            "the scratch disk of {} is still attached, so its layer cannot be removed",
            case.container_label(id)
        ),
        None => format!(
            "{} cannot be removed: a virtual disk in it is attached",
            place.area
        ),
    };
    holder.container = id.and_then(|id| case.node.registry.container_name(id).cloned());
    let container = id.map(|id| format!("container {} is not running", id.short()));
    let age = disk.since.zip(holder.since).map(|(since, time)| {
        let what = if disk.is_traced {
            "attached"
        } else {
            "the attach was not traced; the disk was created"
        };
        format!(
            "{what} {} ago, at {time:.0}",
            text::age(case.now().since(since))
        )
    });
    let fix = NextStep::destroys(
        "detach it, and the runtime's next attempt removes the layer",
        Command::powershell("Dismount-DiskImage -ImagePath").path(&disk.path),
    );
    let refusal = refusals(case).find(|refusal| is_in_the_way(&disk.path, refusal));
    obstacle(case, Cause::VhdAttached, place, summary, fix)
        .at(&disk.path)
        .blames(Culprit::at(CulpritKind::File, &disk.path))
        // A disk is attached a little before its container starts, and a little after it exits.
        .debounce(Debounce::Transient)
        .traced(refusal.map(|(op, _, failure)| failure.as_call(op, case.now())))
        .holders(vec![holder])
        .evidence(container)
        .evidence(age)
}

#[cfg(test)]
mod tests {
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
}
