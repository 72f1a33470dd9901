//! The node that the test runs on.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use podhold_tests::{eventually, patience, run};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use xtask::lab::{Action, Service};

pub const KUBELET_ROOT: &str = "/var/lib/kubelet";

#[track_caller]
pub fn kubectl(arguments: &[&str]) -> String {
    run(Command::new("kubectl").args(arguments)).exits(0).stdout
}

/// Waits, without polling, for what `kubectl wait --for` calls `condition`.
#[track_caller]
pub fn await_object(object: &str, condition: &str) {
    let timeout = format!("--timeout={}s", patience().as_secs() - 1);
    kubectl(&["wait", object, "--for", condition, &timeout]);
}

/// Creates an API object, and returns it as stored.
#[track_caller]
pub fn create(manifest: &Value) -> Value {
    let mut file = tempfile::NamedTempFile::new_in("/run").unwrap();
    write!(file, "{manifest}").unwrap();
    let path = file.path().to_str().unwrap();
    serde_json::from_str(&kubectl(&["create", "--output=json", "--filename", path])).unwrap()
}

#[track_caller]
pub fn control(service: Service, action: Action) {
    run(&mut service.command(action)).exits(0);
}

/// Waits for a line with all of `words` in a service's log.
#[track_caller]
pub fn await_log(service: Service, words: &[&str]) {
    eventually(&format!("{words:?} in {}", service.log()), || {
        let log = fs::read_to_string(service.log()).ok()?;
        log.lines()
            .any(|line| words.iter().all(|word| line.contains(word)))
            .then_some(())
    });
}

/// A new directory on the node's disk, outside kubelet's tree.
pub fn host_dir(name: &str) -> PathBuf {
    make_dir(Path::new("/var/lib/host").join(name))
}

pub fn make_dir(path: PathBuf) -> PathBuf {
    fs::create_dir_all(&path).unwrap();
    path
}

pub fn make_file(path: PathBuf) -> PathBuf {
    fs::write(&path, "data\n").unwrap();
    path
}

#[track_caller]
pub fn await_removal(path: &Path) {
    eventually(&format!("{} to go", path.display()), || {
        (!path.exists()).then_some(())
    });
}

pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// The root of each cgroup hierarchy.
pub fn cgroup_hierarchies() -> Vec<PathBuf> {
    let root = Path::new("/sys/fs/cgroup");
    if root.join("cgroup.procs").exists() {
        return vec![root.to_owned()];
    }
    fs::read_dir(root)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}
