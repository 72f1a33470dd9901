//! A pod's directory is a mount point under a second path, as in a private recursive bind of
//! kubelet's root. The umount does not reach that copy, and the kernel refuses to remove a
//! directory that is a mount point anywhere in the caller's namespace.

use std::collections::BTreeMap;

use super::{obstacle, some_of};
use crate::diagnosis::case::{Case, Umount, mount_as_holder};
use crate::model::{Cause, Culprit, CulpritKind, Finding, NodePath, Op, Via};
use crate::node::layout::Place;
use crate::node::mount::Mount;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let mut by_place: BTreeMap<NodePath, (Place, &NodePath, Vec<&Mount>)> = BTreeMap::new();
    for (copy, path) in case.node.second_mounts(case.uid) {
        if let Some(place) = case
            .place(path)
            .filter(|_| !goes_with_original(case, copy, path))
        {
            by_place
                .entry(place.top.clone())
                .or_insert((place, path, Vec::new()))
                .2
                .push(copy);
        }
    }
    by_place
        .into_values()
        .map(|(place, path, copies)| finding(case, &place, path, &copies))
        .collect()
}

fn goes_with_original(case: &Case, copy: &Mount, path: &NodePath) -> bool {
    let table = &case.node.survey.mounts;
    let originals = case.mounts.iter().filter(|own| own.mount.point == *path);
    originals
        .filter_map(|own| table.reach(own.mount))
        .any(|reach| table.is_reached(copy, &reach))
}

fn finding(case: &Case, place: &Place, path: &NodePath, copies: &[&Mount]) -> Finding {
    let summary = format!(
        "{} cannot be removed: its directory is a mount point under a second path",
        case.label(&place.area)
    );
    let points = || copies.iter().map(|copy| &copy.point);
    let next = case.unmount(
        "unmount it there, and kubelet does the rest",
        copies,
        Umount::Plain,
    );
    let failure = case.pod.calls.failure(Op::Unlink, path);
    let evidence = format!(
        "the same directory has a mount on it at {}, which no umount of kubelet's propagates to",
        some_of(points())
    );
    let holders = copies.iter().map(|copy| mount_as_holder(copy, Via::Mount));
    let finding = obstacle(case, Cause::SecondMount, place, summary, next)
        .at(path)
        .blames(Culprit::at(CulpritKind::Mount, &copies[0].point))
        .traced(failure.map(|failure| failure.as_call(Op::Unlink, case.now())))
        .holders(holders.collect())
        .evidence([evidence]);
    let lasting_fix = case.node.survey.mounts.parent(copies[0]).map(|parent| {
        format!(
            "remove the bind mount at {}, or make it again as a slave, so that it follows \
             kubelet's umounts",
            parent.point
        )
    });
    Finding {
        lasting_fix,
        ..finding
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    use crate::node::mount::PeerGroup;

    const SECOND: &str = "/mnt/kubelet";

    fn second_path() -> NodePath {
        empty_dir()
            .rebased(&NodePath::new("/var/lib/kubelet"), &NodePath::new(SECOND))
            .unwrap()
    }

    /// kubelet's root is bound recursively at a second path.
    fn bound(group: Option<PeerGroup>) -> Scenario {
        let node =
            Scenario::at(Gate::Volumes, 20).mount(&NodePath::new(SECOND), "ext4", "/dev/vda1");
        let node = node
            .change_mount(|it| (it.root, it.group) = (NodePath::new("/var/lib/kubelet"), group));
        node.mount(&second_path(), "tmpfs", "tmpfs")
    }

    #[test]
    fn a_private_bind_keeps_its_copy() {
        let why = bound(None).unmount(&empty_dir()).why();
        assert_snapshot!(
            why.is_stuck(Cause::SecondMount)
                .blames(CulpritKind::Mount, second_path())
        );
    }

    #[test]
    fn a_shared_binds_copy_goes_with_the_original() {
        bound(Some(PeerGroup(NODE_DISK.0)))
            .why()
            .is_waiting(Cause::Unknown);
    }
}
