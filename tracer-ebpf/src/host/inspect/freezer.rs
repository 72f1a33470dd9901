//! Which cgroups are frozen: a pod's own, and those around a process that it waits for.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use tracer_core::model::{NodePath, Pid};
use tracer_core::node::layout::{ReadFailures, Subject};
use tracer_core::node::observation::{Freeze, Plan};

use crate::host::mounts::NodeMounts;
use crate::host::procfs::{self, Task};
use crate::host::survey::cgroups;

const FREEZES: Subject = Subject::Detail("whether cgroups are frozen");

struct Freezer {
    fs_type: &'static str,
    /// As `/proc/PID/cgroup` lists it.
    controller: &'static str,
    /// It has a 1 if the cgroup is frozen in its own right, and not through a parent.
    flag: &'static str,
    control: &'static str,
}

const FREEZERS: [Freezer; 2] = [
    Freezer {
        fs_type: "cgroup",
        controller: "freezer",
        flag: "freezer.self_freezing",
        control: "freezer.state",
    },
    Freezer {
        fs_type: "cgroup2",
        controller: "",
        flag: "cgroup.freeze",
        control: "cgroup.freeze",
    },
];

pub fn read(
    node: &NodeMounts,
    plan: &Plan,
    awaited: &BTreeSet<Pid>,
    failures: &ReadFailures,
) -> Vec<Freeze> {
    let pods = LazyCell::new(|| cgroups::read(node, failures, |_| true));
    let members = awaited
        .iter()
        .filter_map(|pid| Some((*pid, Task::process(*pid).cgroups().ok()?)));
    let members = Vec::from_iter(members);
    let mut freezes: Vec<Freeze> = Vec::new();
    for freezer in &FREEZERS {
        let has_flag = |cgroup: &NodePath| node.fs.exists(&cgroup.join(freezer.flag));
        let mut check = |cgroup: &NodePath, member: Option<Pid>| {
            let flag = failures.check(FREEZES, cgroup, node.fs.read(&cgroup.join(freezer.flag)));
            if flag.is_some_and(|text| text.starts_with(b"1")) {
                let control = cgroup.join(freezer.control);
                match freezes.iter_mut().find(|it| it.control == control) {
                    Some(known) => known.processes.extend(member),
                    None => freezes.push(Freeze {
                        control,
                        is_v1: freezer.fs_type == "cgroup",
                        processes: Vec::from_iter(member),
                    }),
                }
            }
        };
        for top in plan.cgroups.iter().filter(|top| has_flag(top)) {
            cgroups::subtree(&node.fs, failures, top)
                .iter()
                .for_each(|it| check(it, None));
        }
        for (pid, own) in &members {
            let Some(listed) = own.path_in(freezer.controller) else {
                continue;
            };
            let path = NodePath::new(listed);
            let mounts = node
                .mounts
                .iter()
                .filter(|it| it.fs_type.as_str() == freezer.fs_type);
            let mut places =
                Vec::from_iter(mounts.filter_map(|it| path.rebased(&it.root, &it.point)));
            // Seen from another cgroup namespace, the path lacks its start.
            if let Some(pod) = own.owner().filter(|_| listed.starts_with(b"/..")) {
                let tops = pods.get(&pod.uid).into_iter().flat_map(|it| &it.paths);
                places.extend(tops.filter_map(|top| {
                    let start = path
                        .ancestors()
                        .find(|it| it.file_name() == top.file_name())?;
                    path.rebased(&start, top)
                }));
            }
            let has_member = |cgroup: &NodePath| {
                let pids = node
                    .fs
                    .read(&cgroup.join("cgroup.procs"))
                    .unwrap_or_default();
                procfs::lines(&pids).any(|line| procfs::number(line) == Some(pid.0))
            };
            if let Some(cgroup) = places.iter().find(|it| has_flag(it) && has_member(it)) {
                cgroup
                    .ancestors()
                    .take_while(has_flag)
                    .for_each(|it| check(&it, Some(*pid)));
            }
        }
    }
    freezes
}
