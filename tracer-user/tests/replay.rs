//! `podhold replay` as its user meets it, on synthetic captures.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tracer_etw::event::Status;
use tracer_etw::synthetic::{
    BUFFER_LEN, FOR_READING, SERVER_2019, SHARE_ALL, SHARE_READ_WRITE, Script,
};

const FILE: &str = "\\Device\\HarddiskVolume3\\var\\lib\\kubelet\\pods\\9f00e058-808b-4fb4-b008-1854f8722feb\
                    \\volumes\\kubernetes.io~empty-dir\\cache\\a\x1b[2J.log";

struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

fn replay_file(file: &Path, options: &[&str]) -> Run {
    let mut podhold = Command::new(env!("CARGO_BIN_EXE_podhold"));
    let output = podhold
        .arg("replay")
        .arg(file)
        .args(options)
        .output()
        .unwrap();
    Run {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn replay(bytes: &[u8], options: &[&str]) -> Run {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("win-1.etl");
    fs::write(&file, bytes).unwrap();
    replay_file(&file, options)
}

fn stuck() -> Vec<u8> {
    let mut script = Script::new(SERVER_2019);
    script.start(812, 600, "fluent-bit.exe");
    script.open(812, FILE, SHARE_READ_WRITE);
    script.refuse(2200, FILE, Status::SHARING_VIOLATION);
    script.create(
        812,
        r"\Device\HarddiskVolume3\elsewhere",
        FOR_READING,
        SHARE_ALL,
    );
    script.capture()
}

#[test]
fn a_blocked_teardown_names_its_holder_and_exits_1() {
    let run = replay(&stuck(), &[]);
    assert_eq!((run.status, &*run.stderr), (Some(1), ""));
    for words in [
        "held by  fluent-bit.exe (pid 812)",
        "STATUS_SHARING_VIOLATION",
        "Stop-Process -Force -Id 812",
        "still blocked",
    ] {
        assert!(run.stdout.contains(words), "no {words} in {}", run.stdout);
    }
    assert!(!run.stdout.contains('\x1b'));
}

#[test]
fn the_options_add_calls_and_then_other_paths() {
    let calls = |option: &[&str]| -> Vec<Value> {
        let run = replay(&stuck(), &[&["-o", "json"], option].concat());
        let records = run
            .stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        records
            .filter(|record| record["type"] == "call" && record["node"] == "win-1")
            .collect()
    };
    assert_eq!((calls(&[]).len(), calls(&["--calls"]).len()), (0, 2));
    let all = calls(&["--all-paths"]);
    assert_eq!(
        (all.len(), &all[2]["result_known"], &all[2]["pod_uid"]),
        (3, &false.into(), &Value::Null)
    );
    assert!(
        replay(&stuck(), &["--all-paths"])
            .stdout
            .contains("elsewhere  result unknown")
    );
}

#[test]
fn a_truncated_capture_gives_what_it_holds_and_a_warning() {
    let run = replay(&stuck()[..2 * BUFFER_LEN + 10], &["--all-paths"]);
    assert_eq!(run.status, Some(0));
    assert!(run.stderr.contains("truncated"), "{}", run.stderr);
    assert!(
        run.stdout.contains("3 file, disk or process events"),
        "{}",
        run.stdout
    );
}

#[test]
fn any_other_file_exits_2() {
    let directory = tempfile::tempdir().unwrap();
    for (run, cause) in [
        (replay(b"{\"schema\": 1}\n", &[]), "not an ETW capture"),
        (replay(b"", &[]), "not an ETW capture"),
        (
            replay_file(&directory.path().join("missing.etl"), &[]),
            "missing.etl",
        ),
        (replay_file(directory.path(), &[]), "cannot replay"),
    ] {
        assert_eq!((run.status, &*run.stdout), (Some(2), ""));
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
}

#[test]
fn a_refusal_on_the_layer_of_no_known_pod_is_a_warning() {
    let layer =
        r"\Device\HarddiskVolume3\containerd\io.containerd.snapshotter.v1.windows\snapshots\";
    let mut script = Script::new(SERVER_2019);
    script.rename(
        900,
        &format!("{layer}12"),
        &format!("{layer}rm-12"),
        Status::ACCESS_DENIED,
    );
    let run = replay(&script.capture(), &[]);
    assert_eq!(run.status, Some(0));
    for words in [
        "left out 3 calls",
        r"snapshots\12 by unknown (pid 900) failed with STATUS_ACCESS_DENIED",
    ] {
        assert!(run.stderr.contains(words), "{}", run.stderr);
    }
}

#[test]
fn a_capture_that_could_not_show_a_blocked_teardown_gives_no_verdict() {
    let (mut opens_alone, mut never_closed) = (Script::new(SERVER_2019), Script::new(SERVER_2019));
    for _ in 0..10 {
        opens_alone.create(2200, FILE, FOR_READING, SHARE_ALL);
        never_closed.open(2200, FILE, SHARE_ALL);
    }
    for (script, lack) in [
        (opens_alone, "no results"),
        (never_closed, "no closes, deletes or renames"),
        (Script::new(SERVER_2019), "no file events"),
    ] {
        let run = replay(&script.capture(), &[]);
        assert_eq!(run.status, Some(2));
        assert!(
            !run.stdout.contains("No teardown is blocked"),
            "{}",
            run.stdout
        );
        for words in [lack, "-p Microsoft-Windows-Kernel-File 0xCE0 4"] {
            assert!(run.stderr.contains(words), "{}", run.stderr);
        }
        assert_eq!(replay(&script.capture(), &["--calls"]).status, Some(0));
    }
}

fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive
            .start_file(*name, zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_trace_reads_alike_from_a_zip_and_from_several_files() {
    let mut whole = Script::new(SERVER_2019);
    whole.start(812, 600, "fluent-bit.exe");
    whole.open(812, FILE, SHARE_READ_WRITE);
    whole.refuse(2200, FILE, Status::SHARING_VIOLATION);
    let expected = replay(&whole.capture(), &[]).stdout;
    let verdict = |text: &str| text.split("The capture has").next().unwrap().to_owned();
    let events = std::mem::take(&mut whole.events);
    let [early, late] = [&events[..2], &events[2..]].map(|part| {
        whole.events = part.to_vec();
        whole.capture()
    });

    let archive = zipped(&[
        ("PerfViewLogFile.txt", b"log"),
        ("b.etl", &late),
        ("a.ETL", &early),
    ]);
    let run = replay(&archive, &[]);
    assert_eq!(
        (run.status, verdict(&run.stdout)),
        (Some(1), verdict(&expected))
    );

    let second = tempfile::NamedTempFile::new().unwrap();
    fs::write(&second, late).unwrap();
    let run = replay(&early, &[second.path().to_str().unwrap()]);
    assert_eq!(
        (run.status, verdict(&run.stdout)),
        (Some(1), verdict(&expected))
    );

    for (bytes, cause) in [
        (&zipped(&[("a.txt", b"")])[..], "no .etl file"),
        (&archive[..40], "cannot replay"),
    ] {
        let run = replay(bytes, &[]);
        assert_eq!(run.status, Some(2));
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
}
