//! No command needs memory for the whole history.

use std::fs::File;
use std::process::{Command, Stdio};

use podhold_tests::{LARGE_HISTORY_PODS, Running, large_history, run, with_little_memory};

use super::Site;
use crate::stage::make_file;

#[test]
fn history_and_bundle_take_less_memory_than_the_history_with_and_without_the_daemon() {
    let site = Site::new();
    make_file(site.state.join("history-00000001.jsonl"), large_history());
    let saved = site.node.scratch.join("saved");
    let count = |arguments: &[&str], filter: &str| {
        let mut podhold = site.node.podhold.command(arguments);
        podhold
            .arg("--state-dir")
            .arg(&site.state)
            .stdin(Stdio::null());
        let file = File::create(&saved).unwrap();
        let running = Running::start_writing_to(with_little_memory(&mut podhold), file);
        running.finish().exits(0);
        let counted = run(Command::new("sh").args(["-c", filter]).arg(&saved));
        assert_eq!(counted.stdout.trim(), LARGE_HISTORY_PODS.to_string());
    };
    count(&["history", "-o", "json"], r#"grep -c '"timeline"' "$0""#);
    let _daemon = site.start(&["--history-size", "1Gi"]);
    count(&["history"], r#"grep -c shop/web- "$0""#);
    count(
        &["bundle", "-f", "-"],
        r#"tar xzOf "$0" | grep -c '"timeline"'"#,
    );
}
