//! etcd, the API server and the controller manager. Their paths are in the state directory.

use anyhow::Result;

use super::Node;
use super::config::API_ADDRESS;
use super::pki::ADMIN_KUBECONFIG;

pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const ETCD_URL: &str = "http://127.0.0.1:2379";

pub fn start_api_server(node: &Node) -> Result<()> {
    let etcd = format!(
        "--data-dir etcd --unsafe-no-fsync --listen-peer-urls http://127.0.0.1:2380
         --listen-client-urls {ETCD_URL} --advertise-client-urls {ETCD_URL}"
    );
    start(node, "etcd", &etcd)?;
    let api_server = format!(
        "--etcd-servers {ETCD_URL} --bind-address 127.0.0.1 --advertise-address {API_ADDRESS}
         --tls-cert-file apiserver.crt --tls-private-key-file apiserver.key --client-ca-file ca.crt
         --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction
         --allow-privileged --feature-gates ImageVolume=true
         --kubelet-preferred-address-types InternalIP
         --kubelet-client-certificate admin.crt --kubelet-client-key admin.key
         --service-cluster-ip-range 10.96.0.0/24
         --service-account-issuer https://kubernetes.default.svc
         --service-account-key-file service-accounts.key
         --service-account-signing-key-file service-accounts.key"
    );
    start(node, API_SERVER, &api_server)
}

/// It exits unless the API server is ready.
pub fn start_controller_manager(node: &Node) -> Result<()> {
    let arguments = format!(
        "--kubeconfig {ADMIN_KUBECONFIG} --leader-elect=false --secure-port 0
         --root-ca-file ca.crt --service-account-private-key-file service-accounts.key
         --flex-volume-plugin-dir flex-volume --node-monitor-grace-period 10m"
    );
    start(node, CONTROLLER_MANAGER, &arguments)
}

fn start(node: &Node, program: &str, arguments: &str) -> Result<()> {
    let arguments = Vec::from_iter(arguments.split_whitespace());
    let path = node.tools.kubernetes.join(program);
    node.enclosure.start(program, path, &arguments)
}
