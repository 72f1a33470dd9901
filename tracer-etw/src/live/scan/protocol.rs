//! Asking a helper process for the node's open files.
//!
//! A question about a handle can hang for ever, and only ending the process frees its thread and
//! its copy of the handle. The helper reads one request, and writes a line for each report.

use std::io::{self, BufRead, BufReader, Write};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracer_core::model::{NodePath, Pid};
use tracer_core::node::observation::{Usage, WindowsPlan};
use windows_sys::Win32::System::Threading::DETACHED_PROCESS;

use crate::live::sys::file::Deletability;
use crate::paths::Aliases;

/// The helper's own limit.
pub const SCAN_TIME: Duration = Duration::from_secs(5);
/// After this it is ended.
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub aliases: Vec<(String, String)>,
    pub directories: Vec<String>,
    /// Where files may be opened.
    pub settled: Vec<String>,
    pub refused: Vec<String>,
    pub wants_disks: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HelperReport {
    File {
        pid: Pid,
        usage: Usage,
        path: String,
        is_delete_pending: bool,
    },
    /// The file system says that this process uses the file, but not how.
    User {
        pid: Pid,
        path: String,
    },
    Probed {
        path: String,
        deletability: Deletability,
    },
    Disk {
        path: String,
        created: Option<Timestamp>,
    },
    /// The process's handles may not be looked at.
    Denied(Pid),
    /// A question about one of the process's handles or mappings got no answer.
    Hung(Pid),
    DisksUnknown(String),
    Failed(String),
    Done,
}

impl Request {
    pub fn new(
        aliases: &Aliases,
        plan: &WindowsPlan,
        settled: &[NodePath],
        wants_disks: bool,
    ) -> Self {
        let text = |path: &NodePath| path.to_text().into_owned();
        Self {
            aliases: aliases
                .iter()
                .map(|(alias, real)| (text(alias), text(real)))
                .collect(),
            directories: plan.directories.iter().map(text).collect(),
            settled: settled.iter().map(text).collect(),
            refused: plan.refused.iter().map(text).collect(),
            wants_disks,
        }
    }
}

/// What the helper found, as far as it got.
pub fn ask(arguments: &[&str], request: &Request) -> Vec<HelperReport> {
    let mut reports = Vec::new();
    let helper = env::current_exe().and_then(|program| {
        let mut command = Command::new(program);
        // Without a console it is spared the operator's Ctrl-C, which podhold may outlive.
        command.args(arguments).creation_flags(DETACHED_PROCESS);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
    });
    let result = helper.and_then(|helper| converse(helper, request, DEADLINE, &mut reports));
    reports.extend(
        result
            .err()
            .map(|error| HelperReport::Failed(error.to_string())),
    );
    reports
}

fn converse(
    mut helper: Child,
    request: &Request,
    limit: Duration,
    reports: &mut Vec<HelperReport>,
) -> io::Result<()> {
    let deadline = Instant::now() + limit;
    let (pipes, request) = (
        helper.stdin.take().zip(helper.stdout.take()),
        serde_json::to_vec(request)?,
    );
    let (sender, lines) = mpsc::channel();
    // Either pipe can block, until the helper is ended.
    let reader = thread::Builder::new().spawn(move || {
        let (mut input, output) = pipes?;
        input.write_all(&request).ok()?;
        drop(input);
        let mut lines = BufReader::new(output).lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line)).ok()
    });
    let result = reader.and_then(|_| {
        loop {
            match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => match serde_json::from_str(&line) {
                    Ok(HelperReport::Done) => return Ok(()),
                    report => reports.extend(report),
                },
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    return Err(io::Error::other(format!(
                        "the scan did not end in {} s",
                        limit.as_secs()
                    )));
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("the scan's process ended early"));
                }
            }
        }
    });
    // Nothing waits for it, as a driver can keep even an ended process from going.
    let _ = helper.kill();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROLE: &str = "PODHOLD_TEST_HELPER";

    /// Does nothing unless it is started as the other tests' helper.
    #[test]
    #[ignore = "the other tests run it in a process of its own"]
    fn helper() {
        let Ok(role) = env::var(ROLE) else { return };
        io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
        writeln!(io::stdout(), "\n{{\"Denied\":8}}").unwrap();
        if role == "hang" {
            thread::sleep(Duration::from_secs(600));
        }
    }

    fn converse_with(role: &str, limit: Duration) -> (String, Vec<HelperReport>) {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--ignored", "protocol::tests::helper"])
            .env(ROLE, role);
        let helper = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let request = Request::new(&Aliases::default(), &WindowsPlan::default(), &[], false);
        let mut reports = Vec::new();
        (
            converse(helper, &request, limit, &mut reports)
                .unwrap_err()
                .to_string(),
            reports,
        )
    }

    #[test]
    fn a_helper_that_hangs_is_given_up() {
        assert_eq!(
            converse_with("hang", Duration::from_secs(1)).0,
            "the scan did not end in 1 s"
        );
    }

    #[test]
    fn what_a_helper_found_before_it_ended_is_kept() {
        let (error, reports) = converse_with("end", Duration::from_secs(600));
        assert_eq!(error, "the scan's process ended early");
        assert!(
            matches!(reports[..], [HelperReport::Denied(Pid(8))]),
            "{reports:?}"
        );
    }
}
