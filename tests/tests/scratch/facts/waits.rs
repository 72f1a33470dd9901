//! What a thread that does not move is waiting for.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use podhold_tests::actor::{OldThread, Request, Syscall};
use podhold_tests::{Actor, actor_binary, eventually, run, syscall};
use rustix::process::{Signal, kill_process};
use tracer_core::model::{Op, Pid};
use tracer_core::node::observation::{KernelWait, WaitingCall};
use tracer_ebpf::NodeScanner;

use super::{become_user, mount_at, node_path, pid, scan, scanner};
use crate::stage::{LoopDevice, Node, make_dir, make_file, mount_new_disk, mounts};

/// Make it after the processes that wait for it, so that it thaws before they are killed.
struct Frozen(File);

impl Frozen {
    const FREEZE: libc::Ioctl = 0xC004_5877_u32 as libc::Ioctl;
    const THAW: libc::Ioctl = 0xC004_5878_u32 as libc::Ioctl;

    fn new(mount: &Path) -> Self {
        let directory = File::open(mount).unwrap();
        // SAFETY: this request reads no argument.
        let result = unsafe { libc::ioctl(directory.as_raw_fd(), Self::FREEZE, 0) };
        assert_eq!(result, 0);
        Self(directory)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // SAFETY: this request reads no argument.
        unsafe { libc::ioctl(self.0.as_raw_fd(), Self::THAW, 0) };
    }
}

/// Waits until a thread of the process is asleep with `function` on its stack.
fn await_frame(process: Pid, function: &str) {
    eventually(function, || {
        let threads = fs::read_dir(format!("/proc/{process}/task"))
            .unwrap()
            .flatten();
        let mut stacks =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("stack")).ok());
        stacks.any(|stack| stack.contains(function)).then_some(())
    });
}

fn hang_in(actor: &mut Actor, call: Syscall, function: &str) {
    actor.begin(&Request::Call(call));
    await_frame(pid(actor), function);
}

fn overlay(node: &Node, store: &Path) -> std::path::PathBuf {
    let layers = ["lower", "upper", "work"].map(|layer| {
        format!(
            "{layer}dir={}",
            make_dir(store.join("1").join(layer)).display()
        )
    });
    let rootfs = node.scratch.join("rootfs");
    mounts::mount("overlay", &rootfs, "overlay", &layers.join(","));
    rootfs
}

#[test]
fn a_writer_waits_for_the_frozen_file_system_that_its_call_is_on() {
    let node = Node::new();
    let disk = node.outside("disk");
    mount_new_disk(&node, &disk);
    let rootfs = overlay(&node, &disk);
    std::os::unix::fs::symlink(&disk, node.scratch.join("link")).unwrap();
    let mut writers = [(); 3].map(|()| Actor::start());
    let [by_descriptor, by_link, in_overlay] = &mut writers;
    let file = make_file(disk.join("file"), "");
    let fd = by_descriptor.must(syscall!(SYS_openat, libc::AT_FDCWD, &file, libc::O_WRONLY));
    let _frozen = Frozen::new(&disk);
    hang_in(
        by_descriptor,
        syscall!(SYS_write, fd, "x", 1),
        "percpu_rwsem_wait",
    );
    for (writer, directory) in [(by_link, node.scratch.join("link")), (in_overlay, rootfs)] {
        hang_in(
            writer,
            syscall!(SYS_mkdirat, libc::AT_FDCWD, &directory.join("new"), 0),
            "percpu_rwsem_wait",
        );
    }
    let (survey, inspection) = scan(&mut scanner(&node), |_, plan| {
        plan.processes.extend(writers.iter().map(pid))
    });
    let waits: Vec<_> = inspection
        .threads
        .iter()
        .map(|it| (it.waits_for, it.device))
        .collect();
    assert_eq!(
        waits,
        [(
            Some(KernelWait::FrozenFilesystem),
            Some(mount_at(&survey, &disk).device)
        ); 3]
    );
}

fn call_of(scanner: &mut NodeScanner, caller: &Actor, has_served_mounts: bool) -> WaitingCall {
    let (_, inspection) = scan(scanner, |_, plan| {
        plan.wants_waiting_calls = true;
        plan.has_served_mounts = has_served_mounts;
    });
    let call = inspection
        .waiting_calls
        .iter()
        .find(|call| call.pid == pid(caller));
    call.unwrap_or_else(|| panic!("no call; {:?}", inspection.gaps))
        .clone()
}

