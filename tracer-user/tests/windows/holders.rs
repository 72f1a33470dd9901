//! Who is named, and who is not.

use std::fs::{self, File};
use std::os::windows::fs::OpenOptionsExt;
use std::ptr;

use serde_json::json;
use windows_sys::Win32::Foundation::{
    CloseHandle, DUPLICATE_CLOSE_SOURCE, DUPLICATE_SAME_ACCESS, DuplicateHandle, HANDLE,
};
use windows_sys::Win32::Storage::FileSystem::GetShortPathNameW;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use crate::stage::{Node, Process, Run, SHARE_ALL, SHARE_READ_WRITE, UID, open, wide, write};

const SHARING_VIOLATION: Option<i32> = Some(32);

/// Under Wine any kubelet.exe counts for every node, and its start makes earlier errors past.
static KUBELET: std::sync::Mutex<()> = std::sync::Mutex::new(());

#[test]
fn a_second_process_is_named_while_it_holds_a_file() {
    let node = Node::new();
    let holder = node.holder("shipper.exe", open(&node.file(), SHARE_READ_WRITE));
    assert_eq!(
        fs::remove_file(node.file()).unwrap_err().raw_os_error(),
        SHARING_VIOLATION
    );
    let run = node.run(&["why"]);
    let (pod, finding) = (&run.json(1)["pods"][0], run.finding(1, "held"));
    assert_eq!(
        (&pod["name"], &pod["state"], &pod["phase"]),
        (&json!("web-0"), &json!("stuck"), &json!("volumes"))
    );
    let named = &finding["holders"][0];
    assert_eq!(
        (&named["pid"], &named["comm"], &named["kind"]),
        (
            &json!(holder.pid()),
            &json!("shipper.exe"),
            &json!("handle")
        )
    );
    assert!(
        named["path"]
            .as_str()
            .unwrap()
            .ends_with(r"\cache\application.log")
    );
    assert!(named["access"].as_u64().unwrap() & 1 == 1 && finding["holders"][1].is_null());
    assert!(
        finding["evidence"][1].is_null(),
        "there is no doubt: {finding}"
    );
    assert_eq!(
        finding["next_step"],
        format!("Stop-Process -Force -Id {}", holder.pid())
    );

    drop(holder);
    fs::remove_dir_all(node.pod().join("volumes")).unwrap();
    assert_eq!(
        node.run(&["why", "shop/web-0"]).json(0)["pods"][0]["state"],
        "done"
    );
}

#[test]
fn kubelets_leaked_handle_is_the_one_that_frees_the_volume() {
    let _turn = KUBELET.lock();
    let node = Node::new();
    let directory = node.volume().join("conf");
    fs::create_dir(&directory).unwrap();
    let kubelet = node.holder("kubelet.exe", open(&directory, 1));
    assert_eq!(
        fs::remove_dir(&directory).unwrap_err().raw_os_error(),
        SHARING_VIOLATION
    );
    let report = node.run(&["holders"]).json(0);
    // Wine gives a process more than one copy of its standard handles.
    for _ in report["pods"][0]["holders"].as_array().unwrap() {
        let finding = node.run(&["why", "web-0"]).finding(1, "held");
        assert!(
            finding["evidence"]
                .to_string()
                .contains("two or more subPath mounts")
        );
        let (pid, handle) = (
            kubelet.pid(),
            finding["holders"][0]["handle"].as_u64().unwrap(),
        );
        assert_eq!(finding["next_step"], "Restart-Service -Force kubelet");
        let last_resort = finding["warning"].as_str().unwrap().replace('\'', "");
        let close = format!("handle.exe -accepteula -p {pid} -c {handle:X} -y");
        assert!(last_resort.ends_with(&close), "{last_resort}");
        let (handle, mut copy) = (handle as usize as HANDLE, ptr::null_mut());
        // SAFETY: this does what that command does, to a handle that the test's own child never
        // uses. The copy is closed once.
        unsafe {
            assert_ne!(
                DuplicateHandle(
                    kubelet.handle(),
                    handle,
                    GetCurrentProcess(),
                    &mut copy,
                    0,
                    0,
                    DUPLICATE_CLOSE_SOURCE | DUPLICATE_SAME_ACCESS
                ),
                0
            );
            CloseHandle(copy);
        }
    }
    fs::remove_dir(&directory).unwrap();
}

