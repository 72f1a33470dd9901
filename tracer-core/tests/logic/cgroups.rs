//! Which pod and container a cgroup's path names.

use proptest::prelude::*;
use tracer_core::model::text;
use tracer_core::node::cgroup::{CgroupOwner, systemd_unit};

use crate::{UID, jumble, seeded};

fn owner(path: &str) -> Option<(String, Option<String>, bool)> {
    let path = path
        .replace("U_D", &UID.replace('-', "_"))
        .replace("UID", UID);
    let owner = CgroupOwner::of(path.as_bytes())?;
    let container = owner.container.map(|id| id.to_string());
    Some((owner.uid.to_string(), container, owner.is_monitor))
}

#[test]
fn every_driver_and_runtime_gives_the_same_container() {
    for path in [
        "/kubepods/podUID/c0ffee",
        "/kubepods/burstable/podUID/c0ffee/init.scope",
        "/kubepods/besteffort/podUID/crio-c0ffee",
        "/kubepods.slice/kubepods-podU_D.slice/cri-containerd-c0ffee.scope",
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_D.slice/docker-c0ffee.scope",
        "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_D.slice/crio-c0ffee.scope/container",
        "/system.slice/containerd.service/kubepods-burstable-podU_D.slice:cri-containerd:c0ffee",
        "/../../podUID/c0ffee",
        "/kubepods/pod00000000-0000-0000-0000-000000000000/node/kubepods/podUID/c0ffee",
    ] {
        let expected = (UID.to_owned(), Some("c0ffee".to_owned()), false);
        assert_eq!(owner(path), Some(expected), "{path}");
    }
}

#[test]
fn the_pods_own_cgroup_and_its_monitor_are_told_apart() {
    assert_eq!(owner("/kubepods/podUID"), Some((UID.into(), None, false)));
    let monitor = owner("/kubepods.slice/kubepods-podU_D.slice/crio-conmon-c0ffee.scope");
    assert_eq!(monitor, Some((UID.into(), Some("c0ffee".into()), true)));
}

#[test]
fn what_only_begins_with_pod_is_none() {
    for path in [
        "/",
        "/kubepods",
        "/system.slice/podman.service",
        "/machine.slice/machine-podx.slice",
        "/podcast/1",
    ] {
        assert_eq!(owner(path), None, "{path}");
    }
}

#[test]
fn the_innermost_unit_counts() {
    let unit = systemd_unit(b"/user.slice/user@0.service/app.slice/backup.service/payload");
    assert_eq!(unit.unwrap().as_str(), "backup.service");
    assert_eq!(systemd_unit(b"/system.slice"), None);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_bytes_give_an_id_that_is_unsafe_in_a_path_or_on_a_terminal(
        path in jumble(&["/", ":", "kubepods", "pod", "-pod", ".slice", ".scope", "crio-", "..", "_", UID, "/kubepods/pod"]),
    ) {
        systemd_unit(&path);
        if let Some(owner) = CgroupOwner::of(&path) {
            for id in owner.container.iter().map(|id| id.as_str()).chain([owner.uid.as_str()]) {
                prop_assert!(!id.is_empty() && !id.starts_with(['.', '-']), "{id:?}");
                prop_assert!(!id.contains('/') && !id.contains(text::is_hazard), "{id:?}");
            }
        }
    }
}
