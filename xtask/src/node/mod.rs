//! A node as people run them: Debian 13 with systemd, cgroup v2 and the journal, under QEMU.
//!
//! Its control plane runs outside it, at native speed. There is no scheduler, so pods name the
//! node themselves. A machine has one such node at most, and all of this needs root.

mod boot;
mod config;
mod control_plane;
mod disk;
mod enclosure;
mod pki;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::ValueEnum;

pub use self::config::{ADDRESS, KUBELET_KUBECONFIG, NAME};
use self::config::{SHARE, SSH_PORT};
use self::disk::Disk;
pub use self::disk::why_unavailable;
use self::enclosure::Enclosure;
pub use self::enclosure::Lifetime;
use crate::command::Run;
use crate::lab::Tools;

/// The release of containerd that the node runs.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Containerd {
    /// Debian 13's own, which has no image volumes
    #[value(name = "1.7")]
    V1,
    /// That of the next Debian
    #[default]
    #[value(name = "2")]
    V2,
}

pub struct Node {
    enclosure: Enclosure,
    tools: Tools,
}

impl Node {
    /// Boots a fresh copy of the disk, and returns once a pod can be created and run.
    pub fn start(containerd: Containerd, lifetime: Lifetime) -> Result<Self> {
        let tools = Tools::install()?;
        let disk = Disk::install(&tools)?;
        let enclosure = Enclosure::create(lifetime)?;
        let node = Self { enclosure, tools };
        if let Err(error) = boot::boot(&node, &disk, containerd) {
            Self::stop()?;
            return Err(error);
        }
        Ok(node)
    }

    /// The node that is up, if one is.
    pub fn find() -> Result<Option<Self>> {
        let tools = Tools::install()?;
        Ok(Enclosure::find().map(|enclosure| Self { enclosure, tools }))
    }

    /// Ends the node if there is one, and removes all that it made.
    pub fn stop() -> Result<()> {
        enclosure::remove()
    }

    /// A program of this machine that reaches the API server as its administrator.
    pub fn client(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.enclosure.command(program);
        command.env("KUBECONFIG", enclosure::path(pki::ADMIN_KUBECONFIG));
        command
    }

    pub fn kubectl(&self) -> Command {
        self.client(self.tools.kubernetes.join("kubectl"))
    }

    /// Runs `script` as root on the node. Its input, output and exit status pass through.
    pub fn shell(&self, script: &str) -> Command {
        let mut ssh = self.enclosure.command("ssh");
        ssh.args(["-F", "none", "-p", SSH_PORT, "-i"])
            .arg(enclosure::path(boot::SSH_KEY));
        let socket = format!("ControlPath={}", enclosure::path("ssh.sock").display());
        for option in [
            "BatchMode=yes",
            "ConnectTimeout=60",
            "IdentitiesOnly=yes",
            "LogLevel=error",
            // Nothing else listens in the enclosure.
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            // A key exchange takes seconds under emulation, so all commands share one.
            "ControlMaster=auto",
            "ControlPersist=yes",
            &socket,
        ] {
            ssh.args(["-o", option]);
        }
        ssh.args(["root@127.0.0.1", script]);
        ssh
    }

    /// Runs a script that stops at its first failure, and returns its standard output.
    pub fn run(&self, script: &str) -> Result<String> {
        let mut shell = self.shell(&format!("set -e\n{script}"));
        shell.stdin(Stdio::null()).read()
    }

    /// Has `write` make a file, and gives its path on the node to `consume`.
    fn hand_over(
        &self,
        write: impl FnOnce(&Path) -> Result<()>,
        consume: impl FnOnce(&str) -> String,
    ) -> Result<()> {
        let dir = tempfile::tempdir_in(shared_dir())?;
        write(&dir.path().join("file"))?;
        let name = dir.path().file_name().context("a directory has a name")?;
        self.run(&consume(&format!("{SHARE}/{}/file", name.display())))
            .map(drop)
    }

    /// Copies a file of this machine to the node.
    pub fn install(&self, file: &Path, destination: &str) -> Result<()> {
        self.hand_over(
            |copy| Ok(fs::copy(file, copy).map(drop)?),
            |copy| format!("install -m 644 {copy} {destination}"),
        )
    }

    /// Puts this build of podhold where the systemd unit expects it.
    pub fn install_podhold(&self, podhold: &Path) -> Result<()> {
        self.hand_over(
            |copy| Command::new("strip").arg("-o").args([copy, podhold]).run(),
            |copy| format!("install {copy} /usr/local/bin/podhold"),
        )
    }

    /// Gives containerd the image archive that `write` makes.
    pub fn import_image(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.hand_over(write, |archive| {
            format!("ctr --namespace k8s.io images import {archive}")
        })
    }
}

/// What the node sees at [`SHARE`]. Copying through it is much faster than through SSH.
fn shared_dir() -> PathBuf {
    enclosure::path("share")
}
