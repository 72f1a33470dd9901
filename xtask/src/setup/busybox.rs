//! A busybox that needs no libraries: the user space of the lab's image and of the guests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::apt;
use crate::command::{Run, find_program};

pub struct Busybox {
    program: PathBuf,
    /// One that this machine can run, to list the applets.
    native: PathBuf,
}

impl Busybox {
    pub fn install() -> Result<Self> {
        if Self::find().is_none() {
            apt::install_named(&["busybox-static"])?;
        }
        Self::find().context("the busybox on PATH is not statically linked")
    }

    fn find() -> Option<Self> {
        let path = find_program("busybox")?;
        // ldd fails on a static program.
        Command::new("ldd")
            .arg(&path)
            .read()
            .is_err()
            .then(|| Self {
                program: path.clone(),
                native: path,
            })
    }

    /// The same release, built for another architecture.
    pub fn replaced_by(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    /// Gives the file system tree `root` a `/bin` with every applet.
    pub fn populate(&self, root: &Path) -> Result<()> {
        let bin = root.join("bin");
        fs::create_dir_all(&bin)?;
        fs::copy(&self.program, bin.join("busybox"))?;
        let applets = Command::new(&self.native).arg("--list").read()?;
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", bin.join(applet))?;
        }
        Ok(())
    }
}
