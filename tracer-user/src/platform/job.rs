//! The command that `record` runs.

use std::io;
use std::process::{Child, Command, ExitStatus};

/// Dropping it kills the command, if that still runs.
pub struct Job {
    child: Child,
    #[cfg(unix)]
    has_own_group: bool,
}

impl Job {
    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// Once it has been reaped, its id may be another's.
    fn is_running(&mut self) -> bool {
        matches!(self.status(), Ok(None))
    }
}

#[cfg(unix)]
impl Job {
    /// In a process group of its own, a script's children stop with it. On a terminal it
    /// stays in ours, since only that one may read the keyboard.
    pub fn start(mut command: Command) -> io::Result<Self> {
        use std::io::IsTerminal;
        use std::os::unix::process::CommandExt;

        let has_own_group = !io::stdin().is_terminal();
        if has_own_group {
            command.process_group(0);
        }
        Ok(Self {
            child: command.spawn()?,
            has_own_group,
        })
    }

    pub fn ask_to_stop(&mut self) {
        self.signal(rustix::process::Signal::TERM);
    }

    fn kill(&mut self) {
        self.signal(rustix::process::Signal::KILL);
    }

    fn signal(&mut self, signal: rustix::process::Signal) {
        use rustix::process::{Pid, kill_process, kill_process_group};

        let pid = Pid::from_child(&self.child);
        let _ = match (self.is_running(), self.has_own_group) {
            (false, _) => Ok(()),
            (true, true) => kill_process_group(pid, signal),
            (true, false) => kill_process(pid, signal),
        };
    }
}

#[cfg(not(unix))]
impl Job {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let child = command.spawn()?;
        Ok(Self { child })
    }

    /// Windows has no gentler way that every program heeds.
    pub fn ask_to_stop(&mut self) {
        self.kill();
    }

    fn kill(&mut self) {
        if self.is_running() {
            let _ = self.child.kill();
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}
