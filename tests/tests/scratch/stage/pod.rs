//! A pod's directories, laid out as kubelet does.

use std::path::{Path, PathBuf};

use podhold_tests::cri::{CONTAINER_NAME, PodIdentity};

use super::{Node, make_dir, make_file, mounts};

/// Every volume starts with a file `data` and an empty directory `sub`.
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub dir: PathBuf,
    pub logs: PathBuf,
}

impl Pod {
    /// A pod that has not started a container yet.
    pub fn new(node: &Node, uid: &str, namespace: &str, name: &str) -> Self {
        let dir = node.root.join("pods").join(uid);
        make_dir(dir.join("volumes"));
        Self {
            uid: uid.into(),
            namespace: namespace.into(),
            name: name.into(),
            dir,
            logs: node.logs.join(format!("{namespace}_{name}_{uid}")),
        }
    }

    /// Adds what starting a container leaves behind.
    pub fn having_run(self) -> Self {
        make_file(self.log_file(), "");
        make_file(
            self.dir
                .join("containers")
                .join(CONTAINER_NAME)
                .join("0a1b2c3d"),
            "",
        );
        let hosts = format!(
            "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n\
             ::1\tlocalhost ip6-localhost ip6-loopback\nfe00::2\tip6-allrouters\n10.88.0.5\t{}\n",
            self.name
        );
        make_file(self.dir.join("etc-hosts"), hosts);
        self
    }

    pub fn identity(&self) -> PodIdentity {
        PodIdentity {
            uid: self.uid.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }

    pub fn log_file(&self) -> PathBuf {
        self.logs.join(CONTAINER_NAME).join("0.log")
    }

    /// Where a volume of the plugin `kubernetes.io/<plugin>` belongs.
    pub fn volume_path(&self, plugin: &str, name: &str) -> PathBuf {
        self.dir
            .join(format!("volumes/kubernetes.io~{plugin}/{name}"))
    }

    pub fn memory_volume(&self, name: &str) -> PathBuf {
        fill(mounts::tmpfs(self.volume_path("empty-dir", name)))
    }

    pub fn disk_volume(&self, name: &str) -> PathBuf {
        fill(self.volume_path("empty-dir", name))
    }

    pub fn secret(&self, name: &str) -> PathBuf {
        fill(mounts::tmpfs(self.volume_path("secret", name)))
    }

    pub fn local_volume(&self, name: &str, source: &Path) -> PathBuf {
        fill(mounts::bind(source, self.volume_path("local-volume", name)))
    }

    /// Mounts the directory `sub` of `volume` as a container's subPath.
    pub fn sub_path(&self, volume: &Path) -> PathBuf {
        let of_volume = self
            .dir
            .join("volume-subpaths")
            .join(volume.file_name().unwrap());
        mounts::bind(
            &volume.join("sub"),
            of_volume.join(CONTAINER_NAME).join("0"),
        )
    }
}

pub(super) fn fill(volume: PathBuf) -> PathBuf {
    make_file(volume.join("data"), [0; 4096]);
    make_dir(volume.join("sub"));
    volume
}
