//! podhold keeps answering when the node is sick.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use podhold_tests::{Json, Running, eventually, run};
use rustix::fs::{Advice, fadvise, syncfs};
use rustix::process::Signal;
use serde_json::json;

use super::Site;
use crate::stage::{LoopDevice, Node, make_dir, make_file, mounts};

/// ext4 on a loop device whose file a FUSE server keeps. When that stops, a read of the disk
/// sleeps where no signal ends it, as on a lost iSCSI or EBS volume.
struct StallingDisk {
    point: PathBuf,
    served: PathBuf,
    device: LoopDevice,
    server: Running,
}

impl StallingDisk {
    fn mount(node: &Node, point: &Path) -> Self {
        let image = make_file(node.scratch.join("image"), vec![0; 8 << 20]);
        run(Command::new("mke2fs").arg("-F").arg(&image)).exits(0);
        let served = make_file(node.scratch.join("served"), "");
        let mut server = Command::new(env!("CARGO_BIN_EXE_slow-disk"));
        let server = Running::start(server.arg(&image).arg(&served).arg("/nonexistent"));
        eventually("the disk", || {
            (served.metadata().ok()?.len() > 0).then_some(())
        });
        let device = LoopDevice::attach(&served);
        mounts::mount(&device.path, point, "ext4", "");
        Self {
            point: point.into(),
            served,
            device,
            server,
        }
    }

    /// What is in a cache would still be read.
    fn stall(&self) {
        syncfs(File::open(&self.point).unwrap()).unwrap();
        run(Command::new("blockdev")
            .arg("--flushbufs")
            .arg(&self.device.path))
        .exits(0);
        let served = File::open(&self.served).unwrap();
        fadvise(served, 0, None, Advice::DontNeed).unwrap();
        self.server.stop();
    }

    fn recover(&self) {
        self.server.signal(Signal::CONT);
    }
}

impl Drop for StallingDisk {
    fn drop(&mut self) {
        self.recover();
    }
}

#[test]
fn a_stalled_disk_is_named_and_no_threads_pile_up() {
    let site = Site::new();
    let pods = site.node.root.join("pods");
    let disk = StallingDisk::mount(&site.node, &pods);
    let pod = site.node.pod("web-0");
    let daemon = site.start(&[]);
    // The daemon lists the pods every second, which can fill a cache again before the stall.
    daemon.process.stop();
    disk.stall();
    daemon.process.signal(Signal::CONT);

    let finding = json!({"cause": "node_disk", "culprit": {"kind": "filesystem", "name": pods}});
    let cold = site
        .node
        .podhold
        .json(&["why", "--no-daemon"])
        .exits(1)
        .json();
    cold["node_findings"].only(finding.clone());
    let device = disk.device.path.to_str().unwrap();
    let one_pod = site.node.podhold.text(&["why", "--no-daemon", &pod.uid]);
    one_pod.exits(2).complains(device);

    let asleep = || {
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
        let states = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("stat")).ok());
        states.filter(|stat| stat.contains(") D ")).count()
    };
    for _ in 0..8 {
        daemon.get("/v1/why").json()["node_findings"].only(finding.clone());
    }
    // The scan, and the upkeep of the probes' filter.
    assert!(asleep() <= 2, "{} threads", asleep());
    eventually("readiness to fail", || {
        (daemon.get("/readyz").status == 503).then_some(())
    });
    daemon.get("/healthz").is(200, "ok");

    let mut stream = daemon.stream("");
    disk.recover();
    stream.wait_for(json!({"cause": "node_disk", "cleared": true}));
    eventually("readiness", || {
        (daemon.get("/readyz").status == 200).then_some(())
    });
}

#[test]
fn a_source_that_is_missing_has_a_metric_and_a_log_line() {
    let site = Site::new();
    let daemon = site.start(&[]);
    let metrics = daemon.get("/metrics");
    for source in ["api_server", "runtime", "logs"] {
        let series = format!(r#"podhold_source_reachable{{source="{source}"}}"#);
        assert_eq!(metrics.metric(&series), 0.0);
    }
    daemon
        .stop()
        .complains("no CRI socket found")
        .complains("no access to the API server");
}

#[test]
fn watch_into_a_pipe_that_nobody_reads_ends_on_a_signal() {
    let node = Node::new();
    let volume = node.pod("web-0").memory_volume("cache");
    for signal in [Signal::INT, Signal::TERM] {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = node.podhold.command(&["watch", "--calls", "-o", "json"]);
        let watch = Running::start_writing_to(&mut command, writer);
        eventually("the pipe to fill", || {
            (0..100).for_each(|_| drop(File::open(volume.join("data"))));
            let threads = fs::read_dir(format!("/proc/{}/task", watch.pid())).ok()?;
            let mut waits =
                threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("wchan")).ok());
            waits
                .any(|function| function.contains("pipe_write"))
                .then_some(())
        });
        watch.signal(signal);
        watch.finish().exits(0);
        drop(reader);
    }
}

#[test]
fn a_damaged_block_of_the_history_is_skipped_and_counted() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    for _ in 0..8 {
        let pod = site.churn(8);
        stream.wait_for(json!({"type": "teardown", "pod_uid": pod.uid}));
    }
    daemon.stop();
    let file = site.state.join("history-00000001.jsonl");
    let mut file = File::options().write(true).open(file).unwrap();
    file.seek(SeekFrom::Start(8192)).unwrap();
    file.write_all(&[0; 4096]).unwrap();

    let report = site
        .node
        .podhold
        .json(&["report", site.state.to_str().unwrap()]);
    let report = report.exits(0).complains("is damaged: 1 line of").json();
    assert!(
        (6..=8).contains(&report["teardowns"]["complete"].number()),
        "{report}"
    );
}

#[test]
fn thousands_of_descriptors_give_one_short_finding() {
    const FILES: usize = 900;
    let node = Node::new();
    let pod = node.pod("web-0");
    let volume = make_dir(pod.memory_volume("cache"));
    let mut holder = podhold_tests::Actor::named("db");
    for number in 0..FILES {
        holder.open(make_file(volume.join(number.to_string()), ""));
    }
    let verdict = node.podhold.why(&pod);
    let holders = &verdict["findings"].only(json!({"cause": "held"}))["holders"];
    holders.only(json!({"comm": "db", "more": FILES - 8}));
    assert_eq!(holders.items().len(), 8);
    node.podhold.text(&["why"]).says("(and 898 more)");
    assert_eq!(node.podhold.holders(&pod).items().len(), FILES);
}
