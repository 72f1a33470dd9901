//! `cargo xtask churn`: `record`, `report` and `compare` on real teardowns.

mod load;
mod observer;

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub use self::load::{Load, Workload};
pub use self::observer::Agreement;
use crate::build::Programs;
use crate::command::Run;
use crate::lab::{Lab, Tools};
use crate::root;

const BASE: Workload = Workload::new("base", 0);
const AGAIN: Workload = Workload::new("again", 0);
const LARGE: Workload = Workload::new("large", 5000);

#[derive(clap::Args)]
pub struct Options {
    /// Each round deletes five pods for each of the three runs
    #[arg(long, default_value = "8", value_parser = clap::value_parser!(u16).range(4..))]
    rounds: u16,
    /// A new directory for the recordings and pages [default: a temporary one, which is kept]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run this program instead of a release build
    #[arg(long, value_name = "FILE", overrides_with = "podhold")]
    podhold: Option<PathBuf>,
    /// This is the copy that runs on the lab's node
    #[arg(long, hide = true, requires_all = ["out", "podhold"])]
    on_node: bool,
}

pub fn run(options: Options) -> Result<()> {
    let podhold = match options.podhold {
        Some(path) => path
            .canonicalize()
            .with_context(|| format!("no {}", path.display()))?,
        None => Programs::build_with(&["--release", "--package", "podhold"])?
            .binary("podhold")?
            .to_owned(),
    };
    if let Some(out) = options.out.as_ref().filter(|_| options.on_node) {
        env::set_current_dir(out)?;
        return demonstrate(&podhold, options.rounds);
    }
    Tools::install()?;
    root::escalate(&["--podhold".as_ref(), podhold.as_ref()])?;
    let out = make_directory(options.out)?;

    let lab = Lab::start()?;
    let mut again = Command::new(env::current_exe()?);
    again.args([
        "churn",
        "--on-node",
        "--rounds",
        &options.rounds.to_string(),
    ]);
    again.arg("--podhold").arg(&podhold).arg("--out").arg(&out);
    let status = lab.spawn(again)?.wait()?;
    eprintln!("The recordings and pages are in {}", out.display());
    ensure!(status.success(), "the demonstration failed");
    Ok(())
}

fn make_directory(wanted: Option<PathBuf>) -> Result<PathBuf> {
    let Some(path) = wanted else {
        let readable = Permissions::from_mode(0o755);
        let mut builder = tempfile::Builder::new();
        let made = builder.prefix("podhold-churn-").permissions(readable);
        return Ok(made.tempdir()?.keep());
    };
    fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path.canonicalize()?)
}

fn demonstrate(podhold: &Path, rounds: u16) -> Result<()> {
    let load = Load {
        podhold,
        directory: Path::new("."),
        rounds: rounds.into(),
        pods_per_round: 5,
    };
    let agreement = load.record(&[BASE, AGAIN, LARGE])?;

    let show = |arguments: &[&str]| {
        println!("\n$ podhold {}", arguments.join(" "));
        Command::new(podhold).args(arguments).status()
    };
    show(&["report", "base", "--slowest", "3", "--html", "base.html"])?;
    let equal = show(&["compare", "base", "again", "--html", "again.html"])?;
    let pages = ["--html", "large.html", "--markdown", "large.md"];
    let slower = show(&[&["compare", "base", "large"], &pages[..]].concat())?;
    println!("\n{agreement}");

    ensure!(
        equal.success(),
        "the two equal runs do not compare as equal: was the machine busy with other work?"
    );
    ensure!(
        slower.code() == Some(1) && is_slower_in_volumes(podhold)?,
        "the run with large emptyDirs is not flagged in volumes"
    );
    ensure!(
        agreement.outside_tolerance() == 0,
        "podhold and the observer disagree"
    );
    Ok(())
}

fn is_slower_in_volumes(podhold: &Path) -> Result<bool> {
    let mut compare = Command::new(podhold);
    let output = compare.args(["compare", "base", "large", "-o", "json"]);
    let comparison: Value = serde_json::from_slice(&output.output()?.stdout)?;
    let mut measures = comparison["measures"].as_array().into_iter().flatten();
    Ok(measures.any(|row| row["name"] == "volumes" && row["movement"] == "slower"))
}

fn kubectl(arguments: &[&str]) -> Result<String> {
    Command::new("kubectl").args(arguments).read()
}
