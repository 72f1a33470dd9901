//! The demo's two child processes, from the side of the podhold that starts them.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, bail};
use tracer_core::model::Pid;

use crate::exit::Exit;

/// Dropping it ends the process.
pub struct Holder(Child);

impl Holder {
    /// Returns once it has its file open.
    pub fn start(mut role: Command) -> anyhow::Result<Self> {
        let child = role.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut holder = Self(child.context("cannot start the demo's holder")?);
        if let Some(ready) = &mut holder.0.stdout {
            let ready = ready.read_exact(&mut [0]);
            ready.context("the demo's holder did not open its file")?;
        }
        Ok(holder)
    }

    pub fn pid(&self) -> Pid {
        Pid(self.0.id())
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // Waiting closes its standard input, at which it ends.
        let _ = self.0.wait();
    }
}

/// How an attempt at teardown ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    Blocked,
    Done,
}

impl Attempt {
    pub fn by(mut role: Command) -> anyhow::Result<Self> {
        let status = role.status()?;
        match status.code() {
            Some(code) if code == Exit::Clear as i32 => Ok(Self::Done),
            Some(code) if code == Exit::Blocked as i32 => Ok(Self::Blocked),
            _ => bail!("the demo's stand-in for kubelet failed ({status})"),
        }
    }
}
