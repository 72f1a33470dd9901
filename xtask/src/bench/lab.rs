//! How long an operator waits for a verdict on a real node.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::figures::{Samples, Sheet};
use crate::lab::{Lab, PodSpec};
use crate::wait;

const STUCK_POD: &str = "stuck";
const HEALTHY_PODS: usize = 20;
const RUNS: usize = 21;

/// Each run is a new process, with no daemon to ask.
pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    let lab = Lab::start()?;
    let healthy = (0..HEALTHY_PODS).map(|index| format!("healthy-{index}"));
    let names = healthy.chain([STUCK_POD.to_owned()]);
    start_pods(&lab, names, Duration::from_mins(5))?;
    hold_and_delete_one(&lab)?;
    let mut times = Samples::default();
    for _ in 0..RUNS {
        times.push(time_verdict(&lab, podhold)?.as_secs_f64() * 1e3);
    }
    sheet.heading(format!(
        "The lab cluster, with 1 stuck pod beside {HEALTHY_PODS} running ones ({RUNS} runs)"
    ));
    sheet.figure("podhold why", times.show(0, " ms"));
    sheet.target("within 1 s", times.quantile(1.0) < 1000.0);
    Ok(())
}

/// Starts pods that each have the memory volume `cache`, and waits until all are ready.
pub fn start_pods(lab: &Lab, names: impl Iterator<Item = String>, timeout: Duration) -> Result<()> {
    let pods = names.map(|name| PodSpec::named(&name).memory_volume("cache"));
    let manifests: Vec<Value> = pods.map(|pod| pod.manifest().clone()).collect();
    // One argument takes no more than 128 KiB.
    for some in manifests.chunks(11) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": some}).to_string();
        create(lab, &list)?;
    }
    await_ready(lab, timeout)
}

pub fn create(lab: &Lab, manifest: &str) -> Result<()> {
    let script = r#"printf %s "$0" | kubectl create --filename -"#;
    lab.run(&["sh", "-c", script, manifest]).map(drop)
}

pub fn await_ready(lab: &Lab, timeout: Duration) -> Result<()> {
    lab.run(&[
        "kubectl",
        "wait",
        "pods",
        "--all",
        "--for=condition=Ready",
        &format!("--timeout={}s", timeout.as_secs()),
    ])
    .map(drop)
}

fn hold_and_delete_one(lab: &Lab) -> Result<()> {
    let field = |path: &str| {
        lab.run(&[
            "kubectl",
            "get",
            "pod",
            STUCK_POD,
            &format!("-ojsonpath={{{path}}}"),
        ])
    };
    let volume = format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~empty-dir/cache",
        field(".metadata.uid")?
    );
    lab.run(&[
        "sh",
        "-c",
        r#"cd "$0" && setsid --fork sleep infinity > /dev/null 2>&1"#,
        &volume,
    ])?;
    lab.run(&["kubectl", "delete", "pod", STUCK_POD, "--wait=false"])?;
    wait::until(
        "the pod's containers to stop",
        Duration::from_secs(60),
        || {
            let phase = field(".status.phase")?;
            ensure!(phase != "Running", "it is {phase}");
            Ok(())
        },
    )
}

fn time_verdict(lab: &Lab, podhold: &Path) -> Result<Duration> {
    let mut why = Command::new(podhold);
    why.arg("why").stdout(Stdio::piped());
    let started = Instant::now();
    let output = lab.spawn(why)?.wait_with_output()?;
    let took = started.elapsed();
    let verdict = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.code() == Some(1) && verdict.contains(&format!("default/{STUCK_POD}")),
        "podhold did not find the stuck pod ({}):\n{verdict}",
        output.status
    );
    Ok(took)
}
