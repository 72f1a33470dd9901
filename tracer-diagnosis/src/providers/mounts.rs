//! A pod's path waits for the mounts that are on it, under it or above it, or that are at its
//! directory by another path.

use std::collections::{BTreeMap, HashMap};

use tracer_core::model::Command;
use tracer_core::node::runtimes::RootfsUmount;

use super::prelude::*;

pub const PROVIDER: Provider = Provider {
    needs: super::nothing,
    edges,
};

/// An explosion's edge counts the rest.
const MAX_LISTED: usize = 16;
const MAX_DESCRIBED: usize = 3;

fn edges<'a>(pod: &PodFacts<'a>, from: &Node<'a>) -> Vec<Edge<'a>> {
    let Node::Gate(gate) = *from else {
        return Vec::new();
    };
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
    is_awaited.then(|| {
        pod.node
            .mount_of(&own.mount.point)
            .filter(|top| top.point != own.mount.point)
    })?
}

fn covered<'a>(pod: &PodFacts<'a>, own: &PodMount) -> Option<Edge<'a>> {
    let (cover, point) = (cover(pod, own)?, &own.mount.point);
    let summary = format!(
        "{} cannot be unmounted: another mount covers its path",
        pod.paths.label(own.place)
    );
    let edge = Edge::new(Wait::Cover(cover), Pace::Fault, summary)
        .through(own.place)
        .at(point)
        .about(&cover.point)
        .to(Culprit::at(CulpritKind::Mount, &cover.point))
        .holders(vec![mount_as_holder(cover, Via::Mount)]);
    Some(edge.evidence([format!(
        "{} is mounted at {}, over the way to {point}",
        cover.fs_type, cover.point
    )]))
}

/// The mounts that teardown does not expect, by the top of their area, outermost first.
fn intruders<'p, 'a>(
    pod: &'p PodFacts<'a>,
    gate: Gate,
) -> BTreeMap<&'a NodePath, Vec<&'p PodMount<'a>>> {
    let calls = &pod.history.calls;
    // kubelet unmounts an emptyDir only if it is in memory, and removes any other.
    let is_removed_unawares = |point: &NodePath| {
        calls
            .failure(Op::Unlink, point)
            .is_some_and(|failure| failure.error == Errno::BUSY)
            && calls.failure(Op::Umount, point).is_none()
    };
    let mounts = pod
        .paths
        .mounts
        .iter()
        .filter(|it| it.place.area.gate() == gate);
    let mounts = mounts.filter(|it| {
        (!it.is_own || is_removed_unawares(&it.mount.point)) && is_in_the_way(pod, it)
    });
    let mut covers = None;
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for intruder in mounts {
        let covers = covers.get_or_insert_with(|| {
            Vec::from_iter(pod.paths.own_mounts().filter_map(|own| cover(pod, own)))
        });
        if !covers
            .iter()
            .any(|cover| intruder.mount.point.is_within(&cover.point))
        {
            groups
                .entry(&intruder.place.top)
                .or_default()
                .push(intruder);
        }
    }
    groups
        .values_mut()
        .for_each(|group| group.sort_by_key(|it| it.mount.point.depth()));
    groups
}

