//! The processes of a survey, which come from a BPF iterator where it loads and from `/proc` elsewhere.

use std::process::Command;
use std::thread;

use podhold_tests::actor::{OldThread, Propagation};
use podhold_tests::{Actor, actor_binary, eventually};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use serde_json::json;
use tracer_core::model::Pid;
use tracer_core::node::observation::{RunState, Survey};
use tracer_core::node::source::Scanner;

use super::{pid, survey};
use crate::stage::{Node, PodCgroup, mounts};

/// Capabilities are a thread's own, and pass to the threads that it starts.
fn survey_without_bpf(node: &Node) -> Survey {
    let options = super::options(node);
    let work = move || {
        let mut sets = capabilities(None).unwrap();
        sets.effective -= CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN;
        set_capabilities(None, sets).unwrap();
        super::scanner_of(&options).survey()
    };
    thread::spawn(work).join().unwrap()
}

#[test]
fn the_iterator_and_proc_agree() {
    let node = Node::new();
    let cgroup = PodCgroup::new(&node.pod("web"));
    let container = cgroup.start_container();
    let [
        mut deaf,
        mut threaded,
        mut headless,
        mut apart,
        stopped,
        service,
        exec,
    ] = [(); 7].map(|()| Actor::named("odd ) name"));
    deaf.ignore_sigterm();
    threaded.move_to_new_thread(OldThread::Sleeps);
    headless.move_to_new_thread(OldThread::Exits);
    apart.copy_mount_namespace(Propagation::Slave);
    stopped.stop();
    cgroup.admit_to_unit(&service, "shipper.service");
    container.admit(&exec);
    let script = r#"trap true TERM; "$0"; true"#;
    let mut shell = Command::new("sh");
    let child = Actor::start_with(shell.args(["-c", script]).arg(actor_binary()));
    let stat = format!("/proc/{}/stat", headless.pid());
    eventually("the first thread to exit", || {
        let stat = std::fs::read_to_string(&stat).unwrap();
        stat.contains(") Z ").then_some(())
    });

    let [listed, read] = [survey(&node), survey_without_bpf(&node)].map(|it| it.processes);
    let actors = [
        &deaf, &threaded, &headless, &apart, &stopped, &service, &exec, &child,
    ];
    let shell = read[&pid(&child)].parent;
    for pid in actors.map(pid).into_iter().chain([shell]) {
        assert_eq!(json!(listed[&pid]), json!(read[&pid]));
    }
    let of = |actor| &listed[&pid(actor)];
    assert!(listed[&shell].handles_sigterm && !of(&deaf).handles_sigterm);
    assert_eq!(of(&threaded).thread_count, 2);
    assert_eq!(of(&stopped).state, RunState::Stopped);
    assert_ne!(of(&apart).namespace, of(&deaf).namespace);
    assert!(of(&service).unit.is_some() && of(&exec).actor.cgroup.is_some());
    let kthreadd = Pid(2);
    assert_eq!(listed.contains_key(&kthreadd), read.contains_key(&kthreadd));
}

#[test]
fn proc_is_read_for_only_one_process_of_a_container() {
    let node = Node::new();
    let cgroup = PodCgroup::new(&node.pod("web"));
    let (container, exec) = (cgroup.start_container(), Actor::start());
    container.admit(&exec);
    let mut pids = [&container.process, &exec].map(pid);
    pids.sort();
    mounts::tmpfs(format!("/proc/{}", pids[1]));

    let listed = survey(&node).processes;
    let [first, hidden] = pids.map(|pid| listed[&pid].actor.cgroup.clone());
    assert!(first.is_some() && hidden == first, "{first:?}, {hidden:?}");
    assert!(!survey_without_bpf(&node).processes.contains_key(&pids[1]));
}