#[test]
fn with_no_container_and_no_handle_the_pod_only_waits() {
    let finding = Node::new().run(&["why"]).finding(0, "unknown");
    assert_eq!(finding["gate"], "volumes");
    assert_eq!(finding["step"]["risk"], "reads");
}

#[test]
fn handles_that_allow_deletion_are_harmless() {
    let node = Node::new();
    let attributes = File::options()
        .access_mode(0x80)
        .share_mode(0)
        .open(node.file())
        .unwrap();
    let holders = [
        node.holder("shares.exe", open(&node.file(), SHARE_ALL)),
        node.holder("stat.exe", attributes),
        node.holder("shipper.exe", open(&node.log(), SHARE_ALL)),
    ];
    let report = node.run(&["holders"]).json(0);
    let listed = report["pods"][0]["holders"].as_array().unwrap();
    assert!(
        listed.len() == holders.len() && listed.iter().all(|it| it["blocking"] == false),
        "{report:#}"
    );
    node.run(&["why"]).finding(0, "unknown");
}

#[test]
fn of_two_processes_that_may_be_in_the_way_neither_is_to_be_ended() {
    let node = Node::new();
    let _holders = [
        ("innocent.exe", SHARE_ALL),
        ("guilty.exe", SHARE_READ_WRITE),
    ]
    .map(|(name, share)| node.holder(name, open(&node.file(), share)));
    let finding = node.run(&["why"]).finding(1, "held");
    assert!(
        finding["evidence"].to_string().contains("but not which"),
        "{finding:#}"
    );
    assert!(
        finding["next_step"]
            .as_str()
            .unwrap()
            .contains("Select-String"),
        "{finding:#}"
    );
}

#[test]
fn a_neighbour_with_a_longer_name_is_not_the_pod() {
    let node = Node::new();
    let other = node.path(&format!(
        r"kubelet\pods\{UID}0\volumes\kubernetes.io~empty-dir\cache\a"
    ));
    write(&other, "");
    let _holder = node.holder("shipper.exe", open(&other, SHARE_READ_WRITE));
    assert_eq!(
        node.run(&["holders", UID]).json(0)["pods"][0]["holders"],
        json!([])
    );
}

#[test]
fn a_working_directory_and_a_running_program_hold_too() {
    let node = Node::new();
    let shell =
        Process::start(Process::command(&node.path(r"bin\shell.exe")).current_dir(node.volume()));
    let tool = Process::start(&mut Process::command(&node.volume().join("tool.exe")));
    let finding = node.run(&["why"]).finding(1, "held");
    let named: Vec<_> = finding["holders"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["pid"], it["kind"]]))
        .collect();
    assert!(
        named.contains(&json!([shell.pid(), "handle"]))
            && named.contains(&json!([tool.pid(), "exe"])),
        "{finding:#}"
    );
}

#[test]
fn every_spelling_reaches_the_pod() {
    let node = Node::new();
    let short = |long: &str| {
        let mut units = [0; 512];
        // SAFETY: the name ends in a NUL, and the buffer has that length.
        let len = unsafe { GetShortPathNameW(wide(long).as_ptr(), units.as_mut_ptr(), 512) };
        String::from_utf16(&units[..len as usize]).unwrap()
    };
    let [file, root] = [node.file(), node.path("kubelet")].map(|path| path.display().to_string());
    let holder = node.holder("shipper.exe", open(short(&file).as_ref(), SHARE_READ_WRITE));
    let spellings: [&dyn Fn(&str) -> String; 4] = [
        &str::to_uppercase,
        &|path| path.replace('\\', "/"),
        &|path| format!(r"\\?\{path}"),
        &short,
    ];
    for spell in spellings {
        let volume = spell(&node.volume().display().to_string());
        let report = node
            .run(&["holders", &volume, "--kubelet-root", &spell(&root)])
            .json(0);
        assert_eq!(
            report["pods"][0]["holders"][0]["pid"],
            holder.pid(),
            "{volume}: {report:#}"
        );
    }
}

