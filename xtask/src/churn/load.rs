//! Creates pods on the lab's node, and deletes them under `podhold record`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::kubectl;
use super::observer::{Agreement, Observer};
use crate::command::Run;
use crate::lab::PodSpec;

const PODS: &str = "/var/lib/kubelet/pods";
/// Pods that are deleted together share one turn of kubelet's loops, and count as one sample.
const DELETE_IN_TURN: &str =
    r#"for pod; do kubectl delete pod "$pod" --wait=false > /dev/null || exit; sleep 0.37; done"#;

/// One kind of pod, and the run that it is recorded in.
#[derive(Clone, Copy)]
pub struct Workload {
    name: &'static str,
    files: usize,
}

impl Workload {
    /// Each pod has `files` in its emptyDir.
    pub const fn new(name: &'static str, files: usize) -> Self {
        Self { name, files }
    }
}

pub struct Load<'a> {
    pub podhold: &'a Path,
    /// Each run gets a directory in it, with one recording for each round.
    pub directory: &'a Path,
    pub rounds: usize,
    pub pods_per_round: usize,
}

impl Load<'_> {
    /// The runs take turns, so that whatever else the machine does falls on all alike.
    pub fn record(&self, workloads: &[Workload]) -> Result<Agreement> {
        let observer = Observer::start(Path::new(PODS))?;
        let mut recordings = Vec::new();
        for round in 0..self.rounds {
            for turn in 0..workloads.len() {
                let workload = workloads[(round + turn) % workloads.len()];
                eprintln!("Round {} of {}: {}", round + 1, self.rounds, workload.name);
                recordings.push(self.record_round(workload, round + 1, observer.marks())?);
            }
        }
        let mut teardowns = Vec::new();
        for recording in recordings {
            for line in fs::read_to_string(recording)?.lines() {
                let record: Value = serde_json::from_str(line)?;
                teardowns.extend(Some(record).filter(|record| record["type"] == "teardown"));
            }
        }
        observer.check(&teardowns)
    }

    fn record_round(&self, workload: Workload, round: usize, marks: &Path) -> Result<PathBuf> {
        let name = |index| format!("{}-{round}-{index}", workload.name);
        let names: Vec<_> = (1..=self.pods_per_round).map(name).collect();
        for uid in create(&names, marks)?.split_whitespace() {
            let volume = format!("{PODS}/{uid}/volumes/kubernetes.io~empty-dir/scratch");
            for file in 0..workload.files {
                File::create(format!("{volume}/{file}")).context("cannot fill an emptyDir")?;
            }
        }
        let run = self.directory.join(workload.name);
        fs::create_dir_all(&run)?;
        let recording = run.join(format!("round-{round}.jsonl"));
        let mut record = Command::new(self.podhold);
        // With the API server a teardown starts at the request, which the observer does not see.
        record.args(["record", "--no-kubelet-kubeconfig", "-f"]);
        record.arg(&recording);
        record.args(["--", "sh", "-c", DELETE_IN_TURN, "sh"]);
        eprintln!("  {}", record.args(&names).read()?);
        Ok(recording)
    }
}

/// Starts the pods, and gives their UIDs.
fn create(names: &[String], marks: &Path) -> Result<String> {
    let manifest = |name: &String| {
        let pod = PodSpec::named(name)
            .running("trap ': > /marks/$UID; exit 0' TERM; sleep infinity & wait")
            .container(
                "env",
                json!([{"name": "UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]),
            )
            // Without a request it would wait for a CPU before it could tell of its signal.
            .container("resources", json!({"requests": {"cpu": "50m"}}))
            .disk_volume("scratch")
            .memory_volume("cache")
            .volume("marks", json!({"hostPath": {"path": marks}}));
        pod.manifest().clone()
    };
    let items: Vec<_> = names.iter().map(manifest).collect();
    let list = tempfile::NamedTempFile::new()?;
    let manifests = json!({"apiVersion": "v1", "kind": "List", "items": items});
    fs::write(&list, manifests.to_string())?;
    let list = format!("--filename={}", list.path().display());
    kubectl(&["create", &list])?;
    kubectl(&["wait", &list, "--for=condition=Ready", "--timeout=5m"])?;
    kubectl(&[
        "get",
        &list,
        "--no-headers",
        "-ocustom-columns=:metadata.uid",
    ])
}
