//! The same pod, reached by another path or from another mount namespace.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use podhold_tests::Json;
use podhold_tests::actor::Propagation;
use rustix::io::Errno;
use serde_json::json;

use super::{Trace, open, umount, unlink};
use crate::stage::mounts;

impl Trace {
    /// Works on the volume through `root`, another name for the kubelet root. The records may have
    /// either name.
    fn check_calls_through(mut self, root: &Path) {
        let below_root = self
            .volume
            .strip_prefix(&self.node.root)
            .unwrap()
            .to_owned();
        let names = [root, &self.node.root].map(|root| root.join(&below_root));
        let volume = &names[0];
        self.start();
        self.expect_record(unlink(volume.join("data")), json!({"op": "unlink"}), None);
        self.expect_record(
            open(volume.join("data")),
            json!({"op": "open"}),
            Some(Errno::NOENT),
        );
        self.expect_record(open(volume.join("sub")), json!({"op": "open"}), None);
        self.expect_record(umount(volume), json!({"op": "umount"}), Some(Errno::BUSY));
        for (call, tail) in self.verify().iter().zip(["data", "data", "sub", ""]) {
            let reported = Path::new(call["path"].text());
            assert!(
                names.iter().any(|name| reported == name.join(tail)),
                "{call}"
            );
        }
    }
}

#[test]
fn the_same_path_in_another_mount_namespace() {
    let mut trace = Trace::prepare();
    trace.caller.copy_mount_namespace(Propagation::Slave);
    let root = trace.node.root.clone();
    trace.check_calls_through(&root);
}

#[test]
fn the_root_bound_at_another_path_in_another_mount_namespace() {
    let mut trace = Trace::prepare();
    let alias = trace.node.outside("host");
    trace.caller.copy_mount_namespace(Propagation::Slave);
    trace.caller.bind(&trace.node.root, &alias);
    trace.check_calls_through(&alias);
}

#[test]
fn a_root_that_is_mounted_twice() {
    let trace = Trace::prepare();
    let alias = mounts::bind(&trace.node.root, trace.node.outside("stateful"));
    trace.check_calls_through(&alias);
}

#[test]
fn a_symlinked_root_by_its_link() {
    let mut trace = Trace::prepare();
    let link = trace.give_podhold_a_link_to_the_root();
    trace.check_calls_through(&link);
}

#[test]
fn a_symlinked_root_by_its_real_path() {
    let mut trace = Trace::prepare();
    trace.give_podhold_a_link_to_the_root();
    let root = trace.node.root.clone();
    trace.check_calls_through(&root);
}

impl Trace {
    fn give_podhold_a_link_to_the_root(&mut self) -> PathBuf {
        let link = self.node.scratch.join("link");
        symlink(&self.node.root, &link).unwrap();
        self.node.podhold.set("--kubelet-root", &link);
        link
    }
}
