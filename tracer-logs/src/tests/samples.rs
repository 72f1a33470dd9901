//! Made-up lines in the formats of kubelet and the runtimes. Times are seconds after 10:00 UTC on
//! 4 March 2026.

use jiff::Timestamp;

pub const UID: &str = "3f2a9c1e-7b44-4d0a-9e55-0c1d2e3f4a5b";
pub const OTHER_UID: &str = "b7d10e62-51c8-4f3b-8a07-6e9f8d7c6b5a";
pub const CONTAINER: &str = "c0ffee0123456789c0ffee0123456789c0ffee0123456789c0ffee0123456789";
pub const SANDBOX: &str = "5a4db0c5123456785a4db0c5123456785a4db0c5123456785a4db0c512345678";
pub const DRIVER: &str = "disk.csi.example.com";
pub const TIMED_OUT: &str = "rpc error: code = DeadlineExceeded desc = context deadline exceeded";

pub fn at(second: u32) -> Timestamp {
    Timestamp::from_second(1_772_618_400 + i64::from(second)).unwrap()
}

pub fn now() -> Timestamp {
    at(36_000)
}

pub fn klog(level: char, second: u32, message: &str) -> String {
    let time = at(second).strftime("%m%d %H:%M:%S");
    format!("{level}{time}.000000     812 kubelet.go:123] {message}\n")
}

pub fn logrus(second: u32, message: &str, error: &str) -> String {
    let line = format!("time=\"{}\" level=error msg={message:?}", at(second));
    if error.is_empty() {
        line + "\n"
    } else {
        format!("{line} error={error:?}\n")
    }
}

/// Enough lines to make it a whole log, and no excerpt.
pub fn chatter(second: u32) -> String {
    klog('I', second, "\"Image garbage collection succeeded\"").repeat(60)
}

pub fn deleted(second: u32) -> String {
    let event = format!(r#"event={{"ID":"{UID}","Type":"ContainerStarted","Data":"{SANDBOX}"}}"#);
    klog(
        'I',
        second,
        &format!(r#""SyncLoop (PLEG): event for pod" pod="shop/web-0" {event}"#),
    ) + &klog(
        'I',
        second,
        r#""SyncLoop DELETE" source="api" pods=["shop/web-0"]"#,
    )
}

pub fn removed(second: u32) -> String {
    klog(
        'I',
        second,
        r#""SyncLoop REMOVE" source="api" pods=["shop/web-0"]"#,
    )
}

pub fn of_pod(second: u32, message: &str, error: &str) -> String {
    klog(
        'E',
        second,
        &format!(r#"{message:?} err={error:?} pod="shop/web-0" podUID="{UID}""#),
    )
}

pub fn sync_failed(second: u32, error: &str) -> String {
    of_pod(second, "Error syncing pod, skipping", error)
}

pub fn kill_failed(action: &str, error: &str) -> String {
    let target = if action == "KillPodSandbox" {
        UID
    } else {
        "app"
    };
    format!("failed to {action:?} for {target:?} with {action}Error: {error:?}")
}

pub fn cni_error() -> String {
    format!(
        "rpc error: code = Unknown desc = failed to destroy network for sandbox {SANDBOX:?}: \
         plugin type=\"bridge\" failed (delete): the address store is locked"
    )
}

pub struct Volume {
    pub uid: String,
    pub unique: String,
    /// Where it is mounted.
    pub path: String,
}

impl Volume {
    pub fn of(uid: &str, plugin: &str) -> Self {
        let directory = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~{plugin}");
        let (id, path) = match plugin {
            "csi" => (format!("{DRIVER}^vol-7"), format!("{directory}/pv-7/mount")),
            _ => (format!("{uid}-data"), format!("{directory}/data")),
        };
        let unique = format!("kubernetes.io/{plugin}/{id}");
        Self {
            uid: uid.to_owned(),
            unique,
            path,
        }
    }

    pub fn new(plugin: &str) -> Self {
        Self::of(UID, plugin)
    }

    pub fn names(&self) -> String {
        let Self { uid, unique, .. } = self;
        format!("for volume \"data\" (UniqueName: {unique:?}) pod {uid:?} (UID: {uid:?})")
    }

    pub fn started(&self, second: u32) -> String {
        let message = format!("operationExecutor.UnmountVolume started {} ", self.names());
        klog('I', second, &format!("{message:?}"))
    }

    pub fn succeeded(&self, second: u32) -> String {
        let Self { uid, unique, .. } = self;
        let message = format!(
            "UnmountVolume.TearDown succeeded for volume {unique:?} (OuterVolumeSpecName: \"data\") \
             pod {uid:?} (UID: {uid:?}). InnerVolumeSpecName \"data\"."
        );
        klog('I', second, &message)
    }

    fn retried(&self, second: u32, pod: &str, error: &str) -> String {
        let until = at(second + 4).strftime("%F %T");
        let message = format!(
            "Operation for \"{{volumeName:{} podName:{pod} nodeName:}}\" failed. No retries permitted \
             until {until}.000000 +0000 UTC m=+81.5 (durationBeforeRetry 4s). Error: {error}",
            self.unique
        );
        klog('E', second, &message)
    }

    pub fn failed(&self, second: u32, error: &str) -> String {
        let error = format!("UnmountVolume.TearDown failed {} : {error}", self.names());
        self.retried(second, &self.uid, &error)
    }

    /// Up to 1.20 the error is quoted.
    pub fn failed_in_1_12(&self, second: u32, error: &str) -> String {
        let error = format!("UnmountVolume.TearDown failed {} : {error}", self.names());
        let key = format!("{:?} ({:?})", self.unique, self.uid);
        let line = self.retried(second, "", &format!("{error:?}"));
        line.replace(
            &format!("\"{{volumeName:{} podName: nodeName:}}\"", self.unique),
            &format!("{key:?}"),
        )
    }

    pub fn unstage_failed(&self, second: u32, action: &str, error: &str) -> String {
        let names = format!(
            "for volume \"pv-7\" (UniqueName: {:?}) on node \"node-a\"",
            self.unique
        );
        self.retried(second, "", &format!("{action} failed {names} : {error}"))
    }

    /// As `umount` says it, on three lines.
    pub fn umount_error(&self, reason: &str) -> String {
        let path = &self.path;
        format!(
            "unmount failed: exit status 32\nUnmounting arguments: {path}\nOutput: umount: {path}: {reason}"
        )
    }

    pub fn busy(&self, second: u32) -> String {
        self.failed(
            second,
            &format!("remove {}: device or resource busy", self.path),
        )
    }
}

pub fn driver_says(code: &str, words: &str) -> String {
    format!(
        "kubernetes.io/csi: Unmounter.TearDownAt failed: rpc error: code = {code} desc = {words}"
    )
}

/// One message of each shape, each with exactly one error of the pod [`UID`].
pub fn faults() -> Vec<String> {
    let (secret, csi) = (Volume::new("secret"), Volume::new("csi"));
    vec![
        secret.busy(0),
        secret.failed(0, &secret.umount_error("target is busy.")),
        secret.failed_in_1_12(0, &secret.umount_error("target is busy.")),
        csi.failed(0, &driver_says("Internal", "the array is offline")),
        sync_failed(0, &kill_failed("KillPodSandbox", &cni_error())),
        sync_failed(0, &kill_failed("KillContainer", TIMED_OUT)),
    ]
}
