//! Certificates and kubeconfigs, laid out on the node as kubeadm does.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::config::{
    API_ADDRESS, API_SERVICE_ADDRESS, AUTHORITY, File, KUBELET_CERTIFICATE, KUBELET_KUBECONFIG,
    NAME,
};
use super::enclosure::path;
use crate::command::Run;

pub const ADMIN_KUBECONFIG: &str = "admin.conf";

/// Writes the control plane's files in the state directory, and returns the node's.
pub fn write() -> Result<Vec<File>> {
    certificate("ca", "/CN=podhold-node-ca").read()?;
    let addresses =
        format!("subjectAltName=IP:127.0.0.1,IP:{API_ADDRESS},IP:{API_SERVICE_ADDRESS}");
    signed("apiserver", "/CN=apiserver")
        .args(["-addext", &addresses])
        .read()?;
    signed("admin", "/O=system:masters/CN=admin").read()?;
    signed("kubelet", &format!("/O=system:nodes/CN=system:node:{NAME}")).read()?;
    Command::new("openssl")
        .args(["genrsa", "-out"])
        .arg(path("service-accounts.key"))
        .read()?;

    // Its paths are relative to the file.
    let admin = kubeconfig("127.0.0.1", "ca.crt", "admin.crt", "admin.key");
    fs::write(path(ADMIN_KUBECONFIG), admin)?;
    let read = |name| fs::read_to_string(path(name));
    let pair = KUBELET_CERTIFICATE;
    Ok(vec![
        (AUTHORITY, read("ca.crt")?),
        (pair, read("kubelet.crt")? + &read("kubelet.key")?),
        (
            KUBELET_KUBECONFIG,
            kubeconfig(API_ADDRESS, AUTHORITY, pair, pair),
        ),
    ])
}

/// Makes `NAME.crt` and `NAME.key`.
fn certificate(name: &str, subject: &str) -> Command {
    let mut openssl = Command::new("openssl");
    openssl
        .args(["req", "-x509", "-nodes", "-days", "30", "-subj", subject])
        .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"])
        .args(["-keyout", &format!("{name}.key")])
        .args(["-out", &format!("{name}.crt")])
        .current_dir(path(""));
    openssl
}

fn signed(name: &str, subject: &str) -> Command {
    let mut openssl = certificate(name, subject);
    openssl.args(["-CA", "ca.crt", "-CAkey", "ca.key"]);
    openssl.args(["-addext", "basicConstraints=CA:FALSE"]);
    openssl
}

fn kubeconfig(address: &str, authority: &str, certificate: &str, key: &str) -> String {
    let server = format!("https://{address}:6443");
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "node", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "node", "user": {"client-certificate": certificate, "client-key": key}}],
        "contexts": [{"name": "node", "context": {"cluster": "node", "user": "node"}}],
        "current-context": "node",
    });
    config.to_string()
}