#[test]
fn a_shim_waits_for_the_disk_on_its_way_out_of_an_umount() {
    let node = Node::new();
    let (outer, slow) = (node.outside("outer"), node.outside("slow"));
    mount_new_disk(&node, &outer);
    let device = LoopDevice::attach(&make_file(outer.join("image"), vec![0; 4 << 20]));
    run(Command::new("mke2fs").arg("-F").arg(&device.path)).exits(0);
    mounts::mount(&device.path, &slow, "ext4", "");
    let rootfs = overlay(&node, &slow);
    let mut shim = Actor::named("containerd-shim");
    // A Go program's first thread sleeps meanwhile.
    shim.move_to_new_thread(OldThread::Sleeps);
    let mut scanner = scanner(&node);
    make_file(slow.join("dirty"), vec![1; 1 << 20]);
    let _frozen = Frozen::new(&outer);
    hang_in(&mut shim, syscall!(SYS_umount2, &rootfs, 0), "ovl_sync_fs");

    let call = call_of(&mut scanner, &shim, false);
    assert_eq!(
        (call.op, call.path, call.waits_for),
        (
            Some(Op::Umount),
            node_path(rootfs),
            Some(KernelWait::Writeback)
        )
    );
    assert!(!call.awaits_server);
}

#[test]
fn a_server_is_answering_only_while_its_callers_get_answers() {
    let node = Node::new();
    let (mount, mut caller, mut server) = (node.outside("fuse"), Actor::start(), Actor::start());
    server.serve_fuse(&mount);
    let mut scanner = scanner(&node);
    let ask = |name: &str| Request::Call(syscall!(SYS_chdir, &mount.join(name)));
    let mut is_answering = |caller: &Actor| {
        await_frame(pid(caller), "request_wait_answer");
        let call = call_of(&mut scanner, caller, true);
        assert_eq!(call.waits_for, Some(KernelWait::FuseServer));
        call.is_server_answering
    };
    server.stop();
    caller.begin(&ask("first"));
    assert!(!is_answering(&caller));

    server.signal(Signal::CONT);
    // Its reply is that of the first call.
    assert!(caller.call(syscall!(SYS_getpid)).is_err());
    server.stop_answering_fuse();
    caller.begin(&ask("second"));
    server.wait_for_hung_fuse_caller();
    assert!(is_answering(&caller));
    assert!(!is_answering(&caller));

    // The signal wakes it, but is no answer.
    caller.signal(Signal::KILL);
    eventually("the caller to sleep again", || {
        let status = fs::read_to_string(format!("/proc/{}/status", caller.pid())).unwrap();
        status.contains("disk sleep").then_some(())
    });
    assert!(!is_answering(&caller));
    drop(server);
}

#[test]
fn a_containers_first_process_waits_for_a_zombie_whose_parent_is_outside() {
    let node = Node::new();
    let init = Actor::start_with(
        Command::new("unshare")
            .args(["-p", "-f"])
            .arg(actor_binary()),
    );
    let first = pid(&init);
    let mut nsenter = Command::new("nsenter");
    let visitor = Actor::start_with(
        nsenter
            .args(["-t", &first.to_string(), "-p"])
            .arg(actor_binary()),
    );
    let zombie = pid(&visitor);
    let mut scanner = scanner(&node);
    let mut unreaped = || scan(&mut scanner, |_, plan| plan.processes.extend([first]));
    let (survey, healthy) = unreaped();
    assert_eq!(healthy.unreaped.len(), 0);

    let signal = |process: Pid, signal| {
        kill_process(
            rustix::process::Pid::from_raw(process.0 as i32).unwrap(),
            signal,
        )
        .unwrap()
    };
    let parent = survey.processes[&zombie].parent;
    signal(parent, Signal::STOP);
    await_frame(parent, "do_signal_stop");
    signal(first, Signal::KILL);
    await_frame(first, "zap_pid_ns_processes");
    let (_, stuck) = unreaped();
    signal(parent, Signal::CONT);
    assert_eq!(stuck.threads[0].waits_for, Some(KernelWait::Reaping));
    assert_eq!(Vec::from_iter(stuck.unreaped), [(first, vec![zombie])]);
}

#[test]
fn roots_mount_helpers_are_listed_with_their_targets() {
    let node = Node::new();
    let target = node.scratch.join("volume");
    let text = target.to_str().unwrap();
    let mounting = Actor::posing_as(&["/sbin/mount.nfs", "server:/data", text, "-o", "hard"]);
    let unmounting = Actor::posing_as(&["umount", text]);
    let mut impostor = Actor::posing_as(&["umount", text]);
    become_user(&mut impostor, 65534);
    let (_, inspection) = scan(&mut scanner(&node), |_, plan| {
        plan.wants_mount_helpers = true
    });
    let helpers = inspection
        .mount_helpers
        .iter()
        .filter(|it| it.target == node_path(&target));
    let mut helpers: Vec<_> = helpers.map(|it| (it.is_umount, it.pid)).collect();
    helpers.sort();
    assert_eq!(helpers, [(false, pid(&mounting)), (true, pid(&unmounting))]);
}
