//! What tracing adds to a scan: the failing call, and holders' pasts.

use jiff::{SignedDuration, Timestamp};
use podhold_tests::{Actor, Json};
use rustix::process::Signal;
use serde_json::json;

use super::Trace;
use crate::stage::mounts;

#[test]
fn a_busy_umount_names_its_holder_counts_attempts_and_clears() {
    let mut trace = Trace::prepare();
    let fd = trace.caller.open(&trace.volume);
    let mut watch = trace.node.podhold.watch();
    let mut finding = json!(null);
    for attempts in 1..=3 {
        mounts::assert_busy(&trace.volume);
        finding = watch.wait_for(json!({"type": "finding", "call": {"attempts": attempts}}));
        finding.assert_matches(json!({
            "pod_uid": trace.pod.uid, "cause": "held", "basis": "observed", "blocking": true,
            "path": trace.volume, "call": {"op": "umount", "error": "EBUSY"},
            // It opened the file before podhold started.
            "holders": [{"pid": trace.caller.pid(), "fd": fd, "since": null}],
        }));
    }
    trace.caller.close(fd);
    mounts::unmount(&trace.volume).unwrap();
    watch.wait_for(json!({"type": "finding", "id": finding["id"], "cleared": true}));
}

#[test]
fn a_traced_open_says_since_when_the_path_is_held() {
    let mut trace = Trace::prepare();
    let mut watch = trace.node.podhold.watch();
    let before = Timestamp::now();
    trace.caller.open(trace.volume.join("data"));
    let after = Timestamp::now();
    mounts::assert_busy(&trace.volume);

    let finding = watch.wait_for(json!({"type": "finding", "cause": "held", "basis": "observed"}));
    let holder = finding["holders"].only(json!({"pid": trace.caller.pid()}));
    let since: Timestamp = holder["since"].text().parse().unwrap();
    // podhold converts from the monotonic clock.
    let slack = SignedDuration::from_millis(100);
    assert!(
        (before - slack..after + slack).contains(&since),
        "{since}, not {before} to {after}"
    );
}

#[test]
fn a_holder_that_has_already_let_go_is_named() {
    let trace = Trace::prepare();
    let mut watch = trace.node.podhold.watch();
    // So that the scan can only come too late.
    watch.stop();
    let mut scanner = Actor::named("virus-scanner");
    scanner.open(trace.volume.join("data"));
    mounts::assert_busy(&trace.volume);
    let pid = scanner.pid();
    drop(scanner);
    watch.signal(Signal::CONT);

    let finding = watch.wait_for(json!({"type": "finding", "basis": "observed"}));
    finding.assert_matches(
        json!({"holders": [{"pid": pid, "comm": "virus-scanner", "released": true}]}),
    );
}
