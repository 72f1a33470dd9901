//! Real captures, which are not part of this repository. docs/windows.md says where they are from.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::{env, fs, io};

use tracer_etw::etl::{Capture, Flaw};
use tracer_etw::event::{Body, FileEvent, ProcessEvent};
use tracer_etw::replay::Options;

use crate::Replayed;

const VARIABLE: &str = "PODHOLD_TEST_CAPTURES";
const X64: &str = "net.4.5.2.x64.etl";

fn bytes(name: &str) -> Option<Vec<u8>> {
    let Some(directory) = env::var_os(VARIABLE) else {
        // The harness would swallow `eprintln!` from a test that passes.
        let notice = format!("SKIPPED a test of the real capture {name}: {VARIABLE} is not set\n");
        io::stderr().write_all(notice.as_bytes()).unwrap();
        return None;
    };
    Some(fs::read(Path::new(&directory).join(name)).unwrap())
}

fn read(name: &str) -> Option<Capture> {
    let capture = Capture::read(&bytes(name)?[..]).unwrap();
    assert_eq!((&capture.flaws[..], capture.malformed_count), (&[][..], 0));
    Some(capture)
}

/// The names of the processes that started, and of those that stopped.
fn processes(capture: &Capture) -> (Vec<&str>, Vec<&str>) {
    let (mut started, mut stopped) = (Vec::new(), Vec::new());
    for event in &capture.events {
        match &event.body {
            Body::Process(ProcessEvent::Started { name, .. }) => started.push(name.as_str()),
            Body::Process(ProcessEvent::Stopped { name, .. }) => stopped.push(name.as_str()),
            _ => {}
        }
    }
    (started, stopped)
}

#[test]
fn the_x64_capture_has_562_opens() {
    let Some(capture) = read(X64) else { return };
    assert_eq!(
        (capture.record_count, capture.header.build),
        (179_474, 9200)
    );
    assert_eq!(
        processes(&capture),
        (vec!["Test.x64.exe"], vec!["Test.x64.exe"])
    );
    let requests = capture.events.iter().filter_map(|event| match event.body {
        Body::File(FileEvent::Began { irp, object, .. }) => Some((irp, object)),
        _ => None,
    });
    let (irps, objects): (HashSet<_>, HashSet<_>) = requests.unzip();
    assert_eq!((irps.len(), objects.len()), (26, 41));

    let replayed = Replayed::from_capture(
        &capture,
        &Options {
            all_paths: true,
            ..Options::default()
        },
    );
    assert_eq!(replayed.calls(), ["open ?"; 562]);
    let calls = replayed.all("call");
    assert!(calls.iter().all(|call| call["comm"] != "unknown"
        && call["time"].as_str().unwrap().starts_with("2020-07-29T")));
    let times = calls.iter().map(|call| {
        call["time"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    });
    assert!(times.is_sorted());
    let count = |start| {
        calls
            .iter()
            .filter(|call| call["path"].as_str().unwrap().starts_with(start))
            .count()
    };
    assert_eq!((count(r"C:\"), count(r"\\clrmain\")), (501, 61));
    assert_eq!(
        Replayed::from_capture(
            &capture,
            &Options {
                calls: true,
                ..Options::default()
            }
        )
        .records
        .len(),
        1
    );
}

#[test]
fn the_uncompressed_capture_has_four_starts_and_four_stops() {
    let Some(capture) = read("Process.etl") else {
        return;
    };
    assert_eq!((capture.record_count, capture.header.build), (10_344, 7600));
    let (started, stopped) = processes(&capture);
    assert_eq!((started.len(), stopped.len()), (4, 4));
    assert!(
        started
            .iter()
            .all(|name| name.to_lowercase().ends_with(".exe")),
        "{started:?}"
    );
    assert!(stopped.contains(&"SearchProtocol"), "{stopped:?}");
}

#[test]
fn a_capture_of_other_providers_has_no_event() {
    let Some(capture) = read("SelfDescribingSingleEvent.etl") else {
        return;
    };
    assert_eq!(
        (
            capture.record_count,
            capture.header.build,
            capture.events.len()
        ),
        (23, 22_000, 0)
    );
}

#[test]
fn half_of_a_compressed_capture_gives_what_it_holds() {
    let Some(bytes) = bytes(X64) else { return };
    let (whole, half) = (
        Capture::read(&bytes[..]).unwrap(),
        Capture::read(&bytes[..bytes.len() / 2]).unwrap(),
    );
    assert_eq!(half.flaws, [Flaw::CutInBuffer(bytes.len() as u64 / 2)]);
    assert!(
        half.events.len() > 100 && half.events.iter().all(|event| whole.events.contains(event))
    );
}
