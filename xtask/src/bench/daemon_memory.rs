//! The daemon's peak memory on the worst nodes, where it must still name the holder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::cgroup::MemoryCgroup;
use super::figures::Sheet;
use super::node::{Node, PODS, Pod, hold, mount_tmpfs};
use super::process::Background;

const MOST_MB: f64 = 64.0;
/// Under the usual limit on one process's descriptors.
const FILES_EACH: usize = 1000;

type Stage = fn(&Pod) -> Result<Vec<Background>>;

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    let cases: [(&str, Stage); 4] = [
        ("one descriptor", |pod| {
            Ok(vec![hold(&[pod.volume().join("held")])?])
        }),
        ("100,000 descriptors", |pod| {
            hold_many(&pod.volume(), 100_000)
        }),
        ("30,000 descriptors with paths of 3,500 bytes", |pod| {
            let deep = (0..14).fold(pod.volume(), |path, _| path.join("d".repeat(240)));
            hold_many(&deep, 30_000)
        }),
        ("32,000 mounts in each of four namespaces", many_mounts),
    ];
    for (name, stage) in cases {
        let mut node = Node::new(podhold)?;
        (1..PODS).try_for_each(|_| node.add_pod().map(drop))?;
        let pod = node.add_pod()?;
        let _holders = stage(&pod)?;
        pod.stop()?;

        let (cgroup, mut command) = (MemoryCgroup::new()?, node.daemon());
        cgroup.admit(&mut command)?;
        let daemon = node.start_daemon(&mut command)?;
        for round in 0..5 {
            ensure!(pod.is_busy(), "the pod is not stuck");
            // A table that changes is read anew beside the last.
            mount_tmpfs(&node.path(&format!("files/{round}")))?;
            thread::sleep(Duration::from_secs(1));
            ensure!(
                node.ask("/v1/why")?.contains("sleep"),
                "the holder is not named"
            );
        }
        let (resident, charged) = (daemon.memory("VmHWM")?, cgroup.peak_mb()?);
        sheet.heading(format!(
            "The daemon beside {PODS} pods, of which one is stuck with {name}"
        ));
        sheet.figure("peak resident", format!("{resident:.1} MB"));
        sheet.figure("peak of its cgroup", format!("{charged:.1} MB"));
        sheet.figure(
            "code in the page cache",
            format!("{:.1} MB", daemon.memory("RssFile")?),
        );
        sheet.figure("BPF maps", format!("{:.1} MB", daemon.map_memory()?));
        sheet.target("at most 64 MB", resident.max(charged) <= MOST_MB);
    }
    Ok(())
}

fn hold_many(directory: &Path, count: usize) -> Result<Vec<Background>> {
    fs::create_dir_all(directory)?;
    let paths: Vec<PathBuf> = (0..FILES_EACH)
        .map(|it| directory.join(it.to_string()))
        .collect();
    (0..count / FILES_EACH).map(|_| hold(&paths)).collect()
}

fn many_mounts(pod: &Pod) -> Result<Vec<Background>> {
    let top = pod.volume().with_file_name("leak");
    mount_tmpfs(&top)?;
    (0..32_000).try_for_each(|number| mount_tmpfs(&top.join(number.to_string())))?;
    let copy = |_| Background::start(Command::new("unshare").args(["--mount", "sleep", "3600"]));
    let mut processes = (0..3).map(copy).collect::<Result<Vec<_>>>()?;
    processes.push(hold(&[pod.volume().join("held")])?);
    Ok(processes)
}
