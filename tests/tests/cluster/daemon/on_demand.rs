//! A daemon at rest still traces each real teardown from start to end.

use podhold_tests::{Daemon, Json, eventually};
use serde_json::json;
use xtask::lab::PodSpec;

use crate::stage::{Pod, on_own_node, podhold};

fn await_rest(daemon: &Daemon) {
    eventually("the hooks to be detached", || {
        (!daemon.is_hooked()).then_some(())
    });
}

#[test]
fn a_deletion_is_seen_whole_with_the_api_server_and_without() {
    on_own_node(|| {
        for (name, option) in [
            ("with", "--no-events"),
            ("without", "--no-kubelet-kubeconfig"),
        ] {
            let pod = Pod::start(PodSpec::named(name).memory_volume("cache"));
            let state = format!("--state-dir=/run/{name}");
            let mut command = podhold(&["daemon", "--attach=tracepoint", option, &state]);
            let daemon = Daemon::start(&mut command, "/run/podhold/podhold.sock".as_ref());
            let mut stream = daemon.stream("");
            await_rest(&daemon);

            pod.delete();
            let teardown = stream.wait_for(pod.record("teardown", json!({})));
            teardown.assert_matches(json!({"complete": true}));
            assert_eq!(
                teardown["phases"].as_object().unwrap().len(),
                6,
                "{teardown}"
            );
            await_rest(&daemon);
            daemon.stop();
        }
    });
}
