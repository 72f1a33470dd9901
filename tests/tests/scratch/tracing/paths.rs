//! A call's path is absolute and clean, however the caller spelled it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use libc::{AT_FDCWD, O_RDONLY};
use podhold_tests::{Json, Running, syscall};
use rustix::io::Errno;
use rustix::process::Signal;
use serde_json::json;

use super::{Trace, open, umount, unlink};
use crate::stage::{assert_safe_for_a_terminal, make_dir_beyond_path_max, make_file};

#[test]
fn relative_to_a_directory_descriptor() {
    let mut trace = Trace::prepare();
    let volume = trace.volume.clone();
    let [top, sub] = [&volume, &volume.join("sub")].map(|dir| trace.caller.open(dir));
    trace.start();
    let [data, moved] = ["data", "sub/moved"].map(|name| volume.join(name));
    trace.expect(
        syscall!(SYS_openat, top, "data", O_RDONLY),
        "open",
        &data,
        None,
    );
    trace.expect(
        syscall!(SYS_openat, sub, "moved", O_RDONLY),
        "open",
        &moved,
        Some(Errno::NOENT),
    );
    let rename = syscall!(SYS_renameat, top, "data", sub, "moved");
    trace.expect_record(
        rename,
        json!({"op": "rename", "path": data, "to": moved}),
        None,
    );
    trace.expect(
        syscall!(SYS_unlinkat, top, "sub", 0),
        "unlink",
        &volume.join("sub"),
        Some(Errno::ISDIR),
    );
    trace.expect(
        syscall!(SYS_unlinkat, top, "sub/moved", 0),
        "unlink",
        &moved,
        None,
    );
    // An absolute path overrules the descriptor.
    trace.expect(
        syscall!(SYS_unlinkat, sub, &data, 0),
        "unlink",
        &data,
        Some(Errno::NOENT),
    );
    trace.verify();
}

#[test]
fn relative_to_the_working_directory() {
    let mut trace = Trace::started();
    let (volume, data) = (trace.volume.clone(), trace.volume.join("data"));
    trace.caller.chdir(&volume);
    trace.expect(unlink("data"), "unlink", &data, None);
    trace.expect(open("./data"), "open", &data, Some(Errno::NOENT));
    trace.caller.chdir(volume.parent().unwrap());
    trace.expect(umount("cache"), "umount", &volume, None);
    trace.verify();
}

/// Neither the directory nor the name alone says that a pod is concerned.
#[test]
fn relative_to_a_directory_above_the_pod() {
    let mut trace = Trace::started();
    let absent = trace.volume.join("absent");
    for above in [
        trace.node.root.join("pods"),
        trace.node.scratch.clone(),
        "/".into(),
    ] {
        trace.caller.chdir(&above);
        let relative = absent.strip_prefix(above).unwrap();
        trace.expect(unlink(relative), "unlink", &absent, Some(Errno::NOENT));
    }
    trace.verify();
}

#[test]
fn dots_and_doubled_slashes() {
    let mut trace = Trace::started();
    let (volume, absent) = (trace.volume.clone(), trace.volume.join("absent"));
    let plain = absent.to_str().unwrap();
    for spelling in [
        plain.replace('/', "//"),
        plain.replace('/', "/./"),
        plain.replace("/absent", "/sub/../absent"),
        plain.replace("/pods/", "/pods/../pods/"),
        format!("{plain}/"),
    ] {
        trace.expect(unlink(spelling), "unlink", &absent, Some(Errno::NOENT));
    }
    trace.caller.chdir(volume.join("sub"));
    trace.expect(unlink("../absent"), "unlink", &absent, Some(Errno::NOENT));
    trace.verify();
}

