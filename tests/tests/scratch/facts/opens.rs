//! What the probes keep of an open between its start and its end.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use podhold_tests::actor::Request;
use podhold_tests::{Actor, syscall};
use rustix::fs::{CWD, Mode, mkfifoat};
use tracer_core::node::observation::{Call, Observation};
use tracer_ebpf::{Attach, Probes};

use super::{collect, host, node_path};
use crate::stage::Node;

/// An open for reading waits for one for writing.
fn fifo_of_a_pod(node: &Node) -> PathBuf {
    let fifo = node.pod("web").memory_volume("cache").join("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    fifo
}

fn open_for_writing(fifo: &Path) -> File {
    File::options().write(true).open(fifo).unwrap()
}

fn opens_of(file: &Path, probes: &mut Probes, count: usize) -> Vec<Call> {
    collect(probes, count, |event| match event {
        Observation::Call(call) if call.path == node_path(file) => Some(call),
        _ => None,
    })
}

#[test]
fn a_slow_open_lasts_as_long_as_its_caller_waited() {
    let node = Node::new();
    let fifo = fifo_of_a_pod(&node);
    let mut probes = Probes::attach(host(&node), Attach::Tracepoint).unwrap();
    let mut reader = Actor::start();
    let open = syscall!(SYS_openat, libc::AT_FDCWD, &fifo, libc::O_RDONLY);
    let waited = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(500));
            open_for_writing(&fifo)
        });
        reader.request(&Request::Call(open)).took
    });
    let reported = opens_of(&fifo, &mut probes, 1)[0].span.duration();
    assert!(
        waited / 2 <= reported && reported <= waited * 3 / 2,
        "reported {reported:?}, and the caller waited {waited:?}"
    );
}

#[test]
fn a_quick_open_has_a_duration_too() {
    let node = Node::new();
    let file = node.pod("web").memory_volume("cache").join("file");
    File::create(&file).unwrap();
    let mut probes = Probes::attach(host(&node), Attach::Tracepoint).unwrap();

    Actor::start().must(syscall!(SYS_openat, libc::AT_FDCWD, &file, libc::O_RDONLY));

    assert!(!opens_of(&file, &mut probes, 1)[0].span.duration().is_zero());
}

/// Of this many, some 30 find their place in the probes' table taken.
#[test]
fn hundreds_of_opens_that_are_under_way_at_once_are_all_reported() {
    const READERS: usize = 500;
    let node = Node::new();
    let fifo = fifo_of_a_pod(&node);
    let mut probes = Probes::attach(host(&node), Attach::Tracepoint).unwrap();
    let script = format!(r#"for _ in $(seq {READERS}); do : < "$0" & done; echo; wait"#);
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).arg(&fifo);
    let mut shell = shell.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(shell.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();

    let _writer = open_for_writing(&fifo);
    assert!(shell.wait().unwrap().success());

    let opens = opens_of(&fifo, &mut probes, READERS);
    let callers: BTreeSet<_> = opens.iter().map(|call| call.caller.pid).collect();
    assert_eq!((opens.len(), callers.len()), (READERS, READERS));
}
