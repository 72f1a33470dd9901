//! What is under `deploy/`, and the programs that test it.

pub mod image;
pub mod manifest;
pub mod release;
mod tools;

use std::path::PathBuf;

pub use self::tools::{helm, install_tools, otlp_python, prometheus};
use crate::paths;

/// A path under `deploy/`.
pub fn file(name: &str) -> PathBuf {
    paths::workspace().join("deploy").join(name)
}

pub fn chart() -> PathBuf {
    file("helm/podhold")
}
