//! Asking podhold once, checking its answer, and running its step.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use podhold_tests::{Json, Outcome, Running, podhold_binary, run};
use serde_json::Value;
use xtask::node::KUBELET_KUBECONFIG;

use super::expected::{Expected, findings_in};
use super::{Pod, node};

/// Names a directory in which a snapshot of each case is saved.
const SNAPSHOTS: &str = "PODHOLD_TEST_SNAPSHOTS";

/// On one emulated CPU, a TLS handshake or an answer from containerd can take seconds.
pub const REQUEST_TIMEOUT: &str = "20s";

/// Runs podhold on the node.
#[track_caller]
pub fn podhold(arguments: &str) -> Outcome {
    node::shell(&format!(
        "podhold --request-timeout {REQUEST_TIMEOUT} {arguments}"
    ))
}

/// A report that is as it was expected to be.
pub struct Answer(Value);

/// Asks from a cold start, with no option that tells podhold about the node.
#[track_caller]
pub fn ask(case: &str, pod: &Pod, expected: impl Into<Expected>) -> Answer {
    let outcome = podhold(&format!("why {} --no-daemon -o json", pod.name));
    Answer::check(case, pod, outcome, expected)
}

/// Asks with the plain command, which has to find the daemon.
#[track_caller]
pub fn ask_daemon(case: &str, pod: &Pod, expected: impl Into<Expected>) -> Answer {
    let outcome = podhold(&format!("why {} -o json", pod.name));
    let has_answered = !outcome.stderr.contains("the daemon");
    assert!(has_answered, "the daemon has not answered\n{outcome}");
    Answer::check(case, pod, outcome, expected)
}

impl Answer {
    /// `case` names the snapshot.
    #[track_caller]
    pub fn check(case: &str, pod: &Pod, outcome: Outcome, expected: impl Into<Expected>) -> Self {
        let verdict = expected.into().check(&outcome, true);
        if let Some(dir) = env::var_os(SNAPSHOTS) {
            save_snapshot(Path::new(&dir), case, pod);
        } else if verdict.is_err() {
            save_snapshot(Path::new(env!("CARGO_TARGET_TMPDIR")), case, pod);
        }
        if let Err(mistake) = verdict {
            panic!("{case}: {mistake}\n{outcome}");
        }
        Self(outcome.json())
    }

    /// Runs the first finding's `next_step` on the node, as a person would paste it.
    #[track_caller]
    pub fn run_step(&self) -> Outcome {
        node::shell(findings_in(&self.0)[0]["next_step"].text())
    }

    #[track_caller]
    pub fn step_frees(&self, pod: &Pod) {
        self.run_step().exits(0);
        pod.await_gone();
    }
}

fn save_snapshot(dir: &Path, case: &str, pod: &Pod) {
    let name = format!("{}-node-{case}.json.gz", env!("CARGO_PKG_VERSION"));
    let file = dir.join(name);
    fs::create_dir_all(dir).unwrap();
    let snapshot = format!(
        "podhold snapshot --no-daemon --request-timeout {REQUEST_TIMEOUT} \
         --kubeconfig {KUBELET_KUBECONFIG} --file -"
    );
    let mut snapshot = node::current().shell(&snapshot);
    Running::start_writing_to(snapshot.stdin(Stdio::null()), File::create(&file).unwrap()).finish();
    let mut why = Command::new(podhold_binary());
    eprintln!("{}", run(why.args(["why", &pod.name, "--from"]).arg(file)));
}
