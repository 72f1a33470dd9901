//! System packages.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, find_program};
use crate::root;

/// A Debian package, and how to tell that it, or its like on another distribution, is there.
pub struct Package {
    pub name: &'static str,
    pub provides: Provides,
}

pub enum Provides {
    Program(&'static str),
    /// Any one of these paths.
    File(&'static [&'static str]),
}

impl Package {
    pub const fn program(name: &'static str, program: &'static str) -> Self {
        Self {
            name,
            provides: Provides::Program(program),
        }
    }

    pub const fn file(name: &'static str, candidates: &'static [&'static str]) -> Self {
        Self {
            name,
            provides: Provides::File(candidates),
        }
    }

    fn is_present(&self) -> bool {
        match self.provides {
            Provides::Program(program) => find_program(program).is_some(),
            Provides::File(paths) => paths.iter().any(|path| Path::new(path).exists()),
        }
    }
}

/// Installs those of `packages` that are missing.
pub fn install(packages: &[Package]) -> Result<()> {
    // Two tiers can run at once, and a program is there before its installation has ended.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let missing = packages.iter().filter(|package| !package.is_present());
    let missing: Vec<_> = missing.map(|package| package.name).collect();
    if missing.is_empty() {
        Ok(())
    } else {
        install_named(&missing)
    }
}

pub(super) fn install_named(missing: &[&str]) -> Result<()> {
    let names = missing.join(" ");
    ensure!(
        find_program("apt-get").is_some(),
        "there is no apt here: install what Debian calls {names} with this system's package \
         manager, then run this again"
    );
    eprintln!("Installing {names}");
    update()?;
    root::command("DEBIAN_FRONTEND=noninteractive")?
        .args(["apt-get", "install", "-qq"])
        .args(["--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"])
        .args(missing)
        .read()
        .with_context(|| format!("cannot install {names}"))?;
    Ok(())
}

/// Fetches the package lists.
pub fn update() -> Result<()> {
    // One unreachable third-party source fails this, but the lists of the others have arrived.
    if let Err(error) = root::command("apt-get")?.args(["update", "-qq"]).read() {
        eprintln!("warning: {error:#}");
    }
    Ok(())
}
