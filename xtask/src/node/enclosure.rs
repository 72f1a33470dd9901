//! The state directory and the namespaces of QEMU and the control plane.
//!
//! The network namespace has no way out. When process 1 of the other exits, the kernel kills all
//! the rest, and its parent removes the directory.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::command::Run;
use crate::wait;

const STATE: &str = "/var/tmp/podhold-node";
const PID_FILE: &str = "init.pid";
const PATIENCE: Duration = Duration::from_secs(120);

const SUPERVISOR: &str = r#"
    unshare --net --pid --fork sh -c "$0" init "$@"
    rm -rf --one-file-system "$STATE"
"#;
/// `/proc` stays the machine's, so it has the pid as the machine knows it. With SIGCHLD ignored
/// the kernel reaps orphans, so any idle program will do.
const INIT: &str = r#"
    read -r pid _ < /proc/self/stat
    echo "$pid" > "$PID_FILE"
    exec env --ignore-signal=CHLD "$@"
"#;

/// How long the node lives.
#[derive(Clone, Copy)]
pub enum Lifetime {
    /// Until it is dropped, or this process ends.
    Owner,
    /// Until `cargo xtask node down`.
    Detached,
}

pub struct Enclosure {
    init: Pid,
    /// With [`Lifetime::Owner`], process 1 exits when this one's standard input is closed.
    _supervisor: Option<Child>,
}

/// A path in the state directory.
pub fn path(name: &str) -> PathBuf {
    Path::new(STATE).join(name)
}

impl Enclosure {
    pub fn create(lifetime: Lifetime) -> Result<Self> {
        ensure!(
            Self::find().is_none(),
            "a node is up already: end it with `cargo xtask node down`"
        );
        remove()?;
        // It holds the cluster's credentials.
        DirBuilder::new().mode(0o700).create(STATE)?;
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISOR, INIT]);
        match lifetime {
            Lifetime::Owner => command.arg("cat").stdin(Stdio::piped()),
            Lifetime::Detached => command.args(["sleep", "infinity"]).stdin(Stdio::null()),
        };
        let supervisor = command
            .envs([("STATE", STATE), ("PID_FILE", PID_FILE)])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .current_dir(STATE)
            .process_group(0)
            .spawn()?;
        let found = wait::until("the node's namespaces", PATIENCE, || {
            Self::find().context("`unshare --net --pid` has started no process")
        })?;
        Ok(Self {
            init: found.init,
            _supervisor: Some(supervisor),
        })
    }

    pub fn find() -> Option<Self> {
        let raw = fs::read_to_string(path(PID_FILE)).ok()?;
        let init = Pid::from_raw(raw.trim().parse().ok()?)?;
        // The number may have passed to a stranger.
        let is_ours =
            fs::read_link(format!("/proc/{init}/cwd")).ok()? == fs::canonicalize(STATE).ok()?;
        is_ours.then_some(Self {
            init,
            _supervisor: None,
        })
    }

    /// A command that runs in the namespaces, with none of the user's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--net", "--pid", "--target", &self.init.to_string()])
            .arg(program)
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .envs([("HOME", STATE), ("TMPDIR", STATE)]);
        command
    }

    /// Leaves a program running in the state directory, with its output in `NAME.log`.
    pub fn start(&self, name: &str, program: impl AsRef<OsStr>, arguments: &[&str]) -> Result<()> {
        let log = File::create(path(&format!("{name}.log")))?;
        self.command("setsid")
            .arg("--fork")
            .arg(program)
            .args(arguments)
            .current_dir(STATE)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .run()
    }
}

/// Ends all that runs in the enclosure, and removes what an earlier one may have left.
pub fn remove() -> Result<()> {
    let state = Path::new(STATE);
    if let Some(enclosure) = Enclosure::find() {
        kill_process(enclosure.init, Signal::KILL).context("cannot end the node")?;
        wait::until("the node to end", PATIENCE, || {
            ensure!(!state.exists(), "{STATE} is still there");
            Ok(())
        })?;
    }
    if state.exists() {
        fs::remove_dir_all(state).with_context(|| format!("cannot remove {STATE}"))?;
    }
    Ok(())
}
