//! The time and memory that `podhold logs` takes for a gigabyte, friendly or not.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::figures::Sheet;
use crate::command::Run;
use crate::setup::apt::{self, Package};

const TIME: &str = "/usr/bin/time";
const GIGABYTE: usize = 1_000_000_000;
const MOST_SECONDS: f64 = 10.0;
const MOST_MEGABYTES: f64 = 100.0;
/// Four times the input may take this many times as long. Quadratic work would take 16.
const MOST_GROWTH: f64 = 6.0;
const HEADER: &str =
    "Mar 04 10:00:00 node-a kubelet[812]: E0304 10:00:00.000000     812 kubelet.go:123]";
const LAST_WORDS: &str = "the last line was read";

/// A log is the pieces that a function makes of their numbers.
type Shape = fn(usize) -> String;

const SHAPES: [(&str, Shape); 7] = [
    ("a busy node", busy_node),
    ("each line another stuck pod", |pod| {
        failure(pod, "target is busy")
    }),
    ("kubelet's JSON", in_json),
    ("one line", |_| "x".repeat(1 << 16)),
    ("empty lines", |_| "\n".repeat(1 << 16)),
    ("prose", |_| {
        "The pod has been Terminating since we upgraded the cluster on Monday.\n".repeat(1000)
    }),
    ("wrapped at 100 columns", wrapped),
];

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    apt::install(&[Package::file("time", &[TIME])])?;
    let scratch = tempfile::tempdir()?;
    let log = scratch.path().join("log");
    for (name, shape) in SHAPES {
        sheet.heading(format!("A log of 1 GB: {name}"));
        write_log(&log, shape, GIGABYTE / 4)?;
        let quarter = measure(podhold, &log)?;
        write_log(&log, shape, GIGABYTE)?;
        let whole = measure(podhold, &log)?;
        whole.judge(sheet);
        sheet.figure("a quarter of it", format!("{:.1} s of CPU", quarter.cpu));
        sheet.target("linear", whole.cpu <= MOST_GROWTH * quarter.cpu.max(0.1));
    }
    sheet.heading("A gzip bomb: 1 GB of zeros");
    write_log(&log, |_| "\0".repeat(1 << 16), GIGABYTE)?;
    Command::new("gzip").arg(&log).run()?;
    measure(podhold, &log.with_extension("gz"))?.judge(sheet);
    Ok(())
}

fn uid(pod: usize) -> String {
    format!("{pod:08x}-7b44-4d0a-9e55-0c1d2e3f4a5b")
}

fn names(pod: usize) -> String {
    let uid = uid(pod);
    format!(
        "for volume \"data\" (UniqueName: \"kubernetes.io/secret/{uid}-data\") pod {uid:?} (UID: {uid:?})"
    )
}

fn failure(pod: usize, words: &str) -> String {
    format!(
        "{HEADER} Operation for \"{{volumeName:kubernetes.io/secret/{0}-data podName:{0} nodeName:}}\" failed. \
         No retries permitted until 2026-03-04 10:00:04 +0000 UTC m=+81.5 (durationBeforeRetry 4s). \
         Error: UnmountVolume.TearDown failed {1} : {words}\n",
        uid(pod),
        names(pod)
    )
}

/// The lines of one healthy teardown, among others.
fn busy_node(pod: usize) -> String {
    let (uid, names, container) = (uid(pod), names(pod), format!("{pod:012x}{:052}", 0));
    let name = format!("shop/web-{pod}");
    let event = format!(r#"event={{"ID":"{uid}","Type":"ContainerDied","Data":"{container}"}}"#);
    let kubelet = [
        format!(r#""SyncLoop DELETE" source="api" pods=["{name}"]"#),
        format!(
            r#""Probe failed" probeType="Readiness" pod="{name}" podUID="{uid}" output="connection refused""#
        ),
        format!(r#""SyncLoop (PLEG): event for pod" pod="{name}" {event}"#),
        format!(
            "{:?}",
            format!("operationExecutor.UnmountVolume started {names} ")
        ),
        format!("UnmountVolume.TearDown succeeded {names}"),
        format!(r#""SyncLoop REMOVE" source="api" pods=["{name}"]"#),
        format!(
            r#""Cleaned up orphaned pod volumes dir" podUID="{uid}" path="/var/lib/kubelet/pods/{uid}/volumes""#
        ),
    ];
    let runtime = ["with timeout 30 (s)", "returns successfully"].map(|end| {
        let message = format!("StopContainer for {container:?} {end}");
        format!("Mar 04 10:00:00 node-a containerd[640]: time=\"2026-03-04T10:00:00Z\" level=info msg={message:?}\n")
    });
    runtime.concat()
        + &kubelet
            .map(|message| format!("{HEADER} {message}\n"))
            .concat()
}

fn in_json(pod: usize) -> String {
    let line = serde_json::json!({
        "ts": 1_772_618_400_000.0, "caller": "kubelet/pod_workers.go:1301", "msg": "Error syncing pod, skipping",
        "pod": {"name": format!("web-{pod}"), "namespace": "shop"}, "podUID": uid(pod),
        "err": "failed to \"KillContainer\" for \"app\" with KillContainerError: \"context deadline exceeded\"",
    });
    format!("{line}\n")
}

fn wrapped(pod: usize) -> String {
    let line = failure(pod, "target is busy");
    let rows = line.trim_end().as_bytes().chunks(100);
    rows.map(|row| format!("{}\n", String::from_utf8_lossy(row)))
        .collect()
}

/// It ends with a stuck pod, which the verdict must have.
fn write_log(path: &Path, shape: Shape, size: usize) -> Result<()> {
    let (mut file, mut written) = (BufWriter::with_capacity(1 << 20, File::create(path)?), 0);
    for piece in (1..).map(shape) {
        if written >= size {
            break;
        }
        file.write_all(piece.as_bytes())?;
        written += piece.len();
    }
    write!(file, "\n{}", failure(0, LAST_WORDS))?;
    Ok(file.flush()?)
}

struct Usage {
    wall: f64,
    cpu: f64,
    megabytes: f64,
}

impl Usage {
    fn judge(&self, sheet: &mut Sheet) {
        let Self {
            wall,
            cpu,
            megabytes,
        } = *self;
        sheet.figure(
            "podhold logs",
            format!("{wall:.1} s, {cpu:.1} s of CPU, {megabytes:.0} MB"),
        );
        sheet.target(&format!("under {MOST_SECONDS} s"), wall < MOST_SECONDS);
        sheet.target(
            &format!("under {MOST_MEGABYTES} MB"),
            megabytes < MOST_MEGABYTES,
        );
    }
}

fn measure(podhold: &Path, log: &Path) -> Result<Usage> {
    let usage = log.with_file_name("usage");
    let mut time = Command::new(TIME);
    time.args(["--quiet", "--format=%e %U %S %M", "--output"])
        .arg(&usage);
    time.arg(podhold)
        .arg("logs")
        .arg(log)
        .stderr(Stdio::inherit());
    let output = time.output().context("cannot start time")?;
    let has_read_all = String::from_utf8_lossy(&output.stdout).contains(LAST_WORDS);
    ensure!(
        output.status.code() == Some(1) && has_read_all,
        "podhold missed the stuck pod at the end of the log"
    );
    let usage = fs::read_to_string(usage)?;
    let figures = usage
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    let [wall, user, system, kibibytes] = figures[..] else {
        bail!("time gave {usage:?}");
    };
    Ok(Usage {
        wall,
        cpu: user + system,
        megabytes: kibibytes * 1024.0 / 1e6,
    })
}
