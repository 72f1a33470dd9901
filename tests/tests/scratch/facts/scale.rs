//! No number of mounts hides a holder.

use podhold_tests::Actor;
use tracer_core::node::observation::{HeldMount, HoldOwner};

use super::{mount_at, node_path, pid, scan, scanner};
use crate::stage::{Node, mounts};

#[test]
fn a_holder_is_found_on_the_last_of_thousands_of_mounts() {
    const COUNT: usize = 3000;
    let node = Node::alone();
    let volume = node.pod("web").memory_volume("data");
    let all: Vec<_> = (0..COUNT)
        .map(|number| mounts::tmpfs(volume.join(format!("{number}/in"))))
        .collect();
    let (last, mut holder) = (all.last().unwrap(), Actor::start());
    holder.chdir(last);
    let mut scanner = scanner(&node);
    let (survey, inspection) = scan(&mut scanner, |survey, plan| {
        let inside = survey
            .mounts
            .iter()
            .filter(|mount| mount.point.is_within(&node_path(&volume)));
        plan.mounts.extend(inside.map(|mount| mount.id));
    });
    let holds = inspection
        .holds
        .into_iter()
        .filter_map(|hold| match hold.owner {
            HoldOwner::Process { pid, .. } => Some((pid, hold.mount)),
            HoldOwner::Kernel(_) => None,
        });
    assert_eq!(
        Vec::from_iter(holds),
        [(pid(&holder), HeldMount::Listed(mount_at(&survey, last).id))]
    );
}
