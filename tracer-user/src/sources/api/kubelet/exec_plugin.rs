//! The credential plugin of kubelet's kubeconfig, as on EKS and GKE.
//!
//! kube can run a plugin, but it does so three times for one client, without a deadline, and
//! with podhold's files and environment. This runs it once, with kubelet's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, ExecConfig};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;
use tokio::time::timeout;
use tracer_core::model::{NodePath, Pid, mask_credentials, text};
use tracer_core::node::observation::Kubelet;
use tracer_ebpf::{LinuxHost, Unavailable};

use crate::sources::error::no_answer;

/// A plugin may start an interpreter and call its cloud's API.
const DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_COMPLAINT: usize = 200;

type Environment = BTreeMap<OsString, OsString>;

pub struct Plugin {
    program: NodePath,
    command: Command,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Plugin {
    /// `as_kubelet` makes a path of the kubeconfig absolute.
    pub fn prepare(
        host: &LinuxHost,
        exec: ExecConfig,
        cluster: &Cluster,
        as_kubelet: impl Fn(&str) -> NodePath,
    ) -> Result<Self> {
        let kubelet = host.kubelet();
        let Kubelet::Running(pid) = kubelet else {
            bail!("kubelet has stopped");
        };
        let environment = environment_of(pid).context("cannot read kubelet's environment")?;
        let view = FileView::of(pid).context("cannot open kubelet's mount namespace")?;
        let name = exec.command.as_deref();
        let name = name.context("its exec plugin has no command")?;
        let program = if name.contains('/') {
            let path = as_kubelet(name);
            host.trusted_file(&path).map(|_| path)?
        } else {
            search_path(host, &environment, name)?
        };
        // The checks above have verified kubelet again, so its pid was not another's meanwhile.
        ensure!(host.kubelet() == kubelet, "kubelet has restarted");

        let mut command = Command::new(OsStr::from_bytes(program.as_bytes()));
        let variables = exec.env.iter().flatten();
        command
            .args(exec.args.iter().flatten())
            .env_clear()
            .envs(environment)
            .envs(variables.filter_map(|pair| pair.get("name").zip(pair.get("value"))))
            .env("KUBERNETES_EXEC_INFO", exec_info(&exec, cluster))
            .current_dir("/")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        if let Some(view) = view {
            // SAFETY: the closure only makes system calls, and neither allocates nor locks.
            unsafe { command.pre_exec(move || Ok(view.enter()?)) };
        }
        Ok(Self { program, command })
    }

    /// Gives `user` the plugin's credential, and returns when that expires.
    pub async fn authenticate(mut self, user: &mut AuthInfo) -> Result<Option<Timestamp>> {
        let credential = self.run().await;
        let credential = credential.with_context(|| format!("its plugin {}", self.program))?;
        if let Some(token) = credential.token {
            user.token = Some(token.into());
        }
        let (certificate, key) = (
            credential.client_certificate_data,
            credential.client_key_data,
        );
        if let Some((certificate, key)) = certificate.zip(key) {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        Ok(credential.expiration_timestamp)
    }

    async fn run(&mut self) -> Result<Credential> {
        let output = timeout(DEADLINE, self.command.output()).await;
        let output = output.ok().with_context(|| no_answer(DEADLINE))??;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let complaint = mask_credentials(&complaint);
            let last_line = complaint.trim().lines().last().unwrap_or_default();
            let excerpt = &last_line[..last_line.floor_char_boundary(LONGEST_COMPLAINT)];
            bail!("{} {}", output.status, text::printable(excerpt));
        }
        // The parser's error could quote the token.
        let answer = serde_json::from_slice::<ExecCredential>(&output.stdout).ok();
        Ok(answer.context("it wrote no ExecCredential")?.status)
    }
}

fn exec_info(exec: &ExecConfig, cluster: &Cluster) -> String {
    let mut spec = json!({"interactive": false});
    if exec.provide_cluster_info {
        spec["cluster"] = json!({
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "certificate-authority-data": cluster.certificate_authority_data,
        });
    }
    json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec}).to_string()
}

fn environment_of(pid: Pid) -> std::io::Result<Environment> {
    let block = fs::read(format!("/proc/{pid}/environ"))?;
    let variables = block.split(|byte| *byte == 0).filter_map(|variable| {
        let equals = memchr::memchr(b'=', variable)?;
        let (name, value) = (&variable[..equals], &variable[equals + 1..]);
        Some((
            OsStr::from_bytes(name).into(),
            OsStr::from_bytes(value).into(),
        ))
    });
    Ok(variables.collect())
}

/// The first program of this name in kubelet's `PATH` is the one that kubelet runs.
fn search_path(host: &LinuxHost, environment: &Environment, name: &str) -> Result<NodePath> {
    let directories = environment.get(OsStr::new("PATH")).into_iter();
    let directories = directories.flat_map(std::env::split_paths);
    for directory in directories.filter(|directory| directory.is_absolute()) {
        let path = NodePath::new(directory.as_os_str().as_bytes()).join(name);
        match host.trusted_file(&path) {
            Ok(_) => return Ok(path),
            Err(Unavailable::Unreadable { reason, .. }) if reason.kind() == ErrorKind::NotFound => {
            }
            Err(error) => return Err(error.into()),
        }
    }
    bail!(
        "its plugin {} is not in kubelet's PATH",
        text::printable(name)
    )
}

/// A process's mount namespace and root directory.
struct FileView {
    namespace: File,
    root: File,
}

impl FileView {
    /// `None` if podhold has the same view.
    fn of(pid: Pid) -> std::io::Result<Option<Self>> {
        let open = |link| {
            let file = File::open(format!("/proc/{pid}/{link}"))?;
            let (theirs, own) = (
                file.metadata()?,
                fs::metadata(format!("/proc/self/{link}"))?,
            );
            std::io::Result::Ok((file, (theirs.dev(), theirs.ino()) == (own.dev(), own.ino())))
        };
        let (namespace, is_same_namespace) = open("ns/mnt")?;
        let (root, is_same_root) = open("root")?;
        Ok((!is_same_namespace || !is_same_root).then_some(Self { namespace, root }))
    }

    fn enter(&self) -> rustix::io::Result<()> {
        move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        rustix::process::fchdir(&self.root)?;
        rustix::process::chroot(c".")
    }
}
