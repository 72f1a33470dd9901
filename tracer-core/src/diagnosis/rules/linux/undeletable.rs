//! A file or directory cannot be removed.

use std::collections::BTreeMap;

use super::{obstacle, some_of};
use crate::diagnosis::case::{Case, Life};
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Errno, Finding, NextStep, NodePath, Op,
    VolumeType,
};
use crate::node::layout::Place;
use crate::node::observation::{FileLock, LockedFile, LoggedError, Operation};

const STATE_FILE: &str = "vol_data.json";

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let mut findings = locked_files(case);
    findings.extend(leftover_files(case));
    findings.extend(orphaned_state_files(case));
    if !earlier
        .iter()
        .any(|finding| finding.cause == Cause::NodeDisk)
    {
        findings.extend(other_refusals(case, &findings));
    }
    findings
}

fn undeletable(
    case: &Case,
    place: &Place,
    path: &NodePath,
    reason: &str,
    fix: NextStep,
) -> Finding {
    let summary = format!("{} cannot be removed: {reason}", case.label(&place.area));
    let failures = case.pod.calls.failures.iter();
    let mut refusals = failures.filter(|((op, _), failure)| {
        *op == Op::Unlink
            && failure.place.top == place.top
            && failure.error != Errno::BUSY
            && !failure.error.is_disconnection()
    });
    obstacle(case, Cause::Undeletable, place, summary, fix)
        .blames(Culprit::at(CulpritKind::File, path))
        .at(path)
        .about(&place.top)
        .traced(
            refusals
                .next()
                .map(|(_, failure)| failure.as_call(Op::Unlink, case.now())),
        )
}

fn locked_files(case: &Case) -> Vec<Finding> {
    let mut by_area: BTreeMap<NodePath, (Place, Vec<&LockedFile>)> = BTreeMap::new();
    for file in &case.node.inspection.locked_files {
        if let Some(place) = case
            .node
            .registry
            .place(&file.path)
            .filter(|place| place.uid == *case.uid)
        {
            by_area
                .entry(place.top.clone())
                .or_insert((place, Vec::new()))
                .1
                .push(file);
        }
    }
    let findings = by_area.into_values().map(|(place, files)| {
        let has = |lock| files.iter().any(|file| file.lock == lock);
        let chattr = Command::new(
            match (has(FileLock::Immutable), has(FileLock::AppendOnly)) {
                (true, true) => "chattr -ia",
                (true, false) => "chattr -i",
                (false, _) => "chattr -a",
            },
        );
        let fix = NextStep::reversible(
            "clear the flag",
            case.on_node(chattr.args(files.iter().map(|file| &file.path))),
        );
        let above = place.top.parent().unwrap_or_default();
        let names = files.iter().filter_map(|file| file.path.below(&above));
        let names = some_of(names.map(|name| name.to_string().split_off(1)));
        let reason = format!(
            "{names} {} {}",
            if files.len() == 1 { "is" } else { "are" },
            files[0].lock
        );
        let flag = format!(
            "{} is {}, which binds root too",
            files[0].path, files[0].lock
        );
        undeletable(case, &place, &files[0].path, &reason, fix).evidence([flag])
    });
    findings.collect()
}

/// kubelet only ever removes an empty mount point, lest it delete a volume's data.
fn leftover_files(case: &Case) -> Vec<Finding> {
    let listing = |path: &NodePath| {
        case.node
            .inspection
            .listings
            .get(path)
            .into_iter()
            .flatten()
    };
    let volumes = case
        .unmounted_volumes()
        .filter(|(directory, _)| !directory.volume.kind.is_deleted_as_tree());
    let findings = volumes.filter_map(|(directory, place)| {
        let point = place.mount_point()?;
        let mut files: Vec<NodePath> = listing(&point).map(|name| point.join(name)).collect();
        if directory.volume.kind == VolumeType::Csi {
            let strangers =
                listing(&place.top).filter(|name| !matches!(name.as_str(), "mount" | STATE_FILE));
            files.extend(strangers.map(|name| place.top.join(name)));
        }
        files.retain(|file| {
            !case
                .mounts
                .iter()
                .any(|nested| nested.mount.point.is_within(file))
        });
        let parent = files.first()?.parent()?;
        let names = some_of(
            files
                .iter()
                .map(|file| NodePath::new(file.file_name()).to_string().split_off(1)),
        );
        let aside = case
            .node
            .registry
            .roots
            .kubelet
            .join(format!("rescued-{}-", case.uid))
            .as_bytes()
            .to_vec();
        let aside = [&aside, place.top.file_name()].concat();
        let fix = NextStep::reversible(
            "they were written while the volume was not mounted and may be the only copy, so move \
         them aside",
            case.on_node(
                Command::new("mv -T")
                    .arg(if parent == point { &point } else { &files[0] })
                    .arg(aside),
            ),
        );
        let reason = format!("it is not mounted, but files are left in its directory ({names})");
        let rule = format!("kubelet removes {parent} only when it is empty");
        Some(undeletable(case, &place, &parent, &reason, fix).evidence([rule]))
    });
    findings.collect()
}

