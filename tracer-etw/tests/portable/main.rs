//! What runs on any operating system: decoding, pairing, captures and their replay.

mod calls;
mod captures;
mod hostile;
mod snapshots;
mod verdicts;

use serde_json::Value;
use tracer_etw::etl::Capture;
use tracer_etw::replay::{self, Options, Summary};
use tracer_etw::synthetic::{SERVER_2019, SERVER_2022, SERVER_2025, Script};

const BUILDS: [u32; 3] = [SERVER_2019, SERVER_2022, SERVER_2025];
const UID: &str = "9f00e058-808b-4fb4-b008-1854f8722feb";
const DEVICE: &str = r"\Device\HarddiskVolume3";
const KUBELET: u32 = 2200;
const SHIPPER: u32 = 812;
const DOCKER: u32 = 1500;

fn pod() -> String {
    format!(r"{DEVICE}\var\lib\kubelet\pods\{UID}")
}

fn volume() -> String {
    format!(r"{}\volumes\kubernetes.io~empty-dir\cache", pod())
}

/// A synthetic node with its usual processes.
fn node(build: u32) -> Script {
    let mut script = Script::new(build);
    for (pid, program) in [
        (KUBELET, "kubelet.exe"),
        (SHIPPER, "fluent-bit.exe"),
        (DOCKER, "dockerd.exe"),
    ] {
        script.start(pid, 600, program);
    }
    script
}

struct Replayed {
    records: Vec<Value>,
    summary: Summary,
}

impl Replayed {
    fn of(script: &Script) -> Self {
        Self::with(
            script,
            &Options {
                calls: true,
                ..Options::default()
            },
        )
    }

    fn with(script: &Script, options: &Options) -> Self {
        let capture = Capture::read(&script.capture()[..]).unwrap();
        assert_eq!((&capture.flaws[..], capture.malformed_count), (&[][..], 0));
        Self::from_capture(&capture, options)
    }

    fn from_capture(capture: &Capture, options: &Options) -> Self {
        let mut records = Vec::new();
        let summary = replay::run(capture, options, |batch| {
            batch.iter().try_for_each(|record| {
                serde_json::to_value(record).map(|value| records.push(value))
            })
        });
        Self {
            summary: summary.unwrap(),
            records,
        }
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.records
            .iter()
            .filter(|record| record["type"] == kind)
            .collect()
    }

    /// Each call as `op result`.
    fn calls(&self) -> Vec<String> {
        let brief = |call: &Value| {
            let result = if call["result_known"] == false {
                "?"
            } else {
                call["error"].as_str().unwrap_or("ok")
            };
            format!("{} {result}", call["op"].as_str().unwrap())
        };
        self.all("call").into_iter().map(brief).collect()
    }

    /// The latest record of the one finding.
    #[track_caller]
    fn finding(&self) -> &Value {
        let findings = self.all("finding");
        let last = findings
            .last()
            .unwrap_or_else(|| panic!("no finding in {:#?}", self.records));
        assert!(
            findings.iter().all(|finding| finding["id"] == last["id"]),
            "{findings:#?}"
        );
        last
    }
}
