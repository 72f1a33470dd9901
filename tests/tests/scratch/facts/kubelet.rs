//! Which process counts as kubelet, and which of its files can be trusted.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, actor_binary, eventually, syscall};
use tracer_core::model::Name;
use tracer_core::node::observation::Kubelet as State;
use tracer_ebpf::{LinuxHost, LogLocation, NodeOptions, Unavailable};

use super::{become_user, host, node_path, options, pid};
use crate::stage::{Kubelet, Node, PodCgroup, make_dir, make_file};

fn kubelet_with(node: &Node, flags: &[&str]) -> Kubelet {
    let root = format!("--root-dir={}", node.root.display());
    Kubelet::start_as(node, &[&["/usr/bin/kubelet", &root], flags].concat())
}

fn kubelet_with_kubeconfig(node: &Node, file: &Path) -> Kubelet {
    kubelet_with(node, &["--kubeconfig", file.to_str().unwrap()])
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn only_roots_kubelet_on_the_host_counts() {
    let node = Node::new();
    let cgroup = PodCgroup::new(&node.pod("web"));
    let disguises: [&dyn Fn(&mut Actor); 4] = [
        &|process| become_user(process, 65534),
        // As a set-user-ID program has them.
        &|process| assert_eq!(process.must(syscall!(SYS_setresuid, 65534, 0, 0)), 0),
        &|process| cgroup.admit(process),
        &|process| assert_eq!(process.must(syscall!(SYS_unshare, libc::CLONE_NEWUSER)), 0),
    ];
    for (number, disguise) in disguises.into_iter().enumerate() {
        let mut kubelet = Kubelet::start(&node);
        assert_eq!(host(&node).kubelet(), State::Running(pid(&kubelet.process)));
        disguise(&mut kubelet.process);
        let host = host(&node);
        assert_eq!(host.kubelet(), State::Down, "disguise {number}");
        assert!(matches!(host.kubeconfig(), Err(Unavailable::NoKubelet)));
        assert!(matches!(host.kubelet_log(), Err(Unavailable::NoKubelet)));
        fs::remove_file(node.root.join("pod-resources/kubelet.sock")).unwrap();
    }
}

#[test]
fn another_program_under_kubelets_name_does_not_count() {
    let node = Node::new();
    let _named = Actor::posing_as(&["kubelet", "--root-dir", node.root.to_str().unwrap()]);
    assert_eq!(host(&node).kubelet(), State::Unknown);
}

#[test]
fn a_kubeconfig_is_trusted_until_somebody_else_can_change_it() {
    let node = Node::new();
    let real = make_file(node.scratch.join("pki/real.conf"), "{}");
    let (pki, etc) = (node.scratch.join("pki"), node.outside("etc"));
    symlink(&real, etc.join("kubelet.conf")).unwrap();
    let _kubelet = kubelet_with_kubeconfig(&node, &etc.join("kubelet.conf"));
    let host = host(&node);
    let assert_refused_for = |culprit: &Path| match host.kubeconfig() {
        Err(Unavailable::Untrusted { writable, .. }) => assert_eq!(writable, node_path(culprit)),
        other => panic!("{other:?}"),
    };
    for (path, safe) in [(&real, 0o600), (&pki, 0o755), (&etc, 0o1777)] {
        for writable in [0o720, 0o702] {
            set_mode(path, writable);
            assert_refused_for(path);
        }
        set_mode(path, safe);
        chown(path, Some(1000), None).unwrap();
        assert_refused_for(path);
        chown(path, Some(0), None).unwrap();
        assert_eq!(host.kubeconfig().unwrap().path, node_path(&real));
    }
    fs::remove_file(&real).unwrap();
    assert!(matches!(
        host.kubeconfig(),
        Err(Unavailable::Unreadable { .. })
    ));
}

#[test]
fn a_kubelet_in_a_container_has_its_own_files() {
    let node = Node::new();
    let etc = node.outside("etc");
    make_file(etc.join("real.conf"), "the host's");
    let mut kubelet = kubelet_with_kubeconfig(&node, &etc.join("kubelet.conf"));
    kubelet.process.copy_mount_namespace(Propagation::Slave);
    kubelet.process.mount_tmpfs(&etc);
    let inside = format!("/proc/{}/root{}", kubelet.process.pid(), etc.display());
    make_file(format!("{inside}/real.conf"), "the container's");
    symlink(etc.join("real.conf"), format!("{inside}/kubelet.conf")).unwrap();
    let file = host(&node).kubeconfig().unwrap();
    assert_eq!(fs::read_to_string(file.open_at).unwrap(), "the container's");
}

#[test]
fn a_kubelet_that_starts_later_is_found() {
    let node = Node::new();
    let host = host(&node);
    assert!(matches!(host.kubeconfig(), Err(Unavailable::NoKubelet)));
    let _kubelet = Kubelet::start(&node);
    assert!(matches!(host.kubeconfig(), Err(Unavailable::NoKubeconfig)));
}

fn send_errors_to(process: &mut Actor, file: &Path) {
    let fd = process.must(syscall!(SYS_openat, libc::AT_FDCWD, file, libc::O_WRONLY));
    process.must(syscall!(SYS_dup3, fd, 2, 0));
}

#[track_caller]
fn assert_is_file(log: Result<LogLocation, Unavailable>, path: &Path, contents: &str) {
    let Ok(LogLocation::File(file)) = log else {
        panic!("{log:?}");
    };
    assert_eq!(file.path, node_path(path));
    assert_eq!(fs::read_to_string(file.open_at).unwrap(), contents);
}

#[test]
fn a_log_file_is_followed_even_after_its_removal() {
    let node = Node::new();
    let log = make_file(node.scratch.join("log/errors"), "first");
    let mut kubelet = Kubelet::start(&node);
    send_errors_to(&mut kubelet.process, &log);
    let host = host(&node);
    assert_is_file(host.kubelet_log(), &log, "first");
    set_mode(&log, 0o666);
    assert!(matches!(
        host.kubelet_log(),
        Err(Unavailable::Untrusted { .. })
    ));
    set_mode(&log, 0o644);
    fs::remove_file(&log).unwrap();
    make_file(&log, "another file");
    assert_is_file(host.kubelet_log(), &log, "first");
}

#[test]
fn the_log_file_flag_names_the_log() {
    let node = Node::new();
    let log = make_file(node.scratch.join("log/by-flag"), "lines");
    let flag = format!("--log-file={}", log.display());
    let _kubelet = kubelet_with(&node, &[&flag, "--logtostderr=false"]);
    assert_is_file(host(&node).kubelet_log(), &log, "lines");
}

#[test]
fn a_pipe_is_followed_to_the_file_that_its_reader_writes() {
    for (name, script) in [
        (
            "kubelet.log",
            r#"exec 4>>"$1"; { lines=$("$0" 2>&1 >&3 4>&-); } 3>&1"#,
        ),
        (
            "supervisor",
            r#"exec 2>>"$1"; { lines=$("$0" 2>&1 >&3); } 3>&1"#,
        ),
        (
            "copy",
            r#"{ "$0" 2>&1 >&3 | tee -a "$1" >/dev/null; } 3>&1"#,
        ),
    ] {
        let node = Node::new();
        let log = make_file(node.scratch.join("log").join(name), name);
        let mut shell = Command::new("sh");
        let mut kubelet =
            Actor::start_with(shell.args(["-c", script]).arg(actor_binary()).arg(&log));
        kubelet.listen(&make_dir(node.root.join("pod-resources")).join("kubelet.sock"));
        eventually("the reader to open its file", || {
            let mut links = fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .flat_map(|it| (2..5).map(move |fd| it.path().join(format!("fd/{fd}"))));
            links
                .any(|link| fs::read_link(link).is_ok_and(|target| target == log))
                .then_some(())
        });
        assert_is_file(host(&node).kubelet_log(), &log, name);
    }
}

#[test]
fn a_socket_leads_to_the_journal_of_the_unit() {
    let node = Node::new();
    let cgroup = PodCgroup::new(&node.pod("web"));
    let mut journald = Actor::named("systemd-journal");
    let socket = make_dir("/run/systemd/journal").join("stdout");
    journald.listen(&socket);
    let journal = make_dir("/run/log/journal");
    let mut kubelet = Kubelet::start(&node);
    cgroup.admit_to_unit(&kubelet.process, "rke2-agent.service");
    let stream = kubelet.process.connect(&socket);
    kubelet.process.must(syscall!(SYS_dup3, stream, 2, 0));
    let Ok(LogLocation::Journal { unit, directories }) = host(&node).kubelet_log() else {
        panic!("no journal");
    };
    assert_eq!(
        (unit, &directories[0]),
        (Name::new("rke2-agent.service"), &journal)
    );
}

#[test]
fn the_runtime_is_the_peer_of_its_socket() {
    let node = Node::new();
    let (socket, log) = (
        node.scratch.join("cri.sock"),
        make_file(node.scratch.join("log/runtime"), "lines"),
    );
    let options = NodeOptions {
        runtime_endpoint: Some(socket.clone()),
        ..options(&node)
    };
    let host = LinuxHost::locate(&options).unwrap();
    assert!(matches!(host.runtime_log(), Err(Unavailable::NoRuntime)));
    let mut runtime = Actor::named("containerd");
    runtime.listen(&socket);
    send_errors_to(&mut runtime, &log);
    assert_eq!(host.runtime_pid(), Some(pid(&runtime)));
    assert_is_file(host.runtime_log(), &log, "lines");
    drop(runtime);
    assert_eq!(host.runtime_pid(), None);
}
