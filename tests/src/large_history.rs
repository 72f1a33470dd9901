//! A history that does not fit in a command's memory.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::json;

pub const LARGE_HISTORY_PODS: usize = 300;
const CALLS_OF_EACH: usize = 4;
/// Few long records are quicker to read than many short ones, in a build that is not optimised.
const PATH_BYTES: usize = 28 << 10;
/// Less than the history.
const MEMORY_LIMIT: u64 = 32 << 20;

/// 33 MiB of JSON Lines, in which the records of all pods are interleaved.
pub fn large_history() -> String {
    let path = format!("/{}", "x".repeat(PATH_BYTES));
    let line = |seq: usize| {
        let pod = seq % LARGE_HISTORY_PODS;
        let record = json!({
            "schema": 1, "type": "call", "time": "2026-01-01T00:00:00Z", "node": "node-a",
            "seq": seq + 1, "pod_uid": format!("uid-{pod}"), "namespace": "shop",
            "name": format!("web-{pod}"), "op": "umount", "error": "EBUSY", "path": "PATH",
        });
        format!("{record}\n").replace("PATH", &path)
    };
    (0..LARGE_HISTORY_PODS * CALLS_OF_EACH).map(line).collect()
}

/// Has the command fail if its heap and its stacks outgrow the limit.
pub fn with_little_memory(command: &mut Command) -> &mut Command {
    let limit = Rlimit {
        current: Some(MEMORY_LIMIT),
        maximum: Some(MEMORY_LIMIT),
    };
    // A thread's stack counts in full, however little of it is used.
    command.env("RUST_MIN_STACK", (512 << 10).to_string());
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Data, limit)?)) }
}
