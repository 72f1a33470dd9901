//! What the Linux source reads from the kernel, before any diagnosis.

mod kubelet;
mod layouts;
mod opens;
mod processes;
mod read_errors;
mod scale;
mod signals;
mod storage;
mod waits;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use podhold_tests::{Actor, eventually};
use tracer_core::model::{NodePath, Pid};
use tracer_core::node::mount::Mount;
use tracer_core::node::observation::{Inspection, Observation, Plan, Survey};
use tracer_core::node::source::{Scanner, Tracer};
use tracer_ebpf::{LinuxHost, NodeOptions, NodeScanner, Probes, ScanPrograms};

use crate::stage::Node;

fn options(node: &Node) -> NodeOptions {
    NodeOptions {
        kubelet_root: Some(node.root.clone()),
        pod_logs: Some(node.logs.clone()),
        ..NodeOptions::default()
    }
}

fn host(node: &Node) -> Arc<LinuxHost> {
    Arc::new(LinuxHost::locate(&options(node)).unwrap())
}

fn scanner(node: &Node) -> NodeScanner {
    scanner_of(&options(node))
}

fn scanner_of(options: &NodeOptions) -> NodeScanner {
    let mut scanner = NodeScanner::new(
        Arc::new(LinuxHost::locate(options).unwrap()),
        ScanPrograms::load(),
    );
    // Waits for the iterators to load, so that no thread is left with the test's files.
    scanner.blind_spots();
    scanner
}

fn survey(node: &Node) -> Survey {
    scanner(node).survey()
}

fn scan(scanner: &mut NodeScanner, plan: impl FnOnce(&Survey, &mut Plan)) -> (Survey, Inspection) {
    let (survey, mut wanted) = (scanner.survey(), Plan::default());
    plan(&survey, &mut wanted);
    let inspection = scanner.inspect(&wanted);
    (survey, inspection)
}

/// The events that `pick` wants, once there are `count` of them.
fn collect<T>(
    probes: &mut Probes,
    count: usize,
    pick: impl Fn(Observation) -> Option<T>,
) -> Vec<T> {
    let mut picked = Vec::new();
    eventually("the events", || {
        let mut events = Vec::new();
        probes.poll(Duration::from_millis(50), &mut events);
        picked.extend(events.into_iter().filter_map(&pick));
        (picked.len() >= count).then_some(())
    });
    picked
}

fn node_path(path: impl AsRef<Path>) -> NodePath {
    NodePath::new(path.as_ref().as_os_str().as_bytes())
}

fn pid(actor: &Actor) -> Pid {
    Pid(actor.outer_pid() as u32)
}

fn mount_at<'a>(survey: &'a Survey, path: &Path) -> &'a Mount {
    survey
        .mounts
        .containing(survey.namespace, &node_path(path))
        .unwrap()
}

fn become_user(actor: &mut Actor, id: i32) {
    actor.must(podhold_tests::syscall!(SYS_setresuid, id, id, id));
}
