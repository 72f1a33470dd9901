//! Pairing and naming, on synthetic events.

use tracer_core::model::{Name, Pid};
use tracer_etw::event::{
    Body, FileEvent, FileObject, PointerSize, ProcessEvent, Provider, RawEvent, Request, Status,
};
use tracer_etw::replay::Options;
use tracer_etw::synthetic::{
    FOR_READING, IRP, Payload, SERVER_2019, SERVER_2022, SHARE_ALL, Script,
};

use crate::{BUILDS, DEVICE, DOCKER, KUBELET, Replayed, SHIPPER, UID, node, pod, volume};

fn all_paths() -> Options {
    Options {
        all_paths: true,
        ..Options::default()
    }
}

#[test]
fn each_call_has_its_result_its_caller_and_its_time() {
    for build in BUILDS {
        let (mut script, file) = (node(build), format!(r"{}\a.txt", volume()));
        let object = script.create(SHIPPER, &file, FOR_READING, SHARE_ALL);
        script.wait(5);
        script.end(Status::SUCCESS);
        script.close(SHIPPER, object);
        script.rename(KUBELET, &file, &format!("{file}.old"), Status::SUCCESS);
        script.refuse(KUBELET, &file, Status::NAME_NOT_FOUND);
        let replayed = Replayed::of(&script);
        assert_eq!(
            replayed.calls(),
            [
                "open ok",
                "close ok",
                "open ok",
                "rename ok",
                "close ok",
                "open STATUS_OBJECT_NAME_NOT_FOUND"
            ]
        );
        let calls = replayed.all("call");
        assert_eq!(calls[0]["comm"], "fluent-bit.exe");
        assert_eq!(calls[0]["pid"], SHIPPER);
        assert_eq!(calls[0]["pod_uid"], UID);
        assert_eq!(calls[0]["duration_ns"], 5_010_000);
        assert_eq!(calls[0]["time"], "2026-01-01T00:00:00.00004Z");
        assert_eq!(calls[3]["path"], file);
        assert_eq!(calls[3]["to"], format!("{file}.old"));
        assert_eq!(calls[4]["path"], calls[3]["to"]);
    }
}

#[test]
fn a_result_goes_to_the_last_request_with_its_address() {
    let mut script = node(SERVER_2022);
    script.create(KUBELET, &volume(), FOR_READING, SHARE_ALL);
    script.refuse(
        SHIPPER,
        &format!(r"{DEVICE}\elsewhere"),
        Status::SHARING_VIOLATION,
    );
    assert_eq!(Replayed::of(&script).calls(), ["open ?"]);
    assert_eq!(
        Replayed::with(&script, &all_paths()).calls(),
        ["open ?", "open STATUS_SHARING_VIOLATION"]
    );
}

#[test]
fn a_pending_status_is_no_result_and_an_unnamed_one_keeps_its_number() {
    let mut script = node(SERVER_2022);
    script.create(KUBELET, &volume(), FOR_READING, SHARE_ALL);
    script.end(Status::PENDING);
    script.end(Status(0xC03A_0014));
    assert_eq!(Replayed::of(&script).calls(), ["open STATUS_0xC03A0014"]);
}

#[test]
fn a_delete_on_close_is_a_removal_at_the_close() {
    let mut script = node(SERVER_2022);
    let object = script.create(
        SHIPPER,
        &format!(r"{}\tmp", volume()),
        0x0200_1060,
        SHARE_ALL,
    );
    script.end(Status::SUCCESS);
    script.close(SHIPPER, object);
    assert_eq!(
        Replayed::of(&script).calls(),
        ["open ok", "unlink ok", "close ok"]
    );
}

#[test]
fn a_removal_through_an_older_handle_has_the_path_of_its_second_event() {
    let mut script = node(SERVER_2022);
    let fields = Payload::default()
        .u64(IRP)
        .u64(0x500)
        .u64(1)
        .u64(1)
        .u32(8)
        .u32(13);
    script.log(KUBELET, Provider::KernelFile, (18, 1), fields.clone());
    script.log(
        KUBELET,
        Provider::KernelFile,
        (26, 1),
        fields.wide(&volume()),
    );
    script.end(Status::DIRECTORY_NOT_EMPTY);
    assert_eq!(
        Replayed::of(&script).calls(),
        ["unlink STATUS_DIRECTORY_NOT_EMPTY"]
    );
}

#[test]
fn a_disks_calls_on_each_server() {
    for build in BUILDS {
        let (mut script, disk) = (
            node(build),
            r"\ProgramData\docker\windowsfilter\ab12\sandbox.vhdx",
        );
        let object = script.open(4, &format!("{DEVICE}{disk}"), 1);
        script.attach(DOCKER, &format!(r"\\?\C:{disk}"));
        script.detach(DOCKER, &format!("c:{disk}"));
        script.close(4, object);
        let replayed = Replayed::with(&script, &all_paths());
        let expected: &[&str] = match build {
            SERVER_2019 => &[
                "vhd_open ok",
                "vhd_attach ok",
                "vhd_detach ok",
                "vhd_close ok",
            ],
            _ => &[
                "open ok",
                "vhd_open ok",
                "vhd_attach ok",
                "vhd_close ok",
                "vhd_detach ok",
                "close ok",
            ],
        };
        assert_eq!(replayed.calls(), expected);
        for call in replayed.all("call") {
            assert!(
                call["path"]
                    .as_str()
                    .unwrap()
                    .eq_ignore_ascii_case(&format!("C:{disk}")),
                "{call}"
            );
        }
        assert_eq!(
            Replayed::of(&script).summary.ownerless_call_count,
            expected.len() as u64
        );
    }
}

