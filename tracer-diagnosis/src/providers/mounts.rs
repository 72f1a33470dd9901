//! A pod's path waits for the mounts that are on it, under it or above it, or that are at its
//! directory by another path.

use std::collections::{BTreeMap, HashMap};

use tracer_core::model::{Command, FailedCall};
use tracer_core::node::runtimes::RootfsUmount;

use super::prelude::*;

pub const PROVIDER: Provider = Provider::of_gates(edges);

/// An explosion's edge counts the rest.
const MAX_LISTED: usize = 16;
const MAX_DESCRIBED: usize = 3;

fn edges<'a>(pod: &PodFacts<'a>, gate: Gate) -> Vec<Edge<'a>> {
    let own = pod
        .paths
        .own_mounts()
        .filter(|own| own.place.area.gate() == gate);
    let mut edges = Vec::from_iter(own.filter_map(|own| covered(pod, own)));
    for intruders in intruders(pod, gate).into_values() {
        edges.extend(explosion(pod, &intruders));
        edges.push(nested(pod, &intruders));
    }
    edges.extend(second_paths(pod, gate));
    edges
}

/// The mount above one of the pod's own that hides it, so that no umount can reach it.
fn cover<'a>(pod: &PodFacts<'a>, own: &PodMount) -> Option<&'a Mount> {
    let is_awaited = own.place.area.holds_up_deletion() && pod.paths.can_be_busy(&own.place.area);
    let top = is_awaited.then(|| pod.node.mount_of(&own.mount.point))?;
    top.filter(|top| top.point != own.mount.point)
}

fn covered<'a>(pod: &PodFacts<'a>, own: &PodMount) -> Option<Edge<'a>> {
    let (cover, point) = (cover(pod, own)?, &own.mount.point);
    let (label, top) = (pod.paths.label(own.place), &cover.point);
    let summary = format!("{label} cannot be unmounted: another mount covers its path");
    let edge = Edge::new(Wait::Cover(cover), Pace::Fault, summary)
        .through(own.place)
        .at(point)
        .about(&cover.point)
        .to(Culprit::at(CulpritKind::Mount, &cover.point))
        .holders(vec![mount_as_holder(cover, Via::Mount)]);
    let evidence = format!(
        "{} is mounted at {top}, over the way to {point}",
        cover.fs_type
    );
    Some(edge.evidence([evidence]))
}

/// The mounts that teardown does not expect, by the top of their area, outermost first.
fn intruders<'p, 'a>(
    pod: &'p PodFacts<'a>,
    gate: Gate,
) -> BTreeMap<&'a NodePath, Vec<&'p PodMount<'a>>> {
    // kubelet unmounts an emptyDir only if it is in memory, and removes any other.
    let is_removed_unawares = |point: &NodePath| {
        busy(pod, Op::Unlink, point).is_some() && pod.failed_call(Op::Umount, point).is_none()
    };
    let mounts = pod.paths.mounts.iter();
    let mounts = mounts.filter(|it| it.place.area.gate() == gate);
    let mounts = mounts.filter(|it| {
        (!it.is_own || is_removed_unawares(&it.mount.point)) && is_in_the_way(pod, it)
    });
    let mut covers = None;
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for intruder in mounts {
        let covers = covers.get_or_insert_with(|| {
            Vec::from_iter(pod.paths.own_mounts().filter_map(|own| cover(pod, own)))
        });
        let PodMount { mount, place, .. } = intruder;
        if !covers.iter().any(|it| mount.point.is_within(&it.point)) {
            groups.entry(&place.top).or_default().push(intruder);
        }
    }
    groups
        .values_mut()
        .for_each(|group| group.sort_by_key(|it| it.mount.point.depth()));
    groups
}

fn busy(pod: &PodFacts, op: Op, path: &NodePath) -> Option<FailedCall> {
    let call = pod.failed_call(op, path);
    call.filter(|call| call.error == Some(Errno::BUSY))
}

fn is_in_the_way(pod: &PodFacts, intruder: &PodMount) -> bool {
    let PodMount { place, .. } = intruder;
    let release = || pod.node.runtime_version.as_ref()?.release();
    let is_recursive = || match pod.node.runtime_kind.map(|kind| &kind.rootfs_umount) {
        Some(RootfsUmount::Strict { recursive_since }) => release() >= Some(*recursive_since),
        other => other.is_some(),
    };
    match place.area {
        // A lazy umount takes the mounts under it along.
        Area::Shm | Area::Netns | Area::Logs => false,
        // A driver may stage a volume as it likes, until it has to unmount that.
        Area::GlobalMount(_) => {
            pod.paths.abandoned_staging(place).is_some()
                && pod.paths.own_mount(&place.top).is_some()
        }
        Area::Rootfs(_) if is_recursive() => {
            pod.paths.can_be_busy(&place.area) && !Holders(pod).blockers(intruder).is_empty()
        }
        _ => true,
    }
}

