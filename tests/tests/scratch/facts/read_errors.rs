//! A read that fails leaves a gap, and never looks like an empty node.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::{iter, thread};

use podhold_tests::Actor;
use tracer_core::model::Gap;
use tracer_core::node::source::Scanner;

use super::{node_path, scan, scanner};
use crate::stage::{CsiVolume, Node, mount_new_disk};

#[track_caller]
fn assert_gap(gaps: &[Gap], subject: &str, error: i32, prevents_verdict: bool) {
    let is_it = |gap: &&Gap| match gap {
        Gap::Unread { what, reason } | Gap::NodeUnreadable { what, reason } => {
            *what == subject && reason.ends_with(&format!("(os error {error})"))
        }
        _ => false,
    };
    assert_eq!(
        gaps.iter().find(is_it).map(Gap::prevents_verdict),
        Some(prevents_verdict),
        "{gaps:?}"
    );
}

/// The test's thread has a table of its own, so no other test runs out.
fn use_all_descriptors_but(spare: usize) -> Vec<File> {
    let file = File::open("/dev/null").unwrap();
    let mut all: Vec<File> = iter::from_fn(|| file.try_clone().ok()).collect();
    all.push(file);
    all.truncate(all.len() - spare);
    all
}

#[test]
fn a_survey_without_descriptors_says_what_it_could_not_read() {
    let node = Node::new();
    let _pod = node.pod("web");
    let mut scanner = scanner(&node);
    let used = use_all_descriptors_but(0);
    let survey = scanner.survey();
    drop(used);
    assert_gap(&survey.gaps, "the node's mounts", libc::EMFILE, true);

    // The watch on the mount table takes the last one. A new scanner has none to give back.
    let mut scanner = super::scanner(&node);
    let used = use_all_descriptors_but(1);
    let survey = scanner.survey();
    drop(used);
    assert_gap(&survey.gaps, "the node's mounts", libc::EMFILE, true);

    let survey = scanner.survey();
    assert_eq!((survey.gaps, survey.directories.len()), (Vec::new(), 1));
}

#[test]
fn an_inspection_without_descriptors_says_so_too() {
    let node = Node::new();
    let (pod, process) = (node.pod("web"), Actor::start());
    let mut used = Vec::new();
    let (_, inspection) = scan(&mut scanner(&node), |_, plan| {
        plan.trees.push(node_path(&pod.dir));
        plan.processes.insert(super::pid(&process));
        plan.dra_drivers
            .insert(tracer_core::model::Name::new("gpu.example.com"));
        used = use_all_descriptors_but(0);
    });
    drop(used);
    for subject in [
        "the pods' files",
        "the threads of some processes",
        "the sockets of CSI and DRA drivers",
    ] {
        assert_gap(&inspection.gaps, subject, libc::EMFILE, false);
    }
    assert_eq!(inspection.missing_drivers.len(), 0);
}

#[test]
fn pods_on_a_dead_file_system_are_not_gone() {
    let node = Node::new();
    let mut scanner = scanner(&node);
    let mut server = Actor::start();
    server.serve_fuse(&node.root.join("pods"));
    drop(server);
    assert_gap(
        &scanner.survey().gaps,
        "the pods' directories",
        libc::ENOTCONN,
        true,
    );
}

#[test]
fn a_root_that_has_lost_its_pods_directory_is_not_empty() {
    let node = Node::new();
    let mut scanner = scanner(&node);
    fs::remove_dir(node.root.join("pods")).unwrap();
    assert_gap(
        &scanner.survey().gaps,
        "the pods' directories",
        libc::ENOENT,
        true,
    );
}

#[test]
fn a_state_file_on_a_disk_that_has_shut_down_is_not_missing() {
    const EXT4_IOC_SHUTDOWN: libc::Ioctl = 0x8004_587D_u32 as libc::Ioctl;
    const WITHOUT_FLUSH: u32 = 2;
    let node = Node::new();
    mount_new_disk(&node, &node.root.join("pods"));
    CsiVolume::unmounted(&node, &node.pod("web"));
    let mut scanner = scanner(&node);
    let disk = File::open(node.root.join("pods")).unwrap();
    // The survey has to find the directories after the disk is gone.
    rustix::fs::syncfs(&disk).unwrap();
    assert_eq!(scanner.survey().gaps, []);
    // SAFETY: this request reads one `u32`.
    let result = unsafe { libc::ioctl(disk.as_raw_fd(), EXT4_IOC_SHUTDOWN, &WITHOUT_FLUSH) };
    assert_eq!(result, 0);

    let survey = scanner.survey();
    assert_gap(
        &survey.gaps,
        "kubelet's state for CSI volumes",
        libc::EIO,
        false,
    );
    let volumes = &survey.directories.values().next().unwrap().volumes;
    assert_eq!((&volumes[0].csi, volumes[0].state_fault), (&None, None));
}

/// As systemd's `RestrictSUIDSGID` does, for the calling thread.
fn refuse_openat2() {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_openat2 as u32),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the kernel copies the program, which outlives the call.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(result, 0);
}

#[test]
fn a_tree_that_cannot_be_walked_is_a_gap() {
    let node = Node::new();
    let tree = node_path(&node.pod("web").dir);
    let mut scanner = scanner(&node);
    let walk = thread::spawn(move || {
        refuse_openat2();
        scan(&mut scanner, |_, plan| plan.trees.push(tree)).1
    });
    assert_gap(
        &walk.join().unwrap().gaps,
        "the pods' files",
        libc::ENOSYS,
        false,
    );
}
