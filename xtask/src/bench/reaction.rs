//! How soon a failed umount has its finding on a full node, and what a daemon uses there.

use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::figures::{Samples, Sheet};
use super::node::{self, Node, PODS, PROCESSES};
use super::process::{Background, Watch};

const TRIALS: usize = 200;

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    let (mut node, _running) = Node::full(podhold, 1)?;
    let watch = Watch::start(node.podhold())?;
    let mut delays = Samples::default();
    for trial in 0..TRIALS {
        let pod = node.add_pod()?;
        let holder = node::hold(&[pod.volume().join("held")])?;
        // The failure finds podhold at any point of a look, or between two.
        thread::sleep(Duration::from_millis(trial as u64 * 37 % 200));
        pod.stop()?;
        let failed = Instant::now();
        ensure!(pod.is_busy(), "a held volume was unmounted");
        let (told, _) = watch.until(|record| {
            record["pod_uid"] == pod.uid && record["holders"][0]["pid"] == holder.0.id()
        })?;
        delays.push(told.duration_since(failed).as_secs_f64() * 1e3);
        drop(holder);
        pod.remove_volumes()?;
        pod.remove()?;
    }
    drop(watch);
    sheet.heading(format!(
        "From a failed umount to its finding, beside {PODS} pods and {PROCESSES} processes ({TRIALS} times)"
    ));
    sheet.figure("median", delays.show(0, " ms"));
    sheet.figure("p99", format!("{:.0} ms", delays.quantile(0.99)));
    sheet.target("under 250 ms at p99", delays.quantile(0.99) < 250.0);
    daemon_memory(&mut node, sheet)
}

fn daemon_memory(node: &mut Node, sheet: &mut Sheet) -> Result<()> {
    const TEARDOWNS: usize = 200;
    let mut command = node.podhold();
    command
        .args(["daemon", "--state-dir"])
        .arg(node.path("state"));
    command.arg("--socket").arg(node.path("daemon.sock"));
    let daemon = Background::start(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
    for _ in 0..TEARDOWNS {
        let pod = node.add_pod()?;
        thread::sleep(Duration::from_millis(100));
        pod.stop()?;
        pod.remove_volumes()?;
        pod.remove()?;
    }
    let resident = daemon.memory("VmRSS")?;
    sheet.heading(format!(
        "The daemon on that node, after {TEARDOWNS} teardowns"
    ));
    sheet.figure("resident", format!("{resident:.1} MB"));
    sheet.figure("peak", format!("{:.1} MB", daemon.memory("VmHWM")?));
    sheet.figure("BPF maps", format!("{:.1} MB", daemon.map_memory()?));
    sheet.target("at most 30 MB resident", resident <= 30.0);
    Ok(())
}
