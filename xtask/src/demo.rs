//! `cargo xtask demo`.

use anyhow::Result;

use crate::build::Programs;
use crate::command::Run;
use crate::root;

pub fn run() -> Result<()> {
    let programs = Programs::build_with(&["--package", "podhold"])?;
    root::command(programs.binary("podhold")?)?
        .arg("demo")
        .run()
}
