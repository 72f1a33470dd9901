//! The commands around the verdict. Wine refuses to trace, which tests the way that fails.

use std::fs;

use crate::stage::{Node, Run, SHARE_READ_WRITE, is_wine, open, podhold};

#[test]
fn the_text_leads_with_the_answer() {
    let node = Node::new();
    let holder = node.holder("shipper.exe", open(&node.file(), SHARE_READ_WRITE));
    let text = node.run(&["why", "-o", "text"]).stdout;
    assert!(
        text.starts_with("shop/web-0") && text.contains("stuck, waiting for its volumes"),
        "{text}"
    );
    assert!(
        text.contains(&format!("held by  shipper.exe (pid {})", holder.pid())),
        "{text}"
    );
}

#[test]
fn a_wrong_option_is_named() {
    let node = Node::new();
    let missing = node.path("missing").display().to_string();
    for option in [
        "--kubelet-root",
        "--pod-logs",
        "--runtime-root",
        "--runtime-state",
    ] {
        let run = node.run(&["why", option, &missing]);
        assert!(
            run.status == 2 && run.stderr.contains(option) && run.stderr.contains("missing"),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn a_runtime_that_does_not_answer_is_said() {
    let run = Node::new().run(&[
        "holders",
        "--runtime-endpoint",
        "npipe:////./pipe/podhold-test-nobody",
    ]);
    assert!(
        run.json(0)["gaps"]
            .to_string()
            .contains("podhold-test-nobody"),
        "{}",
        run.stdout
    );
}

#[test]
fn the_demo_names_its_holder_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let run = Run::of(podhold().arg("demo").env("TMP", scratch.path()));
    assert!(
        run.status == 0 && run.stdout.contains("held by  log-shipper.exe"),
        "{}{}",
        run.stdout,
        run.stderr
    );
    assert!(run.stdout.contains("cleared"), "{}", run.stdout);
    assert_eq!(
        run.stdout.contains("torn down in"),
        !is_wine(),
        "{}{}",
        run.stdout,
        run.stderr
    );
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
    assert_eq!(
        Run::of(podhold().args(["demo-role", "tear-down"])).status,
        2
    );
}

#[test]
fn doctor_says_what_works() {
    let run = Node::new().run(&["doctor"]);
    let report = run.json(if is_wine() { 2 } else { 0 });
    let checks = report["checks"].as_array().unwrap();
    let status = |name: &str| &checks.iter().find(|check| check["name"] == name).unwrap()["status"];
    assert_eq!(status("holder scan"), "ok");
    assert_eq!(status("probes"), if is_wine() { "failed" } else { "ok" });
    assert_eq!(
        status("disk events"),
        if is_wine() { "limited" } else { "ok" }
    );
}

#[test]
fn where_tracing_is_refused_watch_exits_2() {
    if is_wine() {
        let run = Node::new().run(&["watch"]);
        assert!(
            run.status == 2 && run.stderr.contains("refused the ETW session"),
            "{}",
            run.stderr
        );
    }
}
