//! Culprits that lie behind a holder, which only waits for them.

use podhold_tests::{Actor, Json};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::fuse::{fuse_server, hang};
use super::{Case, held_by, with};

/// A process holds the pod's volume, and waits for a FUSE mount that is not the pod's. Gives the
/// server and the holder.
fn hung_holder(case: &Case) -> (Actor, Actor) {
    let share = case.node.outside("share");
    let (mut server, mut holder) = (fuse_server(&share), Actor::named("backup"));
    holder.chdir(case.pod.memory_volume("cache"));
    case.cold(held_by(&holder));
    hang(&mut holder, &mut server, &share);
    (server, holder)
}

fn pids(finding: &Value) -> Vec<i64> {
    let links = finding["chain"].items().iter().skip(1);
    links.filter_map(|link| link["pid"].as_i64()).collect()
}

#[test]
fn a_holder_waits_for_a_hung_fuse_server() {
    let mut case = Case::new();
    let (server, holder) = hung_holder(&case);
    let culprit = json!({"kind": "file_server", "pid": server.pid()});
    let finding = case.cold_and_live(with(held_by(&holder), json!({"culprit": culprit})));
    assert_eq!(pids(&finding), [holder.pid(), server.pid()].map(i64::from));

    case.take_next_step(&finding, &case.pod.dir);
    case.finish_teardown();
    drop(server);
}

#[test]
fn the_server_behind_a_holder_is_stopped() {
    let case = Case::new();
    let (server, holder) = hung_holder(&case);
    server.stop();
    let step = format!("kill -CONT {}", server.pid());
    let blame = json!({"culprit": {"pid": server.pid()}, "next_step": step});
    case.cold_and_live(with(held_by(&holder), blame));
    server.signal(Signal::CONT);
    drop(server);
}
