//! A secret in another program's error reaches nothing that podhold prints, stores or sends.

use std::fs::{self, File};
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;
use podhold_tests::{Actor, Collector, Daemon, eventually, podhold_binary, run};
use serde_json::json;

use crate::stage::{
    Api, CSI_DRIVER, CsiVolume, Kubelet, Node, Pod, PodObject, random_hex, start_csi_driver,
};

const SECRET: &str = "0pen5esame";
/// The words after the secrets, which must stay.
const REASON: &str = "the array is offline";

fn drivers_error() -> String {
    let words = r#"sent {"user":"ops","password":"a\" §"} with Authorization: Bearer § and
        secrets:{key:"a" value:"§"} map[apiKey:§] --token § to https://ops:§@array/v1?sig=§"#;
    format!("{}: {REASON}", words.replace('§', SECRET).replace('\n', ""))
}

#[track_caller]
fn assert_masked(place: &str, text: &str) {
    assert!(!text.contains(SECRET), "{place} has the secret: {text}");
    assert!(text.contains(REASON), "{place} lacks the error: {text}");
}

fn unzipped(file: &Path) -> String {
    let bytes = Command::new("gzip").arg("-dc").arg(file).output().unwrap();
    String::from_utf8_lossy(&bytes.stdout).into_owned()
}

/// A pod whose CSI volume stays mounted.
struct Scene {
    _kubelet: Kubelet,
    _driver: Actor,
    log: PathBuf,
    handle: String,
    pod: Pod,
    node: Node,
}

impl Scene {
    fn new() -> Self {
        let node = Node::new();
        let pod = node.pod("web-0");
        let mount = CsiVolume::mounted(&node, &pod).mount;
        let name = mount.parent().unwrap().file_name().unwrap().display();
        let mut kubelet = Kubelet::start(&node);
        kubelet.log_to_file(&node);
        Self {
            _kubelet: kubelet,
            _driver: start_csi_driver(&node),
            log: node.scratch.join("log/kubelet.log"),
            handle: format!("vol-{name}"),
            pod,
            node,
        }
    }

    /// Logs that the driver has refused the unmount with these words.
    fn fail(&self, words: &str) {
        let (uid, handle) = (&self.pod.uid, &self.handle);
        let error = format!(
            "UnmountVolume.TearDown failed for volume \"data\" (UniqueName: \
             \"kubernetes.io/csi/{CSI_DRIVER}^{handle}\") pod \"{uid}\" (UID: \"{uid}\") : \
             rpc error: code = Internal desc = {words}"
        );
        let time = Timestamp::now().strftime("%m%d %T%.6f");
        let mut log = File::options().append(true).open(&self.log).unwrap();
        let line = format!("E{time}     812 nestedpendingoperations.go:348] {error}\n");
        log.write_all(line.as_bytes()).unwrap();
    }
}

#[test]
fn a_drivers_error_is_masked_in_answers_and_files() {
    let scene = Scene::new();
    scene.fail(&drivers_error());
    let podhold = &scene.node.podhold;
    assert_masked("why", &podhold.text(&["why"]).stdout);
    assert_masked("why as JSON", &podhold.json(&["why"]).stdout);
    let mut logs = Command::new(podhold_binary());
    assert_masked("logs", &run(logs.arg("logs").arg(&scene.log)).stdout);
    for command in [&["snapshot"][..], &["bundle", &scene.pod.uid]] {
        let file = scene.node.scratch.join(format!("{}.gz", command[0]));
        podhold.text(&[command, &["-f", file.to_str().unwrap()]].concat());
        assert_masked(command[0], &unzipped(&file));
    }
}

#[test]
fn a_long_error_is_masked_before_it_is_cut() {
    let scene = Scene::new();
    let passphrase = format!("{SECRET} ").repeat(5000);
    scene.fail(&format!(r#"{{"passphrase":"{passphrase}"}}: {REASON}"#));
    assert_masked("why", &scene.node.podhold.json(&["why"]).stdout);
}

#[test]
fn a_drivers_error_is_masked_in_all_that_the_daemon_keeps_and_sends() {
    let mut scene = Scene::new();
    let object = PodObject::completed(&scene.pod).overdue();
    let api = Api::start(&mut scene.node, [object]);
    let host = u32::from_str_radix(&random_hex(4), 16).unwrap();
    let address = Ipv4Addr::from(0x7f02_0001 | host << 1 & 0xfffe);
    let python = xtask::deploy::otlp_python().unwrap();
    let mut collector = Collector::start(&python, address, json!({}));
    let (socket, state) = (scene.node.scratch.join("sock"), scene.node.outside("state"));
    scene.node.podhold.set("--socket", &socket);
    let mut command = scene.node.podhold.command(&["daemon", "--event-details"]);
    let endpoint = Collector::endpoint(address, "http/protobuf");
    command
        .arg("--state-dir")
        .arg(&state)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
    scene.fail(&drivers_error());
    let daemon = Daemon::start(&mut command, &socket);

    let span = collector.wait_for(json!({"name": "finding: csi_error"}));
    assert_masked("the span", &span.to_string());
    let events = eventually("an Event", || {
        // kubelet goes on failing.
        scene.fail(&drivers_error());
        Some(api.requests("/events")).filter(|events| !events.is_empty())
    });
    assert_masked("the Event", &events[0].body.to_string());
    assert_masked("the API", &daemon.get("/v1/pods").body);
    let said = daemon.stop();
    assert_masked("the log", &(said.stdout + &said.stderr));
    let files = fs::read_dir(&state).unwrap().map(|it| it.unwrap().path());
    let kept = files.filter_map(|file| fs::read_to_string(file).ok());
    assert_masked("the state directory", &kept.collect::<String>());
}

#[test]
fn the_api_servers_error_is_masked() {
    let mut node = Node::new();
    let api = Api::start(&mut node, []);
    let status = json!({"kind": "Status", "code": 500, "message": drivers_error()});
    api.answer("/pods", 500, status);
    assert_masked(
        "why",
        node.podhold.json(&["why"]).json()["gaps"]
            .to_string()
            .as_str(),
    );
    assert_masked("doctor", &node.podhold.text(&["doctor"]).stdout);
}
