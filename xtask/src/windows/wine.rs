//! A Wine prefix of podhold's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::command::Run;
use crate::cross::WINDOWS;
use crate::setup::apt::{self, Package};
use crate::setup::cached;

const PACKAGES: [Package; 2] = [
    Package::program("wine64", "wine"),
    Package::program("wine", "wine"),
];

/// A library that the prefix gets: its name, and its source.
const RANDOM_SHIM: (&str, &str) = ("bcryptprimitives", include_str!("bcryptprimitives.c"));
const DISK_STAND_IN: (&str, &str) = ("virtdisk", include_str!("virtdisk.c"));

pub struct Wine {
    prefix: PathBuf,
}

impl Wine {
    pub fn install() -> Result<Self> {
        apt::install(&PACKAGES)?;
        let prefix = cached("wine-prefix-2", |dir| {
            let wine = Self { prefix: dir.into() };
            wine.quietly("wineboot", "--init")?;
            wine.quietly("wineserver", "--wait")?;
            if !library(dir, RANDOM_SHIM.0).exists() {
                add_library(dir, RANDOM_SHIM)?;
            }
            add_library(dir, DISK_STAND_IN)
        })?;
        // For the test of a state directory that another user owns.
        let foreign = prefix.join("drive_c/foreign");
        fs::create_dir_all(&foreign)?;
        Command::new("chown").arg("nobody").arg(&foreign).run()?;
        Ok(Self { prefix })
    }

    /// Runs cargo, with Wine as the runner of what it builds.
    pub fn run(&self, mut cargo: Command) -> Result<()> {
        self.configure(&mut cargo)
            .env("CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER", "wine")
            .run()
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut wine = Command::new("wine");
        self.configure(&mut wine).arg(program);
        wine
    }

    /// Wine's services would keep a pipe open after the program has ended.
    fn quietly(&self, program: &str, argument: &str) -> Result<()> {
        self.configure(&mut Command::new(program))
            .arg(argument)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .run()
    }

    fn configure<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command
            .env("WINEPREFIX", &self.prefix)
            .env("WINEDEBUG", "-all")
            // Wine maps file names by the locale.
            .env("LC_ALL", "C.UTF-8")
            // No offer to download .NET or a browser, and no debugger to wait for after a crash.
            .env(
                "WINEDLLOVERRIDES",
                "mscoree=;mshtml=;winedbg.exe=d;virtdisk=n",
            )
    }
}

fn library(prefix: &Path, name: &str) -> PathBuf {
    prefix.join(format!("drive_c/windows/system32/{name}.dll"))
}

fn add_library(prefix: &Path, (name, text): (&str, &str)) -> Result<()> {
    let source = prefix.join(format!("{name}.c"));
    fs::write(&source, text)?;
    Command::new(WINDOWS.c_compiler)
        .args(["-shared", "-O2", "-o"])
        .args([library(prefix, name), source])
        .arg("-ladvapi32")
        .run()
}