#[test]
fn dots_that_lead_to_another_pod_or_to_none() {
    let mut trace = Trace::prepare();
    let neighbour = trace.node.pod("web-1");
    trace.start();
    trace.caller.chdir(&trace.pod.dir);
    let record = json!({"pod_uid": neighbour.uid, "path": neighbour.dir.join("absent")});
    trace.expect_record(
        unlink(format!("../{}/absent", neighbour.uid)),
        record,
        Some(Errno::NOENT),
    );
    assert_eq!(
        trace.caller.call(unlink("../../../absent")),
        Err(Errno::NOENT)
    );
    trace.verify();
}

#[test]
fn a_successful_open_is_reported_where_its_symlink_led() {
    let mut trace = Trace::started();
    let (link, data) = (trace.node.scratch.join("link"), trace.volume.join("data"));
    symlink(&data, &link).unwrap();
    trace.expect(open(&link), "open", &data, None);
    trace.verify();
}

#[test]
fn a_umount_is_reported_where_its_symlink_led() {
    let mut trace = Trace::started();
    let (link, volume) = (trace.node.scratch.join("link"), trace.volume.clone());
    symlink(&volume, &link).unwrap();
    trace.caller.chdir(&volume);
    trace.expect(umount(&link), "umount", &volume, Some(Errno::BUSY));
    trace.caller.chdir("/");
    trace.expect(umount(&link), "umount", &volume, None);
    trace.verify();
}

#[test]
fn a_file_that_the_open_creates() {
    let mut trace = Trace::started();
    let new = trace.volume.join("new");
    let create = || {
        syscall!(
            SYS_openat,
            AT_FDCWD,
            &new,
            libc::O_CREAT | libc::O_EXCL,
            0o600
        )
    };
    trace.expect(create(), "open", &new, None);
    trace.expect(create(), "open", &new, Some(Errno::EXIST));
    trace.verify();
}

#[test]
fn the_pods_logs() {
    let mut trace = Trace::started();
    let log = trace.pod.log_file();
    trace.expect(open(&log), "open", &log, None);
    trace.expect(unlink(&log), "unlink", &log, None);
    trace.verify();
}

#[test]
fn a_long_path_is_whole() {
    let mut trace = Trace::started();
    let long = trace.volume.join(vec!["n".repeat(200); 18].join("/"));
    trace.expect(unlink(&long), "unlink", &long, Some(Errno::NOENT));
    trace.verify();
}

#[test]
fn a_path_beyond_path_max_keeps_its_pod_and_is_marked_if_cut() {
    let mut trace = Trace::prepare();
    let deep = make_dir_beyond_path_max(&mut trace.caller, &trace.volume);
    trace.start();
    let call = syscall!(SYS_unlinkat, deep, "absent", 0);
    trace.expect_record(call, json!({"op": "unlink"}), Some(Errno::NOENT));
    let call = &trace.verify()[0];
    let path = call["path"].text();
    let whole = path.len() > libc::PATH_MAX as usize && path.ends_with("/absent");
    assert!(whole || call["truncated"] == true, "{call}");
}

#[test]
fn bytes_that_are_not_utf8_are_escaped() {
    let mut trace = Trace::started();
    let file = trace.volume.join(OsStr::from_bytes(b"app\xff"));
    let escaped = trace.volume.join(r"app\xff");
    trace.expect(unlink(file), "unlink", &escaped, Some(Errno::NOENT));
    trace.verify();
}

#[test]
fn control_characters_never_come_out_raw() {
    let mut trace = Trace::prepare();
    let file = make_file(trace.volume.join("\x1b[2J\u{9b}\x7f\nFORGED"), "");
    trace.caller.set_name("\x1b[1m\nFORGED");
    for format in ["text", "json"] {
        let mut watch = Running::start(
            &mut trace
                .node
                .podhold
                .command(&["watch", "--calls", "-o", format]),
        );
        watch.provoke_output("FORGED", || {
            let fd = trace.caller.open(&file);
            trace.caller.close(fd);
        });
        watch.signal(Signal::INT);
        assert_safe_for_a_terminal(&watch.finish().exits(0).says("FORGED"));
    }
}
