//! What the daemon uses: on a real node with 110 pods, and under churn with its queues full.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::figures::Sheet;
use super::lab::start_pods;
use super::node::{Node, PODS, Pod};
use super::process::Background;
use crate::lab::Lab;
use crate::lab::layout::KUBECONFIG;

const MOST_MB: f64 = 30.0;
const IDLE: Duration = Duration::from_secs(60);

pub fn on_the_lab(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    let lab = Lab::start()?;
    let names = (0..PODS).map(|index| format!("pod-{index}"));
    start_pods(&lab, names, Duration::from_mins(10))?;

    let mut command = Command::new(podhold);
    command.args(["daemon", "--log-level=warn", "--kubeconfig", KUBECONFIG]);
    let daemon = Background(lab.spawn(command)?);
    thread::sleep(Duration::from_secs(10));
    let started = daemon.cpu_seconds()?;
    thread::sleep(IDLE);
    let (idled, resident) = (daemon.cpu_seconds()?, daemon.memory("VmRSS")?);
    lab.run(&["kubectl", "delete", "pods", "--all", "--timeout=10m"])?;
    thread::sleep(Duration::from_secs(5));
    let drained = daemon.memory("VmRSS")?;
    let program = podhold.to_string_lossy();
    let report: Value = lab
        .run(&[&program, "report", "/var/lib/podhold", "-o", "json"])?
        .parse()?;

    sheet.heading(format!(
        "The daemon on the lab cluster, with {PODS} pods and the API server"
    ));
    sheet.figure("resident at rest", format!("{resident:.1} MB"));
    sheet.figure(
        "CPU at rest",
        format!(
            "{:.1} millicores",
            (idled - started) * 1e3 / IDLE.as_secs_f64()
        ),
    );
    sheet.figure("resident after a drain", format!("{drained:.1} MB"));
    sheet.figure(
        "CPU for the drain",
        format!("{:.1} s", daemon.cpu_seconds()? - idled),
    );
    sheet.figure("teardowns", &report["teardowns"]);
    sheet.figure("findings", &report["findings"]);
    sheet.figure("peak", format!("{:.1} MB", daemon.memory("VmHWM")?));
    sheet.figure("BPF maps", format!("{:.1} MB", daemon.map_memory()?));
    sheet.target("at most 30 MB resident", resident.max(drained) <= MOST_MB);
    Ok(())
}

pub fn under_churn(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    const AT_ONCE: usize = 20;
    const ROUND: usize = 2500;
    let mut node = Node::new(podhold)?;
    (0..PODS).try_for_each(|_| node.add_pod().map(drop))?;
    // It takes connections and never answers.
    let collector = TcpListener::bind("127.0.0.1:0")?;
    let mut command = node.podhold();
    command
        .args(["daemon", "--state-dir"])
        .arg(node.path("state"));
    command.arg(format!(
        "--otlp-endpoint=http://{}",
        collector.local_addr()?
    ));
    command.arg("--otlp-protocol=http/protobuf");
    let mut daemon = Background::start(command.stderr(Stdio::null()))?;
    thread::sleep(Duration::from_secs(2));

    sheet.heading(format!(
        "The daemon beside {PODS} pods while others come and go, {AT_ONCE} at a time, and its collector hangs"
    ));
    let mut residents = Vec::new();
    for round in 1..=4 {
        for _ in 0..ROUND / AT_ONCE {
            let pods: Vec<Pod> = (0..AT_ONCE)
                .map(|_| node.add_pod())
                .collect::<Result<_>>()?;
            for step in [Pod::stop, Pod::remove_volumes, Pod::remove] {
                pods.iter().try_for_each(step)?;
                thread::sleep(Duration::from_millis(50));
            }
        }
        ensure!(daemon.0.try_wait()?.is_none(), "the daemon has ended");
        let (resident, descriptors) = (daemon.memory("VmRSS")?, daemon.descriptor_count()?);
        let figures = format!("{resident:.1} MB, {descriptors} descriptors");
        sheet.figure(&format!("after {} teardowns", round * ROUND), figures);
        residents.push(resident);
    }
    sheet.figure("peak", format!("{:.1} MB", daemon.memory("VmHWM")?));
    sheet.target(
        "at most 30 MB resident",
        residents.iter().all(|it| *it <= MOST_MB),
    );
    sheet.target("flat", residents[3] <= residents[1] * 1.05);
    Ok(())
}
