//! Helm, Prometheus, and OpenTelemetry's own decoder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::lab::go_architecture;
use crate::setup::apt::{self, Package};
use crate::setup::{cached, conda, download};

const HELM_VERSION: &str = "4.2.0";
const OTLP_PROTO_VERSION: &str = "1.46.2";

pub(super) const BUILDAH: Package = Package::program("buildah", "buildah");

/// All that the daemon's tests run.
pub fn install_tools() -> Result<()> {
    apt::install(&[BUILDAH, Package::program("curl", "curl")])?;
    helm()?;
    prometheus("promtool")?;
    otlp_python().map(drop)
}

pub fn helm() -> Result<PathBuf> {
    let prefix = cached(&format!("helm-{HELM_VERSION}"), |dir| {
        if conda::client().is_some() {
            return conda::install(dir, &[format!("kubernetes-helm={HELM_VERSION}")]);
        }
        let platform = format!("linux-{}", go_architecture());
        let url = format!("https://get.helm.sh/helm-v{HELM_VERSION}-{platform}.tar.gz");
        let archive = dir.join("bin/helm.tar.gz");
        download::verified(&url, &format!("{url}.sha256sum"), &archive)?;
        Command::new("tar")
            .args(["--extract", "--strip-components=1", "--file"])
            .args([archive.as_os_str(), format!("{platform}/helm").as_ref()])
            .current_dir(dir.join("bin"))
            .run()
    })?;
    Ok(prefix.join("bin/helm"))
}

/// `prometheus` or `promtool`. They are only unpacked, since installing them starts a service.
pub fn prometheus(program: &str) -> Result<PathBuf> {
    let prefix = cached("prometheus", |dir| {
        fs::create_dir_all(dir)?;
        apt::update()?;
        unpack("prometheus", dir)?;
        // Newer releases have it in a package of its own.
        if dir.join("usr/bin/promtool").exists() {
            Ok(())
        } else {
            unpack("promtool", dir)
        }
    })?;
    Ok(prefix.join("usr/bin").join(program))
}

fn unpack(package: &str, dir: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    let mut download = Command::new("apt-get");
    download
        .args(["download", package])
        .current_dir(&downloads)
        .read()?;
    let file = fs::read_dir(&downloads)?
        .next()
        .context("apt saved nothing")??;
    Command::new("dpkg-deb")
        .arg("--extract")
        .arg(file.path())
        .arg(dir)
        .run()
}

/// A Python that has `opentelemetry-proto` and `grpcio`.
pub fn otlp_python() -> Result<PathBuf> {
    let prefix = cached(&format!("otlp-decoder-{OTLP_PROTO_VERSION}"), |dir| {
        let has_venv = Command::new("python3")
            .args(["-c", "import ensurepip"])
            .read();
        if has_venv.is_err() {
            apt::install(&[Package::file("python3-venv", &[])])?;
        }
        Command::new("python3")
            .args(["-m", "venv"])
            .arg(dir)
            .run()?;
        Command::new(dir.join("bin/python"))
            .args(["-m", "pip", "install", "--only-binary=:all:", "grpcio"])
            .arg(format!("opentelemetry-proto=={OTLP_PROTO_VERSION}"))
            .read()
            .map(drop)
    })?;
    Ok(prefix.join("bin/python"))
}
