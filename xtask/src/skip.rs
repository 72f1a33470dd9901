//! Skipping tests that this machine cannot run, without hiding it.

use std::env;

use anyhow::{Result, ensure};

/// Says that tests cannot run on this machine. With `CI=true` that is an error.
pub(crate) fn skip(what: &str, reason: &str) -> Result<()> {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    ensure!(
        !in_ci,
        "{what} cannot run, and CI allows no skipping: {reason}"
    );
    eprintln!("SKIPPED {what}: {reason}");
    Ok(())
}
