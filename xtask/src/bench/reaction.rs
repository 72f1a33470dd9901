//! How soon a failed umount has its finding on a full node.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::figures::{Samples, Sheet};
use super::node::{self, Node, PODS, PROCESSES};
use super::process::Watch;

const TRIALS: usize = 200;

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    let (mut node, _running) = Node::full(podhold, 1)?;
    let watch = Watch::start(node.podhold())?;
    let mut delays = Samples::default();
    for trial in 0..TRIALS {
        let pod = node.add_pod()?;
        let holder = node::hold(&[pod.volume().join("held")])?;
        // The failure finds podhold at any point of a scan, or between two.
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
    Ok(())
}
