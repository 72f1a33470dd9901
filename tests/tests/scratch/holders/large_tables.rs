//! Processes with more descriptors than the iterator over tasks takes in one visit.

use podhold_tests::{Actor, Json, syscall};
use serde_json::json;

use super::{Scene, holder_of};
use crate::stage::mounts;

#[test]
fn every_hold_of_a_greedy_process_is_counted_and_no_later_one_is_lost() {
    const COUNT: u64 = 400;
    let scene = Scene::new();
    let mut greedy = Actor::start();
    let first = greedy.open(&scene.file);
    (1..COUNT).for_each(|_| _ = greedy.must(syscall!(SYS_dup, first)));
    let other = scene.pod.secret("token");
    greedy.open(&other);
    let (modest, mut visitor) = (holder_of(&scene.file), Actor::start());
    visitor.chdir(&scene.volume);

    let holders = scene.holders();
    mounts::assert_busy(&scene.volume);
    let listed = holders.all(json!({"pid": greedy.pid(), "path": scene.file}));
    let counts = listed.iter().map(|it| 1 + it["more"].as_u64().unwrap_or(0));
    assert_eq!(counts.sum::<u64>(), COUNT, "{holders:#}");
    holders.only(json!({"pid": greedy.pid(), "path": other}));
    holders.only(json!({"pid": modest.pid(), "path": scene.file}));
    holders.only(json!({"pid": visitor.pid(), "kind": "cwd"}));
}

#[test]
fn a_descriptor_behind_queues_that_take_too_long_for_one_visit() {
    let scene = Scene::new();
    let mut holder = Actor::start();
    let socket = scene.node.outside("sockets").join("full");
    let listener = holder.listen(&socket);
    // Each connection that waits is a step, at each of the listener's descriptors.
    for _ in 0..300 {
        let connection = holder.connect(&socket);
        holder.close(connection);
    }
    (0..300).for_each(|_| _ = holder.must(syscall!(SYS_dup, listener)));
    holder.open(&scene.file);
    scene.assert_blocked_by(holder, "fd");
}

#[test]
fn verbose_names_the_process_for_which_the_scan_starts_again() {
    let scene = Scene::new();
    let mut greedy = Actor::start();
    let first = greedy.open(&scene.file);
    (1..400).for_each(|_| _ = greedy.must(syscall!(SYS_dup, first)));

    let arguments = ["holders", "-v", &scene.pod.uid];
    let outcome = scene.node.podhold.text(&arguments).exits(0);
    let reason = format!("process {} holds too much for one step", greedy.pid());
    assert!(outcome.stderr.contains(&reason), "{outcome}");
}
