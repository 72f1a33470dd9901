//! Joining what a scan found with what was traced.
//!
//! A scan knows who holds a file now. The trace knows since when and with which share mode, and
//! who has let go.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tracer_core::model::{Clock, Gap, NodePath, Pid};
use tracer_core::node::observation::{
    Actor, AttachedDisk, OpenFile, Sharing, Usage, WindowsInspection,
};

use super::protocol::HelperReport;
use crate::live::sys::file::Deletability;
use crate::paths::parse;

const NAMES_SHOWN: usize = 4;

pub struct Evidence {
    pub reports: Vec<HelperReport>,
    pub traced_files: Vec<OpenFile>,
    pub traced_disks: Vec<AttachedDisk>,
    pub clock: Clock,
}

impl Evidence {
    pub fn merge(self, actor: impl Fn(Pid) -> Actor, gaps: &mut Vec<Gap>) -> WindowsInspection {
        let mut disks: BTreeMap<_, _> = self
            .traced_disks
            .into_iter()
            .map(|disk| (disk.path.clone(), disk))
            .collect();
        let mut by_path: BTreeMap<NodePath, Vec<OpenFile>> = BTreeMap::new();
        let (mut users, mut probes) = (Vec::new(), HashMap::new());
        let (mut denied, mut hung) = (BTreeSet::new(), BTreeSet::new());
        let file = |pid, usage, path: &str, is_delete_pending| OpenFile {
            user: actor(pid),
            usage,
            path: parse(path),
            sharing: Sharing::Unknown,
            is_delete_pending,
            since: None,
            closed: None,
        };
        for report in self.reports {
            match report {
                HelperReport::File {
                    pid,
                    usage,
                    path,
                    is_delete_pending,
                } => {
                    by_path.entry(parse(&path)).or_default().push(file(
                        pid,
                        usage,
                        &path,
                        is_delete_pending,
                    ));
                }
                HelperReport::User { pid, path } => {
                    users.push(file(pid, Usage::Handle(None), &path, false))
                }
                HelperReport::Probed { path, deletability } => {
                    probes.insert(parse(&path), deletability);
                }
                HelperReport::Disk { path, created } => {
                    let (path, since) = (
                        parse(&path),
                        created.map(|created| self.clock.moment_of(created)),
                    );
                    disks.entry(path.clone()).or_insert(AttachedDisk {
                        path,
                        since,
                        is_traced: false,
                    });
                }
                HelperReport::Denied(pid) => drop(denied.insert(pid)),
                HelperReport::Hung(pid) => drop(hung.insert(pid)),
                HelperReport::DisksUnknown(reason) => gaps.push(Gap::Unread {
                    what: "attached virtual disks",
                    reason,
                }),
                HelperReport::Failed(reason) => gaps.push(Gap::Unread {
                    what: "all of the node's handles",
                    reason,
                }),
                HelperReport::Done => {}
            }
        }
        gaps.dedup();
        gaps.extend(gap(
            "the handles of processes that are protected or another user's",
            &denied,
            &actor,
        ));
        gaps.extend(gap("handles that did not answer", &hung, &actor));

        let (released, traced): (Vec<_>, Vec<_>) = self
            .traced_files
            .into_iter()
            .partition(|file| file.closed.is_some());
        let mut traced_by_path: HashMap<&NodePath, Vec<&OpenFile>> = HashMap::new();
        traced
            .iter()
            .for_each(|open| traced_by_path.entry(&open.path).or_default().push(open));
        for (path, files) in &mut by_path {
            add_history(files, traced_by_path.get(path).map_or(&[], Vec::as_slice));
        }
        // Where the scan cannot see, the trace and the file system are trusted.
        let is_unscanned =
            |pid: Pid| pid == Pid::SYSTEM || denied.contains(&pid) || hung.contains(&pid);
        for file in traced
            .iter()
            .filter(|open| is_unscanned(open.user.pid))
            .cloned()
            .chain(users)
        {
            let known = by_path.entry(file.path.clone()).or_default();
            let is_disk = file.user.pid == Pid::SYSTEM && disks.contains_key(&file.path);
            if !is_disk && !known.iter().any(|known| known.user.pid == file.user.pid) {
                known.push(file);
            }
        }
        for (path, files) in &mut by_path {
            add_sharing(files, probes.get(path).copied());
        }
        WindowsInspection {
            files: by_path.into_values().flatten().chain(released).collect(),
            disks: disks.into_values().collect(),
        }
    }
}

fn gap(what: &'static str, pids: &BTreeSet<Pid>, actor: impl Fn(Pid) -> Actor) -> Option<Gap> {
    let names: Vec<String> = pids
        .iter()
        .take(NAMES_SHOWN)
        .map(|pid| actor(*pid).to_string())
        .collect();
    let reason = match pids.len().saturating_sub(NAMES_SHOWN) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    };
    (!pids.is_empty()).then_some(Gap::Unread { what, reason })
}