fn is_in_the_way(pod: &PodFacts, intruder: &PodMount) -> bool {
    let PodMount { place, .. } = intruder;
    let release = || pod.node.runtime_version.as_ref()?.release();
    let is_recursive = || {
        pod.node
            .runtime_kind
            .is_some_and(|kind| match kind.rootfs_umount {
                RootfsUmount::Strict { recursive_since } => release() >= Some(recursive_since),
                RootfsUmount::Lazy => true,
            })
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
    let PodMount {
        mount: first,
        place,
        is_own,
    } = *intruders[0];
    let host = place
        .mount_point()
        .filter(|point| !is_own && pod.paths.own_mount(point).is_some());
    let action = if host.is_some() {
        "unmounted"
    } else {
        "removed"
    };
    let what = match intruders.len() {
        1 => "another mount is".to_owned(),
        count => format!("{} are", text::count(count, "other mount")),
    };
    let side = if place.mount_point().as_ref() == Some(&first.point) {
        "on top of"
    } else {
        "under"
    };
    let summary = format!(
        "{} cannot be {action}: {what} {side} it",
        pod.paths.label(place)
    );

    let busy = |op, path| {
        let call = pod.history.calls.failed_call(op, path, pod.node.now());
        call.filter(|call| call.error == Some(Errno::BUSY))
    };
    let call = host.iter().find_map(|point| busy(Op::Umount, point));
    let call = call.or_else(|| {
        intruders
            .iter()
            .find_map(|it| busy(Op::Unlink, &it.mount.point))
    });
    let listed = || intruders.iter().take(MAX_LISTED);
    let blockers = listed().flat_map(|intruder| Holders(pod).blockers(intruder));
    let mut users =
        Vec::from_iter(blockers.filter_map(|it| Some(format!("{} (pid {})", it.comm?, it.pid?))));
    users.dedup();
    let holders = Vec::from_iter(listed().map(|it| mount_as_holder(it.mount, Via::Mount)));
    let entries = holders.iter().take(MAX_DESCRIBED);
    let entries = entries.map(|it| {
        format!(
            "{} is mounted at {}",
            it.device.clone().unwrap_or_default(),
            it.path
        )
    });
    // The innermost have to go first.
    let innermost = intruders[intruders.len().saturating_sub(MAX_LISTED)..].iter();
    Edge::new(
        Wait::NestedMounts(innermost.map(|it| it.mount).collect()),
        Pace::Fault,
        summary,
    )
    .through(place)
    .at(host.as_ref().unwrap_or(&first.point))
    .about(&place.top)
    .toward(
        Culprit::at(CulpritKind::Mount, &first.point),
        Node::Mount(first),
    )
    .traced(call)
    .evidence(entries)
    .evidence(
        (!users.is_empty()).then(|| format!("that mount is itself in use by {}", some_of(users))),
    )
    .holders(holders)
}

/// The same thing is mounted again and again, as when a container with bidirectional propagation
/// copies its own mounts back at each start.
fn explosion<'a>(pod: &PodFacts, intruders: &[&PodMount]) -> Option<Edge<'a>> {
    let mut repeats = HashMap::new();
    for PodMount { mount, .. } in intruders {
        *repeats.entry((mount.device, &mount.root)).or_insert(0) += 1;
    }
    let most = repeats
        .into_values()
        .max()
        .filter(|most| *most >= EXPLOSION_REPEATS)?;
    let PodMount { mount, place, .. } = intruders[0];
    let (label, count) = (
        pod.paths.label(place),
        text::count(intruders.len(), "mount"),
    );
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
        .evidence([format!(
            "to list them: {}",
            String::from(Command::new("findmnt -R").arg(&mount.point))
        )]);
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
        let originals = pod
            .paths
            .mounts
            .iter()
            .filter(|own| own.mount.point == *path);
        let goes_too = || {
            originals
                .filter_map(|own| table.reach(own.mount))
                .any(|it| table.is_reached(copy, &it))
        };
        if let Some(place) = pod
            .paths
            .place(path)
            .filter(|it| it.area.gate() == gate && !goes_too())
        {
            by_place
                .entry(place.top.clone())
                .or_insert((place, path, Vec::new()))
                .2
                .push(copy);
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
        Edge::new(Wait::SecondPath(copies.clone()), Pace::Fault, summary)
            .through(&place)
            .at(path)
            .to(Culprit::at(CulpritKind::Mount, &copies[0].point))
            .traced(
                pod.history
                    .calls
                    .failed_call(Op::Unlink, path, pod.node.now()),
            )
            .holders(
                copies
                    .iter()
                    .map(|copy| mount_as_holder(copy, Via::Mount))
                    .collect(),
            )
            .evidence([evidence])
    };
    by_place.into_values().map(edge).collect()
}
