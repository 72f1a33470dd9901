//! `snapshot`, and `why` and `holders` with `--from`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

use podhold_tests::{Actor, Json, Outcome, Running, eventually, podhold_binary, run};
use serde_json::{Value, json};

use super::Stuck;
use crate::stage::{Api, Kubelet, Node, PodCgroup, PodObject, make_file, mounts};

const NOBODY: u32 = 65534;

fn save(node: &Node) -> String {
    let file = node.outside("bug").join("snapshot.json.gz");
    let file = file.to_str().unwrap().to_owned();
    node.podhold
        .text(&["snapshot", "-f", &file])
        .exits(0)
        .says(&file);
    file
}

/// With none of the options that find the node.
fn replay(file: &str, arguments: &[&str]) -> Outcome {
    let mut podhold = Command::new(podhold_binary());
    run(podhold.env_clear().args(arguments).args(["--from", file]))
}

fn unpacked(file: &str) -> String {
    run(Command::new("gzip").args(["-dc", file]))
        .exits(0)
        .stdout
}

/// Two runs differ in their clocks, and in nothing else.
fn without_times(mut document: Value) -> Value {
    match &mut document {
        Value::Object(fields) => {
            fields.retain(|name, _| !name.ends_with("_ns") && name != "since");
            fields
                .values_mut()
                .for_each(|it| *it = without_times(it.take()));
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|it| *it = without_times(it.take())),
        _ => {}
    }
    document
}

#[test]
fn each_question_gets_the_live_answer_after_the_node_has_gone() {
    let stuck = Stuck::new();
    let running = stuck.node.pod("db-0");
    let mut reader = Actor::named("backup");
    reader.open(running.secret("token").join("data"));
    let cgroup = PodCgroup::new(&running);
    let container = cgroup.start_container();
    let volume = stuck.volume.to_str().unwrap().to_owned();
    let questions: [(&[&str], i32); 6] = [
        (&["why"], 1),
        (&["why", "shop/web-0"], 1),
        (&["why", "db-0"], 0),
        (&["holders"], 0),
        (&["holders", "db-0"], 0),
        (&["holders", &volume], 0),
    ];
    let live = questions.map(|(words, status)| stuck.node.podhold.json(words).exits(status).json());
    live[2]["pods"].only(json!({"findings": [{"holders": [{"pid": reader.pid()}]}]}));
    let kept = tempfile::tempdir().unwrap();
    let file = kept.path().join("saved");
    fs::copy(save(&stuck.node), &file).unwrap();
    drop((container, cgroup, reader, stuck));

    let file = file.to_str().unwrap();
    for ((words, status), live) in questions.into_iter().zip(live) {
        let replayed = replay(file, &[words, &["-o", "json"]].concat()).exits(status);
        assert_eq!(
            without_times(replayed.json()),
            without_times(live),
            "{words:?}"
        );
    }
    replay(file, &["why"]).says("fluent-bit");
    replay(file, &["why", "web-9"])
        .exits(2)
        .complains("no pod \"web-9\"");
    replay(file, &["holders", "/etc"])
        .exits(2)
        .complains("belongs to no pod");
}

#[test]
fn a_retry_that_was_waited_for_is_in_the_snapshot() {
    let stuck = Stuck::new();
    let file = stuck.node.outside("bug").join("waited");
    let file = file.to_str().unwrap();
    let arguments = ["snapshot", "-f", file, "--wait", "10m"];
    let mut snapshot = Running::start(&mut stuck.node.podhold.command(&arguments));
    eventually("snapshot to see a retry", || {
        mounts::assert_busy(&stuck.volume);
        snapshot.has_ended().then_some(())
    });
    snapshot.finish().exits(0);
    let answer = replay(file, &["why", "-o", "json"]).exits(1).json();
    answer["pods"].only(json!({"findings": [{
        "cause": "held", "basis": "observed", "call": {"op": "umount", "error": "EBUSY"},
        "holders": [{"pid": stuck.holder.pid()}],
    }]}));
}

#[test]
fn no_secret_is_saved_and_the_hook_is_still_recognised() {
    const HOOK: [&str; 3] = ["/hooks/drain", "--token", "hunter2-hook"];
    let mut node = Node::new();
    let _kubelet = Kubelet::start(&node);
    let pod = node.pod("web-0");
    make_file(pod.secret("token").join("password"), "hunter2-contents");
    let share = crate::stage::make_dir(pod.volume_path("csi", "share").join("mount"));
    mounts::mount("//ann:hunter2-source@files/share", &share, "tmpfs", "");
    let cgroup = PodCgroup::new(&pod);
    let container = cgroup.start_container();
    let hook = Actor::posing_as(&HOOK);
    container.admit(&hook);
    let object = PodObject::running(&pod).with_prestop_hook(&HOOK);
    let _api = Api::start(&mut node, [object.deleted(300)]);

    let file = save(&node);
    let text = unpacked(&file);
    assert!(text.contains("/hooks/drain") && text.contains("//***@files/share"));
    assert_eq!(text.find("hunter2").map(|at| &text[at - 80..at + 20]), None);
    let answer = replay(&file, &["why", "-o", "json"]).exits(0).json();
    answer["pods"].only(json!({"findings": [{"cause": "prestop_hook"}]}));
}

#[test]
fn the_file_is_private_and_is_never_written_through_a_link() {
    let stuck = Stuck::new();
    let directory = stuck.node.outside("bug");
    let snapshot = |path: &Path| {
        stuck
            .node
            .podhold
            .text(&["snapshot", "-f", path.to_str().unwrap()])
    };

    let planted = make_file(directory.join("planted"), "earlier");
    fs::set_permissions(&planted, Permissions::from_mode(0o666)).unwrap();
    chown(&planted, Some(NOBODY), None).unwrap();
    let second_name = directory.join("second-name");
    fs::hard_link(&planted, &second_name).unwrap();
    snapshot(&planted).exits(0);
    assert_eq!(
        fs::metadata(&planted).unwrap().permissions().mode() & 0o777,
        0o600
    );

    let link = directory.join("link");
    symlink(&second_name, &link).unwrap();
    snapshot(&link).exits(2).complains("symbolic link");
    snapshot(&directory)
        .exits(2)
        .complains("not a regular file");
    snapshot(&directory.join("absent/file"))
        .exits(2)
        .complains("cannot create");
    assert_eq!(fs::read_to_string(second_name).unwrap(), "earlier");
    assert_eq!(fs::read_dir(directory).unwrap().count(), 3);
}
