//! A running `podhold daemon`, and curl as its client.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use crate::{Outcome, Running, Watch, eventually, run};

/// Dropping it is `kill -9`.
pub struct Daemon {
    pub process: Running,
    pub socket: PathBuf,
}

#[derive(Debug)]
pub struct Response {
    /// 0 if there was none.
    pub status: u16,
    pub body: String,
}

impl Response {
    /// Panics unless the status is `status` and the body holds `text`.
    #[track_caller]
    pub fn is(self, status: u16, text: &str) -> Self {
        assert!(
            self.status == status && self.body.contains(text),
            "expected {status} and {text:?} in {self:#?}"
        );
        self
    }

    /// The body of a success.
    #[track_caller]
    pub fn json(self) -> Value {
        self.is(200, "").body.parse().expect("a body in JSON")
    }

    /// The value of the Prometheus series that is spelt `series`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let value = |line: &str| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok();
        let value = self.body.lines().find_map(value);
        value.unwrap_or_else(|| panic!("no {series} in\n{}", self.body))
    }
}

/// With no proxy and none of the developer's settings.
pub fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--disable",
        "--noproxy",
        "*",
        "--silent",
        "--globoff",
        "--no-buffer",
    ]);
    curl
}

/// Runs a [`curl`] command.
#[track_caller]
pub fn fetch(curl: &mut Command) -> Response {
    let mut body = run(curl.args(["--write-out", "%{http_code}"])).stdout;
    let status = body.split_off(body.len() - 3).parse().expect("a status");
    Response { status, body }
}

impl Daemon {
    /// Whether the system call hooks are attached, by the kernel's own word on the daemon's links.
    pub fn is_hooked(&self) -> bool {
        let links = std::fs::read_dir(format!("/proc/{}/fdinfo", self.process.pid())).unwrap();
        let mut links = links.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
        links.any(|link| link.contains("sys_enter"))
    }

    /// Starts `command`, which listens on `socket`, and waits until it is ready.
    #[track_caller]
    pub fn start(command: &mut Command, socket: &Path) -> Self {
        Self::start_until(command, socket, "/readyz")
    }

    /// Waits until `path` answers.
    #[track_caller]
    pub fn start_until(command: &mut Command, socket: &Path, path: &str) -> Self {
        let mut daemon = Self {
            process: Running::start(command.stdin(Stdio::null())),
            socket: socket.to_owned(),
        };
        let is_up = eventually("the daemon", || {
            if daemon.process.has_ended() {
                Some(false)
            } else {
                (daemon.get(path).status == 200).then_some(true)
            }
        });
        assert!(is_up, "the daemon has ended\n{}", daemon.process.finish());
        daemon
    }

    pub fn request(&self, path: &str) -> Command {
        let mut curl = curl();
        curl.arg("--unix-socket").arg(&self.socket);
        curl.arg(format!("http://localhost{path}"));
        curl
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        fetch(&mut self.request(path))
    }

    /// One pod's verdict, with its timeline.
    #[track_caller]
    pub fn pod(&self, uid: &str) -> Value {
        self.get(&format!("/v1/pods/{uid}")).json()["pods"][0].take()
    }

    /// Follows the stream. The query must let a `start` record through.
    #[track_caller]
    pub fn stream(&self, query: &str) -> Watch {
        Watch::start(&mut self.request(&format!("/v1/stream?{query}")))
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, wanted: impl Fn(f64) -> bool) {
        eventually(series, || {
            wanted(self.get("/metrics").metric(series)).then_some(())
        });
    }

    /// Sends SIGTERM, and checks that it exits 0.
    #[track_caller]
    pub fn stop(self) -> Outcome {
        self.process.signal(Signal::TERM);
        self.process.finish().exits(0)
    }
}