/// An event has no handle value, so a process's opens are used only if they account for all of
/// its handles to the file.
fn add_history(files: &mut [OpenFile], traced: &[&OpenFile]) {
    for pid in traced
        .iter()
        .map(|open| open.user.pid)
        .collect::<BTreeSet<_>>()
    {
        let opens: Vec<_> = traced.iter().filter(|open| open.user.pid == pid).collect();
        let is_its =
            |file: &&mut OpenFile| file.user.pid == pid && matches!(file.usage, Usage::Handle(_));
        let handles: Vec<_> = files.iter_mut().filter(is_its).collect();
        if handles.len() != opens.len() {
            continue;
        }
        for handle in handles {
            handle.since = opens.iter().filter_map(|open| open.since).min();
            if opens.iter().all(|open| open.sharing == opens[0].sharing) {
                handle.sharing = opens[0].sharing;
            }
        }
    }
}

/// Windows says whether some handle to a file denies deletion, and never which.
fn add_sharing(files: &mut [OpenFile], deletability: Option<Deletability>) {
    for file in files.iter_mut() {
        file.is_delete_pending |= deletability == Some(Deletability::Pending);
        match file.usage {
            Usage::Program | Usage::Library => file.sharing = Sharing::DeniesDelete,
            Usage::Handle(Some((_, access))) if !access.is_share_checked() => {
                file.sharing = Sharing::AllowsDelete
            }
            Usage::Handle(Some(_)) if deletability == Some(Deletability::Allowed) => {
                file.sharing = Sharing::AllowsDelete
            }
            Usage::Handle(_) => {}
        }
    }
    let is_explained = files.iter().any(|file| {
        matches!(file.usage, Usage::Handle(_)) && file.sharing == Sharing::DeniesDelete
    });
    let mut suspects: Vec<_> = files
        .iter_mut()
        .filter(|file| file.sharing == Sharing::Unknown)
        .collect();
    if deletability == Some(Deletability::Denied) {
        let is_certain = suspects.len() == 1 && !is_explained;
        let sharing = if is_certain {
            Sharing::DeniesDelete
        } else {
            Sharing::MayDenyDelete
        };
        suspects
            .iter_mut()
            .for_each(|suspect| suspect.sharing = sharing);
    }
}

#[cfg(test)]
mod tests {
    use tracer_core::model::{AccessMask, HandleValue, Moment, Name};

    use super::*;

    const PATH: &str = r"C:\d\sandbox.vhdx";

    fn actor(pid: Pid) -> Actor {
        Actor {
            pid,
            comm: Name::new("a.exe"),
            cgroup: None,
        }
    }

    fn handle(pid: u32, access: u32) -> HelperReport {
        let usage = Usage::Handle(Some((HandleValue(4), AccessMask(access))));
        HelperReport::File {
            pid: Pid(pid),
            usage,
            path: PATH.into(),
            is_delete_pending: false,
        }
    }

    fn probed(deletability: Deletability) -> HelperReport {
        HelperReport::Probed {
            path: PATH.into(),
            deletability,
        }
    }

    fn traced(pid: u32, sharing: Sharing) -> OpenFile {
        OpenFile {
            user: actor(Pid(pid)),
            usage: Usage::Handle(None),
            path: parse(PATH),
            sharing,
            is_delete_pending: false,
            since: Some(Moment(7)),
            closed: None,
        }
    }

    fn merge(reports: &[HelperReport], traced_files: Vec<OpenFile>) -> WindowsInspection {
        let evidence = Evidence {
            reports: reports.to_vec(),
            traced_files,
            traced_disks: Vec::new(),
            clock: Clock::default(),
        };
        evidence.merge(actor, &mut Vec::new())
    }

    fn sharing(found: WindowsInspection) -> Vec<(u32, Sharing)> {
        found
            .files
            .iter()
            .map(|file| (file.user.pid.0, file.sharing))
            .collect()
    }

    #[test]
    fn of_two_handles_neither_is_certain_until_the_trace_clears_one() {
        let reports = [
            handle(8, 1),
            handle(12, 1),
            handle(16, 0x80),
            probed(Deletability::Denied),
        ];
        let attributes_only = (16, Sharing::AllowsDelete);
        assert_eq!(
            sharing(merge(&reports, Vec::new())),
            [
                (8, Sharing::MayDenyDelete),
                (12, Sharing::MayDenyDelete),
                attributes_only
            ]
        );
        let found = merge(&reports, vec![traced(8, Sharing::AllowsDelete)]);
        assert_eq!(found.files[0].since, Some(Moment(7)));
        assert_eq!(
            sharing(found),
            [
                (8, Sharing::AllowsDelete),
                (12, Sharing::DeniesDelete),
                attributes_only
            ]
        );
    }

    #[test]
    fn a_traced_opener_is_a_holder_only_where_the_scan_cannot_see() {
        let opens = [4, 8, 12]
            .map(|pid| traced(pid, Sharing::DeniesDelete))
            .to_vec();
        let found = merge(&[HelperReport::Denied(Pid(12))], opens);
        assert_eq!(
            sharing(found),
            [(4, Sharing::DeniesDelete), (12, Sharing::DeniesDelete)]
        );
    }

    #[test]
    fn systems_hold_on_an_attached_disk_is_the_disk() {
        let found = merge(
            &[HelperReport::Disk {
                path: PATH.into(),
                created: None,
            }],
            vec![traced(4, Sharing::DeniesDelete)],
        );
        assert_eq!((found.disks.len(), found.files.len()), (1, 0));
    }

    #[test]
    fn a_name_that_cannot_be_opened_any_more_is_pending() {
        assert!(
            merge(&[handle(8, 1), probed(Deletability::Pending)], Vec::new()).files[0]
                .is_delete_pending
        );
    }
}
