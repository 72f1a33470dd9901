//! What takes a real Windows: ETW, and NTFS's rule for deleted files.
//!
//! As an administrator: `cargo test --test windows live:: -- --ignored --test-threads 1`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::windows::fs::OpenOptionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::stage::{Node, Run, SHARE_ALL, SHARE_READ_WRITE, open, podhold};

const DELETE: u32 = 0x1_0000;
const DELETE_ON_CLOSE: u32 = 0x0400_0000;

struct Watch(Child, Receiver<String>);

impl Watch {
    fn start(node: &Node) -> Self {
        let mut child = node
            .command(&["watch", "--calls"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (lines, (sender, receiver)) = (
            BufReader::new(child.stdout.take().unwrap()).lines(),
            mpsc::channel(),
        );
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let watch = Self(child, receiver);
        watch.until(|record| record["type"] == "start");
        watch
    }

    fn until(&self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let line = self
                .1
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .unwrap();
            println!("{line}");
            if let Some(record) = serde_json::from_str(&line).ok().filter(&is_wanted) {
                return record;
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn has_session() -> bool {
    Run::of(Command::new("logman.exe").args(["query", "-ets"]))
        .stdout
        .contains("podhold-")
}

#[test]
#[ignore = "needs real Windows"]
fn a_blocked_delete_is_traced_and_the_teardown_timed() {
    let node = Node::new();
    let watch = Watch::start(&node);
    let holder = node.holder("shipper.exe", open(&node.file(), SHARE_READ_WRITE));
    fs::remove_file(node.file()).unwrap_err();
    let finding = watch.until(|record| record["cause"] == "held" && record["basis"] == "observed");
    assert_eq!(finding["holders"][0]["pid"], holder.pid());
    assert_eq!(finding["call"]["error"], "STATUS_SHARING_VIOLATION");

    drop(holder);
    // This one opens each entry relative to its directory, as Go does.
    fs::remove_dir_all(node.pod()).unwrap();
    assert!(watch.until(|record| record["type"] == "teardown")["phases"]["volumes"].is_u64());
}

#[test]
#[ignore = "needs real Windows"]
fn a_deleted_log_that_is_open_names_its_shipper() {
    let node = Node::new();
    let _shipper = node.holder("shipper.exe", open(&node.log(), SHARE_ALL));
    // Unlike `remove_file` on newer systems, this leaves the name in place.
    drop(
        File::options()
            .access_mode(DELETE)
            .custom_flags(DELETE_ON_CLOSE)
            .open(node.log())
            .unwrap(),
    );
    assert_eq!(File::open(node.log()).unwrap_err().raw_os_error(), Some(5));
    assert_eq!(
        node.run(&["why"]).finding(1, "delete_pending")["holders"][0]["comm"],
        "shipper.exe"
    );
}

#[test]
#[ignore = "needs real Windows"]
fn the_session_of_a_killed_podhold_is_recovered() {
    let node = Node::new();
    drop(Watch::start(&node));
    assert!(has_session());
    assert_eq!(node.run(&["why", "--wait", "1s"]).status, 1);
    assert!(!has_session());
}

#[test]
#[ignore = "needs real Windows"]
fn doctors_capture_replays_its_staged_faults() {
    let node = Node::new();
    let capture = node.path("doctor.etl");
    Run::of(node.command(&["doctor", "--capture"]).arg(&capture)).json(0);
    let text = Run::of(podhold().args(["replay", "--all-paths"]).arg(&capture)).stdout;
    for words in [
        "held by  log-shipper.exe",
        "vhd_attach",
        "vhd_detach",
        "torn down in",
    ] {
        assert!(text.contains(words), "no {words} in {text}");
    }
}
