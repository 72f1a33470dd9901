//! Paths, and which pod they belong to.

use proptest::prelude::*;
use tracer_core::model::{NodePath, text};
use tracer_core::node::layout::{ContainerLog, Roots, parse_log_directory};

use crate::{UID, jumble, seeded};

const PIECES: &[&str] = &[
    "/",
    "/",
    "/",
    ".",
    "..",
    "pods",
    "volumes",
    "volume-subpaths",
    "plugins",
    "kubernetes.io~csi",
    "/kubelet/pods/",
    "/logs/",
    "_",
    "-",
    ".log",
    "\\",
    "C:",
    "é",
    "İ",
    UID,
];

fn roots() -> Roots {
    Roots {
        kubelet: NodePath::new("/kubelet"),
        pod_logs: NodePath::new("/logs"),
    }
}

fn meaning(path: &str) -> Option<String> {
    let place = roots().place(&NodePath::new(path.replace("UID", UID)))?;
    assert_eq!(place.uid.as_str(), UID);
    Some(place.area.to_string())
}

#[test]
fn each_kind_of_pod_path_is_known() {
    for (path, area) in [
        ("/kubelet/pods/UID/etc-hosts", "the pod's directory"),
        (
            "/kubelet/pods/UID/volumes/kubernetes.io~empty-dir/a/b",
            "emptyDir \"a\"",
        ),
        (
            "/kubelet/pods/UID/volumes/kubernetes.io~csi/a/mount",
            "CSI volume \"a\"",
        ),
        (
            "/kubelet/pods/UID/volumes/kubernetes.io~nfs/a",
            "nfs volume \"a\"",
        ),
        (
            "/kubelet/pods/UID/volume-subpaths/a/app/0",
            "a subPath of volume \"a\"",
        ),
        (
            "/kubelet/pods/UID/plugins/kubernetes.io~empty-dir/wrapped_a/ready",
            "kubelet's state for volume \"a\"",
        ),
        (
            "/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/a/UID",
            "block volume \"a\"",
        ),
        (
            "/kubelet/plugins/kubernetes.io/csi/volumeDevices/a/dev/UID",
            "block volume \"a\"",
        ),
        ("/logs/shop_web-0_UID/app/0.log", "the pod's logs"),
    ] {
        assert_eq!(meaning(path).as_deref(), Some(area), "{path}");
    }
}

#[test]
fn a_path_that_only_resembles_one_is_no_pods() {
    for path in [
        "/kubelet/pods",
        "/kubelet-old/pods/UID",
        "/backup/kubelet/pods/UID",
        "/kubelet/pods/UID/..",
        "/logs/UID",
    ] {
        assert_eq!(meaning(path), None, "{path}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_path_is_normal_and_prints_safely(bytes in jumble(PIECES)) {
        let windows = NodePath::windows(&text::decode(&bytes));
        for path in [NodePath::new(&bytes), windows] {
            prop_assert!(path.components().all(|name| !matches!(name, b"" | b"." | b"..")));
            prop_assert_eq!(path.ancestors().count(), path.depth() + 1);
            for above in path.ancestors() {
                prop_assert_eq!(path.rebased(&above, &above), Some(path.clone()));
            }
            prop_assert!(!path.to_string().contains(text::is_hazard));
        }
    }

    #[test]
    fn a_place_contains_its_path(bytes in jumble(PIECES)) {
        parse_log_directory(&bytes);
        ContainerLog::parse(&bytes);
        for top in ["/", "/kubelet/pods", "/logs"] {
            let path = NodePath::new(top).join(&bytes);
            prop_assert!(roots().place(&path).is_none_or(|place| path.is_within(&place.top)));
        }
    }

    #[test]
    fn nothing_in_a_volume_can_pose_as_another_pod(bytes in jumble(PIECES)) {
        let volume = NodePath::new("/kubelet/pods/own/volumes/kubernetes.io~empty-dir/a");
        let place = roots().place(&volume.join(NodePath::new(bytes))).unwrap();
        prop_assert_eq!((place.uid.as_str(), &place.top), ("own", &volume));
    }
}
