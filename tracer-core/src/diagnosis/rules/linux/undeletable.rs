//! A file or directory cannot be removed.

use std::collections::BTreeMap;

use super::{effect_in, some_of};
use crate::diagnosis::case::{Case, Life};
use crate::model::{Cause, Command, Debounce, Errno, Finding, NextStep, NodePath, Op, VolumeType};
use crate::node::layout::Place;
use crate::node::observation::{FileLock, LockedFile};

const CSI_NOTE: &str = "vol_data.json";

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let mut findings = locked_files(case);
    findings.extend(leftover_files(case));
    findings.extend(orphaned_notes(case));
    findings.extend(read_only_root(case));
    findings.extend(other_refusals(case, &findings));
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
    Finding::new(Cause::Undeletable, place.area.phase(), summary, fix)
        .at(path)
        .about(&place.top)
        .effect(effect_in(&place.area))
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
        let fix = NextStep::new(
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
            let strangers = listing(&place.top).filter(|name| !matches!(name.as_str(), "mount" | CSI_NOTE));
            files.extend(strangers.map(|name| place.top.join(name)));
        }
        files.retain(|file| !case.mounts.iter().any(|nested| nested.mount.point.is_within(file)));
        let parent = files.first()?.parent()?;
        let names = some_of(files.iter().map(|file| NodePath::new(file.file_name()).to_string().split_off(1)));
        let aside = case.node.registry.roots.kubelet.join(format!("rescued-{}-", case.uid)).as_bytes().to_vec();
        let aside = [&aside, place.top.file_name()].concat();
        let fix = NextStep::new(
            "they were written while the volume was not mounted and may be the only copy, so move them aside",
            case.on_node(Command::new("mv -T").arg(if parent == point { &point } else { &files[0] }).arg(aside)),
        );
        let reason = format!("it is not mounted, but files are left in its directory ({names})");
        let rule = format!("kubelet removes {parent} only when it is empty");
        Some(undeletable(case, &place, &parent, &reason, fix).evidence([rule]))
    });
    findings.collect()
}

/// kubelet's sweep for orphans takes its own note on a CSI volume for a user's data.
fn orphaned_notes(case: &Case) -> Vec<Finding> {
    let volumes = case.unmounted_volumes();
    let findings = volumes
        .filter(|_| case.life == Life::Orphaned)
        .filter_map(|(_, place)| {
            let names = case.node.inspection.listings.get(&place.top)?;
            let is_alone = matches!(&names[..], [only] if only.as_str() == CSI_NOTE);
            let note = (is_alone && place.area.is_csi()).then(|| place.top.join(CSI_NOTE))?;
            let fix = NextStep::new(
                "remove it; it only describes a volume that is not mounted",
                case.on_node(Command::new("rm").arg(&note)),
            );
            let reason = format!("kubelet's own {CSI_NOTE} is left in its directory");
            let rule =
                "kubelet removes an orphaned pod's volume directories only when they are empty";
            let finding = undeletable(case, &place, &note, &reason, fix);
            Some(
                finding
                    .debounce(Debounce::Transient)
                    .evidence([rule.to_owned()]),
            )
        });
    findings.collect()
}

fn read_only_root(case: &Case) -> Option<Finding> {
    let survey = &case.node.survey;
    let directory = case
        .directory()
        .map(|_| case.node.registry.roots.pod(case.uid))?;
    let mount = survey
        .mounts
        .containing(survey.namespace, &directory)
        .filter(|mount| mount.is_read_only)?;
    let path = case
        .volumes()
        .first()
        .map_or(&directory, |volume| &volume.path);
    let reason = format!("the file system at {} is read-only", mount.point);
    let fix = NextStep::new(
        "see whether the kernel remounted it after a disk error",
        Command::new("dmesg --level=err,crit"),
    );
    let entry = format!("the mount table has {} as ro", mount.source);
    let place = case.node.registry.place(path)?;
    Some(undeletable(case, &place, path, &reason, fix).evidence([entry]))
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
        let fix = NextStep::new(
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
