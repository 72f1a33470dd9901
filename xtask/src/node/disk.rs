//! The node's disk, bootstrapped once from the Debian mirror that this machine's apt uses.

use std::env;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::config::{self, NEXT_CONTAINERD};
use crate::command::Run;
use crate::guest::{Mirror, PrivateApt, find_file};
use crate::lab::Tools;
use crate::setup::apt::{self, Package};
use crate::setup::cached;

const RELEASE: &str = "trixie";
const NEXT_RELEASE: &str = "forky";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The image is a sparse file.
const SIZE: &str = "8G";

const SYSTEM_PACKAGES: &[Package] = &[
    Package::program("binutils", "strip"),
    Package::file("debian-archive-keyring", &[KEYRING]),
    Package::program("mmdebstrap", "mmdebstrap"),
    Package::program("openssh-client", "ssh"),
    Package::program("qemu-system-x86", "qemu-system-x86_64"),
];
const PACKAGES: &str = "linux-image-amd64 initramfs-tools zstd kmod systemd systemd-sysv udev dbus \
    apparmor openssh-server iproute2 iptables procps curl e2fsprogs dmsetup nfs-kernel-server \
    containerd runc crun containernetworking-plugins";
/// They would take the one emulated CPU, or wait for what never comes.
const MASKED_UNITS: &str = "apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
    e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target \
    systemd-networkd-wait-online.service";

pub struct Disk {
    pub image: PathBuf,
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    /// The private key that root logs in with.
    pub ssh_key: PathBuf,
}

/// Why this machine cannot have a node, if it cannot.
pub fn why_unavailable() -> Option<&'static str> {
    if env::consts::ARCH != "x86_64" {
        Some("it is x86_64, and runs this machine's own build")
    } else if Mirror::configured().is_none() {
        Some("it is made of Debian's packages, and apt lists no Debian mirror")
    } else {
        None
    }
}

impl Disk {
    pub fn install(tools: &Tools) -> Result<Self> {
        apt::install(SYSTEM_PACKAGES)?;
        let mut recipe = DefaultHasher::new();
        (PACKAGES, MASKED_UNITS, config::on_disk(), &tools.kubernetes).hash(&mut recipe);
        let name = format!("node-{RELEASE}-{:016x}", recipe.finish());
        let dir = cached(&name, |dir| Self::at(dir).build(dir, tools))?;
        Ok(Self::at(&dir))
    }

    fn at(dir: &Path) -> Self {
        Self {
            image: dir.join("disk.img"),
            kernel: dir.join("vmlinuz"),
            initramfs: dir.join("initrd.img"),
            ssh_key: dir.join("id"),
        }
    }

    fn build(&self, dir: &Path, tools: &Tools) -> Result<()> {
        let mirror = Mirror::configured().context("apt lists no Debian mirror")?;
        fs::create_dir_all(dir)?;
        let scratch = tempfile::tempdir_in("/var/tmp")?;
        // apt downloads as a user of its own.
        fs::set_permissions(&scratch, Permissions::from_mode(0o755))?;
        let [root, files, lists] = ["root", "files", "apt"].map(|name| scratch.path().join(name));

        config::write(&files, &config::on_disk())?;
        bootstrap(&mirror, &files, &root)?;
        // The node gets none of this machine's network settings.
        fs::write(root.join("etc/resolv.conf"), "")?;
        fs::write(root.join("etc/apt/sources.list"), "")?;
        PrivateApt::new(&lists, &mirror.main, NEXT_RELEASE, "amd64")?.unpack(
            "containerd",
            &root.join(NEXT_CONTAINERD.trim_start_matches('/')),
        )?;
        fs::copy(
            tools.kubernetes.join("kubelet"),
            root.join("usr/local/bin/kubelet"),
        )?;
        self.admit_root(&root)?;

        for (pattern, copy) in [
            ("vmlinuz-*", &self.kernel),
            ("initrd.img-*", &self.initramfs),
        ] {
            let file = find_file(&root.join("boot"), pattern)?;
            fs::copy(file.with_context(|| format!("no /boot/{pattern}"))?, copy)?;
        }
        Command::new("mkfs.ext4")
            .args(["-q", "-d"])
            .args([&root, &self.image])
            .arg(SIZE)
            .read()
            .map(drop)
    }

    fn admit_root(&self, root: &Path) -> Result<()> {
        Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-C", config::NAME, "-f"])
            .arg(&self.ssh_key)
            .run()?;
        fs::create_dir_all(root.join("root/.ssh"))?;
        fs::copy(
            self.ssh_key.with_extension("pub"),
            root.join("root/.ssh/authorized_keys"),
        )?;
        Ok(())
    }
}

/// `files` go in before the packages, since the initramfs is made by them.
fn bootstrap(mirror: &Mirror, files: &Path, root: &Path) -> Result<()> {
    let systemctl = |words: &str| format!(r#"--customize-hook=chroot "$1" systemctl {words}"#);
    // What it mounts in the tree must not outlive it.
    Command::new("unshare")
        .args(["--mount", "mmdebstrap", "--mode=root", "--variant=apt"])
        .args(["--keyring", KEYRING, "--include", PACKAGES])
        .arg("--dpkgopt=force-unsafe-io")
        .args(
            ["doc", "man", "locale"]
                .map(|dir| format!("--dpkgopt=path-exclude=/usr/share/{dir}/*")),
        )
        .arg(r#"--essential-hook=cp -r "$FILES/." "$1""#)
        .env("FILES", files)
        .arg(systemctl("enable systemd-networkd"))
        // Which containerd runs is chosen after the boot.
        .arg(systemctl("disable containerd"))
        .arg(systemctl(&format!("mask {MASKED_UNITS}")))
        .arg(RELEASE)
        .arg(root)
        .arg(format!("deb {} {RELEASE} main", mirror.main))
        .stdin(Stdio::null())
        .read()
        .map(drop)
}
