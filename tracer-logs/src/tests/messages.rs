//! What is read from a message.

use tracer_core::model::LogWriter;
use tracer_core::node::observation::{FailureKind, Operation};

use super::samples::*;
use super::{digest_of, gist, only_error};

#[test]
fn a_volumes_failure_has_its_names_and_times() {
    let volume = Volume::new("csi");
    let error = driver_says("Internal", "the array is offline");
    let error = only_error(&(volume.failed(0, &error) + &volume.failed(9, &error)));
    assert_eq!(
        (error.count, error.first, error.last, error.retry_at),
        (2, Some(at(0)), Some(at(9)), Some(at(13)))
    );
    assert_eq!(error.message.as_str(), "the array is offline");
    let subject = error.subject;
    let names = [subject.driver, subject.volume_handle, subject.volume_label]
        .map(|name| name.unwrap().to_string());
    assert_eq!(names, [DRIVER, "vol-7", "data"]);
}

#[test]
fn volumes_whose_names_differ_after_a_space_are_not_one() {
    let disk = |name| Volume {
        unique: format!("kubernetes.io/vsphere-volume/[store] {name}.vmdk"),
        ..Volume::new("vsphere")
    };
    let error = only_error(&(disk("a").busy(0) + &disk("b").succeeded(1)));
    assert_eq!(error.kind, FailureKind::Busy);
}

#[test]
fn containerds_lines_join_a_container_to_its_pod() {
    let metadata = format!("&PodSandboxMetadata{{Name:web-0,Uid:{UID},Namespace:shop,Attempt:0,}}");
    let rootfs = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{CONTAINER}/rootfs");
    let log = [
        logrus(
            0,
            &format!("RunPodSandbox for {metadata} returns sandbox id {SANDBOX:?}"),
            "",
        ),
        logrus(
            1,
            &format!(
                "CreateContainer within sandbox {SANDBOX:?} for app returns container id {CONTAINER:?}"
            ),
            "",
        ),
        logrus(
            50,
            &format!("failed to handle container TaskExit event container_id:{CONTAINER:?}"),
            &format!(
                "failed rootfs umount: failed to unmount target {rootfs}: device or resource busy: unknown"
            ),
        ),
        // kubelet only sees that its call takes too long.
        sync_failed(170, &kill_failed("KillContainer", TIMED_OUT)),
    ];
    let error = only_error(&log.concat());
    assert_eq!(
        (error.writer, error.operation),
        (LogWriter::Runtime, Operation::RemoveContainer)
    );
    assert_eq!(error.subject.uid.unwrap().as_str(), UID);
    assert_eq!(error.subject.path.unwrap().to_string(), rootfs);
}

#[test]
fn one_attempt_in_several_lines_counts_once() {
    let by_id = format!(
        "\"StopPodSandbox from runtime service failed\" err={:?} podSandboxID={SANDBOX:?}",
        cni_error()
    );
    let attempt = |second| {
        klog('E', second, &by_id)
            + &sync_failed(second, &kill_failed("KillPodSandbox", &cni_error()))
    };
    assert_eq!(only_error(&(attempt(0) + &attempt(10))).count, 2);
}

#[test]
fn a_line_that_is_cut_short_does_not_replace_a_whole_one() {
    let line = |error: &str| {
        klog(
            'E',
            0,
            &format!("StopPodSandbox {SANDBOX:?} from runtime service failed: {error}"),
        )
    };
    assert_eq!(
        gist(&(line(&cni_error()) + &line("rpc err"))),
        gist(&line(&cni_error()))
    );
}

#[test]
fn a_status_that_fails_over_the_network_namespace_counts_each_time() {
    let error = "rpc error: code = Unknown desc = failed to get sandbox ip: check network namespace closed: \
                 remove netns: unlinkat /var/run/netns/cni-1: device or resource busy";
    let error = only_error(&(sync_failed(0, error) + &sync_failed(10, error)));
    assert_eq!(
        (error.operation, error.count, error.is_of_status),
        (Operation::TearDownNetwork, 2, false)
    );
}

#[test]
fn a_password_is_not_quoted() {
    let log = Volume::new("csi").failed(
        0,
        &driver_says("Internal", "mount -o user=a,password=hunter2 failed"),
    );
    let message = only_error(&log).message.to_string();
    assert!(
        message.contains("user=a") && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn errors_of_a_start_and_routine_ones_are_no_teardowns() {
    let gone = "rpc error: code = NotFound desc = an error occurred when try to find container";
    let log = [
        sync_failed(
            0,
            "failed to \"StartContainer\" for \"app\" with CrashLoopBackOff: \"back-off 10s\"",
        ),
        sync_failed(
            0,
            "unmounted volumes=[data], unattached volumes=[]: context deadline exceeded",
        ),
        Volume::new("csi")
            .busy(0)
            .replace("UnmountVolume.TearDown", "MountVolume.SetUp"),
        klog(
            'E',
            1,
            &format!(
                "\"StopContainer from runtime service failed\" err={gone:?} containerID={CONTAINER:?}"
            ),
        ),
        of_pod(
            2,
            "Failed to update status for pod",
            "pods \"web-0\" not found",
        ),
        klog(
            'E',
            3,
            "\"Skipping pod synchronization\" err=\"PLEG is not healthy: pleg has yet to be successful\"",
        ),
        klog(
            'W',
            4,
            "couldn't find loopback device which takes file descriptor lock. Skip detaching device.",
        ),
    ];
    assert!(
        digest_of(log.concat()).errors.is_empty(),
        "{:?}",
        gist(&log.concat())
    );
}
