//! The daemon as a service, on its named pipe. It needs no ETW to answer from scans.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use windows_service::service::{
    Service, ServiceAccess, ServiceErrorControl, ServiceExitCode, ServiceInfo, ServiceStartType,
    ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};

use crate::stage::{Node, SHARE_READ_WRITE, UID, is_wine, open};

/// Dropping it removes the service.
struct Installed {
    service: Service,
    pipe: String,
}

impl Installed {
    fn new(node: &Node, more: &[&str]) -> Self {
        let name = format!("podhold-test-{}", &node.container_id()[..24]);
        let pipe = format!(r"\\.\pipe\{name}");
        let mut arguments: Vec<OsString> = vec!["daemon".into(), "--socket".into(), (&pipe).into()];
        for (option, path) in [
            ("--kubelet-root", "kubelet"),
            ("--pod-logs", r"log\pods"),
            ("--runtime-root", r"runtime\root"),
            ("--state-dir", "state"),
        ] {
            arguments.extend([option.into(), node.path(path).into()]);
        }
        arguments.extend(more.iter().map(Into::into));
        let info = ServiceInfo {
            name: (&name).into(),
            display_name: name.into(),
            service_type: ServiceType::OWN_PROCESS,
            start_type: ServiceStartType::OnDemand,
            error_control: ServiceErrorControl::Normal,
            executable_path: env!("CARGO_BIN_EXE_podhold").into(),
            launch_arguments: arguments,
            dependencies: Vec::new(),
            account_name: None,
            account_password: None,
        };
        let manager =
            ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CREATE_SERVICE);
        let service = manager
            .unwrap()
            .create_service(&info, ServiceAccess::all())
            .unwrap();
        Self { service, pipe }
    }

    fn start(&self) {
        self.service.start::<&str>(&[]).unwrap();
    }

    #[track_caller]
    fn until(&self, state: ServiceState) -> ServiceStatus {
        let deadline = Instant::now() + Duration::from_secs(90);
        loop {
            let status = self.service.query_status().unwrap();
            if status.current_state == state {
                return status;
            }
            assert!(Instant::now() < deadline, "{status:?}");
            thread::sleep(Duration::from_millis(50));
        }
    }

    fn get(&self, path: &str) -> Value {
        let mut pipe = File::options()
            .read(true)
            .write(true)
            .open(&self.pipe)
            .unwrap();
        pipe.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .unwrap();
        let mut response = String::new();
        pipe.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").unwrap().1.parse().unwrap()
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        let _ = self.service.stop();
        let _ = self.service.delete();
    }
}

#[test]
fn the_service_answers_on_its_pipe_and_keeps_names_across_a_stop() {
    let node = Node::new();
    let holder = node.holder("shipper.exe", open(&node.file(), SHARE_READ_WRITE));
    let daemon = Installed::new(&node, &[]);
    for _ in 0..2 {
        daemon.start();
        daemon.until(ServiceState::Running);
        let pod = &daemon.get(&format!("/v1/pods/{UID}"))["pods"][0];
        assert_eq!(pod["name"], "web-0", "{pod}");
        assert_eq!(
            pod["findings"][0]["holders"][0]["pid"],
            holder.pid(),
            "{pod}"
        );

        let why = node.run(&["why", "--socket", &daemon.pipe]);
        why.finding(1, "held");
        assert!(!why.stderr.contains("going on without"), "{}", why.stderr);
        let state = node.path("other").into_os_string().into_string().unwrap();
        let twin = node.run(&["daemon", "--socket", &daemon.pipe, "--state-dir", &state]);
        assert!(
            twin.status == 2 && twin.stderr.contains("already"),
            "{}",
            twin.stderr
        );

        daemon.service.stop().unwrap();
        assert_eq!(
            daemon.until(ServiceState::Stopped).exit_code,
            ServiceExitCode::NO_ERROR
        );
        // Only the history has the name from here on.
        let _ = fs::remove_dir_all(node.log().ancestors().nth(2).unwrap());
    }
    let log = fs::read_to_string(node.path(r"state\daemon.log")).unwrap();
    assert_eq!(log.matches("stopped\n").count(), 2, "{log}");
}

#[test]
fn a_service_that_cannot_start_says_why_in_its_log() {
    let node = Node::new();
    let daemon = Installed::new(&node, &["--api-listen", ":9848"]);
    // The service manager may learn of the end before it has answered.
    let _ = daemon.service.start::<&str>(&[]);
    let status = daemon.until(ServiceState::Stopped);
    assert_eq!(status.exit_code, ServiceExitCode::ServiceSpecific(2));
    let log = fs::read_to_string(node.path(r"state\daemon.log")).unwrap();
    assert!(log.contains("not on loopback"), "{log}");
}

#[test]
fn a_state_directory_of_another_user_is_refused() {
    let node = Node::new();
    // Under Wine, xtask has made one.
    let mut foreign = std::path::PathBuf::from(r"C:\foreign");
    if !is_wine() {
        foreign = node.path("foreign");
        fs::create_dir(&foreign).unwrap();
        let mut icacls = std::process::Command::new("icacls.exe");
        let users = icacls.arg(&foreign).args(["/setowner", "*S-1-5-32-545"]);
        assert!(users.status().unwrap().success());
    }
    let pipe = format!(r"\\.\pipe\podhold-test-{}", &node.container_id()[..24]);
    let run = node.run(&[
        "daemon",
        "--socket",
        &pipe,
        "--state-dir",
        foreign.to_str().unwrap(),
    ]);
    assert_eq!(run.status, 2);
    assert!(
        run.stderr.contains("neither SYSTEM nor Administrators"),
        "{}",
        run.stderr
    );
    assert_eq!(fs::read_dir(&foreign).unwrap().count(), 0);
}
