//! Installs what is missing, and nothing else.

pub mod apt;
pub mod busybox;
pub mod conda;
pub mod download;
pub mod rust_src;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::paths;

/// The cache's directory `name`, which `install` fills the first time. The name should hold the
/// version, so that a new pin gets a new directory.
pub fn cached(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = paths::cache()?;
    let dir = cache.join(name);
    let complete = dir.join(".complete");
    if complete.exists() {
        return Ok(dir);
    }
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    // Another process may have done the work while we waited for the lock.
    if !complete.exists() {
        eprintln!("Installing {name} in {}", cache.display());
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        install(&dir).with_context(|| format!("cannot install {name}"))?;
        File::create(complete)?;
    }
    Ok(dir)
}
