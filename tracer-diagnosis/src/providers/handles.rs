//! On Windows nothing is mounted. A removal waits for a handle, a mapping or a virtual disk.

use std::collections::BTreeMap;

use tracer_core::model::{AccessMask, FailedCall};
use tracer_core::node::layout::STATE_FILE;

use super::prelude::*;
use crate::history::calls::Failure;

pub const PROVIDER: Provider = Provider::of_gates(edges).needs(needs);

fn needs(pod: &PodFacts, request: &mut Request) {
    let (plan, directories) = (&mut request.plan.windows, pod.node.registry.tops(pod.uid));
    if pod.life.is_ending() && pod.containers.are_idle() {
        plan.abandoned.extend(directories.iter().cloned());
    }
    plan.directories.extend(directories);
    plan.refused
        .extend(refusals(pod).map(|(_, path, _)| path.clone()));
}

fn edges<'a>(pod: &PodFacts<'a>, gate: Gate) -> Vec<Edge<'a>> {
    let is_here = |place: &Place| place.area.gate() == gate;
    let handles = Handles(pod);
    let disks = handles
        .disks()
        .filter(|(holder, place, _)| holder.blocking && is_here(place));
    let mut edges =
        Vec::from_iter(disks.map(|(holder, place, disk)| attached(pod, holder, &place, disk)));
    // Once the last handle of a deleted file closes it is gone, so who has let go is of no interest.
    let is_deleted = |held: &FileHolder| held.holder.via == Via::DeletedFile;
    for all in blockers_by_area(pod, |it| {
        is_here(&it.place) && is_deleted(it) && !it.holder.released
    }) {
        let FileHolder { holder, place, .. } = &all[0];
        let edge = delete_pending(pod, place, &holder.path).held_by(pod.node, holder);
        edges.push(edge.holders(all.iter().map(|it| it.holder.clone()).collect()));
    }
    for (_, path, failure) in refusals(pod).filter(|(.., it)| is_here(&it.place)) {
        let is_known = handles.files().any(|held| held.holder.path == *path);
        if failure.error == Errno::DELETE_PENDING
            && !is_known
            && failure.open_since <= pod.node.now()
        {
            let edge = delete_pending(pod, &failure.place, path);
            edges.push(edge.evidence(["its holder was not found"]));
        }
    }
    let open = blockers_by_area(pod, |it| is_here(&it.place) && !is_deleted(it));
    edges.extend(open.iter().map(|holders| held(pod, holders)));
    edges
}

/// A refused call: its kind, its path and its history.
type Refusal<'a> = (Op, &'a NodePath, &'a Failure);

fn refusals<'a>(pod: &PodFacts<'a>) -> impl Iterator<Item = Refusal<'a>> + use<'a> {
    let failures = pod.history.calls.failures.iter();
    failures.map(|((op, path), failure)| (*op, path, failure))
}

/// Whether having `held` open could be why the call was refused.
fn is_in_the_way(held: &NodePath, (op, path, _): &Refusal) -> bool {
    // Anything open under a directory keeps it from being renamed.
    held == *path || (*op == Op::Rename && held.is_within(path))
}

fn refused_for(pod: &PodFacts, held: &NodePath) -> Option<FailedCall> {
    let (op, _, failure) = refusals(pod).find(|refusal| is_in_the_way(held, refusal))?;
    Some(failure.as_call(op, pod.node.now()))
}

/// The blockers that `is_wanted` picks, area by area. Those that have let go count only where
/// they explain a refusal and nobody else is left.
fn blockers_by_area<'a>(
    pod: &PodFacts<'a>,
    is_wanted: impl Fn(&FileHolder) -> bool,
) -> Vec<Vec<FileHolder<'a>>> {
    let was_refused = |held: &FileHolder| {
        refusals(pod).any(|refusal| {
            let was_open = held.file.closed.is_none_or(|at| at >= refusal.2.last.start);
            was_open && is_in_the_way(&held.file.path, &refusal)
        })
    };
    let mut areas: BTreeMap<NodePath, Vec<FileHolder>> = BTreeMap::new();
    for held in Handles(pod).files() {
        if held.holder.blocking && is_wanted(&held) && (!held.holder.released || was_refused(&held))
        {
            areas.entry(held.place.top.clone()).or_default().push(held);
        }
    }
    for holders in areas.values_mut() {
        if holders.iter().any(|held| !held.holder.released) {
            holders.retain(|held| !held.holder.released);
        }
        holders.sort_by_key(|held| {
            let is_doubtful = held.file.sharing != Sharing::DeniesDelete;
            let Holder { pid, handle, .. } = held.holder;
            (!was_refused(held), is_doubtful, pid, handle)
        });
    }
    areas.into_values().collect()
}

