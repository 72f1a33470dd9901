//! Who is blamed for a busy mount. The kernel is the judge: every expectation here is also checked
//! against a real `umount2`.

mod blockers;
mod copies;
mod fallback;
mod harmless;
mod large_tables;
mod naming;
mod odd_paths;
mod random_topologies;
mod threads;

use std::path::{Path, PathBuf};

use podhold_tests::{Actor, Json};
use serde_json::{Value, json};

use crate::stage::{Node, Pod, mounts};

/// A pod that is being torn down, with one mounted volume.
struct Scene {
    pod: Pod,
    volume: PathBuf,
    /// A file in the volume.
    file: PathBuf,
    node: Node,
}

impl Scene {
    fn new() -> Self {
        Self::with_volume(|_, pod| pod.memory_volume("cache"))
    }

    fn with_volume(mount: impl FnOnce(&mut Node, &Pod) -> PathBuf) -> Self {
        let mut node = Node::new();
        let pod = node.pod("web-0");
        let volume = mount(&mut node, &pod);
        Self {
            pod,
            file: volume.join("data"),
            volume,
            node,
        }
    }

    fn holders(&self) -> Value {
        self.node.podhold.holders(&self.pod)
    }

    /// Checks that `holder` alone is blamed, for a hold of this kind, and rightly.
    #[track_caller]
    fn assert_blocked_by(&self, holder: Actor, kind: &str) {
        self.assert_blocked(json!({"kind": kind, "pid": holder.pid()}), || drop(holder));
    }

    /// Checks that a holder like `expected` is blamed and no other process is, that the kernel
    /// refuses the umount, and that it allows it after `release`.
    #[track_caller]
    fn assert_blocked(&self, expected: Value, release: impl FnOnce()) {
        let holders = self.holders();
        mounts::assert_busy(&self.volume);
        release();
        mounts::unmount_once_released(&self.volume);

        let blamed = json!(holders.all(json!({"blocking": true})));
        assert!(
            blamed.matches(&json!([expected])),
            "expected {expected} to block, in {holders:#}"
        );
        for holder in blamed.items() {
            holder.assert_matches(json!({"pid": expected["pid"]}));
        }
    }

    /// Checks that nobody is blamed, and that the kernel indeed allows the umount.
    #[track_caller]
    fn assert_free(&self) {
        let holders = self.holders();
        assert_eq!(mounts::unmount(&self.volume), Ok(()));
        assert_nobody_blamed(&holders);
    }
}

#[track_caller]
fn assert_nobody_blamed(holders: &Value) {
    holders.assert_none(json!({"blocking": true}));
}

fn holder_of(path: &Path) -> Actor {
    let mut holder = Actor::start();
    holder.open(path);
    holder
}
