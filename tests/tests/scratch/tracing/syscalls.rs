//! Every traced system call, successful and failed.

use std::path::Path;
use std::time::{Duration, Instant};

use libc::{AT_FDCWD, AT_REMOVEDIR};
use podhold_tests::actor::{OldThread, Request, Syscall};
use podhold_tests::{Actor, Json, syscall};
use rustix::io::Errno;
use serde_json::json;

use super::{Trace, open, umount, unlink};
use crate::stage::{Node, make_file};

impl Trace {
    fn check_opening(mut self, call: impl Fn(&Path) -> Syscall) {
        let [present, absent] = ["data", "absent"].map(|name| self.volume.join(name));
        self.expect(call(&present), "open", &present, None);
        self.expect(call(&absent), "open", &absent, Some(Errno::NOENT));
        self.verify();
    }

    fn check_removing(mut self, name: &str, call: impl Fn(&Path) -> Syscall) {
        let path = self.volume.join(name);
        self.expect(call(&path), "unlink", &path, None);
        self.expect(call(&path), "unlink", &path, Some(Errno::NOENT));
        self.verify();
    }

    fn check_renaming(mut self, call: impl Fn(&Path, &Path) -> Syscall) {
        let [from, to] = ["data", "sub/moved"].map(|name| self.volume.join(name));
        let record = json!({"op": "rename", "path": from, "to": to});
        self.expect_record(call(&from, &to), record.clone(), None);
        self.expect_record(call(&from, &to), record, Some(Errno::NOENT));
        self.verify();
    }
}

#[test]
fn umount2() {
    let mut trace = Trace::started();
    let volume = trace.volume.clone();
    trace.caller.chdir(&volume);
    trace.expect(umount(&volume), "umount", &volume, Some(Errno::BUSY));
    trace.caller.chdir("/");
    trace.expect(umount(&volume), "umount", &volume, None);
    trace.expect(umount(&volume), "umount", &volume, Some(Errno::INVAL));
    trace.verify();
}

#[test]
fn openat() {
    Trace::started().check_opening(|path| open(path));
}

#[test]
fn openat2() {
    const SIZE_OF_OPEN_HOW: i32 = 24;
    let read_only = || vec![0; SIZE_OF_OPEN_HOW as usize];
    Trace::started()
        .check_opening(|path| syscall!(SYS_openat2, AT_FDCWD, path, read_only(), SIZE_OF_OPEN_HOW));
}

#[test]
fn unlinkat() {
    Trace::started().check_removing("data", |path| unlink(path));
}

#[test]
fn unlinkat_of_a_directory() {
    Trace::started().check_removing("sub", |path| {
        syscall!(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR)
    });
}

#[test]
fn renameat() {
    Trace::started()
        .check_renaming(|from, to| syscall!(SYS_renameat, AT_FDCWD, from, AT_FDCWD, to));
}

#[test]
fn renameat2() {
    Trace::started().check_renaming(|from, to| {
        syscall!(
            SYS_renameat2,
            AT_FDCWD,
            from,
            AT_FDCWD,
            to,
            u64::from(libc::RENAME_NOREPLACE)
        )
    });
}

/// Calls that newer architectures never had.
#[cfg(target_arch = "x86_64")]
mod legacy {
    use super::*;

    #[test]
    fn open() {
        Trace::started().check_opening(|path| syscall!(SYS_open, path, libc::O_RDONLY));
    }

    #[test]
    fn unlink() {
        Trace::started().check_removing("data", |path| syscall!(SYS_unlink, path));
    }

    #[test]
    fn rmdir() {
        Trace::started().check_removing("sub", |path| syscall!(SYS_rmdir, path));
    }

    #[test]
    fn rename() {
        Trace::started().check_renaming(|from, to| syscall!(SYS_rename, from, to));
    }

    /// On i386 these numbers mean oldlstat, vm86, remap_file_pages and timer_delete.
    #[test]
    fn numbers_of_a_32_bit_caller_are_not_misread() {
        let mut trace = Trace::started();
        let file = trace.volume.join("data");
        for look_alike in [
            syscall!(SYS_rmdir, &file),
            syscall!(SYS_umount2, &file),
            syscall!(SYS_openat, &file),
            syscall!(SYS_unlinkat, &file),
        ] {
            let reply = trace.caller.request(&Request::CallAsI386(look_alike));
            assert!(reply.result().is_err());
        }
        trace.expect(super::unlink(&file), "unlink", &file, None);
        trace.verify();
    }
}

#[test]
fn a_threads_call_has_its_processs_pid() {
    let mut trace = Trace::started();
    trace.caller.move_to_new_thread(OldThread::Sleeps);
    trace.check_opening(|path| open(path));
}

/// The kernel frees the files on the way back to user space, after the call's exit tracepoint.
#[test]
fn a_umount_lasts_as_long_as_its_caller_waited() {
    let node = Node::alone();
    let pod = node.pod("web-0");
    let volume = pod.memory_volume("cache");
    for number in 0..30_000 {
        make_file(volume.join(number.to_string()), "");
    }
    let mut caller = Actor::start();
    let mut watch = node.podhold.watch_calls();

    let asked = Instant::now();
    let reply = caller.request(&Request::Call(umount(&volume)));
    let round_trip = asked.elapsed();

    let call =
        watch.wait_for(json!({"type": "call", "op": "umount", "pid": caller.pid(), "error": null}));
    let reported = Duration::from_nanos(call["duration_ns"].number());
    let waited = reply.took;
    assert!(
        waited / 2 <= reported && reported <= round_trip,
        "reported {reported:?}; the caller waited {waited:?}, and the test {round_trip:?}"
    );
}
