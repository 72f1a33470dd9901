//! The node's names and addresses, and the files that its services read.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::lab::layout::IMAGE;

/// The node's name and host name.
pub const NAME: &str = "guestnode";
/// The node's address in QEMU's user network.
pub const ADDRESS: &str = "10.0.2.15";
/// Where the node finds the API server.
pub const API_ADDRESS: &str = "10.0.2.100";
pub const API_SERVICE_ADDRESS: &str = "10.96.0.1";
pub const POD_NETWORK: &str = "10.88.0.0/24";
pub const SSH_PORT: &str = "2222";

/// A directory of this machine, as the node sees it.
pub const SHARE: &str = "/mnt/share";
/// The next release's containerd package, unpacked.
pub const NEXT_CONTAINERD: &str = "/opt/next";
pub const AUTHORITY: &str = "/etc/kubernetes/pki/ca.crt";
pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// A path on the node, and its contents.
pub type File = (&'static str, String);

pub fn write(root: &Path, files: &[File]) -> Result<()> {
    for (path, contents) in files {
        let path = root.join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, contents)?;
    }
    Ok(())
}

/// What it takes to boot and log in. A change here makes a new disk.
pub fn on_disk() -> Vec<File> {
    let network =
        format!("[Match]\nName=eth*\nKind=!*\n[Network]\nAddress={ADDRESS}/24\nGateway=10.0.2.2\n");
    let mounts = format!(
        "/dev/vda / ext4 defaults 0 0\nshare {SHARE} 9p ro,trans=virtio,msize=512000,nofail 0 0\n"
    );
    vec![
        ("/etc/hostname", format!("{NAME}\n")),
        (
            "/etc/hosts",
            format!("127.0.0.1 localhost\n{ADDRESS} {NAME}\n"),
        ),
        ("/etc/fstab", mounts),
        ("/etc/systemd/network/10-eth.network", network),
        ("/etc/sysctl.d/pods.conf", "net.ipv4.ip_forward=1\n".into()),
        (
            "/etc/ssh/sshd_config.d/node.conf",
            "UsePAM no\nMaxSessions 100\n".into(),
        ),
        // An initramfs with every driver takes long to make, and to unpack.
        ("/etc/initramfs-tools/conf.d/node", "MODULES=list\n".into()),
        (
            "/usr/share/initramfs-tools/modules.d/node",
            "virtio_pci\nvirtio_blk\ncrc32c_generic\next4\n".into(),
        ),
        // These hide the rules of the same name, which are slow for each pod's veth.
        ("/etc/udev/rules.d/75-net-description.rules", "#\n".into()),
        ("/etc/udev/rules.d/80-net-setup-link.rules", "#\n".into()),
    ]
}

/// What makes it a Kubernetes node, but for its credentials.
pub fn at_boot() -> Vec<File> {
    vec![
        ("/etc/containerd/config.toml", containerd()),
        ("/etc/cni/net.d/10-node.conflist", pod_network().to_string()),
        ("/etc/systemd/system/kubelet.service", kubelet_unit()),
        (KUBELET_CONFIG, kubelet().to_string()),
    ]
}

/// In version 2 of the format, which containerd 2 migrates as it starts.
fn containerd() -> String {
    format!(
        r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true, BinaryName = "/usr/bin/crun" }}
"#
    )
}

fn pod_network() -> Value {
    json!({
        "cniVersion": "1.0.0",
        "name": "node",
        "plugins": [{
            "type": "bridge",
            "bridge": "cni0",
            "isDefaultGateway": true,
            "ipam": {"type": "host-local", "subnet": POD_NETWORK},
        }],
    })
}

/// At kubelet's default verbosity, as kubeadm leaves it.
fn kubelet_unit() -> String {
    format!(
        "[Unit]\n\
         After=containerd.service\n\
         StartLimitIntervalSec=0\n\
         [Service]\n\
         Environment=GOGC=400\n\
         ExecStart=/usr/local/bin/kubelet --kubeconfig={KUBELET_KUBECONFIG} \
         --config={KUBELET_CONFIG} --node-ip={ADDRESS} --housekeeping-interval=5m\n\
         Restart=always\n\
         RestartSec=10\n"
    )
}

fn kubelet() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "systemd",
        "authentication": {"x509": {"clientCAFile": AUTHORITY}},
        "featureGates": {"ImageVolume": true},
        // There is no DNS and no proxy.
        "clusterDNS": ["10.96.0.10"],
        "resolvConf": "",
        "makeIPTablesUtilChains": false,
        // At its usual pace, periodic work takes all of an emulated CPU. This rules out evictions.
        "localStorageCapacityIsolation": false,
        "volumeStatsAggPeriod": "1h",
        "cpuManagerReconcilePeriod": "1h",
        "nodeStatusUpdateFrequency": "1m",
        "nodeLeaseDurationSeconds": 240,
        "runtimeRequestTimeout": "10m",
    })
}
