//! Removes every trace of a lab, given only its state directory.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::cgroups::Cgroups;
use super::init::Init;
use super::{OWNED_PREFIX, STATE_PARENT, loop_devices};
use crate::command::Run;

/// Removes the labs whose owner was killed before it could.
pub fn remove_abandoned() -> Result<()> {
    for entry in fs::read_dir(STATE_PARENT)? {
        let entry = entry?;
        let state = entry.path();
        // An owner locks the directory before it records the cgroups.
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(OWNED_PREFIX)
            && Cgroups::recorded(&state).is_some()
            && let Ok(dir) = File::open(&state)
            && dir.try_lock().is_ok()
            && state.exists()
        {
            remove(&state)?;
        }
    }
    Ok(())
}

pub fn remove(state: &Path) -> Result<()> {
    if let Some(cgroups) = Cgroups::recorded(state) {
        let init = Init::find(state, &cgroups);
        let mountinfo = init
            .as_ref()
            .and_then(|init| init.mountinfo().ok())
            .unwrap_or_default();
        let detached = loop_devices::detach(state, &mountinfo);
        if let Some(init) = init {
            loop_devices::thaw(&init.root(), &mountinfo);
            init.kill()?;
        }
        cgroups.remove()?;
        detached?;
    }
    if fs::remove_dir_all(state).is_err() {
        // It complains of every symlink and socket, so only the second removal tells.
        Command::new("chattr")
            .args(["-R", "-i"])
            .arg(state)
            .read()
            .ok();
        fs::remove_dir_all(state).with_context(|| format!("cannot remove {}", state.display()))?;
    }
    Ok(())
}
