//! The JSON fields, routes and metrics of each release are still there, and its checkpoints resume.

use std::fs;

use podhold_tests::{Actor, Json, Listing, Response, Watch, eventually, fetch, releases};
use serde_json::{Value, json};

use super::Site;
use crate::stage::{Api, Pod, PodCgroup, PodObject, make_file, mounts};

/// Adds each metric with its type, and each series with the names of its labels.
fn add_metrics(listing: &mut Listing, metrics: &Response) {
    for line in metrics.body.lines() {
        if let Some(declaration) = line.strip_prefix("# TYPE ") {
            listing.add(format!("metric {declaration}"));
        } else if let Some((name, labels)) = line.split_once('{').filter(|_| !line.starts_with('#'))
        {
            for label in labels.split("\",") {
                let label = label.split('=').next().unwrap();
                listing.add(format!("metric {name} has the label {label}"));
            }
        }
    }
}

#[test]
fn every_json_field_route_and_metric_is_kept() {
    let mut site = Site::new();
    let pod = site.node.pod("web-0");
    let volume = pod.memory_volume("cache");
    let shipper = site.node.pod("shipper");
    let cgroup = PodCgroup::new(&shipper);
    let mut container = cgroup.start_container();
    container.process.open(volume.join("data"));
    let objects = [&pod, &shipper].map(PodObject::running);
    let api = Api::start(&mut site.node, objects);
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    api.put(PodObject::completed(&pod).deleted(30));
    for attempts in 1..=2 {
        mounts::assert_busy(&volume);
        stream.wait_for(json!({"cause": "held", "call": {"attempts": attempts}}));
    }

    let mut listing = Listing::default();
    let (podhold, path) = (&site.node.podhold, volume.to_str().unwrap());
    for (name, arguments, status) in [
        ("why", &["why", "--no-daemon"][..], 1),
        ("why-through-the-daemon", &["why"], 1),
        ("holders-of-a-pod", &["holders", &pod.uid], 0),
        ("holders-of-a-path", &["holders", path], 0),
        ("doctor", &["doctor"], 0),
    ] {
        listing.add_fields(name, &podhold.json(arguments).exits(status).json());
    }
    for route in [
        "/v1/info",
        "/v1/pods",
        "/v1/pods/",
        "/v1/why?pod=web-0&format=json",
    ] {
        listing.add_fields(&format!("GET {route} "), &daemon.get(route).json());
    }
    let mut one_pod = daemon.get(&format!("/v1/pods/{}", pod.uid)).json();
    // Its records are listed below.
    one_pod["pods"][0]["timeline"]
        .as_array_mut()
        .unwrap()
        .clear();
    listing.add_fields("GET /v1/pods/UID ", &one_pod);
    for route in ["/healthz", "/readyz", "/v1/why?format=text"] {
        listing.add(format!("GET {route} gives {}", daemon.get(route).status));
    }
    let headers = fetch(daemon.request("/v1/why").arg("--head")).body;
    for header in headers.lines().filter(|it| it.starts_with("podhold-")) {
        listing.add(format!("HEAD /v1/why gives {header}"));
    }

    // A teardown's record has the time of that only if the daemon has heard of it by then.
    api.remove(&pod);
    eventually("the daemon to hear that the object has gone", || {
        (daemon.pod(&pod.uid)["state"] == "leftover").then_some(())
    });
    drop(container);
    site.kubelet.tear_down(&pod);
    let query = format!("pod_uid={}&after=0&format=json", pod.uid);
    Watch::follow(&mut daemon.request(&format!("/v1/stream?{query}")))
        .wait_for(json!({"type": "teardown"}));
    daemon.await_metric("podhold_teardown_duration_seconds_count", |it| it > 0.0);
    add_metrics(&mut listing, &daemon.get("/metrics"));
    daemon.stop();
    for record in site.history().items() {
        listing.add_fields(&format!("record {}", record["type"].text()), record);
    }
    listing.assert_covers_every_release("outputs");
}

/// The last checkpoint of the pod `name`.
fn checkpoint_of(entries: &Value, name: &str) -> Value {
    let all = entries.all(json!({"memo": {"name": name}}));
    all.last().unwrap()["memo"].clone()
}

/// The teardown that the release had under way goes on, with all that the release knew of it.
#[test]
fn a_teardown_that_a_release_began_is_finished() {
    for release in releases() {
        let mut site = Site::new();
        let stored = fs::read_to_string(release.join("stuck-daemon/pods.state")).unwrap();
        let root = site.node.root.strip_prefix("/").unwrap().to_str().unwrap();
        let stored = stored.replace("var/lib/kubelet", root);
        make_file(site.state.join("pods.state"), &stored);
        let entries = Value::from_iter(stored.lines().map(|it| it.parse::<Value>().unwrap()));
        let last = entries.items().last().unwrap();
        let checkpoint = checkpoint_of(&entries, "held");
        let timeline = &checkpoint["teardown"]["timeline"];
        let attempts = checkpoint["teardown"]["failures"][0]["attempts"].number();

        // Nothing on the node has its name any more.
        let pod = Pod::new(&site.node, checkpoint["pod_uid"].text(), "", "");
        make_file(pod.dir.join("containers/app/0a1b2c3d"), "");
        let volume = pod.memory_volume("cache");
        let mut holder = Actor::named("holder");
        holder.chdir(&volume);

        let daemon = site.start(&[]);
        let call = json!({"op": "umount", "error": "EBUSY", "attempts": attempts});
        let held = json!({"cause": "held", "basis": "observed", "path": volume, "call": call});
        daemon.pod(&pod.uid).assert_matches(json!({
            "namespace": "default", "name": "held", "state": "stuck",
            "findings": [held],
        }));
        let mut stream = daemon.stream("after=0");
        stream.wait_for(json!({"type": "start", "seq": last["seq"].number() + 1}));
        stream.wait_for(json!({"where": "not_running", "pod_uid": null, "since": last["time"]}));
        // The other pods went meanwhile, and what was wrong with them is cleared by name.
        for (name, cause) in [("finalized", "finalizer"), ("sealed", "undeletable")] {
            stream.wait_for(json!({"name": name, "cause": cause, "cleared": true}));
        }
        mounts::assert_busy(&volume);
        stream.wait_for(json!({"pod_uid": pod.uid, "call": {"attempts": attempts + 1}}));

        drop(holder);
        site.kubelet.tear_down(&pod);
        let teardown = stream.wait_for(json!({"type": "teardown", "pod_uid": pod.uid}));
        let between = |start: &Value, end: &Value| end.number() - start.number();
        let span = |name: &str| between(&timeline[name]["start"], &timeline[name]["end"]);
        teardown.assert_matches(json!({
            "teardown_started_at": timeline.field("pinned_start"),
            "start_marker": "delete_request", "reason": "deleted", "finished": true,
            "phases": {
                "containers": between(&timeline["requested"], &timeline["last_exit"]),
                "rootfs": span("rootfs"),
                "sandbox": span("sandbox"),
            },
        }));
        let log = daemon.stop().stderr;
        assert!(!log.contains("pods.state"), "{log}");
    }
}