fn nested<'a>(pod: &PodFacts<'a>, intruders: &[&PodMount<'a>]) -> Edge<'a> {
    let (first, place, is_own) = (intruders[0].mount, intruders[0].place, intruders[0].is_own);
    let (label, point) = (pod.paths.label(place), place.mount_point());
    let is_on_top = point.as_ref() == Some(&first.point);
    let host = point.filter(|point| !is_own && pod.paths.own_mount(point).is_some());
    let action = host.as_ref().map_or("removed", |_| "unmounted");
    let what = match intruders.len() {
        1 => "another mount is".to_owned(),
        count => format!("{} are", text::count(count, "other mount")),
    };
    let side = if is_on_top { "on top of" } else { "under" };
    let summary = format!("{label} cannot be {action}: {what} {side} it");

    let call = host.iter().find_map(|point| busy(pod, Op::Umount, point));
    let mut points = intruders.iter().map(|it| &it.mount.point);
    let call = call.or_else(|| points.find_map(|point| busy(pod, Op::Unlink, point)));
    let listed = || intruders.iter().take(MAX_LISTED);
    let blockers = listed().flat_map(|intruder| Holders(pod).blockers(intruder));
    let mut users =
        Vec::from_iter(blockers.filter_map(|it| Some(format!("{} (pid {})", it.comm?, it.pid?))));
    users.dedup();
    let holders = Vec::from_iter(listed().map(|it| mount_as_holder(it.mount, Via::Mount)));
    let entries = holders.iter().take(MAX_DESCRIBED);
    let entries =
        entries.flat_map(|it| Some(format!("{} is mounted at {}", it.device.as_ref()?, it.path)));
    let users = (!users.is_empty()).then(|| some_of(users));
    let culprit = Culprit::at(CulpritKind::Mount, &first.point);
    // The innermost have to go first.
    let innermost = intruders[intruders.len().saturating_sub(MAX_LISTED)..].iter();
    let wait = Wait::NestedMounts(innermost.map(|it| it.mount).collect());
    Edge::new(wait, Pace::Fault, summary)
        .through(place)
        .at(host.as_ref().unwrap_or(&first.point))
        .about(&place.top)
        .toward(culprit, Node::Mount(first))
        .traced(call)
        .evidence(entries)
        .evidence(users.map(|users| format!("that mount is itself in use by {users}")))
        .holders(holders)
}

/// The same thing is mounted again and again, as when a container with bidirectional propagation
/// copies its own mounts back at each start.
fn explosion<'a>(pod: &PodFacts, intruders: &[&PodMount]) -> Option<Edge<'a>> {
    let mut repeats = HashMap::new();
    for PodMount { mount, .. } in intruders {
        *repeats.entry((mount.device, &mount.root)).or_insert(0) += 1;
    }
    let most = repeats.into_values().max();
    let most = most.filter(|most| *most >= EXPLOSION_REPEATS)?;
    let PodMount { mount, place, .. } = intruders[0];
    let label = pod.paths.label(place);
    let count = text::count(intruders.len(), "mount");
    let findmnt = String::from(Command::new("findmnt -R").arg(&mount.point));
    let summary =
        format!("mounts multiply on {label}: it has {count} that teardown does not expect");
    let total = pod.node.survey.mounts.shared().len();
    let edge = Edge::new(Wait::Explosion, Pace::Fault, summary)
        .through(place)
        .at(&place.top)
        .to(Culprit::at(CulpritKind::Mount, &mount.point))
        .evidence([format!(
            "{most} of them are the same directory; kubelet's namespace has {total} mounts in all"
        )])
        .evidence([format!("to list them: {findmnt}")]);
    Some(Edge {
        revision: intruders.len().ilog2().into(),
        ..edge
    })
}

/// The kernel refuses to remove a directory that is a mount point anywhere in the caller's
/// namespace, as in a private recursive bind of kubelet's root. No umount reaches that copy.
fn second_paths<'a>(pod: &PodFacts<'a>, gate: Gate) -> Vec<Edge<'a>> {
    let table = &pod.node.survey.mounts;
    let mut by_place: BTreeMap<NodePath, (Place, &NodePath, Vec<&Mount>)> = BTreeMap::new();
    for (copy, path) in pod.node.second_mounts(pod.uid) {
        let originals = pod.paths.mounts.iter().filter(|it| it.mount.point == *path);
        let mut reaches = originals.filter_map(|own| table.reach(own.mount));
        let place = pod.paths.place(path).filter(|it| it.area.gate() == gate);
        if let Some(place) = place.filter(|_| !reaches.any(|it| table.is_reached(copy, &it))) {
            let entry = by_place.entry(place.top.clone());
            entry.or_insert((place, path, Vec::new())).2.push(copy);
        }
    }
    let edge = |(place, path, copies): (Place, &NodePath, Vec<&'a Mount>)| {
        let label = pod.paths.label(&place);
        let summary = format!(
            "{label} cannot be removed: its directory is a mount point under a second path"
        );
        let evidence = format!(
            "the same directory has a mount on it at {}, which no umount of kubelet's propagates to",
            some_of(copies.iter().map(|copy| &copy.point))
        );
        let holders = copies.iter().map(|it| mount_as_holder(it, Via::Mount));
        Edge::new(Wait::SecondPath(copies.clone()), Pace::Fault, summary)
            .through(&place)
            .at(path)
            .to(Culprit::at(CulpritKind::Mount, &copies[0].point))
            .traced(pod.failed_call(Op::Unlink, path))
            .holders(holders.collect())
            .evidence([evidence])
    };
    by_place.into_values().map(edge).collect()
}