#[test]
fn a_failed_attach_has_its_status() {
    let mut script = node(SERVER_2019);
    script.log(
        4,
        Provider::Vhdmp,
        (3, 0),
        Payload::default()
            .wide(r"C:\a.vhdx")
            .u32(Status::ACCESS_DENIED.0),
    );
    script.log(
        4,
        Provider::Vhdmp,
        (4, 0),
        Payload::default().wide(r"C:\a.vhdx"),
    );
    assert_eq!(
        Replayed::with(&script, &all_paths()).calls(),
        [
            "vhd_attach STATUS_ACCESS_DENIED",
            "vhd_attach STATUS_UNSUCCESSFUL"
        ]
    );
}

#[test]
fn a_pid_is_whoever_had_it_at_the_time() {
    for build in BUILDS {
        let mut script = Script::new(build);
        script.open(900, &pod(), SHARE_ALL);
        script.exit(900, "older.exe");
        script.start(900, 600, "newer.exe");
        script.open(900, &pod(), SHARE_ALL);
        script.open(904, &pod(), SHARE_ALL);
        let replayed = Replayed::of(&script);
        let names: Vec<_> = replayed
            .all("call")
            .iter()
            .map(|call| &call["comm"])
            .collect();
        assert_eq!(names, ["older.exe", "newer.exe", "unknown"]);
    }
}

#[test]
fn every_form_reaches_the_pod() {
    let mut script = node(SERVER_2022);
    let dos = volume().replace(DEVICE, "C:");
    let forms = [
        volume(),
        volume().to_uppercase(),
        format!(r"\??\{dos}\"),
        format!(r"\\?\{dos}"),
        dos.replace('\\', "/"),
        volume()
            .replace(UID, "9F00E0~1")
            .replace("kubernetes.io~empty-dir", "KUBERN~1.IO~"),
    ];
    forms
        .iter()
        .for_each(|path| _ = script.open(KUBELET, path, SHARE_ALL));
    let replayed = Replayed::of(&script);
    assert_eq!(replayed.all("call").len(), forms.len());
    for call in replayed.all("call") {
        assert_eq!(call["pod_uid"], UID);
        assert!(
            call["path"].as_str().unwrap().eq_ignore_ascii_case(&dos),
            "{call}"
        );
    }
}

#[test]
fn the_root_is_told_from_the_paths_or_given() {
    let mut script = node(SERVER_2022);
    let inner = r"var\lib\kubelet\pods\00000000-0000-0000-0000-000000000000";
    script.open(
        KUBELET,
        &format!(r"{DEVICE}\k\pods\{UID}\volumes\p\v\{inner}"),
        SHARE_ALL,
    );
    for (given, root) in [
        (None, format!(r"{DEVICE}\k")),
        (Some("/k"), format!(r"{DEVICE}\k")),
        (Some(r"D:\k"), r"D:\k".to_owned()),
    ] {
        let options = Options {
            kubelet_root: given.map(str::to_owned),
            calls: true,
            ..Options::default()
        };
        let replayed = Replayed::with(&script, &options);
        assert_eq!(replayed.all("start")[0]["kubelet_root"], root);
        assert_eq!(replayed.all("call")[0]["pod_uid"], UID);
    }
}

#[test]
fn lost_events_are_reported() {
    let mut script = node(SERVER_2022);
    script.lost_events = 41;
    assert_eq!(Replayed::of(&script).all("loss")[0]["count"], 41);
}

fn decode(
    provider: Provider,
    (id, version): (u16, u8),
    pointer_size: PointerSize,
    payload: Payload,
) -> Body {
    let raw = RawEvent {
        provider,
        id,
        version,
        pointer_size,
        payload: &payload.0,
    };
    raw.decode().unwrap().unwrap()
}

#[test]
fn the_oldest_layout_with_small_pointers() {
    let payload = Payload::default()
        .u32(0x10)
        .u32(7)
        .u32(0x20)
        .u32(FOR_READING)
        .u32(0)
        .u32(1)
        .wide("é𝄞");
    let body = decode(Provider::KernelFile, (12, 0), PointerSize::Four, payload);
    assert_eq!(body.path(), Some("é𝄞"));
    assert!(matches!(
        body,
        Body::File(FileEvent::Began {
            object: FileObject(0x20),
            request: Request::Create { .. },
            ..
        })
    ));
}

#[test]
fn a_rundown_in_both_layouts() {
    let old = Payload::default().u32(8).u64(1).u32(4).zeros(8);
    let new = Payload::default()
        .u32(8)
        .u64(9)
        .u64(1)
        .u32(4)
        .u64(3)
        .zeros(16)
        .sid();
    for (version, fields) in [(0, old), (1, new.clone()), (3, new)] {
        let body = decode(
            Provider::KernelProcess,
            (15, version),
            PointerSize::Eight,
            fields.wide(r"\a\b.exe"),
        );
        assert_eq!(
            body,
            Body::Process(ProcessEvent::Listed {
                pid: Pid(8),
                name: Name::new("b.exe")
            })
        );
    }
}
