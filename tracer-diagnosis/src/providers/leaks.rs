//! A copy of a volume's mount, which the umount does not reach, keeps its device alive.

use std::collections::{BTreeMap, BTreeSet};

use tracer_core::model::Phase;
use tracer_core::node::mount::Device;

use super::prelude::*;

pub const PROVIDER: Provider = Provider::of_gates(edges).needs(needs);

fn needs(pod: &PodFacts, request: &mut Request) {
    request.plan.wants_all_mounts |= pod.life.is_ending();
}

fn edges<'a>(pod: &PodFacts<'a>, gate: Gate) -> Vec<Edge<'a>> {
    // The devices are looked up once, and each edge says which gate it belongs to.
    if gate != Gate::Cleanup {
        return Vec::new();
    }
    let edges = devices(pod).into_iter().filter_map(|(device, path)| {
        let is_leak =
            |mount: &&Mount| mount.device == device && !is_removed_by_teardown(pod, mount);
        let leaks = Vec::from_iter(pod.node.inspection.mounts.iter().filter(is_leak));
        // A device that the node itself has mounted elsewhere is not the pod's alone.
        let is_shared = leaks
            .iter()
            .any(|leak| leak.namespace == pod.node.survey.namespace);
        (!is_shared).then(|| edge(pod, &path, &leaks))?
    });
    edges.collect()
}

fn edge<'a>(pod: &PodFacts<'a>, path: &NodePath, leaks: &[&'a Mount]) -> Option<Edge<'a>> {
    let resident = |mount: &Mount| {
        let processes = pod.node.survey.processes.values();
        processes
            .filter(|it| it.namespace == Some(mount.namespace))
            .min_by_key(|it| it.started)
    };
    let (first, process) = leaks
        .iter()
        .find_map(|leak| Some((*leak, resident(leak)?)))?;
    let holders = leaks.iter().map(|leak| {
        let mut holder = mount_as_holder(leak, Via::OtherMount);
        if let Some(process) = resident(leak) {
            pod.node.identify(&mut holder, &process.actor);
        }
        holder
    });
    let place = pod.paths.place(path)?;
    // It is in the way only where the driver fails on it.
    let error = pod
        .paths
        .abandoned_staging(&place)
        .and_then(|_| pod.log.error_at(&pod.paths, &place));
    let label = pod.paths.label(&place);
    let summary = format!(
        "a copy of {label} in another mount namespace keeps {} in use",
        first.source
    );
    let wait = Wait::LeakedCopy(first, process.actor.pid);
    let edge = Edge::new(wait, error.map_or(Pace::Leaks, Pace::Fails), summary)
        .shuts(place.area.gate())
        .through(&place)
        .at(path)
        .to(pod.node.process_culprit(process))
        .holders(holders.collect());
    Some(edge.evidence(["an umount on the node does not propagate to that copy"]))
}

/// The block devices of the pod's volumes, each with its mount point on the node.
fn devices(pod: &PodFacts) -> BTreeMap<Device, NodePath> {
    let (survey, table) = (&pod.node.survey, &pod.node.inspection.mounts);
    let is_volume = |path: &NodePath| {
        let places = pod.node.registry.places(path);
        places
            .iter()
            .any(|place| place.uid == *pod.uid && place.area.phase() == Phase::Volumes)
    };
    let root = &pod.node.registry.roots.kubelet;
    let homes = [root.join("pods"), root.join("plugins")]
        .map(|home| survey.mounts.containing(survey.namespace, &home));
    // A copy shows where the volume was mounted, even after the node has unmounted it.
    let on_devices = table.iter().filter(|mount| mount.is_on_block_device());
    let copies = on_devices.filter_map(|mount| {
        let device = table.parent(mount)?.device;
        let home = homes.iter().flatten().find(|home| home.device == device)?;
        let point = home.from_fs_path(&table.site(mount)?);
        Some((mount.device, point.filter(is_volume)?))
    });
    let remembered = pod.history.devices.iter().filter(|(device, (source, _))| {
        table
            .iter()
            .any(|mount| mount.device == **device && mount.source == *source)
    });
    copies
        .chain(remembered.map(|(device, (_, point))| (*device, point.clone())))
        .collect()
}

fn is_removed_by_teardown(pod: &PodFacts, mount: &Mount) -> bool {
    let table = &pod.node.inspection.mounts;
    let members = pod.containers.workers.iter().chain(&pod.containers.sandbox);
    let own_namespaces = BTreeSet::from_iter(members.filter_map(|member| member.namespace));
    let mut on_device = pod
        .paths
        .mounts
        .iter()
        .map(|own| own.mount)
        .filter(|own| own.device == mount.device);
    on_device.any(|own| {
        own.id == mount.id
            || table
                .reach(own)
                .is_some_and(|reach| table.is_reached(mount, &reach) && !table.is_shielded(mount))
    }) || (mount.namespace != pod.node.survey.namespace
        && own_namespaces.contains(&mount.namespace))
}
