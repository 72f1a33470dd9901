//! A flood costs events, but none silently, and not the one that matters.

use podhold_tests::actor::Request;
use podhold_tests::{Actor, Json, Watch, syscall};
use rustix::io::Errno;
use rustix::process::Signal;
use serde_json::json;

use super::{drain, unlink};
use crate::stage::{Node, mounts};

const BURSTS: u64 = 10;
const CALLS_IN_A_BURST: u32 = 5_000;
/// Whatever else the machine does while the buffer is full is counted as lost too.
const UNRELATED_LOSSES: u64 = 1_000;

#[test]
fn every_call_is_reported_or_counted_and_the_umount_gets_through() {
    let node = Node::alone();
    let pod = node.pod("web-0");
    let volume = pod.memory_volume("cache");
    // Long, so that fewer calls fill the buffer.
    let absent = volume.join(vec!["n".repeat(200); 4].join("/"));
    let mut flooder = Actor::start();
    let mut watch = node.podhold.watch_calls();

    watch.stop();
    for _ in 0..BURSTS {
        flooder.request(&Request::Repeat(unlink(&absent), CALLS_IN_A_BURST));
    }
    mounts::unmount(&volume).unwrap();
    watch.signal(Signal::CONT);

    watch.wait_for(json!({"type": "loss"}));
    watch.wait_for(json!({"type": "call", "op": "umount", "path": volume}));
    let records = drain(watch, &pod).records;
    let reported = records
        .all(json!({"type": "call", "pid": flooder.pid()}))
        .len() as u64;
    let losses = records.all(json!({"type": "loss"}));
    let lost: u64 = losses.iter().map(|loss| loss["count"].number()).sum();
    let made = BURSTS * u64::from(CALLS_IN_A_BURST);
    assert!(
        (made..made + UNRELATED_LOSSES).contains(&(reported + lost)),
        "{made} calls made, {reported} reported and {lost} counted as lost"
    );
}

#[test]
fn verbose_says_why_a_call_is_not_traced() {
    let node = Node::new();
    let mut caller = Actor::start();
    let watch = Watch::start(&mut node.podhold.command(&["watch", "-v", "-o", "json"]));

    let without_a_path = syscall!(SYS_unlinkat, libc::AT_FDCWD, 0, 0);
    assert_eq!(caller.call(without_a_path), Err(Errno::FAULT));

    let log = watch.interrupt().stderr;
    let reason = format!("process {} is not traced, as its path", caller.pid());
    assert!(log.contains(&reason), "{log}");
}