#[test]
fn a_pods_own_process_is_no_blocker_and_another_pods_is_named_by_its_pod() {
    let node = Node::new();
    let (own_id, other_id) = (node.container_id(), node.container_id().replace("00", "11"));
    node.add_bundle(&own_id, UID, "web-0");
    node.add_bundle(
        &other_id,
        "0a0a0a0a-0000-0000-0000-000000000000",
        "shipper-x7k2p",
    );
    let own = node.holder("app.exe", open(&node.file(), SHARE_READ_WRITE));
    let _job = own.join_container(&own_id);
    let pod = &node.run(&["why", "web-0"]).json(0)["pods"][0];
    assert_eq!(
        (&pod["state"], &pod["findings"]),
        (&json!("running"), &json!([]))
    );

    let other = node.holder("shipper.exe", open(&node.file(), SHARE_READ_WRITE));
    let _other_job = other.join_container(&other_id);
    let finding = node.run(&["why", "web-0"]).finding(0, "held");
    assert_eq!(finding["culprit"]["pod"]["name"], "shipper-x7k2p");
    // Nothing is destroyed for a pod that runs.
    assert_eq!(finding["step"]["risk"], "reads");
    assert_eq!(node.run(&["why"]).json(0)["pods"], json!([]));
}

#[test]
fn kubelets_log_is_found_beside_its_program() {
    let _turn = KUBELET.lock();
    let node = Node::new();
    let root = format!("--root-dir={}", node.path("kubelet").display());
    let mut kubelet = Process::command(&node.path(r"bin\kubelet.exe"));
    let _kubelet = Process::start(kubelet.args(["--", &root]));
    // Wine hides command lines, so other tests may take this kubelet for theirs. It logs no error.
    let time = jiff::Zoned::now().strftime("%m%d %H:%M:%S.000000");
    let line = format!("I{time}    1752 server.go:1289] \"Started kubelet\"\r\n");
    write(&node.path(r"bin\kubelet.err.log"), line);
    let checks = node.run(&["doctor"]).stdout;
    assert!(checks.contains("kubelet.err.log"), "{checks}");
}

#[test]
fn kubelets_error_is_quoted_from_its_log() {
    let _turn = KUBELET.lock();
    let node = Node::new();
    let volume = format!(
        r#"volume "cache" (UniqueName: "kubernetes.io/empty-dir/{UID}-cache") pod "{UID}" (UID: "{UID}")"#
    );
    let failed = |seconds_ago| {
        let at = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds_ago);
        let retry = (at + jiff::SignedDuration::from_secs(32)).strftime("%F %T%.f +0000 UTC");
        format!(
            "E{}    1752 nestedpendingoperations.go:348] Operation for \"{{volumeName:kubernetes.io/empty-dir/{UID}-cache podName:{UID} nodeName:}}\" failed. No retries permitted until {retry} (durationBeforeRetry 32s). Error: UnmountVolume.TearDown failed for {volume} : the array is offline\r\n",
            at.strftime("%m%d %T%.6f")
        )
    };
    let log = node.path("kubelet.log");
    write(&log, failed(33) + &failed(1));
    let run = node.run(&["why", "web-0", "--kubelet-log", log.to_str().unwrap()]);
    let finding = &run.json(1)["pods"][0]["findings"][0];
    assert_eq!(
        finding["logged"]["message"], "the array is offline",
        "{finding:#}"
    );
}

#[test]
fn podhold_is_no_holder_of_the_directory_that_it_starts_in() {
    let node = Node::new();
    let run = Run::of(node.command(&["holders", "."]).current_dir(node.volume()));
    assert_eq!(run.json(0)["pods"][0]["holders"], json!([]));
}