fn held<'a>(pod: &PodFacts, holders: &[FileHolder]) -> Edge<'a> {
    let first = &holders[0];
    let (holder, place, file) = (&first.holder, &first.place, first.file);
    let (label, call) = (pod.paths.label(place), refused_for(pod, &holder.path));
    let is_rival =
        |other: &FileHolder| other.holder.path == holder.path && other.holder.pid != holder.pid;
    let wait = Wait::Handle {
        is_ambiguous: file.sharing == Sharing::MayDenyDelete && holders.iter().any(is_rival),
    };
    let edge = if is_subpath_leak(first) {
        let summary = format!("{label} cannot be removed: kubelet itself has a handle open in it");
        Edge::new(Wait::KubeletsHandle, Pace::Fault, summary).evidence([why_it_blocks(first)]).evidence([
            "this matches a kubelet leak that kubernetes#138367 fixes: with two or more subPath \
             mounts it leaves a handle open on a subPath directory",
        ])
    } else if holder.released {
        Edge::new(wait, Pace::Moves, format!("{label} could not be removed"))
            .evidence([why_it_blocks(first)])
    } else {
        Edge::new(wait, Pace::Fault, format!("{label} cannot be removed"))
            .evidence([why_it_blocks(first)])
    };
    let doubt = match file.sharing {
        _ if holder.via != Via::Handle => None,
        Sharing::MayDenyDelete => Some(
            "several handles are open on the file; Windows says that one of them denies deletion, \
             but not which",
        ),
        Sharing::Unknown if call.is_none() => {
            Some("its share mode is not known: a handle that shares deletion would not block")
        }
        _ => None,
    };
    // kubelet and the runtime have a directory open for a moment as they empty it.
    let may_pass = holders
        .iter()
        .all(|held| is_node_agent(&held.file.user.comm));
    edge.through(place)
        .at(&holder.path)
        .about(&place.top)
        .held_by(pod.node, holder)
        .debounce(if may_pass {
            Debounce::Transient
        } else {
            Debounce::Brief
        })
        .traced(call)
        .holders(holders.iter().map(|held| held.holder.clone()).collect())
        .evidence(doubt)
}

fn why_it_blocks(held: &FileHolder) -> &'static str {
    match (held.holder.via, held.file.usage) {
        (Via::RenamedDirectory, _) => "Windows renames no directory in which something is open",
        (_, Usage::Handle(_)) => {
            "Windows deletes no file while a handle that denies deletion is open"
        }
        (_, Usage::Program | Usage::Library) => {
            "Windows deletes no program or library that is loaded"
        }
    }
}

/// kubelet locks each directory of a subPath while it starts a container: it opens it for
/// GENERIC_READ, and shares only reading ([source]).
///
/// [source]: https://github.com/kubernetes/kubernetes/blob/0f5507ff8c09bee336730e1bcf64aecde80cb86c/pkg/volume/util/subpath/subpath_windows.go
fn is_subpath_leak(held: &FileHolder) -> bool {
    const FILE_GENERIC_READ: AccessMask = AccessMask(0x12_0089);
    let is_like_lock = match held.file.usage {
        Usage::Handle(Some((_, access))) => access == FILE_GENERIC_READ,
        Usage::Handle(None) => held.file.sharing == Sharing::DeniesDelete,
        Usage::Program | Usage::Library => false,
    };
    is_kubelet(&held.file.user.comm)
        && is_like_lock
        && matches!(held.place.area, Area::Volume(_))
        && held.file.path.file_name() != STATE_FILE.as_bytes()
        && !held.holder.released
}

/// A deleted file is still open, so its name stays and its directory cannot go.
fn delete_pending<'a>(pod: &PodFacts, place: &Place, path: &NodePath) -> Edge<'a> {
    let summary = format!(
        "{} cannot be removed: a deleted file is still open",
        pod.paths.label(place)
    );
    // The directory above it fails as not empty.
    let refusal = refusals(pod)
        .filter(|(_, at, _)| path.is_within(at))
        .max_by_key(|(_, at, _)| at.depth());
    Edge::new(Wait::DeletePending, Pace::Fault, summary)
        .through(place)
        .at(path)
        .about(&place.top)
        // Every deletion is pending until its own handle closes.
        .fleeting()
        .traced(refusal.map(|(op, _, failure)| failure.as_call(op, pod.node.now())))
        .evidence(["its name stays until the last handle closes, and programs report that as \"access denied\""])
}

/// A container is gone, and the kernel still has its scratch disk attached.
fn attached<'a>(
    pod: &PodFacts,
    mut holder: Holder,
    place: &Place,
    disk: &AttachedDisk,
) -> Edge<'a> {
    let (summary, container) = match &place.area {
        Area::Layer(id) => {
            holder.container = pod.node.registry.container_name(id).cloned();
            let label = pod.node.container_label(Some(id));
            let summary = format!(
                "the scratch disk of {label} is still attached, so its layer cannot be removed"
            );
            let evidence = format!("container {} is not running", id.short());
            (summary, Some(evidence))
        }
        area => (
            format!("{area} cannot be removed: a virtual disk in it is attached"),
            None,
        ),
    };
    let age = disk.since.zip(holder.since).map(|(since, time)| {
        let what = if disk.is_traced {
            "attached"
        } else {
            "the attach was not traced; the disk was created"
        };
        let age = text::age(pod.node.now().since(since));
        format!("{what} {age} ago, at {time:.0}")
    });
    Edge::new(Wait::AttachedDisk, Pace::Fault, summary)
        .through(place)
        .at(&disk.path)
        .to(Culprit::at(CulpritKind::File, &disk.path))
        .since(disk.since)
        // A disk is attached a little before its container starts, and a little after it exits.
        .fleeting()
        .traced(refused_for(pod, &disk.path))
        .holders(vec![holder])
        .evidence(container.into_iter().chain(age))
}
