//! Which errors a later line overtakes, and which it does not.

use tracer_core::model::LogWriter;

use super::samples::*;
use super::{digest_of, gist};
use crate::LogParser;

#[track_caller]
fn assert_ends(failure: &str, success: &str) {
    assert_ne!(gist(failure), [], "{failure}");
    assert_eq!(
        gist(&format!("{failure}{success}")),
        [],
        "{failure}{success}"
    );
}

#[track_caller]
fn assert_stays(failure: &str, later: &str) {
    assert_ne!(gist(failure), [], "{failure}");
    assert_eq!(gist(&format!("{failure}{later}")), gist(failure), "{later}");
}

fn cleaned_up(second: u32) -> String {
    klog(
        'I',
        second,
        &format!("\"Cleaned up orphaned pod volumes dir\" podUID={UID}"),
    )
}

#[test]
fn a_volumes_error_ends_with_its_own_success() {
    let volume = Volume::new("csi");
    assert_ends(&volume.busy(0), &volume.succeeded(5));
    assert_ends(&volume.busy(0), &cleaned_up(5));
    assert_stays(&volume.busy(0), &Volume::new("secret").succeeded(5));
    assert_stays(&volume.busy(0), &Volume::of(OTHER_UID, "csi").succeeded(5));
    assert_stays(&volume.busy(9), &volume.succeeded(5));
    // A forced deletion leaves the volume as it was.
    assert_stays(&volume.busy(0), &(deleted(1) + &removed(2)));
}

#[test]
fn a_staged_volumes_error_ends_when_it_is_detached_or_wanted_again() {
    let volume = Volume::new("csi");
    let failure = volume.unstage_failed(0, "UnmountDevice", "rpc error: code = Internal desc = no");
    let detached = format!(
        "Volume detached for volume \"pv-7\" (UniqueName: {:?}) on node \"a\"",
        volume.unique
    );
    assert_ends(&failure, &klog('I', 5, &detached));
    assert_ends(
        &failure,
        &Volume::of(OTHER_UID, "csi")
            .started(5)
            .replace("UnmountVolume", "MountVolume"),
    );
}

#[test]
fn a_failed_stop_ends_when_the_pod_moves_on() {
    let by_id = format!(
        "\"StopPodSandbox from runtime service failed\" err={TIMED_OUT:?} podSandboxID={SANDBOX:?}"
    );
    let failure = klog('E', 0, &by_id) + &sync_failed(0, &kill_failed("KillPodSandbox", TIMED_OUT));
    assert_ends(&failure, &Volume::new("secret").started(12));
    assert_ends(&failure, &removed(12));
    assert_stays(&failure, &Volume::of(OTHER_UID, "secret").started(12));

    let network = sync_failed(0, &kill_failed("KillPodSandbox", &cni_error()));
    assert_ends(
        &network,
        &logrus(
            9,
            &format!("StopPodSandbox for {SANDBOX:?} returns successfully"),
            "",
        ),
    );
}

#[test]
fn an_older_kubelet_unmounts_while_the_sandbox_still_fails() {
    let started = klog(
        'I',
        3,
        &format!(
            "operationExecutor.UnmountVolume started {} ",
            Volume::new("secret").names()
        ),
    );
    assert_stays(
        &sync_failed(0, &kill_failed("KillPodSandbox", &cni_error())),
        &started,
    );
    assert_ends(
        &sync_failed(0, &kill_failed("KillContainer", TIMED_OUT)),
        &started,
    );
}

#[test]
fn an_error_lapses_in_a_whole_log_but_not_in_an_excerpt() {
    let failure = Volume::new("secret").busy(0);
    assert_ends(&failure, &chatter(400));
    assert_stays(&failure, &chatter(125));
    assert_stays(
        &failure,
        &klog('I', 9000, "\"Image garbage collection succeeded\""),
    );
}

#[test]
fn an_orphans_subpath_outlasts_the_clean_up_of_its_volumes() {
    let error = format!(
        "orphaned pod {UID:?} found, but failed to rmdir() subpath at path /a/0: not a directory"
    );
    let failure = klog(
        'E',
        0,
        &format!("\"There were many similar errors.\" err={error:?} numErrs=2"),
    );
    assert_stays(&failure, &cleaned_up(2));
    assert_ends(&failure, &(cleaned_up(2) + &chatter(6)));
    assert_ends(&failure.replace("subpath", "volume"), &cleaned_up(2));
}

#[test]
fn a_call_is_pending_until_its_result_or_a_restart() {
    let volume = Volume::new("nfs");
    assert_eq!(digest_of(volume.started(0)).pending[0].started, Some(at(0)));
    for end in [
        volume.succeeded(1),
        volume.busy(1),
        klog('I', 1, "\"Started kubelet\""),
    ] {
        assert!(
            digest_of(volume.started(0) + &end).pending.is_empty(),
            "{end}"
        );
    }
}

#[test]
fn on_the_node_an_error_lapses_by_the_clock() {
    let mut parser = LogParser::live(at(10));
    parser.feed(Volume::new("secret").busy(0).as_bytes());
    assert_eq!(parser.digest().errors.len(), 1);
    parser.follow(LogWriter::Kubelet, at(400));
    assert!(parser.digest().errors.is_empty());
}
