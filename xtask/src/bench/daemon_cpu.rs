//! The daemon's CPU on large nodes, at rest and with one stuck pod.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::figures::Sheet;
use super::node::{Node, PODS, Pod, hold, mount_tmpfs, stack_mounts};
use super::process::Background;

const PROCESSES: usize = 5000;
/// It takes in at least one of kubelet's retries and one scan by the clock.
const WINDOW: Duration = Duration::from_secs(125);
/// The scans that a change causes are over by then.
const SETTLING: Duration = Duration::from_secs(15);

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    // Each daemon sees all of the processes and mounts, so that two can be measured at once.
    let mut nodes = [Node::new(podhold)?, Node::new(podhold)?];
    let mut stuck = None;
    for node in &mut nodes {
        for _ in 0..PODS {
            stuck = Some(node.add_pod()?);
        }
    }
    let Some(stuck) = stuck else { return Ok(()) };
    nodes[0].fill_with_processes(PROCESSES)?;
    let _holder = hold(&[stuck.volume().join("held")])?;
    stuck.stop()?;

    sheet.heading(format!(
        "The daemon's CPU with {PODS} pods and {PROCESSES} processes"
    ));
    measure(&nodes, &stuck, [5.0, 20.0], sheet)?;

    let many = nodes[0].path("many");
    mount_tmpfs(&many)?;
    (0..10_000).try_for_each(|number| mount_tmpfs(&many.join(number.to_string())))?;
    sheet.heading("The same with 10,000 more mounts");
    measure(&nodes, &stuck, [5.0, 30.0], sheet)?;

    rustix::mount::unmount(&many, rustix::mount::UnmountFlags::DETACH)?;
    stack_mounts(&stuck.volume().join("stack"), 8192)?;
    sheet.heading("The same with 8,192 mounts stacked in the stuck pod's volume");
    measure(&nodes, &stuck, [100.0, 100.0], sheet)
}

fn measure(nodes: &[Node; 2], stuck: &Pod, limits: [f64; 2], sheet: &mut Sheet) -> Result<()> {
    let start = |node: &Node| node.start_daemon(&mut node.daemon());
    let daemons = [start(&nodes[0])?, start(&nodes[1])?];
    // kubelet's back-off has reached its longest, so one retry falls in the window.
    ensure!(stuck.is_busy(), "the pod is not stuck");
    thread::sleep(SETTLING);
    let used = || {
        daemons
            .iter()
            .map(Background::cpu_seconds)
            .collect::<Result<Vec<_>>>()
    };
    let (before, started) = (used()?, Instant::now());
    thread::sleep(WINDOW - SETTLING);
    stuck.is_busy();
    thread::sleep(SETTLING);
    let seconds = started.elapsed().as_secs_f64();
    for (index, after) in used()?.into_iter().enumerate() {
        let (state, limit) = (["at rest", "with one stuck pod"][index], limits[index]);
        let millicores = (after - before[index]) * 1e3 / seconds;
        sheet.figure(state, format!("{millicores:.1} millicores"));
        sheet.target(&format!("at most {limit} {state}"), millicores <= limit);
    }
    ensure!(
        nodes[1].ask("/v1/why")?.contains("sleep"),
        "the holder is not named"
    );
    Ok(())
}
