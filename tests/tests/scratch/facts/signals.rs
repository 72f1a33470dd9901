//! What the probes say of a signal, beyond that it was sent.

use std::process::Command;

use podhold_tests::{Actor, actor_binary, syscall};
use tracer_core::node::observation::Observation;
use tracer_core::node::source::Scanner;
use tracer_ebpf::{Attach, NodeScanner, Probes, ScanPrograms};

use super::{become_user, collect, host, pid};
use crate::stage::{Node, PodCgroup};

#[test]
fn a_signal_says_whether_it_went_to_the_containers_first_process() {
    let node = Node::new();
    let cgroup = PodCgroup::new(&node.pod("web"));
    let mut container = cgroup.start_container();
    container.process.ignore_sigterm();
    let host = host(&node);
    let mut probes = Probes::attach(host.clone(), Attach::Tracepoint).unwrap();
    let script = r#"echo $$ > "$1/cgroup.procs"; "$0"; true"#;
    let child = Actor::start_with(
        Command::new("sh")
            .args(["-c", script])
            .arg(actor_binary())
            .arg(&container.cgroup),
    );
    let (exec, mut runtime) = (Actor::start(), Actor::start());
    container.admit(&exec);
    let [first, child_id, exec_id] = [&container.process, &child, &exec].map(pid);
    let mut kill = |target: tracer_core::model::Pid, signal| {
        runtime.must(syscall!(SYS_kill, target.0 as i32, signal))
    };
    let mut heard = |count| {
        collect(&mut probes, count, |event| match event {
            Observation::Signalled(it) if [first, child_id, exec_id].contains(&it.target.pid) => {
                Some((it.target.pid, it.is_to_child, it.is_term, it.is_kill))
            }
            _ => None,
        })
    };

    // No survey has seen this one.
    kill(child_id, libc::SIGKILL);
    assert_eq!(heard(1), [(child_id, true, false, true)]);
    NodeScanner::new(host, ScanPrograms::load()).survey();
    kill(exec_id, libc::SIGTERM);
    kill(first, libc::SIGWINCH);
    kill(first, libc::SIGTERM);
    assert_eq!(
        heard(3),
        [
            (exec_id, true, true, false),
            (first, false, false, false),
            (first, false, true, false)
        ]
    );
}

#[test]
fn only_a_kill_that_is_refused_to_root_is_reported() {
    let node = Node::new();
    let cgroup = PodCgroup::new(&node.pod("web"));
    let mut container = cgroup.start_container();
    become_user(&mut container.process, 1000);
    let mut probes = Probes::attach(host(&node), Attach::Tracepoint).unwrap();
    let (mut somebody, mut runtime) = (Actor::named("runc"), Actor::named("runc"));
    become_user(&mut somebody, 65534);
    // It stays root's, without the capability. A security module's refusal looks the same.
    runtime.must(syscall!(SYS_setresuid, 0, 1, 0));
    for sender in [&mut somebody, &mut runtime] {
        assert!(
            sender
                .call(syscall!(SYS_kill, container.process.pid(), libc::SIGKILL))
                .is_err()
        );
    }
    let senders = collect(&mut probes, 1, |event| match event {
        Observation::KillDenied { target, sender, .. } if target == pid(&container.process) => {
            Some(sender.pid)
        }
        _ => None,
    });
    assert_eq!(senders, [pid(&runtime)]);
}

#[test]
fn an_unusual_signal_counts_only_from_a_runtime() {
    let node = Node::new();
    let cgroup = PodCgroup::new(&node.pod("web"));
    let [reloaded, stopped] = [(); 2].map(|()| cgroup.start_container());
    let mut probes = Probes::attach(host(&node), Attach::Tracepoint).unwrap();
    for (sender, target, signal) in [
        ("logrotate", &reloaded, libc::SIGUSR1),
        ("runc", &stopped, libc::SIGCONT),
        ("runc", &stopped, libc::SIGUSR1),
    ] {
        Actor::named(sender).must(syscall!(SYS_kill, target.process.pid(), signal));
    }
    let targets = [&reloaded, &stopped].map(|container| pid(&container.process));
    let signalled = collect(&mut probes, 1, |event| match event {
        Observation::Signalled(it) => Some(it.target.pid).filter(|pid| targets.contains(pid)),
        _ => None,
    });
    assert_eq!(signalled, [targets[1]]);
}

/// As crun sends it.
#[test]
fn a_signal_that_is_refused_through_a_pidfd_is_reported() {
    let node = Node::new();
    let cgroup = PodCgroup::new(&node.pod("web"));
    let mut container = cgroup.start_container();
    become_user(&mut container.process, 1000);
    let mut probes = Probes::attach(host(&node), Attach::Cheapest).unwrap();
    let mut runtime = Actor::named("crun");
    let pidfd = runtime.must(syscall!(SYS_pidfd_open, container.process.pid(), 0));
    runtime.must(syscall!(SYS_setresuid, 0, 1, 0));
    let sent = runtime.call(syscall!(SYS_pidfd_send_signal, pidfd, libc::SIGUSR1, 0, 0));
    assert_eq!(sent, Err(rustix::io::Errno::PERM));
    let targets = collect(&mut probes, 1, |event| match event {
        Observation::KillDenied { target, sender, .. } if sender.pid == pid(&runtime) => {
            Some(target)
        }
        _ => None,
    });
    assert_eq!(targets, [pid(&container.process)]);
}