/// kubelet's sweep for orphans takes its own state file for a user's data ([source]).
///
/// [source]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/kubelet/kubelet_volumes.go#L121
fn orphaned_state_files(case: &Case) -> Vec<Finding> {
    // While kubelet still tries to release the volume, it needs the file.
    let is_released = |operation| {
        !matches!(
            operation,
            Operation::UnmountVolume | Operation::LoadVolumeState
        )
    };
    let has_given_up = case.errors.iter().all(|error| is_released(error.operation))
        && case.pending().all(|pending| is_released(pending.operation));
    let error = case
        .errors_of(Operation::RemoveOrphan)
        .find(|error| case.persists(error));
    // kubelet logs the first of all orphans only.
    let sweep_fails = || {
        case.node_errors()
            .any(|error| error.operation == Operation::RemoveOrphan && case.persists(error))
    };
    if case.life != Life::Orphaned || !has_given_up || !sweep_fails() {
        return Vec::new();
    }
    let findings = case.unmounted_volumes().filter_map(|(_, place)| {
        let names = case.node.inspection.listings.get(&place.top)?;
        let is_alone = matches!(&names[..], [only] if only.as_str() == STATE_FILE);
        let file = (is_alone && place.area.is_csi()).then(|| place.top.join(STATE_FILE))?;
        let next = NextStep::destroys(
            "remove it; kubelet has let go of the volume, which is not mounted",
            case.on_node(Command::new("rm").arg(&file)),
        );
        let reason = format!("kubelet's own {STATE_FILE} is left in its directory");
        let finding = undeletable(case, &place, &file, &reason, next)
            .debounce(Debounce::Transient)
            .quotes(error.map(LoggedError::quote))
            .evidence([
                "kubelet removes an orphaned pod's volume directories only when they are empty"
                    .to_owned(),
            ]);
        Some(finding)
    });
    findings.collect()
}

/// A traced refusal that present state does not explain.
fn other_refusals(case: &Case, explained: &[Finding]) -> Vec<Finding> {
    let is_explained = |place: &Place, path: &NodePath| {
        explained.iter().any(|finding| finding.subject == place.top.to_string())
            // What fails inside a mount that should not be there is that mount's doing.
            || case.mounts.iter().any(|nested| !nested.is_own && path.is_within(&nested.mount.point))
    };
    let refusals = case
        .pod
        .calls
        .failures
        .iter()
        .filter(|((op, path), failure)| {
            *op == Op::Unlink
                && failure.error.is_refusal()
                && failure.open_since <= case.now()
                && !is_explained(&failure.place, path)
        });
    let findings = refusals.map(|((_, path), failure)| {
        let reason = format!("{} was refused the removal of {path}", failure.caller);
        let paths = [Some(path.clone()), path.parent()].into_iter().flatten();
        let fix = NextStep::reads(
            "see its owner, mode and security label",
            case.on_node(Command::new("ls -ldZ").args(paths)),
        );
        let doubt = format!(
            "it got {}, though no file flag or read-only mount was found",
            failure.error
        );
        undeletable(case, &failure.place, path, &reason, fix).evidence([doubt])
    });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn locked(path: NodePath) -> Scenario {
        let file = LockedFile {
            path,
            lock: FileLock::Immutable,
        };
        Scenario::at(Gate::Volumes, 20)
            .unmount(&empty_dir())
            .with(|it| it.inspection.locked_files.push(file))
    }

    #[test]
    fn a_file_is_immutable() {
        let file = empty_dir().join("audit.log");
        assert_snapshot!(
            locked(file.clone())
                .why()
                .is_stuck(Cause::Undeletable)
                .blames(CulpritKind::File, file)
        );
    }

    #[test]
    fn one_outside_the_volumes_only_leaks() {
        let why = locked(pod_path("etc-hosts")).why();
        why.finds(&[
            (Cause::Unknown, Effect::Delays),
            (Cause::Undeletable, Effect::Leaks),
        ]);
    }

    #[test]
    fn files_under_a_csi_mount_point_are_kept() {
        let node = Scenario::at(Gate::Volumes, 20).csi_volume();
        let node = node.with(|it| {
            _ = it
                .inspection
                .listings
                .insert(csi_mount(), vec![Name::new("db")])
        });
        node.why().is_waiting(Cause::Unknown);
        node.unmount(&csi_mount())
            .why()
            .is_stuck(Cause::Undeletable)
            .advises(Risk::Reversible, "mv -T");
    }
}
